"""`program.simulate`: run kernels on the host with every access watched, and stop at the first that goes wrong."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from xlaviz.check.verdict import Actor, Counterexample
from xlaviz.check.witnesses import Touch, accessing, element_name, index_of, race, unwritten
from xlaviz.codegen import watch
from xlaviz.codegen.code import Code
from xlaviz.codegen.targets.base import Field
from xlaviz.codegen.targets.checked import times_per_block, watched
from xlaviz.errors import LimitError, ScheduleError
from xlaviz.ir.accesses import trace
from xlaviz.ir.body import Body, Buffer, SyncThreads
from xlaviz.progress import progress
from xlaviz.runtime.backend import HostBackend
from xlaviz.runtime.simulator import SimulatedBlocks, arrays_at, require_feasible

MAX_CELLS = min(2**28, HostBackend.memory // 48)
"""The most cells that a checked kernel may be able to write. Their shadows, of 24 bytes each or 40 under
atomic updates, get about half the memory."""

Shadows = dict[Field, np.ndarray | None]


class SimulationError(ScheduleError):
    """The simulator caught a kernel at fault. `counterexample` has the threads, the step and the cell."""

    def __init__(self, kernel: str, counterexample: Counterexample) -> None:
        super().__init__(f"Kernel {kernel}: {counterexample}.")
        self.counterexample = counterexample


class Checker:
    """Runs one program's kernels, each given with its name and with the code of all kernels of its fusion."""

    def __init__(self, kernels: Mapping[Code, tuple[str, Sequence[Code]]]) -> None:
        self._kernels = kernels
        self._written: dict[tuple[str, str, int], np.ndarray] = {}
        """Which cells of each global array the earlier kernels of the running fusion wrote."""

    def __call__(self, code: Code, addresses: Sequence[int]) -> None:
        name, stages = self._kernels[code]
        body = code.body
        if body.is_handwritten:
            _check_source(name, code, addresses)
            return
        require_feasible(body)
        if code is stages[0]:
            self._written = {}
        shadows = self._shadows(body)
        state = np.zeros(watch.ARRAYS + len(shadows) * len(watch.Array._fields), np.int64)
        state[watch.ARRAYS :] = [word for field, shadow in shadows.items() for word in _describe(field[0], shadow)]
        faults = state[watch.FIRST_FAULT : watch.ARRIVED].reshape(len(watch.FAULTS), -1)
        blocks = SimulatedBlocks(code, code.checked, [*addresses, state.ctypes.data])
        with progress(f"checking {name}", blocks.fraction_started), closing(blocks.run_chunks(cores=1)) as slices:
            any(faults.any() for _ in slices)
        for kind, words in zip(watch.FAULTS, faults.tolist(), strict=True):
            if any(words):
                raise SimulationError(name, replace(_explain(body, kind, watch.Fault(*words)), schedule=body.schedule))
        for (buffer, field), shadow in shadows.items():
            if shadow is not None and buffer.space in ("output", "scratch"):
                written = shadow[:, watch.WRITER] != 0
                if body.has_atomics:
                    written |= shadow[:, watch.UPDATERS :].any(axis=1)
                self._written[buffer.space, buffer.name, field] = written
                if code is stages[-1] and buffer.space == "output" and not written.all():
                    raise SimulationError(name, _never_written(body, buffer, int(np.argmin(written))))

    def _shadows(self, body: Body) -> Shadows:
        """An input has no shadow, unless it is updated in place: then it has its output's, written from the start."""
        shadows: Shadows = dict.fromkeys(watched(body))
        written = ((b, n) for b, n in shadows if b.space != "input" and not b.starts_empty)
        cells = {(b, n): b.shape.size * (body.launch.threads if b.space == "local" else 1) for b, n in written}
        if sum(cells.values()) > MAX_CELLS:
            raise LimitError(
                f"The checking simulator watches at most {MAX_CELLS:,} written cells, and this {body.name} kernel "
                f"has {sum(cells.values()):,}. Use smaller arrays, or verify(), which works at any size."
            )
        words = watch.ATOMIC_SHADOW_WORDS if body.has_atomics else watch.SHADOW_WORDS
        read = {access.cell.buffer for access in trace(body).accesses if access.atomic or not access.is_write}
        read.update(body.aliases.values(), body.buffers_in("shared"))
        for (buffer, field), count in cells.items():
            has_readers = buffer in read and buffer.space != "local"
            shadow = shadows[buffer, field] = np.zeros((count, words if has_readers else 1), np.int64)
            if buffer in body.aliases.values():
                shadow[:, watch.WRITER] = watch.EARLIER
            elif (earlier := self._written.get((buffer.space, buffer.name, field))) is not None:
                shadow[: len(earlier), watch.WRITER] = earlier[:count] * watch.EARLIER
        return shadows | {(source, 0): shadows[output, 0] for source, output in body.aliases.items()}


def _check_source(name: str, code: Code, addresses: Sequence[int]) -> None:
    from xlaviz.runtime.interleaving import simulate

    try:
        simulate(code, arrays_at(code, addresses))
    except SimulationError as error:
        raise SimulationError(name, error.counterexample) from None


def _never_written(body: Body, buffer: Buffer, offset: int) -> Counterexample:
    index = index_of(buffer, offset)
    words = f"no thread writes {element_name(buffer, index)}"
    return Counterexample(words, "never written", None, None, buffer, index, body.schedule)


def _describe(buffer: Buffer, shadow: np.ndarray | None) -> watch.Array:
    space = watch.SPACES.index("global" if buffer.is_global else buffer.space)
    address, words = (0, 0) if shadow is None else (shadow.ctypes.data, shadow.shape[1])
    return watch.Array(address, buffer.shape.size, space, words)


def _explain(body: Body, kind: str, fault: watch.Fault) -> Counterexample:
    def touch(stamp: int, is_write: int) -> Touch:
        block = ((stamp >> watch.TIME_SHIFT) - 1) // times_per_block(body)
        step = (stamp >> watch.STEP_SHIFT) % watch.STEPS
        verb = ("updates" if kind == "unwritten" else "writes") if is_write else "reads"
        return Touch(Actor(block, stamp % watch.THREADS, step, {}, body.locations[step]), verb)

    own = touch(fault.stamp, fault.is_write)
    who = own.actor
    if kind == "divergence":
        other = touch(fault.other, False).actor
        what = "barrier" if any(isinstance(s, SyncThreads) and s.step == who.step for s in body.leaves) else "shuffle"
        words = f"{who} reaches the {what} in {who.location}, but thread {other.thread} does not"
        return Counterexample(words, f"divergent {what}", who, other)
    buffer = watched(body)[fault.array][0]
    index = index_of(buffer, fault.offset)
    if kind == "race":
        return race(body, buffer, index, own, touch(fault.other, fault.other_is_write))
    if kind == "unwritten":
        return unwritten(body, buffer, index, own)
    words = (
        f"{accessing(body, own, element_name(buffer, index))}, which is element {fault.offset} of {buffer.shape.size}"
    )
    return Counterexample(words, kind, who, None, buffer, index)
