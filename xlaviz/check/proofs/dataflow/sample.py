"""Some instances of each task, listed by block, by thread, then by loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xlaviz.check.proofs import words
from xlaviz.check.proofs.dataflow.tasks import Read, Task
from xlaviz.check.proofs.grid import Grid
from xlaviz.check.verdict import Actor, Counterexample
from xlaviz.indexing.expr import Expr, Var
from xlaviz.schedule.body import Buffer, Cell

SLOT = Var("place of the block in the sample", 0, 0)
COUNT = Var("iterations that the row stands for", 0, 0)


class Site(NamedTuple):
    """The accesses that one task makes through one formula, a row each."""

    task: Task
    cell: Cell
    grid: Grid
    verb: str
    read: Read | None = None

    @property
    def time(self) -> Expr:
        return self.read.time if self.read else self.task.time

    def actor(self, row: int) -> Actor:
        return self.task.actor(self.grid.point(row))

    def witness(self, row: int, kind: str, text: str, other: Actor | None = None) -> Counterexample:
        """Say what one access does wrong. The text follows the name of the cell."""
        who, index = self.actor(row), words.at(self.cell.index, self.grid.point(row))
        text = f"{who} {self.verb} {words.cell(self.cell.buffer, index)} ({words.when(who)}), {text}"
        return Counterexample(text, kind, who, other, self.cell.buffer, index, self.task.body.schedule)


class Sample(NamedTuple):
    tasks: Sequence[Task]
    grids: Mapping[Task | Read, Grid]
    blocks: int
    """The most that are listed of one kernel."""
    ticks: int
    folded: Mapping[Task, Var]
    """The loop for all of whose iterations a task has one row: that of the first which runs, with a `COUNT`."""
    laps: Mapping[tuple[Task, Buffer], Expr]
    """A number for the iteration of the thinned loops that write to a buffer."""
    is_thin: bool
    """Whether it stands for blocks or iterations that no sample lists."""

    def site(self, task: Task, read: Read | None = None) -> Site:
        """Return a task's read, or else its write."""
        if read:
            return Site(task, read.cell, self.grids[read], "updates" if task.updates(read) else "reads", read)
        assert task.dest
        return Site(task, task.dest, self.grids[task], "writes")

    def lap(self, site: Site) -> np.ndarray | None:
        formula = self.laps.get((site.task, site.cell.buffer))
        return None if formula is None else site.grid[formula]
