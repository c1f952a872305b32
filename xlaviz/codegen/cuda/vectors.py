"""A vector of the kernel IR as C: wide loads into small arrays, a loop over the lanes, and then wide stores.

The lanes are independent, so a plain loop over them is always right. It is used wherever no access is wide.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from xlaviz.codegen.cuda.operations import c_type
from xlaviz.codegen.cuda.statements import CAssignment, StatementWriter, loaded_cells, result_types, written_buffers
from xlaviz.hlo.shape import DType
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Expr, Guards, Var
from xlaviz.indexing.powers import round_down
from xlaviz.indexing.simplify import simplify
from xlaviz.ir import body as ir
from xlaviz.ir.accesses import placed
from xlaviz.ir.body import Cell, Let
from xlaviz.ir.hardware import ALIGNMENT
from xlaviz.ir.trampoline import Task
from xlaviz.ir.vectors import VectorAccess, in_all_lanes, in_some_lane, runs

_ELEMENTS = {"f32": "float", "f64": "double", "s32": "int", "u32": "uint"}
_WORDS = {2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}


class Packing(NamedTuple):
    """The accesses that fill or empty a small array in turn, and where in the array each lane's element is."""

    runs: tuple[VectorAccess, ...]
    position: Expr


def _vector_type(dtype: DType, width: int) -> str:
    return f"{_ELEMENTS[dtype.name]}{width}" if dtype.name in _ELEMENTS else _WORDS[dtype.bytes * width]


