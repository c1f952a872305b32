"""Alias and liveness analysis: which arrays each instruction's result holds, and when each array is last read."""

from __future__ import annotations

import math
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from xlaviz.hlo.module import Computation, Instruction

_SAME_ARRAYS = ("tuple", "bitcast", "opt-barrier")


class ArrayValue(NamedTuple):
    """One array: a leaf of the result of the instruction that makes it."""

    instruction: Instruction
    leaf: int


class Dataflow:
    """Traces arrays through what moves no data: tuples, bitcasts, barriers and loop-invariant state."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self.values: dict[Instruction, tuple[ArrayValue, ...]] = {}
        self.bodies: dict[Instruction, Dataflow] = {}
        self.producers: list[Instruction] = []
        """The instructions that make arrays, in order."""
        self.last_read: dict[ArrayValue, float] = {}
        """A position in `producers`; infinite for results."""
        self._leaf_starts: dict[Instruction, list[int]] = {}
        for instruction in computation.instructions:
            self.values[instruction] = self._trace(instruction)
        self.results = self.values[computation.root]
        self.last_read.update(dict.fromkeys(self.results, math.inf))

    @cached_property
    def parameters(self) -> tuple[ArrayValue, ...]:
        return tuple(value for parameter in self.computation.parameters for value in self.values[parameter])

    def operands(self, instruction: Instruction) -> tuple[ArrayValue, ...]:
        return tuple(value for operand in instruction.operands for value in self.values[operand])

    def is_invariant(self, leaf: int) -> bool:
        """Whether this computation, as a loop's body, returns this array of its state unchanged."""
        return self.results[leaf] == self.parameters[leaf]

    def _trace(self, instruction: Instruction) -> tuple[ArrayValue, ...]:
        if instruction.opcode == "get-tuple-element":
            return self._part(instruction.operands[0], instruction["index"])
        operands = self.operands(instruction)
        if instruction.opcode in _SAME_ARRAYS:
            return operands
        made = tuple(ArrayValue(instruction, leaf) for leaf in range(len(instruction.shape.leaves)))
        if instruction.opcode in ("parameter", "constant"):
            return made
        self.last_read.update(dict.fromkeys(operands, len(self.producers)))
        self.producers.append(instruction)
        if instruction.opcode == "while":
            body = self.bodies[instruction] = Dataflow(instruction["body"])
            return tuple(operands[value.leaf] if body.is_invariant(value.leaf) else value for value in made)
        return made

    def _part(self, whole: Instruction, index: int) -> tuple[ArrayValue, ...]:
        if whole not in self._leaf_starts:
            self._leaf_starts[whole] = list(accumulate((len(part.leaves) for part in whole.shape.parts), initial=0))
        starts = self._leaf_starts[whole]
        return self.values[whole][starts[index] : starts[index + 1]]
