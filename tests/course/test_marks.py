# ruff: noqa: E501
"""The marks that right, half-right and lazy answers earn in assignments 6 to 10."""

import pytest

from tests.course import students
from xlaviz.course import Mistake, notebooks
from xlaviz.program.magic import define_kernels


@pytest.fixture
def marks(tmp_path):
    def run(assignment, exercise, answer):
        """Return the points that an answer earns for one exercise, and the messages of the tests that it fails."""
        sources = {cell["id"]: notebooks.source(cell) for cell in students.NOTEBOOKS[assignment]["cells"]}
        scope, earned, messages = {}, 0, []
        exec(sources["setup"], scope)
        if answer.startswith("%%cuda"):
            define_kernels("", answer.removeprefix("%%cuda"), scope)
        else:
            (path := tmp_path / "answer.py").write_text(answer)  # A kernel in Python is compiled from its source.
            exec(compile(answer, str(path), "exec"), scope)
        for test, points in students.points(assignment).items():
            if test.startswith(f"{exercise}-"):
                try:
                    exec(sources[test], scope)
                    earned += points
                except Mistake as mistake:
                    messages.append(str(mistake))
        return earned, messages

    return run


def assert_marks(outcome, points, message):
    """Check the points, and that the first test to fail gives this message. Full marks have no message."""
    earned, messages = outcome
    assert earned == points, messages
    assert message in messages[0] if message else not messages


def edited(assignment, exercise, edits, base=students.solution):
    return students.with_faults(assignment, students.Wrong("", exercise, edits, ""), base=base)[exercise]


REPLACED = "def improve(kernel, *sizes):\n    return kernel.replace(%s)"
FLAT = """
def improve(kernel, batch, pixels, channels):
    size = batch * pixels * channels
    draft = Draft(kernel, threads=256, blocks=cdiv(size, 256))
    i = draft.block * 256 + draft.thread
    %s
    return draft.schedule(Move(draft.outputs[0][n, c, p], draft.result[n, c, p], i < size))
"""
A_BLOCK_FOR_EACH_CHANNEL = {
    "blocks=batch * strips": "blocks=batch * strips * channels",
    "n, strip = unravel(draft.block, (batch, strips))": "n, strip, channel = unravel(draft.block, (batch, strips, channels))",
    'loop("s1", channels)': "channel",
}
NO_BETTER = "is no better than XLA's"
SERIAL = """
def improve(kernel, batch, pixels, channels):
    draft, n, p, c = Draft(kernel, threads=%d, blocks=1), loop("n", batch), loop("p", pixels), loop("c", channels)
    return draft.schedule(Move(draft.outputs[0][n, c, p], draft.result[n, c, p]))
"""
IMPROVE = {
    "the solution": (students.solution("a6_dump")["improve"], 6, ""),
    "a warp for each channel": (students.alternative("a6_dump")["improve"], 6, ""),
    "a pixel for each thread": (edited("a6_dump", "improve", {"pixels, 1024": "pixels, 256", '1024 + loop("s0", 4) * 256': "256"}), 6, ""),
    "faster with as many bytes": (edited("a6_dump", "improve", A_BLOCK_FOR_EACH_CHANNEL), 6, ""),
    "fewer bytes but scattered stores": (FLAT % "n, p, c = unravel(i, (batch, pixels, channels))", 3, "it must be under"),
    "fewer bytes but a tile that is mostly empty": (REPLACED % 'emitter="transpose"', 3, "it must be under"),
    "a batch of 8 only": (edited("a6_dump", "improve", {"    strips =": "    batch = 8\n    strips ="}), 4, "Block"),
    "XLA's map retyped": (FLAT % "n, c, p = unravel(i, (batch, channels, pixels))", 0, NO_BETTER),
    "larger blocks": (REPLACED % "threads=256", 0, NO_BETTER),
    "blocks of one thread": (REPLACED % "threads=1", 0, NO_BETTER),
    "one thread does everything": (SERIAL % 1, 0, NO_BETTER),
    "every thread does everything": (SERIAL % 32, 0, "written twice"),
    "no vectors": (REPLACED % "vector_size=1", 0, NO_BETTER),
    "an idle barrier": (REPLACED % "steps=(*kernel.schedule.steps, Barrier())", 0, NO_BETTER),
}  # fmt: skip


@pytest.mark.parametrize(("answer", "points", "message"), IMPROVE.values(), ids=IMPROVE)
def test_only_a_better_kernel_earns_marks_for_beating_xla(marks, answer, points, message):
    assert_marks(marks("a6_dump", "improve", answer), points, message)


