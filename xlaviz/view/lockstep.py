"""A block's timeline from its kernel's formulas alone. It has no values, but takes no run, and so suits any size."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from xlaviz.indexing.evaluate import Points, evaluate, holds
from xlaviz.indexing.expr import Expr, variables
from xlaviz.ir import body as ir
from xlaviz.ir.accesses import Place, placed
from xlaviz.ir.body import Body, Statement
from xlaviz.ir.memo import memoized
from xlaviz.ir.sites import cell_of, sites_of
from xlaviz.runtime.events import loops_around_sites
from xlaviz.view.relation import block_variables
from xlaviz.view.timeline import (
    IterationLimit,
    Occurrence,
    Timeline,
    is_in_memory,
    is_scalar,
    iteration_limits,
    moments_of,
)

MOST_ACCESSES, MOST_OCCURRENCES = 200_000, 6000


class _Site(NamedTuple):
    statement: Statement
    place: Place
    loops: tuple[ir.For, ...]
    positions: tuple[int, ...]
    """The number of the first site of each loop around it, and then its own."""


@memoized
def _sites(body: Body) -> list[_Site] | None:
    """Return the sites that formulas place, or None if an access to memory or a wait is not among them."""
    places = {id(statement): place for place, statement in placed(body.statements)}
    found, firsts = [], dict[int, int]()
    for number, (site, loops) in enumerate(zip(sites_of(body), loops_around_sites(body), strict=True)):
        positions, cell = (*(firsts.setdefault(id(loop), number) for loop in loops), number), cell_of(site)
        if isinstance(site, ir.Assert | ir.While) or (cell and cell.buffer.space == "local" and cell.buffer.shape.rank):
            continue
        place = places[id(site)]
        if not place.repeats and not place.runtime_variables(body, [cell.offset] if cell else []):
            found.append(_Site(site, place, loops, positions))  # type: ignore[arg-type]
        elif not (cell and is_scalar(cell.buffer)):
            return None
    return found


def follows_formulas(body: Body) -> bool:
    return _sites(body) is not None


def lockstep_timeline(body: Body, block: int) -> Timeline:
    """Follow one block of an annotated kernel. Local arrays, and lines that only data decides on, are left out."""
    sites = _sites(body) or []
    for limit in iteration_limits(body):
        counts = [math.prod(map(limit.trips, site.loops)) for site in sites]
        lanes = (is_in_memory(site.statement) * (site.place.lane.extent if site.place.lane else 1) for site in sites)
        accesses = body.launch.threads * sum(n * width for n, width in zip(counts, lanes, strict=True))
        if sum(counts) <= MOST_OCCURRENCES and accesses <= MOST_ACCESSES:
            break
    spaces: dict[object, _IterationSpace] = {}
    found: list[tuple[tuple[int, ...], Occurrence]] = []
    for site in sites:
        if (key := (*map(id, site.loops), site.place.lane, site.place.guards)) not in spaces:
            spaces[key] = _IterationSpace(body, site, limit, block)
        found += spaces[key].occurrences(site)
    found.sort(key=itemgetter(0))
    is_limited = any(limit.trips(loop) < loop.variable.extent for site in sites for loop in site.loops)
    return Timeline(moments_of(body, (one for _, one in found)), f"{limit}." * is_limited)


class _IterationSpace:
    """The iterations and threads of a block, for all the sites that have the same loops and guards as one."""

    def __init__(self, body: Body, site: _Site, limit: IterationLimit, block: int) -> None:
        launch, lane = body.launch, site.place.lane
        self.body, self.trips = body, list(map(limit.trips, site.loops))
        axes = {loop.variable: n for loop, n in zip(site.loops, self.trips, strict=True)}
        axes |= {launch.variables[0]: launch.threads} | ({lane: lane.extent} if lane else {})
        self.shape, self.count = tuple(axes.values()), math.prod(self.trips)
        self.points = Points({v: block_variables(launch, block).get(v.name, 0) for v in launch.variables})
        self.points.update(zip(axes, np.ix_(*(np.arange(v.lo, v.lo + n) for v, n in axes.items())), strict=True))
        self.threads = self._by_iteration(self.points[launch.variables[0]])[0]
        self.passed = self._by_iteration(holds(site.place.guards, self.points))
        self.zeros = np.zeros(self.passed.shape, int)

    def _by_iteration(self, values: object) -> np.ndarray:
        return np.full(self.shape, values).reshape(self.count, -1)

    def occurrences(self, site: _Site) -> Iterator[tuple[tuple[int, ...], Occurrence]]:
        """Yield each time that some threads reach a site, with a key that puts it in program order."""
        cell, passed, offsets, threads = cell_of(site.statement), self.passed, self.zeros, self.threads
        if cell and not is_scalar(cell.buffer):
            offsets = self._by_iteration(evaluate(cell.offset, self.points))
            passed = passed & (offsets >= 0) & (offsets < cell.capacity)
        formula = _assigned(site.statement, self.body)
        bits = None if formula is None else self._by_iteration(evaluate(formula, self.points))
        pairs = zip(site.positions, (*self.trips, 1), strict=True)
        orders = product(*(axis for position, n in pairs for axis in ((position,), range(n))))
        for n, (order, active) in enumerate(zip(orders, passed.sum(axis=1).tolist(), strict=True)):
            if active:
                own = slice(None) if active == len(threads) else passed[n]
                values = None if bits is None else bits[n, own]
                yield order, Occurrence(site.statement, order[1:-2:2], threads[own], offsets[n, own], values)


def _assigned(site: Statement, body: Body) -> Expr | int | None:
    """Return the formula that a site assigns to an integer variable, if it is one."""
    if not (isinstance(site, ir.Store) and is_scalar(site.cells[0].buffer) and site.cells[0].dtype.numpy.kind in "iub"):
        return None
    match site.values[0]:
        case ir.Constant(_, value):
            return int(value)
        case ir.Iota(_, index) if variables(index).isdisjoint(body.runtime):
            return index
    return None
