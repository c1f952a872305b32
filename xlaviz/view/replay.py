"""The values that one block reads and writes, from running its body in numpy with all threads in step.

It shows what the steps mean when nothing races. `program.simulate` is what finds races.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from xlaviz.errors import ArgumentError, LimitError
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.reference.interpreter import apply_scalar
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.evaluate import evaluate_all, holds
from xlaviz.indexing.expr import Constraint, Expr, Var, variables
from xlaviz.ir import body as ir
from xlaviz.ir.body import Buffer
from xlaviz.ir.trampoline import Task, finish
from xlaviz.runtime import arguments
from xlaviz.runtime.backend import HostBackend
from xlaviz.runtime.cuda import find_gpu
from xlaviz.view.activity import Activity, Touch
from xlaviz.view.relation import Data

MOST_OPERATIONS = 40_000
MOST_VALUES = 100_000


class Scope(NamedTuple):
    """The variables' values, the threads that are running, and the nodes at hand."""

    values: dict[Expr, Any]
    active: np.ndarray
    nodes: dict[ir.Node, Any]

    def inner(self, values: dict[Expr, Any] | None = None, where: Any = True) -> Scope:
        return Scope(self.values | (values or {}), self.active & where, dict(self.nodes))


class Record(NamedTuple):
    """One pass of all threads through an access."""

    values: dict[Expr, Any]
    active: np.ndarray
    found: np.ndarray
    is_inside: np.ndarray


def checked(computation: Computation, arrays: Sequence[Any]) -> list[np.ndarray]:
    """Return a kernel's inputs as numpy arrays, after checking their number, shapes and types."""
    wanted = arguments.parameters(computation)
    if len(arrays) != len(wanted):
        listed = ", ".join(f"{p.name} {p.shape}" for p in computation.parameters)
        raise ArgumentError(f"This kernel takes {len(wanted)} arrays ({listed}), not {len(arrays)}.")
    host = HostBackend(gpu=find_gpu())
    return [arguments.checked_array(array, parameter, host) for array, parameter in zip(arrays, wanted, strict=True)]


def replay(activity: Activity, arrays: Sequence[np.ndarray], block: int) -> Data:
    """Return a table of text for each touch and each shuffle, ordered by iteration and then by thread."""
    threads = activity.schedule.launch.threads
    if any(touch.buffer.space == "scratch" and not touch.access.is_write for touch in activity.touches):
        raise ArgumentError("This kernel reads what other blocks wrote, so one block's values cannot be shown.")
    touches = {n: activity.touches[n] for panel in activity.panels for n in panel.touches}
    size = threads * sum(math.prod(v.extent for v in touch.access.place.loops) for touch in touches.values())
    if size > MOST_VALUES:
        raise LimitError(f"A block makes {size:,} accesses, and values are shown for up to {MOST_VALUES:,}.")
    run = _Run(activity, arrays, block)
    shuffles = [(place, a) for place, a in activity.trace.actions if isinstance(a, ir.WarpShuffle)]
    return {
        "block": block,
        "values": {n: run.texts(touch) for n, touch in touches.items()},
        "late": {n: run.late(touch) for n, touch in touches.items() if touch.relation.late},
        "shuffles": {
            action.step: [run.table(place.loops, action.step, action.cells[0], is_after) for is_after in (False, True)]
            for place, action in shuffles
        },
    }


def format_value(value: Any) -> str:
    """Write a number in few characters.

    >>> [format_value(x) for x in (3.0, 0.12345, 1234.5, 1e-9, True)]
    ['3', '0.123', '1234', '1e-09', 'T']
    """
    if isinstance(value, bool):
        return "FT"[value]
    return (
        str(value)
        if isinstance(value, int)
        else f"{value:.0f}"
        if 999.5 <= abs(value) < 1e6 and not value.imag
        else f"{value:.3g}"
    )


@lru_cache(maxsize=1024)
def _on_scalars(instruction: Instruction) -> Computation:
    operands = enumerate(instruction.operands)
    parameters = tuple(Instruction(f"p{n}", "parameter", Shape(o.dtype), (), {"number": n}) for n, o in operands)
    return Computation.of(
        "scalar", parameters, instruction.replace(shape=Shape(instruction.dtype), operands=parameters)
    )


