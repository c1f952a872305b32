"""Threads and memory of the CPU's back end."""

import _thread
import functools
import gc
import os
import pickle
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import xlaviz as xv
from tests.schedule.cpu_programs import numbered, transpose
from xlaviz.codegen import registers
from xlaviz.runtime import cpu
from xlaviz.schedule.device import CPU

DIMS = (700, 900)


@pytest.fixture(scope="module")
def program():
    return xv.compile(transpose("f32", DIMS, (1, 0)), device="cpu")


def test_threads_may_call_at_once(program):
    x = numbered("f32", DIMS)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda n: np.array_equal(program(x + n), x.T + n), range(100)))


def test_many_threads_run_each_block_once(monkeypatch):
    """Adding in place shows a block that runs twice, as well as one that does not run."""
    many = replace(CPU, cores=5)
    monkeypatch.setattr("xlaviz.runtime.cpu.CPU", many)
    monkeypatch.setattr(cpu, "SECONDS_PER_WORKER", 1e-9)
    monkeypatch.setattr(cpu, "_thread_pool", functools.cache(lambda: ThreadPoolExecutor(4)))
    x = np.zeros(1 << 19, np.int32)
    increment = """ENTRY main { x = s32[524288] parameter(0)
        start = s32[] parameter(1)
        part = s32[524287] dynamic-slice(x, start), dynamic_slice_sizes={524287}
        one = s32[] constant(1)
        ones = s32[524287] broadcast(one), dimensions={}
        more = s32[524287] add(part, ones)
        ROOT y = s32[524288] dynamic-update-slice(x, more, start) }"""
    program = xv.compile(increment, device=many, donate=0)
    assert [(kernel.emitter, kernel.launch.blocks) for kernel in program.kernels] == [("cpu_dus", 16)]
    for _ in range(200):
        x = program(x, 0)
    assert set(x[:-1].tolist()) == {200}


def test_memory_is_reused_only_after_its_last_view_is_gone(program):
    x = numbered("f32", DIMS)
    corner = program(x)[:2].view(np.int32).T[:5]
    address, before = corner.ctypes.data, corner.copy()
    others = [program(-x) for _ in range(3)]
    assert np.array_equal(corner, before) and address not in [other.ctypes.data for other in others]
    del corner
    assert program(x).ctypes.data == address


def test_idle_memory_is_bounded():
    result_pool = cpu.ResultPool(max_idle_bytes=2500)
    for size in range(1000, 1010):
        result_pool.empty((size,), np.dtype(np.uint8), size)
    assert list(map(len, result_pool._idle)) == [1008, 1009]


def test_an_input_need_not_be_aligned(program):
    x = numbered("f32", (DIMS[0] * DIMS[1] + 1,))[1:].reshape(DIMS)
    assert np.array_equal(program(x), x.T)


@pytest.mark.parametrize("dims", [(256, 512), (250, 510)])
def test_streamed_stores(monkeypatch, dims):
    monkeypatch.setattr(registers, "STREAMED_BYTES", 1000)
    program, x = xv.compile(transpose("f32", dims, (1, 0)), device="cpu"), numbered("f32", dims)
    assert "nontemporal" in program.kernels[0].llvm
    assert np.array_equal(program(x), x.T)


def test_a_long_launch_can_be_interrupted(program):
    endless = """add { a = f32[] parameter(0)
                       b = f32[] parameter(1)
                       ROOT c = f32[] add(a, b) }
    ENTRY main { i = f32[1000000,1000000] iota(), iota_dimension=1
                 j = f32[1000000,1000000] iota(), iota_dimension=0
                 s = f32[1000000,1000000] add(i, j)
                 zero = f32[] constant(0)
                 ROOT r = f32[1000000] reduce(s, zero), dimensions={1}, to_apply=add }"""
    slow = xv.compile(endless, device="cpu")
    slow.load()
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, _thread.interrupt_main).start()
            slow()
    x = numbered("f32", DIMS)
    assert np.array_equal(program(x), x.T)


