"""The row emitter, (B, K, R) -> (K): warps stride along a row, and combine through shuffles and shared memory."""

from collections.abc import Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.indexing.index import cdiv
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, require
from xlaviz.schedule.reduction import each
from xlaviz.schedule.steps import Accumulate, Barrier, Move, Schedule, Step, loop
from xlaviz.schedule.xla.reduction import XlaReduction, shuffle_down
from xlaviz.tables import counted


def emit_row(
    fusion: Fusion,
    device: Device,
    *,
    threads: int | None = None,
    tile: int | None = None,
    vector_size: int | None = None,
) -> Schedule:
    """`tile` is the number of rows in a block."""
    reduction, why, warp = XlaReduction.of(fusion, device, "row"), Explanation(), device.warp
    batch, rows, length = reduction.shape.dims
    per_row, tile = _block_shape(rows, length, device, threads, tile, why)
    v = why.choose("The vector size", vector_size, *reduction.vector_size(length, per_row))
    warps = per_row // warp
    why.append(
        f"Each of a row's {warps} warps shuffles, and one warp combines their results from shared memory."
        if warps > 1
        else "One warp reads the whole row, so shuffles finish it without shared memory."
    )
    launch = reduction.launch(tile * per_row, cdiv(rows, tile), why)

    def kernel(group: XlaReduction) -> Iterator[Step]:
        t, b = launch.thread, launch.block
        s0, s1, s2 = loop("s0", batch), loop("s1", cdiv(length, per_row * v)), loop("s2", v)
        row, column, lane = b * tile + t // per_row, (s1 * per_row + t % per_row) * v + s2, t % warp

        result = group.partials("partial")[()]
        yield group.accumulate(result, (s0, row, column), (s0, s1, s2), row < rows, column < length)
        yield from shuffle_down(result, lane, warp)
        if warps > 1:
            shared = group.partials("shared", (tile, warps + (warps == warp)), "shared")
            yield each(Move, shared[t // per_row, t % per_row // warp], result, (), lane.equals(0))
            yield Barrier()
            result = group.partials("total")[()]
            yield each(Accumulate, result, shared[t // per_row, lane], (), t % per_row < warps)
            yield from shuffle_down(result, lane, warp)
        yield group.finish(result, (row,), (), row < rows, (t % per_row).equals(0))

    return reduction.schedule("row", launch, reduction.for_each_group(launch, kernel), v, why)


def _block_shape(
    rows: int, length: int, device: Device, threads: int | None, tile: int | None, why: Explanation
) -> tuple[int, int]:
    """Return the number of threads for each row, and the number of rows in a block."""
    warp, limit = device.warp, device.threads_per_block
    default = min(limit, warp * cdiv(length, 16 * warp))
    if threads:
        require(threads % (warp * (tile or 1)) == 0, f"{threads} threads do not give each row whole warps of {warp}")
        tile = tile or max(n for n in range(1, max(1, min(rows, threads // default)) + 1) if threads % (n * warp) == 0)
        requested = threads // tile
    else:
        require((tile or 1) * warp <= limit, f"{tile} rows with one warp each need more than {limit} threads")
        requested = min(default, limit // (tile or 1) // warp * warp)
    reason = f"XLA uses one warp for every {16 * warp} of a row's {length} elements, up to {limit} threads"
    per_row = why.choose("The number of threads per row", requested, default, reason)
    reason = f"a block takes as many of the {counted(rows, 'row')} as fit in 256 threads, and at least one"
    return per_row, why.choose("The number of rows per block", tile, max(1, min(rows, 256 // per_row)), reason)
