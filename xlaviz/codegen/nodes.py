"""The values of a kernel's body as LLVM instructions. In a vector loop, those that differ by lane are LLVM vectors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from xlaviz.codegen.elemental import Elemental, constant, splat, storage_type
from xlaviz.codegen.indices import Indices, integer_type
from xlaviz.codegen.ir_types import I1, I32, I64
from xlaviz.codegen.memory import Memory
from xlaviz.codegen.registers import Registers
from xlaviz.codegen.sites import Sites
from xlaviz.codegen.targets.base import Target
from xlaviz.hlo.shape import S32, S64, DType
from xlaviz.indexing.expr import Expr, Guards, Var, add, variables
from xlaviz.schedule import body as ast
from xlaviz.schedule.body import Body, Node
from xlaviz.schedule.trampoline import Task
from xlaviz.schedule.vectors import Run, by_lane, in_all_lanes, in_some_lane, late_by_lane, runs


class Nodes:
    def __init__(self, body: Body, target: Target, sites: Sites | None) -> None:
        self.body, self.target, self.sites = body, target, sites
        self.flow, self.builder = target.flow, target.flow.builder
        self.indices = Indices(self.flow)
        self.elemental = Elemental(self.builder, target.math)
        memory = Registers if body.schedule.device.traits.has_vector_registers else Memory
        self.memory = memory(target, self.elemental)
        self.lane: Var | None = None
        self.loops: tuple[tuple[Var, ir.Block | None], ...] = ()
        """The open loops of this thread, outermost first, each with the block that leads into it.

        A vector has no such block. Its lane stands here again while it is gone through one by one.
        """

    # Loops and lanes

    @contextmanager
    def loop(self, variable: Var, unroll: int, ends: Sequence[Expr] = ()) -> Iterator[None]:
        """Go through a variable's range, or through the part between two formulas, which must not be empty."""
        first, last = (self.index_limit(variable, end) for end in (variable.lo, variable.hi))
        if ends:
            first, last = (self.indices.value(end, first.type) for end in ends)
        outer, self.loops = self.loops, (*self.loops, (variable, self.builder.block))
        with self.flow.loop(variable.name, first, last, unroll if self.target.unrolls else None) as counter:
            self.flow.known[variable] = counter
            yield
        self.loops = outer

    def index_limit(self, variable: Var, end: int) -> ir.Value:
        return integer_type(variable.lo, variable.hi + 1)(end)

    @contextmanager
    def lanes(self, lane: Var | None) -> Iterator[None]:
        """Go on as a vector over `lane` or, given None, as a scalar."""
        outer = self.lane, self.loops
        self.lane, self.loops = lane, self.loops if lane is None else (*self.loops, (lane, None))
        with self.flow.scope():
            yield
        self.lane, self.loops = outer

    def differs(self, formulas: Iterable[Expr]) -> bool:
        """Whether the lanes of the vector at hand may disagree on any of these."""
        return self.lane is not None and self.lane in ast.free_variables(formulas, self.body.runtime)

    def wide(self, value: ir.Value) -> ir.Value:
        assert self.lane is not None
        return value if isinstance(value.type, ir.VectorType) else splat(self.builder, value, self.lane.extent)

    def values(self, nodes: Iterable[Node], as_vectors: bool) -> Task[list[ir.Value]]:
        found = []
        for node in nodes:
            value = yield self.value(node)
            found.append(self.wide(value) if as_vectors else value)
        return found

    # Formulas

    def index(self, formula: Expr, lane: int | None = None) -> Task[ir.Value]:
        """Emit a formula that is free of the lane variable. Its run-time variables are taken from lane `lane`."""
        own = late_by_lane(self.body, formula, self.lane) if self.lane is not None else []
        yield from self.settle([formula], own)
        if not own:
            return self.indices.value(formula)
        starts = yield from self.values((self.body.runtime[variable].node for variable in own), as_vectors=False)
        with self.flow.scope():
            for variable, start in zip(own, starts, strict=True):
                self.flow.known[variable] = self._clamp(variable, self.builder.extract_element(start, I32(lane)))
            return self.indices.value(formula)

    def holds(self, guards: Guards) -> Task[ir.Value | None]:
        if guards in self.flow.known:
            return self.flow.known[guards]
        yield from self.settle(guard.expr for guard in guards)
        return self.indices.holds(guards)

    def settle(self, formulas: Iterable[Expr], but: Sequence[Var] = ()) -> Task[None]:
        """Compute the run-time variables of formulas."""
        for formula in formulas if self.body.runtime else ():
            for variable in sorted(variables(formula) & self.body.runtime.keys(), key=lambda v: v.name):
                if variable not in self.flow.known and variable not in but:
                    start = yield self.value(self.body.runtime[variable].node)
                    self.flow.known[variable] = self._clamp(variable, start)

    def _clamp(self, variable: Var, value: ir.Value) -> ir.Value:
        builder, is_signed = self.builder, self.body.runtime[variable].dtype.kind == "signed"
        kind = I64 if value.type.width == 64 else integer_type(variable.lo, variable.hi)
        value = (builder.sext if is_signed else builder.zext)(value, kind)
        compare = builder.icmp_signed if is_signed else builder.icmp_unsigned
        value = builder.select(compare(">", value, kind(variable.hi)), kind(variable.hi), value)
        return builder.select(builder.icmp_signed("<", value, kind(variable.lo)), kind(variable.lo), value)

    # Values

    def value(self, node: Node) -> Task[Any]:
        """Return a node's LLVM value, or for a call or a fold a list of them."""
        is_vector = self.lane in node.free
        key = (node, is_vector)
        if key not in self.flow.known:
            value = yield from getattr(self, f"_{type(node).__name__.lower()}")(node, is_vector)
            self.flow.known[key] = value
        return self.flow.known[key]

    def mark(self, instruction: str = "") -> None:
        if self.sites:
            self.sites.mark(self.builder, self.memory.step, instruction)

    def _constant(self, node: ast.Constant, _: bool) -> Task[ir.Value]:
        yield from ()
        return constant(node.dtype, node.value)

    def _apply(self, node: ast.Apply, is_vector: bool) -> Task[ir.Value]:
        operands = yield from self.values(node.operands, is_vector)
        self.mark(node.instruction.name)
        return self.elemental.apply(node.instruction, operands)

    def _call(self, node: ast.Call, is_vector: bool) -> Task[list[ir.Value]]:
        operands = yield from self.values(node.operands, is_vector)
        return self.elemental.call(node.computation, operands)

    def _pick(self, node: ast.Pick, _: bool) -> Task[ir.Value]:
        return (yield self.value(node.results))[node.part]

    def _load(self, node: ast.Load, is_vector: bool) -> Task[ir.Value]:
        cell = node.cell
        self.mark(cell.buffer.name)
        if self.lane is None or not is_vector:
            return self.memory.load(cell, (yield from self.index(cell.offset)))
        pieces = []
        for run in runs(self.body, cell, self.lane):
            offset = yield from self.index(run.offset, run.lanes[0][0])
            pieces.append((run, self.memory.load(cell, offset, run.width)))
        return self.memory.assemble(self.lane.extent, pieces)

    def _each_lane(self, formula: Expr, is_vector: bool) -> Task[list[ir.Value]]:
        if self.lane is None or not is_vector:
            return [(yield from self.index(formula))]
        found = []
        for lane, parts in enumerate(by_lane(formula, self.lane)):
            found.append((yield from self.index(add(*parts), lane)))
        return found

    def _joined(self, lanes: Sequence[ir.Value]) -> ir.Value:
        pieces = [(Run(0, ((lane,),)), value) for lane, value in enumerate(lanes)]
        return lanes[0] if len(lanes) == 1 else self.memory.assemble(len(lanes), pieces)

    def _count(self, node: ast.Count, is_vector: bool) -> Task[ir.Value]:
        lanes = yield from self._each_lane(node.index, is_vector)
        dtype = S64 if any(lane.type == I64 for lane in lanes) else S32
        counts = self._joined([self.indices.resize(lane, storage_type(dtype)) for lane in lanes])
        return self.elemental.convert(counts, dtype, node.dtype)

    def _lookup(self, node: ast.Lookup, is_vector: bool) -> Task[ir.Value]:
        table = self.target.table(node.constant, np.ascontiguousarray(node.constant["literal"]).tobytes())
        lanes = yield from self._each_lane(node.position, is_vector)
        return self._joined([self.builder.load(self.builder.gep(table, [lane])) for lane in lanes])

    def _slots(self, dtypes: Iterable[DType], is_vector: bool) -> list[ir.Value]:
        kinds = map(storage_type, dtypes)
        return [self.flow.variable(ir.VectorType(k, self.lane.extent) if is_vector and self.lane else k) for k in kinds]

    def _fill(self, slots: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        for slot, value in zip(slots, values, strict=True):
            self.builder.store(value, slot)

    def _one_by_one(self, node: Node, slots: Sequence[ir.Value]) -> Task[None]:
        """Fill vectors with a node's results lane by lane, for where the lanes take different branches."""
        lane, builder = self.lane, self.builder
        assert lane is not None
        with self.lanes(None), self.loop(lane, lane.extent):
            results = yield self.value(node)
            position = builder.sub(self.flow.known[lane], self.index_limit(lane, lane.lo))
            for slot, value in zip(slots, results if isinstance(results, list) else [results], strict=True):
                builder.store(builder.insert_element(builder.load(slot), value, position), slot)

    def _choose(self, node: ast.Choose, is_vector: bool) -> Task[ir.Value]:
        slots = self._slots([node.dtype], is_vector)

        def take(side: Node) -> Task[None]:
            self._fill(slots, (yield from self.values([side], is_vector)))

        if self.lane is None or not self.differs(guard.expr for guard in node.guards):
            yield from self.branch(node.guards, take(node.then), take(node.otherwise))
        else:
            whole, some = (test(self.body, node.guards, self.lane) for test in (in_all_lanes, in_some_lane))
            mixed = self.branch(some, self._one_by_one(node, slots), take(node.otherwise))
            yield from self.branch(whole, take(node.then), mixed)
        return self.builder.load(slots[0])

    def branch(self, guards: Guards | None, then: Task[None], otherwise: Task[None]) -> Task[None]:
        """Run one task where the guards hold and the other elsewhere. None never holds."""
        condition = None if guards is None else (yield from self.holds(guards))
        if condition is None:
            yield otherwise if guards is None else then
            return
        for arm, task in zip(self.flow.either(condition), (then, otherwise), strict=True):
            with arm:
                yield task

    def _fold(self, node: ast.Fold, is_vector: bool) -> Task[list[ir.Value]]:
        """A fold that does not depend on the loops around it runs the first time that it is needed in them."""
        builder = self.builder
        slots = self._slots((parameter.dtype for parameter in node.reducer.parameters[: len(node.inits)]), is_vector)
        invariant = ast.invariant_loops(node, [variable for variable, _ in self.loops])
        entries = [block for _, block in self.loops[::-1][: len(invariant)] if block is not None]
        is_stale = None
        if entries:
            stale = self.flow.variable(I1, "stale")
            reset = ir.IRBuilder()
            reset.position_before(entries[-1].terminator)
            reset.store(I1(1), stale)
            is_stale = builder.load(stale)
            builder.store(I1(0), stale)
        with self.flow.when(is_stale):
            if self.differs(guard.expr for guard in node.guards):
                yield from self._one_by_one(node, slots)
            else:
                self._fill(slots, (yield from self.values(node.inits, is_vector)))
                yield from self._fold_loops(node, node.variables, slots, is_vector)
        return [builder.load(slot) for slot in slots]

    def _fold_loops(
        self, node: ast.Fold, loops: Sequence[Var], slots: Sequence[ir.Value], is_vector: bool
    ) -> Task[None]:
        if loops:
            with self.loop(loops[0], node.unroll if len(loops) == 1 else 1):
                yield from self._fold_loops(node, loops[1:], slots, is_vector)
            return
        with self.flow.when((yield from self.holds(node.guards))):
            values = yield from self.values(node.values, is_vector)
            self.mark(node.instruction.name)
            self._fill(slots, self.elemental.call(node.reducer, [*map(self.builder.load, slots), *values]))
