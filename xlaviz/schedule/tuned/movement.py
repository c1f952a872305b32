"""The rules that choose among the stream, tile and span emitters, by how a fusion reads its operands."""

from collections.abc import Iterator, Sequence

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import in_place_operands, skip_bitcasts
from xlaviz.analysis.staging import Staging, stage_parameters
from xlaviz.analysis.transposes import transpose_shape
from xlaviz.hlo.memory import position
from xlaviz.indexing import expr as ex
from xlaviz.indexing.index import cdiv
from xlaviz.indexing.simplify import simplify
from xlaviz.ir.hardware import ALIGNMENT, SECTOR, WORD
from xlaviz.ir.vectors import stride
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Candidate, names
from xlaviz.schedule.strides import ReadPattern, SourceReads, read_pattern
from xlaviz.schedule.tuned.stream import stream_vector_size

LONGEST_STREAM = 64
"""A fusion of more instructions than this is not streamed with scalar loads, which would multiply its code."""
DIVISION_CLOCKS = 3 / 64
"""A division by a constant is three instructions, and an SM has 64 integer lanes."""


def movement_candidates(fusion: Fusion, device: Device) -> Iterator[Candidate]:
    """An output with fewer elements than the GPU has threads is left to XLA, which gives each element a thread."""
    computation = fusion.computation
    if fusion.reductions or any(instruction.opcode == "scatter" for instruction in computation.instructions):
        return
    if in_place_operands(computation):
        yield from _update_candidates(fusion, device)
        return
    has_transposed_layout = not fusion.transposes and isinstance(stage_parameters(fusion), Staging)
    if max(root.shape.size for root in fusion.roots) >= device.resident_threads:
        yield from _large_candidates(fusion, device, bool(fusion.transposes) or has_transposed_layout)
    if has_transposed_layout:
        yield Candidate(
            "transpose", "An operand's layout differs from the output's, so a loop's reads would be strided."
        )


def _update_candidates(fusion: Fusion, device: Device) -> Iterator[Candidate]:
    array, update = (operand.shape for operand in skip_bitcasts(fusion.roots[0].value).operands[:2])
    v = ALIGNMENT // array.dtype.bytes
    if array.rank < 2 or 4 * update.size < v * device.resident_threads:
        return
    minor = array.major_to_minor[-1]
    if update.dims[minor] == array.dims[minor] and not update.dims[minor] % v:
        yield Candidate(
            "dus", f"The update is whole rows, which divide into aligned vectors of {v}.", {"vector_size": v}
        )


def _large_candidates(fusion: Fusion, device: Device, is_transpose: bool) -> Iterator[Candidate]:
    v = stream_vector_size(fusion, device)[0]
    patterns = [read_pattern(fusion, size) for size in reversed(fusion.sizes)]
    irregular = [source.value for p in patterns for source in p.sources.values() if not _is_vectorisable(p, source, v)]
    if not irregular:
        yield from _stream_candidates(f"Every operand is read in aligned vectors of {v}, or once for a whole vector.")
        return
    folds = {i.opcode for i in fusion.folds}
    observation = f"In the order of the output, {names(irregular)} cannot be read in aligned vectors of {v}."
    if not folds <= {"reduce-window"}:
        return
    can_stream = not folds and len(fusion.computation.instructions) <= LONGEST_STREAM
    stream = _scalar_loads(fusion, patterns, v, observation) if can_stream else None
    span, is_narrow = Candidate("span", observation), any(value.dtype.bytes < WORD for value in irregular)
    in_l2 = _fits_in_l2(fusion, device)  # A kernel's own work is then not hidden behind memory, so any may win.
    if stream and is_narrow and not in_l2 and _divides_too_often(patterns, v, device):
        stream = stream._replace(is_likely=False)
    if is_transpose:
        yield Candidate("tile", observation)
    if fusion.transposes:
        yield span._replace(is_likely=in_l2 or is_narrow or not _fills_tiles(fusion))
        # Lanes that share a row of the output load from different sectors, so a stream needs short rows.
        if stream:
            has_short_rows = is_narrow and patterns[0].dims[-1] <= 16 * v
            yield stream._replace(is_likely=in_l2 or (stream.is_likely and has_short_rows))
    elif stream is None:
        yield span
    elif is_transpose:
        yield from (span, stream)
    else:
        yield stream
        yield span._replace(is_likely=in_l2 or is_narrow or any(map(_has_strided_reads, patterns)))
    yield Candidate("span", observation, {"shared_bytes": 8192, "threads": 128}, is_likely=False)


