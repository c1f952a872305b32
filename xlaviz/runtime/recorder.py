"""Runs one block of a kernel on the simulator, and returns the values that its threads load, store and shuffle."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from xlaviz.codegen.recording import ENTRY_BYTES, FLAG_OFFSET, TABLE, RecordingHost, Series
from xlaviz.codegen.targets.base import Field, printed_to
from xlaviz.codegen.targets.host import GARBAGE, workspace
from xlaviz.codegen.toolchain import host
from xlaviz.errors import ArgumentError, LimitError
from xlaviz.ir.accesses import thread_steps, trace
from xlaviz.ir.body import Body, Buffer, field_bytes
from xlaviz.runtime.backend import HostBackend
from xlaviz.runtime.threads import Entry, argument_table

MAX_THREAD_STEPS = 2**26
"""A recording is one call that cannot be interrupted, so it is limited to about a second."""

Memory = dict[tuple[str, str, int], np.ndarray]
"""The bytes of each global array, by its space, name and field."""


class Recorder:
    """Records some series of the last of a fusion's kernels. `inputs` are numpy arrays of the inputs' shapes.

    The earlier kernels are run in full if the last one reads their results. Accesses out of bounds do no harm.
    """

    def __init__(self, kernels: Sequence[Body], inputs: Sequence[np.ndarray], series: Collection[Series]) -> None:
        *earlier, body = kernels
        read = {a.cell.buffer for a in trace(body).accesses if not a.is_write and a.cell.buffer.is_global}
        self._reread = {buffer for buffer in read if buffer.space != "input"}
        if not earlier and any(buffer.space == "scratch" for buffer in read):
            raise ArgumentError("This kernel reads an earlier kernel's results. Take it from its program's `kernels`.")
        earlier = earlier if self._reread else []
        steps = sum(k.launch.blocks * _block_steps(k) for k in earlier) + _block_steps(body)
        if steps > MAX_THREAD_STEPS:
            raise LimitError(
                f"Recording values takes {steps:,} thread steps, and the limit is {MAX_THREAD_STEPS:,}. "
                "Use smaller arrays."
            )
        self._memory = _allocated([*earlier, body], inputs)
        for kernel in earlier:
            _RecordingKernel(kernel, ()).run(self._memory, 0, kernel.launch.blocks - 1)
        self._kernel = _RecordingKernel(body, series)

    def block(self, number: int) -> dict[Series, np.ma.MaskedArray]:
        """Return each series by iteration and then by thread, masked where the thread does not make the access."""
        copied = {(buffer.space, buffer.name) for buffer in self._reread if buffer.space == "output"}
        memory = {key: array.copy() if key[:2] in copied else array for key, array in self._memory.items()}
        table, target = self._kernel.run(memory, number, number), self._kernel.target
        found = {}
        for series, start in target.starts.items():
            entries = table[start : start + series.iterations * target.body.launch.threads]
            values = entries[:, : series.dtype.bytes].copy().view(series.dtype.numpy)[:, 0]
            found[series] = np.ma.MaskedArray(values, entries[:, FLAG_OFFSET] == 0)
        return found


class _RecordingKernel:
    def __init__(self, body: Body, series: Collection[Series]) -> None:
        self.target = RecordingHost(body, "recorded", series)
        self._native = host.jit(self.target.lowered(), level=0)

    def run(self, memory: Memory, first: int, last: int) -> np.ndarray:
        """Run some blocks, and return the table."""
        body, table = self.target.body, np.zeros((self.target.size, ENTRY_BYTES), np.uint8)
        own: dict[Field, np.ndarray] = {field: np.full(n, GARBAGE, np.uint8) for field, n in workspace(body).items()}
        own |= {(log, n): np.zeros(field_bytes(log)[n], np.uint8) for log, n in printed_to(body)} | {TABLE: table}
        arrays = [own[b, n] if (b, n) in own else memory[b.space, b.name, n] for b, n in self.target.arrays]
        Entry(self._native.address("recorded"))(argument_table([array.ctypes.data for array in arrays]), first, last)
        return table


def _block_steps(body: Body) -> int:
    return body.launch.threads * thread_steps(body)


def _allocated(kernels: Sequence[Body], inputs: Sequence[np.ndarray]) -> Memory:
    """Return the inputs in the order of their layouts, and outputs and scratch buffers large enough for all."""

    def contents(buffer: Buffer) -> np.ndarray:
        return np.ascontiguousarray(inputs[buffer.number].transpose(buffer.shape.major_to_minor)).view(np.uint8).ravel()

    sizes: dict[tuple[str, str, int], int] = {}
    for buffer in (buffer for kernel in kernels for buffer in kernel.buffers_in("output", "scratch")):
        for n, size in enumerate(field_bytes(buffer)):
            sizes[buffer.space, buffer.name, n] = max(size, sizes.get((buffer.space, buffer.name, n), 0))
    if sum(sizes.values()) > HostBackend.memory // 2:
        raise LimitError(f"Recording values needs {sum(sizes.values()):,} bytes for results. Use smaller arrays.")
    memory = {key: np.zeros(size, np.uint8) for key, size in sizes.items()}
    for kernel in kernels:
        memory |= {(buffer.space, buffer.name, 0): contents(buffer) for buffer in kernel.buffers_in("input")}
        for source, output in kernel.aliases.items():
            memory[output.space, output.name, 0][: source.shape.bytes] = memory[source.space, source.name, 0]
    return memory
