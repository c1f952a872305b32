"""A reduce as XLA:GPU sees it: a row or a column reduction of three sizes."""

import math
from dataclasses import dataclass
from typing import Literal

from xlaviz.analysis.reordering import depends_on_order
from xlaviz.hlo.build import others
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import Shape

ROW_BOUND, BATCH_BOUND, COLUMN_BOUND = 16384, 8, 4096
"""The most elements that one of XLA's blocks reduces along a row, across a batch of rows, and down a column."""

_SHORTEST_COLUMN = ((32, 32), (8, 64), (3, 128), (0, 256))
"""Pairs (columns, length): with at least that many columns, XLA tiles those of at least that length."""


@dataclass(frozen=True, slots=True)
class ReductionShape:
    """Sizes in memory order: a row reduction is (B, K, R) -> (K), and a column reduction (A, R, C) -> (A, C).

    >>> rgb = ReductionShape("row", (1, 1000, 3))
    >>> rgb.tileable, rgb.race_free, str(rgb)
    (False, True, 'row reduction (B, K, R) = (1, 1000, 3)')
    """

    kind: Literal["row", "column"]
    dims: tuple[int, int, int]

    @property
    def is_row(self) -> bool:
        return self.kind == "row"

    @property
    def length(self) -> int:
        """R, the length of a row or of a column."""
        return self.dims[2] if self.is_row else self.dims[1]

    @property
    def kept(self) -> tuple[int, ...]:
        return self.dims[1:2] if self.is_row else self.dims[::2]

    @property
    def shortest_tiled(self) -> int:
        """The least length at which several threads always share a row or a column."""
        return 32 if self.is_row else next(length for columns, length in _SHORTEST_COLUMN if self.dims[2] >= columns)

    @property
    def tileable(self) -> bool:
        """Whether XLA has several threads share an output, rather than give each a serial loop."""
        return self.length >= self.shortest_tiled or (self.is_row and 32 % self.length == 0)

    @property
    def race_free(self) -> bool:
        """Whether XLA lets one block finish each output."""
        if self.is_row:
            return self.length <= ROW_BOUND and self.dims[0] <= BATCH_BOUND
        return self.length <= COLUMN_BOUND

    def __str__(self) -> str:
        return f"{self.kind} reduction {'(B, K, R)' if self.is_row else '(A, R, C)'} = {self.dims}"


def reduction_shape(reduce: Instruction) -> ReductionShape | None:
    """Return a reduce as a row or a column reduction.

    Return None for any other operation, and for a reduce that must be a serial loop: one whose input is empty, whose
    result depends on the order of the elements, or whose kept and reduced dimensions are both not adjacent in memory.
    """
    if reduce.opcode != "reduce" or not (source := reduce.operands[0].shape).size or depends_on_order(reduce):
        return None
    if reduce.shape.leaves[0].size == 1:
        return ReductionShape("row", (1, 1, source.size))
    reduced = [d in reduce["dimensions"] for d in source.major_to_minor]
    if around_kept := _split(source.physical_dims, [not flag for flag in reduced]):
        x, y, z = around_kept
        return ReductionShape("column", (1, x, y)) if z == 1 else ReductionShape("row", (x, y, z))
    if around_reduced := _split(source.physical_dims, reduced):
        x, y, z = around_reduced
        return ReductionShape("row", (1, x, y)) if z == 1 else ReductionShape("column", (x, y, z))
    return None


def _split(sizes: tuple[int, ...], marked: list[bool]) -> tuple[int, int, int] | None:
    """Return the products of the sizes before, among and after the marked ones, or None if those are not adjacent."""
    start = marked.index(True)
    stop = start + sum(marked)
    if not all(marked[start:stop]):
        return None
    return math.prod(sizes[:start]), math.prod(sizes[start:stop]), math.prod(sizes[stop:])


def kept_shape(reduce: Instruction) -> Shape:
    """Return the result's sizes, laid out in the order that they have in the input's memory."""
    source = reduce.operands[0].shape
    kept = others(source.rank, reduce["dimensions"])
    layout = tuple(kept.index(d) for d in source.layout if d in kept)
    return Shape(source.dtype, tuple(source.dims[d] for d in kept), layout)
