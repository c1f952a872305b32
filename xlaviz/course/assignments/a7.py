"""A7: five broken kernels to mend, and a 2-D convolution with a halo."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xlaviz.course import check
from xlaviz.course.assignments.tasks import KernelTask, Problem, small_numbers, unwritten, writes_at_most
from xlaviz.course.feedback import Feedback
from xlaviz.indexing.index import cdiv
from xlaviz.program.written import WrittenKernel

TILE, RADIUS = 16, 2


def _add(n: int) -> Problem:
    a, b, out = small_numbers(n), small_numbers(n, seed=1), unwritten(n)
    return Problem(cdiv(n, 32), 32, (a, b, out, n), [(out, a + b)])


def _add_is_parallel(kernel: WrittenKernel) -> None:
    check.spread_over_threads(kernel, 4, "loads", kernel.examples[0])
    check.reads_at_most(kernel, 16)


def _smooth(n: int) -> Problem:
    x, out = small_numbers(n), unwritten(n)
    return Problem(cdiv(n, 32), 32, (x, out, n), [(out, sliding_window_view(np.pad(x, 1), 3).sum(axis=1))])


def _smooth_budget(kernel: WrittenKernel) -> Feedback:
    hint = "A block needs its 32 elements and one more on each side, once each."
    loads = check.within_block_budget(kernel, 34, "loads", kernel.examples[0], hint)
    check.reads_at_most(kernel, 24)
    return loads


def _block_sums(n: int) -> Problem:
    x, sums = small_numbers(n), unwritten(cdiv(n, 64))
    return Problem(len(sums), 64, (x, sums, n), [(sums, np.add.reduceat(x, range(0, n, 64)))])


def _block_sums_are_parallel(kernel: WrittenKernel) -> None:
    for array in (kernel.examples[0], *(buffer.name for buffer in kernel.body.buffers_in("shared"))):
        check.spread_over_threads(kernel, 32, "loads", array, "Does one thread add up the whole block?")
    check.reads_at_most(kernel, 48, "Does one thread add up the whole block?")


def _row_sums(rows: int, columns: int) -> Problem:
    x, sums = small_numbers(rows, columns), unwritten(rows)
    return Problem(rows, 32, (x, sums, rows, columns), [(sums, x.sum(axis=1))])


def _row_sums_are_parallel(kernel: WrittenKernel) -> None:
    """Allow a lane its share of the row, and all the columns that are left over."""
    x, _, _, columns = kernel.examples
    check.spread_over_threads(kernel, columns // 32 + 32, "loads", x, "Does one thread add up the whole row?")
    check.reads_at_most(kernel, columns // 2 + 96, "Does one thread add up the whole row?")


def _transpose(rows: int, columns: int) -> Problem:
    a, out = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns) / 4, unwritten(columns, rows)
    return Problem((cdiv(columns, TILE), cdiv(rows, TILE)), (TILE, TILE), (a, out, rows, columns), [(out, a.T)])


def _transpose_budget(kernel: WrittenKernel) -> Feedback:
    check.spread_over_threads(kernel, 1, "loads", kernel.examples[0])
    check.reads_at_most(kernel, 16)
    return check.free_of(kernel, "sectors", hint="Does `threadIdx.x` run along a row of both arrays?")


def _convolve(rows: int, columns: int) -> Problem:
    side = 2 * RADIUS + 1
    image, weights, out = small_numbers(rows, columns), small_numbers(side, side, seed=1), unwritten(rows, columns)
    expected = (sliding_window_view(np.pad(image, RADIUS), (side, side)) * weights).sum(axis=(2, 3))
    grid = cdiv(columns, TILE), cdiv(rows, TILE)
    return Problem(grid, (TILE, TILE), (image, weights, out, rows, columns), [(out, expected)])


def _convolve_budget(kernel: WrittenKernel) -> Feedback:
    image, most = kernel.examples[0], (TILE + 2 * RADIUS) ** 2
    loads = check.within_block_budget(kernel, most, "loads", image, "Does a block load its tile and halo just once?")
    check.spread_over_threads(kernel, 9, "loads", image)
    check.reads_at_most(kernel, 384)
    return loads


_HALO_HINTS = {
    "wrong value": "Which element does cell 0 stand for, and what if its index is negative? Are your sums floats?",
    "unwritten": "How many cells has a tile with its halo? Is each filled, even those that lie outside the array?",
}
add = KernelTask(_add, requirement=_add_is_parallel)
smooth = KernelTask(_smooth, _HALO_HINTS, _smooth_budget, requirement=writes_at_most(4, argument=1))
block_sums = KernelTask(
    _block_sums,
    {"race": "Each round reads what the last one wrote. Who must wait, and where?"},
    requirement=_block_sums_are_parallel,
)
row_sums = KernelTask(
    _row_sums,
    {"wrong value": "Which columns does the loop reach, if 32 does not divide them?"},
    requirement=_row_sums_are_parallel,
)
transpose = KernelTask(
    _transpose,
    {"race": "Threads read cells that others fill. Who must wait, and where?"},
    _transpose_budget,
    requirement=writes_at_most(TILE, argument=1),
)
convolve = KernelTask(_convolve, _HALO_HINTS, _convolve_budget, requirement=writes_at_most(TILE, argument=2))
