"""The part of an array that one tile of the output needs, as runs of memory, and the choice of that tile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from xlaviz.indexing.index import cdiv
from xlaviz.schedule.hardware import SECTOR
from xlaviz.schedule.tuned.strides import Axis, Strided
from xlaviz.schedule.validate import ALIGNMENT

Tile = tuple[int, ...]
"""A number of values for each digit of the output."""


@dataclass(frozen=True)
class Box:
    """The first `merged` axes lie together in memory, as one run. Each step along the others starts another."""

    array: Strided
    dims: Tile
    tile: Tile
    overlap: Tile = ()
    """How many values of each digit a tile has in common with the next. The first then starts so far before 0."""

    def overlapping(self, overlap: Tile) -> Box:
        return Box(self.array, self.dims, self.tile, overlap)

    @cached_property
    def width(self) -> int:
        return self.array.shape.dtype.bytes

    @cached_property
    def lanes(self) -> int:
        return ALIGNMENT // self.width

    def is_whole(self, axis: Axis) -> bool:
        """Whether every tile reads the same steps along an axis."""
        return not axis.scale or self.tile[axis.digit] >= self.dims[axis.digit]

    def steps(self, axis: Axis) -> range:
        """Return the steps along an axis that the tile at 0 reads, in a whole axis without those that do not exist."""
        reach = axis.scale * (self.tile[axis.digit] - 1)
        start, stop = axis.offsets.start + min(0, reach), axis.offsets.stop + max(0, reach)
        if self.is_whole(axis):
            return range(max(start, axis.valid.start), min(stop, axis.valid.stop))
        return range(start, stop)

    @cached_property
    def extents(self) -> tuple[int, ...]:
        return tuple(max(1, len(self.steps(axis))) for axis in self.array.axes)

    @cached_property
    def _run(self) -> tuple[int, int]:
        """A gap under a sector is fetched anyway, so it does not end a run that is read."""
        merged, length, gap = 0, 1, 1 if self.array.is_written else SECTOR
        for axis, extent in zip(self.array.axes, self.extents, strict=True):
            if extent > 1 and (axis.stride - length) * self.width >= gap:
                break
            merged, length = merged + 1, length + (extent - 1) * axis.stride
        while merged and self.extents[merged - 1] == 1 and self.array.axes[merged - 1].stride > 1:
            merged -= 1
        return merged, length

    @property
    def merged(self) -> int:
        return self._run[0]

    @property
    def length(self) -> int:
        """The elements from the start of a run to its end."""
        return self._run[1]

    @cached_property
    def runs(self) -> int:
        return math.prod(self.extents[self.merged :])

    @cached_property
    def alignment(self) -> int:
        """The largest number of elements, up to a vector, at a multiple of which every run of every tile starts."""
        axes = self.array.axes
        first = self.array.base + sum(axis.stride * self.steps(axis).start for axis in axes)
        moves = [self.tile, *filter(None, [self.overlap])]
        tiles = (axis.stride * axis.scale * m[axis.digit] for axis in axes if not self.is_whole(axis) for m in moves)
        rows = (axis.stride for axis, extent in list(zip(axes, self.extents, strict=True))[self.merged :] if extent > 1)
        return math.gcd(self.lanes, first, *tiles, *rows)

    @cached_property
    def window(self) -> int:
        """The aligned vectors that cover a run, wherever it starts."""
        return cdiv(self.length + self.lanes - self.alignment, self.lanes)

    @property
    def bytes(self) -> int:
        """About what it takes in shared memory."""
        return self.runs * (self.window + (self.runs > 1)) * ALIGNMENT

    @property
    def cost(self) -> float:
        """The bytes that it moves, with a charge for each run that stands for the sectors cut at its ends."""
        return self.runs * (self.length * self.width + (SECTOR if self.alignment == self.lanes else 2 * SECTOR))


def choose_tile(arrays: Sequence[Strided], dims: Tile, room: int) -> Tile:
    """Grow a tile from one element, always along the digit that saves most, while its boxes fit in `room` bytes.

    The last array is the output. When nothing doubles any more, a digit may still grow by half.
    """
    tile = (1,) * len(dims)
    for factor in (2, 1.5):
        while True:
            options = []
            for d in reversed(range(len(dims))):
                larger = (*tile[:d], _grown(tile[d], dims[d], factor), *tile[d + 1 :])
                boxes = [Box(array, dims, larger) for array in arrays]
                if larger != tile and sum(box.bytes for box in boxes) <= room:
                    options.append((sum(box.cost for box in boxes) * _share(dims, larger), larger))
            if not options:
                break
            tile = min(options, key=lambda option: option[0])[1]
            if factor < 2:
                break
    return tile


def _share(dims: Tile, tile: Tile) -> float:
    """Return one over a tile's elements. A last tile that is not full counts in part, for its idle threads."""
    return math.prod((cdiv(n, t) * t / n) ** 0.1 / t for n, t in zip(dims, tile, strict=True))


def _grown(size: int, whole: int, factor: float) -> int:
    """Return the next size of a tile. Of a short digit it takes even parts."""
    size = math.ceil(size * factor)
    if size >= whole:
        return whole
    return cdiv(whole, max(1, round(whole / size))) if whole < 64 and whole % size else size
