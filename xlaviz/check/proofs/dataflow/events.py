"""The statements that touch memory which the kernels write, each with its place in time and the cells that it reads."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from xlaviz.check.proofs import words
from xlaviz.check.proofs.elements import common_offsets, instruction_of
from xlaviz.check.proofs.goals import Goal, OutputStore
from xlaviz.check.proofs.grid import Point
from xlaviz.check.proofs.limits import Undecided
from xlaviz.check.verdict import Actor
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Expr, Guards, Var
from xlaviz.indexing.simplify import simplify, simplify_constraints
from xlaviz.ir import body as ir
from xlaviz.ir.accesses import Place, placed
from xlaviz.ir.body import Body, Buffer, Cell, Element, Node, Statement
from xlaviz.ir.dependence import are_independent
from xlaviz.ir.graph import cells

TICKS = 2
"""Each statement reads at one tick and writes at the next."""


@dataclass(frozen=True, eq=False)
class LoopLevel:
    """One loop of a kernel."""

    kernel: int
    variable: Var
    is_fenced: bool
    """Whether each iteration begins or ends with a barrier."""


@dataclass(frozen=True, eq=False)
class Dependency:
    """A cell that a statement depends on, and the element that it has to hold. A copy passes on whatever it holds.

    A read inside a pad, a fold or a gather has variables and guards beyond those of its statement.
    """

    cell: Cell
    time: Expr
    """When the load is made, which may be well before the statement."""
    want: Element | None = None
    loops: tuple[Var, ...] = ()
    guards: Guards = ()
    unless: tuple[Guards, ...] = ()
    adds_init: bool = False
    """Whether it is a binding to a partial result."""
    producers: frozenset[int] = frozenset()
    """If the cell is handed on to a later kernel, as a piece of `want`: the steps that take in that reduce's inputs."""


@dataclass(frozen=True, eq=False)
class FlowEvent:
    """A store, a shuffle, a barrier, or a load that no store beside it uses.

    `dest` is None for an output whose contents are not followed.
    """

    kernel: int
    body: Body
    statement: ir.Leaf | ir.Let
    nests: tuple[LoopLevel, ...]
    time: Expr
    guards: Guards
    dest: Cell | None = None
    value: Element | None = None
    """What it computes, unless it copies a cell."""
    reads: tuple[Dependency, ...] = ()
    is_store: bool = False
    """Whether it writes an output, so that what it depends on has to be right."""

    @property
    def loops(self) -> tuple[Var, ...]:
        return tuple(nest.variable for nest in self.nests)

    @property
    def location(self) -> str:
        return self.body.locations[self.statement.step]

    @property
    def adds(self) -> bool:
        """Whether it combines what it gets with what `dest` holds."""
        return isinstance(self.statement, ir.Store | ir.WarpShuffle) and self.statement.reducer is not None

    @property
    def is_copy(self) -> bool:
        statement = self.statement
        return self.value is None and isinstance(statement, ir.Store) and statement.claim is not None

    @property
    def buffers(self) -> list[Buffer]:
        return [cell.buffer for cell in (self.dest, *(read.cell for read in self.reads)) if cell]

    def updates(self, read: Dependency) -> bool:
        """Whether a read stands for its atomic update."""
        return isinstance(self.statement, ir.Store) and read.cell is self.statement.cells[0]

    def actor(self, point: Point) -> Actor:
        return words.actor(self.body, self.statement.step, point, self.loops)


class _Definition(NamedTuple):
    """A `Let` in scope: its time, the loads in it and in its branches, and the earlier `Let`s that it uses."""

    time: Expr
    loads: list[tuple[Place, ir.Load | ir.Assume, Expr]]
    uses: dict[Node, _Definition]


