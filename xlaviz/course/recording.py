"""Which threads of a hand-written kernel touch which elements, from a run on its examples."""

from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from xlaviz.errors import ArgumentError, LimitError, shown
from xlaviz.ir import body as ir
from xlaviz.ir.body import Buffer, Statement
from xlaviz.ir.sites import cell_of
from xlaviz.program.written import WrittenKernel
from xlaviz.runtime.interleaving import Recording, record

AccessKind = Literal["loads", "stores", "atomic updates"]


class ElementAccesses(NamedTuple):
    """A row for each access by a thread, in the order in which they ran."""

    event: np.ndarray
    """The statement's number, and the iteration of each loop around it."""
    block: np.ndarray
    thread: np.ndarray
    position: np.ndarray
    statements: list[Statement]


def buffer_of(kernel: WrittenKernel, array: Any) -> Buffer:
    """Return the buffer of an array that is given by its name in the kernel, or as one of the kernel's examples."""
    if isinstance(array, str):
        found = [buffer for buffer in kernel.body.buffers if buffer.name == array and not buffer.is_variable]
    else:
        pairs = zip(kernel.body.parameters, kernel.examples, strict=False)
        found = [parameter.buffer for parameter, example in pairs if example is array and parameter.buffer]
    if not found:
        raise ArgumentError(f"{shown(array)} is neither an example of {kernel.name} nor the name of one of its arrays.")
    return found[0]


def _kind(statement: Statement) -> AccessKind:
    node = getattr(statement, "node", None)
    return "loads" if isinstance(node, ir.Load) else "atomic updates" if isinstance(node, ir.Atomic) else "stores"


def element_accesses(kernel: WrittenKernel, array: Any, *kinds: AccessKind) -> ElementAccesses:
    """Run the whole launch on a copy of its examples, and return its accesses of these kinds to one array."""
    buffer = buffer_of(kernel, array)
    records = record(kernel.code, kernel.example_values())
    _require_complete(kernel, records)
    widths = _widths(records, [buffer], kinds)
    rows = np.flatnonzero(widths[records.site])
    return ElementAccesses(
        np.column_stack([records.site[rows], records.iterations[rows]]),
        records.block[rows],
        records.thread[rows],
        records.offset[rows] * widths[records.site[rows]] // buffer.shape.dtype.bytes,
        [records.sites[site] for site in records.site[rows]],
    )


def _require_complete(kernel: WrittenKernel, records: Recording) -> None:
    if not records.is_complete:
        raise LimitError(f"The run of {kernel.name} ended at a fault, or made too many accesses to record.")


def _widths(records: Recording, buffers: Collection[Buffer], kinds: Collection[AccessKind]) -> np.ndarray:
    """Return the bytes that each site accesses, or 0 unless it is an access of these kinds to one of these buffers."""
    cells = [(cell_of(site), _kind(site)) for site in records.sites]
    return np.array([c.dtype.bytes if c and c.buffer in buffers and kind in kinds else 0 for c, kind in cells], int)


def block_recordings(kernel: WrittenKernel) -> Iterator[Recording]:
    """Run the launch on a copy of its examples, and yield the recording of each block in turn.

    A recording that was cut short is yielded too, since it may already show a budget exceeded. Going on then raises.
    """
    values = kernel.example_values()
    for block in range(kernel.launch.blocks):
        yield (records := record(kernel.code, values, range(block, block + 1)))
        _require_complete(kernel, records)


def reads_by_thread(kernel: WrittenKernel, records: Recording) -> np.ndarray:
    """Return how many loads and atomic updates of global and shared memory each thread of one block makes."""
    widths = _widths(records, kernel.body.buffers_in("argument", "shared"), ("loads", "atomic updates"))
    return np.bincount(records.thread[widths[records.site] > 0], minlength=kernel.launch.threads)


def elements_by_thread(kernel: WrittenKernel, records: Recording, buffer: Buffer, *kinds: AccessKind) -> np.ndarray:
    """Return how many distinct elements of a buffer each thread of one block accesses in these ways."""
    widths, size = _widths(records, [buffer], kinds)[records.site], buffer.shape.dtype.bytes
    rows, touched = np.flatnonzero(widths), np.zeros((kernel.launch.threads, buffer.shape.size), bool)
    for byte in range(0, widths.max(initial=0), size):  # Through a cast pointer, one access may span several elements.
        rows = rows[widths[rows] > byte]
        touched[records.thread[rows], (records.offset[rows] * widths[rows] + byte) // size] = True
    return touched.sum(axis=1)


def access_counts(kernel: WrittenKernel, array: Any, kind: AccessKind = "loads") -> np.ndarray:
    """Return how often the launch's threads access each element of an array, in that array's shape."""
    shape = buffer_of(kernel, array).shape
    counts = np.bincount(element_accesses(kernel, array, kind).position, minlength=shape.size)
    return counts[np.tensordot(shape.strides, np.indices(shape.dims), 1)]
