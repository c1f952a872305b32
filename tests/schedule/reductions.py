"""Seeded reductions as HLO text, with numpy's answers. Inputs are small integers, so sums are exact in any order."""

import random
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import xlaviz as xv
from tests.hlo_text import argmax_reducer, braces
from xlaviz.errors import ScheduleError
from xlaviz.schedule.device import DEVICES

SMALL = [replace(DEVICES[name], name=f"small {name}", cores=2) for name in ("t4", "h100", "mi300")]
"""Cards that a small array fills, so that it is scheduled as a large one would be."""

TYPES = {"f32": np.float32, "f16": np.float16, "f64": np.float64, "s32": np.int32, "s8": np.int8, "s16": np.int16}


class Case(NamedTuple):
    text: str
    arguments: list[np.ndarray]
    results: list[np.ndarray]


class Writer:
    """Writes a module around reduces of `x` over some axes. Values are (name, type, whether as large as x, array)."""

    def __init__(self, dims, axes, seed):
        self.dims, self.axes, self.rng = tuple(dims), tuple(axes), np.random.default_rng(seed)
        self.kept = [d for d in range(len(dims)) if d not in axes]
        self.reducers, self.lines, self.arguments, self.values = [], [], [], {}

    def add(self, array, text):
        name, array = f"v{len(self.values)}", np.asarray(array)
        self.values[name] = array
        self.lines.append(f"{name} = {self.shape(name)} {text}")
        return name

    def dtype(self, name):
        return next(key for key, kind in TYPES.items() if kind == self.values[name].dtype)

    def shape(self, name):
        return f"{self.dtype(name)}[{','.join(map(str, self.values[name].shape))}]"

    def parameter(self, dtype, dims=None):
        self.arguments.append(self.rng.integers(-3, 4, self.dims if dims is None else dims).astype(TYPES[dtype]))
        return self.add(self.arguments[-1], f"parameter({len(self.arguments) - 1})")

    def apply(self, opcode, function, *names):
        return self.add(function(*(self.values[name] for name in names)), f"{opcode}({', '.join(names)})")

    def convert(self, name, dtype):
        return self.add(self.values[name].astype(TYPES[dtype]), f"convert({name})")

    def spread(self, name, along=None):
        along = self.kept if along is None else along
        array = np.expand_dims(self.values[name], [d for d in range(len(self.dims)) if d not in along])
        return self.add(np.broadcast_to(array, self.dims), f"broadcast({name}), dimensions={braces(along)}")

    def constant(self, dtype, value):
        return self.add(TYPES[dtype](value), f"constant({value})")

    def reduce(self, name, opcode, init):
        t, reducer = self.dtype(name), f"r{len(self.reducers)}"
        # Adding by way of two negations hides the identity, so partial results need their has-value flag.
        body = f"ROOT c = {t}[] {opcode}(a, b)"
        if opcode == "disguised":
            body = f"n = {t}[] negate(b)\n ROOT c = {t}[] subtract(a, n)"
        self.reducers.append(f"{reducer} {{\n a = {t}[] parameter(0)\n b = {t}[] parameter(1)\n {body}\n}}")
        function = np.maximum if opcode == "maximum" else np.add
        array = function.reduce(self.values[name], self.axes, dtype=TYPES[t], initial=init)
        return self.add(
            array, f"reduce({name}, {self.constant(t, init)}), dimensions={braces(self.axes)}, to_apply={reducer}"
        )

    def argmax(self, name):
        t, axis, array = self.dtype(name), self.axes[-1], self.values[name]
        self.reducers.append(argmax_reducer(t))
        positions = np.indices(self.dims, np.int32)[axis]
        iota = self.add(positions, f"iota(), iota_dimension={axis}")
        best = np.where(array == array.max(self.axes, keepdims=True), positions, 2**30).min(self.axes)
        sizes = ",".join(str(self.dims[d]) for d in self.kept)
        inits = f"{self.constant(t, -100)}, {self.constant('s32', 0)}"
        self.lines.append(
            f"both = ({t}[{sizes}], s32[{sizes}]) reduce({name}, {iota}, {inits}), "
            f"dimensions={braces(self.axes)}, to_apply=argmax"
        )
        return self.add(best, "get-tuple-element(both), index=1")

    def case(self, *names):
        root = f"ROOT result = ({', '.join(map(self.shape, names))}) tuple({', '.join(names)})"
        text = "\n".join([*self.reducers, "ENTRY main {", *self.lines, root, "}"])
        return Case(text, self.arguments, [self.values[name] for name in names])


