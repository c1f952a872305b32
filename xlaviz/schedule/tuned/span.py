"""The span emitter: global memory is accessed only in aligned vectors, and all irregular indexing is in shared memory.

A block takes one tile of the output. In each array, that tile's footprint is one or more contiguous runs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from xlaviz.analysis.fusion import Fusion
from xlaviz.hlo.module import Instruction, post_order
from xlaviz.indexing.index import Index, inside, unravel
from xlaviz.ir.body import Launch, element
from xlaviz.ir.hardware import SECTOR
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, grid, reindex, require, require_pure_map
from xlaviz.schedule.steps import Barrier, Move, Schedule, Step, loop, repeat
from xlaviz.schedule.strides import ReadPattern, StridedArray, read_pattern
from xlaviz.schedule.tuned.footprints import Extents, Footprint, choose_footprints
from xlaviz.schedule.tuned.staged_copies import StagedCopy
from xlaviz.schedule.tuned.thread_layouts import ThreadLayout, choose_layout
from xlaviz.tables import counted

MAX_BUFFERS = 12
TILE_BYTES = 25600
BLOCKS_PER_SM = 4
"""An SM should hold at least this many tiles, so that some blocks move data while others compute."""


def emit_span(
    fusion: Fusion, device: Device, *, threads: int | None = None, shared_bytes: int | None = None
) -> Schedule:
    """The tile is the best one that fits in about `shared_bytes`."""
    require_pure_map(fusion)
    size = fusion.roots[0].shape.size
    require(all(root.shape.size == size for root in fusion.roots), "the roots differ in size")
    pattern, why = read_pattern(fusion, size).with_separate_views(), Explanation()
    staged = _staged_sources(pattern)
    arrays = [*staged.values(), *(pattern.output(root.shape) for root in fusion.roots)]
    require(len(arrays) <= MAX_BUFFERS, f"it would need more than {MAX_BUFFERS} shared buffers")
    limit = why.choose("The limit on shared bytes", shared_bytes, *_shared_limit(arrays, size, device))
    footprints = choose_footprints(arrays, pattern.dims, limit)
    reads, writes = dict(zip(staged, footprints, strict=False)), footprints[len(staged) :]
    require(all(f.run_length >= f.vector_size for f in writes), "the output's runs would be shorter than a vector")
    for key, f in reads.items():
        is_efficient = f.run_length * f.element_bytes >= SECTOR or not pattern.is_large(pattern.sources[key])
        require(is_efficient, f"the runs of %{key.name} would be shorter than a sector")

    used = sum(f.shared_layout(0)[1] * f.element_bytes for f in footprints)
    threads = why.choose("The block size", threads, 256, "a few such blocks fill an SM")
    launch = Launch(threads, grid(math.prod(writes[0].tiling.counts), device))
    layout, passes = choose_layout(footprints, threads, device.warp, min(used // 4, limit - used))
    why += _explain(launch, reads, writes[0], layout, passes)
    v = max(math.prod(layout.thread_tile), *(f.vector_size for f in footprints))
    steps = tuple(_kernel(pattern, reads, writes, layout, launch))
    return Schedule(fusion.computation, device, launch, steps, "span", v, tuple(why))


def _kernel(
    pattern: ReadPattern,
    reads: Mapping[Instruction, Footprint],
    writes: Sequence[Footprint],
    layout: ThreadLayout,
    launch: Launch,
) -> Iterator[Step]:
    """Copy the inputs to shared memory, compute the tile from there into shared memory, and copy it out."""
    fusion, tiling, padding = pattern.fusion, writes[0].tiling, iter(layout.padding)
    block = unravel(launch.block, tiling.counts)
    corner = tuple(b * step - overlap for b, step, overlap in zip(block, tiling.step, tiling.overlap, strict=True))
    inputs = {key: StagedCopy(f"shared_{key.name}", f, next(padding), corner) for key, f in reads.items()}
    outputs = {r: StagedCopy(f"result{r.number}", writes[r.number], next(padding), corner) for r in fusion.roots}
    loops, in_tile = _thread_elements(layout, tiling.tile, launch)
    index = [start + offset for start, offset in zip(corner, in_tile, strict=True)]

    for key, copy in inputs.items():
        yield from copy.load(pattern.sources[key].value, launch)
    if inputs:
        yield Barrier()
    bindings = {key: copy.cell(in_tile, pattern.source_index(key)) for key, copy in inputs.items()}
    moves = (
        Move(copy.cell(in_tile), element(root.value, reindex(index, tiling.dims, root.shape), root.part), (), bindings)
        for root, copy in outputs.items()
    )
    is_active = launch.thread < math.prod(layout.threads)
    yield repeat(loops, moves, (is_active, *inside(in_tile, tiling.tile), *inside(index, tiling.dims)))
    yield Barrier()
    for root, copy in outputs.items():
        yield from copy.store(fusion, root, launch)


def _thread_elements(layout: ThreadLayout, tile: Extents, launch: Launch) -> tuple[list[Index], list[Index]]:
    """Return a thread's loops, the longest innermost, and the offsets in the tile of the element that it computes."""
    trips, major_first = layout.trips(tile), layout.order[::-1]
    nest = sorted((d for d in major_first if trips[d] > 1), key=trips.__getitem__)
    loops = {d: loop(f"s{n}", trips[d]) for n, d in enumerate(nest)}
    lane = loop(f"s{len(nest)}", math.prod(layout.thread_tile))
    thread = unravel(launch.thread % math.prod(layout.threads), [layout.threads[d] for d in major_first])
    offsets = [
        (loops.get(d, 0) * layout.threads[d] + thread[major_first.index(d)]) * layout.thread_tile[d] + offset
        for d, offset in enumerate(unravel(lane, layout.thread_tile))
    ]
    return [*loops.values(), lane], offsets


