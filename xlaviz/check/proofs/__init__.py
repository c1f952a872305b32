"""Proofs about schedules, from their steps alone, and about bare maps. docs/proofs.md explains the method.

`invariants` is the table of questions that `verify` asks; `prove` has those about bare maps. A question goes to:

| Question                           | Module      | Which answers it with |
| ---------------------------------- | ----------- | --------------------- |
| In bounds? Do all threads meet?    | `safety`    | `formulas`            |
| Stored once? The right element?    | `outputs`   | `formulas`            |
| Does each update land in place?    | `updates`   | `formulas`            |
| Races, unwritten cells, sums       | `dataflow`  | a sample of blocks    |

In `formulas`, `search` first undoes the tiling (`straighten`). It then lists the points or their `runs`, or asks isl
in another `process`, which runs `worker`.

In `dataflow`, `flow` goes through these in turn:

1. `tasks` gives each step its time and the cells that it reads. `relays` takes apart kernels that share scratch.
2. `sampling` chooses the blocks (`classes`) and the iterations (`loops`) that stand for the rest, as a `sample`.
3. `history` gives each read its write, and finds the `races`.
4. `provenance` traces what is stored back to the inputs. `sums` judges partial results, as `progressions`.

All share `goals` (what must be stored), `meaning` (when two elements are one value), `grid` (points in numpy),
`regions` (boxes of points that behave alike), `words` (for witnesses) and `limits` (giving up).
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

from xlaviz.check.proofs import prove
from xlaviz.check.proofs.formulas.search import Search, sizes_of
from xlaviz.check.proofs.invariants import BEFORE_LAUNCH, INVARIANTS, Case, Invariant
from xlaviz.check.proofs.limits import answer
from xlaviz.check.verdict import TIMEOUT, Verdict
from xlaviz.errors import ArgumentError, ScheduleError
from xlaviz.indexing.map import IndexingMap
from xlaviz.schedule.accesses import trace
from xlaviz.schedule.body import Body
from xlaviz.schedule.expand import expand
from xlaviz.schedule.steps import Schedule

__all__ = ["is_safe", "prove", "require_safe", "verify"]


def verify(*kernels: Schedule | Body, timeout: float = TIMEOUT) -> Verdict:
    """Prove or refute that these kernels, launched in this order, are safe and compute their specification.

    Of kernels with no specification only safety is asked: bounds, barriers, races and reads of unwritten cells.
    """
    return _judge(kernels, INVARIANTS, timeout)


def is_safe(schedule: Schedule | Body, timeout: float = TIMEOUT) -> Verdict:
    """Ask only whether a launch can do harm. A safe kernel may still be wrong."""
    return _judge([schedule], BEFORE_LAUNCH, timeout)


@lru_cache(maxsize=256)
def require_safe(schedule: Schedule, name: str) -> None:
    if not (verdict := is_safe(schedule)):
        cause = verdict.counterexample or f"it could not be shown to be safe, as {verdict.reason}"
        raise ScheduleError(f"Kernel {name} was not launched: {cause}.")


def _judge(kernels: Sequence[Schedule | Body], invariants: Iterable[Invariant], timeout: float) -> Verdict:
    if not kernels or not all(isinstance(kernel, Schedule | Body) for kernel in kernels):
        raise ArgumentError(f"A proof is about one or more schedules, not {kernels!r:.80}.")
    search = Search(timeout)
    # A malformed schedule is an error, not a verdict.
    case = Case([expand(kernel) if isinstance(kernel, Schedule) else kernel for kernel in kernels], search)
    if any(map(_names_sizes, case.bodies)):
        raise ScheduleError("This schedule has symbolic sizes. Verify it at numbers of your choice.")
    asked = (invariant for invariant in invariants if invariant.applies(case))
    answers = tuple(answer(question, partial(refute, case)) for question, refute, _ in asked)
    return Verdict(answers, tuple(body.schedule for body in case.bodies if body.schedule))


def _names_sizes(body: Body) -> bool:
    traced = trace(body)
    guards = (
        IndexingMap(body.launch.variables, place.loops, tuple(body.runtime), (), place.guards)
        for place, _ in traced.actions
    )
    return bool(body.sizes or sizes_of([*(access.map for access in traced.accesses), *guards]))
