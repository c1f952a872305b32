"""The parts of a fusion that decide its schedule: roots, heroes, epilogues, side outputs and groups."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xlaviz.analysis.reductions import reduction_shape
from xlaviz.analysis.transposes import is_tileable_transpose, keeps_positions
from xlaviz.hlo.module import Computation, Instruction, post_order
from xlaviz.hlo.ops import kind
from xlaviz.hlo.shape import Shape


class Root(NamedTuple):
    """Output `number` of a fusion, which is result `part` of the instruction `value`.

    The hero, in XLA's term, is the instruction that the schedule is built around. The operations between it and the
    root keep every element at its position in memory, so the root has the same element order as result `hero_part` of
    the hero.
    """

    number: int
    value: Instruction
    part: int
    hero: Instruction
    hero_part: int

    @property
    def shape(self) -> Shape:
        return self.value.shape.leaves[self.part]

    @property
    def hero_shape(self) -> Shape:
        return self.hero.shape.leaves[self.hero_part]

    @property
    def epilogue(self) -> tuple[Instruction, ...]:
        """The instructions after the hero, up to the root."""
        after = {self.hero: None}
        for instruction in post_order([self.value]):
            if any(operand in after for operand in instruction.operands):
                after[instruction] = None
        return tuple(after)[1:]

    @property
    def is_reduction(self) -> bool:
        """Whether XLA tiles this root: its hero is a tileable reduce that is race-free or has no epilogue."""
        shape = reduction_shape(self.hero)
        return bool(shape and shape.tileable and (shape.race_free or self.hero is self.value))


@dataclass(frozen=True)
class Fusion:
    """A fused computation with its roots, one for each array in its result."""

    computation: Computation
    roots: tuple[Root, ...]

    @cached_property
    def bits_in(self) -> float:
        """The narrowest operand's element width; infinite if there is none."""
        return _narrowest(parameter.shape for parameter in self.computation.parameters)

    @cached_property
    def bits_out(self) -> float:
        """The narrowest root's element width. As in XLA, a variadic reduce does not count."""
        return _narrowest(root.value.shape for root in self.roots)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The distinct element counts of the non-empty roots, largest first."""
        return tuple(sorted({root.shape.size for root in self.roots} - {0}, reverse=True))

    @cached_property
    def folds(self) -> tuple[Instruction, ...]:
        """The reduces, reduce-windows, dots and convolutions, each of which needs a loop."""
        return tuple(i for i in self.computation.instructions if kind(i) == "fold")

    @cached_property
    def reductions(self) -> tuple[Root, ...]:
        return tuple(root for root in self.roots if root.is_reduction)

    @cached_property
    def transposes(self) -> tuple[Root, ...]:
        return tuple(root for root in self.roots if is_tileable_transpose(root.hero))

    def side_outputs(self, tiled: Sequence[Root]) -> tuple[Root, ...]:
        """Return the roots that are not in `tiled`. They are stored while the inputs of the tiled ones are read."""
        return tuple(root for root in self.roots if root not in tiled)

    def groups(self, reductions: Sequence[Root]) -> tuple[tuple[Root, ...], ...]:
        """Split the roots into groups that share no work, and so can run in blocks of their own.

        Constants and scalars are too cheap to count as shared between reductions. Side outputs stay together.
        """
        reducing = sum(1 << root.number for root in reductions)
        feeds = dict.fromkeys(self.computation.instructions, 0)  # Sets of roots, one bit for each.
        for root in self.roots:
            feeds[root.value] |= 1 << root.number
        together = {*feeds.values(), (1 << len(self.roots)) - 1 - reducing}
        for instruction in reversed(self.computation.instructions):
            fed = feeds[instruction]
            for operand in instruction.operands:
                feeds[operand] |= fed
            # Clearing the lowest bit leaves every reduction but the first, which a cheap value does not tie to it.
            later_reductions = fed & reducing & ((fed & reducing) - 1)
            together.add(fed - later_reductions if _is_cheap(instruction) else fed)
        groups: list[int] = []
        for roots in together - {0}:
            groups = [g for g in groups if not g & roots] + [roots | sum(g for g in groups if g & roots)]
        groups.sort(key=lambda group: group & -group)
        return tuple(tuple(root for root in self.roots if group >> root.number & 1) for group in groups)


def _narrowest(shapes: Iterable[Shape]) -> float:
    return min((shape.dtype.bits for shape in shapes if shape.dtype.bits), default=math.inf)


def _is_cheap(instruction: Instruction) -> bool:
    source = instruction.operands[0] if instruction.opcode == "broadcast" else instruction
    return source.opcode == "constant" or not (source.shape.rank or source.shape.is_tuple)


def analyse(computation: Computation, staged: Callable[[Instruction], object] = is_tileable_transpose) -> Fusion:
    """Find the roots and their heroes.

    A hero is a transpose for which `staged` is true, or else a concatenate, or else a reduce, or else the root itself.
    """
    searches = [_find_heroes(computation, test) for test in (staged, lambda i: i.opcode == "concatenate")]
    roots = []
    for number, (value, part) in enumerate(results(computation)):
        reached, reached_part = _skip_unary(value, part)
        if hero := next((found[reached] for found in searches if reached in found), None):
            roots.append(Root(number, value, part, hero, 0))
        elif reached.opcode == "reduce":
            roots.append(Root(number, value, part, reached, reached_part))
        else:
            roots.append(Root(number, value, part, value, part))
    return Fusion(computation, tuple(roots))


def results(computation: Computation) -> list[tuple[Instruction, int]]:
    """Return, for each array that a computation returns, the instruction that makes it and which result it is."""
    return producers(computation.root)


def producers(value: Instruction) -> list[tuple[Instruction, int]]:
    """Return, for each array in a value, the instruction that makes it and which result it is, behind any tuples."""
    if value.opcode == "tuple":
        return [leaf for operand in value.operands for leaf in producers(operand)]
    if value.opcode == "get-tuple-element":
        start = sum(len(part.leaves) for part in value.operands[0].shape.parts[: value["index"]])
        return producers(value.operands[0])[start : start + len(value.shape.leaves)]
    return [(value, part) for part in range(len(value.shape.leaves))]


def _skip_unary(value: Instruction, part: int) -> tuple[Instruction, int]:
    """Follow unary operations that keep elements at their positions, and return the value where they end."""
    while len(value.operands) == 1 and not value.shape.is_tuple:
        operand = value.operands[0]
        if operand.opcode == "parameter" or not keeps_positions(value, operand):
            break
        value, part = producers(operand)[0]
    return value, part


def _is_intermediate(user: Instruction, operand: Instruction) -> bool:
    """Whether an operation may stand between a hero and its root."""
    return len(user.operands) <= 3 and keeps_positions(user, operand)


def _find_heroes(
    computation: Computation, is_candidate: Callable[[Instruction], object]
) -> dict[Instruction, Instruction]:
    """Map instructions to their heroes.

    An instruction has one if it reaches exactly one candidate through intermediate operations, and all that uses that
    candidate is intermediate too.
    """
    reached: dict[Instruction, set[Instruction]] = {}
    for instruction in computation.instructions:
        if is_candidate(instruction):
            reached[instruction] = {instruction}
        elif through := [reached[o] for o in instruction.operands if o in reached and _is_intermediate(instruction, o)]:
            reached[instruction] = max(through, key=len) if any(len(m) > 1 for m in through) else set().union(*through)
    eligible: set[Instruction] = set()
    for instruction in reversed(computation.instructions if reached else ()):
        users = computation.users[instruction]
        if all(user in eligible and (user.opcode == "tuple" or _is_intermediate(user, instruction)) for user in users):
            eligible.add(instruction)
    return {instruction: hero for instruction, (hero, *others) in reached.items() if not others and hero in eligible}
