"""The tuned CPU transpose, with other ops fused in. Tiles suit the element's width, and blocks stay in cache."""

import math
from collections.abc import Callable
from functools import partial

from xlaviz.analysis.fusion import Fusion
from xlaviz.indexing.expr import variables
from xlaviz.schedule.cpu.sizing import (
    Sizes,
    block_size,
    contiguous_tile,
    elements_per_line,
    format_sizes,
    max_tile_size,
    widest_element,
)
from xlaviz.schedule.cpu.tiles import TiledDim, tiled_schedule
from xlaviz.schedule.device import STREAMED_BYTES, Device
from xlaviz.schedule.emitting import Explanation, require, require_no_scatter, store_roots
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.strides import ReadPattern, read_pattern

MIN_TILE_LINES = 4
"""A tile grows to this many cache lines, so that the loops around it cost little."""
ADDRESS_OPERATIONS = 4
"""Roughly the scalar operations for a load whose address is not affine, and so takes divisions or another load."""


def emit_cpu_blocked(
    fusion: Fusion, device: Device, *, tile: int | tuple[int, int] | None = None, block_bytes: int | None = None
) -> Schedule:
    """`tile` is about how many elements of a tile are contiguous in the input and in the output, or in both."""
    require_no_scatter(fusion)
    require(len({root.shape.size for root in fusion.roots}) == 1, "the roots differ in size")
    require(input_order := transposed_order(fusion), "every large input is read in memory order")
    pattern = read_pattern(fusion, fusion.sizes[0]).with_separate_views()
    dims, limit = pattern.dims, max_tile_size(fusion, _scalar_reads(pattern))
    width, line, why = widest_element(fusion), elements_per_line(fusion), Explanation()

    def covering(read: int, written: int) -> Sizes:
        """Return the smallest tile that has contiguous runs of these lengths in the input and in the output."""
        return tuple(map(max, contiguous_tile(dims, read, input_order), contiguous_tile(dims, written)))

    default = _grown(covering, min(16, line), line, MIN_TILE_LINES * line)
    while math.prod(covering(*default)) > limit:
        default = (default[0] // 2, default[1]) if default[0] >= default[1] else (default[0], default[1] // 2)
    runs = (tile, tile) if isinstance(tile, int) else tile or default
    reason = f"input and output rows of these lengths fit in registers together, with {width}-byte elements"
    if limit < max_tile_size(fusion, 0):
        reason = f"some inputs are read one element at a time, and a tile of over {limit} would be too much code"
    why.choose("The tile", format_sizes(runs), format_sizes(default), reason)
    reason = "a block's input and output then stay in one core's cache"
    block_bytes = why.choose("The number of bytes per block", block_bytes, width * block_size(fusion, dims), reason)
    tiled = map(TiledDim, dims, covering(*runs), covering(*_grown(covering, *runs, block_bytes // width)))
    order = None
    if fusion.roots[0].shape.bytes >= STREAMED_BYTES:
        why.append("The output is too large for the cache, so the tiles follow the input, which the CPU prefetches.")
        order = (*(d for d in range(len(dims)) if d not in input_order), *reversed(input_order))
    body = partial(store_roots, fusion, fusion.sizes[0])
    return tiled_schedule("cpu_blocked", fusion, device, tiled, body, why, order)


def _grown(covering: Callable[[int, int], Sizes], read: int, written: int, limit: int) -> tuple[int, int]:
    """Double the shorter of the input's and the output's run, for as long as the tile has at most `limit` elements."""
    while True:
        longer = (2 * read, written) if read <= written else (read, 2 * written)
        if max(longer) > limit or math.prod(covering(*longer)) > limit:
            return read, written
        read, written = longer


def _scalar_reads(pattern: ReadPattern) -> int:
    """Count the scalar operations that each element needs to read the inputs that have no contiguous dimension."""
    has_gather = any(instruction.opcode == "gather" for instruction in pattern.fusion.computation.instructions)
    varying, count = {pattern.position, *(pattern.runtime if has_gather else ())}, 0
    for key, source in pattern.sources.items():
        if not (array := pattern.strided.get(key)):
            count += ADDRESS_OPERATIONS * sum(any(varying & variables(i) for i in read) for read in source.reads)
        elif array.axes and array.axes[0].stride > 1:
            count += len(source.reads)
    return count


def transposed_order(fusion: Fusion) -> Sizes:
    """Return the output dimensions, minor first, as they lie in the largest transposed input. Empty if none is."""
    pattern = read_pattern(fusion, fusion.sizes[0]).with_separate_views()
    for value, array in sorted(pattern.strided.items(), key=lambda item: -item[1].shape.bytes):
        order = tuple(dict.fromkeys(axis.output_dim for axis in array.axes if axis.scale))
        if pattern.is_large(pattern.sources[value]) and list(order) != sorted(order, reverse=True):
            return order
    return ()
