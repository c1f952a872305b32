"""The multi-row emitter, (B, K, R) -> (K): several short rows share a warp, and shuffles alone finish them."""

from collections.abc import Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.indexing.index import cdiv
from xlaviz.indexing.powers import is_power_of_two
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, require
from xlaviz.schedule.steps import Schedule, Step, loop
from xlaviz.schedule.xla.reduction import XlaReduction, shuffle_down
from xlaviz.tables import counted


def emit_multirow(
    fusion: Fusion, device: Device, *, threads: int | None = None, vector_size: int | None = None
) -> Schedule:
    reduction, why = XlaReduction.of(fusion, device, "row"), Explanation()
    batch, rows, _ = reduction.shape.dims
    v, per_row, tile = _sizes(reduction, threads, vector_size, why)
    launch = reduction.launch(tile * per_row, cdiv(rows, tile), why)

    def kernel(group: XlaReduction) -> Iterator[Step]:
        t, b, s0, s1 = launch.thread, launch.block, loop("s0", batch), loop("s1", v)
        row, column = b * tile + t // per_row, t % per_row * v + s1

        partial = group.partials("partial")[()]
        yield group.accumulate(partial, (s0, row, column), (s0, s1), row < rows)
        yield from shuffle_down(partial, t % device.warp, per_row)
        yield group.finish(partial, (row,), (), row < rows, (t % per_row).equals(0))

    return reduction.schedule("multirow", launch, reduction.for_each_group(launch, kernel), v, why)


def _sizes(
    reduction: XlaReduction, threads: int | None, vector_size: int | None, why: Explanation
) -> tuple[int, int, int]:
    """Return the vector size, the number of threads for each row, and the number of rows in a block."""
    (_, rows, length), warp = reduction.shape.dims, reduction.device.warp
    require(is_power_of_two(length), f"the length of a row, {length}, is not a power of two")
    default, reason = _vector_size(reduction.fusion, reduction.device, rows, length)
    v = why.choose("The vector size", vector_size, default, reason)
    require(v, reason)
    require(length % v == 0, f"a vector of {v} does not divide a row of {length}")
    per_row = length // v
    cause = "" if vector_size else f" ({reason})"
    require(per_row <= warp, f"a row of {length} does not fit in {warp} lanes with a vector size of {v}{cause}")
    reason = f"a row needs {counted(per_row, 'thread')}, and a block takes as many rows as fit in 256 threads"
    threads = why.choose("The block size", threads, per_row * min(rows, 256 // per_row), reason)
    require(threads % per_row == 0, f"{threads} threads are not a multiple of the {per_row} that a row needs")
    return v, per_row, threads // per_row


def _vector_size(fusion: Fusion, device: Device, rows: int, length: int) -> tuple[int, str]:
    """Return XLA's vector size and the reason for it. The size is 0 where XLA does not use this emitter."""
    narrow, wide = sorted((fusion.bits_in if fusion.computation.parameters else fusion.bits_out, fusion.bits_out))
    widest = v = int(min(length, 64 // narrow, 128 // wide if wide >= 32 else length))
    if not v:
        return 0, "XLA has no vector size for 128-bit elements, or for roots that are all variadic reduces"
    reason = "a vector holds at most one row, 64 bits of the narrowest type and 128 bits of the widest"
    while v > 1 and length <= device.warp * v and cdiv(rows, 256 // (length // v)) < device.cores:
        v //= 2
    if v < widest:
        reason += f", which gives {widest}, and XLA halves that while there are fewer blocks than {device.cores} SMs"
    return v, reason
