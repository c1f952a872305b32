"""What PTX's instructions on registers compute, after NVIDIA's manual. A register is 64 bits, read as a type.

Approximate instructions, such as `ex2.approx`, are given the rounded exact result. As on a card, a NaN that is
computed in a type narrower than f64 has every bit set but the sign.
"""

import ctypes
import operator

import ml_dtypes
import numpy as np

TYPES = {
    **{
        f"{letter}{n}": np.dtype(f"{'i' if letter == 's' else 'u'}{n // 8}")
        for letter in "bus"
        for n in (8, 16, 32, 64)
    },
    **{f"f{n}": np.dtype(f"f{n // 8}") for n in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "pred": np.dtype(bool),
}
GARBAGE = 0xA5A5A5A5A5A5A5A5
_C_FMA = np.frompyfunc(ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", ctypes.CDLL(None))), 3, 1)
_DIRECTED = {"rz": (lambda a, b: abs(a) > abs(b), 0), "rm": (operator.gt, -np.inf), "rp": (operator.lt, np.inf)}
"""For each directed rounding, whether the nearest float lies past the exact value, and which way to step back."""


def is_float(kind):
    return "f" in kind


def width(kind):
    return 8 * TYPES[kind].itemsize


def typed(bits, kind):
    return bits != 0 if kind == "pred" else bits.astype(f"u{width(kind) // 8}").view(TYPES[kind])


def as_bits(values):
    """Signed integers are extended by their sign, as a load into a wider register is."""
    if values.dtype == object:
        return (values % 2**64).astype(np.uint64)
    return (values if values.dtype.kind in "biu" else values.view(f"u{values.itemsize}")).astype(np.uint64)


def flushed(x):
    return np.where(abs(x) < ml_dtypes.finfo(x.dtype).tiny, np.copysign(x.dtype.type(0), x), x)


def rounded(exact, kind, modifiers):
    if kind == "bf16":  # By way of an f32 that is rounded to odd, so that it is rounded only once.
        near = rounded(exact, "f32", ("rz",))
        exact = (near.view(np.uint32) | (near != exact)).view(np.float32)
    result = exact.astype(TYPES[kind])
    for mode in _DIRECTED.keys() & modifiers:
        is_past, toward = _DIRECTED[mode]
        nearer = np.nextafter(result, result.dtype.type(toward))
        result = np.where(is_past(result.astype(exact.dtype), exact), nearer, result)
    result = flushed(result) if "ftz" in modifiers else result
    if "sat" in modifiers:
        return np.clip(np.nan_to_num(result), 0, 1)
    if kind != "f64":
        result.view(f"u{result.itemsize}")[np.isnan(exact)] = 2 ** (width(kind) - 1) - 1
    return result


def _sum(modifiers, a, b):
    """For a type narrower than f64, an inexact sum is made odd, so that rounding it again does no harm."""
    total = a + b
    if modifiers[-1] == "f64":
        return total
    lost = (a - (total - (total - a))) + (b - (total - a))
    is_moved = (abs(lost) > 0) & (total.view(np.uint64) & 1 == 0)
    return np.where(is_moved, np.nextafter(total, lost * np.inf), total) if is_moved.any() else total


def _extreme(pick, combine_zeros):
    def rule(modifiers, a, b):
        zero = np.where(combine_zeros(np.signbit(a), np.signbit(b)), -0.0, 0.0)
        result = np.where((a == 0) & (b == 0), zero, pick(a, b))
        return np.where(np.isnan(a) | np.isnan(b), np.nan, result) if "NaN" in modifiers else result

    return rule


def _plain(function):
    return lambda _, *operands: function(*operands)


FLOATS = {
    **{name: _plain(getattr(operator, name)) for name in ("mul", "neg", "abs")},
    **{name: _plain(getattr(np, name)) for name in ("sqrt", "sin", "cos", "tanh")},
    "div": _plain(np.divide),
    "rcp": _plain(np.reciprocal),
    "rsqrt": lambda _, a: 1 / np.sqrt(a),
    "ex2": _plain(np.exp2),
    "lg2": _plain(np.log2),
    "add": _sum,
    "sub": lambda modifiers, a, b: _sum(modifiers, a, -b),
    "fma": lambda modifiers, a, b, c: _sum(modifiers, a * b, c),
    "min": _extreme(np.fmin, operator.or_),
    "max": _extreme(np.fmax, operator.and_),
}


def _float(name, modifiers, kind, bits):
    operands = [flushed(typed(x, kind)) if "ftz" in modifiers else typed(x, kind) for x in bits]
    if name == "copysign":
        return np.copysign(*operands[::-1])
    if kind == "f64" and "rn" in modifiers and name == "fma":
        return _C_FMA(*operands).astype(np.float64)
    wide = np.longdouble if kind == "f64" and "rn" not in modifiers else np.float64
    return rounded(FLOATS[name](modifiers, *(x.astype(wide) for x in operands)), kind, modifiers)


def product(modifiers, a, b):
    """Python's integers stand in for 128 bits."""
    if "lo" in modifiers:
        return a * b
    wide = object if a.itemsize == 8 else f"{a.dtype.kind}8"
    return a.astype(wide) * b.astype(wide) >> (8 * a.itemsize if "hi" in modifiers else 0)


def _remainder(a, b):
    return np.where(b == 0, np.uint64(GARBAGE).astype(a.dtype), np.fmod(a, b))


def _amount(bits):
    return bits & 0xFFFFFFFF


def _field(kind, a, start, length):
    n = width(kind)
    start, length = (np.minimum(x & 0xFF, n).astype(np.int64) for x in (start, length))
    spare = (64 - length).astype(np.uint64)
    lowest = as_bits(typed(a, kind) >> start.astype(TYPES[kind])) << spare
    return np.where(
        length == 0, 0, as_bits(lowest.view(np.int64) >> spare.view(np.int64)) if "s" in kind else lowest >> spare
    )


def _insert(a, b, start, length):
    mask = ((np.uint64(1) << (length & 0xFF)) - 1) << (start & 0xFF)
    return b & ~mask | (a << (start & 0xFF)) & mask


def _pair(low, high):
    return _amount(low) | high << 32


def _funnel(modifiers, a, b, c):
    n = c & 31 if "wrap" in modifiers else np.minimum(_amount(c), 32)
    return _pair(a, b) << n >> 32 if "l" in modifiers else _pair(a, b) >> n


def _permute(a, b, c):
    picks = [(c >> 4 * n & 8, _pair(a, b) >> 8 * (c >> 4 * n & 7) & 0xFF) for n in range(4)]
    return sum(np.where(is_sign, (byte >> 7) * 0xFF, byte) << 8 * n for n, (is_sign, byte) in enumerate(picks))


def _each(function, values):
    return np.frompyfunc(function, 1, 1)(values.astype(object))


def _typed(function):
    return lambda modifiers, kind, *bits: function(*(typed(x, kind) for x in bits))


INTEGERS = {
    **{name: _typed(getattr(operator, name)) for name in ("add", "sub", "neg", "abs", "xor")},
    "and": _typed(operator.and_),
    "or": _typed(operator.or_),
    "not": _typed(operator.invert),
    "min": _typed(np.minimum),
    "max": _typed(np.maximum),
    "rem": _typed(_remainder),
    "div": _typed(lambda a, b: np.where(b == 0, _remainder(a, b), (a - _remainder(a, b)) // b)),
    "popc": _typed(np.bitwise_count),
    "clz": _typed(lambda a: 8 * a.itemsize - _each(int.bit_length, a)),
    "brev": _typed(lambda a: _each(lambda x: int(f"{x:0{8 * a.itemsize}b}"[::-1], 2), a)),
    "mul": lambda m, kind, a, b: product(m, typed(a, kind), typed(b, kind)),
    "mad": lambda m, kind, a, b, c: as_bits(product(m, typed(a, kind), typed(b, kind))) + c,
    "shl": lambda m, kind, a, n: a << np.minimum(_amount(n), 64),
    "shr": lambda m, kind, a, n: typed(a, kind) >> np.minimum(_amount(n), 64).astype(TYPES[kind]),
    "bfe": lambda m, kind, *bits: _field(kind, *bits),
    "bfi": lambda m, kind, *bits: _insert(*bits),
    "shf": lambda m, kind, *bits: _funnel(m, *bits),
    "prmt": lambda m, kind, *bits: _permute(*bits),
}
_ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ORDERS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}  # for unsigned types


def _compare(test, kind, bits):
    a, b = (typed(x, kind).astype(np.float64) if is_float(kind) else typed(x, kind) for x in bits)
    is_unordered = (a != a) | (b != b)
    if test in ("nan", "num"):
        return is_unordered == (test == "nan")
    holds = _ORDERS[test[:2]](a, b)
    return holds | is_unordered if test.endswith("u") else holds & ~is_unordered


def _convert(modifiers, bits):
    kind, source = modifiers[-2:]
    x = typed(bits, source)
    if not is_float(source):
        assert is_float(kind) or "sat" not in modifiers
        return rounded(x.astype(np.longdouble), kind, modifiers) if is_float(kind) else x.astype(TYPES[kind])
    x = (flushed(x) if "ftz" in modifiers else x).astype(np.float64)
    for mode, function in {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}.items():
        x = function(x) if mode in modifiers else x
    if is_float(kind):
        return rounded(x, kind, modifiers)
    limits, nan = np.iinfo(TYPES[kind]), 1 << width(kind) - 1 if source == "f64" or width(kind) == 64 else 0
    clamped = np.clip(x.astype(np.longdouble), limits.min, limits.max).astype(TYPES[kind])
    return np.where(np.isnan(x), np.uint64(nan).astype(TYPES[kind]), clamped)


def with_carry(name, modifiers, bits, carry):
    """Return the result of an `add.cc`, a `subc`, a `madc` or the like, and its carry or borrow."""
    kind = modifiers[-1].replace("s", "u")
    *factors, last = (typed(x, kind) for x in bits)
    first = (product(modifiers, *factors) if factors[1:] else factors[0]).astype(object)
    more = last.astype(object) + (carry.astype(object) if name.endswith("c") else 0)
    total = first - more if name.startswith("sub") else first + more
    return as_bits(total), as_bits(total >> width(kind) & 1)


def compute(name, modifiers, bits):
    """Return the bits of each result. Only a comparison of pairs has two."""
    kind = modifiers[-1]
    if name == "cvt" and modifiers[-2].endswith("x2"):
        high, low = (as_bits(_convert((*modifiers[:-2], modifiers[-2][:-2], kind), x)) for x in bits)
        return [high << 16 | low]
    if kind.endswith("x2"):
        single, n = (*modifiers[:-1], kind[:-2]), width(kind[:-2])
        (low,), (high,) = (compute(name, single, [x >> shift for x in bits]) for shift in (0, n))
        return [low, high] if name == "setp" else [high << n | low]
    if name == "selp":
        return [np.where(bits[2], *bits[:2])]
    if name == "setp":
        return [as_bits(_compare(modifiers[0], kind, bits))]
    if name == "cvt":
        return [as_bits(_convert(modifiers, *bits))]
    return [as_bits(_float(name, modifiers, kind, bits) if is_float(kind) else INTEGERS[name](modifiers, kind, *bits))]
