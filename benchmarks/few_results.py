"""Reductions of a few long rows or columns, drawn at random. A block for each result would leave most SMs idle.

The environment variable SEED draws others.
"""

import os
from functools import partial
from typing import Any

from benchmarks.drawn import Draws, Spec, softmax, standardize


def rms_norm(xp: Any, x: Any, axis: int) -> Any:
    return x / xp.sqrt(xp.mean(x * x, axis, keepdims=True) + 1e-6)


def sum_exp(xp: Any, x: Any, axis: int) -> Any:
    return xp.sum(xp.exp(x), axis)


def argmax(xp: Any, x: Any, axis: int) -> Any:
    return xp.argmax(x, axis)


def draw(seed: int, each: int = 20) -> dict[str, tuple[str, Any, list[Spec]]]:
    workloads = {}
    for function in (softmax, standardize, rms_norm, sum_exp, argmax):
        for number in range(each):
            d, axis = Draws(f"{seed} {function.__name__} {number}"), number % 2
            dims = (d.size(1, 400), d.size(4000, 400_000)) if axis else (d.size(500, 100_000), d.size(2, 1000))
            dtype = d.choice(("float16", "float32"))
            name = f"{function.__name__}_{dtype}_{dims[0]}x{dims[1]}_axis{axis}"
            workloads[name] = function.__name__, partial(function, axis=axis), [(dims, dtype)]
    return workloads


WORKLOADS = draw(int(os.environ.get("SEED", "0")))
