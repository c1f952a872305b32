"""The indexing rules: which elements of its operands each element of an operation's result reads.

The code generator executes these maps, so they are exact. All the maps of one instruction have the variables d0, d1...
over its whole result, and constraints exclude the points where an operand is not read. A scalar operand such as an init
value, a padding value or an offset counts as read everywhere.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from xlaviz.errors import UnsupportedError
from xlaviz.hlo.build import others
from xlaviz.hlo.memory import index_at, position
from xlaviz.hlo.module import Instruction, WindowDim
from xlaviz.hlo.ops import OPS
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.constraint_rules import always_holds
from xlaviz.indexing.expr import Constraint, Expr, Var
from xlaviz.indexing.index import Index, IndexLike, as_expr, inside, numbered
from xlaviz.indexing.map import IndexingMap
from xlaviz.indexing.simplify import simplify


@dataclass(frozen=True, slots=True)
class OffsetSource:
    """The element of an operand that gives a run-time variable its value, once clamped to the variable's range."""

    operand: int
    index: tuple[Expr, ...] = ()


class OperandRead(NamedTuple):
    """The map from a result's index to an operand's, with one source for each of its run-time variables."""

    map: IndexingMap
    sources: tuple[OffsetSource, ...] = ()


def operand_reads(instruction: Instruction) -> tuple[OperandRead, ...]:
    """Return, for each operand, which of its elements an element of the result reads."""
    if instruction.opcode not in _RULES:
        raise UnsupportedError(f"{instruction.place}: there is no indexing rule for {instruction.opcode}.")
    return _RULES[instruction.opcode](instruction)


def elementwise(instruction: Instruction) -> tuple[OperandRead, ...]:
    """Each operand is read at the result's index, except for the scalar operands that select and clamp allow."""
    dims = _dims(instruction)
    return tuple([_read(dims, dims if operand.shape.dims else ()) for operand in instruction.operands])


def broadcast(instruction: Instruction) -> tuple[OperandRead, ...]:
    dims = _dims(instruction)
    mapped = zip(instruction.get("dimensions", ()), instruction.operands[0].shape.dims, strict=True)
    return (_read(dims, [dims[d] if size == dims[d].extent else 0 for d, size in mapped]),)


def transpose(instruction: Instruction) -> tuple[OperandRead, ...]:
    dims = _dims(instruction)
    return (_read(dims, _by_dimension(zip(instruction.get("dimensions", ()), dims, strict=True))),)


def reverse(instruction: Instruction) -> tuple[OperandRead, ...]:
    dims, flipped = _dims(instruction), instruction.get("dimensions", ())
    return (_read(dims, [v.hi - Index(v) if d in flipped else v for d, v in enumerate(dims)]),)


def reshape(instruction: Instruction) -> tuple[OperandRead, ...]:
    """Elements keep their row-major position, whatever the layouts."""
    return (same_memory(instruction.shape.row_major(), instruction.operands[0].shape.row_major()),)


def bitcast(instruction: Instruction) -> tuple[OperandRead, ...]:
    """Elements keep their position in memory."""
    return (same_memory(instruction.shape, instruction.operands[0].shape),)


def bitcast_convert(instruction: Instruction) -> tuple[OperandRead, ...]:
    """The side with the narrower type has one more dimension, which counts the pieces of a wide element."""
    dims, operand = _dims(instruction), instruction.operands[0].shape
    pieces = numbered("s", operand.dims[len(dims) :])
    return (_read(dims, (*dims[: operand.rank], *pieces), ranges=pieces),)


def slice_(instruction: Instruction) -> tuple[OperandRead, ...]:
    dims = _dims(instruction)
    return (
        _read(dims, [Index(v) * s.step + s.start for v, s in zip(dims, instruction.get("slice", ()), strict=True)]),
    )


def pad(instruction: Instruction) -> tuple[OperandRead, ...]:
    dims, sizes = _dims(instruction), instruction.operands[0].shape.dims
    padded = zip(dims, instruction.get("padding", ()), sizes, strict=True)
    axes = [_undilate(Index(v) - p.low, p.interior + 1, size) for v, p, size in padded]
    return _read(dims, [i for i, _ in axes], [c for _, found in axes for c in found]), _read(dims, ())


def concatenate(instruction: Instruction) -> tuple[OperandRead, ...]:
    dims, (axis,) = _dims(instruction), instruction["dimensions"]
    reads, start = [], 0
    for operand in instruction.operands:
        stop = start + operand.shape.dims[axis]
        index = (*dims[:axis], Index(dims[axis]) - start, *dims[axis + 1 :])
        reads.append(_read(dims, index, [Constraint(dims[axis], start, stop - 1)]))
        start = stop
    return tuple(reads)


