"""The checks that shape rules are written with. Each says what is wrong, in which attribute, and how to fix it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xlaviz.errors import brief
from xlaviz.hlo.attributes import CODECS, VERBATIM
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.shape import OPAQUE, Shape

UNDECLARED = Shape(OPAQUE)
"""The shape of an instruction whose text has none, so that its rule must infer it. Compare with `is`."""


class ShapeRuleError(Exception):
    """Raised by a shape rule. `at` is the attribute to point at, and `ops.check` adds the instruction and its line."""

    def __init__(self, problem: str, at: str = "", fix: str = "") -> None:
        super().__init__(problem)
        self.at, self.fix = at, fix


def shape_text(shape: Shape) -> str:
    """Return the text of a shape without its layout."""
    if shape.is_tuple:
        return f"({', '.join(map(shape_text, shape.parts))})"
    return f"{shape.dtype}[{','.join(map(str, shape.dims))}]"


def attribute_error(instruction: Instruction, key: str, problem: str, fix: str = "") -> ShapeRuleError:
    """Return an error that quotes an attribute with its value, and then states the problem."""
    return ShapeRuleError(f"{key}={brief(CODECS.get(key, VERBATIM).encode(instruction[key]))} {problem}.", key, fix)


def required(instruction: Instruction, key: str) -> Any:
    """Return an attribute that the operation must have."""
    if key not in instruction.attributes:
        raise ShapeRuleError(f"{instruction.opcode} needs the attribute {key}=.")
    return instruction[key]


def operand_shapes(instruction: Instruction, count: int | None = None, least: int = 1) -> list[Shape]:
    """Return the operands' shapes. There must be exactly `count` or, if that is None, at least `least`."""
    given = len(instruction.operands)
    if given != count if count is not None else given < least:
        wanted = f"at least {least}" if count is None else str(count)
        raise ShapeRuleError(
            f"{instruction.opcode} takes {wanted} operand{'s' * ((count or least) != 1)}, not {given}."
        )
    return [operand.shape for operand in instruction.operands]


def array_shapes(instruction: Instruction, count: int | None = None, least: int = 1) -> list[Shape]:
    """Like `operand_shapes`, for operands that must be arrays."""
    for operand in instruction.operands:
        if operand.shape.dtype.kind == "other":
            raise ShapeRuleError(f"{instruction.opcode} takes arrays, but %{operand.name} is a {operand.dtype}.")
    return operand_shapes(instruction, count, least)


def declared_shape(instruction: Instruction) -> Shape:
    """Return the shape that the text gives the instruction, for a rule that cannot infer it."""
    if instruction.shape is UNDECLARED:
        raise ShapeRuleError(f"{instruction.opcode} needs its shape, such as f32[8,16], written before it.")
    return instruction.shape


def declared_array(instruction: Instruction) -> Shape:
    """Return the shape that the text gives the instruction, which must be an array."""
    if declared_shape(instruction).dtype.kind == "other":
        raise ShapeRuleError(f"{instruction.opcode} gives an array, not a {instruction.dtype}.")
    return instruction.shape


def check_shape(found: Shape, wanted: Shape, what: str, at: str = "") -> None:
    if not found.matches(wanted):
        raise ShapeRuleError(f"{what} must be {brief(shape_text(wanted))}, not {brief(shape_text(found))}.", at)


def check_same_dims(group: Sequence[Shape], what: str) -> None:
    if any(shape.dims != group[0].dims for shape in group):
        raise ShapeRuleError(
            f"{what} must have the same dimensions.", fix="HLO never broadcasts by itself: add a broadcast."
        )


def check_kind(shape: Shape, kinds: Sequence[str], what: str) -> None:
    if shape.dtype.kind not in kinds:
        raise ShapeRuleError(f"{what} must have {' or '.join(kinds)} elements, not {shape.dtype}.")


def per_dimension(instruction: Instruction, key: str, rank: int) -> tuple[Any, ...]:
    """Return an attribute that has one entry for each of `rank` dimensions."""
    entries = required(instruction, key)
    if len(entries) != rank:
        raise attribute_error(instruction, key, f"has {len(entries)} entries, but needs {rank}")
    return entries


def dimension_numbers(instruction: Instruction, rank: int, *keys: str) -> tuple[int, ...]:
    """Return the dimension numbers in these attributes, which must all differ and be below `rank`."""
    seen: list[int] = []
    for key in keys:
        for axis in required(instruction, key):
            if not 0 <= axis < rank:
                raise attribute_error(instruction, key, f"names dimension {axis} of an array with {rank} dimensions")
            if axis in seen:
                raise attribute_error(instruction, key, f"repeats {axis}")
            seen.append(axis)
    return tuple(seen)


def single_dimension(instruction: Instruction, rank: int) -> int:
    per_dimension(instruction, "dimensions", 1)
    return dimension_numbers(instruction, rank, "dimensions")[0]


def scalars(group: Sequence[Shape]) -> list[Shape]:
    return [Shape(shape.dtype) for shape in group]


def one_or_tuple(group: Sequence[Shape]) -> Shape:
    return group[0] if len(group) == 1 else Shape.tuple_of(group)


def check_signature(callee: Computation, key: str, arguments: Sequence[Shape], result: Shape | None = None) -> Shape:
    """Check a called computation's parameters, and its result if one is given. Return the result's shape."""
    if len(callee.parameters) != len(arguments):
        raise ShapeRuleError(f"%{callee.name} has {len(callee.parameters)} parameters, but gets {len(arguments)}.", key)
    for number, (parameter, argument) in enumerate(zip(callee.parameters, arguments, strict=True)):
        if not parameter.shape.matches(argument):
            check_shape(parameter.shape, argument, f"parameter {number} of %{callee.name}", key)
    if result is not None:
        check_shape(callee.root.shape, result, f"the result of %{callee.name}", key)
    return callee.root.shape
