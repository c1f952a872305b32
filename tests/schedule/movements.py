"""Seeded fusions that only move and map elements, written as HLO and worked out in numpy side by side."""

import math
import random

import numpy as np

from tests.hlo_text import braces

TYPES = {"u8": np.uint8, "s16": np.int16, "s32": np.int32, "s64": np.int64}
SIZES = (1, 2, 3, 3, 4, 5, 7, 8, 16, 17, 32, 33, 48, 64, 77, 128, 131, 256, 301)


class Movements:
    """`lines` is the fusion, `arguments` its inputs and `results` what numpy makes of them."""

    def __init__(self, seed, most=60000):
        self.random, self.rng, self.most = random.Random(seed), np.random.default_rng(seed), most
        self.lines, self.arguments, self.arrays, self.shapes = [], [], {}, {}
        self.dtype = self.random.choice(list(TYPES))
        dims = ()
        while not most // 30 < math.prod(dims) < most:
            dims = [self.random.choice(SIZES) for _ in range(self.random.randint(1, 5))]
        x = self.parameter(dims)
        for _ in range(self.random.randint(1, 3)):
            x = self.random.choice(self.OPERATIONS)(self, x)
        roots = [x, self.map(x)] if self.random.random() < 0.15 else [x]
        if len(roots) > 1:
            self.lines.append(f"both = ({', '.join(map(self.shapes.get, roots))}) tuple({', '.join(roots)})")
        self.results = [self.arrays[root] for root in roots]

    def add(self, array, text, layout=None):
        name, dtype = f"v{len(self.lines)}", next(name for name, kind in TYPES.items() if kind == array.dtype)
        self.arrays[name], self.shapes[name] = array, f"{dtype}{list(array.shape)}{braces(layout) if layout else ''}"
        self.lines.append(f"{name} = {self.shapes[name]} {text}")
        return name

    def shuffled(self, n):
        return self.random.sample(range(n), n)

    def parameter(self, dims, like=None):
        dtype = self.arrays[like].dtype if like else TYPES[self.dtype]
        self.arguments.append(self.rng.integers(0, 2**31, dims).astype(dtype))
        layout = self.shuffled(len(dims)) if self.random.random() < 0.15 else None
        return self.add(self.arguments[-1], f"parameter({len(self.arguments) - 1})", layout)

    def transpose(self, x):
        order = self.shuffled(self.arrays[x].ndim)
        return self.add(self.arrays[x].transpose(order), f"transpose({x}), dimensions={braces(order)}")

    def reverse(self, x):
        axes = self.shuffled(self.arrays[x].ndim)[: self.random.randint(1, 2)]
        return self.add(np.flip(self.arrays[x], axes), f"reverse({x}), dimensions={braces(axes)}")

    def cut(self, x, cuts):
        text = ", ".join(f"[{s.start}:{s.stop}:{s.step}]" for s in cuts)
        return self.add(self.arrays[x][tuple(cuts)], f"slice({x}), slice={{{text}}}")

    def slice(self, x):
        def part(n):
            start = self.random.randint(0, n // 3)
            return slice(start, n - self.random.randint(0, n // 3), self.random.choice((1, 1, 1, 2, 3)))

        return self.cut(x, [part(n) if self.random.random() < 0.6 else slice(0, n, 1) for n in self.arrays[x].shape])

    def stencil(self, x):
        dims = self.arrays[x].shape
        halos = [min(n - 1, self.random.choice((0, 1, 2))) for n in dims]

        def shifted():
            starts = [self.random.randint(0, halo) for halo in halos]
            return self.cut(x, [slice(s, s + n - halo, 1) for s, n, halo in zip(starts, dims, halos, strict=True)])

        return self.combine(self.combine(shifted(), shifted()), shifted())

    def twice(self, x):
        """Read one value in two ways."""
        dims, axis = self.arrays[x].shape, self.random.randrange(self.arrays[x].ndim)
        if dims[axis] == 1 or self.random.random() < 0.4:
            return self.combine(x, self.reverse(x))
        at = self.random.randint(1, dims[axis] - 1)
        halves = slice(at, dims[axis], 1), slice(0, at, 1)
        parts = [self.cut(x, [half if d == axis else slice(0, n, 1) for d, n in enumerate(dims)]) for half in halves]
        return self.add(np.roll(self.arrays[x], -at, axis), f"concatenate({', '.join(parts)}), dimensions={{{axis}}}")

    def window(self, x):
        array = self.arrays[x]
        sizes = [min(n, self.random.choice((1, 1, 2, 3))) for n in array.shape]
        steps = [self.random.choice((1, 1, 2)) for _ in sizes]
        windows = np.lib.stride_tricks.sliding_window_view(array, sizes)[tuple(slice(None, None, n) for n in steps)]
        sums = windows.sum(tuple(range(array.ndim, 2 * array.ndim)), array.dtype)
        if array.dtype != np.int32:
            return self.reverse(x)
        text = f"size={'x'.join(map(str, sizes))} stride={'x'.join(map(str, steps))}"
        zero = self.add(np.array(0, array.dtype), "constant(0)")
        return self.add(sums, f"reduce-window({x}, {zero}), window={{{text}}}, to_apply=add_s32")

    def combine(self, x, y):
        return self.add(self.arrays[x] - self.arrays[y], f"subtract({x}, {y})")

    def operand(self, x):
        return self.combine(x, self.parameter(self.arrays[x].shape, x))

    def bias(self, x):
        dims = self.arrays[x].shape
        axes = sorted(self.shuffled(len(dims))[: self.random.randint(1, 2)])
        small = self.parameter([dims[d] for d in axes], x)
        spread = np.broadcast_to(self.arrays[small].reshape([n if d in axes else 1 for d, n in enumerate(dims)]), dims)
        return self.combine(x, self.add(spread, f"broadcast({small}), dimensions={braces(axes)}"))

    def concatenate(self, x):
        dims, axis = list(self.arrays[x].shape), self.random.randrange(self.arrays[x].ndim)
        dims[axis] = self.random.randint(1, dims[axis])
        parts = self.random.sample([x, self.parameter(dims, x)], 2)
        joined = np.concatenate([self.arrays[part] for part in parts], axis)
        return self.add(joined, f"concatenate({', '.join(parts)}), dimensions={{{axis}}}")

    def pad(self, x):
        ends = [(self.random.randint(0, 2), self.random.randint(0, 1)) for _ in self.arrays[x].shape]
        seven = self.add(np.array(7, self.arrays[x].dtype), "constant(7)")
        text = "x".join(f"{low}_{high}" for low, high in ends)
        return self.add(np.pad(self.arrays[x], ends, constant_values=7), f"pad({x}, {seven}), padding={text}")

    def reshape(self, x):
        left, dims = self.arrays[x].size, []
        for _ in range(self.random.randint(0, 3)):
            dims.append(self.random.choice([n for n in range(1, 130) if left % n == 0]))
            left //= dims[-1]
        return self.add(self.arrays[x].reshape(left, *dims), f"reshape({x})")

    def map(self, x):
        if self.random.random() < 0.5:
            return self.add(~self.arrays[x], f"not({x})")
        return self.add(self.arrays[x].astype(self.random.choice(list(TYPES.values()))), f"convert({x})")

    OPERATIONS = (
        *[transpose] * 3,
        reverse,
        slice,
        stencil,
        twice,
        window,
        operand,
        bias,
        concatenate,
        pad,
        reshape,
        map,
    )
