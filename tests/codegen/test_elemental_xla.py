"""Elementwise operations give XLA:CPU's answers on the awkward values of every type."""

import ml_dtypes
import numpy as np
import pytest

from tests.codegen.elementwise import assert_close, everything, grid, run
from tests.hlo.xla_cpu import run_on_xla
from xlaviz.hlo.shape import DTYPES

NOT_ON_XLA_CPU = {
    "all": {"acos", "acosh", "asin", "asinh", "atanh", "cosh", "mulhi", "sinh"},
    "unsigned": {"abs", "sign"},
    "complex": {"clamp", "maximum", "minimum"},
}


def on_xla(ops, operands):
    """Run all the instructions as one program."""
    lines, count = [], 0
    for n, (op, arrays) in enumerate(zip(ops, operands, strict=True)):
        names = [f"p{count + k}" for k in range(len(arrays))]
        size, attributes = len(arrays[0]), "".join(f", {key}={value}" for key, value in op.attributes.items())
        lines += [
            f"{name} = {o.dtype}[{size}] parameter({name[1:]})" for name, o in zip(names, op.operands, strict=True)
        ]
        lines.append(f"r{n} = {op.dtype}[{size}] {op.opcode}({', '.join(names)}){attributes}")
        count += len(arrays)
    lines.append(f"ROOT all = tuple({', '.join(f'r{n}' for n in range(len(ops)))})")
    text = "HloModule m\nENTRY e {\n" + "\n".join(lines) + "\n}"
    return run_on_xla(text, *(array for arrays in operands for array in arrays))


def moderate(op, arrays):
    """XLA's own complex formulas overflow and cancel at the extremes, which the tests against numpy cover instead."""
    if op.operands[0].dtype.kind != "complex" or op.opcode in ("compare", "convert", "select"):
        return arrays
    if op.opcode == "atan2":  # A symmetric grid lands on its poles and cuts.
        return list(np.random.default_rng(0).uniform(-2, 2, (2, 200)).view(complex).astype(op.dtype.numpy))
    sizes = abs(np.array([part for array in arrays for part in (array.real, array.imag)]))
    keep = ((sizes > 0.1) & (sizes < 3) | (sizes == 0) & (op.opcode != "power")).all(axis=0)
    return [a[keep] for a in arrays]


@pytest.mark.parametrize("name", ["pred", "s8", "u16", "s32", "u64", "f16", "bf16", "f32", "f64", "c64"])
def test_every_operation(name):
    dtype = DTYPES[name]
    missing = NOT_ON_XLA_CPU["all"] | NOT_ON_XLA_CPU.get(dtype.kind, set())
    ops = [op for op in everything(dtype) if op.opcode not in missing]
    if dtype.kind == "complex":  # jaxlib's importer crashes on this conversion.
        ops = [op for op in ops if op.opcode != "convert" or op.dtype.kind != "pred"]
    operands = [moderate(op, grid(op)) for op in ops]
    for op, arrays, result, expected in zip(ops, operands, run(ops, operands), on_xla(ops, operands), strict=True):
        if op.dtype.kind == "float":  # XLA:CPU flushes subnormal results to zero.
            result[(expected == 0) & (abs(result) < ml_dtypes.finfo(result.dtype).tiny)] *= 0
        assert_close(op, arrays, result, expected, ulps=64 if dtype.kind == "complex" else 8)
