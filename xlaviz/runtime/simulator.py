"""Run a kernel's code on the host, block after block."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Generator, Sequence
from threading import Event, Lock, Thread

import numpy as np

from xlaviz.codegen.code import Code, Simulated
from xlaviz.codegen.targets.host import GARBAGE, workspace
from xlaviz.errors import LimitError
from xlaviz.progress import progress
from xlaviz.schedule.accesses import thread_steps
from xlaviz.schedule.device import CPU
from xlaviz.schedule.steps import Schedule

Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)

SLICE_SECONDS = 0.02
"""Native code is left about this often, so that a run can be interrupted."""
ALONE_SECONDS = 0.001
"""Other cores join a run only if it would take longer than this."""
MAX_WORK = 2**37
MAX_BLOCK_WORK = 2**33


def require_feasible(schedule: Schedule) -> None:
    """Refuse a GPU kernel that would take hours here, or whose single block could not be interrupted."""
    if schedule.device.traits.runs_on_host or schedule.sizes:
        return
    launch, longest = schedule.launch, thread_steps(schedule)
    for what, steps, limit in (
        ("a block", launch.threads, MAX_BLOCK_WORK),
        ("all", launch.threads * launch.blocks, MAX_WORK),
    ):
        if steps * longest > limit:
            raise LimitError(
                f"%{schedule.computation.name} takes {steps * longest:.2g} thread steps in {what}, and the simulator "
                f"runs at most {limit:.2g}. Use smaller arrays; report() and verify() work at any size."
            )


class Blocks:
    """Hands out a launch's blocks in slices."""

    def __init__(self, code: Code, simulated: Simulated, addresses: Sequence[int]) -> None:
        self.code, self.addresses = code, addresses
        launch = code.schedule.launch_for(addresses)
        native = simulated.for_launch(launch.blocks * launch.threads * thread_steps(code.schedule))
        self.entry = Entry(native.address(code.entry))
        self.total, self.taken = launch.blocks, 0
        self.lock, self.stopped = Lock(), Event()

    def slices(self, cores: int) -> Generator[float, None, None]:
        """Run slices until none is left, and yield after each how long the rest would take on one core."""
        arrays = [np.full(size, GARBAGE, np.uint8) for size in workspace(self.code.schedule).values()]
        pointers = [*self.addresses, *(array.ctypes.data for array in arrays)]
        table, count = (ctypes.c_void_p * len(pointers))(*pointers), 1
        while not self.stopped.is_set():
            with self.lock:
                first, self.taken = self.taken, min(self.total, self.taken + count)
                count, left = self.taken - first, self.total - self.taken
            if not count:
                return
            start = time.perf_counter()
            self.entry(table, first, first + count - 1)
            each = (time.perf_counter() - start) / count
            yield each * left
            count = max(1, min(16 * count, int(SLICE_SECONDS / each), left if cores == 1 else -(-left // (2 * cores))))

    def share(self) -> float:
        return self.taken / self.total

    def drain(self, cores: int, busy: Lock) -> None:
        with busy:
            for _ in self.slices(cores):
                pass


def run(code: Code, addresses: Sequence[int]) -> None:
    """Run a kernel on arrays at these addresses. One with atomics stays on one core, so that it repeats bit for bit."""
    require_feasible(code.schedule)
    blocks = Blocks(code, code.simulated, addresses)
    cores = 1 if code.schedule.has_atomics else CPU.cores
    slices = blocks.slices(cores)
    if not any(n and rest > ALONE_SECONDS for n, rest in enumerate(slices)):
        return
    helpers = [Lock() for _ in range(cores - 1)]
    with progress("simulating", blocks.share):
        try:
            for busy in helpers:
                Thread(target=blocks.drain, args=(cores, busy), name="xlaviz").start()
            for _ in slices:
                pass
        finally:  # Even a thread whose start was interrupted must have left the arrays before they are freed.
            blocks.stopped.set()
            for busy in helpers:
                busy.acquire()
                busy.release()
