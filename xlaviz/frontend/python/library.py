"""The functions of Python, `math` and numpy that a kernel may call, and the attributes of its arrays and numbers.

Each row of `FUNCTIONS` takes the builder, and then the arguments as the kernel wrote them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

from xlaviz.frontend.builder import ArrayView, Builder, Value, Variable
from xlaviz.frontend.python import operators as op
from xlaviz.frontend.python import sequences as seq
from xlaviz.frontend.python.operators import ComplexValue, binary, cast, described, is_tuple, number, real
from xlaviz.frontend.python.types import SCALAR_TYPES, ScalarType
from xlaviz.hlo.shape import C64, C128, F16, F32, F64, FROM_NUMPY, PRED, S8, S32, S64, DType

Row = Callable[..., Any]

_HAVE_FLOAT16 = ("sin", "cos", "ceil", "floor", "trunc", "sqrt", "log2", "log10", "exp", "abs")
"""The other functions of one or two floats give a float32 for a float16."""


class Method(NamedTuple):
    """A row, with the object that it was looked up on."""

    row: Row
    owner: Any


class Formatted(NamedTuple):
    """An f-string, as C's printf takes it."""

    format: str
    values: tuple[Value, ...]


def element_type(b: Builder, held: Any) -> DType:
    """Return the type that a kernel names as `float32`, `np.float32`, `"float32"`, `float` or `array.dtype`."""
    name = held.name if isinstance(held, ScalarType) else held.__name__ if isinstance(held, type) else held
    name = {"int": "int64", "float": "float64", "complex": "complex128"}.get(name, name) if type(name) is str else ""
    if not (dtype := FROM_NUMPY.get(SCALAR_TYPES[name].name if name in SCALAR_TYPES else name)):
        raise b.error(f"This needs a type such as float32, but has {described(held)}.")
    return dtype


def floats(b: Builder, *operands: Any) -> list[Value]:
    """Convert a math function's operands to one float type. Integers alone give float64."""
    dtype = reduce(op.arithmetic_type, (real(b, x).dtype for x in operands))
    return [b.convert(x, dtype if dtype.kind == "float" else F64) for x in operands]


def unary_row(operation: str) -> Row:
    return lambda b, x, /: _math(b, operation, x)


def binary_row(operation: str) -> Row:
    return lambda b, x, y, /: _math(b, operation, x, y)


def _math(b: Builder, operation: str, *operands: Any) -> Value:
    values = floats(b, *operands)
    is_widened = values[0].dtype is F16 and operation not in _HAVE_FLOAT16
    return b.apply(operation, *(b.convert(x, F32) if is_widened else x for x in values))


def _fold(b: Builder, held: Any, step: Callable[[Any, Any], Any], start: Any) -> Any:
    """Combine the items of a sequence, or all the elements of an array."""
    b.assign(total := Variable("total", is_hidden=True), start)

    def take(item: Any) -> None:
        if isinstance(item, ArrayView):
            seq.iterate(b, item, take)
        else:
            b.assign(total, step(b.read(total), item))

    seq.iterate(b, held, take)
    return b.read(total)


def _extreme(is_least: bool, b: Builder, first: Any, /, *rest: Any) -> Value:
    def pick(x: Any, y: Any) -> Value:
        dtype = op.unify(real(b, x).dtype, real(b, y).dtype)
        names = (
            ("fmax", "fmin") if dtype.kind == "float" else ("or", "and") if dtype is PRED else ("maximum", "minimum")
        )
        return b.apply(names[is_least], b.convert(x, dtype), b.convert(y, dtype))

    if isinstance(first, ArrayView) and not rest:
        return _fold(b, first, pick, seq.get_item(b, first, (b.constant(S64, 0),) * first.rank))
    if not (candidates := (first, *rest) if rest else seq.items(b, first)):
        raise b.error("min and max need at least one number.")
    return reduce(pick, candidates[1:], real(b, candidates[0]))


def _sum(b: Builder, held: Any, /, start: Any = None) -> Any:
    return _fold(b, held, partial(binary, b, "+"), b.constant(S64, 0) if start is None else start)


def _array_sum(b: Builder, array: Any, /) -> Any:
    return _sum(b, array, cast(b, b.constant(S64, 0), array.dtype) if isinstance(array, ArrayView) else None)


def _abs(b: Builder, x: Any, /) -> Value:
    if isinstance(x := number(b, x), ComplexValue):
        return b.apply("hypot", *x)
    return b.convert(x, S8) if x.dtype is PRED else x if x.dtype.kind == "unsigned" else b.apply("abs", x)


