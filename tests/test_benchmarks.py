"""The benchmark scripts run on the project's own workloads, and the random workloads give XLA's results."""

import math
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import xlaviz as xv
from benchmarks import drawn
from benchmarks.workloads import JaxWorkload

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("command", "row"),
    [
        ("modelled --only ^softmax$", "| softmax | rows |"),
        ("executed --only ^softmax$ --blocks 1", "| softmax | rows |"),
        ("compile --only ^row_sum$", "| xlaviz, tuned policy |"),
        ("against . --only ^row_sum$ --rounds 1", "| verify |"),
    ],
)
def test_a_script_needs_no_file_from_outside(command, row):
    script, *words = command.split()
    said = subprocess.check_output([sys.executable, "-m", f"benchmarks.{script}", *words], cwd=ROOT, text=True)
    assert row in said


@pytest.mark.parametrize("kind", drawn.KINDS)
def test_drawn_workloads_agree_with_xla(kind, monkeypatch):
    """Small whole numbers keep long sums exact in any order."""
    monkeypatch.setattr(drawn, "BYTES", 2e5)
    candidates = (JaxWorkload(kind, *drawn.KINDS[kind](drawn.Draws(seed))) for seed in range(5))
    workload = min(candidates, key=lambda candidate: math.prod(candidate.specs[0][0]))
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-2, 3, shape, np.int8).astype(dtype) for shape, dtype in workload.specs]
    with workload.precision:
        results = xv.compile(workload.in_jax, *arrays)(*arrays), jax.jit(workload.in_jax)(*arrays)
    for ours, theirs in zip(*map(jax.tree.leaves, results), strict=True):
        tolerance = {2: 1e-2}.get(ours.dtype.itemsize, 1e-3) * (ours.dtype.kind == "f")
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * 1e-3)
