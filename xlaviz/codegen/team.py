"""The native code with which threads share out a launch's blocks, so that none of them waits for Python's lock.

The caller claims blocks from the front and its helpers from the back, so a core meets the same data launch after
launch. A thread reads the launch only while it holds a claim, and the caller returns only when no claim is held.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from llvmlite import ir

from xlaviz.codegen.ir_types import I8, I32, I64
from xlaviz.codegen.toolchain import host

PATIENCE = 400
"""How many times a helper looks for work in vain, a fraction of a microsecond apart, before it goes to sleep."""
SPINS = 50_000
"""How many times the caller looks for the last claims to end before it offers its core to other threads."""


class Board(ctypes.Structure):
    """What the threads share. `left` counts the blocks that none has claimed, and `busy` those not yet finished."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in ("cores", "awake", "entry", "arrays", "most", "front", "back", "left", "busy")
    )


class _Routine:
    def __init__(self, module: ir.Module, name: str, arguments: int = 0) -> None:
        function = ir.Function(module, ir.FunctionType(I64, [I64.as_pointer(), *[I64] * arguments]), name)
        self.module, self.builder = module, ir.IRBuilder(function.append_basic_block())
        self.board, *self.arguments = function.args

    def at(self, name: str) -> ir.Value:
        return self.builder.gep(self.board, [I64(getattr(Board, name).offset // 8)])

    def read(self, name: str) -> ir.Value:
        return self.builder.load_atomic(self.at(name), "acquire", 8)

    def write(self, name: str, value: ir.Value) -> None:
        self.builder.store_atomic(value, self.at(name), "release", 8)

    def change(self, name: str, how: str, value: ir.Value) -> ir.Value:
        """Return the field as it was before."""
        return self.builder.atomic_rmw(how, self.at(name), value, "seq_cst")

    def pick(self, order: str, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.icmp_signed(order, a, b), a, b)

    def call(self, name: str, *arguments: ir.Value) -> ir.Value:
        return self.builder.call(self.module.globals[name], arguments)

    def return_if(self, a: ir.Value, order: str, b: int, result: int = 0) -> None:
        with self.builder.if_then(self.builder.icmp_signed(order, a, I64(b))):
            self.builder.ret(I64(result))

    @contextmanager
    def forever(self) -> Iterator[ir.Value]:
        """Yield the number of rounds so far."""
        builder, before = self.builder, self.builder.block
        top = builder.append_basic_block()
        builder.branch(top)
        builder.position_at_end(top)
        rounds = builder.phi(I64)
        rounds.add_incoming(I64(0), before)
        yield rounds
        rounds.add_incoming(builder.add(rounds, I64(1)), builder.block)
        builder.branch(top)


def _claim(r: _Routine) -> None:
    """`claim(is_helper)` runs a share of the blocks that are left, and returns whether there were any."""
    builder, left = r.builder, r.read("left")
    r.return_if(left, "<=", 0)
    share = builder.udiv(left, builder.mul(r.read("cores"), I64(2)))
    wish = r.pick(">", I64(1), r.pick("<", share, r.read("most")))
    count = r.pick("<", wish, r.change("left", "sub", wish))
    r.return_if(count, "<=", 0)
    is_helper = builder.trunc(r.arguments[0], ir.IntType(1))
    end, step = (
        builder.select(is_helper, r.at("back"), r.at("front")),
        builder.select(is_helper, builder.neg(count), count),
    )
    before = builder.atomic_rmw("add", end, step, "monotonic")
    first = r.pick("<", before, builder.add(before, step))
    entry = builder.inttoptr(r.read("entry"), ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I64, I64]).as_pointer())
    arrays = builder.inttoptr(r.read("arrays"), I8.as_pointer())
    builder.call(entry, [arrays, first, builder.add(first, builder.sub(count, I64(1)))])
    r.change("busy", "sub", count)
    builder.ret(I64(1))


def _close(r: _Routine) -> None:
    """`close()` gives up the blocks that are not claimed, and waits for those that are."""
    r.change("busy", "sub", r.pick(">", I64(0), r.change("left", "xchg", I64(0))))
    with r.forever() as rounds:
        r.return_if(r.read("busy"), "==", 0)
        with r.builder.if_then(r.builder.icmp_signed(">", rounds, I64(SPINS))):
            r.call("sched_yield")


def _resume(r: _Routine) -> None:
    """`resume()` works for the caller. It returns 1 after a claim of the `most` allowed, and 0 at the end."""
    builder = r.builder
    with r.forever():
        before = r.read("front")
        with builder.if_then(builder.icmp_signed("==", r.call("claim", r.board, I64(0)), I64(0))):
            builder.ret(r.call("close", r.board))
        r.return_if(builder.sub(builder.sub(r.read("front"), before), r.read("most")), "==", 0, result=1)


def _launch(r: _Routine) -> None:
    """`launch(entry, arrays, blocks, most)` posts a launch, and goes on as `resume` does."""
    entry, arrays, blocks, most = r.arguments
    fields = {"entry": entry, "arrays": arrays, "most": most, "front": I64(0), "back": blocks, "busy": blocks}
    for name, value in fields.items():
        r.write(name, value)
    r.write("left", blocks)
    r.builder.ret(r.call("resume", r.board))


def _linger(r: _Routine) -> None:
    """`linger()` looks for blocks for a while, and returns whether it found any."""
    with r.forever() as rounds:
        r.return_if(r.call("claim", r.board, I64(1)), "==", 1, result=1)
        r.return_if(rounds, "==", PATIENCE)
        r.call("sched_yield")


def _assist(r: _Routine) -> None:
    """`assist()` works as a helper until no launch has come for a while."""
    r.change("awake", "add", I64(1))
    with r.forever(), r.builder.if_then(r.builder.icmp_signed("==", r.call("linger", r.board), I64(0))):
        r.builder.ret(r.change("awake", "sub", I64(1)))


ROUTINES: dict[str, tuple[Callable[[_Routine], None], int]] = {
    "claim": (_claim, 1),
    "close": (_close, 0),
    "resume": (_resume, 0),
    "launch": (_launch, 4),
    "linger": (_linger, 0),
    "assist": (_assist, 0),
}
"""Each takes the board and so many integers, and may call those before it."""


def compiled() -> host.Native:
    module = host.new_module()
    ir.Function(module, ir.FunctionType(I32, []), "sched_yield")
    for name, (write, arguments) in ROUTINES.items():
        write(_Routine(module, name, arguments))
    return host.jit(module)
