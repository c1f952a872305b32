"""What can be fused, what can be run, and why the rest cannot."""

from __future__ import annotations

from xlaviz.analysis.library import is_library_call, target
from xlaviz.hlo.module import Computation, Instruction, Module
from xlaviz.hlo.ops import has_side_effect, kind, why_meaning_is_unknown

KERNEL_KINDS = ("leaf", "elementwise", "movement", "choice", "fold")
CONTROL_FLOW = ("while", "conditional")
STRUCTURAL = ("tuple", "get-tuple-element", "fusion", *CONTROL_FLOW, "after-all")
COLLECTIVES = ("all-", "collective-", "ragged-all-", "reduce-scatter", "send", "recv", "partition-id", "replica-id")


def narrow_type(instruction: Instruction) -> str | None:
    """Return the name of a type that an instruction makes or reads, and that kernels cannot hold."""
    for value in (instruction, *instruction.operands):
        if not value.dtype.runnable:
            return value.dtype.name
    return next((leaf.dtype.name for leaf in instruction.shape.parts if not leaf.dtype.runnable), None)


def holds_narrow_type(instruction: Instruction) -> bool:
    inside = (i for callee in instruction.callees for c in callee.with_callees for i in c.instructions)
    return any(map(narrow_type, (instruction, *inside)))


def is_emitted(instruction: Instruction) -> bool:
    """Whether a kernel can compute this operation, given types that it supports."""
    if instruction.opcode == "scatter":
        return not instruction.shape.is_tuple
    return kind(instruction) in KERNEL_KINDS


def fits_kernel(instruction: Instruction) -> bool:
    return is_emitted(instruction) and not narrow_type(instruction)


def why_unsupported(instruction: Instruction) -> str | None:
    """Return why one instruction of a prepared module cannot run, or None if it can."""
    if name := narrow_type(instruction):
        return f"the type {name} is not supported"
    if instruction.opcode == "constant" and instruction["literal"] is None:
        return "the dump left out this constant's values; dump again with --xla_dump_large_constants=true"
    if instruction.opcode in STRUCTURAL or is_emitted(instruction) or is_library_call(instruction):
        return None
    if "callback" in target(instruction):
        what = instruction.origin.op_name.rpartition("/")[2] or target(instruction)
        return f"programs cannot call back into Python, so remove the {what} from the function"
    if instruction.opcode == "custom-call":
        return f'the custom call "{target(instruction)}" is not supported'
    if instruction.opcode.startswith(COLLECTIVES):
        return f"{instruction.opcode} needs several devices, and programs run on one"
    if instruction.opcode in ("get-dimension-size", "set-dimension-size", "dynamic-reshape"):
        return f"{instruction.opcode} is not supported on an array whose size is set at run time"
    if instruction.opcode == "rng-bit-generator":
        return f"the algorithm {instruction['algorithm']} of rng-bit-generator is not supported"
    return f"the operation {instruction.opcode} is not supported"


def unsupported_in(computation: Computation) -> list[tuple[Instruction, str]]:
    """Return what cannot run in a computation and in all that it calls, each with the reason."""
    instructions = (i for current in computation.with_callees for i in current.instructions)
    return [(i, reason) for i in instructions if (reason := why_unsupported(i))]


def unsupported(module: Module) -> list[tuple[Instruction, str]]:
    """Return what keeps a prepared module from running, with reasons. `unsupported_in_source` finds the rest."""
    return [(i, reason) for i, reason in unsupported_in(module.entry) if not has_side_effect(i)]


def unsupported_in_source(source: Module) -> list[tuple[Instruction, str]]:
    """Return what keeps a module from running but does not survive the passes, each with the reason.

    The passes drop a side effect whose result is unused, and rewrite an instruction without its unknown attributes.
    """
    instructions = (i for computation in source.computations for i in computation.instructions)
    reasons = ((i, why_unsupported(i) if has_side_effect(i) else why_meaning_is_unknown(i)) for i in instructions)
    return [(i, reason) for i, reason in reasons if reason]
