"""Following the data through a fusion's kernels, sample by sample."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from xlaviz.check.proofs.dataflow import sampling
from xlaviz.check.proofs.dataflow.buffers import followed_buffers
from xlaviz.check.proofs.dataflow.history import Carried, History
from xlaviz.check.proofs.dataflow.provenance import Provenance
from xlaviz.check.proofs.dataflow.relays import relayed
from xlaviz.check.proofs.dataflow.tasks import Task, tasks
from xlaviz.check.proofs.formulas.search import Search
from xlaviz.check.proofs.goals import Goal
from xlaviz.check.proofs.limits import Undecided
from xlaviz.check.verdict import Counterexample
from xlaviz.schedule.body import Body


@dataclass
class Finding:
    """The witnesses against one question and, if there may be more, why they were not found."""

    witnesses: list[Counterexample] = field(default_factory=list)
    doubt: Undecided | None = None

    def earliest(self) -> Counterexample | None:
        if self.doubt and not self.witnesses:
            raise self.doubt
        return min(self.witnesses, key=lambda witness: witness.step or 0, default=None)


@dataclass
class Flow:
    races: Finding = field(default_factory=Finding)
    unwritten: Finding = field(default_factory=Finding)
    wrong_sums: Finding = field(default_factory=Finding)
    wrong_values: Finding = field(default_factory=Finding)

    def doubted(self, reason: Undecided) -> Flow:
        return Flow(*(Finding(finding.witnesses, reason) for finding in vars(self).values()))


def follow(bodies: Sequence[Body], goals: Sequence[Goal], search: Search) -> Flow:
    """A relay can only prove. Whatever else it finds, the kernels are then followed together, for a true witness."""
    found, ticks = tasks(bodies, followed_buffers(bodies, search), goals)
    with suppress(Undecided):
        for apart in relayed(found, search) if goals and sampling.count_instances(found) > sampling.FEW_ROWS else ():
            if (flow := _follow(apart, ticks, search)) == Flow():
                return flow
    return _follow(found, ticks, search)


def _follow(tasks: Sequence[Task], ticks: int, search: Search, thin_loops: bool = True) -> Flow:
    flow = Flow()
    try:
        for sample in sampling.Sampling(tasks, ticks, search, thin_loops=thin_loops):
            history = History(sample, search)
            flow.races.witnesses += history.races
            flow.unwritten.witnesses += history.unwritten
            provenance = Provenance(history, search)
            flow.wrong_sums.witnesses += provenance.wrong_sums
            flow.wrong_values.witnesses += provenance.wrong_values
            flow.wrong_sums.doubt = flow.wrong_values.doubt = flow.wrong_values.doubt or provenance.doubt
    except Carried:
        return _follow(tasks, ticks, search, thin_loops=False)
    except Undecided as reason:
        return flow.doubted(reason)
    return flow