def _round(b: Builder, x: Any, /, ndigits: Any = None) -> Value:
    if ndigits is None:
        return b.convert(b.apply("rint", x) if real(b, x).dtype.kind == "float" else x, S64)
    (x,), digits = floats(b, x), b.convert(op.integer(b, ndigits, "The number of digits"), F64)
    scale, wide = b.apply("power", 10, b.apply("abs", digits)), b.convert(x, F64)
    fine = b.apply("divide", b.apply("rint", scaled := b.apply("multiply", wide, scale)), scale)
    coarse = b.apply("multiply", b.apply("rint", b.apply("divide", wide, scale)), scale)
    rounded = b.select(b.compare("<", digits, 0), coarse, b.select(b.apply("isfinite", scaled), fine, wide))
    return b.convert(rounded, x.dtype)


def _complex(b: Builder, x: Any, y: Any = None, /) -> ComplexValue:
    if y is None:
        return cast(b, x, C64 if number(b, x).dtype in (F32, C64) else C128)
    return ComplexValue(
        *(b.convert(part, F32 if real(b, x).dtype is real(b, y).dtype is F32 else F64) for part in (x, y))
    )


def _range(b: Builder, first: Any, /, *rest: Any) -> seq.Range:
    """A bound may be a float, as `math.ceil` gives in a kernel."""
    if len(rest) > 2:
        raise b.error("range takes at most three arguments.")
    bounds = [b.convert(real(b, x), S64) for x in (first, *rest)]
    return seq.Range(*[*bounds, b.constant(S64, 1)][:3]) if rest else seq.counting(b, bounds[0])


def _enumerate(b: Builder, held: Any, /, start: Any = None) -> seq.Zip:
    first = b.constant(S64, 0) if start is None else b.convert(op.integer(b, start, "The start"), S64)
    return seq.Zip((seq.Range(first, b.apply("add", first, seq.length(b, held)), b.constant(S64, 1)), held))


def formatted(b: Builder, held: Any) -> Formatted:
    if isinstance(held, Formatted):
        return held
    if is_tuple(held):
        return joined([formatted(b, item) for item in held], ", ", "(", ")")
    if isinstance(held, ComplexValue):
        return Formatted("(%f%+fj)", held)
    if isinstance(held, Value) and held.dtype is PRED and held.constant is not None:
        held = str(held.constant)
    if held is None or isinstance(held, str | ScalarType):
        return Formatted(str(held).replace("%", "%%"), ())
    return Formatted("%r", (real(b, held),))


def joined(parts: list[Formatted], between: str = "", before: str = "", after: str = "") -> Formatted:
    values = tuple(value for part in parts for value in part.values)
    return Formatted(before + between.join(part.format for part in parts) + after, values)


def _print(b: Builder, *held: Any, sep: Any = " ", end: Any = "\n") -> None:
    if not isinstance(sep, str) or not isinstance(end, str):
        raise b.error("print's sep and end must be strings.")
    b.print(*joined([formatted(b, item) for item in held], sep.replace("%", "%%"), "", end.replace("%", "%%")))


def _scaled(factor: float, b: Builder, x: Any, /) -> Value:
    return b.apply("multiply", *floats(b, x), factor)


def _log(b: Builder, x: Any, base: Any = None, /) -> Value:
    logarithm = b.apply("log", *floats(b, x))
    return logarithm if base is None else binary(b, "/", logarithm, b.apply("log", *floats(b, base)))


def _pow(b: Builder, x: Any, y: Any, /) -> Value:
    return _math(b, "pow", x, b.convert(y, F32) if (real(b, x).dtype, real(b, y).dtype) == (F32, S32) else y)


def _modf(b: Builder, x: Any, /) -> tuple[Value, Value]:
    (x,) = floats(b, x)
    whole = b.apply("trunc", x)
    part = b.select(b.apply("isinf", x), 0, b.apply("subtract", x, whole, fuse=False))
    return b.apply("copysign", part, x), whole


def _ldexp(b: Builder, x: Any, exponent: Any, /) -> Value:
    """It multiplies by three powers of two, each of which a float64 can hold."""
    (x,), left = floats(b, x), b.convert(op.integer(b, exponent, "The exponent"), S64)
    result = b.convert(x, F64)
    for parts in (3, 2, 1):
        part = b.apply("minimum", b.apply("maximum", b.apply("divide", left, parts), -1000), 1000)
        power = b.bitcast(b.apply("shift-left", b.apply("add", part, 1023), 52), F64)
        result, left = b.apply("multiply", result, power, fuse=False), b.apply("subtract", left, part)
    return b.convert(result, x.dtype)


