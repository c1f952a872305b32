"""Every elementwise row of the table, on awkward values of every type that its shape rule takes, against XLA:CPU."""

import ml_dtypes
import numpy as np
import pytest
from jax import lax

from tests.codegen.elementwise import TYPES, assert_close, comparisons, corners, grid, instruction
from tests.hlo.xla_cpu import run_on_xla
from xlaviz.errors import ShapeError
from xlaviz.hlo import ops
from xlaviz.hlo.module import Computation, Instruction, Module
from xlaviz.hlo.parser import parse
from xlaviz.hlo.printer import format_module
from xlaviz.hlo.reference import evaluate
from xlaviz.hlo.shape import BF16, C64, F16, F32, F64, PRED, S32, U8, U64, Shape

WITH_ATTRIBUTES = ("bitcast-convert", "compare", "convert", "map", "reduce-precision")


NOT_ON_XLA_CPU = {
    "float": ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh"),
    "complex": ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh", "clamp", "maximum", "minimum"),
    "signed": ("mulhi",),
    "unsigned": ("mulhi", "abs", "sign"),
}


def legal(dtype):
    left_out = WITH_ATTRIBUTES + NOT_ON_XLA_CPU.get(dtype.kind, ())
    names = [name for name, op in ops.OPS.items() if op.kind == "elementwise" and name not in left_out]
    for name in names:
        if name != "complex" or dtype in (F32, F64):
            try:
                ops.check(scalar := instruction(name, dtype))
            except ShapeError:
                continue
            yield scalar


def compare_with_xla(scalars, operands, ulps=8):
    parameters, results = [], []
    for scalar, arrays in zip(scalars, operands, strict=True):
        shapes = [Shape.array(i.dtype, arrays[0].shape) for i in (scalar, *scalar.operands)]
        own = [Instruction("p", "parameter", s, (), {"number": len(parameters) + n}) for n, s in enumerate(shapes[1:])]
        parameters += own
        results.append(scalar.replace(shape=shapes[0], operands=tuple(own)))
    root = Instruction("all", "tuple", Shape.tuple_of(i.shape for i in results), tuple(results))
    text = format_module(Module("m", Computation.of("main", parameters, root)))
    flat = [array for arrays in operands for array in arrays]
    results = zip(scalars, operands, evaluate(parse(text), *flat), run_on_xla(text, *flat), strict=True)
    for scalar, arrays, ours, theirs in results:
        assert ours.dtype == theirs.dtype
        if scalar.dtype.kind == "float" and ulps:  # XLA:CPU flushes subnormal results to zero.
            ours[(theirs == 0) & (abs(ours) < ml_dtypes.finfo(ours.dtype).tiny)] *= 0
        assert_close(scalar, arrays, ours, theirs, ulps)


@pytest.mark.parametrize("dtype", [PRED, U8, S32, U64], ids=str)
def test_integers(dtype):
    scalars = [*legal(dtype), *comparisons(dtype), *(instruction("convert", dtype, dest) for dest in TYPES)]
    compare_with_xla(scalars, list(map(grid, scalars)), ulps=0)


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64], ids=str)
def test_floats(dtype):
    scalars = [*legal(dtype), *comparisons(dtype), *(instruction("convert", dtype, dest) for dest in TYPES)]
    compare_with_xla(scalars, list(map(grid, scalars)))


def test_complex_numbers():
    scalars = [*legal(C64), *comparisons(C64), *(instruction("convert", C64, dest) for dest in TYPES[1:])]
    random = np.random.default_rng(0)
    operands = [
        [(random.normal(size=(50, 2)) @ [1, 1j]).astype(o.dtype.numpy) for o in scalar.operands] for scalar in scalars
    ]
    compare_with_xla(scalars, operands, ulps=64)


@pytest.mark.parametrize("dtype", [F16, F32, F64], ids=str)
def test_reduce_precision(dtype):
    formats = ((5, 10), (8, 7), (4, 3), (2, 0), (8, 0), (1, 1), (11, 52), (5, 2))
    scalars = [instruction("reduce-precision", dtype, exponent_bits=e, mantissa_bits=m) for e, m in formats]
    values = np.concatenate([corners(dtype), np.arange(-64, 64).astype(dtype.numpy) / 8])
    compare_with_xla(scalars, [[values]] * len(scalars), ulps=0)


@pytest.mark.parametrize("name", NOT_ON_XLA_CPU["float"])
def test_functions_that_jax_expands(name):
    x = np.float32([-30, -2, -1, -0.3, 0, 1e-4, 0.9, 1, 5, np.nan])
    result = evaluate(parse(f"x = f32[10] parameter(0)  y = f32[10] {name}(x)"), x)
    np.testing.assert_allclose(result, getattr(lax, name)(x), rtol=1e-5, strict=True)


def test_high_half_of_a_product():
    module = parse("x = s64[2] parameter(0)  y = s64[2] constant({12, 12})  z = s64[2] mulhi(x, y)")
    assert evaluate(module, np.int64([2**62, -1])).tolist() == [3, -1]


def test_conversion_to_bf16_rounds_once():
    just_over_a_tie = np.float64([1 + 2**-8 + 2**-40])
    result = evaluate(parse("x = f64[1] parameter(0)  y = bf16[1] convert(x)"), just_over_a_tie)
    assert result == ml_dtypes.bfloat16(1 + 2**-7)
