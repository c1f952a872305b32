"""Generate machine code for processors that this one need not be, to find what makes LLVM abort the process.

python -m tests.fuzz.processors skylake-avx512 [--start 0] [--count 1000]

Nothing is run. Each seed is printed before it is compiled, so the last line names the one that aborted.
"""

import argparse
import random

import xlaviz as xv
from tests.codegen.elementwise import TYPES, define, everything
from tests.random_hlo import random_module
from xlaviz.codegen.toolchain import host

WIDTHS = (2, 3, 5, 5, 6, 7, 8, 9, 11, 12, 13, 17, 24, 31, 33)


def counts(rng):
    """Return a module that reduces the results of a few comparisons of short rows, as a determinant's sign does."""
    dims, element = rng.choice(["", "3,"]) + str(rng.choice(WIDTHS)), rng.choice([t for t in TYPES if t.bits <= 64])
    total = rng.choice(["s32"] * 6 + ["s8", "u16", "s64", "f32", "pred"])
    opcode = rng.choice(["add"] * 4 + ["maximum", "multiply"])
    lines = [f"r {{ a = {total}[] parameter(0)  b = {total}[] parameter(1)  c = {opcode}(a, b) }}"]
    lines.append(f"init = {total}[] constant({int(opcode == 'multiply')})")
    for n in range(rng.choice([1, 2, 2, 2, 3])):
        lines += [
            f"x{n} = {element}[{dims}] parameter({2 * n})  y{n} = {element}[{dims}] parameter({2 * n + 1})",
            f"c{n} = compare(x{n}, y{n}), direction={rng.choice(['EQ', 'NE'])}  v{n} = {total}[{dims}] convert(c{n})",
            f"r{n} = reduce(v{n}, init), dimensions={{{dims.count(',')}}}, to_apply=r",
            f"s{n} = {opcode}(r{n}, s{n - 1})" if n else "s0 = copy(r0)",
        ]
    return "\n".join(lines)


def generate(seed):
    """Seeds take turns over counts, random modules, and elementwise operations on vectors of any width."""
    rng = random.Random(seed)
    if seed % 4 == 3:
        module, lanes = host.new_module(), rng.choice(WIDTHS)
        for n, op in enumerate(rng.sample(everything(rng.choice(TYPES)), 6)):
            define(host, module, f"f{n}", op, lanes)
        host.jit(module)
    else:
        for kernel in xv.compile(random_module(seed) if seed % 4 == 2 else counts(rng), device="cpu").kernels:
            assert kernel.assembly


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("processor", help="LLVM's name for it")
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    options = parser.parse_args()
    host._processor = lambda: (options.processor, "")
    for seed in range(options.start, options.start + options.count):
        print(seed, flush=True)
        generate(seed)


if __name__ == "__main__":
    main()
