# ruff: noqa: E501
"""A kernel with the right results loses marks if one thread does all the work, or if every thread repeats it.

Each answer is run through its notebook's own test cells.
"""

from typing import NamedTuple

import pytest

from tests.course import students
from xlaviz import cuda, int32
from xlaviz.course import Mistake, notebooks


class Exercise(NamedTuple):
    """`work` does item `i` of `items`. Block b has the `per_block` items from `b * per_block` on."""

    assignment: str
    parameters: str
    items: str
    per_block: int
    work: str


EXERCISES = {
    "add": Exercise("a7_stencil", "const float* a, const float* b, float* out, int n", "n", 32, "out[i] = a[i] + b[i];"),
    "smooth": Exercise("a7_stencil", "const float* x, float* out, int n", "n", 32,
        "out[i] = (i > 0 ? x[i - 1] : 0.0f) + x[i] + (i + 1 < n ? x[i + 1] : 0.0f);"),
    "block_sums": Exercise("a7_stencil", "const float* x, float* sums, int n", "(n + 63) / 64", 1,
        "float s = 0; for (int j = 64 * i; j < min(n, 64 * i + 64); j++) s += x[j]; sums[i] = s;"),
    "row_sums": Exercise("a7_stencil", "const float* x, float* sums, int rows, int columns", "rows", 1,
        "float s = 0; for (int j = 0; j < columns; j++) s += x[i * columns + j]; sums[i] = s;"),
    "transpose": Exercise("a7_stencil", "const float* a, float* out, int rows, int columns", "rows * columns", 256,
        "out[i % columns * rows + i / columns] = a[i];"),
    "convolve": Exercise("a7_stencil", "const float* image, const float* weights, float* out, int rows, int columns", "rows * columns", 256,
        """float s = 0;
        for (int w = 0; w < 25; w++) {
            int r = i / columns + w / 5 - 2, c = i % columns + w % 5 - 2;
            if (r >= 0 && r < rows && c >= 0 && c < columns) s += image[r * columns + c] * weights[w];
        }
        out[i] = s;"""),
    "matmul": Exercise("a8_matmul", "const float* a, const float* b, float* c, int m, int k, int n", "m * n", 1024,
        "float s = 0; for (int j = 0; j < k; j++) s += a[i / n * k + j] * b[j * n + i % n]; c[i] = s;"),
    "tensor_product": Exercise("a8_matmul", "const half* a, const half* b, float* c", "128 * (int)gridDim.x", 128,
        "float s = 0; for (int j = 0; j < 32; j++) s += __half2float(a[i / 8 * 32 + j]) * __half2float(b[j * 8 + i % 8]); c[i] = s;"),
    "scan_pieces": Exercise("a9_scan", "const int* x, int* out, int* totals, int n", "(n + 127) / 128", 1,
        "int s = 0; for (int j = 128 * i; j < min(n, 128 * i + 128); j++) { s += x[j]; out[j] = s; } totals[i] = s;"),
    "add_offsets": Exercise("a9_scan", "int* out, const int* totals, int n", "n", 128, "if (i >= 128) out[i] += totals[i / 128 - 1];"),
    "histogram": Exercise("a9_scan", "const unsigned char* keys, int* bins, int n", "(int)gridDim.x", 1,
        "for (int j = i; j < n; j += gridDim.x) atomicAdd(&bins[keys[j]], 1);"),
    "merge": Exercise("a10_attention", "const float* highest, const float* total, const float* accumulator, float* out, int n", "n", 32,
        """float top = fmaxf(highest[i], highest[n + i]), p = expf(highest[i] - top), q = expf(highest[n + i] - top);
        for (int e = 0; e < 8; e++) out[i * 8 + e] = (accumulator[i * 8 + e] * p + accumulator[(n + i) * 8 + e] * q) / (total[i] * p + total[n + i] * q);"""),
    "causal": Exercise("a10_attention", "const float* q, const float* k, const float* v, float* out, int queries, int keys", "queries", 32,
        """float top = -INFINITY, total = 0, sums[8] = {};
        for (int j = 0; j <= i + keys - queries; j++) {
            float s = 0;
            for (int e = 0; e < 8; e++) s += q[i * 8 + e] * k[j * 8 + e];
            float next = fmaxf(top, s), factor = expf(top - next), power = expf(s - next);
            top = next; total = total * factor + power;
            for (int e = 0; e < 8; e++) sums[e] = sums[e] * factor + power * v[j * 8 + e];
        }
        for (int e = 0; e < 8; e++) out[i * 8 + e] = sums[e] / total;"""),
}  # fmt: skip
HELPERS = students.alternative("a8_matmul")["tensor_product"].removeprefix("%%cuda").partition("__global__")[0]
ANY_TEST, COST = ".*", ".*-(cost.*|unpadded)"


