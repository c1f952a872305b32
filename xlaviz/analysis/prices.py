"""Estimates of the machine instructions that an operation takes for one element, and of the time of a launch.

The fusion pass, the limit on a kernel's code size and the cost reports all use this one table.
"""

from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import BF16, F16, PRED, S8, U8, DType

LAUNCH_SECONDS = 2e-6

FREE = (
    *("parameter", "constant", "tuple", "get-tuple-element", "copy", "broadcast"),
    *("bitcast", "bitcast-convert", "real", "imag", "complex"),
)
ON_FLOATS = {
    **dict.fromkeys(("rsqrt", "round-nearest-afz", "sign"), 4),
    **dict.fromkeys(("divide", "sqrt", "exponential"), 8),
    "tanh": 14,
    "logistic": 18,
    **dict.fromkeys(("log", "log-plus-one", "exponential-minus-one", "erf", "cbrt", "sine", "cosine", "tan"), 25),
    **dict.fromkeys(("acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh", "atan2", "remainder"), 35),
    "power": 70,
}
ON_INTEGERS = dict.fromkeys(("divide", "remainder", "power"), 20)
ON_NARROW_TYPES: dict[DType, dict[str, float]] = {
    F16: {
        **dict.fromkeys(("add", "subtract", "multiply", "negate", "maximum", "minimum"), 0.5),
        "divide": 5.5,
        "exponential": 3.5,
        "logistic": 5.5,
        "tanh": 10.5,
    },
    BF16: {"add": 0.5, "multiply": 0.5, "maximum": 0.5, "divide": 5, "exponential": 7, "logistic": 10, "tanh": 10.5},
    **{dtype: {"add": 1.25, "subtract": 1.25, "maximum": 2, "minimum": 2} for dtype in (S8, U8)},
    PRED: {"compare": 1, "and": 0.25, "or": 0.25, "not": 0},
}
"""These are cheaper because several elements share an instruction, or because less precision allows shorter code."""


def price(instruction: Instruction) -> int:
    """Return an operation's price on 32-bit numbers, which holds on any device. What is not listed costs 1."""
    table = ON_FLOATS if instruction.dtype.kind in ("float", "complex") else ON_INTEGERS
    return 0 if instruction.opcode in FREE else table.get(instruction.opcode, 1)


def price_for_type(instruction: Instruction) -> float:
    """Return an operation's price, adjusted for its element type as on a GPU. Cost reports count with this.

    Integers of 8 or 64 bits cost twice as much, and complex numbers four times. A 16-bit float adds two conversions.
    """
    opcode, dtype = instruction.opcode, instruction.dtype
    if opcode in FREE:
        return 0
    if instruction.get("approximate"):  # A multiplication, and one instruction of the special function unit.
        return 2
    if opcode in ON_NARROW_TYPES.get(dtype, ()):
        return ON_NARROW_TYPES[dtype][opcode]
    if dtype.kind not in ("float", "complex"):
        return price(instruction) * (2 if dtype.bits in (8, 64) else 1)
    conversions = 2 if dtype in (F16, BF16) and opcode not in ("convert", "select") else 0
    return price(instruction) * (4 if dtype.kind == "complex" else 1) + conversions
