"""A hand-written kernel as the program of one thread, with real branches around its barriers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from typing import ClassVar

from llvmlite import ir

from xlaviz.codegen.elemental import storage_type
from xlaviz.codegen.elemental.number import Number, where
from xlaviz.codegen.ir_types import I8, I64, bit_width
from xlaviz.codegen.lower import Lowering
from xlaviz.codegen.memory import NATIVE_ATOMICS
from xlaviz.codegen.sites import Sites
from xlaviz.codegen.targets.base import AddressUse, Target
from xlaviz.hlo.shape import F32, F64
from xlaviz.indexing.expr import ZERO, Expr, Guards, substitute, substitute_guards
from xlaviz.indexing.index import Index
from xlaviz.ir import body as ast
from xlaviz.ir.accesses import placed
from xlaviz.ir.collectives import CollectiveOperation
from xlaviz.ir.graph import scalar_op
from xlaviz.ir.loops import limits
from xlaviz.ir.sites import cell_of, details, in_bounds, sites_of, transfer_of
from xlaviz.ir.trampoline import Task, finish
from xlaviz.ir.unrolling import nest_iterations

LONG_LOOP = 4096
"""A nest of more iterations than this lets other threads, and Python, have a turn."""


class ThreadTarget(Target):
    """What more the lowering asks of a target that runs hand-written kernels. A site is one of `sites_of`."""

    checks_bounds: ClassVar[bool] = False
    has_transfers: ClassVar[bool] = False

    def stop(self, site: int, details: Sequence[ir.Value]) -> None:
        """Leave a record of a fault unless there is one, and end the thread. Only if the target `checks_bounds`."""
        raise NotImplementedError

    def watch(self, site: int, cell: ast.Cell, offset: ir.Value, width: int, stored: ir.Value | None) -> None:
        """Note an access that is about to be made, with its value if it is a store of one element."""

    def declare(self, buffer: ast.Buffer) -> None:
        """Note that the thread's local array is unwritten again."""

    def record(self, site: int, offset: ir.Value, value: ir.Value | None, iterations: Sequence[ir.Value]) -> None:
        """Note the value that a site has moved, with the iteration of each loop around it."""

    def repeat(self, work: int, site: int | None) -> None:
        """Note that a long loop goes round again. Only a `While` has a site."""

    def sync_threads(self, site: int) -> None:
        self.barrier(site)

    @abstractmethod
    def fence(self) -> None: ...

    def collective(self, site: int, operation: CollectiveOperation, operands: Sequence[ir.Value]) -> ir.Value:
        raise NotImplementedError

    def exchange(self, site: int, operation: CollectiveOperation, operands: Sequence[ir.Value]) -> list[ir.Value]:
        """Return this lane's elements of what mma or ldmatrix gives."""
        raise NotImplementedError

    def transfer(self, vector: ast.Vector, addresses: Sequence[ir.Value], reads: ir.Value | None) -> None:
        """Make the accesses of ldmatrix or cp.async. Only if the target `has_transfers`, and else its body is run."""
        raise NotImplementedError

    def commit_copies(self) -> None:
        raise NotImplementedError

    def wait_for_copies(self, pending: int) -> None:
        raise NotImplementedError


def lower_thread(target: ThreadTarget, sites: Sites | None = None) -> ir.Module:
    """Write the target's kernel into its module."""
    lowering = _ThreadLowering(target, sites)
    lowering.mark()
    with target.blocks():
        finish(lowering.statements(target.body.statements))
    target.flow.builder.ret_void()
    return target.module


