"""Buffer assignment: give each value of a prepared module a place in memory, reusing that of dead values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from xlaviz.analysis.assignment import (
    Allocation,
    Assignment,
    ConditionalTask,
    CopyTask,
    Kind,
    LaunchTask,
    Row,
    Slot,
    Task,
    WhileTask,
)
from xlaviz.analysis.dataflow import ArrayValue, Dataflow
from xlaviz.analysis.in_place import in_place_operands
from xlaviz.analysis.packing import Block, pack
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.shape import Shape


def assign(entry: Computation, donated: Collection[int] = ()) -> Assignment:
    """Assign buffers. `donated` numbers the arrays among the arguments, depth first, that may be overwritten."""
    pool, flow = _BufferPool(), Dataflow(entry)
    arguments = [pool.new(leaf.bytes, "argument") for p in entry.parameters for leaf in p.shape.leaves]
    planner = _ComputationPlanner(pool, flow, arguments, writable=donated)
    results = planner.claim_results(planner.run())
    allocations, slots = pool.lay_out()
    rows = (Row(name, shape, pool.buffers[n].kind, *slots[n]) for name, shape, n in pool.names)
    overwritten = frozenset(pool.overwritten.intersection(arguments))
    return Assignment(allocations, slots, tuple(rows), tuple(planner.tasks), pool.constants, results, overwritten)


@dataclass(slots=True)
class _LogicalBuffer:
    """A buffer that has no offset yet, with the times of its first and last use."""

    size: int
    kind: Kind
    first: int
    last: int


class _BufferPool:
    """The logical buffers of a whole program, by number. One clock counts tasks through loop bodies and branches."""

    def __init__(self) -> None:
        self.buffers: list[_LogicalBuffer] = []
        self.constants: dict[Instruction, int] = {}
        self.names: list[tuple[str, Shape, int]] = []
        self.overwritten: set[int] = set()
        self.now = 0

    def new(self, size: int, kind: Kind = "temporary") -> int:
        self.buffers.append(_LogicalBuffer(size, kind, self.now, self.now))
        return len(self.buffers) - 1

    def constant(self, instruction: Instruction) -> int:
        if instruction not in self.constants:
            self.constants[instruction] = self.new(instruction.shape.bytes, "constant")
        return self.constants[instruction]

    def advance(self, *used: int) -> None:
        for number in used:
            self.buffers[number].last = self.now
        self.now += 1

    def lay_out(self) -> tuple[tuple[Allocation, ...], tuple[Slot, ...]]:
        allocations: list[Allocation] = []
        slots: dict[int, Slot] = {}
        for number, buffer in enumerate(self.buffers):
            if buffer.kind in ("argument", "result"):
                slots[number] = Slot(len(allocations), 0, buffer.size)
                allocations.append(Allocation(buffer.kind, buffer.size))
        for kind in ("constant", "temporary"):
            buffers = {number: buffer for number, buffer in enumerate(self.buffers) if buffer.kind == kind}
            blocks = [Block(c.size) if kind == "constant" else Block(c.size, c.first, c.last) for c in buffers.values()]
            offsets, size = pack(blocks)
            slots |= {n: Slot(len(allocations), at, buffers[n].size) for n, at in zip(buffers, offsets, strict=True)}
            allocations += [Allocation(kind, size)] if buffers else []
        return tuple(allocations), tuple(slots[number] for number in range(len(self.buffers)))


class _ComputationPlanner:
    """Plans one computation, given its parameters' buffers and which of those it may overwrite."""

    def __init__(
        self, pool: _BufferPool, flow: Dataflow, parameters: Sequence[int], writable: Collection[int] = ()
    ) -> None:
        self.pool, self.flow = pool, flow
        self.tasks: list[Task] = []
        self.buffer_of: dict[ArrayValue, int] = {}
        self.occupant: dict[int, ArrayValue] = {}
        """For each buffer that this computation may overwrite, the value that it now holds."""
        self.destination: dict[ArrayValue, int] = {}
        self.position = -1
        for number, (value, buffer) in enumerate(zip(flow.parameters, parameters, strict=True)):
            self.buffer_of[value] = buffer
            if number in writable:
                self.occupant[buffer] = value
        for constant in (i for i in flow.computation.instructions if i.opcode == "constant"):
            self.buffer_of[ArrayValue(constant, 0)] = pool.constant(constant)

    def run(self) -> list[int]:
        """Plan each instruction, and return the buffers of the results."""
        planners = {"while": self._while, "conditional": self._conditional, "copy": self._copy}
        for instruction in self.flow.producers:
            self.position += 1
            planners.get(instruction.opcode, self._call)(instruction)
        for instruction in self.flow.computation.instructions:
            if instruction.opcode != "tuple":
                self._record_names(instruction)
        return self._buffers(self.flow.results)

    def run_into(self, dests: Sequence[int]) -> tuple[Task, ...]:
        """Plan the computation so that its results end in the buffers `dests`.

        Those may be the parameters' buffers in another order, as when a loop swaps two parts of its state.
        """
        self.destination = dict(zip(self.flow.results, dests, strict=True))
        moves = [(source, dest) for source, dest in zip(self.run(), dests, strict=True) if source != dest]
        clobbered = {dest for _, dest in moves}
        saved = {source: self._duplicate(source) for source, _ in moves if source in clobbered}
        for source, dest in moves:
            self._move(saved.get(source, source), dest)
        return tuple(self.tasks)

    def claim_results(self, buffers: Sequence[int]) -> tuple[int, ...]:
        """Return a buffer for each result that the caller may keep, and that no other result shares."""
        results = []
        for buffer in buffers:
            if self.occupant.pop(buffer, None) is None:
                buffer = self._duplicate(buffer)
            if self.pool.buffers[buffer].kind == "temporary":
                self.pool.buffers[buffer].kind = "result"
            self.pool.overwritten.add(buffer)
            results.append(buffer)
        return tuple(results)

    def _call(self, instruction: Instruction) -> None:
        operands = self.flow.operands(instruction)
        updated = in_place_operands(instruction["calls"]) if instruction.opcode == "fusion" else {}
        reads = Counter(operands)
        leaves = instruction.shape.leaves
        results = []
        for value in self.flow.values[instruction]:
            if value.leaf in updated:
                results.append(self._reuse_or_copy(operands[updated[value.leaf]], value, reads))
            else:
                results.append(self._define(value, leaves[value.leaf].bytes))
        self.tasks.append(LaunchTask(instruction, tuple(self._buffers(operands)), tuple(results)))
        self.pool.advance(*self._buffers(operands), *results)

    def _copy(self, instruction: Instruction) -> None:
        operands = self.flow.operands(instruction)
        reads = Counter(operands)
        for old, new in zip(operands, self.flow.values[instruction], strict=True):
            self._reuse_or_copy(old, new, reads)

    def _while(self, instruction: Instruction) -> None:
        operands, body = self.flow.operands(instruction), self.flow.bodies[instruction]
        reads = Counter(operands)
        state = self._buffers(operands)
        changing = [leaf for leaf in range(len(state)) if not body.is_invariant(leaf)]
        for leaf in changing:
            state[leaf] = self._reuse_or_copy(operands[leaf], ArrayValue(instruction, leaf), reads)
        condition = _ComputationPlanner(self.pool, Dataflow(instruction["condition"]), state)
        (predicate,) = condition.run()
        self.pool.advance(predicate)
        repeated = _ComputationPlanner(self.pool, body, state, set(changing)).run_into(state)
        self.tasks.append(WhileTask(instruction, tuple(condition.tasks), predicate, repeated))
        self.pool.advance(*state)

    def _conditional(self, instruction: Instruction) -> None:
        shapes = instruction.shape.leaves
        results = [self._define(value, shapes[value.leaf].bytes) for value in self.flow.values[instruction]]
        selector, *arguments = (self._buffers(self.flow.values[operand]) for operand in instruction.operands)
        branches = tuple(
            _ComputationPlanner(self.pool, Dataflow(branch), buffers).run_into(results)
            for branch, buffers in zip(instruction.branches, arguments, strict=True)
        )
        self.tasks.append(ConditionalTask(instruction, selector[0], branches))
        self.pool.advance(*results, *self._buffers(self.flow.operands(instruction)))

    def _define(self, value: ArrayValue, size: int) -> int:
        """Give a value a buffer: its destination if nothing there is still live, or else a new one."""
        buffer = self.destination.get(value)
        if buffer is None or (
            buffer in self.occupant and self.flow.last_read.get(self.occupant[buffer], -1) >= self.position
        ):
            buffer = self.pool.new(size)
        self.buffer_of[value], self.occupant[buffer] = buffer, value
        return buffer

    def _reuse_or_copy(self, old: ArrayValue, new: ArrayValue, reads: Mapping[ArrayValue, int]) -> int:
        """Give `new` a buffer that starts with the contents of `old`.

        It is the buffer of `old` if nothing else reads that from now on, and otherwise a copy.
        """
        buffer = self.buffer_of[old]
        if self.occupant.get(buffer) == old and reads[old] == 1 and self.flow.last_read[old] == self.position:
            self.buffer_of[new], self.occupant[buffer] = buffer, new
            self.pool.overwritten.add(buffer)
        else:
            self._move(buffer, self._define(new, self.pool.buffers[buffer].size))
        return self.buffer_of[new]

    def _duplicate(self, buffer: int) -> int:
        copy = self.pool.new(self.pool.buffers[buffer].size)
        self._move(buffer, copy)
        return copy

    def _move(self, source: int, dest: int) -> None:
        self.tasks.append(CopyTask(source, dest))
        self.pool.advance(source, dest)

    def _buffers(self, values: Sequence[ArrayValue]) -> list[int]:
        return [self.buffer_of[value] for value in values]

    def _record_names(self, instruction: Instruction) -> None:
        for leaf, (shape, value) in enumerate(
            zip(instruction.shape.leaves, self.flow.values[instruction], strict=True)
        ):
            name = f"{instruction.name}{{{leaf}}}" if instruction.shape.is_tuple else instruction.name
            self.pool.names.append((name, shape, self.buffer_of[value]))
