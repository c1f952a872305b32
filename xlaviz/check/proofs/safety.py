"""What must hold for a launch to do no harm: accesses stay in their arrays, and no thread waits for ever."""

from collections.abc import Iterator, Sequence

from xlaviz.check.proofs import words
from xlaviz.check.proofs.formulas.search import Search
from xlaviz.check.verdict import Counterexample
from xlaviz.hlo.shape import Shape
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, substitute_guards
from xlaviz.indexing.index import inside
from xlaviz.ir.accesses import Place, trace
from xlaviz.ir.body import Body, Buffer, Cell, Lookup, SyncThreads, WarpShuffle
from xlaviz.ir.graph import cells


def in_bounds(bodies: Sequence[Body], search: Search) -> Counterexample | None:
    """Whatever the run-time variables are, reads stay in their arrays, and writes even in each dimension."""
    for body in bodies:
        seen = set()
        for place, verb, cell in sorted(_accesses(body), key=lambda use: (use[0].step, use[1] != "writes")):
            buffer, dims = cell.buffer, cell.buffer.shape.dims
            fits = inside([cell.offset], [buffer.shape.size]) if verb == "reads" else inside(cell.index, dims)
            if (key := (place.loops, place.guards, place.unless, fits)) in seen:
                continue
            seen.add(key)
            loops = (*place.loops, *place.runtime_variables(body, cell.index))
            if point := search.least((*words.in_order(body.launch), *loops), place.guards, (*place.unless, fits)):
                who, index = words.actor(body, place.step, point, loops), words.at(cell.index, point)
                text = f"{who} {verb} {words.cell(buffer, index)} ({words.when(who)}), {words.outside(dims)}"
                return Counterexample(text, "out of bounds", who, None, buffer, index, body.schedule)
    return None


def _accesses(body: Body) -> Iterator[tuple[Place, str, Cell]]:
    traced = trace(body)
    for access in traced.accesses:
        yield access.place, "writes" if access.is_write else "reads", access.cell
    for place, action in traced.actions:
        if isinstance(action, WarpShuffle):
            yield place, "shuffles", action.cells[0]
    for place, let in traced.lets:
        if isinstance(node := let.node, Lookup):
            flat = Shape.array(node.constant.dtype, [node.constant.shape.size])
            yield place, "reads", cells(Buffer(node.constant.name, "input", flat), (node.position,))[0]


def reached_by_all(bodies: Sequence[Body], search: Search) -> Counterexample | None:
    """Neighbouring threads agree on the guards of a barrier and, within a warp, on those of a shuffle."""
    for body in bodies:
        thread, warp = body.launch.variables[0], body.device.warp
        for place, action in trace(body).actions:
            guards, loops = place.guards, place.loops
            if not isinstance(action, SyncThreads | WarpShuffle) or not any(
                thread in ex.variables(g.expr) for g in guards
            ):
                continue
            has_next = [Constraint(thread, 0, thread.hi - 1)]
            has_next += [Constraint(ex.mod(thread, warp), 0, warp - 2)] if isinstance(action, WarpShuffle) else []
            ours, theirs = guards, substitute_guards(guards, {thread: ex.add(thread, 1)})
            for arrives, stays_away, shift in ((ours, theirs, 0), (theirs, ours, 1)):
                if point := search.least((*words.in_order(body.launch), *loops), [*has_next, *arrives], [stays_away]):
                    first = words.actor(body, place.step, point, loops)
                    who, other = (first._replace(thread=first.thread + n) for n in (shift, 1 - shift))
                    what = "barrier" if isinstance(action, SyncThreads) else "shuffle"
                    text = f"{who} waits at a {what} that thread {other.thread} never reaches ({words.when(who)})"
                    return Counterexample(text, f"divergent {what}", who, other, schedule=body.schedule)
    return None
