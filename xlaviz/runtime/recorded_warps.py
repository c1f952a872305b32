"""The warps that pass through each place of a hand-written kernel, taken from a run instead of from formulas."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from xlaviz.check.costs.warps import Warps
from xlaviz.codegen.code import Code
from xlaviz.hlo.shape import U8, Shape
from xlaviz.indexing.expr import ZERO, variables
from xlaviz.ir import body as ir
from xlaviz.ir.accesses import Access, Place, placed, thread_steps
from xlaviz.ir.body import Body, Statement
from xlaviz.ir.hardware import IDLE
from xlaviz.ir.sites import cell_of
from xlaviz.runtime.events import MAX_RECORDS, record_events

MAX_ROWS = 1 << 15
"""Of a place that warps run more often than this, a sample is kept."""

_MARK = ir.Cell(ir.Buffer("mark", "local", Shape(U8), number=-1), 0, U8, (), ZERO)
_ZERO = ir.Constant(U8, np.uint8(0), uses=(), free=frozenset(), volatile=False)


def _with_marks(statements: Sequence[Statement], marks: dict[int, Statement]) -> Iterator[Statement]:
    """Start each list of statements with a store, which a run records. `marks` gets it by each statement's `id`."""
    if plain := [statement for statement in statements if not isinstance(statement, ir.Compound)]:
        yield (mark := ir.Store(plain[0].step, (_MARK,), (_ZERO,)))
        marks |= dict.fromkeys(map(id, plain), mark)
    for statement in statements:
        if isinstance(statement, ir.Compound):
            statement = statement._replace(body=tuple(_with_marks(statement.body, marks)))
        yield statement


