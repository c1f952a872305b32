"""Transposes on the CPU, against numpy."""

import platform
import re
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

import xlaviz as xv
from tests.schedule.cpu_programs import numbered, transpose
from xlaviz.ir.accesses import trace


def kernel_of(*case, policy="xla"):
    (kernel,) = xv.compile(transpose(*case), device="cpu", policy=policy).kernels
    return kernel


def main_runs(kernel):
    """Return how many loads and stores the whole tile takes, with the widths of each."""
    first = [access for access in trace(kernel.code.body).accesses if access.place.step == 0]
    return [(len(access.runs), {run.width for run in access.runs}) for access in first]


@pytest.mark.parametrize("seed", range(20))
def test_random_permutations(seed):
    rng = np.random.default_rng(seed)
    rank, name = 2 + seed % 5, ("u8", "f16", "f32", "s64", "bf16", "c128", "pred")[seed % 7]
    dims = [max(1, round(20_000**share)) for share in rng.dirichlet([2] * rank)]
    permutation, x = rng.permutation(rank).tolist(), numbered(name, dims)
    program = xv.compile(transpose(name, dims, permutation), device="cpu", policy=("tuned", "xla")[seed % 3 == 0])
    assert program.backend == "cpu"
    assert program(x).tobytes() == x.transpose(permutation).tobytes()


def test_xla_tiles_the_two_contiguous_dimensions_8_by_8():
    kernel = kernel_of("f32", (16, 3, 24), (2, 1, 0))
    assert (kernel.emitter, kernel.launch.threads, kernel.vector_size) == ("cpu_transpose", 1, 64)
    assert main_runs(kernel) == [(8, {8}), (8, {8})]
    read = kernel.thread_to_input()
    first_tile = {read(*[0] * (len(read.variables) - 1), lane) for lane in range(64)}
    assert first_tile == {(i, 0, k) for i in range(8) for k in range(8)}


def test_xla_tiles_1_by_8_where_the_minor_dimension_stays():
    assert main_runs(kernel_of("f32", (5, 6, 16), (1, 0, 2))) == [(1, {8}), (1, {8})]


def test_xla_leaves_a_fused_transpose_to_the_loop_emitter():
    text = """ENTRY main { x = f32[40,50] parameter(0)
        n = f32[40,50] negate(x)
        ROOT t = f32[50,40] transpose(n), dimensions={1,0} }"""
    xla, tuned = (xv.compile(text, device="cpu", policy=policy) for policy in ("xla", "tuned"))
    assert [p.kernels[0].emitter for p in (xla, tuned)] == ["cpu_loop", "cpu_blocked"]
    assert "fused" in xla.kernels[0].why
    x = numbered("f32", (40, 50))
    assert np.array_equal(xla(x), -x.T) and np.array_equal(tuned(x), -x.T)


def test_remainders_are_peeled_and_proved():
    kernel = kernel_of("f32", (19, 21), (1, 0))
    assert [placed.loops[-1].extent for placed in kernel.schedule.actions] == [8 * 8, 8 * 3, 5 * 8, 5 * 3]
    assert kernel.verify()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_a_tile_is_transposed_in_registers():
    instructions = re.findall(r"^\t([a-z]\w+)", kernel_of("f32", (64, 64), (1, 0)).assembly, re.MULTILINE)
    assert any(re.search("perm|unpck|shuf", name) for name in instructions)
    assert not any(re.search("movss|insertps|extractps|pinsr|pextr|gather", name) for name in instructions)


@pytest.mark.parametrize(("name", "written"), [("u8", 64), ("u16", 32), ("f32", 16), ("f64", 8)])
def test_tuned_tiles_store_whole_cache_lines(name, written):
    assert main_runs(kernel_of(name, (256, 256), (1, 0), policy="tuned"))[1][1] == {written}


def test_tuned_tiles_take_a_short_minor_dimension_whole():
    assert main_runs(kernel_of("u8", (50, 60, 3), (2, 0, 1), policy="tuned")) == [(3, {64}), (3, {64})]


