"""Which routines a program calls, and in which types. `test_library.py` checks the values."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import scipy.linalg

import xlaviz as xv
from tests import fake_cupy, fake_libraries

A = np.random.default_rng(0).standard_normal((512, 512), np.float32) + 64 * np.eye(512, dtype=np.float32)


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize(
    ("gpu", "operands", "result", "expected"),
    [
        ("t4", "float16", "float16", "float16 -> float16"),
        ("t4", "float16", "float32", "float16 -> float32"),
        ("h100", ml_dtypes.bfloat16, ml_dtypes.bfloat16, "bfloat16 -> bfloat16"),
        ("h100", ml_dtypes.bfloat16, "float32", "bfloat16 -> float32"),
        ("t4", ml_dtypes.bfloat16, ml_dtypes.bfloat16, "float32 -> float32"),  # A T4 has no bf16 instructions.
    ],
)
def test_16_bit_products_reach_cublas_in_their_own_type(gpu, operands, result, expected, batch, monkeypatch):
    fake_cupy.install(monkeypatch, gpu)
    a, b = (np.random.default_rng(n).integers(0, 9, (*batch, *dims)) for n, dims in enumerate([(4, 300), (300, 6)]))
    arrays = a.astype(operands), b.astype(operands)
    got = xv.compile(lambda a, b: jnp.matmul(a, b, preferred_element_type=result), *arrays)(*arrays)
    assert got.dtype == result and got.tolist() == (a @ b).astype(result).tolist()
    assert fake_cupy.state.library_calls == [f"gemm {expected}, sums in f32"]
    assert fake_libraries.state.math_mode == 0  # The handle is CuPy's own.


def test_a_large_solve_takes_three_library_calls_on_a_gpu(cupy):
    x = xv.compile(jnp.linalg.solve, A, A[0])(A, A[0])
    np.testing.assert_allclose(x, np.linalg.solve(A, A[0]), atol=1e-5)
    assert cupy.state.library_calls == ["getrf", "trsm", "trsm"] and cupy.state.launches < 10


def test_a_large_solve_takes_three_library_calls_on_the_host(monkeypatch):
    called = []

    def counting(find):
        def find_and_count(name, **options):
            return lambda *args, **kwargs: called.append(name) or find(name, **options)(*args, **kwargs)

        return find_and_count

    for name in ("get_blas_funcs", "get_lapack_funcs"):
        monkeypatch.setattr(scipy.linalg, name, counting(getattr(scipy.linalg, name)))
    x = xv.compile(jnp.linalg.solve, A, A[0], device="cpu")(A, A[0])
    np.testing.assert_allclose(x, np.linalg.solve(A, A[0]), atol=1e-5)
    assert called == ["getrf", "trsm", "trsm"]


@pytest.mark.parametrize(("batch", "suffix"), [((), ""), ((1,), ""), ((2, 3), "Batched")])
@pytest.mark.parametrize(("function", "routine"), [(jnp.linalg.cholesky, "potrf"), (jax.lax.linalg.lu, "getrf")])
def test_only_several_matrices_are_a_batch(function, routine, batch, suffix, cupy):
    a = np.broadcast_to(A[:5, :5] @ A[:5, :5].T / 4096, (*batch, 5, 5))
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6), xv.compile(function, a)(a), function(a))
    assert cupy.state.library_calls == [routine + suffix]


def test_a_missing_library_is_named(cupy, monkeypatch):
    def fail():
        raise ImportError("libcublas.so.12: cannot open shared object file")

    monkeypatch.setattr(cupy.cuda.device, "get_cublas_handle", fail)
    with pytest.raises(xv.Error, match=r"libcublas\.so\.12.*xlaviz doctor"):
        xv.compile(jnp.matmul, A, A)(A, A)
