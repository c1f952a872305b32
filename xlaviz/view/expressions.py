"""What a store computes, as a short formula over the buffers that it reads."""

from __future__ import annotations

from collections.abc import Iterable

from xlaviz.analysis.reducers import plain_opcodes
from xlaviz.hlo.module import Computation
from xlaviz.ir import body as ir

LONGEST, DEEPEST = 120, 8
_INFIX = {"add": "+", "subtract": "−", "multiply": "·", "divide": "/"}


def reducer_name(reducer: Computation) -> str:
    """Return the opcode that a reducer applies or, if it is more than one operation, the reducer's name."""
    opcodes = plain_opcodes(reducer)
    return opcodes[0] if len(opcodes) == 1 and opcodes[0] else reducer.name


def assignment(store: ir.Store) -> str:
    """Return a store as `out0 = exponential(x − most)`, or "" if it only copies. Long formulas are abbreviated."""
    if not store.reducer and all(isinstance(value, ir.Load | ir.Assume) for value in store.values):
        return ""
    target = store.cells[0].buffer.name
    for depth in range(DEEPEST, 0, -1):
        if _size(store.values, depth) <= LONGEST // 4 and len(text := _listed(store.values, depth)) <= LONGEST:
            break
    else:
        text = "…"
    return f"{target} = {reducer_name(store.reducer)}({target}, {text})" if store.reducer else f"{target} = {text}"


def _operands(node: ir.Node) -> tuple[ir.Node, ...]:
    return () if isinstance(node, ir.Load | ir.Assume) else sum(node.branches, ()) or node.uses


def _size(nodes: Iterable[ir.Node], depth: int) -> int:
    """Count the nodes down to a depth, and stop once there are too many to write."""
    level, total = list(nodes), 0
    for _ in range(depth):
        if (total := total + len(level)) > LONGEST:
            break
        level = [operand for node in level for operand in _operands(node)]
    return total


def _listed(nodes: Iterable[ir.Node], depth: int) -> str:
    return ", ".join(_text(node, depth) for node in nodes)


def _text(node: ir.Node, depth: int, is_operand: bool = False) -> str:
    match node:
        case ir.Load(cell) | ir.Assume(ir.Load(cell)):
            return cell.buffer.name
        case ir.Constant():
            return str(node.value)
        case ir.Lookup():
            return node.constant.name
        case ir.Iota():
            return "index"
        case _ if depth <= 1:
            return "…"
        case ir.Apply(instruction, operands) if instruction.opcode in _INFIX:
            text = f" {_INFIX[instruction.opcode]} ".join(_text(operand, depth - 1, True) for operand in operands)
            return f"({text})" if is_operand else text
        case ir.Apply(instruction, operands):
            return f"{instruction.opcode}({_listed(operands, depth - 1)})"
        case ir.Call(computation, operands):
            return f"{reducer_name(computation)}({_listed(operands, depth - 1)})"
        case ir.Fold():
            return f"{reducer_name(node.reducer)} over a loop of ({_listed(node.values, depth - 1)})"
        case ir.IfElse():
            return f"({_text(node.then, depth - 1)} or {_text(node.otherwise, depth - 1)}, by position)"
    return _text(node.uses[0], depth, is_operand)
