"""A2: cover an array exactly once, with coalesced accesses."""

from collections.abc import Callable
from typing import Any

from xlaviz.course import check
from xlaviz.course.assignments.common import fused, spelt, worth_costing
from xlaviz.course.feedback import Feedback
from xlaviz.program import Kernel

THREADS = 128
EACH = 4
SECTOR_BUDGET = 0.9


def problem(n: int = 1003) -> Kernel:
    array = spelt("f32", [n])
    return fused(array, array, [f"square = {array} multiply(x, x)", f"y = {array} add(square, x)"])


def check_correct(answer: Callable[..., Any], n: int) -> Feedback:
    kernel = _kernel(answer, n)
    proved = check.correct(kernel)
    _check_launch(kernel, n)
    return proved


def check_cost(answer: Callable[..., Any], n: int) -> Feedback:
    _check_launch(kernel := worth_costing(_kernel(answer, n)), n)
    return check.efficient(kernel, SECTOR_BUDGET)


def _kernel(answer: Callable[..., Any], n: int) -> Kernel:
    return check.scheduled(answer, problem(n), n)


def _check_launch(kernel: Kernel, n: int) -> None:
    threads, blocks = kernel.launch.threads, kernel.launch.blocks
    check.that(threads == THREADS, f"a block must have {THREADS} threads, and yours has {threads}")
    check.shared_out(kernel, EACH)
    check.that(
        (blocks - 1) * THREADS * EACH < n,
        f"{blocks} blocks are more than {n} elements need at {EACH} a thread",
        "How many elements does one block take?",
    )
