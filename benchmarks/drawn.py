"""Workloads of sizes and types drawn at random, to catch rules that suit only the shapes they were tried on.

The environment variable SEED draws others, and MEGABYTES sets about how large an input is: 150 by default.
"""

import math
import os
import random
from collections.abc import Callable
from functools import partial
from typing import Any

Spec = tuple[tuple[int, ...], str]
Drawn = tuple[Callable[..., Any], list[Spec]]
WIDTHS = {"uint8": 1, "int8": 1, "float16": 2, "float32": 4, "int32": 4, "float64": 8}
BYTES = float(os.environ.get("MEGABYTES", "150")) * 1e6
FLOATS = ("float16", "float32", "float32", "float64")


class Draws(random.Random):
    def size(self, least: int, most: int) -> int:
        """Spread evenly over the orders of magnitude. One size in four is round."""
        n = round(least * (most / least) ** self.random())
        return max(least, n // 2 ** (n.bit_length() - 2) * 2 ** (n.bit_length() - 2)) if self.random() < 0.25 else n

    def array(self, *dims: int | None, types: tuple[str, ...] = tuple(WIDTHS)) -> Spec:
        """The one size that is None makes up the bytes."""
        dtype = self.choice(types)
        rest = max(2, round(self.uniform(0.4, 1.6) * BYTES / WIDTHS[dtype] / math.prod(filter(None, dims))))
        return tuple(n or self.size(rest, rest + rest // 8) for n in dims), dtype


def mapped(d: Draws) -> Drawn:
    x = d.array(None, d.size(3, 20000))
    return d.choice([(lambda xp, a, b: a * b, [x, x]), (lambda xp, a, b: a + b, [x, (x[0][1:], x[1])])])


def sliced(d: Draws) -> Drawn:
    a, b, c = d.randrange(3), d.randrange(8), d.randrange(1, 8)
    return lambda xp, x: x[a:, b:-c] * 3, [d.array(None, d.size(100, 20000))]


def smoothed(d: Draws) -> Drawn:
    def cross(xp: Any, x: Any) -> Any:
        return (x[:-2, 1:-1] + x[2:, 1:-1]) + (x[1:-1, :-2] + x[1:-1, 2:]) + x[1:-1, 1:-1]

    return cross, [d.array(None, d.size(500, 10000), types=FLOATS)]


def flipped(d: Draws) -> Drawn:
    axis = d.choice((1, 2, 2))
    return lambda xp, x: xp.flip(x, (axis,)), [d.array(None, d.size(30, 2000), d.size(2, 3000))]


def joined(d: Draws) -> Drawn:
    (rows, columns), dtype = d.array(None, d.size(2, 500))
    return lambda xp, a, b: xp.concatenate([a, b], 1), [((rows, columns), dtype), ((rows, d.size(1, columns)), dtype)]


def _reduced(d: Draws, axes: tuple[int, ...], *dims: int | None) -> Drawn:
    x = d.array(*dims)
    if x[1] in ("float32", "float64", "int32"):
        return lambda xp, x: xp.sum(x, axes, dtype=x.dtype), [x]
    return lambda xp, x: xp.max(x, axes), [x]


def _permuted(d: Draws, order: list[int], *dims: int | None) -> Drawn:
    while order == sorted(order):
        d.shuffle(order)
    return lambda xp, x: xp.transpose(x, tuple(order)), [d.array(*dims)]


def softmax(xp: Any, x: Any, axis: int) -> Any:
    powers = xp.exp(x - xp.max(x, axis, keepdims=True))
    return powers / xp.sum(powers, axis, keepdims=True)


def standardize(xp: Any, x: Any, axis: int) -> Any:
    x = x - xp.mean(x, axis, keepdims=True)
    return x / xp.sqrt(xp.mean(x * x, axis, keepdims=True) + 1e-6)


def _rescaled(d: Draws, axis: int, *dims: int | None) -> Drawn:
    function = partial(d.choice((softmax, standardize)), axis=axis)
    return function, [d.array(*dims, types=("float16", "float32", "float32"))]


def moments(d: Draws) -> Drawn:
    channels, edge = d.size(3, 1024), d.size(5, 60)
    axes, dims = d.choice([((0, 1, 2), (edge, edge, channels)), ((0, 2, 3), (channels, edge, edge))])
    return lambda xp, x: (xp.sum(x, axes), xp.sum(x * x, axes)), [d.array(None, *dims, types=("float32",))]


KINDS: dict[str, Callable[[Draws], Drawn]] = {
    **{kind.__name__: kind for kind in (mapped, sliced, smoothed, flipped, joined, moments)},
    "short_rows": lambda d: _reduced(d, (1,), None, d.size(2, 300)),
    "long_rows": lambda d: _reduced(d, (1,), None, d.size(300, 10**7)),
    "columns": lambda d: _reduced(d, (0,), None, d.size(2, 10**5)),
    "middle": lambda d: _reduced(d, (1,), None, d.size(8, 1000), d.size(2, 300)),
    "argmax": lambda d: (lambda xp, x: xp.argmax(x, 1), [d.array(None, d.size(4, 5000), types=FLOATS[:2])]),
    "matrix": lambda d: _permuted(d, [1, 0], None, d.size(1000, 20000)),
    "matrices": lambda d: _permuted(d, [0, 2, 1], None, d.size(2, 200), d.size(2, 200)),
    "to_planes": lambda d: _permuted(d, [0, 3, 1, 2], None, d.size(20, 800), d.size(20, 800), d.size(2, 64)),
    "to_pixels": lambda d: _permuted(d, [0, 2, 3, 1], None, d.size(2, 64), d.size(20, 800), d.size(20, 800)),
    "permuted": lambda d: _permuted(d, [*range(rank := d.randrange(4, 7))], None, *d.choices(range(5, 40), k=rank - 1)),
    "rescaled_rows": lambda d: _rescaled(d, 1, None, d.size(4, 40000)),
    "rescaled_columns": lambda d: _rescaled(d, 1, None, d.size(30, 1000), d.size(16, 3000)),
}


def draw(seed: int, each: int = 3) -> dict[str, tuple[str, Callable[..., Any], list[Spec]]]:
    workloads = {}
    for kind, make in KINDS.items():
        for number in range(each):
            function, specs = make(Draws(f"{seed} {kind} {number}"))
            dims, dtype = specs[0]
            workloads[f"{kind}_{dtype}_{'x'.join(map(str, dims))}"] = kind, function, specs
    return workloads


WORKLOADS = draw(int(os.environ.get("SEED", "0")))
