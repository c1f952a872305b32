"""Conditions on formulas, and the ranges of formulas under the guards that are known to hold.

A condition is a conjunction of constraints. A margin is a formula that is at least 0 exactly where a condition holds,
so that `and` is a minimum of margins and `or` a maximum.
"""

from __future__ import annotations

from functools import reduce

from xlaviz.frontend.builder.emitter import Emitter
from xlaviz.frontend.builder.values import FALSE, TRUE, Value
from xlaviz.hlo.shape import PRED, DType
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Expr, Guards
from xlaviz.indexing.simplify import simplify
from xlaviz.ir.body import Launch
from xlaviz.ir.guards import margins, range_under

MAX_MAGNITUDE, MAX_TERMS, MAX_OPERATIONS = 2**60, 32, 48
"""A formula past one of these limits is computed as data."""


def at_least_zero(margin: Expr) -> Constraint:
    """Return the constraint of a margin as one would write it.

    >>> at_least_zero(9 - ex.Var("i", 0, 99))
    Constraint(expr=i, lo=0, hi=9)
    """
    parts, constant = ex.terms(margin)
    if sum(parts.values()) < 0:
        formula = ex.mul(ex.linear(parts), -1)
        return Constraint(formula, ex.bounds(formula)[0], constant)
    return Constraint(formula := ex.linear(parts), -constant, ex.bounds(formula)[1])


def indicator(guards: Guards) -> Expr:
    """Return a formula that is 1 where the guards hold, and 0 elsewhere."""
    if len(guards) == 1 and guards[0].lo == guards[0].hi:
        return simplify(ex.Equal(guards[0].expr, guards[0].lo))
    return simplify(ex.minimum(ex.maximum(ex.add(reduce(ex.minimum, margins(guards), ex.ZERO), 1), 0), 1))


def is_small(formula: Expr) -> bool:
    parts, constant = ex.terms(formula)
    magnitude = abs(constant) + sum(abs(c) * max(1, *map(abs, ex.bounds(atom))) for atom, c in parts.items())
    if magnitude > MAX_MAGNITUDE or len(parts) > MAX_TERMS or any(len(ex.factors(atom)) > 4 for atom in parts):
        return False
    return not ex.outermost(formula) or len(ex.operations([formula])) <= MAX_OPERATIONS


class Conditions(Emitter):
    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._negations: dict[Guards, Guards] = {}
        self._assumed_to_fit: list[tuple[Expr, DType]] | None = None
        """While a loop's bounds are sought, formulas are taken not to wrap, and are listed here to be checked."""

    def _range(self, formula: Expr) -> tuple[int, int]:
        """Return a range that holds the formula wherever the guards around this place hold."""
        return range_under(formula, self._facts)

    def _fits(self, formula: Expr, dtype: DType) -> bool:
        lo, hi = dtype.limits
        return any(lo <= least and most <= hi for least, most in (find(formula) for find in (ex.bounds, self._range)))

    def _exact(self, value: Value) -> Expr | None:
        """Return the formula for an integer as its type holds it, if it has one."""
        formula, dtype = value.formula, value.dtype
        if formula is None or formula.is_Integer or self._fits(formula, dtype):
            return formula
        if self._assumed_to_fit is not None:
            self._assumed_to_fit.append((formula, dtype))
            return formula
        least = dtype.limits[0]
        return None if dtype.bits == 64 else simplify(ex.add(ex.mod(ex.add(formula, -least), 1 << dtype.bits), least))

    def _is_not_negative(self, margin: Expr) -> Value:
        least, most = self._range(margin := simplify(margin))
        return TRUE if least >= 0 else FALSE if most < 0 else Value(PRED, guards=(at_least_zero(margin),))

    def _is_zero(self, formula: Expr) -> Value:
        least, most = self._range(formula := simplify(formula))
        if least > 0 or most < 0 or least == most:
            return TRUE if least == most == 0 else FALSE
        parts, constant = ex.terms(formula)
        return Value(PRED, guards=(Constraint(ex.linear(parts), -constant, -constant),))

    def _negated(self, guards: Guards) -> Guards:
        if guards not in self._negations:
            failures = [ex.subtract(-1, margin) for margin in margins(guards)]
            if not failures or guards == FALSE.guards:
                return () if failures else FALSE.guards or ()
            self._negations[guards] = negation = (at_least_zero(reduce(ex.maximum, failures)),)
            self._negations.setdefault(negation, guards)
        return self._negations[guards]

    def _both(self, first: Guards, second: Guards) -> Guards:
        if FALSE.guards in (first, second) or self._negations.get(first) == second:
            return FALSE.guards or ()
        return tuple(dict.fromkeys(first + second))

    def _guards(self, condition: Value) -> tuple[Guards, Guards]:
        """Return the guards under which a pred is true, and those under which it is false."""
        if condition.guards is not None:
            return condition.guards, self._negated(condition.guards)
        variable = self._runtime_variable(condition)
        return (Constraint(variable, 1, 1),), (Constraint(variable, 0, 0),)
