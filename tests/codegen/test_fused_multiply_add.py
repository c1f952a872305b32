"""A sum of products rounds each product and sum once, and elementwise operations round each on its own."""

import jax
import numpy as np
import pytest

import xlaviz as xv

SUMS = {
    "fold": (5, "xla", "h100"),
    "row": (512, "xla", "h100"),
    "tuned": (4096, "tuned", "h100"),
    "short rows": (6, "tuned", "t4"),
    "cpu": (4096, "tuned", "cpu"),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SUMS)
def test_a_sum_of_products_keeps_what_rounding_a_product_would_lose(name, dtype):
    """Each row has -1 and (1 + e) * (1 - e), which rounds to 1. Only a fused sum of the two finds -e * e."""
    width, policy, device = SUMS[name]
    e = np.finfo(dtype).eps
    x, y = np.zeros((2, width - 1, width), dtype)
    x[:, 0], y[:, 0] = -1, 1
    rows = np.arange(width - 1)
    x[rows, rows + 1], y[rows, rows + 1] = 1 + e, 1 - e
    x, y = x[:1100], y[:1100]
    with jax.enable_x64(True):
        program = xv.compile(lambda x, y: (x * y).sum(1), x, y, policy=policy, device=device)
    assert set(program(x, y).tolist()) - {0} == {-e * e}
    assert all(kernel.verify() for kernel in program.kernels)
    assert device == "cpu" or "fma.rn" in program.kernels[0].ptx


def test_a_convolution_is_fused():
    x, w = np.ones((1, 1, 64), "float32"), np.ones((1, 1, 3), "float32")
    (kernel,) = xv.compile(lambda x, w: jax.lax.conv(x, w, (1,), "VALID"), x, w, device="h100").kernels
    assert "fma.rn.f32" in kernel.ptx and "mul.rn.f32" not in kernel.ptx


def test_elementwise_operations_stay_apart():
    e = np.finfo("float32").eps
    x, y, z = (np.full(8, value, "float32") for value in (1 + e, 1 - e, -1))
    program = xv.compile(lambda x, y, z: x * y + z, x, y, z, device="h100")
    assert not program(x, y, z).any() and "fma" not in program.kernels[0].ptx
