"""Replace calls by their bodies, and drop the wrappers that only order or annotate values."""

from __future__ import annotations

from collections.abc import Callable

from xlaviz.analysis.library import target
from xlaviz.analysis.passes.layouts import relayout
from xlaviz.errors import LimitError
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.shape import Shape
from xlaviz.hlo.shape_rules import ANNOTATIONS

MAX_INSTRUCTIONS = 100_000
"""The most instructions that inlining may add to one computation."""

TRANSPARENT = ("opt-barrier", "add-dependency", "domain")


def inline_calls(computation: Computation, keep: Callable[[Instruction], bool] = lambda _: False) -> Computation:
    """Inline every call, and every fusion but those to `keep`."""
    sizes: dict[Computation, int] = {}
    bodies: dict[Computation, Computation] = {}

    def callee(instruction: Instruction) -> Computation | None:
        if instruction.opcode == "call":
            return instruction["to_apply"]
        if instruction.opcode == "async-start" or (instruction.opcode == "fusion" and not keep(instruction)):
            return instruction["calls"]
        return None

    def size(body: Computation) -> int:
        if body not in sizes:
            sizes[body] = sum(size(inner) if (inner := callee(i)) else 1 for i in body.instructions)
        return sizes[body]

    def flatten(body: Computation) -> Computation:
        if body not in bodies:
            bodies[body] = body.rewrite(rule)
        return bodies[body]

    def expansion(body: Computation, call: Instruction, shape: Shape) -> Instruction:
        """A bitcast on either side reads memory by the layout that it was written for, so those are kept."""
        arguments = [relayout(x, p.shape) for x, p in zip(call.operands, body.parameters, strict=True)]
        return relayout(build.inline(flatten(body), arguments), shape)

    def rule(instruction: Instruction) -> Instruction:
        if instruction.opcode in ("async-done", "copy-done"):
            start = instruction.operands[0]
            while start.opcode == "async-update":
                start = start.operands[0]
            if start.opcode == "copy-start":
                return start.replace(opcode="copy", shape=instruction.shape, attributes={})
            if start.opcode == "async-start":
                return expansion(start["calls"], start, instruction.shape)
        elif instruction.opcode != "async-start" and (body := callee(instruction)):
            return expansion(body, instruction, instruction.shape)
        return unwrap(instruction)

    if size(computation) > len(computation.instructions) + MAX_INSTRUCTIONS:
        raise LimitError(
            f"Inlining the calls in %{computation.name} would give {size(computation):,} instructions. "
            f"The limit is {MAX_INSTRUCTIONS:,} more than it has."
        )
    return flatten(computation)


def unwrap(instruction: Instruction) -> Instruction:
    """Return the value that an instruction only passes on, or else the instruction."""
    if instruction.opcode == "get-tuple-element" and instruction.operands[0].opcode == "tuple":
        return relayout(instruction.operands[0].operands[instruction["index"]], instruction.shape)
    passes_on = instruction.opcode in TRANSPARENT or target(instruction) in ANNOTATIONS
    if passes_on and instruction.operands and instruction.operands[0].shape.matches(instruction.shape):
        return relayout(instruction.operands[0], instruction.shape)
    return instruction


def with_flat_callees(instruction: Instruction) -> Instruction:
    """Return the instruction with no calls or fusions left in its reducer, comparator or the like."""
    flat = {
        key: inline_calls(value)
        for key, value in instruction.attributes.items()
        if isinstance(value, Computation) and any(i.opcode in ("call", "fusion") for i in value.instructions)
    }
    return build.with_attributes(instruction, **flat) if flat else instruction
