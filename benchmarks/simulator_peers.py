"""The tiled transpose on numba's CUDA simulator and on Triton's interpreter."""

import os

os.environ.update(NUMBA_ENABLE_CUDASIM="1", TRITON_INTERPRET="1")

import numpy as np
import torch
import triton
import triton.language as tl
from numba import cuda, float32

TILE, ROWS = 32, 4


@cuda.jit
def _numba_kernel(x, out):
    tile = cuda.shared.array((TILE, TILE + 1), float32)
    row, column, lane = cuda.blockIdx.y * TILE, cuda.blockIdx.x * TILE, cuda.threadIdx.x
    for i in range(cuda.threadIdx.y, TILE, ROWS):
        tile[i, lane] = x[row + i, column + lane]
    cuda.syncthreads()
    for i in range(cuda.threadIdx.y, TILE, ROWS):
        out[column + i, row + lane] = tile[lane, i]


def with_numba(x: np.ndarray) -> np.ndarray:
    out = np.empty_like(x)
    _numba_kernel[(len(x) // TILE,) * 2, (TILE, ROWS)](x, out)
    return out


@triton.jit
def _triton_kernel(x, out, n, tile: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)
    columns = tl.program_id(1) * tile + tl.arange(0, tile)
    block = tl.load(x + rows[:, None] * n + columns[None, :])
    tl.store(out + columns[:, None] * n + rows[None, :], tl.trans(block))


def with_triton(x: np.ndarray) -> np.ndarray:
    out = torch.empty(x.shape)
    _triton_kernel[(len(x) // TILE,) * 2](torch.from_numpy(x), out, len(x), TILE)
    return out.numpy()
