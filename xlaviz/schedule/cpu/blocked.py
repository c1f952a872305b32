"""The tuned transpose for a CPU: tiles to suit the element's width, in blocks that stay in cache, with ops fused in."""

import math

from xlaviz.analysis.fusion import Fusion
from xlaviz.schedule.cpu.tiles import (
    BLOCK_BYTES,
    CpuWhy,
    Sizes,
    line_lanes,
    most_lanes,
    run_of,
    spelt,
    stores,
    tiled,
    widest,
)
from xlaviz.schedule.device import Device
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.tuned.strides import walk
from xlaviz.schedule.xla.common import Refusal, require


def emit_cpu_blocked(
    fusion: Fusion, device: Device, *, tile: int | tuple[int, int] | None = None, block_bytes: int | None = None
) -> Schedule:
    """`tile` is about how many neighbours a tile has in the input's memory and in the output's, or both."""
    require(all(i.opcode != "scatter" for i in fusion.computation.instructions), "a scatter is no transpose")
    require(len({root.shape.size for root in fusion.roots}) == 1, "the roots differ in size")
    if not (order := transposed_read(fusion)):
        raise Refusal("every large input is read in the order of its memory")
    dims = walk(fusion, fusion.roots[0].shape.size).apart().dims
    width, why = widest(fusion), CpuWhy()

    def box(read: int, written: int) -> Sizes:
        return tuple(map(max, run_of(dims, read, order), run_of(dims, written)))

    read, written = min(16, line_lanes(fusion)), line_lanes(fusion)
    while math.prod(box(read, written)) > most_lanes(fusion):
        read, written = (read // 2, written) if read >= written else (read, written // 2)
    asked = (tile, tile) if isinstance(tile, int) else tile or (read, written)
    reason = f"with {width}-byte elements, rows of the input and of the output this long fit in registers together"
    why.choose("Tile", spelt(asked), spelt((read, written)), reason)
    room = why.choose("Bytes a block", block_bytes, BLOCK_BYTES, "its input and output stay in one core's cache")
    edge = 1
    while edge < room and math.prod(box(2 * edge, 2 * edge)) * width <= room:
        edge *= 2
    block = max(box(edge, edge), box(edge, 2 * edge), key=lambda b: math.prod(b) * (math.prod(b) * width <= room))
    return tiled("cpu_blocked", fusion, device, dims, box(*asked), block, stores(fusion, dims), why)


def transposed_read(fusion: Fusion) -> Sizes:
    """Return the output's merged dimensions from minor to major in the largest input that has another order, if any."""
    walked = walk(fusion, max(root.shape.size for root in fusion.roots)).apart()
    for value, array in sorted(walked.strided.items(), key=lambda item: -item[1].shape.bytes):
        order = tuple(dict.fromkeys(axis.digit for axis in array.axes if axis.scale))
        if walked.is_large(walked.sources[value]) and list(order) != sorted(order, reverse=True):
            return order
    return ()
