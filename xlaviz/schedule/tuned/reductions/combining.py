"""Two ways for the threads of a team to combine their partial results. Both keep one order, so results repeat."""

from collections.abc import Generator, Iterator
from itertools import count

from xlaviz.indexing.index import Index
from xlaviz.schedule.steps import Accumulate, Barrier, Launch, Move, Shuffle, Step, loop, repeat
from xlaviz.schedule.tuned.reductions.passes import Partials, extents
from xlaviz.schedule.tuned.reductions.work import Work
from xlaviz.schedule.validate import ALIGNMENT

FAN_IN = 16
"""The most partial results that one thread adds up between two barriers."""


def across_lanes(
    work: Work, launch: Launch, size: int, slot: Index, partials: Partials
) -> Generator[Step, None, Partials]:
    """Give every thread the total of its team: `size` neighbouring threads, a power of two."""
    warp, t = work.device.warp, launch.thread
    yield from _butterfly(partials, slot, t % warp, min(size, warp))
    if size <= warp:
        return partials
    warps, (slots,) = size // warp, extents([slot])
    shared = {r: work.cells("warps", "shared", r, (slots, launch.threads // warp)) for r in partials}
    totals = {r: work.cells("total", "local", r, (slots,))[slot] for r in partials}
    yield repeat([slot], [Move(shared[r][slot, t // warp], partials[r]) for r in partials], [(t % warp).equals(0)])
    yield Barrier()
    yield repeat([slot], [Move(totals[r], shared[r][slot, t // size * warps + t % warps]) for r in partials])
    yield from _butterfly(totals, slot, t % warp, warps)
    return totals


def _butterfly(partials: Partials, slot: Index, lane: Index, lanes: int) -> Iterator[Step]:
    distances = [1 << power for power in range(lanes.bit_length() - 1)]
    if distances:
        yield repeat([slot], [Shuffle(cell, (lane ^ d).expr) for d in distances for cell in partials.values()])


def through_shared(
    work: Work, launch: Launch, height: int, width: int, slot: Index, is_vector: bool, partials: Partials
) -> Generator[Step, None, Partials]:
    """Combine the threads that lie `width` apart, `height` of them, by a tree in shared memory.

    The first of them gets the total, or all do if another pass follows. A vector is stored in pieces of 16 bytes,
    each beside those of the neighbouring threads, so that no two meet in a bank.
    """
    t, (slots,) = launch.thread, extents([slot])
    piece = min(slots, ALIGNMENT // work.widest_field) if is_vector else 1
    team, y, x = t // (height * width), t // width % height, t % width
    teams, rows, is_done = launch.threads // (height * width), height, height == 1
    for level in count():
        if is_done:
            break
        is_done = rows <= (FAN_IN if work.is_one_pass else FAN_IN // 2)
        fan = loop("s0", min(rows, FAN_IN))
        left = rows // min(rows, FAN_IN)
        dims = (-(-slots // piece), teams, rows, width, piece)
        shared = {r: work.cells(f"tree{level}", "shared", r, dims) for r in partials}
        totals = {r: work.cells(f"total{level}", "local", r, (slots,))[slot] for r in partials}
        written, read = ((slot // piece, team, row, x, slot % piece) for row in (y, fan * left + y % left))
        yield repeat([slot], [Move(shared[r][written], partials[r]) for r in partials], [y < rows])
        yield Barrier()
        readers = [] if is_done and not work.is_one_pass else [y < left]
        yield repeat([fan, slot], [Accumulate(totals[r], shared[r][read]) for r in partials], readers)
        partials, rows = totals, left
    return partials
