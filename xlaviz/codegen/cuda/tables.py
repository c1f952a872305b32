"""CUDA C's spelling of each element type and elementwise operation, and the definitions that they rely on.

An operation is a template over its operands `{a}`, `{b}` and `{c}`, and over the fields of `type_fields`. Its result
is always assigned to a variable of the result's type. That wraps a narrow integer, and rounds a 16-bit float, whose
arithmetic is done in `float`.
"""

from typing import NamedTuple

from xlaviz.hlo.shape import DType
from xlaviz.ir.body import C_FUNCTIONS

TYPES = {
    "pred": "bool",
    "s8": "signed char",
    "s16": "short",
    "s32": "int",
    "s64": "long long",
    "u8": "unsigned char",
    "u16": "unsigned short",
    "u32": "unsigned",
    "u64": "unsigned long long",
    "f16": "half",
    "bf16": "bfloat16",
    "f32": "float",
    "f64": "double",
    "c64": "float2",
    "c128": "double2",
}
SUFFIXES = {"u32": "u", "s64": "LL", "u64": "ULL", "f32": "f"}
"""What a literal of each type ends with."""


def type_fields(dtype: DType) -> dict[str, object]:
    """`T` is the type itself. `U` and `S` are the integers of its width, and `W` is `U` but at least 32 bits wide."""
    bits = min(dtype.bits, 64)
    return {
        "T": TYPES[dtype.name],
        "U": TYPES[f"u{bits}"],
        "S": TYPES[f"s{bits}"],
        "W": TYPES[f"u{max(bits, 32)}"],
        "bits": bits,
        "padding": max(0, 32 - bits),
        "f": "f" * (bits < 64),
        "ll": "ll" * (bits == 64),
        "letter": "d" if bits == 64 else "f",
        "magnitude": hex(2 ** (bits - 1) - 1),
    }


class Helper(NamedTuple):
    """An operation that is written as a function above the kernel. The last line of `code` is what it returns."""

    comment: str
    code: str


Row = str | Helper

