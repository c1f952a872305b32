"""Whole kernels, from their PTX: what the simulator cannot see of the target file and of LLVM."""

from dataclasses import replace

import numpy as np
import pytest

import xlaviz as xv
from tests.random_hlo import assert_same, random_arguments, random_module
from tests.schedule import reductions
from tests.schedule.fusions import agrees, program, transpose, written_by
from tests.schedule.test_emitters import CASES
from tests.schedule.test_tuned_movement import KINDS
from xlaviz.hlo.reference import evaluate
from xlaviz.hlo.shape import Shape
from xlaviz.ir.body import Buffer, Launch, element
from xlaviz.schedule.steps import Move, Schedule, Shuffle, outputs


@pytest.mark.parametrize("case", CASES)
def test_each_of_xlas_emitters(card, case):
    compiled = program(CASES[case], "auto")
    assert (compiled.backend, compiled.kernels[-1].emitter) == ("cuda", case.split(",")[0])
    assert agrees(compiled)


@pytest.mark.parametrize(("emitter", "body", "_"), KINDS.values(), ids=KINDS)
def test_each_tuned_movement(card, emitter, body, _):
    assert agrees(written_by(emitter, body, card))


@pytest.mark.parametrize(
    ("emitter", "kind", "dims", "axes", "dtype"),
    [
        ("rows", reductions.largest, (61, 1001), [1], "s8"),
        ("rows", reductions.argmax, (9, 2, 901), [0, 2], "f16"),
        ("rows", reductions.three_passes, (2, 15001), [1], "f32"),
        ("columns", reductions.side_output, (2, 603, 33), [1], "s16"),
        ("columns", reductions.two_passes, (70, 35), [0], "f64"),
        ("slabs", reductions.largest, (1001, 43), [1], "s8"),
        ("slabs", reductions.three_passes, (23, 130, 10), [1], "f32"),
    ],
)
def test_each_tuned_reduction(card, first_candidate, emitter, kind, dims, axes, dtype):
    case = reductions.written(kind, dims, axes, dtype)
    compiled = xv.compile(case.text, device=card)
    assert compiled.kernels[0].emitter == emitter
    assert all(map(np.array_equal, compiled(*case.arguments), case.results))


@pytest.mark.parametrize("seed", range(100, 106))
def test_any_arrangement_of_a_reductions_threads(card, seed):
    case, compiled = reductions.with_random_knobs(seed, card, most=3000)
    assert all(map(np.array_equal, compiled(*case.arguments), case.results))


@pytest.mark.parametrize(("dtype", "threads"), [("s8", 8), ("f16", 40), ("f64", 72), ("c128", 40)])
def test_a_short_last_warp_shuffles_values_of_any_width(card, dtype, threads):
    """Each thread fetches from the next in its group of 8, which no emitter's shuffles do."""
    whole = f"{dtype}[{threads // 8},8]"
    compiled = program(
        f"p = {whole} parameter(0); a = {dtype}[{threads // 8},7] slice(p), slice={{[0:{threads // 8}], [1:8]}};"
        f"b = {dtype}[{threads // 8},1] slice(p), slice={{[0:{threads // 8}], [0:1]}};"
        f"c = {whole} concatenate(a, b), dimensions={{1}}",
        card,
    )
    (kernel,), launch = compiled.kernels, Launch(threads, (1, 1, 1))
    fused, t = kernel.schedule.computation, launch.thread
    own = Buffer("own", "local", Shape(fused.root.dtype))[()]
    steps = (
        Move(own, element(fused.parameters[0], (t // 8, t % 8))),
        Shuffle(own, (t % 32 // 8 * 8 + (t + 1) % 8).expr, combine=False),
        Move(outputs(fused)[0][t // 8, t % 8], own),
    )
    assert agrees(compiled, kernel.replace(Schedule(fused, card, launch, steps)))


def test_a_grid_past_the_limit_continues_along_y(card):
    compiled = program(CASES["transpose, packed"], replace(card, grid_limit=2))
    assert compiled.kernels[0].launch.grid[1] > 1
    assert agrees(compiled)


def test_dynamic_shared_memory(card):
    compiled = program(transpose((70, 50), (1, 0)), card)
    kernel = compiled.kernels[0].replace(shared_shape=(32, 400))
    assert kernel.code.dynamic_shared
    assert agrees(compiled, kernel)


@pytest.mark.parametrize("seed", range(100, 120))
def test_a_random_module_agrees_with_the_reference(card, first_candidate, seed):
    module = xv.parse(random_module(seed))
    arrays, policy = random_arguments(module, seed), ("xla", "tuned")[seed % 2]
    assert_same(xv.compile(module, device=card, policy=policy)(*arrays), evaluate(module, *arrays))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64", "complex64"])
def test_colliding_updates_are_atomic(card, dtype):
    at, x = np.arange(40, dtype=np.int32) % 3, np.arange(5).astype(dtype)
    got = xv.compile(lambda x, at: (x.at[at].add(2), x.at[at].multiply(-1)), x, at, device=card)(x, at)
    assert [part.tolist() for part in got] == [[28, 27, 28, 3, 4], [0, -1, -2, 3, 4]]
