"""The footprint of an output tile in each array, as contiguous runs of memory, and the search for a good tile."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from xlaviz.indexing.index import cdiv
from xlaviz.ir.hardware import ALIGNMENT, SECTOR
from xlaviz.schedule.strides import SMALL_RATIO, StridedArray, StridedAxis

Extents = tuple[int, ...]
"""A number for each output dimension."""


class OutputTiling(NamedTuple):
    """The output dimensions, divided into tiles.

    Neighbouring tiles have `overlap` coordinates in common, and the first tile starts at `-overlap`.
    """

    dims: Extents
    tile: Extents
    overlap: Extents

    @property
    def step(self) -> Extents:
        return tuple(t - o for t, o in zip(self.tile, self.overlap, strict=True))

    @property
    def counts(self) -> Extents:
        return tuple(cdiv(n + o, t - o) for n, t, o in zip(*self, strict=True))

    def covers(self, axis: StridedAxis) -> bool:
        """Whether one tile covers an axis, so that all tiles read the same indices along it."""
        return not axis.scale or self.tile[axis.output_dim] == self.dims[axis.output_dim]

    def indices(self, axis: StridedAxis) -> range:
        """Return the indices along an axis that a tile at the origin reads. If it covers the axis, only valid ones."""
        last = axis.scale * (self.tile[axis.output_dim] - 1)
        start, stop = axis.offsets.start + min(0, last), axis.offsets.stop + max(0, last)
        if self.covers(axis):
            start, stop = max(start, axis.valid.start), min(stop, axis.valid.stop)
        return range(start, max(stop, start + 1))


class Footprint(NamedTuple):
    """The part of an array that one tile accesses: `extents` indices along each axis.

    The first `run_axes` axes are contiguous in memory, and form a *run* of `run_length` elements. There is one run for
    each index along the other axes. In every tile, every run starts at a multiple of `alignment` elements, which
    divides the vector size.
    """

    array: StridedArray
    tiling: OutputTiling
    extents: tuple[int, ...]
    run_axes: int
    run_length: int
    alignment: int

    @staticmethod
    def of(array: StridedArray, tiling: OutputTiling) -> Footprint:
        """A gap of less than a sector is fetched anyway, so it does not end a run that is read."""
        width, gap = array.shape.dtype.bytes, 1 if array.is_written else SECTOR
        extents, run_axes, length, runs, first, alignment = [], 0, 1, 1, array.base, ALIGNMENT // width
        for n, axis in enumerate(array.axes):
            indices = tiling.indices(axis)
            extents.append(len(indices))
            first += axis.stride * indices.start
            if not tiling.covers(axis):
                step = math.gcd(tiling.tile[axis.output_dim], tiling.overlap[axis.output_dim])
                alignment = math.gcd(alignment, axis.stride * axis.scale * step)
            if runs == 1 and (axis.stride - length) * width < gap:
                run_axes, length = n + 1, length + (len(indices) - 1) * axis.stride
            elif len(indices) > 1:
                runs, alignment = runs * len(indices), math.gcd(alignment, axis.stride)
        return Footprint(array, tiling, tuple(extents), run_axes, length, math.gcd(alignment, first))

    @property
    def element_bytes(self) -> int:
        return self.array.shape.dtype.bytes

    @property
    def vector_size(self) -> int:
        return ALIGNMENT // self.element_bytes

    @property
    def runs(self) -> int:
        return math.prod(self.extents[self.run_axes :])

    @property
    def misalignment(self) -> int:
        """The most elements by which a run can start after a vector boundary."""
        return self.vector_size - self.alignment

    @property
    def overlap(self) -> int:
        """The number of elements in a run of the output that the next tile also computes."""
        outermost = self.array.axes[self.run_axes - 1]
        return self.tiling.overlap[outermost.output_dim] * outermost.stride

    @property
    def vectors_per_run(self) -> int:
        """The number of aligned vectors that cover a run, wherever it starts."""
        return cdiv(self.run_length + self.misalignment, self.vector_size)

    @property
    def shared_bytes(self) -> int:
        """An upper bound on its size in shared memory, where adjusting the pitch can add a vector to each run."""
        return self.runs * ((self.run_length + self.misalignment) * self.element_bytes + ALIGNMENT)

    @property
    def traffic(self) -> float:
        """The bytes of the sectors that it requests. Each unaligned end of a written run costs one more sector.

        A small array comes from the cache, so its bytes count less.
        """
        if self.array.is_written:
            ends = 2 * SECTOR if self.misalignment and not self.overlap else 0
            per_run = (self.run_length - self.overlap) * self.element_bytes + ends
        else:
            per_run = (self.run_length + self.misalignment) * self.element_bytes
        total = self.runs * (per_run + SECTOR // 2)
        return total / SMALL_RATIO if self.array.shape.size * SMALL_RATIO < math.prod(self.tiling.dims) else total

    def shared_layout(self, padding: int) -> tuple[tuple[int, ...], int]:
        """Return each axis's pitch in shared memory, with `padding` vectors after each run, and the total elements.

        A pitch equals the array's stride modulo the vector size, so a vector is aligned in both memories or in neither.
        """
        pitches = [axis.stride for axis in self.array.axes[: self.run_axes]]
        v, size = self.vector_size, self.run_length
        for axis, extent in zip(self.array.axes[self.run_axes :], self.extents[self.run_axes :], strict=True):
            least = size + self.misalignment + padding * v
            pitches.append(least + (axis.stride - least) % v if extent > 1 else 0)
            size, padding = size + (extent - 1) * pitches[-1], padding if extent == 1 else 0
        return tuple(pitches), cdiv(size + self.misalignment, v) * v


class TileChoice(NamedTuple):
    cost: float
    """The bytes requested for each output element."""
    tiling: OutputTiling
    footprints: list[Footprint]


def choose_footprints(arrays: Sequence[StridedArray], dims: Extents, max_bytes: int) -> list[Footprint]:
    """Grow a tile from one element up to `max_bytes`: contiguously, or along whichever dimension saves most traffic."""
    evaluate = cache(partial(_evaluate, arrays, dims))

    def doubled(choices: int) -> TileChoice:
        """Repeatedly double the best of so many of the most minor dimensions. With one, the tile is contiguous."""
        best = evaluate((1,) * len(dims))
        while True:
            larger = map(evaluate, islice(_enlarged(best.tiling), choices))
            fitting = [choice for choice in larger if sum(f.shared_bytes for f in choice.footprints) <= max_bytes]
            if not fitting:
                return best
            best = min(fitting, key=attrgetter("cost"))

    return min(doubled(1), doubled(len(dims)), key=attrgetter("cost")).footprints


def _enlarged(tiling: OutputTiling) -> Iterator[Extents]:
    """Yield the tiles that are larger along one dimension, the most minor first."""
    dims, tile, _ = tiling
    for d in (d for d in reversed(range(len(dims))) if tile[d] < dims[d]):
        yield *tile[:d], _next_extent(tile[d], dims[d]), *tile[d + 1 :]


def _next_extent(extent: int, size: int) -> int:
    """Return a tile's next extent: an even share of a short dimension, or a multiple of 32 of a long one."""
    larger = 2 * extent
    if size < 64:
        return max(cdiv(size, max(1, round(size / larger))), cdiv(size, cdiv(size, extent) - 1))
    return min(size, larger if larger < 32 else cdiv(larger, 32) * 32)


