import random

import jax
import numpy as np
import pytest

from tests.analysis.prepared import POLICIES, TINY, entry, fusions, opcodes, prepared
from xlaviz.analysis.fusion import analyse
from xlaviz.analysis.in_place import in_place_operands
from xlaviz.analysis.passes.contraction import Dag

M = "f32[64,64]"
X = (f"x = {M} parameter(0)", "z = f32[] constant(0)")


def row_sum(name, of):
    return f"{name} = f32[64] reduce({of}, z), dimensions={{1}}, to_apply=add"


def spread(name, of):
    return f"{name} = {M} broadcast({of}), dimensions={{0}}"


@pytest.mark.parametrize("policy", POLICIES)
def test_a_reduce_takes_its_prologue_and_its_unary_epilogue(policy):
    (fusion,) = fusions(
        prepared(entry(*X, f"s = {M} multiply(x, x)", row_sum("r", "s"), "q = f32[64] sqrt(r)"), policy)
    )
    assert fusion.name == "input_reduce_fusion"
    assert analyse(fusion["calls"]).roots[0].is_reduction


def test_reductions_of_one_input_share_a_kernel_with_a_side_output():
    lines = (
        f"s = {M} multiply(x, x)",
        row_sum("a", "x"),
        row_sum("b", "s"),
        f"t = (f32[64], f32[64], {M}) tuple(a, b, s)",
    )
    (fusion,) = fusions(prepared(entry(*X, *lines), "xla"))
    assert sorted(root.is_reduction for root in analyse(fusion["calls"]).roots) == [False, True, True]


def test_a_result_that_feeds_another_is_stored_on_the_way():
    (fusion,) = fusions(prepared(entry(*X, f"a = {M} negate(x)", f"b = {M} abs(a)", f"t = ({M}, {M}) tuple(a, b)")))
    assert fusion.name == "loop_abs_negate_fusion"


def test_slices_of_one_array_share_a_kernel():
    lines = ("a = f32[10,64] slice(x), slice={[0:10], [0:64]}", "b = f32[54,64] slice(x), slice={[10:64], [0:64]}")
    assert len(fusions(prepared(entry(*X, *lines, "t = (f32[10,64], f32[54,64]) tuple(a, b)"), "xla"))) == 1


def test_siblings_stay_apart_if_one_needs_the_other():
    lines = (row_sum("a", "x"), spread("b", "a"), f"c = {M} subtract(x, b)", row_sum("d", "c"))
    assert [opcodes(f) for f in fusions(prepared(entry(*X, *lines), "xla"))] == [
        ["reduce"],
        ["broadcast", "subtract", "reduce"],
    ]


def test_an_expensive_function_is_not_repeated_under_a_large_broadcast():
    lines = ("v = f32[4096] parameter(0)", "e = f32[4096] tanh(v)", "b = f32[4096,4096] broadcast(e), dimensions={0}")
    assert [opcodes(f) for f in fusions(prepared(entry(*lines), run=False))] == [["tanh"], ["broadcast"]]


def test_a_huge_broadcast_is_never_stored():
    huge = "f32[60000,60000]"
    lines = (
        "v = f32[60000] parameter(0)",
        "z = f32[] constant(0)",
        *(f"b{d} = {huge} broadcast(v), dimensions={{{d}}}" for d in (0, 1)),
        f"p = {huge} power(b0, b1)",
        *(f"r{d} = f32[60000] reduce(p, z), dimensions={{{d}}}, to_apply=add" for d in (0, 1)),
        "s = f32[60000] add(r0, r1)",
    )
    assert max(f.shape.bytes for f in fusions(prepared(entry(*lines), run=False))) < 2**20


def test_an_update_from_its_own_array_is_read_first_and_then_written_in_place():
    lines = (
        f"x = {M} parameter(0)",
        "i = s32[] parameter(1)",
        "o = s32[] constant(0)",
        "row = f32[1,64] dynamic-slice(x, i, o), dynamic_slice_sizes={1,64}",
        f"a = {M} dynamic-update-slice(x, row, o, o)",
        f"b = {M} dynamic-update-slice(a, row, i, i)",
    )
    read, *updates = fusions(prepared(entry(*lines), device=TINY))
    assert opcodes(read) == ["dynamic-slice"]
    assert [bool(in_place_operands(f["calls"])) for f in updates] == [True, True]


def test_a_scatter_that_reads_its_own_array_takes_it_twice():
    numbers = "update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
    lines = (
        "x = f32[4] parameter(0)",
        "i = s32[4] parameter(1)",
        f"s = f32[4] scatter(x, i, x), {numbers}, to_apply=add",
    )
    (fusion,) = fusions(prepared(entry(*lines)))
    assert [operand.name for operand in fusion.operands] == ["x", "i", "x"]
    assert in_place_operands(fusion["calls"]) == {0: 0}