class VectorWriter(StatementWriter):
    def vector(self, lane: Var, statements: Sequence[Any]) -> Task[None]:
        self.indices.lane, self.lane = lane, lane
        self.lane_name = self.source.new_name(lane.name)
        yield self.all_lanes(statements)
        self.indices.lane = None
        del self.source.scope[self.lane_name]

    def packing(self, cell: Cell) -> Packing | None:
        """Return how to move a cell's elements in all lanes at once, or None if no access would be wide."""
        lane = self.lane
        if cell.buffer.space == "local" or not self.body.device.traits.requires_aligned_vectors:
            return None
        found = runs(self.body, cell, lane)
        starts = list(accumulate((run.width for run in found), initial=0))
        if starts[-1] == len(found) or any(start % run.width for start, run in zip(starts, found, strict=False)):
            return None
        if [lanes for run in found for lanes in run.lanes] == [(k,) for k in range(lane.extent)]:
            return Packing(found, ex.add(lane, -lane.lo))
        if any(ex.subtract(run.offset, found[0].offset) != start for start, run in zip(starts, found, strict=False)):
            return None
        position = simplify(ex.subtract(cell.offset, found[0].offset))
        return Packing(found, position) if ex.symbols(position) == {lane} else None

    def has_wide_access(self, statements: Sequence[Any]) -> bool:
        stored = (s.cells[0] for s in ir.walk(statements) if isinstance(s, ir.Store) and not s.reducer)
        return any(map(self.packing, [*loaded_cells(statements), *stored]))

    def lane_text(self, position: Expr) -> str:
        outer, self.source.scope = self.source.scope, self.source.scope | {self.lane: self.lane_name}
        text, self.source.scope = self.indices.text(position), outer
        return text

    def each_lane(self, statements: Sequence[Any]) -> Task[None]:
        with self.loop(self.lane, self.lane.extent, statements, self.lane_name):
            yield self.statements(statements)

    def all_lanes(self, statements: Sequence[Any]) -> Task[None]:
        """Write what can be done ahead of the loop over the lanes, then that loop, then the stores that can wait."""
        left: list[Any] = []
        waiting, written = set[ir.Node](), set[ir.Buffer]()
        for statement in statements:
            if isinstance(statement, Let):
                node = statement.node
                needed = ir.dependencies([node]) if node.branches else node.uses
                if waiting.isdisjoint(needed) and written.isdisjoint(self.read_buffers([statement])):
                    self.source.step = statement.step
                    if (yield self.ahead_of_loop(statement)):
                        continue
                waiting.add(node)
            written |= written_buffers([statement])
            left.append(statement)
        if all(isinstance(statement, ir.If) for statement in left):
            for guarded in left:
                self.source.step = ir.first_step(guarded)
                yield self.split(guarded.guards, guarded.body, None, [guarded])
            return
        delayed, touched, runtime = list[Any](), set[ir.Buffer](), self.body.runtime
        for n, statement in reversed(list(enumerate(left))):
            is_plain = isinstance(statement, ir.Store) and not statement.reducer and len(statement.cells) == 1
            cell = statement.cells[0] if is_plain else None
            can_wait = cell and cell.buffer not in touched and waiting.isdisjoint(ir.clamps_of([cell.offset], runtime))
            if cell and can_wait and (packing := self.packing(cell)):
                self.source.step, (value,) = statement.step, statement.values
                array = None if value in waiting else self.array_of(value, packing)
                if array:
                    del left[n]
                else:
                    array, element = self.declare_array(cell, packing)
                    left[n] = CAssignment(statement.step, [element], [value], None, cell.buffer.name)
                delayed.insert(0, (statement.step, cell, packing, array))
            else:
                touched |= written_buffers([statement]) | self.read_buffers([statement])
        if left:
            yield self.each_lane(left)
        for self.source.step, cell, packing, array in delayed:
            for registers, memory in self.transfers(cell, packing, array):
                self.source.write(f"{memory} = {registers};", cell.buffer.name)

    def read_buffers(self, statements: Sequence[Any]) -> set[ir.Buffer]:
        """An input that is updated in place counts as the output that it may share memory with."""
        return {self.body.aliases.get(cell.buffer, cell.buffer) for cell in loaded_cells(statements)}

    def ahead_of_loop(self, let: Let) -> Task[bool]:
        """Compute a node for all lanes at once, if it is the same in all or has wide loads. Return whether it was."""
        node, scope = let.node, self.source.scope
        if isinstance(node, ir.Load) and node.cell.buffer.space == "local":
            return False
        if self.lane not in node.free or isinstance(node, ir.Assume | ir.Extract):
            scope[node] = yield self.compute(let)
        elif isinstance(node, ir.Load) and (packing := self.packing(node.cell)):
            self.indices.element(node.cell, self.lane.lo)  # This declares the index ahead of the array.
            array, scope[node] = self.declare_array(node.cell, packing)
            for registers, memory in self.transfers(node.cell, packing, array):
                self.source.write(f"{registers} = {memory};", node.cell.buffer.name)
        elif isinstance(node, ir.IfElse) and self.has_wide_access([let]):
            (chosen,) = self.declare_lanes(node, "chosen")
            then, otherwise = (
                [*lets, CAssignment(let.step, [chosen], values)]
                for lets, values in zip(let.branches, node.branches, strict=True)
            )
            yield self.split(node.guards, then, otherwise, [let, CAssignment(let.step, [chosen], [node])])
            scope[node] = chosen
        elif isinstance(node, ir.Fold) and self.is_uniform(let, node) and self.has_wide_access([let]):
            name = node.instruction.name
            totals = scope[node] = self.declare_lanes(node, name)
            yield self.each_lane([CAssignment(let.step, totals, node.inits, None, name)])
            update = CAssignment(let.step, totals, node.values, node.reducer, name)
            yield self.fold_loops(let, node, self.all_lanes([*let.branches[0], update]))
        else:
            return False
        return True

    def is_uniform(self, let: Let, fold: ir.Fold) -> bool:
        """Whether the lanes can go through a fold's loops together. They could not share a hoisted fold's result."""
        has_hoisted = any(isinstance(inner, Let) and inner.hoisted for _, inner in placed([let]))
        return not has_hoisted and not self.differs(fold.guards)

    def differs(self, guards: Guards) -> bool:
        return self.lane in ir.free_variables((guard.expr for guard in guards), self.body.runtime)

    def split(
        self, guards: Guards, then: Sequence[Any], otherwise: Sequence[Any] | None, mixed: Sequence[Any]
    ) -> Task[None]:
        """Run `then` where guards hold in all lanes, `otherwise` where they hold in none, and else `mixed` by lane."""
        differs = self.differs(guards)
        whole, some = (
            test(self.body, guards, self.lane) if differs else guards for test in (in_all_lanes, in_some_lane)
        )
        if whole is None or some is None or (differs and not self.has_wide_access([*then, *(otherwise or ())])):
            yield self.each_lane(mixed)
            return
        arms = [(self.indices.condition(whole), self.all_lanes(then))]
        if whole != some:
            is_last = not (otherwise and self.has_wide_access(otherwise))
            arms.append(("" if is_last else self.indices.condition(some), self.each_lane(mixed)))
        yield self.branches(*arms, *([("", self.all_lanes(otherwise))] if otherwise else []))

    def declare_lanes(self, node: ir.IfElse | ir.Fold, hint: str) -> list[str]:
        """Declare an array for each of a node's results, and return the current lane's elements."""
        position = ex.add(self.lane, -self.lane.lo)
        return [self.declare(dtype, hint, self.lane.extent, position)[1] for dtype in result_types(node)]

    def declare_array(self, cell: Cell, packing: Packing) -> tuple[str, str]:
        hint, size = f"{self.source.scope[cell.buffer, cell.field]}_vec", sum(run.width for run in packing.runs)
        return self.declare(cell.dtype, hint, size, packing.position, cell.buffer.name)

    def declare(self, dtype: DType, hint: str, size: int, position: Expr, name: str = "") -> tuple[str, str]:
        """Declare an array that is aligned for any access to it, and return it with the current lane's element."""
        array, alignment = self.source.new_name(hint), min(ALIGNMENT, round_down(size) * dtype.bytes)
        self.source.write(f"__align__({alignment}) {c_type(dtype)} {array}[{size}];", name)
        element = f"{array}[{self.lane_text(position)}]"
        self.source.scope["array", element] = array, position
        return array, element

    def array_of(self, value: ir.Node, packing: Packing) -> str | None:
        """Return the array that already holds a value's lanes in the order in which they are to be stored, if any."""
        array, position = self.source.scope.get(("array", self.value(value)), (None, None))
        return array if position == packing.position else None

    def transfers(self, cell: Cell, packing: Packing, array: str) -> Iterator[tuple[str, str]]:
        """Yield the two sides of each access: in the small array, and in memory."""
        start = 0
        for run in packing.runs:
            registers, memory = f"{array}[{start}]", self.indices.element(cell, self.lane.lo + run.lanes[0][0])
            if run.width > 1:
                kind = _vector_type(cell.dtype, run.width)
                registers = f"*({kind}*){f'&{registers}' if len(packing.runs) > 1 else array}"
                memory = (
                    f"*({'const ' * (cell.buffer.is_global and cell.buffer not in self.body.written)}{kind}*)&{memory}"
                )
            yield registers, memory
            start += run.width