def _fits_in_l2(fusion: Fusion, device: Device) -> bool:
    shapes = [parameter.shape for parameter in fusion.computation.parameters] + [root.shape for root in fusion.roots]
    return sum(shape.bytes for shape in shapes) <= device.l2_bytes


def _fills_tiles(fusion: Fusion) -> bool:
    """Whether XLA's tiles of 32 by 32, which move words well, would be nearly full."""
    shape = transpose_shape(fusion.transposes[0].hero)
    assert shape
    return all(n >= 0.85 * 32 * cdiv(n, 32) for n in (shape.dims[shape.x], shape.dims[shape.y]))


def _has_strided_reads(pattern: ReadPattern) -> bool:
    """Whether neighbouring outputs read elements of a large source that are not neighbours."""
    arrays = (array for key, array in pattern.strided.items() if pattern.is_large(pattern.sources[key]))
    return any(axis.output_dim == len(pattern.dims) - 1 and axis.stride > 1 for a in arrays for axis in a.axes)


def _scalar_loads(fusion: Fusion, patterns: Sequence[ReadPattern], v: int, observation: str) -> Candidate:
    """Return a stream that loads element by element, and leaves it to L1 to put the sectors together."""
    sources = (source for pattern in patterns for source in pattern.sources.values() if pattern.is_large(source))
    if all(len(source.reads) == 1 for source in sources):
        return Candidate("stream", f"{observation} L1 serves the scalar loads, and the stores are vectors.")
    reason = "An array is read several times, so lanes take neighbouring words, which L1 serves in one pass."
    return Candidate("stream", f"{observation} {reason}", {"vector_size": max(1, v * WORD // ALIGNMENT), "vectors": 4})


def _stream_candidates(observation: str) -> Iterator[Candidate]:
    yield Candidate("stream", observation)
    for vectors in (1, 2, 4):
        yield Candidate("stream", observation, {"threads": 128, "vectors": vectors}, is_likely=False)


def _vector_offsets(pattern: ReadPattern, source: SourceReads, lane: ex.Var) -> Iterator[ex.Expr]:
    """Yield the offset of each read of a source, for a lane of an output vector."""
    vector = ex.Var("vector", 0, pattern.position.hi // lane.extent)
    for read in source.reads:
        offset = simplify(position(source.value.shape, read).expr)
        yield simplify(ex.substitute(offset, {pattern.position: ex.combine([(vector, lane.extent), (lane, 1)])}))


def _divides_too_often(patterns: Sequence[ReadPattern], v: int, device: Device) -> bool:
    """Whether the divisions that each lane of a stream makes for itself would take longer than moving its bytes."""
    lane = ex.Var("lane", 0, v - 1)
    offsets = [e for p in patterns for source in p.sources.values() for e in _vector_offsets(p, source, lane)]
    divisions = sum(lane in node.symbols and node.symbols != {lane} for node in ex.operations(offsets))
    seconds = DIVISION_CLOCKS * (divisions + 1) / (device.cores * device.clock)
    return seconds > 2 * ALIGNMENT / v / (device.bandwidth * device.sustained)


def _is_vectorisable(pattern: ReadPattern, source: SourceReads, v: int) -> bool:
    """Whether each output vector needs one element of a source, or one aligned vector in a long contiguous run."""
    lane = ex.Var("lane", 0, v - 1)
    for offset in _vector_offsets(pattern, source, lane):
        step = stride(offset, lane)
        if step not in (0, 1, -1):
            return False
        if step and ex.alignment(simplify(ex.substitute(offset, {lane: 0 if step > 0 else v - 1}))) % v:
            return False
    return not pattern.is_large(source) or not _has_short_runs(pattern, source.value.dtype.bytes)


def _has_short_runs(pattern: ReadPattern, element_bytes: int) -> bool:
    """Whether the minor output dimension is shorter than two sectors, and the next one has a long stride."""
    if len(pattern.dims) < 2 or pattern.dims[-1] * element_bytes >= 2 * SECTOR:
        return False
    axes = (axis for array in pattern.strided.values() for axis in array.axes)
    return any(axis.output_dim == len(pattern.dims) - 2 and axis.stride * element_bytes > 4 * SECTOR for axis in axes)
