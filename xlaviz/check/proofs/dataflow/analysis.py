"""The data-flow analysis of a fusion's kernels.

1. `buffers` chooses the buffers whose cells are followed, and `events` lists the statements that touch them.
2. `separate` tries to replace scratch memory between kernels by conditions on each kernel alone.
3. `sampling` chooses representative blocks (`classes`) and iterations (`loops`), and lists them as a `sample`.
4. `history` finds the write that each read sees, and with that the `races` and the reads of unwritten cells.
5. `provenance` traces each stored value back to the inputs. `partial_results` does so for reductions.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from xlaviz.check.proofs.dataflow import sampling
from xlaviz.check.proofs.dataflow.buffers import followed_buffers
from xlaviz.check.proofs.dataflow.events import FlowEvent, events
from xlaviz.check.proofs.dataflow.history import History, LoopCarriedDependence
from xlaviz.check.proofs.dataflow.provenance import Provenance
from xlaviz.check.proofs.dataflow.separate import separated
from xlaviz.check.proofs.formulas.search import Search
from xlaviz.check.proofs.goals import Goal
from xlaviz.check.proofs.limits import Undecided
from xlaviz.check.verdict import Counterexample
from xlaviz.ir.body import Body


@dataclass
class Evidence:
    """The witnesses against one question and, if the search was incomplete, the reason."""

    witnesses: list[Counterexample] = field(default_factory=list)
    doubt: Undecided | None = None

    def earliest(self) -> Counterexample | None:
        if self.doubt and not self.witnesses:
            raise self.doubt
        return min(self.witnesses, key=lambda witness: witness.step or 0, default=None)


@dataclass
class DataFlow:
    races: Evidence = field(default_factory=Evidence)
    unwritten: Evidence = field(default_factory=Evidence)
    wrong_partials: Evidence = field(default_factory=Evidence)
    wrong_values: Evidence = field(default_factory=Evidence)

    def doubted(self, reason: Undecided) -> DataFlow:
        return DataFlow(*(Evidence(finding.witnesses, reason) for finding in vars(self).values()))


def follow(bodies: Sequence[Body], goals: Sequence[Goal], search: Search) -> DataFlow:
    """Checking kernels separately is sound but incomplete. If it does not prove them, they are checked together, which
    gives a true witness.
    """
    found, ticks = events(bodies, followed_buffers(bodies, search), goals)
    with suppress(Undecided):
        for apart in separated(found, search) if goals and sampling.count_instances(found) > sampling.FEW_ROWS else ():
            if (flow := _follow(apart, ticks, search)) == DataFlow():
                return flow
    return _follow(found, ticks, search)


def _follow(events: Sequence[FlowEvent], ticks: int, search: Search, sample_loops: bool = True) -> DataFlow:
    flow = DataFlow()
    try:
        for sample in sampling.Sampling(events, ticks, search, sample_loops=sample_loops):
            history = History(sample, search)
            flow.races.witnesses += history.races
            flow.unwritten.witnesses += history.unwritten
            provenance = Provenance(history, search)
            flow.wrong_partials.witnesses += provenance.wrong_partials
            flow.wrong_values.witnesses += provenance.wrong_values
            flow.wrong_partials.doubt = flow.wrong_values.doubt = flow.wrong_values.doubt or provenance.doubt
    except LoopCarriedDependence:
        return _follow(events, ticks, search, sample_loops=False)
    except Undecided as reason:
        return flow.doubted(reason)
    return flow
