"""Checking separately the kernels that pass partial results through scratch memory, so that a few blocks can represent
each.

Suppose that one kernel reads each input of a reduce once, writes each cell of a scratch buffer once, and combines each
input into one cell that belongs to that input's row. Then a later kernel is right if it counts each cell of a row once.
The first two conditions are about maps alone, and are proved here. The others are left in the events, for `Provenance`
to check.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from xlaviz.check.proofs import words
from xlaviz.check.proofs.dataflow.events import FlowEvent
from xlaviz.check.proofs.elements import axes, exists, instruction_of, offset, pieces, row_and_rank, row_space
from xlaviz.check.proofs.formulas.search import Search
from xlaviz.hlo.module import Instruction
from xlaviz.indexing.index import unravel
from xlaviz.indexing.map import IndexingMap
from xlaviz.ir.body import Buffer, Element, element


def separated(events: Sequence[FlowEvent], search: Search) -> Iterator[list[FlowEvent]]:
    """Yield lists of events without scratch memory, such that if any list is right, then so are the given events.

    Each list rests on a guess of the scratch buffer's dimension along which the pieces of one row lie. Buffers of one
    shape get the same guess.
    """
    buffers = list(dict.fromkeys(buffer for event in events for buffer in event.buffers if buffer.is_global))
    choices = {buffer.shape.dims: _piece_dimensions(buffer) for buffer in buffers}
    for guess in product(*choices.values()) if buffers else ():
        found: list[FlowEvent] | None = list(events)
        for buffer in buffers:
            found = found and _without(found, buffer, guess[list(choices).index(buffer.shape.dims)], search)
        if found:
            yield found


def _piece_dimensions(buffer: Buffer) -> list[int]:
    rows, dims = buffer.reduce.shape.leaves[0].size if buffer.reduce else 0, buffer.shape.dims
    return [d for d, n in enumerate(dims) if rows and n * rows == buffer.shape.size]


def _without(events: list[FlowEvent], scratch: Buffer, dimension: int, search: Search) -> list[FlowEvent] | None:
    writers = [event for event in events if event.dest and event.dest.buffer == scratch]
    readers = [event for event in events if any(read.cell.buffer == scratch for read in event.reads)]
    kernels, reduce = {event.kernel for event in writers}, scratch.reduce
    if not reduce or dimension not in _piece_dimensions(scratch) or len(kernels) != 1:
        return None
    if not all(map(_is_copy, writers + readers)) or any(event.adds for event in writers):
        return None
    if any(event.kernel <= min(kernels) for event in readers):
        return None
    stand_in = pieces(scratch, dimension)
    producers = [t for t in events if t.kernel in kernels and _accumulates(t, reduce)]
    written = {event: Element(stand_in, event.dest.index) for event in writers if event.dest}
    taken = {event: event.value for event in producers if event.value}
    if not (_covers_once(written, search) and _covers_once(taken, search)):
        return None
    if any(named.array is not row_space(instruction_of(named), reduce)[0] for named in taken.values()):
        return None
    new = {event: replace(event, value=Element(stand_in, event.reads[0].cell.index), reads=()) for event in readers}
    numbers = frozenset(event.statement.step for event in producers)
    for event, named in written.items():
        read = replace(event.reads[0], want=_result(named, reduce), producers=numbers)
        new[event] = replace(event, dest=None, reads=(read,), is_store=True)
    return [new.get(event, event) for event in events]


def _is_copy(event: FlowEvent) -> bool:
    return bool(event.dest) and [read.want for read in event.reads] == [None]


def _accumulates(event: FlowEvent, reduce: Instruction) -> bool:
    return bool(event.value and event.dest and event.dest.buffer.reduce is reduce)


def _covers_once(named: Mapping[FlowEvent, Element], search: Search) -> bool:
    """Whether some events together name each element of one array exactly once."""
    arrays = {one.array for one in named.values()}
    maps = [
        IndexingMap(
            (*words.in_order(event.body.launch), *event.loops),
            results=(offset(one),),
            constraints=(*event.guards, *exists(one)),
        )
        for event, one in named.items()
    ]
    if len(arrays) != 1 or search.repeated(maps):
        return False
    return not search.missing(IndexingMap.identity([arrays.pop().shape.size]), maps)


def _result(piece: Element, reduce: Instruction) -> Element:
    """Return the element of a reduce that a piece is taken to be part of."""
    place, (kept, _) = row_and_rank(piece, reduce), axes(reduce.operands[0], reduce["dimensions"])
    assert place
    index = dict(zip(kept, unravel(place[0], [reduce.operands[0].shape.dims[d] for d in kept]), strict=True))
    return element(reduce, [index[d] for d in sorted(kept)])
