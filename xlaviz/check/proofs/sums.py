"""What a partial result is made of, and whether that is each element of one row, once."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xlaviz.analysis.reducers import neutral
from xlaviz.check.proofs import words
from xlaviz.check.proofs.grid import ranges
from xlaviz.check.proofs.history import History, Site, starts_empty
from xlaviz.check.proofs.limits import Deadline, Undecided, afford
from xlaviz.check.proofs.meaning import axes, instruction_of, origins, row_and_rank, row_of
from xlaviz.check.proofs.sample import COUNT, validity
from xlaviz.check.proofs.tasks import Task
from xlaviz.check.verdict import Counterexample
from xlaviz.hlo import ops
from xlaviz.hlo.module import Instruction
from xlaviz.indexing import expr as ex
from xlaviz.schedule.steps import Element, element, wanted
from xlaviz.schedule.trampoline import finish
from xlaviz.schedule.values import Graph, Values, put_in
from xlaviz.schedule.vectors import stride


class Runs(NamedTuple):
    """Evenly spaced elements of rows: `count` of them from `rank` on, `step` apart, each run in one `use`."""

    use: np.ndarray
    rank: np.ndarray
    step: np.ndarray
    count: np.ndarray


def empty_holds_init(task: Task, reduce: Instruction) -> bool:
    return finish(Values(Graph(task.schedule.computation)).empty(reduce))[1]


class Sums:
    """Some rows of one read, the uses, each of which takes a partial result for an element of a reduce."""

    def __init__(self, history: History, site: Site, rows: np.ndarray, result: Element, deadline: Deadline) -> None:
        assert site.read
        self._history, self._site, self._result, self._reduce = history, site, result, instruction_of(result)
        keys, contents = site.grid[row_of(result)][rows], history.found[site.read][rows]
        order = np.lexsort((contents, keys))
        order = order[_is_new(keys[order]) | _is_new(contents[order])]
        self._rows, self._keys = rows[order], keys[order]
        self._uses, self._parts = self._take_apart(contents[order], deadline)
        self.writes = self._parts[self._parts >= 0] - history.count
        """The writes that computed what went in."""

    def _take_apart(self, contents: np.ndarray, deadline: Deadline) -> tuple[np.ndarray, np.ndarray]:
        """Replace each write by what it combined, until only computed values and blanks are left.

        After a butterfly many uses come to the same parts. The latest step is undone first, so that this shows early.
        """
        history, uses, done = self._history, np.arange(len(contents)), []
        is_foreign = np.array(
            [bool(t.dest and t.adds and t.dest.buffer.reduce is not self._reduce) for t in history.sample.tasks]
        )
        while len(uses):
            deadline.left()
            is_open = (contents >= 0) & (contents < history.count)
            tasks = np.where(is_open, history.task[np.where(is_open, contents, 0)] if history.count else 0, -1)
            if is_foreign[tasks[is_open]].any():
                raise Undecided(f"partial results of another reduce go into %{self._reduce.name}")
            may_repeat = is_open.any() and not _is_new(self._keys[np.unique(uses)]).all()
            chosen = tasks == tasks.max() if may_repeat else is_open
            if not may_repeat:
                done.append((uses[~chosen], contents[~chosen]))
            waiting = ~chosen if may_repeat else np.zeros_like(chosen)
            own, writes = uses[chosen], contents[chosen]
            first = history.first[writes]
            owners, members = ranges(first, writes - first + 1)
            adds = history.adds[first]
            uses = np.concatenate([uses[waiting], own[owners], own[adds]])
            contents = np.concatenate([contents[waiting], history.source[members], history.before[first[adds]]])
            afford(len(uses) + sum(len(part) for part, _ in done))
            if may_repeat:
                uses, contents = self._without_repeats(uses, contents)
        return np.concatenate([part for part, _ in done]), np.concatenate([part for _, part in done])

    def _without_repeats(self, uses: np.ndarray, contents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Drop each use that wants the same row as the one before it, and has the same parts."""
        order = np.lexsort((contents, uses))
        uses, contents = uses[order], contents[order]
        starts = np.flatnonzero(_is_new(uses))
        lengths = np.diff(starts, append=len(uses))
        differs = contents != contents[np.arange(len(uses)) - np.repeat(lengths, lengths)]
        stays = _is_new(lengths) | _is_new(self._keys[uses[starts]]) | np.logical_or.reduceat(differs, starts)
        kept = np.repeat(stays, lengths)
        return uses[kept], contents[kept]

    def fault(self) -> Counterexample | None:
        """Return the fault of the first use that has one."""
        faults, runs = list(self._blanks()), []
        history, uses = self._history, self._uses[self._parts >= 0]
        tasks = history.task[self.writes]
        for number in np.flatnonzero(np.bincount(tasks)):
            own = tasks == number
            found = self._inputs(history.sample.tasks[number], uses[own], history.row[self.writes[own]])
            (runs if isinstance(found, Runs) else faults).append(found)
        together = Runs(*(np.concatenate([np.empty(0, np.int64), *(run[n] for run in runs)]) for n in range(4)))
        if not faults:
            faults += self._miscounted(together)
        return min(faults, key=lambda fault: fault[0])[1] if faults else self._without_init()

    def _witness(self, use: int, kind: str, text: str, *other: object) -> tuple[int, Counterexample]:
        row = self._rows[use]
        text = f"as {words.value(self._result, self._site.grid.point(row))}, but {text}"
        return use, self._site.witness(row, kind, text, *other)

    def _blanks(self) -> Iterator[tuple[int, Counterexample]]:
        for number, buffer in enumerate(self._history.buffers):
            if (not starts_empty(buffer) or buffer.reduce is not self._reduce) and (self._parts == -1 - number).any():
                if starts_empty(buffer):
                    raise Undecided(f"partial results of another reduce go into %{self._reduce.name}")
                use = self._uses[self._parts == -1 - number].min()
                yield self._witness(use, "garbage", f"that takes in a cell of {words.describe(buffer)} never written")

    def _inputs(self, task: Task, uses: np.ndarray, rows: np.ndarray) -> Runs | tuple[int, Counterexample]:
        """Return where in their rows the elements lie that some instances of a task bring, or a fault."""
        assert task.dest
        grid, loop = self._history.sample.grids[task], self._history.sample.folded[task]
        origin = Site(task, task.dest, grid, "writes")

        def blame(wrong: np.ndarray, kind: str, text: str, last: bool = False) -> tuple[int, Counterexample]:
            n = np.flatnonzero(wrong)[np.lexsort((rows[wrong], uses[wrong]))[0]]
            point = grid.point(rows[n])
            point |= {loop: point[loop] + point[COUNT] - 1} if last and loop is not None else {}
            who, what = task.actor(point), words.value(task.value, point) if task.value else "garbage"
            return self._witness(
                uses[n], kind, f"that takes in {what} from {who} ({words.when(who)}), {text}", origin, rows[n]
            )

        if task.value is None:
            return blame(uses >= 0, "garbage", "which shuffled it from a lane that does not exist")
        if (found := self._coordinates(task, task.value)) is None:
            return blame(uses >= 0, "wrong value", f"which is no input of %{self._reduce.name}")
        ends = [{}] if loop is None else [{}, {loop: ex.add(loop, COUNT, -1)}]
        for end in ends:
            if (outside := ~grid.holds(put_in(validity(task), end))[rows]).any():
                return blame(outside, "wrong row", "which lies outside its array", bool(end))
        if (astray := grid[found[0]][rows] != self._keys[uses]).any():
            return blame(astray, "wrong row", "which belongs to another output")
        step = 0 if loop is None else stride(found[1], loop)
        return Runs(uses, grid[found[1]][rows], np.full(len(rows), step), grid[COUNT][rows])

    def _coordinates(self, task: Task, value: Element) -> tuple[ex.Expr, ex.Expr] | None:
        reduce, operand = self._reduce, self._reduce.operands[0]
        is_direct = task.dest and task.dest.buffer.reduce is reduce and value.array is operand
        if (found := row_and_rank(value, reduce)) and (is_direct or len(reduce.operands) == 2):
            return found
        ours, theirs = (
            instruction_of(list(origins(named))[-1]) for named in (value, element(operand, wanted(operand)))
        )
        may_agree = ours is theirs or ours.opcode == theirs.opcode != "parameter"
        if may_agree or "choice" in (ops.kind(ours), ops.kind(theirs)):
            raise Undecided(f"%{value.array.name} goes into %{reduce.name} in place of %{operand.name}")
        return None

    def _miscounted(self, runs: Runs) -> Iterator[tuple[int, Counterexample]]:
        """Order each row by remainder of the usual step, so that a run is an interval. These must then abut."""
        dims, (kept, gone) = self._reduce.operands[0].shape.dims, axes(self._reduce)
        length, (runs, step) = math.prod(dims[d] for d in gone), _with_one_step(runs)

        def place(rank: np.ndarray) -> np.ndarray:
            return rank % step * (length // step) + np.minimum(rank % step, length % step) + rank // step

        used = np.flatnonzero(np.bincount(self._uses))
        starts = np.searchsorted(used, runs.use) * length + place(runs.rank)
        starts, ends = np.sort(starts), np.sort(starts + runs.count)
        wrong = np.append(starts, len(used) * length) != np.append(0, ends)
        if not wrong.any():
            return
        n = min(np.append(starts, len(used) * length)[wrong][0], np.append(0, ends)[wrong][0]) // length
        own = runs.use == used[n]
        ranks = np.unique([0, *range(min(step, length)), *runs.rank[own], *(runs.rank + runs.count * step)[own]])
        ranks = ranks[ranks < length]
        at = n * length + place(ranks)
        times = np.searchsorted(starts, at, "right") - np.searchsorted(ends, at, "right")
        first = int(np.argmax(times != 1))
        digits = dict(zip(gone, np.unravel_index(ranks[first], [dims[d] for d in gone]), strict=True))
        digits |= zip(
            sorted(kept), words.at(self._result.index, self._site.grid.point(self._rows[used[n]])), strict=True
        )
        what = f"%{self._reduce.operands[0].name}{[int(digits[d]) for d in range(len(dims))]}"
        if times[first]:
            yield self._witness(used[n], "counted twice", f"that counts {what} {times[first]} times")
        else:
            yield self._witness(used[n], "never counted", f"that leaves out {what}")

    def _without_init(self) -> Counterexample | None:
        """An empty partial result may hold the init value. If it does not, a binding adds it."""
        site, read = self._site, self._site.read
        if neutral(self._reduce) == "init":
            if not np.array_equal(np.unique(self._uses), np.unique(self._uses[self._parts < 0])):
                raise Undecided(f"no empty partial result brings the init value into %{self._reduce.name}")
        elif not (read and read.is_binding and read.cell.buffer.reduce) and not empty_holds_init(
            site.task, self._reduce
        ):
            return self._witness(0, "never counted", "that lacks the init value, which only a binding adds")[1]
        return None


def _with_one_step(runs: Runs) -> tuple[Runs, int]:
    """Make all runs go forwards by the step of the longest, by breaking up the others."""
    use, rank, step, count = runs
    rank, step = np.where(step < 0, rank + (count - 1) * step, rank), np.abs(step)
    usual = max(1, int(step[np.argmax(count)])) if len(count) else 1
    if not (odd := (step != usual) & (count > 1)).any():
        return Runs(use, rank, step, count), usual
    owners, members = ranges(np.zeros_like(count), np.where(odd, count, 1))
    return Runs(
        use[owners], rank[owners] + members * step[owners], step[owners], np.where(odd, 1, count)[owners]
    ), usual


def _is_new(column: np.ndarray) -> np.ndarray:
    return np.append(True, column[1:] != column[:-1])[: len(column)]
