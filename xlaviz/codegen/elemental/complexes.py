"""Complex operations, written so that no step overflows or cancels where the result does not."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xlaviz.codegen.elemental.number import Number, where


@dataclass(slots=True, eq=False)
class Complex:
    re: Number
    im: Number

    def like(self, value: complex) -> Complex:
        return Complex(self.re.like(value.real), self.re.like(value.imag))

    def scale(self, factor: Number | float) -> Complex:
        return Complex(self.re * factor, self.im * factor)

    def shift(self, amount: float) -> Complex:
        """Add a real number. Unlike adding `amount + 0j`, it keeps the sign of a zero imaginary part."""
        return Complex(self.re + amount, self.im)

    def times_i(self) -> Complex:
        return Complex(-self.im, self.re)

    def over_i(self) -> Complex:
        return Complex(self.im, -self.re)

    def is_zero(self) -> Number:
        return self.re.equals(0) & self.im.equals(0)

    def is_inf(self) -> Number:
        return self.re.is_inf() | self.im.is_inf()

    def is_finite(self) -> Number:
        return self.re.is_finite() & self.im.is_finite()

    def equals(self, other: Complex) -> Number:
        return self.re.equals(other.re) & self.im.equals(other.im)

    def differs(self, other: Complex) -> Number:
        return ~self.equals(other)

    def __lt__(self, other: Complex) -> Number:
        return where(self.re.equals(other.re), self.im < other.im, self.re < other.re)

    def __le__(self, other: Complex) -> Number:
        return where(self.re.equals(other.re), self.im <= other.im, self.re < other.re)

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def __abs__(self) -> Number:
        return self.re.call("hypot", self.im)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)


def choose(condition: Number, then: Complex, otherwise: Complex) -> Complex:
    return Complex(where(condition, then.re, otherwise.re), where(condition, then.im, otherwise.im))


def _limits(z: Complex) -> np.finfo:
    return np.finfo(f"float{z.re.width}")


def _sorted_magnitudes(z: Complex) -> tuple[Number, Number]:
    """Return the magnitudes of the two parts, the larger first."""
    a, b = abs(z.re), abs(z.im)
    return where(a > b, a, b), where(a > b, b, a)


def _rescaling(z: Complex, down: float, up: float) -> Number:
    """Return `down` where z is about to overflow, `up` where it is subnormal, and 1 elsewhere."""
    size, limits = _sorted_magnitudes(z)[0], _limits(z)
    return where(size > float(limits.max) / 4, down, where(size < float(limits.tiny) * 4, up, size.like(1)))


def _direction(z: Complex) -> Complex:
    """Return ±1 for each infinite part and ±0 for each other."""
    return Complex(*(where(x.is_inf(), 1, x.like(0)).copysign(x) for x in (z.re, z.im)))


def _divide(x: Complex, y: Complex) -> Complex:
    """Smith's algorithm, then C99's answers where zeros and infinities made it give NaN."""
    x_scale, y_scale = _rescaling(x, 0.25, 2.0**54), _rescaling(y, 0.25, 2.0**54)
    top, bottom = x.scale(x_scale), y.scale(y_scale)
    steep = abs(y.re) < abs(y.im)
    top, bottom = choose(steep, top.over_i(), top), choose(steep, bottom.over_i(), bottom)
    ratio = bottom.im / bottom.re
    divisor = bottom.re + bottom.im * ratio
    smith = Complex((top.re + top.im * ratio) / divisor, (top.im - top.re * ratio) / divisor).scale(y_scale / x_scale)

    conjugate = Complex(y.re, -y.im)
    corner = choose(y.is_zero(), x.scale(y.re.like(math.inf).copysign(y.re)), smith)
    corner = choose(x.is_inf() & y.is_finite() & ~y.is_zero(), (_direction(x) * conjugate).scale(math.inf), corner)
    corner = choose(y.is_inf() & x.is_finite(), (x * _direction(conjugate)).scale(0), corner)
    return choose(smith.re.is_nan() & smith.im.is_nan(), corner, smith)


def _sign(z: Complex) -> Complex:
    scaled = z.scale(_rescaling(z, 0.25, 2.0**54))
    size = abs(scaled)
    return choose(z.is_zero(), z, Complex(scaled.re / size, scaled.im / size))


def _sqrt(z: Complex) -> Complex:
    """The principal root: on the negative axis the sign of the zero picks the side."""
    scale = _rescaling(z, 0.5, 2.0**27)
    scaled = z.scale(scale * scale)
    large = where(z.im.is_inf(), math.inf, ((abs(scaled.re) + abs(scaled)) * 0.5).sqrt() / scale)
    small = where(z.im.is_inf(), math.inf, where(z.is_zero(), 0, abs(z.im) / (large * 2)))
    return Complex(where(z.re < 0, small, large), where(z.re < 0, large, small).copysign(z.im))


def _xla_sqrt(z: Complex) -> Complex:
    """XLA takes the upper root on the negative axis, whatever the sign of the zero."""
    return _sqrt(Complex(z.re, where(z.re < 0, z.im + 0, z.im)))


def _rsqrt(z: Complex) -> Complex:
    root = _sqrt(z)
    size = abs(root)
    result = Complex(root.re / size / size, -root.im / size / size)
    return choose(z.is_zero(), z.like(complex(math.inf, math.nan)), choose(z.is_inf(), z.like(0), result))


def _times_exp(x: Number, z: Complex, factor: float = 1) -> Complex:
    """Return factor * exp(x) * z, in two steps where exp(x) alone would overflow. A zero part stays zero."""
    is_large = x > math.floor(math.log(_limits(z).max))
    first = where(is_large, x * 0.5, x).call("exp")
    second = where(is_large, first, 1) * factor
    return Complex(*(where(part.equals(0), part, part * first * second) for part in (z.re, z.im)))


def _cis(angle: Number) -> Complex:
    return Complex(angle.call("cos"), angle.call("sin"))


def _exp(z: Complex) -> Complex:
    return choose(z.re.equals(-math.inf) & ~z.im.is_finite(), z.like(0), _times_exp(z.re, _cis(z.im)))


def _expm1(z: Complex) -> Complex:
    exp, half_sine = _exp(z), (z.im * 0.5).call("sin")
    near_zero = z.re.call("expm1") * z.im.call("cos") - 2 * half_sine * half_sine
    return Complex(where(abs(z.re) < 1, near_zero, exp.re - 1), exp.im)


def _log(z: Complex) -> Complex:
    large, small = _sorted_magnitudes(z)
    ratio = where(large.equals(small), 1, small / large)
    size = large.call("log") + 0.5 * (ratio * ratio).call("log1p")
    return Complex(where(z.is_inf(), math.inf, size), z.im.call("atan2", z.re))


def _log1p(z: Complex) -> Complex:
    log = _log(z.shift(1))
    near_zero = 0.5 * (z.re * (z.re + 2) + z.im * z.im).call("log1p")
    return Complex(where((abs(z.re) < 0.5) & (abs(z.im) < 0.5), near_zero, log.re), log.im)


def _power(base: Complex, exponent: Complex) -> Complex:
    result = _exp(exponent * _log(base))
    is_real = exponent.im.equals(0)
    result = choose(base.is_zero() & is_real & (exponent.re > 0), base.like(0), result)
    is_infinite = base.equals(base.like(math.inf)) & is_real
    result = choose(is_infinite & (exponent.re > 0), base.like(math.inf), result)
    result = choose(is_infinite & (exponent.re < 0), base.like(0), result)
    return choose(exponent.is_zero() | base.equals(base.like(1)), base.like(1), result)


def _hyperbolic(z: Complex, odd: bool) -> Complex:
    """Return sinh or cosh, both as cosh(re) times a point that is no larger than 1."""
    unit, tanh = _cis(z.im), z.re.call("tanh")
    point = Complex(tanh * unit.re, unit.im) if odd else Complex(unit.re, tanh * unit.im)
    return choose(abs(z.re) > 40, _times_exp(abs(z.re), point, 0.5), point.scale(z.re.call("cosh")))


def _tanh(z: Complex) -> Complex:
    """Kahan's form, which has no difference to cancel near the poles."""
    unit, sinh = _cis(z.im), z.re.call("sinh")
    divisor = sinh * sinh + unit.re * unit.re
    near = Complex(sinh * (1 + sinh * sinh).sqrt() / divisor, where(z.im.equals(0), z.im, unit.re * unit.im / divisor))
    tail = where(z.re.is_inf(), 0, 4 * unit.re * unit.im * (-2 * abs(z.re)).call("exp"))
    return choose(abs(z.re) > 22, Complex(z.re.like(1).copysign(z.re), tail), near)


