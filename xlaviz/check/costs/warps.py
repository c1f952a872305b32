"""The warps that pass through a place in a kernel: all of them if they are few, else an even sample."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import groupby
from operator import itemgetter

import numpy as np

from xlaviz.indexing.evaluate import Points, Value, evaluate, holds
from xlaviz.indexing.expr import Expr, Guards, Var, terms, variables
from xlaviz.ir import body as ir
from xlaviz.ir.accesses import Access, Place
from xlaviz.ir.body import Body, Node
from xlaviz.ir.hardware import IDLE

SAMPLED_ROWS, ROUGH_ROWS = 256, 32
"""The rows of a report's sample, and of the rough one by which schedules are chosen."""
EXACT_FACTOR, CLOSER_FACTOR = 5, 8
"""A step is counted in full if that takes at most five times the rows of a sample. A closer sample has eight times."""
RARE_SHARE = 0.1
SCATTERING = 2654435761
"""Indices known only at run time are taken to be scattered, and this multiplicative hash scatters them."""


@lru_cache(maxsize=256)
def _hypercube(axes: int, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    strata = [np.concatenate([[0], 1 + rng.permutation(count - 1)]) for _ in range(axes)]
    return (np.array(strata) + rng.random((axes, count)) * (np.arange(count) > 0)) / count


@lru_cache(maxsize=256)
def spread(axes: tuple[tuple[int, int], ...], count: int) -> np.ndarray:
    """Return points of a product of inclusive ranges, in lexicographic order: all, if there are at most `count`.

    Else each axis is divided into `count` equal strata, and each stratum gets one point (a Latin hypercube).
    The result has a row for each axis, and is read-only.
    """
    extents = [hi - lo + 1 for lo, hi in axes]
    if math.prod(extents) <= count:
        points = np.indices(extents).reshape(len(axes), math.prod(extents))
    else:
        points = (_hypercube(len(axes), count) * np.array(extents)[:, None]).astype(np.int64)
        points = points[:, np.lexsort(points[::-1])]
    points = points + np.array([lo for lo, _ in axes], np.int64)[:, None]
    points.flags.writeable = False
    return points


def serial_loops(place: Place) -> tuple[Var, ...]:
    """Return the loops whose iterations each issue instructions of their own."""
    return tuple(v for v in place.loops if v != place.lane and v not in place.hoisted)


def passes_through(body: Body, place: Place) -> int:
    """Return how many times some warp of one block gets to a place, or to the guards before it."""
    return math.prod(v.extent for v in serial_loops(place)) * body.warps_per_block


class Warps:
    """Each row is one warp in one iteration of the loops, and stands for `weight` of them. Columns are its lanes.

    The rows may have several axes, along which `rows` and `warp` broadcast.
    """

    def __init__(
        self, body: Body, place: Place, rows: Mapping[Var, np.ndarray], warp: np.ndarray, weight: float
    ) -> None:
        launch, size = body.launch, body.device.warp
        self.body, self.place, self.warp, self.weight = body, place, warp, weight
        self.rows = rows
        thread = warp[..., None] * size + np.arange(size)
        self.values = Points({v: v.lo for v in (*launch.variables, *place.loops) if v is not place.lane})
        self.values |= {v: row[..., None] for v, row in rows.items()}
        self.values[launch.variables[0]] = np.minimum(thread, launch.threads - 1)
        self.exists = np.empty((*np.broadcast(warp, *rows.values()).shape, size), bool)
        self.exists[:] = thread < launch.threads

    @staticmethod
    def sample(body: Body, place: Place, count: int = SAMPLED_ROWS, may_repeat: bool = True) -> Warps:
        """A place that guards keep most warps from is sampled again, more closely, unless the sample is rough."""
        launch = body.launch
        total = launch.blocks * passes_through(body, place)
        axes = (*launch.variables[:2:-1], *serial_loops(place))
        last_warp = body.warps_per_block - 1
        is_small = may_repeat and total <= EXACT_FACTOR * count
        *rows, warp = spread((*((v.lo, v.hi) for v in axes), (0, last_warp)), total if is_small else count)
        found = Warps(body, place, dict(zip(axes, rows, strict=True)), warp, total / len(warp))
        is_rare = count > ROUGH_ROWS and found.weight > 1 and found.issues < RARE_SHARE * total
        return Warps.sample(body, place, CLOSER_FACTOR * count, False) if is_rare and may_repeat else found

    @staticmethod
    def of_blocks(body: Body, place: Place, blocks: Mapping[Var, np.ndarray], most: int) -> Warps:
        """Return all the warps of some blocks in their first `most` iterations, by block, iteration and warp."""
        rows = {v: row[:, None, None] for v, row in blocks.items()}
        iteration = np.arange(min(most, passes_through(body, place) // body.warps_per_block))[:, None]
        for variable in reversed(serial_loops(place)):
            iteration, rows[variable] = iteration // variable.extent, variable.lo + iteration % variable.extent
        return Warps(body, place, rows, np.arange(body.warps_per_block), 1)

    @staticmethod
    def of_first_blocks(body: Body, place: Place, blocks: int, count: int) -> tuple[np.ndarray, Warps]:
        """Return a sample of the warps of the blocks that start first, with each row's block, in rising order."""
        launch, loops = body.launch, serial_loops(place)
        ranges = ((0, blocks - 1), *((v.lo, v.hi) for v in loops), (0, body.warps_per_block - 1))
        block, *iterations, warp = spread(ranges, count)
        rows = dict(
            zip(launch.variables[:2:-1], map(np.asarray, np.unravel_index(block, launch.grid[::-1])), strict=True)
        )
        return block, Warps(body, place, rows | dict(zip(loops, iterations, strict=True)), warp, 1)

    def follows_data(self, access: Access) -> bool:
        """Whether real data chose the addresses of an access."""
        return False

    def block(self, row: int) -> int:
        launch = self.body.launch
        x, y, z = (int(self.rows[v][row]) for v in launch.variables[3:])
        return (z * launch.grid[1] + y) * launch.grid[0] + x

    def loops(self, row: int) -> dict[str, int]:
        return {v.name: int(self.rows[v][row]) for v in serial_loops(self.place)}

    def at_lane(self, formulas: Sequence[Expr], element: Value) -> dict[Expr, np.ndarray | int]:
        """Return values for the variables of formulas, at one element of the vector or at an array of them."""
        lane, runtime, named = self.place.lane, self.body.runtime, frozenset().union(*map(variables, formulas))
        values: dict[Expr, np.ndarray | int] = self.values
        if lane is not None and lane in named:
            values = Points(values | {lane: lane.lo + element})
        for variable in named.intersection(runtime):
            key = _source(runtime[variable].operand)
            spot = 0 if key is None else evaluate(key, self.at_lane([key], element)) + 1
            lowest = max(variable.lo, 0)
            values = values | {variable: lowest + (spot * SCATTERING >> 7) % max(1, variable.hi - lowest)}
        return values

    @property
    def _elements(self) -> np.ndarray:
        """The numbers of the vector's elements, along an axis in front of the rows."""
        assert self.place.lane is not None
        return np.arange(self.place.lane.extent).reshape(-1, *(1,) * self.exists.ndim)

    def _holds(self, guards: Guards, element: Value) -> np.ndarray:
        return np.asarray(not guards or holds(guards, self.at_lane([guard.expr for guard in guards], element)))

    @cached_property
    def active(self) -> np.ndarray:
        """Which threads take part, for each element of the vector; or for just one, if the guards treat all alike."""
        place = self.place
        if not place.guards and not place.unless:
            return self.exists[None]
        formulas = [guard.expr for guards in (place.guards, *place.unless) for guard in guards]
        lane = place.lane if place.lane in ir.free_variables(formulas, self.body.runtime) else None
        elements = 0 if lane is None else self._elements
        mask = self.exists[None] & self._holds(place.guards, elements)
        for guards in place.unless:
            mask = mask & ~self._holds(guards, elements)
        return mask

    @cached_property
    def _issuing(self) -> np.ndarray:
        return np.asarray(self.active.any(axis=(0, 2)))

    @cached_property
    def issues(self) -> float:
        """How many times a warp runs this place with any lane active."""
        return int(np.count_nonzero(self._issuing)) * self.weight

    @cached_property
    def busy_lanes(self) -> float:
        """The share of the lanes that are active when a warp runs this place."""
        busy = int(np.count_nonzero(self.active.any(axis=0))) * self.weight
        return busy / (self.issues * self.body.device.warp) if self.issues else 0.0

    @cached_property
    def reached(self) -> float:
        """The share of a block's iterations in which its busiest warp gets past the guards."""
        passed = np.bincount(self.warp, self._issuing)
        return float((passed / np.maximum(np.bincount(self.warp), 1)).max())

    @cached_property
    def excess_issues(self) -> float:
        """How many more times a block's busiest warp runs this place than its average warp does."""
        body = self.body
        iterations = passes_through(body, self.place) / body.warps_per_block
        return max(0.0, iterations * self.reached - self.issues / (body.launch.blocks * body.warps_per_block))

    def requests(self, access: Access) -> Iterator[tuple[np.ndarray, int]]:
        """Yield, for each instruction of an access, the byte addresses of the warps and the bytes that a lane moves."""
        size, lane, offset = access.cell.dtype.bytes, self.place.lane, access.cell.offset
        bases: dict[object, np.ndarray] = {}

        def request(formula: Expr, element: int, mask: np.ndarray | np.bool) -> np.ndarray:
            """A vector's accesses mostly differ by constants, so the rest is evaluated once."""
            parts, constant = terms(formula)
            key = (*parts.items(), element if lane is not None and self.body.depends(formula, lane) else None)
            if key not in bases:
                bases[key] = (evaluate(formula, self.at_lane([formula], element)) - constant) * size
            return np.where(mask, bases[key] + constant * size, IDLE).astype(np.int64, copy=False)

        if lane is None or not self.body.depends(offset, lane):
            yield request(offset, 0, self.active.any(axis=0)), size
            return
        whole = self.active.all(axis=0) & (access.whole is not None)
        for run in access.runs if whole.any() else ():
            yield request(run.offset, run.lanes[0][0], whole), size * run.width
        if (left := self.active & ~whole).any():
            offsets = evaluate(offset, self.at_lane([offset], self._elements))
            addresses = np.where(left, offsets * size, IDLE).astype(np.int64, copy=False)
            yield from ((row, size) for row in addresses if row.min() != IDLE)

    def stacked_requests(self, access: Access) -> Iterator[tuple[np.ndarray, int]]:
        """Yield the same, with consecutive instructions of one width stacked along a new first axis."""
        for width, group in groupby(self.requests(access), itemgetter(1)):
            yield np.array([addresses for addresses, _ in group]), width


def _source(node: Node) -> Expr | None:
    """Return a formula that is equal in the threads that compute the same run-time index, or None if all do."""
    while node.free:
        match node:
            case ir.Load():
                return node.cell.offset
            case ir.Iota():
                return node.index
            case ir.Lookup():
                return node.position
            case ir.Apply():
                node = max(node.operands, key=lambda operand: len(operand.free))
            case ir.Assume():
                node = node.load
            case ir.IfElse():
                node = node.then
            case _:
                return min(node.free, key=lambda variable: variable.name)
    return None
