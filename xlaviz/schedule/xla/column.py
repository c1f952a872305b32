"""The column emitter, (A, R, C) -> (A, C): warps read across columns, and transpose their results in shared memory."""

from collections.abc import Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.indexing.index import cdiv
from xlaviz.indexing.powers import is_power_of_two
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, require
from xlaviz.schedule.reduction import each
from xlaviz.schedule.steps import Accumulate, Barrier, Move, Schedule, Step, loop
from xlaviz.schedule.xla.reduction import XlaReduction, shuffle_down


def emit_column(
    fusion: Fusion,
    device: Device,
    *,
    threads: int | None = None,
    tile: int | None = None,
    vector_size: int | None = None,
) -> Schedule:
    """`tile` is the width of a block: the number of threads that read neighbouring columns."""
    reduction, why = XlaReduction.of(fusion, device, "column"), Explanation()
    batch, length, columns = reduction.shape.dims
    v, width, height = _sizes(reduction, threads, tile, vector_size, why)
    strips = cdiv(columns, width * v)
    why.append(f"Each block reduces a strip of up to {width * v} of the {columns} columns, from top to bottom.")
    why.append("The partial results are transposed in shared memory, so that one warp can shuffle those of a column.")
    launch = reduction.launch(width * height, batch * strips, why)

    def kernel(group: XlaReduction) -> Iterator[Step]:
        t, b, s0, s1 = launch.thread, launch.block, loop("s0", cdiv(length, height)), loop("s1", v)
        a, left = b // strips, b % strips * width
        row, column = s0 * height + t // width, (left + t % width) * v + s1
        result = (left + t // height) * v + s1

        partial, total = group.partials("partial", (v,))[s1], group.partials("total", (v,))[s1]
        shared = group.partials("shared", (width, height * v + 1), "shared")
        yield group.accumulate(partial, (a, row, column), (s0, s1), a < batch, row < length, column < columns)
        yield each(Move, shared[t % width, t // width * v + s1], partial, (s1,))
        yield Barrier()
        yield each(Accumulate, total, shared[t // height, t % height * v + s1], (s1,))
        yield from shuffle_down(total, t % device.warp, height)
        yield group.finish(total, (a, result), (s1,), a < batch, result < columns, (t % height).equals(0))

    return reduction.schedule("column", launch, reduction.for_each_group(launch, kernel), v, why)


def _sizes(
    reduction: XlaReduction, threads: int | None, tile: int | None, vector_size: int | None, why: Explanation
) -> tuple[int, int, int]:
    """Return the vector size, and the width and height of a block in threads."""
    device, warp = reduction.device, reduction.device.warp
    width = why.choose("The block's width in threads", tile, warp, "one warp then reads neighbouring addresses")
    v = why.choose("The vector size", vector_size, *reduction.vector_size(reduction.shape.dims[2], width))
    rows = max(1, min(warp, device.threads_per_block // width))
    threads = why.choose("The block size", threads, width * rows, f"a block reads {rows} rows at once")
    height = threads // width
    require(
        threads % width == 0 and is_power_of_two(height) and height <= warp,
        f"{threads} threads are not a width of {width} times a height that is a power of two up to {warp}",
    )
    return v, width, height
