"""Reaching definitions: which write each read sees. No address depends on data, so it is enough to sort the accesses by
cell and then by time.

An *event* is a statement and a *site* is one of its accesses. A *row* is one execution of either, by one thread in one
iteration. The `sample` lists those of the representative blocks, numbers the blocks by `SLOT`, and counts time in
`ticks`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from xlaviz.check.proofs import words
from xlaviz.check.proofs.dataflow.events import Dependency, FlowEvent
from xlaviz.check.proofs.dataflow.races import Races, race
from xlaviz.check.proofs.dataflow.sample import SLOT, Sample, SampledAccess
from xlaviz.check.proofs.grid import joined
from xlaviz.check.proofs.limits import Deadline, Undecided
from xlaviz.check.verdict import Counterexample
from xlaviz.indexing import expr as ex
from xlaviz.indexing.evaluate import evaluate
from xlaviz.indexing.expr import Constraint
from xlaviz.ir.body import Buffer, WarpShuffle

_NONE = -1
_COMPUTED = np.iinfo(np.int64).min


class LoopCarriedDependence(Exception):
    """A loop that is checked at only some iterations may have a loop-carried dependence, so all must be checked."""


class History:
    """Writes are numbered by buffer, cell and time. What a cell holds is encoded as one integer, its content:

    | content           | the cell holds                                                         |
    | ----------------- | ---------------------------------------------------------------------- |
    | w, below `count`  | the cell's state after write w, with all that it had accumulated       |
    | `count` + w       | only w's right-hand side; for a shuffle, a lane that does not exist    |
    | -1 - n            | what `buffers[n]` starts with: an empty partial result, or garbage     |

    For each write, `event` and `row` say who made it, and `source` is the content that it stored. If it `adds`, it
    combined that with the content `before`. The writes from `first[w]` to w all accumulate into one cell.
    """

    def __init__(self, sample: Sample, deadline: Deadline) -> None:
        self.sample, self.count = sample, 0
        self.found: dict[Dependency | FlowEvent, np.ndarray] = {}
        """The content that each row of a read finds, or each lane that a shuffle fetches from."""
        self.races: list[Counterexample] = []
        self.unwritten: list[Counterexample] = []
        writes = [sample.site(event) for event in sample.events if event.dest]
        self._fetches = {site.event: _fetch(site) for site in writes if isinstance(site.event.statement, WarpShuffle)}
        reads = [
            *(sample.site(event, read) for event in sample.events for read in event.reads),
            *self._fetches.values(),
        ]
        groups: dict[tuple[Buffer, int], tuple[list[SampledAccess], list[SampledAccess]]] = defaultdict(
            lambda: ([], [])
        )
        for site in (*writes, *reads):
            buffer = site.cell.buffer
            groups[buffer, 0 if buffer.is_global else site.event.kernel][site.verb != "writes"].append(site)
        self.buffers, races, logs = [buffer for buffer, _ in groups], Races(sample), []
        for number, (own_writes, own_reads) in enumerate(groups.values()):
            logs.append(log := _Log(sample, own_writes, races, self.count, -1 - number))
            self.count += len(log.keys)
            self.races += log.races_of_writes()
            self.unwritten += log.unwritten_updates()
            for site in own_reads:
                deadline.left()
                last, following = log.around(site)
                self.found[site.read or site.event] = log.content(last)
                self.races += log.races_with(site, last, following)
                self.unwritten += log.unwritten_reads(site, last, following)
        self._link(logs)

    def by_event(self, contents: np.ndarray) -> Iterator[tuple[FlowEvent, np.ndarray]]:
        """Yield each event that computed some of the contents, and which."""
        computed = np.flatnonzero(contents >= self.count)
        numbers = self.event[contents[computed] - self.count]
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            yield self.sample.events[number], computed[numbers == number]

    def _link(self, logs: Sequence[_Log]) -> None:
        events, numbers = self.sample.events, np.arange(self.count)
        self.event = joined(
            [np.array([events.index(s.event) for s in log.sites], np.int64)[log.owners] for log in logs]
        )
        self.row, self.before = joined([log.rows for log in logs]), joined([log.content(log.previous) for log in logs])
        source = joined([log.sorted(list(map(self._stored_contents, log.sites))) for log in logs])
        self.source = np.where(source == _COMPUTED, self.count + numbers, source)
        self.adds = np.array([event.adds for event in events], bool)[self.event]
        is_shuffle = np.array([event in self._fetches for event in events], bool)[self.event]
        # A shuffle fetches from a cell in mid-accumulation, so it and the write after it each begin a new chain.
        continues_chain = self.adds & (self.before >= 0) & ~is_shuffle & ~np.roll(is_shuffle, 1)
        self.first = np.maximum.accumulate(np.where(continues_chain, 0, numbers))

    def _stored_contents(self, site: SampledAccess) -> np.ndarray:
        event, contents = site.event, np.full(len(site.grid), _COMPUTED)
        if event in self._fetches:
            contents[self._fetches[event].grid.rows_in(site.grid)] = self.found[event]
        return next((self.found[read] for read in event.reads if read.want is None and event.is_copy), contents)


class _Log:
    """The writes to one buffer, sorted by cell and then by time. If any two accesses race, then so do two that are
    adjacent in this order.
    """

    def __init__(self, sample: Sample, sites: Sequence[SampledAccess], races: Races, base: int, blank: int) -> None:
        self._sample, self.sites, self._races, self._base, self._blank = sample, sites, races, base, blank
        keys, lengths = joined([self._keys(site) + 1 for site in sites]), [len(site.grid) for site in sites]
        self._order = np.argsort(keys, kind="stable")
        self.keys, self.rows = keys[self._order], self.sorted(list(map(np.arange, lengths)))
        self.owners = np.repeat(np.arange(len(sites)), lengths)[self._order]
        self._cells = np.append(self.keys // sample.ticks, _NONE)  # So the places before and after all match no cell.
        self.previous = np.where(self._cells[:-1] == np.roll(self._cells, 1)[:-1], np.arange(len(keys)) - 1, _NONE)

    def sorted(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        return joined(columns)[self._order]

    def content(self, writes: np.ndarray) -> np.ndarray:
        return np.where(writes == _NONE, self._blank, self._base + writes)

    def around(self, site: SampledAccess) -> tuple[np.ndarray, np.ndarray]:
        """Return the last write to its cell before each row of a read, and the next one."""
        keys = self._keys(site)
        after, cells = np.searchsorted(self.keys, keys), keys // self._sample.ticks
        last = after - 1
        return np.where(self._cells[last] == cells, last, _NONE), np.where(self._cells[after] == cells, after, _NONE)

    def races_of_writes(self) -> Iterator[Counterexample]:
        if self.sites and self.sites[0].cell.buffer.space != "local":
            later, warp = np.flatnonzero(self.previous != _NONE), self.sites[0].event.body.device.warp
            if len(later) and (n := self._races.first(self._stamps[later], self._stamps[later - 1], warp)) is not None:
                yield race(*self._write(later[n]), *self._write(later[n] - 1))

    def races_with(self, site: SampledAccess, *neighbours: np.ndarray) -> Iterator[Counterexample]:
        if site.cell.buffer.space == "local":
            return
        stamps, warp = self._races.stamps(site), site.event.body.device.warp
        for writes in neighbours:
            rows = np.flatnonzero(writes != _NONE)
            if (n := self._races.first(stamps[rows], self._stamps[writes[rows]], warp)) is not None:
                yield race(site, rows[n], *self._write(writes[rows[n]]))

    def unwritten_updates(self) -> Iterator[Counterexample]:
        """An accumulation reads the cell that it writes, and so does a shuffle, to offer it to the other lanes."""
        for n, site in enumerate(self.sites):
            verb = "shuffles" if isinstance(site.event.statement, WarpShuffle) else "adds to" * site.event.adds
            if verb and (self._sample.iteration(site) is not None or not site.cell.buffer.starts_empty):
                own, last = self.owners == n, np.empty(len(site.grid), np.int64)
                last[self.rows[own]] = self.previous[own]
                yield from self.unwritten_reads(site._replace(verb=verb), last, np.zeros_like(last))

    def unwritten_reads(self, site: SampledAccess, last: np.ndarray, following: np.ndarray) -> Iterator[Counterexample]:
        """Yield a read that no write precedes. What a shuffle fetches is judged in the lane that offers it."""
        is_unwritten = last == _NONE
        if (iterations := self._sample.iteration(site)) is not None:
            is_stale = iterations[~is_unwritten] != self._iteration_numbers[last[~is_unwritten]]
            if is_stale.any() or (following[is_unwritten] != _NONE).any():
                raise LoopCarriedDependence
        if is_unwritten.any() and not site.cell.buffer.starts_empty and site.verb != "fetches":
            yield site.witness(int(np.argmax(is_unwritten)), "unwritten", "which nothing has written")

    @cached_property
    def _stamps(self) -> np.ndarray:
        return self.sorted(list(map(self._races.stamps, self.sites)))

    @cached_property
    def _iteration_numbers(self) -> np.ndarray:
        return self.sorted(
            [iterations for iterations in map(self._sample.iteration, self.sites) if iterations is not None]
        )

    def _write(self, number: int) -> tuple[SampledAccess, int]:
        return self.sites[self.owners[number]], self.rows[number]

    def _keys(self, site: SampledAccess) -> np.ndarray:
        """Number accesses by cell and then by time. Each block, or each thread, has cells of its own."""
        buffer, launch, ticks = site.cell.buffer, site.event.body.launch, self._sample.ticks
        offsets, thread = site.grid[site.cell.offset], ex.add(ex.mul(SLOT, launch.threads), launch.variables[0])
        if len(offsets) and not 0 <= offsets.min() <= offsets.max() < buffer.shape.size:
            raise Undecided(f"{site.event.location} goes outside {words.describe(buffer)}")
        if self._sample.blocks * launch.threads * buffer.shape.size * ticks >= 2**62:
            raise Undecided("the loops are too long to number their iterations in 64 bits")
        owner = {"shared": SLOT, "local": thread}.get(buffer.space, 0)
        return site.grid[ex.add(ex.mul(owner, buffer.shape.size * ticks), site.time)] + offsets * ticks


def _fetch(site: SampledAccess) -> SampledAccess:
    """Return the reads that a shuffle makes, attributed to the lanes that own the cells. Lanes that do not exist are
    left out.
    """
    body, step = site.event.body, site.event.statement
    assert isinstance(step, WarpShuffle)
    thread, warp = body.launch.variables[0], body.device.warp
    source = ex.add(ex.mul(ex.floordiv(thread, warp), warp), step.lane)
    grid = site.grid.where([Constraint(step.lane, 0, warp - 1), Constraint(source, 0, thread.hi)])
    return site._replace(grid=grid.given({thread: evaluate(source, grid.values)}), verb="fetches")
