"""A program's report counts all that it runs."""

import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xlaviz as xv
from xlaviz.analysis.trips import trip_count
from xlaviz.cli import main

S = jax.ShapeDtypeStruct


def report_of(source, *shapes, policy="xla", dtype="float32"):
    return xv.compile(source, *(S(shape, dtype) for shape in shapes), policy=policy, device="h100").report()


def dump(*lines, computations="", attributes=""):
    return "\n".join([f"HloModule m, is_scheduled=true{attributes}", computations, "ENTRY main {", *lines, "}"])


@pytest.mark.parametrize("policy", ["xla", "tuned"])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (jnp.matmul, [(3, 40, 50), (3, 50, 60)]),
        (jnp.matmul, [(40, 50), (50,)]),
        (lambda a, b: jnp.einsum("abc,cbd->da", a, b), [(7, 8, 9), (9, 8, 5)]),
        (lambda x, k: lax.conv(x, k, (2, 1), "VALID"), [(2, 3, 20, 20), (4, 3, 3, 5)]),
        (lambda x, k: lax.conv_general_dilated(x, k, (1,), "VALID", feature_group_count=2), [(2, 6, 20), (4, 3, 3)]),
    ],
)
def test_flops_are_those_that_xla_counts(function, shapes, policy):
    expected = jax.jit(function).lower(*(S(shape, "float32") for shape in shapes)).cost_analysis()["flops"]
    assert report_of(function, *shapes, policy=policy).flops == expected


@pytest.mark.parametrize("policy", ["xla", "tuned"])
def test_nested_loops_count_by_their_trips(policy):
    def layers(x, weights):
        return lax.scan(lambda x, w: (lax.fori_loop(0, 7, lambda _, y: y @ w, x), None), x, weights)[0]

    report = report_of(layers, (16, 32), (300, 32, 32), policy=policy)
    assert report.flops == 300 * 7 * 2 * 16 * 32 * 32 and not report.uncounted
    assert [entry.runs for entry in report.entries if entry.flops] == [2100]
    assert report.modelled_seconds > 2100 * 2e-6 and re.search(r"runs 2,\d00 times", report.advice)


def test_trip_counts_are_those_of_the_loop_run_in_python():
    rng = np.random.default_rng(0)
    tests = {"LT": int.__lt__, "LE": int.__le__, "GT": int.__gt__, "GE": int.__ge__}
    for _ in range(120):
        first, last, step = map(int, rng.integers(-9, 10, 3))
        direction, is_swapped, sign = rng.choice(list(tests)), rng.integers(2), int(rng.choice([1, -1]))
        state = "s = (s32[]) parameter(0)\n n = s32[] get-tuple-element(s), index=0\n"
        text = dump(
            f"a = s32[] constant({first})\n t = (s32[]) tuple(a)\n ROOT w = (s32[]) while(t), condition=c, body=b",
            computations=f"""c {{ {state} k = s32[] constant({last})
                ROOT r = pred[] compare({"k, n" if is_swapped else "n, k"}), direction={direction} }}
            b {{ {state} k = s32[] constant({step})\n m = s32[] {"add" if sign > 0 else "subtract"}(n, k)
                ROOT r = (s32[]) tuple(m) }}""",
        )
        values = (first + sign * step * n for n in range(40))
        ends = (n for n, x in enumerate(values) if not tests[direction](*((last, x) if is_swapped else (x, last))))
        expected, found = next(ends, None), trip_count(xv.compile(text, policy="xla").source.root)
        assert found == expected or (found is None and expected in (0, 1))


def test_a_loop_of_unknown_length_is_named_beside_the_total():
    report = report_of(lambda x: lax.while_loop(lambda x: x.sum() < 9, lambda x: x * 2, x), (8,))
    assert "Not counted: the trips of %while" in repr(report)


def test_only_the_longest_branch_counts():
    report = report_of(lambda x: lax.cond(x[0, 0] > 0, lambda: x @ x @ x, lambda: x @ x), (2048, 2048))
    assert report.flops == 2 * 2 * 2048**3 == sum(entry.runs * entry.flops.total() for entry in report.entries)


def test_compare_counts_products():
    shapes = [S(shape, "float32") for shape in [(4096, 4096), (4096, 4096), (4096, 16)]]
    orders = lambda x, a, b: (x @ a) @ b, lambda x, a, b: x @ (a @ b)
    comparison = xv.compare(*(xv.compile(f, *shapes, device="h100") for f in orders))
    assert comparison.modelled_speedup > 5 and ("matrix products", "138 GFLOP", "1.07 GFLOP") in comparison.rows()


