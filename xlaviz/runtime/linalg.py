"""HLO's products, factorisations, solves and Fourier transforms, in terms of a back end's libraries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import BF16, F16, F32, DType
from xlaviz.runtime.backend import Array, Backend

_CALLS_PER_ROW = 4
"""About how many library calls `_substitute` makes for each row."""


def _widen(array: Array, dtype: DType) -> Array:
    """Convert 16-bit floats to f32, and return any other type unchanged."""
    if dtype is BF16:
        return (array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return array.astype(np.float32) if dtype is F16 else array


def _narrow(xp: Any, array: Array, dtype: DType) -> Array:
    """Round to a result's type.

    >>> _narrow(np, np.float32([1.00390625, 1.01171875]), BF16).view(BF16.numpy).astype(float).tolist()  # ties to even
    [1.0, 1.015625]
    """
    if dtype is not BF16:
        return array.astype(dtype.numpy, copy=False)
    bits = array.astype(F32.numpy, copy=False).view(np.uint32)
    rounded = (bits + ((bits >> np.uint32(16)) & np.uint32(1)) + np.uint32(0x7FFF)) >> np.uint32(16)
    return xp.where(xp.isnan(array), np.uint32(0x7FC0), rounded).astype(np.uint16)


def dot(backend: Backend, call: Instruction, lhs: Array, rhs: Array, out: Array) -> Sequence[Array]:
    """Multiply in the operands' own type if the library can. s8 goes through f64, which holds its sums exactly."""
    types = {operand.dtype for operand in call.operands}
    is_half = any(types == {half} and call.dtype in (half, F32) for half in backend.linalg.half_types)
    compute = out.dtype if is_half else np.result_type(np.float32, *map(_compute_type, (call.dtype, *types)))
    matrices = []
    for side, operand, array in zip(("lhs", "rhs"), call.operands, (lhs, rhs), strict=True):
        batch, contracting = call[f"{side}_batch_dims"], call[f"{side}_contracting_dims"]
        groups = (batch, [d for d in range(array.ndim) if d not in (*batch, *contracting)], contracting)
        sizes = [math.prod(array.shape[d] for d in group) for group in groups]
        array = array if is_half else _widen(array, operand.dtype).astype(compute, copy=False)
        matrices.append(array.transpose([d for group in groups for d in group]).reshape(sizes))
    a, b = matrices[0], matrices[1].swapaxes(1, 2)
    product = out if out.dtype == compute and out.flags.c_contiguous else backend.xp.empty(out.shape, compute)
    backend.linalg.gemm(a, b, product.reshape(*a.shape[:2], b.shape[2]))
    if compute == out.dtype:
        return [product]
    return [_narrow(backend.xp, product.astype(np.int64) if call.dtype.is_integer else product, call.dtype)]


def _compute_type(dtype: DType) -> np.dtype:
    return F32.numpy if dtype is BF16 else dtype.numpy


def _as_batch(matrices: Array) -> Array:
    return matrices.reshape(math.prod(matrices.shape[:-2]), *matrices.shape[-2:])


def _cholesky_with_info(backend: Backend, matrices: Array, lower: bool) -> tuple[Array, Array]:
    """Return Cholesky factors and LAPACK's `info`. The factor of a matrix that is not positive definite is NaN."""
    xp = backend.xp
    if not matrices.size:
        return matrices, xp.zeros(matrices.shape[:-2], np.int32)
    factors, info = backend.linalg.potrf(_as_batch(matrices if lower else _adjoint(matrices)))
    nan = factors.dtype.type(complex(np.nan, np.nan) if factors.dtype.kind == "c" else np.nan)
    factors = xp.where((info == 0).reshape(-1, 1, 1), xp.tril(factors), nan).reshape(matrices.shape)
    return factors if lower else _adjoint(factors), info


def _adjoint(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2).conj()


def cholesky(backend: Backend, call: Instruction, matrices: Array) -> Sequence[Array]:
    factors, _ = _cholesky_with_info(backend, _widen(matrices, call.dtype), call["lower"])
    return [_narrow(backend.xp, factors, call.dtype)]


