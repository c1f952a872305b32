"""A few blocks that stand for all of them.

The blocks are cut into boxes of digits, in each of which every guard is the same for all blocks, some formulas (the
addresses of cells) are too, and others (the indices of values) are affine in the digits. All blocks of a box then move
data alike. An equation between affine formulas holds in the whole box if it holds for the first two values of each
digit, so those blocks decide. A long loop whose iterations are independent is treated as the blocks are.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xlaviz.check.proofs.grid import Grid
from xlaviz.check.proofs.limits import Deadline, afford
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Expr, Max, Min, Var
from xlaviz.indexing.intervals import ceil
from xlaviz.indexing.simplify import simplify, simplify_constraints
from xlaviz.indexing.sums import period

_MAX_REGIONS = 400
_FEW_VALUES = 8


class Watched(NamedTuple):
    """What a check reads: guards, formulas whose values matter, and formulas that are only compared."""

    guards: tuple[Constraint, ...] = ()
    fixed: tuple[Expr, ...] = ()
    affine: tuple[Expr, ...] = ()

    def put_in(self, values: dict[Var, Expr]) -> Watched:
        exprs = ex.substitute_all([guard.expr for guard in self.guards], values)
        guards = tuple(guard._replace(expr=e) for guard, e in zip(self.guards, exprs, strict=True))
        return Watched(guards, ex.substitute_all(self.fixed, values), ex.substitute_all(self.affine, values))

    def about(self, digits: frozenset[Var]) -> Watched:
        """Simplify, and keep what still depends on the digits."""

        def depending(formulas: Iterable[Expr]) -> tuple[Expr, ...]:
            return tuple(dict.fromkeys(e for e in map(simplify, formulas) if ex.variables(e) & digits))

        guards = (one for guard in self.guards for one in simplify_constraints([guard]) or ())
        guards = (guard for guard in guards if ex.variables(guard.expr) & digits)
        return Watched(tuple(dict.fromkeys(guards)), depending(self.fixed), depending(self.affine))


class _Region(NamedTuple):
    """`point` gives the variables by digits. Of the `free` digits two values will do; of the others, all are needed."""

    point: tuple[Expr, ...]
    free: frozenset[Var]
    watched: Watched

    def put(self, digit: Var, value: Expr) -> _Region:
        free = self.free - {digit} | {v for v in ex.variables(value) if v.extent > 1}
        point = tuple(map(simplify, ex.substitute_all(self.point, {digit: value})))
        return _Region(point, free, self.watched.put_in({digit: value}).about(free))

    def cut(self, digit: Var, places: Iterable[int]) -> list[_Region]:
        """Begin a new region at each of these values of a digit. Return nothing if none lies inside."""
        ends = [digit.lo, *sorted({n for n in places if digit.lo < n <= digit.hi}), digit.hi + 1]
        pieces = [Var(digit.name, lo, stop - 1) for lo, stop in itertools.pairwise(ends)]
        return [self.put(digit, piece) for piece in pieces] if len(pieces) > 1 else []

    def give_up(self, digit: Var) -> list[_Region]:
        return [_Region(self.point, self.free - {digit}, self.watched.about(self.free - {digit}))]

    def deciding_points(self) -> np.ndarray:
        grid = Grid()
        for v in sorted(frozenset().union(*map(ex.variables, self.point)), key=str):
            grid = grid.along({v: np.array([v.lo, v.lo + 1])}) if v in self.free else grid.times([v])
        return grid.table(self.point)


def representatives(variables: Sequence[Var], watched: Watched, deadline: Deadline) -> np.ndarray:
    """Return, a row each and in order, the values of some variables that decide a check for all their values.

    >>> b, t = Var("b", 0, 999), Var("t", 0, 127)
    >>> representatives([b], Watched(guards=(Constraint(128 * b + t, 0, 127_900),)), Deadline(9)).ravel()
    array([  0,   1, 999])
    """
    free = frozenset(v for v in variables if v.extent > 1)
    pending, found = [_Region(tuple(map(simplify, variables)), free, watched.about(free))], []
    for number in itertools.count():
        if not pending:
            break
        deadline.left()
        region = pending.pop()
        if number > _MAX_REGIONS:
            found.append(region._replace(free=frozenset()).deciding_points())
        elif parts := next(_refinements(region), None):
            pending += parts
        else:
            found.append(region.deciding_points())
        afford(sum(map(len, found)))
    return np.unique(np.concatenate(found), axis=0)


def _refinements(region: _Region) -> Iterator[list[_Region]]:
    """Yield, for each thing that keeps a region from being uniform, regions to take its place."""
    guards, fixed, affine = region.watched
    formulas = (*(guard.expr for guard in guards), *fixed, *affine)
    for node in ex.operations(formulas, lambda node: node.symbols.isdisjoint(region.free)):
        yield _around_products(region, node.args) or _around(region, node)
    if parts := _around_products(region, formulas):
        yield parts
    for e, lo, hi in guards:
        digit = _major(region, e)
        yield region.cut(digit, [*_crossings(e, digit, lo), *_crossings(e, digit, hi + 1)]) or _pin(region, digit, e)
    for e in fixed:
        yield region.give_up(_major(region, e))


def _around_products(region: _Region, formulas: Iterable[Expr]) -> list[_Region]:
    factors = (factor for e in formulas for atom in ex.terms(e)[0] if atom.is_Mul for factor in atom.args)
    return next((region.give_up(factor) for factor in factors if factor in region.free), [])


def _around(region: _Region, node: ex.Operation) -> list[_Region]:
    """Take a digit out of an operation: by splitting it at its period, or cutting where the outcome changes."""
    left, right = node.args
    digit = _major(region, left if ex.variables(left) & region.free else right)
    if isinstance(node, Min | Max):
        return region.cut(digit, _crossings(ex.subtract(left, right), digit, 0)) or _pin(region, digit, node)
    if not (n := period(node, digit)):
        return region.give_up(digit)
    if n < digit.extent:
        whole_periods = region.cut(digit, [ceil(digit.lo, n) * n, (digit.hi + 1) // n * n])
        high, low = Var(f"{digit.name}h", digit.lo // n, digit.hi // n), Var(f"{digit.name}l", 0, n - 1)
        return whole_periods or [region.put(digit, ex.combine([(high, n), (low, 1)]))]
    lo, hi = (end // right.p for end in ex.bounds(left))
    steps = range(lo + 1, hi + 1) if hi - lo <= _FEW_VALUES else ()
    return region.cut(digit, [x for k in steps for x in _crossings(left, digit, k * right.p)]) or _pin(
        region, digit, node
    )


def _major(region: _Region, e: Expr) -> Var:
    parts = ex.terms(e)[0]
    return max((v for v in parts if v in region.free), key=lambda v: (abs(parts[v]), v.name))


def _crossings(e: Expr, digit: Var, threshold: int) -> tuple[int, ...]:
    """Return the values of a digit from which on `e >= threshold` may change, and surely has."""
    c = ex.terms(e)[0].get(digit, 0)
    if c < 0:
        return _crossings(ex.mul(e, -1), digit, 1 - threshold)
    least, most = ex.bounds(ex.subtract(e, ex.mul(digit, c)))
    return (ceil(threshold - most, c), ceil(threshold - least, c)) if c else ()


def _pin(region: _Region, digit: Var, e: Expr) -> list[_Region]:
    """Take every value of a digit: each as a region, if that may let lesser digits stay free."""
    if digit.extent <= _FEW_VALUES and len(ex.variables(e) & region.free) > 1:
        return region.cut(digit, range(digit.lo, digit.hi + 1))
    return region.give_up(digit)
