"""The CPU's loop emitter: vectors of a cache line along the output's memory."""

from xlaviz.analysis.fusion import Fusion
from xlaviz.schedule.cpu.tiles import (
    CpuWhy,
    Cut,
    Sizes,
    Write,
    block_size,
    line_lanes,
    may_branch,
    run_of,
    stores,
    tiled,
    widest,
)
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Why, require_no_scatter
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.tuned.strides import walk

FOLD_BLOCK = 256
"""The elements in a block when each takes a serial loop, so that even a small result is spread over the cores."""


def emit_cpu_loop(fusion: Fusion, device: Device, *, vector_size: int | None = None) -> tuple[Schedule, ...]:
    """Return a kernel for each size of root."""
    require_no_scatter(fusion)
    sizes = fusion.sizes[::-1]
    return tuple(
        along_memory("cpu_loop", fusion, device, dims, stores(fusion, dims), vector_size, CpuWhy())
        for dims in (_dims(fusion, size) for size in sizes)
    )


def _dims(fusion: Fusion, size: int) -> Sizes:
    """Merge the dimensions that every read takes as one. An iota reads nothing, yet needs them apart."""
    merged = walk(fusion, size).dims
    if all(instruction.opcode != "iota" for instruction in fusion.computation.instructions):
        return merged
    shape = next(root.shape for root in fusion.roots if root.shape.size == size)
    return max(merged, tuple(n for n in shape.physical_dims if n > 1), key=len)


def along_memory(
    emitter: str, fusion: Fusion, device: Device, dims: Sizes, write: Write, vector_size: int | None, why: Why
) -> Schedule:
    """Take `dims` in row-major order. Rows shorter than a vector go several to a vector, unless lanes may branch."""
    lanes = line_lanes(fusion)
    length = why.choose("Vector size", vector_size, lanes, f"so many elements of {widest(fusion)} bytes fill a line")
    tile = run_of(dims, length)
    if vector_size or may_branch(fusion):
        tile = (*(1,) * (len(dims) - 1), min(length, dims[-1]))
    block = run_of(dims, FOLD_BLOCK if fusion.folds else block_size(fusion, dims))
    return tiled(emitter, fusion, device, map(Cut, dims, tile, block), write, why)
