"""Launch a CPU kernel, with a thread on each of the other cores to help if it is long enough."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from ctypes import CFUNCTYPE, addressof, c_char_p, c_int64, c_void_p
from functools import cache
from queue import SimpleQueue
from threading import Lock, Thread
from time import perf_counter

from xlaviz.codegen import team
from xlaviz.codegen.code import Code
from xlaviz.runtime.simulator import SLICE_SECONDS
from xlaviz.schedule.device import CPU

WAKE_SECONDS = 4e-6
"""What it costs the caller to wake a helper. For work of n times this, the best number to wake is the root of n."""

Entry = CFUNCTYPE(None, c_char_p, c_int64, c_int64)


class _Team:
    """Helpers stay awake for a moment after a launch, since waking one takes longer than many a kernel."""

    def __init__(self, cores: int) -> None:
        self._native, self._board = team.compiled(), team.Board(cores)
        self._address = addressof(self._board)
        routine = CFUNCTYPE(c_int64, c_void_p)
        self._resume, self._close, self._assist = (
            routine(self._native.address(n)) for n in ("resume", "close", "assist")
        )
        self._launch = CFUNCTYPE(c_int64, c_void_p, c_int64, c_char_p, c_int64, c_int64)(self._native.address("launch"))
        self._alarms: SimpleQueue[None] = SimpleQueue()
        self.lock = Lock()
        for _ in range(cores - 1):
            Thread(target=self._serve, name="xlaviz", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self._alarms.get()
            self._assist(self._address)

    def run(self, entry: int, arrays: bytes, blocks: int, most: int, helpers: int) -> int:
        """Run all blocks, at most so many at a time, and return how many helpers are awake. The lock must be held."""
        for _ in range(helpers - self._board.awake - self._alarms.qsize()):
            self._alarms.put(None)
        try:
            is_unfinished = self._launch(self._address, entry, arrays, blocks, most)
            while is_unfinished:
                is_unfinished = self._resume(self._address)
        except BaseException:  # An interrupt. The arrays may be freed only once no thread is at work on them.
            self._close(self._address)
            raise
        return self._board.awake


_team = cache(_Team)
os.register_at_fork(after_in_child=_team.cache_clear)


class SharedLaunch:
    """Launches one kernel. How it is shared out follows from how long it took the last time."""

    def __init__(self, code: Code) -> None:
        schedule = code.schedule
        self._native = code.native
        self._address = self._native.address(code.entry)
        self._entry = Entry(self._address)
        self._pack = struct.Struct(f"{len(schedule.sizes) + len(code.arguments) + bool(schedule.probes)}P").pack
        self._blocks, self._launch_for = 0 if schedule.sizes else schedule.launch.blocks, schedule.launch_for
        self._cores = 1 if schedule.has_atomics else min(schedule.device.cores, CPU.cores)
        self._block_seconds = SLICE_SECONDS

    def launch(self, addresses: Sequence[int]) -> None:
        arrays, blocks = self._pack(*addresses), self._blocks or self._launch_for(addresses).blocks
        if blocks == 1:
            self._entry(arrays, 0, 0)
            return
        wakes, most = self._block_seconds * blocks / WAKE_SECONDS, int(SLICE_SECONDS / self._block_seconds) + 1
        helpers, start = 0, perf_counter()
        if self._cores > 1 and wakes > 2 and (team := _team(self._cores)).lock.acquire(False):
            try:
                helpers = team.run(
                    self._address, arrays, blocks, most, min(self._cores - 1, blocks - 1, int(wakes**0.5))
                )
            finally:
                team.lock.release()
        else:
            for first in range(0, blocks, most):
                self._entry(arrays, first, min(first + most, blocks) - 1)
        self._block_seconds = (perf_counter() - start) * (1 + helpers) / blocks
