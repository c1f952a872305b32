"""A fusion at other sizes, for the shape knob."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from xlaviz.errors import ArgumentError, Error, LimitError
from xlaviz.hlo import ops
from xlaviz.hlo.limits import within_limits
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.shape import Shape

Axis = tuple[Instruction, int]


def largest_input(computation: Computation) -> Instruction | None:
    return max((p for p in computation.parameters if p.shape.rank), key=lambda p: p.shape.size, default=None)


def resize(computation: Computation, dims: Sequence[int]) -> Computation:
    """Give the largest input new sizes, and every axis that the indexing maps tie to one of its axes the same.

    Sizes in attributes, such as a slice's bounds, stay as they are. If they no longer fit, that is an error.
    """
    first = largest_input(computation)
    if first is None or len(dims) != first.shape.rank or min(dims) < 1:
        raise ArgumentError(f"The shape needs {first.shape.rank if first else 0} sizes, each above 0.")
    ties: dict[Axis, list[Axis]] = {}
    for a, b in (pair for instruction in computation.instructions for pair in _ties(instruction)):
        ties.setdefault(a, []).append(b)
        ties.setdefault(b, []).append(a)
    sizes: dict[Axis, int] = {}

    def settle(axis: Axis, size: int) -> None:
        pending = [axis]
        while pending:
            if (axis := pending.pop()) not in sizes:
                sizes[axis] = size
                pending += ties.get(axis, ())

    def size_of(axis: Axis) -> int:
        return sizes.get(axis, _dims(axis[0])[axis[1]])

    for d, size in enumerate(dims):
        if sizes.get((first, d), size) != size:
            raise ArgumentError(f"Axis {d} of {first.name} must stay as long as an earlier one: the fusion ties them.")
        settle((first, d), size)
    for instruction in (i for i in computation.instructions if i.opcode in ("reshape", "bitcast")):
        for before, after in _regrouped(instruction):
            for known, (major, *minor) in ((before, after), (after, before)):
                if any(axis in sizes for axis in known):
                    settle(major, max(1, math.prod(map(size_of, known)) // math.prod(map(size_of, minor))))

    new: dict[Instruction, Instruction] = {}
    for old in computation.instructions:
        operands = tuple(new[operand] for operand in old.operands)
        shape = _with_dims(old.shape, tuple(size_of((old, d)) for d in range(len(_dims(old)))))
        if old.opcode in ("tuple", "get-tuple-element"):
            parts = tuple(operand.shape for operand in operands)
            shape = Shape.tuple_of(parts) if old.opcode == "tuple" else parts[0].parts[old["index"]]
        if not within_limits(shape):
            raise LimitError(f"%{old.name} would be {shape}, which is past the limit on size.")
        try:
            new[old] = ops.check(old.replace(shape=shape, operands=operands))
        except Error as error:
            raise ArgumentError(f"%{old.name} does not follow to this shape. {str(error).splitlines()[0]}") from None
        if old.opcode == "constant" and shape != old.shape:
            raise ArgumentError(f"%{old.name} is a constant, so it cannot follow to this shape.")
    return Computation(computation.name, tuple(new.values()), new[computation.root])


def _dims(instruction: Instruction) -> tuple[int, ...]:
    return () if instruction.opcode == "tuple" else instruction.shape.leaves[0].dims


def _with_dims(shape: Shape, dims: tuple[int, ...]) -> Shape:
    return (
        Shape.tuple_of(replace(part, dims=dims) for part in shape.parts)
        if shape.is_tuple
        else replace(shape, dims=dims)
    )


def _ties(instruction: Instruction) -> Iterator[tuple[Axis, Axis]]:
    """Yield the axes that one variable of an instruction's maps runs along from end to end."""
    if instruction.opcode == "get-tuple-element":
        whole = instruction.operands[0]
        source = whole.operands[instruction["index"]] if whole.opcode == "tuple" else whole
        yield from (((instruction, d), (source, d)) for d in range(len(_dims(instruction))))
    if ops.kind(instruction) not in ("elementwise", "movement", "choice", "fold"):
        return
    reads = ops.reads(instruction)
    seen = {variable: (instruction, d) for d, variable in enumerate(reads[0].map.dims)}
    for operand, read in zip(instruction.operands, reads, strict=True):
        for d, result in enumerate(read.map.results):
            along = [v for v in read.map.variables if result in (v, v.hi - v) and v.extent == _dims(operand)[d]]
            if along:
                yield seen.setdefault(along[0], (operand, d)), (operand, d)


def _regrouped(instruction: Instruction) -> Iterator[tuple[list[Axis], list[Axis]]]:
    """Yield the shortest runs of axes, major first, that hold the same elements before and after a reshape."""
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
