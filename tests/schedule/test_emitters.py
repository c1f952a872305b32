"""Each emitter, on the simulator and on ragged shapes, against the numpy reference."""

from dataclasses import replace

import pytest

from tests.schedule.fusions import agrees, computation, program, reduce, transpose
from xlaviz.errors import UnsupportedError
from xlaviz.schedule.device import DEVICES
from xlaviz.schedule.emit import emit

ARGMAX = (
    "p = f32{0} parameter(0); i = s32{0} iota(), iota_dimension={1}; c = f32[] constant(-inf); z = s32[] constant(0);"
    "r = (f32{2}, s32{2}) reduce(p, i, c, z), dimensions={{{1}}}, to_apply=argmax"
)
STARTS = "p = f32[9,14] parameter(0); i = s32[] parameter(1); j = s32[] parameter(2);"
SCATTER = "to_apply=add_f32, update_window_dims={%s}, inserted_window_dims={%s}, scatter_dims_to_operand_dims={%s}"

CASES = {
    "loop": "p = f32[7,19] parameter(0); n = f32[7,19]{0,1} negate(p); e = f32[0,19] slice(p), slice={[0:0],[0:19]};"
    "s = f32[3,19] slice(p), slice={[1:4],[0:19]}; t = (f32[0,19], f32[3,19], f32[7,19]{0,1}) tuple(e, s, n)",
    "loop, empty input": reduce((5, 0), (1,)),
    "row, one warp": reduce((11, 77), (1,)),
    "row, several warps and a batch": reduce((3, 5, 1302), (0, 2)),
    "row, not race-free": reduce((9, 2, 17001), (0, 2), "s32"),
    "row, layouts": reduce((45, 3, 4), (0,), layout="{0,1,2}"),
    "row, variadic with an epilogue": ARGMAX.format([3, 1100], 1, [3])
    + "; g = s32[3] get-tuple-element(r), index=1; n = s32[3] negate(g)",
    "row, groups and a side output": reduce((6, 70), (1,))
    + "; q = f32[6,70] parameter(1); m = f32[6] reduce(q, c), dimensions={1}, to_apply=max_f32; n = f32[6] negate(m);"
    "b = f32[2,3] bitcast(n); u = f32[420] parameter(2); s = f32[420] abs(u);"
    "t = (f32[6], f32[2,3], f32[420]) tuple(r, b, s)",
    "multirow": reduce((2, 37, 8), (0, 2)),
    "multirow, vectors": reduce((17001, 16), (1,), "s8", "max"),
    "column": reduce((2, 131, 134), (1,)),
    "column, not race-free": reduce((4100, 3), (0,)),
    "column, variadic": ARGMAX.format([70, 37], 0, [37]),
    "small_column": reduce((3, 133, 16), (1,)),
    "small_column, two columns": reduce((301, 2), (0,)),
    "transpose": transpose((35, 3, 70), (2, 1, 0)),
    "transpose, minor stays": transpose((35, 41, 3), (1, 0, 2), "s8"),
    "transpose, packed": transpose((2, 70, 131), (0, 2, 1), "f16"),
    "transpose, packed over two dimensions": transpose((44, 7, 12), (2, 1, 0), "s16"),
    "transpose, side output": transpose((33, 17), (1, 0)) + "; o = (f32[33,17], f32[17,33]) tuple(n, a)",
    "concatenate": "p = f32[5,7] parameter(0); q = f32[5,30] parameter(1); e = f32[5,0] parameter(2);"
    "c = f32[5,44] concatenate(p, e, q, p), dimensions={1}; b = f32[220] bitcast(c); n = f32[220] negate(b)",
    "dus": STARTS + "s = f32[3,5] dynamic-slice(p, i, j), dynamic_slice_sizes={3,5}; n = f32[3,5] negate(s);"
    "d = f32[9,14] dynamic-update-slice(p, n, i, j); b = f32[126] bitcast(d)",
    "slices": "p = f32[9,31] parameter(0); n = f32[9,31] negate(p); a = f32[4,20] slice(n), slice={[1:5],[3:23]};"
    "b = f32[6,9] slice(n), slice={[3:9],[22:31]}; t = (f32[4,20], f32[6,9]) tuple(a, b)",
    "scatter, windows": "p = f32[8,7] parameter(0); i = s32[2,40] parameter(1); u = f32[3,40] parameter(2);"
    f"s = f32[8,7] scatter(p, i, u), index_vector_dim=0, {SCATTER % (0, 1, '1,0')}",
    "scatter, batched and not in place": "p = f32[4,6] parameter(0); n = f32[4,6] negate(p); i = s32[9,4] parameter(1);"
    f"u = f32[9,4] parameter(2); s = f32[4,6] scatter(n, i, u), index_vector_dim=2, {SCATTER % ('', 1, 1)},"
    "input_batching_dims={0}, scatter_indices_batching_dims={1}",
}