BY_NAME = """
def classify(instruction):
    kinds = {"loop": "loop", "input": "hero", "gemm": "triton", "triton": "triton", "cholesky.0": "library"}
    return kinds.get(instruction.name.partition("_")[0])
"""
READING = {
    "by attributes": ("classify", students.solution("a6_dump")["classify"], 3, ""),
    "by the line's text": ("classify", students.alternative("a6_dump")["classify"], 3, ""),
    "by names": ("classify", BY_NAME, 0, "changes when that instruction is renamed"),
    "by the kernels' reports": ("costliest", students.solution("a6_dump")["costliest"], 2, ""),
    "by the program's report": ("costliest", students.alternative("a6_dump")["costliest"], 2, ""),
    "Triton's kernels too": ("costliest", edited("a6_dump", "costliest", {" if kernel.triton is None": ""}), 1, "'triton_softmax.2', is not right"),
}  # fmt: skip


@pytest.mark.parametrize(("exercise", "answer", "points", "message"), READING.values(), ids=READING)
def test_a_dump_is_read_by_what_runs(marks, exercise, answer, points, message):
    assert_marks(marks("a6_dump", exercise, answer), points, message)


def in_python(signature, body):
    return f"@cuda.jit\ndef {signature}:{body}"


def row_sums(loop, finish="    for distance in (16, 8, 4, 2, 1):\n        total += cuda.shfl_down_sync(0xFFFFFFFF, total, distance)"):  # fmt: skip
    start = "row, lane, total = cuda.blockIdx.x, cuda.threadIdx.x, float32(0)"
    body = f"\n    {start}\n    {loop}\n{finish}\n    if lane == 0:\n        sums[row] = total"
    return in_python("row_sums(x, sums, rows, columns)", body)


STRIDED = "for c in range(lane, columns, 32): total += x[row, c]"
WHOLE_ROUNDS = "for k in range(columns // 32): total += x[row, 32 * k + lane]\n    "
THROUGH_SHARED_MEMORY = """
    cells = cuda.shared.array(32, float32)
    cells[lane] = total
    cuda.syncthreads()
    if lane == 0:
        for other in range(1, 32): total += cells[other]"""
ATOMIC_ROW_SUMS = """%%cuda
__global__ void row_sums(const float* x, float* sums, int rows, int columns) {
    if (threadIdx.x == 0) sums[blockIdx.x] = 0;
    __syncthreads();
    for (int c = threadIdx.x; c < columns; c += 32) atomicAdd(&sums[blockIdx.x], x[blockIdx.x * columns + c]);
}"""
A_THREAD_FOR_EACH_ROW = """%%cuda
__global__ void row_sums(const float* x, float* sums, int rows, int columns) {
    int row = blockIdx.x * 32 + threadIdx.x;
    if (row >= rows) return;
    float total = 0;
    for (int c = 0; c < columns; c++) total += x[row * columns + c];
    sums[row] = total;
}"""
TOO_MUCH = "and a thread's budget is"
ROW_SUMS = {
    "the solution": (students.solution("a7_stencil")["row_sums"], 2, ""),
    "guarded rounds in C": (students.alternative("a7_stencil")["row_sums"], 2, ""),
    "a lane for each of the rest": (row_sums(WHOLE_ROUNDS + "if lane < columns % 32: total += x[row, columns // 32 * 32 + lane]"), 2, ""),
    "one lane for all the rest": (row_sums(WHOLE_ROUNDS + "if lane == 0:\n        for c in range(columns // 32 * 32, columns): total += x[row, c]"), 2, ""),
    "a run for each lane": (row_sums("n = (columns + 31) // 32\n    for c in range(lane * n, min(lane * n + n, columns)): total += x[row, c]"), 2, ""),
    "shared memory for shuffles": (row_sums(STRIDED, THROUGH_SHARED_MEMORY), 2, ""),
    "atomics for shuffles": (ATOMIC_ROW_SUMS, 2, ""),
    "rows of up to 256": (row_sums("for k in range(8):\n        if 32 * k + lane < columns: total += x[row, 32 * k + lane]"), 1, "columns = 1055: sums[0] ends as"),
    "not mended": (row_sums(WHOLE_ROUNDS), 0, "columns = 33: sums[0] ends as"),
    "one more column": (row_sums(WHOLE_ROUNDS + "if lane == 0 and columns % 32 > 0: total += x[row, columns - 1]"), 0, "sums[0] ends as"),
    "the rest starts at 32": (row_sums(WHOLE_ROUNDS + "if lane < columns % 32: total += x[row, 32 + lane]"), 0, "columns = 203: sums[0] ends as"),
    "one lane adds up the row": (row_sums("if lane == 0:\n        for c in range(columns): total += x[row, c]"), 0, TOO_MUCH),
    "every lane adds up the row": (row_sums("for c in range(columns): total += x[row, c]", ""), 0, TOO_MUCH),
    "a thread for each row": (A_THREAD_FOR_EACH_ROW, 0, TOO_MUCH),
    "the input is overwritten": (row_sums(STRIDED + "\n    if lane < columns: x[row, lane] = total"), 0, "writes to x, which is an input"),
}  # fmt: skip


