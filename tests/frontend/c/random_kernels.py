"""Seeded random kernels in the part of CUDA C that a host compiler also runs, and mutations of any source.

`python -m tests.frontend.c.random_kernels FIRST LAST` compares more seeds than the tests do.
"""

import random
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import xlaviz as xv
from tests.frontend.c import host

INTEGERS = ["int", "int", "int", "unsigned", "unsigned", "long long", "size_t", "short", "unsigned char", "signed char"]
LITERALS = [
    "0",
    "1",
    "2",
    "3",
    "5",
    "7",
    "16",
    "31",
    "255",
    "(-1)",
    "(-4)",
    "3u",
    "0x80000000u",
    "2147483647",
    "9LL",
    "'a'",
]
_TYPES = "auto,auto&,bool,char,double,float,float4,half,int*,const int&,static int,__shared__ int,volatile int,__int128"
_MUTATIONS = [
    (r"\d+", ["0", "1", "-1", "9", "1000", "t", "1.5", "~0ULL", "i[0]", "nullptr", "{}"]),
    ("int|float|short|auto|double|unsigned|char", _TYPES.split(",")),
    ("[-+*/%&<>=]", [*"-+*/%&|^<>=,", "<<", "&&", "==", "+="]),
    ("[a-z]", []),
    (r"\w+", []),
    (r"\S+", ["", *"{}();*&[]"]),
]


class Writer:
    """Nothing that it writes is undefined, given that signed integers wrap. No float product can be fused."""

    def __init__(self, seed):
        self.rng, self.names = random.Random(seed), 0
        self.readable, self.writable, self.functions = [], [], []
        self.in_loop = False

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def index(self, depth):
        return f"({self.integer(depth)}) & 7"

    def integer(self, depth):
        rng = self.rng
        if depth <= 0:
            return rng.choice(rng.choice([LITERALS, self.readable, self.readable, self.readable, ["threadIdx.x"]]))
        a, b, c = (self.integer(rng.randrange(depth)) for _ in range(3))
        return rng.choice(
            [
                *[f"({a} {rng.choice('+-*&|^+-')} {b})"] * 5,
                f"({a} {rng.choice('/%')} {rng.choice(['2', '3', '8', '5u', '(-3)', f'(({b} & 7) + 1)'])})",
                f"({a} {rng.choice(['<<', '>>'])} {rng.choice(['1', '4', '31', f'({b} & 15)'])})",
                f"({a} {rng.choice(['<', '<=', '>', '>=', '==', '!=', '&&', '||'])} {b})",
                f"({a} ? {b} : {c})",
                f"({rng.choice('-~!')}{a})",
                f"(({rng.choice([*INTEGERS, 'bool'])}){a})",
                f"{rng.choice(['min', 'max'])}((int){a}, (int){b})",
                f"{rng.choice(['i', 'i', 'own'])}[{a} & 7]",
                f"(int)(f[{a} & 7] / 0.25f - (short){b})",
                f"{rng.choice(self.functions)}(i, f, {a}, {b})" if self.functions else a,
            ]
        )

    def block(self, depth, *names):
        outer = self.readable, self.writable
        self.readable, self.writable = [*self.readable, *names], list(self.writable)
        text = " ".join(self.statement(depth) for _ in range(self.rng.randint(1, 3)))
        self.readable, self.writable = outer
        return f"{{ {text} }}\n"

    def declaration(self):
        name, value = self.name(), self.integer(self.rng.randrange(3))
        self.readable.append(name)
        self.writable.append(name)
        return f"{self.rng.choice(INTEGERS)} {name} = {value};\n"

    def loop(self, depth):
        rng, k, outer, self.in_loop = self.rng, self.name(), self.in_loop, True
        start, stop = (rng.choice([str(rng.randrange(9)), f"(int)({self.index(1)})", "t"]) for _ in range(2))
        body, self.in_loop = self.block(depth - 1, k), outer
        return rng.choice(
            [
                f"for (int {k} = {start}; {k} < {stop}; {k} += {rng.randint(1, 3)}) {body}",
                f"for (unsigned char {k} = {start}; {k} <= {stop}; ++{k}) {body}",
                f"for (long {k} = {start}; {k} >= {stop} - 2; {k}--) {body}",
                f"for (unsigned {k} = {start}; {k} > 0; {k} >>= 1) {body}",
                f"for (unsigned {k} = {start}; {k} < 9; {k}--) {body}",
                f"{{ int {k} = {start}; while ({k}++ < {stop}) {body} }}",
                f"{{ int {k} = {start}; do {body} while (--{k} > {stop}); }}",
            ]
        )

    def statement(self, depth):
        rng, target = self.rng, self.rng.choice(self.writable)
        match rng.randrange(11 if depth else 6):
            case 0:
                return self.declaration()
            case 1 | 2:
                return f"{target} {rng.choice(['', '+', '+', '-', '*', '^', '|', '&'])}= {self.integer(2)};\n"
            case 3:
                return rng.choice([f"{target}++;", f"--{target};", f"{target} >>= 1;", f"{target} /= 3;"])
            case 4:
                return f"own[{self.index(1)}] {rng.choice(['', '+'])}= {self.integer(2)};\n"
            case 5:
                jumps = ["break", "continue"] * 2 * self.in_loop + [self.leave]
                return f"if ({self.integer(1)} {rng.choice(['<', '=='])} {self.integer(1)}) {rng.choice(jumps)};\n"
            case 6 | 7:
                return f"if ({self.integer(2)}) {self.block(depth - 1)}" + rng.choice(
                    ["", f"else {self.block(depth - 1)}"]
                )
            case 8:
                labels = rng.sample(["case 0", "case 1", "case 2", "case 5", "default"], 3)
                cases = " ".join(f"{label}: {self.block(depth - 1)} {rng.choice(['', 'break;'])}" for label in labels)
                return f"switch ({self.index(1)}) {{ {cases} }}\n"
        return self.loop(depth)

    def body(self, given, depth, ending):
        self.readable, self.writable = list(given), []
        text = "int own[8] = {1, 2, 3};\n" + self.declaration() + self.declaration() + self.declaration()
        self.leave = ending(self.writable)
        return text + "".join(self.statement(depth) for _ in range(depth + 1)) + self.leave + ";"


