"""Running a computation one instruction at a time, and the operations that call other computations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xlaviz.errors import ArgumentError, UnsupportedError
from xlaviz.hlo.module import Computation, Instruction, Module, post_order
from xlaviz.hlo.ops import has_side_effect, why_meaning_is_unknown
from xlaviz.hlo.reference.elementwise import ELEMENTWISE
from xlaviz.hlo.reference.folds import FOLDS
from xlaviz.hlo.reference.linalg import LINALG
from xlaviz.hlo.reference.movement import MOVEMENT
from xlaviz.hlo.rule_checks import shape_text
from xlaviz.hlo.shape import TOKEN, Shape
from xlaviz.hlo.structure_rules import ANNOTATIONS

Value = Any
"""An array in logical order, or a tuple of values."""


def evaluate(program: Module | Computation, *arguments: Value) -> Value:
    """Return an array, or tuples nested as the root is. Arrays are in logical order whatever their layout.

    Corner cases have XLA's answers. An integer divided by zero has all its bits set:

    >>> from xlaviz.hlo.parser import parse
    >>> module = parse("x = s32[2] parameter(0)  y = s32[2] parameter(1)  q = s32[2] divide(x, y)")
    >>> evaluate(module, np.int32([-7, 7]), np.int32([2, 0]))
    array([-3, -1], dtype=int32)
    """
    computation = program.entry if isinstance(program, Module) else program
    if len(arguments) != len(computation.parameters):
        raise ArgumentError(f"%{computation.name} takes {len(computation.parameters)} arguments, not {len(arguments)}.")
    for callee in computation.with_callees:
        for instruction in post_order([callee.root, *filter(has_side_effect, callee.instructions)]):
            _check_supported(instruction)
    values = [_argument(x, p.shape, p) for x, p in zip(arguments, computation.parameters, strict=True)]
    with np.errstate(all="ignore"):
        return _deep_copy(_run(computation, values))


def _check_supported(i: Instruction) -> None:
    narrow = [leaf.dtype for leaf in i.shape.leaves if not leaf.dtype.runnable]
    if narrow or (i.opcode != "parameter" and _name(i) not in _RULES):
        raise UnsupportedError(f"{i.place}: the reference cannot evaluate {narrow[0] if narrow else _name(i)}.")
    if reason := why_meaning_is_unknown(i):
        raise UnsupportedError(f"{i.place}: {reason}.")
    if i.opcode == "constant" and i["literal"] is None:
        raise UnsupportedError(f"{i.place}: the dump left out this constant. Dump with --xla_dump_large_constants.")


def _name(i: Instruction) -> str:
    return f"custom-call {i['custom_call_target']}" if i.opcode == "custom-call" else i.opcode


def _argument(value: Value, shape: Shape, parameter: Instruction) -> Value:
    if shape.dtype is TOKEN:
        return _token()
    if shape.is_tuple:
        if isinstance(value, tuple | list) and len(value) == len(shape.parts):
            return tuple(_argument(item, part, parameter) for item, part in zip(value, shape.parts, strict=True))
    elif (array := np.asarray(value)).shape == shape.dims and array.dtype == shape.dtype.numpy:
        return array
    found = f"{value.dtype}{list(value.shape)}" if hasattr(value, "dtype") else f"a {type(value).__name__}"
    raise ArgumentError(f"Argument {parameter['number']} (%{parameter.name}) must be {shape_text(shape)}, not {found}.")


def _deep_copy(value: Value) -> Value:
    return tuple(map(_deep_copy, value)) if isinstance(value, tuple) else np.array(value, order="C")


def _token() -> np.ndarray:
    return np.zeros(0, np.uint8)


def _run(computation: Computation, arguments: Sequence[Value], rules: Mapping[str, Any] | None = None) -> Value:
    order = post_order([computation.root])
    last_user = {operand: i for i in order for operand in i.operands}
    values = dict(zip(computation.parameters, arguments, strict=True))
    for i in order:
        if i.opcode != "parameter":
            value = (rules or _RULES)[_name(i)](i, *(values[operand] for operand in i.operands))
            values[i] = value if isinstance(value, tuple) else np.asarray(value)
        for operand in i.operands:
            if last_user[operand] is i:
                values.pop(operand, None)
    return values[computation.root]


def apply_scalar(computation: Computation, *arrays: np.ndarray) -> list[np.ndarray]:
    """Apply a computation on scalars at every position of the arrays, and return an array for each of its results."""
    arrays = np.broadcast_arrays(*arrays)
    dims, leaves = arrays[0].shape, computation.root.shape.leaves
    instructions = [i for callee in computation.with_callees for i in callee.instructions]
    if all(i.opcode in _SCALAR_RULES and not any(leaf.rank for leaf in i.shape.leaves) for i in instructions):
        return [np.broadcast_to(result, dims) for result in _as_tuple(_run(computation, arrays, _SCALAR_RULES))]
    results = [np.empty(dims, leaf.dtype.numpy) for leaf in leaves]
    for index in np.ndindex(dims):
        values = _as_tuple(_run(computation, [np.asarray(array[index]) for array in arrays]))
        for result, value in zip(results, values, strict=True):
            result[index] = value
    return results


def _as_tuple(value: Value) -> tuple[np.ndarray, ...]:
    return value if isinstance(value, tuple) else (value,)


def _while(i: Instruction, state: Value) -> Value:
    while _run(i["condition"], [state]):
        state = _run(i["body"], [state])
    return state


def _conditional(i: Instruction, selector: np.ndarray, *arguments: Value) -> Value:
    """A true pred picks the first branch, and an index out of range the last."""
    index = int(not selector) if selector.dtype == bool else int(selector)
    index = index if 0 <= index < len(arguments) else -1
    return _run(i.branches[index], [arguments[index]])


def _scan(i: Instruction, *operands: Value) -> Value:
    (axis,), count = i["dimensions"], len(operands) - i["num_carries"]
    inputs, carries = operands[:count], operands[count:]
    shapes = i.shape.parts if i.shape.is_tuple else (i.shape,)
    outputs = [np.empty(shape.dims, shape.dtype.numpy) for shape in shapes[: len(shapes) - len(carries)]]
    for n in range(inputs[0].shape[axis])[:: -1 if i["is_reverse"] else 1]:
        made = _as_tuple(_run(i["to_apply"], [*(np.asarray(x.take(n, axis)) for x in inputs), *carries]))
        for output, part in zip(outputs, made, strict=False):
            np.moveaxis(output, axis, 0)[n] = part
        carries = made[len(outputs) :]
    return (*outputs, *carries) if i.shape.is_tuple else (*outputs, *carries)[0]


def _with_apply_scalar(rule: Callable[..., Value]) -> Callable[..., Value]:
    return lambda i, *operands: rule(apply_scalar, i, *operands)


_STRUCTURAL: dict[str, Callable[..., Value]] = {
    "constant": lambda i: i["literal"],
    "tuple": lambda i, *parts: parts,
    "get-tuple-element": lambda i, parts: parts[i["index"]],
    "map": lambda i, *operands: apply_scalar(i["to_apply"], *operands)[0],
    **dict.fromkeys(("copy", "opt-barrier", "add-dependency", "domain"), lambda i, x, *_: x),
    **{f"custom-call {target}": lambda i, x: x for target in ANNOTATIONS},
}
_SCALAR_RULES: dict[str, Any] = {
    **ELEMENTWISE,
    **_STRUCTURAL,
    **dict.fromkeys(("parameter", "broadcast", "reshape", "transpose"), lambda i, x: x),
    **dict.fromkeys(("bitcast", "bitcast-convert"), lambda i, x: x.view(i.dtype.numpy)),
    **dict.fromkeys(("call", "fusion"), lambda i, *operands: _run(i.callees[0], operands, _SCALAR_RULES)),
}
_RULES: dict[str, Any] = {
    **ELEMENTWISE,
    **_STRUCTURAL,
    **MOVEMENT,
    **LINALG,
    **{opcode: _with_apply_scalar(rule) for opcode, rule in FOLDS.items()},
    "call": lambda i, *operands: _run(i["to_apply"], operands),
    "fusion": lambda i, *operands: _run(i["calls"], operands),
    "while": _while,
    "scan": _scan,
    "conditional": _conditional,
    "after-all": lambda i, *_: _token(),
}
