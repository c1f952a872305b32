"""What one block of a hand-written kernel does, as a list of moments: its threads go through the lines in lockstep."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlaviz.codegen.code import Code
from xlaviz.hlo.shape import PRED, DType
from xlaviz.ir import body as ir
from xlaviz.ir.body import Buffer, Cell
from xlaviz.ir.sites import cell_of
from xlaviz.runtime.events import MAX_RECORDS, Events, record_events

MOST_RECORDS, MOST_EVENTS = 1 << 17, 6000
"""Past these, the middle iterations of loops are left out."""
LONGEST_EXEMPT = 32
_WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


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
    moments: list[Moment]
    notice: str
    """What is left out, if anything is."""
    is_too_long: bool = False
    """Whether the run had more records than the simulator keeps."""


class Occurrence(NamedTuple):
    """Some threads reach a site in one iteration of the loops around it. `bits` are their values, if known."""

    site: ir.Statement
    iterations: tuple[int, ...]
    threads: np.ndarray
    offsets: np.ndarray
    bits: np.ndarray | None


class IterationLimit(NamedTuple):
    """Keeps the first `most` iterations of each loop, except those whose ids are `exempt`."""

    most: int
    exempt: frozenset[int]

    def trips(self, loop: ir.For) -> int:
        return loop.variable.extent if id(loop) in self.exempt else min(self.most, loop.variable.extent)

    def __str__(self) -> str:
        first = f"first {self.most} iterations" if self.most > 1 else "first iteration"
        return f"{'Some loops show' if self.exempt else 'Loops show'} only their {first}"


def iteration_limits(body: ir.Body) -> Iterator[IterationLimit]:
    """Yield ever lower limits. A short loop that accesses memory with no barrier moves a tile, and is limited last."""

    def moves_a_tile(loop: ir.For) -> bool:
        inside = list(ir.walk(loop.body))
        return any(map(is_in_memory, inside)) and not any(isinstance(s, ir.SyncThreads) for s in inside)

    short = (s for s in ir.walk(body.statements) if isinstance(s, ir.For) and s.variable.extent <= LONGEST_EXEMPT)
    for exempt in (frozenset(id(loop) for loop in short if moves_a_tile(loop)), frozenset()):
        yield from (IterationLimit(most, exempt) for most in (2**62, 64, 32, 16, 8, 4, 2, 1))


def is_in_memory(statement: ir.Statement) -> bool:
    return (cell := cell_of(statement)) is not None and cell.buffer.space != "local"


def recorded_timeline(code: Code, arguments: Sequence[Any], block: int) -> Timeline:
    """Run one block of an annotated kernel, alone and in place."""
    events = record_events(code, arguments, range(block, block + 1))
    records, (kept, notice) = events.records, _shown_events(code.body, events)

    def occurrence(number: int) -> Occurrence:
        span, iterations = events.span(number), events.iterations(number)
        site = records.sites[records.site[span.start]]
        return Occurrence(site, iterations, records.thread[span], records.offset[span], records.bits[span])

    notice = notice if records.is_complete else f"The run ended early. {notice}".strip()
    return Timeline(moments_of(code.body, map(occurrence, kept.tolist())), notice, len(records.site) >= MAX_RECORDS)


def moments_of(body: ir.Body, occurrences: Iterable[Occurrence]) -> list[Moment]:
    moments: list[Moment] = []
    described: dict[int, _SiteFacts] = {}
    for site, iterations, threads, offsets, bits in occurrences:
        step, kind, name, cell, dtype = described.get(id(site)) or described.setdefault(id(site), _facts(site))
        if not moments or moments[-1].step != step or moments[-1].iterations != iterations:
            moments.append(Moment(step, iterations, np.zeros(body.launch.threads, bool), []))
        moments[-1].active[threads] = True
        if kind:
            values = None if dtype is None or bits is None else _values(bits, dtype)
            moments[-1].events.append(TimelineEvent(kind, name, cell, threads, offsets, values))
    return moments


def _shown_events(body: ir.Body, events: Events) -> tuple[np.ndarray, str]:
    """Return the events to show. If there are too many, loops keep their first iterations and their last."""
    sizes, sites = np.diff(events.starts), events.sites
    iterations = events.records.iterations[events.starts[:-1]]
    loops, is_last = np.zeros(iterations.shape, int), np.zeros(iterations.shape, bool)
    for depth, own in enumerate(loops.T):
        own[:] = np.array([id(around[depth]) if depth < len(around) else 0 for around in events.loops])[sites]
        for loop in np.unique(own):
            is_last[own == loop, depth] = iterations[own == loop, depth] == iterations[own == loop, depth].max()
    for limit in iteration_limits(body):
        kept = np.flatnonzero(((iterations < limit.most) | is_last | np.isin(loops, list(limit.exempt))).all(axis=1))
        if sizes[kept].sum() <= MOST_RECORDS and len(kept) <= MOST_EVENTS:
            break
    if sizes[kept].sum() <= 4 * MOST_RECORDS and len(kept) <= MOST_EVENTS:
        return kept, "" if len(kept) == len(sizes) else f"{limit} and their last."
    return kept[np.cumsum(sizes[kept]) <= 4 * MOST_RECORDS][:MOST_EVENTS], "Only the start of this long run is shown."


class _SiteFacts(NamedTuple):
    """What the events of one site have in common. A site that makes no events has no kind."""

    step: int
    kind: str = ""
    name: str = ""
    cell: Cell | None = None
    dtype: DType | None = None


def _facts(site: ir.Statement) -> _SiteFacts:
    node, cell, step = site.node if isinstance(site, ir.Let) else None, cell_of(site), ir.first_step(site)
    if isinstance(site, ir.SyncThreads):
        return _SiteFacts(step, "collective", "barrier")
    if isinstance(node, ir.Collective):
        name = node.operation.name
        return _SiteFacts(step, "collective", name, dtype=None if name == "warp barrier" else node.dtype)
    if cell is None or not cell.buffer.name or (node and is_scalar(cell.buffer)):
        return _SiteFacts(step)
    if is_scalar(cell.buffer):
        return _SiteFacts(step, "variable", cell.buffer.name, dtype=cell.dtype)
    kind = "write" if node is None else "atomic" if isinstance(node, ir.Atomic) else "read"
    return _SiteFacts(step, kind, cell.buffer.name, cell, cell.dtype)


def is_scalar(buffer: Buffer) -> bool:
    return buffer.space == "local" and not buffer.shape.rank


def _values(bits: np.ndarray, dtype: DType) -> np.ndarray:
    words = bits.astype(_WORDS[dtype.bytes], copy=False)
    return words != 0 if dtype is PRED else words.view(dtype.numpy)
