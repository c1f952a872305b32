"""Checking a call's arguments and converting them to arrays that kernels can read. No array is ever cast."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlaviz.errors import ArgumentError, shown
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.rule_checks import shape_text
from xlaviz.hlo.shape import ALL_FROM_NUMPY, PRED, TOKEN, Shape
from xlaviz.runtime import dlpack
from xlaviz.runtime.backend import Array, Backend, storage
from xlaviz.runtime.device_array import to_host

_KINDS_OF_NUMBER = {
    bool: ("pred",),
    int: ("signed", "unsigned", "float", "complex"),
    float: ("float", "complex"),
    complex: ("complex",),
}


class ArrayParameter(NamedTuple):
    """One array among a program's parameters. `label` names it in error messages."""

    label: str
    shape: Shape


def _label(parameter: Instruction) -> str:
    """Use JAX's name if there is one, such as `state['w']`, since pytrees shift the numbers of the parameters."""
    number, name = parameter["number"], parameter.origin.op_name
    return f"Argument {name} (parameter {number})" if name else f"Argument {number} (%{parameter.name})"


def parameters(entry: Computation) -> list[ArrayParameter]:
    found = []
    for parameter in entry.parameters:
        label = _label(parameter)
        for leaf, shape in enumerate(parameter.shape.leaves):
            found.append(ArrayParameter(f"{label}, leaf {leaf}," if parameter.shape.is_tuple else label, shape))
    return found


def flatten(entry: Computation, arguments: Sequence[Any]) -> list[Any]:
    """Return one value for each of `parameters(entry)`. A tuple parameter takes a tuple or a list."""
    if len(arguments) != len(entry.parameters):
        wanted = ", ".join(f"%{p.name}: {shape_text(p.shape)}" for p in entry.parameters) or "none"
        raise ArgumentError(f"Got {len(arguments)} arguments, but the program takes {len(entry.parameters)}: {wanted}.")
    leaves = []
    stack = [(p, p.shape, value) for p, value in zip(entry.parameters, arguments, strict=True)][::-1]
    while stack:
        parameter, shape, value = stack.pop()
        if not shape.is_tuple:
            leaves.append(value)
        elif isinstance(value, tuple | list) and len(value) == len(shape.parts):
            stack += [(parameter, part, item) for part, item in zip(shape.parts, value, strict=True)][::-1]
        else:
            raise ArgumentError(f"{_label(parameter)} must be a tuple shaped like {shape_text(parameter.shape)}.")
    return leaves


def nest(shape: Shape, leaves: Iterator[Any]) -> Any:
    """Take as many leaves as a shape has, and arrange them in nested tuples of that shape."""
    return tuple([nest(part, leaves) for part in shape.parts]) if shape.is_tuple else next(leaves)


def random_arguments(entry: Computation, seed: int = 0) -> list[Any]:
    """Draw an argument for each parameter: normal floats, and integers from 0 to 9."""
    rng = np.random.default_rng(seed)

    def draw(shape: Shape) -> Any:
        if shape.is_tuple:
            return tuple(map(draw, shape.parts))
        if shape.dtype.kind not in ("float", "complex"):
            numbers = rng.integers(2 if shape.dtype is PRED else 10, size=shape.dims, dtype=np.uint8)
            return None if shape.dtype is TOKEN else np.asarray(numbers, shape.dtype.numpy)
        real = rng.standard_normal(shape.dims, np.float32)
        values = real + 1j * rng.standard_normal(shape.dims, np.float32) if shape.dtype.kind == "complex" else real
        return np.asarray(values, shape.dtype.numpy)

    return [draw(parameter.shape) for parameter in entry.parameters]


def checked_array(value: Any, parameter: ArrayParameter, backend: Backend) -> Array:
    """Return the value as an array in logical order. Raise if it does not have the parameter's shape and type."""
    array = _as_array(value, parameter, backend)
    require_match(array, parameter)
    return array


def require_match(array: Array, parameter: ArrayParameter) -> None:
    if array.shape != parameter.shape.dims or array.dtype != parameter.shape.dtype.numpy:
        raise ArgumentError(_mismatch(array, parameter))


class TracedArgumentError(ArgumentError):
    """An argument has no memory to read. Programs and launches catch this, and hand the call to JAX."""


def refuse_traced(value: Any, label: str) -> None:
    jax = sys.modules.get("jax")
    if jax and isinstance(value, (jax.core.Tracer, getattr(jax, "Ref", ()))):
        raise TracedArgumentError(f"{label} is traced by JAX or is a jax.Ref, and this call needs an array's contents.")


def adopt(value: Any, parameter: ArrayParameter, backend: Backend) -> Array:
    """Return the value as a back-end array in the parameter's layout, copying it only if necessary."""
    xp, shape = backend.xp, parameter.shape
    if shape.dtype is TOKEN:
        return xp.empty(0, np.uint8)
    array = checked_array(value, parameter, backend).view(storage(shape.dtype)).transpose(shape.major_to_minor)
    return dense(array, backend)


def dense(array: Array, backend: Backend, may_share: bool = True) -> Array:
    """Return an array of numpy or CuPy as one that the back end's kernels can take, copying it if it must."""
    xp = backend.xp
    if may_share and isinstance(array, xp.ndarray) and backend.is_usable(array):
        return array
    if xp is np:
        return np.array(to_host(array), order="C")
    # CuPy uploads an array of rank 0 with `fill`, which turns -0.0 into 0.0. A vector keeps the sign.
    return array.copy(order="C") if isinstance(array, xp.ndarray) else xp.asarray(array.ravel()).reshape(array.shape)


