"""A Python function as the source of a kernel."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from xlaviz.errors import ArgumentError, shown
from xlaviz.frontend.builder import Builder
from xlaviz.frontend.editing import Edits
from xlaviz.frontend.python import outside
from xlaviz.frontend.python.definition import Definition, python_function
from xlaviz.frontend.python.operators import PARTS, ComplexValue, cast, is_tuple, unify
from xlaviz.frontend.python.types import ArrayType, ScalarType, Signature
from xlaviz.frontend.python.walker import Inlinable, Walker, fitting
from xlaviz.frontend.signature import AtRunTime, SameAs
from xlaviz.hlo.shape import F64, FROM_NUMPY, S64, DType, Shape
from xlaviz.ir.body import Body
from xlaviz.runtime.in_place import ComplexParts
from xlaviz.schedule.device import Device


class PythonSource:
    """A kernel in numba's dialect. As under numba, a global keeps the value that it had when it was first compiled."""

    def __init__(self, function: FunctionType, signatures: tuple[Signature, ...] = ()) -> None:
        self.definition, self.signatures = Definition.of(function), signatures
        self.edits: Edits = {}
        self.frozen: dict[tuple[FunctionType, str], Any] = {}

    def edited(self, edits: Edits) -> PythonSource:
        """Return a copy in which some lines, of the kernel or of what it calls, have other text."""
        if self.edits:
            raise ArgumentError("This kernel has been edited once already. Make that edit in its source first.")
        other = copy.copy(self)
        other.edits, other.frozen = edits, dict(self.frozen)
        return other

    def build(self, arguments: Sequence[Any], device: Device, grid: Any, block: Any, shared_bytes: int) -> Body:
        return self.walk(
            Builder(self.definition.function.__name__, device, grid, block, shared_bytes, unify), arguments
        )

    def walk(self, b: Builder, arguments: Sequence[Any], are_declared: bool = False) -> Body:
        """Write the body with a builder. Arguments that `are_declared` to it already reach the function as they are."""
        build = _Build(b, self)
        function = Inlinable.of(b, self.definition.edited(self.edits), self.signatures)
        walker = Walker(b, build, function, ())
        walker.at(function.node)
        try:
            walker.run(function.bind(arguments, {}) if are_declared else build.parameters(function, arguments))
            body = b.finish()
        except RecursionError:
            raise b.error("Expressions, branches or calls are nested too deeply here. Use a loop.") from None
        self.frozen |= build.frozen
        return body


class _Build:
    """The state of one build: its parameters so far, and what it has read of the Python around the kernel."""

    def __init__(self, b: Builder, source: PythonSource) -> None:
        self.b, self.source, self.frozen = b, source, dict(source.frozen)
        self._declared: list[Any] = []
        self._definitions: dict[FunctionType | None, Definition] = {}
        self._paths = {source.definition.file: source.definition.function.__code__.co_filename}

    def definition(self, function: Any) -> Definition:
        if (inner := python_function(function)) not in self._definitions:
            assert inner is not None
            own = getattr(function, "source", None)
            found = own.definition if isinstance(own, PythonSource) else Definition.of(inner)
            if self._paths.setdefault(found.file, path := inner.__code__.co_filename) != path:
                found = found._replace(file=path)
            self._definitions[inner] = found.edited(self.source.edits)
        return self._definitions[inner]

    def free_name(self, definition: Definition, name: str) -> Any:
        if (key := (definition.function, name)) not in self.frozen:
            found = outside.look_up(*key)
            self.frozen[key] = found.copy() if isinstance(found, np.ndarray | list) else found
        return self.frozen[key]

    def parameters(self, function: Inlinable, arguments: Sequence[Any]) -> dict[str, Any]:
        """Declare the arguments to the builder, and return what each of the function's parameters holds."""
        try:
            positions = function.bind(range(len(arguments)), {})
        except TypeError as error:
            listed = ", ".join(p.arg for p in (*function.node.args.posonlyargs, *function.node.args.args))
            raise ArgumentError(f"{function.name}({listed}) got {len(arguments)} arguments: {error}.") from None
        kinds: Sequence[Any] = list(map(_kind, arguments))
        if function.signatures:
            if not (signature := fitting(function.signatures, kinds)):
                raise ArgumentError(
                    f"{function.name} is declared as {' or '.join(map(repr, function.signatures))}, but its arguments "
                    f"are {tuple(kinds)}. No array is cast silently: convert it with .astype()."
                )
            kinds = signature.parameters
        rest = function.node.args.vararg and function.node.args.vararg.arg
        names = [name for name, position in positions.items() if type(position) is int]
        names += [f"{rest}{n}" for n in range(len(arguments) - len(names))]
        return function.bind(list(map(self._declare, names, arguments, kinds)), {})

    def _declare(self, name: str, argument: Any, kind: Any) -> Any:
        b = self.b
        if isinstance(argument, ComplexParts):
            part = ScalarType(PARTS.get(FROM_NUMPY[kind.name], F64).numpy_name)
            parts = ComplexValue(*(self._declare(f"{name}_{n}", x, part) for n, x in argument._asdict().items()))
            return cast(b, parts, FROM_NUMPY[kind.name])
        if is_tuple(argument):
            fields = getattr(argument, "_fields", range(len(argument)))
            items = (self._declare(f"{name}_{n}", item, _kind(item)) for n, item in zip(fields, argument, strict=True))
            return getattr(argument, "_make", tuple)(items)
        held: Any = None
        if isinstance(argument, Shape):
            held = b.array(name, argument)
        elif isinstance(argument, SameAs):
            held = b.array(name, argument.shape, self._declared[argument.position])
        elif argument is None:
            b.scalar(name, S64, 0)
        else:
            held = self._scalar(name, argument, FROM_NUMPY[kind.name])
        self._declared.append(held)
        return held

    def _scalar(self, name: str, argument: Any, dtype: DType) -> Any:
        example = argument.example if isinstance(argument, AtRunTime) else argument
        if dtype.kind in ("float", "complex"):
            return cast(self.b, self.b.scalar(name, PARTS.get(dtype, dtype)), dtype)
        if not isinstance(example, int | np.integer | np.bool_):
            raise ArgumentError(f"{name} is declared as {dtype.numpy_name}, but is {shown(example)}.")
        if isinstance(argument, AtRunTime):
            return self.b.convert(self.b.scalar(name, outside.scalar_type(example) or dtype), dtype)
        return self.b.scalar(name, dtype, example)


def _kind(argument: Any) -> ScalarType | ArrayType | None:
    argument = argument.shape if isinstance(argument, SameAs) else argument
    if isinstance(argument, Shape):
        return ArrayType(ScalarType(argument.dtype.numpy_name), argument.rank)
    if isinstance(argument, ComplexParts):
        return ScalarType("complex64" if isinstance(argument.real, np.float32) else "complex128")
    if argument is None or is_tuple(argument):
        return None
    if (dtype := outside.scalar_type(argument.example if isinstance(argument, AtRunTime) else argument)) is None:
        raise ArgumentError(f"The argument {shown(argument)} does not fit any type that a kernel has.")
    return ScalarType(dtype.numpy_name)
