"""The rows, columns and slabs emitters: right against numpy and proved."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaviz as xv
from tests.random_hlo import assert_same, random_arguments, random_module
from tests.schedule import reductions as r
from tests.schedule.fusions import agrees, program, reduce
from xlaviz.analysis.fusion import analyse
from xlaviz.check.proofs import verify
from xlaviz.errors import ScheduleError
from xlaviz.hlo.reference import evaluate
from xlaviz.schedule.emit import candidates

T4, H100, MI300 = r.SMALL


def emitters(compiled):
    return " ".join(kernel.emitter for kernel in compiled.kernels)


def check(case, compiled):
    for got, want in zip(compiled(*case.arguments), case.results, strict=True):
        np.testing.assert_array_equal(got, want)
    assert compiled.verify().status == "proved"


@pytest.mark.parametrize(
    ("kind", "dims", "axes", "dtype", "device", "kernels", "says"),
    [
        (r.total, (1031, 16), [1], "f32", T4, "rows", "Each group of threads takes 2 rows"),
        (r.largest, (301, 1001), [1], "s8", T4, "rows", "ends use scalar loads"),
        (r.moments, (3, 70001), [1], "f32", H100, "rows rows", "leave SMs idle"),
        (r.argmax, (9, 2, 9001), [0, 2], "f32", MI300, "rows rows", "leave SMs idle"),
        (r.three_passes, (5, 1001), [1], "f32", MI300, "rows", "in registers"),
        (r.three_passes, (3, 40001), [1], "f32", H100, "rows", "bytes of shared memory"),
        (r.two_passes, (4, 40001), [1], "f32", T4, "rows", "reads its input again"),
        (r.flagged, (20001, 3), [0], "f32", T4, "columns columns", "4 of them make 3 vectors"),
        (r.side_output, (3, 2003, 33), [1], "s16", H100, "columns columns", "8 of them make 33 vectors"),
        (r.moments, (40, 130, 49), [0, 2], "f32", T4, "columns columns", "B is reduced first"),
        (r.three_passes, (2, 300, 96), [1], "f32", H100, "columns", "in registers"),
        (r.three_passes, (2, 300, 96), [1], "s16", H100, "columns", "in registers"),
        (r.two_passes, (70, 35), [0], "f64", MI300, "columns", "in registers"),
        (r.total, (2051, 3), [1], "f32", H100, "slabs", "to shared memory, in aligned vectors"),
        (r.largest, (1001, 43), [1], "s8", T4, "slabs", "to shared memory, in aligned vectors"),
        (r.argmax, (1001, 8), [1], "f32", MI300, "slabs", "12 elements apart"),
        (r.three_passes, (53, 130, 10), [1], "f32", H100, "slabs", "to shared memory, in aligned vectors"),
    ],
)
def test_each_way_of_working_is_right_and_proved(first_candidate, kind, dims, axes, dtype, device, kernels, says):
    case = r.written(kind, dims, axes, dtype)
    compiled = xv.compile(case.text, device=device)
    assert emitters(compiled) == kernels
    assert says in " ".join(compiled.kernels[0].schedule.why)
    check(case, compiled)


@pytest.mark.parametrize("seed", range(18))
def test_random_shapes_and_types_are_right_and_proved(first_candidate, seed):
    case = r.random_case(seed, most=30_000)
    check(case, xv.compile(case.text, device=r.SMALL[seed % 3]))


@pytest.mark.parametrize("seed", range(18))
def test_any_arrangement_of_threads_is_right_and_proved(seed):
    check(*r.with_random_knobs(seed, r.SMALL[seed % 3]))


@pytest.mark.parametrize("seed", range(10))
def test_reduces_among_other_operations_agree_with_the_reference(first_candidate, seed):
    operations = ("normalise", "normalise", "reduce", "argmax", "binary", "convert", "reshape", "transpose", "pad")
    module = xv.parse(random_module(seed, steps=4, operations=operations))
    arguments = random_arguments(module, seed)
    assert_same(xv.compile(module, device=r.SMALL[seed % 3])(*arguments), evaluate(module, *arguments))


def normalised(*axes):
    def function(x):
        centred = x - x.mean(axes, keepdims=True)
        return centred / jnp.sqrt((centred * centred).mean(axes, keepdims=True) + 1e-5)

    return function


@pytest.mark.parametrize(
    ("function", "dims"),
    [
        (jax.nn.softmax, (7, 1001)),
        (lambda x: jax.nn.log_softmax(x, 0), (50, 24)),
        (lambda x: jax.nn.logsumexp(x, 1), (70, 10)),
        (normalised(1, 2), (3, 5, 7, 16)),
        (normalised(0, 2, 3), (6, 5, 7, 9)),
    ],
)
def test_softmax_and_normalisation_are_one_kernel(function, dims, execute):
    x = np.random.default_rng(0).normal(size=dims).astype(np.float32)
    assert len(xv.compile(function, x).kernels) == 1
    np.testing.assert_allclose(execute(function, x), jax.jit(function)(x), rtol=1e-5, atol=1e-6)


def test_a_few_rows_too_long_for_the_chip_take_several_kernels_that_fill_the_card():
    compiled = xv.compile(jax.nn.softmax, jax.ShapeDtypeStruct((4, 2_000_000), "float32"), device="h100")
    assert sum(kernel.launch.blocks >= 132 for kernel in compiled.kernels) == 3


@pytest.mark.parametrize(
    ("function", "dims", "dtype", "device"),
    [
        (lambda x: x.sum(1), (9_000_001, 5), "float32", "t4"),
        (lambda x: x.max(1), (900_001, 51), "float16", "h100"),
        (lambda x: x.max(1), (100_000, 2001), "int8", "h100"),
        (lambda x: x.sum(1), (5, 7_000_003), "float32", "t4"),
        (lambda x: x.sum(0), (3_000_001, 7), "float32", "h100"),
        (lambda x: x.sum(1), (40_000, 90, 6), "float32", "t4"),
        (lambda x: x.argmax(1), (2_000_000, 21), "float32", "h100"),
        (jax.nn.softmax, (1000, 40_001), "float32", "h100"),
        (normalised(1), (300, 900, 64), "float32", "t4"),
    ],
)
def test_large_arrays_fill_the_card_without_spills_or_atomics(function, dims, dtype, device):
    compiled = xv.compile(function, jax.ShapeDtypeStruct(dims, dtype), device=device)
    assert compiled.report().dram_bytes <= 1.05 * compiled.report().least_bytes
    assert compiled.kernels[0].launch.blocks >= compiled.device.cores
    assert not any(re.search(r"\.local|\batom\.|\bred\.", kernel.ptx) for kernel in compiled.kernels)


@pytest.mark.parametrize(
    ("body", "knobs"),
    [
        (reduce((5, 301), [1]), {"emitter": "rows", "lanes": 2, "vector_size": 8}),
        (reduce((301, 5), [0], layout="{0,1}"), {"emitter": "rows", "lanes": 128}),
        (reduce((70, 12), [0]), {"emitter": "columns", "width": 2, "height": 64}),
        (reduce((9, 70, 3), [1], "s8"), {"emitter": "slabs", "tile": 5, "parts": 4}),
    ],
)
def test_knobs_change_the_kernel_and_not_its_result(body, knobs):
    compiled = program(body)
    kernel = compiled.kernels[0].replace(**knobs)
    assert kernel.emitter == knobs["emitter"]
    assert kernel.verify()
    assert agrees(compiled, kernel)


@pytest.mark.parametrize(
    ("knobs", "reason"),
    [
        ({"emitter": "rows", "lanes": 48}, "not a power of two"),
        ({"emitter": "columns"}, "no batch"),
        ({"emitter": "slabs", "tile": 64}, "shared memory"),
    ],
)
def test_what_an_emitter_cannot_write_is_refused_with_the_reason(knobs, reason):
    with pytest.raises(ScheduleError, match=reason):
        program(reduce((64, 2000), [1])).kernels[0].replace(**knobs)


def test_every_candidate_is_proved():
    for axis in (0, 1):
        fusion = xv.compile(r.written(r.moments, (130, 600), [axis]).text, device=T4).kernels[0].fusion
        *tuned, _ = candidates(analyse(fusion["calls"]), T4)
        assert len(tuned) >= 3
        assert all(verify(*schedules) for schedules in tuned)


@pytest.mark.parametrize(("dtype", "width", "height"), [("f32", 1, 512), ("f16", 2, 256), ("f16", 32, 8)])
def test_columns_combine_with_two_barriers_at_most_and_no_bank_conflicts(dtype, width, height):
    (kernel, *_) = xv.compile(r.written(r.total, (4096, 256), [0], dtype).text, device=H100).kernels
    vector_size = 4 if dtype == "f32" else 8
    report = kernel.replace(emitter="columns", width=width, height=height, vector_size=vector_size, splits=1).report()
    assert report.barriers <= 2 and report.bank_passes == 1


def test_threads_that_share_an_element_all_read_it_on_the_host():
    body = "p = s8[130] parameter(0); b = s8[130,40] broadcast(p), dimensions={0}; c = s8[] constant(-128);"
    assert agrees(program(body + "r = s8[130] reduce(b, c), dimensions={1}, to_apply=max_s8", T4, "tuned"))


@pytest.mark.parametrize(
    ("function", "dims", "dtype"),
    [
        (jax.nn.softmax, (65536, 768), "float16"),
        (jax.nn.softmax, (16384, 4096), "bfloat16"),
        (lambda x: jax.nn.softmax(x, 1), (512, 784, 96), "float16"),
        (lambda x: x.argmax(1), (16384, 4096), "float32"),
        (lambda x: x.argmax(1), (2_000_000, 16), "float32"),
    ],
)
def test_threads_spend_little_on_combining(function, dims, dtype):
    compiled = xv.compile(function, jax.ShapeDtypeStruct(dims, dtype), device="h100")
    assert compiled.report().instructions_per_byte <= 5


@pytest.mark.parametrize("device", ["t4", "v100", "a6000", "h100"])
@pytest.mark.parametrize("dims", [(20_000_000, 3), (16384, 4096), (2_000_000, 33), (300_000, 200)])
def test_split_columns_run_in_one_wave_even_with_64_registers_a_thread(dims, device, first_candidate):
    kernel = xv.compile(lambda x: x.sum(0), jax.ShapeDtypeStruct(dims, "float32"), device=device).kernels[0]
    per_sm = 65536 // (64 * 32 * -(-kernel.launch.threads // 32))
    assert 0.7 < kernel.launch.blocks / (per_sm * kernel.device.cores) <= 1
