"""Guards in the form in which people read them."""

from collections.abc import Iterable

from xlaviz.indexing.expr import Constraint, Guards, variables
from xlaviz.indexing.simplify import simplify, simplify_constraints
from xlaviz.ir.body import Body
from xlaviz.ir.memo import memoized


def legible(guards: Iterable[Constraint]) -> Guards:
    """Return the guards that can fail, each still on the index that it was written for, such as a row's number."""
    needed = (guard for guard in guards if simplify_constraints([guard]) != ())
    return tuple(dict.fromkeys(Constraint(simplify(e), lo, hi) for e, lo, hi in needed))


def as_written(body: Body, guards: Iterable[Constraint], bound: Iterable[object]) -> Guards:
    """Return guards of the IR as their author put them, `row < 130`, where that needs only variables that are bound."""
    known, originals = {*body.launch.variables, *bound}, _originals(body)
    found = ((guard, originals.get((guard,), guard)) for guard in guards)
    return tuple(original if variables(original.expr) <= known else guard for guard, original in found)


@memoized
def _originals(body: Body) -> dict[Guards | None, Constraint]:
    return {simplify_constraints([guard]): guard for guard in legible(dict.fromkeys(body.written_guards))}