def events(bodies: Sequence[Body], followed: Collection[Buffer], goals: Iterable[Goal]) -> tuple[list[FlowEvent], int]:
    """Return the events of a fusion's kernels in program order, and the number of ticks that they span."""
    stores = {id(store.statement): store for goal in goals for store in goal.stores}
    found, start = list[FlowEvent](), 0
    for kernel, body in enumerate(bodies):
        listing = _EventLister(kernel, body, followed, stores)
        found += listing.statements(body.statements, (), (), ex.wrap(start), {})
        start += _duration(body.statements)
    return [event for event in found if event.dest or event.reads or isinstance(event.statement, ir.SyncThreads)], start


def _duration(statements: Iterable[Statement]) -> int:
    """A `Let` takes no time of its own: it reads at the tick of the statement after it."""
    total = 0
    for statement in statements:
        if isinstance(statement, ir.If | ir.For | ir.Vector):
            total += _duration(statement.body) * (1 if isinstance(statement, ir.If) else statement[0].extent)
        elif not isinstance(statement, ir.Let):
            total += TICKS
    return total


def _is_fenced(statements: Sequence[Statement]) -> bool:
    while len(statements) == 1 and isinstance(statements[0], ir.If | ir.For):
        statements = statements[0].body
    return any(isinstance(statement, ir.SyncThreads) for statement in (*statements[:1], *statements[-1:]))


