"""A CPU's vectors, which may be a whole tile wide: held as registers, and rearranged two registers at a time."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeVar

from llvmlite import ir

from xlaviz.codegen.elemental.storage import lanes_of, vector_of
from xlaviz.codegen.indices import Addends
from xlaviz.codegen.ir_types import I32, I64, bit_width
from xlaviz.codegen.memory import Memory, mask
from xlaviz.hlo.module import Computation
from xlaviz.indexing.powers import round_up
from xlaviz.ir.body import Cell
from xlaviz.ir.hardware import CACHE_LINE
from xlaviz.ir.vectors import VectorAccess
from xlaviz.schedule.device import STREAMED_BYTES

T = TypeVar("T")


class Register(NamedTuple):
    """A vector of at most a cache line, and a name for the element in each of its first lanes."""

    value: ir.Value
    names: tuple[Hashable, ...]


class Registers(Memory):
    """LLVM lowers a shuffle of two registers well, and a wider one element by element. So it is given none."""

    def take(self, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
        if list(lanes) == list(range(vector.type.count)) and len(lanes) > 1:
            return vector
        return self._arranged(self._registers(vector), lanes)

    def assemble(self, count: int, pieces: Sequence[tuple[VectorAccess, ir.Value]]) -> ir.Value:
        named = {lane: lanes[0] for run, _ in pieces for lanes in run.lanes for lane in lanes}
        loaded = [Register(value, tuple(lanes[0] for lanes in run.lanes)) for run, value in pieces if run.width > 1]
        scalars = [(value, run.lanes[0][0]) for run, value in pieces if run.width == 1]
        for batch in _batches(scalars, _width(pieces[0][1])):
            values, names = zip(*batch, strict=True)
            loaded.append(Register(vector_of(self.builder, list(values)), names))
        return self._arranged(loaded, [named[lane] for lane in range(count)])

    def store(self, cell: Cell, offset: Addends, value: ir.Value) -> None:
        """A whole cache line of a very large output goes straight to memory, which spares reading it first."""
        is_line = cell.buffer.space == "output" and lanes_of(value) == _width(value)
        if not is_line or self.target.body.sizes or cell.buffer.shape.bytes < STREAMED_BYTES:
            return super().store(cell, offset, value)
        builder, (pointer, alignment) = self.builder, self._pointer(cell, offset, value.type.count, is_write=True)
        into_line = builder.and_(builder.ptrtoint(pointer, I64), I64(CACHE_LINE - 1))
        whole, partial = self.target.flow.either(builder.icmp_unsigned("==", into_line, I64(0)))
        with whole:
            hint = builder.module.add_metadata([I32(1)])
            builder.store(value, pointer, align=CACHE_LINE).set_metadata("nontemporal", hint)
        with partial:
            builder.store(value, pointer, align=alignment)
        return None

    def update_atomically(self, cell: Cell, offset: Addends, value: ir.Value, combiner: Computation) -> None:
        """A launch of one block meets no other thread."""
        if self.target.body.launch.blocks > 1:
            super().update_atomically(cell, offset, value, combiner)
        else:
            self.update([cell], offset, [value], combiner)

    def _registers(self, vector: ir.Value) -> list[Register]:
        """Return a vector's registers, in which each element is named by its lane."""
        known, key = self.target.flow.known, (Register, vector)
        if key not in known:
            batches = _batches(range(vector.type.count), _width(vector))
            known[key] = [Register(self._lanes(vector, lanes), tuple(lanes)) for lanes in batches]
        return known[key]

    def _arranged(self, registers: Sequence[Register], wanted: Sequence[Hashable]) -> ir.Value:
        """Return the named elements in this order, by a merge sort whose every step interleaves two registers.

        For a square tile of n registers that is the usual transpose, of n log n shuffles. It serves any other too.
        """
        width = _width(registers[0].value)
        rank = {name: n for n, name in enumerate(dict.fromkeys(wanted))}
        groups = [[register] for register in registers if not rank.keys().isdisjoint(register.names)]
        results = _batches(wanted, width)
        while len(groups) > 2 and _shuffles(results, _joined(groups)) > 2 * len(results):
            groups = [self._merged(pair, rank, width) for pair in _batches(groups, 2)]
        places = _places(_joined(groups))
        parts = [self._gathered(places, names) for names in results]
        if len(wanted) == 1:
            return self.builder.extract_element(parts[0], I32(0))
        whole = self._lanes(self._concatenated(parts), range(len(wanted)))
        self.target.flow.known[Register, whole] = list(
            map(Register, parts, map(tuple, _batches(range(len(wanted)), width)))
        )
        return whole

    def _merged(self, pair: Sequence[list[Register]], rank: dict[Hashable, int], width: int) -> list[Register]:
        if len(pair) == 1:
            return pair[0]
        places = _places(_joined(pair))
        ordered = sorted(places.keys() & rank.keys(), key=rank.__getitem__)
        return [Register(self._gathered(places, names), tuple(names)) for names in _batches(ordered, width)]

    def _gathered(self, places: Places, names: Sequence[Hashable]) -> ir.Value:
        """Return one register with the named elements, blending in one source after another."""
        wanted = [places[name] for name in names]
        sources = list(dict.fromkeys(source for source, _ in wanted))
        size = round_up(max(len(names), *(source.type.count for source in sources)))
        result = self._lanes(sources[0], range(size))
        lanes = [lane if source is sources[0] else None for source, lane in wanted]
        for other in sources[1:]:
            lanes = [size + lane if source is other else had for (source, lane), had in zip(wanted, lanes, strict=True)]
            blend = mask((*(n if lane is None else lane for n, lane in enumerate(lanes)), *range(len(lanes), size)))
            result = self.builder.shuffle_vector(result, self._lanes(other, range(size)), blend)
            lanes = [None if lane is None else n for n, lane in enumerate(lanes)]
        return self._lanes(result, [*lanes, *[None] * (round_up(len(lanes)) - len(lanes))])

    def _concatenated(self, parts: Sequence[ir.Value]) -> ir.Value:
        while len(parts) > 1:
            size = parts[0].type.count
            pairs = ([self._lanes(part, range(size)) for part in pair] for pair in _batches(parts, 2))
            parts = [
                self.builder.shuffle_vector(a, b[0] if b else a.type(ir.Undefined), mask(tuple(range(2 * size))))
                for a, *b in pairs
            ]
        return parts[0]

    def _lanes(self, vector: ir.Value, lanes: Sequence[int | None]) -> ir.Value:
        """Shuffle one vector. A lane that is None, or past its end, is undefined."""
        count = vector.type.count
        chosen = tuple(count if lane is None else min(lane, count) for lane in lanes)
        if len(chosen) == count and all(lane in (count, n) for n, lane in enumerate(chosen)):
            return vector
        return self.builder.shuffle_vector(vector, vector.type(ir.Undefined), mask(chosen))


Places = dict[Hashable, tuple[ir.Value, int]]


def _places(registers: Sequence[Register]) -> Places:
    """Return a register and a lane for each name: the first, where loads overlap."""
    return {name: (value, lane) for value, names in reversed(registers) for lane, name in enumerate(names)}


def _shuffles(results: Sequence[Sequence[Hashable]], registers: Sequence[Register]) -> int:
    """Return how many it would take to gather each result straight from these registers."""
    places = _places(registers)
    return sum(len({id(places[name][0]) for name in names}) - 1 for names in results)


def _width(value: ir.Value) -> int:
    return 8 * CACHE_LINE // bit_width(value.type.element if lanes_of(value) else value.type)


def _batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _joined(groups: Sequence[Sequence[Register]]) -> list[Register]:
    return [register for group in groups for register in group]
