"""Normalising transposes, and deciding whether a tile in shared memory is worth using for one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlaviz.hlo.module import Instruction
from xlaviz.hlo.ops import kind
from xlaviz.hlo.shape import Shape


class PackedTile(NamedTuple):
    """A tile whose 4-byte words each hold `vector` elements: `y` rows of `m * x` columns."""

    vector: int
    y: int
    m: int
    x: int


@dataclass(frozen=True, slots=True)
class Transposition:
    """A transpose in memory order, with dimensions of size 1 dropped and those that stay adjacent merged.

    Output dimension k is input dimension `permutation[k]`. `dims` are the input's sizes, and `bits` is an element's
    width.
    """

    dims: tuple[int, ...]
    permutation: tuple[int, ...]
    bits: int

    @property
    def output_dims(self) -> tuple[int, ...]:
        return tuple(self.dims[d] for d in self.permutation)

    @property
    def transposes_minor(self) -> bool:
        return self.permutation[-1] != len(self.dims) - 1

    @property
    def x(self) -> int:
        """The last input dimension that moves."""
        return len(self.dims) - (1 if self.transposes_minor else 2)

    @property
    def y(self) -> int:
        """The input dimension that takes the place of `x` in the output."""
        return self.permutation[self.x]

    @property
    def m(self) -> int | None:
        """The dimension before `x`, if it keeps its place in the output."""
        return self.x - 1 if self.permutation[self.x - 1] == self.x - 1 else None

    @property
    def packed_tile(self) -> PackedTile | None:
        """The packed tile for 8- and 16-bit elements, or None if whole words would not fill enough of it."""
        if self.bits not in (8, 16) or not self.transposes_minor:
            return None
        v = 32 // self.bits
        x, y = min(self.dims[self.x], 32 * v), min(self.dims[self.y], 32 * v)
        m = 1 if self.m is None else min(self.dims[self.m], 32 * v // x)
        whole_words = y % v == m * x % v == self.dims[self.y] % y % v == 0
        return PackedTile(v, y, m, x) if whole_words and min(y, m * x) >= 10 * v else None

    @property
    def tileable(self) -> bool:
        x, y = self.dims[self.x], self.dims[self.y]
        if not self.transposes_minor:
            run = self.bits * self.dims[-1]
            return run <= 64 and run * min(x, y) >= 128
        large = min(x, y) >= 16 or (min(x, y) >= 8 and x * y >= 8192)
        return self.packed_tile is not None or (large and self.bits != 4)

    def __str__(self) -> str:
        return f"{list(self.dims)} -> {list(self.output_dims)}"


def transposition(source: Shape, result: Shape, dimensions: Sequence[int]) -> Transposition | None:
    """Normalise a transpose whose result dimension k is source dimension `dimensions[k]`. None if no data moves.

    >>> from xlaviz.hlo.shape import F32
    >>> transposition(Shape.array(F32, (2, 3, 1, 5)), Shape.array(F32, (5, 1, 2, 3)), (3, 2, 0, 1))
    Transposition(dims=(6, 5), permutation=(1, 0), bits=32)
    """
    before = [d for d in source.major_to_minor if source.dims[d] != 1]
    runs: list[list[int]] = []
    for place in (before.index(dimensions[d]) for d in result.major_to_minor if result.dims[d] != 1):
        if runs and runs[-1][-1] + 1 == place:
            runs[-1].append(place)
        else:
            runs.append([place])
    if len(runs) < 2 or not source.size:
        return None
    ordered = sorted(runs)
    dims = tuple(math.prod(source.dims[before[place]] for place in run) for run in ordered)
    return Transposition(dims, tuple(map(ordered.index, runs)), source.dtype.bits)


def transpose_shape(instruction: Instruction) -> Transposition | None:
    """Return None unless it is a transpose that moves data."""
    if instruction.opcode != "transpose":
        return None
    return transposition(instruction.operands[0].shape, instruction.shape, instruction["dimensions"])


def is_tileable_transpose(instruction: Instruction) -> bool:
    """Return whether XLA would stage it in shared memory, which it does only between row-major layouts."""
    shape = transpose_shape(instruction)
    return bool(
        shape and shape.tileable and instruction.shape.is_row_major and instruction.operands[0].shape.is_row_major
    )


def same_order(a: Shape, b: Shape) -> bool:
    """Return whether two arrays have the same sizes, and keep each index at the same position in memory."""
    return a.dims == b.dims and (a.layout == b.layout or transposition(a, b, range(a.rank)) is None)


def keeps_positions(user: Instruction, operand: Instruction) -> bool:
    """Return whether each element of `user` needs only the element of `operand` at the same position in memory."""
    source, result = operand.shape, user.shape
    match user.opcode:
        case "bitcast":
            return source.size == result.size
        case "reshape":
            return same_order(source, source.row_major()) and same_order(result, result.row_major())
        case "transpose":
            return transpose_shape(user) is None
    return kind(user) == "elementwise" and same_order(source, result)
