"""Checking that a kernel is correct, by a proof or, if the proof is inconclusive, on the checking simulator."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xlaviz.check.proofs.grid import Grid
from xlaviz.check.proofs.limits import Undecided
from xlaviz.check.verdict import Counterexample
from xlaviz.course.answers import call, running
from xlaviz.course.check.simulation import refute_by_running
from xlaviz.course.feedback import Feedback, Mistake, require_answered
from xlaviz.errors import shown
from xlaviz.indexing.expr import Constraint
from xlaviz.ir.accesses import trace
from xlaviz.program import Kernel
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.validate import validate

TIMEOUT = 4.0

HINTS = {
    "out of bounds": "Is the formula wrong, or the array too small? Or has this thread nothing to do, and no guard?",
    "never written": "Which block and thread should store this element, and which guard stops them?",
    "never reached": "No thread's index comes to it, even with no guard. Are there enough blocks and iterations?",
    "written twice": "Work out the first element of two neighbouring blocks, and of two neighbouring threads.",
    "race": "Warps run independently. What makes one wait for another?",
    "unwritten": "Which thread should have filled this cell, and did it run first?",
    "wrong value": "Follow this element back, step by step, to the input that it came from.",
    "never counted": "Follow the missing element: which thread loads it, and which step should pass it on?",
    "wrong row": "Which lanes hold the elements of one output, and do your steps stay among them?",
    "garbage": "What does a lane get from a lane that does not exist, or from a cell that nobody filled?",
    "counted twice": "Follow this element: by which two paths does it reach the output?",
    "divergent barrier": "A barrier waits for the whole block. Can a guard keep a thread from it?",
    "divergent shuffle": "A shuffle needs its whole warp, even lanes that have no element.",
}
"""The default hint for each kind of counterexample. "never reached" is "never written" through no fault of a guard."""
_WRONG_SUMS = ("never counted", "counted twice", "wrong row", "garbage")
"""These are found at the store, but are made before it. So their picture is of all the steps, with any shuffles."""


def as_kernel(answer: Any) -> Kernel:
    require_answered(answer)
    if type(answer) is not Kernel:  # A subclass could replace `verify` or `report`.
        raise Mistake(f"the answer must be a kernel, as `kernel.replace(...)` returns, not {shown(answer)}")
    return answer


def scheduled(answer: Callable[..., Any], kernel: Kernel, *arguments: Any, by_hand: bool = True) -> Kernel:
    """Call `answer(kernel, *arguments)`, which gives a schedule or a kernel, and return `kernel` with that schedule.

    With `by_hand`, a schedule that one of the emitters wrote is rejected.
    """
    given = call(answer, kernel, *arguments)
    schedule = given.schedule if isinstance(given, Kernel) else given
    if not isinstance(schedule, Schedule):
        raise Mistake(f"your function gives {shown(given)}", "Does it end with `return draft.schedule(...)`?")
    if by_hand and schedule.emitter != "custom":
        raise Mistake(f"this is the work of the {schedule.emitter} emitter", "Write your own steps, with a Draft.")
    if schedule.device != kernel.device:
        raise Mistake(f"your schedule is for {schedule.device.name}, and it must be for {kernel.device.name}")
    if by_hand and all(step in schedule.steps for step in kernel.schedule.steps):
        # A student may arrive at the same steps. An answer that copies them changes when the kernel has none.
        again = call(answer, kernel.replace(steps=()), *arguments)
        if getattr(again, "schedule", again).steps != schedule.steps:
            raise Mistake("these are XLA's own steps", "Write your own steps, with a Draft.")
    with running():
        validate(schedule)
        return kernel.replace(schedule)


def correct(answer: Kernel, hint: str = "", *, hints: Mapping[str, str] | None = None) -> Feedback:
    """Check that a kernel computes its fusion: in bounds, free of races, with each output written once.

    `hints` has a hint for each kind of counterexample, and `hint` is used for the other kinds.
    """
    kernel = as_kernel(answer)
    verdict = kernel.verify(TIMEOUT)
    witness = refute_by_running(kernel) if verdict.status == "unknown" else verdict.counterexample
    if witness is None:
        return Feedback("Proved correct" if verdict else "Correct in every run on the checking simulator")
    kind = "never reached" if _is_never_reached(kernel, witness) else witness.kind
    chosen = (hints or {}).get(kind) or hint or HINTS.get(kind, HINTS["wrong value"])
    where = {name: n for name in ("step", "block", "thread") if (n := getattr(witness, name)) is not None}
    gaps = [a.counterexample for a in verdict.answers if a.counterexample and a.counterexample.kind == "never written"]
    words = witness.words + "".join(f", and {gap}" for gap in gaps if gap is not witness)
    if kind in _WRONG_SUMS:
        raise Mistake(words, chosen, lambda: kernel.explore(block=witness.block or 0))
    raise Mistake(words, chosen, verdict.explore if verdict.counterexample else lambda: kernel.explore(**where))


def _is_never_reached(kernel: Kernel, witness: Counterexample) -> bool:
    """Return whether an element that is never written would still be missed if the stores had no guards."""
    if witness.kind != "never written" or witness.index is None:
        return False
    body = kernel.code.body
    for access in trace(body).accesses:
        place, cell = access.place, access.cell
        if access.is_write and cell.buffer == witness.buffer:
            if place.runtime_variables(body, cell.index):
                return False
            reaches = [Constraint(formula, at, at) for formula, at in zip(cell.index, witness.index, strict=True)]
            try:
                if np.any(Grid().times((*body.launch.variables, *place.loops)).where(reaches).mask):
                    return False
            except Undecided:
                return False
    return True
