"""The checking simulator's bookkeeping, as native code that every checked kernel calls.

Each cell has a shadow of three stamps: its last plain writer and two readers. That is enough to find every race,
whatever the order in which threads run: a write races with some earlier reader only if it races with one of the two
kept. Atomic updates, like reads, do not race with each other, so in a kernel that has them two more stamps stand for
those. A thread's own cell cannot race, and has only its writer's stamp.

A stamp packs when and who. Time moves on at each barrier and at each new block, and at nothing else.
"""

from __future__ import annotations

from functools import cache
from typing import Literal, NamedTuple, get_args

from llvmlite import ir

from xlaviz.codegen.flow import Flow
from xlaviz.codegen.ir_types import I1, I32, I64
from xlaviz.codegen.toolchain import host

STEP_SHIFT, TIME_SHIFT = 10, 26
THREADS, STEPS = 1 << STEP_SHIFT, 1 << TIME_SHIFT - STEP_SHIFT
EARLIER = 2
"""The stamp of a cell that was written before this launch. Its time is 0, and a launch's times start at 1."""

FAULTS = ("out of bounds", "divergence", "race", "unwritten")
"""In the order in which they are reported: a missing barrier makes a race, and as a rule an unwritten read too."""
SPACES = ("global", "shared", "local")
WRITER, READERS, UPDATERS = 0, 1, 3
"""Where each kind of stamp starts in a shadow."""
SHADOW_WORDS, ATOMIC_SHADOW_WORDS = 3, 5

AccessKind = Literal["read", "write", "atomic_update", "atomic_write"]


class Fault(NamedTuple):
    """The first fault of one kind. `stamp` is 0 if there was none."""

    stamp: int
    other: int
    array: int
    offset: int
    is_write: int
    other_is_write: int


class Array(NamedTuple):
    """What is known of an array. `shadow` is an address, or 0 for one that is never written."""

    shadow: int
    size: int
    space: int
    words: int


# The state is an array of 64-bit words.
NOW, BLOCK_START, FIRST_FAULT = range(3)
ARRIVED = FIRST_FAULT + len(FAULTS) * len(Fault._fields)
SPARE = ARRIVED + THREADS
"""Where an access that is out of bounds goes instead."""
ARRAYS = SPARE + 512

STATE = I64.as_pointer()
SIGNATURES = {
    **{f"watch.{kind}": ir.FunctionType(I1, [STATE, *[I64] * 5]) for kind in get_args(AccessKind)},
    "watch.meet": ir.FunctionType(ir.VoidType(), [STATE, *[I64] * 4]),
}


@cache
def _native() -> host.Native:
    module = host.new_module()
    for kind in get_args(AccessKind):
        _Routine(module, f"watch.{kind}").access(kind)
    _Routine(module, "watch.meet").meet()
    return host.jit_permanently(module)


def symbols() -> dict[str, int]:
    return {name: _native().address(name) for name in SIGNATURES}


