"""Substituting expressions for variables, sizes and operations."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

from xlaviz.indexing.expr.nodes import operations, symbols
from xlaviz.indexing.expr.polynomials import Expr, combine, mul, terms, wrap


def replace_nodes(e: Expr, new: Callable[[Any], Expr | int]) -> Expr:
    """Return `e` with each outermost variable, size and operation replaced by `new` of it."""
    parts, constant = terms(e)
    atoms = [reduce(mul, map(new, atom.args)) if atom.is_Mul else new(atom) for atom in parts]
    if all(map(operator.is_, atoms, parts)):
        return e
    return combine(zip(atoms, parts.values(), strict=True), constant)


def substitute(e: Expr | int, values: Mapping[Expr, Expr | int]) -> Expr:
    """Replace variables, sizes or operations, all at once. The result is not simplified."""
    return substitute_all((e,), values)[0]


def substitute_all(exprs: Iterable[Expr | int], values: Mapping[Expr, Expr | int]) -> tuple[Expr, ...]:
    """Substitute in several expressions, visiting their common subexpressions once."""
    roots = [wrap(e) for e in exprs]
    known, touched = dict(values), frozenset().union(*map(symbols, values))

    def lookup(node: Expr) -> Expr | int:
        return known.get(node, node)

    for node in operations(roots, lambda node: node in values or node.symbols.isdisjoint(touched)):
        known[node] = type(node)(*[replace_nodes(argument, lookup) for argument in node.args])
    return tuple([wrap(known[root]) if root in known else replace_nodes(root, lookup) for root in roots])
