"""Transposes as XLA's CPU pipeline tiled them: 8 by 8 on the two contiguous dimensions, or 1 by 8 if these are one."""

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.transposes import keeps_positions, transposition
from xlaviz.schedule.cpu.tiles import CpuWhy, Cut, Sizes, block_size, run_of, spelt, stores, tiled
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Refusal, require
from xlaviz.schedule.steps import Schedule

EDGE = 8
"""Eight floats fill one of AVX2's registers."""
PLAIN = ("parameter", "transpose", "copy", "bitcast", "reshape")


def emit_cpu_transpose(fusion: Fusion, device: Device, *, tile: int | tuple[int, int] | None = None) -> Schedule:
    """`tile` is the sizes along the input's contiguous dimension and along the output's, or one number for both.

    Where the minor dimension stays, the first size is along the dimension before it, and one number n is 1 by n.
    """
    dims, across = _plain_transpose(fusion)
    minor, why = len(dims) - 1, CpuWhy()
    if stays := across == minor:
        across, reason = minor - 1, "the minor dimension stays, so rows are only copied"
    else:
        reason = "vectors are loaded along the input's rows, transposed in registers, and stored along the output's"
    usual, asked = (n if isinstance(n, tuple) else (1 if stays else n, n) for n in (EDGE, tile or EDGE))
    why.choose("Tile", spelt(asked), spelt(usual), reason)
    sizes = tuple(min(n, {across: asked[0], minor: asked[1]}.get(d, 1)) for d, n in enumerate(dims))
    block = run_of(dims, block_size(fusion, dims))
    return tiled("cpu_transpose", fusion, device, map(Cut, dims, sizes, block), stores(fusion, dims), why)


def _plain_transpose(fusion: Fusion) -> tuple[Sizes, int]:
    """Return the output's sizes other than 1 in memory order, and which of them is contiguous in the input."""
    instructions = fusion.computation.instructions
    if other := next((i for i in instructions if i.opcode not in PLAIN), None):
        raise Refusal(f"it takes a transpose alone, and %{other.name} is fused with it")
    moving = [i for i in instructions if i.operands and not keeps_positions(i, i.operands[0])]
    require(len(moving) == 1 and moving[0].opcode in ("transpose", "copy"), "the fusion is not one transpose")
    source, result = moving[0].operands[0].shape, moving[0].shape
    comes_from = moving[0].get("dimensions", range(result.rank))
    require(transposition(source, result, comes_from), "no element moves")
    order = [comes_from[d] for d in result.major_to_minor if result.dims[d] > 1]
    return tuple(source.dims[d] for d in order), order.index(next(d for d in source.layout if source.dims[d] > 1))
