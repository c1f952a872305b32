"""Builds the smallest functions that apply one instruction, and the values to try them on."""

import ctypes
import math

import ml_dtypes
import numpy as np
from llvmlite import ir

from xlaviz.codegen.elemental import Elemental, storage_type
from xlaviz.codegen.elemental.operations import ARITHMETIC
from xlaviz.codegen.toolchain import host
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import C64, C128, F32, F64, FROM_NUMPY, PRED, Shape
from xlaviz.ir.body import C_FUNCTIONS

TYPES = tuple(FROM_NUMPY.values())
BINARY = {
    *("add", "and", "atan2", "compare", "complex", "divide", "maximum", "minimum", "mulhi", "multiply", "or", "power"),
    *("remainder", "shift-left", "shift-right-arithmetic", "shift-right-logical", "subtract", "xor"),
}
I64 = ir.IntType(64)


def instruction(opcode, dtype, result=None, **attributes):
    operands = {"clamp": [dtype] * 3, "select": [PRED, dtype, dtype]}.get(opcode, [dtype] * (1 + (opcode in BINARY)))
    if opcode in ("compare", "is-finite"):
        result = PRED
    elif opcode in ("abs", "real", "imag"):
        result = {C64: F32, C128: F64}.get(dtype)
    elif opcode == "complex":
        result = {F32: C64, F64: C128}[dtype]
    parameters = tuple(Instruction(f"p{n}", "parameter", Shape(d), (), {"number": n}) for n, d in enumerate(operands))
    return Instruction("result", opcode, Shape(result or dtype), parameters, attributes)


def arithmetic(dtype):
    """Every instruction of the tables for this type, but those that tests/ptx/test_handwritten.py covers."""
    opcodes = (op for op in ARITHMETIC[dtype.kind] if op not in (*C_FUNCTIONS, "multiply-add", "reverse-bits"))
    return [instruction(op, dtype) for op in opcodes if op != "complex" or dtype in (F32, F64)]


def comparisons(dtype):
    directions = ("EQ", "NE") if dtype.kind == "complex" else ("EQ", "NE", "LT", "LE", "GT", "GE")
    orders = ({}, {"type": "TOTALORDER"}) if dtype.kind == "float" else ({},)
    return [instruction("compare", dtype, direction=d, **order) for d in directions for order in orders]


def everything(dtype):
    found = [*arithmetic(dtype), *comparisons(dtype), instruction("select", dtype), instruction("clamp", dtype)]
    found += [instruction("convert", dtype, dest) for dest in TYPES]
    if dtype.kind == "float":
        found += [
            instruction("reduce-precision", dtype, exponent_bits=e, mantissa_bits=m)
            for e, m in ((5, 10), (8, 7), (4, 3), (2, 0), (11, 52))
        ]
    return found


def define(toolchain, module, name, op, lanes=None):
    """Define `name(n, result, *operands)`, which applies `op` to n scalars or vectors."""
    types = [storage_type(i.dtype) for i in (op, *op.operands)]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64, *(t.as_pointer() for t in types)]), name)
    entry, loop, done = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(entry).branch(loop)
    builder = ir.IRBuilder(loop)
    index = builder.phi(I64)
    offset = builder.mul(index, I64(lanes or 1))
    result, *operands = (
        builder.bitcast(builder.gep(pointer, [offset]), (ir.VectorType(t, lanes) if lanes else t).as_pointer())
        for pointer, t in zip(function.args[1:], types, strict=True)
    )
    values = [builder.load(p, align=i.dtype.bytes) for p, i in zip(operands, op.operands, strict=True)]
    builder.store(Elemental(builder, toolchain.math).apply(op, values), result, align=op.dtype.bytes)
    following = builder.add(index, I64(1))
    index.add_incoming(I64(0), entry)
    index.add_incoming(following, loop)
    builder.cbranch(builder.icmp_signed("<", following, function.args[0]), loop, done)
    ir.IRBuilder(done).ret_void()
    return function


def gpu_module(toolchain, ops, lanes=None):
    module = toolchain.new_module()
    for n, op in enumerate(ops):
        toolchain.mark_kernel(define(toolchain, module, f"f{n}", op, lanes), 128)
    return module


def run(ops, operands, lanes=None):
    """Return each instruction's result on the host, given each one's arrays."""
    module = host.new_module()
    for n, op in enumerate(ops):
        define(host, module, f"f{n}", op, lanes)
    native, results = host.jit(module), []
    for n, (op, arrays) in enumerate(zip(ops, operands, strict=True)):
        count = -(-len(arrays[0]) // (lanes or 1))
        buffers = [np.resize(a, count * (lanes or 1)) for a in (np.zeros(1, op.dtype.numpy), *arrays)]
        function = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(buffers))(native.address(f"f{n}"))
        function(count, *(buffer.ctypes.data for buffer in buffers))
        results.append(buffers[0][: len(arrays[0])])
    return results


def corners(dtype):
    """Awkward values of a type, and a few ordinary ones. None is subnormal, since XLA:CPU flushes those."""
    if dtype is PRED:
        return np.array([False, True])
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        values = [0, 1, 2, 3, 7, -1, -2, -3, -7, 63, 64, 65, 100, dtype.bits - 1, dtype.bits, limits.min, limits.max]
        return np.array([value % 2**dtype.bits for value in values], f"u{dtype.bytes}").view(dtype.numpy)
    limits = ml_dtypes.finfo(dtype.numpy)
    if dtype.kind == "complex":
        sizes = [0, 1e-6, 0.3, 1, 2.5, 30, 0.7 * float(limits.max), np.inf]
        parts = [*sizes, *(-size for size in map(float, sizes)), np.nan]
        return np.array([complex(a, b) for a in parts for b in parts], dtype.numpy)
    sizes = [
        0,
        1e-3,
        0.3,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        9.75,
        127.5,
        128,
        255.5,
        256,
        40000,
        float(limits.max),
        np.inf,
        np.nan,
    ]
    sizes += [0.5 - float(limits.eps) / 4, *(size for size in (2.0**31, 2.0**32, 2.0**63) if size < float(limits.max))]
    return np.concatenate([np.array(sizes), -np.array(sizes)]).astype(dtype.numpy)


def grid(op):
    """Every combination of corners for the operands of an instruction, thinned where there would be too many."""
    values = [corners(operand.dtype) for operand in op.operands]
    step = 7 if math.prod(map(len, values)) > 100_000 else 1
    return [axis.ravel() for axis in np.meshgrid(*(v[::step] for v in values))]


def assert_close(op, operands, result, expected, ulps=8):
    """Real results agree in the signs of their zeros too. Complex ones are compared as points."""
    if op.dtype.kind in ("float", "complex"):
        limits, wide = ml_dtypes.finfo(op.dtype.numpy), complex if op.dtype.kind == "complex" else float
        result, expected = result.astype(wide), expected.astype(wide)
        ulps = min(ulps, 1) if op.dtype.bits == 16 else ulps
        with np.errstate(all="ignore"):
            tolerance = ulps * float(limits.eps) * (abs(expected / 2) * 2 + float(limits.tiny))
            close = (abs(result - expected) <= tolerance) & np.isfinite(expected)
        agree = close | (result == expected) | np.isnan(result) & np.isnan(expected)
        if wide is float:
            agree &= (np.signbit(result) == np.signbit(expected)) | np.isnan(expected)
    else:
        agree = result == expected
    wrong = [([a[i] for a in operands], result[i], expected[i]) for i in np.flatnonzero(~agree)]
    assert not wrong, f"{op} {op.attributes}: {len(wrong)} wrong, such as {wrong[:: -(-len(wrong) // 3)]}"
