# ruff: noqa: E501
"""Assignments 7 to 10 are graded by nbgrader, for a class that answers in Python and in CUDA C.

The solutions are in Python, and the second solutions, which work differently, are in CUDA C.
"""

import pytest

from tests.course import students
from tests.course.students import Wrong
from tests.course.test_grading import outcome
from xlaviz.cli import main
from xlaviz.course import notebooks

api = pytest.importorskip("nbgrader.api")

IN_PYTHON = {
    "a7_stencil": [
        Wrong("missing guard", "add", {"if i < n:": "if True:"}, "For n = 5: Block 0, thread 5 reads a[5]"),
        Wrong("halo off by one", "smooth", {"start + c - 1": "start + c"}, "For n = 5: out[0] ends as"),
        Wrong("barrier under a branch", "block_sums", {"\n        cuda.syncthreads()": "\n            cuda.syncthreads()", "    if t == 0": "    cuda.syncthreads()\n    if t == 0"}, "waits at the barrier"),
        Wrong("right only on multiples of the tile", "row_sums", {"range(lane, columns, 32)": "range(lane, columns // 32 * 32, 32)"}, "For rows = 2, columns = 33: sums[0] ends as"),
        Wrong("no tile", "transpose", {"tile[y, x] = a[top + y, left + x]": "out[left + x, top + y] = a[top + y, left + x]", "out[left + y, top + x] = tile[x, y]": "pass"}, "touches up to 16 sectors", "transpose-cost"),
        Wrong("no shared memory", "convolve", {"total += cells[y + i, x + j] * weights[i, j]": "r, c = top + y + i - 2, left + x + j - 2; total += (image[r, c] if 0 <= r < rows and 0 <= c < columns else float32(0)) * weights[i, j]"},
              "loads of image, and a block's budget is 400", "convolve-cost.*"),
    ],
    "a8_matmul": [
        Wrong("one barrier for two", "matmul", {"cuda.syncthreads()  # The tiles": "# The tiles"}, "with no barrier between"),
        Wrong("early return", "matmul", {"    totals[:] = 0": "    if row >= m or column >= n:\n        return\n    totals[:] = 0"}, "which nothing has written"),
        Wrong("transposed fragment", "tensor_product", {"b[16 * step + 2 * (lane % 4) + e % 2 + 8 * (e // 2), lane // 4]": "b[16 * step + lane // 4 + 8 * (e // 2), 2 * (lane % 4) + e % 2]"}, "For blocks = 1: c[0, 0] ends as"),
        Wrong("the swizzle for rows twice as long", "tensor_product", {"row // 2 % 4": "row % 4"}, "as its lanes share banks", "tensor_product-(cost|unpadded)"),
    ],
    "a9_scan": [
        Wrong("in place with one barrier", "scan_pieces", {"old, new = 0, 1": "old, new = 0, 0"}, "with no barrier between"),
        Wrong("its own total", "add_offsets", {"cuda.blockIdx.x - 1": "cuda.blockIdx.x"}, "For n = 300: out[128] ends as"),
        Wrong("a serial loop", "add_offsets", {"i = cuda.grid(1)": "for i in range(128, n if cuda.grid(1) == 0 else 0):", "if cuda.blockIdx.x > 0 and i < n:": "", "cuda.blockIdx.x - 1": "i // 128 - 1"},
              "Block 0, thread 0 writes 172 elements of out, and a thread's budget is 4"),
        Wrong("numpy does the work", "scan", {"scan(totals, scan_pieces, add_offsets)": "np.cumsum(totals, dtype=np.int32)"}, "Leave all the arithmetic"),
        Wrong("bins not zeroed", "histogram", {"own[key] = 0": "pass"}, "which nothing has written"),
        Wrong("an add that is not atomic", "histogram", {"cuda.atomic.add(own, keys[i], 1)": "own[keys[i]] += 1"}, "Use an atomic"),
        Wrong("one thread scans", "scan_pieces", {"    for step in (1, 2, 4, 8, 16, 32, 64):": "    if t == 0:\n        for j in range(1, 128):\n            cells[0, j] += cells[0, j - 1]\n    cuda.syncthreads()\n    for step in ():"},
              "and a thread's budget is 32", "scan_pieces-cost.*"),
    ],
    "a10_attention": [
        Wrong("no maximum", "merge", {"new = max(highest[0, i], highest[1, i])": "new = float32(0)"}, "For n = 2, scale = 200: out[0, 0] ends as nan", "merge-large"),
        Wrong("accumulator not rescaled", "causal", {"accumulator[e] * factor": "accumulator[e]"}, "For queries = 3, keys = 3, scale = 1: out["),
        Wrong("mask off by one", "causal", {"<= i + keys": "< i + keys"}, "For queries = 3, keys = 3, scale = 1: out[0, 0] ends as nan"),
        Wrong("overflow on large scores", "causal", {"new = max(highest, score)": "new = float32(0)"}, "scale = 200: out[0, 0] ends as nan", "causal-large"),
    ],
}  # fmt: skip
IN_CUDA_C = {
    "a7_stencil": [
        Wrong("missing guard", "add", {"i < n;": "i < 32 * gridDim.x;"}, "For n = 5: Block 0, thread 5 reads"),
        Wrong("halo off by one", "smooth", {"x[i - 1]": "x[i]"}, "For n = 70: out[32] ends as"),
        Wrong("barrier under a branch", "block_sums", {"if (t == 32) upper = value;": "if (t == 32) { upper = value; __syncthreads(); }"}, "waits at the barrier"),
        Wrong("right only on multiples of the tile", "row_sums", {"(columns + 31) / 32": "columns / 32"}, "For rows = 2, columns = 33: sums[0] ends as"),
        Wrong("no barrier", "transpose", {"__syncthreads();": ""}, "with no barrier between"),
        Wrong("an int for a sum", "convolve", {"float total = 0.0f": "int total = 0"}, "Are your sums floats?"),
        Wrong("blank", "convolve", {"__shared__ float cells[20][20];": "__shared__ float cells[20][20]; return;"}, "out[0, 0] is never written"),
    ],
    "a8_matmul": [
        Wrong("one barrier for two", "matmul", {"__syncthreads();  // again": ""}, "with no barrier between"),
        Wrong("early return", "matmul", {"float totals[4] = {};": "float totals[4] = {}; if (row >= m) return;"}, "which nothing has written"),
        Wrong("transposed fragment", "tensor_product", {"(top + group + e / 2 * 8) * 8 + pair + e % 2": "(top + pair + e % 2 + e / 2 * 8) * 8 + group"}, "For blocks = 1: c[0, 1] ends as"),
        Wrong("padding", "tensor_product", {"row * 32 + (chunk + row / 2) % 4 * 8": "row * 40 + chunk * 8", "tile[16 * 32]": "tile[16 * 40]"}, "1,280 bytes of shared memory", "tensor_product-unpadded"),
    ],
    "a9_scan": [
        Wrong("in place with one barrier", "scan_pieces", {"    for (int other = 0; other < warp; other++) value += of_warps[other];": "for (int step = 1; step < 4; step *= 2) { if (lane == 0 && warp >= step) of_warps[warp] += of_warps[warp - step]; __syncthreads(); } if (warp) value += of_warps[warp - 1];"},
              "with no barrier between"),
        Wrong("float64 arrays", "scan", {"np.zeros(len(x), np.int32)": "np.zeros(len(x))"}, "you pass one of float64"),
        Wrong("too few blocks", "scan", {"-(-len(x) // 128)": "len(x) // 128"}, "even if it is not full"),
        Wrong("bins not zeroed", "histogram", {"cell < 512": "cell < 256"}, "which nothing has written"),
        Wrong("an add that is not atomic", "histogram", {"atomicAdd(&copies[i % 2][keys[i]], 1)": "copies[i % 2][keys[i]]++"}, "Use an atomic"),
    ],
    "a10_attention": [
        Wrong("accumulator not rescaled", "causal", {"sums[e] *= factor": "sums[e] *= 1.0f"}, "For queries = 40, keys = 75, scale = 1: out["),
        Wrong("mask off by one", "causal", {"min(i + shift, keys - 1)": "min(i + shift + 1, keys - 1)"}, "For queries = 3, keys = 3, scale = 1: out[0, 0] ends as"),
        Wrong("overflow on large scores", "causal", {"next = fmaxf(next, scores[j])": "next = 0.0f"}, "scale = 200: out[0, 0] ends as", "causal-large"),
    ],
}  # fmt: skip