class _Run:
    def __init__(self, activity: Activity, arrays: Sequence[np.ndarray], block: int) -> None:
        schedule, self.body = activity.schedule, activity.trace.body
        self.arrays, self.warp, self.budget = arrays, schedule.device.warp, MOST_OPERATIONS
        self.threads = np.arange(schedule.launch.threads)
        self.memory: dict[tuple[Buffer, int], np.ndarray] = {}
        self.records: dict[tuple[int, Buffer, Expr, bool], dict[int, list[Record]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self.step = -1
        ids = {"th_x": self.threads, **activity.in_block(block)}
        scope = Scope({v: ids.get(v.name, 0) for v in schedule.launch.variables}, np.ones(len(self.threads), bool), {})
        with np.errstate(all="ignore"):
            finish(self.statements((*self.body.start, *self.body.statements), scope))

    def texts(self, touch: Touch) -> list[str | None]:
        access = touch.access
        return self.table(access.place.loops, access.place.step, access.cell, access.is_write)

    def table(self, loops: tuple[Var, ...], step: int, cell: ir.Cell, is_write: bool) -> list[str | None]:
        """The fields of a partial result are joined by commas."""
        fields = []
        for records in self.records[step, cell.buffer, cell.offset, is_write].values():
            fields.append(table := self._blank(loops))
            for record in records:
                known = record.active & record.is_inside
                numbers = record.found[known].astype(float if record.found.dtype.kind == "V" else record.found.dtype)
                table[self._row(loops, record), known] = [format_value(x) for x in numbers.tolist()]
        parts = zip(*(table.ravel().tolist() for table in fields), strict=True)
        return [None if None in part else ",".join(part) for part in parts] or self._blank(loops).ravel().tolist()

    def late(self, touch: Touch) -> list[list[int | None]]:
        access, relation = touch.access, touch.relation
        tables = {v: self._blank(access.place.loops) for v in relation.variables[-relation.late :]}
        for record in self.records[access.place.step, access.cell.buffer, access.cell.offset, access.is_write][0]:
            for variable, table in tables.items():
                found = np.broadcast_to(np.asarray(record.values.get(variable, variable.lo)), self.threads.shape)
                table[self._row(access.place.loops, record), record.active] = found[record.active].tolist()
        return [table.ravel().tolist() for table in tables.values()]

    def _blank(self, loops: Iterable[Var]) -> np.ndarray:
        return np.full((math.prod(v.extent for v in loops), len(self.threads)), None, object)

    @staticmethod
    def _row(loops: Iterable[Var], record: Record) -> int:
        row = 0
        for loop in loops:
            row = row * loop.extent + record.values.get(loop, loop.lo) - loop.lo
        return row

    def statements(self, statements: Iterable[ir.Statement], scope: Scope) -> Task[None]:
        for statement in statements:
            self.step = ir.first_step(statement)
            match statement:
                case ir.If(guards, inner):
                    if (scoped := scope.inner(where=(yield self.passes(guards, scope)))).active.any():
                        yield self.statements(inner, scoped)
                case ir.For(variable, inner) | ir.Vector(variable, inner):
                    for value in range(variable.lo, variable.hi + 1):
                        self.spend()
                        yield self.statements(inner, scope.inner({variable: value}))
                case ir.Store(_, cells, nodes, reducer, atomic, _):
                    values = yield self.each(nodes, scope)
                    if reducer and not atomic:
                        values = apply_scalar(reducer, *(yield self.loads(cells, scope)), *values)
                    yield self.stores(cells, values, scope)
                case ir.WarpShuffle(_, cells, lane, reducer):
                    own, (source,) = (yield self.loads(cells, scope)), (yield self.formulas([lane], scope))
                    source = np.clip(self.threads // self.warp * self.warp + source, 0, self.threads[-1])
                    fetched = [value[source] for value in own]
                    yield self.stores(cells, apply_scalar(reducer, *own, *fetched) if reducer else fetched, scope)

    def spend(self) -> None:
        self.budget -= 1
        if self.budget < 0:
            raise LimitError(f"A thread makes over {MOST_OPERATIONS:,} operations, too many to show its values.")

    def formulas(self, formulas: Sequence[Expr], scope: Scope) -> Task[list[Any]]:
        for variable in {v for formula in formulas for v in variables(formula)} - scope.values.keys():
            found = yield self.node(self.body.runtime[variable].operand, scope)
            scope.values[variable] = np.clip(found.astype(object), variable.lo, variable.hi).astype(np.int64)
        return evaluate_all(formulas, scope.values)

    def passes(self, guards: Sequence[Constraint], scope: Scope) -> Task[Any]:
        yield self.formulas([guard.expr for guard in guards if not variables(guard.expr) <= scope.values.keys()], scope)
        return holds(guards, scope.values)

    def locate(self, cell: ir.Cell, scope: Scope) -> Task[tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray]]:
        """Return the array of a cell, each thread's index clipped into it, and where no clipping was needed."""
        buffer, index = cell.buffer, (yield self.formulas(cell.index, scope))
        if buffer.space == "input":
            array = self.arrays[buffer.number][None]
        else:
            copies = len(self.threads) if buffer.space == "local" else 1
            unwritten = np.nan if cell.dtype.kind == "float" and not buffer.is_global else 0
            if (buffer, cell.field) not in self.memory:
                self.memory[buffer, cell.field] = np.zeros((copies, *buffer.shape.dims), cell.dtype.numpy)
                self.memory[buffer, cell.field][: copies * (unwritten != 0)] = unwritten
            array = self.memory[buffer, cell.field]
        index = np.broadcast_arrays(self.threads % len(array), *index)
        clipped = tuple(np.clip(x, 0, n - 1) for x, n in zip(index, array.shape, strict=True))
        return array, clipped, np.asarray(np.equal(clipped, index).all(axis=0))

    def record(self, cell: ir.Cell, is_write: bool, scope: Scope, found: np.ndarray, is_inside: np.ndarray) -> None:
        record = Record(dict(scope.values), scope.active, found, is_inside)
        self.records[self.step, cell.buffer, cell.offset, is_write][cell.field].append(record)

    def loads(self, cells: Iterable[ir.Cell], scope: Scope) -> Task[list[np.ndarray]]:
        found = []
        for cell in cells:
            array, index, is_inside = yield self.locate(cell, scope)
            found.append(array[index] if array.size else np.zeros(len(self.threads), array.dtype))
            self.record(cell, False, scope, found[-1], is_inside)
        return found

    def stores(self, cells: Iterable[ir.Cell], values: Iterable[np.ndarray], scope: Scope) -> Task[None]:
        for cell, value in zip(cells, values, strict=True):
            array, index, is_inside = yield self.locate(cell, scope)
            writes = scope.active & is_inside
            array[tuple(x[writes] for x in index)] = value[writes]
            self.record(cell, True, scope, value, is_inside)

    def each(self, nodes: Iterable[ir.Node], scope: Scope) -> Task[list[Any]]:
        found = []
        for node in nodes:
            found.append((yield self.node(node, scope)))
        return found

    def node(self, node: ir.Node, scope: Scope) -> Task[Any]:
        if node not in scope.nodes:
            self.spend()
            found = yield self.compute(node, scope)
            scope.nodes[node] = found if isinstance(found, list) else np.broadcast_to(found, self.threads.shape)
        return scope.nodes[node]

    def compute(self, node: ir.Node, scope: Scope) -> Task[Any]:
        match node:
            case ir.Constant():
                return node.value
            case ir.Load(cell):
                return (yield self.loads([cell], scope))[0]
            case ir.Iota(dtype, index):
                return np.asarray((yield self.formulas([index], scope))[0]).astype(dtype.numpy)
            case ir.Lookup(constant, position):
                return np.take(constant["literal"], (yield self.formulas([position], scope))[0], mode="clip")
            case ir.Apply(instruction, operands):
                return apply_scalar(_on_scalars(instruction), *(yield self.each(operands, scope)))[0]
            case ir.Call(computation, operands):
                return apply_scalar(computation, *(yield self.each(operands, scope)))
            case ir.Assume(load):
                return (yield self.node(load, scope))
            case ir.Extract(results, part):
                return (yield self.node(results, scope))[part]
            case ir.IfElse(_, guards, then, otherwise):
                chosen = yield self.passes(guards, scope)
                first = yield self.node(then, scope.inner(where=chosen))
                return np.where(chosen, first, (yield self.node(otherwise, scope.inner(where=np.logical_not(chosen)))))
        assert isinstance(node, ir.Fold)
        totals = yield self.each(node.inits, scope)
        for point in product(*(range(v.lo, v.hi + 1) for v in node.variables)):
            self.spend()
            inner = scope.inner(dict(zip(node.variables, point, strict=True)))
            inner = inner.inner(where=(yield self.passes(node.guards, inner)))
            combined = apply_scalar(node.reducer, *totals, *(yield self.each(node.values, inner)))
            totals = [np.where(inner.active, new, old) for new, old in zip(combined, totals, strict=True)]
        return totals
