"""The CPU's loop emitter: it computes the output in memory order, one cache line at a time."""

from functools import partial

from xlaviz.analysis.fusion import Fusion
from xlaviz.schedule.cpu.sizing import Sizes, block_size, contiguous_tile, elements_per_line, may_branch, widest_element
from xlaviz.schedule.cpu.tiles import ElementSteps, TiledDim, tiled_schedule
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, require_no_scatter, store_roots
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.strides import read_pattern

FOLD_BLOCK = 256
"""The block size if each element needs a serial loop. It is small, so that even a small output uses all the cores."""


def emit_cpu_loop(fusion: Fusion, device: Device, *, vector_size: int | None = None) -> tuple[Schedule, ...]:
    """Return one kernel for each size of root."""
    require_no_scatter(fusion)
    kernels = []
    for size in reversed(fusion.sizes):
        dims, body = _loop_dims(fusion, size), partial(store_roots, fusion, size)
        kernels.append(row_major_schedule("cpu_loop", fusion, device, dims, body, vector_size, Explanation()))
    return tuple(kernels)


def _loop_dims(fusion: Fusion, size: int) -> Sizes:
    """Merge the dimensions that are adjacent in every input. An iota reads no input, but needs them separate."""
    merged = read_pattern(fusion, size).dims
    if all(instruction.opcode != "iota" for instruction in fusion.computation.instructions):
        return merged
    shape = next(root.shape for root in fusion.roots if root.shape.size == size)
    return max(merged, tuple(n for n in shape.physical_dims if n > 1), key=len)


def row_major_schedule(
    emitter: str,
    fusion: Fusion,
    device: Device,
    dims: Sizes,
    body: ElementSteps,
    vector_size: int | None,
    why: Explanation,
) -> Schedule:
    """Run `body` over `dims` in row-major order. Short rows share a vector, unless their elements may branch."""
    reason = f"that many {widest_element(fusion)}-byte elements fill a cache line"
    length = why.choose("The vector size", vector_size, elements_per_line(fusion), reason)
    tile = contiguous_tile(dims, length)
    if vector_size or may_branch(fusion):
        tile = (*(1,) * (len(dims) - 1), min(length, dims[-1]))
    block = contiguous_tile(dims, FOLD_BLOCK if fusion.folds else block_size(fusion, dims))
    return tiled_schedule(emitter, fusion, device, map(TiledDim, dims, tile, block), body, why)
