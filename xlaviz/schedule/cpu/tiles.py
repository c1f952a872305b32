"""Cutting an array into blocks, which cores share out, and blocks into tiles, with the remainders peeled."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlaviz.analysis.fusion import Fusion
from xlaviz.hlo.ops import kind
from xlaviz.indexing.expr import ZERO
from xlaviz.indexing.index import Index, cdiv, unravel
from xlaviz.indexing.powers import round_down
from xlaviz.schedule.device import CACHE_LINE, Device
from xlaviz.schedule.emitting import Why, grid, reindex, require, store
from xlaviz.schedule.steps import Launch, Loop, Schedule, Step, loop, repeat

Sizes = tuple[int, ...]
Write = Callable[[Sequence[Index]], Iterable[Step]]
"""Gives the steps for the element at some digits."""

ORIGIN = Index(ZERO)
BLOCK_BYTES = 2**17
"""Of one array. A block's input and output then fit in a core's own cache together."""
TILE_BYTES = 24 * CACHE_LINE
"""What AVX-512's 32 registers hold, with some to spare."""
TILE_OPERATIONS = 400
"""A tile's code is straight, with every operation once for each register. Past this, compiling takes too long."""
BRANCHING_TILE = 64


class Piece(NamedTuple):
    """Where a tile lies along one dimension: in the array, and from the start of its block."""

    size: int
    start: Index = ORIGIN
    offset: Index = ORIGIN


class CpuWhy(Why):
    rule = "The rule"


