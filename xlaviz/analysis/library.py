"""Recognising the operations that run as library calls and not as generated kernels."""

from __future__ import annotations

import math
import re

from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import C64, C128, F32, F64, S8, S32, Shape

LIBRARY_OPS = ("cholesky", "fft", "sort", "topk", "triangular-solve")
SOLVER_TARGETS = {
    "potrf": re.compile(r"(cu|hip)solver_potrf_ffi|__cusolver\$cholesky|lapack_[sdcz]potrf_ffi"),
    "getrf": re.compile(r"(cu|hip)solver_getrf_ffi|lapack_[sdcz]getrf_ffi"),
    "pivots": re.compile(r"(cu|hip)_lu_pivots_to_permutation"),
}


def target(instruction: Instruction) -> str:
    """Return a custom call's target, or "" for any other instruction."""
    return instruction.get("custom_call_target", "")


def is_matmul(dot: Instruction) -> bool:
    """Whether XLA gives a dot to BLAS: it multiplies non-empty matrices of floats, complex numbers or s8 into s32."""
    if dot.opcode != "dot":
        return False
    lhs, rhs = dot.operands[:2]
    rank = len(dot.get("lhs_batch_dims", ())) + 2
    types_fit = dot.dtype.kind in ("float", "complex") or (dot.dtype is S32 and lhs.dtype is rhs.dtype is S8)
    return types_fit and all(x.shape.rank == rank and x.shape.size for x in (dot, lhs, rhs))


def is_float_convolution(instruction: Instruction) -> bool:
    """Whether XLA gives an instruction to cuDNN. xlaviz runs a kernel of its own."""
    return instruction.opcode == "convolution" and instruction.dtype.kind == "float"


def solver_call(call: Instruction) -> str | None:
    """Return a custom call's key in `SOLVER_TARGETS`, if it has one and has the shapes that LAPACK would take."""
    if call.opcode != "custom-call" or len(call.operands) != 1:
        return None
    name = next((name for name, pattern in SOLVER_TARGETS.items() if pattern.fullmatch(target(call))), None)
    x, (*results, info) = call.operands[0].shape, call.shape.leaves or (call.shape,)
    if name == "pivots":
        is_wide_enough = x.rank == call.shape.rank > 0 and x.dims[-1] <= call.shape.dims[-1]
        return name if is_wide_enough and x.dtype is call.dtype is S32 and x.dims[:-1] == info.dims[:-1] else None
    if x.rank < 2 or x.dtype not in (F32, F64, C64, C128) or not results or not results[0].matches(x):
        return None
    *batch, rows, columns = x.dims
    has_pivots = len(results) == 2 and results[1].matches(Shape.array(S32, (*batch, min(rows, columns))))
    fits = has_pivots if name == "getrf" else rows == columns and all(y.dtype.bits for y in results)
    return name if fits and info.dtype is S32 and info.size == math.prod(batch) else None


def is_library_call(instruction: Instruction) -> bool:
    return instruction.opcode in LIBRARY_OPS or is_matmul(instruction) or solver_call(instruction) is not None
