"""Between storage form and the form that arithmetic uses, and between element types."""

import numpy as np
from llvmlite import ir

from xlaviz.codegen.elemental.complexes import Complex
from xlaviz.codegen.elemental.number import Number, where
from xlaviz.codegen.elemental.reals import round_bits
from xlaviz.codegen.elemental.storage import lanes_of, storage_type, vector_of
from xlaviz.codegen.ir_types import DOUBLE, FLOAT, HALF, I32
from xlaviz.codegen.toolchain import llvm
from xlaviz.hlo.shape import BF16, C64, C128, F16, F32, F64, PRED, DType

_PARTS = {C64: F32, C128: F64}


class _BFloatType(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloatType()


def _has_bfloat(x: Number) -> bool:
    """Whether LLVM's own bfloat works on every card of the target. It then picks packed instructions where it can."""
    return x.vendor == "nvidia" and llvm.VERSION >= 22


def unpack(stored: Number, dtype: DType) -> Number | Complex:
    """Return the parts of a complex number, a 16-bit float as an f32, and anything else as it is."""
    return _split(stored, dtype) if dtype in _PARTS else _widen(stored, dtype)


def pack(x: Number | Complex, dtype: DType) -> Number:
    """Undo `unpack`, rounding to nearest. A truth value becomes a pred."""
    if isinstance(x, Complex):
        return _join(x, dtype)
    if dtype is PRED:
        return x.with_sign(False).resize(8)
    if dtype is F16:
        return x.cast("fptrunc", HALF)
    if dtype is not BF16:
        return x
    if _has_bfloat(x):
        return x.cast("fptrunc", _BFLOAT).bits()
    return (where(x.is_nan(), x.bits() | 0x400000, round_bits(x.bits(), 16)) >> 16).resize(16)


def convert(stored: Number, source: DType, dest: DType) -> Number:
    """Convert between storage forms. Floats round once, to nearest; to integers they truncate and saturate."""
    if source is dest:
        return stored
    x = unpack(stored, source)
    if dest in _PARTS:
        if isinstance(x, Complex):
            return _join(Complex(*(_to_float(part, _PARTS[dest]) for part in (x.re, x.im))), dest)
        real = _to_float(x, _PARTS[dest])
        return _join(Complex(real, real.like(0)), dest)
    x = x.re if isinstance(x, Complex) else x
    if dest is PRED:
        return pack(x.differs(0), PRED)
    if dest.kind == "float":
        return pack(_to_float(x, dest), dest)
    return _saturate(x, dest) if x.is_float else x.resize(dest.bits)


def _widen(stored: Number, dtype: DType) -> Number:
    if dtype is F16:
        return stored.cast("fpext", FLOAT)
    if dtype is not BF16:
        return stored.with_sign(dtype.kind == "signed")
    if _has_bfloat(stored):
        return stored.cast("bitcast", _BFLOAT).cast("fpext", FLOAT)
    return (stored.bits().resize(32) << 16).cast("bitcast", FLOAT)


def _split(stored: Number, dtype: DType) -> Complex:
    builder, lanes = stored.builder, lanes_of(stored.value)
    parts = builder.bitcast(stored.value, ir.VectorType(storage_type(_PARTS[dtype]), 2 * (lanes or 1)))
    if not lanes:
        return Complex(*(stored.wrap(builder.extract_element(parts, I32(i))) for i in (0, 1)))
    masks = (ir.VectorType(I32, lanes)(list(range(i, 2 * lanes, 2))) for i in (0, 1))
    return Complex(*(stored.wrap(builder.shuffle_vector(parts, parts, mask)) for mask in masks))


def _join(z: Complex, dtype: DType) -> Number:
    builder, lanes = z.re.builder, lanes_of(z.re.value)
    if not lanes:
        return z.re.wrap(builder.bitcast(vector_of(builder, [z.re.value, z.im.value]), storage_type(dtype)))
    mask = ir.VectorType(I32, 2 * lanes)([lane + half for lane in range(lanes) for half in (0, lanes)])
    parts = builder.shuffle_vector(z.re.value, z.im.value, mask)
    return z.re.wrap(builder.bitcast(parts, ir.VectorType(storage_type(dtype), lanes)))


def _to_float(x: Number, dest: DType) -> Number:
    """Convert x to the float type that `pack` takes.

    On the way to 16 bits it rounds to odd, so that the two roundings give the same result as one.
    """
    wide = DOUBLE if dest is F64 else FLOAT
    if not x.is_float:
        if dest is BF16 and x.width >= 32:  # Any integer that f32 would round is infinite in f16.
            x, wide = _round_integer_to_odd(x), FLOAT if x.width == 32 else DOUBLE
        # In PTX, LLVM turns an integer that it knows to be 0 or -1 into 0.0 or +1.0.
        x = x.opaque().cast("sitofp", wide) if x.signed else x.cast("uitofp", wide)
    if dest.bits == 16 and x.width == 64:
        return _round_f64_to_odd(x)
    return x.cast("fpext", DOUBLE) if dest is F64 else x.cast("fptrunc", FLOAT)


def _round_integer_to_odd(x: Number) -> Number:
    """Round to odd an integer that has more bits than the float of its width."""
    precision = np.finfo(f"float{x.width}").nmant + 1
    unit = 1 << x.width - precision
    odd = where((x & unit - 1).equals(0), x, x & -unit | unit)
    return where(abs(x).with_sign(False) < 1 << precision, x, odd)


def _round_f64_to_odd(x: Number) -> Number:
    """Round an f64 to odd in f32: toward zero, with the last bit set if anything was lost."""
    nearest = x.cast("fptrunc", FLOAT)
    back, bits = nearest.cast("fpext", DOUBLE), nearest.bits()
    odd = where(abs(back) > abs(x), bits - 1, bits) | 1
    return where(back.equals(x), bits, odd).cast("bitcast", FLOAT)


def _saturate(x: Number, dest: DType) -> Number:
    limits = np.iinfo(dest.numpy)
    whole = x.cast("fptosi" if limits.min else "fptoui", storage_type(dest))
    whole = where(x >= limits.max + 1, int(limits.max), where(x > limits.min, whole, int(limits.min)))
    return where(x.is_nan(), 0, whole) if limits.min else whole
