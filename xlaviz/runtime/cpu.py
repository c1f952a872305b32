"""The back end of `device="cpu"`: native code on all cores, and results in memory that is already mapped."""

from __future__ import annotations

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from xlaviz.codegen.code import Code
from xlaviz.runtime.backend import Host, Launcher
from xlaviz.runtime.cores import SharedLaunch
from xlaviz.schedule.device import CACHE_LINE

SMALLEST_RECYCLED = 2**17
"""The C library reuses smaller allocations itself."""
MOST_IDLE_ARRAYS = 16
MOST_IDLE_BYTES = min(2**29, Host.memory // 16)


class Recycler:
    """Lends out the memory of arrays that were dropped. Fresh pages cost more to map than a transpose takes.

    Memory comes back when the last view of an array is gone, in whichever thread and at whatever point that happens.
    So there is no lock, and each change to the idle list is one atomic operation.
    """

    def __init__(self) -> None:
        self._idle: deque[memoryview] = deque(maxlen=MOST_IDLE_ARRAYS)
        self._lent: dict[int, tuple[weakref.ref, memoryview]] = {}

    def empty(self, dims: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(dims) * dtype.itemsize
        if size < SMALLEST_RECYCLED:
            return np.empty(dims, dtype)
        memory = self._take(size)
        owner = np.frombuffer(memory, dtype)
        reference = weakref.ref(owner, self._give_back)
        self._lent[id(reference)] = reference, memory
        return owner.reshape(dims)

    def _take(self, size: int) -> memoryview:
        for _ in range(len(self._idle)):
            try:
                memory = self._idle.pop()
            except IndexError:
                break
            if len(memory) == size:
                return memory
            self._idle.appendleft(memory)
        fresh = np.empty(size + CACHE_LINE, np.uint8)
        return fresh[-fresh.ctypes.data % CACHE_LINE :][:size].data

    def _give_back(self, reference: weakref.ref) -> None:
        _, memory = self._lent.pop(id(reference))
        self._idle.append(memory)
        with suppress(IndexError):
            while sum(map(len, list(self._idle))) > MOST_IDLE_BYTES:
                self._idle.popleft()


class Cpu(Host):
    empty = staticmethod(Recycler().empty)

    def is_usable(self, array: np.ndarray) -> bool:
        """A CPU's vectors need no more alignment than their elements."""
        flags = array.flags
        return flags.c_contiguous and flags.aligned

    def launcher(self, code: Code) -> Launcher:
        return SharedLaunch(code).launch
