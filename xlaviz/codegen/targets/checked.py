"""The host, with every access, barrier and shuffle reported to the bookkeeping in `codegen.watch`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from xlaviz.codegen import watch
from xlaviz.codegen.indices import Indices
from xlaviz.codegen.ir_types import I1, I64, integer
from xlaviz.codegen.targets.base import AddressUse, Field, arguments
from xlaviz.codegen.targets.host import Host, workspace
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import S64, Shape
from xlaviz.ir.accesses import trace
from xlaviz.ir.body import Body, Buffer, Cell, Lookup, SyncThreads

STATE = (Buffer("state", "scratch", Shape(S64), number=-1), 0)


def watched(body: Body) -> tuple[Field, ...]:
    """Return the arrays in the order in which the state describes them."""
    tables = dict.fromkeys(let.node.constant for _, let in trace(body).lets if isinstance(let.node, Lookup))
    return (*arguments(body), *workspace(body), *map(_table, tables))


def _table(constant: Instruction) -> Field:
    return Buffer(constant.name, "input", constant.shape.row_major(), number=-1), 0


def times_per_block(body: Body) -> int:
    barriers = (place for place, action in trace(body).actions if isinstance(action, SyncThreads))
    return 1 + sum(math.prod(v.extent for v in place.loops) for place in barriers)


class Checked(Host):
    """The state follows the kernel's other arguments. What plainly cannot be at fault is not reported."""

    def __init__(self, body: Body, name: str) -> None:
        super().__init__(body, name, [STATE])
        self.unrolls = False
        self._indices = Indices(self.flow)
        self._numbers = {field: n for n, field in enumerate(watched(body))}
        self._unguarded: ir.Block | None = None
        """The code that every thread of the present barrier-free region runs."""
        self._meeting: tuple[int, int, bool] | None = None
        self._passes_barrier = False

    def _word(
        self,
        number: int,
    ) -> ir.Value:
        return self.flow.stack.gep(self.arrays[STATE], [I64(number)])

    def _watch(self, routine: str, *values: ir.Value | int) -> ir.Value:
        words = (integer(I64, int(v)) if isinstance(v, int) else self._indices.resize(v, I64) for v in values)
        return self.call(routine, ir.VoidType() if routine == watch.MEET else I1, self.arrays[STATE], *words)

    @contextmanager
    def blocks(self) -> Iterator[None]:
        builder = self.flow.builder
        with super().blocks():
            start = builder.add(builder.mul(self.block, I64(times_per_block(self.body))), I64(1))
            for word in (watch.NOW, watch.BLOCK_START):
                builder.store(start, self._word(word))
            yield

    @contextmanager
    def threads(self) -> Iterator[None]:
        builder = self.flow.builder
        with super().threads():
            self._unguarded = builder.block
            yield
        if self._meeting:
            (step, group, is_barrier), self._meeting = self._meeting, None
            self._watch(watch.MEET, step % watch.STEPS, self.body.launch.threads, group, is_barrier)
        if self._passes_barrier:
            now, self._passes_barrier = self._word(watch.NOW), False
            builder.store(builder.add(builder.load(now), I64(1)), now)

    def address(self, cell: Cell, offset: ir.Value, use: AddressUse) -> ir.Value:
        return self._checked(super().address(cell, offset, use), (cell.buffer, cell.field), offset, use)

    def table_address(self, constant: Instruction, offset: ir.Value, step: int) -> ir.Value:
        pointer = super().table_address(constant, offset, step)
        return self._checked(pointer, _table(constant), offset, AddressUse(step, 1, "read"))

    def _checked(self, pointer: ir.Value, field: Field, offset: ir.Value, use: AddressUse) -> ir.Value:
        """Report an access, and send it elsewhere if it is out of bounds."""
        buffer, known = field[0], self.flow.known
        is_inside = isinstance(offset, ir.Constant) and 0 <= offset.constant <= buffer.shape.size - use.width
        if is_inside and buffer.starts_empty:
            return pointer
        step, routine = use.step % watch.STEPS << watch.STEP_SHIFT, watch.ACCESS_ROUTINES[use.kind]
        if (spare := (watch.SPARE, pointer.type)) not in known:
            known[spare] = self.flow.stack.bitcast(self._word(watch.SPARE), pointer.type)
        array, builder = self._numbers[field], self.flow.builder
        return builder.select(self._watch(routine, array, offset, use.width, step, self.thread), pointer, known[spare])

    def _arrive(self, step: int, group: int, is_barrier: bool) -> None:
        builder = self.flow.builder
        if builder.block is self._unguarded:
            self._passes_barrier = is_barrier
        else:
            builder.store(I64(1), builder.gep(self._word(watch.ARRIVED), [self.thread]))
            self._meeting = step, group, is_barrier

    def barrier(self, step: int) -> None:
        self._arrive(step, self.body.launch.threads, is_barrier=True)

    def offer(self, step: int, values: Sequence[ir.Value]) -> None:
        super().offer(step, values)
        self._arrive(step, self.body.device.warp, is_barrier=False)