def _asin_acos_parts(z: Complex) -> tuple[Number, Number, Number]:
    """Return the real parts of asin and acos, and the imaginary part of asin, by Kahan's formulas.

    Far from the origin the formulas overflow, and asin is a logarithm to within rounding.
    """
    below, above = _sqrt((-z).shift(1)), _sqrt(z.shift(1))
    is_far = _sorted_magnitudes(z)[0] > 1 / float(_limits(z).eps)
    log = _log(Complex(z.re, abs(z.im)))
    asin = z.re.call("atan2", where(is_far, abs(z.im), below.re * above.re - below.im * above.im))
    acos = where(is_far, log.im, 2 * below.re.call("atan2", above.re))
    imaginary = where(is_far, log.re + math.log(2), (below.re * above.im - below.im * above.re).call("asinh"))
    return asin, acos, imaginary.copysign(z.im)


def _asin(z: Complex) -> Complex:
    asin, _, imaginary = _asin_acos_parts(z)
    return Complex(asin, imaginary)


def _acos(z: Complex) -> Complex:
    _, acos, imaginary = _asin_acos_parts(z)
    return Complex(acos, -imaginary)


def _acosh(z: Complex) -> Complex:
    _, acos, imaginary = _asin_acos_parts(z)
    return Complex(abs(imaginary), acos.copysign(z.im))


