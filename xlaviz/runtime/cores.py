"""Share a launch's blocks among the cores. Threads claim blocks in native code, so none waits for Python's lock."""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections.abc import Sequence
from functools import cache
from queue import SimpleQueue
from time import perf_counter

from llvmlite import ir

from xlaviz.codegen.code import Code
from xlaviz.codegen.flow import I8, I32, I64
from xlaviz.codegen.toolchain import host

ALONE_SECONDS = 40e-6
"""Waking another core takes about this long, so a shorter launch is not shared."""
CLAIM_SECONDS = 10e-6
"""A thread claims about this much work at a time, or a 64th of a core's share if that is more."""
SLICE_SECONDS = 0.02
"""In a longer launch the calling thread returns to Python after each claim, so that it can be interrupted."""
ALL = 2**62

Entry = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)


class _Job(ctypes.Structure):
    """`claimed` counts the blocks that threads have taken, and `done` those that they have finished."""

    _fields_ = (
        ("entry", ctypes.c_int64),
        ("arrays", ctypes.c_char_p),
        ("blocks", ctypes.c_int64),
        ("batch", ctypes.c_int64),
        ("claimed", ctypes.c_int64),
        ("done", ctypes.c_int64),
    )


def _field(builder: ir.IRBuilder, name: str) -> ir.Value:
    return builder.gep(builder.function.args[0], [I64(getattr(_Job, name).offset // 8)])


def _least(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _write_work(function: ir.Function) -> None:
    """`work(job, turns)` claims and runs at most so many batches, and returns whether any block may be left."""
    start, claim, run, over, paused = (function.append_basic_block() for _ in range(5))
    builder = ir.IRBuilder(start)
    entry, arrays, blocks, batch = (builder.load(_field(builder, name)) for name, *_ in _Job._fields_[:4])
    builder.branch(claim)
    builder.position_at_end(claim)
    turns = builder.phi(I64)
    first = builder.atomic_rmw("add", _field(builder, "claimed"), batch, "monotonic")
    builder.cbranch(builder.icmp_signed("<", first, blocks), run, over)
    builder.position_at_end(run)
    stop = _least(builder, builder.add(first, batch), blocks)
    kernel = builder.inttoptr(entry, ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I64, I64]).as_pointer())
    builder.call(kernel, [builder.inttoptr(arrays, I8.as_pointer()), first, builder.sub(stop, I64(1))])
    builder.atomic_rmw("add", _field(builder, "done"), builder.sub(stop, first), "seq_cst")
    turns.add_incoming(function.args[1], start)
    turns.add_incoming(builder.sub(turns, I64(1)), run)
    builder.cbranch(builder.icmp_signed(">", turns, I64(1)), claim, paused)
    ir.IRBuilder(over).ret(I64(0))
    ir.IRBuilder(paused).ret(I64(1))


def _write_finish(function: ir.Function) -> None:
    """`finish(job, turns)` works, and if that leaves nothing to claim, waits until the other threads are done.

    With no turns it gives up what is not yet claimed. A thread that wakes after either touches only the job.
    """
    start, own, close, check, wait, over, paused = (function.append_basic_block() for _ in range(7))
    builder, (job, turns) = ir.IRBuilder(start), function.args
    builder.cbranch(builder.icmp_signed(">", turns, I64(0)), own, close)
    builder.position_at_end(own)
    is_left = builder.call(function.module.globals["work"], [job, turns])
    builder.cbranch(builder.icmp_signed(">", is_left, I64(0)), paused, close)
    builder.position_at_end(close)
    blocks = builder.load(_field(builder, "blocks"))
    claimed = _least(builder, builder.atomic_rmw("add", _field(builder, "claimed"), blocks, "monotonic"), blocks)
    builder.branch(check)
    builder.position_at_end(check)
    done = builder.atomic_rmw("add", _field(builder, "done"), I64(0), "acquire")
    builder.cbranch(builder.icmp_signed("<", done, claimed), wait, over)
    builder.position_at_end(wait)
    builder.call(ir.Function(function.module, ir.FunctionType(I32, []), "sched_yield"), [])
    builder.branch(check)
    ir.IRBuilder(over).ret(I64(0))
    ir.IRBuilder(paused).ret(I64(1))


class _Team:
    """A thread for each other core, asleep until there is a job."""

    def __init__(self, helpers: int) -> None:
        module = host.new_module()
        for name, write in (("work", _write_work), ("finish", _write_finish)):
            write(ir.Function(module, ir.FunctionType(I64, [I64.as_pointer(), I64]), name))
        self._native = host.jit(module)
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(_Job), ctypes.c_int64)
        self._work, self._finish = (signature(self._native.address(name)) for name in ("work", "finish"))
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        for _ in range(helpers):
            threading.Thread(target=self._serve, name="xlaviz", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self._work(self._jobs.get(), ALL)

    def run(self, job: _Job, helpers: int, turns: int) -> None:
        try:
            for _ in range(helpers):
                self._jobs.put(job)
            while self._finish(job, turns):
                pass
        except BaseException:  # An interrupt. The arrays may be freed only once no thread is at work on them.
            self._finish(job, 0)
            raise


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
        self._blocks = schedule.launch.blocks
        self._helpers = 0 if schedule.has_atomics else min(schedule.device.cores, os.cpu_count() or 1) - 1
        self._seconds = SLICE_SECONDS

    def __call__(self, addresses: Sequence[int]) -> None:
        arrays, blocks, seconds = self._pack(*addresses), self._blocks, self._seconds
        if blocks == 1:
            return self._entry(arrays, 0, 0)
        helpers = min(self._helpers, blocks - 1, int(seconds / ALONE_SECONDS))
        start = perf_counter()
        if seconds < ALONE_SECONDS:
            self._entry(arrays, 0, blocks - 1)
        else:
            batch = max(1, int(blocks * CLAIM_SECONDS / seconds), blocks // (64 * (helpers + 1)))
            job = _Job(self._address, arrays, blocks, batch)
            _team(self._helpers).run(job, helpers, ALL if seconds < SLICE_SECONDS else 1)
        self._seconds = (perf_counter() - start) * (1 + helpers / 2)
        return None
