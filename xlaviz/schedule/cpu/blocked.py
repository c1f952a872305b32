"""The tuned transpose for a CPU: tiles to suit the element's width, in blocks that stay in cache, with ops fused in."""

import math
from collections.abc import Callable

from xlaviz.analysis.fusion import Fusion
from xlaviz.schedule.cpu.tiles import (
    CpuWhy,
    Cut,
    Sizes,
    block_size,
    line_lanes,
    most_lanes,
    run_of,
    spelt,
    stores,
    tiled,
    widest,
)
from xlaviz.schedule.device import STREAMED_BYTES, Device
from xlaviz.schedule.emitting import Refusal, require
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.tuned.strides import walk

LEAST_LINES = 4
"""A tile grows to this many cache lines, so that the loops around it cost little."""


def emit_cpu_blocked(
    fusion: Fusion, device: Device, *, tile: int | tuple[int, int] | None = None, block_bytes: int | None = None
) -> Schedule:
    """`tile` is about how many neighbours a tile has in the input's memory and in the output's, or both."""
    require(all(i.opcode != "scatter" for i in fusion.computation.instructions), "a scatter is no transpose")
    require(len({root.shape.size for root in fusion.roots}) == 1, "the roots differ in size")
    if not (order := transposed_read(fusion)):
        raise Refusal("every large input is read in the order of its memory")
    dims, width, why = walk(fusion, fusion.roots[0].shape.size).apart().dims, widest(fusion), CpuWhy()

    def box(read: int, written: int) -> Sizes:
        return tuple(map(max, run_of(dims, read, order), run_of(dims, written)))

    usual = _edges(box, min(16, line_lanes(fusion)), line_lanes(fusion), LEAST_LINES * line_lanes(fusion))
    while math.prod(box(*usual)) > most_lanes(fusion):
        usual = (usual[0] // 2, usual[1]) if usual[0] >= usual[1] else (usual[0], usual[1] // 2)
    asked = (tile, tile) if isinstance(tile, int) else tile or usual
    reason = f"with {width}-byte elements, rows of the input and of the output this long fit in registers together"
    why.choose("Tile", spelt(asked), spelt(usual), reason)
    reason = "its input and output stay in one core's cache"
    room = why.choose("Bytes a block", block_bytes, width * block_size(fusion, dims), reason)
    cuts = map(Cut, dims, box(*asked), box(*_edges(box, *asked, room // width)))
    nesting = None
    if fusion.roots[0].shape.bytes >= STREAMED_BYTES:
        why.append("The output is too large for the cache, so tiles follow the input's memory, which is fetched ahead.")
        nesting = (*(d for d in range(len(dims)) if d not in order), *reversed(order))
    return tiled("cpu_blocked", fusion, device, cuts, stores(fusion, dims), why, nesting)


def _edges(box: Callable[[int, int], Sizes], read: int, written: int, room: int) -> tuple[int, int]:
    """Double the shorter of the runs in the input and in the output, for as long as their box has room."""
    while True:
        longer = (2 * read, written) if read <= written else (read, 2 * written)
        if max(longer) > room or math.prod(box(*longer)) > room:
            return read, written
        read, written = longer


def transposed_read(fusion: Fusion) -> Sizes:
    """Return the output's merged dimensions from minor to major in the largest input that has another order, if any."""
    walked = walk(fusion, max(root.shape.size for root in fusion.roots)).apart()
    for value, array in sorted(walked.strided.items(), key=lambda item: -item[1].shape.bytes):
        order = tuple(dict.fromkeys(axis.digit for axis in array.axes if axis.scale))
        if walked.is_large(walked.sources[value]) and list(order) != sorted(order, reverse=True):
            return order
    return ()
