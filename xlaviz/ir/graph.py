"""Making the nodes of one kernel, so that equal values are one object and can be computed once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from itertools import count
from typing import Any, TypeVar

from xlaviz.hlo.memory import position
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import F32, F64, DType, Shape
from xlaviz.indexing.expr import Expr, Var
from xlaviz.indexing.index import as_expr
from xlaviz.indexing.simplify import simplify
from xlaviz.ir import body
from xlaviz.ir.body import Buffer, Cell, Clamp, Node, clamps_of, field_dtypes, free_variables

N = TypeVar("N", bound=Node)
Nodes = tuple[Node, ...]


def cells(buffer: Buffer, index: tuple[Expr, ...]) -> tuple[Cell, ...]:
    """Return each field of a buffer's element."""
    offset = simplify(as_expr(position(buffer.shape, index)))
    return tuple(Cell(buffer, n, dtype, index, offset) for n, dtype in enumerate(field_dtypes(buffer)))


@cache
def scalar_op(opcode: str, dtype: DType, *operands: DType) -> Instruction:
    """Return an elementwise instruction that belongs to no module, such as the arithmetic inside a dot."""
    parameters = (Instruction(f"p{n}", "parameter", Shape(t), (), {"number": n}) for n, t in enumerate(operands))
    return Instruction(opcode, opcode, Shape(dtype), tuple(parameters))


class Graph:
    """Asking for the same node twice gives the same object. Two loads are the same unless `invalidate` came between."""

    def __init__(self) -> None:
        self.runtime: dict[Var, Clamp] = {}
        self.folds = 0
        """How many folds have been asked for."""
        self._nodes: dict[Hashable, Any] = {}
        self._versions: dict[Buffer, int] = {}
        self._clock = count()
        self._fold_numbers: dict[Instruction, int] = {}

    def invalidate(self, buffers: Iterable[Buffer]) -> None:
        """Note that these buffers may have changed, so that an earlier load is not taken for a later one."""
        self._versions.update(dict.fromkeys(buffers, next(self._clock)))

    def node(
        self, kind: type[N], *fields: Any, uses: Nodes = (), formulas: Sequence[Expr] = (), branches: Nodes = ()
    ) -> N:
        """Return the node with these fields, given the nodes and formulas among them."""
        key: tuple[Any, ...] = (kind, *fields)
        return self._nodes.get(key) or self._add(key, kind, fields, uses, formulas, branches)

    def _add(
        self,
        key: Hashable,
        kind: type[N],
        fields: Sequence[Any],
        uses: Nodes = (),
        formulas: Sequence[Expr] = (),
        branches: Nodes = (),
        volatile: bool = False,
    ) -> N:
        uses += clamps_of(formulas, self.runtime)
        free = free_variables(formulas, self.runtime).union(*(node.free for node in uses + branches))
        if kind is body.Fold:
            free = free.difference(fields[2])
        volatile = volatile or any(node.volatile for node in uses + branches)
        return self._nodes.setdefault(key, kind(*fields, uses=uses, free=free, volatile=volatile))

    def constant(self, dtype: DType, value: Any) -> Node:
        number = dtype.numpy.type(value)
        return self._add((dtype, number.tobytes()), body.Constant, (dtype, number))

    def load(self, cell: Cell) -> body.Load:
        key = (cell.buffer, cell.field, cell.offset, self._versions.get(cell.buffer))
        volatile = cell.buffer.space != "input"
        return self._nodes.get(key) or self._add(key, body.Load, (cell,), formulas=(cell.offset,), volatile=volatile)

    def apply(self, instruction: Instruction, *operands: Node) -> Node:
        return self.node(body.Apply, instruction, operands, uses=operands)

    def convert(self, value: Node, source: DType, dest: DType) -> Node:
        return value if source is dest else self.apply(scalar_op("convert", dest, source), value)

    def count(self, formula: Expr, dtype: DType) -> Node:
        return self.node(body.Iota, dtype, formula, formulas=[formula])

    def parts(self, value: Node, dtype: DType) -> list[tuple[Node, DType]]:
        """Return a number with its type or, for a complex one, its real and imaginary parts."""
        if dtype.kind != "complex":
            return [(value, dtype)]
        real = F32 if dtype.bits == 64 else F64
        return [(self.apply(scalar_op(part, real, dtype), value), real) for part in ("real", "imag")]

    def picks(self, results: body.Call | body.Fold, count: int) -> Nodes:
        return tuple(self.node(body.Extract, results, part, uses=(results,)) for part in range(count))

    def fold_variables(self, fold: Instruction, ranges: Sequence[Var]) -> dict[Var, Expr]:
        """Return the variables of a fold's own loops, named apart from those of any loop around it."""
        number = self._fold_numbers.setdefault(fold, len(self._fold_numbers))
        return {v: Var(f"k{number}_{n}", v.lo, v.hi) for n, v in enumerate(ranges)}

    def clamped(self, value: Node, dtype: DType, like: Var) -> Expr:
        """Return an index for an integer value, clamped to the range of `like`: a constant if the value is one."""
        if isinstance(value, body.Constant):
            return as_expr(min(max(int(value.value), like.lo), like.hi))
        return self.variable(value, dtype, like)

    def variable(self, value: Node, dtype: DType, like: Var) -> Var:
        """Return a run-time variable with the range of `like`, and with its name too unless another has that."""
        key = (Clamp, value, like.lo, like.hi)
        if key not in self._nodes:
            taken = {variable.name for variable in self.runtime}
            name = next(name for name in (like.name, *(f"rt{n}" for n in range(len(taken) + 1))) if name not in taken)
            variable = Var(name, like.lo, like.hi)
            self.runtime[variable] = self._add(key, Clamp, (variable, value, dtype), (value,))
        return self._nodes[key].variable