def in_c(cell, body):
    """Return a kernel in which `t` numbers a block's threads, `block` the blocks, and `g` all the threads."""
    numbers = "int t = threadIdx.y * blockDim.x + threadIdx.x, block = blockIdx.y * gridDim.x + blockIdx.x, g = block * blockDim.x * blockDim.y + t;"
    return f"{HELPERS * (cell == 'tensor_product')}__global__ void {cell}({EXERCISES[cell].parameters}) {{\n{numbers}\n{body}\n}}"


def loop(cell, first="0", step="1", whole_launch=False):
    _, _, items, per_block, work = EXERCISES[cell]
    start, end = ("0", items) if whole_launch else (f"block * {per_block}", f"min({items}, (block + 1) * {per_block})")
    return f"for (int i = {start} + {first}; i < {end}; i += {step}) {{ {work} }}"


def assert_loses(cell, answer, pattern):
    """Check that an answer loses just the tests that match the pattern, and return the first message."""
    assignment = EXERCISES[cell].assignment
    sources = {one["id"]: notebooks.source(one) for one in students.NOTEBOOKS[assignment]["cells"]}
    scope, found = {}, {}
    exec(sources["setup"], scope)
    scope[cell] = in_c(cell, answer) if isinstance(answer, str) else answer
    for test in students.points(assignment):
        if test.startswith(f"{cell}-"):
            try:
                exec(sources[test], scope)
            except Mistake as mistake:
                found[test] = str(mistake)
    expected = students.lost(assignment, students.Wrong("", cell, {}, "", f"(?={cell}-){pattern}")) if pattern else []
    assert list(found) == expected, found
    return next(iter(found.values()), "")


@pytest.mark.parametrize("cell", EXERCISES)
def test_one_thread_of_the_launch_earns_nothing(cell):
    assert "a thread's budget" in assert_loses(cell, f"if (g == 0) {loop(cell, whole_launch=True)}", ANY_TEST)


@pytest.mark.parametrize("cell", EXERCISES)
def test_one_thread_of_each_block_earns_nothing(cell):
    assert "a thread's budget" in assert_loses(cell, f"if (t == 0) {loop(cell)}", ANY_TEST)


@pytest.mark.parametrize("cell", [cell for cell in EXERCISES if cell not in ("add_offsets", "histogram")])
def test_every_thread_doing_all_of_its_blocks_work_earns_nothing(cell):
    """Threads that store equal values do not race. The two exercises that add to their outputs are in `SHORTCUTS`."""
    assert "a thread's budget" in assert_loses(cell, loop(cell), ANY_TEST)


@pytest.mark.parametrize("cell", ["smooth", "convolve", "matmul", "tensor_product", "causal"])
def test_a_parallel_kernel_that_reuses_nothing_loses_only_the_marks_for_cost(cell):
    assert_loses(cell, loop(cell, "t", "blockDim.x * blockDim.y"), COST)


