"""The span emitter: aligned vectors in, aligned vectors out, and all the awkward indexing between shared buffers.

A block takes a tile of the output's digits. In each array that tile is a few runs of memory, or one flat span. Shared
memory keeps every element's address modulo 16 bytes, so a run is copied through the aligned vectors that cover it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xlaviz.analysis.fusion import Fusion
from xlaviz.hlo.memory import index_at
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import ZERO, Constraint
from xlaviz.indexing.index import Index, cdiv, inside, unravel
from xlaviz.indexing.simplify import simplify
from xlaviz.schedule.device import Device
from xlaviz.schedule.hardware import SECTOR
from xlaviz.schedule.steps import Barrier, Buffer, Element, Launch, Loop, Move, Schedule, element, loop, repeat, wanted
from xlaviz.schedule.tuned.boxes import Box, Tile, choose_tile
from xlaviz.schedule.tuned.lanes import Sharing, pitches, share
from xlaviz.schedule.tuned.sizing import TunedWhy, require_plain
from xlaviz.schedule.tuned.strides import Strided, Walk, walk
from xlaviz.schedule.xla.common import count, grid, names, output, reindex, require

MAX_BUFFERS = 8
MOST_WASTE = 2
"""How many times its useful bytes a tile may move."""
NOWHERE = Index(ZERO)


def emit_span(
    fusion: Fusion, device: Device, *, threads: int | None = None, shared_bytes: int | None = None
) -> Schedule:
    """The tile is the best that fits in about `shared_bytes`."""
    require_plain(fusion)
    size = fusion.roots[0].shape.size
    require(all(root.shape.size == size for root in fusion.roots), "the roots differ in size")
    found, why = walk(fusion, size), TunedWhy()
    arrays = _worth_staging(found)
    results = [found.output(root.shape) for root in fusion.roots]
    require(len(arrays) + len(results) <= MAX_BUFFERS, f"it would take over {MAX_BUFFERS} shared buffers")
    room = why.choose("Shared bytes", shared_bytes, *_room([*arrays.values(), *results], size, device))
    threads = why.choose("Threads per block", threads, 256, "several such blocks share a core, in different phases")
    tile = choose_tile([*arrays.values(), *results], found.dims, room)
    sources = {value: Box(array, found.dims, tile) for value, array in arrays.items()}
    sinks = [Box(array, found.dims, tile) for array in results]
    for value, box in sources.items():
        require(box.length * box.width >= SECTOR or not found.is_large(value), f"%{value.name} has no long runs")

    overlap = _overlap(sinks)
    advance = [t - h for t, h in zip(tile, overlap, strict=True)]
    counts = [cdiv(n + h, a) for n, h, a in zip(found.dims, overlap, advance, strict=True)]
    launch = Launch(threads, grid(math.prod(counts), device))
    corner = tuple(b * a - h for b, a, h in zip(unravel(launch.block, counts), advance, overlap, strict=True))
    sources = {value: box.overlapping(overlap) for value, box in sources.items()}
    sinks = [box.overlapping(overlap) for box in sinks]
    sharing, passes = share([*sources.values(), *sinks], threads, device.warp)
    labels = [*(f"shared_{value.name}" for value in sources), *(f"shared_out{r.number}" for r in fusion.roots)]
    copies = [_Copy(*parts, corner) for parts in zip(labels, [*sources.values(), *sinks], sharing.pads, strict=True)]
    staged, written = dict(zip(sources, copies, strict=False)), copies[len(sources) :]

    loads = [copy.load(value, launch) for value, copy in staged.items()]
    stores = [copy.store(fusion, number, launch) for number, copy in enumerate(written)]
    steps = (*loads, *[Barrier()] * bool(loads), _compute(fusion, staged, written, sharing, launch), Barrier(), *stores)
    why.append(f"Blocks = {launch.blocks}: the output's digits {list(found.dims)} are cut into tiles of {list(tile)}.")
    why += _explain(sources, sinks[0], sharing, passes)
    v = max(math.prod(sharing.patch), *(copy.box.lanes for copy in copies))
    return Schedule(fusion.computation, device, launch, steps, "span", v, tuple(why))


def _worth_staging(found: Walk) -> dict[Instruction, Strided]:
    """Leave out what is too short to have a run, or steps through memory too fast: threads read that in place."""
    arrays = {}
    for value in found.sources:
        array, width = found.strided.get(value), value.dtype.bytes
        if array and array.axes and array.axes[0].stride * width <= SECTOR and value.shape.bytes > 2 * SECTOR:
            arrays[value] = array
        else:
            require(not found.is_large(value) or value.shape.bytes <= 2 * SECTOR, f"%{value.name} is not read in runs")
    return arrays


def _room(arrays: Sequence[Strided], size: int, device: Device) -> tuple[int, str]:
    whole = sum(min(array.shape.size, size) * array.shape.dtype.bytes for array in arrays)
    room = min(device.shared_per_block - 4096, device.shared_per_core // 2 - 2048)
    if whole < 4 * device.cores * room:
        return max(4096, whole // (4 * device.cores)), f"each core of {device.name} should get several tiles"
    return room, f"a core of {device.name} holds at least two such blocks"


def _overlap(sinks: Sequence[Box]) -> Tile:
    """Return by how much tiles overlap, so that a vector across the border of two belongs to one of them."""
    box = max(sinks, key=lambda box: box.lanes)
    overlap = [0] * len(box.tile)
    axis = box.array.axes[box.merged - 1]
    steps = cdiv(box.lanes - box.alignment, axis.stride)
    steps = cdiv(steps * axis.stride, box.lanes) * box.lanes if axis.stride == 1 else steps
    if not box.is_whole(axis) and 6 * steps <= box.tile[axis.digit]:
        overlap[axis.digit] = steps
    return tuple(overlap)


class _Slot(NamedTuple):
    """The vector of a box that a thread copies: its loops, its place in the array and in the buffer, and its run."""

    loops: tuple[Index, Index]
    vector: Index
    """The position of its first element."""
    cell: Index
    row: Index
    """The position of step 0 along the axes in the run."""
    start: Index
    """The position at which the run starts."""
    guards: tuple[Constraint, ...]


@dataclass(frozen=True)
class _Copy:
    """A box in shared memory, for the tile at `corner`."""

    name: str
    box: Box
    pad: int
    corner: tuple[Index, ...]

    @cached_property
    def pitches(self) -> tuple[int, ...]:
        return pitches(self.box, self.pad)[0]

    @cached_property
    def buffer(self) -> Buffer:
        return Buffer(self.name, "shared", Shape.array(self.box.array.shape.dtype, [pitches(self.box, self.pad)[1]]))

    @cached_property
    def firsts(self) -> tuple[Index, ...]:
        """The first step along each axis."""
        return tuple(
            self.box.steps(axis).start + (NOWHERE if self.box.is_whole(axis) else self.corner[axis.digit] * axis.scale)
            for axis in self.box.array.axes
        )

    @cached_property
    def origin(self) -> Index:
        """The position of the box's first element."""
        steps = zip(self.box.array.axes, self.firsts, strict=True)
        return Index(simplify(sum((first * axis.stride for axis, first in steps), NOWHERE + self.box.array.base).expr))

    def cell(self, within: Sequence[Index], asked: Sequence[Index] = ()) -> Element:
        """Return the cell that is read for a place in the tile, or along an axis that spreads for the index asked."""
        at = self.origin % self.box.lanes
        for axis, first, pitch in zip(self.box.array.axes, self.firsts, self.pitches, strict=True):
            own = (self.corner[axis.digit] + within[axis.digit]) * axis.scale
            if self.box.is_whole(axis):
                own = within[axis.digit] * axis.scale
            at += ((own if axis.dimension is None else asked[axis.dimension]) - first) * pitch
        return self.buffer[at]

    def slot(self, launch: Launch, window: int, skip: int = 0) -> _Slot:
        """Share out `window` vectors of each run, from the one that holds the run's element number `skip`."""
        box, v = self.box, self.box.lanes
        s0, s1 = loop("s0", cdiv(box.runs * window, launch.threads)), loop("s1", v)
        number = s0 * launch.threads + launch.thread
        run, vector = divmod(number, window) if box.runs > 1 else (NOWHERE, number)
        start, row, shift, guards = self.origin, NOWHERE + box.array.base, NOWHERE, [number < box.runs * window]
        outer = list(zip(box.array.axes, self.firsts, self.pitches, box.extents, strict=True))[box.merged :][::-1]
        for (axis, first, pitch, extent), step in zip(outer, unravel(run, [o[3] for o in outer]), strict=True):
            step = step if extent > 1 else NOWHERE
            start, row = start + step * axis.stride, row + (first + step) * axis.stride
            shift += step * (pitch - axis.stride)
            guards.append((first + step).within(axis.valid[0], axis.valid[-1]))
        first = ((start + skip) // v + vector) * v
        return _Slot((s0, s1), first, first + shift - self.origin // v * v + s1, row, start, tuple(guards))

    @cached_property
    def ends(self) -> tuple[int, int]:
        """The first and the last element of a row that exist, counted from step 0 along the axes in the run."""
        axes = self.box.array.axes[: self.box.merged]
        return sum(axis.valid[0] * axis.stride for axis in axes), sum(axis.valid[-1] * axis.stride for axis in axes)

    def load(self, value: Instruction, launch: Launch) -> Loop:
        """Fetch each vector that has an element of the box, whole unless the array ends in it."""
        box, slot = self.box, self.slot(launch, self.box.window)
        at, (first, last) = slot.vector + slot.loops[1], self.ends
        needed = (slot.vector - slot.start < box.length, (slot.vector - slot.row).within(first - box.lanes + 1, last))
        move = Move(self.buffer[slot.cell], element(value, index_at(value.shape, at)))
        return repeat(slot.loops, [move], (*slot.guards, *needed, at.within(0, value.shape.size - 1)))

    def store(self, fusion: Fusion, number: int, launch: Launch) -> Loop:
        """Where tiles overlap, store the vectors that start in this one's share. Else a run's ends are cut to fit."""
        box, root = self.box, fusion.roots[number]
        top = box.array.axes[box.merged - 1]
        if own := box.overlap[top.digit] and box.length - box.overlap[top.digit] * top.stride:
            slot = self.slot(launch, cdiv(own, box.lanes), skip=box.lanes - 1)
            mine = slot.vector - slot.start < own
        else:
            slot = self.slot(launch, box.window)
            mine = (slot.vector + slot.loops[1] - slot.start).within(0, box.length - 1)
        at = slot.vector + slot.loops[1]
        move = Move(output(fusion, root, index_at(root.shape, at)), self.buffer[slot.cell])
        return repeat(slot.loops, [move], (*slot.guards, mine, (at - slot.row).within(*self.ends)))


def _compute(
    fusion: Fusion, staged: dict[Instruction, _Copy], written: Sequence[_Copy], sharing: Sharing, launch: Launch
) -> Loop:
    """Compute each element of the tile, from shared memory into shared memory."""
    box, corner = written[0].box, written[0].corner
    trips, major_first = sharing.trips(box.tile), sharing.order[::-1]
    nest = sorted((d for d in major_first if trips[d] > 1), key=trips.__getitem__)
    loops = {d: loop(f"s{n}", trips[d]) for n, d in enumerate(nest)}
    lane = loop(f"s{len(nest)}", math.prod(sharing.patch))
    used = math.prod(sharing.across)
    threads = dict(
        zip(major_first, unravel(launch.thread % used, [sharing.across[d] for d in major_first]), strict=True)
    )
    within = [
        (loops.get(d, NOWHERE) * across + threads[d]) * patch + offset
        for d, (across, patch, offset) in enumerate(
            zip(sharing.across, sharing.patch, unravel(lane, sharing.patch), strict=True)
        )
    ]
    digits = [start + step for start, step in zip(corner, within, strict=True)]
    bindings = {value: copy.cell(within, wanted(value)) for value, copy in staged.items()}
    moves = [
        Move(copy.cell(within), element(root.value, reindex(digits, box.dims, root.shape), root.part), (), bindings)
        for root, copy in zip(fusion.roots, written, strict=True)
    ]
    guards = (launch.thread < used, *inside(within, box.tile), *inside(digits, box.dims))
    return repeat((*loops.values(), lane), moves, guards)


def _explain(sources: dict[Instruction, Box], sink: Box, sharing: Sharing, passes: int) -> Iterator[str]:
    def runs(box: Box) -> str:
        how = "aligned" if box.alignment == box.lanes else "not aligned, so moved through the vectors that cover it"
        return f"{count(box.runs, 'run')} of {box.length * box.width} bytes, {how}"

    for value, box in sources.items():
        yield f"Of {names([value])}, a tile reads {runs(box)}."
    yield f"It writes {runs(sink)}."
    if any(sink.overlap):
        yield f"Tiles overlap by {list(sink.overlap)}, so that each vector is computed whole by one of them."
    yield (
        f"Between the barriers threads lie {list(sharing.across)} over the tile, on patches of {list(sharing.patch)}: "
        f"a request takes at most {count(passes, 'turn')} over the banks."
    )
