"""The commonest f32 functions as polynomials, for the host, where the C library would take one lane at a time.

Except for erf, the coefficients are those of Cephes, and each function is within two units in the last place.
"""

import math
from collections.abc import Callable

from xlaviz.codegen.elemental.number import Number, where

_LOG2_HIGH, _LOG2_LOW = 0.693359375, -2.12194440e-4
"""log 2 in two parts, of which the first has so few bits that its product with an exponent is exact."""

_EXP = (1.9875691500e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 1.6666665459e-1, 5.0000001201e-1)
_LOG = (
    *(7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1),
    *(-1.6668057665e-1, 2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1),
)
_TANH = (-5.70498872745e-3, 2.06390887954e-2, -5.37397155531e-2, 1.33314422036e-1, -3.33332819422e-1)
_ERF_ABOVE = (2.2905065861e-4, 3.4082910107e-3, 5.0955695062e-2, 1.8520832240e-1, 1.1283791435)
_ERF_BELOW = (-1.1791602954e-7, 2.3547966471e-5, 1.0179625279e-3, 1.4070470171e-2, 1.1098505178e-1, 4.974692511e-1, 1)


def _horner(x: Number, coefficients: tuple[float, ...]) -> Number:
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.intrinsic("fmuladd", x, coefficient)
    return total


def _exp(x: Number) -> Number:
    """exp(r) * 2**n, with the power applied in two halves so that results may overflow or be subnormal."""
    vanishes = x < -104
    x = where(vanishes, 0, where(x > 89, 89, x))
    shifted = x * math.log2(math.e) + 1.5 * 2**23  # This sum has no bits left for a fraction.
    n = shifted - 1.5 * 2**23
    r = x - n * _LOG2_HIGH - n * _LOG2_LOW
    result = _horner(r, _EXP) * (r * r) + r + 1
    exponent = shifted.bits().with_sign(True) - 0x4B400000
    for half in (exponent >> 1, exponent - (exponent >> 1)):
        result *= (half + 127 << 23).cast("bitcast", x.element)
    return where(vanishes, 0, result)


def _log(x: Number) -> Number:
    """log(1 + r) + n * log 2, where 1 + r lies between sqrt(1/2) and sqrt(2)."""
    is_subnormal = x < 2.0**-126
    bits = where(is_subnormal, x * 2.0**23, x).bits().with_sign(True)
    exponent = bits - 0x3F3504F3 >> 23
    r = (bits - (exponent << 23)).cast("bitcast", x.element) - 1
    n = where(is_subnormal, exponent - 23, exponent).cast("sitofp", x.element)
    result = r + ((_horner(r, _LOG) * r - 0.5) * (r * r) + n * _LOG2_LOW) + n * _LOG2_HIGH
    corner = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, corner)


def _tanh(x: Number) -> Number:
    size, square = abs(x), x * x
    near = _horner(square, _TANH) * square * size + size
    return where(size < 0.625, near, 1 - 2 / (_exp(size + size) + 1)).copysign(x)


def _erf(x: Number) -> Number:
    """XLA's ratio of polynomials, which is within seven units in the last place. From 3.83 on, erf rounds to 1."""
    size, square = abs(x), x * x
    ratio = size * (_horner(square, _ERF_ABOVE) / _horner(square, _ERF_BELOW))
    return where((size > 3.8325069) | (ratio > 1), 1, ratio).copysign(x)


POLYNOMIALS: dict[str, Callable[[Number], Number]] = {
    "erf": _erf,
    "exp": _exp,
    "log": _log,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "tanh": _tanh,
}
