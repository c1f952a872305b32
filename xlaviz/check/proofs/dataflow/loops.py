"""Which long loops need not be listed in full."""

from __future__ import annotations

from collections.abc import Iterable

from xlaviz.check.proofs.dataflow.events import FlowEvent, LoopLevel
from xlaviz.check.proofs.elements import row_and_rank, validity
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Expr
from xlaviz.indexing.simplify import simplify
from xlaviz.ir.body import Buffer, SyncThreads
from xlaviz.ir.vectors import stride


class LoopBody:
    """The events in one loop, and the others of its kernel."""

    def __init__(self, nest: LoopLevel, events: Iterable[FlowEvent]) -> None:
        self.nest, self.inside, self.outside = nest, list[FlowEvent](), list[FlowEvent]()
        for event in events:
            if event.kernel == nest.kernel:
                (self.inside if nest in event.nests else self.outside).append(event)
        self.written = {event.dest.buffer for event in self.inside if event.dest}
        self.waits = any(isinstance(event.statement, SyncThreads) for event in self.inside)

    @property
    def is_independent(self) -> bool:
        """Whether nothing outside the loop uses what it writes, and no race can span two iterations.

        `History` confirms that no iteration reads what an earlier one wrote.
        """
        private, has_company = self.written, self.inside[0].body.launch.threads > 1
        if has_company and (self.waits or any(buffer.space == "shared" for buffer in private)):
            if not self.nest.is_fenced:
                return False
            private = private | {buffer for buffer in _touched(self.inside) if buffer.space == "shared"}
        return private.isdisjoint(_touched(self.outside)) and not any(buffer.is_global for buffer in private)

    def repeats(self, event: FlowEvent) -> bool:
        """Whether all iterations of an event read the same constant cells, and add evenly spaced elements of a row."""
        variable, constant, linear = self.nest.variable, list[Expr](), [guard.expr for guard in event.guards]
        for read in event.reads:
            guards = sum(read.unless, read.guards)
            constant += [*read.cell.index, *(read.want.index if read.want else ()), *(guard.expr for guard in guards)]
        if event.dest:
            reduce = event.dest.buffer.reduce
            if not (event.value and reduce and self._only_accumulates(event.dest.buffer)):
                return False
            if not (found := row_and_rank(event.value, reduce)):
                return False
            constant += [*event.dest.index, found[0]]
            linear += [found[1], *(guard.expr for guard in validity(event.value))]
        return (
            not self.waits
            and self.written.isdisjoint(read.cell.buffer for read in event.reads)
            and not any(variable in ex.variables(simplify(e)) for e in constant)
            and all(stride(e, variable) is not None for e in linear)
        )

    def _only_accumulates(self, buffer: Buffer) -> bool:
        is_read = any(read.cell.buffer == buffer for event in self.inside for read in event.reads)
        writers = (event for event in self.inside if event.dest and event.dest.buffer == buffer)
        return buffer.space == "local" and not is_read and all(event.adds and event.value for event in writers)


def _touched(events: Iterable[FlowEvent]) -> set[Buffer]:
    return {buffer for event in events for buffer in event.buffers}
