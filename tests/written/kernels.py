"""Small hand-written kernels, right and wrong, with their launches."""

import numpy as np

import xlaviz as xv
from xlaviz import cuda, float32


def numbers(*shape, dtype=np.float32, seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) * 8).astype(dtype)


def line_of(kernel, text):
    """Return the number of the one line of a kernel that has some text."""
    lines = {n for source in kernel.body.sources.values() for n, line in source.items() if text in line}
    (number,) = lines
    return number


def _transpose(a, out):
    tile = cuda.shared.array((32, 32), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    top, left = cuda.blockIdx.y * 32, cuda.blockIdx.x * 32
    for j in range(0, 32, 8):
        tile[y + j, x] = a[top + y + j, left + x]
    cuda.syncthreads()
    for k in range(0, 32, 8):
        out[left + y + k, top + x] = tile[x, y + k]


TRANSPOSE = """
#define N 32
__global__ void other(float *a) { __shared__ float tile[4][4]; tile[0][0] = 1; a[0] = tile[0][0]; }
__global__ void transpose(const float *a, float *out) {
    __shared__ float tile[N * N];  // tile[i] is not code
    int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * N, left = blockIdx.x * N;
    for (int j = 0; j < N; j += 8)
        tile[(y + j) * N + x] = a[(top + y + j) * 96 + left + x];
    __syncthreads();
    for (int k = 0; k < N; k += 8)
        out[(left + y + k) * 64 + top + x] = tile[x * N + y + k];
}
"""


def transpose(source=_transpose, **options):
    arrays = numbers(64, 96), np.zeros((96, 64), np.float32)
    return xv.kernel(source, *arrays, grid=(3, 2), block=(32, 8), device="h100", **options)


def _block_sum(x, sums):
    partial = cuda.shared.array(64, float32)
    t = cuda.threadIdx.x
    partial[t] = x[cuda.grid(1)]
    cuda.syncthreads()
    reach = 1
    while reach < 64:
        if t % (2 * reach) == 0:
            partial[t] += partial[t + reach]
        cuda.syncthreads()
        reach *= 2
    if t == 0:
        sums[cuda.blockIdx.x] = partial[0]


def block_sum():
    x = np.arange(128, dtype=np.float32)
    return xv.kernel(_block_sum, x, np.zeros(2, np.float32), grid=2, block=64, device="h100")


def _reverse(a):
    row = cuda.shared.array(64, float32)
    t = cuda.threadIdx.x
    for r in range(a.shape[0]):
        row[t] = a[r, t]
        a[r, t] = row[63 - t]


REVERSE = """__global__ void reverse(float *a) {
    __shared__ float row[64];
    for (int r = 0; r < 3; r++) {
        if (r < 5)
            row[threadIdx.x] = a[r * 64 + threadIdx.x];
        a[r * 64 + threadIdx.x] = row[63 - threadIdx.x];
    }
}"""


def racing(source=_reverse):
    """It lacks two barriers."""
    return xv.kernel(source, numbers(3, 64), grid=1, block=64, device="h100")


def _unguarded(a, b):
    i = cuda.grid(1)
    b[i] = a[i] + a[i]


def overrun():
    return xv.kernel(_unguarded, numbers(50), np.zeros(50, np.float32), grid=2, block=32, device="h100")


def _count(keys, table, counts):
    i = cuda.grid(1)
    key = keys[i]
    while key > 0:
        cuda.atomic.add(counts, key % 8, table[key])
        key //= 16


def counting(seed=0):
    keys = np.random.default_rng(seed).integers(0, 4096, 96).astype(np.int32)
    arrays = keys, np.ones(4096, np.int32), np.zeros(8, np.int32)
    return xv.kernel(_count, *arrays, grid=2, block=48, device="h100")


def _cube(out):
    x, y, z = cuda.grid(3)
    if x + y + z < 6:
        out[z, y, x] = 100 * z + 10 * y + x


def cube():
    return xv.kernel(_cube, np.zeros((2, 3, 8), np.int32), grid=2, block=(4, 3, 2), device="h100")
