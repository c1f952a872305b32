"""Resizing a fusion, for the shape knob."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xlaviz.errors import ArgumentError, Error, LimitError
from xlaviz.hlo import ops
from xlaviz.hlo.limits import within_limits
from xlaviz.hlo.module import Computation, Instruction, SliceDim
from xlaviz.hlo.reads import operand_reads
from xlaviz.hlo.rule_checks import UNDECLARED
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.simplify import simplify

Axis = tuple[Instruction, int]


def largest_input(computation: Computation) -> Instruction | None:
    return max((p for p in computation.parameters if p.shape.rank), key=lambda p: p.shape.size, default=None)


def resize(computation: Computation, dims: Sequence[int]) -> Computation:
    """Give the largest input new sizes, and resize the other arrays and the attributes to match."""
    first = largest_input(computation)
    if first is None or len(dims) != first.shape.rank or min(dims) < 1:
        raise ArgumentError(f"The shape needs {first.shape.rank if first else 0} sizes, each above 0.")
    sizes = _Sizes(computation)
    for d, size in enumerate(dims):
        if sizes.assigned.get((first, d), size) != size:
            raise ArgumentError(
                f"Axis {d} of {first.name} must be as long as an earlier axis, because the fusion links them."
            )
        sizes.assign((first, d), size)
    for instruction in computation.instructions:
        if instruction.opcode in ("reshape", "bitcast"):
            sizes.follow_reshape(instruction)
        elif instruction.opcode in ("slice", "pad", "concatenate", "reduce-window"):
            sizes.follow_rule(instruction)
    new: dict[Instruction, Instruction] = {}
    for old in computation.instructions:
        new[old] = _rebuilt(old, tuple(new[operand] for operand in old.operands), sizes.shape(old))
    return Computation(computation.name, tuple(new.values()), new[computation.root])


class _Sizes:
    """The new size of each axis. Axes that an indexing map links get the same size, and others keep theirs."""

    def __init__(self, computation: Computation) -> None:
        self.assigned: dict[Axis, int] = {}
        self.links: dict[Axis, list[Axis]] = {}
        for a, b in (pair for instruction in computation.instructions for pair in _linked_axes(instruction)):
            self.links.setdefault(a, []).append(b)
            self.links.setdefault(b, []).append(a)

    def assign(self, axis: Axis, size: int) -> None:
        pending = [axis]
        while pending:
            if (axis := pending.pop()) not in self.assigned:
                self.assigned[axis] = max(1, size)
                pending += self.links.get(axis, ())

    def size(self, axis: Axis) -> int:
        return self.assigned.get(axis, _dims(axis[0])[axis[1]])

    def shape(self, instruction: Instruction) -> Shape:
        return _with_dims(instruction.shape, tuple(self.size((instruction, d)) for d in range(len(_dims(instruction)))))

    def follow_reshape(self, instruction: Instruction) -> None:
        """In each group of axes that holds the same elements, the most major axis absorbs the change."""
        for before, after in _regrouped(instruction):
            for known, (major, *minor) in ((before, after), (after, before)):
                if any(axis in self.assigned for axis in known):
                    self.assign(major, math.prod(map(self.size, known)) // math.prod(map(self.size, minor)))

    def follow_rule(self, old: Instruction) -> None:
        """Size the result by its shape rule. Where only the result has a new size, resize the first operand too."""
        arrays = [operand for operand in old.operands if operand.shape.rank]
        operands = tuple(operand.replace(shape=self.shape(operand)) for operand in old.operands)
        moved = {"slice": _moved_slice(old, operands[0].shape.dims)} if old.opcode == "slice" else {}
        inferred = _checked(old.replace(shape=UNDECLARED, operands=operands, attributes={**old.attributes, **moved}))
        for d, size in enumerate(_dims(inferred)):
            if any((operand, d) in self.assigned for operand in arrays):
                self.assign((old, d), size)
            elif (old, d) in self.assigned:
                self.assign((arrays[0], d), _dims(arrays[0])[d] + self.assigned[old, d] - size)


def _moved_slice(old: Instruction, dims: Sequence[int]) -> tuple[SliceDim, ...]:
    def moved(part: SliceDim, before: int, after: int) -> SliceDim:
        start = min(_moved(part.start, before, after), after - 1)
        return SliceDim(start, max(_moved(part.stop, before, after), start + 1), part.step)

    return tuple(map(moved, old["slice"], old.operands[0].shape.dims, dims))


def _moved(bound: int, before: int, after: int) -> int:
    """A bound near an end of its axis keeps its distance from that end. Any other keeps its share of the axis.

    >>> [_moved(bound, 100, 40) for bound in (0, 1, 50, 98, 100)]
    [0, 1, 20, 38, 40]
    """
    near = max(1, (before - 1) // 8)
    if bound < before and bound <= near:
        return min(bound, after)
    return max(0, after - (before - bound)) if before - bound <= near else bound * after // before


def _fitted_slice(old: Instruction, operand: Shape, result: Shape) -> Mapping[str, Any]:
    parts = []
    for (start, _, step), room, size in zip(_moved_slice(old, operand.dims), operand.dims, result.dims, strict=True):
        reach = (size - 1) * step + 1
        parts.append(SliceDim(start := max(0, min(start, room - reach)), start + reach, step))
    return {"slice": tuple(parts)}


def _fitted_pad(old: Instruction, operand: Shape, result: Shape) -> Mapping[str, Any]:
    axes = zip(old["padding"], operand.dims, result.dims, strict=True)
    return {"padding": tuple(p._replace(high=size - p.low - n - (n - 1) * p.interior) for p, n, size in axes)}


def _fitted_gather(old: Instruction, operand: Shape, _result: Shape) -> Mapping[str, Any]:
    axes = zip(old["slice_sizes"], old.operands[0].shape.dims, operand.dims, strict=True)
    return {"slice_sizes": tuple(after if 1 < size == before else size for size, before, after in axes)}


_FITTED: dict[str, Callable[[Instruction, Shape, Shape], Mapping[str, Any]]] = {
    "slice": _fitted_slice,
    "pad": _fitted_pad,
    "gather": _fitted_gather,
    "dynamic-slice": lambda _old, _operand, result: {"dynamic_slice_sizes": result.dims},
}
"""The attributes that hold sizes, made to fit the new shapes of the first operand and the result."""


def _rebuilt(old: Instruction, operands: tuple[Instruction, ...], shape: Shape) -> Instruction:
    if old.opcode in ("tuple", "get-tuple-element"):
        parts = tuple(operand.shape for operand in operands)
        shape = Shape.tuple_of(parts) if old.opcode == "tuple" else parts[0].parts[old["index"]]
    if not within_limits(shape):
        raise LimitError(f"%{old.name} would be {shape}, which is past the limit on size.")
    if old.opcode == "constant" and shape != old.shape:
        raise ArgumentError(f"%{old.name} is a constant, so it cannot be resized to this shape.")
    fitted = _FITTED[old.opcode](old, operands[0].shape, shape) if old.opcode in _FITTED else {}
    return _checked(old.replace(shape=shape, operands=operands, attributes={**old.attributes, **fitted}))


def _checked(instruction: Instruction) -> Instruction:
    try:
        return ops.check(instruction)
    except Error as error:
        problem = str(error).splitlines()[0]
        raise ArgumentError(f"%{instruction.name} cannot be resized to this shape. {problem}") from None


def _dims(instruction: Instruction) -> tuple[int, ...]:
    return () if instruction.opcode == "tuple" else instruction.shape.leaves[0].dims


def _with_dims(shape: Shape, dims: tuple[int, ...]) -> Shape:
    return (
        Shape.tuple_of(replace(part, dims=dims) for part in shape.parts)
        if shape.is_tuple
        else replace(shape, dims=dims)
    )


def _linked_axes(instruction: Instruction) -> Iterator[tuple[Axis, Axis]]:
    """Yield the pairs of axes that one variable of an instruction's maps covers completely."""
    if instruction.opcode == "get-tuple-element":
        whole = instruction.operands[0]
        source = whole.operands[instruction["index"]] if whole.opcode == "tuple" else whole
        yield from (((instruction, d), (source, d)) for d in range(len(_dims(instruction))))
    if instruction.opcode == "scatter":
        yield from _scatter_linked_axes(instruction)
    if ops.kind(instruction) not in ("elementwise", "movement", "choice", "fold"):
        return
    reads = operand_reads(instruction)
    seen = {variable: (instruction, d) for d, variable in enumerate(reads[0].map.dims)}
    for operand, read in zip(instruction.operands, reads, strict=True):
        for d, result in enumerate(read.map.results):
            forms, size = {result, simplify(result)}, _dims(operand)[d]
            along = [v for v in read.map.variables if forms & {v, v.hi - v} and v.extent == size]
            if along:
                yield seen.setdefault(along[0], (operand, d)), (operand, d)


