"""The simulator for hand-written kernels. It runs one block at a time, whose threads take turns on one core."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xlaviz.check.proofs.handwritten.ordering import barriers_in_branches
from xlaviz.check.verdict import Counterexample
from xlaviz.codegen.code import Code
from xlaviz.codegen.handwritten import faults, locks, scheduler
from xlaviz.codegen.handwritten import state as at
from xlaviz.codegen.handwritten.interleaved import RECORD_FIELDS, loop_depth
from xlaviz.codegen.log import log_buffer
from xlaviz.codegen.targets.host import GARBAGE
from xlaviz.errors import ArgumentError, LimitError
from xlaviz.hlo.shape import Shape
from xlaviz.ir.accesses import thread_steps
from xlaviz.ir.body import Body, Statement, While, walk
from xlaviz.ir.sites import may_read_undefined, sites_of, sites_past_barriers
from xlaviz.ir.taint import data_dependent_sites
from xlaviz.progress import progress
from xlaviz.runtime.checker import MAX_CELLS, SimulationError
from xlaviz.runtime.diagnosis import Ending, diagnose, stopped_thread, undefined_use
from xlaviz.runtime.printing import print_log
from xlaviz.runtime.simulator import MAX_WORK
from xlaviz.runtime.threads import Entry, argument_table

MAX_SPINS = 2**28
"""A block whose threads go round while loops more often than this, in all, is taken never to end."""
MAX_BLOCKS = 2**26
MAX_RECORDS = 2**22
MAX_VARIED_BYTES = 2**28
SLICE = 2**20
"""The loop iterations, or their like, after which native code returns to Python, so that Ctrl-C is noticed."""
FILLS = tuple(int.from_bytes(bytes([byte]) * 8, signed=True) for byte in (0x7F, 0xFE))
"""What an undefined value may be other than zero. As floats, they are huge and of either sign."""
WHILE_TRIPS = 256
"""The guess at a while loop's length by which code is optimised or not."""


class Recording(NamedTuple):
    """What ran, in order: each access to an array (each lane of a vector), barrier and warp instruction.

    `site` indexes `sites`. `offset` counts elements of the cell's type, and `bits` holds the value that was read or
    written, an atomic's old value, or what a warp instruction gave, in its low bytes. `iterations` has a column for
    each loop around the site, outermost first.
    """

    sites: tuple[Statement, ...]
    site: np.ndarray
    block: np.ndarray
    thread: np.ndarray
    offset: np.ndarray
    bits: np.ndarray
    iterations: np.ndarray
    is_complete: bool
    """False if the run was cut short, by a thread that had to be stopped or by the limit on records."""


def words(body: Body, arguments: Sequence[Any], address_of: Callable[[Any], int]) -> list[int]:
    """Return a launch's 64-bit words, given a value for each parameter: the passed scalars, then the arrays."""
    given = list(zip(body.parameters, arguments, strict=True))
    with np.errstate(all="ignore"):
        scalars = [np.asarray(value).astype(p.dtype.numpy).tobytes() for p, value in given if p.is_passed_by_value]
    arrays = {p.buffer: value for p, value in reversed(given) if p.buffer}
    bits = [int.from_bytes(scalar, "little", signed=True) for scalar in scalars]
    return [*bits, *(address_of(arrays[buffer]) for buffer in body.buffers_in("argument"))]


def simulate(code: Code, arguments: Sequence[Any], checked: bool = True, quiet: bool = False) -> None:
    """Run a kernel in place on numpy arrays and scalars, one for each parameter, and print what it prints.

    A fault raises `SimulationError`. Unless `checked`, races, unwritten reads and undefined values are not looked for.
    """
    body, blocks = code.body, [range(code.body.launch.blocks)]

    def copied(values: Sequence[Any]) -> list[Any]:
        return [np.copy(v) if p.buffer in body.written else v for p, v in zip(body.parameters, values, strict=True)]

    run = Run(code, arguments, blocks, checked)
    before = copied(arguments) if checked and may_read_undefined(body) else None
    try:
        fault = run.finish()
        if before:
            fault = run.undefined_use(fault, lambda: Run(code, copied(before), blocks, checked)) or fault
    finally:
        if body.prints and not quiet:
            print_log(body, run.log)
    if not fault and run.state[at.REPEATED] and not data_dependent_sites(body):
        fault = _race_on_other_data(code, arguments)
    if fault:
        raise SimulationError(code.body.name, fault)


