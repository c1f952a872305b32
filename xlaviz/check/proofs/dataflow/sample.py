"""The chosen instances of each event, listed by block, then by thread, then by iteration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xlaviz.check.proofs import words
from xlaviz.check.proofs.dataflow.events import Dependency, FlowEvent
from xlaviz.check.proofs.grid import Grid
from xlaviz.check.verdict import Actor, Counterexample
from xlaviz.indexing.expr import Expr, Var
from xlaviz.ir.body import Buffer, Cell

SLOT = Var("place of the block in the sample", 0, 0)
COUNT = Var("iterations that the row stands for", 0, 0)


class SampledAccess(NamedTuple):
    """The accesses that one event makes through one index formula, with a row of the grid for each."""

    event: FlowEvent
    cell: Cell
    grid: Grid
    verb: str
    read: Dependency | None = None

    @property
    def time(self) -> Expr:
        return self.read.time if self.read else self.event.time

    def actor(self, row: int) -> Actor:
        return self.event.actor(self.grid.point(row))

    def witness(self, row: int, kind: str, text: str, other: Actor | None = None) -> Counterexample:
        """Return a counterexample for one access. `text` continues the sentence after the name of the cell."""
        who, index = self.actor(row), words.at(self.cell.index, self.grid.point(row))
        text = f"{who} {self.verb} {words.cell(self.cell.buffer, index)} ({words.when(who)}), {text}"
        return Counterexample(text, kind, who, other, self.cell.buffer, index, self.event.body.schedule)


class Sample(NamedTuple):
    events: Sequence[FlowEvent]
    grids: Mapping[FlowEvent | Dependency, Grid]
    blocks: int
    """The largest number of blocks that are listed for any one kernel."""
    ticks: int
    folded: Mapping[FlowEvent, Var]
    """For some events, a loop whose iterations share one row: the first that runs, with their number as `COUNT`."""
    iterations: Mapping[tuple[FlowEvent, Buffer], Expr]
    """A number for the iteration of the partly listed loops that write to a buffer."""
    is_partial: bool
    """Whether it represents blocks or iterations that no sample lists."""

    def site(self, event: FlowEvent, read: Dependency | None = None) -> SampledAccess:
        """Return an event's read, or else its write."""
        if read:
            return SampledAccess(
                event, read.cell, self.grids[read], "updates" if event.updates(read) else "reads", read
            )
        assert event.dest
        return SampledAccess(event, event.dest, self.grids[event], "writes")

    def iteration(self, site: SampledAccess) -> np.ndarray | None:
        formula = self.iterations.get((site.event, site.cell.buffer))
        return None if formula is None else site.grid[formula]