def potrf(backend: Backend, call: Instruction, matrices: Array) -> Sequence[Array]:
    """Cholesky as a custom call, which keeps the other triangle and returns any workspace and then `info`."""
    xp, config = backend.xp, call.get("backend_config", {})
    lower = config["uplo"] == ord("L") if "uplo" in config else config.get("lower") in (True, "true")
    factors, info = _cholesky_with_info(backend, matrices, lower)
    triangle = xp.tri(matrices.shape[-1], dtype=bool)
    factors = xp.where(triangle if lower else triangle.T, factors, matrices)
    workspaces = [xp.zeros((), leaf.dtype.numpy) for leaf in call.shape.leaves[1:-1]]
    return [factors, *workspaces, info.reshape(call.shape.leaves[-1].dims)]


def _substitute(xp: Any, a: Array, b: Array, unit_diagonal: bool) -> None:
    """Overwrite b with the solution of `tril(a) @ x = b`, by recursive forward substitution on the whole batch."""
    half = a.shape[-1] // 2
    if half:
        _substitute(xp, a[:, :half, :half], b[:, :half], unit_diagonal)
        b[:, half:] -= xp.matmul(a[:, half:, :half], b[:, :half])
        _substitute(xp, a[:, half:, half:], b[:, half:], unit_diagonal)
    elif not unit_diagonal:
        b /= a


def _solve(backend: Backend, a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
    """`trsm` takes a call for each matrix, and substitution a few for each row. Use whichever takes fewer."""
    if len(a) <= _CALLS_PER_ROW * a.shape[-1]:
        return backend.linalg.trsm(a, b, lower, unit_diagonal)
    step = 1 if lower else -1  # Reversing its rows and columns makes an upper triangle a lower one.
    x = b[:, ::step].copy()
    _substitute(backend.xp, a[:, ::step, ::step].copy(), x, unit_diagonal)
    return x[:, ::step]


def triangular_solve(backend: Backend, solve: Instruction, a: Array, b: Array) -> Sequence[Array]:
    """Solve `op(a) @ x = b`, or `x @ op(a) = b` as its transpose."""
    a, b = (_as_batch(_widen(array, solve.dtype)) for array in (a, b))
    is_left = solve["left_side"]
    is_transposed = (solve["transpose_a"] != "NO_TRANSPOSE") == is_left
    a = a.conj() if solve["transpose_a"] == "ADJOINT" else a
    a, b = a.swapaxes(1, 2) if is_transposed else a, b if is_left else b.swapaxes(1, 2)
    x = _solve(backend, a, b, solve["lower"] != is_transposed, solve["unit_diagonal"])
    return [_narrow(backend.xp, (x if is_left else x.swapaxes(1, 2)).reshape(solve.shape.dims), solve.dtype)]


def getrf(backend: Backend, call: Instruction, matrices: Array) -> Sequence[Array]:
    """Return both LU factors in one matrix, the pivots counted from 1, and LAPACK's `info`."""
    shapes = call.shape.leaves
    if not matrices.size:
        return [backend.xp.zeros(shape.dims, shape.dtype.numpy) for shape in shapes]
    return [x.reshape(shape.dims) for x, shape in zip(backend.linalg.getrf(_as_batch(matrices)), shapes, strict=True)]


def permutation(backend: Backend, call: Instruction, pivots: Array) -> Sequence[Array]:
    """Convert LU pivots to a permutation. The swaps are sequential, so they are done on the host."""
    swaps, size = backend.to_host(pivots), call.shape.dims[-1]
    orders = np.broadcast_to(np.arange(size, dtype=np.int32), call.shape.dims).copy()
    for index in np.ndindex(swaps.shape[:-1]):
        order = orders[index]
        for row, other in enumerate(swaps[index].tolist()):
            if 0 <= other < size:
                order[row], order[other] = order[other], order[row]
    return [backend.xp.asarray(orders)]


def fft(backend: Backend, call: Instruction, x: Array) -> Sequence[Array]:
    transform, lengths = getattr(backend.xp.fft, f"{call['fft_type'].lower()}n"), call["fft_length"]
    return [transform(x, lengths, tuple(range(x.ndim - len(lengths), x.ndim)))]
