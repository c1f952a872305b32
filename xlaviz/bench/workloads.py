"""Memory-bound workloads. Each is written in HLO for xlaviz, so that JAX is not needed, and in Python for its peers."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

Dims = tuple[int, ...]

MEGABYTES = 256
"""The size of a first argument. A call then takes longer on an H100 than Python takes to launch it."""


class Workload(NamedTuple):
    hlo: str
    function: Callable[..., Any]
    """`function(xp, *arrays)`, where `xp` is numpy, jax.numpy, cupy or torch."""
    builtin: Callable[..., Any] | None = None
    """`builtin(torch, *arrays)`, where PyTorch has one operation for the whole workload."""


def reducer(opcode: str, dtype: str) -> str:
    """Return the HLO of a computation, named as its opcode, that combines two scalars."""
    return f"{opcode} {{ a = {dtype}[] parameter(0); b = {dtype}[] parameter(1); ROOT c = {opcode}(a, b) }}\n"


def module(instructions: str, *computations: str) -> str:
    """Return a module whose result is the last instruction. Semicolons may separate instructions."""
    return f"{''.join(computations)}ENTRY main {{\n{instructions}\n}}".replace(";", "\n")


def _list(numbers: Any) -> str:
    return ",".join(map(str, numbers))


def _shape(dtype: str, dims: Dims) -> str:
    return f"{dtype}[{_list(dims)}]"


def _parameters(dtype: str, **dims: Dims) -> str:
    return "".join(f"{name} = {_shape(dtype, dims[name])} parameter({n});" for n, name in enumerate(dims))


def multiply_add(dtype: str, dims: Dims) -> Workload:
    hlo = _parameters(dtype, x=dims, y=dims) + "product = multiply(x, y); sum = add(product, x)"
    return Workload(module(hlo), lambda xp, x, y: x * y + x, lambda torch, x, y: torch.addcmul(x, x, y))


def bias_tanh(dtype: str, dims: Dims) -> Workload:
    hlo = f"b = {_shape(dtype, dims)} broadcast(bias), dimensions={{1}}; sum = add(x, b); y = tanh(sum)"
    return Workload(module(_parameters(dtype, x=dims, bias=dims[1:]) + hlo), lambda xp, x, bias: xp.tanh(x + bias))


def difference(dtype: str, dims: Dims) -> Workload:
    rows, columns = dims
    hlo = (
        f"right = slice(x), slice={{[0:{rows}],[1:{columns}]}};"
        f"left = slice(x), slice={{[0:{rows}],[0:{columns - 1}]}}; y = subtract(right, left)"
    )
    return Workload(module(_parameters(dtype, x=dims) + hlo), lambda xp, x: x[:, 1:] - x[:, :-1])


def reverse(dtype: str, dims: Dims, axis: int) -> Workload:
    hlo = _parameters(dtype, x=dims) + f"y = reverse(x), dimensions={{{axis}}}"
    return Workload(module(hlo), lambda xp, x: xp.flip(x, (axis,)))


def concatenate(dtype: str, dims: Dims, columns: int) -> Workload:
    hlo = _parameters(dtype, x=dims, y=(dims[0], columns)) + "z = concatenate(x, y), dimensions={1}"
    return Workload(module(hlo), lambda xp, x, y: xp.concatenate([x, y], 1))


def transpose(dtype: str, dims: Dims, *order: int) -> Workload:
    hlo = _parameters(dtype, x=dims) + f"y = transpose(x), dimensions={{{_list(order)}}}"
    return Workload(module(hlo), lambda xp, x: xp.moveaxis(x, order, tuple(range(len(order)))))


def sum_over(dtype: str, dims: Dims, *axes: int) -> Workload:
    hlo = f"zero = {dtype}[] constant(0); y = reduce(x, zero), dimensions={{{_list(axes)}}}, to_apply=add"
    return Workload(module(_parameters(dtype, x=dims) + hlo, reducer("add", dtype)), lambda xp, x: xp.sum(x, axes))


def row_max(dtype: str, dims: Dims) -> Workload:
    hlo = f"least = {dtype}[] constant(-inf); y = reduce(x, least), dimensions={{1}}, to_apply=maximum"
    return Workload(module(_parameters(dtype, x=dims) + hlo, reducer("maximum", dtype)), lambda xp, x: xp.amax(x, 1))


def softmax(dtype: str, dims: Dims) -> Workload:
    def function(xp: Any, x: Any) -> Any:
        powers = xp.exp(x - xp.amax(x, 1, keepdims=True))
        return powers / xp.sum(powers, 1, keepdims=True)

    shape = _shape(dtype, dims)
    hlo = f"""least = {dtype}[] constant(-inf); zero = {dtype}[] constant(0)
        top = reduce(x, least), dimensions={{1}}, to_apply=maximum; tops = {shape} broadcast(top), dimensions={{0}}
        shifted = subtract(x, tops); powers = exponential(shifted)
        sum = reduce(powers, zero), dimensions={{1}}, to_apply=add; sums = {shape} broadcast(sum), dimensions={{0}}
        y = divide(powers, sums)"""
    text = module(_parameters(dtype, x=dims) + hlo, reducer("maximum", dtype), reducer("add", dtype))
    return Workload(text, function, lambda torch, x: torch.softmax(x, 1))


def rms_norm(dtype: str, dims: Dims) -> Workload:
    def function(xp: Any, x: Any, gain: Any) -> Any:
        return x / xp.sqrt(xp.mean(x * x, 1, keepdims=True)) * gain

    shape = _shape(dtype, dims)
    hlo = f"""zero = {dtype}[] constant(0); count = {dtype}[] constant({dims[1]})
        squares = multiply(x, x); sum = reduce(squares, zero), dimensions={{1}}, to_apply=add
        counts = {_shape(dtype, dims[:1])} broadcast(count), dimensions={{}}; mean = divide(sum, counts)
        root = sqrt(mean); roots = {shape} broadcast(root), dimensions={{0}}; scaled = divide(x, roots)
        gains = {shape} broadcast(gain), dimensions={{1}}; y = multiply(scaled, gains)"""
    text = module(_parameters(dtype, x=dims, gain=dims[1:]) + hlo, reducer("add", dtype))
    return Workload(text, function, lambda torch, x, gain: torch.nn.functional.rms_norm(x, dims[1:], gain))


_WORKLOADS: dict[str, tuple[Any, ...]] = {
    # What writes it, the element type, the first argument's dimensions but for the leading one, and further arguments.
    "multiply_add": (multiply_add, "f32", (2048,)),
    "multiply_add_odd_u8": (multiply_add, "u8", (3001,)),
    "bias_tanh_odd_f16": (bias_tanh, "f16", (1531,)),
    "difference": (difference, "f32", (2500,)),
    "mirror_image_u8": (reverse, "u8", (640, 3), 1),
    "concatenate_narrow": (concatenate, "f32", (13,), 6),
    "transpose": (transpose, "f32", (6144,), 1, 0),
    "transpose_odd_f16": (transpose, "f16", (9001,), 1, 0),
    "transpose_u8": (transpose, "u8", (12288,), 1, 0),
    "transpose_9x11": (transpose, "f32", (9, 11), 0, 2, 1),
    "swap_heads_f16": (transpose, "f16", (384, 12, 64), 0, 2, 1, 3),
    "channels_first_u8": (transpose, "u8", (180, 320, 3), 0, 3, 1, 2),
    "channels_last_f16": (transpose, "f16", (48, 28, 28), 0, 2, 3, 1),
    "row_sum": (sum_over, "f32", (3072,), 1),
    "row_sum_5": (sum_over, "f32", (5,), 1),
    "row_max_27_f16": (row_max, "f16", (27,)),
    "column_sum": (sum_over, "f32", (1536,), 0),
    "column_sum_6": (sum_over, "f32", (6,), 0),
    "channel_sum": (sum_over, "f32", (96, 13, 13), 0, 2, 3),
    "total": (sum_over, "f32", (1000,), 0, 1),
    "softmax": (softmax, "f32", (2048,)),
    "softmax_12": (softmax, "f32", (12,)),
    "softmax_32003": (softmax, "f32", (32003,)),
    "rms_norm": (rms_norm, "f32", (3584,)),
}
NAMES = tuple(_WORKLOADS)
QUICK = ("multiply_add", "transpose", "channels_first_u8", "row_sum", "row_sum_5", "column_sum", "softmax", "rms_norm")


def workload(name: str, megabytes: float = MEGABYTES) -> Workload:
    """Return a workload whose first argument has about this size. A large leading dimension is a multiple of 64."""
    write, dtype, trailing, *arguments = _WORKLOADS[name]
    leading = max(2, int(megabytes * 1e6) // (math.prod(trailing) * int(dtype[1:]) // 8))
    return write(dtype, (leading - leading % 64 if leading > 1024 else leading, *trailing), *arguments)
