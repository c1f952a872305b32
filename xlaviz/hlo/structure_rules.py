"""Shape rules of tuples, tokens, calls and control flow. `shape_rules` describes the conventions."""

from __future__ import annotations

from collections.abc import Sequence

from xlaviz.hlo.module import Instruction
from xlaviz.hlo.rule_checks import (
    ShapeRuleError,
    attribute_error,
    check_shape,
    check_signature,
    declared_shape,
    operand_shapes,
    required,
    single_dimension,
)
from xlaviz.hlo.shape import PRED, S32, TOKEN, U32, Shape
from xlaviz.hlo.shape_rules import ShapeRule, unchanged

ANNOTATIONS = ("Sharding", "LayoutConstraint", "annotate_device_placement", "xla.sdy.FuncResultSharding")
"""The targets of the custom calls that return their operand unchanged."""


def tuple_(i: Instruction) -> Shape:
    return Shape.tuple_of(operand_shapes(i, least=0))


def get_tuple_element(i: Instruction) -> Shape:
    (operand,) = operand_shapes(i, 1)
    part = operand.at((required(i, "index"),))
    if part is None:
        raise attribute_error(i, "index", f"is not an element of %{i.operands[0].name}")
    return part


def call(i: Instruction) -> Shape:
    return check_signature(required(i, "to_apply"), "to_apply", operand_shapes(i, least=0))


def fusion(i: Instruction) -> Shape:
    return check_signature(required(i, "calls"), "calls", operand_shapes(i, least=0))


def while_(i: Instruction) -> Shape:
    state = operand_shapes(i, 1)
    check_signature(required(i, "condition"), "condition", state, Shape(PRED))
    return check_signature(required(i, "body"), "body", state, state[0])


def conditional(i: Instruction) -> Shape:
    selector, *arguments = operand_shapes(i, least=2)
    keys = (
        ["branch_computations"] if "branch_computations" in i.attributes else ["true_computation", "false_computation"]
    )
    for key in keys:
        required(i, key)
    if len(i.branches) != len(arguments):
        raise ShapeRuleError(f"conditional has {len(i.branches)} branches, but {len(arguments)} operands for them.")
    is_two_way = len(keys) == 2 or (selector.dtype is PRED and len(arguments) == 2)
    check_shape(selector, Shape(PRED if is_two_way else S32), "the first operand of conditional")
    for branch, argument in zip(i.branches, arguments, strict=True):
        check_signature(branch, keys[0], [argument], i.branches[0].root.shape)
    return i.branches[0].root.shape


def after_all(i: Instruction) -> Shape:
    return Shape(TOKEN)


def add_dependency(i: Instruction) -> Shape:
    return operand_shapes(i, 2)[0]


def copy_start(i: Instruction) -> Shape:
    return Shape.tuple_of([*operand_shapes(i, 1) * 2, Shape(U32)])


def async_start(i: Instruction) -> Shape:
    """The shape holds the operands, the result, and whatever else the back end needs."""
    result = call(i) if i.opcode == "call-start" else fusion(i)
    return Shape.tuple_of([*declared_shape(i).parts[:1], result, *i.shape.parts[2:]])


def done(starts: Sequence[str], part: int) -> ShapeRule:
    """Return the rule of an operation that ends one of `starts`, and whose result is element `part` of its tuple."""

    def rule(i: Instruction) -> Shape:
        state = operand_shapes(i, 1)[0].at([part])
        if state is None or (
            i.operands[0].opcode.endswith(("-start", "-update")) and i.operands[0].opcode not in starts
        ):
            raise ShapeRuleError(f"{i.opcode} takes the result of {starts[0]}.")
        return state

    return rule


def custom_call(i: Instruction) -> Shape:
    return unchanged(i) if required(i, "custom_call_target") in ANNOTATIONS else declared_shape(i)


def scan(i: Instruction) -> Shape:
    """The body takes a slice of each input, then the carries.

    It returns a slice of each output, then the new carries.
    """
    operands, carries = operand_shapes(i), required(i, "num_carries")
    if not 0 <= carries < len(operands):
        raise attribute_error(i, "num_carries", f"must leave an input among the {len(operands)} operands")
    inputs, inits = operands[: len(operands) - carries], operands[len(operands) - carries :]
    axis = single_dimension(i, min(x.rank for x in inputs))
    length = inputs[0].dims[axis]
    if any(x.dims[axis] != length for x in inputs):
        raise ShapeRuleError(f"the inputs of scan must have one size in dimension {axis}.")
    slices = [Shape.array(x.dtype, x.dims[:axis] + x.dims[axis + 1 :]) for x in inputs]
    result = check_signature(required(i, "to_apply"), "to_apply", slices + inits)
    results = result.parts if result.is_tuple else (result,)
    outputs = results[: max(len(results) - carries, 0)]
    check_shape(Shape.tuple_of(results[len(outputs) :]), Shape.tuple_of(inits), "the body's last results", "to_apply")
    if any(y.dtype.kind == "other" or y.rank < axis for y in outputs):
        raise ShapeRuleError(
            f"the body's outputs must be arrays that can be stacked along dimension {axis}.", "to_apply"
        )
    stacked = [Shape.array(y.dtype, (*y.dims[:axis], length, *y.dims[axis:])) for y in outputs]
    return Shape.tuple_of(stacked + inits) if result.is_tuple else (*stacked, *inits)[0]