def summable(w, x):
    """Half floats would round a long sum."""
    return w.convert(x, "f32") if w.dtype(x) == "f16" else x


def total(w, x):
    return [w.reduce(summable(w, x), "add", 5)]


def largest(w, x):
    return [w.reduce(x, "maximum", -100)]


def flagged(w, x):
    return [w.reduce(summable(w, x), "disguised", 7)]


def argmax(w, x):
    return [w.argmax(x)]


def moments(w, x):
    """Siblings, with an epilogue that needs both and another operand."""
    x = summable(w, x)
    first, second = w.reduce(x, "add", 0), w.reduce(w.apply("multiply", np.multiply, x, x), "add", 1)
    scale = w.parameter(w.dtype(x), w.values[first].shape)
    return [first, w.apply("subtract", np.subtract, second, w.apply("multiply", np.multiply, first, scale))]


def side_output(w, x):
    bias = w.spread(w.parameter(w.dtype(x), w.dims[-1:]), [len(w.dims) - 1])
    shifted = w.apply("add", np.add, x, bias)
    return [shifted, w.reduce(shifted, "maximum", -100)]


def reversed_too(w, x):
    """`x` is needed in two places, so no cell can stand for it."""
    flipped = w.add(np.flip(w.values[x], w.axes[-1]), f"reverse({x}), dimensions={{{w.axes[-1]}}}")
    both = w.apply("multiply", np.multiply, x, flipped)
    return [w.apply("subtract", np.subtract, x, w.spread(w.reduce(both, "maximum", -100)))]


def three_passes(w, x):
    """The shape of a softmax, in exact arithmetic."""
    x = summable(w, x)
    shifted = w.apply("abs", np.abs, w.apply("subtract", np.subtract, x, w.spread(w.reduce(x, "maximum", -100))))
    norm = w.apply("negate", np.negative, w.reduce(shifted, "add", 2))
    return [w.apply("add", np.add, shifted, w.spread(norm)), norm]


def two_passes(w, x):
    """The shape of a logsumexp, or of a variance."""
    x = summable(w, x)
    peak = w.reduce(x, "maximum", -100)
    rest = w.reduce(w.apply("subtract", np.subtract, x, w.spread(peak)), "add", 0)
    return [w.apply("add", np.add, rest, peak)]


KINDS = (total, largest, flagged, argmax, moments, side_output, reversed_too, three_passes, two_passes)
SIZES = (2, 3, 4, 5, 7, 8, 10, 12, 16, 31, 33, 49, 64, 96, 100, 130, 257, 512, 1001, 2048, 5003, 20011, 70000)


def written(kind, dims, axes, dtype="f32", seed=0):
    w = Writer(dims, axes, seed)
    return w.case(*kind(w, w.parameter(dtype)))


def random_case(seed, most=150_000):
    rng = random.Random(seed)
    rank, axes = rng.choice([(1, [0]), (2, [1]), (2, [1]), (2, [0]), (3, [1]), (3, [0, 2]), (3, [2]), (4, [1, 2])])
    while np.prod(dims := [rng.choice(SIZES) for _ in range(rank)], dtype=float) > most:
        pass
    return written(rng.choice(KINDS), dims, axes, rng.choice([*TYPES, "f32"]), seed)


def with_random_knobs(seed, device, most=20_000):
    """Return a case, and a program in which `rows` or `columns` runs it with a random arrangement of threads."""
    rng = random.Random(seed)
    while True:
        case = random_case(rng.randrange(10**9), most)
        compiled = xv.compile(case.text, device=device)
        height, vector_size = 2 ** rng.randrange(9), rng.choice([1, 2, 3, 4, 8, 16])
        columns = {"emitter": "columns", "width": rng.choice([1, 2, 3, 4, 8, 12, 32]), "height": height}
        knobs = rng.choice([columns, columns, {"emitter": "rows", "lanes": 4 * height}])
        with suppress(ScheduleError):
            kernel = compiled.kernels[0].replace(**knobs, vector_size=vector_size, splits=rng.choice([1, 1, 3]))
            return case, compiled.replace(kernel)
