"""The rules that simplify one constraint whose ends are numbers. Each returns an equivalent one, or None."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from sympy.ntheory.modular import solve_congruence

from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Mod
from xlaviz.indexing.intervals import ceil, floor
from xlaviz.indexing.sums import as_one_quotient, at_most, constant_divisor, leads_negative, radix_splits

NEVER = Constraint(ex.ZERO, 1, 1)


def always_holds(constraint: Constraint) -> bool:
    e, lo, hi = constraint
    if ex.is_symbolic(lo, hi):
        return at_most(lo, e) and at_most(e, hi)
    least, most = ex.bounds(e)
    return lo <= least and most <= hi


def never_holds(constraint: Constraint) -> bool:
    least, most = ex.bounds(constraint.expr)
    return max(least, ex.bounds(constraint.lo)[0]) > min(most, ex.bounds(constraint.hi)[1])


def subject(constraint: Constraint) -> Hashable:
    """Return a key that two simplified constraints share if `merge` can make one of them."""
    e, lo, hi = constraint
    if ex.is_symbolic(lo, hi):
        return constraint
    return (Mod, ex.linear(ex.terms(e.args[0])[0])) if lo == hi and constant_divisor(e, Mod) else e


def merge(a: Constraint, b: Constraint) -> Constraint:
    """Intersect two ranges of one expression, or join two remainders of it by the Chinese remainder theorem."""
    if a.expr == b.expr:
        return Constraint(a.expr, max(a.lo, b.lo), min(a.hi, b.hi))
    congruences = [(c.lo - ex.terms(c.expr.args[0])[1], c.expr.args[1].p) for c in (a, b)]
    if (solution := solve_congruence(*congruences)) is None:
        return NEVER
    return Constraint(Mod(ex.linear(ex.terms(a.expr.args[0])[0]), solution[1]), int(solution[0]), int(solution[0]))


def clip_to_range(constraint: Constraint) -> Constraint | None:
    e, lo, hi = constraint
    least, most = ex.bounds(e)
    return Constraint(e, max(lo, least), min(hi, most)) if lo < least or hi > most else None


def move_constant(constraint: Constraint) -> Constraint | None:
    """x + c in [lo, hi] is x in [lo - c, hi - c]."""
    e, lo, hi = constraint
    parts, constant = ex.terms(e)
    return Constraint(ex.linear(parts), lo - constant, hi - constant) if constant else None


def count_forwards(constraint: Constraint) -> Constraint | None:
    """-x in [lo, hi] is x in [-hi, -lo]."""
    e, lo, hi = constraint
    return Constraint(ex.mul(e, -1), -hi, -lo) if leads_negative(ex.terms(e)[0]) else None


def keep_deciding_terms(constraint: Constraint) -> Constraint | None:
    """g * a + b in [lo, hi] is a range of a, if no value of b can change the outcome."""
    e, lo, hi = constraint
    parts, constant = ex.terms(e)
    for radix, high, low in radix_splits(parts):
        least, most = ex.bounds_of_terms(low, constant)
        if most - least < radix:
            first, last = ceil(lo - least, radix), floor(hi - most, radix)
            if (first, last) == (ceil(lo - most, radix), floor(hi - least, radix)):
                return Constraint(ex.linear(high), first, last)
    return None


def multiply_out_floordiv(constraint: Constraint, *, may_grow: bool = False) -> Constraint | None:
    """x // n in [lo, hi] is x in [lo * n, hi * n + n - 1]."""
    e, lo, hi = constraint
    if (found := as_one_quotient(e, may_grow=may_grow)) is None:
        return None
    x, n = found
    return Constraint(x, lo * n, hi * n + n - 1)


def move_constant_out_of_mod(constraint: Constraint) -> Constraint | None:
    """(x + c) % n = r is x % n = (r - c) % n."""
    e, lo, hi = constraint
    if lo != hi or not (n := constant_divisor(e, Mod)) or not 0 <= lo < n:
        return None
    parts, constant = ex.terms(e.args[0])
    if constant % n == 0:
        return None
    return Constraint(Mod(ex.linear(parts), n), (lo - constant) % n, (lo - constant) % n)


CONSTRAINT_RULES: dict[str, Callable[[Constraint], Constraint | None]] = {
    "clip to the range": clip_to_range,
    "move the constant": move_constant,
    "negate both sides": count_forwards,
    "keep the deciding terms": keep_deciding_terms,
    "multiply out a floordiv": multiply_out_floordiv,
    "move the constant out of a mod": move_constant_out_of_mod,
}
