"""What the lowering asks of a target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, NamedTuple

import numpy as np
from llvmlite import ir

from xlaviz.codegen.elemental import storage_type
from xlaviz.codegen.flow import Flow
from xlaviz.codegen.ir_types import I8, I64, call_declared
from xlaviz.codegen.log import log_buffer
from xlaviz.codegen.watch import AccessKind
from xlaviz.hlo.module import Instruction
from xlaviz.indexing.expr import Expr, Var
from xlaviz.ir.body import Body, Buffer, Cell, field_dtypes
from xlaviz.ir.hardware import ALIGNMENT

Field = tuple[Buffer, int]


class AddressUse(NamedTuple):
    """Why an address is wanted: by which step, for how many cells, and to do what."""

    step: int
    width: int
    kind: AccessKind


def fields(buffers: Sequence[Buffer], *spaces: str) -> tuple[Field, ...]:
    return tuple((b, n) for b in buffers if b.space in spaces for n in range(len(field_dtypes(b))))


def field_type(field: Field) -> ir.Type:
    return storage_type(field_dtypes(field[0])[field[1]])


def arguments(body: Body) -> tuple[Field, ...]:
    """Return the arrays that a kernel is passed: inputs, outputs, then scratch, or else the caller's arrays."""
    return fields(body.buffers, "input", "output", "argument", "scratch")


def is_unaliased(body: Body, buffer: Buffer) -> bool:
    """Whether no other parameter shares an array's memory. A caller's own arrays may overlap, unlike a fusion's."""
    is_updated_in_place = buffer in (*body.aliases, *body.aliases.values())
    return not is_updated_in_place and (buffer.space != "argument" or body.specification is not None)


def printed_to(body: Body) -> tuple[Field, ...]:
    """Return the one more argument of a kernel that prints."""
    return ((log_buffer(body), 0),) if body.prints else ()


class Target(ABC):
    """One module with one kernel function, being written."""

    global_space: ClassVar[int] = 0
    stack_space: ClassVar[int] = 0
    takes_turns: ClassVar[bool] = False
    """Whether threads run one after another, so that all must `offer` their values before any shuffles."""
    ordering: ClassVar[str] = "monotonic"
    """The scope and the ordering of atomics, in LLVM's words."""
    unrolls: bool = True
    aligns_vectors: bool = True
    splits_sums: bool = False
    """Whether addresses and guards keep apart the terms of each loop, which are constants once it is unrolled.

    `address` is then given only the outermost part of an offset, which may lie outside the array.
    """

    def __init__(self, body: Body, module: ir.Module, name: str, passed: Sequence[Field], *more: ir.Type) -> None:
        self.body, self.module = body, module
        pointers = [field_type(field).as_pointer(self.global_space) for field in passed]
        sizes = [I64] * len((*body.sizes, *body.scalars))
        self.function = ir.Function(module, ir.FunctionType(ir.VoidType(), [*sizes, *pointers, *more]), name)
        self.flow = Flow(self.function, self.stack_space, hoists=not body.is_handwritten)
        self.arrays: dict[Field, ir.Value] = dict(zip(passed, self.function.args[len(sizes) :], strict=False))
        for size, argument in zip(body.sizes, self.function.args, strict=False):
            self.flow.known[size], argument.name = argument, size.name
        self.flow.known.update(zip(body.scalars, self.function.args, strict=False))
        self._tables: dict[Instruction, ir.Value] = {}
        for (buffer, _), argument in self.arrays.items():
            argument.name = {"input": f"in{buffer.number}", "output": buffer.name}.get(buffer.space, buffer.space)
            if is_unaliased(body, buffer):
                argument.add_attribute("noalias")

    def extent(self, variable: Var) -> int:
        """Return how many values a thread or block variable takes: at most, if that depends on sizes."""
        return min(variable.interval[1] + 1, self.body.device.grid_limit) if self.body.sizes else variable.extent

    def address(self, cell: Cell, offset: ir.Value, use: AddressUse) -> ir.Value:
        array = self.arrays[cell.buffer, cell.field]
        typed = self.flow.pure("bitcast", array, storage_type(cell.dtype).as_pointer(array.type.addrspace))
        return self.flow.pure("gep", typed, offset, flags=() if self.splits_sums else ("inbounds",))

    def load(self, pointer: ir.Value, alignment: int) -> ir.Value:
        return self.flow.builder.load(pointer, align=alignment)

    def store(self, value: ir.Value, pointer: ir.Value, alignment: int) -> None:
        self.flow.builder.store(value, pointer, align=alignment)

    def atomic(self, operation: str, pointer: ir.Value, value: ir.Value) -> ir.Value:
        """Update a cell of global memory atomically, and return what it held."""
        return self.flow.builder.atomic_rmw(operation, pointer, value, self.ordering)

    def table_address(self, constant: Instruction, offset: ir.Value, step: int) -> ir.Value:
        """Return the address of an element of a constant array, which is kept in the module."""
        if constant not in self._tables:
            data = np.ascontiguousarray(constant["literal"]).tobytes()
            kind = ir.ArrayType(I8, len(data))
            table = ir.GlobalVariable(self.module, kind, f"table{len(self._tables)}", self.global_space)
            table.initializer, table.global_constant = kind(bytearray(data)), True
            table.linkage, table.align = "internal", ALIGNMENT
            self._tables[constant] = table.bitcast(storage_type(constant.dtype).as_pointer(self.global_space))
        return self.flow.builder.gep(self._tables[constant], [offset])

    def call(self, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
        """Call an intrinsic."""
        return call_declared(self.flow.builder, name, result, values)

    @abstractmethod
    def blocks(self) -> AbstractContextManager[None]:
        """Write what each block runs, with the block variables known."""

    @abstractmethod
    def threads(self) -> AbstractContextManager[None]:
        """Write what each thread of the block runs up to its next barrier or shuffle, with th_x known."""

    @abstractmethod
    def barrier(self, step: int) -> None: ...

    def offer(self, step: int, values: Sequence[ir.Value]) -> None:
        """Put this thread's values where the coming shuffle finds them. Only for a target that `takes_turns`."""
        raise NotImplementedError

    @abstractmethod
    def shuffle(self, step: int, values: Sequence[ir.Value], formula: Expr, lane: ir.Value) -> list[ir.Value]:
        """Return the `values` of another lane of this warp, which is given as a formula and as its value."""

    @staticmethod
    @abstractmethod
    def math(builder: ir.IRBuilder, name: str, arguments: list[ir.Value]) -> ir.Value: ...
