"""Whether the updates of a dynamic-update-slice or a scatter go to the right elements, whatever their start indices
are.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xlaviz.check.proofs import words
from xlaviz.check.proofs.elements import compute, exists, fixed
from xlaviz.check.proofs.formulas.search import Guards, Search, equal
from xlaviz.check.proofs.goals import Goal, OutputStore, starts
from xlaviz.check.proofs.grid import Point
from xlaviz.check.proofs.limits import Undecided
from xlaviz.check.verdict import Counterexample
from xlaviz.hlo.memory import position
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.printer import fingerprint
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Expr, Var, substitute_guards
from xlaviz.indexing.index import Index
from xlaviz.ir.body import Body, Constant, Element, Node
from xlaviz.ir.graph import Graph
from xlaviz.schedule.values import Values
from xlaviz.schedule.xla.scatter import landing

_MAX_SUSPECTS = 8


def updates_land(bodies: Sequence[Body], goals: Sequence[Goal], search: Search) -> Counterexample | None:
    """Check that each update is combined as the HLO says, at the right element, only if it fits, and after the output
    is filled.
    """
    for goal in goals:
        for store in goal.stores if goal.updater else ():
            fills = (s for other in goals if other.output == goal.output and not other.updater for s in other.stores)
            if any(bodies.index(fill.body) >= bodies.index(store.body) for fill in fills):
                raise Undecided("the output is not filled by an earlier kernel than the one that scatters")
            if witness := _wrongly_combined(goal, store, search) or _misplaced(goal, store, search):
                return witness
    return None


def _wrongly_combined(goal: Goal, store: OutputStore, search: Search) -> Counterexample | None:
    assert goal.updater
    have, want = store.statement.reducer, goal.updater.get("to_apply")
    if have is want or (have and want and fingerprint(have) == fingerprint(want)):
        return None
    if not (point := search.least(store.variables, store.guards)):
        return None
    if have or goal.updater.get("unique_indices"):
        raise Undecided(f"{store.location} combines updates in another way than %{goal.updater.name} does")
    who = store.actor(point)
    text = f"{who} stores an update of %{goal.updater.name} without an atomic operation ({words.when(who)})"
    return Counterexample(text, "not atomic", who, buffer=goal.output, schedule=store.body.schedule)


def _place(updater: Instruction, update: Element) -> tuple[Sequence[Index], Mapping[Var, Element], Guards]:
    """Return where an update belongs, the starts in that formula, and the guards under which it is not dropped."""
    if updater.opcode == "scatter":
        return landing(updater, list(map(Index, update.index)))
    found = dict(starts(updater))
    return [Index(v) + i for v, i in zip(found, update.index, strict=True)], found, ()


def _misplaced(goal: Goal, store: OutputStore, search: Search) -> Counterexample | None:
    """Starts that are read by different formulas are treated as unrelated, so a suspected point is checked again with
    constant indices.
    """
    if any(ex.variables(e) & store.starts.keys() for e in store.want.index):
        raise Undecided(f"the data decide which update {store.location} stores")
    cleared: list[Guards] = []
    while suspect := _disagreement(goal, store, {}, cleared, search):
        point = {v: suspect[0][v] for v in store.variables}
        if found := _disagreement(goal, store, point, [], search):
            return _witness(goal, store, *found)
        cleared.append(equal(point, point.values()))
        if len(cleared) > _MAX_SUSPECTS:
            raise Undecided(f"{store.location} reads its starts by other formulas than the HLO does")
    return None


def _witness(goal: Goal, store: OutputStore, point: Point, verb: str) -> Counterexample:
    who = store.actor(point)
    index, update = words.at(store.dest_index, point), words.value(store.want, point)
    text = f"{who} {verb.format(update=update, cell=words.cell(goal.output, index))} ({words.when(who)})"
    who = who._replace(loops={**who.loops, **{v.name: point[v] for v in store.starts}})
    return Counterexample(text, "misplaced update", who, None, goal.output, index, store.body.schedule)


def _disagreement(
    goal: Goal, store: OutputStore, point: Point, cleared: list[Guards], search: Search
) -> tuple[Point, str] | None:
    assert goal.updater
    target, wanted_starts, fits = _place(goal.updater, store.want)
    data, (ours, theirs) = _clamps(store, [store.starts, wanted_starts], point)
    here = (*store.guards, *equal(point, point.values()))
    goes, fits = substitute_guards(store.place.guards, ours), substitute_guards(fits, theirs)
    have = ex.substitute(position(goal.output.shape, store.dest_index).expr, ours)
    want = ex.substitute(position(goal.updater.shape, target).expr, theirs)
    for guards, needed, verb in (
        (goes, (*exists(store.want), *equal([have], [want])), "puts {update} in {cell}, where it does not belong"),
        (goes, fits, "puts {update} in {cell}, though its window does not fit"),
        (fits, goes, "drops {update}, though its window fits"),
    ):
        if found := search.least((*store.variables, *data), (*here, *guards), [needed, *cleared]):
            read = ", ".join(f"{words.value(named, found)} = {found[v]}" for v, named in data.items())
            clamped = dict(zip(ours, words.at(ours.values(), found), strict=True))
            return found | clamped, verb + (f", if {read}".replace("{", "{{").replace("}", "}}") if read else "")
    return None


def _clamps(
    store: OutputStore, sides: Sequence[Mapping[Var, Element | None]], point: Point
) -> tuple[dict[Var, Element], list[dict[Var, Expr]]]:
    """Return a variable for each integer that is read, and each side's run-time variables as clamps of those."""
    values, nodes = Values(Graph()), dict[Element | None, Node]()
    readers: dict[Node, list[tuple[Var, Element]]] = {}
    for variable, start in (pair for side in sides for pair in side.items()):
        if start is None or any(ex.variables(e) & store.starts.keys() for e in start.index):
            raise Undecided(f"{store.location} does not take {variable.name} directly from an HLO value")
        nodes[start] = compute(values, fixed(start, point))
        readers.setdefault(nodes[start], []).append((variable, start))
    data, numbers = dict[Var, Element](), dict[Node, Expr]()
    for node, found in readers.items():
        if isinstance(node, Constant):
            numbers[node] = ex.wrap(int(node.value))
        else:
            numbers[node] = Var(f"read{len(data)}", min(v.lo for v, _ in found), max(v.hi for v, _ in found))
            data[numbers[node]] = found[0][1]
    return data, [{v: ex.minimum(ex.maximum(numbers[nodes[e]], v.lo), v.hi) for v, e in side.items()} for side in sides]
