"""Constraints, which confine an expression to a range."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from xlaviz.errors import ArgumentError
from xlaviz.indexing.expr.nodes import Bound
from xlaviz.indexing.expr.polynomials import Expr
from xlaviz.indexing.expr.substitution import substitute


class Constraint(NamedTuple):
    """The condition `lo <= expr <= hi`."""

    expr: Expr
    lo: Bound
    hi: Bound

    def __bool__(self) -> bool:
        raise ArgumentError(
            "a comparison of indices has no truth value. For `a <= i <= b` write `i.within(a, b)`, "
            "for `min(i, n)` write `i.min(n)`, and for `and` give a list of comparisons."
        )


Guards: TypeAlias = tuple[Constraint, ...]
"""Conditions that all have to hold."""


def substitute_guards(guards: Iterable[Constraint], values: Mapping[Expr, Expr | int]) -> Guards:
    """Return the guards with `values` substituted into their expressions."""
    return tuple([Constraint(substitute(e, values), lo, hi) for e, lo, hi in guards])
