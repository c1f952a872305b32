"""The arguments of a hand-written kernel, which writes into its caller's arrays wherever and however they lie."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from itertools import combinations
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from xlaviz.errors import ArgumentError, shown
from xlaviz.hlo.shape import BF16, FROM_NUMPY, Shape
from xlaviz.ir.body import Body, Parameter
from xlaviz.runtime import dlpack
from xlaviz.runtime.arguments import dense, from_library, refuse_traced
from xlaviz.runtime.backend import Array, Backend, HostBackend, storage
from xlaviz.runtime.cuda import find_gpu
from xlaviz.runtime.device_array import DeviceArray, assign

_OVERLAP_WORK = 100_000
"""How long numpy may search for an element that two strided arrays share."""


class ComplexParts(NamedTuple):
    """A complex argument, which is passed as two scalars."""

    real: Any
    imag: Any


class Passed(NamedTuple):
    """An array argument. `array` is a numpy or CuPy view of the caller's memory, or None if only a shape was given.

    `shape` has the array's order in memory, without its gaps.
    """

    array: Array | None
    shape: Shape
    is_writable: bool = False
    is_borrowed: bool = False
    """Whether it is another library's GPU memory. That library does not know to wait for our stream."""

    @property
    def physical(self) -> Array:
        """A view with the major dimension first."""
        assert self.array is not None
        return self.array.view(storage(self.shape.dtype)).transpose(self.shape.major_to_minor)

    @property
    def address(self) -> int:
        assert self.array is not None
        return self.array.ctypes.data if isinstance(self.array, np.ndarray) else self.array.data.ptr

    def is_same_as(self, other: Passed) -> bool:
        """Whether the two have the same elements in the same order in memory, whatever their shapes."""
        if self.array is None or other.array is None or self.address != other.address or not self.shape.size:
            return False
        a, b = self.physical, other.physical
        if self.shape.dtype is not other.shape.dtype or a.size != b.size:
            return False
        return (a.flags.c_contiguous and b.flags.c_contiguous) or (a.shape, a.strides) == (b.shape, b.strides)

    def overlaps(self, other: Passed) -> bool:
        def addresses(passed: Passed) -> np.ndarray:  # numpy compares the addresses, and never reads from them.
            array = passed.physical
            fields = {"data": (passed.address, True), "shape": array.shape, "strides": array.strides}
            return np.asarray(SimpleNamespace(__array_interface__={**fields, "typestr": array.dtype.str, "version": 3}))

        if not self.shape.size or not other.shape.size:
            return False
        try:
            return np.shares_memory(addresses(self), addresses(other), max_work=_OVERLAP_WORK)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True


def read_argument(value: Any, position: int) -> Any:
    """Return a number or None as it is, a `Passed` for an array, and a tuple of those for a tuple."""
    value = value.value if isinstance(value, Enum) else value
    if isinstance(value, complex | np.complexfloating):
        return ComplexParts(value.real, value.imag)
    if value is None or isinstance(value, int | float | np.number | np.bool_):
        return value
    if isinstance(value, np.generic) and dlpack.ml_type(value) is BF16:
        return value
    if isinstance(value, tuple):
        items = [read_argument(item, position) for item in value]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    label = f"Argument {position}"
    refuse_traced(value, label)
    if not hasattr(value, "shape") or not hasattr(value, "dtype") or isinstance(value, np.generic | np.ma.MaskedArray):
        raise ArgumentError(f"{label} is a {type(value).__name__}, but a kernel takes arrays and numbers.")
    try:
        array, is_writable = _view(value)
    except dlpack.EXPORT_ERRORS as error:
        raise ArgumentError(f"{label} cannot be read: {error}") from error
    dtype = np.dtype((value if array is None else array).dtype)
    if dtype.name not in FROM_NUMPY or not dtype.isnative:
        advice = "Pass an array for each field." if dtype.names else "Convert it with .astype()."
        raise ArgumentError(f"{label} is an array of {dtype}, which a kernel cannot hold. {advice}")
    dims = tuple(map(int, value.shape))
    order = list(range(len(dims)))
    if array is not None:
        moving = [axis for axis in order if dims[axis] > 1 and array.strides[axis]]
        for place, axis in zip(moving, sorted(moving, key=lambda axis: -abs(array.strides[axis])), strict=True):
            order[place] = axis
    is_borrowed = not isinstance(array, np.ndarray) and array is not getattr(value, "memory", value)
    return Passed(array, Shape(FROM_NUMPY[dtype.name], dims, tuple(reversed(order))), is_writable, is_borrowed)


