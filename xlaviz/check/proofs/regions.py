"""Choosing a few blocks that represent all blocks of a launch.

The grid is partitioned into rectangular regions. Within a region, for each thread and iteration, neither the outcome of
a guard nor the address of a shared or local cell depends on the block, and the indices of HLO values are affine in the
block's coordinates. All blocks of a region therefore move data in the same way. An equation between affine formulas
holds in the whole region if it holds at one corner and at that corner's neighbours, so only those blocks need checking.
A long loop whose iterations are independent is treated like the grid.

Each function that refines a region returns the regions that replace it, or an empty list if it has nothing to refine.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xlaviz.check.proofs.grid import Grid, distinct, distinct_rows
from xlaviz.check.proofs.limits import Deadline, require_listable
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Expr, Max, Min, Var, substitute_guards
from xlaviz.indexing.intervals import ceil
from xlaviz.indexing.simplify import simplify, simplify_constraints
from xlaviz.indexing.sums import period

_MAX_REGIONS = 1000
_FEW_VALUES = 8
_FEW_POINTS = 1 << 20


class Observed(NamedTuple):
    """The formulas that a check evaluates wherever `path_condition` holds.

    Within a region, each of the `guards` that it then tests must have one outcome, each of `fixed` must have one value,
    and each of `affine` must be affine.
    """

    path_condition: tuple[Constraint, ...] = ()
    guards: tuple[Constraint, ...] = ()
    fixed: tuple[Expr, ...] = ()
    affine: tuple[Expr, ...] = ()

    @staticmethod
    def together(parts: Iterable[Observed]) -> Observed:
        return Observed(*(sum(column, ()) for column in zip(*parts, strict=True)))

    def substitute_guards(self, values: dict[Var, Expr]) -> Observed:
        path_condition, guards = (substitute_guards(some, values) for some in (self.path_condition, self.guards))
        return Observed(
            path_condition, guards, ex.substitute_all(self.fixed, values), ex.substitute_all(self.affine, values)
        )

    def restricted_to(self, coordinates: frozenset[Var]) -> Observed:
        """Simplify, and keep what still depends on these variables."""
        if (path_condition := simplify_constraints(self.path_condition)) is None:
            return Observed()
        guards = (one for guard in self.guards for one in simplify_constraints([guard]) or ())
        conditions = (
            dict.fromkeys(c for c in some if ex.variables(c.expr) & coordinates) for some in (path_condition, guards)
        )
        formulas = (dict.fromkeys(e for e in map(simplify, some) if ex.variables(e) & coordinates) for some in self[2:])
        return Observed(*map(tuple, (*conditions, *formulas)))

    def without(self, guard: Constraint, *, is_never_true: bool) -> Observed:
        if is_never_true and guard in self.path_condition:
            return Observed()
        path_condition, guards = (tuple(c for c in some if c != guard) for some in (self.path_condition, self.guards))
        return self._replace(path_condition=path_condition, guards=guards)


class Region(NamedTuple):
    """A rectangular set of points. `point` gives the original variables in terms of the region's own.

    Two values of each `free` variable are enough to check. Of every other variable, all values must be checked.
    """

    point: tuple[Expr, ...]
    free: frozenset[Var]
    observed: tuple[Observed, ...]

    @staticmethod
    def of(point: Iterable[Expr], coordinates: Iterable[Var], observed: Iterable[Observed]) -> Region:
        free = frozenset(v for v in coordinates if v.extent > 1)
        left = (one.restricted_to(free) for one in observed)
        return Region(tuple(map(simplify, point)), free, tuple(dict.fromkeys(filter(any, left))))

    def substitute(self, variable: Var, value: Expr) -> Region:
        observed = (one.substitute_guards({variable: value}) for one in self.observed)
        return Region.of(
            ex.substitute_all(self.point, {variable: value}), self.free - {variable} | ex.variables(value), observed
        )

    def split(self, variable: Var, places: Iterable[int]) -> list[Region]:
        """Begin a new region at each of these values of a variable. Return nothing if none lies inside its range."""
        ends = [variable.lo, *sorted({n for n in places if variable.lo < n <= variable.hi}), variable.hi + 1]
        pieces = [Var(variable.name, lo, stop - 1) for lo, stop in itertools.pairwise(ends)]
        return [self.substitute(variable, piece) for piece in pieces] if len(pieces) > 1 else []

    def enumerate(self, variable: Var) -> list[Region]:
        """Stop treating a variable as free, so that all of its values are checked."""
        return [Region.of(self.point, self.free - {variable}, self.observed)]

    def decide(self, guard: Constraint, *, is_never_true: bool) -> list[Region]:
        """Drop a guard on which all points of the region agree."""
        return [self._replace(observed=tuple(one.without(guard, is_never_true=is_never_true) for one in self.observed))]

    @property
    def listed(self) -> list[Var]:
        return sorted(frozenset().union(*map(ex.variables, self.point)) - self.free, key=lambda v: v.name)

    def deciding_points(self) -> np.ndarray:
        """Return the lowest corner and its neighbour along each free variable, for all values of the others."""
        steps = np.eye(len(self.free) + 1, dtype=np.int64)
        corners = {v: v.lo + step for v, step in zip(self.free, steps, strict=False)}
        return (Grid().along(corners) if corners else Grid()).times(self.listed).table(self.point)


def regions(variables: Sequence[Var], observed: Iterable[Observed], deadline: Deadline) -> Iterator[Region]:
    """Partition the values of some variables into regions in which the observed formulas meet their conditions."""
    pending, tried = [Region.of(variables, variables, observed)], 0
    while pending:
        deadline.left()
        region, tried = pending.pop(), tried + 1
        if tried > _MAX_REGIONS:
            yield Region(region.point, frozenset(), ())
        elif parts := next(filter(None, _refinements(region)), None):
            pending += parts
        else:
            yield region


def representatives(variables: Sequence[Var], observed: Iterable[Observed], deadline: Deadline) -> np.ndarray:
    """Return, in order and one to a row, values of some variables at which a check implies it for all their values.

    >>> b, t = Var("b", 0, 999), Var("t", 0, 127)
    >>> representatives([b], [Observed((Constraint(128 * b + t, 0, 127_900),))], Deadline(9)).ravel()
    array([  0,   1, 999])
    """
    found = []
    for region in regions(variables, observed, deadline):
        found.append(region.deciding_points())
        require_listable(sum(map(len, found)))
    return distinct_rows(np.concatenate(found))


def _refinements(region: Region) -> Iterator[list[Region]]:
    """Yield, for each formula that does not yet meet its condition in a region, regions to replace that one.

    Divisions of a bare variable come first, as they recover the kernel's own tiling. Guards come next, since a
    statement that never runs needs no more work.
    """
    path_condition, guards, fixed, affine = Observed.together(region.observed)
    formulas = (*(guard.expr for guard in (*path_condition, *guards)), *fixed, *affine)
    for node in ex.operations(formulas, lambda node: node.symbols.isdisjoint(region.free)):
        if node.args[0] in region.free and node.args[1].is_Integer:
            yield _split_on_operation(region, node)
    for conditions in (path_condition, guards):
        yield from _split_on_operations(region, [guard.expr for guard in conditions])
        yield from (_split_on_guard(region, guard) for guard in conditions)
    yield from _split_on_operations(region, (*fixed, *affine))
    yield from (region.enumerate(_largest_term(region, e)) for e in fixed)


def _split_on_operations(region: Region, formulas: Sequence[Expr]) -> Iterator[list[Region]]:
    for node in ex.operations(formulas, lambda node: node.symbols.isdisjoint(region.free)):
        yield _split_on_products(region, node.args) or _split_on_operation(region, node)
    yield _split_on_products(region, formulas)


def _split_on_guard(region: Region, guard: Constraint) -> list[Region]:
    """Peel off the ranges in which bounds decide a guard, and split the rest where its outcome changes."""
    (e, lo, hi), variable = guard, _largest_term(region, guard.expr)
    rest = ex.substitute(e, dict.fromkeys(region.free, 0))
    moving, values = ex.subtract(e, rest), _values(rest)
    least, most = ex.bounds(rest) if values is None else (int(values[0]), int(values[-1]))
    spread = ex.add(moving, Var("rest", least, most))
    if (left := simplify_constraints([Constraint(spread, lo, hi)])) in ((), None):
        return region.decide(guard, is_never_true=left is None)
    if parts := region.split(variable, [*_crossings(spread, variable, lo), *_crossings(spread, variable, hi + 1)]):
        return parts
    if values is None or len(ex.variables(moving)) > 1:
        return _enumerate_or_split(region, variable, e)
    c = ex.terms(e)[0][variable]
    at_first = values + c * variable.lo
    needed = np.append(lo - at_first, hi + 1 - at_first)
    steps = -(-needed // c) if c > 0 else needed // c + 1
    if len(steps := distinct(steps[(steps > 0) & (steps < variable.extent)])) > _FEW_VALUES:
        return region.enumerate(variable)
    is_never_true = not ((lo <= at_first) & (at_first <= hi)).any()
    return region.split(variable, (variable.lo + steps).tolist()) or region.decide(guard, is_never_true=is_never_true)


@lru_cache(maxsize=16)
def _values(e: Expr) -> np.ndarray | None:
    """Return the values of a formula in order, if its variables have few points."""
    is_small = math.prod(v.extent for v in ex.variables(e)) <= _FEW_POINTS
    return distinct(Grid().times(ex.variables(e))[e]) if is_small else None


def _split_on_products(region: Region, formulas: Iterable[Expr]) -> list[Region]:
    factors = (factor for e in formulas for atom in ex.terms(e)[0] if atom.is_Mul for factor in atom.args)
    return next((region.enumerate(factor) for factor in factors if factor in region.free), [])


def _split_on_operation(region: Region, node: ex.Operation) -> list[Region]:
    """Remove a variable from a nonlinear operation, by splitting it at its period or where the operation's result
    changes.
    """
    left, right = node.args
    variable = _largest_term(region, left if ex.variables(left) & region.free else right)
    if isinstance(node, Min | Max):
        return region.split(variable, _crossings(ex.subtract(left, right), variable, 0)) or _enumerate_or_split(
            region, variable, node
        )
    if not (n := period(node, variable)):
        return region.enumerate(variable)
    if n < variable.extent:
        whole_periods = region.split(variable, [ceil(variable.lo, n) * n, (variable.hi + 1) // n * n])
        high, low = Var(f"{variable.name}h", variable.lo // n, variable.hi // n), Var(f"{variable.name}l", 0, n - 1)
        return whole_periods or [region.substitute(variable, ex.combine([(high, n), (low, 1)]))]
    lo, hi = (end // right.p for end in ex.bounds(left))
    if hi - lo > _FEW_VALUES:
        return region.enumerate(variable)
    places = [x for k in range(lo + 1, hi + 1) for x in _crossings(left, variable, k * right.p)]
    return region.split(variable, places) or _enumerate_or_split(region, variable, node)


def _largest_term(region: Region, e: Expr) -> Var:
    parts = ex.terms(e)[0]
    return max((v for v in parts if v in region.free), key=lambda v: (abs(parts[v]), v.name))


def _crossings(e: Expr, variable: Var, threshold: int) -> tuple[int, ...]:
    """Return the first value of a variable at which `e >= threshold` flips for some values of the others, and the first
    at which it has flipped for all of them.
    """
    c = ex.terms(e)[0].get(variable, 0)
    if c < 0:
        return _crossings(ex.mul(e, -1), variable, 1 - threshold)
    least, most = ex.bounds(ex.subtract(e, ex.mul(variable, c)))
    return (ceil(threshold - most, c), ceil(threshold - least, c)) if c else ()


def _enumerate_or_split(region: Region, variable: Var, e: Expr) -> list[Region]:
    """Check every value of a variable. Each becomes a region of its own if that may let other variables stay free."""
    if variable.extent <= _FEW_VALUES and len(ex.variables(e) & region.free) > 1:
        return region.split(variable, range(variable.lo, variable.hi + 1))
    return region.enumerate(variable)
