"""The builder for an emitter's kernel, which can also compute the elements of its fusion's values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

from xlaviz.analysis.in_place import in_place_operands
from xlaviz.frontend.builder import ArrayView, Builder, Value
from xlaviz.frontend.python.operators import unify
from xlaviz.hlo.module import Computation, post_order
from xlaviz.hlo.shape import PRED, S64, Shape
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Expr, Var
from xlaviz.indexing.simplify import simplify
from xlaviz.ir import body as ir
from xlaviz.ir.body import Body, Buffer, Node, Statement
from xlaviz.ir.hardware import ALIGNMENT
from xlaviz.ir.loops import limits
from xlaviz.ir.sites import cell_of
from xlaviz.ir.unrolling import nest_iterations
from xlaviz.schedule.device import Device
from xlaviz.schedule.steps import inputs, outputs
from xlaviz.schedule.values import undecided

MAX_UNROLL, MAX_UNROLLED_ITERATIONS = 16, 1536
"""A loop's code then fits in the instruction cache."""

Point = dict[Var, Expr]
"""The kernel's formula for each variable of an expansion."""


class FusionBuilder(Builder):
    """The kernel's first parameters are the fusion's inputs and then its outputs."""

    def __init__(self, name: str, computation: Computation, device: Device, grid: Any, block: Any) -> None:
        super().__init__(name, device, grid, block, 0, unify)
        self.computation = computation
        self.arrays = {b: self.array(b.name, b.shape) for b in (*inputs(computation), *outputs(computation))}

    def shared(self, name: str, shape: Shape, key: Any = None) -> ArrayView:
        """An emitter may use all that a launch can ask for, which `finish` checks."""
        return self._declare(name, "shared", shape, key)

    def _body(self, written: Sequence[Any], annotate: Callable[[], Body] | None) -> Body:
        body = super()._body(written, annotate)
        arrays, first_output = body.buffers_in("argument"), len(self.computation.parameters)
        aliases = {arrays[i]: arrays[first_output + o] for o, i in in_place_operands(self.computation).items()}
        statements = tuple(map(_unrolled, body.statements))
        return replace(body, statements=statements, aliases=aliases, specification=self.computation)

    def points(self, variables: Sequence[Var], index: Sequence[Value], count: int = 1, axis: int = -1) -> list[Point]:
        """Return an index of the kernel's, and the next ones along an axis."""
        if len(index) != len(variables):
            raise self.error(f"This value has {len(variables)} dimensions, but is given {len(index)} indices.")
        first = {v: simplify(self._formula(self._long(i))) for v, i in zip(variables, index, strict=True)}
        return [first, *(first | {variables[axis]: ex.add(first[variables[axis]], n)} for n in range(1, count))]

    def evaluate(
        self, nodes: Sequence[Node], points: Sequence[Point], given: Sequence[Mapping[Node, Value]] = ()
    ) -> list[tuple[Value, ...]]:
        """Compute an expansion's nodes at each point. `given` has, for each, the values that the kernel supplies."""
        known = [dict(values) for values in given] or [{} for _ in points]
        for node in post_order(nodes, attrgetter("uses")):
            if isinstance(node, ir.Load) and not node.uses and node not in known[0]:
                for values, value in zip(known, self._load_each(node.cell, points), strict=True):
                    values[node] = value
        return [self._values_of(nodes, dict(point), values) for point, values in zip(points, known, strict=True)]

    def _values_of(self, nodes: Sequence[Node], point: Point, known: dict[Node, Value]) -> tuple[Value, ...]:
        for node in post_order(nodes, attrgetter("uses")):
            if node not in known:
                known[node] = self._compute(node, point, known)
        return tuple(known[node] for node in nodes)

    def _compute(self, node: Node, point: Point, known: dict[Node, Value]) -> Value:
        match node:
            case ir.Constant(dtype, value):
                return self.constant(dtype, value)
            case ir.Load(cell):
                return self.load(self._element(cell, point))
            case ir.Iota(dtype, index):
                return self.convert(_at(index, point), dtype)
            case ir.Lookup(constant, position):
                table = self.constant_array(constant.name, constant["literal"].ravel())
                return self.load(self.subscript(table, _at(position, point)))
            case ir.Apply(instruction, operands):
                uses = tuple(self._node(known[operand]) for operand in operands)
                return Value(instruction.dtype, node=self._let(ir.Apply, instruction, uses, uses=uses))
            case ir.Clamp(variable, operand):
                start = known[operand]
                inside = self.apply("maximum", self._long(start), variable.lo)
                inside = self.apply("minimum", inside, variable.hi)
                point[variable] = self._formula(replace(inside, interval=(variable.lo, variable.hi)))
                return start
        assert isinstance(node, ir.IfElse), "`Operand` and `Result` refuse other nodes"

        def side(chosen: Node) -> Value:
            return self._values_of([chosen], dict(point), dict(known))[0]

        guards = undecided(ex.substitute_guards(node.guards, point), self._facts)
        holds = self.constant(PRED, False) if guards is None else Value(PRED, guards=guards)
        return self.if_(holds, partial(side, node.then), partial(side, node.otherwise))

    def _element(self, cell: ir.Cell, point: Point) -> ArrayView:
        view = self.arrays[cell.buffer]
        for formula in cell.index:
            view = self.subscript(view, _at(formula, point))
        return view

    def _load_each(self, cell: ir.Cell, points: Sequence[Point]) -> list[Value]:
        loaded: dict[Expr, Value] = {}
        offsets = [_at(cell.offset, point).formula for point in points]
        width = aligned_width(offsets, cell.buffer)
        for at in range(0, len(points), width):
            if offsets[at] not in loaded:
                values = self.load_vector(self._element(cell, points[at]), width)
                loaded.update(zip(offsets[at:], values, strict=False))
        return [loaded[offset] for offset in offsets]

    def store_each(self, cell: ir.Cell, points: Sequence[Point], values: Sequence[Value]) -> None:
        """Store a value at each point, with the widest accesses that are aligned."""
        width = aligned_width([_at(cell.offset, point).formula for point in points], cell.buffer)
        for at in range(0, len(points), width):
            self.store_vector(self._element(cell, points[at]), values[at : at + width])


