"""What NVIDIA's and AMD's GPUs have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from xlaviz.codegen.ir_types import I8, I32, bit_width
from xlaviz.codegen.targets.base import Field, Target, arguments, field_type, fields, printed_to
from xlaviz.indexing.expr import Expr
from xlaviz.ir.body import Body, bytes_in, field_bytes
from xlaviz.ir.hardware import ALIGNMENT

SHARED_SPACE = 3


def dynamic_shared(body: Body) -> int:
    """Return the bytes of shared memory that the launch must ask for: all, if they pass the static limit."""
    needed = bytes_in(body, "shared")
    return needed if needed > body.device.shared_per_block else 0


class Gpu(Target):
    global_space = 1
    more_arguments: tuple[Field, ...] = ()

    def __init__(self, body: Body, module: ir.Module, name: str) -> None:
        super().__init__(body, module, name, (*arguments(body), *printed_to(body), *self.more_arguments))
        self.splits_sums = not body.is_handwritten
        builder = self.flow.builder
        for field in fields(body.buffers, "local"):
            array = self.flow.variable(ir.ArrayType(field_type(field), field[0].shape.size), "local")
            self.arrays[field] = builder.bitcast(array, field_type(field).as_pointer(self.stack_space))
        pool, used = self._shared("shared", 0) if dynamic_shared(body) else None, 0
        for n, field in enumerate(fields(body.buffers, "shared")):
            size = field_bytes(field[0])[field[1]]
            start = builder.gep(pool, [I32(0), I32(used)]) if pool else self._shared(f"shared{n}", max(size, ALIGNMENT))
            self.arrays[field] = builder.bitcast(start, field_type(field).as_pointer(SHARED_SPACE))
            used += size

    def _shared(self, name: str, size: int) -> ir.GlobalVariable:
        """Declare shared memory. With no size, the launch gives it."""
        kind = ir.ArrayType(I8, size)
        array = ir.GlobalVariable(self.module, kind, name, SHARED_SPACE)
        array.align = ALIGNMENT
        if size:
            array.linkage, array.initializer = "internal", kind(ir.Undefined)
        return array

    @contextmanager
    def blocks(self) -> Iterator[None]:
        thread, _, _, *blocks = self.body.launch.variables
        for variable, register in zip((thread, *blocks), self.registers, strict=True):
            if variable.lo != variable.hi:
                value = self.flow.known[variable] = self.call(register, I32)
                value.name = variable.name
                value.set_metadata("range", self.module.add_metadata([I32(0), I32(self.extent(variable))]))
        yield

    @contextmanager
    def threads(self) -> Iterator[None]:
        yield

    def shuffle(self, step: int, values: Sequence[ir.Value], formula: Expr, lane: ir.Value) -> list[ir.Value]:
        return [self.word_by_word(value, lambda word: self.shuffle_word(word, formula, lane)) for value in values]

    def word_by_word(self, value: ir.Value, shuffle: Callable[[ir.Value], ir.Value]) -> ir.Value:
        """The hardware shuffles 32 bits: narrower values are widened, and wider ones go in pieces."""
        builder, bits = self.flow.builder, bit_width(value.type)
        exact, padded = ir.IntType(bits), ir.IntType(max(bits, 32))
        whole, result = builder.zext(builder.bitcast(value, exact), padded), None
        for start in range(0, padded.width, 32):
            word = builder.trunc(builder.lshr(whole, padded(start)) if start else whole, I32)
            piece = builder.zext(shuffle(word), padded)
            result = builder.or_(result, builder.shl(piece, padded(start))) if start else piece
        return builder.bitcast(builder.trunc(result, exact), value.type)

    registers: tuple[str, ...]
    """The intrinsics that read th_x, bl_x, bl_y and bl_z."""

    @abstractmethod
    def shuffle_word(self, word: ir.Value, formula: Expr, lane: ir.Value) -> ir.Value: ...
