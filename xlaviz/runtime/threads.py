"""Sharing the blocks of a launch among the host's cores. Kernels run without Python's global lock."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from threading import Lock

Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
"""A kernel compiled for the host. It takes a table of its arguments, and the first and the last block to run."""

CHUNK_SECONDS = 0.02
"""A thread returns to Python about this often, so that a run can be interrupted."""
MIN_CHUNK_SECONDS = 40e-6
"""Shorter chunks would spend too much of their time in Python."""


def argument_table(words: Sequence[int]) -> ctypes.Array:
    return (ctypes.c_void_p * len(words))(*words)


class BlockQueue:
    """Hands out the blocks of one launch in chunks, to any number of threads."""

    def __init__(
        self, entry: Callable[..., None], arguments: Sequence[int], total: int, block_seconds: float = CHUNK_SECONDS
    ) -> None:
        self.entry, self.arguments, self.total = entry, arguments, total
        self.block_seconds = block_seconds
        """How long a block took in the latest chunk, or a guess before the first."""
        self._taken, self._lock, self._is_stopped = 0, Lock(), False

    def table(self) -> ctypes.Array:
        """Return the arguments for one thread."""
        return argument_table(self.arguments)

    def fraction_started(self) -> float:
        """Return the share of the blocks that have been handed out."""
        return self._taken / self.total

    def run_chunks(self, cores: int) -> Generator[float, None, None]:
        """Run chunks until no block is left, and yield after each how long the rest would take on one core.

        Chunks shrink as the launch nears its end, so that the cores finish together.
        """
        table, most = self.table(), max(1, int(CHUNK_SECONDS / self.block_seconds))
        while not self._is_stopped:
            with self._lock:
                first, left = self._taken, self.total - self._taken
                count = min(left, most, max(-(-left // cores), int(MIN_CHUNK_SECONDS / self.block_seconds)))
                self._taken += count
            if not count:
                return
            start = time.perf_counter()
            self.entry(table, first, first + count - 1)
            self.block_seconds = max(time.perf_counter() - start, 1e-9) / count
            most = max(1, min(16 * most, int(CHUNK_SECONDS / self.block_seconds)))
            yield self.block_seconds * (left - count)

    def finish(self, cores: int, submit: Callable[..., object]) -> None:
        """Run the remaining blocks here and on `cores - 1` threads, each started by `submit(function, argument)`."""

        def assist(busy: Lock) -> None:
            with busy:
                for _ in self.run_chunks(cores):
                    pass

        workers = [Lock() for _ in range(cores - 1)]
        try:
            with suppress(RuntimeError):  # No thread can start while Python shuts down. This one then does it all.
                for busy in workers:
                    submit(assist, busy)
            for _ in self.run_chunks(cores):
                pass
        finally:
            # The arrays may be freed once no thread is in the kernel. One that starts later finds the queue stopped.
            self._is_stopped = True
            for busy in workers:
                with busy:
                    pass
