"""Multi-pass reductions: a fusion as a few passes over the input of its reduces, and what each leaves for the next.

Softmax takes three passes: one for the maximum, one for the sum, and one to store. A sum with any epilogue takes one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal

from xlaviz.analysis.in_place import skip_bitcasts
from xlaviz.analysis.reductions import ReductionShape, kept_shape, reduction_shape
from xlaviz.analysis.transposes import keeps_positions, same_order
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import Shape

ReductionIndex = Literal["input", "result", "other"]
"""The index at which a value is needed: "input" is that of the reduces' input, and "result" that of their result."""

AT_INPUT, AT_RESULT = frozenset(["input"]), frozenset(["result"])
GENERATED = ("broadcast", "iota", "constant")
SECTOR_BYTES = 32


@dataclass(frozen=True, eq=False)
class ReductionPasses:
    """Reduces of one shape, where each thread needs only the results of the row or column that it works on."""

    shape: ReductionShape
    reduces: tuple[Instruction, ...]
    roots: tuple[Instruction, ...]
    needed_at: Mapping[Instruction, frozenset[ReductionIndex]]
    """The indices at which each instruction is needed, with operands before their users."""

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape.dims)

    @cached_property
    def passes_before(self) -> Mapping[Instruction, int]:
        """How many passes must be over before each value can be computed."""
        found: dict[Instruction, int] = {}
        for i in self.needed_at:
            found[i] = max((found.get(operand, 0) for operand in i.operands), default=0) + (i in self.reduces)
        return found

    @cached_property
    def passes(self) -> int:
        return max(
            *(self.passes_before[r] for r in self.reduces),
            *(self.passes_before[r] + self.has_input_size(r) for r in self.roots),
        )

    def has_input_size(self, value: Instruction) -> bool:
        """Whether a value has as many elements as the reduces' input."""
        return value.shape.leaves[0].size == self.size

    @cached_property
    def sources(self) -> tuple[Instruction, ...]:
        """The arrays that the passes load at the input's index: parameters, or slices and other views of them."""
        return tuple(
            i for i in self._loaded if not any(operand in self._loaded for operand in self._positionwise_operands(i))
        )

    @cached_property
    def element_bytes(self) -> int:
        """The widest element of the arrays that have the size of the input."""
        arrays = (*self.sources, *filter(self.has_input_size, self.roots)) or (self.reduces[0].operands[0],)
        return max(array.dtype.bytes for array in arrays)

    @property
    def block_bytes(self) -> int:
        """The least that one block must take if there are several passes: a whole row, or a sector's columns."""
        major, middle, minor = self.shape.dims
        run = minor * self.element_bytes
        return major * run if self.shape.is_row else middle * min(run, SECTOR_BYTES)

    @cached_property
    def live_ranges(self) -> Mapping[Instruction, range]:
        """The values that one pass computes and a later one needs, each with the passes in which it is live."""
        wanted: dict[Instruction, set[int]] = defaultdict(set)
        for root in filter(self.has_input_size, self.roots):
            wanted[skip_bitcasts(root)].add(self.passes_before[root])
        for i in reversed(list(self.needed_at)):
            if i in self.reduces or i in wanted:
                first = self.passes_before[i] - 1 if i in self.reduces else min(wanted[i])
                for operand in i.inputs if i in self.reduces else self._positionwise_operands(i):
                    wanted[skip_bitcasts(operand)].add(first)
        return {i: range(min(wanted[i]), max(wanted[i]) + 1) for i in self._loaded if len(wanted[i]) > 1}

    @cached_property
    def per_row_values(self) -> tuple[Instruction, ...]:
        """The values that are computed from a finished reduce and then broadcast, such as a mean.

        They need to be computed only once for each row or column.
        """
        broadcasts = (i for i, needed_at in self.needed_at.items() if i.opcode == "broadcast" and needed_at == AT_INPUT)
        values = dict.fromkeys(skip_bitcasts(i.operands[0]) for i in broadcasts if self.passes_before[i])
        return tuple(i for i in self.needed_at if i in values and i.opcode not in ("reduce", "get-tuple-element"))

    @cached_property
    def _loaded(self) -> Mapping[Instruction, None]:
        """The values that are needed only at the input's index, and that depend on a load from memory."""
        found: dict[Instruction, None] = {}
        for i, needed_at in self.needed_at.items():
            if needed_at == AT_INPUT and i.opcode not in GENERATED and not i.shape.is_tuple:
                operands = self._positionwise_operands(i)
                if not operands or any(operand in found for operand in operands):
                    found[i] = None
        return found

    def _positionwise_operands(self, i: Instruction) -> list[Instruction]:
        return [operand for operand in i.operands if i.opcode != "parameter" and _has_same_positions(i, operand)]