def _frexp(b: Builder, x: Any, /) -> tuple[Value, Value]:
    (x,) = floats(b, x)
    is_tiny = b.compare("<", b.apply("abs", wide := b.convert(x, F64)), 2.0**-1000)
    bits = b.bitcast(b.select(is_tiny, b.apply("multiply", wide, 2.0**64), wide), S64)
    bias = b.select(is_tiny, b.constant(S64, 1022 + 64), 1022)
    exponent = b.apply("subtract", b.apply("and", b.apply("shift-right", bits, 52), 0x7FF), bias)
    exponent = b.select(b.apply("and", b.apply("isfinite", x), b.compare("!=", x, 0)), exponent, 0)
    return _ldexp(b, x, b.apply("negate", exponent)), b.convert(exponent, S32)


def _remainder(b: Builder, x: Any, y: Any, /) -> Value:
    """IEEE's remainder, whose quotient is rounded to the nearest even integer."""
    x, y = floats(b, x, y)
    period = b.apply("abs", y)
    left = b.apply("fmod", b.apply("abs", x), b.apply("add", period, period))
    for symbol in (">", ">="):
        left = b.select(b.compare(symbol, b.apply("add", left, left), period), b.apply("subtract", left, period), left)
    return b.select(b.apply("signbit", x), b.apply("negate", left), left)


def _rect(b: Builder, radius: Any, angle: Any, /) -> ComplexValue:
    radius, angle = floats(b, radius, angle)
    return _complex(b, *(b.apply("multiply", radius, b.apply(name, angle)) for name in ("cos", "sin")))


def _phase(b: Builder, z: Any, /) -> Value:
    return op.complex_log(b, _complex(b, z)).imag


def _conjugate(b: Builder, z: Any, /) -> Any:
    return ComplexValue(z.real, b.apply("negate", z.imag)) if isinstance(z, ComplexValue) else z


