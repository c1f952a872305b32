"""Reductions with few results: when a row or column is split among SMs, and when its passes are fused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaviz as xv
from benchmarks.few_results import argmax, rms_norm, softmax, sum_exp
from xlaviz.schedule.device import DEVICES
from xlaviz.schedule.tuned.reductions.sizing import split_count


@pytest.mark.parametrize(
    ("function", "dims", "dtype", "axis", "device", "emitters"),
    [
        (softmax, (1, 76_000), "float32", 1, "a100", "rows rows rows rows loop"),
        (softmax, (4, 23_000), "float32", 1, "t4", "rows"),
        (softmax, (36, 31_001), "float32", 1, "t4", "rows"),
        (rms_norm, (1, 50_257), "float32", 1, "h100", "rows rows loop"),
        (rms_norm, (5120, 128), "float32", 0, "a100", "columns columns loop"),
        (sum_exp, (3, 58_240), "float16", 1, "a100", "rows rows"),
        (sum_exp, (7424, 256), "float32", 0, "h100", "columns columns"),
        (softmax, (64, 149), "float16", 1, "h100", "rows"),
        (argmax, (219_828, 4), "float16", 0, "t4", "columns columns"),
    ],
)
def test_it_is_right_and_no_slower_than_xlas_tree(function, dims, dtype, axis, device, emitters):
    x = np.random.default_rng(0).uniform(-4, -1, dims).astype(dtype)
    tuned, xla = (xv.compile(lambda x: function(jnp, x, axis), x, policy=p, device=device) for p in ("tuned", "xla"))
    assert " ".join(kernel.emitter for kernel in tuned.kernels) == emitters
    assert tuned.report().modelled_seconds < 1.05 * xla.report().modelled_seconds
    tolerance = 0 if function is argmax else 3e-3 if dtype == "float16" else 1e-4
    np.testing.assert_allclose(tuned.simulate(x), function(np, x.astype("float64"), axis), rtol=tolerance)
    assert tuned.verify()


def test_a_reduction_in_l2_is_not_judged_by_a_copys_slower_stores():
    x = jax.ShapeDtypeStruct((191, 79_425), "float32")
    tuned, xla = (xv.compile(lambda x: x.sum(1), x, policy=p, device="rtx4090").report() for p in ("tuned", "xla"))
    assert tuned.modelled_seconds < xla.modelled_seconds


@pytest.mark.parametrize("name", ["t4", "h100"])
def test_splits_reach_every_sm_and_give_each_thread_a_load(name):
    device, rng = DEVICES[name], np.random.default_rng(0)
    for blocks, loads in rng.integers((1, 1), (20, 400), (200, 2)).tolist():
        most = 4 * device.cores // blocks
        splits = split_count(device, blocks, loads, most)
        assert min(loads, device.cores // blocks) <= splits <= min(loads, most)
