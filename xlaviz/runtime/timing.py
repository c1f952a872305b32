"""Timing a program, or any other function of arrays, beside a plain copy.

On a GPU, every timed call has arguments and results of its own, so that it reads global memory and not the L2 cache.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xlaviz.errors import ArgumentError, shown
from xlaviz.runtime.arguments import random_arguments
from xlaviz.runtime.backend import Array, Backend
from xlaviz.runtime.cuda import CudaBackend
from xlaviz.runtime.executor import Executable, out_of_memory

TIME_LIMIT = 2.0
"""No further sample is taken after this many seconds."""
L2_MULTIPLE = 10
"""The calls of one sample move this many times the size of the L2 cache, unless a limit below stops them first."""
MAX_CALLS = 1000
MAX_SAMPLE_SECONDS = 0.1
MIN_SAMPLE_SECONDS = 0.01
"""A sample on the host's clock lasts about this long, so that the final wait for the GPU is a small part of it."""

_WHERE = {
    "cuda": "on the GPU",
    "cpu": "on the CPU",
    "simulator": "on the simulator, which says nothing of a GPU's speed",
}


class Quartiles(NamedTuple):
    """Seconds for one call. The middle half of the samples lies between `low` and `high`."""

    low: float
    median: float
    high: float


@dataclass(frozen=True, slots=True)
class Timing:
    """Median times of a call and of a copy. `bytes` counts each argument and result once; the copy moves as many."""

    backend: str
    seconds: float
    copy_seconds: float
    bytes: int
    quartiles: tuple[float, float]
    """The middle half of the samples lies between these times."""
    graph: bool = False
    """Whether the calls were replayed as a CUDA graph. If not, the time includes Python's."""

    @property
    def bandwidth(self) -> float:
        """Bytes a second."""
        return self.bytes / self.seconds

    @property
    def copy_bandwidth(self) -> float:
        return self.bytes / self.copy_seconds

    def __repr__(self) -> str:
        method = "replayed as a CUDA graph" if self.graph else "launched from Python"
        how = f", {method}, with a cold L2 cache" if self.backend == "cuda" else ""
        low, high = (f"{seconds * 1e6:,.1f}" for seconds in self.quartiles)
        return (
            f"Measured {_WHERE[self.backend]}{how}:\n"
            f"  program     {self.seconds * 1e6:12,.1f} µs {self.bandwidth / 1e9:10,.2f} GB/s"
            f"  (middle half {low} to {high} µs)\n"
            f"  plain copy  {self.copy_seconds * 1e6:12,.1f} µs {self.copy_bandwidth / 1e9:10,.2f} GB/s"
        )


def measure(executable: Executable, values: Sequence[Any] | None, repeats: int) -> Timing:
    """Time a program beside a copy. Without `values`, its arguments are random."""
    backend, moved = executable.backend, executable.moved_bytes
    low, median, high = time_executable(executable, values, repeats)
    copy = time_copy(moved, backend, repeats)
    return Timing(backend.name, median, copy.median, moved, (low, high), _uses_graph(executable))


def time_executable(executable: Executable, values: Sequence[Any] | None, repeats: int) -> Quartiles:
    """Time calls on arguments that are already on the device. Donated ones are copied, and the copies overwritten."""
    backend = executable.backend
    arrays = backend.call(executable.adopt, random_arguments(executable.entry) if values is None else values)
    moved, graph = executable.moved_bytes, _uses_graph(executable)
    return time_function(lambda *own: executable.run(own), arrays, moved, backend, graph=graph, repeats=repeats)


