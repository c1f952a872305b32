"""Seeded random HLO modules, valid for XLA:CPU, whose results do not depend on the order of sums.

Floats are small integers, exact in every type, until an inexact function touches them. From then on they are f32 or
f64 and meet only continuous operations, so `assert_same` can hold all results to one tight tolerance.
"""

import math
import random
from typing import NamedTuple

import numpy as np

from tests.hlo_text import braces
from xlaviz.hlo.shape import DTYPES, PRED

INTEGERS = ("s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64")
FLOATS = ("f16", "bf16", "f32", "f64")
COMPLEX = ("c64", "c128")
TYPES = ("pred", *INTEGERS, *FLOATS, *COMPLEX, *["f32"] * 8, "s32")
SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 32, 33, 40, 64, 70, 130, 300)
MOST_ELEMENTS = 6000
ARGUMENT_BOUND = 3
EXACT_BOUND = {"f16": 256, "bf16": 256, "f32": 2**20, "f64": 2**20, "c64": 2**20, "c128": 2**20}


class Value(NamedTuple):
    name: str
    type: str
    dims: tuple
    shape: str
    bound: float = 0
    exact: bool = True

    @property
    def size(self):
        return math.prod(self.dims)

    @property
    def rank(self):
        return len(self.dims)


class Generator:
    """Each method named in OPERATIONS takes a value and returns a new one, or None if it does not apply."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.helpers, self.parameters, self.values = [], {}, [], []
        self.layouts = self.random.random() < 0.3

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, count, least=0):
        return sorted(self.random.sample(range(count), self.random.randint(least, count)))

    def permutation(self, count):
        return self.random.sample(range(count), count)

    def shape(self, type, dims):
        layout = braces(self.permutation(len(dims))) if self.layouts and dims and self.chance(0.5) else ""
        return f"{type}[{','.join(map(str, dims))}]{layout}"

    def line(self, shape, text):
        self.lines.append(f"v{len(self.lines)} = {shape} {text}")
        return f"v{len(self.lines) - 1}"

    def op(self, opcode, operands, type=None, dims=None, bound=None, exact=True, **attributes):
        type, dims = type or operands[0].type, tuple(operands[0].dims if dims is None else dims)
        text = f"{opcode}({', '.join(x.name for x in operands)})" + "".join(f", {k}={v}" for k, v in attributes.items())
        shape, bound = self.shape(type, dims), max((x.bound for x in operands), default=0) if bound is None else bound
        bound = bound if type in EXACT_BOUND else 0
        return Value(self.line(shape, text), type, dims, shape, bound, exact and all(x.exact for x in operands))

    def parameter(self, type, dims):
        shape = self.shape(type, dims)
        name = self.line(shape, f"parameter({len(self.parameters)})")
        self.parameters.append(Value(name, type, tuple(dims), shape, ARGUMENT_BOUND * 2 * (type in EXACT_BOUND)))
        return self.parameters[-1]

    def scalar(self, type, number):
        text = {"pred": str(bool(number)).lower(), "c64": f"({number}, 0)", "c128": f"({number}, 0)"}.get(type, number)
        bound = abs(number) if type in EXACT_BOUND and math.isfinite(number) else 0
        return Value(self.line(f"{type}[]", f"constant({text})"), type, (), f"{type}[]", bound)

    def full(self, like, number):
        return self.op("broadcast", [self.scalar(like.type, number)], dims=like.dims, dimensions="{}")

    def dims(self):
        dims = []
        for _ in range(self.random.choice((0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6))):
            dims.append(self.random.choice([n for n in SIZES if n * math.prod(dims) <= MOST_ELEMENTS]))
        self.random.shuffle(dims)
        return [0 if self.chance(0.012) else n for n in dims]

    def partner(self, type, dims):
        """Return a value of this shape: an earlier one, so that the graph has diamonds, or a new one."""
        known = [x for x in self.values if (x.type, x.dims) == (type, tuple(dims)) and x.exact and x.bound <= 16]
        if known and self.chance(0.6):
            return self.random.choice(known)
        if self.chance(0.4):
            kept = self.some(len(dims))
            small = self.parameter(type, [dims[d] for d in kept])
            return self.op("broadcast", [small], dims=dims, dimensions=braces(kept))
        if dims and type in ("s32", "s64", "u32") and self.chance(0.4):
            return self.op("iota", [], type, dims, iota_dimension=self.random.randrange(len(dims)))
        return self.parameter(type, dims)

    def reducer(self, opcode, type):
        name = f"{opcode}_{type}"
        self.helpers[name] = (
            f"a = {type}[] parameter(0)\n  b = {type}[] parameter(1)\n  ROOT c = {type}[] {opcode}(a, b)"
        )
        return name

    def fold(self, x, count):
        """Return a reducer, an init value that may be counted any number of times, and the result's bound."""
        if x.type == "pred":
            opcode = self.random.choice(("and", "or"))
            return self.reducer(opcode, x.type), self.scalar(x.type, opcode == "and"), 0
        fits = x.type in INTEGERS or x.bound * count <= (EXACT_BOUND[x.type] if x.exact else 200)
        if fits and (x.type in COMPLEX or self.chance(0.65)):
            opcode = self.random.choice(("add", "add", "xor", "or")) if x.type in INTEGERS else "add"
            return self.reducer(opcode, x.type), self.scalar(x.type, 0), x.bound * count
        if x.type in COMPLEX:
            return None, None, None
        opcode = self.random.choice(("maximum", "minimum"))
        return self.reducer(opcode, x.type), self.loser(opcode, x), x.bound

    def loser(self, opcode, x):
        """Return a finite init value that beats no element. XLA drops the init of a reduce over one element."""
        low, high = -x.bound, x.bound
        if x.type in INTEGERS:
            limits = np.iinfo(DTYPES[x.type].numpy)
            low, high = limits.min, limits.max
        return self.scalar(x.type, low if opcode == "maximum" else high)

    def unary(self, x):
        if x.type == "pred":
            return self.op("not", [x])
        if x.type in COMPLEX:
            return self.op(self.random.choice(("real", "imag")), [x], {"c64": "f32", "c128": "f64"}[x.type])
        if x.type in INTEGERS:
            signed = ("negate", "abs", "sign") * (x.type[0] == "s")
            return self.op(self.random.choice(("not", "popcnt", "count-leading-zeros", *signed)), [x])
        jumps = ("floor", "ceil", "sign", "round-nearest-even", "round-nearest-afz") * x.exact
        return self.op(self.random.choice(("negate", "abs", *jumps)), [x])

    def function(self, x):
        if x.type not in ("f32", "f64") or x.bound > 50:
            return None
        opcode = self.random.choice(
            ("tanh", "sine", "cosine", "logistic", "erf", "exponential", "log", "rsqrt", "sqrt")
        )
        if opcode == "exponential":
            x = self.op("negate", [self.op("abs", [x])])
        if opcode in ("log", "rsqrt", "sqrt"):
            x = self.op("add", [self.op("abs", [x]), self.full(x, 1)])
        return self.op(opcode, [x], bound=8 if opcode in ("log", "sqrt") else 1, exact=False)

    def binary(self, x):
        y = self.partner(x.type, x.dims)
        if x.type == "pred":
            return self.op(self.random.choice(("and", "or", "xor")), [x, y])
        opcodes = ["add", "subtract", "multiply"] + ["maximum", "minimum"] * (x.type not in COMPLEX)
        if x.type in INTEGERS:
            opcodes += ["and", "or", "xor", "divide", "remainder", "shift-left", "shift-right-logical"]
        opcode = self.random.choice(opcodes)
        bound = x.bound * y.bound if opcode == "multiply" else x.bound + y.bound
        if bound > (EXACT_BOUND.get(x.type, 0) if x.exact else 200):
            return None
        return self.op(opcode, self.random.sample([x, y], 2), bound=bound)

    def select(self, x):
        if not x.exact or x.type in (*COMPLEX, "pred"):
            return self.op("select", [self.partner("pred", x.dims), x, self.partner(x.type, x.dims)], x.type)
        if self.chance(0.3):
            return self.op("clamp", [self.full(x, 0), x, self.full(x, 2)], bound=2)
        y, direction = self.partner(x.type, x.dims), self.random.choice(("LT", "LE", "EQ", "NE", "GE", "GT"))
        condition = self.op("compare", [x, y], "pred", direction=direction)
        return condition if self.chance(0.3) else self.op("select", [condition, y, x], x.type)

    def convert(self, x):
        type = self.random.choice(TYPES)
        if not x.exact or x.type in COMPLEX or x.bound > 100:
            return None
        if x.type in INTEGERS and type in EXACT_BOUND:
            return self.op("convert", [self.op("and", [x, self.full(x, 7)])], type, bound=7)
        if x.type in FLOATS and type[0] == "u":
            x = self.op("abs", [x])
        return self.op("convert", [x], type, bound=max(x.bound, 1))

    def reinterpret(self, x):
        if x.type not in INTEGERS:
            return None
        type = self.random.choice(INTEGERS)
        old, new = int(x.type[1:]), int(type[1:])
        if new > old and x.dims[-1:] != (new // old,):
            return None
        dims = x.dims if new == old else x.dims[:-1] if new > old else (*x.dims, old // new)
        return self.op("bitcast-convert", [x], type, dims)

    def copy(self, x):
        return self.op("copy", [x])

    def transpose(self, x):
        order = self.permutation(x.rank)
        return self.op("transpose", [x], dims=[x.dims[d] for d in order], dimensions=braces(order)) if x.rank else None

    def reshape(self, x):
        dims, rest = [], x.size
        for _ in range(self.random.randint(0, 3)):
            dims.append(self.random.choice([n for n in range(1, min(max(rest, 3), 130) + 1) if rest % n == 0]))
            rest //= dims[-1]
        return self.op("reshape", [x], dims=self.random.sample([*dims, rest], len(dims) + 1))

    def broadcast(self, x):
        dims, at = list(x.dims), self.random.randint(0, x.rank)
        dims.insert(at, self.random.choice([n for n in SIZES if n == 1 or n * x.size <= MOST_ELEMENTS]))
        return self.op("broadcast", [x], dims=dims, dimensions=braces(d for d in range(len(dims)) if d != at))

    def reverse(self, x):
        return self.op("reverse", [x], dimensions=braces(self.some(x.rank, 1))) if x.rank else None

    def slice(self, x):
        ranges = []
        for n in x.dims:
            start = self.random.randint(0, n // 2)
            part = range(start, self.random.randint(min(start + 1, n), n), self.random.choice((1, 1, 1, 2, 3)))
            ranges.append(part if self.chance(0.6) else range(n))
        text = braces(f"[{r.start}:{r.stop}:{r.step}]" for r in ranges)
        return self.op("slice", [x], dims=map(len, ranges), slice=text) if x.rank else None

    def pad(self, x):
        pick = self.random.choice
        pads = [(pick((0, 0, 1, 3, -1)), pick((0, 0, 2, -1)), pick((0, 0, 0, 1))) for _ in x.dims]
        dims = [n + low + high + max(n - 1, 0) * gap for n, (low, high, gap) in zip(x.dims, pads, strict=True)]
        if not dims or min(dims) < 0:
            return None
        padding = "x".join("_".join(map(str, p)) for p in pads)
        return self.op("pad", [x, self.scalar(x.type, 1)], dims=dims, padding=padding)

    def concatenate(self, x):
        if not x.rank:
            return None
        d = self.random.randrange(x.rank)
        sizes = self.random.choices((x.dims[d], 1, 2, 5), k=self.random.choice((1, 1, 2, 5)))
        parts = [x, *(self.partner(x.type, (*x.dims[:d], n, *x.dims[d + 1 :])) for n in sizes)]
        self.random.shuffle(parts)
        dims = (*x.dims[:d], x.dims[d] + sum(sizes), *x.dims[d + 1 :])
        return self.op("concatenate", parts, dims=dims, dimensions=braces([d]))

    def window_sizes(self, x):
        return [self.random.randint(min(n, 1), n) for n in x.dims]

    def starts(self, x):
        return [self.parameter("s32", ()) if self.chance(0.6) else self.scalar("s32", 1) for _ in x.dims]

    def dynamic_slice(self, x):
        """XLA merges a dynamic slice of a dynamic slice without clamping twice, so that pair is left out."""
        if not x.rank or any("dynamic-slice" in line for line in self.lines):
            return None
        sizes = self.window_sizes(x)
        return self.op("dynamic-slice", [x, *self.starts(x)], dims=sizes, dynamic_slice_sizes=braces(sizes))

    def dynamic_update_slice(self, x):
        if not x.rank:
            return None
        return self.op("dynamic-update-slice", [x, self.partner(x.type, self.window_sizes(x)), *self.starts(x)])

    def gather(self, x):
        if not x.rank or not x.size:
            return None
        d, count = self.random.randrange(x.rank), self.random.choice((1, 3, 8))
        sizes = [1 if k == d else n for k, n in enumerate(self.window_sizes(x))]
        return self.op(
            "gather",
            [x, self.parameter("s32", (count, 1))],
            dims=(count, *sizes[:d], *sizes[d + 1 :]),
            offset_dims=braces(range(1, x.rank)),
            collapsed_slice_dims=braces([d]),
            start_index_map=braces([d]),
            index_vector_dim=1,
            slice_sizes=braces(sizes),
        )

    def scatter(self, x):
        if not x.rank or not x.size or x.type not in ("s32", "u32", "s64", "f32", "f64") or x.bound > 100:
            return None
        d, count = self.random.randrange(x.rank), self.random.choice((1, 3, 8))
        updates = self.partner(x.type, (count, *x.dims[:d], *x.dims[d + 1 :]))
        return self.op(
            "scatter",
            [x, self.parameter("s32", (count, 1)), updates],
            bound=x.bound + count * updates.bound,
            update_window_dims=braces(range(1, x.rank)),
            inserted_window_dims=braces([d]),
            scatter_dims_to_operand_dims=braces([d]),
            index_vector_dim=1,
            to_apply=self.reducer("add", x.type),
        )

    def reduce(self, x):
        reduced = self.some(x.rank, min(x.rank, 1))
        reducer, init, bound = self.fold(x, math.prod(x.dims[d] for d in reduced))
        dims = [n for d, n in enumerate(x.dims) if d not in reduced]
        return reducer and self.op("reduce", [x, init], None, dims, bound, dimensions=braces(reduced), to_apply=reducer)

    def normalise(self, x):
        """The shape of a softmax: a reduce, broadcast back and combined with its own input."""
        if not x.rank or x.type not in (*FLOATS, *INTEGERS) or x.bound > 100:
            return None
        d = self.random.randrange(x.rank)
        kept, reducer = [k for k in range(x.rank) if k != d], self.reducer("maximum", x.type)
        operands = [x, self.loser("maximum", x)]
        top = self.op("reduce", operands, dims=[x.dims[k] for k in kept], dimensions=braces([d]), to_apply=reducer)
        spread = self.op("broadcast", [top], dims=x.dims, dimensions=braces(kept))
        return self.op("subtract", [x, spread], bound=2 * x.bound)

    def argmax(self, x):
        if not x.rank or not x.exact or x.type not in (*FLOATS, *INTEGERS):
            return None
        d, t = self.random.randrange(x.rank), x.type
        self.helpers[f"argmax_{t}"] = "\n  ".join(
            [
                f"{name} = {type}[] parameter({n})"
                for n, (name, type) in enumerate(zip("aibj", (t, "s32") * 2, strict=True))
            ]
            + ["wins = pred[] compare(a, b), direction=GT", "tie = pred[] compare(a, b), direction=EQ"]
            + ["first = pred[] compare(i, j), direction=LT", "wins_tie = pred[] and(tie, first)"]
            + ["keep = pred[] or(wins, wins_tie)", f"value = {t}[] select(keep, a, b)"]
            + ["index = s32[] select(keep, i, j)", f"ROOT best = ({t}[], s32[]) tuple(value, index)"]
        )
        positions = self.op("iota", [], "s32", x.dims, iota_dimension=d)
        operands = [x, positions, self.loser("maximum", x), self.scalar("s32", 99999)]
        dims = x.dims[:d] + x.dims[d + 1 :]
        shapes = [f"{type}[{','.join(map(str, dims))}]" for type in (t, "s32")]
        text = f"reduce({', '.join(v.name for v in operands)}), dimensions={braces([d])}, to_apply=argmax_{t}"
        both = self.line(f"({', '.join(shapes)})", text)
        parts = [
            Value(self.line(shape, f"get-tuple-element({both}), index={n}"), type, dims, shape, x.bound * (n == 0))
            for n, (shape, type) in enumerate(zip(shapes, (t, "s32"), strict=True))
        ]
        self.values.append(parts[0])
        return parts[1]

    def window(self, dims):
        """Return the text of a small window over these sizes, its own sizes, and those of the result."""
        pick, moving = self.random.choice, self.random.sample(range(len(dims)), min(len(dims), 2))
        rows = [
            (min(pick((1, 2, 3)), n), pick((1, 1, 2)), pick((0, 0, 1)), pick((0, 0, 1)))
            if d in moving
            else (1, 1, 0, 0)
            for d, n in enumerate(dims)
        ]
        sizes, strides, lows, highs = zip(*rows, strict=True)
        padding = "x".join(f"{low}_{high}" for low, high in zip(lows, highs, strict=True))
        text = f"{{size={'x'.join(map(str, sizes))} stride={'x'.join(map(str, strides))} pad={padding}}}"
        return (
            text,
            sizes,
            [(n + low + high - k) // step + 1 for n, (k, step, low, high) in zip(dims, rows, strict=True)],
        )

    def reduce_window(self, x):
        if not x.rank or not x.size:
            return None
        text, sizes, dims = self.window(x.dims)
        reducer, init, bound = self.fold(x, math.prod(sizes))
        return reducer and self.op("reduce-window", [x, init], None, dims, bound, window=text, to_apply=reducer)

    def convolution(self, x):
        if x.rank not in (3, 4) or not x.size or x.type not in ("f32", "f64") or not x.exact or x.bound > 50:
            return None
        (text, sizes, dims), features = self.window(x.dims[1:-1]), self.random.choice((1, 2, 3))
        kernel, spatial = self.parameter(x.type, (*sizes, x.dims[-1], features)), "01"[: x.rank - 2]
        bound, labels = x.bound * kernel.bound * kernel.size, f"b{spatial}f_{spatial}io->b{spatial}f"
        return self.op(
            "convolution", [x, kernel], None, (x.dims[0], *dims, features), bound, window=text, dim_labels=labels
        )

    def dot(self, x):
        if x.type not in ("f32", "f64", "s32", "c64", "bf16") or not x.exact:
            return None
        order = self.permutation(x.rank)
        batch, contracting = order[: self.random.randint(0, x.rank // 2)], order[::-1][: self.random.randint(1, 2)]
        contracting = [d for d in contracting if d not in batch]
        free = self.random.choices((1, 2, 3, 5), k=self.random.choice((0, 1, 1, 2)))
        sizes = [x.dims[d] for d in batch + contracting] + free
        places = self.permutation(len(sizes))
        y = self.partner(x.type, [sizes[places.index(d)] for d in range(len(sizes))])
        bound = x.bound * y.bound * math.prod(x.dims[d] for d in contracting)
        paired = len(batch + contracting)
        dims = [x.dims[d] for d in batch] + [n for d, n in enumerate(x.dims) if d not in batch + contracting]
        dims += [y.dims[d] for d in sorted(places[paired:])]
        if bound > EXACT_BOUND.get(x.type, 0):
            return None
        numbers = {
            "lhs_batch_dims": batch,
            "lhs_contracting_dims": contracting,
            "rhs_batch_dims": places[: len(batch)],
            "rhs_contracting_dims": places[len(batch) : paired],
        }
        return self.op("dot", [x, y], None, dims, bound, **{key: braces(value) for key, value in numbers.items()})

    def grow(self, steps, operations):
        self.values.append(self.parameter(self.random.choice(TYPES), self.dims()))
        while steps:
            x = self.values[-1] if self.chance(0.75) else self.random.choice(self.values)
            sizes = len(self.lines), len(self.parameters), len(self.values)
            y = getattr(self, self.random.choice(operations))(x)
            if y and y.rank <= 6 and y.size <= 2 * MOST_ELEMENTS:
                self.values.append(y)
                steps -= 1
            else:
                del self.lines[sizes[0] :], self.parameters[sizes[1] :], self.values[sizes[2] :]


OPERATIONS = (
    *("unary", "function", "binary", "binary", "binary", "select", "convert", "reinterpret", "copy"),
    *("transpose", "transpose", "reshape", "reshape", "broadcast", "reverse", "slice", "pad", "concatenate"),
    *("dynamic_slice", "dynamic_update_slice", "gather", "scatter"),
    *("reduce", "reduce", "normalise", "argmax", "reduce_window", "convolution", "dot"),
)


def random_module(seed, fused=None, steps=None, operations=OPERATIONS):
    """Return HLO text. One seed in three gives a single fusion; `fused=False` gives the same function without it."""
    g = Generator(seed)
    one_fusion, count = g.chance(1 / 3), g.random.randint(1, 9)
    g.grow(steps or count, operations)
    last = g.values[-1]
    extra = [x for x in g.values[1:-1] if g.chance(0.25) and not ((one_fusion or fused) and x.size != last.size)]
    shape = f"({', '.join(x.shape for x in (last, *extra))})" if extra else last.shape
    if extra:
        g.line(shape, f"tuple({', '.join(x.name for x in (last, *extra))})")
    bodies = dict(g.helpers)
    body = "\n  ".join([*g.lines[:-1], f"ROOT {g.lines[-1]}"])
    if one_fusion if fused is None else fused:
        bodies["fused"] = body
        declared = [f"p{n} = {x.shape} parameter({n})" for n, x in enumerate(g.parameters)]
        arguments = ", ".join(f"p{n}" for n in range(len(declared)))
        body = "\n  ".join([*declared, f"ROOT fusion = {shape} fusion({arguments}), kind=kLoop, calls=fused"])
    bodies["ENTRY main"] = body
    return f"HloModule random_{seed}\n" + "".join(f"{name} {{\n  {text}\n}}\n" for name, text in bodies.items())


def random_arguments(module, seed):
    """Return small integers in each parameter's type. As indices, some are out of range."""
    rng = np.random.default_rng(seed)

    def array(shape):
        low = 0 if shape.dtype.kind in ("unsigned", "pred") else -ARGUMENT_BOUND
        real, imaginary = rng.integers(low, 2 if shape.dtype is PRED else ARGUMENT_BOUND + 1, (2, *shape.dims))
        return np.asarray(real + 1j * imaginary if shape.dtype.kind == "complex" else real).astype(shape.dtype.numpy)

    return [array(parameter.shape) for parameter in module.entry.parameters]


def assert_same(got, want):
    """Compare arrays, or nested sequences of them: integers exactly, and floats but for rounding."""
    if isinstance(want, tuple | list):
        for ours, theirs in zip(got, want, strict=True):
            assert_same(ours, theirs)
        return
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(got.astype(complex), want.astype(complex), rtol=1e-4, atol=1e-3)
