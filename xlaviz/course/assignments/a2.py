"""A2: cover an array exactly once, with coalesced accesses."""

from collections.abc import Callable
from typing import Any

from xlaviz.course import check
from xlaviz.course.assignments.common import require_correct, shape_text, xla_kernel
from xlaviz.course.feedback import Feedback
from xlaviz.program import Kernel

THREADS = 128
ELEMENTS_PER_THREAD = 4
SECTOR_BUDGET = 0.9


def problem(n: int = 1003) -> Kernel:
    array = shape_text("f32", [n])
    return xla_kernel(array, array, [f"square = {array} multiply(x, x)", f"y = {array} add(square, x)"])


def check_correct(answer: Callable[..., Any], n: int) -> Feedback:
    kernel = _kernel(answer, n)
    proved = check.correct(kernel)
    _check_launch(kernel, n)
    return proved


def check_cost(answer: Callable[..., Any], n: int) -> Feedback:
    _check_launch(kernel := require_correct(_kernel(answer, n)), n)
    return check.efficient(kernel, SECTOR_BUDGET)


def _kernel(answer: Callable[..., Any], n: int) -> Kernel:
    return check.scheduled(answer, problem(n), n)


def _check_launch(kernel: Kernel, n: int) -> None:
    threads, blocks = kernel.launch.threads, kernel.launch.blocks
    check.that(threads == THREADS, f"a block must have {THREADS} threads, and yours has {threads}")
    check.shared_out(kernel, ELEMENTS_PER_THREAD)
    check.that(
        (blocks - 1) * THREADS * ELEMENTS_PER_THREAD < n,
        f"{blocks} blocks are more than {n} elements need at {ELEMENTS_PER_THREAD} a thread",
        "How many elements does one block take?",
    )