def time_copy(moved: int, backend: Backend, repeats: int = 20) -> Quartiles:
    """Time a plain copy that reads half of `moved` bytes and writes the other half."""
    arrays = [backend.call(backend.xp.ones, moved // 2, np.uint8) for _ in range(2)]
    return time_function(backend.xp.copyto, arrays, moved, backend, graph=True, repeats=repeats)


def time_function(
    function: Callable[..., object],
    arrays: Sequence[Array],
    moved: int,
    backend: Backend,
    *,
    graph: bool = False,
    wait: Callable[[Any], object] = lambda results: None,
    repeats: int = 20,
) -> Quartiles:
    """Time `function(*arrays)`, which reads and writes `moved` bytes. The arrays may be CuPy's, JAX's or PyTorch's.

    With `graph`, a GPU's calls are captured in a CUDA graph and timed by events. The function must then launch only
    on CuPy's current stream, never wait for the GPU, and not call cuBLAS or cuSOLVER, which CuPy refuses to capture.
    Otherwise the host's clock times a run of calls. `wait` is given their results, as in `jax.block_until_ready`.
    """
    if type(repeats) is not int or repeats < 1:
        raise ArgumentError(f"repeats={shown(repeats)} must be an int above 0.")
    try:
        return Quartiles(*backend.call(_quartiles, function, arrays, moved, backend, graph, wait, repeats))
    except MemoryError as error:
        raise out_of_memory(f"timing needs copies of {moved:,} bytes of arrays", error, backend) from None


def _uses_graph(executable: Executable) -> bool:
    return isinstance(executable.backend, CudaBackend) and executable.is_capturable


def _quartiles(
    function: Callable[..., object],
    arrays: Sequence[Array],
    moved: int,
    backend: Backend,
    graph: bool,
    wait: Callable[[Any], object],
    repeats: int,
) -> list[float]:
    call = partial(function, *arrays)
    _wall_time([call], 1, backend, wait)  # The first call may compile.
    if not isinstance(backend, CudaBackend):
        return _summary(lambda: _wall_time([call], 1, backend, wait), repeats)
    once = _wall_time([call], 1, backend, wait)
    count = math.ceil(min(L2_MULTIPLE * backend.l2_bytes / max(moved, 1), MAX_CALLS, MAX_SAMPLE_SECONDS / once))
    rounds = math.ceil(MIN_SAMPLE_SECONDS / (once * count))

    def on_own_buffers(gpu: CudaBackend) -> list[float]:
        calls = [call, *(partial(function, *map(_copy, arrays)) for _ in range(count - 1))]
        # Writing this evicts what the last sample left in the cache, even if there are too few calls to do so.
        filler = gpu.xp.empty(2 * gpu.l2_bytes, np.uint8)
        if graph:
            return _summary(_graph_samples(calls, filler, gpu).__next__, repeats)

        def sample() -> float:
            filler.fill(0)
            return _wall_time(calls, rounds, gpu, wait)

        sample()  # The first one allocates the results.
        return _summary(sample, repeats)

    with backend.private_pool():
        return on_own_buffers(backend)  # Its buffers are dropped as it returns, so the pool can free them.


def _copy(array: Array) -> Array:
    return array.copy() if hasattr(array, "copy") else array.clone()


def _wall_time(
    calls: Sequence[Callable[[], object]], rounds: int, backend: Backend, wait: Callable[[Any], object]
) -> float:
    """Return the mean time of a call. Each result is kept until its next round, so that no other reuses its memory."""
    results: list[object] = [None] * len(calls)
    backend.synchronize_device()
    start = time.perf_counter()
    for _ in range(rounds):
        for number, call in enumerate(calls):
            results[number] = None
            results[number] = call()
    wait(results)
    backend.synchronize_device()
    return max(time.perf_counter() - start, 1e-9) / (rounds * len(calls))


def _graph_samples(calls: Sequence[Callable[[], object]], filler: Array, gpu: CudaBackend) -> Iterator[float]:
    """Yield the mean time of a call in one replay after another. The results stay allocated while the graph is used."""
    results: list[object] = []
    graph = gpu.capture(lambda: results.extend(call() for call in calls))
    start, stop = gpu.xp.cuda.Event(), gpu.xp.cuda.Event()
    while True:
        graph.launch()  # This untimed replay keeps the GPU busy while Python queues the timed one.
        filler.fill(0)
        start.record()
        graph.launch()
        stop.record()
        stop.synchronize()
        yield gpu.xp.cuda.get_elapsed_time(start, stop) / 1e3 / len(calls)


def _summary(sample: Callable[[], float], repeats: int) -> list[float]:
    deadline, times = time.perf_counter() + TIME_LIMIT, [sample()]
    while len(times) < repeats and time.perf_counter() < deadline:
        times.append(sample())
    return np.maximum(np.quantile(times, (0.25, 0.5, 0.75)), 1e-9).tolist()
