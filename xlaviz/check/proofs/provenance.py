"""Following what is stored back through cells, copies and shuffles, to the steps that computed it.

Only what reaches an output is judged: idle lanes may hold anything.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from xlaviz.check.proofs import words
from xlaviz.check.proofs.goals import Goal
from xlaviz.check.proofs.history import Carried, History, Site, starts_empty
from xlaviz.check.proofs.limits import Deadline, Undecided
from xlaviz.check.proofs.meaning import Terms, exists, instruction_of, meet, reduced
from xlaviz.check.proofs.sample import Sample
from xlaviz.check.proofs.sums import Sums, empty_holds_init
from xlaviz.check.proofs.tasks import Read, Task, tasks
from xlaviz.check.verdict import Counterexample
from xlaviz.schedule.steps import Element, Schedule


def history_of(schedules: Sequence[Schedule], goals: Sequence[Goal], deadline: Deadline) -> History:
    found, ticks = tasks(schedules, goals)
    try:
        return History(Sample(found, deadline, thin_loops=True), ticks, deadline)
    except Carried:
        return History(Sample(found, deadline, thin_loops=False), ticks, deadline)


class Provenance:
    """The faults of the reads that outputs depend on: in partial results, and in other values."""

    def __init__(self, history: History, deadline: Deadline) -> None:
        self._history, self._sample, self._deadline = history, history.sample, deadline
        self.wrong_sums: list[Counterexample] = []
        self.wrong_values: list[Counterexample] = []
        self.gave_up: Undecided | None = None
        self._needed = {task: np.full(len(self._sample.grids[task]), task.is_store) for task in self._sample.tasks}
        judged = {task: np.zeros_like(needed) for task, needed in self._needed.items()}
        while task := next((t for t in reversed(judged) if t.reads and (self._needed[t] > judged[t]).any()), None):
            fresh, judged[task] = self._needed[task] > judged[task], self._needed[task].copy()
            for read in task.reads:
                site = history.sites[read]
                rows = np.flatnonzero(fresh[site.grid.rows_in(self._sample.grids[task])])
                try:
                    if read.want and len(rows):
                        self._judge(site, read, read.want, rows)
                except Undecided as reason:
                    self.gave_up = self.gave_up or reason
            deadline.left()

    def _judge(self, site: Site, read: Read, want: Element, rows: np.ndarray) -> None:
        history, result = self._history, reduced(want)
        contents = self._behind_copies(history.found[read][rows])
        is_left = np.ones(len(rows), bool)
        adds_init = (
            read.is_binding and read.cell.buffer.reduce and not empty_holds_init(site.task, instruction_of(want))
        )
        for origin, own in self._by_task(contents) if not adds_init else ():
            if origin.value and (not result or meet(origin.value, want)):
                theirs = history.row[contents[own] - history.count]
                self._needed[origin][theirs], is_left[own] = True, False
                self.wrong_values += self._compare(site, want, rows[own], origin, origin.value, theirs)
        if result and is_left.any():
            sums = Sums(history, site, rows[is_left], result, self._deadline)
            for origin, own in self._by_task(sums.writes + history.count):
                self._needed[origin][history.row[sums.writes[own]]] = True
            self.wrong_sums += filter(None, [sums.fault()])
        elif is_left.any():
            row, content = rows[is_left][0], contents[is_left][0]
            is_partial = 0 <= content < history.count or (content < 0 and starts_empty(history.buffers[-1 - content]))
            kind, holds = ("wrong value", "a partial result") if is_partial else ("garbage", "garbage")
            text = f"as {words.value(want, site.grid.point(row))}, but that holds {holds}"
            self.wrong_values.append(site.witness(row, kind, text))

    def _behind_copies(self, contents: np.ndarray) -> np.ndarray:
        history, contents, moving = self._history, contents.copy(), np.arange(len(contents))
        while len(moving):
            self._deadline.left()
            moving = moving[(contents[moving] >= 0) & (contents[moving] < history.count)]
            moving = moving[~history.adds[contents[moving]]]
            contents[moving] = history.source[contents[moving]]
        return contents

    def _by_task(self, contents: np.ndarray) -> Iterator[tuple[Task, np.ndarray]]:
        """Yield each task that computed some of the contents, and which."""
        computed = np.flatnonzero(contents >= self._history.count)
        numbers = self._history.task[contents[computed] - self._history.count]
        for number in np.flatnonzero(np.bincount(numbers)):
            yield self._sample.tasks[number], computed[numbers == number]

    def _compare(
        self, site: Site, want: Element, rows: np.ndarray, origin: Task, value: Element, theirs: np.ndarray
    ) -> Iterator[Counterexample]:
        grid = self._sample.grids[origin]
        if offsets := meet(value, want):
            differ = (grid[offsets[0]][theirs] != site.grid[offsets[1]][rows]) | ~grid.holds(exists(value))[theirs]
            rows, theirs = rows[differ], theirs[differ]
        if not len(rows):
            return
        indices = grid.table(value.index)[theirs], site.grid.table(want.index)[rows]
        if (n := self._terms.first_difference(indices[0], value, indices[1], want, self._deadline)) is not None:
            point, writer = grid.point(theirs[n]), origin.actor(grid.point(theirs[n]))
            text = f"as {words.value(want, site.grid.point(rows[n]))}, but that holds {words.value(value, point)}"
            text += f" from {writer} ({words.when(writer)})"
            yield site.witness(rows[n], "wrong value", text, site._replace(task=origin, grid=grid), theirs[n])
        elif not self._sample.is_complete:
            raise Undecided(f"%{value.array.name} stands in for %{want.array.name}, but not at the same index")

    @cached_property
    def _terms(self) -> Terms:
        return Terms(self._sample.tasks[0].schedule.computation)
