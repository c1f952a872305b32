"""Weighted sums of products of nodes. They are built directly, bypassing sympy's slow flattening and assumptions."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce
from typing import TypeAlias

import sympy
from sympy import Add, Integer, Mul

from xlaviz.errors import LimitError
from xlaviz.indexing.intervals import Interval

Expr: TypeAlias = sympy.Expr
Terms: TypeAlias = Mapping[Expr, int]

MAX_TERMS = 10_000
MAX_FACTORS = 64
ZERO, ONE = Integer(0), Integer(1)

cached = lru_cache(maxsize=1 << 12)
"""The cache of functions of expressions. It holds a whole model's; a larger one would keep hundreds of megabytes."""


class ExprNode:
    """The base of variables, sizes and operations. Nodes are interned, so equal ones are the same object."""

    name: str
    interval: Interval
    order: tuple
    """The key by which both we and sympy sort the terms of a sum."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__
    __ne__ = object.__ne__

    def _hashable_content(self) -> tuple:
        return self.order


def wrap(x: Expr | int) -> Expr:
    return x if isinstance(x, sympy.Basic) else _integer(operator.index(x))


def add(*summands: Expr | int) -> Expr:
    return combine((summand, 1) for summand in summands)


def subtract(a: Expr | int, b: Expr | int) -> Expr:
    return combine(((a, 1), (b, -1)))


def mul(a: Expr | int, b: Expr | int) -> Expr:
    """Return the product, multiplied out."""
    (left, left_constant), (right, right_constant) = terms(a), terms(b)
    if not right:
        return combine(((a, right_constant),))
    if len(left) * len(right) > MAX_TERMS:
        raise LimitError(f"a product of indices has more than {MAX_TERMS:,} terms")
    cross = [(product((*factors(x), *factors(y))), c * d) for x, c in left.items() for y, d in right.items()]
    return combine([*cross, (a, right_constant), (b, left_constant)], -left_constant * right_constant)


def combine(weighted: Iterable[tuple[Expr | int, int]], constant: int = 0) -> Expr:
    """Return the sum of some expressions, each times its weight."""
    return linear(*_collect(weighted, constant))


def linear(parts: Terms, constant: int = 0) -> Expr:
    """Return the expression with these terms and this constant. It is the inverse of `terms`."""
    return _sum(frozenset([term for term in parts.items() if term[1]]), constant)


def product(of: Iterable[Expr]) -> Expr:
    """Return the product of some variables, sizes and operations."""
    ordered = sorted(of, key=order_of)
    if len(ordered) > MAX_FACTORS:
        raise LimitError(f"a product of indices has more than {MAX_FACTORS} factors")
    return Mul._from_args(ordered, True)


def factors(atom: Expr) -> tuple[Expr, ...]:
    return atom.args if atom.is_Mul else (atom,)


@cached
def terms(e: Expr | int) -> tuple[Terms, int]:
    """Read an expression as a weighted sum of atoms and a constant. An atom is a `ExprNode`, or a `Mul` of several.

    >>> from xlaviz.indexing.expr import Var, mod
    >>> i = Var("i", 0, 9)
    >>> terms(3 * (i + 2) - mod(i, 4))
    ({Mod(i, 4): -1, i: 3}, 6)
    """
    if isinstance(e, ExprNode):
        return {e: 1}, 0
    if not isinstance(e, sympy.Basic) or e.is_Integer:
        return {}, operator.index(e)
    if e.is_Add:
        total, constant = _collect([(summand, 1) for summand in e.args], 0)
        return {atom: c for atom, c in total.items() if c}, constant
    if e.is_Mul:
        coefficient, rest = (e.args[0].p, e.args[1:]) if e.args[0].is_Integer else (1, e.args)
        if not any(factor.is_Add or factor.is_Pow for factor in rest):
            return {rest[0] if len(rest) == 1 else product(rest): coefficient}, 0
        return terms(reduce(mul, e.args))
    if e.is_Pow and e.exp.is_Integer and 0 < e.exp.p <= MAX_FACTORS:
        return terms(reduce(mul, [e.base] * e.exp.p))
    return {e: 1}, 0


def order_of(factor: Expr) -> tuple:
    """Return a factor's sort key. It may be a plain symbol, which sympy's `subs` puts into expressions temporarily."""
    return factor.order if isinstance(factor, ExprNode) else ("", str(factor), 0)


_integer = cached(Integer)


def _collect(weighted: Iterable[tuple[Expr | int, int]], constant: int) -> tuple[Terms, int]:
    total: dict[Expr, int] = {}
    for e, weight in weighted:
        if type(e) is int:
            constant += e * weight
            continue
        parts, offset = terms(e)
        constant += offset * weight
        for atom, coefficient in parts.items():
            total[atom] = total.get(atom, 0) + coefficient * weight
    return total, constant


@cached
def _sum(parts: frozenset[tuple[Expr, int]], constant: int) -> Expr:
    summands = _summands(parts)
    return Add._from_args((_integer(constant), *summands) if constant else summands, True)


@cached
def _summands(parts: frozenset[tuple[Expr, int]]) -> tuple[Expr, ...]:
    """The lanes of a vector, and the copies of an unrolled loop, differ only in their constants and so share this."""
    return tuple([summand for _, summand in sorted([_summand(*term) for term in parts], key=operator.itemgetter(0))])


@cached
def _summand(atom: Expr, coefficient: int) -> tuple[tuple, Expr]:
    """Return a term's sort key and the term. The order is that of `sympy.Basic.compare`: products first, then -1."""
    if coefficient == 1 and not atom.is_Mul:
        return (math.inf, order_of(atom)), atom
    keys, arguments = [(1, order_of(factor)) for factor in factors(atom)], factors(atom)
    if coefficient == 1:
        return (len(keys), *keys), atom
    key = (len(keys) + 1, (0, (coefficient != -1, coefficient)), *keys)
    return key, Mul._from_args((_integer(coefficient), *arguments), True)
