"""Tightening the ranges of variables by what the constraints imply."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Mod, Var
from xlaviz.indexing.intervals import Interval, ceil, floor, is_finite
from xlaviz.indexing.simplify import Rewrite, simplify_constraints
from xlaviz.indexing.sums import constant_divisor

# Without a limit, contradictory constraints could narrow a range of billions by one value in each round.
_MAX_ROUNDS = 12


def tighten(
    variables: Iterable[Var], constraints: Iterable[Constraint], log: list[Rewrite] | None = None
) -> tuple[tuple[Var, ...], tuple[Constraint, ...]] | None:
    """Return the variables with narrower ranges and the constraints still needed, or None if no point is left."""
    current, left = tuple(variables), simplify_constraints(constraints, log)
    for _ in range(_MAX_ROUNDS):
        if not left or not (narrower := _narrower(left)):
            break
        if log is not None:
            log += [Rewrite("tighten a range", *(Constraint(v, v.lo, v.hi) for v in pair)) for pair in narrower.items()]
        current = tuple([narrower.get(v, v) for v in current])
        exprs = ex.substitute_all([c.expr for c in left], narrower)
        left = simplify_constraints([c._replace(expr=e) for c, e in zip(left, exprs, strict=True)], log)
    return None if left is None or any(v.interval[0] > v.interval[1] for v in current) else (current, left)


def _narrower(constraints: Iterable[Constraint]) -> dict[Var, Var]:
    found: dict[Var, Var] = {}
    for constraint in constraints:
        for v, (lo, hi) in _implied_ranges(constraint):
            best = found.get(v, v)
            lo = best.lo if ex.is_symbolic(best.lo) else max(lo, best.lo)
            hi = best.hi if ex.is_symbolic(best.hi) else min(hi, best.hi)
            if (lo, hi) != (best.lo, best.hi):
                found[v] = Var(v.name, lo, hi)
    return found


def _implied_ranges(constraint: Constraint) -> Iterator[tuple[Var, Interval]]:
    e, lo, hi = constraint.expr, ex.bounds(constraint.lo)[0], ex.bounds(constraint.hi)[1]
    if (n := constant_divisor(e, Mod)) and all(map(is_finite, (*ex.bounds(e.args[0]), lo, hi))):
        # The dividend lies between the first and the last value that has such a remainder.
        first, last = ex.bounds(e := e.args[0])
        first += 0 if lo <= first % n <= hi else (lo - first) % n
        last -= 0 if lo <= last % n <= hi else (last - hi) % n
        lo, hi = first, last
    parts, constant = ex.terms(e)
    for v, c in parts.items():
        if type(v) is Var:
            least, most = ex.bounds_of_terms({atom: k for atom, k in parts.items() if atom is not v}, constant)
            below, above = (lo - most, hi - least) if c > 0 else (least - hi, most - lo)
            yield v, (ceil(below, abs(c)), floor(above, abs(c)))