def aliased(passed: Any, backend: Backend) -> set[int]:
    """Return the ids of the arrays among nested arguments that may share memory with another of them.

    It looks at the caller's own arrays. The copy that `adopt` makes of a strided view overlaps nothing.
    """
    leaves = list(_leaves(passed))
    return {id(leaves[number]) for number in _overlapping(_extent(leaf, backend) for leaf in leaves)}


def _leaves(nest: Any) -> Iterator[Any]:
    if isinstance(nest, tuple | list):
        for item in nest:
            yield from _leaves(item)
    else:
        yield from sys.modules["jax"].tree.leaves(nest) if sys.modules.get("jax") else [nest]


def _extent(value: Any, backend: Backend) -> tuple[int, int]:
    """Return the lowest address and the size of the memory that an array spans. Any other value spans nothing."""
    if dlpack.is_torch(value):  # PyTorch's lazily conjugated views cannot be exported without a copy.
        return value.untyped_storage().data_ptr(), value.untyped_storage().nbytes()
    if not isinstance(value, np.ndarray | backend.xp.ndarray):
        try:
            value = from_library(value, backend)
        except dlpack.EXPORT_ERRORS:
            return 0, 0
    address = value.ctypes.data if isinstance(value, np.ndarray) else value.data.ptr
    spans = [(size - 1) * stride for size, stride in zip(value.shape, value.strides, strict=True)]
    return address + sum(min(span, 0) for span in spans), sum(map(abs, spans)) + value.itemsize if value.size else 0


def _overlapping(extents: Iterable[tuple[int, int]]) -> set[int]:
    """Return the positions of the (address, size) pairs that share a byte with another.

    >>> sorted(_overlapping([(0, 8), (8, 8), (12, 2), (4, 0)]))
    [1, 2]
    """
    found: set[int] = set()
    furthest_end, furthest = 0, 0
    for start, size, number in sorted((start, size, n) for n, (start, size) in enumerate(extents) if size):
        if start < furthest_end:
            found |= {number, furthest}
        if start + size > furthest_end:
            furthest_end, furthest = start + size, number
    return found


def _as_array(value: Any, parameter: ArrayParameter, backend: Backend) -> Array:
    if isinstance(value, np.ndarray | np.generic):
        if hasattr(value, "mask"):
            raise ArgumentError(
                f"{_must_be(parameter)}, but is masked. Fill the masked elements first, as with .filled(0)."
            )
        return np.asarray(value)
    if isinstance(value, backend.xp.ndarray):
        return value
    if type(value) in _KINDS_OF_NUMBER:
        return _from_number(value, parameter)
    refuse_traced(value, parameter.label)
    if not hasattr(value, "__array__") and not hasattr(value, "__dlpack__"):
        raise ArgumentError(f"{_must_be(parameter)}, but is a {type(value).__name__}. Pass an array.")
    try:
        return from_library(value, backend)
    except dlpack.EXPORT_ERRORS as error:
        is_on_wrong_device = backend.xp is np and dlpack.is_on_gpu(value)
        reason = 'it is on a GPU and the program is not. Copy it to the host, or compile with device="auto".'
        raise ArgumentError(
            f"{_must_be(parameter)}, but cannot be read: {reason if is_on_wrong_device else error}"
        ) from error


def from_library(value: Any, backend: Backend) -> Array:
    """Return a view of an array of JAX, PyTorch or the like, or a copy if it is not where the back end can read it."""
    if dlpack.is_torch(value):
        value = value.detach().resolve_conj().resolve_neg()
    dtype = dlpack.ml_type(value)
    if dlpack.is_on_gpu(value) and not (dtype and dtype.bits < 8):  # DLPack cannot pass JAX's packed arrays.
        array = backend.from_gpu(value)
    elif dlpack.is_torch(value) and dtype:
        array = value.view(getattr(sys.modules["torch"], f"int{8 * dtype.bytes}")).numpy()
    else:
        array = np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)
    return array.view(dtype.numpy) if dtype else array


def _from_number(number: complex, parameter: ArrayParameter) -> np.ndarray:
    """Convert a Python number to the parameter's type, as JAX does with weak types."""
    dtype = parameter.shape.dtype
    if dtype.kind not in _KINDS_OF_NUMBER[type(number)]:
        raise ArgumentError(f"{_must_be(parameter)}, but is a Python {type(number).__name__}.")
    try:
        with np.errstate(over="raise"):
            return np.array(number, dtype.numpy)
    except (OverflowError, FloatingPointError, TypeError):
        raise ArgumentError(f"{_must_be(parameter)}, which cannot hold {shown(number)}.") from None


def _mismatch(array: Array, parameter: ArrayParameter) -> str:
    wanted, dtype = parameter.shape, ALL_FROM_NUMPY.get(str(array.dtype), array.dtype)
    message = f"{_must_be(parameter)}, but is {dtype}[{','.join(map(str, array.shape))}]."
    if array.shape == wanted.dims:
        return f"{message} Nothing is cast silently: convert it with .astype({wanted.dtype.numpy.name!r})."
    return message


def _must_be(parameter: ArrayParameter) -> str:
    return f"{parameter.label} must be {shape_text(parameter.shape)}"