def _scatter_linked_axes(scatter: Instruction) -> Iterator[tuple[Axis, Axis]]:
    """A scatter has no maps. Its result has its inputs' sizes, as do its updates along a full-size window."""
    count = len(scatter.inputs)
    indices, updates = scatter.operands[count], scatter.operands[count + 1 :]
    dropped = {*scatter["inserted_window_dims"], *scatter["input_batching_dims"]}
    kept = [d for d in range(len(_dims(scatter))) if d not in dropped]
    batch = [d for d in range(indices.shape.rank) if d != scatter["index_vector_dim"]]
    for target, update in zip(scatter.inputs, updates, strict=True):
        yield from (((scatter, d), (target, d)) for d in range(target.shape.rank))
        windows = zip(scatter["update_window_dims"], kept, strict=True)
        yield from (((update, w), (target, d)) for w, d in windows if _dims(update)[w] == _dims(target)[d])
        others = (w for w in range(update.shape.rank) if w not in scatter["update_window_dims"])
        yield from (((update, w), (indices, d)) for w, d in zip(others, batch, strict=True))


def _regrouped(instruction: Instruction) -> Iterator[tuple[list[Axis], list[Axis]]]:
    """Yield the shortest groups of axes, major first, that hold the same elements before and after a reshape."""
    before, after = (
        [
            (i, d)
            for d in (i.shape.major_to_minor if instruction.opcode == "bitcast" else range(i.shape.rank))
            if i.shape.dims[d] > 1
        ]
        for i in (instruction.operands[0], instruction)
    )
    while before and after:
        runs = [before.pop(0)], [after.pop(0)]
        while len(set(products := [math.prod(i.shape.dims[d] for i, d in run) for run in runs])) > 1:
            shorter = products.index(min(products))
            if not (rest := (before, after)[shorter]):
                return
            runs[shorter].append(rest.pop(0))
        yield runs
