"""Shape rules, as in `shape_rules`, of tuples, tokens, calls and control flow."""

from __future__ import annotations

from collections.abc import Sequence

from xlaviz.hlo.module import Instruction
from xlaviz.hlo.rule_checks import ShapeRuleError, bad, need, one_axis, same, shapes, signature, stated
from xlaviz.hlo.shape import PRED, S32, TOKEN, U32, Shape
from xlaviz.hlo.shape_rules import ShapeRule, unchanged

ANNOTATIONS = ("Sharding", "LayoutConstraint", "annotate_device_placement", "xla.sdy.FuncResultSharding")
"""The custom calls that give back their operand."""


def tuple_(i: Instruction) -> Shape:
    return Shape.tuple_of(shapes(i, least=0))


def get_tuple_element(i: Instruction) -> Shape:
    (operand,) = shapes(i, 1)
    part = operand.at((need(i, "index"),))
    if part is None:
        raise bad(i, "index", f"is not an element of %{i.operands[0].name}")
    return part


def call(i: Instruction) -> Shape:
    return signature(need(i, "to_apply"), "to_apply", shapes(i, least=0))


def fusion(i: Instruction) -> Shape:
    return signature(need(i, "calls"), "calls", shapes(i, least=0))


def while_(i: Instruction) -> Shape:
    state = shapes(i, 1)
    signature(need(i, "condition"), "condition", state, Shape(PRED))
    return signature(need(i, "body"), "body", state, state[0])


def conditional(i: Instruction) -> Shape:
    selector, *arguments = shapes(i, least=2)
    keys = (
        ["branch_computations"] if "branch_computations" in i.attributes else ["true_computation", "false_computation"]
    )
    for key in keys:
        need(i, key)
    if len(i.branches) != len(arguments):
        raise ShapeRuleError(f"conditional has {len(i.branches)} branches, but {len(arguments)} operands for them.")
    is_two_way = len(keys) == 2 or (selector.dtype is PRED and len(arguments) == 2)
    same(selector, Shape(PRED if is_two_way else S32), "the first operand of conditional")
    for branch, argument in zip(i.branches, arguments, strict=True):
        signature(branch, keys[0], [argument], i.branches[0].root.shape)
    return i.branches[0].root.shape


def after_all(i: Instruction) -> Shape:
    return Shape(TOKEN)


def add_dependency(i: Instruction) -> Shape:
    return shapes(i, 2)[0]


def copy_start(i: Instruction) -> Shape:
    return Shape.tuple_of([*shapes(i, 1) * 2, Shape(U32)])


def async_start(i: Instruction) -> Shape:
    """The shape holds the operands, the result, and whatever else the back end needs."""
    result = call(i) if i.opcode == "call-start" else fusion(i)
    return Shape.tuple_of([*stated(i).parts[:1], result, *i.shape.parts[2:]])


def done(starts: Sequence[str], part: int) -> ShapeRule:
    """Return the rule of an op that ends an asynchronous one, and gives this part of its tuple."""

    def rule(i: Instruction) -> Shape:
        state = shapes(i, 1)[0].at([part])
        if state is None or (
            i.operands[0].opcode.endswith(("-start", "-update")) and i.operands[0].opcode not in starts
        ):
            raise ShapeRuleError(f"{i.opcode} takes the result of {starts[0]}.")
        return state

    return rule


def custom_call(i: Instruction) -> Shape:
    return unchanged(i) if need(i, "custom_call_target") in ANNOTATIONS else stated(i)


def scan(i: Instruction) -> Shape:
    """The body takes a slice of each input and then the carries, and gives a slice of each output and then carries."""
    operands, carries = shapes(i), need(i, "num_carries")
    if not 0 <= carries < len(operands):
        raise bad(i, "num_carries", f"must leave an input among the {len(operands)} operands")
    inputs, inits = operands[: len(operands) - carries], operands[len(operands) - carries :]
    axis = one_axis(i, min(x.rank for x in inputs))
    length = inputs[0].dims[axis]
    if any(x.dims[axis] != length for x in inputs):
        raise ShapeRuleError(f"the inputs of scan must have one size in dimension {axis}.")
    slices = [Shape.array(x.dtype, x.dims[:axis] + x.dims[axis + 1 :]) for x in inputs]
    result = signature(need(i, "to_apply"), "to_apply", slices + inits)
    results = result.parts if result.is_tuple else (result,)
    outputs = results[: max(len(results) - carries, 0)]
    same(Shape.tuple_of(results[len(outputs) :]), Shape.tuple_of(inits), "the body's last results", "to_apply")
    if any(y.dtype.kind == "other" or y.rank < axis for y in outputs):
        raise ShapeRuleError(
            f"the body's outputs must be arrays that can be stacked along dimension {axis}.", "to_apply"
        )
    stacked = [Shape.array(y.dtype, (*y.dims[:axis], length, *y.dims[axis:])) for y in outputs]
    return Shape.tuple_of(stacked + inits) if result.is_tuple else (*stacked, *inits)[0]
