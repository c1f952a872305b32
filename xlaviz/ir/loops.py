"""Two ways to keep the guards in a loop from making its iterations wait for each other's loads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Expr, Var
from xlaviz.indexing.simplify import simplify
from xlaviz.ir.body import If, Let, Load, Statement, Store, Vector
from xlaviz.ir.vectors import stride

PREFETCH_BYTES = 512
"""The most that a thread fetches ahead: it has to stay in registers."""


class Limits(NamedTuple):
    """The iterations that a loop's guards let through, and what is left of its body."""

    first: Expr
    last: Expr
    body: tuple[Statement, ...]


def limits(variable: Var, body: Sequence[Statement]) -> Limits | None:
    """Turn the guards around a whole loop body into the loop's ends, as far as they are linear in its variable.

    >>> s, t = Var("s", 0, 99), Var("t", 0, 31)
    >>> limits(s, [If((ex.Constraint(32 * s + t, 0, 1000),), ())]).last
    31 - FloorDiv(t + 23, 32)
    """
    if len(body) != 1 or not isinstance(guarded := body[0], If):
        return None
    firsts, lasts, left = [ex.wrap(variable.lo)], [ex.wrap(variable.hi)], []
    for guard in guarded.guards:
        formula, lo, hi = guard
        if not (step := stride(formula, variable)) or not isinstance(lo, int) or not isinstance(hi, int):
            left.append(guard)
            continue
        rest, (least, most) = ex.subtract(formula, ex.mul(variable, step)), ex.bounds(formula)
        for margin, slope, binds in (
            (ex.subtract(rest, lo), step, lo > least),
            (ex.subtract(hi, rest), -step, hi < most),
        ):
            if binds:  # margin + slope * variable >= 0
                reach = ex.floordiv(margin, abs(slope))
                (firsts if slope > 0 else lasts).append(ex.mul(reach, -1) if slope > 0 else reach)
    if len(left) == len(guarded.guards):
        return None
    inner = (If(tuple(left), guarded.body),) if left else guarded.body
    return Limits(simplify(reduce(ex.maximum, firsts)), simplify(reduce(ex.minimum, lasts)), inner)


def layers(body: Sequence[Statement]) -> tuple[list[If | Vector], Sequence[Statement]]:
    """Return the guards and the vector that stand around all of a body, outermost first, and what is inside them."""
    around = []
    while len(body) == 1 and isinstance(body[0], If | Vector):
        around.append(body[0])
        body = body[0].body
    return around, body


def is_ragged(body: Sequence[Statement]) -> bool:
    """Whether a body is a vector whose lanes a guard may split."""
    around = layers(body)[0]
    return any(isinstance(layer, Vector) for layer in around[:-1])


def input_loads(variable: Var, body: Sequence[Statement]) -> list[Load]:
    """Return the loads from inputs that each iteration of a loop makes anew, whenever its guards hold."""
    inner = layers(body)[1]
    if not all(isinstance(statement, Let | Store) for statement in inner):
        return []
    nodes = (statement.node for statement in inner if isinstance(statement, Let))
    return [node for node in nodes if isinstance(node, Load) and variable in node.free and not node.volatile]


def prefetchable(variable: Var, body: Sequence[Statement]) -> tuple[Load, ...]:
    """Return the loads to make for all iterations of an unrolled loop before the first is used.

    Without guards there are none: the assembler moves loads up by itself, but not across a branch.
    """
    around = layers(body)[0]
    if not any(isinstance(layer, If) for layer in around):
        return ()
    lane = next((layer.lane for layer in around if isinstance(layer, Vector)), None)
    loads = [load for load in input_loads(variable, body) if lane in load.free or not is_ragged(body)]
    each = sum(max(4, load.cell.dtype.bytes * (lane.extent if lane in load.free else 1)) for load in loads)
    return tuple(loads) if each * variable.extent <= PREFETCH_BYTES else ()