@pytest.mark.parametrize(("answer", "points", "message"), ROW_SUMS.values(), ids=ROW_SUMS)
def test_row_sums_must_be_right_at_any_length_and_shared_among_the_lanes(marks, answer, points, message):
    assert_marks(marks("a7_stencil", "row_sums", answer), points, message)


SERIAL_ADD = """
    if cuda.grid(1) == 0:
        for i in range(n): out[i] = a[i] + b[i]"""
SERIAL_BLOCK_SUMS = """
    total, start = float32(0), 64 * cuda.blockIdx.x
    if cuda.threadIdx.x == 0:
        for i in range(start, min(start + 64, n)): total += x[i]
        sums[cuda.blockIdx.x] = total"""
NO_TREE = {"(32, 16, 8, 4, 2, 1)": "range(1, 64)", "t < half": "t == 0"}
ONE_WARP = """
    lane, total = cuda.threadIdx.x, float32(0)
    if lane < 32:
        for i in range(64 * cuda.blockIdx.x + lane, min(64 * cuda.blockIdx.x + 64, n), 32): total += x[i]
        for distance in (16, 8, 4, 2, 1): total += cuda.shfl_down_sync(0xFFFFFFFF, total, distance)
        if lane == 0: sums[cuda.blockIdx.x] = total"""
SMOOTH_WITH_A_WIDE_HALO = {"array(34": "array(36", "range(t, 34": "range(t, 36"}
WIDE_HALO = {"array((20, 20)": "array((24, 24)", "400, 256": "576, 256", "cell // 20 - 2, left + cell % 20": "cell // 24 - 2, left + cell % 24", "[cell // 20, cell % 20]": "[cell // 24, cell % 24]"}  # fmt: skip
TILE_LOADED_TWICE = {"    for cell in": "    if top + y < rows and left + x < columns: cells[y + 2, x + 2] = image[top + y, left + x]\n    cuda.syncthreads()\n    for cell in"}  # fmt: skip
CLAMPED = {"image[row, column] if is_inside else float32(0)": "image[max(0, min(row, rows - 1)), max(0, min(column, columns - 1))] * float32(is_inside)"}  # fmt: skip
STENCILS = {
    "one thread adds": ("add", in_python("add(a, b, out, n)", SERIAL_ADD), 0, TOO_MUCH),
    "one thread sums a block": ("block_sums", in_python("block_sums(x, sums, n)", SERIAL_BLOCK_SUMS), 0, TOO_MUCH),
    "one thread sums the cells": ("block_sums", edited("a7_stencil", "block_sums", NO_TREE), 0, TOO_MUCH),
    "one warp sums a block": ("block_sums", in_python("block_sums(x, sums, n)", ONE_WARP), 2, ""),
    "36 loads for 34": ("smooth", edited("a7_stencil", "smooth", SMOOTH_WITH_A_WIDE_HALO), 2, "makes 36 loads of x, and a block's budget is 34"),
    "a halo too wide": ("convolve", edited("a7_stencil", "convolve", WIDE_HALO), 4, "a block's budget is 400"),
    "the tile is loaded twice": ("convolve", edited("a7_stencil", "convolve", TILE_LOADED_TWICE), 4, "a block's budget is 400"),
    "clamped loads": ("convolve", edited("a7_stencil", "convolve", CLAMPED), 8, ""),
}  # fmt: skip


@pytest.mark.parametrize(("exercise", "answer", "points", "message"), STENCILS.values(), ids=STENCILS)
def test_each_thread_and_each_block_keeps_to_its_budget(marks, exercise, answer, points, message):
    assert_marks(marks("a7_stencil", exercise, answer), points, message)


SOFTMAXES = {
    "the first score for the maximum": ({"max(highest, score)": "score if start + j == 0 else highest"}, 13, "ends as nan"),
    "the latest score for the maximum": ({"max(highest, score)": "score"}, 13, "ends as nan"),
    "a finite start": ({"-math.inf": "-1e30"}, 15, ""),
}  # fmt: skip


@pytest.mark.parametrize(("edits", "points", "message"), SOFTMAXES.values(), ids=SOFTMAXES)
def test_large_scores_need_the_true_maximum(marks, edits, points, message):
    assert_marks(marks("a10_attention", "causal", edited("a10_attention", "causal", edits)), points, message)


@pytest.mark.parametrize("half", [0, 1])
def test_merging_needs_the_larger_maximum(marks, half):
    answer = edited("a10_attention", "merge", {"max(highest[0, i], highest[1, i])": f"highest[{half}, i]"})
    assert_marks(marks("a10_attention", "merge", answer), 4, "ends as nan")
