"""Time the simulators and `report()` on a tiled transpose, with --peers beside numba's and Triton's.

python -m benchmarks.simulator [--peers]
"""

import argparse
import sys
import time
from collections.abc import Callable

import numpy as np

import xlaviz as xv


def transpose(rows: int, columns: int) -> xv.Program:
    text = f"""ENTRY main {{
      x = f32[{rows},{columns}] parameter(0)
      ROOT t = f32[{columns},{rows}] transpose(x), dimensions={{1,0}}
    }}"""
    return xv.compile(text, policy="xla", device="h100")


def seconds(work: Callable[[np.ndarray], np.ndarray], size: int, repeats: int = 1) -> float:
    """Return the least time of some runs, each checked."""
    x, times = np.random.default_rng(0).random((size, size), np.float32), []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work(x)
        times.append(time.perf_counter() - start)
        assert np.array_equal(result, x.T)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", action="store_true", help="needs numba, triton and torch")
    options = parser.parse_args()
    sys.modules["cupy"] = None  # The simulator is wanted, even beside a GPU.
    warm = transpose(64, 96)
    warm.simulate(np.zeros((64, 96), np.float32))
    warm.report()

    rate = 4096**2 / seconds(transpose(4096, 4096), 4096, 5)
    print(f"Simulator, 4096 by 4096: {rate / 1e6:.0f} million elements a second")
    for size, name, peer in ((256, "numba's simulator", "with_numba"), (1024, "Triton's interpreter", "with_triton")):
        cold = seconds(lambda x: transpose(*x.shape).simulate(x), size)
        again = seconds(transpose(size, size).simulate, size, 5)
        print(f"Checking simulator, {size} by {size}: {again * 1e3:.1f} ms, or {cold * 1e3:.0f} ms with compiling")
        if options.peers:
            from benchmarks import simulator_peers

            seconds(getattr(simulator_peers, peer), simulator_peers.TILE)
            theirs = seconds(getattr(simulator_peers, peer), size)
            print(f"  {name}: {theirs * 1e3:.0f} ms, which is {theirs / again:.0f} and {theirs / cold:.1f} times that")
    for power in (5, 15):
        kernel = transpose(2**power, 2**power).kernels[0]
        start = time.perf_counter()
        kernel.report()
        print(f"report(), 2^{2 * power} elements: {(time.perf_counter() - start) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
