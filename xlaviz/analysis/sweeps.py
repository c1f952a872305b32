"""A fusion as passes over the input of its reduces: what each pass computes, and what it leaves for the next.

Softmax takes three: one for the maximum, one for the sum, and one to store. A sum with any epilogue takes one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal

from xlaviz.analysis.in_place import behind_bitcasts
from xlaviz.analysis.reductions import ReductionShape, kept_shape, reduction_shape
from xlaviz.analysis.transposes import keeps_positions, same_order
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import Shape

Place = Literal["wide", "narrow", "elsewhere"]
"""Where a value is needed: at the position of an element of the reduces' input, at that of its result, or neither."""

WIDE, NARROW = frozenset(["wide"]), frozenset(["narrow"])
MADE_ON_THE_SPOT = ("broadcast", "iota", "constant")


@dataclass(frozen=True, eq=False)
class Sweep:
    """Reduces of one shape, of which no thread needs any result but that of the row or column that it works on."""

    shape: ReductionShape
    reduces: tuple[Instruction, ...]
    roots: tuple[Instruction, ...]
    places: Mapping[Instruction, frozenset[Place]]
    """For each instruction, operands first."""

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape.dims)

    @cached_property
    def ready(self) -> Mapping[Instruction, int]:
        """How many passes must be over before each value can be computed."""
        found: dict[Instruction, int] = {}
        for i in self.places:
            found[i] = max((found.get(operand, 0) for operand in i.operands), default=0) + (i in self.reduces)
        return found

    @cached_property
    def passes(self) -> int:
        return max(*(self.ready[r] for r in self.reduces), *(self.ready[r] + self.is_wide(r) for r in self.roots))

    def is_wide(self, value: Instruction) -> bool:
        return value.shape.leaves[0].size == self.size

    @cached_property
    def sources(self) -> tuple[Instruction, ...]:
        """The arrays that the passes read, each element where it stands: parameters, or slices of them and the like."""
        return tuple(i for i in self._loaded if not any(operand in self._loaded for operand in self._in_step(i)))

    @cached_property
    def element_bytes(self) -> int:
        """The widest element of the arrays that are read or written whole."""
        arrays = (*self.sources, *filter(self.is_wide, self.roots)) or (self.reduces[0].operands[0],)
        return max(array.dtype.bytes for array in arrays)

    @cached_property
    def kept(self) -> Mapping[Instruction, range]:
        """The values that one pass computes and a later one needs, each with the passes of its life."""
        wanted: dict[Instruction, set[int]] = defaultdict(set)
        for root in filter(self.is_wide, self.roots):
            wanted[behind_bitcasts(root)].add(self.ready[root])
        for i in reversed(list(self.places)):
            if i in self.reduces or i in wanted:
                first = self.ready[i] - 1 if i in self.reduces else min(wanted[i])
                for operand in i.inputs if i in self.reduces else self._in_step(i):
                    wanted[behind_bitcasts(operand)].add(first)
        return {i: range(min(wanted[i]), max(wanted[i]) + 1) for i in self._loaded if len(wanted[i]) > 1}

    @cached_property
    def spread(self) -> tuple[Instruction, ...]:
        """What is computed from a finished reduce and then broadcast, such as a mean: worth doing once a row."""
        broadcasts = (i for i, places in self.places.items() if i.opcode == "broadcast" and places == WIDE)
        values = dict.fromkeys(behind_bitcasts(i.operands[0]) for i in broadcasts if self.ready[i])
        return tuple(i for i in self.places if i in values and i.opcode not in ("reduce", "get-tuple-element"))

    @cached_property
    def _loaded(self) -> Mapping[Instruction, None]:
        """The values that are needed only where they stand, and that take a load from memory to compute."""
        found: dict[Instruction, None] = {}
        for i, places in self.places.items():
            if places == WIDE and i.opcode not in MADE_ON_THE_SPOT and not i.shape.is_tuple:
                operands = self._in_step(i)
                if not operands or any(operand in found for operand in operands):
                    found[i] = None
        return found

    def _in_step(self, i: Instruction) -> list[Instruction]:
        return [operand for operand in i.operands if i.opcode != "parameter" and _stays(i, operand)]


def find_sweep(instructions: Sequence[Instruction], roots: Iterable[Instruction]) -> Sweep | None:
    """Return the sweep around the largest reduce, or None if the roots do not line up with it.

    `instructions` has operands first. A reduce that it leaves out, being of another shape or needed elsewhere, is a
    serial loop inside some value.
    """
    shapes = {i: shape for i in instructions if (shape := reduction_shape(i))}
    if not shapes:
        return None
    hero = max(reversed(shapes), key=lambda i: (shapes[i].tileable, i.operands[0].shape.size))
    pattern, inside, roots = _reduced_runs(hero), set(instructions), tuple(dict.fromkeys(roots))
    ends: dict[int, Place] = {hero.operands[0].shape.size: "wide", hero.shape.leaves[0].size: "narrow"}
    if len(ends) == 1 or any(root.shape.leaves[0].size not in ends for root in roots):
        return None
    places: dict[Instruction, set[Place]] = defaultdict(set, {r: {ends[r.shape.leaves[0].size]} for r in roots})
    reduces = []
    for i in reversed(instructions):
        here = places.get(i)
        if not here:
            continue
        is_swept = i in shapes and here == NARROW and _reduced_runs(i) == pattern and _keeps_order(i)
        if is_swept:
            reduces.append(i)
        for number, operand in enumerate(i.operands):
            if is_swept:
                places[operand].add("wide" if number < len(i.inputs) else "elsewhere")
            elif i.opcode == "get-tuple-element" or _stays(i, operand):
                places[operand] |= here
            else:
                places[operand].add("narrow" if here == WIDE and _broadcast_runs(i) == pattern else "elsewhere")
    if hero not in reduces:
        return None
    ordered = (*(i for i in places if i not in inside), *(i for i in instructions if i in places))
    return Sweep(shapes[hero], tuple(reversed(reduces)), roots, {i: frozenset(places[i]) for i in ordered})


Runs = tuple[tuple[bool, int], ...]
"""An array's sizes in memory order, each with whether it is reduced. Neighbours that agree are merged."""


def _runs(shape: Shape, reduced: Iterable[int]) -> Runs:
    gone = set(reduced)
    sizes = [(d in gone, shape.dims[d]) for d in shape.major_to_minor if shape.dims[d] != 1]
    return tuple((flag, math.prod(n for _, n in run)) for flag, run in groupby(sizes, key=lambda pair: pair[0]))


def _reduced_runs(reduce: Instruction) -> Runs:
    return _runs(reduce.operands[0].shape, reduce["dimensions"])


def _broadcast_runs(i: Instruction) -> Runs | None:
    """Return the runs of the reduce that would undo a broadcast."""
    if i.opcode != "broadcast":
        return None
    source = i.operands[0].shape
    given = [i["dimensions"][d] for d in source.major_to_minor if source.dims[d] != 1]
    if given != [d for d in i.shape.major_to_minor if d in given]:
        return None
    return _runs(i.shape, (d for d in range(i.shape.rank) if d not in given))


def _keeps_order(reduce: Instruction) -> bool:
    """Whether all its inputs lie alike in memory, and its results in the order that they have there."""
    first, kept = reduce.operands[0].shape, kept_shape(reduce)
    return all(same_order(first, x.shape) for x in reduce.inputs) and all(
        same_order(kept, leaf) for leaf in reduce.shape.leaves
    )


def _stays(user: Instruction, operand: Instruction) -> bool:
    return not operand.shape.is_tuple and not user.shape.is_tuple and keeps_positions(user, operand)
