"""Each fix is applied to the text as its author would, and the result is run against numpy."""

import numpy as np
import pytest

import xlaviz as xv
from tests.written.kernels import REVERSE, TRANSPOSE, line_of, numbers, overrun, racing, transpose
from xlaviz import cuda, float32


def applied(text, fix):
    lines = dict(enumerate(text.split("\n"), 1))
    for sign, number, line in fix.changes:
        last = number or last  # noqa: F821
        assert sign == "+" or lines[last] == line
        lines[last] = {"-": "", " ": line, "+": f"{lines[last]}\n{line}"}[sign]
    return "\n".join(lines.values())


def test_a_tile_is_padded():
    (fix,) = transpose().report().fixes
    assert fix.is_proved and fix.changes[1][2].strip() == "tile = cuda.shared.array((32, 33), float32)"
    a, out = numbers(64, 96, seed=1), np.zeros((96, 64), np.float32)
    fix.kernel.simulate(a, out)
    assert (out == a.T).all() and fix.kernel.report().bank_passes == 1 and not fix.kernel.report().fixes


def test_a_flat_tile_is_swizzled_and_nothing_else_is_touched():
    (fix,) = transpose(TRANSPOSE, name="transpose").report().fixes
    assert fix.is_proved and "XOR" in fix.words and [n for _, n, _ in fix.changes if n] == [8, 11]
    fixed = transpose(applied(TRANSPOSE, fix), name="transpose")
    a, out = numbers(64, 96, seed=1), np.zeros((96, 64), np.float32)
    fixed.simulate(a, out)
    assert (out == a.T).all() and fixed.report().bank_passes == 1


def last_column(a, out):
    tile = cuda.shared.array((32, 32), float32)
    t = cuda.threadIdx.x
    for j in range(32):
        tile[j, t] = a[j, t]
    cuda.syncthreads()
    out[t] = tile[t, -1]


def by_shape(a, out):
    tile = cuda.shared.array((32, 32), float32)
    t = cuda.threadIdx.x
    for j in range(32):
        tile[j, t] = a[j, t]
    cuda.syncthreads()
    out[t] = tile[t, 31] + float32(tile.shape[1] - 32)


@pytest.mark.parametrize("function", [last_column, by_shape])
def test_no_fix_changes_the_results(function):
    a, out = numbers(32, 32), np.zeros(32, np.float32)
    report = xv.kernel(function, a, out, grid=1, block=32).report()
    assert report.bank_passes == 32 and not any("Pad" in fix.words for fix in report.fixes)
    for fix in report.fixes:
        fix.kernel.simulate(a, out)
        assert (out == a[:, 31]).all()


@pytest.mark.parametrize("language", ["Python", "C"])
def test_two_missing_barriers_are_found(language):
    kernel = racing(REVERSE) if language == "C" else racing()
    a = numbers(3, 64)
    with pytest.raises(xv.Error, match="Barriers after lines") as caught:
        kernel.simulate(a.copy())
    fix, reversed_rows = caught.value.fix, a[:, ::-1].copy()
    assert fix.is_proved and len(fix.edits) == 2 and repr(fix) in repr(kernel.verify())
    (racing(applied(REVERSE, fix)) if language == "C" else fix.kernel).simulate(a)
    assert (a == reversed_rows).all()


@pytest.mark.parametrize(
    ("statement", "grid", "cause"),
    [
        ("a[0] += 1", 1, "Use an atomic"),
        ("a[threadIdx.x] = blockIdx.x", 2, "No barrier orders two blocks"),
        ("a[threadIdx.x] = a[threadIdx.x + 1]", 1, "Read into a variable"),
    ],
)
def test_a_race_that_no_barrier_mends_gets_its_cause(statement, grid, cause):
    verdict = xv.kernel(f"__global__ void f(float *a) {{\n{statement};\n}}", numbers(40), grid=grid, block=32).verify()
    assert verdict.fix is None and cause in repr(verdict)


def test_a_fault_quotes_its_line_and_keeps_the_arguments_as_they_were():
    kernel = overrun()
    with pytest.raises(xv.Error, match=rf"{line_of(kernel, 'b[i]')} +b\[i\] = .*\n.*test the index") as caught:
        kernel.simulate(*kernel.examples)
    assert not caught.value.kernel.examples[1].any()
