"""The checks, counts and pictures of kernels that students write."""

import numpy as np
import pytest

import xlaviz as xv
from xlaviz import cuda
from xlaviz.course import Mistake, Placeholder, Published, access_counts, check, draw, sweep
from xlaviz.course.feedback import Unanswered
from xlaviz.program.magic import define_kernels
from xlaviz.view.figure import Cells
from xlaviz.view.palette import HUES

X, OUT = np.arange(40, dtype=np.float32), np.zeros(40, np.float32)
IN_C = "__global__ void f(const float* x, float* out) { int i = threadIdx.x; %s }"


def built(line):
    return check.built(IN_C % line, X, OUT, grid=1, block=64)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("float y = x[i]; if (i < 40) out[i] = 2 * y;", r"thread 40 reads x\[40\]"),
        ("if (i < 39) out[i] = 2 * x[i];", r"out\[39\] is never written. Wrong elements in all: 1 of 40"),
        ("if (i < 40) out[39 - i] = i == 2 ? 0 : 2 * x[39 - i];", r"out\[37\] ends as 0, not 74: block 0, thread 2 "),
    ],
)
def test_a_wrong_kernel_gets_its_first_fault_and_a_picture(line, message):
    with pytest.raises(Mistake, match=message) as caught:
        check.computes(built(line), OUT, 2 * X)
    assert caught.value.picture().png().startswith(b"\x89PNG") and not OUT.any()


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("if (0 <= i < 40) out[i] = x[i];", "does not chain comparisons"),
        ("if (i < 40) out[i] = x[i, 0];", "means `a[j]`"),
        ("int half = i // 2;\n out[half] = 1;", "starts a comment"),
        ("if (i < 40 && 1 << i > 0) out[i] = x[min(i, 3)];", "ours"),
    ],
)
def test_a_habit_from_python_gets_its_own_hint_in_c(line, hint):
    with pytest.raises(Mistake) as caught:
        check.computes(built(line), OUT, X, "ours")
    assert hint in caught.value.hint and ";." not in caught.value.words


def test_a_cell_that_does_not_compile_leaves_no_older_kernel():
    variables = {"other": 1}
    define_kernels("", IN_C % "out[i] = 1;", variables)
    with pytest.raises(xv.Error):
        define_kernels("", IN_C % "out[i] = 1" + "// __global__ void other", variables)
    assert variables == {"other": 1}


def test_a_placeholder_is_found_in_a_function_that_the_kernel_calls():
    def index():
        return ...

    def kernel(x, out):
        out[index()] = 1

    for answer in (kernel, IN_C % "out[...] = 1;"):
        with pytest.raises(Unanswered):
            check.built(answer, X, OUT, grid=1, block=1)
    assert check.computes(built("/* and so on... */ if (i < 40) out[i] = x[i];"), OUT, X)


@pytest.mark.parametrize("order", "CF")
def test_accesses_are_counted_by_element(order):
    def gather(table, rows, columns, total):
        i = cuda.grid(1)
        cuda.atomic.add(total, i % 2, table[rows[i], columns[i]])

    rng, table, total = np.random.default_rng(0), np.ones((3, 5), np.float32, order), np.zeros(3, np.float32)
    rows, columns, expected = rng.integers(3, size=64), rng.integers(5, size=64), np.zeros((3, 5))
    np.add.at(expected, (rows, columns), 1)
    kernel = check.built(gather, table, rows, columns, total, grid=2, block=32)
    np.testing.assert_array_equal(access_counts(kernel, table), expected)
    assert access_counts(kernel, "total", "atomic updates").tolist() == [32, 32, 0]
    with pytest.raises(xv.Error, match="neither an example"):
        access_counts(kernel, table.copy())


def test_a_vector_counts_as_its_elements_and_budgets_are_exact():
    kernel = built("if (i < 10) ((float4*)out)[i] = ((const float4*)x)[i];")
    assert check.within_budget(kernel, 40, "loads", X) and check.spread_over_threads(kernel, 4, "stores", OUT)
    with pytest.raises(Mistake, match="40 loads of x, and the budget is 39"):
        check.within_budget(kernel, 39, "loads", X)
    with pytest.raises(Mistake, match="thread 0 makes 4 stores of out"):
        check.spread_over_threads(kernel, 3, "stores", OUT)


