"""An estimate of the instructions that a kernel executes, from its body. No compiler is run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import takewhile

from xlaviz.analysis.prices import price_for_type
from xlaviz.check.costs.warps import serial_loops
from xlaviz.hlo.module import Computation
from xlaviz.indexing.expr import Expr, FloorDiv, Mod, Operation, bounds, operations, terms, variables
from xlaviz.indexing.index import cdiv
from xlaviz.ir import body as ir
from xlaviz.ir.accesses import Place, Trace
from xlaviz.ir.hardware import WORD
from xlaviz.ir.vectors import stride


def computation_cost(computation: Computation | None) -> float:
    return sum(map(price_for_type, computation.instructions)) if computation else 0


def index_cost(node: Operation) -> int:
    """A division is a shift or a mask if the divisor is a power of two, and else a multiplication and shifts."""
    top, bottom = node.args
    cost = 1
    if isinstance(node, FloorDiv | Mod) and not (bottom.is_Integer and int(bottom).bit_count() == 1):
        cost = (3 if isinstance(node, Mod) else 2) if bottom.is_Integer else 20
    return cost * (3 if bounds(top)[1] >= 2**31 else 1) + max(0, len(terms(top)[0]) - 1)


def instructions(trace: Trace, issues: Callable[[Place], float]) -> float:
    """Return the warp instructions of a launch, given how often warps run each place."""
    total = 0.0
    indices: dict[object, float] = {}

    def lanes(place: Place, node: ir.Node | None = None) -> int:
        return place.lane.extent if place.lane is not None and (node is None or place.lane in node.free) else 1

    def count_indices(place: Place, formulas: Iterable[Expr]) -> None:
        """What several accesses share is computed once, and outside the loops that it does not depend on."""
        formulas = list(formulas)
        parts: list[tuple[Expr, int]] = [(node, index_cost(node)) for node in operations(formulas)]
        parts += [(atom, 1) for formula in formulas for atom in terms(formula)[0]]
        for part, cost in parts:
            times = issues(place) / _repeats(place, part)
            indices[part, cost] = max(indices.get((part, cost), 0), cost * times)

    for place, let in trace.lets:
        match node := let.node:
            case ir.Apply():
                total += issues(place) * lanes(place, node) * price_for_type(node.instruction)
            case ir.Call():
                total += issues(place) * lanes(place, node) * computation_cost(node.computation)
            case ir.Iota() | ir.Lookup():
                total += issues(place) * lanes(place, node)
            case ir.IfElse():
                total += issues(place) * (len(node.guards) + 1)
                count_indices(place, (guard.expr for guard in node.guards))
            case ir.Fold():
                total += issues(*place.branches(let)) * lanes(place, node) * computation_cost(node.reducer)
    for place, action in trace.actions:
        words = shuffled_words(action) if isinstance(action, ir.WarpShuffle) else isinstance(action, ir.SyncThreads)
        combining = computation_cost(getattr(action, "reducer", None)) * lanes(place)
        total += issues(place) * (words + combining + _guard_cost(place))
        count_indices(place, (guard.expr for guard in place.guards if not _ends_loop(place, guard.expr)))
    for access in trace.accesses:
        if access.cell.buffer.space != "local":
            runs, size = access.runs, access.cell.dtype.bytes
            packing = sum(run.width * size < 4 for run in runs) if len(runs) > 1 else 0
            total += issues(access.place) * ((2 if access.cell.buffer.is_global else 1) * len(runs) + packing)
            count_indices(access.place, (run.offset for run in runs))
    return total + sum(indices.values())


def _ends_loop(place: Place, formula: Expr) -> bool:
    """Whether a guard on this formula becomes an end of the innermost loop, and is not tested in it."""
    loops = serial_loops(place)
    return bool(loops and loops[-1] in place.rolled and stride(formula, loops[-1]))


def _guard_cost(place: Place) -> float:
    """A guard is a comparison and a branch, made outside the loops that it does not depend on."""
    tested = (guard.expr for guard in place.guards if not _ends_loop(place, guard.expr))
    return sum(2 / _repeats(place, formula) for formula in tested)


def _repeats(place: Place, formula: Expr) -> int:
    """Return the iterations of the innermost loops that a formula does not depend on."""
    inner = takewhile(lambda variable: variable not in variables(formula), reversed(serial_loops(place)))
    return math.prod(variable.extent for variable in inner)


def shuffled_words(exchange: ir.WarpShuffle) -> int:
    """Return how many 32-bit shuffles an exchange takes."""
    return sum(cdiv(cell.dtype.bytes, WORD) for cell in exchange.cells)
