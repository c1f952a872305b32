"""The one lowering: a kernel's statements as LLVM IR, for any target."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from llvmlite import ir

from xlaviz.codegen import log
from xlaviz.codegen.indices import Addends
from xlaviz.codegen.ir_types import I32, I64
from xlaviz.codegen.nodes import Nodes
from xlaviz.codegen.sites import Sites
from xlaviz.codegen.targets.base import Target
from xlaviz.hlo.shape import S64
from xlaviz.indexing.expr import Guards, Var, add
from xlaviz.indexing.index import Index
from xlaviz.indexing.simplify import simplify
from xlaviz.ir.body import (
    For,
    If,
    Let,
    Load,
    Print,
    Statement,
    Store,
    SyncThreads,
    Vector,
    WarpShuffle,
    dependencies,
    first_step,
    free_variables,
    is_collective,
)
from xlaviz.ir.loops import limits
from xlaviz.ir.trampoline import Task, finish
from xlaviz.ir.vectors import in_all_lanes, in_some_lane, runs


def lower(target: Target, sites: Sites | None = None, kind: type[Lowering] | None = None) -> ir.Module:
    """Write the target's kernel into its module. `kind` is a subclass of the lowering that adds instrumentation."""
    body = target.body
    lowering = (kind or Lowering)(body, target, sites)
    lowering.mark()
    with target.blocks():
        lowering.together(body.start + body.statements, ())
    target.flow.builder.ret_void()
    return target.module


