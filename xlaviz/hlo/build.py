"""Constructors of instructions, for passes and tests.

Each infers its result's shape, with a row-major layout, and takes its origin from its first operand. Names need not be
unique, since instructions compare by identity. `Names` makes them unique before they are shown.

>>> from xlaviz.hlo.shape import F32
>>> x = parameter(0, Shape.array(F32, (2, 3)))
>>> reshape(transpose(x, (1, 0)), (6,))
%reshape = f32[6]{0} reshape(%transpose)
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from xlaviz.hlo.module import Computation, Instruction, Origin, PadDim, SliceDim
from xlaviz.hlo.ops import defaults
from xlaviz.hlo.rule_checks import one_or_tuple
from xlaviz.hlo.shape import PRED, S32, S64, DType, Shape


def op(opcode: str, shape: Shape, *operands: Instruction, **attributes: Any) -> Instruction:
    origin = operands[0].origin if operands else Origin()
    return Instruction(opcode, opcode, shape, operands, {**defaults(opcode), **attributes}, origin)


def parameter(number: int, shape: Shape) -> Instruction:
    return Instruction(f"param_{number}", "parameter", shape, (), {"number": number})


def constant(dtype: DType, value: Any) -> Instruction:
    literal = np.asarray(value, dtype.numpy)
    return op("constant", Shape.array(dtype, literal.shape), literal=literal)


def full(shape: Shape, value: Any) -> Instruction:
    """Return an array of one value, or a tuple of such arrays."""
    if shape.is_tuple:
        return tuple_of(full(part, value) for part in shape.parts)
    if shape.size == 0:
        return constant(shape.dtype, np.zeros(shape.dims))
    return broadcast(constant(shape.dtype, value), shape.dims)


def index_type(count: int) -> DType:
    """Return the narrower of s32 and s64 that can hold `count`."""
    return S32 if count < 2**31 else S64


def iota(dtype: DType, dims: Iterable[int], dimension: int) -> Instruction:
    return op("iota", Shape.array(dtype, dims), iota_dimension=dimension)


def elementwise(opcode: str, *operands: Instruction) -> Instruction:
    """Return an operation whose result has the type of its last operand."""
    return op(opcode, operands[-1].shape.row_major(), *operands)


def with_scalar(opcode: str, x: Instruction, value: Any) -> Instruction:
    return elementwise(opcode, x, full(x.shape, value))


def map_(function: Computation, *operands: Instruction) -> Instruction:
    dims = operands[0].shape.dims
    return op(
        "map", Shape.array(function.root.dtype, dims), *operands, dimensions=tuple(range(len(dims))), to_apply=function
    )


def compare(a: Instruction, direction: str, b: Instruction) -> Instruction:
    return op("compare", Shape.array(PRED, a.shape.dims), a, b, direction=direction)


def convert(x: Instruction, dtype: DType, opcode: str = "convert") -> Instruction:
    return x if x.dtype is dtype else op(opcode, Shape.array(dtype, x.shape.dims), x)


def broadcast(x: Instruction, dims: Iterable[int], dimensions: Iterable[int] = ()) -> Instruction:
    return op("broadcast", Shape.array(x.dtype, dims), x, dimensions=tuple(dimensions))


def reshape(x: Instruction, dims: Iterable[int]) -> Instruction:
    shape = Shape.array(x.dtype, dims)
    return x if shape == x.shape else op("reshape", shape, x)


def bitcast(x: Instruction, shape: Shape) -> Instruction:
    return x if shape == x.shape else op("bitcast", shape, x)


def transpose(x: Instruction, order: Iterable[int]) -> Instruction:
    dimensions = tuple(order)
    if dimensions == tuple(range(x.shape.rank)):
        return x
    return op("transpose", Shape.array(x.dtype, pick(x.shape.dims, dimensions)), x, dimensions=dimensions)


def slice_along(x: Instruction, dimension: int, start: int, stop: int) -> Instruction:
    ranges = tuple(SliceDim(start, stop) if d == dimension else SliceDim(0, n) for d, n in enumerate(x.shape.dims))
    return op("slice", Shape.array(x.dtype, (r.stop - r.start for r in ranges)), x, slice=ranges)


def pad_end(x: Instruction, value: Instruction, dimension: int, amount: int) -> Instruction:
    if not amount:
        return x
    padding = tuple(PadDim(0, amount * (d == dimension)) for d in range(x.shape.rank))
    dims = (n + p.high for n, p in zip(x.shape.dims, padding, strict=True))
    return op("pad", Shape.array(x.dtype, dims), x, value, padding=padding)


def concatenate(parts: Sequence[Instruction], dimension: int) -> Instruction:
    dims = list(parts[0].shape.dims)
    dims[dimension] = sum(part.shape.dims[dimension] for part in parts)
    return op("concatenate", Shape.array(parts[0].dtype, dims), *parts, dimensions=(dimension,))


def gather_flat(x: Instruction, positions: Instruction) -> Instruction:
    """Return the elements at these row-major positions, which are clamped."""
    flat, dims = reshape(x, [x.shape.size]), positions.shape.dims
    numbers = {"offset_dims": (), "collapsed_slice_dims": (0,), "start_index_map": (0,), "slice_sizes": (1,)}
    return op("gather", Shape.array(x.dtype, dims), flat, positions, index_vector_dim=len(dims), **numbers)


def scatter_flat(
    vector: Instruction, positions: Instruction, updates: Instruction, combiner: Computation
) -> Instruction:
    """Combine each update into the element at its position. An update whose position is out of range is dropped."""
    operands = vector, reshape(positions, (positions.shape.size, 1)), reshape(updates, [updates.shape.size])
    numbers = {"update_window_dims": (), "inserted_window_dims": (0,), "scatter_dims_to_operand_dims": (0,)}
    return op("scatter", vector.shape, *operands, index_vector_dim=1, to_apply=combiner, **numbers)


def reduce(
    inputs: Sequence[Instruction], inits: Sequence[Instruction], dimensions: Iterable[int], reducer: Computation
) -> Instruction:
    reduced = tuple(sorted(dimensions))
    dims = pick(inputs[0].shape.dims, others(inputs[0].shape.rank, reduced))
    shape = one_or_tuple([Shape.array(init.dtype, dims) for init in inits])
    return op("reduce", shape, *inputs, *inits, dimensions=reduced, to_apply=reducer)


def binary_reducer(opcode: str, dtype: DType) -> Computation:
    arguments = [parameter(number, Shape(dtype)) for number in range(2)]
    return Computation.of(f"{opcode}_{dtype}", arguments, elementwise(opcode, *arguments))


def tuple_of(values: Iterable[Instruction]) -> Instruction:
    elements = tuple(values)
    return op("tuple", Shape.tuple_of(element.shape for element in elements), *elements)


def part(x: Instruction, index: int) -> Instruction:
    """Return element `index` of a tuple."""
    if x.opcode == "tuple":
        return x.operands[index]
    return op("get-tuple-element", x.shape.parts[index], x, index=index)


def unpack(x: Instruction) -> list[Instruction]:
    """Return the elements of a tuple, or a list of just `x` if it is an array."""
    return [part(x, index) for index in range(len(x.shape.parts))] if x.shape.is_tuple else [x]


def pack(values: Sequence[Instruction]) -> Instruction:
    """Return a tuple of several values, or the value itself if there is only one."""
    return values[0] if len(values) == 1 else tuple_of(values)


def with_attributes(x: Instruction, **changes: Any) -> Instruction:
    return x.replace(attributes={**x.attributes, **changes})


def named_like(x: Instruction, original: Instruction) -> Instruction:
    return x.replace(name=original.name, origin=original.origin)


def inline(computation: Computation, arguments: Sequence[Instruction]) -> Instruction:
    """Return a computation's root, computed from `arguments` in place of its parameters."""
    new: dict[Instruction, Instruction] = {}
    for old in computation.instructions:
        if old.opcode == "parameter":
            new[old] = arguments[old["number"]]
        else:
            new[old] = old.replace(operands=tuple(new[operand] for operand in old.operands))
    return new[computation.root]