@pytest.mark.parametrize(
    ("dtype", "precision", "rate"),
    [("bfloat16", None, 989e12), ("float32", None, 494e12), ("float32", "highest", 67e12)],
)
def test_a_large_product_takes_its_operations_over_the_peak_rate(dtype, precision, rate):
    report = report_of(lambda x: jnp.matmul(x, x, precision=precision), (8192, 8192), dtype=dtype)
    assert report.modelled_seconds == pytest.approx(2 * 8192**3 / rate, rel=0.01)
    assert "roofline" in report.rows()[1][-2] and report.roofline_seconds == report.modelled_seconds


def test_four_bit_elements_are_half_a_byte():
    widen = "f { p = s4[4096,4096]{1,0:E(4)} parameter(0)\n ROOT c = bf16[4096,4096] convert(p) }"
    lines = "w = s4[4096,4096]{1,0:E(4)} parameter(0)", "ROOT y = bf16[4096,4096] fusion(w), kind=kLoop, calls=f"
    assert report_of(dump(*lines, computations=widen)).bytes_moved == 4096 * 4096 * 2.5


@pytest.mark.parametrize("groups", ["{{0,1,2,3},{4,5,6,7}}", "[2,4]<=[8]"])
def test_an_all_reduce_sends_its_operand_twice_less_its_own_part(groups):
    add = "add { a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b) }"
    start = f"s = f32[1000000] all-reduce-start(x), replica_groups={groups}, to_apply=add"
    text = dump("x = f32[1000000] parameter(0)", start, "ROOT d = f32[1000000] all-reduce-done(s)", computations=add)
    assert [(entry.name, entry.bytes_moved) for entry in report_of(text).entries] == [("s", 6e6)]


def test_an_unknown_call_counts_its_bytes_and_is_named():
    report = report_of(dump("x = f32[100] parameter(0)", 'ROOT y = f32[50] custom-call(x), custom_call_target="mine"'))
    assert report.bytes_moved == 600 and report.omissions == "Not counted: the arithmetic of %y (mine)."


def test_what_a_dump_leaves_unfused_keeps_its_name():
    lines = "x = f32[64,64]{1,0} parameter(0)", "copy.4 = f32[64,64]{0,1} copy(x)"
    report = report_of(dump(*lines, "ROOT copy.5 = f32[64,64]{0,1} copy(copy.4)"))
    assert [entry.name for entry in report.entries] == ["copy.4", "copy.5"]


def test_our_convolution_is_not_blamed_on_xla():
    shapes = (2, 8, 64), (8, 8, 3)
    xla, tuned = (report_of(lambda x, k: lax.conv(x, k, (1,), "SAME"), *shapes, policy=p) for p in ("xla", "tuned"))
    assert [(e.what, e.basis) for e in xla.entries] == [("convolution", "roofline")]
    assert "cuDNN" in xla.entries[0].launches[0].why and tuned.ranked[0].basis == "modelled"


def test_an_inlined_call_has_its_own_line():
    def function(x):
        y = x @ x
        return jax.nn.log_softmax(y)

    first = function.__code__.co_firstlineno
    lines = [int(entry.source_line.rpartition(":")[2]) - first for entry in report_of(function, (64, 64)).entries]
    assert lines[0] == 1 and set(lines[1:]) == {2}


def test_explain_ranks_a_folder_as_one_and_quotes_the_source(tmp_path, capsys):
    (tmp_path / "net.py").write_text("import jax\nplanes = pixels.T\n")
    for number, rows in enumerate([400_000, 30_000_000]):
        place = 'metadata={source_file="net.py" source_line=2}'
        root = f"ROOT t{number} = f32[3,{rows}] transpose(x), dimensions={{1,0}}, {place}"
        path = tmp_path / f"module_000{number}.jit_f.sm_9.0_gpu_after_optimizations.txt"
        path.write_text(dump(f"x = f32[{rows},3] parameter(0)", root))
    assert main(["explain", str(tmp_path), "--device", "h100"]) == 0
    assert re.search(r"1\. t1 in m: up to .*\n  From net.py:2: planes = pixels.T\n", capsys.readouterr().out)


def test_a_notebook_line_is_named_by_its_cell():
    pytest.importorskip("IPython")
    script = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("def f(x):\\n    return x * 2", store_history=True)
import numpy, xlaviz
from xlaviz.program.origins import describe_source
print(describe_source(xlaviz.compile(shell.user_ns["f"], numpy.ones(4, "float32")).kernels[0].fusion))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "cell In[1], line 2: return x * 2\n"
