"""The CUDA C of an emitted kernel is read back, and gives JAX's results."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import xlaviz as xv

RNG = np.random.default_rng(0)


def normal(dtype, *shape):
    return (4 * RNG.standard_normal(shape)).astype(dtype)


CASES = {
    "half transpose": (lambda a: (a * a).T, normal(np.float16, 64, 128)),
    "bfloat16 vectors": (lambda a: a + a, normal(ml_dtypes.bfloat16, 4096)),
    "row sums": (lambda a: a.sum(1), normal(np.int32, 16, 300)),
    "complex": (lambda a: a / (a + 1j), normal(np.complex64, 64)),
    "byte scatter": (lambda a, i, u: a.at[i].mul(u), normal(np.int8, 12), np.int32([1, 5, 1]), normal(np.int8, 3)),
}


@pytest.mark.parametrize("name", CASES)
def test_an_emitted_kernels_cuda_is_read_back(name):
    function, *inputs = CASES[name]
    (emitted,) = xv.compile(jax.jit(function), *inputs, device="h100").kernels
    body, expected = emitted.code.body, np.asarray(function(*map(jnp.asarray, inputs)))
    by_kind = {(array.dtype, array.size): array for array in inputs}
    arguments = [by_kind[buffer.shape.dtype.numpy, buffer.shape.size] for buffer in body.buffers_in("input")]
    arguments.append(inputs[0].copy() if body.aliases else np.zeros_like(expected))
    xv.kernel(emitted.cuda, *arguments, grid=body.launch.grid, block=body.launch.threads, device="h100")(*arguments)
    np.testing.assert_allclose(arguments[-1].astype(complex), expected.astype(complex), 1e-5)