_SAME_NAME = (
    "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc isnan isinf isfinite"
)
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_MATH_AND_NUMPY: dict[str, Row] = {
    **{name: unary_row(name) for name in _SAME_NAME.split()},
    **{name: binary_row(name) for name in ("hypot", "copysign", "fmod", "nextafter")},
    "fabs": unary_row("abs"),
    "degrees": partial(_scaled, 180 / math.pi),
    "radians": partial(_scaled, math.pi / 180),
    "log": _log,
    "modf": _modf,
    "ldexp": _ldexp,
    "frexp": _frexp,
}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_OPERATORS |= {"and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def operator_row(symbol: str) -> Row:
    return lambda b, x, y, /: (op.compare if symbol in COMPARISONS.values() else binary)(b, symbol, x, y)


FUNCTIONS: dict[str, Row] = {
    "abs": _abs,
    "all": lambda b, x, /: _fold(b, x, lambda p, q: b.apply("and", p, op.truth(b, q)), b.constant(PRED, True)),
    "any": lambda b, x, /: _fold(b, x, lambda p, q: b.apply("or", p, op.truth(b, q)), b.constant(PRED, False)),
    "bool": op.truth,
    "complex": _complex,
    "divmod": lambda b, x, y, /: (binary(b, "//", x, y), binary(b, "%", x, y)),
    "enumerate": _enumerate,
    "float": lambda b, x, /: floats(b, x)[0] if not isinstance(x, str) else _parsed_float(b, x),
    "int": lambda b, x, /: x if real(b, x).dtype.is_integer else b.convert(x, S64),
    "len": seq.length,
    "max": partial(_extreme, False),
    "min": partial(_extreme, True),
    "pow": operator_row("**"),
    "print": _print,
    "range": _range,
    "reversed": lambda b, x, /: seq.Reversed(x),
    "round": _round,
    "sum": _sum,
    "tuple": seq.items,
    "zip": lambda b, first, /, *rest: seq.Zip((first, *rest)),
    **{f"{module}.{name}": row for module in ("math", "numpy") for name, row in _MATH_AND_NUMPY.items()},
    **{f"{prefix}{name}": unary_row(f"a{name}") for prefix in ("math.a", "numpy.arc") for name in _INVERSES},
    **{f"math.{name}": unary_row(name) for name in ("erf", "erfc", "lgamma")},
    "math.atan2": binary_row("atan2"),
    "math.gamma": unary_row("tgamma"),
    "math.pow": _pow,
    "math.remainder": _remainder,
    "cmath.exp": lambda b, z, /: op.complex_exp(b, _complex(b, z)),
    "cmath.log": lambda b, z, /: op.complex_log(b, _complex(b, z)),
    "cmath.phase": _phase,
    "cmath.polar": lambda b, z, /: (_abs(b, _complex(b, z)), _phase(b, z)),
    "cmath.rect": _rect,
    "numpy.absolute": _abs,
    "numpy.arctan2": binary_row("atan2"),
    "numpy.rint": unary_row("rint"),
    "numpy.sum": _array_sum,
    **{f"_operator.{name}": operator_row(symbol) for name, symbol in (_OPERATORS | COMPARISONS).items()},
}


def _parsed_float(b: Builder, text: str) -> Value:
    try:
        return b.constant(F64, float(text))
    except ValueError:
        raise b.error("float takes a number, or a string such as 'inf'.") from None


def _size(b: Builder, array: ArrayView) -> Value:
    return reduce(partial(b.apply, "multiply"), array.shape, b.constant(S64, 1))


def _reshape(b: Builder, array: ArrayView, first: Any, /, *rest: Any) -> ArrayView:
    given = seq.items(b, first) if is_tuple(first) and not rest else (first, *rest)
    sizes = [b.convert(op.integer(b, size, "A size"), S64) for size in given]
    known = reduce(partial(b.apply, "multiply"), (n for n in sizes if n.constant != -1), b.constant(S64, 1))
    sizes = [binary(b, "//", _size(b, array), known) if n.constant == -1 else n for n in sizes]
    reshaped = b.reshape(array, sizes)
    b.assert_(b.compare("==", _size(b, reshaped), _size(b, array)), "a reshape keeps the number of elements")
    return reshaped


def _bits_as(b: Builder, x: Value, dtype: Any, /) -> Value:
    return b.bitcast(x, element_type(b, dtype))


_ARRAY_ATTRIBUTES: dict[str, Row] = {
    "shape": lambda b, a: a.shape,
    "strides": lambda b, a: tuple(b.apply("multiply", stride, a.dtype.bytes) for stride in a.strides),
    "size": _size,
    "ndim": lambda b, a: b.constant(S64, a.rank),
    "itemsize": lambda b, a: b.constant(S64, a.dtype.bytes),
    "nbytes": lambda b, a: b.apply("multiply", _size(b, a), a.dtype.bytes),
    "dtype": lambda b, a: ScalarType(a.dtype.numpy_name),
    "T": lambda b, a: b.transpose(a, range(a.rank)[::-1]),
}
_ARRAY_METHODS: dict[str, Row] = {
    "fill": seq.fill,
    "max": lambda b, a: _extreme(False, b, a),
    "min": lambda b, a: _extreme(True, b, a),
    "ravel": lambda b, a: b.reshape(a, [_size(b, a)]),
    "reshape": _reshape,
    "sum": _array_sum,
    "view": lambda b, a, dtype: b.reinterpret(a, element_type(b, dtype)),
}


def attribute(b: Builder, held: Any, name: str) -> Any:
    """Return an attribute of an array, a number, a named tuple or a type."""
    match held, name:
        case ArrayView(), _ if name in _ARRAY_ATTRIBUTES:
            return _ARRAY_ATTRIBUTES[name](b, held)
        case ArrayView(), _ if name in _ARRAY_METHODS:
            return Method(_ARRAY_METHODS[name], held)
        case ArrayView(), _:
            known = ", ".join([*_ARRAY_ATTRIBUTES, *_ARRAY_METHODS])
            raise b.error(f"In a kernel, an array has no {name}. It has {known}. Write anything else as a loop.")
        case (Value(), "real" | "value") | (ScalarType(), "type"):
            return held
        case Value(), "imag":
            return b.constant(held.dtype, 0)
        case Value(), "view":
            return Method(_bits_as, held)
        case Value() | ComplexValue(), "conjugate":
            return Method(_conjugate, held)
        case _ if (is_tuple(held) or isinstance(held, ComplexValue)) and name in getattr(held, "_fields", ()):
            return getattr(held, name)
    raise b.error(f"This is {described(held)}, which has no attribute {name}.")
