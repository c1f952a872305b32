"""The host, with every access, barrier and shuffle reported to the bookkeeping in `codegen.watch`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from xlaviz.codegen import watch
from xlaviz.codegen.ir_types import I64
from xlaviz.codegen.targets.base import Field, Use, arguments
from xlaviz.codegen.targets.host import Host, workspace
from xlaviz.hlo.shape import S64, Shape
from xlaviz.schedule.body import Cell
from xlaviz.schedule.steps import Barrier, Buffer, Schedule

STATE = (Buffer("state", "scratch", Shape(S64), number=-1), 0)


def watched(schedule: Schedule) -> tuple[Field, ...]:
    """Return the arrays in the order in which the state describes them."""
    return (*arguments(schedule), *workspace(schedule))


def times_per_block(schedule: Schedule) -> int:
    barriers = (placed for placed in schedule.actions if isinstance(placed.step, Barrier))
    return 1 + sum(math.prod(v.extent for v in placed.loops) for placed in barriers)


class Checked(Host):
    """The state follows the kernel's other arguments."""

    def __init__(self, schedule: Schedule, name: str) -> None:
        super().__init__(schedule, name, [STATE])
        self.unrolls = False
        self._numbers = {field: n for n, field in enumerate(watched(schedule))}
        self._meeting: tuple[int, int, bool] | None = None

    def _word(self, number: ir.Value) -> ir.Value:
        return self.flow.builder.gep(self.arrays[STATE], [number])

    def _watch(self, routine: str, *values: ir.Value | int) -> ir.Value:
        words = (I64(int(v)) if isinstance(v, int) else self.flow.builder.sext(v, I64) for v in values)
        return self.call(routine, watch.SIGNATURES[routine].return_type, self.arrays[STATE], *words)

    @contextmanager
    def blocks(self) -> Iterator[None]:
        builder = self.flow.builder
        with super().blocks():
            start = builder.add(builder.mul(self.block, I64(times_per_block(self.schedule))), I64(1))
            for word in (watch.NOW, watch.BLOCK_START):
                builder.store(start, self._word(I64(word)))
            yield

    @contextmanager
    def threads(self) -> Iterator[None]:
        with super().threads():
            yield
        if self._meeting:
            (step, group, is_barrier), self._meeting = self._meeting, None
            self._watch("watch.meet", step % watch.STEPS, self.schedule.launch.threads, group, is_barrier)

    def address(self, cell: Cell, offset: ir.Value, use: Use) -> ir.Value:
        builder, kind = self.flow.builder, self.thread.type
        step = use.step % watch.STEPS << watch.STEP_SHIFT | watch.ATOMIC * use.atomic
        who = builder.or_(builder.shl(self.thread, kind(watch.THREAD_SHIFT)), kind(step))
        routine = "watch.write" if use.is_write else "watch.read"
        is_inside = self._watch(routine, self._numbers[cell.buffer, cell.field], offset, use.width, who)
        pointer = super().address(cell, offset, use)
        return builder.select(is_inside, pointer, builder.bitcast(self._word(I64(watch.SPARE)), pointer.type))

    def _arrive(self, step: int, group: int, is_barrier: bool) -> None:
        builder = self.flow.builder
        builder.store(I64(1), self._word(builder.add(self.thread, self.thread.type(watch.ARRIVED))))
        self._meeting = step, group, is_barrier

    def barrier(self, step: int) -> None:
        self._arrive(step, self.schedule.launch.threads, is_barrier=True)

    def offer(self, step: int, values: Sequence[ir.Value]) -> None:
        super().offer(step, values)
        self._arrive(step, self.schedule.device.warp, is_barrier=False)