def varied(shape: Shape) -> np.ndarray:
    """Return the elements of an array whose neighbours mostly differ."""
    if shape.bytes > MAX_VARIED_BYTES:
        raise MemoryError
    return np.resize(np.random.default_rng(shape.size).integers(0, 100, 4099).astype(shape.dtype.numpy), shape.size)


def _race_on_other_data(code: Code, arguments: Sequence[Any]) -> Counterexample | None:
    """Threads have stored equal values to one cell. That may be the data's doing, as with an array of ones."""
    body = code.body
    with suppress(MemoryError):
        arrays = {buffer: varied(buffer.shape) for buffer in body.buffers_in("argument")}
        others = [arrays[p.buffer] if p.buffer else value for p, value in zip(body.parameters, arguments, strict=True)]
        if fault := Run(code, others, [range(body.launch.blocks)], watches=True).finish():
            return replace(fault, words=f"{fault.words} (their values are equal on this data, but not on all)")
    return None


def record(code: Code, arguments: Sequence[Any], blocks: range | None = None, limit: int = MAX_RECORDS) -> Recording:
    """Run consecutive blocks, by default all, in place, and return what they did. A fault only ends the run."""
    run = Run(code, arguments, [range(code.body.launch.blocks) if blocks is None else blocks], False, limit)
    is_complete = run.finish() is None and run.state[at.RECORDED] <= limit
    rows, fields = run.records[: run.state[at.RECORDED]], len(RECORD_FIELDS)
    return Recording(sites_of(code.body), *rows.T[:fields], rows[:, fields:], bool(is_complete))  # type: ignore[call-arg]


def raise_fault(code: Code, record: np.ndarray) -> None:
    """Raise the fault that a launch of `guarded_ptx` left in its last argument, if it left one."""
    if record[faults.SITE]:
        raise SimulationError(code.body.name, stopped_thread(code.body, record.tolist()))


def _address(body: Body, arguments: Sequence[Any]) -> Callable[[np.ndarray], int]:
    """The code trusts that each array is as large as its buffer, and may be written."""
    for parameter, array in zip(body.parameters, arguments, strict=True):
        if (buffer := parameter.buffer) is not None:
            is_dense = isinstance(array, np.ndarray) and array.transpose(np.argsort(array.strides)).flags.f_contiguous
            if not is_dense or array.nbytes != buffer.shape.bytes:
                raise ArgumentError(f"{parameter.name} must be a contiguous numpy array of {buffer.shape}.")
            if buffer in body.written and not array.flags.writeable:
                raise ArgumentError(f"The kernel writes to {parameter.name}, but that array is read-only.")
    return lambda array: array.ctypes.data


def _skipped_from(body: Body, watches: bool) -> np.ndarray:
    """Return a site for each barrier. A thread that exited there or later skipped the barrier, and did not return."""
    sites = sites_of(body)
    found = np.full(len(sites), len(sites), np.int64)
    if watches:
        strict, past = set(map(id, barriers_in_branches(body))), sites_past_barriers(body)
        found[list(past)] = list(past.values())
        found[[n for n, site in enumerate(sites) if id(site) in strict]] = 0
    return found


