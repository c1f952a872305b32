"""The checking simulator's bookkeeping, as native code that every checked kernel calls.

Each cell has a shadow of three stamps: its last plain writer and two readers. That is enough to find every race,
whatever the order in which threads run: a write races with some earlier reader only if it races with one of the two
kept. Atomic updates, like reads, do not race with each other, so in a kernel that has them two more stamps stand for
those. A thread's own cell, and one of an array that the kernel never reads, has only its writer's stamp.

A stamp packs when and who. Time moves on at each barrier and at each new block, and at nothing else.
"""

from __future__ import annotations

from functools import cache
from typing import Literal, NamedTuple, get_args

from llvmlite import ir

from xlaviz.codegen.elemental.number import Number, where
from xlaviz.codegen.ir_types import I1
from xlaviz.codegen.toolchain import host
from xlaviz.codegen.words import Words, routine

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

ACCESS_ROUTINES, MEET = {kind: f"watch.{kind}" for kind in get_args(AccessKind)}, "watch.meet"


@cache
def symbols() -> dict[str, int]:
    module = host.new_module()
    for kind, name in ACCESS_ROUTINES.items():
        state, arguments = routine(module, name, I1, 5)
        state.builder.ret(_access(state, kind, *arguments).value)
    state, arguments = routine(module, MEET, ir.VoidType(), 4)
    _meet(state, *arguments)
    state.builder.ret_void()
    native = host.jit_permanently(module)
    return {name: native.address(name) for name in (*ACCESS_ROUTINES.values(), MEET)}


def _note(state: Words, kind: str, condition: Number, *fault: Number | int) -> None:
    with state.when(condition):
        state.note_first(FIRST_FAULT + FAULTS.index(kind) * len(Fault._fields), *fault)


def _access(
    state: Words, kind: AccessKind, array: Number, offset: Number, width: Number, step: Number, thread: Number
) -> Number:
    """Note an access to some cells, and return whether they exist. The step is shifted as in a stamp."""
    shadows, size, space, words = (state[array * len(Array._fields) + ARRAYS + n] for n in range(len(Array._fields)))
    stamp, start, is_write = state[NOW] << TIME_SHIFT | step | thread, state[BLOCK_START] << TIME_SHIFT, kind != "read"
    is_inside = (offset >= 0) & (offset + width <= size)
    outside = where((offset >= 0) & (offset < size), size, offset)
    _note(state, "out of bounds", ~is_inside, stamp, 0, array, outside, int(is_write))
    with state.when(is_inside & shadows.differs(0)):
        is_local, is_common = state.flow.either(space.equals(SPACES.index("local")).value)
        with is_local, state.each(offset, offset + width) as at:
            own, cell = state.words_at(shadows), thread * size + at
            if is_write:
                own[cell] = stamp
            else:
                _note(state, "unwritten", own[cell] < start, stamp, 0, array, at, 0)
        with is_common, state.each(offset, offset + width) as at:
            shadow, is_global = state.words_at(shadows + at * words * 8), space.equals(SPACES.index("global"))
            _check_cell(state, kind, shadow, stamp, start, is_global, words, array, at)
    return is_inside


def _check_cell(
    state: Words,
    kind: AccessKind,
    shadow: Words,
    stamp: Number,
    block_start: Number,
    is_global: Number,
    words: Number,
    *element: Number,
) -> None:
    is_write, is_atomic = int(kind != "read"), kind.startswith("atomic")
    has_atomics = words > SHADOW_WORDS

    def is_unordered(other: Number) -> Number:
        """Whether nothing makes another access come before this one."""
        is_other_thread = (other ^ stamp < 1 << TIME_SHIFT) & ((other ^ stamp) & THREADS - 1).differs(0)
        return is_global & (other > EARLIER) & (other < block_start) | is_other_thread

    def is_stale(other: Number) -> Number:
        """Whether a stamp is empty or, in shared memory, was left by an earlier block."""
        return where(is_global, other.equals(0), other < block_start)

    def check_against(*slots: int) -> None:
        for slot in slots:
            other, other_is_write = shadow[slot], int(slot not in (READERS, READERS + 1))
            _note(state, "race", is_unordered(other), stamp, other, *element, is_write, other_is_write)

    check_against(WRITER)
    if is_write:
        with state.when(words > READERS):
            check_against(READERS, READERS + 1)
    if not is_atomic:
        with state.when(has_atomics):
            check_against(UPDATERS, UPDATERS + 1)
    if kind in ("read", "atomic_update"):
        with state.when(is_stale(shadow[WRITER])):
            last = shadow[where(has_atomics, UPDATERS, state.number(WRITER))]
            _note(state, "unwritten", is_stale(last), stamp, 0, *element, is_write)
    if kind == "write":
        shadow[WRITER] = stamp
    else:
        first = UPDATERS if is_atomic else READERS
        shadow[where(is_unordered(shadow[first]), first + 1, state.number(first))] = stamp


def _meet(state: Words, step: Number, threads: Number, group: Number, is_barrier: Number) -> None:
    """All threads of each group have arrived at a barrier or a shuffle, or none has."""
    stamp = state[NOW] << TIME_SHIFT | step << STEP_SHIFT
    with state.each(0, threads) as thread:
        leader, arrived = thread - (thread.resize(32) % group.resize(32)).resize(64), state[ARRIVED + thread]
        present, absent = where(arrived.differs(0), thread, leader), where(arrived.differs(0), leader, thread)
        _note(state, "divergence", arrived.differs(state[ARRIVED + leader]), stamp | present, stamp | absent)
    state[NOW] += is_barrier & state[ARRIVED]
    with state.each(0, threads) as thread:
        state[ARRIVED + thread] = 0