_WRAPS = "Wraps around. Signed overflow is undefined in C, so the arithmetic is unsigned."
_MATH = {
    **{name: name for name in ("acos", "acosh", "asin", "asinh", "atanh", "cbrt", "ceil", "cosh", "erf", "floor")},
    **{name: name for name in ("log", "rsqrt", "sinh", "sqrt", "tan", "tanh")},
    "abs": "fabs",
    "cosine": "cos",
    "exponential": "exp",
    "exponential-minus-one": "expm1",
    "log-plus-one": "log1p",
    "round-nearest-afz": "round",
    "round-nearest-even": "rint",
    "sine": "sin",
}
_BINARY = ("copysign", "fdim", "fmax", "fmin", "hypot", "nextafter")
_FLOAT: dict[str, Row] = {
    **{name: name + ("{f}({a}, {b})" if name in _BINARY else "{f}({a})") for name in C_FUNCTIONS},
    **{opcode: name + "{f}({a})" for opcode, name in _MATH.items()},
    "add": "{a} + {b}",
    "atan2": "atan2{f}({a}, {b})",
    "complex": "make_{T}2({a}, {b})",
    "divide": "{a} / {b}",
    "imag": "0.0f",
    "is-finite": "isfinite({a})",
    "logistic": "1 / (1 + exp{f}(-{a}))",
    "maximum": Helper(
        "A NaN wins, whereas fmax ignores it.", "isnan({a}) || isnan({b}) ? {a} + {b} : fmax{f}({a}, {b})"
    ),
    "minimum": Helper(
        "A NaN wins, whereas fmin ignores it.", "isnan({a}) || isnan({b}) ? {a} + {b} : fmin{f}({a}, {b})"
    ),
    "multiply": "__{letter}mul_rn({a}, {b})",
    "multiply-add": "fma{f}({a}, {b}, {c})",
    "negate": "-{a}",
    "power": "pow{f}({a}, {b})",
    "real": "{a}",
    "remainder": "fmod{f}({a}, {b})",
    "sign": Helper("Zeros and NaN are unchanged.", "fabs{f}({a}) > 0 ? copysign{f}(1.0{f}, {a}) : {a}"),
    "subtract": "{a} - {b}",
}
_UNSIGNED: dict[str, Row] = {
    "abs": "{a}",
    "add": "{a} + {b}",
    "and": "{a} & {b}",
    "count-leading-zeros": "__clz(({U}){a}) - {padding}",
    "divide": Helper("Division by zero sets every bit.", "{b} == 0 ? ~({W})0 : {a} / {b}"),
    "maximum": "max({a}, {b})",
    "minimum": "min({a}, {b})",
    "mulhi": "({W}){a} * {b} >> {bits}",
    "multiply": "{a} * {b}",
    "negate": "-{a}",
    "not": "~{a}",
    "or": "{a} | {b}",
    "popcnt": "__popc{ll}(({U}){a})",
    "power": Helper(
        "Square and multiply over six bits of the exponent, as XLA does. Both operands are read as signed.",
        "{W} result = 1, square = {a};\n"
        "for (int bit = 0; bit < 6; bit++, square *= square)\n"
        "  if ({b} >> bit & 1) result *= square;\n"
        "({S}){b} < 0 && ({S}){a} != 1 && ({S}){a} != -1 ? 0 : result",
    ),
    "remainder": Helper("The remainder by zero is the dividend.", "{b} == 0 ? {a} : {a} % {b}"),
    "reverse-bits": "__brev{ll}({a}) >> {padding}",
    "shift-left": Helper("An oversize shift gives 0.", "({U}){b} < {bits} ? ({W}){a} << {b} : 0"),
    "shift-right-arithmetic": Helper(
        "An oversize shift gives copies of the sign bit.", "({S}){a} >> (({U}){b} < {bits} ? {b} : {bits} - 1)"
    ),
    "shift-right-logical": Helper("An oversize shift gives 0.", "({U}){b} < {bits} ? ({U}){a} >> {b} : 0"),
    "sign": "{a} != 0",
    "subtract": "{a} - {b}",
    "xor": "{a} ^ {b}",
}
_SIGNED: dict[str, Row] = _UNSIGNED | {
    "abs": Helper("The most negative number is unchanged.", "{a} < 0 ? -({W}){a} : {a}"),
    "divide": Helper(
        "Division by zero gives -1, and the most negative number over -1 wraps around.",
        "{b} == 0 ? -1 : {b} == -1 ? ({T})-({W}){a} : {a} / {b}",
    ),
    "remainder": Helper("The remainder by zero is the dividend.", "{b} == 0 ? {a} : {b} == -1 ? 0 : {a} % {b}"),
    "sign": "({a} > 0) - ({a} < 0)",
}
_WRAPPING: dict[str, Row] = {
    "add": Helper(_WRAPS, "({W}){a} + {b}"),
    "multiply": Helper(_WRAPS, "({W}){a} * {b}"),
    "negate": Helper(_WRAPS, "-({W}){a}"),
    "subtract": Helper(_WRAPS, "({W}){a} - {b}"),
}

BY_KIND: dict[str, dict[str, Row]] = {
    "pred": {
        **dict.fromkeys(("add", "maximum", "or"), "{a} || {b}"),
        **dict.fromkeys(("and", "minimum", "multiply"), "{a} && {b}"),
        "not": "!{a}",
        "xor": "{a} != {b}",
    },
    "signed": _SIGNED,
    "unsigned": _UNSIGNED,
    "float": _FLOAT,
    "complex": {"imag": "{a}.y", "real": "{a}.x"},  # The other complex operations are translated from LLVM IR.
}
BY_TYPE: dict[str, dict[str, Row]] = {
    "s32": _WRAPPING | {"count-leading-zeros": "__clz({a})", "mulhi": "__mulhi({a}, {b})"},
    "s64": _WRAPPING | {"count-leading-zeros": "__clzll({a})", "mulhi": "__mul64hi({a}, {b})"},
    "u16": {"multiply": "(unsigned){a} * {b}"},  # C would multiply these as signed ints, which can overflow.
    "u32": {"count-leading-zeros": "__clz({a})", "mulhi": "__umulhi({a}, {b})"},
    "u64": {"count-leading-zeros": "__clzll({a})", "mulhi": "__umul64hi({a}, {b})"},
}
"""The rows that replace those of a type's kind."""

