"""What a fusion's kernels must store, and the steps that claim to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xlaviz.analysis.fusion import results
from xlaviz.analysis.in_place import behind_bitcasts, in_place_operands
from xlaviz.check.proofs import words
from xlaviz.check.proofs.grid import Point
from xlaviz.check.proofs.limits import Undecided
from xlaviz.check.proofs.meaning import as_value, compute, origins
from xlaviz.check.verdict import Actor
from xlaviz.hlo import ops
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import Shape
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Expr, Var
from xlaviz.indexing.index import as_expr
from xlaviz.indexing.simplify import simplify
from xlaviz.schedule.body import Constant
from xlaviz.schedule.emitting import bitcast
from xlaviz.schedule.steps import Accumulate, Buffer, Element, Move, Placed, Schedule, outputs
from xlaviz.schedule.values import Graph, Values


class Store(NamedTuple):
    """A step that writes to an output, and the element that it has to put there."""

    schedule: Schedule
    placed: Placed
    step: Move | Accumulate
    want: Element

    @property
    def variables(self) -> tuple[Var, ...]:
        return (*words.in_order(self.schedule.launch), *self.placed.loops)

    @property
    def guards(self) -> tuple[Constraint, ...]:
        """The guards that no run-time variable has a say in."""
        early = (g for g in self.placed.guards if ex.variables(g.expr).isdisjoint(self.step.runtime))
        return tuple(g._replace(expr=simplify(g.expr)) for g in early)

    def actor(self, point: Point) -> Actor:
        return words.actor(self.schedule.launch, self.placed.number, point, self.placed.loops)


class Goal(NamedTuple):
    """Each element of `shape` must be stored once: those of an output, or the updates of `updater`."""

    output: Buffer
    shape: Shape
    stores: tuple[Store, ...]
    updater: Instruction | None = None


def goals(schedules: Sequence[Schedule]) -> tuple[Goal, ...]:
    computation = schedules[0].computation
    if any(schedule.computation is not computation for schedule in schedules):
        raise Undecided("the kernels were written for different copies of their fusion")
    in_place, found = in_place_operands(computation), list[Goal]()
    for output, (value, part) in zip(outputs(computation), results(computation), strict=True):
        stores = [
            Store(schedule, placed, step, Element(value, tuple(map(simplify, step.dest.index)), part))
            for schedule in schedules
            for placed in schedule.actions
            if isinstance(step := placed.step, Move | Accumulate) and step.dest.array == output
        ]
        updater = behind_bitcasts(value)
        if updater.opcode == "scatter":
            found += _scattered(output, updater, stores, bool(in_place))
        elif in_place and not any(_is_whole(store, updater) for store in stores):
            updates = tuple(store._replace(want=_updated(store, output, updater)) for store in stores)
            found.append(Goal(output, updater.operands[1].shape, updates, updater))
        else:
            found.append(Goal(output, output.shape, tuple(map(_at_its_index, stores))))
    return tuple(found)


def starts(update_slice: Instruction) -> Iterator[tuple[Var, Element]]:
    """Yield a variable for each start of a dynamic-update-slice, and the element that it is clamped from."""
    read = ops.reads(update_slice)[1]
    for variable, source in zip(read.map.runtime, read.sources, strict=True):
        yield variable, Element(update_slice.operands[source.operand], source.index)


def _in(store: Store, output: Buffer, shape: Shape) -> tuple[Expr, ...]:
    """Return the index of the destination in another shape of the same memory."""
    return tuple(simplify(as_expr(i)) for i in bitcast(store.step.dest.index, output.shape, shape))


def _scattered(output: Buffer, scatter: Instruction, stores: list[Store], in_place: bool) -> Iterator[Goal]:
    array, _, updates = scatter.operands
    fills, landings = [], []
    for store in stores:
        source = as_value(store.step.source, store.schedule.computation)
        if isinstance(store.step, Move) and not store.step.runtime:
            fills.append(store._replace(want=Element(array, _in(store, output, scatter.shape))))
        elif source and source.array is updates:
            landings.append(store._replace(want=source))
        else:
            raise Undecided(f"step {store.placed.number} scatters something other than %{updates.name} itself")
    if fills or not in_place:
        yield Goal(output, scatter.shape, tuple(fills))
    yield Goal(output, updates.shape, tuple(landings), scatter)


def _is_whole(store: Store, update_slice: Instruction) -> bool:
    """Whether a step of a fusion that may run in place computes the result all the same, updated or not."""
    source = as_value(store.step.source, store.schedule.computation)
    if source is None and not store.step.runtime:
        raise Undecided(f"step {store.placed.number} does not say whether it stores an update or the whole result")
    return source is not None and any(origin.array is update_slice for origin in origins(source))


def _updated(store: Store, output: Buffer, update_slice: Instruction) -> Element:
    """Return the update that belongs where a step stores when all starts that are not constants are 0."""
    values, index = Values(Graph(store.schedule.computation)), []
    zeros = dict.fromkeys(store.step.runtime, 0)
    for variable, start in store.step.runtime.items():
        named = as_value(start, store.schedule.computation)
        if named and isinstance(node := compute(values, named), Constant):
            zeros[variable] = values.graph.clamped(node, node.dtype, variable)
    for digit, (variable, start) in zip(_in(store, output, update_slice.shape), starts(update_slice), strict=True):
        node = compute(values, start)
        first = values.graph.clamped(node, node.dtype, variable) if isinstance(node, Constant) else 0
        index.append(simplify(ex.subtract(ex.substitute(digit, zeros), first)))
    return Element(update_slice.operands[1], tuple(index))


def _at_its_index(store: Store) -> Store:
    """Where bindings supply all that the root is made from, the index at which a step asks for it changes nothing."""
    step, want = store.step, store.want
    if step.bindings and step.source.array is want.array and tuple(map(simplify, step.source.index)) != want.index:
        values = Values(Graph(store.schedule.computation), (), step.bindings)
        if compute(values, step.source) is compute(values, want):
            return store._replace(step=replace(step, source=want))
    return store