class _ThreadLowering(Lowering):
    target: ThreadTarget

    def __init__(self, target: ThreadTarget, sites: Sites | None) -> None:
        super().__init__(target.body, target, sites)
        self._numbers = {id(statement): n for n, statement in enumerate(sites_of(self.body))}
        self._iterations: tuple[ir.Value, ...] = ()
        read = {cell.buffer for site in sites_of(self.body) if isinstance(site, ast.Let) and (cell := cell_of(site))}
        self._only_recorded = {_scalar(b) for b in self.body.buffers_in("local") if not b.shape.rank and b not in read}
        """The scalars that are stored only so that a recorded run shows a variable or a line."""

    def statement(self, statement: ast.Statement) -> Task[None]:
        site, cell = self._numbers.get(id(statement), -1), cell_of(statement)
        if not isinstance(statement, ast.If | ast.For | ast.Vector):
            self.begin(statement.step)
        if isinstance(statement, ast.Store) and cell in self._only_recorded:
            self._record(site, statement, cell)
            return
        if cell is not None and self.target.checks_bounds:
            self._check_access(site, statement, cell)
        match statement:
            case ast.Let(_, ast.Argument(parameter) as node):
                bits = self.builder.trunc(self.flow.known[parameter], ir.IntType(parameter.dtype.bits))
                self.flow.known[node, False] = self.builder.bitcast(bits, storage_type(parameter.dtype))
            case ast.Let(_, ast.Clamp(variable) as node):
                self.flow.known[variable] = self._clamp(node, self.value(node.operand))
            case ast.Let(_, ast.Atomic() as node):
                self.flow.known[node, False] = self._atomic(node)
            case ast.Let(_, ast.Collective(operation, _, operands) as node):
                run = self.target.exchange if operation.fragments else self.target.collective
                self.flow.known[node, False] = run(site, operation, self.values(operands))
            case ast.Vector(instruction=CollectiveOperation()) if self.target.has_transfers:
                self._transfer(statement)
            case ast.AsyncCommit():
                self.target.commit_copies()
            case ast.AsyncWait(_, pending):
                self.target.wait_for_copies(pending)
            case ast.SyncThreads():
                self.target.sync_threads(site)
            case ast.Fence():
                self.target.fence()
            case ast.Declare(_, buffer):
                if not buffer.shape.rank:  # To LLVM, a branch on an unset scalar would be undefined behaviour.
                    self.memory.store(_scalar(buffer), [I64(0)], ir.Constant(storage_type(buffer.shape.dtype), None))
                self.target.declare(buffer)
            case ast.Assert(_, guards):
                self._require(guards, site, statement)
            case ast.While():
                yield from self._while(site, statement)
            case _:
                yield from super().statement(statement)
        if site >= 0 and isinstance(statement, ast.Let | ast.Store | ast.SyncThreads):
            self._record(site, statement, cell)

    def serial(self, statement: ast.For) -> Task[None]:
        variable, body, unroll, _ = statement
        part = limits(variable, body) if unroll < variable.extent else None
        entered = self.flow.when(self.holds((Index(part.first) <= part.last,))) if part else nullcontext()
        work = nest_iterations(body)
        with entered, self.loop(variable, unroll, part[:2] if part else ()):
            self._iterations += (self.flow.known[variable],)
            yield self.statements(part.body if part else body)
            self._iterations = self._iterations[:-1]
            if work * variable.extent > LONG_LOOP:
                self.target.repeat(min(work, LONG_LOOP), None)

    def _while(self, site: int, statement: ast.While) -> Task[None]:
        builder, before = self.builder, self.builder.block
        top, again, after = map(self.flow.block, ("while", "again", "done.while"))
        builder.branch(top)
        builder.position_at_end(top)
        iteration = builder.phi(I64, "iteration")
        iteration.add_incoming(I64(0), before)
        self._iterations += (iteration,)
        with self.flow.scope():
            yield self.statements(statement.body)
            builder.cbranch(
                builder.icmp_unsigned("!=", self.memory.load(statement.again, [I64(0)]), I8(0)), again, after
            )
        self._iterations = self._iterations[:-1]
        builder.position_at_end(again)
        self.target.repeat(min(nest_iterations(statement.body), LONG_LOOP), site)
        iteration.add_incoming(builder.add(iteration, I64(1)), builder.block)
        builder.branch(top)
        builder.position_at_end(after)

    def _transfer(self, vector: ast.Vector) -> None:
        self.begin(ast.first_step(vector))
        for place, statement in placed(vector.body) if self.target.checks_bounds else ():
            if cell := cell_of(statement):
                with self.lanes(vector.lane), self.flow.when(self.holds(place.guards)):
                    self._check_access(self._numbers[id(statement)], statement, cell)
        source, guards, destination = transfer_of(vector)
        use = AddressUse(self.memory.step, vector.lane.extent, "read")
        addresses = [self.target.address(cell, self.index(cell.offset), use) for cell in (destination, source) if cell]
        self.target.transfer(vector, addresses, self.holds(guards))

    def _first_lane(self, formula: Expr) -> ir.Value:
        return self.indices.value(formula if self.lane is None else substitute(formula, {self.lane: 0}), I64)

    def _check_access(self, site: int, statement: ast.Statement, cell: ast.Cell) -> None:
        guards, lane = in_bounds(cell), self.lane
        if lane is not None:
            guards = tuple(
                dict.fromkeys(substitute_guards(guards, {lane: 0}) + substitute_guards(guards, {lane: lane.hi}))
            )
        self._require(guards, site, statement)
        stored = self.value(statement.values[0]) if isinstance(statement, ast.Store) and lane is None else None
        self.target.watch(site, cell, self._first_lane(cell.offset), 1 if lane is None else lane.extent, stored)

    def _require(self, guards: Guards, site: int, statement: ast.Statement) -> None:
        if not self.target.checks_bounds or (holds := self.indices.holds(guards)) is None:
            return
        failed, passed = self.flow.block("fault"), self.flow.block("checked")
        self.builder.cbranch(holds, passed, failed)
        self.builder.position_at_end(failed)
        with self.flow.scope():
            self.target.stop(site, [self._first_lane(formula) for formula in details(statement)])
        self.builder.position_at_end(passed)

    def _record(self, site: int, statement: ast.Let | ast.Store | ast.SyncThreads, cell: ast.Cell | None) -> None:
        value = None
        if not isinstance(statement, ast.SyncThreads):
            value = self.value(statement.node if isinstance(statement, ast.Let) else statement.values[0])
        if self.target.checks_bounds:
            value = value[0] if isinstance(value, list) else value
            self.target.record(site, self._first_lane(cell.offset) if cell else I64(0), value, self._iterations)

    def _atomic(self, node: ast.Atomic) -> ir.Value:
        builder, cell, operation, operands = self.builder, node.cell, node.operation, self.values(node.operands)
        dtype, kind = cell.dtype, operands[0].type
        pointer = self.target.address(cell, self.index(cell.offset), AddressUse(self.memory.step, 1, "atomic_update"))
        if self.target.takes_turns:
            builder.store(self._updated(node, old := builder.load(pointer, align=1)), pointer, align=1)
            return old
        if operation == "add" and dtype in (F32, F64):
            return self.target.atomic("fadd", pointer, operands[0])
        if operation in NATIVE_ATOMICS and dtype.is_integer and dtype.bits >= 32:
            sign = "u" if dtype.kind == "unsigned" and operation in ("maximum", "minimum") else ""
            return self.target.atomic(sign + NATIVE_ATOMICS[operation], pointer, operands[0])
        if operation not in ("exchange", "compare-exchange") or dtype.bits < 32:
            return self.memory.swap(pointer, kind, dtype.bits, lambda old: self._updated(node, old))
        word = ir.IntType(dtype.bits)
        pointer = builder.bitcast(pointer, word.as_pointer(pointer.type.addrspace))
        words = [builder.bitcast(operand, word) for operand in operands]
        if operation == "exchange":
            return builder.bitcast(self.target.atomic("xchg", pointer, *words), kind)
        outcome = builder.cmpxchg(pointer, *words, self.target.ordering, "monotonic")
        return builder.bitcast(builder.extract_value(outcome, 0), kind)

    def _updated(self, node: ast.Atomic, held: ir.Value) -> ir.Value:
        """Return what an atomic leaves in a cell."""
        dtype, values = node.cell.dtype, [held, *self.values(node.operands)]
        old, operand, *more = (Number(self.builder, self.target.math, value) for value in values)
        match node.operation:
            case "exchange":
                return operand.value
            case "compare-exchange":
                return where(old.bits().equals(operand.bits()), more[0], old).value
            case "increment":
                return where(old >= operand, 0, old + 1).value
            case "decrement":
                return where(old.equals(0) | (old > operand), operand, old - 1).value
            case "minimum" | "maximum" if dtype.kind == "float":
                return self.elemental.apply(scalar_op(f"f{node.operation[:3]}", dtype, dtype, dtype), values)
        return self.elemental.apply(scalar_op(node.operation, dtype, dtype, dtype), values)


def _scalar(buffer: ast.Buffer) -> ast.Cell:
    return ast.Cell(buffer, 0, buffer.shape.dtype, (), ZERO)


def as_word(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Return a scalar's bits in the low end of 64."""
    return builder.zext(builder.bitcast(value, ir.IntType(bit_width(value.type))), I64)
