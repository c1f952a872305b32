"""What a fusion's kernels must store, and the statements that claim to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlaviz.analysis.fusion import results
from xlaviz.analysis.in_place import skip_bitcasts
from xlaviz.check.proofs import words
from xlaviz.check.proofs.elements import compute, origins
from xlaviz.check.proofs.grid import Point
from xlaviz.check.proofs.limits import Undecided
from xlaviz.check.verdict import Actor
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.reads import operand_reads
from xlaviz.hlo.shape import Shape
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Expr, Var
from xlaviz.indexing.index import as_expr
from xlaviz.indexing.simplify import simplify
from xlaviz.ir.accesses import Place, trace
from xlaviz.ir.body import Body, Buffer, Claim, Constant, Element, Store
from xlaviz.ir.graph import Graph
from xlaviz.schedule.emitting import bitcast
from xlaviz.schedule.values import Values


class OutputStore(NamedTuple):
    """A statement that writes to an output, what it claims to write, and the element that it has to put there."""

    body: Body
    place: Place
    statement: Store
    claim: Claim
    want: Element

    @property
    def location(self) -> str:
        return self.body.locations[self.place.step]

    @property
    def dest_index(self) -> tuple[Expr, ...]:
        return self.statement.cells[0].index

    @property
    def variables(self) -> tuple[Var, ...]:
        return (*words.in_order(self.body.launch), *self.place.loops)

    @property
    def starts(self) -> dict[Var, Element | None]:
        """Its own run-time variables, each with the element that it is clamped from."""
        return {variable: start for variable, start in self.claim.starts if isinstance(variable, Var)}

    @property
    def guards(self) -> tuple[Constraint, ...]:
        """The guards that do not depend on run-time variables."""
        return tuple(g for g in self.place.guards if ex.variables(g.expr).isdisjoint(self.body.runtime))

    def actor(self, point: Point) -> Actor:
        return words.actor(self.body, self.place.step, point, self.place.loops)


class Goal(NamedTuple):
    """Each element of `shape` must be stored once: those of an output, or the updates of `updater`."""

    output: Buffer
    shape: Shape
    stores: tuple[OutputStore, ...]
    updater: Instruction | None = None


def goals(bodies: Sequence[Body]) -> tuple[Goal, ...]:
    specification, in_place, found = bodies[0].specification, bool(bodies[0].aliases), list[Goal]()
    if specification is None or any(body.specification is not specification for body in bodies):
        raise Undecided("the kernels were written for different copies of their fusion")
    for output, (value, part) in zip(bodies[0].buffers_in("output"), results(specification), strict=True):
        stores, updater = list(_stores(bodies, output, value, part)), skip_bitcasts(value)
        if updater.opcode == "scatter":
            found += _scattered(output, updater, stores, in_place)
        elif atomic := next((store for store in stores if store.statement.atomic), None):
            raise Undecided(f"{atomic.location} updates {words.describe(output)} atomically, and is no scatter")
        elif in_place and not any(_is_whole(store, updater) for store in stores):
            updates = tuple(store._replace(want=_updated(store, output, updater)) for store in stores)
            found.append(Goal(output, updater.operands[1].shape, updates, updater))
        else:
            found.append(Goal(output, output.shape, tuple(stores)))
    return tuple(found)


def _stores(bodies: Sequence[Body], output: Buffer, value: Instruction, part: int) -> Iterator[OutputStore]:
    for body in bodies:
        for place, store in trace(body).actions:
            if isinstance(store, Store) and store.cells[0].buffer == output:
                if store.claim is None:
                    raise Undecided(f"{body.locations[place.step]} does not say which HLO value it stores")
                yield OutputStore(body, place, store, store.claim, Element(value, store.cells[0].index, part))


def starts(update_slice: Instruction) -> Iterator[tuple[Var, Element]]:
    """Yield a variable for each start of a dynamic-update-slice, and the element that it is clamped from."""
    read = operand_reads(update_slice)[1]
    for variable, source in zip(read.map.runtime, read.sources, strict=True):
        yield variable, Element(update_slice.operands[source.operand], source.index)


def _index_in(store: OutputStore, output: Buffer, shape: Shape) -> tuple[Expr, ...]:
    """Return the index of the destination in another shape of the same memory."""
    return tuple(simplify(as_expr(i)) for i in bitcast(store.dest_index, output.shape, shape))


def _scattered(output: Buffer, scatter: Instruction, stores: list[OutputStore], in_place: bool) -> Iterator[Goal]:
    array, _, updates = scatter.operands
    fills, scatters = [], []
    for store in stores:
        source = store.claim.element
        if not store.statement.atomic and not store.claim.starts:
            fills.append(store._replace(want=Element(array, _index_in(store, output, scatter.shape))))
        elif source and source.array is updates:
            scatters.append(store._replace(want=source))
        else:
            raise Undecided(f"{store.location} scatters something other than %{updates.name} itself")
    if fills or not in_place:
        yield Goal(output, scatter.shape, tuple(fills))
    yield Goal(output, updates.shape, tuple(scatters), scatter)


def _is_whole(store: OutputStore, update_slice: Instruction) -> bool:
    """Whether a store of a fusion that may run in place computes the result all the same, updated or not."""
    source = store.claim.element
    if source is None and not store.claim.starts:
        raise Undecided(f"{store.location} does not say whether it stores an update or the whole result")
    return source is not None and any(origin.array is update_slice for origin in origins(source))


def _updated(store: OutputStore, output: Buffer, update_slice: Instruction) -> Element:
    """Return the update that belongs where a statement stores when all starts that are not constants are 0."""
    values, index = Values(Graph()), []
    zeros: dict[Var, Expr | int] = dict.fromkeys(store.starts, 0)
    for variable in store.starts:
        if isinstance(node := store.body.runtime[variable].operand, Constant):
            zeros[variable] = values.graph.clamped(node, node.dtype, variable)
    for i, (variable, start) in zip(_index_in(store, output, update_slice.shape), starts(update_slice), strict=True):
        node = compute(values, start)
        first = values.graph.clamped(node, node.dtype, variable) if isinstance(node, Constant) else 0
        index.append(simplify(ex.subtract(ex.substitute(i, zeros), first)))
    return Element(update_slice.operands[1], tuple(index))
