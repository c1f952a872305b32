"""Seeded random kernels in numba's dialect, and an independent run of them as plain Python over numpy's scalars.

They compute only in int64 and float64, where numba's typing and numpy's agree.
"""

import itertools
import linecache
import math
import random
import textwrap
from types import SimpleNamespace

import numpy as np

import xlaviz as xv

GRID, BLOCK = (2, 1, 1), (4, 3, 1)
THREADS = math.prod(BLOCK)
SIZE = THREADS * math.prod(GRID)
_files = itertools.count()


def define(text, **names):
    """Run source whose lines can be found again, as those of a notebook's cell can. Return its globals."""
    text, file = textwrap.dedent(text), f"<cell {next(_files)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope = {"math": math, "np": np, "__name__": "cell", **names}
    if "cuda" not in names:
        scope |= {name: getattr(xv, name) for name in ("cuda", "float32", "float64", "int32", "uint32", "uint8")}
    exec(compile(text, file, "exec"), scope)
    return scope


def arguments(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.integers(-20, 20, SIZE), rng.integers(-64, 64, (SIZE, 3)) / 8
    return [*inputs, np.zeros((SIZE, 4), np.int64), np.zeros((SIZE, 2)), np.zeros(5, np.int64), int(rng.integers(9))]


class _Writer:
    def __init__(self, seed):
        self.rng, self.counters, self.may_call = random.Random(seed), [], False

    def fill(self, forms, depth):
        """Choose a form, and replace I, F and C in it by an integer, a float and a condition."""
        makers = {"I": self.integer, "F": self.real, "C": self.condition}
        form = self.rng.choice(forms.split(" ; "))
        return "".join(f"({makers[c](depth - 1)})" if c in makers else c for c in form)

    def integer(self, depth):
        if depth <= 0 or self.rng.random() < 0.25:
            return self.rng.choice(["p", "q", "r", "i", "t", "n", str(self.rng.randint(-4, 9)), *self.counters])
        forms = (
            "I + I ; I - I ; I % 50 * 3 ; I % 9 * (I % 7) ; I // 3 ; I // -2 ; I % 5 ; I % -3 ; I // (I % 4 + 1) ; "
            "I & I ; I | I ; I ^ I ; ~I ; -I ; I >> 1 ; I % 64 << I % 3 ; abs(I) ; min(I, I) ; max(I, I, I) ; "
            "I if C else I ; I and I ; I or I ; int(C) ; int(F) ; (I % 4) ** 2 ; x[I % 24] ; x[I % 24 - 24] ; "
            "x[2:-3][I % 19] ; x[::-2][I % 12] ; len(x[I:I]) ; own[I % 4] ; (I, I, I)[I % 3] ; divmod(I, 4)[1]"
        )
        return self.fill(forms + " ; helper(x, y, I, I, F, i, t, n)" * 2 * self.may_call, depth)

    def real(self, depth):
        """Sums and products of small eighths are exact, so a fused multiply-add gives the same."""
        if depth <= 0 or self.rng.random() < 0.3:
            return self.rng.choice(["u", "v", "0.5", "-1.25"])
        forms = (
            "F + F ; F - I % 9 ; F * 2 ; I % 64 / 4 ; F // 0.5 ; F % 3 ; -F ; abs(F) ; max(F, F) ; F if C else F ; "
            "float(math.floor(F)) ; y[I % 24, I % 3] ; y[I % 24][-1] ; y.T[1, I % 24] ; y[:, 2][I % 24]"
        )
        return self.fill(forms, depth)

    def condition(self, depth):
        forms = "I < I ; I >= I ; I == I ; I != I ; F <= F ; F > I ; I < I <= I ; I % 2 == 0 ; I in (1, 2, -3)"
        return self.fill(forms + " ; C and C ; C or C ; not C ; not I ; C & C" * (depth > 1), depth)

    def block(self, depth, jumps):
        return [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(depth, jumps)]

    def statement(self, depth, jumps):
        def inner(header, jumps=jumps):
            return [header, *(f"    {line}" for line in self.block(depth - 1, jumps))]

        kind = self.rng.choice(["assign"] * 3 + ["if", "if", "for", "while"] * (depth > 0) + ["jump"] * bool(jumps))
        if kind == "assign":
            forms = (
                "p = I % 1000 ; q += I % 7 ; r = I % 99 - 9 ; p, q = q, p ; u = F % 64 ; v -= F % 4 ; own[I % 4] = p"
            )
            return [self.fill(forms + " ; cuda.atomic.add(counts, I % 5, q)" * self.may_call, 3)]
        if kind == "jump":
            return [f"if {self.condition(2)}:", f"    {self.rng.choice(jumps)}"]
        if kind == "if":
            headers = [f"if {self.condition(2)}:", *[f"elif {self.condition(1)}:"] * self.rng.randint(0, 1)]
            return [line for header in headers + ["else:"] * self.rng.randint(0, 1) for line in inner(header)]
        name = f"k{len(self.counters)}"
        if kind == "for":
            forms = "range(I % 5) ; range(t, 20, 7) ; range(I % 9, I % 4, -2) ; range(3) ; (1, 4) ; x[I % 24:][:3]"
            lines = [f"for {name} in {self.fill(forms, 2)}:"]
        else:
            start, test, step = self.rng.choice([("t", "< 14", "+= 5"), ("8", "> 0", "//= 2"), ("p % 9", "", "-= 1")])
            lines = [f"{name} = {start}", f"while {name} {test}:", f"    {name} {step}"]
        self.counters.append(name)
        lines += inner("", [*jumps, "break", "continue"])[1:]
        self.counters.pop()
        return lines + (inner("else:") if self.rng.random() < 0.2 else [])


def source(seed):
    writer = _Writer(seed)

    def block(depth, jumps):
        return "\n    ".join(writer.block(depth, jumps))

    helper = block(1, ["return p", "return q - 1"])
    writer.may_call = True
    return f"""
@cuda.jit(device=True)
def helper(x, y, p, q, u, i, t, n):
    r, v = 2, 0.25
    own = cuda.local.array(4, np.int64)
    own[:] = 1
    {helper}
    return p + r

@cuda.jit
def kernel(x, y, ints, reals, counts, n):
    t = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x
    i = cuda.blockIdx.x * {THREADS} + t
    tile = cuda.shared.array({THREADS}, np.int64)
    own = cuda.local.array(4, np.int64)
    own[:] = 0
    p, q, r, u, v = x[i], i, 1, y[i, 0], 0.0
    {block(2, [])}
    tile[t] = p
    cuda.syncthreads()
    r = tile[({writer.integer(1)}) % {THREADS}]
    {block(2, ["return"])}
    ints[i, 0], ints[i, 1], ints[i, 2], ints[i, 3] = p, q, r, sum(own)
    reals[i, 0], reals[i, 1] = u, v
"""


def run_as_python(text, *values):
    """Each thread is a generator that yields at a barrier."""

    def add(array, index, value):
        array[index] += value

    cuda = SimpleNamespace(
        jit=lambda function=None, device=False: function or (lambda function: function),
        blockDim=SimpleNamespace(x=BLOCK[0]),
        local=SimpleNamespace(array=np.empty),
        atomic=SimpleNamespace(add=add),
    )
    kernel = define(text.replace("cuda.syncthreads()", "yield"), cuda=cuda)["kernel"]
    for block in range(GRID[0]):
        tile = np.empty(THREADS, np.int64)
        cuda.blockIdx, cuda.shared = SimpleNamespace(x=block), SimpleNamespace(array=lambda *_, tile=tile: tile)
        threads = [kernel(*values) for _ in range(THREADS)]
        for t, thread in [*enumerate(threads)] * 2:
            cuda.threadIdx = SimpleNamespace(x=t % BLOCK[0], y=t // BLOCK[0])
            next(thread, None)
