"""The stream, tile and span emitters: right against numpy and proved."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaviz as xv
from benchmarks.executed import executed
from benchmarks.executed import kind as kind_of
from tests.random_hlo import assert_same, random_arguments, random_module
from tests.schedule.fusions import agrees, computation, flat, program, transpose, written_by
from tests.schedule.movements import Movements
from xlaviz.analysis.fusion import analyse
from xlaviz.check.report import estimate
from xlaviz.errors import ScheduleError
from xlaviz.hlo.reference import evaluate
from xlaviz.schedule.device import DEVICES
from xlaviz.schedule.emit import candidates, emit, tuned_schedules

SMALL_CARD = replace(DEVICES["h100"], cores=1, threads_per_core=256)
"""So small that arrays of a thousand elements are large."""


def sliced(dtype, rows, columns):
    return (
        f"p = {dtype}[{rows},{columns}] parameter(0);"
        f"s = {dtype}[{rows - 1},{columns - 3}] slice(p), slice={{[1:{rows}], [3:{columns}]}}"
    )


def stencil(dtype, n):
    inner, starts = f"{dtype}[{n - 2},{n - 2}]", {"a": (0, 1), "b": (2, 1), "c": (1, 0), "d": (1, 2)}
    cuts = (f"{v} = {inner} slice(p), slice={{[{i}:{i + n - 2}], [{j}:{j + n - 2}]}};" for v, (i, j) in starts.items())
    sums = f"x = {inner} subtract(a, b); y = {inner} subtract(c, d); z = {inner} multiply(x, y)"
    return f"p = {dtype}[{n},{n}] parameter(0); {''.join(cuts)} {sums}"


def joined(dtype, rows, *widths):
    parts = "".join(f"p{n} = {dtype}[{rows},{width}] parameter({n});" for n, width in enumerate(widths))
    names = ", ".join(f"p{n}" for n in range(len(widths)))
    return f"{parts} c = {dtype}[{rows},{sum(widths)}] concatenate({names}), dimensions={{1}}"


def biased(dtype, rows, columns):
    whole = f"{dtype}[{rows},{columns}]"
    return (
        f"p = {whole} parameter(0); b = {dtype}[{columns}] parameter(1);"
        f"w = {whole} broadcast(b), dimensions={{1}}; a = {whole} add(p, w)"
    )


def flipped(dtype, rows, columns):
    return f"p = {dtype}[{rows},{columns}] parameter(0); r = {dtype}[{rows},{columns}] reverse(p), dimensions={{1}}"


def added(dtype, size):
    return f"p = {dtype}[{size}] parameter(0); q = {dtype}[{size}] parameter(1); a = {dtype}[{size}] add(p, q)"


KINDS = {
    # The emitter, a small fusion and a large one.
    "odd length": ("stream", added("s8", 9001), added("s8", 70_000_003)),
    "bias": ("stream", biased("f16", 33, 256), biased("f16", 30001, 768)),
    "reverse": ("stream", flipped("s8", 30, 208), flipped("s8", 30000, 2080)),
    "bytes transposed": ("tile", transpose((240, 368), (1, 0), "s8"), transpose((9008, 7008), (1, 0), "s8")),
    "halves transposed": (
        "tile",
        transpose((3, 56, 120), (2, 0, 1), "f16"),
        transpose((90, 640, 504), (0, 2, 1), "f16"),
    ),
    "doubles transposed": ("tile", transpose((30, 62), (1, 0), "f64"), transpose((3000, 3002), (1, 0), "f64")),
    "odd bias": ("span", biased("f16", 41, 203), biased("f16", 100_001, 203)),
    "odd slice": ("span", sliced("s8", 21, 700), sliced("s8", 9001, 7000)),
    "stencil": ("span", stencil("f32", 301), stencil("f32", 5003)),
    "channels flipped": ("span", flipped("s8", 5001, 3), flipped("s8", 20_000_000, 3)),
    "narrow concatenate": ("span", joined("f16", 999, 5, 13, 1), joined("f16", 2_000_001, 5, 13, 1)),
    "to planes": ("span", transpose((2, 3000, 3), (0, 2, 1), "s8"), transpose((60, 307_200, 3), (0, 2, 1), "s8")),
    "small matrices": ("span", transpose((301, 9, 11), (0, 2, 1)), transpose((300_001, 9, 11), (0, 2, 1))),
    "odd transpose": ("span", transpose((301, 203), (1, 0)), transpose((5001, 4003), (1, 0))),
}


@pytest.mark.parametrize(("emitter", "body", "_"), KINDS.values(), ids=KINDS)
def test_each_kind_is_right_and_proved(emitter, body, _):
    compiled = written_by(emitter, body, SMALL_CARD)
    assert agrees(compiled)
    assert compiled.verify()


@pytest.mark.parametrize("device", ["h100", "t4"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_large_fusion_keeps_xlas_schedule_unless_ours_is_faster(kind, device):
    (tuned,), (xla,) = (program(KINDS[kind][2], device, policy).kernels for policy in ("tuned", "xla"))
    is_kept = (tuned.emitter, tuned.launch) == (xla.emitter, xla.launch)
    assert is_kept or tuned.report().modelled_seconds < xla.report().modelled_seconds
    assert "cost model" in tuned.why


@pytest.mark.parametrize("device", ["t4", "h100"])
@pytest.mark.parametrize("seed", range(6))
def test_the_candidates_that_are_not_modelled_would_gain_little(seed, device):
    rng = np.random.default_rng(seed)
    dims, dtype = (
        [int(rng.integers(*ends)) for ends in ((300, 900), (5, 300), (5, 300))],
        ("s8", "f16", "f32")[seed % 3],
    )
    (kernel,) = program(transpose(dims, ((0, 2, 1), (2, 0, 1))[seed % 2], dtype), device, "tuned").kernels
    others = candidates(analyse(kernel.schedule.computation), DEVICES[device])
    fastest = min(kernel.replace(other).report().modelled_seconds for (other,) in others if not other.knobs)
    assert kernel.report().modelled_seconds < 1.12 * fastest


@pytest.mark.parametrize("dims", [(1001, 1047), (523, 3001), (2049, 777)])
def test_the_small_sample_of_a_candidate_counts_its_whole_result(dims):
    (kernel,) = written_by("span", transpose(dims, (1, 0), "s8"), replace(DEVICES["t4"], cores=5)).kernels
    assert estimate(kernel.code.body).least_bytes == 2 * dims[0] * dims[1]


@pytest.mark.parametrize("device", ["t4", "v100", "h100"])
@pytest.mark.parametrize("dtype", ["f16", "s8"])
def test_a_span_leaves_room_for_several_blocks_on_an_sm(dtype, device):
    (kernel,) = written_by("span", transpose((8191, 8193), (1, 0), dtype), device).kernels
    assert kernel.report().residency.blocks >= 4


@pytest.mark.parametrize(
    "body",
    [
        "p = s8[60000,64,34] parameter(0); r = s8[60000,64,34] reverse(p), dimensions={1}",
        "p = s8[50000,19,164] parameter(0); t = s8[50000,164,19] transpose(p), dimensions={0,2,1}",
        sliced("f16", 9000, 4619),
    ],
)
def test_the_ptx_of_a_span_spends_little_on_counting(body):
    (kernel,) = written_by("span", body, "h100").kernels
    work = sum(times for instruction, times in executed(kernel, blocks=2).items() if kind_of(instruction) != "move")
    assert work <= 2.5 * kernel.report().bytes_moved


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::-1],
        lambda x: x[:, ::-1],
        lambda x: x.T,
        lambda x: jnp.roll(x, 31, 1),
        lambda x: jnp.pad(x[3:, 5:], ((0, 3), (0, 5))),
    ],
)
@pytest.mark.parametrize("strides", [(1, 1), (2, 1)])
def test_a_window_over_two_views_of_one_array(first_candidate, view, strides):
    def pooled(x):
        return jax.lax.reduce_window(x - view(x), 0, jax.lax.add, (2, 3), strides, "VALID")

    x = np.random.default_rng(0).integers(1000, size=(97, 97), dtype=np.int32)
    compiled = xv.compile(pooled, x, device=SMALL_CARD)
    assert np.array_equal(compiled.simulate(x), pooled(x))
    assert compiled.verify()


@pytest.mark.parametrize("seed", range(36))
def test_random_movements_agree_with_numpy(seed):
    case = Movements(seed, most=30000)
    compiled = program(";".join(case.lines), SMALL_CARD, "tuned")
    assert_same(flat(compiled(*case.arguments)), case.results)
    for kernel in compiled.kernels:
        schedules = tuned_schedules(analyse(kernel.schedule.computation), SMALL_CARD, [])
        for schedule in {schedule.emitter: schedule for (schedule,) in reversed([*schedules])}.values():
            assert_same(flat(compiled.replace(kernel.replace(schedule))(*case.arguments)), case.results)


@pytest.mark.parametrize("seed", range(8))
def test_random_modules_agree_with_the_reference(first_candidate, seed):
    module = xv.parse(text := random_module(seed, fused=True))
    arrays, card = random_arguments(module, seed), replace(SMALL_CARD, threads_per_core=1)
    assert_same(xv.compile(text, device=card)(*arrays), evaluate(module, *arrays))


@pytest.mark.parametrize("kind", ["odd length", "odd transpose"])
def test_every_candidate_is_right_and_the_last_is_xlas(first_candidate, kind):
    compiled = program(KINDS[kind][1], SMALL_CARD, "tuned")
    (kernel,) = compiled.kernels
    found = [schedule for (schedule,) in candidates(analyse(kernel.schedule.computation), SMALL_CARD)]
    assert found[0].launch == kernel.launch
    assert found[-1].emitter in ("loop", "transpose")
    assert len(found) > 3
    assert all(agrees(compiled, kernel.replace(schedule)) for schedule in found[1:])


@pytest.mark.parametrize(
    ("kind", "knobs"),
    [
        ("odd length", {"threads": 33, "vector_size": 3, "vectors": 5}),
        ("bytes transposed", {"threads": 96, "rows": 256, "columns": 128}),
        ("stencil", {"threads": 50, "shared_bytes": 1500}),
        ("odd transpose", {"threads": 1024, "shared_bytes": 100_000}),
    ],
)
def test_knobs_keep_the_result(kind, knobs):
    compiled = written_by(*KINDS[kind][:2], SMALL_CARD)
    assert agrees(compiled, compiled.kernels[0].replace(**knobs))


def test_a_value_that_is_read_in_two_ways_is_staged_for_each():
    body = "p = s32[91,91] parameter(0); t = s32[91,91] transpose(p), dimensions={1,0}; d = s32[91,91] subtract(p, t)"
    compiled, x = written_by("span", body, SMALL_CARD), np.arange(91 * 91, dtype=np.int32).reshape(91, 91)
    assert len(compiled.kernels[0].schedule.buffers) == 3
    assert np.array_equal(compiled(x), x - x.T)


def test_a_transpose_shares_its_kernel_with_the_shifts_that_follow(first_candidate):
    body = transpose((301, 203), (1, 0), "s32") + "; r = s32[203,301] reverse(a), dimensions={0}"
    compiled = program(body, SMALL_CARD, "tuned")
    (kernel,) = compiled.kernels
    assert agrees(compiled) and agrees(compiled, kernel.replace(emitter="span"))


def test_an_update_of_whole_rows_stays_in_place_and_moves_whole_vectors():
    compiled = program(
        "p = f16[9,64,32] parameter(0); u = f16[2,64,32] parameter(1); i = s32[] parameter(2); z = s32[] constant(0);"
        "d = f16[9,64,32] dynamic-update-slice(p, u, i, z, z)",
        SMALL_CARD,
        "tuned",
    )
    assert (compiled.kernels[0].emitter, compiled.kernels[0].report().wide_share) == ("dus", 1)
    assert agrees(compiled)


@pytest.mark.parametrize("body", [added("f32", 100_000), transpose((301, 203), (1, 0)), sliced("f16", 200, 1000)])
def test_small_arrays_keep_xlas_schedule(body):
    tuned, xla = (program(body, "h100", policy).kernels[0] for policy in ("tuned", "xla"))
    assert (tuned.emitter, tuned.launch) == (xla.emitter, xla.launch)


@pytest.mark.parametrize(
    ("emitter", "body", "reason"),
    [
        ("tile", transpose((301, 203), (1, 0)), "not whole vectors"),
        ("tile", transpose((4, 4000), (1, 0)), "mostly empty"),
        (
            "span",
            "p = f32[99,99] parameter(0); s = f32[99,1] slice(p), slice={[0:99], [3:4]}",
            "not read in contiguous runs",
        ),
    ],
)
def test_an_emitter_says_why_it_refuses(emitter, body, reason):
    with pytest.raises(ScheduleError, match=reason):
        emit(computation(body), DEVICES["t4"], emitter=emitter)


@pytest.mark.parametrize("kind", ["bias", "odd transpose"])
def test_a_thread_asks_for_all_its_vectors_before_it_stores_one(kind):
    ptx = written_by(KINDS[kind][0], KINDS[kind][2], "h100").kernels[0].ptx
    order = "".join(verb[0] for verb in re.findall(r"\b(ld(?=\.global\S*\.v4)|st(?=\.(?:global|shared)))", ptx))
    assert re.fullmatch("ll+s+", order)


@pytest.mark.parametrize("emitter", ["transpose", "tile", "span"])
def test_a_rough_estimate_is_not_misled_by_the_block_on_the_diagonal(emitter):
    """Only the tiles on the diagonal of x + x.T read the same elements twice."""
    x = jax.ShapeDtypeStruct((2656, 2656), "float16")
    kernel = xv.compile(lambda x: x + x.T, x, device="a100").kernels[0].replace(emitter=emitter)
    rough = estimate(kernel.code.body)
    assert rough.streams[0].distinct > 0.95 * 2 * x.size * 2
    assert rough.modelled_seconds == pytest.approx(kernel.report().modelled_seconds, rel=0.06)


def test_in_l2_every_suggested_emitter_is_timed():
    x = jax.ShapeDtypeStruct((4, 16, 32, 181), "float32")
    assert xv.compile(lambda x: x.transpose(0, 2, 3, 1), x, device="t4").kernels[0].emitter == "stream"
