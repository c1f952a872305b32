"""Which write each read sees. No address depends on data, so sorting accesses by cell and time settles that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from xlaviz.check.proofs import words
from xlaviz.check.proofs.dataflow.races import Races, race
from xlaviz.check.proofs.dataflow.sample import SLOT, Sample, Site
from xlaviz.check.proofs.dataflow.tasks import Read, Task
from xlaviz.check.proofs.grid import joined
from xlaviz.check.proofs.limits import Deadline, Undecided
from xlaviz.check.verdict import Counterexample
from xlaviz.indexing import expr as ex
from xlaviz.indexing.evaluate import evaluate
from xlaviz.indexing.expr import Constraint
from xlaviz.schedule.body import Buffer, Exchange

_NONE = -1
_COMPUTED = np.iinfo(np.int64).min


class Carried(Exception):
    """An iteration of a loop that was thinned out may read what another one wrote."""


class History:
    """Writes are numbered by buffer, cell and time. What a cell holds is told by one integer, its content:

    | content           | the cell holds                                                         |
    | ----------------- | ---------------------------------------------------------------------- |
    | w, below `count`  | what write w left there                                                |
    | `count` + w       | the value that write w computed, or garbage if that is a shuffle       |
    | -1 - n            | what `buffers[n]` starts with: an empty partial result, or garbage     |

    For each write, `task` and `row` say who made it and `source` is the content that it brought. If it `adds`, it
    combined that with `before`. The writes from `first[w]` to w accumulate into one cell without a break.
    """

    def __init__(self, sample: Sample, deadline: Deadline) -> None:
        self.sample, self.count = sample, 0
        self.found: dict[Read | Task, np.ndarray] = {}
        """The content that each row of a read finds, or each lane that a shuffle fetches from."""
        self.races: list[Counterexample] = []
        self.unwritten: list[Counterexample] = []
        writes = [sample.site(task) for task in sample.tasks if task.dest]
        self._fetches = {site.task: _fetch(site) for site in writes if isinstance(site.task.statement, Exchange)}
        reads = [*(sample.site(task, read) for task in sample.tasks for read in task.reads), *self._fetches.values()]
        groups: dict[tuple[Buffer, int], tuple[list[Site], list[Site]]] = defaultdict(lambda: ([], []))
        for site in (*writes, *reads):
            buffer = site.cell.buffer
            groups[buffer, 0 if buffer.is_global else site.task.kernel][site.verb != "writes"].append(site)
        self.buffers, races, logs = [buffer for buffer, _ in groups], Races(sample), []
        for number, (own_writes, own_reads) in enumerate(groups.values()):
            logs.append(log := _Log(sample, own_writes, races, self.count, -1 - number))
            self.count += len(log.keys)
            self.races += log.races_of_writes()
            self.unwritten += log.blind_additions()
            for site in own_reads:
                deadline.left()
                last, following = log.around(site)
                self.found[site.read or site.task] = log.content(last)
                self.races += log.races_with(site, last, following)
                self.unwritten += log.blind_reads(site, last, following)
        self._link(logs)

    def by_task(self, contents: np.ndarray) -> Iterator[tuple[Task, np.ndarray]]:
        """Yield each task that computed some of the contents, and which."""
        computed = np.flatnonzero(contents >= self.count)
        numbers = self.task[contents[computed] - self.count]
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            yield self.sample.tasks[number], computed[numbers == number]

    def _link(self, logs: Sequence[_Log]) -> None:
        tasks, numbers = self.sample.tasks, np.arange(self.count)
        self.task = joined([np.array([tasks.index(s.task) for s in log.sites], np.int64)[log.owners] for log in logs])
        self.row, self.before = joined([log.rows for log in logs]), joined([log.content(log.previous) for log in logs])
        source = joined([log.sorted(list(map(self._brought, log.sites))) for log in logs])
        self.source = np.where(source == _COMPUTED, self.count + numbers, source)
        self.adds = np.array([task.adds for task in tasks], bool)[self.task]
        is_shuffle = np.array([task in self._fetches for task in tasks], bool)[self.task]
        goes_on = self.adds & (self.before >= 0) & ~is_shuffle & ~np.roll(is_shuffle, 1)
        self.first = np.maximum.accumulate(np.where(goes_on, 0, numbers))

    def _brought(self, site: Site) -> np.ndarray:
        task, contents = site.task, np.full(len(site.grid), _COMPUTED)
        if task in self._fetches:
            contents[self._fetches[task].grid.rows_in(site.grid)] = self.found[task]
        return next((self.found[read] for read in task.reads if read.want is None and task.is_copy), contents)


class _Log:
    """The writes to one buffer, sorted by cell and time. If any two accesses race, then so do two neighbours here."""

    def __init__(self, sample: Sample, sites: Sequence[Site], races: Races, base: int, blank: int) -> None:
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

    def around(self, site: Site) -> tuple[np.ndarray, np.ndarray]:
        """Return the last write to its cell before each row of a read, and the next one."""
        keys = self._keys(site)
        after, cells = np.searchsorted(self.keys, keys), keys // self._sample.ticks
        last = after - 1
        return np.where(self._cells[last] == cells, last, _NONE), np.where(self._cells[after] == cells, after, _NONE)

    def races_of_writes(self) -> Iterator[Counterexample]:
        if self.sites and self.sites[0].cell.buffer.space != "local":
            later, warp = np.flatnonzero(self.previous != _NONE), self.sites[0].task.body.device.warp
            if len(later) and (n := self._races.first(self._stamps[later], self._stamps[later - 1], warp)) is not None:
                yield race(*self._write(later[n]), *self._write(later[n] - 1))

    def races_with(self, site: Site, *neighbours: np.ndarray) -> Iterator[Counterexample]:
        if site.cell.buffer.space == "local":
            return
        stamps, warp = self._races.stamps(site), site.task.body.device.warp
        for writes in neighbours:
            rows = np.flatnonzero(writes != _NONE)
            if (n := self._races.first(stamps[rows], self._stamps[writes[rows]], warp)) is not None:
                yield race(site, rows[n], *self._write(writes[rows[n]]))

    def blind_additions(self) -> Iterator[Counterexample]:
        for n, site in enumerate(self.sites):
            if site.task.adds and (self._sample.lap(site) is not None or not site.cell.buffer.starts_empty):
                own, last = self.owners == n, np.empty(len(site.grid), np.int64)
                last[self.rows[own]] = self.previous[own]
                yield from self.blind_reads(site._replace(verb="adds to"), last, np.zeros_like(last))

    def blind_reads(self, site: Site, last: np.ndarray, following: np.ndarray) -> Iterator[Counterexample]:
        """A shuffle may fetch what was never written. That is garbage, which is judged if it reaches an output."""
        is_blind = last == _NONE
        if (laps := self._sample.lap(site)) is not None:
            is_stale = laps[~is_blind] != self._laps[last[~is_blind]]
            if is_stale.any() or (following[is_blind] != _NONE).any():
                raise Carried
        if is_blind.any() and not site.cell.buffer.starts_empty and not isinstance(site.task.statement, Exchange):
            yield site.witness(int(np.argmax(is_blind)), "unwritten", "which nothing has written")

    @cached_property
    def _stamps(self) -> np.ndarray:
        return self.sorted(list(map(self._races.stamps, self.sites)))

    @cached_property
    def _laps(self) -> np.ndarray:
        return self.sorted([laps for laps in map(self._sample.lap, self.sites) if laps is not None])

    def _write(self, number: int) -> tuple[Site, int]:
        return self.sites[self.owners[number]], self.rows[number]

    def _keys(self, site: Site) -> np.ndarray:
        """Number accesses by cell and then by time. Each block, or each thread, has cells of its own."""
        buffer, launch, ticks = site.cell.buffer, site.task.body.launch, self._sample.ticks
        offsets, thread = site.grid[site.cell.offset], ex.add(ex.mul(SLOT, launch.threads), launch.variables[0])
        if len(offsets) and not 0 <= offsets.min() <= offsets.max() < buffer.shape.size:
            raise Undecided(f"{site.task.location} goes outside {words.describe(buffer)}")
        if self._sample.blocks * launch.threads * buffer.shape.size * ticks >= 2**62:
            raise Undecided("the loops are too long to number their iterations in 64 bits")
        owner = {"shared": SLOT, "local": thread}.get(buffer.space, 0)
        return site.grid[ex.add(ex.mul(owner, buffer.shape.size * ticks), site.time)] + offsets * ticks


def _fetch(site: Site) -> Site:
    """Return the reads that a shuffle makes in the lanes that exist, as if those lanes made them."""
    body, step = site.task.body, site.task.statement
    assert isinstance(step, Exchange)
    thread, warp = body.launch.variables[0], body.device.warp
    source = ex.add(ex.mul(ex.floordiv(thread, warp), warp), step.lane)
    grid = site.grid.where([Constraint(step.lane, 0, warp - 1), Constraint(source, 0, thread.hi)])
    return site._replace(grid=grid.given({thread: evaluate(source, grid.values)}), verb="fetches")