def answers_to(name):
    """Yield each student, with their answers, the test cells that they should lose, and what they should read."""
    yield "blank", {}, students.points(name), ["Not answered yet"]
    for language, base, wrong in (("python", students.solution, IN_PYTHON), ("c", students.alternative, IN_CUDA_C)):
        assert base(name).keys() == students.solution(name).keys()
        yield language, base(name), [], []
        for n, faults in enumerate(students.packed(wrong[name])):
            answers = students.with_faults(name, *faults, base=base)
            answers = {fault.cell: answers[fault.cell] for fault in faults}  # The right answers have been graded above.
            blank = [test for test in students.points(name) if test.partition("-")[0] not in answers]
            yield f"{language}{n}", answers, students.lost(name, *faults) + blank, [fault.message for fault in faults]


def test_a_class_is_graded_in_both_languages(course, tmp_path):
    inbox, expected = tmp_path / "inbox", {}
    for name in IN_PYTHON:
        assert sum(students.points(name).values()) == 20
        released = notebooks.read(course / "release" / name / f"{name}.ipynb")
        for student, answers, lost, messages in answers_to(name):
            students.write(inbox / f"{student}_{name}.ipynb", students.filled(released, answers))
            expected[student, name] = set(lost), messages

    assert main(["course", "grade", str(course), str(inbox)]) == 0
    with api.Gradebook(f"sqlite:///{course / 'gradebook.db'}", "xlaviz") as book:
        assert {key: outcome(course, book, *key, messages) for key, (_, messages) in expected.items()} == expected
    assert "A picture of your answer" in (course / "autograded" / "c0" / "a9_scan" / "a9_scan.ipynb").read_text()
