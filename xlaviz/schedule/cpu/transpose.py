"""XLA's CPU transpose: 8 by 8 tiles over the input's and the output's minor dimension, or 1 by 8 if they coincide."""

from functools import partial

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.transposes import keeps_positions, transposition
from xlaviz.schedule.cpu.sizing import Sizes, block_size, contiguous_tile, format_sizes
from xlaviz.schedule.cpu.tiles import TiledDim, tiled_schedule
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, Refusal, require, store_roots
from xlaviz.schedule.steps import Schedule

EDGE = 8
"""Eight floats fill an AVX2 register."""
PLAIN = ("parameter", "transpose", "copy", "bitcast", "reshape")


def emit_cpu_transpose(fusion: Fusion, device: Device, *, tile: int | tuple[int, int] | None = None) -> Schedule:
    """`tile` gives the extents along the input's minor dimension and along the output's, or one number for both.

    If the minor dimension is not transposed, the first extent is along the dimension before it, and n means 1 by n.
    """
    dims, input_minor = _plain_transpose(fusion)
    minor, why = len(dims) - 1, Explanation()
    if stays := input_minor == minor:
        input_minor, reason = minor - 1, "the minor dimension is not transposed, so rows are only copied"
    else:
        reason = "vectors are loaded along the input's rows, transposed in registers, and stored along the output's"
    default, extents = (n if isinstance(n, tuple) else (1 if stays else n, n) for n in (EDGE, tile or EDGE))
    why.choose("The tile", format_sizes(extents), format_sizes(default), reason)
    sizes = [1] * len(dims)
    sizes[input_minor], sizes[minor] = min(extents[0], dims[input_minor]), min(extents[1], dims[minor])
    tiled = map(TiledDim, dims, sizes, contiguous_tile(dims, block_size(fusion, dims)))
    return tiled_schedule("cpu_transpose", fusion, device, tiled, partial(store_roots, fusion, fusion.sizes[0]), why)


def _plain_transpose(fusion: Fusion) -> tuple[Sizes, int]:
    """Return the output's sizes other than 1 in memory order, and which of them is contiguous in the input."""
    instructions = fusion.computation.instructions
    if other := next((i for i in instructions if i.opcode not in PLAIN), None):
        raise Refusal(f"it handles only a plain transpose, and %{other.name} is fused with this one")
    moving = [i for i in instructions if i.operands and not keeps_positions(i, i.operands[0])]
    require(len(moving) == 1 and moving[0].opcode in ("transpose", "copy"), "the fusion is not a single transpose")
    source, result = moving[0].operands[0].shape, moving[0].shape
    permutation = moving[0].get("dimensions", range(result.rank))
    require(transposition(source, result, permutation), "the transpose moves no data")
    order = [permutation[d] for d in result.major_to_minor if result.dims[d] > 1]
    return tuple(source.dims[d] for d in order), order.index(next(d for d in source.layout if source.dims[d] > 1))
