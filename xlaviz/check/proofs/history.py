"""Which write each read sees. No address depends on data, so sorting accesses by cell and time settles that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlaviz.check.proofs import words
from xlaviz.check.proofs.grid import Grid
from xlaviz.check.proofs.limits import Deadline, Undecided
from xlaviz.check.proofs.sample import SLOT, Sample
from xlaviz.check.proofs.tasks import Read, Task
from xlaviz.check.verdict import Counterexample
from xlaviz.indexing import expr as ex
from xlaviz.indexing.evaluate import evaluate
from xlaviz.indexing.expr import Constraint
from xlaviz.schedule.body import Cell
from xlaviz.schedule.steps import Barrier, Buffer, Shuffle


class Carried(Exception):
    """An iteration of a loop that was thinned out reads what it did not write."""


class Site(NamedTuple):
    """The accesses that one task makes to one cell formula, a row each."""

    task: Task
    cell: Cell
    grid: Grid
    verb: str
    read: Read | None = None

    def witness(self, row: int, kind: str, text: str, other: Site | None = None, other_row: int = 0) -> Counterexample:
        """Say what one access does wrong. The text follows the cell."""
        point = self.grid.point(row)
        who, index = self.task.actor(point), words.at(self.cell.index, point)
        second = other and other.task.actor(other.grid.point(other_row))
        text = f"{who} {self.verb} {words.cell(self.cell.buffer, index)} ({words.when(who)}), {text}"
        return Counterexample(text, kind, who, second, self.cell.buffer, index, self.task.schedule)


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

    def __init__(self, sample: Sample, ticks: int, deadline: Deadline) -> None:
        self.sample, self._ticks = sample, ticks
        self.sites = {
            read: Site(t, read.cell, sample.grids[read], "reads", read) for t in sample.tasks for read in t.reads
        }
        self.found: dict[Read | Task, np.ndarray] = {}
        """The content that each row of a read, or of a shuffle's `fetch`, finds."""
        self.race: Counterexample | None = None
        self.unwritten: list[Counterexample] = []
        self._numbers = {task: number for number, task in enumerate(sample.tasks)}
        barriers = [self._moments(t, sample.grids[t]) for t in sample.tasks if isinstance(t.step, Barrier)]
        self._barriers = np.unique(_join(barriers))

        writes = [Site(task, task.dest, sample.grids[task], "writes") for task in sample.tasks if task.dest]
        self._fetches = {s.task: _fetch(s) for s in writes if isinstance(s.task.step, Shuffle)}
        reads = [*self.sites.values(), *self._fetches.values()]
        groups: dict[tuple[Buffer, int], tuple[list[Site], list[Site]]] = {}
        for site in (*writes, *reads):
            owner = (site.cell.buffer, 0 if site.cell.buffer.is_global else site.task.kernel)
            groups.setdefault(owner, ([], []))[site.verb != "writes"].append(site)
        self.buffers, self.count = [buffer for buffer, _ in groups], 0
        logs = []
        for number, (own_writes, own_reads) in enumerate(groups.values()):
            deadline.left()
            logs.append(self._settle(number, own_writes, own_reads))
        self.task, self.row, self.before, order = (_join([log[n] for log in logs]) for n in range(4))
        unsorted = (site for own_writes, _ in groups.values() for site in own_writes)
        source = _join([self._brought(site) for site in unsorted])[order]
        numbers = np.arange(self.count)
        self.source = np.where(source == _ITS_OWN, self.count + numbers, source)
        self.adds = np.array([task.adds for task in sample.tasks], bool)[self.task]
        is_shuffle = np.array([isinstance(task.step, Shuffle) for task in sample.tasks], bool)[self.task]
        goes_on = self.adds & (self.before >= 0) & ~is_shuffle & ~np.roll(is_shuffle, 1)
        self.first = np.maximum.accumulate(np.where(goes_on, 0, numbers))

    def _settle(self, number: int, writes: Sequence[Site], reads: Sequence[Site]) -> tuple[np.ndarray, ...]:
        """Sort one buffer's writes, and look its reads up among them."""
        base, blank = self.count, -1 - number
        keys = _join([self._keys(site) + 1 for site in writes])
        order = np.argsort(keys, kind="stable")
        keys, lengths = keys[order], [len(site.grid) for site in writes]
        owners, rows = np.repeat(np.arange(len(writes)), lengths)[order], _join(list(map(np.arange, lengths)))[order]
        cells = np.append(keys // self._ticks, -1)  # Index -1, and the one past the end, match no cell.
        log = _Log(self, writes, order, owners, rows)
        follows = cells[:-1] == np.roll(cells, 1)[:-1]
        for n, site in enumerate(writes):
            if site.task.adds and (log.laps is not None or not starts_empty(site.cell.buffer)):
                own = np.flatnonzero(owners == n)
                last = np.empty_like(own)
                last[rows[own]] = np.where(follows[own], own - 1, -1)
                self._check_written(site._replace(verb="adds to"), last, log)
        self.race = self.race or log.race_of_writes(np.flatnonzero(follows))
        for site in reads:
            wanted = self._keys(site)
            after, cell = np.searchsorted(keys, wanted), wanted // self._ticks
            last = np.where(cells[after - 1] == cell, after - 1, -1)
            self.found[site.read or site.task] = np.where(last < 0, blank, base + last)
            self._check_written(site, last, log)
            if site.cell.buffer.space != "local":
                self.race = (
                    self.race or log.race(site, last) or log.race(site, np.where(cells[after] == cell, after, -1))
                )
        self.count += len(keys)
        tasks = np.array([self._numbers[site.task] for site in writes], np.int64)[owners]
        return tasks, rows, np.where(follows, np.arange(base - 1, self.count - 1), blank), base + order

    def _check_written(self, site: Site, last: np.ndarray, log: _Log) -> None:
        if log.laps is not None and (
            (last < 0).any() or (site.grid[self.sample.lap(site.task, site.cell.buffer)] != log.laps[last]).any()
        ):
            raise Carried
        is_fetch = isinstance(site.task.step, Shuffle)
        if not is_fetch and not starts_empty(site.cell.buffer) and (last < 0).any():
            self.unwritten.append(site.witness(int(np.argmax(last < 0)), "unwritten", "which nothing has written"))

    def _keys(self, site: Site) -> np.ndarray:
        """Number accesses by cell and then by time. Each block or thread has cells of its own."""
        buffer, launch = site.cell.buffer, site.task.schedule.launch
        offsets = site.grid[site.cell.offset]
        if len(offsets) and not 0 <= offsets.min() <= offsets.max() < buffer.shape.size:
            raise Undecided(f"step {site.task.placed.number} goes outside {words.describe(buffer)}")
        owner = {"shared": SLOT, "local": ex.add(ex.mul(SLOT, launch.threads), launch.variables[0])}.get(
            buffer.space, 0
        )
        if (np.max(site.grid.values[SLOT]).item() + 1) * launch.threads * buffer.shape.size * self._ticks >= 2**62:
            raise Undecided("the kernel's loops are too long to number their iterations in 64 bits")
        return site.grid[ex.add(ex.mul(owner, buffer.shape.size * self._ticks), site.task.time)] + offsets * self._ticks

    def _moments(self, task: Task, grid: Grid) -> np.ndarray:
        return grid[ex.add(ex.mul(SLOT, self._ticks), task.time)]

    def standing(self, site: Site) -> np.ndarray:
        """Return four rows: the kernel, the block, the thread, and the number of barriers that have been passed."""
        passed = np.searchsorted(self._barriers, self._moments(site.task, site.grid))
        thread = site.task.schedule.launch.variables[0]
        return np.array([np.full(len(passed), site.task.kernel), site.grid[SLOT], site.grid[thread], passed])

    def _brought(self, site: Site) -> np.ndarray:
        task, contents = site.task, np.full(len(site.grid), _ITS_OWN)
        if task in self._fetches:
            contents[self._fetches[task].grid.rows_in(site.grid)] = self.found[task]
        return next((self.found[read] for read in task.reads if read.want is None), contents)


_ITS_OWN = np.iinfo(np.int64).min


class _Log:
    """The sorted writes to one buffer.

    Two accesses race if no barrier and no end of a kernel lies between them. If some do, then so do two neighbours.
    """

    def __init__(self, history: History, sites: Sequence[Site], order: np.ndarray, *who: np.ndarray) -> None:
        self._history, self._sites, (self._owners, self._rows) = history, sites, who
        laps = [history.sample.lap(site.task, site.cell.buffer) for site in sites]
        is_thinned = any(lap is not None for lap in laps)
        self.laps = (
            _join([site.grid[lap] for site, lap in zip(sites, laps, strict=True)])[order] if is_thinned else None
        )
        is_shared = sites and sites[0].cell.buffer.space != "local"
        self._standing = np.hstack(list(map(history.standing, sites)))[:, order] if is_shared else None

    def race_of_writes(self, later: np.ndarray) -> Counterexample | None:
        if self._standing is None:
            return None
        found = self._first_race(self._standing[:, later], later - 1)
        return None if found is None else self._witness(*self._write(later[found]), later[found] - 1)

    def race(self, site: Site, writes: np.ndarray) -> Counterexample | None:
        """Compare each row of a read with one write, or with none where that is -1."""
        rows = np.flatnonzero(writes >= 0)
        found = self._first_race(self._history.standing(site)[:, rows], writes[rows]) if len(rows) else None
        return None if found is None else self._witness(site, rows[found], writes[rows[found]])

    def _first_race(self, standing: np.ndarray, writes: np.ndarray) -> int | None:
        """Prefer threads of different warps, whose race does not need lanes to drift apart."""
        assert self._standing is not None
        other, warp = self._standing[:, writes], self._sites[0].task.schedule.device.warp
        kernel, block, thread, phase = standing == other
        racing = kernel & (~block | (phase & ~thread))
        apart = racing & (~block | (standing[2] // warp != other[2] // warp))
        return next((int(np.argmax(found)) for found in (apart, racing) if found.any()), None)

    def _write(self, number: int) -> tuple[Site, int]:
        return self._sites[self._owners[number]], self._rows[number]

    def _witness(self, site: Site, row: int, write: int) -> Counterexample:
        other, other_row = self._write(write)
        who, writer = site.task.actor(site.grid.point(row)), other.task.actor(other.grid.point(other_row))
        between = "no barrier" if who.block == writer.block else "nothing to order blocks"
        text = f"which {writer} writes ({words.when(writer)}) with {between} between"
        return site.witness(row, "race", text, other, other_row)


def starts_empty(buffer: Buffer) -> bool:
    return buffer.space == "local" and buffer.reduce is not None


def _fetch(site: Site) -> Site:
    """Return the reads that a shuffle makes in the lanes that exist, as if those lanes made them."""
    schedule, step = site.task.schedule, site.task.step
    assert isinstance(step, Shuffle)
    thread, warp = schedule.launch.variables[0], schedule.device.warp
    source = ex.add(ex.mul(ex.floordiv(thread, warp), warp), step.lane)
    grid = site.grid.where([Constraint(step.lane, 0, warp - 1), Constraint(source, 0, thread.hi)])
    return site._replace(grid=grid.given({thread: evaluate(source, grid.values)}), verb="fetches")


def _join(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *parts])
