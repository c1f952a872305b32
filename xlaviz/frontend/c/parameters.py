"""Binding a launch's arguments to a kernel's parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from xlaviz.errors import ArgumentError, shown
from xlaviz.frontend.builder import ArrayView
from xlaviz.frontend.c.layout import common_dtype, dtype_of, has_only_numbers, is_aggregate, leaf_count, parts
from xlaviz.frontend.c.objects import Objects
from xlaviz.frontend.c.places import NULL, MemoryPlace
from xlaviz.frontend.c.syntax import CType, Declaration, Parsed
from xlaviz.frontend.signature import AtRunTime, SameAs
from xlaviz.hlo.shape import C64, C128, F32, F64, S64, DType, Shape
from xlaviz.tables import counted

MAX_PARAMETER_BYTES = 4096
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


def _example(argument: Any) -> Any:
    """Return an argument's shape or its number."""
    if isinstance(argument, SameAs):
        return argument.shape
    return argument.example if isinstance(argument, AtRunTime) else argument


def c_types(arguments: Sequence[Any]) -> Iterator[str]:
    """Yield the type that each argument has in C. A Python float is taken as a float."""
    for argument in map(_example, arguments):
        if isinstance(argument, Shape):
            yield C_NAMES.get(argument.dtype.numpy_name, "void") + "*"
        elif isinstance(argument, np.generic):
            yield C_NAMES.get(argument.dtype.name, "int")
        else:
            yield {bool: "bool", int: "int", float: "float"}.get(type(argument), "decltype(nullptr)")


def _flattened(arguments: Sequence[Any]) -> Iterator[Any]:
    for argument in arguments:
        is_group = isinstance(argument, tuple) and not isinstance(argument, SameAs | AtRunTime)
        yield from _flattened(argument) if is_group else [argument]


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

    def array(self, name: str, kind: CType, argument: Any) -> ArrayView:
        if not isinstance(shape := _example(argument), Shape):
            raise self.refuse(name, f"points at {kind.name}, so it needs an array, not {shown(shape)}.")
        if kind.kind != "void" and not has_only_numbers(kind):
            raise self.refuse(name, f"points at {kind.name}. Pass one array of numbers, and indices into it.")
        if not _holds(shape.dtype, kind):
            wanted = (common_dtype(kind) or shape.dtype).numpy_name
            problem = f"points at {kind.name}, but the array holds {shape.dtype.numpy_name}."
            raise self.refuse(name, f'{problem} Convert it with .astype("{wanted}").')
        if [d for d in shape.major_to_minor if shape.dims[d] > 1] != [d for d, n in enumerate(shape.dims) if n > 1]:
            raise self.refuse(name, "is not in row-major order, which a C pointer assumes. Use np.ascontiguousarray.")
        same_as = self.bound[argument.position] if isinstance(argument, SameAs) else None
        return self.builder.array(name, shape, same_as)

    def number(self, name: str, kind: CType, given: Any) -> Any:
        argument = _example(given)
        dtype, is_integer = dtype_of(kind), isinstance(argument, int | np.integer | np.bool_)
        is_number = is_integer or (
            isinstance(argument, float | np.generic) and "float" in np.asarray(argument).dtype.name
        )
        if not (is_number if dtype.kind == "float" else is_integer):
            found = "an array" if isinstance(argument, Shape) else shown(argument)
            raise self.refuse(name, f"has the type {kind.name}, so it cannot be {found}.")
        if dtype.kind == "float":
            return self.builder.scalar(name, dtype)
        least, most = dtype.limits
        if isinstance(given, AtRunTime):
            return self.builder.scalar(name, dtype)
        if not least <= int(argument) <= most:
            raise self.refuse(name, f"has the type {kind.name}, which cannot hold {shown(argument)}.")
        return self.builder.scalar(name, dtype, int(argument))


def slots(parsed: Parsed) -> tuple[list[tuple[str, CType]], list[Declaration], list[Declaration]]:
    """Return the kernel's own arguments, and the global variables that must follow them and that may.

    Those are the ones that the host would fill or read. A `__device__` variable with an initializer that is left out
    is a constant.
    """
    assert parsed.kernel
    own = [slot for n, p in enumerate(parsed.kernel.parameters) for slot in _scalars(p.name or f"argument{n}", p.type)]
    required = [variable for variable in parsed.globals if not variable.initializer]
    return own, required, [v for v in parsed.globals if v.initializer and v.storage == "device"]


def pointer_to(variable: Declaration) -> CType:
    return CType(f"{variable.type.name} *", "pointer", element=variable.type)


def bind(walker: Objects, parsed: Parsed, given: Sequence[Any]) -> None:
    """Declare the builder's parameters, and give the kernel's their values."""
    assert parsed.kernel
    b, arguments, parameters = walker.builder, list(_flattened(given)), parsed.kernel.parameters
    walker.at(parsed.kernel.line)
    for parameter in parameters:
        walker.require_supported(parameter.type)
        if any(part.kind in ("reference", "closure") or part.is_union for part in parts(parameter.type)):
            raise b.error(f"The parameter {parameter.name} must be a number, a pointer, or a struct of those.")
        if parameter.type.size > MAX_PARAMETER_BYTES:
            raise b.error(f"The parameter {parameter.name} is over {MAX_PARAMETER_BYTES} bytes. Pass a pointer.")
    own, required, optional = slots(parsed)
    if not 0 <= len(arguments) - len(own) - len(required) <= len(optional):
        names = [f"{kind.name} {name}".replace(" * ", "* ") for name, kind in own] + [v.name for v in required]
        note = " A __constant__ or __device__ variable is passed as an array, after the parameters." * bool(required)
        wanted = f"{counted(len(names), 'argument')} ({', '.join(names)})"
        raise ArgumentError(f"{b.name} takes {wanted}, not {len(arguments)}.{note}")
    binder = _Binder(walker, arguments)
    values = (binder.next(*slot) for slot in own)
    for parameter in parameters:
        value = tuple(islice(values, leaf_count(parameter.type))) if is_aggregate(parameter.type) else next(values)
        walker.locals[parameter] = walker.temporary(parameter.name, parameter.type, parameter, value)
    for variable in (*required, *optional)[: len(arguments) - len(own)]:
        if (pointer := binder.next(variable.name, pointer_to(variable))) is NULL:
            raise ArgumentError(f"The variable {variable.name} of {b.name} needs an array, not None.")
        walker.statics[variable] = MemoryPlace(variable.type, pointer)
        if variable.storage == "constant":
            walker.constant_memory.add(pointer.memory)
