"""A3: a 0-2-1 transpose through shared memory."""

from collections.abc import Callable
from typing import Any

from xlaviz.course import check
from xlaviz.course.assignments.common import require_correct, shape_text, xla_kernel
from xlaviz.course.feedback import Feedback
from xlaviz.program import Kernel

SECTOR_BUDGET = 0.6
"""Rows of odd lengths straddle sectors, so even a perfect tiling stays well under 1."""

_HINTS = {
    "never written": "The tile is transposed between the load and the store. Is its unused part on the same side?",
    "out of bounds": "The last tiles extend past the array. Which array does each step's guard protect?",
}


def problem(batch: int = 3, rows: int = 70, columns: int = 45) -> Kernel:
    result = shape_text("f32", (batch, columns, rows))
    return xla_kernel(
        shape_text("f32", (batch, rows, columns)), result, [f"y = {result} transpose(x), dimensions={{0,2,1}}"]
    )


def check_correct(answer: Callable[..., Any], *shape: int) -> Feedback:
    return check.correct(_kernel(answer, shape), hints=_HINTS)


def check_sectors(answer: Callable[..., Any], *shape: int) -> Feedback:
    return check.efficient(require_correct(_kernel(answer, shape)), SECTOR_BUDGET)


def check_banks(answer: Callable[..., Any], *shape: int) -> Feedback:
    kernel = require_correct(_kernel(answer, shape))
    check.that(kernel.shared_shape, "your kernel has no shared memory", "What lets one thread store another's load?")
    check.that(
        kernel.launch.threads >= kernel.device.warp,
        f"a block of {kernel.launch.threads} threads avoids conflicts only by leaving most of a warp idle",
    )
    return check.conflict_free(kernel)


def _kernel(answer: Callable[..., Any], shape: tuple[int, ...]) -> Kernel:
    return check.scheduled(answer, problem(*shape), *shape)
