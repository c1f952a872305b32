"""Dense linear algebra on an NVIDIA GPU, through CuPy's bindings of cuBLAS and cuSOLVER.

CuPy's own functions widen batches of f16, wait for the GPU to read a status, and in CuPy 13 know no bf16. The bindings
run on CuPy's current stream. The libraries are column-major, so they see a C-contiguous matrix as its transpose.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from xlaviz.hlo.shape import BF16, F16

if TYPE_CHECKING:
    from xlaviz.runtime.backend import Array

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_CUDA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "uint16": 14}
"""The values of `cudaDataType`. An array of uint16 holds the bits of bf16."""
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
"""Without this flag of `cublasMath_t`, cuBLAS may add up partial sums in the result's 16-bit type."""
_BATCHED_LU_ROWS = 128
"""cuBLAS's batched LU is for small matrices. It is used for up to this many rows for each matrix in the batch."""


class Cublas:
    """Implements `backend.LinearAlgebra`."""

    def __init__(self, cupy: Any, compute_capability: int) -> None:
        self._xp, self._cuda = cupy, cupy.cuda
        self.half_types = (F16, BF16) if compute_capability >= 80 else (F16,)

    def gemm(self, a: Array, b: Array, out: Array) -> None:
        """In column-major terms this is `out.T = b.T @ a.T`, so the operands change places."""
        cublas, handle = self._cuda.cublas, self._cuda.device.get_cublas_handle()
        (batch, m, k), n = a.shape, b.shape[2]
        (a, a_operation, lda), (b, b_operation, ldb) = self._gemm_operand(a), self._gemm_operand(b)
        scalar = np.dtype(np.float32) if out.itemsize == 2 else out.dtype
        compute = cublas.CUBLAS_COMPUTE_64F if scalar.char in "dD" else cublas.CUBLAS_COMPUTE_32F
        one, zero = np.ones(1, scalar), np.zeros(1, scalar)
        mode = cublas.getMathMode(handle)
        cublas.setMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
        try:
            cublas.gemmStridedBatchedEx(
                *(handle, b_operation, a_operation, n, m, k, one.ctypes.data),
                *(b.data.ptr, _CUDA_TYPES[b.dtype.name], ldb, k * n),
                *(a.data.ptr, _CUDA_TYPES[a.dtype.name], lda, m * k),
                zero.ctypes.data,
                *(out.data.ptr, _CUDA_TYPES[out.dtype.name], n, m * n),
                *(batch, compute, cublas.CUBLAS_GEMM_DEFAULT),
            )
        finally:
            cublas.setMathMode(handle, mode)

    def _gemm_operand(self, x: Array) -> tuple[Array, int, int]:
        """Return the matrices, whether cuBLAS is to transpose them, and their leading dimension."""
        if x.swapaxes(1, 2).flags.c_contiguous:
            return x, self._cuda.cublas.CUBLAS_OP_T, x.shape[1]
        return self._xp.ascontiguousarray(x), self._cuda.cublas.CUBLAS_OP_N, x.shape[2]

    def trsm(self, a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
        """Each matrix takes a call, since CuPy 13 has no binding of the batched routine."""
        cublas, handle = self._cuda.cublas, self._cuda.device.get_cublas_handle()
        a, x = self._xp.ascontiguousarray(a.swapaxes(1, 2)), _column_major_copy(b)
        (_, n, m), one = b.shape, np.ones(1, a.dtype)
        triangle = cublas.CUBLAS_FILL_MODE_LOWER if lower else cublas.CUBLAS_FILL_MODE_UPPER
        diagonal = cublas.CUBLAS_DIAG_UNIT if unit_diagonal else cublas.CUBLAS_DIAG_NON_UNIT
        options = cublas.CUBLAS_SIDE_LEFT, triangle, cublas.CUBLAS_OP_N, diagonal
        for a_at, x_at in zip(_addresses(a), _addresses(x), strict=True):
            _typed(cublas, "trsm", a)(handle, *options, n, m, one.ctypes.data, a_at, n, x_at, n)
        return x

    def potrf(self, a: Array) -> tuple[Array, Array]:
        cusolver, handle = self._cuda.cusolver, self._cuda.device.get_cusolver_handle()
        x, (batch, n, _), lower = _column_major_copy(a), a.shape, self._cuda.cublas.CUBLAS_FILL_MODE_LOWER
        info = self._xp.empty(batch, np.int32)
        if batch > 1:
            pointers = self._pointers(x)
            _typed(cusolver, "potrfBatched", x)(handle, lower, n, pointers.data.ptr, n, info.data.ptr, batch)
        else:
            size = _typed(cusolver, "potrf_bufferSize", x)(handle, lower, n, x.data.ptr, n)
            work = self._xp.empty(size, x.dtype)
            _typed(cusolver, "potrf", x)(handle, lower, n, x.data.ptr, n, work.data.ptr, size, info.data.ptr)
        return x, info

    def getrf(self, a: Array) -> tuple[Array, Array, Array]:
        x, (batch, m, n) = _column_major_copy(a), a.shape
        pivots, info = self._xp.empty((batch, min(m, n)), np.int32), self._xp.empty(batch, np.int32)
        if batch > 1 and m == n <= _BATCHED_LU_ROWS * batch:
            handle, pointers = self._cuda.device.get_cublas_handle(), self._pointers(x)
            getrf = _typed(self._cuda.cublas, "getrfBatched", x)
            getrf(handle, n, pointers.data.ptr, n, pivots.data.ptr, info.data.ptr, batch)
        else:
            cusolver, handle = self._cuda.cusolver, self._cuda.device.get_cusolver_handle()
            work = self._xp.empty(_typed(cusolver, "getrf_bufferSize", x)(handle, m, n, x.data.ptr, m), x.dtype)
            for x_at, pivots_at, info_at in zip(*map(_addresses, (x, pivots, info)), strict=True):
                _typed(cusolver, "getrf", x)(handle, m, n, x_at, m, work.data.ptr, pivots_at, info_at)
        return x, pivots, info

    def _pointers(self, x: Array) -> Array:
        return self._xp.asarray(np.array(_addresses(x), np.uint64))


def _typed(library: Any, name: str, array: Array) -> Callable[..., Any]:
    return getattr(library, _PREFIXES[array.dtype.name] + name)


def _column_major_copy(matrices: Array) -> Array:
    return matrices.swapaxes(1, 2).copy(order="C").swapaxes(1, 2)


def _addresses(x: Array) -> range:
    """Return the address of each item of a batch that is stored without gaps."""
    return range(x.data.ptr, x.data.ptr + x.nbytes, x.nbytes // len(x))
