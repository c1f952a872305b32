"""Compare our launch sizes with the real XLA:GPU's, on random reductions, transposes and loops. No GPU is needed.

python -m benchmarks.agree_with_xla [--python PYTHON_WITH_JAX_CUDA] [--count 200] [--dumps FOLDER]

XLA compiles each program for an H100 in a second process, and dumps its fused HLO and its launches. We emit kernels
for the same fusions and compare.
"""

import argparse
import math
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 16, 20, 24, 31, 32, 33, 48, 64, 100, 128, 130, 256, 321, 512, 1000, 1024, 4096, 20000)
TYPES = ("float32", "float32", "float16", "bfloat16", "float64", "int8", "int16", "int32")
LAUNCH = re.compile(r"(\w+) grid: \[([\d, ]+)\] threads: \[([\d, ]+)\]")


def random_dims(rng, least_rank):
    while True:
        dims = tuple(rng.choices(SIZES, k=rng.randint(least_rank, 4)))
        if 8 <= math.prod(dims) <= 2**26:
            return dims


def reduction(rng, jnp):
    dims = random_dims(rng, 1)
    axes = tuple(rng.sample(range(len(dims)), rng.randint(1, len(dims))))
    if rng.random() < 0.4:  # A short minor dimension, for the multi-row and small-column emitters.
        dims, axes = (rng.choice(SIZES), rng.choice(SIZES[14:]), 2 ** rng.randint(1, 7)), (rng.choice((1, 2)),)
    functions = (
        lambda x: x.sum(axes, dtype=x.dtype),
        lambda x: (x * x).max(axes),
        lambda x: jnp.abs(x.min(axes)),
        lambda x: x.argmax(axes[0]),
        lambda x: (x > 0).any(axes),
        lambda x: (x.sum(axes, dtype="float32"), x.max(axes)),
        lambda x: ((x + x).max(axes), x + x),
    )
    return rng.choice(functions), dims


def transpose(rng, jnp):
    dims = random_dims(rng, 2)
    order = rng.sample(range(len(dims)), len(dims))
    order = order[::-1] if order == sorted(order) else order
    functions = (
        lambda x: x.transpose(order),
        lambda x: jnp.abs(x).transpose(order) + 1,
        lambda x: x.transpose(order).astype("float32"),
        lambda x: ((x * x).transpose(order), x * x),
    )
    return rng.choice(functions), dims


def loop(rng, jnp):
    dims = random_dims(rng, 1)
    axis = rng.randrange(len(dims))
    functions = (
        lambda x: x * x + 1,
        lambda x: jnp.flip(x, axis) + x,
        lambda x: jnp.pad(x, 1),
        lambda x: x[..., None] + jnp.arange(3, dtype=x.dtype),
        lambda x: jnp.concatenate([x, -x, x * x], axis),
        lambda x: (x + 1, x > 0),
    )
    return rng.choice(functions), dims


def compile_with_xla(count, seed):
    import jax

    from benchmarks.xla_gpu import lower

    jax.config.update("jax_enable_x64", True)
    rng = random.Random(seed)
    for number in range(count):
        function, dims = (reduction, transpose, loop)[number % 3](rng, jax.numpy)
        lower(function, jax.ShapeDtypeStruct(dims, rng.choice(TYPES))).compile()


def compare(dumps):
    import xlaviz as xv

    tally = Counter()
    for path in sorted(dumps.glob("*gpu_after_optimizations.txt")):
        (thunks,) = dumps.glob(f"{path.name.split('.')[0]}.*thunk_sequence.txt")
        theirs = {
            name: tuple(math.prod(map(int, sizes.split(","))) for sizes in launch)
            for name, *launch in LAUNCH.findall(thunks.read_text())
        }
        tally["programs"] += 1
        for kernel in xv.compile(path, policy="xla", device="h100").kernels:
            ours, name = (kernel.launch.blocks, kernel.launch.threads), re.sub(r"\W", "_", kernel.name)
            if kernel.fusion.get("triton") or name not in theirs:
                tally["kernels that XLA leaves to Triton or does not launch"] += 1
            elif theirs[name] == ours:
                tally["kernels with XLA's launch"] += 1
                tally[f"    {kernel.emitter}"] += 1
            else:
                tally["kernels with another launch"] += 1
                print(f"{path.name} %{kernel.name} ({kernel.emitter}): ours {ours}, XLA's {theirs[name]}")
    for label, n in sorted(tally.items(), reverse=True):
        print(f"{n:5} {label}")
    return int(tally["kernels with another launch"] > 0 or not tally["kernels with XLA's launch"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has jax[cuda]")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dumps", type=Path, help="keep XLA's dumps here; if it has some, only compare")
    parser.add_argument("--compile-only", action="store_true", help="be the second process")
    options = parser.parse_args()
    if options.compile_only:
        return compile_with_xla(options.count, options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        dumps = options.dumps or Path(scratch)
        if not any(dumps.glob("*thunk_sequence.txt")):
            command = [options.python, "-m", "benchmarks.agree_with_xla", *sys.argv[1:], "--compile-only"]
            subprocess.run(command, env={**os.environ, "XLA_FLAGS": f"--xla_dump_to={dumps}"}, check=True)
        return compare(dumps)


if __name__ == "__main__":
    sys.exit(main())