def reduce(instruction: Instruction) -> tuple[OperandRead, ...]:
    dims, shape = _dims(instruction), instruction.operands[0].shape
    reduced = sorted(instruction.get("dimensions", ()))
    ranges = numbered("s", [shape.dims[d] for d in reduced])
    index = _by_dimension(zip((*others(shape.rank, reduced), *reduced), (*dims, *ranges), strict=True))
    return _inputs_and_inits(instruction, _read(dims, index, ranges=ranges))


def reduce_window(instruction: Instruction) -> tuple[OperandRead, ...]:
    dims, window = _dims(instruction), instruction.get("window", ())
    ranges = numbered("s", [w.size for w in window])
    index, constraints = _window_index(dims, ranges, window, instruction.operands[0].shape.dims)
    return _inputs_and_inits(instruction, _read(dims, index, constraints, ranges))


def dot(instruction: Instruction) -> tuple[OperandRead, ...]:
    """The result has the batch dimensions, then the left operand's free dimensions, then the right operand's."""
    dims, lhs = _dims(instruction), instruction.operands[0].shape
    ranges = numbered("s", [lhs.dims[d] for d in instruction.get("lhs_contracting_dims", ())])
    unused, reads = iter(dims[len(instruction.get("lhs_batch_dims", ())) :]), []
    for side, operand in zip(("lhs", "rhs"), instruction.operands, strict=True):
        batch, contracting = (instruction.get(f"{side}_{kind}_dims", ()) for kind in ("batch", "contracting"))
        free = [(d, next(unused)) for d in others(operand.shape.rank, (*batch, *contracting))]
        placed = [*zip(batch, dims, strict=False), *zip(contracting, ranges, strict=True), *free]
        reads.append(_read(dims, _by_dimension(placed), ranges=ranges))
    return tuple(reads)


def convolution(instruction: Instruction) -> tuple[OperandRead, ...]:
    """The ranges are the window's dimensions, then the input features of one group."""
    dims, labels, window = _dims(instruction), instruction["dim_labels"], instruction.get("window", ())
    image, kernel = (operand.shape.dims for operand in instruction.operands)
    batch, feature, *spatial = (dims[d] for d in labels.output)
    *taps, channel = ranges = numbered("s", [*(w.size for w in window), kernel[labels.kernel[1]]])
    pixel, constraints = _window_index(spatial, taps, window, [image[d] for d in labels.input[2:]])

    def in_group(v: Var, count: str) -> Index:
        return Index(feature) // max(feature.extent // instruction.get(count, 1), 1) * v.extent + v

    source = (in_group(batch, "batch_group_count"), in_group(channel, "feature_group_count"), *pixel)
    weight = (
        feature,
        channel,
        *(tap.hi - Index(tap) if w.reversed else tap for tap, w in zip(taps, window, strict=True)),
    )
    return tuple(
        _read(dims, _by_dimension(zip(axes, map(simplify, map(as_expr, index)), strict=True)), constraints, ranges)
        for axes, index in ((labels.input, source), (labels.kernel, weight))
    )


def gather(instruction: Instruction) -> tuple[OperandRead, ...]:
    dims, (operand, indices) = _dims(instruction), (operand.shape for operand in instruction.operands)
    offset_dims, started = instruction.get("offset_dims", ()), instruction.get("start_index_map", ())
    vector_dim, batching = instruction["index_vector_dim"], instruction.get("operand_batching_dims", ())
    batch = [dims[d] for d in others(len(dims), offset_dims)]

    def in_indices(component: Expr | int) -> tuple[Expr, ...]:
        vector = [as_expr(component)] if vector_dim < indices.rank else []
        return (*batch[:vector_dim], *vector, *batch[vector_dim:])

    index = [Index(as_expr(0))] * operand.rank
    kept = others(operand.rank, (*instruction.get("collapsed_slice_dims", ()), *batching))
    starts = numbered("rt", [operand.dims[d] - instruction["slice_sizes"][d] + 1 for d in started])
    paired = [in_indices(0)[d] for d in instruction.get("start_indices_batching_dims", ())]
    for d, part in zip((*kept, *started, *batching), (*(dims[d] for d in offset_dims), *starts, *paired), strict=True):
        index[d] += part
    sources = tuple(OffsetSource(1, in_indices(n)) for n in range(len(starts)))
    component = Var("s0", 0, len(starts) - 1)
    return _read(dims, index, runtime=starts, sources=sources), _read(dims, in_indices(component), ranges=(component,))


def dynamic_slice(instruction: Instruction) -> tuple[OperandRead, ...]:
    dims = _dims(instruction)
    starts, sources, offsets = _dynamic_starts(instruction, instruction.shape, first=1)
    index = [Index(v) + start for v, start in zip(dims, starts, strict=True)]
    return _read(dims, index, runtime=starts, sources=sources), *offsets


def dynamic_update_slice(instruction: Instruction) -> tuple[OperandRead, ...]:
    """The operand's map covers the whole result. It is read wherever the update's constraints fail."""
    dims, update = _dims(instruction), instruction.operands[1].shape
    starts, sources, offsets = _dynamic_starts(instruction, update, first=2)
    index = [Index(v) - start for v, start in zip(dims, starts, strict=True)]
    return _read(dims, dims), _read(dims, index, inside(index, update.dims), runtime=starts, sources=sources), *offsets