def random_kernel(seed):
    writer, definitions = Writer(seed), ""
    for n in range(seed % 3):
        body = writer.body(["t", "u"], 1, lambda names: f"return {' + '.join(names)} + own[1]")
        kind = writer.rng.choice(INTEGERS)
        definitions += f"__device__ {kind} function{n}(int* i, float* f, int t, {kind} u) {{ t &= 7; {body} }}\n"
        writer.functions.append(f"function{n}")

    def results(names):
        stores = "".join(f"o[{n}] = {name}, r[{n}] = f[{n}] / 3 - {name}, " for n, name in enumerate(names))
        return f"return (void)({stores}o[3] = own[0] + own[1] + own[2] + own[3] + own[4] + own[5] + own[6] + own[7])"

    return host.wrap(writer.body(["t"], 2, results), definitions)


def arguments():
    rng, size = np.random.default_rng(0), 8 * host.THREADS * host.BLOCKS
    integers = rng.integers(-40, 40, size, np.int32) * rng.choice(np.int32([1, 1, 1, 50_000_001]), size)
    return [integers, 4 * rng.standard_normal(size, np.float32), np.zeros(size, np.int64), np.zeros(size)]


def assert_agrees(source, run_on_host, tolerance=0.0):
    """Both the source and the CUDA C that is written from its kernel must give the host's results."""
    run_on_host(*(expected := arguments()))
    for _ in range(2):
        kernel = xv.kernel(source, *(got := arguments()), grid=host.BLOCKS, block=host.THREADS, device="h100")
        kernel.simulate(*got)
        for ours, theirs in zip(got, expected, strict=True):
            if ours.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=source)
            else:
                np.testing.assert_array_equal(ours, theirs, err_msg=source)
        source = kernel.cuda


def mutated(source, rng):
    """Return a source with a few tokens changed: mostly for others of their kind, so that clang often accepts it."""
    tokens = re.findall(r"\w+|\s+|.", source)
    for _ in range(rng.choice([1, 1, 2])):
        pattern, others = rng.choice(_MUTATIONS)
        at = rng.choice([n for n, token in enumerate(tokens) if re.fullmatch(pattern, token)])
        tokens[at] = rng.choice(others or [token for token in tokens if re.fullmatch(pattern, token)])
    return "".join(tokens)


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:]))
    with tempfile.TemporaryDirectory() as folder:
        for seed, run in zip(seeds, host.compile_all(list(map(random_kernel, seeds)), Path(folder)), strict=True):
            try:
                assert_agrees(random_kernel(seed), run)
            except Exception as error:
                print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", flush=True)
