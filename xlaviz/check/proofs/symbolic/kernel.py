"""Running a hand-written kernel on symbols, with all its threads in lockstep. That is right only if it has no race."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xlaviz.check.proofs.limits import Undecided
from xlaviz.check.proofs.symbolic.polynomials import Algebra, is_symbolic
from xlaviz.hlo.shape import PRED
from xlaviz.indexing.evaluate import evaluate, holds
from xlaviz.indexing.expr import Expr, Guards, Var, variables
from xlaviz.ir import body as ir
from xlaviz.ir.body import Body, Buffer, Cell, Node, Statement
from xlaviz.ir.collectives import WARP
from xlaviz.ir.graph import scalar_op

MAX_CELLS = 1 << 24


class SymbolicRun:
    """`memory` has each array, flat, and is updated in place. `scalars` has the passed scalars by name.

    Each method takes the numbers of the threads that are active. A branch on data runs in all of them, and its stores
    select by the branch's condition.
    """

    def __init__(
        self, body: Body, algebra: Algebra, memory: dict[Buffer, np.ndarray], scalars: Mapping[str, np.ndarray]
    ) -> None:
        launch = body.launch
        self.body, self.algebra, self.memory, self.scalars = body, algebra, memory, scalars
        self.count = launch.blocks * launch.threads
        for buffer in body.buffers_in("shared", "local"):
            size = buffer.shape.size * (self.count if buffer.space == "local" else launch.blocks)
            if size > MAX_CELLS:
                raise Undecided("it is too large to follow element by element")
            memory[buffer] = np.zeros(size, object)
        self.is_stored = {buffer: np.zeros(len(array), bool) for buffer, array in memory.items()}
        """Which elements no longer depend on what they held at first."""
        block, thread = np.divmod(np.arange(self.count), launch.threads)
        coordinates = (thread, 0 * thread, 0 * thread, *np.unravel_index(block, launch.grid, order="F"))
        self.indices: dict[Expr, Any] = dict(zip(launch.variables, coordinates, strict=True))
        self.values: dict[Node, np.ndarray] = {}
        self.conditions: dict[Var, np.ndarray] = {}
        """The run-time variables that are preds which depend on data."""

    def run(self) -> None:
        self._statements(self.body.statements, np.arange(self.count), None)

    def _bound(self, formulas: Sequence[Expr], threads: np.ndarray) -> dict[Expr, Any]:
        named = {v for formula in formulas for v in variables(formula)}
        return {v: x if isinstance(x := self.indices[v], int) else x[threads] for v in named if v in self.indices}

    def _index(self, formula: Expr, threads: np.ndarray) -> np.ndarray:
        if not variables(formula) <= self.indices.keys():
            raise Undecided("an address depends on data")
        return np.broadcast_to(evaluate(formula, self._bound([formula], threads)), threads.shape)

    def _offsets(self, cell: Cell, threads: np.ndarray) -> np.ndarray:
        buffer = cell.buffer
        if cell.dtype is not buffer.shape.dtype:
            raise Undecided(f"{buffer.name} is read as another type")
        owner = {"local": threads, "shared": threads // self.body.launch.threads}.get(buffer.space, 0)
        return owner * buffer.shape.size + self._index(cell.offset, threads)

    def _value(self, node: Node, threads: np.ndarray) -> np.ndarray:
        if isinstance(node, ir.Constant):
            return np.full(len(threads), node.value)
        if node not in self.values:
            raise Undecided("it uses the result of an atomic")
        return self.values[node][threads]

    def _truth(self, guards: Guards, threads: np.ndarray) -> np.ndarray:
        """Return whether guards hold in each thread: a bool, or a polynomial."""
        formulas = [guard.expr for guard in guards]
        bound, named = self._bound(formulas, threads), {v for formula in formulas for v in variables(formula)}
        if not (unknown := named - bound.keys()):
            return np.broadcast_to(holds(guards, bound), threads.shape)
        if len(unknown) > 1 or (variable := unknown.pop()) not in self.conditions:
            raise Undecided("a branch depends on data")
        cases = (np.broadcast_to(holds(guards, bound | {variable: n}), threads.shape) for n in (1, 0))
        return self.algebra.apply(scalar_op("select", *[PRED] * 4), self.conditions[variable][threads], *cases)

    def _statements(self, statements: Sequence[Statement], threads: np.ndarray, condition: np.ndarray | None) -> None:
        """`condition` has an entry for every thread of the launch."""
        for statement in statements if len(threads) else ():
            self.algebra.deadline.left()
            match statement:
                case ir.If(guards, inner):
                    truth = self._truth(guards, threads)
                    if not is_symbolic(truth):
                        self._statements(inner, threads[truth.astype(bool)], condition)
                        continue
                    if condition is not None:
                        truth = self.algebra.apply(scalar_op("and", PRED, PRED, PRED), condition[threads], truth)
                    possible = np.array([bool(getattr(x, "terms", x)) for x in truth])
                    self._statements(inner, threads[possible], self._spread(truth, threads))
                case ir.For(variable, inner) | ir.Vector(variable, inner):
                    for iteration in range(variable.lo, variable.hi + 1):
                        self.indices[variable] = int(iteration)
                        self._statements(inner, threads, condition)
                case ir.While(_, again, inner):
                    staying = threads
                    while len(staying):
                        self._statements(inner, staying, condition)
                        if is_symbolic(goes_on := self.memory[again.buffer][staying]):
                            raise Undecided("a loop depends on data")
                        staying = staying[goes_on.astype(bool)]
                case ir.Store(_, (cell,), (node,)):
                    self._store(cell, self._offsets(cell, threads), self._value(node, threads), threads, condition)
                case ir.Let(_, ir.Atomic() as node):
                    self._atomic(node, threads, condition)
                case ir.Let(_, ir.Clamp(variable, operand)):
                    self._clamp(variable, self._value(operand, threads), statement.node.dtype is PRED, threads)  # type: ignore[attr-defined]
                case ir.Let(_, node):
                    if condition is not None and isinstance(node, ir.Collective):
                        raise Undecided("a warp instruction depends on data")
                    self.values[node] = self._spread(self._computed(node, threads), threads)
                case ir.Fence():
                    raise Undecided("its threads are ordered by fences")

    def _spread(self, values: np.ndarray, threads: np.ndarray) -> np.ndarray:
        everyone = np.zeros(self.count, values.dtype)
        everyone[threads] = values
        return everyone

    def _clamp(self, variable: Var, values: np.ndarray, is_pred: bool, threads: np.ndarray) -> None:
        self.indices.pop(variable, None)
        if not is_symbolic(values):
            clamped = np.clip(values.astype(object), variable.lo, variable.hi).astype(np.int64)
            self.indices[variable] = self._spread(clamped, threads)
        elif is_pred:
            self.conditions[variable] = self._spread(values, threads)

    def _store(
        self, cell: Cell, offsets: np.ndarray, values: np.ndarray, threads: np.ndarray, condition: np.ndarray | None
    ) -> None:
        array = self.memory[cell.buffer]
        if condition is not None:
            select = scalar_op("select", cell.dtype, PRED, cell.dtype, cell.dtype)
            values = self.algebra.apply(select, condition[threads], values, array[offsets])
        array[offsets] = values
        self.is_stored[cell.buffer][offsets] |= condition is None

    def _atomic(self, node: ir.Atomic, threads: np.ndarray, condition: np.ndarray | None) -> None:
        """Threads with one address take turns. For these operations their order does not matter."""
        kinds = {access.operation for access in self.body.atomics if access.cell.buffer == node.cell.buffer}
        if len(kinds) > 1 or node.operation not in ("add", "minimum", "maximum"):
            raise Undecided("the order of its atomics may matter")
        cell, operation = node.cell, scalar_op(node.operation, *[node.cell.dtype] * 3)
        while len(threads):
            offsets, first = np.unique(self._offsets(cell, threads), return_index=True)
            operand = self._value(node.operands[0], threads[first])
            updated = self.algebra.apply(operation, self.memory[cell.buffer][offsets], operand)
            self._store(cell, offsets, updated, threads[first], condition)
            threads = np.delete(threads, first)

    def _computed(self, node: Node, threads: np.ndarray) -> np.ndarray:
        match node:
            case ir.Argument(parameter):
                return np.broadcast_to(self.scalars[parameter.name], threads.shape)
            case ir.Iota(dtype, index):
                return self._index(index, threads).astype(dtype.numpy)
            case ir.Lookup(constant, position):
                return constant["literal"].ravel()[self._index(position, threads)]
            case ir.Load(cell):
                return self.memory[cell.buffer][self._offsets(cell, threads)]
            case ir.Apply(instruction, operands):
                return self.algebra.apply(instruction, *(self._value(operand, threads) for operand in operands))
            case ir.IfElse(dtype, guards, then, otherwise):
                arms = (self._value(arm, threads) for arm in (then, otherwise))
                return self.algebra.apply(
                    scalar_op("select", dtype, PRED, dtype, dtype), self._truth(guards, threads), *arms
                )
            case ir.Collective(operation, dtype, operands) if operation.source:
                mask, value, operand, width = (self._value(operand, threads) for operand in operands)
                if any(map(is_symbolic, (mask, operand, width))):
                    raise Undecided("a shuffle's lanes depend on data")
                lane = threads % self.body.launch.threads % WARP
                source = operation.source(lane, operand.astype(np.int64), width.astype(np.int64), np.where)
                offered = dict(zip(zip(threads - lane, lane, strict=True), value, strict=True))
                named = mask.astype(np.int64) >> source & 1
                wanted = zip(threads - lane, np.where(named, source, -1), strict=True)
                return np.array(
                    [offered[key] if key in offered else self.algebra.undefined(dtype) for key in wanted], object
                )
            case ir.Collective(operation) if operation.name == "warp barrier":
                return np.zeros(len(threads), np.uint32)
        raise Undecided("it votes")
