"""Binding a launch's arguments to a kernel's parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlaviz.errors import ArgumentError, shown
from xlaviz.frontend.builder import View
from xlaviz.frontend.builder.values import type_range
from xlaviz.frontend.c.layout import common_dtype, dtype_of, has_only_numbers, is_aggregate, parts
from xlaviz.frontend.c.objects import Objects
from xlaviz.frontend.c.places import NULL, Memory
from xlaviz.frontend.c.syntax import CType, Declaration, Function
from xlaviz.hlo.shape import C64, C128, F32, F64, S64, DType, Shape

C_NAMES = {
    "bool": "bool",
    "float16": "_Float16",
    "bfloat16": "__bf16",
    "float32": "float",
    "float64": "double",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "complex64": "float2",
    "complex128": "double2",
}


class SameAs(NamedTuple):
    """An argument that is the same array as an earlier one."""

    position: int


def _shape(arguments: Sequence[Any], argument: Any) -> Shape | None:
    shape = arguments[argument.position] if hasattr(argument, "position") else argument
    return shape if isinstance(shape, Shape) else None


def c_types(arguments: Sequence[Any]) -> Iterator[str]:
    """Yield the type that each argument has in C. A Python float is taken as a float."""
    for argument in arguments:
        if shape := _shape(arguments, argument):
            yield C_NAMES.get(shape.dtype.numpy_name, "void") + "*"
        elif isinstance(argument, np.generic):
            yield C_NAMES.get(argument.dtype.name, "int")
        else:
            yield {bool: "bool", int: "int", float: "float"}.get(type(argument), "decltype(nullptr)")


def _scalars(name: str, kind: CType) -> Iterator[tuple[str, CType]]:
    """Yield the arguments that a parameter takes. A struct takes one for each of its members."""
    if kind.kind == "array":
        for n in range(kind.length or 0):
            yield from _scalars(f"{name}_{n}", kind.element)
    elif kind.kind == "record":
        for field in kind.fields:
            yield from _scalars(f"{name}_{field.name}" if field.name else name, field.type)
    else:
        yield name, kind


def _holds(dtype: DType, kind: CType) -> bool:
    """Whether an array's elements can be what a pointer points at. Integers of one width may differ in sign."""
    wanted = common_dtype(kind)
    if wanted is None or wanted is {C64: F32, C128: F64}.get(dtype, dtype):
        return True
    if kind.kind == "record" and not kind.is_built_in and kind.size == wanted.bytes:  # A wrapper, such as for half
        return wanted.bytes == dtype.bytes
    return "float" not in (wanted.kind, dtype.kind) and wanted.bytes == dtype.bytes


class _Binder:
    def __init__(self, walker: Objects, arguments: Sequence[Any]) -> None:
        self.walker, self.builder, self.arguments = walker, walker.builder, arguments
        self.bound: list[Any] = []

    def refuse(self, name: str, problem: str) -> ArgumentError:
        return ArgumentError(f"Argument {len(self.bound)} of {self.builder.name}, `{name}`, {problem}")

    def next(self, name: str, kind: CType) -> Any:
        argument = self.arguments[len(self.bound)]
        if kind.kind == "pointer" and argument is None:
            self.builder.scalar(name, S64, 0)
            self.bound.append(NULL)
        elif kind.kind == "pointer":
            self.bound.append(self.array(name, kind.element, argument))
            return self.walker.in_units_of(self.builder.pointer(self.bound[-1]), max(kind.element.size, 1))
        else:
            self.bound.append(self.number(name, kind, argument))
        return self.bound[-1]

    def array(self, name: str, kind: CType, argument: Any) -> View:
        if (shape := _shape(self.arguments, argument)) is None:
            raise self.refuse(name, f"points at {kind.name}, so it needs an array, not {shown(argument)}.")
        if kind.kind != "void" and not has_only_numbers(kind):
            raise self.refuse(name, f"points at {kind.name}. Pass one array of numbers, and indices into it.")
        if not _holds(shape.dtype, kind):
            wanted = (common_dtype(kind) or shape.dtype).numpy_name
            problem = f"points at {kind.name}, but the array holds {shape.dtype.numpy_name}."
            raise self.refuse(name, f'{problem} Convert it with .astype("{wanted}").')
        if [d for d in shape.major_to_minor if shape.dims[d] > 1] != [d for d, n in enumerate(shape.dims) if n > 1]:
            raise self.refuse(name, "is not in row-major order, which a C pointer assumes. Use np.ascontiguousarray.")
        same_as = self.bound[argument.position] if hasattr(argument, "position") else None
        return self.builder.array(name, shape, same_as)

    def number(self, name: str, kind: CType, argument: Any) -> Any:
        dtype, is_integer = dtype_of(kind), isinstance(argument, int | np.integer | np.bool_)
        is_number = is_integer or (
            isinstance(argument, float | np.generic) and "float" in np.asarray(argument).dtype.name
        )
        if not (is_number if dtype.kind == "float" else is_integer):
            found = "an array" if _shape(self.arguments, argument) else shown(argument)
            raise self.refuse(name, f"has the type {kind.name}, so it cannot be {found}.")
        if dtype.kind == "float":
            return self.builder.scalar(name, dtype)
        least, most = type_range(dtype)
        if not least <= int(argument) <= most:
            raise self.refuse(name, f"has the type {kind.name}, which cannot hold {shown(argument)}.")
        return self.builder.scalar(name, dtype, int(argument))


def bind(walker: Objects, kernel: Function, variables: Sequence[Declaration], arguments: Sequence[Any]) -> None:
    """Declare the parameters, and after them the global variables that the host would fill or read.

    Those with no initializer must be given. A `__device__` variable that has one may be left out, and is then constant.
    """
    b, binder = walker.builder, _Binder(walker, arguments)
    walker.at(kernel.line)
    for parameter in kernel.parameters:
        walker.require_supported(parameter.type)
        if parameter.type.size > 4096 or any(
            p.kind in ("reference", "closure") or p.is_union for p in parts(parameter.type)
        ):
            raise b.error(f"The parameter {parameter.name} must be a number, a pointer, or a small struct of those.")
    slots = [list(_scalars(p.name or f"argument{n}", p.type)) for n, p in enumerate(kernel.parameters)]
    required = [variable for variable in variables if not variable.initializer]
    optional = [variable for variable in variables if variable.initializer and variable.storage == "device"]
    count = sum(map(len, slots))
    if not 0 <= len(arguments) - count - len(required) <= len(optional):
        names = [f"{kind.name} {name}" for group in slots for name, kind in group] + [v.name for v in required]
        note = " A __constant__ or __device__ variable is passed as an array, after the parameters." * bool(required)
        raise ArgumentError(f"{b.name} takes {len(names)} arguments ({', '.join(names)}), not {len(arguments)}.{note}")
    for parameter, group in zip(kernel.parameters, slots, strict=True):
        values = tuple(binder.next(name, kind) for name, kind in group)
        value = values if is_aggregate(parameter.type) else values[0]
        walker.locals[parameter] = walker.temporary(parameter.name, parameter.type, parameter, value)
    for variable, _ in zip((*required, *optional), arguments[count:], strict=False):
        pointer = binder.next(variable.name, CType("", "pointer", element=variable.type))
        if pointer is NULL:
            raise ArgumentError(f"The variable {variable.name} of {b.name} needs an array, not None.")
        walker.statics[variable] = Memory(variable.type, pointer)
