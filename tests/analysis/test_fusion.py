"""Heroes, groups, reduction and transpose shapes, staging and in-place updates."""

import itertools

import numpy as np
import pytest

from tests.schedule.fusions import computation, reduce, transpose
from xlaviz.analysis.fusion import analyse
from xlaviz.analysis.in_place import in_place_operands
from xlaviz.analysis.reductions import reduction_shape
from xlaviz.analysis.staging import stage_parameters
from xlaviz.analysis.transposes import transposition
from xlaviz.hlo.shape import F32, Shape

ROWS, SQUARE = reduce((8, 64), (1,)), transpose((32, 32), (1, 0))


@pytest.mark.parametrize(
    ("body", "hero", "epilogue"),
    [
        (ROWS + "; l = f32[8] log(r); b = f32[2,4] bitcast(l)", "r", "lb"),
        (ROWS + "; m = f32[8] multiply(r, r)", "m", ""),
        (SQUARE + "; s = f32[32,32] add(a, p)", "t", "as"),
        (SQUARE + "; u = f32[32,32] transpose(p), dimensions={1,0}; s = f32[32,32] add(a, u)", "s", ""),
        (SQUARE + "; v = f32[32,32] reverse(t), dimensions={0}; s = f32[32,32] add(a, v)", "s", ""),
        (SQUARE + "; c = f32[32,32]{0,1} copy(a)", "c", ""),
        (transpose((32, 15), (1, 0)), "a", ""),
    ],
)
def test_heroes(body, hero, epilogue):
    (root,) = analyse(computation(body)).roots
    assert (root.hero.name, "".join(i.name for i in root.epilogue)) == (hero, epilogue)


def test_groups_are_joined_by_arrays_and_not_by_scalars():
    fusion = analyse(
        computation(
            ROWS + "; q = f32[8,64] parameter(1); m = f32[8] reduce(q, c), dimensions={1}, to_apply=max_f32;"
            "n = f32[8,64] negate(p); t = (f32[8], f32[8], f32[8,64]) tuple(r, m, n)"
        )
    )
    assert [[root.number for root in group] for group in fusion.groups(fusion.reductions)] == [[0, 2], [1]]


@pytest.mark.parametrize("layout", list(itertools.permutations(range(3))))
def test_the_three_sizes_reduce_the_same_elements(layout):
    array = np.random.default_rng(0).integers(0, 100, (2, 3, 5))
    for over in [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]:
        shape = reduction_shape(computation(reduce(array.shape, over, layout=f"{{{str(layout)[1:-1]}}}")).root)
        sums = array.transpose(layout[::-1]).reshape(shape.dims).sum((0, 2) if shape.is_row else 1)
        assert sorted(sums.ravel()) == sorted(np.ravel(array.sum(over)))


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_a_normalised_transpose_moves_memory_alike(order):
    array = np.arange(30).reshape(2, 1, 3, 5)
    moved = array.transpose(order)
    shape = transposition(Shape.array(F32, array.shape), Shape.array(F32, moved.shape), order)
    assert np.array_equal(
        moved.ravel(), (array.reshape(shape.dims).transpose(shape.permutation) if shape else array).ravel()
    )


def added(layouts, dims="[20,30,40]", dtype="f32"):
    lines = [f"p{n} = {dtype}{dims}{layout} parameter({n})" for n, layout in enumerate(layouts)]
    lines += [f"s0 = {dtype}{dims} copy(p0)"]
    return ";".join(lines + [f"s{n} = {dtype}{dims} add(s{n - 1}, p{n})" for n in range(1, len(layouts))])


@pytest.mark.parametrize(
    ("body", "staged"),
    [
        (added(["{1,2,0}", "{2,1,0}", "{1,2,0}"]), ["p0", "p2"]),
        (added(["{1,2,0}"] * 5), ["p0", "p1", "p2"]),
        (added(["{1,2,0}"] * 2, dtype="f64"), ["p0"]),
        (
            added(["{1,2,0}"] * 2) + "; r = f32[20,30,40] reverse(p0), dimensions={1}; o = f32[20,30,40] add(s1, r)",
            ["p1"],
        ),
    ],
)
def test_parameters_are_staged_while_safe_and_within_budget(body, staged):
    assert [value.name for value in stage_parameters(analyse(computation(body))).values] == staged


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (added(["{1,2,0}", "{0,2,1}"]), "conflicting"),
        (added(["{0,1}"], "[15,100]"), "under 16"),
        (added(["{0,1,2}"]), "no parameter's layout"),
    ],
)
def test_staging_says_why_not(body, words):
    assert words in stage_parameters(analyse(computation(body)))


SLICE = "p = f32[9,9] parameter(0); i = s32[] parameter(1); j = s32[] parameter(2); s = f32[{0}] dynamic-slice(p, {1})"
UPDATE = SLICE + ", dynamic_slice_sizes={{{0}}}; u = f32[{0}]{2}; d = f32[9,9] dynamic-update-slice(p, u, i, j)"


@pytest.mark.parametrize(
    ("body", "operands"),
    [
        (UPDATE.format("3,3", "i, j", " negate(s)"), {0: 0}),
        (UPDATE.format("1,1", "j, i", " negate(s)"), {0: 0}),
        (UPDATE.format("3,3", "j, i", " negate(s)"), {}),
        (UPDATE.format("3,3", "i, j", " reverse(s), dimensions={0}"), {}),
        (UPDATE.format("3,3", "i, j", "{0,1} bitcast(s)"), {}),
        (UPDATE.format("3,3", "i, j", " negate(s)") + "; t = (f32[9,9], f32[9,9]) tuple(d, d)", {}),
        (UPDATE.format("3,3", "i, j", " negate(s)") + "; n = f32[9,9] negate(d)", {}),
    ],
)
def test_an_update_is_in_place_only_if_each_thread_reads_what_it_writes(body, operands):
    assert in_place_operands(computation(body)) == operands
