"""The simulator's code for a kernel, with the value of each load, store and shuffle also written to a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from llvmlite import ir

from xlaviz.codegen.ir_types import I8, I64
from xlaviz.codegen.lower import Lowering, lower
from xlaviz.codegen.targets.base import AddressUse
from xlaviz.codegen.targets.host import Host
from xlaviz.hlo.shape import S64, U8, DType, Shape
from xlaviz.indexing.expr import Guards, Var, maximum, minimum
from xlaviz.ir.accesses import Place, trace
from xlaviz.ir.body import Body, Buffer, Cell, Let, Load, Lookup, Store, WarpShuffle
from xlaviz.ir.trampoline import Task

TABLE = (Buffer("recording", "scratch", Shape(U8), number=-1), 0)
"""One more argument of the kernel. It has an entry for each thread in each iteration of each series."""
ENTRY_BYTES, FLAG_OFFSET = 32, 16
"""An entry starts with its value. The byte at `FLAG_OFFSET` is 1 once it has been written."""


class Series(NamedTuple):
    """The values of one cell at one place, or of a run-time variable that the cell's access depends on.

    A store with a reducer has the value that the cell holds afterwards, and an atomic one the value that it adds.
    A shuffle is a read of its cells followed by a write.
    """

    place: Place
    cell: Cell
    is_write: bool
    variable: Var | None = None

    @property
    def dtype(self) -> DType:
        return self.cell.dtype if self.variable is None else S64

    @property
    def iterations(self) -> int:
        return math.prod(loop.extent for loop in self.place.loops)


class RecordingHost(Host):
    """The host target, on which an access outside its array goes to the start of the table and does no harm."""

    def __init__(self, body: Body, name: str, series: Collection[Series]) -> None:
        super().__init__(body, name, [TABLE])
        self.unrolls = False
        self.size = max((a.place.lane.extent for a in trace(body).accesses if a.place.lane), default=1)
        """The number of entries in the table. The first ones have room for a vector that is out of bounds."""
        self.starts: dict[Series, int] = {}
        for one in series:
            self.starts[one], self.size = self.size, self.size + one.iterations * body.launch.threads

    def lowered(self) -> ir.Module:
        return lower(self, kind=_RecordingLowering)

    def address(self, cell: Cell, offset: ir.Value, use: AddressUse) -> ir.Value:
        builder, pointer = self.flow.builder, super().address(cell, offset, use)
        starts = max(0, cell.buffer.shape.size - use.width + 1)
        is_inside = builder.icmp_unsigned("<", builder.sext(offset, I64), I64(starts))
        return builder.select(is_inside, pointer, builder.bitcast(self.arrays[TABLE], pointer.type))

    def record(self, series: Series, value: ir.Value) -> None:
        builder, position = self.flow.builder, I64(0)
        for variable in (*series.place.loops, self.body.launch.variables[0]):
            counter = builder.sub(builder.sext(self.flow.known[variable], I64), I64(variable.lo))
            position = builder.add(builder.mul(position, I64(variable.extent)), counter)
        offset = builder.mul(builder.add(position, I64(self.starts[series])), I64(ENTRY_BYTES))
        entry = builder.gep(self.arrays[TABLE], [offset])
        builder.store(value, builder.bitcast(entry, value.type.as_pointer()), align=1)
        builder.store(I8(1), builder.gep(entry, [I64(FLAG_OFFSET)]))


class _RecordingLowering(Lowering):
    target: RecordingHost

    def __init__(self, body: Body, target: RecordingHost, sites: None) -> None:
        super().__init__(body, target, sites)
        self._places = {id(statement): place for place, statement in (*trace(body).lets, *trace(body).actions)}

    def let(self, let: Let) -> Task[None]:
        yield from super().let(let)
        if isinstance(node := let.node, Load):
            self._record(let, [node.cell], False, lambda: [self.value(node)])

    def store(self, statement: Store) -> None:
        super().store(statement)
        if statement.reducer and not statement.atomic:
            self._record_contents(statement, True)
        else:
            self._record(statement, statement.cells, True, lambda: self.values(statement.values))

    def exchange(self, statement: WarpShuffle, guards: Guards) -> None:
        with self.barrier_free_region(()):
            self._record_contents(statement, False)
        super().exchange(statement, guards)
        with self.barrier_free_region(()):
            self._record_contents(statement, True)

    def _lookup(self, node: Lookup, is_vector: bool) -> ir.Value:
        """A constant array is read within its bounds too."""
        position = maximum(0, minimum(node.position, node.constant.shape.size - 1))
        return super()._lookup(replace(node, position=position), is_vector)

    def _record_contents(self, statement: Store | WarpShuffle, is_write: bool) -> None:
        cells = statement.cells
        self._record(statement, cells, is_write, lambda: [self.memory.load(c, self.offset(c.offset)) for c in cells])

    def _record(
        self, statement: object, cells: Sequence[Cell], is_write: bool, values: Callable[[], list[ir.Value]]
    ) -> None:
        """Record the values of some cells, one lane of a vector at a time."""
        place = self._places.get(id(statement))  # The statements of `Body.start` have none.
        if place is None or (first := Series(place, cells[0], is_write)) not in self.target.starts:
            return
        with ExitStack() as scopes:
            if lane := self.lane:
                scopes.enter_context(self.lanes(None))
                scopes.enter_context(self.loop(lane, 1))
            for cell, value in zip(cells, values(), strict=True):
                if (series := Series(place, cell, is_write)) in self.target.starts:
                    self.target.record(series, value)
            for variable in place.runtime_variables(self.body, cells[0].index):
                if (series := first._replace(variable=variable)) in self.target.starts:
                    self.target.record(series, self.builder.sext(self.index(variable), I64))
