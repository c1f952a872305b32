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
from xlaviz.schedule.tuned.boxes import Box, choose_boxes
from xlaviz.schedule.tuned.lanes import Sharing, share
from xlaviz.schedule.tuned.sizing import TunedWhy, require_plain
from xlaviz.schedule.tuned.strides import Strided, Walk, walk
from xlaviz.schedule.xla.common import count, grid, names, output, reindex, require

MAX_BUFFERS = 8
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
    boxes = choose_boxes([*arrays.values(), *results], found.dims, room * 7 // 8)
    sources, cut, taken = dict(zip(arrays, boxes, strict=False)), boxes[0].cut, sum(box.bytes for box in boxes)
    for value, box in sources.items():
        require(box.length * box.width >= SECTOR or not found.is_large(value), f"%{value.name} has no long runs")
    enough = 512 if taken * device.threads_per_core > 256 * device.shared_per_core * 1.5 else 256
    threads = why.choose("Threads per block", threads, enough, "the blocks that fit on a core then keep it busy")
    launch = Launch(threads, grid(math.prod(cut.counts), device))
    places = zip(unravel(launch.block, cut.counts), cut.advance, cut.overlap, strict=True)
    corner = tuple(place * advance - overlap for place, advance, overlap in places)
    sharing, passes = share(boxes, threads, device.warp, max(0, room - taken))
    labels = [*(f"shared_{value.name}" for value in sources), *(f"shared_out{r.number}" for r in fusion.roots)]
    copies = [_Copy(*parts, corner) for parts in zip(labels, boxes, sharing.pads, strict=True)]
    staged, written = dict(zip(sources, copies, strict=False)), copies[len(sources) :]

    loads = [step for value, copy in staged.items() for step in copy.load(value, launch)]
    stores = [copy.store(fusion, number, launch) for number, copy in enumerate(written)]
    steps = (*loads, *[Barrier()] * bool(loads), _compute(fusion, staged, written, sharing, launch), Barrier(), *stores)
    why.append(
        f"Blocks = {launch.blocks}: the output's digits {list(found.dims)} are cut into tiles of {list(cut.tile)}."
    )
    why += _explain(sources, boxes[-1], sharing, passes)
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
    blocks = 3 if device.shared_per_core > 2 * device.shared_per_block else 2
    room = device.shared_per_core // blocks - 1024
    if whole < 4 * device.cores * room:
        return max(4096, whole // (4 * device.cores)), f"each core of {device.name} should get several tiles"
    return room, f"a core of {device.name} holds at least {blocks} such blocks"


class _Slot(NamedTuple):
    """The vector of a box that a thread copies: in which turn, where it lies, and where its run does."""

    turn: Index
    vector: Index
    """The position of its first element."""
    shift: Index
    """What to add to a position to get its cell."""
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
        return self.box.pitches(self.pad)[0]

    @cached_property
    def buffer(self) -> Buffer:
        return Buffer(self.name, "shared", Shape.array(self.box.array.shape.dtype, [self.box.pitches(self.pad)[1]]))

    @cached_property
    def firsts(self) -> tuple[Index, ...]:
        """The first step along each axis."""
        return tuple(
            self.box.cut.steps(axis).start
            + (NOWHERE if self.box.cut.is_whole(axis) else self.corner[axis.digit] * axis.scale)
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
            if self.box.cut.is_whole(axis):
                own = within[axis.digit] * axis.scale
            at += ((own if axis.dimension is None else asked[axis.dimension]) - first) * pitch
        return self.buffer[at]

    def slot(self, launch: Launch, window: int, skip: int = 0) -> _Slot:
        """Share out `window` vectors of each run, from the one that holds the run's element number `skip`."""
        box, v = self.box, self.box.lanes
        s0 = loop("s0", cdiv(box.runs * window, launch.threads))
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
        return _Slot(s0, first, shift - self.origin // v * v, row, start, tuple(guards))

    @cached_property
    def ends(self) -> tuple[int, int]:
        """The first and the last element of a row that exist, counted from step 0 along the axes in the run."""
        axes = self.box.array.axes[: self.box.merged]
        return sum(axis.valid[0] * axis.stride for axis in axes), sum(axis.valid[-1] * axis.stride for axis in axes)

    def load(self, value: Instruction, launch: Launch) -> Iterator[Loop]:
        """Fetch each vector that has an element of the box, and then what the array has after its last whole vector."""
        box, (first, last) = self.box, self.ends
        tail = value.shape.size % box.lanes
        end = value.shape.size - tail

        def fetch(slot: _Slot, vector: Index, lane: Index, *guards: Constraint) -> Loop:
            needed = (
                (vector - slot.start).within(1 - box.lanes, box.length - 1),
                (vector - slot.row).within(first - box.lanes + 1, last),
            )
            move = Move(self.buffer[vector + lane + slot.shift], element(value, index_at(value.shape, vector + lane)))
            return repeat((slot.turn, lane), [move], (*slot.guards, *needed, *guards))

        slot = self.slot(launch, box.window)
        yield fetch(slot, slot.vector, loop("s1", box.lanes), slot.vector.within(0, end - 1))
        if tail:
            yield fetch(self.slot(launch, 1), NOWHERE + end, loop("s1", tail))

    def store(self, fusion: Fusion, number: int, launch: Launch) -> Loop:
        """Where tiles overlap, store the vectors that start in this one's share. Else a run's ends are cut to fit."""
        box, root, lane = self.box, fusion.roots[number], loop("s1", self.box.lanes)
        top = box.array.axes[box.merged - 1]
        if own := box.cut.overlap[top.digit] and box.length - box.cut.overlap[top.digit] * top.stride:
            slot = self.slot(launch, cdiv(own, box.lanes), skip=box.lanes - 1)
            mine = slot.vector - slot.start < own
        else:
            slot = self.slot(launch, box.window)
            mine = (slot.vector + lane - slot.start).within(0, box.length - 1)
        at = slot.vector + lane
        move = Move(output(fusion, root, index_at(root.shape, at)), self.buffer[at + slot.shift])
        return repeat((slot.turn, lane), [move], (*slot.guards, mine, (at - slot.row).within(*self.ends)))


def _compute(
    fusion: Fusion, staged: dict[Instruction, _Copy], written: Sequence[_Copy], sharing: Sharing, launch: Launch
) -> Loop:
    """Compute each element of the tile, from shared memory into shared memory."""
    box, corner = written[0].box, written[0].corner
    trips, major_first = sharing.trips(box.cut.tile), sharing.order[::-1]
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
        Move(copy.cell(within), element(root.value, reindex(digits, box.cut.dims, root.shape), root.part), (), bindings)
        for root, copy in zip(fusion.roots, written, strict=True)
    ]
    guards = (launch.thread < used, *inside(within, box.cut.tile), *inside(digits, box.cut.dims))
    return repeat((*loops.values(), lane), moves, guards)


def _explain(sources: dict[Instruction, Box], sink: Box, sharing: Sharing, passes: int) -> Iterator[str]:
    def runs(box: Box) -> str:
        how = "aligned" if box.alignment == box.lanes else "not aligned, so moved through the vectors that cover it"
        return f"{count(box.runs, 'run')} of {box.length * box.width} bytes, {how}"

    for value, box in sources.items():
        yield f"Of {names([value])}, a tile reads {runs(box)}."
    yield f"It writes {runs(sink)}."
    if any(sink.cut.overlap):
        yield f"Tiles overlap by {list(sink.cut.overlap)}, so that each vector is computed whole by one of them."
    yield (
        f"Between the barriers threads lie {list(sharing.across)} over the tile, on patches of {list(sharing.patch)}: "
        f"a request takes at most {count(passes, 'turn')} over the banks."
    )