class _EventLister:
    def __init__(
        self, kernel: int, body: Body, followed: Collection[Buffer], stores: Mapping[int, OutputStore]
    ) -> None:
        self.kernel, self.body, self.followed, self.stores = kernel, body, followed, stores

    def statements(
        self,
        statements: Iterable[Statement],
        nests: tuple[LoopLevel, ...],
        guards: Guards,
        time: Expr,
        scope: dict[Node, _Definition],
    ) -> Iterator[FlowEvent]:
        simplified = simplify_constraints(
            tuple(g for g in guards if ex.variables(g.expr).isdisjoint(self.body.runtime))
        )
        if simplified is None:
            return
        unused: dict[int, tuple[ir.Let, _Definition]] = {}
        for statement in statements:
            match statement:
                case ir.Let():
                    definition = scope[statement.node] = _define(statement, time, scope)
                    if definition.loads:
                        unused[id(definition)] = statement, definition
                    continue
                case ir.If(more, inner):
                    yield from self.statements(inner, nests, guards + more, time, dict(scope))
                case ir.For(variable, inner) | ir.Vector(variable, inner):
                    if isinstance(statement, ir.Vector) and not are_independent(self.body, variable, inner):
                        raise Undecided(f"the lanes of the vector over {variable.name} may depend on each other")
                    nest, ticks = LoopLevel(self.kernel, variable, _is_fenced(inner)), _duration(inner)
                    begins = ex.combine([(time, 1), (variable, ticks)], -variable.lo * ticks)
                    yield from self.statements(inner, (*nests, nest), guards, begins, dict(scope))
                case ir.Store():
                    event = FlowEvent(self.kernel, self.body, statement, nests, simplify(time), simplified)
                    clamps = ir.clamps_of([statement.cells[0].offset, *(g.expr for g in guards)], self.body.runtime)
                    used = _used_by((*statement.values, *clamps), scope)
                    for definition in used:
                        unused.pop(id(definition), None)
                    yield self.store(event, statement, bool(clamps), used)
                case ir.WarpShuffle() | ir.SyncThreads():
                    dest = statement.cells[0] if isinstance(statement, ir.WarpShuffle) else None
                    yield FlowEvent(self.kernel, self.body, statement, nests, simplify(time), simplified, dest)
            if ir.is_collective(statement):
                scope = {}
            time = ex.add(time, _duration([statement]))
        # These loads are made all the same: for a print, or for a store that fewer threads reach.
        for let, definition in unused.values():
            event = FlowEvent(self.kernel, self.body, let, nests, simplify(definition.time), simplified)
            yield replace(event, reads=tuple(self.reads(event, [definition])))

    def store(self, event: FlowEvent, store: ir.Store, depends_on_data: bool, used: Sequence[_Definition]) -> FlowEvent:
        cell, output, claim = store.cells[0], self.stores.get(id(store)), store.claim
        reads, value = list(self.reads(event, used)), claim and claim.element
        is_followed = cell.buffer in self.followed
        if output and value is None:  # It copies a cell to an output.
            reads = reads * is_followed + [replace(read, want=output.want) for read in reads]
        formulas = [e for read in reads for e in (*read.cell.index, *(read.want.index if read.want else ()))]
        own = {variable for variable, _ in claim.starts} if claim else set(self.body.runtime)
        if (
            any(
                not own.isdisjoint(ex.variables(e))
                for e in (*formulas, *(value.index if value and is_followed else ()))
            )
            or (claim and any(start is None for _, start in claim.starts))
            or (is_followed and depends_on_data)
        ):
            raise Undecided(f"the data decide which cells {event.location} uses")
        if store.atomic:
            # Like reads, atomic updates race only with plain writes, and need the cell to have been written.
            return replace(
                event, value=value, reads=(*reads, *[Dependency(cell, event.time)] * is_followed), is_store=bool(output)
            )
        return replace(
            event, dest=cell if is_followed else None, value=value, reads=tuple(reads), is_store=bool(output)
        )

    def reads(self, event: FlowEvent, definitions: Sequence[_Definition]) -> Iterator[Dependency]:
        """Yield the loads of followed buffers in some definitions, and what is assumed of each."""
        loads = [load for definition in reversed(definitions) for load in definition.loads]
        assumed = {node.load for _, node, _ in loads if isinstance(node, ir.Assume)}
        found: dict[object, Dependency] = {}
        for place, node, time in loads:
            cell, want = (node.load.cell, node.element) if isinstance(node, ir.Assume) else (node.cell, None)
            if cell.buffer.space == "input":
                self.require_same_element(event, cell, want)
            elif node not in assumed:
                loops = place.loops + place.runtime_variables(self.body, (*cell.index, *(want.index if want else ())))
                first, adds_init = cells(cell.buffer, cell.index)[0], bool(want and cell.buffer.reduce)
                read = Dependency(first, simplify(time), want, loops, place.guards, place.unless, adds_init)
                found.setdefault((first, want, loops, place.guards, place.unless), read)
        yield from found.values()

    def require_same_element(self, event: FlowEvent, cell: Cell, want: Element | None) -> None:
        """A value that is bound to an input must plainly be the element that it is made from anyway."""
        if want and self.body.specification:
            offsets = common_offsets(Element(self.body.specification.parameters[cell.buffer.number], cell.index), want)
            if not offsets or offsets[0] != offsets[1]:
                raise Undecided(f"{event.location} binds %{instruction_of(want).name} to another element of an input")


def _define(let: ir.Let, time: Expr, scope: Mapping[Node, _Definition]) -> _Definition:
    definition = _Definition(time, [], {})
    for place, inner in placed([let]) if let.branches else [(Place(), let)]:
        assert isinstance(inner, ir.Let)
        node = inner.node
        definition.uses.update((used, scope[used]) for used in sum(node.branches, node.uses) if used in scope)
        if isinstance(node, ir.Assume):
            definition.loads.append((place, node, scope[node.load].time if node.load in scope else time))
        elif isinstance(node, ir.Load) and node.cell.buffer.space != "input":
            definition.loads.append((place, node, time))
    return definition


def _used_by(roots: Iterable[Node], scope: Mapping[Node, _Definition]) -> list[_Definition]:
    """Return the definitions of some nodes, followed by all those that they depend on."""
    reached = {id(scope[node]): scope[node] for node in roots if node in scope}
    found = list(reached.values())
    for definition in found:
        fresh = {id(used): used for used in definition.uses.values() if id(used) not in reached}
        reached |= fresh
        found += fresh.values()
    return found
