"""Loads, stores and updates of cells, for one lane or a vector of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce

from llvmlite import ir

from xlaviz.analysis.reducers import only_overwrites, plain_opcodes
from xlaviz.codegen.elemental import Elemental, storage_type
from xlaviz.codegen.indices import Addends
from xlaviz.codegen.ir_types import I8, I32, I64, integer
from xlaviz.codegen.targets.base import AddressUse, Target
from xlaviz.codegen.watch import AccessKind
from xlaviz.errors import UnsupportedError
from xlaviz.hlo.module import Computation
from xlaviz.hlo.shape import F32, F64
from xlaviz.ir.body import Cell
from xlaviz.ir.hardware import ALIGNMENT
from xlaviz.ir.vectors import VectorAccess

NATIVE_ATOMICS = {"add": "add", "and": "and", "or": "or", "xor": "xor", "maximum": "max", "minimum": "min"}


@lru_cache(maxsize=1024)
def mask(lanes: tuple[int, ...]) -> ir.Constant:
    return ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))


class Memory:
    def __init__(self, target: Target, elemental: Elemental) -> None:
        self.target = target
        self.builder = target.flow.builder
        self.elemental = elemental
        self.step = -1

    def _address(self, cell: Cell, offset: Addends, width: int, kind: AccessKind) -> ir.Value:
        start = self.target.address(cell, offset[0], AddressUse(self.step, width, kind))
        return reduce(partial(self.target.flow.pure, "gep"), offset[1:], start)

    def _pointer(self, cell: Cell, offset: Addends, width: int, is_write: bool) -> tuple[ir.Value, int]:
        """Return the address of `width` cells, and the alignment that may be assumed of it."""
        pointer = self._address(cell, offset, width, "write" if is_write else "read")
        if width > 1:
            kind = ir.VectorType(storage_type(cell.dtype), width)
            pointer = self.builder.bitcast(pointer, kind.as_pointer(pointer.type.addrspace))
        is_aligned = self.target.aligns_vectors and cell.buffer.space != "local"
        return pointer, min(cell.dtype.bytes * (width if is_aligned else 1), ALIGNMENT)

    def load(self, cell: Cell, offset: Addends, width: int = 1) -> ir.Value:
        pointer, alignment = self._pointer(cell, offset, width, is_write=False)
        return self.target.load(pointer, alignment)

    def store(self, cell: Cell, offset: Addends, value: ir.Value) -> None:
        pointer, alignment = self._pointer(cell, offset, getattr(value.type, "count", 1), is_write=True)
        self.target.store(value, pointer, alignment)

    def take(self, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
        """Return some lanes of a vector: as a scalar, if it is one."""
        if len(lanes) == 1:
            return self.builder.extract_element(vector, integer(I32, lanes[0]))
        if list(lanes) == list(range(vector.type.count)):
            return vector
        return self.builder.shuffle_vector(vector, vector, mask(tuple(lanes)))

    def assemble(self, count: int, pieces: Sequence[tuple[VectorAccess, ir.Value]]) -> ir.Value:
        """Return the vector in which each lane has the element that its run gives it."""
        builder, first = self.builder, pieces[0][1].type
        whole = ir.Constant(ir.VectorType(getattr(first, "element", first), count), ir.Undefined)
        for run, value in pieces:
            if run.width == 1:
                for lane in run.lanes[0]:
                    whole = builder.insert_element(whole, value, integer(I32, lane))
                continue
            source = {lane: position for position, lanes in enumerate(run.lanes) for lane in lanes}
            spread = self.take(value, [source.get(lane, 0) for lane in range(count)])
            if len(source) == count:
                return spread
            blend = tuple(lane + count * (lane in source) for lane in range(count))
            whole = builder.shuffle_vector(whole, spread, mask(blend))
        return whole

    def update(
        self, cells: Sequence[Cell], offset: Addends, values: Sequence[ir.Value], reducer: Computation | None
    ) -> None:
        """Store values, one for each field, or combine them into what is there."""
        if reducer:
            old = [self.load(cell, offset, getattr(values[0].type, "count", 1)) for cell in cells]
            values = self.elemental.call(reducer, [*old, *values])
        for cell, value in zip(cells, values, strict=True):
            self.store(cell, offset, value)

    def update_run(
        self,
        cells: Sequence[Cell],
        offset: Addends,
        run: VectorAccess,
        vectors: Sequence[ir.Value],
        reducer: Computation | None,
    ) -> None:
        """Lanes that name one cell are combined by halves first. Without a reducer the last of them wins."""
        depth = len(run.lanes[0])
        if not reducer:
            self.update(cells, offset, [self.take(v, [lanes[-1] for lanes in run.lanes]) for v in vectors], None)
        elif any(len(lanes) != depth for lanes in run.lanes):
            for position, lanes in enumerate(run.lanes):
                moved = [*offset[:-1], self.builder.add(offset[-1], offset[-1].type(position))]
                self.update_run(cells, moved, VectorAccess(run.offset + position, (lanes,)), vectors, reducer)
        elif len(vectors) > len(cells):
            # A fused multiply-add cannot combine two lanes, so they go into the cell one after another.
            for lanes in zip(*run.lanes, strict=True):
                self.update(cells, offset, [self.take(vector, lanes) for vector in vectors], reducer)
        else:
            order = [lanes[k] for k in range(depth) for lanes in run.lanes]
            values = [self.take(vector, order) for vector in vectors]
            while depth > 1:
                half = depth // 2 * run.width
                if depth % 2:
                    odd_one = range(2 * half, 2 * half + run.width)
                    self.update(cells, offset, [self.take(value, odd_one) for value in values], reducer)
                halves = [self.take(value, range(start, start + half)) for start in (0, half) for value in values]
                values, depth = self.elemental.call(reducer, halves), depth // 2
            self.update(cells, offset, values, reducer)

    def update_atomically(self, cell: Cell, offset: Addends, value: ir.Value, combiner: Computation) -> None:
        builder, dtype, (opcode,) = self.builder, cell.dtype, plain_opcodes(combiner)
        overwrites = only_overwrites(combiner)
        pointer = self._address(cell, offset, 1, "atomic_write" if overwrites else "atomic_update")
        if overwrites:
            builder.store(value, pointer, align=dtype.bytes)
        elif opcode == "add" and dtype in (F32, F64):
            self.target.atomic("fadd", pointer, value)
        elif opcode in NATIVE_ATOMICS and dtype.is_integer and dtype.bits >= 32:
            sign = "u" if dtype.kind == "unsigned" and opcode in ("maximum", "minimum") else ""
            self.target.atomic(sign + NATIVE_ATOMICS[opcode], pointer, value)
        elif opcode == "add" and dtype.kind == "complex":
            part = storage_type(F32 if dtype.bits == 64 else F64)
            parts = builder.bitcast(value, ir.VectorType(part, 2))
            pointer = builder.bitcast(pointer, part.as_pointer(pointer.type.addrspace))
            for n in range(2):
                self.target.atomic("fadd", builder.gep(pointer, [I32(n)]), self.take(parts, [n]))
        elif dtype.bits <= 64:
            self.swap(pointer, value.type, 8 * dtype.bytes, lambda old: self.elemental.call(combiner, [old, value])[0])
        else:
            raise UnsupportedError(f"%{combiner.name}: a scatter of {dtype} can only add or overwrite atomically.")

    def swap(self, pointer: ir.Value, kind: ir.Type, bits: int, change: Callable[[ir.Value], ir.Value]) -> ir.Value:
        """Compare and swap until it takes, and return the old value. A narrow cell is changed within its word."""
        builder, flow, space = self.builder, self.target.flow, pointer.type.addrspace
        word, narrow = ir.IntType(max(bits, 32)), ir.IntType(bits)
        into_word = builder.and_(builder.ptrtoint(pointer, I64), I64(3 if bits < 32 else 0))
        start = builder.gep(builder.bitcast(pointer, I8.as_pointer(space)), [builder.neg(into_word)])
        pointer = builder.bitcast(start, word.as_pointer(space))
        shift = builder.mul(builder.trunc(into_word, word), word(8))
        first, before = builder.load(pointer), builder.block
        again, after = flow.block("swap"), flow.block("swapped")
        builder.branch(again)
        builder.position_at_end(again)
        seen = builder.phi(word)
        old = builder.trunc(builder.lshr(seen, shift), narrow)
        flipped = builder.xor(old, builder.bitcast(change(builder.bitcast(old, kind)), narrow))
        new = builder.xor(seen, builder.shl(builder.zext(flipped, word), shift))
        outcome = builder.cmpxchg(pointer, seen, new, self.target.ordering, "monotonic")
        seen.add_incoming(first, before)
        seen.add_incoming(builder.extract_value(outcome, 0), builder.block)
        builder.cbranch(builder.extract_value(outcome, 1), after, again)
        builder.position_at_end(after)
        return builder.bitcast(old, kind)