def serial_offsets(out, totals, n):
    if cuda.grid(1) == 0:
        for i in range(128, n):
            out[i] += totals[i // 128 - 1]


def offset_through_shared_memory(out, totals, n):
    offset, i = cuda.shared.array(1, int32), cuda.grid(1)
    if cuda.threadIdx.x == 0:
        offset[0] = totals[cuda.blockIdx.x - 1] if cuda.blockIdx.x > 0 else 0
    cuda.syncthreads()
    if i < n:
        out[i] += offset[0]


UNUSED_TENSOR_CORES = """__shared__ __align__(16) half tile[512];
    for (int row = 0; row < 16; row++) tile[place(row, t / 8) + t % 8] = a[(block * 16 + row) * 32 + t];
    __syncwarp();
    unsigned of_a[4], of_b[2] = {}; float of_c[4] = {};
    if (CONDITION) { ldmatrix(of_a, tile + place(t % 16, t / 16)); mma(of_c, of_a, of_b); }
    """ + loop("tensor_product", "t", "32")
SHORTCUTS = {
    "add: one thread adds what the others load": ("add", ANY_TEST, """__shared__ float p[32], q[32];
        p[t] = g < n ? a[g] : 0; q[t] = g < n ? b[g] : 0; __syncthreads();
        if (t == 0) for (int j = 0; j < 32; j++) p[j] += q[j];
        __syncthreads(); if (g < n) out[g] = p[t];"""),
    "smooth: one thread loads and adds": ("smooth", COST, """__shared__ float cells[34];
        if (t == 0) {
            for (int j = 0; j < 34; j++) cells[j] = g + j >= 1 && g + j <= n ? x[g + j - 1] : 0;
            for (int j = 0; j < 32; j++) cells[j] += cells[j + 1] + cells[j + 2];
        }
        __syncthreads(); if (g < n) out[g] = cells[t];"""),
    "block_sums: one thread adds two shared arrays": ("block_sums", ANY_TEST, """__shared__ float p[32], q[32];
        float value = g < n ? x[g] : 0; if (t < 32) p[t] = value; else q[t - 32] = value; __syncthreads();
        if (t == 0) { float s = 0; for (int j = 0; j < 32; j++) s += p[j] + q[j]; sums[block] = s; }"""),
    "row_sums: one thread adds what the others load": ("row_sums", ANY_TEST, """__shared__ float cells[32]; float s = 0;
        for (int j = 0; j < columns; j += 32) {
            cells[t] = j + t < columns ? x[block * columns + j + t] : 0; __syncthreads();
            if (t == 0) for (int c = 0; c < 32; c++) s += cells[c];
            __syncthreads();
        }
        if (t == 0) sums[block] = s;"""),
    "transpose: one thread turns the tile": ("transpose", COST, """__shared__ float p[256], q[256];
        int x = t % 16, y = t / 16, top = blockIdx.y * 16, left = blockIdx.x * 16;
        p[t] = top + y < rows && left + x < columns ? a[(top + y) * columns + left + x] : 0; __syncthreads();
        if (t == 0) for (int j = 0; j < 256; j++) q[j] = p[j % 16 * 16 + j / 16];
        __syncthreads(); if (left + y < columns && top + x < rows) out[(left + y) * rows + top + x] = q[t];"""),
    "convolve: one thread convolves what the others load": ("convolve", COST, """__shared__ float cells[400], sums[256];
        int top = blockIdx.y * 16, left = blockIdx.x * 16;
        for (int j = t; j < 400; j += 256) {
            int r = top + j / 20 - 2, c = left + j % 20 - 2;
            cells[j] = r >= 0 && r < rows && c >= 0 && c < columns ? image[r * columns + c] : 0;
        }
        __syncthreads();
        if (t == 0) for (int j = 0; j < 256; j++) { float s = 0; for (int w = 0; w < 25; w++) s += weights[w] * cells[(j / 16 + w / 5) * 20 + j % 16 + w % 5]; sums[j] = s; }
        __syncthreads(); if (top + t / 16 < rows && left + t % 16 < columns) out[(top + t / 16) * columns + left + t % 16] = sums[t];"""),
    "matmul: one thread multiplies, and the others store": ("matmul", COST, """__shared__ float p[32], q[32], sums[1024];
        int top = blockIdx.y * 32, left = blockIdx.x * 32;
        if (t == 0) for (int s = 0; s < k; s++) {
            for (int j = 0; j < 32; j++) { p[j] = top + j < m ? a[(top + j) * k + s] : 0; q[j] = left + j < n ? b[s * n + left + j] : 0; }
            for (int j = 0; j < 1024; j++) sums[j] = (s ? sums[j] : 0) + p[j / 32] * q[j % 32];
        }
        __syncthreads();
        for (int j = t; j < 1024; j += 256) if (top + j / 32 < m && left + j % 32 < n) c[(top + j / 32) * n + left + j % 32] = sums[j];"""),
    "tensor_product: the instructions never run": ("tensor_product", COST, UNUSED_TENSOR_CORES.replace("CONDITION", "__half2float(a[0]) < 0")),
    "tensor_product: their results are not used": ("tensor_product", COST, UNUSED_TENSOR_CORES.replace("CONDITION", "true")),
    "scan_pieces: one thread scans four shared arrays": ("scan_pieces", COST, """__shared__ int p[32], q[32], r[32], s[32], sums[128];
        int value = g < n ? x[g] : 0, sum = 0;
        if (t < 32) p[t] = value; else if (t < 64) q[t - 32] = value; else if (t < 96) r[t - 64] = value; else s[t - 96] = value;
        __syncthreads();
        if (t == 0) { for (int j = 0; j < 128; j++) { sum += j < 32 ? p[j] : j < 64 ? q[j - 32] : j < 96 ? r[j - 64] : s[j - 96]; sums[j] = sum; } totals[block] = sum; }
        __syncthreads(); if (g < n) out[g] = sums[t];"""),
    "scan_pieces: every thread adds to all later cells": ("scan_pieces", COST, """__shared__ int sums[128];
        int value = g < n ? x[g] : 0; sums[t] = 0; __syncthreads();
        for (int j = t; j < 128; j++) atomicAdd(&sums[j], value);
        __syncthreads(); if (g < n) out[g] = sums[t]; if (t == 127) totals[block] = sums[t];"""),
    "add_offsets: a serial loop in Python": ("add_offsets", ANY_TEST, serial_offsets),
    "add_offsets: a serial loop of atomics": ("add_offsets", ANY_TEST, "if (g == 0) for (int i = 128; i < n; i++) atomicAdd(&out[i], totals[i / 128 - 1]);"),
    "add_offsets: one thread adds what the others load": ("add_offsets", ANY_TEST, """__shared__ int cells[128];
        cells[t] = g < n ? out[g] : 0; __syncthreads();
        if (t == 0 && block > 0) for (int j = 0; j < 128; j++) cells[j] += totals[block - 1];
        __syncthreads(); if (g < n) out[g] = cells[t];"""),
    "add_offsets: every thread adds to the whole piece": ("add_offsets", ANY_TEST, """int cells[128], first = block * 128;
        for (int j = 0; j < 128; j++) cells[j] = first + j < n && block > 0 ? out[first + j] + totals[block - 1] : 0;
        __syncthreads(); if (g < n && block > 0) out[g] = cells[t];"""),
    "histogram: every thread reads every key": ("histogram", ANY_TEST,
        "for (int key = g; key < 256; key += 128 * gridDim.x) { int count = 0; for (int i = 0; i < n; i++) count += keys[i] == key; bins[key] = count; }"),
    "histogram: one thread counts what the others load": ("histogram", COST, """__shared__ int own[256], cells[128];
        own[t] = 0; own[t + 128] = 0;
        for (int first = block * 128; first < n; first += 128 * gridDim.x) {
            if (first + t < n) cells[t] = keys[first + t];
            __syncthreads(); if (t == 0) for (int j = 0; j < min(128, n - first); j++) own[cells[j]]++;
            __syncthreads();
        }
        __syncthreads(); for (int key = t; key < 256; key += 128) atomicAdd(&bins[key], own[key]);"""),
    "merge: one thread merges, and the others store": ("merge", ANY_TEST, f"""__shared__ float rows[256];
        if (t == 0) {loop("merge").replace("out[i * 8", "rows[i % 32 * 8")}
        __syncthreads(); if (g < n) for (int e = 0; e < 8; e++) out[g * 8 + e] = rows[t * 8 + e];"""),
    "causal: one thread attends, and the others load and store": ("causal", COST, f"""__shared__ float qs[256], ks[1024], vs[1024], rows[256];
        if (g < queries) for (int e = 0; e < 8; e++) qs[t * 8 + e] = q[g * 8 + e];
        for (int j = t; j < 8 * min(keys, block * 32 + 32 + keys - queries); j += 32) {{ ks[j] = k[j]; vs[j] = v[j]; }}
        __syncthreads();
        if (t == 0) {loop("causal").replace("out[i * 8", "rows[i % 32 * 8").replace("q[i * 8", "qs[i % 32 * 8").replace("k[j", "ks[j").replace("v[j", "vs[j")}
        __syncthreads(); if (g < queries) for (int e = 0; e < 8; e++) out[g * 8 + e] = rows[t * 8 + e];"""),
}  # fmt: skip


@pytest.mark.parametrize(("cell", "loses", "answer"), SHORTCUTS.values(), ids=SHORTCUTS)
def test_a_shortcut_is_found_in_any_memory(cell, loses, answer):
    message = assert_loses(cell, answer, loses)
    assert "a thread's budget" in message or "runs no ldmatrix" in message


HONEST = {
    "add: four elements a thread": ("add", "if (t < 8) for (int i = block * 32 + t * 4; i < min(n, block * 32 + t * 4 + 4); i++) out[i] = a[i] + b[i];"),
    "smooth: shuffles": ("smooth", """float own = g < n ? x[g] : 0, before = __shfl_up_sync(~0u, own, 1), after = __shfl_down_sync(~0u, own, 1);
        if (t == 0) before = g > 0 ? x[g - 1] : 0;
        if (t == 31) after = g + 1 < n ? x[g + 1] : 0;
        if (g < n) out[g] = before + own + after;"""),
    "block_sums: atomics": ("block_sums", "if (t == 0) sums[block] = 0; __syncthreads(); if (g < n) atomicAdd(&sums[block], x[g]);"),
    "block_sums: eight sums of eight": ("block_sums", """__shared__ float cells[64]; cells[t] = g < n ? x[g] : 0; __syncthreads();
        if (t < 8) for (int j = 8; j < 64; j += 8) cells[t] += cells[t + j];
        __syncthreads(); if (t == 0) { sums[block] = 0; for (int j = 0; j < 8; j++) sums[block] += cells[j]; }"""),
    "row_sums: one lane adds the partial sums and the columns left over": ("row_sums", """__shared__ float cells[32]; cells[t] = 0;
        for (int j = 0; j < columns / 32; j++) cells[t] += x[block * columns + 32 * j + t];
        __syncthreads();
        if (t == 0) { for (int j = 1; j < 32; j++) cells[0] += cells[j]; for (int j = columns / 32 * 32; j < columns; j++) cells[0] += x[block * columns + j]; sums[block] = cells[0]; }"""),
    "row_sums: a tree for each 32 columns": ("row_sums", """__shared__ float cells[32]; float s = 0;
        for (int j = 0; j < columns; j += 32) {
            cells[t] = j + t < columns ? x[block * columns + j + t] : 0; __syncthreads();
            for (int d = 16; d > 0; d /= 2) { if (t < d) cells[t] += cells[t + d]; __syncthreads(); }
            s += cells[0]; __syncthreads();
        }
        if (t == 0) sums[block] = s;"""),
    "convolve: four outputs a thread, summed in place": ("convolve", """__shared__ float cells[400];
        int top = blockIdx.y * 16, left = blockIdx.x * 16;
        if (t < 64) for (int j = t; j < 400; j += 64) {
            int r = top + j / 20 - 2, c = left + j % 20 - 2;
            cells[j] = r >= 0 && r < rows && c >= 0 && c < columns ? image[r * columns + c] : 0;
        }
        __syncthreads();
        if (t < 64) for (int j = t; j < 256; j += 64) if (top + j / 16 < rows && left + j % 16 < columns) {
            int at = (top + j / 16) * columns + left + j % 16; out[at] = 0;
            for (int w = 0; w < 25; w++) out[at] += weights[w] * cells[(j / 16 + w / 5) * 20 + j % 16 + w % 5];
        }"""),
    "matmul: deep tiles, and sums in shared memory": ("matmul", """__shared__ float p[32][64], q[64][32], sums[1024];
        int top = blockIdx.y * 32, left = blockIdx.x * 32;
        for (int j = t; j < 1024; j += 256) sums[j] = 0;
        for (int s = 0; s < k; s += 64) {
            for (int j = t; j < 2048; j += 256) {
                p[j / 64][j % 64] = top + j / 64 < m && s + j % 64 < k ? a[(top + j / 64) * k + s + j % 64] : 0;
                q[j / 32][j % 32] = s + j / 32 < k && left + j % 32 < n ? b[(s + j / 32) * n + left + j % 32] : 0;
            }
            __syncthreads();
            for (int j = t; j < 1024; j += 256) for (int d = 0; d < 64; d++) sums[j] += p[j / 32][d] * q[d][j % 32];
            __syncthreads();
        }
        for (int j = t; j < 1024; j += 256) if (top + j / 32 < m && left + j % 32 < n) c[(top + j / 32) * n + left + j % 32] = sums[j];"""),
    "scan_pieces: four threads scan 32 elements each": ("scan_pieces", """__shared__ int cells[128], sums[128];
        cells[t] = g < n ? x[g] : 0; __syncthreads();
        if (t < 4) { int s = 0; for (int j = 32 * t; j < 32 * t + 32; j++) { s += cells[j]; sums[j] = s; } }
        __syncthreads(); int value = sums[t]; for (int j = 31; j < t / 32 * 32; j += 32) value += sums[j];
        if (g < n) out[g] = value; if (t == 127) totals[block] = value;"""),
    "scan_pieces: Sklansky's network": ("scan_pieces", """__shared__ int cells[128]; cells[t] = g < n ? x[g] : 0; __syncthreads();
        for (int d = 1; d < 128; d *= 2) { if (t & d) cells[t] += cells[(t & ~(d - 1)) - 1]; __syncthreads(); }
        if (g < n) out[g] = cells[t]; if (t == 0) totals[block] = cells[127];"""),
    "add_offsets: the offset through shared memory": ("add_offsets", offset_through_shared_memory),
    "add_offsets: a grid-stride loop": ("add_offsets", "for (int i = 128 + g; i < n; i += 128 * gridDim.x) out[i] += totals[i / 128 - 1];"),
    "add_offsets: atomics": ("add_offsets", "if (block > 0 && g < n) atomicAdd(&out[g], totals[block - 1]);"),
    "add_offsets: backwards": ("add_offsets", "int i = n - 1 - g; if (i >= 128) out[i] += totals[i / 128 - 1];"),
    "add_offsets: a shuffle": ("add_offsets", "int offset = __shfl_sync(~0u, t % 32 == 0 && block > 0 ? totals[block - 1] : 0, 0); if (g < n) out[g] += offset;"),
    "add_offsets: vectors of four": ("add_offsets", """int i = block * 128 + t * 4;
        if (block == 0 || t >= 32) return;
        int offset = totals[block - 1];
        if (i + 4 <= n) { int4 v = ((int4*)out)[i / 4]; v.x += offset; v.y += offset; v.z += offset; v.w += offset; ((int4*)out)[i / 4] = v; }
        else for (; i < n; i++) out[i] += offset;"""),
    "histogram: one thread adds the block's bins": ("histogram", """__shared__ int own[256]; own[t] = 0; own[t + 128] = 0; __syncthreads();
        for (int i = g; i < n; i += 128 * gridDim.x) atomicAdd(&own[keys[i]], 1);
        __syncthreads(); if (t == 0) for (int key = 0; key < 256; key++) atomicAdd(&bins[key], own[key]);"""),
    "histogram: bins for each warp": ("histogram", """__shared__ int own[1024]; for (int j = t; j < 1024; j += 128) own[j] = 0; __syncthreads();
        for (int i = g; i < n; i += 128 * gridDim.x) atomicAdd(&own[t / 32 * 256 + keys[i]], 1);
        __syncthreads(); for (int j = t; j < 256; j += 128) atomicAdd(&bins[j], own[j] + own[j + 256] + own[j + 512] + own[j + 768]);"""),
    "merge: nothing is kept in a register": ("merge", """if (g < n) for (int e = 0; e < 8; e++) {
            out[g * 8 + e] = 0;
            for (int h = 0; h < 2; h++) out[g * 8 + e] += accumulator[(h * n + g) * 8 + e] * expf(highest[h * n + g] - fmaxf(highest[g], highest[n + g]));
            out[g * 8 + e] /= total[g] * expf(highest[g] - fmaxf(highest[g], highest[n + g])) + total[n + g] * expf(highest[n + g] - fmaxf(highest[g], highest[n + g]));
        }"""),
    "causal: a softmax for each element of the output": ("causal", """__shared__ float qs[256], ks[256], vs[256];
        float top[8], total[8] = {}, sums[8] = {};
        for (int e = 0; e < 8; e++) { top[e] = -INFINITY; qs[t * 8 + e] = g < queries ? q[g * 8 + e] : 0; }
        for (int first = 0; first < min(keys, block * 32 + 32 + keys - queries); first += 32) {
            for (int j = t; j < min(256, 8 * (keys - first)); j += 32) { ks[j] = k[first * 8 + j]; vs[j] = v[first * 8 + j]; }
            __syncthreads();
            for (int e = 0; e < 8; e++) for (int j = 0; j < 32; j++) if (g < queries && first + j <= g + keys - queries) {
                float s = 0; for (int d = 0; d < 8; d++) s += qs[t * 8 + d] * ks[j * 8 + d];
                float next = fmaxf(top[e], s), factor = expf(top[e] - next), power = expf(s - next);
                top[e] = next; total[e] = total[e] * factor + power; sums[e] = sums[e] * factor + power * vs[j * 8 + e];
            }
            __syncthreads();
        }
        if (g < queries) for (int e = 0; e < 8; e++) out[g * 8 + e] = sums[e] / total[e];"""),
}  # fmt: skip


@pytest.mark.parametrize(("cell", "answer"), HONEST.values(), ids=HONEST)
def test_another_way_to_share_the_work_earns_full_marks(cell, answer):
    assert_loses(cell, answer, "")
