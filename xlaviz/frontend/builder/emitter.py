"""The lowest layer of the builder: where it is in the source, and where statements go."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xlaviz.errors import Error, LimitError
from xlaviz.frontend.builder.values import FALSE, TRUE, Value, wrapped
from xlaviz.hlo.shape import PRED, DType, Shape
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Expr, Guards, Var
from xlaviz.ir import body as ir
from xlaviz.ir.body import Buffer, Cell, Launch, Node, SourceLine

N = TypeVar("N", bound=Node)

MAX_WORK = 300_000
"""The most operations that are evaluated for one kernel, with calls inlined and loops unrolled or tried."""
MAX_DATA_INDEX = 2**33
"""An index that depends on data saturates here, which is outside any array that it can address."""


class SourceError(Error):
    """A hand-written kernel has something that cannot be compiled. `line` is where, and the message quotes it."""

    def __init__(self, line: SourceLine, problem: str) -> None:
        super().__init__(line, problem)
        self.line, self.problem = line, problem

    def __str__(self) -> str:
        file, number, text = self.line
        return f"{file}, line {number}: {self.problem}" + (f"\n    {text.strip()}" if text.strip() else "")


class Note(NamedTuple):
    """That threads reach a line or, with a value, assign a variable there. Only `Body.annotate` makes code of it."""

    line: SourceLine
    loops: tuple[Var, ...]
    name: str
    value: Value


class Emitter:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.is_unreachable = False
        """Whether every thread has left by a break, a continue or a return. Nothing is emitted then."""
        self._statements: list[Any] = []
        self._facts: Guards = ()
        """The guards around the statements that are being written."""
        self._loops: tuple[Var, ...] = ()
        self._sources: dict[str, dict[int, str]] = {}
        self._steps: dict[SourceLine, int] = {}
        self._line = SourceLine("<kernel>", 1, "")
        self._work = 0
        self._buffers: list[Buffer] = []
        self._runtime: dict[Var, ir.Clamp] = {}
        self._clamps: dict[Node, Var] = {}
        """The run-time variables that are in scope."""
        self._constants: dict[tuple[DType, bytes], ir.Constant] = {}

    def source(self, file: str, text: str, first_line: int = 1) -> None:
        """Register the text of a file, or of a part of it."""
        self._sources.setdefault(file, {}).update(enumerate(text.split("\n"), first_line))

    def at(self, file: str, line: int) -> None:
        """Attribute what follows to this line."""
        self._line = SourceLine(file, line, self._sources.get(file, {}).get(line, ""))
        last = self._statements[-1] if self._statements else None
        if not isinstance(last, Note) or last.line != self._line:
            self._note("", TRUE)

    def _note(self, name: str, value: Value) -> None:
        if not self.is_unreachable:
            self._statements.append(Note(self._line, self._loops, name, value))

    def error(self, problem: str) -> SourceError:
        return SourceError(self._line, problem)

    def constant(self, dtype: DType, number: Any) -> Value:
        """Return a number in a type. An integer wraps, and a float rounds."""
        if dtype is PRED:
            return TRUE if number else FALSE
        if dtype.is_integer:
            return Value(dtype, ex.wrap(wrapped(int(number), dtype)))
        if dtype.kind != "float":
            raise self.error(f"A hand-written kernel cannot compute with {dtype.numpy_name}. Use real numbers.")
        return Value(dtype, node=self._constant_node(dtype, number))

    def _constant_node(self, dtype: DType, number: Any) -> ir.Constant:
        with np.errstate(all="ignore"):
            value = dtype.numpy.type(number)
        node = ir.Constant(dtype, value, uses=(), free=frozenset(), volatile=False)
        return self._constants.setdefault((dtype, value.tobytes()), node)

    @property
    def _step(self) -> int:
        return self._steps.setdefault(self._line, len(self._steps))

    def _count_work(self) -> None:
        self._work += 1
        if self._work > MAX_WORK:
            raise LimitError(
                f"{self._line.file}, line {self._line.number}: the kernel has over {MAX_WORK:,} operations once its "
                "calls are inlined and its loops unrolled."
            )

    def _emit(self, statement: Any) -> None:
        self._count_work()
        if not self.is_unreachable:
            self._statements.append(statement)

    def _let(self, kind: type[N], *fields: Any, uses: tuple[Node, ...] = (), formulas: tuple[Expr, ...] = ()) -> N:
        """Compute a node here. It is taken to depend on every variable that is bound."""
        uses += ir.clamps_of(formulas, self._runtime)
        node = kind(*fields, uses=uses, free=frozenset((*self.launch.variables, *self._loops)), volatile=True)
        self._emit(ir.Let(self._step, node))
        return node

    @contextmanager
    def _inside(self, guards: Guards = (), statements: list[Any] | None = None) -> Iterator[list[Any]]:
        """Write to another list of statements, by default a new one, where these guards are known to hold."""
        statements = [] if statements is None else statements
        outer = self._statements, self._facts, self._clamps
        self._statements, self._facts, self._clamps = statements, self._facts + guards, dict(self._clamps)
        try:
            yield statements
        finally:
            self._statements, self._facts, self._clamps = outer

    def _node(self, value: Value) -> Node:
        if value.node is not None:
            return value.node
        if value.constant is not None:
            return self._constant_node(value.dtype, value.constant)
        if value.guards is None:
            return self._let(ir.Iota, value.dtype, value.formula)
        yes, no = (self._constant_node(PRED, truth) for truth in (True, False))
        node = ir.IfElse(PRED, value.guards, yes, no, uses=(), free=frozenset(), volatile=False)
        self._emit(ir.Let(self._step, node, ((), ())))
        return node

    def _runtime_variable(self, value: Value) -> Var:
        node = self._node(value)
        if node not in self._clamps:
            least, most = value.interval or value.dtype.limits
            lo, hi = (min(max(end, -MAX_DATA_INDEX), MAX_DATA_INDEX) for end in (least, most))
            variable = self._clamps[node] = Var(f"rt{len(self._runtime)}", lo, max(hi, lo + 1))
            self._runtime[variable] = self._let(ir.Clamp, variable, node, value.dtype, uses=(node,))
        return self._clamps[node]

    def _buffer(self, name: str, space: ir.Space, shape: Shape, is_variable: bool = False) -> Buffer:
        self._buffers.append(Buffer(name, space, shape, len(self._buffers), is_variable=is_variable))
        return self._buffers[-1]

    def _slot(self, name: str, dtype: DType) -> Cell:
        return Cell(self._buffer(name, "local", Shape(dtype), is_variable=True), 0, dtype, (), ex.ZERO)

    def _load(self, cell: Cell) -> Value:
        return Value(cell.dtype, node=self._let(ir.Load, cell, formulas=cell.formulas))

    def _store(self, cell: Cell, value: Value) -> None:
        self._emit(ir.Store(self._step, (cell,), (self._node(value),)))
