"""LLVM values with Python's operators, so that a formula reads as one and serves scalars and vectors alike."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from llvmlite import ir

from xlaviz.codegen.elemental.storage import lanes_of, vector_of
from xlaviz.codegen.ir_types import I32, bit_width, call_declared
from xlaviz.codegen.toolchain import llvm, nvptx

Math = Callable[[ir.IRBuilder, str, list[ir.Value]], ir.Value]
"""A target's C math function, named without its `f` suffix, on scalar floats or doubles."""

_VENDORS = {"nvptx64": "nvidia", "amdgcn": "amd"}


def _operator(on_floats: str, on_signed: str, on_unsigned: str = "") -> Callable[[Number, Number | float], Number]:
    def method(self: Number, other: Number | float) -> Number:
        name = on_floats if self.is_float else on_signed if self.signed else on_unsigned or on_signed
        return self.wrap(getattr(self.builder, name)(self.value, self.like(other).value))

    return method


def _comparison(symbol: str) -> Callable[[Number, Number | float], Number]:
    def method(self: Number, other: Number | float) -> Number:
        if self.is_float:
            compare = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        else:
            compare = self.builder.icmp_signed if self.signed else self.builder.icmp_unsigned
        return self.wrap(compare(symbol, self.value, self.like(other).value))

    return method


@dataclass(slots=True, eq=False)
class Number:
    """An integer, a float or a truth value. Operators are LLVM's own: nothing guards `/`, `%` or a shift."""

    builder: ir.IRBuilder
    math: Math
    value: ir.Value
    signed: bool = False

    @property
    def element(self) -> ir.Type:
        return self.value.type.element if lanes_of(self.value) else self.value.type

    @property
    def is_float(self) -> bool:
        return not isinstance(self.element, ir.IntType)

    @property
    def width(self) -> int:
        return bit_width(self.element)

    @property
    def vendor(self) -> str:
        """Whose hardware the code is for, in the words of `Device.vendor`."""
        return _VENDORS.get(self.builder.module.triple.partition("-")[0], "cpu")

    def wrap(self, value: ir.Value) -> Number:
        return Number(self.builder, self.math, value, self.signed)

    def like(self, other: Number | float) -> Number:
        """Return `other`, with this number's type if it is a Python number."""
        if isinstance(other, Number):
            return other
        element, lanes = self.element(float(other) if self.is_float else other), lanes_of(self.value)
        return self.wrap(self.value.type([element] * lanes) if lanes else element)

    def with_sign(self, signed: bool) -> Number:
        return Number(self.builder, self.math, self.value, signed)

    def cast(self, how: str, element: ir.Type) -> Number:
        """Apply one of LLVM's casts, such as "zext", to every lane."""
        lanes = lanes_of(self.value)
        return self.wrap(getattr(self.builder, how)(self.value, ir.VectorType(element, lanes) if lanes else element))

    def resize(self, width: int) -> Number:
        how = "trunc" if width < self.width else "sext" if self.signed else "zext"
        return self.cast(how, ir.IntType(width))

    def bits(self) -> Number:
        return self.cast("bitcast", ir.IntType(self.width)).with_sign(False)

    def intrinsic(self, name: str, *others: Number | float, flags: tuple[ir.Value, ...] = ()) -> Number:
        """Call an LLVM intrinsic that is overloaded on this number's type."""
        lanes = lanes_of(self.value)
        symbol = f"llvm.{name}.{f'v{lanes}' if lanes else ''}{'f' if self.is_float else 'i'}{self.width}"
        arguments = [self.value, *(self.like(other).value for other in others), *flags]
        return self.wrap(call_declared(self.builder, symbol, self.value.type, arguments))

    def call(self, name: str, *others: Number) -> Number:
        """Call the target's math library, lane by lane."""
        builder, values, lanes = self.builder, [x.value for x in (self, *others)], lanes_of(self.value)
        if not lanes:
            return self.wrap(self.math(builder, name, values))
        results = [self.math(builder, name, [builder.extract_element(v, I32(i)) for v in values]) for i in range(lanes)]
        return self.wrap(vector_of(builder, results))

    def opaque(self) -> Number:
        """Return this number behind a barrier to optimization, on the back ends that would miscompile its use.

        For NVIDIA, an 8-bit integer is widened to 16 bits.
        """
        if self.is_float and self.vendor == "cpu" and llvm.VERSION < 22:
            return self.intrinsic("arithmetic.fence")
        if self.vendor != "nvidia":
            return self
        return self.wrap(nvptx.pin(self.builder, (self.resize(16) if self.width < 16 else self).value))

    def is_nan(self) -> Number:
        return self.wrap(self.builder.fcmp_unordered("uno", self.value, self.value))

    def is_inf(self) -> Number:
        return abs(self).equals(math.inf)

    def is_finite(self) -> Number:
        return abs(self) < math.inf

    def copysign(self, sign: Number) -> Number:
        return self.intrinsic("copysign", sign)

    def sqrt(self) -> Number:
        """Return the correctly rounded square root. For AMD before LLVM 18 that needs the math library."""
        return self.call("sqrt") if llvm.VERSION < 18 and self.vendor == "amd" else self.intrinsic("sqrt")

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "sdiv", "udiv")
    __mod__ = _operator("", "srem", "urem")
    __and__ = _operator("", "and_")
    __or__ = _operator("", "or_")
    __xor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "ashr", "lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __rsub__(self, other: float) -> Number:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Number:
        return self.like(other) / self

    def __neg__(self) -> Number:
        return self.wrap(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __invert__(self) -> Number:
        return self ^ -1

    def __abs__(self) -> Number:
        if self.is_float:
            return self.intrinsic("fabs")
        return where(self < 0, -self, self) if self.signed else self


def where(condition: Number, then: Number | float, otherwise: Number | float) -> Number:
    """Choose lane by lane. Both sides are computed, and at least one of them is a Number."""
    model = then if isinstance(then, Number) else otherwise
    assert isinstance(model, Number)
    return model.wrap(model.builder.select(condition.value, model.like(then).value, model.like(otherwise).value))
