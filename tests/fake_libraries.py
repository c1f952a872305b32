"""The routines of cuBLAS and cuSOLVER that the back end calls, with the signatures of CuPy 13's bindings.

They work on raw addresses in column-major order, as NVIDIA's manuals describe. `calls` lists each with its data types.
"""

import ctypes
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import scipy.linalg

CUBLAS_HANDLE, CUSOLVER_HANDLE = 0xB1A5, 0x501E
DATA_TYPES = {
    "CUDA_R_32F": (0, np.float32),
    "CUDA_R_64F": (1, np.float64),
    "CUDA_R_16F": (2, np.float16),
    "CUDA_C_32F": (4, np.complex64),
    "CUDA_C_64F": (5, np.complex128),
    "CUDA_R_16BF": (14, ml_dtypes.bfloat16),
}
WORKSPACE = 7

cublas = SimpleNamespace(
    CUBLAS_OP_N=0,
    CUBLAS_OP_T=1,
    CUBLAS_SIDE_LEFT=0,
    CUBLAS_FILL_MODE_LOWER=0,
    CUBLAS_FILL_MODE_UPPER=1,
    CUBLAS_DIAG_NON_UNIT=0,
    CUBLAS_DIAG_UNIT=1,
    CUBLAS_GEMM_DEFAULT=-1,
    CUBLAS_COMPUTE_32F=68,
    CUBLAS_COMPUTE_64F=70,
)
cusolver = SimpleNamespace()
state = SimpleNamespace(calls=[], math_mode=0, is_capturing=lambda: False)


def _enter(name, handle, expected_handle, *integers):
    assert handle == expected_handle and all(type(n) is int for n in integers)
    if state.is_capturing():
        raise NotImplementedError("calling cuBLAS API during stream capture is currently unsupported")
    state.calls.append(name)


def _vector(address, count, dtype):
    return np.frombuffer((ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address), dtype)


def _matrix(address, rows, columns, leading, dtype):
    assert leading >= rows > 0 and columns > 0
    size = np.dtype(dtype).itemsize
    memory = _vector(address, leading * (columns - 1) + rows, dtype)
    return np.ndarray((rows, columns), dtype, memory.view(np.uint8), strides=(size, size * leading))


def _gemm(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB, beta, C, Ctype, ldc,
    strideC, batchCount, computeType, algo,
):  # fmt: skip
    a_type, b_type, c_type = (np.dtype(dict(DATA_TYPES.values())[code]) for code in (Atype, Btype, Ctype))
    name = f"gemm {a_type} -> {c_type}, sums in {'f32' if computeType == cublas.CUBLAS_COMPUTE_32F else 'f64'}"
    _enter(name, handle, CUBLAS_HANDLE, m, n, k, A, B, C, lda, ldb, ldc, strideA, strideB, strideC, batchCount)
    scalar = np.dtype(np.float32) if c_type.itemsize == 2 else c_type
    assert a_type == b_type and (c_type == a_type or (a_type.itemsize == 2 and c_type == np.float32))
    assert computeType == (70 if scalar.char in "dD" else 68) and algo == -1
    assert state.math_mode & 16 or c_type.itemsize > 2, "partial sums may be rounded to 16 bits"
    assert _vector(beta, 1, scalar) == 0

    def operand(address, operation, rows, columns, leading):
        if operation == cublas.CUBLAS_OP_T:
            return _matrix(address, columns, rows, leading, a_type).T.astype(scalar)
        return _matrix(address, rows, columns, leading, a_type).astype(scalar)

    for item in range(batchCount):
        a = operand(A + item * strideA * a_type.itemsize, transa, m, k, lda)
        b = operand(B + item * strideB * b_type.itemsize, transb, k, n, ldb)
        _matrix(C + item * strideC * c_type.itemsize, m, n, ldc, c_type)[...] = _vector(alpha, 1, scalar) * (a @ b)


