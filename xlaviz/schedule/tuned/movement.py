"""The rule for fusions that move and map elements: which of stream, tile and span suits how the operands are read."""

from collections.abc import Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import behind_bitcasts, in_place_operands
from xlaviz.analysis.staging import Staging, stage_parameters
from xlaviz.hlo.memory import position
from xlaviz.indexing import expr as ex
from xlaviz.indexing.simplify import simplify
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Offer, names
from xlaviz.schedule.hardware import ALIGNMENT, SECTOR
from xlaviz.schedule.tuned.stream import lanes
from xlaviz.schedule.tuned.strides import LARGE_SHARE, Source, Walk, walk
from xlaviz.schedule.vectors import stride

SPAN_WAVES = 4
"""XLA's kernels have no barriers, and take up to 4 elements a thread. A span pays only past one wave of that."""


def movement_offers(fusion: Fusion, device: Device) -> Iterator[Offer]:
    """Arrays with fewer elements than the card has threads are left to XLA, which gives each element a thread."""
    computation = fusion.computation
    if fusion.reductions or any(instruction.opcode == "scatter" for instruction in computation.instructions):
        return
    if in_place_operands(computation):
        yield from _update_offers(fusion, device)
        return
    is_staged = not fusion.transposes and isinstance(stage_parameters(fusion), Staging)
    waves = max(root.shape.size for root in fusion.roots) / device.resident_threads
    if waves >= 1:
        yield from _large_offers(fusion, device, is_staged, waves)
    if is_staged:
        yield Offer("transpose", "An operand's layout is not the output's, so a loop would read it with a stride.")


def _update_offers(fusion: Fusion, device: Device) -> Iterator[Offer]:
    whole, part = (operand.shape for operand in behind_bitcasts(fusion.roots[0].value).operands[:2])
    v = ALIGNMENT // whole.dtype.bytes
    if whole.rank < 2 or 4 * part.size < v * device.resident_threads:
        return
    row = whole.major_to_minor[-1]
    if part.dims[row] == whole.dims[row] and not part.dims[row] % v:
        yield Offer("dus", f"The update is whole rows, each of aligned vectors of {v}.", {"vector_size": v})


def _large_offers(fusion: Fusion, device: Device, is_staged: bool, waves: float) -> Iterator[Offer]:
    v, sizes = lanes(fusion, device)[0], fusion.sizes[::-1]
    walks = [walk(fusion, size) for size in sizes]
    narrow = [source.value for w in walks for source in w.sources.values() if not _is_streamed(w, source, v)]
    if not narrow:
        yield from _streams(f"Every operand is read in aligned vectors of {v}, or once for a whole vector.")
        return
    folds = {i.opcode for i in fusion.folds}
    observation = f"Along the output, {names(narrow)} cannot be read in aligned vectors of {v}."
    if folds <= {"reduce-window"} and (fusion.transposes or is_staged):
        yield Offer("tile", observation)
    if folds <= {"reduce-window"} and waves >= SPAN_WAVES:
        yield Offer("span", observation)
        yield Offer("span", observation, {"shared_bytes": 14336})
        yield Offer("span", observation, {"shared_bytes": 32768, "threads": 512})
    if not folds and sum(value.shape.size for value in narrow) * LARGE_SHARE < sizes[-1]:
        yield from _streams(f"{observation} That is little, and stays in cache.")


def _streams(observation: str) -> Iterator[Offer]:
    yield Offer("stream", observation)
    for vectors in (1, 2, 4):
        yield Offer("stream", observation, {"threads": 128, "vectors": vectors})


def _is_streamed(found: Walk, source: Source, v: int) -> bool:
    """Whether a vector of the output needs one element of a source, or an aligned vector among its neighbours'."""
    vector, lane = ex.Var("vector", 0, found.position.hi // v), ex.Var("lane", 0, v - 1)
    for read in source.reads:
        offset = position(source.value.shape, read).expr
        offset = simplify(ex.substitute(simplify(offset), {found.position: ex.combine([(vector, v), (lane, 1)])}))
        step = stride(offset, lane)
        if step not in (0, 1, -1):
            return False
        if step and ex.alignment(simplify(ex.substitute(offset, {lane: 0 if step > 0 else v - 1}))) % v:
            return False
    return not found.is_large(source) or not _has_short_runs(found, source.value.dtype.bytes)


def _has_short_runs(found: Walk, width: int) -> bool:
    """Whether the minor digit stays, but is under two sectors long, and the next one jumps."""
    if len(found.dims) < 2 or found.dims[-1] * width >= 2 * SECTOR:
        return False
    second = (axis for array in found.strided.values() for axis in array.axes if axis.digit == len(found.dims) - 2)
    return any(axis.stride * width > 4 * SECTOR for axis in second)
