"""Dense linear algebra on the host, through numpy and scipy."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from xlaviz.hlo.shape import DType


class Lapack:
    """Implements `backend.LinearAlgebra`. scipy is imported on first use, as that takes a while."""

    half_types: Collection[DType] = ()

    def gemm(self, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
        np.matmul(a, b, out=out)

    def trsm(self, a: np.ndarray, b: np.ndarray, lower: bool, unit_diagonal: bool) -> np.ndarray:
        from scipy.linalg import get_blas_funcs

        trsm = get_blas_funcs("trsm", dtype=a.dtype)
        return np.stack([trsm(1, *pair, lower=lower, diag=unit_diagonal) for pair in zip(a, b, strict=True)])

    def potrf(self, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.linalg import get_lapack_funcs

        potrf = get_lapack_funcs("potrf", dtype=a.dtype)
        factors, info = zip(*(potrf(matrix, lower=True) for matrix in a), strict=True)
        return np.array(factors), np.array(info, np.int32)

    def getrf(self, a: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        from scipy.linalg import get_lapack_funcs

        factors, pivots, info = zip(*map(get_lapack_funcs("getrf", dtype=a.dtype), a), strict=True)
        return np.array(factors), np.array(pivots, np.int32) + 1, np.array(info, np.int32)
