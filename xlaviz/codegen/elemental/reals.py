"""Operations on f32 and f64. The 16-bit floats are widened for each operation and rounded after it."""

import math
import operator
from collections.abc import Callable

from xlaviz.codegen.elemental.number import Number, where
from xlaviz.codegen.elemental.polynomials import POLYNOMIALS
from xlaviz.codegen.toolchain import llvm
from xlaviz.hlo.shape import DType
from xlaviz.ir.body import C_FUNCTIONS

_LIBRARY = {
    **{name: name for name in ("acos", "acosh", "asin", "asinh", "atan2", "atanh", "cbrt", "cosh", "erf")},
    **{name: name for name in ("log", "rsqrt", "sinh", "tan", "tanh")},
    **{name: name for name in C_FUNCTIONS},
    "cosine": "cos",
    "exponential": "exp",
    "exponential-minus-one": "expm1",
    "log-plus-one": "log1p",
    "power": "pow",
    "remainder": "fmod",  # LLVM's frem is inexact on GPUs.
    "sine": "sin",
}
_INTRINSICS = {
    "ceil": "ceil",
    "floor": "floor",
    "round-nearest-afz": "round",
    "round-nearest-even": "rint",
}


def _extremum(name: str, beats: Callable, merge_zeros: Callable) -> Callable[[Number, Number], Number]:
    """Return IEEE 754's maximum or minimum: NaN wins, and -0 is less than +0."""

    def extremum(x: Number, y: Number) -> Number:
        if llvm.VERSION >= 22:  # Before that, some targets abort on the intrinsic.
            return x.intrinsic(f"{name}imum", y)
        if x.vendor == "nvidia":  # PTX's max and min order the zeros, but drop a NaN.
            return where(x.is_nan() | y.is_nan(), math.nan, x.intrinsic(f"{name}num", y))
        tie = merge_zeros(x.bits(), y.bits()).cast("bitcast", x.element)
        return where(x.equals(y), tie, where(beats(x, y) | x.is_nan(), x, y))

    return extremum


def total_order(x: Number) -> Number:
    """Return integers that are ordered as -NaN < -inf < -0 < +0 < +inf < +NaN, given floats in storage form."""
    bits = x.bits().with_sign(True)
    return where(bits < 0, bits ^ ((1 << x.width - 1) - 1), bits)


def round_bits(bits: Number, dropped: int) -> Number:
    """Add a bias to a float's bits, so that truncating the lowest `dropped` rounds to nearest, ties to even."""
    return bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)


def reduce_precision(x: Number, dtype: DType, exponent_bits: int, mantissa_bits: int) -> Number:
    """Round floats in storage form as if to a narrower type, which has infinities and NaN but no subnormals."""
    import ml_dtypes

    info = ml_dtypes.finfo(dtype.numpy)
    sign, infinity = 1 << dtype.bits - 1, (1 << info.nexp) - 1 << info.nmant
    bits = x.bits()
    is_nan = (bits & sign - 1) > infinity
    if (dropped := info.nmant - mantissa_bits) > 0:
        bits = round_bits(bits, dropped) & -(1 << dropped)
    if exponent_bits < info.nexp:
        bias, reach = (1 << info.nexp - 1) - 1, (1 << max(exponent_bits, 1) - 1) - 1
        exponent, zero = bits & infinity, bits & sign
        bits = where(exponent > (bias + reach << info.nmant), zero | infinity, bits)
        bits = where(exponent <= (bias - reach << info.nmant), zero, bits)
    return where(is_nan, x, bits.cast("bitcast", x.element))


def _library(x: Number, name: str, *others: Number) -> Number:
    if name in POLYNOMIALS and x.width == 32 and x.vendor == "cpu":
        return POLYNOMIALS[name](x)
    return x.call(name, *others)


def _method(method: Callable[..., Number], name: str) -> Callable[..., Number]:
    return lambda x, *others: method(x, name, *others)


REAL_OPS: dict[str, Callable[..., Number]] = {
    **{opcode: _method(_library, name) for opcode, name in _LIBRARY.items()},
    **{opcode: _method(Number.intrinsic, name) for opcode, name in _INTRINSICS.items()},
    "abs": abs,
    "add": operator.add,
    "divide": operator.truediv,
    "imag": lambda x: x.like(0),
    "is-finite": Number.is_finite,
    "logistic": lambda x: 1 / (1 + _library(-x, "exp")),
    "maximum": _extremum("max", operator.gt, operator.and_),
    "minimum": _extremum("min", operator.lt, operator.or_),
    "multiply": operator.mul,
    "multiply-add": lambda x, y, z: x.intrinsic("fma", y, z),
    "negate": operator.neg,
    "real": lambda x: x,
    "sign": lambda x: where(abs(x) > 0, x.like(1).copysign(x), x),
    "sqrt": Number.sqrt,
    "subtract": operator.sub,
}
