"""The host processor: a block's threads take turns, each running up to the next barrier or shuffle."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from xlaviz.codegen.ir_types import I8, I32, I64, bit_width, integer
from xlaviz.codegen.targets.base import AddressUse, Field, Target, arguments, fields, printed_to
from xlaviz.codegen.toolchain import host
from xlaviz.indexing.expr import Expr
from xlaviz.ir.body import Body, Cell, field_bytes

GARBAGE = 0x7F
"""Every byte of what a shuffle fetches from a lane that does not exist: a huge number in any type."""


def workspace(body: Body) -> dict[Field, int]:
    """Return the bytes of each shared and local array of one block."""
    copies = {"shared": 1, "local": body.launch.threads}
    return {(b, n): field_bytes(b)[n] * copies[b.space] for b, n in fields(body.buffers, *copies)}


class Host(Target):
    """The entry is `void name(void **arrays, i64 first_block, i64 last_block)`: the arguments, then the workspace."""

    takes_turns = True
    takes_workspace = True
    math = staticmethod(host.math)

    def __init__(self, body: Body, name: str, more: Sequence[Field] = ()) -> None:
        passed = (
            *arguments(body),
            *printed_to(body),
            *more,
            *(workspace(body) if self.takes_workspace else ()),
        )
        super().__init__(body, host.new_module(), f"{name}.blocks", passed, I64, I64)
        self.unrolls = body.device.traits.runs_on_host
        self.aligns_vectors = False
        self.function.linkage = "internal"
        self.function.attributes.add("noinline")
        # Folding a call to the C library could round otherwise than making it.
        if self.takes_workspace or body.is_handwritten:
            set.add(self.function.attributes, '"no-builtins"')
        self._offers: list[ir.Value] = []
        self._write_entry(name)

    def _write_entry(self, name: str) -> None:
        signature = ir.FunctionType(ir.VoidType(), [I8.as_pointer().as_pointer(), I64, I64])
        entry = ir.Function(self.module, signature, name)
        builder, (table, *blocks) = ir.IRBuilder(entry.append_basic_block()), entry.args
        passed = []
        for n, argument in enumerate(self.function.args[: -len(blocks)]):
            cast = builder.ptrtoint if argument.type == I64 else builder.bitcast
            passed.append(cast(builder.load(builder.gep(table, [I32(n)])), argument.type))
        builder.call(self.function, [*passed, *blocks])
        builder.ret_void()

    @property
    def thread(self) -> ir.Value:
        return self.flow.known[self.body.launch.variables[0]]

    @contextmanager
    def blocks(self) -> Iterator[None]:
        builder, (first, last) = self.flow.builder, self.function.args[-2:]
        with self.flow.loop("block", first, last, unroll=1) as number:
            self.block = number
            for variable in self.body.launch.variables[3:]:
                self.flow.known[variable] = builder.trunc(builder.urem(number, I64(self.extent(variable))), I32)
                number = builder.udiv(number, I64(self.extent(variable)))
            yield

    @contextmanager
    def threads(self) -> Iterator[None]:
        variable = self.body.launch.variables[0]
        with self.flow.loop(variable.name, I32(0), I32(variable.hi), unroll=1) as thread:
            self.flow.known[variable] = thread
            yield

    def address(self, cell: Cell, offset: ir.Value, use: AddressUse) -> ir.Value:
        pointer = super().address(cell, offset, use)
        if cell.buffer.space != "local":
            return pointer
        own = self.flow.pure("mul", self.thread, integer(I32, cell.buffer.shape.size), flags=("nsw",))
        return self.flow.pure("gep", pointer, own)

    def barrier(self, step: int) -> None:
        """Every thread has had its turn by now."""

    def offer(self, step: int, values: Sequence[ir.Value]) -> None:
        builder = self.flow.builder
        self._offers = [self.flow.variable(ir.ArrayType(v.type, self.body.launch.threads)) for v in values]
        for offers, value in zip(self._offers, values, strict=True):
            builder.store(value, builder.gep(offers, [I32(0), self.thread]))

    def source_thread(self, lane: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Return the thread in a lane of this warp, and whether there is one. If not, it is this thread."""
        builder, warp = self.flow.builder, I32(self.body.device.warp)
        source = builder.add(builder.sub(self.thread, builder.urem(self.thread, warp)), lane)
        in_block = builder.icmp_unsigned("<", source, I32(self.body.launch.threads))
        exists = builder.and_(builder.icmp_unsigned("<", lane, warp), in_block)
        return builder.select(exists, source, self.thread), exists

    def shuffle(self, step: int, values: Sequence[ir.Value], formula: Expr, lane: ir.Value) -> list[ir.Value]:
        builder, (source, exists) = self.flow.builder, self.source_thread(lane)
        fetched = []
        for offers, value in zip(self._offers, values, strict=True):
            bits = bit_width(value.type)
            garbage = ir.IntType(bits)(int.from_bytes(bytes([GARBAGE]) * (bits // 8))).bitcast(value.type)
            fetched.append(builder.select(exists, builder.load(builder.gep(offers, [I32(0), source])), garbage))
        return fetched