def find_reduction_passes(instructions: Sequence[Instruction], roots: Iterable[Instruction]) -> ReductionPasses | None:
    """Return the multi-pass reduction around the largest reduce, or None if the roots do not fit its shape.

    `instructions` lists operands first. A reduce of another shape, or one that is needed at another index, is not
    included. It is computed by a serial loop wherever it is used.
    """
    shapes = {i: shape for i in instructions if (shape := reduction_shape(i))}
    if not shapes:
        return None
    hero = max(reversed(shapes), key=lambda i: (shapes[i].tileable, i.operands[0].shape.size))
    pattern, inside, roots = _collapsed_input(hero), set(instructions), tuple(dict.fromkeys(roots))
    index_for_size: dict[int, ReductionIndex] = {
        hero.operands[0].shape.size: "input",
        hero.shape.leaves[0].size: "result",
    }
    if len(index_for_size) == 1 or any(root.shape.leaves[0].size not in index_for_size for root in roots):
        return None
    needed_at: dict[Instruction, set[ReductionIndex]] = defaultdict(
        set, {r: {index_for_size[r.shape.leaves[0].size]} for r in roots}
    )
    reduces = []
    for i in reversed(instructions):
        here = needed_at.get(i)
        if not here:
            continue
        is_included = i in shapes and here == AT_RESULT and _collapsed_input(i) == pattern and _keeps_order(i)
        if is_included:
            reduces.append(i)
        for number, operand in enumerate(i.operands):
            if is_included:
                needed_at[operand].add("input" if number < len(i.inputs) else "other")
            elif i.opcode == "get-tuple-element" or _has_same_positions(i, operand):
                needed_at[operand] |= here
            else:
                needed_at[operand].add("result" if here == AT_INPUT and _collapsed_broadcast(i) == pattern else "other")
    if hero not in reduces:
        return None
    ordered = (*(i for i in needed_at if i not in inside), *(i for i in instructions if i in needed_at))
    return ReductionPasses(shapes[hero], tuple(reversed(reduces)), roots, {i: frozenset(needed_at[i]) for i in ordered})


CollapsedDims = tuple[tuple[bool, int], ...]
"""An array's sizes in memory order, each with whether it is reduced. Adjacent ones of one kind are merged."""


def _collapsed(shape: Shape, reduced: Iterable[int]) -> CollapsedDims:
    reduced_dims = set(reduced)
    sizes = [(d in reduced_dims, shape.dims[d]) for d in shape.major_to_minor if shape.dims[d] != 1]
    return tuple((flag, math.prod(n for _, n in run)) for flag, run in groupby(sizes, key=lambda pair: pair[0]))


def _collapsed_input(reduce: Instruction) -> CollapsedDims:
    return _collapsed(reduce.operands[0].shape, reduce["dimensions"])


def _collapsed_broadcast(i: Instruction) -> CollapsedDims | None:
    """Return the collapsed dimensions of the reduce that would undo a broadcast."""
    if i.opcode != "broadcast":
        return None
    source = i.operands[0].shape
    given = [i["dimensions"][d] for d in source.major_to_minor if source.dims[d] != 1]
    if given != [d for d in i.shape.major_to_minor if d in given]:
        return None
    return _collapsed(i.shape, (d for d in range(i.shape.rank) if d not in given))


def _keeps_order(reduce: Instruction) -> bool:
    """Whether all of a reduce's inputs have one memory order, and its results keep that order."""
    first, kept = reduce.operands[0].shape, kept_shape(reduce)
    return all(same_order(first, x.shape) for x in reduce.inputs) and all(
        same_order(kept, leaf) for leaf in reduce.shape.leaves
    )


def _has_same_positions(user: Instruction, operand: Instruction) -> bool:
    return not operand.shape.is_tuple and not user.shape.is_tuple and keeps_positions(user, operand)
