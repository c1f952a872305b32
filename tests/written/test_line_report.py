"""The report by line, against counts made in numpy."""

import jax
import numpy as np
import pytest

import xlaviz as xv
from tests.written.kernels import block_sum, counting, line_of, numbers, transpose
from xlaviz import cuda, float32


@pytest.mark.parametrize("seed", range(3))
def test_addresses_and_loops_that_depend_on_data_are_recorded(seed):
    kernel = counting()
    keys, _, counts = arguments = counting(seed).examples
    report = kernel.report(*arguments)
    warps = [keys[block * 48 :][:48][first:][:32] for block in range(2) for first in (0, 32)]
    requests = [live for warp in warps for n in range(3) if len(live := (warp >> 4 * n)[warp >> 4 * n > 0])]
    line = report.line(line_of(kernel, "atomic"))
    assert line.worst_sectors == report.worst_sectors == max(len(set(keys // 8)) for keys in requests)
    assert line.collisions == max(np.bincount(keys % 8).max() for keys in requests)
    assert line.runs == len(requests)
    assert line.active_lanes == pytest.approx(sum(map(len, requests)) / (3 * 96))
    (load,) = (cost for cost in line.accesses if cost.buffer.name == "table")
    assert load.cost == sum(len(set(keys // 8)) for keys in requests)
    assert report.exact and "recorded" in report.method and not counts.any()


def test_a_conflict_is_charged_to_its_line():
    kernel = transpose()
    report = kernel.report()
    write, read = (report.line(line_of(kernel, text)) for text in ("= a[", "= tile[x"))
    assert (write.bank_passes, read.bank_passes, report.worst_sectors) == (1, 32, 4)
    assert [[finding.kind for finding in line.findings] for line in (write, read)] == [[], ["bank conflict"]]
    assert f"Line {read.line.number}: a warp's read of tile takes up to 32 passes" in repr(report)


def test_divergence_is_the_share_of_active_lanes():
    kernel = block_sum()
    line = kernel.report().line(line_of(kernel, "+="))
    active = [(np.arange(64) % (2 << n) == 0).reshape(2, 32).sum(axis=1) for n in range(6)]
    assert line.active_lanes == pytest.approx(np.sum(active) / (32 * np.count_nonzero(active)))
    assert [finding.kind for finding in line.findings] == ["divergence"]


def halved(x, y, scale):
    i = cuda.grid(1)
    y[i] = x[i] * float32(0.5)
    y[i] += x[i] * 0.25
    y[i] += x[i] * scale


@pytest.mark.parametrize(
    ("dtype", "scale", "expected"),
    [
        (np.float32, 2.0, ["Write float32(0.25)", "the parameter scale"]),
        (np.float32, np.float32(2), ["Write float32(0.25)"]),
        (np.float64, 2.0, []),
    ],
)
def test_float64_is_named_only_where_the_data_is_narrower(dtype, scale, expected):
    findings = xv.kernel(halved, *[numbers(32, dtype=dtype) for _ in "xy"], scale, grid=1, block=32).report().findings
    assert len(findings) == len(expected) and all(map(str.__contains__, findings, expected))


def test_a_double_literal_in_c():
    source = "__global__ void f(float *x) {\n x[0] = x[1] * 0.1f;\n x[2] = x[3] * 0.1;\n}"
    (finding,) = xv.kernel(source, numbers(4), grid=1, block=1).report().findings
    assert finding.startswith("Line 3:") and "Write 0.1f" in finding


def test_shapes_alone_are_enough():
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in counting().examples]
    assert counting().report(*shapes).method.endswith("on zeros")
