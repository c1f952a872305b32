"""Whether each output element is stored exactly once, and with the right value."""

from __future__ import annotations

from collections.abc import Sequence

from xlaviz.check.proofs import words
from xlaviz.check.proofs.elements import common_offsets, compute, exists, fixed
from xlaviz.check.proofs.formulas.search import Search, equal
from xlaviz.check.proofs.goals import Goal, OutputStore
from xlaviz.check.proofs.grid import Grid, Point
from xlaviz.check.proofs.limits import Undecided
from xlaviz.check.proofs.terms import Terms
from xlaviz.check.verdict import Counterexample
from xlaviz.hlo.memory import index_at, position
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Expr, Var, substitute_guards
from xlaviz.indexing.map import IndexingMap
from xlaviz.indexing.simplify import simplify, simplify_constraints
from xlaviz.ir.body import Assume, Element, Load, dependencies
from xlaviz.ir.graph import Graph
from xlaviz.schedule.values import Values


def written_once(goals: Sequence[Goal], search: Search) -> Counterexample | None:
    """Each element has one store. Elements are compared by their offsets, in which reshapes cancel."""
    for goal in goals:
        stores = goal.stores
        maps = [_offsets(goal, store) for store in stores]
        if twice := search.repeated(maps):
            return _written_twice(goal, stores, maps, twice[0], search)
        if never := search.missing(IndexingMap.identity([goal.shape.size]), maps):
            index = _index(goal, never[0])
            text = f"{_name(goal, index)} is never written"
            schedule = goal.stores[-1].body.schedule if goal.stores else None
            return Counterexample(text, "never written", buffer=goal.output, index=index, schedule=schedule)
        for store in () if goal.updater else goal.stores:
            formulas = (*store.want.index, *(guard.expr for guard in store.place.guards))
            if any(ex.variables(e) & store.starts.keys() for e in formulas):
                raise Undecided(f"what {store.location} leaves in the output depends on the data")
    return None


def _offsets(goal: Goal, store: OutputStore) -> IndexingMap:
    """Map a step's points to the offsets in the goal, with each run-time variable as near to 0 as it can be."""
    nearest = {v: ex.wrap(min(max(0, v.lo), v.hi)) for v in store.starts}
    offset = simplify(ex.substitute(position(goal.shape, store.want.index).expr, nearest))
    guards = substitute_guards((*(store.guards if goal.updater else store.place.guards), *exists(store.want)), nearest)
    return IndexingMap(store.variables, results=(offset,), constraints=tuple(guards))


def _index(goal: Goal, offset: int) -> tuple[int, ...]:
    return tuple(int(i.expr) for i in index_at(goal.shape, offset))


def _name(goal: Goal, index: tuple[int, ...]) -> str:
    if goal.updater:
        return f"element {words.format_index(index)} of the update in %{goal.updater.name}"
    return words.cell(goal.output, index)


def _written_twice(
    goal: Goal, stores: Sequence[OutputStore], maps: Sequence[IndexingMap], offset: int, search: Search
) -> Counterexample:
    writers = ((store, point) for store, m in zip(stores, maps, strict=True) for point in search.reaching(m, (offset,)))
    (earlier, first), (later, second) = next(writers), next(writers)
    other, who, index = earlier.actor(first), later.actor(second), _index(goal, offset)
    text = f"{_name(goal, index)} is written twice: by {other} ({words.when(other)}) and by {who} ({words.when(who)})"
    return Counterexample(text, "written twice", who, other, goal.output, index, later.body.schedule)


def computes_the_root(goals: Sequence[Goal], search: Search) -> Counterexample | None:
    """A step that stores an HLO value stores the one that belongs there, provided that its bindings are right."""
    for goal in goals:
        for store in goal.stores:
            source = store.claim.element
            if source is None and not all(isinstance(value, Load) for value in store.statement.values):
                raise Undecided(f"{store.location} neither computes an HLO value nor copies a cell")
            if source is None or source == store.want or _is_same_code(store, source, search):
                continue
            if point := _first_wrong(store, source, search):
                who, index = store.actor(point), words.at(store.want.index, point)
                text = f"{who} stores {words.value(source, point)} in {_name(goal, index)}"
                text += f", where {words.value(store.want, point)} belongs ({words.when(who)})"
                return Counterexample(text, "wrong value", who, None, goal.output, index, store.body.schedule)
    return None


def _is_same_code(store: OutputStore, source: Element, search: Search) -> bool:
    """Whether the stored element and the wanted one expand to the same node, so that their code is identical.

    That says nothing of a cell that a binding reads for an element outside its value, so there must be no such read.
    """
    if any(isinstance(node, Assume) for node in dependencies(store.statement.values)):
        variables = (*store.variables, *store.starts)
        if search.least(variables, (*store.place.guards, *exists(store.want)), [exists(source)]):
            return False
    values, starts = Values(Graph(), simplify_constraints(store.guards) or ()), dict[Var, Expr]()
    for variable, start in store.starts.items():
        if start is None:
            return False
        dtype = store.body.runtime[variable].dtype
        starts[variable] = values.graph.clamped(compute(values, fixed(start, starts)), dtype, variable)
    return compute(values, fixed(source, starts)) is compute(values, fixed(store.want, starts))


def _first_wrong(store: OutputStore, source: Element, search: Search) -> Point | None:
    if any(ex.variables(e) & store.starts.keys() for e in (*source.index, *store.want.index)):
        raise Undecided(f"{store.location} has run-time variables that the HLO does not have")
    guards, terms = (*store.guards, *exists(store.want)), Terms(search)
    offsets = common_offsets(source, store.want)
    agree = [(*equal(offsets[:1], offsets[1:]), *exists(source))] if offsets else []
    point = search.least(store.variables, guards, agree)
    if point is None or terms.differ(fixed(source, point), fixed(store.want, point)):
        return point
    suspects = Grid().times(store.variables).where(guards, agree)
    row = terms.first_difference(source, suspects.table(source.index), store.want, suspects.table(store.want.index))
    return None if row is None else suspects.point(row)
