"""The one lowering: a schedule's statements as LLVM IR, for any target."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from llvmlite import ir

from xlaviz.codegen import log
from xlaviz.codegen.ir_types import I32
from xlaviz.codegen.nodes import Nodes
from xlaviz.codegen.sites import Sites
from xlaviz.codegen.targets.base import Target
from xlaviz.indexing.expr import Guards, Var, add
from xlaviz.indexing.index import Index
from xlaviz.schedule.body import (
    Exchange,
    For,
    If,
    Load,
    Print,
    Statement,
    Store,
    Sync,
    Vector,
    first_step,
    free_variables,
    is_collective,
)
from xlaviz.schedule.expand import expand
from xlaviz.schedule.loops import early_loads, limits
from xlaviz.schedule.trampoline import Task, finish
from xlaviz.schedule.vectors import in_all_lanes, in_some_lane, runs


def lower(target: Target, sites: Sites | None = None) -> ir.Module:
    """Write the target's schedule into its module."""
    body = expand(target.schedule)
    lowering = _Lowering(body, target, sites)
    lowering.mark()
    with target.blocks():
        lowering.together(body.start + body.statements, ())
    target.flow.builder.ret_void()
    return target.module


class _Lowering(Nodes):
    """A kernel is cut, at its barriers and shuffles, into stretches that each thread runs on its own."""

    @contextmanager
    def stretch(self, guards: Guards) -> Iterator[None]:
        outer, self.loops = self.loops, ()
        with self.flow.scope(), self.target.threads(), self.flow.when(finish(self.holds(guards))):
            yield
        self.loops = outer

    def together(self, statements: Iterable[Statement], guards: Guards) -> None:
        """Emit statements that a whole block reaches, to take effect in the threads where the guards hold."""
        for waits, group in groupby(statements, is_collective):
            if waits:
                for statement in group:
                    self.collective(statement, guards)
            else:
                with self.stretch(guards):
                    finish(self.statements(list(group)))

    def collective(self, statement: Statement, guards: Guards) -> None:
        match statement:
            case For(variable, body, unroll):
                with self.loop(variable, unroll):
                    self.together(body, guards)
            case If(more, body):
                thread = self.target.schedule.launch.variables[0]
                own = tuple(guard for guard in more if thread in free_variables([guard.expr], self.body.runtime))
                with self.flow.when(self.indices.holds(guard for guard in more if guard not in own)):
                    self.together(body, guards + own)
            case Sync(step):
                self.begin(step)
                with self.stretch(guards):
                    self.target.barrier(step)
            case Exchange():
                self.exchange(statement, guards)

    def exchange(self, statement: Exchange, guards: Guards) -> None:
        step, cells, lane, reducer = statement
        self.begin(step)

        def own() -> tuple[ir.Value, list[ir.Value]]:
            offset = self.indices.value(cells[0].offset)
            return offset, [self.memory.load(cell, offset) for cell in cells]

        if self.target.takes_turns:
            with self.stretch(guards):
                self.target.offer(step, own()[1])
        with self.stretch(guards):
            offset, values = own()
            fetched = self.target.shuffle(step, values, lane, self.indices.value(lane, I32))
            self.memory.update(cells, offset, fetched, reducer)

    def begin(self, step: int) -> None:
        self.memory.step = step
        self.mark()

    def statements(self, statements: Sequence[Statement]) -> Task[None]:
        """Neighbouring stores read all their inputs before any of them writes, as an update in place needs."""
        for is_store, neighbours in groupby(statements, lambda statement: isinstance(statement, Store)):
            group = list(neighbours)
            for store in group if is_store else ():
                assert isinstance(store, Store)
                self.begin(store.step)
                yield from self.values((node for node in store.values if not node.volatile), as_vectors=False)
            for statement in group:
                yield self.statement(statement)

    def statement(self, statement: Statement) -> Task[None]:
        if isinstance(statement, If | For):
            self.begin(first_step(statement))
        match statement:
            case Store():
                yield from self.store(statement)
            case Print(step, numbers):
                self.begin(step)
                values = yield from self.values((node for node, _ in numbers), as_vectors=False)
                log.append(
                    self.target, self.elemental, [(v, dtype) for v, (_, dtype) in zip(values, numbers, strict=True)]
                )
            case For():
                yield from self.serial(statement)
            case Vector(lane, body):
                with self.lanes(lane):
                    yield self.statements(body)
            case If(guards, body) if self.lane is not None and self.differs(guard.expr for guard in guards):
                whole = in_all_lanes(self.body, guards, self.lane)
                yield from self.branch(whole, self.statements(body), self.ragged(statement))
            case If(guards, body):
                with self.flow.when((yield from self.holds(guards))):
                    yield self.statements(body)

    def serial(self, statement: For) -> Task[None]:
        """A long loop runs only where its guards hold. An unrolled one first loads for all its iterations."""
        variable, body, unroll = statement
        is_long = unroll < variable.extent
        if is_long and not self.body.runtime and (part := limits(variable, body)):
            runs = yield from self.holds((Index(part.first) <= part.last,))
            with self.flow.when(runs), self.loop(variable, unroll, part[:2]):
                yield self.statements(part.body)
            return
        fetched: dict[Hashable, ir.Value] = {}
        is_in_order = not self.target.schedule.device.traits.executes_out_of_order
        if not is_long and is_in_order and (loads := early_loads(variable, body)):
            with self.loop(variable, unroll):
                yield from self.fetch(variable, body, loads, fetched)
        with self.loop(variable, unroll):
            self.flow.known.update({key: self.builder.load(self.slot(variable, row)) for key, row in fetched.items()})
            yield self.statements(body)

    def fetch(
        self, variable: Var, body: Sequence[Statement], loads: Sequence[Load], fetched: dict[Hashable, ir.Value]
    ) -> Task[None]:
        """Make one iteration's loads, where all its lanes run, and keep each, and each guard's verdict, in an array."""
        match body:
            case [Vector(lane, inner)]:
                with self.lanes(lane):
                    yield from self.fetch(variable, inner, loads, fetched)
            case [If(guards, inner)]:
                whole = guards if self.lane is None else in_all_lanes(self.body, guards, self.lane)
                if whole is not None:
                    if (condition := (yield from self.holds(whole))) is not None:
                        fetched[whole] = self.keep(variable, condition)
                    with self.flow.when(condition):
                        yield from self.fetch(variable, inner, loads, fetched)
            case [Store(step), *_]:
                self.begin(step)
                for load, value in zip(loads, (yield from self.values(loads, as_vectors=False)), strict=True):
                    fetched[load, self.lane in load.free] = self.keep(variable, value)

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
            in_registers = any(b.space == "local" and b.shape.size > 1 for b in self.body.schedule.buffers)
            any_runs = yield from self.holds(some)
            with self.flow.when(any_runs), self.lanes(None), self.loop(lane, lane.extent if in_registers else 1):
                yield self.statement(statement)

    def store(self, statement: Store) -> Task[None]:
        step, cells, nodes, reducer, atomic = statement
        self.begin(step)
        is_vector = self.lane is not None
        values = yield from self.values(nodes, is_vector)
        self.mark()
        if self.lane is not None:
            for run in runs(self.body, cells[0], self.lane):
                offset = yield from self.index(run.offset, run.lanes[0][0])
                self.memory.update_run(cells, offset, run, values, reducer)
        elif atomic and reducer:
            self.memory.update_atomically(cells[0], (yield from self.index(cells[0].offset)), values[0], reducer)
        else:
            self.memory.update(cells, (yield from self.index(cells[0].offset)), values, reducer)
