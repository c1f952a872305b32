"""The rule for fusions that move and map elements: which of stream, tile and span suits how the operands are read."""

from collections.abc import Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import behind_bitcasts, in_place_operands
from xlaviz.analysis.staging import Staging, stage_parameters
from xlaviz.hlo.memory import position
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.ops import kind
from xlaviz.indexing import expr as ex
from xlaviz.indexing.simplify import simplify
from xlaviz.schedule.device import Device
from xlaviz.schedule.hardware import SECTOR
from xlaviz.schedule.tuned.offer import Offer
from xlaviz.schedule.tuned.stream import lanes
from xlaviz.schedule.tuned.strides import Walk, walk
from xlaviz.schedule.validate import ALIGNMENT
from xlaviz.schedule.vectors import stride
from xlaviz.schedule.xla.common import names


def movement_offers(fusion: Fusion, device: Device) -> Iterator[Offer]:
    """Arrays with fewer elements than the card has threads are left to XLA, which gives each element a thread."""
    computation = fusion.computation
    if fusion.reductions or any(instruction.opcode == "scatter" for instruction in computation.instructions):
        return
    if in_place_operands(computation):
        yield from _update_offers(fusion, device)
        return
    is_staged = not fusion.transposes and isinstance(stage_parameters(fusion), Staging)
    if max(root.shape.size for root in fusion.roots) >= device.cores * device.threads_per_core:
        yield from _large_offers(fusion, device, is_staged)
    if is_staged:
        yield Offer(
            "transpose", "An operand's layout is not the output's, which XLA's loop emitter would read strided."
        )


def _update_offers(fusion: Fusion, device: Device) -> Iterator[Offer]:
    update = behind_bitcasts(fusion.roots[0].value)
    whole, part = (operand.shape for operand in update.operands[:2])
    v = ALIGNMENT // whole.dtype.bytes
    is_aligned = (
        whole.rank > 1 and part.physical_dims[-1] == whole.physical_dims[-1] and part.physical_dims[-1] % v == 0
    )
    if is_aligned and part.size >= v * device.cores * device.threads_per_core // 4:
        yield Offer("dus", f"The update is whole rows, each of aligned vectors of {v}.", {"vector_size": v})


def _large_offers(fusion: Fusion, device: Device, is_staged: bool) -> Iterator[Offer]:
    computation, v = fusion.computation, lanes(fusion, device)[0]
    walks = [walk(fusion, size) for size in sorted({root.shape.size for root in fusion.roots} - {0})]
    narrow = [(value, found) for found in walks for value in found.reads if not _is_streamed(found, value, v)]
    if not narrow:
        yield from _streams(f"Every operand is read in aligned vectors of {v}, or once for a whole vector.")
        return
    observation = f"Along the output, {names(value for value, _ in narrow)} cannot be read in aligned vectors of {v}."
    if all(kind(i) != "fold" or i.opcode == "reduce-window" for i in computation.instructions):
        if fusion.transposes or is_staged:
            yield Offer("tile", observation)
        yield Offer("span", observation)
        yield Offer("span", observation, {"shared_bytes": 16384})
        yield Offer("span", observation, {"threads": 512})
    if not any(found.is_large(value) for value, found in narrow):
        yield from _streams(f"{observation} Those are small, and stay in cache.")


def _streams(observation: str) -> Iterator[Offer]:
    yield Offer("stream", observation)
    for vectors in (1, 2, 4):
        yield Offer("stream", observation, {"threads": 128, "vectors": vectors})


def _is_streamed(found: Walk, value: Instruction, v: int) -> bool:
    """Whether a vector of the output needs one element of a parameter, or an aligned vector among its neighbours'."""
    if value.opcode != "parameter":
        return True
    vector, lane = ex.Var("vector", 0, found.position.hi // v), ex.Var("lane", 0, v - 1)
    for read in found.reads[value]:
        offset = position(value.shape, read).expr
        offset = simplify(ex.substitute(simplify(offset), {found.position: ex.combine([(vector, v), (lane, 1)])}))
        step = stride(offset, lane)
        if step not in (0, 1, -1):
            return False
        if step and ex.alignment(simplify(ex.substitute(offset, {lane: 0 if step > 0 else v - 1}))) % v:
            return False
    return not found.is_large(value) or not _has_short_runs(found, value.dtype.bytes)


def _has_short_runs(found: Walk, width: int) -> bool:
    """Whether the minor digit stays, but is under two sectors long, and the next one jumps."""
    if len(found.dims) < 2 or found.dims[-1] * width >= 2 * SECTOR:
        return False
    second = (axis for array in found.strided.values() for axis in array.axes if axis.digit == len(found.dims) - 2)
    return any(axis.stride * width > 4 * SECTOR for axis in second)
