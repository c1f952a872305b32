"""The back end of `device="cpu"`: native code on a pool of threads, and a memory pool for large results."""

from __future__ import annotations

import ctypes
import math
import os
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np

from xlaviz.codegen.code import Code
from xlaviz.ir.hardware import CACHE_LINE
from xlaviz.runtime.backend import HostBackend, Launcher
from xlaviz.runtime.threads import CHUNK_SECONDS, BlockQueue, Entry, argument_table
from xlaviz.schedule.device import CPU

Memory = Any
"""A ctypes array of bytes that starts on a cache line."""

MIN_POOLED_BYTES = 2**21
"""Smaller results bypass the pool, because the C library's allocator already reuses their memory."""
MAX_IDLE_ARRAYS = 16
MAX_IDLE_BYTES = min(2**29, HostBackend.memory // 16)
SECONDS_PER_WORKER = 100e-6
"""A launch gets one more thread for each this many seconds of work. Waking a thread takes about half as long."""


def _aligned(size: int) -> np.ndarray:
    """Return bytes that start on a cache line. numpy's may not, and stores to them then take twice as long."""
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


class ResultPool:
    """A memory pool for large results, because mapping fresh pages takes longer than a transpose.

    Memory is returned when the last view of an array is freed, which can happen in any thread and at any point. A lock
    could then deadlock, so each change to the idle list is one atomic operation instead.
    """

    def __init__(self, max_idle_bytes: int) -> None:
        self._max_idle_bytes = max_idle_bytes
        self._idle: deque[Memory] = deque(maxlen=MAX_IDLE_ARRAYS)
        self._in_use: dict[int, tuple[weakref.ref, Memory]] = {}

    def empty(self, dims: tuple[int, ...], dtype: np.dtype, size: int) -> np.ndarray:
        """Return an uninitialised array. Its base is not a numpy array, so its views keep the array itself alive."""
        memory = self._take(size)
        array = np.ndarray(dims, dtype, memory)
        reference = weakref.ref(array, self._release)
        self._in_use[id(reference)] = reference, memory
        return array

    def _take(self, size: int) -> Memory:
        for _ in range(len(self._idle)):
            try:
                memory = self._idle.pop()
            except IndexError:
                break
            if len(memory) == size:
                return memory
            self._idle.appendleft(memory)
        return (ctypes.c_char * size).from_buffer(_aligned(size).data)

    def _release(self, reference: weakref.ref) -> None:
        _, memory = self._in_use.pop(id(reference))
        self._idle.append(memory)
        while sum(map(len, list(self._idle))) > self._max_idle_bytes:
            try:
                self._idle.popleft()
            except IndexError:
                break


class CpuBackend(HostBackend):
    """Runs kernels that were scheduled for the host's processor."""

    name = "cpu"
    result_pool = ResultPool(MAX_IDLE_BYTES)

    def allocator(self, dims: tuple[int, ...], dtype: np.dtype) -> Callable[[], np.ndarray]:
        size = math.prod(dims) * dtype.itemsize
        if size < MIN_POOLED_BYTES:
            return lambda: np.ndarray(dims, dtype, _aligned(size))
        return partial(self.result_pool.empty, dims, dtype, size)

    def is_usable(self, array: np.ndarray) -> bool:
        """A CPU's vectors need no more alignment than their elements."""
        flags = array.flags
        return flags.c_contiguous and flags.aligned

    def launcher(self, code: Code) -> Launcher:
        return _CpuLauncher(code)


class _CpuLauncher:
    """Launches one kernel. The time that its last launch took decides how many cores the next one gets."""

    def __init__(self, code: Code) -> None:
        self._body, self._native = code.body, code.native
        self._entry = Entry(self._native.address(code.entry))
        self._cores = 1 if code.body.has_atomics else min(code.body.device.cores, CPU.cores)
        self._block_seconds = CHUNK_SECONDS

    def __call__(self, addresses: Sequence[int]) -> None:
        blocks = self._body.launch_for(addresses).blocks
        expected = blocks * self._block_seconds
        if blocks == 1 or expected < SECONDS_PER_WORKER:
            self._entry(argument_table(addresses), 0, blocks - 1)
            return
        queue = BlockQueue(self._entry, addresses, blocks, self._block_seconds)
        queue.finish(min(self._cores, blocks, 1 + int(expected / SECONDS_PER_WORKER)), _thread_pool().submit)
        self._block_seconds = queue.block_seconds


@cache
def _thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, CPU.cores - 1), "xlaviz")


os.register_at_fork(after_in_child=_thread_pool.cache_clear)  # A forked process has none of its parent's threads.
