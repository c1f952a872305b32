"""`cuda.reduce`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from xlaviz.cuda.dispatcher import jit
from xlaviz.cuda.host import as_cuda_array, device_array
from xlaviz.errors import ArgumentError
from xlaviz.frontend.python.types import Intrinsic

cuda = Intrinsic("cuda")
_THREADS, _MAX_BLOCKS = 128, 256


def reduce(functor: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Make a function of two numbers into one that reduces an array on the device, in no particular order."""
    combine = jit(functor, device=True)

    @jit
    def reduce_blocks(values: Any, results: Any, init: Any) -> None:
        partial: Any = cuda.shared.array(_THREADS, values.dtype)
        t, i = cuda.threadIdx.x, cuda.grid(1)
        active = min(_THREADS, len(values) - cuda.blockIdx.x * _THREADS)
        if t < active:
            partial[t] = values[i]
        for j in range(i + cuda.gridsize(1), len(values), cuda.gridsize(1)):
            partial[t] = combine(partial[t], values[j])
        half = _THREADS // 2
        while half:
            cuda.syncthreads()
            if t < half and t + half < active:
                partial[t] = combine(partial[t], partial[t + half])
            half //= 2
        if t == 0:
            results[cuda.blockIdx.x] = partial[0] if init is None else combine(partial[0], init)

    def run(arr: Any, size: int | None = None, res: Any = None, init: Any = 0, stream: object = 0) -> Any:
        """Return the result or, given a device array `res`, store it in that array's first element."""
        if len(arr.shape) != 1:
            raise ArgumentError(f"cuda.reduce takes an array of one dimension, not of shape {tuple(arr.shape)}.")
        values = as_cuda_array(arr)[:size]
        start, result = np.dtype(values.dtype).type(init), device_array(1, values.dtype) if res is None else res
        if blocks := min(_MAX_BLOCKS, -(-len(values) // _THREADS)):
            partials = device_array(blocks, values.dtype)
            reduce_blocks[blocks, _THREADS](values, partials, None)
            reduce_blocks[1, _THREADS](partials, result, start)
        else:
            result[0] = start
        return result[0] if res is None else None

    return run
