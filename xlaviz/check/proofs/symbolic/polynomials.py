"""Values as polynomials over unknowns. Two that have one normal form are equal for all inputs.

Floats are taken to be real numbers. An integer is congruent to its polynomial modulo the size of its type. A pred is 0
or 1. Any other operation gives an unknown of its own, which is the same wherever its operands are.
"""

from __future__ import annotations

from collections.abc import Hashable
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from xlaviz.check.proofs.limits import Deadline, Undecided
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.reference.elementwise import ELEMENTWISE
from xlaviz.hlo.shape import PRED, DType

MAX_EXPANDED = 1024
"""A product with more terms than this is not multiplied out."""
MAX_TERMS = 1 << 26
"""The most terms that are made in one proof, which bounds its memory."""

_ON_NUMBERS: dict[str, Any] = {**ELEMENTWISE, "fmax": lambda _, *xy: np.fmax(*xy), "fmin": lambda _, *xy: np.fmin(*xy)}

Monomial = tuple[int, ...]


class Polynomial:
    """A coefficient for each product of unknowns. It is never changed once it is made."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, Any]) -> None:
        self.terms = terms

    @property
    def key(self) -> Hashable:
        return frozenset(self.terms.items())

    @property
    def unknown(self) -> int | None:
        """The unknown that it is, if it is just one."""
        monomial, coefficient = next(iter(self.terms.items()), ((), 0))
        return monomial[0] if len(self.terms) == len(monomial) == coefficient == 1 else None


def is_symbolic(values: np.ndarray) -> bool:
    return values.dtype == object and any(isinstance(value, Polynomial) for value in values.flat)


class Algebra:
    """Its arrays hold numbers, or objects that are each a number or a `Polynomial`."""

    def __init__(self, deadline: Deadline) -> None:
        self.deadline, self._made = deadline, 0
        self._numbers: dict[Hashable, int] = {}
        self._definitions: list[tuple[Any, ...]] = []

    def unknown(self, operation: str, dtype: DType, *operands: Any) -> Polynomial:
        key = operation, dtype, *(x.key if isinstance(x, Polynomial) else x for x in operands)
        if key not in self._numbers:
            self._numbers[key] = len(self._definitions)
            self._definitions.append((operation, dtype, *operands))
        return Polynomial({(self._numbers[key],): 1})

    def undefined(self, dtype: DType) -> Polynomial:
        return self.unknown("undefined", dtype, len(self._definitions))

    def inputs(self, name: str, dtype: DType, count: int) -> np.ndarray:
        return np.array([self.unknown("input", dtype, name, n) for n in range(count)], object)

    def are_equal(self, a: np.ndarray, b: np.ndarray) -> bool:
        def same(x: Any, y: Any) -> bool:
            return self._lift(x).terms == self._lift(y).terms if Polynomial in (type(x), type(y)) else x == y

        return all(map(same, a.flat, b.flat))

    def apply(self, instruction: Instruction, *operands: np.ndarray) -> np.ndarray:
        """Apply an elementwise instruction."""
        opcode, types = instruction.opcode, [operand.shape.dtype for operand in instruction.operands]
        self.deadline.left()

        def on_numbers(*arrays: Any) -> np.ndarray:
            if opcode not in _ON_NUMBERS:
                raise Undecided(f"{opcode} cannot be followed")
            with np.errstate(all="ignore"):
                typed = (np.asarray(x).astype(dtype.numpy) for x, dtype in zip(arrays, types, strict=True))
                return np.asarray(_ON_NUMBERS[opcode](instruction, *typed))

        def on_element(*values: Any) -> Any:
            if not any(type(value) is Polynomial for value in values):
                return on_numbers(*values).item()
            return self._operation(instruction, types, *values)

        if not any(map(is_symbolic, operands)):
            return on_numbers(*operands)
        return np.asarray(np.frompyfunc(on_element, len(operands), 1)(*operands), object)

    def _lift(self, value: Any) -> Polynomial:
        if type(value) is Polynomial:
            return value
        if not np.isfinite(number := value.item() if isinstance(value, np.generic) else value):
            raise Undecided("it computes with an infinity or a NaN")
        return Polynomial({(): int(number) if number == int(number) else Fraction(number)} if number else {})

    def _count(self, terms: dict[Monomial, Any]) -> Polynomial:
        self._made += len(terms) + 1
        if self._made > MAX_TERMS:
            raise Undecided("its formulas grow too large")
        return Polynomial(terms)

    def add(self, a: Any, b: Any, scale: Any = 1) -> Polynomial:
        """Return `a + scale * b`."""
        terms = self._lift(a).terms.copy()
        for monomial, coefficient in self._lift(b).terms.items():
            if total := terms.get(monomial, 0) + scale * coefficient:
                terms[monomial] = total
            else:
                terms.pop(monomial, None)
        return self._count(terms)

    def multiply(self, a: Any, b: Any, dtype: DType) -> Polynomial:
        a, b = self._lift(a), self._lift(b)
        if len(a.terms) * len(b.terms) > MAX_EXPANDED:
            a, b = (self.unknown("value", dtype, x) if len(x.terms) > 1 else x for x in (a, b))
        terms: dict[Monomial, Any] = {}
        for first, x in a.terms.items():
            for second, y in b.terms.items():
                fresh = (n for n in second if n not in first or self._definitions[n][1] is not PRED)
                monomial = tuple(sorted((*first, *fresh)))
                terms[monomial] = terms.get(monomial, 0) + x * y
        return self._count({monomial: coefficient for monomial, coefficient in terms.items() if coefficient})

    def select(self, condition: Any, then: Any, otherwise: Any, dtype: DType) -> Any:
        if type(condition) is not Polynomial:
            return then if condition else otherwise
        return self.add(otherwise, self.multiply(condition, self.add(then, otherwise, -1), dtype))

    def _operation(self, instruction: Instruction, types: list[DType], *values: Any) -> Any:
        dtype, (x, y, *_) = instruction.shape.dtype, (*values, None)
        is_real, opcode = types[-1].kind == "float", instruction.opcode
        if any(kind.kind == "complex" for kind in (dtype, *types)):
            raise Undecided("it computes with complex numbers")
        match opcode:
            case "select":
                return self.select(*values, dtype)  # type: ignore[call-arg]
            case "convert":
                return self._converted(x, types[0], dtype)
            case "not" if dtype is PRED:
                return self.add(1, x, -1)
            case "and" if dtype is PRED:
                return self.multiply(x, y, dtype)
            case "or" if dtype is PRED:
                return self.select(x, 1, y, dtype)
            case _ if types[0] is PRED:
                pass
            case "add" | "subtract":
                return self.add(x, y, 1 if opcode == "add" else -1)
            case "negate":
                return self.add(0, x, -1)
            case "multiply":
                return self.multiply(x, y, dtype)
            case "multiply-add":
                return self.add(values[2], self.multiply(x, y, dtype))
            case "divide" if is_real and type(y) is not Polynomial and y:
                return self.add(0, x, 1 / Fraction(self._lift(y).terms[()]))
            case "divide" if is_real:
                return self.multiply(x, self._function("reciprocal", y), dtype)
            case "rsqrt":
                return self._function("reciprocal", self._function("sqrt", x))
            case "power" if is_real and type(y) is not Polynomial and y in (1, 2, 3, 4):
                return reduce(lambda a, b: self.multiply(a, b, dtype), [x] * int(y))
            case "maximum" | "fmax" | "minimum" | "fmin" if is_real:
                return self._extreme(1 if "max" in opcode else -1, x, y, dtype)
            case "compare" if is_real and "type" not in instruction.attributes and instruction["direction"][0] in "GL":
                direction = instruction["direction"]
                holds = self._exceeds(*((x, y) if direction in ("GT", "LE") else (y, x)))
                return holds if direction[1] == "T" else self.add(1, holds, -1)
        attributes = repr(sorted(instruction.attributes.items())) if opcode in _HAS_ATTRIBUTES else ""
        if is_real and dtype.kind == "float" and not attributes:
            return self._function(opcode, *values)
        return self.unknown(opcode, dtype, attributes, *types, *map(self._lift, values))

    def _function(self, name: str, *values: Any) -> Polynomial:
        """A function of real numbers is the same in every precision."""
        return self.unknown(name, None, *map(self._lift, values))  # type: ignore[arg-type]

    def _exceeds(self, x: Any, y: Any) -> Polynomial:
        return self.unknown("is positive", PRED, self.add(x, y, -1))

    def _extreme(self, sign: int, x: Any, y: Any, dtype: DType) -> Any:
        """Beside a number it is a selection, as in a ReLU. Else it is a set, whose order does not matter."""
        x, y = (x, y) if type(x) is Polynomial else (y, x)
        if type(y) is not Polynomial:
            if y * sign == -np.inf:
                return x
            return self.select(self._exceeds(*(x, y)[::sign]), x, y, dtype)
        name, members = "maximum" if sign > 0 else "minimum", set[Hashable]()
        for value in (x, y):
            operation, _, *operands = ("", None) if value.unknown is None else self._definitions[value.unknown]
            members |= operands[0] if operation == name and isinstance(operands[0], frozenset) else {value.key}
        self._made += len(members)
        return x if len(members) == 1 else self.unknown(name, None, frozenset(members))  # type: ignore[arg-type]

    def _converted(self, x: Polynomial, source: DType, target: DType) -> Polynomial:
        if source is PRED or source.kind == target.kind == "float":
            return x
        if not source.is_integer or target is PRED:
            return self.unknown("convert", target, source, x)
        if target.is_integer and target.bits <= source.bits:
            total = self._lift(0)
            for monomial, coefficient in x.terms.items():
                total = self.add(total, self._unwrapped(monomial, target), coefficient)
            return total
        is_in_range = x.unknown is not None and self._definitions[x.unknown][1] is source
        return x if is_in_range else self.unknown("value", source, x)

    def _unwrapped(self, monomial: Monomial, target: DType) -> Polynomial:
        """A value that was wrapped into a type is congruent to what it was, modulo any type that is no wider."""
        operation, dtype, *operands = self._definitions[monomial[0]] if len(monomial) == 1 else ("", None)
        is_wrapped = operation == "value" and dtype.is_integer and dtype.bits >= target.bits
        return operands[0] if is_wrapped else Polynomial({monomial: 1})


_HAS_ATTRIBUTES = ("compare", "reduce-precision", "bitcast-convert")