class Lowering(Nodes):
    """Barriers and shuffles divide a kernel into regions, each of which a thread runs without waiting for others."""

    @contextmanager
    def barrier_free_region(self, guards: Guards) -> Iterator[None]:
        outer, self.loops = self.loops, ()
        with self.flow.scope(), self.target.threads(), self.flow.when(self.holds(guards)):
            yield
        self.loops = outer

    def together(self, statements: Iterable[Statement], guards: Guards) -> None:
        """Emit statements that a whole block reaches, to take effect in the threads where the guards hold."""
        for waits, group in groupby(statements, is_collective):
            if waits:
                for statement in group:
                    self.collective(statement, guards)
            else:
                with self.barrier_free_region(guards):
                    finish(self.statements(list(group)))

    def collective(self, statement: Statement, guards: Guards) -> None:
        match statement:
            case For(variable, body, unroll):
                with self.loop(variable, unroll):
                    self.together(body, guards)
            case If(more, body):
                thread = self.body.launch.variables[0]
                own = tuple(guard for guard in more if thread in free_variables([guard.expr], self.body.runtime))
                with self.flow.when(self.indices.holds(guard for guard in more if guard not in own)):
                    self.together(body, guards + own)
            case SyncThreads(step):
                self.begin(step)
                with self.barrier_free_region(guards):
                    self.target.barrier(step)
            case WarpShuffle():
                self.exchange(statement, guards)

    def exchange(self, statement: WarpShuffle, guards: Guards) -> None:
        step, cells, lane, reducer = statement
        self.begin(step)

        def own() -> tuple[Addends, list[ir.Value]]:
            offset = self.indices.addends(cells[0].offset)
            return offset, [self.memory.load(cell, offset) for cell in cells]

        if self.target.takes_turns:
            with self.barrier_free_region(guards):
                self.target.offer(step, own()[1])
        with self.barrier_free_region(guards):
            offset, values = own()
            fetched = self.target.shuffle(step, values, lane, self.indices.value(lane, I32))
            self.memory.update(cells, offset, fetched, reducer)

    def begin(self, step: int) -> None:
        self.memory.step = step
        self.mark()

    def statements(self, statements: Iterable[Statement]) -> Task[None]:
        for statement in statements:
            yield from self.statement(statement)

    def statement(self, statement: Statement) -> Task[None]:
        if isinstance(statement, If | For):
            self.begin(first_step(statement))
        match statement:
            case Let():
                self.memory.step = statement.step
                yield from self.let(statement)
            case Store():
                self.store(statement)
            case Print(step, number, _, nodes, dtypes):
                self.begin(step)
                launch = self.body.launch
                header = [self.indices.value(simplify(i.expr), I64) for i in (launch.number, launch.thread)]
                typed = [
                    *((word, S64) for word in (*header, I64(number))),
                    *zip(self.values(nodes), dtypes, strict=True),
                ]
                log.append(self.target, self.elemental, typed)
            case For():
                yield from self.serial(statement)
            case Vector(lane, body):
                with self.lanes(lane):
                    yield self.statements(body)
            case If(guards, body) if self.lane is not None and self.differs(guard.expr for guard in guards):
                whole = in_all_lanes(self.body, guards, self.lane)
                yield from self.branch(whole, self.statements(body), self.ragged(statement))
            case If(guards, body):
                with self.flow.when(self.holds(guards)):
                    yield self.statements(body)

    def serial(self, statement: For) -> Task[None]:
        """A loop that is not written out whole runs only over the iterations at which its guards hold."""
        variable, body, unroll, prefetched = statement
        if unroll < variable.extent and not self.body.runtime and (part := limits(variable, body)):
            with self.flow.when(self.holds((Index(part.first) <= part.last,))), self.loop(variable, unroll, part[:2]):
                yield self.statements(part.body)
            return
        fetched: dict[Hashable, ir.Value] = {}
        if prefetched:
            with self.loop(variable, unroll):
                yield from self.prefetch(variable, body, prefetched, fetched)
        with self.loop(variable, unroll):
            self.flow.known.update({key: self.builder.load(self.slot(variable, row)) for key, row in fetched.items()})
            yield self.statements(body)

    def prefetch(
        self, variable: Var, body: Sequence[Statement], loads: Sequence[Load], fetched: dict[Hashable, ir.Value]
    ) -> Task[None]:
        """Make one iteration's loads, where all its lanes run. Keep each, and each guard's outcome, in an array."""
        match body:
            case [Vector(lane, inner)]:
                with self.lanes(lane):
                    yield from self.prefetch(variable, inner, loads, fetched)
            case [If(guards, inner)]:
                whole = guards if self.lane is None else in_all_lanes(self.body, guards, self.lane)
                if whole is not None:
                    if (condition := self.holds(whole)) is not None:
                        fetched[whole] = self.keep(variable, condition)
                    with self.flow.when(condition):
                        yield from self.prefetch(variable, inner, loads, fetched)
            case _:
                needed = dependencies(loads)
                yield from self.statements(let for let in body if isinstance(let, Let) and let.node in needed)
                for load in loads:
                    fetched[load, self.lane in load.free] = self.keep(variable, self.value(load))

    def keep(self, variable: Var, value: ir.Value) -> ir.Value:
        row = self.flow.variable(ir.ArrayType(value.type, variable.extent), "fetched")
        self.builder.store(value, self.slot(variable, row))
        return row

    def slot(self, variable: Var, row: ir.Value) -> ir.Value:
        return self.builder.gep(row, [I32(0), self.indices.value(add(variable, -variable.lo))])

    def ragged(self, statement: If) -> Task[None]:
        """Run a vector's lanes one by one, where a guard lets only some of them through."""
        lane = self.lane
        assert lane is not None
        some = in_some_lane(self.body, statement.guards, lane)
        if some is not None:
            in_registers = any(b.space == "local" and b.shape.size > 1 for b in self.body.buffers)
            any_runs = self.holds(some)
            with self.flow.when(any_runs), self.lanes(None), self.loop(lane, lane.extent if in_registers else 1):
                yield self.statement(statement)

    def store(self, statement: Store) -> None:
        step, cells, nodes, reducer, atomic, _ = statement
        self.begin(step)
        values = self.values(nodes, as_vectors=self.lane is not None)
        if self.lane is not None:
            for run in runs(self.body, cells[0], self.lane):
                self.memory.update_run(cells, self.offset(run.offset, run.lanes[0][0]), run, values, reducer)
        elif atomic and reducer:
            self.memory.update_atomically(cells[0], self.offset(cells[0].offset), values[0], reducer)
        else:
            self.memory.update(cells, self.offset(cells[0].offset), values, reducer)
