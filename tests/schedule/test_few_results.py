"""Reductions with few results: when a row or column is split among SMs, and when its passes are fused."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaviz as xv
from benchmarks.few_results import argmax, rms_norm, softmax, sum_exp
from xlaviz.analysis.fusion import analyse
from xlaviz.errors import UnsupportedError
from xlaviz.program.choosing import choose
from xlaviz.program.trials import Trials
from xlaviz.schedule.device import DEVICES
from xlaviz.schedule.emit import tuned_schedules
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
        (argmax, (24_576, 4), "float16", 0, "a100", "columns columns"),
        (sum_exp, (7, 37_570), "float16", 1, "a100", "rows rows"),
        (rms_norm, (4112, 192), "float16", 0, "rtx4090", "columns columns stream"),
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


@pytest.mark.parametrize("seed", range(8))
def test_passes_are_fused_exactly_where_that_is_modelled_to_be_faster(seed, monkeypatch):
    rng, axis = np.random.default_rng(seed), seed % 2
    dims = (
        (int(rng.integers(1, 60)), int(rng.integers(20_000, 90_000))) if axis else (int(rng.integers(3000, 9000)), 64)
    )
    source = jax.jit(lambda x: softmax(jnp, x, axis)).lower(jax.ShapeDtypeStruct(dims, "float32"))
    chosen, forced = xv.compile(source, device="h100"), []
    for answer in (True, False):
        monkeypatch.setattr(Trials, "is_faster_fused", lambda *_, answer=answer: answer)
        forced.append(xv.compile(source, device="h100"))
    assert len(forced[0].kernels) == 1 < len(forced[1].kernels)
    assert chosen.report().modelled_seconds <= 1.02 * min(each.report().modelled_seconds for each in forced)
    said = "are fused" if len(chosen.kernels) == 1 else "are separate"
    assert all(f"The passes {said}" in kernel.why[-1] for kernel in chosen.kernels)


def test_passes_are_separate_if_no_emitter_can_write_them_together(monkeypatch):
    def refusing(computation, device, policy):
        if sum(instruction.opcode == "reduce" for instruction in computation.instructions) > 1:
            raise UnsupportedError("no emitter can write this fusion")
        return choose(computation, device, policy)

    monkeypatch.setattr("xlaviz.program.trials.choose", refusing)
    x = np.random.default_rng(0).normal(size=(4, 23_000)).astype("float32")
    compiled = xv.compile(jax.nn.softmax, x, device="t4")
    assert len(compiled.kernels) > 1
    np.testing.assert_allclose(compiled(x), softmax(np, x.astype("float64"), 1), rtol=1e-4)


def test_the_split_that_was_chosen_can_be_asked_for_and_autotuning_keeps_to_one_wave():
    first, _ = xv.compile(lambda x: x.sum(1), jax.ShapeDtypeStruct((2, 300_000), "float32"), device="t4").kernels
    splits = int(re.search(r"among (\d+) groups", str(first.why))[1])
    assert first.replace(splits=splits).schedule.steps == first.schedule.steps
    assert first.replace(lanes=64).launch.blocks == 2 * first.launch.blocks
    launches = [kernels[0].launch for kernels in tuned_schedules(analyse(first.fusion["calls"]), first.device, [])]
    assert max(launch.blocks * launch.threads for launch in launches) <= first.device.resident_threads


def test_kernels_that_were_timed_for_one_fusion_do_not_lend_their_names_to_another():
    rng = np.random.default_rng(0)
    rows = [rng.normal(size=(4, n)).astype("float32") for n in (20_000, 23_000)]
    compiled = xv.compile(lambda a, b: (jax.nn.softmax(a), jax.nn.softmax(b)), *rows, device="t4")
    for got, x in zip(compiled.simulate(*rows), rows, strict=True):
        np.testing.assert_allclose(got, softmax(np, x.astype("float64"), 1), rtol=1e-4)
    assert compiled.verify()
    assert [kernel.schedule.computation.name for kernel in compiled.kernels] == [
        kernel.fusion["calls"].name for kernel in compiled.kernels
    ]
    assert not any("only in names" in sentence for kernel in compiled.kernels for sentence in kernel.why)


@pytest.mark.parametrize(("cores", "is_fused"), [(2, True), (64, False)])
def test_a_cpu_splits_a_few_long_rows_if_most_of_its_cores_would_idle(cores, is_fused):
    device, x = replace(DEVICES["cpu"], cores=cores), jax.ShapeDtypeStruct((3, 2_000_000), "float32")
    assert (len(xv.compile(jax.nn.softmax, x, device=device).kernels) == 1) == is_fused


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
