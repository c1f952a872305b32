"""Arithmetic that a hand-written kernel does in float64, although its data is narrower."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal, NamedTuple

from xlaviz.hlo.shape import F64
from xlaviz.ir import body as ir
from xlaviz.ir.accesses import trace
from xlaviz.ir.body import Body, Node

Kind = Literal["constant", "parameter", "integer", "conversion"]


class Promotion(NamedTuple):
    """What made a line's arithmetic float64: its kind, its text if it has one, and its own line."""

    kind: Kind
    text: str
    step: int


def promotions(body: Body) -> dict[int, Promotion]:
    """Return the steps whose float64 arithmetic neither comes from a float64 array nor ends up in one."""
    traced, stored = trace(body), defaultdict[ir.Buffer, list[tuple[Node, int]]](list)
    steps = {let.node: let.step for _, let in traced.lets}
    results: list[Node] = [x for atomic in body.atomics if atomic.cell.dtype is F64 for x in atomic.operands]
    for leaf in body.leaves:
        if isinstance(leaf, ir.Store) and leaf.cells[0].dtype is F64:
            stored[leaf.cells[0].buffer].append((leaf.values[0], leaf.step))
            results += [] if leaf.cells[0].buffer.is_variable else leaf.values

    def is_double(node: Node) -> bool:
        if isinstance(node, ir.Apply):
            return node.instruction.shape.dtype is F64
        holder = getattr(node, "cell", None) or getattr(node, "parameter", node)
        return getattr(holder, "dtype", None) is F64

    def sources(roots: list[Node], step: int) -> dict[Node, int]:
        """Return the float64 values that some are computed from, with their steps, nearest first."""
        pending, found = [(root, step) for root in roots], dict[Node, int]()
        for node, at in pending:
            if node not in found and is_double(node):
                found[node] = at = steps.get(node, at)
                is_carried = isinstance(node, ir.Load) and node.cell.buffer.is_variable
                pending += stored[node.cell.buffer] if is_carried else [(used, at) for used in node.uses]  # type: ignore[attr-defined]
        return found

    def promotion(node: Node, step: int) -> Promotion | None:
        match node:
            case ir.Constant():
                return Promotion("constant", repr(float(node.value)), step)
            case ir.Argument():
                return Promotion("parameter", node.parameter.name, step)
            case ir.Iota():
                return Promotion("integer", "", step)
            case ir.Apply() if node.instruction.opcode == "convert":
                return Promotion(
                    "integer" if node.instruction.operands[0].shape.dtype.is_integer else "conversion", "", step
                )
        return None

    wanted, found = sources(results, 0), dict[int, Promotion]()
    for node, step in steps.items():
        is_arithmetic = isinstance(node, ir.Apply) and node.instruction.opcode not in ("convert", "select")
        if not is_arithmetic or not is_double(node) or node in wanted or step in found:
            continue
        behind = sources([node], step)
        if not any(isinstance(x, ir.Load | ir.Atomic) and not x.cell.buffer.is_variable for x in behind):
            causes = [cause for pair in behind.items() if (cause := promotion(*pair))]
            found[step] = min(causes, key=lambda c: c.kind == "conversion", default=Promotion("conversion", "", step))
    return found