def _unrolled(statement: Statement) -> Statement:
    """Write out each loop that indexes a local array, and much of one that has only such loops and no barrier.

    An emitter bounds its own sizes, so its local arrays are always registers.
    """
    if not isinstance(statement, ir.Compound):
        return statement
    statement = statement._replace(body=tuple(map(_unrolled, statement.body)))
    if not isinstance(statement, ir.For):
        return statement
    inner, variable = list(ir.walk(statement.body)), statement.variable
    cells = (cell for s in inner if (cell := cell_of(s)) and cell.buffer.space == "local")
    loops = [s for s in inner if isinstance(s, ir.For)]
    is_straight = all(loop.unroll == loop.variable.extent for loop in loops) and not any(
        isinstance(s, ir.SyncThreads | ir.While) for s in inner
    )
    if any(variable in ex.variables(cell.offset) for cell in cells):
        return statement._replace(unroll=variable.extent)
    if not loops or not is_straight or limits(variable, statement.body):
        return statement
    most = min(MAX_UNROLL, MAX_UNROLLED_ITERATIONS // nest_iterations(statement.body))
    return statement._replace(unroll=max(n for n in range(1, max(1, most) + 1) if variable.extent % n == 0))


def _at(formula: Expr, point: Point) -> Value:
    return Value(S64, simplify(ex.substitute(formula, point)))


def aligned_width(offsets: Sequence[Any], buffer: Buffer) -> int:
    """Return how many of these elements one aligned access can move."""
    width = ALIGNMENT // buffer.shape.dtype.bytes
    if any(simplify(ex.subtract(offset, offsets[0])) != n for n, offset in enumerate(offsets)):
        return 1
    while len(offsets) % width or simplify(ex.mod(offsets[0], width)) != 0:
        width //= 2
    return width
