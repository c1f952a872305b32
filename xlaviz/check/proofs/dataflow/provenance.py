"""Tracing each stored value back through cells, copies and shuffles, to the statements that computed it.

Only values that reach an output are checked, so idle lanes may hold anything.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from xlaviz.check.proofs import words
from xlaviz.check.proofs.dataflow.events import Dependency, FlowEvent
from xlaviz.check.proofs.dataflow.history import History
from xlaviz.check.proofs.dataflow.partial_results import PartialResults, empty_holds_init
from xlaviz.check.proofs.dataflow.sample import SampledAccess
from xlaviz.check.proofs.elements import common_offsets, exists, instruction_of, reduced
from xlaviz.check.proofs.grid import joined
from xlaviz.check.proofs.limits import Deadline, Undecided
from xlaviz.check.proofs.terms import Terms
from xlaviz.check.verdict import Counterexample
from xlaviz.ir.body import Element, Store


class Provenance:
    """Checks every read that an output depends on, and collects wrong partial results and other wrong values."""

    def __init__(self, history: History, deadline: Deadline) -> None:
        self._history, self._sample, self._deadline = history, history.sample, deadline
        self.wrong_partials: list[Counterexample] = []
        self.wrong_values: list[Counterexample] = []
        self.doubt: Undecided | None = None
        self._handed_on: dict[frozenset[int], list[np.ndarray]] = defaultdict(list)
        self._needed = {event: np.full(len(self._sample.grids[event]), event.is_store) for event in self._sample.events}
        judged = {event: np.zeros_like(needed) for event, needed in self._needed.items()}
        while event := next((t for t in reversed(judged) if t.reads and (self._needed[t] > judged[t]).any()), None):
            fresh, judged[event] = self._needed[event] > judged[event], self._needed[event].copy()
            for read in event.reads:
                site = self._sample.site(event, read)
                rows = np.flatnonzero(fresh[site.grid.rows_in(self._sample.grids[event])])
                try:
                    if read.want and len(rows):
                        self._judge(site, read, read.want, rows)
                except Undecided as reason:
                    self.doubt = self.doubt or reason
            deadline.left()
        if not self._hands_on_all():
            self.doubt = Undecided("not every input is handed on once")

    def _judge(self, site: SampledAccess, read: Dependency, want: Element, rows: np.ndarray) -> None:
        """Check some rows of a read. A cell holds either a finished value, which has to be the wanted one, or a partial
        result.
        """
        history, result = self._history, reduced(want)
        contents, is_left = self._behind_copies(history.found[read][rows]), np.ones(len(rows), bool)
        may_be_finished = not read.producers and (not read.adds_init or empty_holds_init(instruction_of(want)))
        for origin, own in history.by_event(contents) if may_be_finished else ():
            if origin.value and (not result or common_offsets(origin.value, want)):
                theirs = history.row[contents[own] - history.count]
                self._needed[origin][theirs], is_left[own] = True, False
                self.wrong_values += self._compare(site, want, rows[own], origin, theirs)
        if result and is_left.any():
            sums = PartialResults(history, site, rows[is_left], result, self._deadline)
            for origin, own in history.by_event(sums.parts):
                self._needed[origin][history.row[sums.parts[own] - history.count]] = True
            self._handed_on[read.producers].append(sums.parts)
            self.wrong_partials += filter(None, [sums.fault()])
        elif is_left.any():
            for origin, _ in history.by_event(contents[is_left]):
                if isinstance(origin.statement, Store):
                    raise Undecided(f"{origin.location} does not say which HLO value it stores")
            row, content = rows[is_left][0], contents[is_left][0]
            is_partial = 0 <= content < history.count or (content < 0 and history.buffers[-1 - content].starts_empty)
            kind, holds = ("wrong value", "a partial result") if is_partial else ("garbage", "garbage")
            text = f"which should hold {words.value(want, site.grid.point(row))} but holds {holds}"
            self.wrong_values.append(site.witness(row, kind, text))

    def _behind_copies(self, contents: np.ndarray) -> np.ndarray:
        history, moving = self._history, np.arange(len(contents))
        while len(moving):
            self._deadline.left()
            moving = moving[(contents[moving] >= 0) & (contents[moving] < history.count)]
            moving = moving[~history.adds[contents[moving]]]
            contents[moving] = history.source[contents[moving]]
        return contents

    def _compare(
        self, site: SampledAccess, want: Element, rows: np.ndarray, origin: FlowEvent, theirs: np.ndarray
    ) -> Iterator[Counterexample]:
        grid, value = self._sample.grids[origin], origin.value
        assert value
        if instruction_of(value).opcode == "pieces":
            raise Undecided(f"a partial result stands in for %{want.array.name}")
        if offsets := common_offsets(value, want):
            differ = (grid[offsets[0]][theirs] != site.grid[offsets[1]][rows]) | ~grid.holds(exists(value))[theirs]
            rows, theirs = rows[differ], theirs[differ]
        if not len(rows):
            return
        terms = Terms(self._deadline)
        n = terms.first_difference(value, grid.table(value.index)[theirs], want, site.grid.table(want.index)[rows])
        if n is not None:
            point = grid.point(theirs[n])
            writer, wanted = origin.actor(point), words.value(want, site.grid.point(rows[n]))
            held = f"{words.value(value, point)} from {writer} ({words.when(writer)})"
            yield site.witness(rows[n], "wrong value", f"which should hold {wanted} but holds {held}", writer)
        elif self._sample.is_partial:
            raise Undecided(f"%{value.array.name} stands in for %{want.array.name}, but not at the same index")

    def _hands_on_all(self) -> bool:
        """Whether the cells that are left for a later kernel together hold each accumulated input exactly once."""
        history, events = self._history, self._sample.events
        for producers in {read.producers for event in events for read in event.reads if read.producers}:
            parts = joined(self._handed_on[producers])
            is_fed = np.array([event.statement.step in producers for event in events])[history.event]
            if not np.array_equal(np.bincount(parts[parts >= 0] - history.count, minlength=history.count), is_fed):
                return False
        return True
