"""What one block of a hand-written kernel does, as a list of moments: its threads go through the lines in lockstep."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xlaviz.codegen.code import Code
from xlaviz.hlo.shape import PRED, DType
from xlaviz.ir import body as ir
from xlaviz.ir.body import Buffer, Cell
from xlaviz.ir.sites import cell_of
from xlaviz.runtime.events import Events, record_events
from xlaviz.view.relation import Data

MOST_RECORDS, MOST_EVENTS = 1 << 17, 6000
"""Past these, the middle iterations of loops are left out."""


class TimelineEvent(NamedTuple):
    """Some threads access an array, assign a variable, or run a barrier or a warp instruction.

    The kinds are read, write, atomic, variable and collective. A thread is listed once for each element of a vector.
    """

    kind: str
    name: str
    cell: Cell | None
    threads: np.ndarray
    offsets: np.ndarray
    values: np.ndarray | None

    @property
    def array(self) -> tuple[Buffer, bool] | None:
        """The array that it accesses, and whether it writes."""
        return (self.cell.buffer, self.kind != "read") if self.cell else None

    def elements(self) -> np.ndarray:
        """Return the offset of each access in elements of the array. Local arrays lie one after another."""
        assert self.cell
        shape = self.cell.buffer.shape
        first = self.threads * shape.size * (self.cell.buffer.space == "local")
        return first + self.offsets * self.cell.dtype.bytes // shape.dtype.bytes


class Moment(NamedTuple):
    """One line, in one iteration of each loop around it."""

    step: int
    iterations: tuple[int, ...]
    active: np.ndarray
    events: list[TimelineEvent]


class Timeline(NamedTuple):
    block: int
    moments: list[Moment]
    notice: str
    """What is left out, if anything is."""


def timeline(code: Code, arguments: Sequence[Any], block: int) -> Timeline:
    """Run one block of an annotated kernel, alone and in place."""
    events = record_events(code, arguments, range(block, block + 1))
    records, moments = events.records, list[Moment]()
    kept, notice = _affordable(events)
    for number in kept.tolist():
        span, iterations = events.span(number), events.iterations(number)
        site, threads = records.sites[records.site[span.start]], records.thread[span]
        step = ir.first_step(site)
        if not moments or moments[-1][:2] != (step, iterations):
            moments.append(Moment(step, iterations, np.zeros(code.body.launch.threads, bool), []))
        moments[-1].active[threads] = True
        if event := _event(site, threads, records.offset[span], records.bits[span]):
            moments[-1].events.append(event)
    return Timeline(block, moments, notice if records.is_complete else f"The run ended early. {notice}".strip())


def _affordable(events: Events) -> tuple[np.ndarray, str]:
    """Return the events to show. If there are too many, each loop keeps its first iterations and its last."""
    sizes, sites = np.diff(events.starts), events.sites
    iterations = events.records.iterations[events.starts[:-1]]
    is_last = np.zeros(iterations.shape, bool)
    for depth in range(iterations.shape[1]):
        loops = np.array([id(around[depth]) if depth < len(around) else 0 for around in events.loops])[sites]
        for loop in np.unique(loops):
            is_last[loops == loop, depth] = iterations[loops == loop, depth] == iterations[loops == loop, depth].max()
    for most in (2**62, 64, 32, 16, 8, 4, 2, 1):
        kept = np.flatnonzero(((iterations < most) | is_last).all(axis=1))
        if sizes[kept].sum() <= MOST_RECORDS and len(kept) <= MOST_EVENTS:
            first = f"first {most} iterations" if most > 1 else "first iteration"
            return kept, "" if len(kept) == len(sizes) else f"Each loop shows only its {first} and its last."
    if sizes[kept].sum() <= 4 * MOST_RECORDS and len(kept) <= MOST_EVENTS:
        return kept, "" if len(kept) == len(sizes) else "Each loop shows only its first iteration and its last."
    return kept[np.cumsum(sizes[kept]) <= 4 * MOST_RECORDS][:MOST_EVENTS], "Only the start of this long run is shown."


def _event(site: ir.Statement, threads: np.ndarray, offsets: np.ndarray, bits: np.ndarray) -> TimelineEvent | None:
    node, cell = site.node if isinstance(site, ir.Let) else None, cell_of(site)
    if isinstance(site, ir.SyncThreads):
        return TimelineEvent("collective", "barrier", None, threads, offsets, None)
    if isinstance(node, ir.Collective):
        values = None if node.operation.name == "warp barrier" else _values(bits, node.dtype)
        return TimelineEvent("collective", node.operation.name, None, threads, offsets, values)
    if cell is None or not cell.buffer.name:
        return None
    if is_scalar(cell.buffer):
        return (
            None
            if node
            else TimelineEvent("variable", cell.buffer.name, None, threads, offsets, _values(bits, cell.dtype))
        )
    kind = "write" if node is None else "atomic" if isinstance(node, ir.Atomic) else "read"
    return TimelineEvent(kind, cell.buffer.name, cell, threads, offsets, _values(bits, cell.dtype))


def is_scalar(buffer: Buffer) -> bool:
    return buffer.space == "local" and not buffer.shape.rank


def _values(bits: np.ndarray, dtype: DType) -> np.ndarray:
    words = bits.astype(f"u{dtype.bytes}")
    return words != 0 if dtype is PRED else words.view(dtype.numpy)


def runs(numbers: np.ndarray) -> list[int]:
    """Return integers as pairs of a difference and how often it repeats, which is short for most addresses.

    >>> runs(np.array([8, 9, 10, 11, 0]))
    [8, 1, 1, 3, -11, 1]
    """
    differences = np.diff(numbers.astype(np.int64), prepend=0)
    starts = np.flatnonzero(np.diff(differences, prepend=differences[:1] + 1))
    return np.column_stack([differences[starts], np.diff(starts, append=len(numbers))]).ravel().tolist()


def packed(values: np.ndarray) -> Data:
    """Return values for widgets/timeline.js: as runs, or as the bytes of one of JavaScript's typed arrays."""
    kind = values.dtype.kind
    if kind in "biu" and -(2**51) < int(values.min()) <= int(values.max()) < 2**51:
        return {"runs": runs(values), "isBoolean": kind == "b"}
    name, dtype = {"i": ("BigInt64", "<i8"), "u": ("BigUint64", "<u8")}.get(kind, ("Float32", "<f4"))
    name, dtype = ("Float64", "<f8") if values.dtype == np.float64 else (name, dtype)
    return {"type": name, "bytes": base64.b64encode(values.astype(dtype).tobytes()).decode()}
