"""How calls are timed, as the fake CuPy sees it."""

import itertools
import weakref

import jax
import numpy as np
import pytest

import xlaviz as xv
from xlaviz.runtime import timing
from xlaviz.runtime.cuda import find_gpu

L2 = 1024
X = np.arange(256, dtype=np.float32).reshape(16, 16)


@pytest.fixture
def cupy(monkeypatch):
    """The interpreter is slow, so the limits on time are lifted."""
    from tests import fake_cupy

    fake_cupy.install(monkeypatch, l2_bytes=L2)
    monkeypatch.setattr(timing, "MAX_SAMPLE_SECONDS", 1e6)
    monkeypatch.setattr(timing, "TIME_LIMIT", 1e6)
    return fake_cupy


def timed(trace):
    """Yield what ran just before each pair of events, and what ran between the two."""
    events = [number for number, (kind, _) in enumerate(trace) if kind == "event"]
    for start, stop in zip(events[::2], events[1::2], strict=True):
        yield trace[start - 1], trace[start + 1 : stop]


def test_calls_are_replayed_as_a_graph_and_rotate_through_more_than_the_l2_cache(cupy):
    result = xv.compile(lambda x: -x, X).benchmark(repeats=2)
    samples = list(timed(cupy.state.trace))
    assert len(samples) == 4 and result.graph and "CUDA graph" in repr(result)
    for before, ((kind, nodes), *launches) in samples[:2]:
        buffers = [buffer for _, allocations in launches for buffer in allocations]
        assert (kind, nodes) == ("graph", len(launches)) and before == ("fill", 2 * L2)
        assert len(set(buffers)) == len(buffers) and sum(size for _, size in buffers) >= 10 * L2
    assert [between for _, between in samples[2:]] == [[("graph", nodes)]] * 2  # The copy is timed in the same way.
    assert not cupy.state.allocators and len(cupy.state.streams) == 1


def test_a_time_is_that_of_one_call_and_comes_with_its_spread(cupy, monkeypatch):
    milliseconds = itertools.cycle([5, 500, 15, 10, 20])
    monkeypatch.setattr(cupy.cuda, "get_elapsed_time", lambda start, stop: next(milliseconds))
    result = xv.compile(lambda x: -x, X).benchmark(repeats=5)  # Five calls of 2 KiB are ten times the cache.
    assert (result.quartiles[0], result.seconds, result.quartiles[1]) == pytest.approx((2e-3, 3e-3, 4e-3))
    assert "middle half 2,000.0 to 4,000.0 µs" in repr(result)


def test_the_cache_is_flushed_where_calls_are_too_small_to_fill_it(cupy, monkeypatch):
    monkeypatch.setattr(timing, "MAX_CALLS", 3)
    xv.compile(lambda x: -x, X[0]).benchmark(repeats=1)
    before, between = next(timed(cupy.state.trace))
    assert before == ("fill", 2 * L2) and between[0] == ("graph", 3)


UNCAPTURABLE = {
    "a library call": lambda: xv.compile(lambda x: -x @ x, X),
    "a loop": lambda: xv.compile(lambda x: jax.lax.while_loop(lambda x: x.sum() > 1e9, lambda x: x / 2, -x), X),
    "printf": lambda: (program := xv.compile(lambda x: -x, X)).replace(program.kernels[0].printf(0)),
}


@pytest.mark.parametrize("make", UNCAPTURABLE.values(), ids=UNCAPTURABLE)
def test_what_cannot_be_captured_is_launched_from_python_and_still_rotates(cupy, make):
    result = make().benchmark(repeats=1)
    buffers = {buffer for kind, allocations in cupy.state.trace if kind == "launch" for buffer in allocations}
    assert not result.graph and "launched from Python" in repr(result)
    assert len({address for address, size in buffers if size == X.nbytes}) >= 5


def test_timing_leaves_a_donated_argument_as_it_was(cupy):
    x = cupy.asarray(X)
    xv.compile(lambda x: x.at[0].add(1), X, donate=0).benchmark(x, repeats=1)
    np.testing.assert_array_equal(x.get(), X)


def test_another_librarys_function_gets_rotating_copies_and_is_waited_for(cupy):
    seen, waited = set(), []

    def negate(x):
        seen.add(x.unsafe_buffer_pointer())
        return -x

    timing.time_function(negate, [jax.numpy.asarray(X)], 2 * X.nbytes, find_gpu(), wait=waited.append, repeats=1)
    assert len(seen) == len(waited[-1]) == 5


def test_the_copies_are_freed_afterwards(cupy, monkeypatch):
    allocated, alive, empty = [], [], cupy.empty
    monkeypatch.setattr(cupy, "empty", lambda *a: (array := empty(*a), allocated.append(weakref.ref(array)))[0])
    monkeypatch.setattr(cupy.MemoryPool, "free_all_blocks", lambda _: alive.append(any(r() for r in allocated)))
    xv.compile(lambda x: -x, X).benchmark(repeats=1)
    assert len(allocated) > 5 and alive == [False] * 4


def test_a_failed_capture_is_ended(cupy):
    with pytest.raises(cupy.CUDARuntimeError, match="capturing"):
        timing.time_function(lambda x: x.get(), [cupy.asarray(X)], X.nbytes, find_gpu(), graph=True)
    assert cupy.state.captured is None and len(cupy.state.streams) == 1


def test_autotuning_replays_graphs(cupy):
    tuned = xv.compile(lambda x: x.sum(1), np.ones((300, 33), np.float32)).autotune()
    assert "Measured" in tuned.kernels[0].why
    assert {between[0][0] for _, between in timed(cupy.state.trace)} == {"graph"}
