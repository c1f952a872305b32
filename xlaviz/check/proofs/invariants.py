"""The questions asked of a fusion's kernels. Each function returns a witness against its question, or None."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from xlaviz.check.proofs import outputs, safety, updates
from xlaviz.check.proofs.goals import Goal, goals
from xlaviz.check.proofs.history import History
from xlaviz.check.proofs.limits import Undecided
from xlaviz.check.proofs.provenance import Provenance, history_of
from xlaviz.check.proofs.search import Search
from xlaviz.check.proofs.tasks import read_back
from xlaviz.check.verdict import Counterexample
from xlaviz.schedule.steps import Barrier, Schedule, Shuffle


class Case:
    """The kernels of one fusion in launch order, and the analyses that several questions share."""

    def __init__(self, schedules: Sequence[Schedule], search: Search) -> None:
        self.schedules, self.search = schedules, search
        self.steps = [placed.step for schedule in schedules for placed in schedule.actions]
        self.has_cells = bool(read_back(schedules))

    @cached_property
    def divergence(self) -> Counterexample | None:
        return safety.reached_by_all(self.schedules, self.search)

    @cached_property
    def goals(self) -> tuple[Goal, ...]:
        return goals(self.schedules)

    @cached_property
    def history(self) -> History:
        if self.divergence:
            raise Undecided("the kernel may never finish")
        return history_of(self.schedules, self.goals, self.search)

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance(self.history, self.search)


def in_bounds(case: Case) -> Counterexample | None:
    return safety.in_bounds(case.schedules, case.search)


def reached_by_all(case: Case) -> Counterexample | None:
    return case.divergence


def free_of_races(case: Case) -> Counterexample | None:
    return case.history.race


def written_before_read(case: Case) -> Counterexample | None:
    return min(case.history.unwritten, key=lambda witness: witness.step or 0, default=None)


def written_once(case: Case) -> Counterexample | None:
    return outputs.written_once(case.goals, case.search)


def updates_land(case: Case) -> Counterexample | None:
    return updates.updates_land(case.schedules, case.goals, case.search)


def counted_once(case: Case) -> Counterexample | None:
    return _earliest(case.provenance.wrong_sums, case.provenance)


def means_the_hlo(case: Case) -> Counterexample | None:
    stored = outputs.computes_the_root(case.goals, case.search)
    return stored or (_earliest(case.provenance.wrong_values, case.provenance) if case.has_cells else None)


def _earliest(witnesses: Sequence[Counterexample], provenance: Provenance) -> Counterexample | None:
    if not witnesses and provenance.gave_up:
        raise provenance.gave_up
    return min(witnesses, key=lambda witness: witness.step or 0, default=None)


def _waits(case: Case) -> bool:
    return any(isinstance(step, Barrier | Shuffle) for step in case.steps)


def _updates(case: Case) -> bool:
    opcodes = {instruction.opcode for instruction in case.schedules[0].computation.instructions}
    return bool(opcodes & {"scatter", "dynamic-update-slice"})


def _reduces(case: Case) -> bool:
    return case.has_cells and any(i.opcode == "reduce" for i in case.schedules[0].computation.instructions)


class Invariant(NamedTuple):
    question: str
    refute: Callable[[Case], Counterexample | None]
    applies: Callable[[Case], bool] = lambda case: True


SAFETY = (
    Invariant("Is every access in bounds?", in_bounds),
    Invariant("Do all threads reach each barrier and shuffle?", reached_by_all, _waits),
)
INVARIANTS = (
    *SAFETY,
    Invariant("Is every output written exactly once?", written_once),
    Invariant("Is every cell free of races?", free_of_races, lambda case: case.has_cells),
    Invariant("Is every cell written before it is read?", written_before_read, lambda case: case.has_cells),
    Invariant("Does every update land in its place?", updates_land, _updates),
    Invariant("Is every input of a reduction counted once, into its own output?", counted_once, _reduces),
    Invariant("Is every stored value the one that the HLO means?", means_the_hlo),
)