class RecordedRun:
    """Called with a place or an access, it gives the warps that got there. Only the first `blocks` were run."""

    def __init__(self, body: Body, arguments: Sequence[Any]) -> None:
        marks: dict[int, Statement] = {}
        statements = tuple(_with_marks(body.statements, marks))
        marked = replace(body, buffers=(*body.buffers, _MARK.buffer), statements=statements)
        affordable = max(1, 4 * MAX_RECORDS // (body.launch.threads * thread_steps(body)))
        wanted = min(body.launch.blocks, affordable)
        self.body, self.events = body, record_events(Code(marked), arguments, range(wanted))
        records = self.events.records
        self.blocks = wanted if records.is_complete else int(records.block.max(initial=0)) + 1
        numbers = {id(site): n for n, site in enumerate(records.sites)}
        self._sites: dict[object, list[int]] = defaultdict(list)
        places: dict[Place, None] = {}
        for place, statement in placed(marked.statements):
            if id(statement) in marks:
                places[place] = None
                if (number := numbers[id(marks[id(statement)])]) not in self._sites[place][-1:]:
                    self._sites[place].append(number)
            if (cell := cell_of(statement)) and cell is not _MARK:
                is_write = not (isinstance(statement, ir.Let) and isinstance(statement.node, ir.Load))
                self._sites[place, cell, is_write].append(numbers[id(statement)])
        self._places = list(places)
        self._by_site = np.argsort(records.site, kind="stable")
        self._site_starts = np.searchsorted(records.site[self._by_site], np.arange(len(records.sites) + 1))
        self._event_of = np.repeat(np.arange(len(self.events.starts) - 1), np.diff(self.events.starts))
        self.is_sampled = False
        self._warps: dict[object, RecordedWarps] = {}
        self._sampled = cache(partial(Warps.sample, body))

    @property
    def is_whole(self) -> bool:
        return self.events.records.is_complete and self.blocks == self.body.launch.blocks and not self.is_sampled

    def _nearest(self, wanted: Place) -> Place:
        def likeness(place: Place) -> tuple[bool, ...]:
            has_loops = place.loops == wanted.loops and place.repeats == wanted.repeats
            return has_loops, place.guards == wanted.guards, place.step == wanted.step

        return max(self._places, key=likeness)

    def __call__(self, where: Place | Access) -> Warps:
        """A place with no statement, such as that of a guard's test, is given the warps of the one most like it.

        A run does not show how often a place is reached if it ended early, or if the place is a loop that a compiler
        turns into a vector. Formulas do, unless data decide that.
        """
        place = where.place if isinstance(where, Access) else where
        is_shown = self.events.records.is_complete and (place.lane is None or place in self._sites)
        if is_shown or place.repeats or place.runtime_variables(self.body, ()):
            return self._recorded(where)
        sampled = self._sampled(place)
        if isinstance(where, Access) and (seen := self._recorded(where)).follows_data(where) and seen.active.any():
            seen.weight = sampled.issues / int(np.count_nonzero(seen.active.any(axis=(0, 2))))
            return seen
        return sampled

    def _recorded(self, where: Place | Access) -> RecordedWarps:
        if isinstance(where, Access):
            place, key = where.place, (where.place, where.cell, where.is_write)
        else:
            place = key = where if where in self._sites else self._nearest(where)  # type: ignore[assignment]
        if key not in self._warps:
            sites, starts = self._sites[key], self._site_starts
            rows = np.concatenate([self._by_site[starts[site] : starts[site + 1]] for site in sites])
            self._warps[key] = RecordedWarps(self, place, rows, self._event_of[rows], len(sites))
        return self._warps[key]


class RecordedWarps(Warps):
    """Each row is one warp in one event. An unrolled loop may have several `copies` of a place, which are averaged."""

    def __init__(self, run: RecordedRun, place: Place, rows: np.ndarray, events: np.ndarray, copies: int) -> None:
        body, records = run.body, run.events.records
        size, self._run = body.device.warp, run
        self.body, self.place, self.weight = body, place, body.launch.blocks / run.blocks / copies
        warp, lane = np.divmod(records.thread[rows], size)
        keys, row = np.unique(events * body.warps_per_block + warp, return_inverse=True)
        if len(keys) > MAX_ROWS:
            chosen = np.zeros(len(keys), bool)
            chosen[np.random.default_rng(0).choice(len(keys), MAX_ROWS, replace=False)] = True
            self.weight, run.is_sampled = self.weight * len(keys) / MAX_ROWS, True
            kept = chosen[row]
            keys, rows, lane = keys[chosen], rows[kept], lane[kept]
            row = (chosen.cumsum() - 1)[row[kept]]
        self._events, self.warp = np.divmod(keys if len(keys) else np.zeros(1, int), body.warps_per_block)
        self._offsets = np.full((len(self.warp), size), IDLE)
        np.minimum.at(self._offsets, (row, lane), records.offset[rows])
        self.exists = self.warp[:, None] * size + np.arange(size) < body.launch.threads
        self.active = (self._offsets != IDLE)[None]
        passes = np.prod([float(variable.extent) for variable in place.loops])
        self.reached = float(np.bincount(self.warp, self.active[0].any(axis=1)).max())
        self.reached *= self.weight / body.launch.blocks / passes

    def follows_data(self, access: Access) -> bool:
        return not variables(access.cell.offset).isdisjoint(self.body.runtime)

    def block(self, row: int) -> int:
        events = self._run.events
        return int(events.records.block[events.starts[self._events[row]]]) if self.active.any() else 0

    def loops(self, row: int) -> dict[str, int]:
        if not self.active.any():
            return {}
        events, event = self._run.events, self._events[row]
        around = events.loops[events.records.site[events.starts[event]]]
        names = (loop.variable.name if isinstance(loop, ir.For) else "iteration" for loop in around)
        return dict(zip(names, events.iterations(event), strict=True))

    def requests(self, access: Access) -> Iterator[tuple[np.ndarray, int]]:
        if self.active.any():
            yield np.where(self.active[0], self._offsets * access.cell.dtype.bytes, IDLE), access.width