@dataclass(frozen=True, slots=True)
class Cut:
    """A dimension in tiles, of which a block takes about `span` elements. The last block also takes what is left.

    >>> cut = Cut(size=100, tile=8, span=40)
    >>> cut.blocks, cut.tiles, cut.size % cut.tile
    (3, 4, 4)
    """

    size: int
    tile: int
    span: int

    @property
    def blocks(self) -> int:
        return cdiv(self.size // self.tile, max(1, self.span // self.tile))

    @property
    def tiles(self) -> int:
        """The whole tiles in a block."""
        return cdiv(self.size // self.tile, self.blocks)

    @property
    def room(self) -> int:
        """The most elements that a block takes."""
        return self.tiles * self.tile + self.size % self.tile

    def steps(self, name: str, block: Index, inner: Callable[[Piece], Iterable[Step]]) -> list[Step]:
        """Return a loop over a block's whole tiles and, after it, the smaller tile that remains."""
        (whole, left), counter = divmod(self.size, self.tile), loop(name, self.tiles)
        number = block * self.tiles + counter
        piece = Piece(self.tile, number * self.tile, counter * self.tile)
        steps: list[Step] = [repeat([counter], inner(piece), [number < whole])]
        if left:
            last = self.blocks - 1
            piece = Piece(left, ORIGIN + whole * self.tile, ORIGIN + (whole - last * self.tiles) * self.tile)
            steps.append(repeat([], inner(piece), [block.equals(last)]))
        return steps


def vector(name: str, pieces: Sequence[Piece], write: Write) -> Loop:
    """Return the loop over all the elements of a tile, which runs as one vector. `write` is given their digits."""
    sizes = [piece.size for piece in pieces]
    lane = loop(name, math.prod(sizes))
    return repeat([lane], write(unravel(lane, sizes)))


def placed(pieces: Sequence[Piece], digits: Sequence[Index]) -> list[Index]:
    """Return the index in the array of an element of a tile."""
    return [piece.start + digit for piece, digit in zip(pieces, digits, strict=True)]


def launch_of(cuts: Sequence[Cut], device: Device) -> tuple[Launch, tuple[Index, ...]]:
    """Return a launch with a block for each combination of the cuts' blocks, and a block's place along each."""
    require(device.traits.has_vector_registers, f"it writes for a CPU, and {device.name} is a GPU")
    counts = [cut.blocks for cut in cuts]
    require(math.prod(counts) <= device.grid_limit, f"{math.prod(counts)} blocks are over {device.grid_limit}")
    launch = Launch(1, grid(math.prod(counts), device))
    return launch, unravel(launch.block, counts)


def tiled(
    emitter: str,
    fusion: Fusion,
    device: Device,
    cuts: Iterable[Cut],
    write: Write,
    why: Why,
    order: Sequence[int] | None = None,
) -> Schedule:
    """Return the schedule that takes the steps of `write` once for each element of an array that is cut so.

    Blocks and tiles follow each other in row-major order, or else with the dimensions of `order` outermost first.
    """
    cuts = list(cuts)
    order, dims, tile = order or range(len(cuts)), [cut.size for cut in cuts], [cut.tile for cut in cuts]
    lanes = math.prod(tile)
    require(lanes <= device.max_vector, f"a tile of {spelt(tile)} has over {device.max_vector} elements")
    launch, corner = launch_of([cuts[d] for d in order], device)

    def nest(outer: tuple[Piece, ...]) -> list[Step]:
        if (depth := len(outer)) < len(cuts):
            return cuts[order[depth]].steps(f"s{depth}", corner[depth], lambda piece: nest((*outer, piece)))
        pieces = [outer[order.index(d)] for d in range(depth)]
        return [vector(f"s{depth}", pieces, lambda digits: write(placed(pieces, digits)))]

    why.append(
        f"Blocks = {launch.blocks}, for the cores to share: each takes up to {spelt(cut.tiles for cut in cuts)} "
        f"tiles of {spelt(tile)}, out of {spelt(dims)} elements."
    )
    if left := [f"{cut.size % cut.tile} of {cut.size}" for cut in cuts if cut.size % cut.tile]:
        why.append(f"Peeled into smaller tiles, so that no lane needs a guard: the last {' and the last '.join(left)}.")
    return Schedule(fusion.computation, device, launch, tuple(nest(())), emitter, lanes, tuple(why))


def block_size(fusion: Fusion, dims: Sizes) -> int:
    """Return how many elements a block should take: all of a tiny array, and about an eighth of a small one."""
    most, size = BLOCK_BYTES // widest(fusion), math.prod(dims)
    return most if 2 * size <= most else min(most, max(most // 8, round_down(size // 8)))


def stores(fusion: Fusion, dims: Sizes) -> Write:
    """Return what computes and stores the roots that have as many elements as `dims`, in the order of their memory."""
    roots = [root for root in fusion.roots if root.shape.size == math.prod(dims)]
    return lambda digits: [store(fusion, root, reindex(digits, dims, root.shape)) for root in roots]


def run_of(dims: Sizes, length: int, order: Iterable[int] | None = None) -> Sizes:
    """Return a box of about `length` elements: whole dimensions from the first in `order`, then a power of two.

    The order is from minor to major unless it is given.

    >>> run_of((100, 100, 3), 64), run_of((100, 100, 3), 16, order=(1, 0, 2))
    ((1, 16, 3), (1, 16, 1))
    """
    box, taken = [1] * len(dims), 1
    for d in reversed(range(len(dims))) if order is None else order:
        part = 1 << max(0, round(math.log2(length / taken)))
        box[d] = dims[d] if 2 * dims[d] < 3 * part else part
        taken *= box[d]
        if box[d] < dims[d]:
            break
    return tuple(box)


def widest(fusion: Fusion) -> int:
    """Return the bytes of the widest element in any array of a fusion."""
    leaves = [leaf for value in fusion.computation.instructions for leaf in value.shape.leaves]
    return max(leaf.dtype.bytes for leaf in [leaf for leaf in leaves if leaf.size > 1] or leaves)


def line_lanes(fusion: Fusion) -> int:
    """Return how many of a fusion's widest elements fill a cache line."""
    return CACHE_LINE // widest(fusion)


def may_branch(fusion: Fusion) -> bool:
    """Whether neighbouring elements may take different branches, as at the edge of a pad. Those go one by one."""
    return any(kind(i) == "choice" or "window" in i.attributes for i in fusion.computation.instructions)


def most_lanes(fusion: Fusion) -> int:
    """Return the size of the largest tile that is worth making."""
    if may_branch(fusion):
        return BRANCHING_TILE
    registers = max(2, TILE_OPERATIONS // len(fusion.computation.instructions))
    return min(TILE_BYTES, registers * CACHE_LINE) // widest(fusion)


def spelt(sizes: Iterable[int]) -> str:
    return " x ".join(map(str, sizes))
