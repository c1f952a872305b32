"""LLVM's scalar types, and calls to what a module only declares."""

from collections.abc import Sequence
from functools import lru_cache

from llvmlite import ir

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
HALF, FLOAT, DOUBLE = ir.HalfType(), ir.FloatType(), ir.DoubleType()

_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}


def integer(kind: ir.IntType, value: int) -> ir.Constant:
    """Return a constant that is shared, and so made and printed only once."""
    return _integer(kind.width, value)


@lru_cache(maxsize=4096)
def _integer(width: int, value: int) -> ir.Constant:
    return ir.IntType(width)(value)


def bit_width(kind: ir.Type) -> int:
    return kind.width if isinstance(kind, ir.IntType) else _FLOAT_BITS[str(kind)]


def call_declared(builder: ir.IRBuilder, symbol: str, result: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
    """Call an intrinsic or a library function, and declare it if this is the module's first call."""
    if symbol not in builder.module.globals:
        ir.Function(builder.module, ir.FunctionType(result, [argument.type for argument in arguments]), symbol)
    return builder.call(builder.module.globals[symbol], arguments)
