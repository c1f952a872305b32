"""The small-column emitter, (A, R, C) -> (A, C): with few columns, a block reads its whole matrix as one long run."""

from collections.abc import Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.indexing.index import cdiv
from xlaviz.indexing.powers import is_power_of_two
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Why, require
from xlaviz.schedule.steps import Accumulate, Barrier, Move, Schedule, Step, loop
from xlaviz.schedule.xla.reduction import Reduction, each, shuffle_down


def emit_small_column(
    fusion: Fusion, device: Device, *, threads: int | None = None, vector_size: int | None = None
) -> Schedule:
    reduction, why, warp = Reduction.of(fusion, "column"), Why(), device.warp
    batch, length, columns = reduction.shape.dims
    require(warp % columns == 0, f"the number of columns, {columns}, does not divide a warp of {warp}")
    usual, reason = reduction.vector_size(length * columns, warp)
    if usual > max(1, columns // 4):
        usual, reason = max(1, columns // 4), f"a vector is at most a quarter of the {columns} columns, and at least 1"
    v = why.choose("Vector size", vector_size, usual, reason)
    usual = max(1, min(4 * warp, warp * columns // v))
    threads = why.choose("Threads per block", threads, usual, "four warps, or fewer if a column's results overfill one")
    rows = threads * v // columns
    most = min(warp, threads)
    shape = f"{threads} threads of {v} elements each must cover 1 to {most} rows of {columns}, a power of two of them"
    require(is_power_of_two(threads * v) and 1 <= rows <= most, shape)
    why.append(f"A block reads {rows} rows at once, so each thread stays on its columns; one block for each matrix.")
    launch = reduction.launch(threads, batch, device, why)

    t, b, s0, s1 = launch.thread, launch.block, loop("s0", cdiv(length, rows)), loop("s1", v)
    p, q = t * v + s1, s1 * threads + t
    row, column = s0 * rows + p // columns, p % columns

    def steps(group: Reduction) -> Iterator[Step]:
        partial, total = group.partials("partial", (v,))[s1], group.partials("total", (v,))[s1]
        shared = group.partials("shared", (rows, columns + 1), shared=True)
        yield group.fold(partial, (b, row, column), (s0, s1), (b < batch, row < length))
        yield each(Move, shared[p // columns, column], partial, (s1,))
        yield Barrier()
        yield each(Accumulate, total, shared[q % rows, q // rows], (s1,))
        yield from shuffle_down(total, t % warp, rows)
        yield group.finish(total, (b, q // rows), (s1,), (b < batch, (t % rows).equals(0)))

    return Schedule(fusion.computation, device, launch, reduction.steps(launch, steps), "small_column", v, tuple(why))
