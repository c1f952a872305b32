"""A9: a scan across blocks, and a histogram."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xlaviz.course import check
from xlaviz.course.assignments.tasks import KernelTask, Problem, small_numbers, writes_at_most
from xlaviz.course.feedback import Feedback
from xlaviz.indexing.index import cdiv
from xlaviz.program.written import WrittenKernel

PIECE, BINS = 128, 256
MOST_BARRIERS = 8
"""One after the load, and one for each of Kogge-Stone's seven rounds."""


def _pieces(x: np.ndarray) -> list[np.ndarray]:
    return np.split(x, range(PIECE, len(x), PIECE))


def _scan_pieces(n: int) -> Problem:
    x, out, totals = small_numbers(n, dtype=np.int32), np.full(n, -1, np.int32), np.full(cdiv(n, PIECE), -1, np.int32)
    scans = [np.cumsum(piece) for piece in _pieces(x)]
    results = [(out, np.concatenate(scans)), (totals, np.array([scan[-1] for scan in scans]))]
    return Problem(len(totals), PIECE, (x, out, totals, n), results)


def _scan_budget(kernel: WrittenKernel) -> Feedback:
    hint = "Could each thread take one element, and get the others' sums from shared memory or from shuffles?"
    x, out, *_ = kernel.examples
    check.spread_over_threads(kernel, 1, "loads", x, hint)
    check.spread_over_threads(kernel, 1, "loads", out, hint)
    for buffer in kernel.body.buffers_in("shared"):
        check.spread_over_threads(kernel, 32, "loads", buffer.name, "Does one thread add up the whole piece?")
    check.reads_at_most(kernel, 96, "Does one thread add up the whole piece, or does each?")
    barriers = kernel.report().barriers
    words = f"a block passes {barriers:.3g} barriers, and the budget is {MOST_BARRIERS}"
    check.that(barriers <= MOST_BARRIERS, words, "How can a round do with one barrier, or with none?")
    return Feedback(words)


def _add_offsets(n: int) -> Problem:
    out, totals = (
        small_numbers(n, dtype=np.int32),
        np.cumsum(small_numbers(cdiv(n, PIECE), dtype=np.int32) * 100, dtype=np.int32),
    )
    return Problem(len(totals), PIECE, (out, totals, n), [(out, out + np.repeat([0, *totals], PIECE)[:n])])


def _add_offsets_is_parallel(kernel: WrittenKernel) -> None:
    """Allow a thread a vector of four elements."""
    hint = "A block has a thread for each element of its piece. Which element is this thread's?"
    check.handles_at_most(kernel, 4, kernel.examples[0], hint)
    check.reads_at_most(kernel, 16, hint)


def check_scan(answer: Callable[..., Any], *sizes: int) -> Feedback:
    """Call `answer(x, scan_pieces, add_offsets)` with stand-ins for the kernels, which add or take maxima."""
    for n in sizes:
        for combine in (np.add, np.maximum):
            x = small_numbers(n, dtype=np.int32) + np.arange(n, dtype=np.int32) // 50
            wanted = combine.accumulate(x)
            given = check.call(answer, x, _StandIn(_scan_with, combine), _StandIn(_offset_with, combine))
            check.that(isinstance(given, np.ndarray) and given.shape == (n,), f"for n = {n}, return an array of {n}")
            first = int(np.argmax(given != wanted))
            what, hint = "sum", "Which array of totals does the last launch need? What if there are over 128 of them?"
            if combine is np.maximum:
                what, hint = "maximum", "Leave all the arithmetic to the two kernels."
            words = f"for n = {n}, element {first} of the running {what} is {given[first]}, not {wanted[first]}"
            check.that(given[first] == wanted[first], words, hint)
    return Feedback("Your launches give the whole scan")


class _StandIn:
    """It is launched like a kernel, and does in numpy what those blocks would do."""

    def __init__(self, work: Callable[..., None], combine: np.ufunc) -> None:
        self.work, self.combine = work, combine

    def __getitem__(self, launch: tuple[int, int]) -> Callable[..., None]:
        def run(*arguments: Any) -> None:
            *arrays, totals, n = arguments
            fits = launch == (cdiv(n, PIECE), PIECE) and all(len(array) == n for array in arrays)
            words = f"for {n} elements you launch {launch}, on arrays of {[len(a) for a in (*arrays, totals)]}"
            hint = "Each piece needs a block of 128 threads and a total, even if it is not full."
            check.that(fits and len(totals) == launch[0], words, hint)
            for array in (*arrays, totals):
                check.that(array.dtype == np.int32, f"the kernels take int32 arrays, and you pass one of {array.dtype}")
            self.work(self.combine, *arrays, totals)

        return run


def _scan_with(combine: np.ufunc, x: np.ndarray, out: np.ndarray, totals: np.ndarray) -> None:
    out[:] = np.concatenate([combine.accumulate(piece) for piece in _pieces(x)])
    totals[:] = [piece[-1] for piece in _pieces(out)]


def _offset_with(combine: np.ufunc, out: np.ndarray, totals: np.ndarray) -> None:
    for piece, offset in zip(_pieces(out)[1:], totals, strict=False):
        combine(piece, offset, out=piece)


def _histogram(n: int, blocks: int) -> Problem:
    rng, bins = np.random.default_rng(n), np.zeros(BINS, np.int32)
    keys = np.where(rng.random(n) < 0.5, rng.integers(0, BINS, n), BINS - 1).astype(np.uint8)
    return Problem(blocks, 128, (keys, bins, n), [(bins, np.bincount(keys, minlength=BINS))])


def _histogram_is_parallel(kernel: WrittenKernel) -> None:
    """Allow a thread its share if only one warp works, and some keys that are left over."""
    keys, _, n = kernel.examples
    check.handles_at_most(kernel, n // 32 + 32, keys)


def _histogram_budget(kernel: WrittenKernel) -> Feedback:
    keys, bins, n = kernel.examples
    share = cdiv(n, kernel.launch.blocks * kernel.launch.threads)
    check.spread_over_threads(kernel, share, "loads", keys)
    hint = "Where else could a block count, before it adds to `bins`?"
    updates = check.within_block_budget(kernel, BINS, "atomic updates", bins, hint)
    check.free_of(kernel, "sectors")
    check.reads_at_most(kernel, 4 * share + 2 * BINS, "Does each thread count the keys that it loads, and no others?")
    return updates


_LAST_PIECE = "The last piece may be short. What do its spare threads put in their cells, and who stores its total?"
scan_pieces = KernelTask(
    _scan_pieces,
    dict.fromkeys(["unwritten", "never written"], _LAST_PIECE),
    _scan_budget,
    requirement=writes_at_most(32, argument=1),
)
add_offsets = KernelTask(
    _add_offsets,
    {"wrong value": "`totals[b]` includes piece b. What should block 0 add?"},
    requirement=_add_offsets_is_parallel,
)
histogram = KernelTask(
    _histogram,
    dict.fromkeys(["wrong value", "never written"], "Is each key counted once? A block has fewer threads than bins."),
    _histogram_budget,
    requirement=_histogram_is_parallel,
)