def test_tuned_finishes_sibling_reductions_in_their_own_kernel():
    lines = (f"s = {M} multiply(x, x)", row_sum("a", "x"), row_sum("b", "s"), "v = f32[64] subtract(b, a)")
    assert len(fusions(prepared(entry(*X, *lines, "t = (f32[64], f32[64]) tuple(a, v)"), "tuned"))) == 1


def test_tuned_stores_only_the_position_of_an_argmax(execute):
    x = np.random.default_rng(0).random((50, 70), "f")
    text = jax.jit(lambda x: x.argmax(1)).lower(x).as_text("hlo")
    assert [f.shape.is_tuple for policy in POLICIES for f in fusions(prepared(text, policy))] == [True, False]
    assert execute(text, x).tolist() == x.argmax(1).tolist()


def steps(count, *templates):
    lines = [line.format(k=k, n=k + 1) for k in range(count) for line in templates]
    return entry(f"v0 = {M} parameter(0)", f"w0 = {M} parameter(1)", *lines)


def test_a_chain_of_ten_thousand_is_cut_into_few_fusions():
    made = fusions(prepared(steps(10_000, f"v{{n}} = {M} negate(v{{k}})"), run=False))
    assert len(made) <= 11
    assert sum(len(opcodes(f)) for f in made) == 10_000


def test_a_ladder_that_is_cut_is_not_cut_at_every_rung():
    text = steps(1200, f"v{{n}} = {M} add(v{{k}}, w{{k}})", f"w{{n}} = {M} subtract(v{{k}}, w{{k}})")
    assert len(fusions(prepared(text, run=False))) <= 8


def test_nested_diamonds_of_different_maps_stay_linear():
    text = steps(
        40,
        f"a{{k}} = {M} transpose(v{{k}}), dimensions={{{{1,0}}}}",
        f"b{{k}} = {M} reverse(v{{k}}), dimensions={{{{0}}}}",
        f"v{{n}} = {M} maximum(a{{k}}, b{{k}})",
    )
    made = fusions(prepared(text))
    assert max(opcodes(f).count("maximum") for f in made) <= 6
    assert sum(len(opcodes(f)) for f in made) == 120


def test_a_kernel_has_no_more_pointers_than_fit_in_its_arguments():
    lines = [f"p{n} = f32[2] parameter({n})" for n in range(1000)]
    joined = f"c = f32[2000] concatenate({', '.join(f'p{n}' for n in range(1000))}), dimensions={{0}}"
    assert max(len(f.operands) for f in fusions(prepared(entry(*lines, joined)))) < 500


def test_joins_are_refused_exactly_when_they_would_make_a_cycle():
    def reachable(start, edges):
        found = {start}
        while more := {b for a, b in edges if a in found} - found:
            found |= more
        return found

    rng = random.Random(0)
    for _ in range(100):
        edges = {(a, b) for b in range(10) for a in range(b) if rng.random() < 0.25}
        dag, alive = Dag(10, edges), list(range(10))
        for _ in range(8):
            a, b = rng.sample(alive, 2)
            cycle = any(s == p and d != q and q in reachable(d, edges) for s, d in edges for p, q in ((a, b), (b, a)))
            assert dag.join(a, b) != cycle
            if not cycle:
                alive.remove(b)
                edges = {tuple(a if n == b else n for n in edge) for edge in edges} - {(a, a)}
                assert all(dag.rank[s] < dag.rank[d] for s, d in edges)


@pytest.mark.parametrize(
    ("dims", "axes", "xla", "tuned"),
    [
        ((20, 50, 4), (0, 0), 2, 2),
        ((200, 50, 30), (1, 0), 2, 2),
        ((50, 2, 12), (2, 0), 2, 2),
        ((20, 1000), (0, 0), 2, 1),
        ((12, 7, 50), (0, 0), 1, 1),
    ],
)
def test_a_long_reduce_does_not_run_inside_another_in_a_few_threads(dims, axes, xla, tuned):
    """The counts under `xla` are those of XLA:GPU itself, in jaxlib 0.10.2."""
    x = np.random.default_rng(0).normal(size=dims).astype(np.float32)
    text = jax.jit(lambda x: jax.numpy.tanh(x.max(axes[0])).sum(axes[1])).lower(x).as_text("hlo")
    assert [len(fusions(prepared(text, policy))) for policy in POLICIES] == [xla, tuned]


def test_the_stages_of_a_split_reduce_stay_apart_though_neither_is_tiled():
    text = jax.jit(lambda x: x.max(0)).lower(np.zeros((9000, 2), np.float32)).as_text("hlo")
    assert len(fusions(prepared(text, "xla"))) == 2