class _Routine:
    def __init__(self, module: ir.Module, name: str) -> None:
        self.flow = Flow(ir.Function(module, SIGNATURES[name], name))
        self.builder = self.flow.builder
        self.state, *self.arguments = self.flow.function.args

    def word(self, number: int, more: ir.Value | None = None, of: ir.Value | None = None) -> ir.Value:
        index = I64(number) if more is None else self.builder.add(more, I64(number))
        return self.builder.gep(of or self.state, [index])

    def test(self, left: ir.Value, comparison: str, right: ir.Value | int) -> ir.Value:
        return self.builder.icmp_signed(comparison, left, I64(right) if isinstance(right, int) else right)

    def stamp(self, who: ir.Value) -> ir.Value:
        return self.builder.or_(self.builder.shl(self.builder.load(self.word(NOW)), I64(TIME_SHIFT)), who)

    def thread_of(self, stamp: ir.Value) -> ir.Value:
        return self.builder.and_(stamp, I64(THREADS - 1))

    def record(self, kind: str, condition: ir.Value, *fault: ir.Value | int) -> None:
        start = FIRST_FAULT + FAULTS.index(kind) * len(Fault._fields)
        with self.flow.when(condition), self.flow.when(self.test(self.builder.load(self.word(start)), "==", 0)):
            for n, value in enumerate(fault):
                self.builder.store(I64(int(value)) if isinstance(value, int) else value, self.word(start + n))

    def access(self, kind: AccessKind) -> None:
        """`(state, array, offset, width, step, thread)`: note an access to some cells; return whether they exist."""
        b, (array, offset, width, step, thread) = self.builder, self.arguments
        row, is_write = b.mul(array, I64(len(Array._fields))), kind != "read"
        shadows, size, space, words = (b.load(self.word(ARRAYS + n, row)) for n in range(len(Array._fields)))
        stamp, last = self.stamp(b.or_(step, thread)), b.sub(b.add(offset, width), I64(1))
        is_inside = b.and_(self.test(offset, ">=", 0), self.test(last, "<", size))
        outside = b.select(b.icmp_unsigned("<", offset, size), size, offset)
        self.record("out of bounds", b.not_(is_inside), stamp, 0, array, outside, is_write)
        with self.flow.when(b.and_(is_inside, self.test(shadows, "!=", 0))):
            shadows, block_start = b.inttoptr(shadows, STATE), b.load(self.word(BLOCK_START))
            is_global = self.test(space, "==", SPACES.index("global"))
            is_local, is_common = self.flow.either(self.test(space, "==", SPACES.index("local")))
            with is_local, self.flow.loop("cell", offset, last) as at:
                own = b.gep(shadows, [b.add(b.mul(thread, size), at)])
                if is_write:
                    b.store(stamp, own)
                else:
                    self.record("unwritten", self.is_before(b.load(own), block_start), stamp, 0, array, at, False)
            with is_common, self.flow.loop("cell", offset, last) as at:
                shadow, has_atomics = b.gep(shadows, [b.mul(at, words)]), self.test(words, ">", SHADOW_WORDS)
                self.cell(kind, shadow, stamp, block_start, is_global, has_atomics, array, at)
        b.ret(is_inside)

    def is_before(self, stamp: ir.Value, time: ir.Value) -> ir.Value:
        return self.test(stamp, "<", self.builder.shl(time, I64(TIME_SHIFT)))

    def cell(
        self,
        kind: AccessKind,
        shadow: ir.Value,
        stamp: ir.Value,
        block_start: ir.Value,
        is_global: ir.Value,
        has_atomics: ir.Value,
        *where: ir.Value,
    ) -> None:
        b, is_write, is_atomic = self.builder, kind != "read", kind.startswith("atomic")

        def stamp_in(slot: int) -> ir.Value:
            return b.load(self.word(slot, of=shadow))

        def is_unordered(other: ir.Value) -> ir.Value:
            """Whether nothing makes another access come before this one."""
            is_other_block = b.and_(self.test(other, ">", EARLIER), self.is_before(other, block_start))
            differ = b.xor(other, stamp)
            is_other_thread = b.and_(
                self.test(differ, "<", 1 << TIME_SHIFT), self.test(self.thread_of(differ), "!=", 0)
            )
            return b.or_(b.and_(is_global, is_other_block), is_other_thread)

        def is_stale(other: ir.Value) -> ir.Value:
            """Whether a stamp is empty or, in shared memory, was left by an earlier block."""
            return b.select(is_global, self.test(other, "==", 0), self.is_before(other, block_start))

        def check_against(*slots: int) -> None:
            for slot in slots:
                other, other_is_write = stamp_in(slot), slot not in (READERS, READERS + 1)
                self.record("race", is_unordered(other), stamp, other, *where, is_write, other_is_write)

        check_against(WRITER, *(READERS, READERS + 1) * is_write)
        if not is_atomic:
            with self.flow.when(has_atomics):
                check_against(UPDATERS, UPDATERS + 1)
        if kind in ("read", "atomic_update"):
            with self.flow.when(is_stale(stamp_in(WRITER))):
                last = b.load(self.word(0, b.select(has_atomics, I64(UPDATERS), I64(WRITER)), of=shadow))
                self.record("unwritten", is_stale(last), stamp, 0, *where, is_write)
        if kind == "write":
            b.store(stamp, self.word(WRITER, of=shadow))
        else:
            first = UPDATERS if is_atomic else READERS
            b.store(stamp, self.word(first, b.zext(is_unordered(stamp_in(first)), I64), of=shadow))

    def meet(self) -> None:
        """`(state, step, threads, group, is_barrier)`: all threads of a group have arrived, or none has."""
        b, (step, threads, group, is_barrier) = self.builder, self.arguments
        first, last = I64(0), b.sub(threads, I64(1))

        def stamp_of(thread: ir.Value) -> ir.Value:
            return self.stamp(b.or_(b.shl(step, I64(STEP_SHIFT)), thread))

        with self.flow.loop("thread", first, last) as thread:
            leader = b.sub(thread, b.zext(b.urem(b.trunc(thread, I32), b.trunc(group, I32)), I64))
            arrived, leader_arrived = (b.load(self.word(ARRIVED, t)) for t in (thread, leader))
            pair = (thread, leader), (leader, thread)
            present, absent = (b.select(self.test(arrived, "!=", 0), *order) for order in pair)
            self.record("divergence", self.test(arrived, "!=", leader_arrived), stamp_of(present), stamp_of(absent))
        passed = b.and_(is_barrier, b.load(self.word(ARRIVED)))
        b.store(b.add(b.load(self.word(NOW)), passed), self.word(NOW))
        with self.flow.loop("thread", first, last) as thread:
            b.store(I64(0), self.word(ARRIVED, thread))
        b.ret_void()