_WORDS = ("s32", "u32", "s64", "u64")
ATOMICS = {
    "add": ("atomicAdd", ("s32", "u32", "u64", "f32", "f64"), "{old} + {a}"),
    "and": ("atomicAnd", _WORDS, "{old} & {a}"),
    "or": ("atomicOr", _WORDS, "{old} | {a}"),
    "xor": ("atomicXor", _WORDS, "{old} ^ {a}"),
    "maximum": ("atomicMax", _WORDS, "max({old}, {a})"),
    "minimum": ("atomicMin", _WORDS, "min({old}, {a})"),
    "exchange": ("atomicExch", ("s32", "u32", "u64", "f32"), "{a}"),
    "compare-exchange": (
        "atomicCAS",
        ("s32", "u32", "u64"),
        "bit_cast<{U}>({old}) == bit_cast<{U}>({a}) ? {b} : {old}",
    ),
    "increment": ("atomicInc", ("u32",), "({U}){old} >= ({U}){a} ? 0 : ({U}){old} + 1"),
    "decrement": ("atomicDec", ("u32",), "{old} == 0 || ({U}){old} > ({U}){a} ? {a} : ({U}){old} - 1"),
}
"""CUDA's function for each atomic operation, the types that it takes, and what the cell becomes for other types."""

RELATIONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
TOTAL_ORDER = Helper(
    "Integers that are ordered as -NaN < -inf < -0 < +0 < +inf < +NaN.",
    "{S} bits = bit_cast<{S}>({a});\nbits < 0 ? bits ^ {magnitude} : bits",
)
ROUND_TO_ODD = Helper(
    "Rounds toward zero and sets the last bit if that was inexact, so that rounding again to 16 bits is harmless.",
    "float low = {toward_zero}({a});\n({T})low == {a} ? low : __int_as_float(__float_as_int(low) | 1)",
)
SELECT = Helper(
    "The empty asm keeps the compiler from turning `x < 0 ? x : 0` into a minimum, which differs at -0.",
    'asm("" : "+{letter}"({b}));\n{a} ? {b} : {c}',
)
TOWARD_ZERO = {"s32": "int", "u32": "uint", "s64": "ll", "u64": "ull", "f64": "double"}
"""The types that `float` cannot hold exactly, as they are named in intrinsics such as `__ll2float_rz`."""
SATURATE = Helper(
    "Truncates and saturates. NaN becomes 0.",
    "isnan({a}) ? 0 : {a} >= {above} ? {highest} : {a} <= {below} ? {lowest} : ({result}){a}",
)

LIBRARY = {
    "__fmul_rn": "// __fmul_rn(a, b) is a * b, which the compiler may not fuse with an addition.",
    "__dmul_rn": "// __dmul_rn(a, b) is a * b, which the compiler may not fuse with an addition.",
    "INFINITY": "#ifndef INFINITY\n#define INFINITY __int_as_float(0x7f800000)\n#endif",
    "bit_cast": """\
template <typename To, typename From>
__device__ To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}""",
    "half": """\
// A 16-bit float. Arithmetic is done in float, and the result is rounded when it is assigned.
struct half {
  unsigned short bits;
  half() = default;
  __device__ half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  __device__ operator float() const { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
};""",
    "bfloat16": """\
// The upper half of a float. Arithmetic is done in float, and the result is rounded when it is assigned.
struct bfloat16 {
  unsigned short bits;
  bfloat16() = default;
  __device__ bfloat16(float x) {
    unsigned word = __float_as_uint(x);
    bits = (isnan(x) ? word | 0x400000 : word + 0x7fff + (word >> 16 & 1)) >> 16;
  }
  __device__ operator float() const { return __uint_as_float((unsigned)bits << 16); }
};""",
    "floor_div": """\
// Rounds down, whereas C's division rounds toward zero. A divisor of 0 is taken as 1.
__device__ index_t floor_div(index_t a, index_t b) {
  return b == 0 ? a : a / b - (a % b != 0 && (a < 0) != (b < 0));
}""",
    "floor_mod": """\
// The remainder of a division that rounds down. It has the sign of the divisor.
__device__ index_t floor_mod(index_t a, index_t b) {
  index_t left = b == 0 ? 0 : a % b;
  return left != 0 && (left < 0) != (b < 0) ? left + b : left;
}""",
    "atomic_update": """\
// Atomically replaces *cell with update(*cell) and returns the old value, by compare-and-swap on the word around it.
template <typename Word, typename T, typename Update>
__device__ T atomic_update(T* cell, Update update) {
  int offset = (size_t)cell % sizeof(Word);
  Word* word = (Word*)((char*)cell - offset);
  Word expected, seen = *word;
  T old;
  do {
    expected = seen;
    Word before = expected >> 8 * offset, after = before;
    memcpy(&old, &before, sizeof old);
    T updated = update(old);
    memcpy(&after, &updated, sizeof updated);
    seen = atomicCAS(word, expected, expected ^ (before ^ after) << 8 * offset);
  } while (seen != expected);
  return old;
}""",
}
"""Definitions that go above a kernel if it mentions their names. `index_t` stands for the kernel's index type."""