def _trsm(dtype, handle, side, uplo, trans, diag, m, n, alpha, Aarray, lda, Barray, ldb):
    _enter("trsm", handle, CUBLAS_HANDLE, m, n, Aarray, lda, Barray, ldb)
    assert (side, trans) == (cublas.CUBLAS_SIDE_LEFT, cublas.CUBLAS_OP_N)
    a, b = _matrix(Aarray, m, m, lda, dtype), _matrix(Barray, m, n, ldb, dtype)
    b *= _vector(alpha, 1, dtype)
    for row in range(m) if uplo == cublas.CUBLAS_FILL_MODE_LOWER else reversed(range(m)):
        known = slice(row) if uplo == cublas.CUBLAS_FILL_MODE_LOWER else slice(row + 1, m)
        b[row] = (b[row] - a[row, known] @ b[known]) / (1 if diag == cublas.CUBLAS_DIAG_UNIT else a[row, row])


def _lu(a, pivots, info):
    a[...], from_zero, status = scipy.linalg.get_lapack_funcs("getrf", dtype=a.dtype)(a)
    _vector(pivots, min(a.shape), np.int32)[:], _vector(info, 1, np.int32)[0] = from_zero + 1, status


def _getrf(dtype, handle, m, n, A, lda, work, devIpiv, devInfo):
    _enter("getrf", handle, CUSOLVER_HANDLE, m, n, A, lda, work, devIpiv, devInfo)
    _vector(work, WORKSPACE, dtype).fill(1)
    _lu(_matrix(A, m, n, lda, dtype), devIpiv, devInfo)


def _getrf_batched(dtype, handle, n, Aarray, lda, PivotArray, infoArray, batchSize):
    _enter("getrfBatched", handle, CUBLAS_HANDLE, n, Aarray, lda, PivotArray, infoArray, batchSize)
    for item, address in enumerate(_vector(Aarray, batchSize, np.uint64).tolist()):
        _lu(_matrix(address, n, n, lda, dtype), PivotArray + 4 * n * item, infoArray + 4 * item)


def _cholesky(a, uplo, info):
    """The other triangle may be used as a workspace."""
    assert uplo == cublas.CUBLAS_FILL_MODE_LOWER
    factor, _vector(info, 1, np.int32)[0] = scipy.linalg.get_lapack_funcs("potrf", dtype=a.dtype)(a, lower=True)
    a[...] = np.where(np.tri(len(a), dtype=bool), factor, 99)


def _potrf(dtype, handle, uplo, n, A, lda, work, lwork, devInfo):
    _enter("potrf", handle, CUSOLVER_HANDLE, n, A, lda, work, lwork, devInfo)
    assert lwork >= WORKSPACE
    _cholesky(_matrix(A, n, n, lda, dtype), uplo, devInfo)


def _potrf_batched(dtype, handle, uplo, n, Aarray, lda, infoArray, batchSize):
    _enter("potrfBatched", handle, CUSOLVER_HANDLE, n, Aarray, lda, infoArray, batchSize)
    for item, address in enumerate(_vector(Aarray, batchSize, np.uint64).tolist()):
        _cholesky(_matrix(address, n, n, lda, dtype), uplo, infoArray + 4 * item)


cublas.gemmStridedBatchedEx = _gemm
cublas.getMathMode = lambda handle: state.math_mode
cublas.setMathMode = lambda handle, mode: setattr(state, "math_mode", mode)
for prefix, dtype in zip("sdcz", (np.float32, np.float64, np.complex64, np.complex128), strict=True):
    vars(cublas).update(
        {f"{prefix}trsm": partial(_trsm, dtype), f"{prefix}getrfBatched": partial(_getrf_batched, dtype)}
    )
    vars(cusolver).update(
        {
            f"{prefix}getrf": partial(_getrf, dtype),
            f"{prefix}getrf_bufferSize": lambda handle, m, n, A, lda: WORKSPACE,
            f"{prefix}potrf": partial(_potrf, dtype),
            f"{prefix}potrf_bufferSize": lambda handle, uplo, n, A, lda: WORKSPACE,
            f"{prefix}potrfBatched": partial(_potrf_batched, dtype),
        }
    )
