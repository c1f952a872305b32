"""Replace calls by their bodies, and drop the wrappers that only order or annotate values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from xlaviz.analysis.library import target
from xlaviz.analysis.passes.layouts import relayout
from xlaviz.analysis.passes.naming import with_unique_names
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction, Origin
from xlaviz.hlo.shape import Shape
from xlaviz.hlo.structure_rules import ANNOTATIONS

TRANSPARENT = ("opt-barrier", "add-dependency", "domain")


def inline_calls(computation: Computation, keep: Callable[[Instruction], bool] = lambda _: False) -> Computation:
    """Inline every call and fusion and drop every opt-barrier, except those for which `keep` is true."""
    bodies: dict[Computation, Computation] = {}

    def flatten(body: Computation) -> Computation:
        if body not in bodies:
            bodies[body] = body.rewrite(rule)
        return bodies[body]

    def expansion(body: Computation, call: Instruction, shape: Shape) -> Instruction:
        """Inline one call. Its operands and result keep their layouts, since a bitcast depends on them."""
        arguments = [relayout(x, p.shape) for x, p in zip(call.operands, body.parameters, strict=True)]
        body = flatten(body)
        if call.opcode == "call" and call.origin.source_file:
            body = body.rewrite(lambda i: _with_source(i, call.origin))
        return relayout(build.inline(body, arguments), shape)

    def rule(instruction: Instruction) -> Instruction:
        if instruction.opcode.endswith("-done") and instruction.operands:
            start = instruction.operands[0]
            while start.opcode.endswith("-update") and start.operands:
                start = start.operands[0]
            if start.opcode == "copy-start":
                return start.replace(opcode="copy", shape=instruction.shape, attributes={})
            if start.opcode == "async-start":
                return expansion(start["calls"], start, instruction.shape)
            if start.opcode in ("fusion-start", "call-start"):
                return rule(start.replace(opcode=start.opcode.removesuffix("-start"), shape=instruction.shape))
        elif instruction.opcode == "call":
            return expansion(instruction["to_apply"], instruction, instruction.shape)
        elif instruction.opcode == "fusion" and not keep(instruction):
            return expansion(instruction["calls"], instruction, instruction.shape)
        return unless_kept(instruction, keep)

    return flatten(computation)


def _with_source(i: Instruction, call: Origin) -> Instruction:
    """Give an instruction its caller's line of Python if it has none, as those of JAX's own functions do not."""
    if i.origin.source_file or i.opcode == "parameter":
        return i
    return i.replace(origin=replace(i.origin, source_file=call.source_file, source_line=call.source_line))


def unless_kept(instruction: Instruction, keep: Callable[[Instruction], bool]) -> Instruction:
    """Unwrap an instruction, unless it is an opt-barrier for which `keep` is true."""
    return instruction if instruction.opcode == "opt-barrier" and keep(instruction) else unwrap(instruction)


def unwrap(instruction: Instruction) -> Instruction:
    """Return the value that an instruction passes on unchanged or, if it does more, the instruction itself."""
    if instruction.opcode == "get-tuple-element" and instruction.operands[0].opcode == "tuple":
        return relayout(instruction.operands[0].operands[instruction["index"]], instruction.shape)
    passes_on = instruction.opcode in TRANSPARENT or target(instruction) in ANNOTATIONS
    if passes_on and instruction.operands and instruction.operands[0].shape.matches(instruction.shape):
        return relayout(instruction.operands[0], instruction.shape)
    return instruction


def with_flat_callees(instruction: Instruction) -> Instruction:
    """Return the instruction with no calls or fusions left in its reducer, comparator or the like."""
    flat = {
        key: with_unique_names(inline_calls(value))
        for key, value in instruction.attributes.items()
        if isinstance(value, Computation) and any(i.opcode in ("call", "fusion") for i in value.instructions)
    }
    return build.with_attributes(instruction, **flat) if flat else instruction
