"""The sizes of a CPU's tiles and blocks."""

import math
from collections.abc import Iterable

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.prices import price
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.ops import kind
from xlaviz.indexing.powers import round_down
from xlaviz.ir.hardware import CACHE_LINE

Sizes = tuple[int, ...]

BLOCK_BYTES = 2**17
"""The bytes of each array that one block takes. A block's input and output then fit in a core's L2 cache together."""
TILE_BYTES = 24 * CACHE_LINE
"""The largest tile. It leaves 8 of AVX-512's 32 registers free."""
TILE_OPERATIONS = 400
"""A tile is straight-line code, with each operation once for every register. More than this is slow to compile."""
SCALAR_OPERATIONS = 256
"""The limit on a tile's elements times the operations that are emitted once for each element, not each register."""
SCALAR_TILE = 64
"""A tile of this size is allowed however much scalar code it needs. Its code is then linear in the fusion's size."""
LIBRARY_CALL_PRICE = 20
"""An operation of at least this price is a scalar instruction or a library call, unless it is in `VECTORISED_MATH`."""
VECTORISED_MATH = ("erf", "log")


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


def max_tile_size(fusion: Fusion, scalar_reads: int) -> int:
    """Return the most elements that a tile can have, if each needs `scalar_reads` loads or addresses of its own.

    The limit keeps a tile in registers, and bounds its code, on which LLVM's time is more than linear.
    """
    if may_branch(fusion):
        return SCALAR_TILE
    instructions = fusion.computation.instructions
    registers = max(2, TILE_OPERATIONS // len(instructions))
    most = min(TILE_BYTES, registers * CACHE_LINE) // widest_element(fusion)
    scalar_operations = scalar_reads + sum(map(_is_scalarised, instructions))
    return min(most, max(SCALAR_TILE, SCALAR_OPERATIONS // scalar_operations)) if scalar_operations else most


def _is_scalarised(instruction: Instruction) -> bool:
    """Whether an operation is emitted once for each element. A division by a constant becomes a multiplication."""
    if instruction.opcode in ("divide", "remainder") and instruction.dtype.is_integer:
        divisor = instruction.operands[1]
        return (divisor.operands[0] if divisor.opcode == "broadcast" else divisor).opcode != "constant"
    is_call = price(instruction) >= LIBRARY_CALL_PRICE and instruction.opcode not in VECTORISED_MATH
    return is_call or instruction.opcode == "iota"


def format_sizes(sizes: Iterable[int]) -> str:
    return " x ".join(map(str, sizes))
