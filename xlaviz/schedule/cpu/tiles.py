"""Dividing an array into blocks, which the cores share, and blocks into tiles. Remainders are peeled, not masked."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from xlaviz.analysis.fusion import Fusion
from xlaviz.indexing.expr import ZERO
from xlaviz.indexing.index import Index, cdiv, unravel
from xlaviz.ir.body import Launch
from xlaviz.schedule.cpu.sizing import format_sizes
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, IndexIn, grid, reindex, require
from xlaviz.schedule.steps import Loop, Schedule, Step, loop, repeat
from xlaviz.tables import counted

ElementSteps = Callable[[IndexIn], Iterable[Step]]
"""A function that returns the steps for one element."""


class TileRange(NamedTuple):
    """A tile's range along one dimension: its size, its start in the array, and its offset in its block."""

    size: int
    start: Index = Index(ZERO)
    offset: Index = Index(ZERO)


@dataclass(frozen=True, slots=True)
class TiledDim:
    """A dimension divided into tiles, and into blocks of about `block` elements. The last block takes the remainder.

    >>> dim = TiledDim(size=100, tile=8, block=40)
    >>> dim.blocks, dim.tiles_per_block, dim.remainder
    (3, 4, 4)
    """

    size: int
    tile: int
    block: int

    @property
    def remainder(self) -> int:
        return self.size % self.tile

    @property
    def blocks(self) -> int:
        return cdiv(self.size // self.tile, max(1, self.block // self.tile))

    @property
    def tiles_per_block(self) -> int:
        return cdiv(self.size // self.tile, self.blocks)

    @property
    def largest_block(self) -> int:
        """The most elements that any block takes."""
        return self.tiles_per_block * self.tile + self.remainder

    def over_tiles(self, name: str, block: Index, body: Callable[[TileRange], Iterable[Step]]) -> list[Step]:
        """Return a loop over a block's full tiles, followed by a second copy of the body for the remainder."""
        full_tiles, counter = self.size // self.tile, loop(name, self.tiles_per_block)
        number = block * self.tiles_per_block + counter
        tile = TileRange(self.tile, number * self.tile, counter * self.tile)
        steps: list[Step] = [repeat([counter], body(tile), [number < full_tiles])]
        if self.remainder:
            last, start = self.blocks - 1, Index(ZERO) + full_tiles * self.tile
            tile = TileRange(self.remainder, start, start - last * self.tiles_per_block * self.tile)
            steps.append(repeat([], body(tile), [block.equals(last)]))
        return steps


def vector_loop(
    name: str, tile: Sequence[TileRange], body: Callable[[list[Index], Sequence[Index]], Iterable[Step]]
) -> Loop:
    """Return the loop over a tile, which runs as one vector. `body` gets an element's index in the array and tile."""
    sizes = [extent.size for extent in tile]
    lane = loop(name, math.prod(sizes))
    in_tile = unravel(lane, sizes)
    return repeat([lane], body([extent.start + i for extent, i in zip(tile, in_tile, strict=True)], in_tile))


def launch_blocks(dims: Sequence[TiledDim], device: Device) -> tuple[Launch, tuple[Index, ...]]:
    """Return the launch for some tiled dimensions, and a block's index along each of them."""
    require(device.traits.has_vector_registers, f"it is an emitter for a CPU, and {device.name} is a GPU")
    counts, tile = [dim.blocks for dim in dims], [dim.tile for dim in dims]
    blocks, limit = math.prod(counts), device.max_vector
    require(math.prod(tile) <= limit, f"a tile of {format_sizes(tile)} has more than {limit} elements")
    require(blocks <= device.grid_limit, f"it would need {blocks} blocks, and the limit is {device.grid_limit}")
    launch = Launch(1, grid(blocks, device))
    return launch, unravel(launch.block, counts)


def tiled_schedule(
    emitter: str,
    fusion: Fusion,
    device: Device,
    dims: Iterable[TiledDim],
    body: ElementSteps,
    why: Explanation,
    order: Sequence[int] | None = None,
) -> Schedule:
    """Return the schedule that runs `body` once for each element of an array with these tiled dimensions.

    The loops over blocks and tiles are nested in `order`, outermost first. The default is row-major.
    """
    dims = list(dims)
    order, sizes, tile = order or range(len(dims)), [dim.size for dim in dims], [dim.tile for dim in dims]
    launch, block = launch_blocks([dims[d] for d in order], device)

    def nest(outer: tuple[TileRange, ...]) -> list[Step]:
        if (depth := len(outer)) < len(dims):
            return dims[order[depth]].over_tiles(f"s{depth}", block[depth], lambda extent: nest((*outer, extent)))
        ranges = [outer[order.index(d)] for d in range(depth)]
        return [vector_loop(f"s{depth}", ranges, lambda index, _: body(partial(reindex, index, sizes)))]

    blocks, tiles = counted(launch.blocks, "block"), format_sizes(dim.tiles_per_block for dim in dims)
    why.append(f"The {format_sizes(sizes)} elements are divided into {blocks} for the cores to share.")
    why.append(f"A block has up to {tiles} tiles of {format_sizes(tile)}.")
    if remainders := [f"the last {dim.remainder} of {dim.size}" for dim in dims if dim.remainder]:
        why.append(f"Remainders are peeled into smaller tiles, so no lane needs a guard: {' and '.join(remainders)}.")
    return Schedule(fusion.computation, device, launch, tuple(nest(())), emitter, math.prod(tile), tuple(why))
