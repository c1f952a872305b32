"""The knobs, with no browser."""

import numpy as np
import pytest

import xlaviz as xv
from tests.view.examples import LARGE, SOURCES, entry, kernel
from xlaviz.hlo.reference import evaluate
from xlaviz.view.knobs import Knobs
from xlaviz.view.resize import largest_input, resize


@pytest.mark.parametrize("name", SOURCES)
def test_every_fusion_follows_to_a_new_shape(name):
    dims = tuple(n % 50 + 3 for n in largest_input(kernel(name).schedule.computation).shape.dims)
    k = Knobs.of(kernel(name)).turned("shape", ", ".join(map(str, dims))).kernel
    assert dims in [p.shape.dims for p in k.schedule.computation.parameters] and k.verify()


FOLLOWING = {
    "a stencil": (
        "a = slice(x), slice={[0:6], [2:32]}; b = slice(x), slice={[0:6], [0:30]}; y = subtract(a, b)",
        lambda x: x[:, 2:] - x[:, :-2],
    ),
    "halves": (
        "a = slice(x), slice={[0:6], [0:16]}; b = slice(x), slice={[0:6], [16:32]};"
        "c = concatenate(b, a), dimensions={1}; y = add(c, x)",
        lambda x: np.roll(x, x.shape[1] // 2, 1) + x,
    ),
    "a stride": ("y = slice(x), slice={[1:6], [1:32:2]}", lambda x: x[1:, 1::2]),
    "a shift": (
        "z = f32[] constant(0); a = slice(x), slice={[0:5], [0:32]}; p = pad(a, z), padding=1_0x0_0; y = add(p, x)",
        lambda x: np.pad(x[:-1], ((1, 0), (0, 0))) + x,
    ),
    "a border": ("z = f32[] constant(0); y = pad(x, z), padding=2_1x0_3", lambda x: np.pad(x, ((2, 1), (0, 3)))),
    "a reshape": ("r = f32[192] reshape(x); y = reverse(r), dimensions={0}", lambda x: x.ravel()[::-1]),
}


@pytest.mark.parametrize("dims", [(3, 10), (9, 100)])
@pytest.mark.parametrize("name", FOLLOWING)
def test_sizes_in_attributes_follow(name, dims):
    lines, wanted = FOLLOWING[name]
    resized = resize(xv.parse(entry("x = f32[6,32] parameter(0)", *lines.split(";"))).entry, dims)
    x = np.random.default_rng(0).random(dims, np.float32)
    np.testing.assert_array_equal(evaluate(resized, x), wanted(x))


@pytest.mark.parametrize(
    ("name", "text"), [("row", "6"), ("row", "6, x"), ("row", "0, 4"), ("row", "9" * 18 + ", 99"), ("dus", "2, 16")]
)
def test_a_shape_that_cannot_be_followed_is_refused(name, text):
    with pytest.raises(xv.Error):
        assert Knobs.of(kernel(name)).turned("shape", text).kernel


@pytest.mark.parametrize(
    ("name", "policy"), [(n, "xla") for n in ("transpose", "row", "loop", "dus")] + [("transpose", "tuned")]
)
def test_setting_each_knob_to_its_own_value_keeps_the_kernel_right(name, policy):
    knobs = Knobs.of(kernel(name, policy))
    for knob in knobs.data():
        if knob["value"] is not None and (knob["name"], name) != ("thread_to_input", "dus"):
            changed = knobs.turned(knob["name"], knob["value"]).kernel
            assert changed.emitter == knobs.kernel.emitter and changed.verify(), knob


def test_a_refused_turn_changes_nothing():
    view = kernel("transpose").explore()
    view._answer([], "turn", {"name": "threads", "value": 256})
    with pytest.raises(xv.Error):
        view._answer([], "turn", {"name": "shared_shape", "value": "big"})
    assert (view.kernel.launch.threads, view.kernel.shared_shape) == (256, (32, 33))


def test_a_programs_view_gives_back_the_changed_program():
    program = xv.compile(SOURCES["transpose"], policy="xla")
    view = program.explore()
    view._answer([program.kernels[0].name], "turn", {"name": "shared_shape", "value": "32 32"})
    assert view.value.kernels[0].shared_shape == view.kernel.shared_shape == (32, 32)


def turned(k, **settings):
    knobs = Knobs.of(k)
    for name, value in settings.items():
        knobs = knobs.turned(name, value)
    return knobs


@pytest.mark.parametrize("later", [{"threads": 256}, {"device": "t4"}, {"shape": "96, 64"}, {"policy": "xla"}], ids=str)
@pytest.mark.parametrize("in_code", [False, True])
def test_a_knob_keeps_what_other_knobs_or_the_code_changed(later, in_code):
    k = kernel("transpose")
    unpadded, racy = (
        (turned(k.replace(shared_shape=(32, 32)), **later), turned(k.replace(drop="barrier"), **later))
        if in_code
        else (turned(k, shared_shape="32, 32", **later), turned(k, barriers=False, **later))
    )
    assert unpadded.kernel.report().bank_passes == 32 and not unpadded.notices
    assert racy.kernel.verify().counterexample.kind == "race"
    assert racy.turned("barriers", True).kernel.verify()


def test_a_map_edited_in_code_survives_a_knob():
    wrong = kernel("transpose").replace(shared_read="(th_x)[s0] -> (th_x mod 32, s0 * 4 + th_x floordiv 32)")
    assert turned(wrong, shape="64, 64").kernel.shared_read(th_x=38, bl_x=0, s0=1) == (6, 5)


def test_a_knob_that_no_longer_applies_is_reset_with_a_notice():
    knobs = turned(kernel("transpose"), shared_shape="32, 32", emitter="loop")
    assert knobs.kernel.emitter == "loop" and [notice.split()[0] for notice in knobs.notices] == ["shared_shape"]


def test_edits_that_no_knob_can_repeat_are_not_discarded():
    k = kernel("loop").replace(blocks=3)
    assert turned(k, device="t4").kernel.launch.blocks == 3
    with pytest.raises(xv.Error, match="would discard"):
        turned(k, shape="5, 5")


@pytest.mark.parametrize("case", [(n, p, "h100") for n in ("row", "column", "slabs", "odd") for p in ("xla", "tuned")])
def test_the_settings_of_emitted_kernels_are_recognised(case):
    name, policy, device = case
    emitted = xv.compile((SOURCES | LARGE)[name], policy=policy, device=device).kernels[-1]
    assert Knobs.of(emitted).initial == {}