def all_gather(instruction: Instruction) -> tuple[OperandRead, ...]:
    """The index is into the operand of whichever replica supplies that part of the result."""
    if instruction.shape.is_tuple or [operand.shape.rank for operand in instruction.operands] != [
        instruction.shape.rank
    ]:
        raise UnsupportedError(f"{instruction.place}: all-gather has an indexing rule only for one array.")
    dims, part = _dims(instruction), instruction.operands[0].shape
    return (_read(dims, [simplify((Index(v) % max(n, 1)).expr) for v, n in zip(dims, part.dims, strict=True)]),)


_RULES: dict[str, Callable[[Instruction], tuple[OperandRead, ...]]] = {
    **{opcode: elementwise for opcode, op in OPS.items() if op.kind == "elementwise"},
    "all-gather": all_gather,
    "bitcast": bitcast,
    "bitcast-convert": bitcast_convert,
    "broadcast": broadcast,
    "concatenate": concatenate,
    "convolution": convolution,
    "dot": dot,
    "dynamic-slice": dynamic_slice,
    "dynamic-update-slice": dynamic_update_slice,
    "gather": gather,
    "pad": pad,
    "reduce": reduce,
    "reduce-window": reduce_window,
    "reshape": reshape,
    "reverse": reverse,
    "slice": slice_,
    "transpose": transpose,
}


@lru_cache(maxsize=4096)
def same_memory(result: Shape, operand: Shape) -> OperandRead:
    """Return the map from an element of one array to those that it overlaps in another at the same address."""
    dims = numbered("d", result.dims)
    at = position(result, dims)
    pieces: tuple[Var, ...] = ()
    if operand.size > result.size > 0:
        pieces = numbered("s", [operand.size // result.size])
        at = at * pieces[0].extent + pieces[0]
    elif result.size > operand.size > 0:
        at //= result.size // operand.size
    return _read(dims, [simplify(coordinate.expr) for coordinate in index_at(operand, at)], ranges=pieces)


def _dims(instruction: Instruction) -> tuple[Var, ...]:
    return numbered("d", instruction.shape.leaves[0].dims)


def _read(
    dims: tuple[Var, ...],
    index: Iterable[IndexLike],
    constraints: Iterable[Constraint] = (),
    ranges: tuple[Var, ...] = (),
    runtime: tuple[Var, ...] = (),
    sources: tuple[OffsetSource, ...] = (),
) -> OperandRead:
    needed = tuple([constraint for constraint in constraints if not always_holds(constraint)])
    return OperandRead(IndexingMap(dims, ranges, runtime, tuple(map(as_expr, index)), needed), sources)


def _by_dimension(placed: Iterable[tuple[int, IndexLike]]) -> list[IndexLike]:
    return [coordinate for _, coordinate in sorted(placed, key=lambda pair: pair[0])]


def _inputs_and_inits(instruction: Instruction, read: OperandRead) -> tuple[OperandRead, ...]:
    count = len(instruction.inputs)
    return (read,) * count + (_read(read.map.dims, ()),) * count


def _undilate(at: Index, step: int, size: int) -> tuple[Index, list[Constraint]]:
    """Return the element at position `at` of an array dilated by `step`, and the constraints that one is there."""
    return at // step, [at.within(0, (size - 1) * step), (at % step).equals(0)]


def _window_index(
    corners: Sequence[Var], taps: Sequence[Var], window: Sequence[WindowDim], sizes: Sequence[int]
) -> tuple[list[Index], list[Constraint]]:
    axes = [
        _undilate(Index(corner) * w.stride + Index(tap) * w.window_dilation - w.low, w.base_dilation, size)
        for corner, tap, w, size in zip(corners, taps, window, sizes, strict=True)
    ]
    return [coordinate for coordinate, _ in axes], [constraint for _, found in axes for constraint in found]


def _dynamic_starts(
    instruction: Instruction, part: Shape, first: int
) -> tuple[tuple[Var, ...], tuple[OffsetSource, ...], list[OperandRead]]:
    """Return the start variables, their sources, and the reads of the offsets: one scalar each, or one vector."""
    dims, offsets = _dims(instruction), instruction.operands[first:]
    starts = numbered("rt", [n - m + 1 for n, m in zip(instruction.operands[0].shape.dims, part.dims, strict=True)])
    if offsets and offsets[0].shape.dims:
        component = numbered("s", [part.rank])
        sources = tuple(OffsetSource(first, (as_expr(d),)) for d in range(part.rank))
        return starts, sources, [_read(dims, component, ranges=component)]
    return starts, tuple(OffsetSource(first + d) for d in range(part.rank)), [_read(dims, ())] * len(offsets)
