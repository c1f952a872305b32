"""Dependence analysis: whether the iterations of a loop may run as the lanes of one vector."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, groupby, product

import numpy as np

from xlaviz.analysis.reordering import is_reorderable
from xlaviz.indexing.expr import Expr, Var, alignment, bounds, subtract
from xlaviz.ir import body as ir
from xlaviz.ir.body import Body, Buffer, Statement, Store
from xlaviz.ir.vectors import by_lane, stride, varying_by_lane


def are_independent(kernel: Body, lane: Var, statements: Sequence[Statement]) -> bool:
    """Whether running each statement for all lanes, before the next statement, gives what the loop would.

    It does unless one iteration touches a cell that another writes. Two cases of that are harmless: lanes that all
    combine into a cell with one reorderable reducer, and the lanes of a single plain store if they are made in order.
    """
    stores: dict[Buffer, list[Store]] = defaultdict(list)
    for statement in ir.walk(statements):
        if isinstance(statement, ir.WarpShuffle | ir.SyncThreads | ir.Print) or (
            isinstance(statement, Store) and statement.atomic
        ):
            return False
        if isinstance(statement, Store):
            stores[statement.cells[0].buffer].append(statement)
    loaded = (node.cell for node in ir.computed_nodes(statements) if isinstance(node, ir.Load))
    loads = {(kernel.aliases.get(cell.buffer, cell.buffer), cell.offset) for cell in loaded}
    pairs = {(store.cells[0].offset, offset) for buffer, offset in loads for store in stores.get(buffer, ())}
    for group in stores.values():
        pairs.update((a.cells[0].offset, b.cells[0].offset) for a, b in combinations(group, 2) if not _commute(a, b))
        pairs.update((s.cells[0].offset,) * 2 for s in group if not (_commute(s, s) or _is_in_order(s, lane)))
    return not any(_may_collide(kernel, lane, *pair) for pair in pairs)


def _commute(a: Store, b: Store) -> bool:
    reduce = a.cells[0].buffer.reduce
    if a.reducer is None or a.reducer is not b.reducer:
        return False
    return is_reorderable(reduce["to_apply"] if reduce else a.reducer) is not False


def _is_in_order(store: Store, lane: Var) -> bool:
    """Lanes whose offsets differ by constants are stored together, and the last lane to name a cell wins."""
    bases = [base for base, _ in groupby(base for base, _ in by_lane(store.cells[0].offset, lane))]
    return store.reducer is None and len(bases) == len(set(bases))


def _may_collide(kernel: Body, lane: Var, first: Expr, second: Expr) -> bool:
    """Whether one offset in some lane may equal the other in a different lane. Guards are ignored."""
    if varying_by_lane(kernel, first, lane) or varying_by_lane(kernel, second, lane):
        return True
    if first == second and stride(first, lane):
        return False
    for (base, ours), (other, theirs) in product(_by_base(first, lane).items(), _by_base(second, lane).items()):
        gap = subtract(base, other)
        (least, most), needed = bounds(gap), theirs[1] - ours[1][:, None]
        is_possible = (least <= needed) & (needed <= most) & (needed % (alignment(gap) or 1) == 0)
        if (is_possible & (ours[0][:, None] != theirs[0])).any():
            return True
    return False


def _by_base(offset: Expr, lane: Var) -> dict[Expr, np.ndarray]:
    """Return, for each formula that the offset differs from by a constant in some lanes, those lanes and constants."""
    found = defaultdict(list)
    for number, (base, constant) in enumerate(by_lane(offset, lane)):
        found[base].append((number, constant))
    return {base: np.array(pairs).T for base, pairs in found.items()}
