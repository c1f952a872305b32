"""Is a kernel right? A proof answers or, where that gives up, the checking simulator: no mark rests on `unknown`."""

from collections.abc import Mapping
from typing import Any

from xlaviz.course.check.trials import refute_by_running
from xlaviz.course.feedback import Feedback, Mistake, require_answered
from xlaviz.program import Kernel

TIMEOUT = 4.0

HINTS = {
    "out of bounds": "Which threads have no element here, and does every one of their accesses have a guard?",
    "never written": "Which block and thread should store this element? Do they exist, and does a guard stop them?",
    "written twice": "Work out the first element of two neighbouring blocks, and of two neighbouring threads.",
    "race": "Warps run at their own pace. What makes one wait for another?",
    "unwritten": "Which thread should have filled this cell, and did it run first?",
    "wrong value": "Follow this element back, step by step, to the input that it came from.",
    "never counted": "Follow the missing element: which thread loads it, and which step should pass it on?",
    "counted twice": "Follow this element: by which two paths does it reach the output?",
    "divergent barrier": "A barrier waits for the whole block. Can a guard keep a thread from it?",
    "divergent shuffle": "A shuffle needs its whole warp, even lanes that have no element.",
}
"""By the kind of the counterexample."""


def as_kernel(answer: Any) -> Kernel:
    require_answered(answer)
    if not isinstance(answer, Kernel):
        raise Mistake(f"the answer must be a kernel, as `kernel.replace(...)` returns, not {answer!r:.60}")
    return answer


def correct(answer: Kernel, hint: str = "", *, hints: Mapping[str, str] | None = None) -> Feedback:
    """Check that a kernel computes its fusion: in bounds, free of races, with each output written once.

    `hints` has a hint for each kind of counterexample, and `hint` stands for the rest.
    """
    kernel = as_kernel(answer)
    verdict = kernel.verify(TIMEOUT)
    witness = refute_by_running(kernel) if verdict.status == "unknown" else verdict.counterexample
    if witness is None:
        return Feedback("Proved correct" if verdict else "Correct in every run on the checking simulator")
    chosen = (hints or {}).get(witness.kind) or hint or HINTS.get(witness.kind, HINTS["wrong value"])
    where = {name: n for name in ("step", "block", "thread") if (n := getattr(witness, name)) is not None}
    raise Mistake(witness.words, chosen, verdict.explore if verdict.counterexample else lambda: kernel.explore(**where))