@pytest.mark.parametrize("device", ["h100", "mi300"])
@pytest.mark.parametrize("case", CASES)
def test_the_chosen_emitter_is_right(case, device):
    compiled = program(CASES[case], device)
    assert compiled.kernels[-1].emitter == case.split(",")[0]
    assert agrees(compiled)


@pytest.mark.parametrize("case", ["row, groups and a side output", "column", "transpose, packed", "concatenate"])
def test_a_grid_past_the_limit_continues_along_y(case):
    compiled = program(CASES[case].replace("[6", "[60").replace("420", "4200").replace("[2,3]", "[20,3]"), _tiny_grid())
    assert compiled.kernels[0].launch.grid[1] > 1
    assert agrees(compiled)


def _tiny_grid():
    return replace(DEVICES["h100"], name="tiny", grid_limit=1)


@pytest.mark.parametrize(
    ("body", "emitter", "blocks", "threads", "vector_size", "shared"),
    [
        ("p = f32[270336] parameter(0); n = f32[270336] negate(p)", "loop", 528, 128, 4, None),
        ("p = f32[270332] parameter(0); n = f32[270332] negate(p)", "loop", 2112, 128, 1, None),
        (reduce((8, 16384), (1,)), "row", 8, 1024, 2, (1, 33)),
        (reduce((100, 1000), (1,), "f16"), "row", 25, 256, 4, (4, 2)),
        (reduce((10000, 64), (1,)), "multirow", 1250, 256, 2, None),
        (reduce((100, 64), (1,)), "row", 13, 256, 2, None),
        (reduce((4096, 256), (0,)), "column", 4, 1024, 2, (32, 65)),
        (reduce((4096, 32), (0,)), "small_column", 1, 128, 2, (8, 33)),
        (transpose((130, 200), (1, 0)), "transpose", 35, 128, 1, (32, 33)),
        (transpose((130, 200), (1, 0), "f16"), "transpose", 12, 128, 2, (64, 64)),
    ],
)
def test_sizes_follow_xlas_formulas(body, emitter, blocks, threads, vector_size, shared):
    (kernel,) = program(body).kernels
    assert (kernel.emitter, kernel.launch.blocks, kernel.launch.threads) == (emitter, blocks, threads)
    assert (kernel.vector_size, kernel.shared_shape) == (vector_size, shared)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (reduce((100, 20), (1,)), "R = 20 is less than 32 and does not divide 32"),
        (reduce((100, 77), (1,)), "Not the multirow emitter: the length of a row, 77, is not a power of two"),
        (reduce((100, 64), (1,)), "fewer blocks than 132 SMs"),
        (reduce((100, 48), (0,)), "48, does not divide a warp of 32"),
        (reduce((4, 50, 4, 50), (1, 3)), "neither its kept nor its reduced dimensions adjacent"),
        (reduce((9, 77), (1,)) + "; m = f32[9] multiply(r, r)", "%r is not a hero"),
        (transpose((1000, 3), (1, 0)), "swaps sizes 3 and 1000"),
        (
            STARTS + "u = f32[9,14] reverse(p), dimensions={0}; d = f32[9,14] dynamic-update-slice(p, u, i, j)",
            "%u reads",
        ),
    ],
)
def test_why_names_the_refused_alternative_with_its_numbers(body, words):
    assert words in program(body).kernels[0].why


def test_empty_outputs_and_empty_updates_need_no_kernel():
    update = STARTS + "u = f32[0,3] parameter(3); d = f32[9,14] dynamic-update-slice(p, u, i, j)"
    assert [emit(computation(body), DEVICES["h100"]) for body in (reduce((0, 50), (1,)), update)] == [(), ()]


def test_a_scatter_below_the_root_is_unsupported():
    with pytest.raises(UnsupportedError, match="%s is a scatter"):
        emit(computation(CASES["scatter, windows"] + "; n = f32[8,7] negate(s)"), DEVICES["h100"])


COLUMN_MAJOR = "p = f32[2,40,33]{1,2,0} parameter(0); q = f32[2,40,33] parameter(1); a = f32[2,40,33] add(p, q)"


def test_a_transposed_parameter_is_staged_on_request_and_when_tuned():
    compiled = program(
        COLUMN_MAJOR + "; b = f32[2,40,33]{0,1,2} abs(a); t = (f32[2,40,33], f32[2,40,33]{0,1,2}) tuple(a, b)"
    )
    staged = compiled.kernels[0].replace(emitter="transpose")
    assert (compiled.kernels[0].emitter, staged.shared_shape) == ("loop", (1, 32, 33))
    assert agrees(compiled, staged)
    assert emit(computation(COLUMN_MAJOR), DEVICES["h100"], "tuned")[0].emitter != "loop"