class Run:
    """Some ascending ranges of a launch's blocks, ready to run. If it `watches`, it finds races and unwritten reads."""

    def __init__(
        self, code: Code, arguments: Sequence[Any], blocks: Sequence[range], watches: bool, records: int = 0
    ) -> None:
        self.body = body = code.body
        launch, self.blocks, self._arguments = body.launch, blocks, arguments  # The code has only their addresses.
        steps = sum(map(len, blocks)) * launch.threads * thread_steps(body)
        if steps > MAX_WORK or launch.blocks > MAX_BLOCKS:
            raise LimitError(
                f"Kernel {body.name} takes {steps:.2g} thread steps in {launch.blocks:,} blocks, and the simulator "
                f"runs at most {MAX_WORK:.2g} in {MAX_BLOCKS:,}. Use smaller arrays."
            )
        passed = words(body, arguments, _address(body, arguments))
        self.results = [a for p, a in zip(body.parameters, arguments, strict=True) if p.buffer in body.written]
        repeats = any(isinstance(statement, While) for statement in walk(body.statements))
        self.compiled = compiled = code.coroutines(steps * (WHILE_TRIPS if repeats else 1), watches, records > 0)
        has_locks = watches and body.has_fences and body.has_atomics
        channels, clock_words = locks.clock_sizes(sum(map(len, blocks)), launch.threads) if has_locks else (0, 0)
        if (needed := max(compiled.shadow_words, clock_words)) > 3 * MAX_CELLS:
            raise LimitError(
                f"Checking kernel {body.name} for races takes {needed * 8:,} bytes, and the simulator "
                f"allows {24 * MAX_CELLS:,}. Use smaller arrays."
            )
        self.log = np.zeros(log_buffer(body).shape.dims if body.prints else 0, np.int64)
        self.block_times, self.shadows = np.zeros(launch.blocks, np.int64), np.zeros(compiled.shadow_words, np.int64)
        self.records = np.zeros((records, len(RECORD_FIELDS) + loop_depth(body.statements)), np.int64)
        self.state = state = np.zeros(at.SIZE, np.int64)
        state[at.BLOCK_SIZE] = launch.threads
        state[at.BLOCK_TIMES] = self.block_times.ctypes.data
        state[[at.RECORDS, at.RECORD_LIMIT]] = self.records.ctypes.data, records
        self._clocks = np.zeros(clock_words, np.int64)
        state[[at.CLOCKS, at.CHANNELS]] = self._clocks.ctypes.data, channels
        self._skipped_from = _skipped_from(body, watches)
        state[[at.SKIPPED_FROM, at.FUEL]] = self._skipped_from.ctypes.data, scheduler.TURN
        state[at.STATUS : at.STATUS + at.THREADS] = at.EXITED
        frames, shared = (
            np.full(n, GARBAGE, np.uint8) for n in (compiled.frame_bytes * launch.threads, compiled.shared_bytes)
        )
        self._arrays: list[np.ndarray] = [*[self.log] * bool(body.prints), state, frames, shared, self.shadows]
        self._table = argument_table([word % 2**64 for word in (*passed, *(a.ctypes.data for a in self._arrays))])
        self._most_spins = 0
        self._entry = Entry(compiled.native.address(code.entry))

    def finish(self, poll: Callable[[], object] = int, spins: int | None = None) -> Counterexample | None:
        """Run to the end of the first block with a fault, and return the fault. `poll` is called now and then."""
        state, launch, spins = self.state, self.body.launch, spins or MAX_SPINS
        shadows = {buffer: self.shadows.ctypes.data + 8 * word for buffer, word in self.compiled.shadow_starts.items()}
        with progress(f"simulating {self.body.name}", lambda: max(0, state[at.BLOCK]) / launch.blocks):
            for blocks in self.blocks:
                last = min(blocks.stop, launch.blocks) - 1
                state[[at.BLOCK, at.LAST_BLOCK, at.OUTCOME]] = max(blocks.start, 0) - 1, last, at.RUNNING
                while state[at.OUTCOME] == at.RUNNING and state[at.SPINS] <= spins:
                    if state[at.RECORDED] > len(self.records):
                        return None
                    poll()
                    state[at.BUDGET] = SLICE
                    self._entry(self._table, 0, 0)
                    self._most_spins = max(self._most_spins, int(state[at.SPINS]))
                if fault := diagnose(
                    self.body, Ending(state, self.block_times, shadows, state[at.OUTCOME] == at.RUNNING)
                ):
                    return fault
        return None

    def undefined_use(
        self, fault: Counterexample | None, again: Callable[[], Run], poll: Callable[[], object] = int
    ) -> Counterexample | None:
        """Return a read of an undefined value, if this finished run's fault or else its results depend on one.

        Many right kernels read an unset variable or shuffle from an absent lane, and drop the value. This run gave
        each such read zero. It is made `again` from its first arguments with each of `FILLS`, and if that makes a
        difference, bisection finds a read that it comes from.
        """
        total, spins = int(self.state[at.UNDEFINED]), 2 * (self._most_spins + SLICE)

        def altered(fill: int, count: int) -> tuple[Run, bool]:
            run = again()
            run.state[[at.FILL, at.ALTERED]] = fill, count
            found = run.finish(poll, spins)
            if fault and found:
                return run, found.kind != fault.kind or found.actor != fault.actor
            pairs = zip((self.log, *self.results), (run.log, *run.results), strict=True)
            return run, bool(fault or found) or any(ours.tobytes() != theirs.tobytes() for ours, theirs in pairs)

        fill = next((fill for fill in FILLS if total and altered(fill, total)[1]), None)
        if fill is None:
            return None
        count = bisect_left(range(total), True, lo=1, key=lambda count: altered(fill, count)[1])
        return undefined_use(self.body, altered(fill, count)[0].state)