def _view(value: Any) -> tuple[Array | None, bool]:
    """Return an array's memory, and whether what is written to it reaches the array."""
    value = value.memory if isinstance(value, DeviceArray) else value
    if isinstance(value, np.ndarray):
        return np.asarray(value), value.flags.writeable
    gpu = find_gpu()
    if gpu and isinstance(value, gpu.xp.ndarray):
        return value, True
    if hasattr(value, "__dlpack__"):
        is_writable = dlpack.is_torch(value) and not value.is_conj() and not value.is_neg()
        if dlpack.is_on_gpu(value) and not gpu:
            return from_library(value, HostBackend()), False
        return from_library(value, gpu or HostBackend()), is_writable
    if gpu and hasattr(value, "__cuda_array_interface__"):
        return gpu.xp.asarray(value), not value.__cuda_array_interface__["data"][1]
    if hasattr(value, "__array_interface__") or hasattr(value, "__array__"):
        array = np.asarray(value)
        return array, array.flags.writeable and np.may_share_memory(array, np.asarray(value))
    return None, False


def leaves(arguments: Sequence[Any]) -> list[Any]:
    """Return the arguments with each tuple replaced by its items."""
    return [
        leaf
        for item in arguments
        for leaf in (leaves(item) if isinstance(item, tuple) and not isinstance(item, Passed) else [item])
    ]


@contextmanager
def staged(body: Body, arguments: Sequence[Any], backend: Backend, in_place: bool = True) -> Iterator[list[Any]]:
    """Give each parameter its scalar, or a dense and aligned array of the back end. Copy back what was written.

    If the launch fails, arrays that had to be copied keep their contents. Without `in_place`, all are copied for good.
    """
    pairs = list(zip(body.parameters, leaves(arguments), strict=True))
    arrays: dict[Any, tuple[Parameter, Passed]] = {}
    for parameter, passed in pairs:
        if isinstance(passed, Passed):
            _require_usable(parameter, passed, in_place and parameter.buffer in body.written)
            arrays.setdefault(parameter.buffer, (parameter, passed))
    for (a, first), (b, second) in combinations(arrays.values(), 2):
        if body.written & {a.buffer, b.buffer} and first.overlaps(second):
            raise ArgumentError(
                f"{a.name} and {b.name} overlap in part, and the kernel writes one of them. Pass the whole array for "
                "both and add the offset in the kernel, or pass a copy."
            )
    own = {buffer: passed.physical for buffer, (_, passed) in arrays.items()}
    passable = {buffer: dense(array, backend, in_place) for buffer, array in own.items()}
    yield [
        _logical(passable[p.buffer], arrays[p.buffer][1].shape, backend) if p.buffer else _scalar(p, value)
        for p, value in pairs
    ]
    for buffer in own.keys() & body.written:
        if in_place and passable[buffer] is not own[buffer]:
            assign(own[buffer], passable[buffer], getattr(find_gpu(), "xp", np))


def _require_usable(parameter: Parameter, passed: Passed, is_written: bool) -> None:
    if passed.array is None:
        raise ArgumentError(f"{parameter.name} has a shape but no contents. Running the kernel needs an array.")
    if is_written and not passed.is_writable:
        raise ArgumentError(
            f"The kernel writes to {parameter.name}, which cannot be changed in place. "
            "Pass a writable array of numpy, CuPy or PyTorch, or a jax.new_ref."
        )


def _logical(physical: Array, shape: Shape, backend: Backend) -> Array:
    array = physical.transpose(np.argsort(shape.major_to_minor).tolist())
    return array.view(BF16.numpy) if shape.dtype is BF16 and backend.xp is np else array


def _scalar(parameter: Parameter, value: Any) -> Any:
    dtype = parameter.dtype
    if not parameter.is_passed_by_value:
        return parameter.value
    try:
        with np.errstate(over="ignore"):
            return dtype.numpy.type(int(value) if dtype.is_integer else value)
    except OverflowError:
        raise ArgumentError(f"{parameter.name} is a {dtype.numpy_name}, which cannot hold {shown(value)}.") from None
