"""The values of a kernel's body as LLVM instructions. In a vector loop, those that differ by lane are LLVM vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar

from llvmlite import ir

from xlaviz.codegen.elemental import Elemental, constant, splat, storage_type
from xlaviz.codegen.indices import Addends, Indices, integer_type
from xlaviz.codegen.ir_types import I1, I32, I64
from xlaviz.codegen.memory import Memory
from xlaviz.codegen.registers import Registers
from xlaviz.codegen.sites import Sites
from xlaviz.codegen.targets.base import Target
from xlaviz.hlo.shape import S32, S64, DType
from xlaviz.indexing.expr import Expr, Guards, Var, add
from xlaviz.ir import body as ast
from xlaviz.ir.body import Body, Let, Node
from xlaviz.ir.trampoline import Task
from xlaviz.ir.vectors import VectorAccess, by_lane, in_all_lanes, in_some_lane, runs, varying_by_lane

T = TypeVar("T")


class Nodes:
    def __init__(self, body: Body, target: Target, sites: Sites | None) -> None:
        self.body, self.target, self.sites = body, target, sites
        self.flow, self.builder = target.flow, target.flow.builder
        self.indices = Indices(self.flow, target.splits_sums)
        self.elemental = Elemental(self.builder, target.math)
        memory = Registers if body.device.traits.has_vector_registers else Memory
        self.memory = memory(target, self.elemental)
        self.lane: Var | None = None
        self.vector: Var | None = None
        """The lane variable of the enclosing vector, also while its lanes run one by one."""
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
        outer = self.lane, self.vector, self.loops
        self.lane = lane
        if lane is not None:
            self.vector, self.loops = lane, (*self.loops, (lane, None))
        with self.flow.scope():
            yield
        self.lane, self.vector, self.loops = outer

    def differs(self, formulas: Iterable[Expr]) -> bool:
        """Whether the lanes of the vector at hand may disagree on any of these."""
        return self.lane is not None and self.lane in ast.free_variables(formulas, self.body.runtime)

    def wide(self, value: ir.Value) -> ir.Value:
        assert self.lane is not None
        return value if isinstance(value.type, ir.VectorType) else splat(self.builder, value, self.lane.extent)

    def position(self, lane: Var) -> ir.Value:
        """Return the number of the lane that is running, where lanes run one by one."""
        return self.builder.sub(self.flow.known[lane], self.index_limit(lane, lane.lo))

    # Formulas

    def index(self, formula: Expr, lane: int | None = None) -> ir.Value:
        """Emit a formula that is free of the lane variable. Its run-time variables are taken from lane `lane`."""
        return self._in_lane(self.indices.value, formula, lane)

    def offset(self, formula: Expr, lane: int | None = None) -> Addends:
        """Emit such a formula as the offset of an access."""
        return self._in_lane(self.indices.addends, formula, lane)

    def _in_lane(self, emit: Callable[[Expr], T], formula: Expr, lane: int | None) -> T:
        own = varying_by_lane(self.body, formula, self.lane) if self.lane is not None else []
        self._define_variables([formula], own)
        if not own:
            return emit(formula)
        with self.flow.scope():
            for variable in own:
                clamp = self.body.runtime[variable]
                self.flow.known[variable] = self._clamp(
                    clamp, self.builder.extract_element(self.value(clamp), I32(lane))
                )
            return emit(formula)

    def holds(self, guards: Guards) -> ir.Value | None:
        if guards in self.flow.known:
            return self.flow.known[guards]
        self._define_variables(guard.expr for guard in guards)
        return self.indices.holds(guards)

    def _define_variables(self, formulas: Iterable[Expr], but: Sequence[Var] = ()) -> None:
        """The `Let` of a `Clamp` keeps its operand, which may be a vector. A formula takes one lane of it."""
        for clamp in ast.clamps_of(formulas, self.body.runtime):
            if clamp.variable not in self.flow.known and clamp.variable not in but:
                self.flow.known[clamp.variable] = self._clamp(clamp, self.value(clamp))

    def _clamp(self, clamp: ast.Clamp, value: ir.Value) -> ir.Value:
        builder, variable, is_signed = self.builder, clamp.variable, clamp.dtype.kind == "signed"
        kind = I64 if value.type.width == 64 else integer_type(variable.lo, variable.hi)
        value = (builder.sext if is_signed else builder.zext)(value, kind)
        compare = builder.icmp_signed if is_signed else builder.icmp_unsigned
        value = builder.select(compare(">", value, kind(variable.hi)), kind(variable.hi), value)
        return builder.select(builder.icmp_signed("<", value, kind(variable.lo)), kind(variable.lo), value)

    # Values

    def value(self, node: Node) -> Any:
        """Return the LLVM value of a node that is in scope, or for a call or a fold a list of them."""
        if isinstance(node, ast.Constant):
            return constant(node.dtype, node.value)
        known, key = self.flow.known, (node, self.lane in node.free)
        if key not in known:  # It was computed as a vector, whose lanes now run one by one.
            assert self.vector is not None
            vectors, take = known[node, True], partial(self.builder.extract_element, idx=self.position(self.vector))
            known[key] = list(map(take, vectors)) if isinstance(vectors, list) else take(vectors)
        return known[key]

    def values(self, nodes: Iterable[Node], as_vectors: bool = False) -> list[ir.Value]:
        return [self.wide(self.value(node)) if as_vectors else self.value(node) for node in nodes]

    def let(self, let: Let) -> Task[None]:
        node, is_vector = let.node, self.lane in let.node.free
        if (node, is_vector) in self.flow.known:  # It was prefetched.
            return
        if isinstance(node, ast.IfElse):
            value = yield self._choose(let, node, is_vector)
        elif isinstance(node, ast.Fold):
            value = yield self._fold(let, node, is_vector)
        else:
            value = self._compute(node, is_vector)
        self.flow.known[node, is_vector] = value

    def lets(self, lets: Iterable[Let]) -> Task[None]:
        for let in lets:
            yield from self.let(let)

    def mark(self, instruction: str = "") -> None:
        if self.sites:
            self.sites.mark(self.builder, self.memory.step, instruction)

    def _compute(self, node: Node, is_vector: bool) -> Any:
        match node:
            case ast.Apply(instruction, operands):
                self.mark(instruction.name)
                return self.elemental.apply(instruction, self.values(operands, is_vector))
            case ast.Load(cell):
                self.mark(cell.buffer.name)
                return self._load(cell, is_vector)
            case ast.Call(computation, operands):
                self.mark()
                return self.elemental.call(computation, self.values(operands, is_vector))
            case ast.Extract(results, part):
                return self.value(results)[part]
            case ast.Iota():
                self.mark()
                return self._count(node, is_vector)
            case ast.Lookup():
                self.mark(node.constant.name)
                return self._lookup(node, is_vector)
        assert isinstance(node, ast.Clamp | ast.Assume)
        return self.value(node.uses[0])

    def _load(self, cell: ast.Cell, is_vector: bool) -> ir.Value:
        if self.lane is None or not is_vector:
            return self.memory.load(cell, self.offset(cell.offset))
        pieces = [
            (run, self.memory.load(cell, self.offset(run.offset, run.lanes[0][0]), run.width))
            for run in runs(self.body, cell, self.lane)
        ]
        return self.memory.assemble(self.lane.extent, pieces)

    def _each_lane(self, formula: Expr, is_vector: bool) -> list[ir.Value]:
        if self.lane is None or not is_vector:
            return [self.index(formula)]
        return [self.index(add(*parts), lane) for lane, parts in enumerate(by_lane(formula, self.lane))]

    def _joined(self, lanes: Sequence[ir.Value]) -> ir.Value:
        pieces = [(VectorAccess(0, ((lane,),)), value) for lane, value in enumerate(lanes)]
        return lanes[0] if len(lanes) == 1 else self.memory.assemble(len(lanes), pieces)

    def _count(self, node: ast.Iota, is_vector: bool) -> ir.Value:
        lanes = self._each_lane(node.index, is_vector)
        dtype = S64 if any(lane.type == I64 for lane in lanes) else S32
        counts = self._joined([self.indices.resize(lane, storage_type(dtype)) for lane in lanes])
        return self.elemental.convert(counts, dtype, node.dtype)

    def _lookup(self, node: ast.Lookup, is_vector: bool) -> ir.Value:
        lanes = self._each_lane(node.position, is_vector)
        pointers = (self.target.table_address(node.constant, lane, self.memory.step) for lane in lanes)
        return self._joined(list(map(self.builder.load, pointers)))

    def _slots(self, dtypes: Iterable[DType], is_vector: bool) -> list[ir.Value]:
        kinds = map(storage_type, dtypes)
        return [self.flow.variable(ir.VectorType(k, self.lane.extent) if is_vector and self.lane else k) for k in kinds]

    def _fill(self, slots: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        for slot, value in zip(slots, values, strict=True):
            self.builder.store(value, slot)

    def _one_by_one(self, let: Let, slots: Sequence[ir.Value]) -> Task[None]:
        """Fill vectors with a node's results lane by lane, for where the lanes take different branches."""
        lane, builder = self.lane, self.builder
        assert lane is not None
        with self.lanes(None), self.loop(lane, lane.extent):
            yield self.let(let)
            results, position = self.value(let.node), self.position(lane)
            for slot, value in zip(slots, results if isinstance(results, list) else [results], strict=True):
                builder.store(builder.insert_element(builder.load(slot), value, position), slot)

    def _choose(self, let: Let, node: ast.IfElse, is_vector: bool) -> Task[ir.Value]:
        slots = self._slots([node.dtype], is_vector)

        def take(side: int) -> Task[None]:
            yield from self.lets(let.branches[side])
            self._fill(slots, self.values(node.branches[side], is_vector))

        self.mark()
        if self.lane is None or not self.differs(guard.expr for guard in node.guards):
            yield from self.branch(node.guards, take(0), take(1))
        else:
            whole, some = (test(self.body, node.guards, self.lane) for test in (in_all_lanes, in_some_lane))
            yield from self.branch(whole, take(0), self.branch(some, self._one_by_one(let, slots), take(1)))
        return self.builder.load(slots[0])

    def branch(self, guards: Guards | None, then: Task[None], otherwise: Task[None]) -> Task[None]:
        """Run one task where the guards hold and the other elsewhere. None never holds."""
        condition = None if guards is None else self.holds(guards)
        if condition is None:
            yield otherwise if guards is None else then
            return
        for arm, task in zip(self.flow.either(condition), (then, otherwise), strict=True):
            with arm:
                yield task

    def _fold(self, let: Let, node: ast.Fold, is_vector: bool) -> Task[list[ir.Value]]:
        """A fold that does not depend on the loops around it runs the first time that it is needed in them."""
        builder = self.builder
        slots = self._slots((parameter.dtype for parameter in node.reducer.parameters[: len(node.inits)]), is_vector)
        invariant = takewhile(lambda loop: loop[0] in let.hoisted, reversed(self.loops))
        entries = [block for _, block in invariant if block is not None]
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
                yield from self._one_by_one(let, slots)
            else:
                self._fill(slots, self.values(node.inits, is_vector))
                yield from self._fold_loops(let, node, node.variables, slots, is_vector)
        return [builder.load(slot) for slot in slots]

    def _fold_loops(
        self, let: Let, node: ast.Fold, loops: Sequence[Var], slots: Sequence[ir.Value], is_vector: bool
    ) -> Task[None]:
        if loops:
            with self.loop(loops[0], node.unroll if len(loops) == 1 else 1):
                yield from self._fold_loops(let, node, loops[1:], slots, is_vector)
            return
        with self.flow.when(self.holds(node.guards)):
            yield from self.lets(let.branches[0])
            values = self.values(node.values, is_vector)
            self.mark(node.instruction.name)
            self._fill(slots, self.elemental.call(node.reducer, [*map(self.builder.load, slots), *values]))