@pytest.mark.parametrize("policy", ["xla", "tuned"])
@pytest.mark.parametrize(("tile", "lanes"), [(1, 1), (4, 16), ((2, 8), 16)])
def test_tiles_can_be_replaced(policy, tile, lanes):
    program, x = xv.compile(transpose("f32", (37, 29), (1, 0)), device="cpu", policy=policy), numbered("f32", (37, 29))
    kernel = program.kernels[0].replace(tile=tile)
    assert kernel.vector_size == lanes
    assert np.array_equal(program.replace(kernel)(x), x.T)


@pytest.mark.parametrize("tile", [0, (8,), (8, 0), (8, 8, 8), "8", 100])
def test_bad_tiles_are_refused(tile):
    with pytest.raises(xv.Error, match="tile"):
        kernel_of("f32", (200, 200), (1, 0)).replace(tile=tile)


def test_emitters_stay_with_their_kind_of_device():
    kernel = kernel_of("f32", (64, 64), (1, 0))
    assert kernel.replace(device="h100").emitter == "transpose"
    with pytest.raises(xv.Error, match="CPU"):
        kernel.replace(device="h100", emitter="cpu_blocked")
    with pytest.raises(xv.Error, match="transpose emitter"):
        kernel.replace(emitter="transpose")


def test_a_large_transpose_follows_its_input():
    program, x = xv.compile(transpose("f64", (3, 700, 1003), (2, 0, 1)), device="cpu"), numbered("f64", (3, 700, 1003))
    assert "follow the input" in program.kernels[0].why
    assert np.array_equal(program(x), x.transpose(2, 0, 1))


def test_the_report_counts_cache_lines():
    kernel = kernel_of("f32", (64, 64), (1, 0))
    report, scalar = kernel.report(), kernel.replace(tile=1).report()
    assert [(cost.width, cost.requests, cost.per_request) for cost in report.accesses] == [(32, 512, 1)] * 2
    assert report.bytes_moved == scalar.bytes_moved == 2 * 64 * 64 * 4
    assert not re.search("warp|bank|sector", repr(report))
    assert "4 bytes at a time" in scalar.advice


def test_a_vector_across_two_lines_counts_both():
    load, _ = (cost for cost in kernel_of("f32", (16, 27), (1, 0), policy="tuned").report().accesses if cost.step == 0)
    starts = 4 * 27 * np.arange(16)
    assert load.cost == sum((starts + 63) // 64 - starts // 64 + 1)


ORDERS = [(2, 0, 3, 1), (3, 1, 2, 0), (1, 3, 0, 2)]
SCALAR_CODE = {
    "several orders": (lambda np_, x: [x.transpose(order) for order in ORDERS[:2]], [(5, 33, 3, 67)]),
    "a sum of orders": (lambda np_, x: sum(x.transpose(order).ravel() for order in ORDERS), [(5, 33, 3, 67)]),
    "a strided operand": (lambda np_, x, y: x.T + y[::3, ::5], [(127, 95), (285, 635)]),
    "a lookup": (lambda np_, x, table, keys: x.T + table[keys], [(127, 95), (120,), (95, 127)]),
    "an iota": (lambda np_, x: np_.triu(x.T), [(127, 95)]),
    "a remainder": (lambda np_, x, y: np_.fmod(x.T, y | 1), [(127, 95), (95, 127)]),
    "short rows": (
        lambda np_, x: sum(x.transpose(order).ravel() for order in ORDERS[:2]).reshape(-1, 15).max(axis=1),
        [(5, 33, 3, 67)],
    ),
}


@pytest.mark.parametrize("case", SCALAR_CODE)
def test_code_stays_small_where_elements_go_one_by_one(case):
    function, shapes = SCALAR_CODE[case]
    arrays = [numbered("s8", dims) for dims in shapes]
    program = xv.compile(partial(function, jnp), *arrays, device="cpu")
    assert max(kernel.llvm.count("\n") for kernel in program.kernels) < 7000
    np.testing.assert_equal(program(*arrays), function(np, *arrays))
