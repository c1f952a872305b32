"""Time `device="cpu"` beside numpy, XLA:CPU and a plain copy: `python -m benchmarks.cpu [--seed N] [--cases N]`.

Every figure is the shortest of several whole calls, including the allocation of results. The contenders take turns.
From 4 MB up, a transpose has a target: twice the speed of the faster peer, or else 80% of the speed of `x.copy()`.
From 32 MB up, the copy and the peers map fresh pages for each result, whereas xlaviz reuses those of the last result.
"""

import argparse
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import xlaviz as xv
from benchmarks.markdown import header, show

TYPES = {"u8": np.uint8, "u16": np.uint16, "f32": np.float32, "f64": np.float64}
SECONDS_PER_CASE = 0.4
TARGET_BYTES = 4_000_000
"""Smaller transposes are shown without a target, since Python and waking a thread take much of their time."""


class Case(NamedTuple):
    type: str
    dims: tuple[int, ...]
    permutation: tuple[int, ...]


NAMED = (
    Case("f32", (4096, 4096), (1, 0)),
    Case("u8", (8192, 4096), (1, 0)),
    Case("f64", (1001, 1003), (1, 0)),
    Case("u16", (1024, 1024), (1, 0)),
    Case("f32", (256, 256), (1, 0)),
    Case("u8", (1080, 1920, 3), (2, 0, 1)),
    Case("u8", (3, 1080, 1920), (1, 2, 0)),
    Case("u8", (1080, 1920, 3), (1, 0, 2)),
    Case("f32", (50000, 5, 7), (0, 2, 1)),
    Case("f32", (32, 64, 56, 56), (0, 2, 3, 1)),
    Case("u16", (8, 512, 16, 64), (0, 2, 1, 3)),
    Case("f32", (16, 16, 16, 16, 16, 16), (5, 4, 3, 2, 1, 0)),
)

PROGRAMS = {
    "a * b + 1": (lambda a, b: a * b + 1, [(2048, 2048)] * 2),
    "gelu(x + bias)": (lambda x, b: jax.nn.gelu(x + b), [(2048, 1000), (1000,)]),
    "exp(x).T + y": (lambda x, y: jnp.exp(x).T + y, [(1500, 2000), (2000, 1500)]),
    "sum": (jnp.sum, [(1 << 23,)]),
    "row sums": (lambda x: x.sum(1), [(4096, 1000)]),
    "sums of 3": (lambda x: x.sum(1), [(1 << 20, 3)]),
    "column maxima": (lambda x: x.max(0), [(4096, 1000)]),
    "argmax": (lambda x: x.argmax(1), [(4096, 1000)]),
    "softmax": (jax.nn.softmax, [(4096, 1000)]),
    "standardize": (jax.nn.standardize, [(4096, 768)]),
    "pad": (lambda x: jnp.pad(x, 1), [(2000, 2000)]),
}


def random_cases(seed: int, count: int) -> Iterator[Case]:
    """Draw transposes other than the identity, of ranks 2 to 6 and of 1 MB to 64 MB."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        rank, name = 2 + number % 5, str(rng.choice(list(TYPES)))
        size = 2 ** rng.uniform(20, 26) / np.dtype(TYPES[name]).itemsize
        dims = tuple(max(2, round(size**share)) for share in rng.dirichlet([4] * rank))
        while (permutation := tuple(rng.permutation(rank).tolist())) == tuple(range(rank)):
            pass
        yield Case(name, dims, permutation)


def shortest_times(calls: Sequence[Callable[[], object]]) -> list[float]:
    """Each contender runs a few times in a row, so that none pays for the cache that another has filled."""
    least, deadline, rounds = [math.inf] * len(calls), time.perf_counter() + SECONDS_PER_CASE, 0
    while rounds < 2 or time.perf_counter() < deadline:
        rounds += 1
        for number, call in enumerate(calls):
            for _ in range(3):
                start = time.perf_counter()
                call()
                seconds = time.perf_counter() - start
                least[number] = min(least[number], seconds)
                if seconds > SECONDS_PER_CASE / 10:
                    break
    return least


def ours_and_xlas(function: Callable, arrays: Sequence[np.ndarray]) -> tuple[Callable, Callable]:
    """Return our call and XLA's, once they agree. XLA is given its own arrays, so that it pays for no conversion."""
    program, jitted = xv.compile(function, *arrays, device="cpu"), jax.jit(function)
    given = [jax.device_put(array, jax.devices("cpu")[0]) for array in arrays]
    ours, theirs = program(*arrays), np.asarray(jitted(*given))
    if not (np.array_equal(ours, theirs) or np.allclose(ours, theirs, rtol=1e-3, atol=1e-3)):
        raise SystemExit(f"{program} disagrees with XLA:CPU.")
    return lambda: program(*arrays), lambda: jitted(*given).block_until_ready()


def transpose_row(case: Case) -> tuple[bool | None, list[str]]:
    """Return whether the case meets the target, or None if it has none, and its row of the table."""
    x = np.random.default_rng(0).integers(256, size=case.dims, dtype=np.uint8).astype(TYPES[case.type])
    calls = (
        *ours_and_xlas(lambda x: x.transpose(case.permutation), [x]),
        lambda: np.ascontiguousarray(x.transpose(case.permutation)),
        x.copy,
    )
    ours, xla, numpy, copy = times = shortest_times(calls)
    speedup, share = min(xla, numpy) / ours, copy / ours
    meets = speedup >= 2 or share >= 0.8 if x.nbytes >= TARGET_BYTES else None
    name = f"{case.type}{list(case.dims)} {case.permutation}".replace(", ", ",")
    return meets, [
        name,
        f"{x.nbytes / 1024:,.0f}",
        *map(micro, times),
        f"{speedup:.1f}",
        f"{share:.0%}",
        {True: "yes", False: "NO", None: ""}[meets],
    ]


def micro(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f}" if seconds < 1e-4 else f"{seconds * 1e6:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=40, help="how many random transposes")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    header("transpose", "KB", "xlaviz µs", "XLA:CPU µs", "numpy µs", "copy µs", "× faster peer", "of copy", "meets")
    met = []
    for case in (*NAMED, *random_cases(options.seed, options.cases)):
        meets, cells = transpose_row(case)
        met += [] if meets is None else [meets]
        show(*cells)
    print(f"\n{sum(met)} of the {len(met)} transposes of 4 MB or more meet the target.\n")

    header("program", "xlaviz µs", "XLA:CPU µs", "× XLA:CPU")
    rng = np.random.default_rng(options.seed)
    for name, (function, shapes) in PROGRAMS.items():
        ours, xla = shortest_times(ours_and_xlas(function, [rng.standard_normal(dims, np.float32) for dims in shapes]))
        show(f"{name}, f32{list(shapes[0])}", micro(ours), micro(xla), f"{xla / ours:.1f}")


if __name__ == "__main__":
    main()
