import pytest

from tests.schedule.fusions import computation
from xlaviz.analysis.reduction_passes import find_reduction_passes

SUM = "x = f32[6,6] parameter(0); z = f32[] constant(0); s = f32[6] reduce(x, z), dimensions={1}, to_apply=add_f32;"


def pass_plan(body):
    fused = computation(body)
    return find_reduction_passes(fused.instructions, [fused.root])


def names(values):
    return [value.name for value in values]


def test_a_softmax_takes_three_passes_and_keeps_each_value_for_one():
    found = pass_plan(
        SUM + "b = f32[6,6] broadcast(s), dimensions={0}; d = f32[6,6] subtract(x, b); e = f32[6,6] exponential(d);"
        "t = f32[6] reduce(e, z), dimensions={1}, to_apply=add_f32; n = f32[6] rsqrt(t);"
        "c = f32[6,6] broadcast(n), dimensions={0}; y = f32[6,6] multiply(e, c)"
    )
    assert (found.passes, names(found.reduces), names(found.sources)) == (3, ["s", "t"], ["x"])
    assert {value.name: list(life) for value, life in found.live_ranges.items()} == {"x": [0, 1], "e": [1, 2]}
    assert names(found.per_row_values) == ["n"]


def test_an_epilogue_needs_no_second_pass():
    assert pass_plan(SUM + "w = f32[6] parameter(1); y = f32[6] multiply(s, w)").passes == 1


@pytest.mark.parametrize(
    "rest",
    [
        "b = f32[6,6] broadcast(s), dimensions={1}; y = f32[6,6] subtract(x, b)",
        "r = f32[6] reverse(s), dimensions={0}; y = f32[6] subtract(s, r)",
        "b = f32[6,6] broadcast(s), dimensions={0}; y = f32[6,6] transpose(b), dimensions={1,0}",
        "y = f32[6,2] broadcast(s), dimensions={0}",
    ],
)
def test_a_result_that_another_row_needs_is_not_a_multi_pass_reduction(rest):
    assert pass_plan(SUM + rest) is None


def test_a_value_that_is_also_read_elsewhere_is_not_kept():
    found = pass_plan(
        SUM + "b = f32[6,6] broadcast(s), dimensions={0}; t = f32[6,6] transpose(x), dimensions={1,0};"
        "d = f32[6,6] subtract(x, b); y = f32[6,6] add(d, t)"
    )
    assert (found.passes, found.live_ranges, names(found.sources)) == (2, {}, ["t"])
