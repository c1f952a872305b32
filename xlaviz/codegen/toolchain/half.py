"""The f16 conversion routines that LLVM calls on an x86 processor that lacks the instructions.

Python's process has no such routines to link against, so they are defined here in IR.
"""

from functools import cache

from llvmlite import ir

from xlaviz.codegen.ir_types import DOUBLE, FLOAT, HALF, I16, I32, I64
from xlaviz.codegen.toolchain import llvm


def _widen(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    bits = builder.sext(builder.bitcast(x, I16), I32)
    shifted = builder.shl(builder.and_(bits, I32(0x7FFF)), I32(13))
    finite = builder.bitcast(builder.fmul(builder.bitcast(shifted, FLOAT), FLOAT(2.0**112)), I32)
    is_finite = builder.icmp_unsigned("<", shifted, I32(0x7C00 << 13))
    size = builder.select(is_finite, finite, builder.or_(shifted, I32(0x7F800000)))
    return builder.bitcast(builder.or_(size, builder.and_(bits, I32(1 << 31))), FLOAT)


def _narrow(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Round a float to f16.

    Adding a power of two whose unit in the last place equals the f16's does the rounding, and leaves the f16's mantissa
    in the low bits of the sum.
    """
    bits = builder.bitcast(builder.fpext(x, DOUBLE), I64)
    size = builder.bitcast(builder.and_(bits, I64(2**63 - 1)), DOUBLE)
    normal = builder.select(builder.fcmp_ordered("<", size, DOUBLE(2.0**-14)), DOUBLE(2.0**-14), size)
    exponent = builder.lshr(builder.bitcast(normal, I64), I64(52))
    power = builder.bitcast(builder.shl(builder.add(exponent, I64(42)), I64(52)), DOUBLE)
    mantissa = builder.bitcast(builder.fadd(size, power), I64)
    finite = builder.trunc(builder.add(builder.shl(builder.sub(exponent, I64(1023 - 14)), I64(10)), mantissa), I16)
    beyond = builder.select(builder.fcmp_unordered("uno", size, size), I16(0x7E00), I16(0x7C00))
    result = builder.select(builder.fcmp_ordered("<", size, DOUBLE(65536.0)), finite, beyond)
    sign = builder.and_(builder.trunc(builder.lshr(bits, I64(48)), I16), I16(0x8000))
    return builder.bitcast(builder.or_(result, sign), HALF)


_ROUTINES = (
    # name, result, argument, body, the feature that makes it needless
    ("__extendhfsf2", FLOAT, HALF, _widen, "+f16c"),
    ("__truncsfhf2", HALF, FLOAT, _narrow, "+f16c"),
    ("__truncdfhf2", HALF, DOUBLE, _narrow, "+avx512fp16"),
)


@cache
def routines(triple: str, data_layout: str, features: str) -> str:
    """Return IR that defines the conversions that a processor with these features lacks."""
    module = llvm.new_module(triple, data_layout)
    for name, result, argument, body, feature in _ROUTINES:
        if feature not in features.split(","):
            function = ir.Function(module, ir.FunctionType(result, [argument]), name)
            function.attributes.add("nounwind")
            builder = ir.IRBuilder(function.append_basic_block())
            builder.ret(body(builder, function.args[0]))
    return str(module)
