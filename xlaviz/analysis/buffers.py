"""Buffer assignment: give each value of a prepared module a place, reusing those that are no longer needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from xlaviz.analysis.assignment import Allocation, Assignment, Conditional, Copy, Kind, Row, Run, Slot, Task, While
from xlaviz.analysis.dataflow import Dataflow, Value
from xlaviz.analysis.in_place import in_place_operands
from xlaviz.analysis.packing import Block, pack
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.shape import Shape


def assign(entry: Computation, donated: Collection[int] = ()) -> Assignment:
    """Assign buffers. `donated` numbers the arrays among the arguments, depth first, that may be overwritten."""
    memory, flow = _Memory(), Dataflow(entry)
    arguments = [memory.new(leaf.bytes, "argument") for p in entry.parameters for leaf in p.shape.leaves]
    scope = _Scope(memory, flow, arguments, writable=donated)
    results = scope.hand_over(scope.run())
    allocations, slots = memory.lay_out()
    rows = (Row(name, shape, memory.cells[n].kind, *slots[n]) for name, shape, n in memory.names)
    overwritten = frozenset(memory.overwritten.intersection(arguments))
    return Assignment(allocations, slots, tuple(rows), tuple(scope.tasks), memory.constants, results, overwritten)


@dataclass(slots=True)
class _Cell:
    """A slot that has no offset yet, and the times between which it is needed."""

    size: int
    kind: Kind
    first: int
    last: int


class _Memory:
    """The cells of a whole program, on one clock that runs through loop bodies and branches."""

    def __init__(self) -> None:
        self.cells: list[_Cell] = []
        self.constants: dict[Instruction, int] = {}
        self.names: list[tuple[str, Shape, int]] = []
        self.overwritten: set[int] = set()
        self.now = 0

    def new(self, size: int, kind: Kind = "temporary") -> int:
        self.cells.append(_Cell(size, kind, self.now, self.now))
        return len(self.cells) - 1

    def constant(self, instruction: Instruction) -> int:
        if instruction not in self.constants:
            self.constants[instruction] = self.new(instruction.shape.bytes, "constant")
        return self.constants[instruction]

    def tick(self, *used: int) -> None:
        for number in used:
            self.cells[number].last = self.now
        self.now += 1

    def lay_out(self) -> tuple[tuple[Allocation, ...], tuple[Slot, ...]]:
        allocations: list[Allocation] = []
        slots: dict[int, Slot] = {}
        for number, cell in enumerate(self.cells):
            if cell.kind in ("argument", "result"):
                slots[number] = Slot(len(allocations), 0, cell.size)
                allocations.append(Allocation(cell.kind, cell.size))
        for kind in ("constant", "temporary"):
            cells = {number: cell for number, cell in enumerate(self.cells) if cell.kind == kind}
            lives = [Block(c.size) if kind == "constant" else Block(c.size, c.first, c.last) for c in cells.values()]
            offsets, size = pack(lives)
            slots |= {n: Slot(len(allocations), at, cells[n].size) for n, at in zip(cells, offsets, strict=True)}
            allocations += [Allocation(kind, size)] if cells else []
        return tuple(allocations), tuple(slots[number] for number in range(len(self.cells)))


class _Scope:
    """Plans one computation, given its parameters' cells and the numbers of those that it may overwrite."""

    def __init__(
        self, memory: _Memory, flow: Dataflow, parameters: Sequence[int], writable: Collection[int] = ()
    ) -> None:
        self.memory, self.flow = memory, flow
        self.tasks: list[Task] = []
        self.cell: dict[Value, int] = {}
        self.holder: dict[int, Value] = {}
        """For each cell that this computation may overwrite, the value now in it."""
        self.wanted_in: dict[Value, int] = {}
        self.position = -1
        for number, (value, cell) in enumerate(zip(flow.parameters, parameters, strict=True)):
            self.cell[value] = cell
            if number in writable:
                self.holder[cell] = value
        for constant in (i for i in flow.computation.instructions if i.opcode == "constant"):
            self.cell[Value(constant, 0)] = memory.constant(constant)

    def run(self) -> list[int]:
        """Plan each instruction, and return the cells of the results."""
        planners = {"while": self._while, "conditional": self._conditional, "copy": self._copy}
        for instruction in self.flow.active:
            self.position += 1
            planners.get(instruction.opcode, self._call)(instruction)
        for instruction in self.flow.computation.instructions:
            if instruction.opcode != "tuple":
                self._name(instruction)
        return self._cells(self.flow.results)

    def run_into(self, dests: Sequence[int]) -> tuple[Task, ...]:
        """Plan so that the results end in given cells, which may be the parameters': a loop can swap its state."""
        self.wanted_in = dict(zip(self.flow.results, dests, strict=True))
        moves = [(source, dest) for source, dest in zip(self.run(), dests, strict=True) if source != dest]
        clobbered = {dest for _, dest in moves}
        saved = {source: self._duplicate(source) for source, _ in moves if source in clobbered}
        for source, dest in moves:
            self._move(saved.get(source, source), dest)
        return tuple(self.tasks)

    def hand_over(self, cells: Sequence[int]) -> tuple[int, ...]:
        """Return a cell for each result that is the caller's to keep, and shared with no other result."""
        results = []
        for cell in cells:
            if self.holder.pop(cell, None) is None:
                cell = self._duplicate(cell)
            if self.memory.cells[cell].kind == "temporary":
                self.memory.cells[cell].kind = "result"
            self.memory.overwritten.add(cell)
            results.append(cell)
        return tuple(results)

    def _call(self, instruction: Instruction) -> None:
        operands = self.flow.operands(instruction)
        updated = in_place_operands(instruction["calls"]) if instruction.opcode == "fusion" else {}
        reads = Counter(operands)
        leaves = instruction.shape.leaves
        results = []
        for value in self.flow.values[instruction]:
            if value.leaf in updated:
                results.append(self._take_over(operands[updated[value.leaf]], value, reads))
            else:
                results.append(self._define(value, leaves[value.leaf].bytes))
        self.tasks.append(Run(instruction, tuple(self._cells(operands)), tuple(results)))
        self.memory.tick(*self._cells(operands), *results)

    def _copy(self, instruction: Instruction) -> None:
        operands = self.flow.operands(instruction)
        reads = Counter(operands)
        for old, new in zip(operands, self.flow.values[instruction], strict=True):
            self._take_over(old, new, reads)

    def _while(self, instruction: Instruction) -> None:
        operands, body = self.flow.operands(instruction), self.flow.bodies[instruction]
        reads = Counter(operands)
        state = self._cells(operands)
        changing = [leaf for leaf in range(len(state)) if not body.keeps(leaf)]
        for leaf in changing:
            state[leaf] = self._take_over(operands[leaf], Value(instruction, leaf), reads)
        condition = _Scope(self.memory, Dataflow(instruction["condition"]), state)
        (predicate,) = condition.run()
        self.memory.tick(predicate)
        repeated = _Scope(self.memory, body, state, set(changing)).run_into(state)
        self.tasks.append(While(instruction, tuple(condition.tasks), predicate, repeated))
        self.memory.tick(*state)

    def _conditional(self, instruction: Instruction) -> None:
        shapes = instruction.shape.leaves
        results = [self._define(value, shapes[value.leaf].bytes) for value in self.flow.values[instruction]]
        selector, *arguments = (self._cells(self.flow.values[operand]) for operand in instruction.operands)
        branches = tuple(
            _Scope(self.memory, Dataflow(branch), cells).run_into(results)
            for branch, cells in zip(instruction.branches, arguments, strict=True)
        )
        self.tasks.append(Conditional(instruction, selector[0], branches))
        self.memory.tick(*results, *self._cells(self.flow.operands(instruction)))

    def _define(self, value: Value, size: int) -> int:
        """Give a value a cell: the one that it must end up in, if nothing there is still needed, or else a new one."""
        cell = self.wanted_in.get(value)
        if cell is None or (cell in self.holder and self.flow.last_read.get(self.holder[cell], -1) >= self.position):
            cell = self.memory.new(size)
        self.cell[value], self.holder[cell] = cell, value
        return cell

    def _take_over(self, old: Value, new: Value, reads: Mapping[Value, int]) -> int:
        """Give `new` a cell that starts as `old`: its own if no other read can see the change, or else a copy."""
        cell = self.cell[old]
        if self.holder.get(cell) == old and reads[old] == 1 and self.flow.last_read[old] == self.position:
            self.cell[new], self.holder[cell] = cell, new
            self.memory.overwritten.add(cell)
        else:
            self._move(cell, self._define(new, self.memory.cells[cell].size))
        return self.cell[new]

    def _duplicate(self, cell: int) -> int:
        copy = self.memory.new(self.memory.cells[cell].size)
        self._move(cell, copy)
        return copy

    def _move(self, source: int, dest: int) -> None:
        self.tasks.append(Copy(source, dest))
        self.memory.tick(source, dest)

    def _cells(self, values: Sequence[Value]) -> list[int]:
        return [self.cell[value] for value in values]

    def _name(self, instruction: Instruction) -> None:
        for leaf, (shape, value) in enumerate(
            zip(instruction.shape.leaves, self.flow.values[instruction], strict=True)
        ):
            name = f"{instruction.name}{{{leaf}}}" if instruction.shape.is_tuple else instruction.name
            self.memory.names.append((name, shape, self.cell[value]))