def _evaluate(arrays: Sequence[StridedArray], dims: Extents, tile: Extents) -> TileChoice:
    """Return the cheaper of two tilings: with and without an overlap.

    With an overlap, every output vector lies wholly in some tile. Without, unaligned runs end in scalar stores.
    """
    plain = _with_cost(arrays, OutputTiling(dims, tile, (0,) * len(dims)))
    output = max((f for f in plain.footprints if f.array.is_written), key=attrgetter("vector_size"))
    axis = output.array.axes[output.run_axes - 1]
    d, overlap = axis.output_dim, cdiv(output.vector_size, axis.stride)
    if not (output.misalignment and 2 * overlap <= tile[d] < dims[d]):
        return plain
    overlapping = OutputTiling(dims, tile, tuple(overlap * (k == d) for k in range(len(dims))))
    return min(plain, _with_cost(arrays, overlapping), key=attrgetter("cost"))


def _with_cost(arrays: Sequence[StridedArray], tiling: OutputTiling) -> TileChoice:
    """A partial tile at the edge moves no extra bytes but leaves threads idle, so its empty part has a small cost."""
    footprints, outputs = [Footprint.of(array, tiling) for array in arrays], math.prod(tiling.step)
    coverage = outputs * math.prod(tiling.counts) / math.prod(tiling.dims)
    return TileChoice(sum(f.traffic for f in footprints) / outputs * coverage**0.15, tiling, footprints)
