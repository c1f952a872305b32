"""What guards say about formulas, and guards in the form in which people read them."""

from collections.abc import Iterable

from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Expr, Guards, variables
from xlaviz.indexing.simplify import simplify, simplify_constraints
from xlaviz.ir.body import Body
from xlaviz.ir.memo import memoized


def margins(guards: Guards) -> list[Expr]:
    """Return, for each side of a constraint that can fail, a formula that is at least 0 exactly where it holds."""
    found = []
    for formula, lo, hi in guards:
        least, most = ex.bounds(formula)
        found += [ex.subtract(formula, lo)] * (lo > least) + [ex.subtract(hi, formula)] * (hi < most)
    return found


def range_under(formula: Expr, guards: Guards, depth: int = 1) -> tuple[int, int]:
    """Return a range that holds a formula wherever the guards hold. Up to `depth` of them are used together.

    >>> row, column = ex.Var("row", 0, 31), ex.Var("column", 0, 31)
    >>> range_under(27 * row + column, (Constraint(row, 0, 19), Constraint(column, 0, 26)), depth=2)
    (0, 539)
    """
    (least, most), parts = ex.bounds(formula), ex.terms(formula)[0]
    for n, (known, lo, hi) in enumerate(guards if parts and depth else ()):
        common = ((parts[atom], c) for atom, c in ex.terms(known)[0].items() if atom in parts)
        for ratio in {ours // theirs for ours, theirs in common if ours % theirs == 0}:
            low, high = range_under(ex.combine([(formula, 1), (known, -ratio)]), guards[n + 1 :], depth - 1)
            ends = ratio * lo, ratio * hi
            least, most = max(least, low + min(ends)), min(most, high + max(ends))
    return int(least), int(most)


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