def rewrite_pairs(computation: Computation, rule: Callable[[Instruction, Instruction], Instruction]) -> Computation:
    """Like `Computation.rewrite`, but the rule gets each instruction both as it was and with its new operands."""
    originals = iter(computation.instructions)
    return computation.rewrite(lambda new: rule(next(originals), new))


def pick(values: Sequence[int], positions: Iterable[int]) -> tuple[int, ...]:
    """Return the values at these positions."""
    return tuple(values[position] for position in positions)


def others(rank: int, dimensions: Sequence[int]) -> tuple[int, ...]:
    """Return the dimension numbers below `rank` that are not among `dimensions`."""
    return tuple(d for d in range(rank) if d not in dimensions)


def argsort(values: Sequence[int]) -> tuple[int, ...]:
    """Return the positions of the values from least to greatest: for a permutation, its inverse."""
    return tuple(sorted(range(len(values)), key=values.__getitem__))


class Names:
    """Generates unique names, numbering repeats as XLA does.

    >>> names = Names(["add"])
    >>> names.fresh("add"), names.fresh("add.1"), names.fresh("copy")
    ('add.1', 'add.2', 'copy')
    """

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._last: dict[str, int] = {}

    def fresh(self, name: str) -> str:
        if name in self._taken:
            stem = re.sub(r"\.\d+$", "", name)
            while name in self._taken:
                self._last[stem] = self._last.get(stem, 0) + 1
                name = f"{stem}.{self._last[stem]}"
        self._taken.add(name)
        return name
