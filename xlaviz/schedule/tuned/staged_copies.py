"""The copy of a footprint in shared memory, and the steps that fill it from an input or write it to an output.

The copy keeps each element's address modulo 16 bytes. A run that starts anywhere can therefore be moved as the aligned
vectors that cover it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xlaviz.analysis.fusion import Fusion, Root
from xlaviz.hlo.memory import index_at
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import ZERO, Constraint, maximum, minimum
from xlaviz.indexing.index import Index, cdiv, unravel
from xlaviz.indexing.simplify import simplify
from xlaviz.ir.body import Buffer, Element, Launch, element
from xlaviz.schedule.emitting import output
from xlaviz.schedule.steps import Loop, Move, loop, repeat
from xlaviz.schedule.tuned.footprints import Footprint


class ThreadVector(NamedTuple):
    """The vector that a thread copies in each `iteration` of a loop. Positions are in the array in global memory."""

    iteration: Index
    position: Index
    """The position of its first element."""
    cell: Index
    """The index of its first element in shared memory."""
    run_start: Index
    """The position at which its run starts."""
    row_start: Index
    """The position of index 0 along the axes of the run."""
    guards: tuple[Constraint, ...]


def _distribute(launch: Launch, runs: int, per_run: int) -> tuple[Index, Index, Index, list[Constraint]]:
    """Share `per_run` vectors of each run among a block. Return the loop, a thread's run and vector, and the guards.

    A thread takes the same vector of each of its runs, which needs no division, unless that leaves many threads idle.
    """
    trips, runs_at_once, t = cdiv(runs * per_run, launch.threads), launch.threads // per_run, launch.thread
    if 1 < trips < runs and runs_at_once and cdiv(runs, runs_at_once) <= 1.25 * trips:
        s0 = loop("s0", cdiv(runs, runs_at_once))
        run = s0 * runs_at_once + t // per_run
        return s0, run, t % per_run, [t < runs_at_once * per_run, run < runs]
    s0 = loop("s0", trips)
    number = s0 * launch.threads + t
    run, vector = divmod(number, per_run) if runs > 1 else (Index(ZERO), number)
    return s0, run, vector, [number < runs * per_run]


@dataclass(frozen=True)
class StagedCopy:
    """A footprint in shared memory, for the output tile that starts at `corner`."""

    name: str
    footprint: Footprint
    padding: int
    corner: tuple[Index, ...]

    @cached_property
    def pitches(self) -> tuple[int, ...]:
        return self.footprint.shared_layout(self.padding)[0]

    @cached_property
    def buffer(self) -> Buffer:
        size = self.footprint.shared_layout(self.padding)[1]
        return Buffer(self.name, "shared", Shape.array(self.footprint.array.shape.dtype, [size]))

    @cached_property
    def starts(self) -> tuple[Index, ...]:
        """The footprint's first index along each axis."""
        tiling = self.footprint.tiling
        return tuple(
            tiling.indices(axis).start
            + (Index(ZERO) if tiling.covers(axis) else self.corner[axis.output_dim] * axis.scale)
            for axis in self.footprint.array.axes
        )

    @cached_property
    def origin(self) -> Index:
        """The position of the footprint's first element in its array."""
        array = self.footprint.array
        offsets = (start * axis.stride for axis, start in zip(array.axes, self.starts, strict=True))
        return Index(simplify(sum(offsets, Index(ZERO) + array.base).expr))

    @cached_property
    def row_bounds(self) -> tuple[int, int]:
        """The first and the last valid position, relative to `row_start`."""
        axes = self.footprint.array.axes[: self.footprint.run_axes]
        return sum(axis.valid[0] * axis.stride for axis in axes), sum(axis.valid[-1] * axis.stride for axis in axes)

    def cell(self, in_tile: Sequence[Index], source_index: Sequence[Index] = ()) -> Element:
        """Return the cell for the output at offsets `in_tile`. Along an axis with a halo, `source_index` selects it."""
        cell = self.origin % self.footprint.vector_size
        for axis, start, pitch in zip(self.footprint.array.axes, self.starts, self.pitches, strict=True):
            if axis.halo_dim is not None:
                index = source_index[axis.halo_dim]
            elif self.footprint.tiling.covers(axis):
                index = in_tile[axis.output_dim] * axis.scale
            else:
                index = (self.corner[axis.output_dim] + in_tile[axis.output_dim]) * axis.scale
            cell += (index - start) * pitch
        return self.buffer[cell]

    def load(self, value: Instruction, launch: Launch) -> Iterator[Loop]:
        """Load every aligned vector that overlaps the footprint, and then the array's last, partial vector."""
        footprint, v, (first, last) = self.footprint, self.footprint.vector_size, self.row_bounds
        tail = value.shape.size % v
        tail_start = value.shape.size - tail

        def copy(own: ThreadVector, position: Index, cell: Index, lane: Index, *guards: Constraint) -> Loop:
            overlaps = (
                (position - own.run_start).within(1 - v, footprint.run_length - 1),
                (position - own.row_start).within(first - v + 1, last),
            )
            move = Move(self.buffer[cell + lane], element(value, index_at(value.shape, position + lane)))
            return repeat((own.iteration, lane), [move], (*own.guards, *overlaps, *guards))

        own = self._vectors(launch, footprint.vectors_per_run)
        yield copy(own, own.position, own.cell, loop("s1", v), own.position.within(0, tail_start - 1))
        if tail:
            own = self._vectors(launch, 1)
            nth = Index(maximum(0, minimum(((tail_start - own.position) // v).expr, footprint.vectors_per_run)))
            span = sum((n - 1) * axis.stride for axis, n in zip(footprint.array.axes, footprint.extents, strict=True))
            partial = copy(own, Index(ZERO) + tail_start, own.cell + nth * v, loop("s1", tail))
            yield repeat([], [partial], [self.origin + span >= tail_start])

    def store(self, fusion: Fusion, root: Root, launch: Launch) -> Iterator[Loop]:
        """Store the footprint so that each output element is written by exactly one block."""
        footprint, v, length = self.footprint, self.footprint.vector_size, self.footprint.run_length
        lane = loop("s1", v)

        def copy(own: ThreadVector, at: Index, loops: Sequence[Index], *guards: Constraint) -> Loop:
            move = Move(output(fusion, root, index_at(root.shape, at)), self.buffer[own.cell + at - own.position])
            return repeat((own.iteration, *loops), [move], (*own.guards, *guards))

        def in_row(own: ThreadVector) -> Constraint:
            return (own.position + lane - own.row_start).within(*self.row_bounds)

        def valid_length(own: ThreadVector) -> Index:
            """The end of a row can shorten its last run."""
            return Index(minimum(length, (own.row_start + self.row_bounds[1] + 1 - own.run_start).expr))

        if footprint.overlap:  # A vector belongs to the tile in whose non-overlapping part it starts.
            own = self._vectors(launch, cdiv(length - footprint.overlap, v), skip=v - 1)
            is_owned = own.position - own.run_start < length - footprint.overlap
            yield copy(own, own.position + lane, [lane], is_owned, in_row(own))
        elif not footprint.misalignment and length % v == 0:
            own = self._vectors(launch, footprint.vectors_per_run)
            yield copy(own, own.position + lane, [lane], in_row(own))
        else:  # Store the vectors that lie wholly in a run, and then its head and tail with one thread per element.
            own = self._vectors(launch, length // v, skip=v - 1)
            yield copy(own, own.position + lane, [lane], own.position + v - own.run_start <= valid_length(own))
            own = self._vectors(launch, v, width=1)
            start, offset, valid = own.run_start, own.position - own.run_start, valid_length(own)
            to_tail = (start + valid) // v * v - start // v * v
            head = copy(own, own.position, [], offset >= 0, offset < valid, start % v >= 1)
            tail = copy(own, own.position + to_tail, [], offset + to_tail < valid, to_tail >= start % v)
            yield repeat([], [head, tail], [launch.thread < footprint.runs * v])

    def _vectors(self, launch: Launch, per_run: int, skip: int = 0, width: int | None = None) -> ThreadVector:
        """Distribute `per_run` aligned vectors of each run, from the one that contains the run's element `skip`.

        With a `width`, each thread takes that many elements instead of a vector.
        """
        footprint, array, v = self.footprint, self.footprint.array, self.footprint.vector_size
        s0, run, vector, guards = _distribute(launch, footprint.runs, per_run)
        run_start, row_start, to_shared = self.origin, Index(ZERO) + array.base, Index(ZERO)
        outer = range(footprint.run_axes, len(array.axes))[::-1]
        for n, index in zip(outer, unravel(run, [footprint.extents[n] for n in outer]), strict=True):
            axis, index = array.axes[n], index if footprint.extents[n] > 1 else Index(ZERO)
            run_start += index * axis.stride
            row_start += (self.starts[n] + index) * axis.stride
            to_shared += index * (self.pitches[n] - axis.stride)
            guards.append((self.starts[n] + index).within(axis.valid[0], axis.valid[-1]))
        position = (run_start + skip) // v * v + vector * (width or v)
        cell = position + to_shared - self.origin // v * v
        return ThreadVector(s0, position, cell, run_start, row_start, tuple(guards))