def _atanh(z: Complex) -> Complex:
    result = (_log1p(z) - _log1p(-z)).scale(0.5)
    x = abs(z.re)
    distance = abs(Complex(1 - x, z.im))
    size = where(distance < 0.5, result.re, 0.25 * (4 * (x / distance / distance)).call("log1p"))
    return Complex(where(z.is_inf(), 0, size).copysign(z.re), result.im)


def _logistic(z: Complex) -> Complex:
    is_left = z.re < 0
    decay = _exp(choose(is_left, z, -z))
    return _divide(choose(is_left, decay, z.like(1)), decay.shift(1))


COMPLEX_OPS: dict[str, Callable[..., Complex | Number]] = {
    "abs": abs,
    "acos": _acos,
    "acosh": _acosh,
    "add": operator.add,
    "asin": _asin,
    "asinh": lambda z: _asin(z.times_i()).over_i(),
    "atan2": lambda y, x: _log(_divide(x + y.times_i(), _xla_sqrt(x * x + y * y))).over_i(),
    "atanh": _atanh,
    "cosh": lambda z: _hyperbolic(z, odd=False),
    "cosine": lambda z: _hyperbolic(z.times_i(), odd=False),
    "divide": _divide,
    "exponential": _exp,
    "exponential-minus-one": _expm1,
    "imag": lambda z: z.im,
    "log": _log,
    "log-plus-one": _log1p,
    "logistic": _logistic,
    "maximum": lambda x, y: choose((y <= x) | x.differs(x), x, y),
    "minimum": lambda x, y: choose((x <= y) | x.differs(x), x, y),
    "multiply": operator.mul,
    "negate": operator.neg,
    "power": _power,
    "real": lambda z: z.re,
    "rsqrt": _rsqrt,
    "sign": _sign,
    "sine": lambda z: _hyperbolic(z.times_i(), odd=True).over_i(),
    "sinh": lambda z: _hyperbolic(z, odd=True),
    "sqrt": _xla_sqrt,
    "subtract": operator.sub,
    "tan": lambda z: _tanh(z.times_i()).over_i(),
    "tanh": _tanh,
}
