"""The sizes of a CPU's tiles and blocks."""

import math
from collections.abc import Iterable

from xlaviz.analysis.fusion import Fusion
from xlaviz.hlo.ops import kind
from xlaviz.indexing.powers import round_down
from xlaviz.schedule.device import CACHE_LINE

Sizes = tuple[int, ...]

BLOCK_BYTES = 2**17
"""The bytes of each array that one block takes. A block's input and output then fit in a core's L2 cache together."""
TILE_BYTES = 24 * CACHE_LINE
"""The largest tile. It leaves 8 of AVX-512's 32 registers free."""
TILE_OPERATIONS = 400
"""A tile is straight-line code, with each operation once for every register. More than this is slow to compile."""
BRANCHING_TILE = 64
"""The largest tile if its elements may take different branches, and so need code of their own."""


def block_size(fusion: Fusion, dims: Sizes) -> int:
    """Return how many elements a block should take: all of a tiny array, and about an eighth of a small one."""
    most, size = BLOCK_BYTES // widest_element(fusion), math.prod(dims)
    return most if 2 * size <= most else min(most, max(most // 8, round_down(size // 8)))


def contiguous_tile(dims: Sizes, length: int, order: Iterable[int] | None = None) -> Sizes:
    """Return a tile of about `length` elements that is contiguous if `order` lists the dimensions from minor to major.

    The tile covers whole dimensions, and then a power of two of the next. The default order is row-major.

    >>> contiguous_tile((100, 100, 3), 64), contiguous_tile((100, 100, 3), 16, order=(1, 0, 2))
    ((1, 16, 3), (1, 16, 1))
    """
    tile = [1] * len(dims)
    for d in reversed(range(len(dims))) if order is None else order:
        wanted = 1 << max(0, round(math.log2(length / math.prod(tile))))
        tile[d] = dims[d] if 2 * dims[d] < 3 * wanted else wanted
        if tile[d] < dims[d]:
            break
    return tuple(tile)


def widest_element(fusion: Fusion) -> int:
    """Return the bytes of the widest element in any array of a fusion."""
    leaves = [leaf for value in fusion.computation.instructions for leaf in value.shape.leaves]
    return max(leaf.dtype.bytes for leaf in [leaf for leaf in leaves if leaf.size > 1] or leaves)


def elements_per_line(fusion: Fusion) -> int:
    """Return how many of a fusion's widest elements fill a cache line."""
    return CACHE_LINE // widest_element(fusion)


def may_branch(fusion: Fusion) -> bool:
    """Whether neighbouring elements may take different branches, as at the edge of a pad."""
    return any(kind(i) == "choice" or "window" in i.attributes for i in fusion.computation.instructions)


def max_tile_size(fusion: Fusion) -> int:
    """Return the number of elements in the largest tile that is worth making."""
    if may_branch(fusion):
        return BRANCHING_TILE
    registers = max(2, TILE_OPERATIONS // len(fusion.computation.instructions))
    return min(TILE_BYTES, registers * CACHE_LINE) // widest_element(fusion)


def format_sizes(sizes: Iterable[int]) -> str:
    return " x ".join(map(str, sizes))