def test_a_block_cannot_spend_what_another_saves():
    line = "i += 32 * blockIdx.x; if (i < 40) out[i] = x[i];"
    kernel = check.built(IN_C % line, X, OUT, grid=2, block=32)
    assert check.within_budget(kernel, 2 * 31, "loads", X) and check.within_block_budget(kernel, 32, "loads", X)
    with pytest.raises(Mistake, match="32 loads of x, and a block's budget is 31") as caught:
        check.within_block_budget(kernel, 31, "loads", X)
    assert caught.value.picture().png().startswith(b"\x89PNG")


def test_a_threads_elements_are_counted_once_and_its_reads_every_time():
    kernel = built("if (i < 20) for (int j = 0; j < 6; j++) atomicAdd(&out[2 * i + j % 2], x[i + j]);")
    assert check.handles_at_most(kernel, 2, OUT) and check.handles_at_most(kernel, 6, X)
    assert check.reads_at_most(kernel, 12)
    with pytest.raises(Mistake, match="thread 0 writes 2 elements of out"):
        check.handles_at_most(kernel, 1, OUT)
    with pytest.raises(Mistake, match="thread 0 makes 12 reads") as caught:
        check.reads_at_most(kernel, 11)
    assert caught.value.picture().png().startswith(b"\x89PNG")


def test_a_wide_store_writes_every_element_that_it_spans():
    with pytest.raises(Mistake, match="thread 3 writes 2 elements of out"):
        check.handles_at_most(built("if (i == 3) ((double*)out)[i] = 1.0;"), 1, OUT)


def test_waiting_for_every_copy_overlaps_nothing():
    def copying(x, out):
        tile = cuda.shared.array(1, np.float32)
        cuda.cp_async(tile[0:1], x[0:1])
        cuda.cp_async_commit()
        cuda.cp_async_wait(0)
        out[0] = tile[0]

    with pytest.raises(Mistake, match="waits for all its copies"):
        check.overlaps_copies(check.built(copying, X, OUT, grid=1, block=1))


def test_the_picture_of_lanes_has_the_threads_that_write():
    kernel = built("for (int n = 40; n > 5; n /= 2) if (i < n) out[i] += 1;")
    strips = [mark.colors[0] for mark in draw.lanes({"": kernel}, OUT).figure.marks if isinstance(mark, Cells)]
    assert [sum(tuple(color) in HUES for color in strip) for strip in strips] == [32, 8, 20, 0, 10, 0]


def test_grids_stay_inside_the_picture():
    figure = draw.grids({"a long title " * 2: np.ones((4, 1)), "b": np.eye(30), "c": np.full((2, 9), np.nan)}).figure
    assert max(m.x + m.width * m.colors.shape[1] for m in figure.marks if isinstance(m, Cells)) <= figure.width


def test_a_published_time_comes_with_its_card_and_source(cupy):
    kernel = xv.kernel(IN_C % "out[i] = x[i];", Placeholder((64,)), Placeholder((64,)), grid=1, block=64)
    published = Published("a T4", "a paper", {"ours": 0.002})
    text = repr(sweep({"ours": kernel, "other": kernel}, {"name": lambda k: k.name}, published=published))
    assert [line.split() for line in text.splitlines()[1:3]] == [["ours", "f", "2", "ms"], ["other", "f", "none"]]
    assert text.endswith("measured on a T4. Source: a paper") and not cupy.state.launches


def test_a_written_kernel_is_timed_on_copies(each_backend):
    kernel = xv.kernel(IN_C % "out[i] += x[i];", X, OUT, grid=1, block=40)
    timing = kernel.benchmark(repeats=1)
    assert (timing.backend, timing.bytes, timing.graph) == (each_backend, 320, each_backend == "cuda")
    assert not OUT.any()