def _staged_sources(pattern: ReadPattern) -> dict[Instruction, StridedArray]:
    """Return the sources to copy to shared memory. Tiny ones, and small ones with long strides, are read directly."""
    staged = {}
    for key, source in pattern.sources.items():
        array, shape = pattern.strided.get(key), source.value.shape
        if shape.bytes <= 2 * SECTOR:
            continue
        if array and array.axes and array.axes[0].stride * shape.dtype.bytes <= SECTOR:
            staged[key] = array
        else:
            require(not pattern.is_large(source), f"%{source.value.name} is not read in contiguous runs")
    direct = post_order([operand for key in pattern.sources if key not in staged for operand in key.operands])
    require(staged.keys().isdisjoint(direct), "a value would be read from both global and shared memory")
    return staged


def _shared_limit(arrays: Sequence[StridedArray], size: int, device: Device) -> tuple[int, str]:
    total = sum(min(array.shape.size, size) * array.shape.dtype.bytes for array in arrays)
    limit = max(4096, min(TILE_BYTES, device.shared_per_core // BLOCKS_PER_SM - device.shared_reserved))
    if total < 2 * device.cores * limit:
        return max(4096, total // (2 * device.cores)), f"each SM of the {device.name} should get two tiles"
    return limit, f"an SM of the {device.name} should have room for at least {BLOCKS_PER_SM} blocks"


def _explain(
    launch: Launch, reads: Mapping[Instruction, Footprint], write: Footprint, layout: ThreadLayout, passes: int
) -> Iterator[str]:
    def runs(footprint: Footprint) -> str:
        count = counted(footprint.runs, f"{'unaligned' if footprint.misalignment else 'aligned'} run")
        return f"{count} of {footprint.run_length * footprint.element_bytes} bytes"

    dims, tile, overlap = map(list, write.tiling)
    yield f"The grid has {counted(launch.blocks, 'block')}, because the output, viewed as {dims}, has tiles of {tile}."
    for value, footprint in reads.items():
        yield f"Each block reads {runs(footprint)} from %{value.name}."
    yield f"Each block writes {runs(write)}."
    if any(footprint.misalignment for footprint in reads.values()):
        yield "An unaligned run is loaded as the aligned vectors that cover it."
    if any(overlap):
        yield f"The tiles overlap by {overlap}, so that every output vector lies wholly in one of them."
    yield (
        f"Between the barriers, the threads are arranged as {list(layout.threads)}, and each computes "
        f"{list(layout.thread_tile)} elements at a time. A request takes at most {counted(passes, 'pass', 'passes')} "
        "over the banks."
    )