PAIR = """add { a = f32[] parameter(0)
                b = f32[] parameter(1)
                ROOT c = f32[] add(a, b) }
ENTRY main { x = f32[6,10] parameter(0)
             y = f32[10] parameter(1)
             k = f32[10] constant({0, 1, 2, 3, 4, 5, 6, 7, 8, 9})
             zero = f32[] constant(0)
             sums = f32[10] reduce(x, zero), dimensions={0}, to_apply=add
             more = f32[10] add(sums, k)
             z = f32[10] multiply(more, y)
             t = f32[10,6] transpose(x), dimensions={1,0}
             inner = (f32[10]) tuple(z)
             ROOT r = (f32[10,6], (f32[10])) tuple(t, inner) }"""


def _pair_is_right(result, x, y):
    t, (z,) = result
    return np.array_equal(t, x.T) and np.array_equal(z, (x.sum(0) + np.arange(10)) * y)


def test_arrays_that_kernels_cannot_read_are_copied_or_refused():
    program = xv.compile(PAIR, device="cpu")
    x, y = np.arange(60, dtype="f4").reshape(6, 10), np.arange(10, dtype="f4")
    assert _pair_is_right(program(x, y), x, y)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1).reshape(6, 10)
    for other in (np.asfortranarray(x), x[::-1], unaligned, x.view(np.recarray), np.tile(x, 2)[:, :10]):
        assert _pair_is_right(program(other, y), np.asarray(other), y)
    assert _pair_is_right(program(pickle.loads(pickle.dumps(x)), y), x, y)
    wrong = [(x,), (x, y, y), (y, x), (x.reshape(10, 6), y), (x.view("i4"), y), (x.astype(">f4"), y), (x[None], y)]
    for arguments in [*wrong, (None, y), (np.ma.array(x), y)]:
        with pytest.raises(xv.Error):
            program(*arguments)


def test_calls_keep_and_leak_nothing():
    program = xv.compile(PAIR, device="cpu")
    x, y = np.ones((6, 10), "f4"), np.ones(10, "f4")
    kept = program(x, y)
    counts = [sys.getrefcount(value) for value in (x, y, x.dtype)]
    blocks = sys.getallocatedblocks()
    for _ in range(2000):
        program(x + 1, y), program(x, y)
    assert sys.getallocatedblocks() - blocks < 500
    assert [sys.getrefcount(value) for value in (x, y, x.dtype)] == counts
    executable = program.load()
    del program
    gc.collect()
    assert _pair_is_right(kept, x, y) and _pair_is_right(executable((x, y)), x, y)
    assert kept[0].flags.writeable and kept[0].flags.c_contiguous and kept[0].ctypes.data % 64 == 0


@pytest.mark.skipif(CPU.cores < 2 or not os.path.isdir("/proc/self/task"), reason="counts threads on several cores")
def test_a_forked_process_gets_threads_of_its_own(program, monkeypatch):
    monkeypatch.setattr(cpu, "SECONDS_PER_WORKER", 1e-9)
    x = numbered("f32", DIMS)
    program(x)
    with warnings.catch_warnings(action="ignore"):  # Python and JAX warn of forking beside threads.
        child = os.fork()
    if not child:
        os._exit(not (np.array_equal(program(x), x.T) and len(os.listdir("/proc/self/task")) > 1))
    assert os.waitpid(child, 0)[1] == 0


def test_a_call_works_while_python_shuts_down():
    script = f"""if True:
        import atexit, numpy as np, xlaviz as xv
        program, x = xv.compile({transpose("f32", DIMS, (1, 0))!r}, device="cpu"), np.random.rand(*{DIMS}).astype("f")
        atexit.register(lambda: print(np.array_equal(program(x), x.T)))
        program.load()
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True\n"
