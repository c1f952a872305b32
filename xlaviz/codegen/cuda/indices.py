"""Index formulas, guards and array elements as C expressions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xlaviz.codegen.cuda.operations import c_type
from xlaviz.codegen.cuda.source import Source
from xlaviz.hlo.memory import position
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Expr, Var, bounds, terms
from xlaviz.indexing.simplify import simplify
from xlaviz.ir.accesses import trace
from xlaviz.ir.body import Body, Buffer, Cell, field_dtypes
from xlaviz.ir.guards import as_written

_LONGEST = 70
"""An operation with more characters than this gets a variable, so that shared parts are not written out each time."""


def stored_dimensions(buffer: Buffer) -> list[int]:
    """Return the dimensions of the C array for a shared or local buffer: major to minor, without those of size 1."""
    return [d for d in buffer.shape.major_to_minor if buffer.shape.dims[d] != 1]


def _without(formula: Expr, lane: Var | None) -> Expr:
    """Return the part of a sum that is worth a name: its terms without the constant and a vector's lane."""
    return ex.linear({atom: c for atom, c in terms(formula)[0].items() if lane not in ex.variables(atom)}, 0)


def _rounds_down(formula: Expr) -> bool:
    """Whether a formula is a quotient or a remainder that C's own operator could get wrong."""
    is_division = isinstance(formula, ex.FloorDiv | ex.Mod)
    return is_division and (bounds(formula.args[0])[0] < 0 or bounds(formula.args[1])[0] <= 0)


def _is_indexed(cell: Cell) -> bool:
    """Whether a cell's index gives its offset. In a hand-written kernel, memory may be read as another type."""
    if cell.dtype is not field_dtypes(cell.buffer)[cell.field]:
        return False
    return simplify(position(cell.buffer.shape, cell.index).expr) == cell.offset


def _global_index(cell: Cell) -> tuple[Sequence[Expr], Sequence[int], Sequence[str]]:
    """Return coordinates, their strides and their names. The logical index is used unless the offset is simpler."""
    shape = cell.buffer.shape
    varying = [d for d in shape.major_to_minor if not cell.index[d].is_Integer]
    is_longer = len(ex.operations(cell.index)) > len(ex.operations([cell.offset]))
    if (
        len(varying) < 2
        or is_longer
        or not _is_indexed(cell)
        or any(not ex.variables(e) <= ex.variables(cell.offset) for e in cell.index)
    ):
        return [cell.offset], [1], ["i"]
    names = ("row", "col") if shape.rank == 2 else [f"i{d}" for d in range(shape.rank)]
    return cell.index, shape.strides, names


class CIndices:
    """All of a kernel's indices have one type. If `overflows` is set after writing with `int`, they need 64 bits."""

    def __init__(self, body: Body, source: Source, is_wide: bool) -> None:
        self.body, self.source, self.is_wide = body, source, is_wide
        self.type = "long long" if is_wide else "int"
        self.overflows = False
        self.lane: Var | None = None
        self.hints: dict[Expr, str] = {}
        """What to call a formula, if it is a coordinate in global memory."""
        for access in trace(body).accesses:
            if access.cell.buffer.is_global:
                coordinates, _, names = _global_index(access.cell)
                for coordinate, name in zip(coordinates, names, strict=True):
                    self.hints.setdefault(_without(coordinate, access.place.lane), name)

    def text(self, formula: Expr | int) -> str:
        scope, written = self.source.scope, dict[Expr, str]()
        for operation in ex.operations([formula], scope.__contains__):
            written[operation] = self._operation(operation, written)
            if len(written[operation]) > _LONGEST:
                scope[operation] = self.source.declare(f"const {self.type}", "index", written[operation])
        return self._sum(formula, written)

    def _sum(self, formula: Expr | int, written: dict[Expr, str]) -> str:
        """Write the terms with the largest coefficients first."""
        scope, (parts, constant) = self.source.scope, terms(self._with_names(formula))
        reach = abs(constant) + sum(abs(c) * max(1, *map(abs, bounds(atom))) for atom, c in parts.items())
        self.overflows |= reach >= 2**31
        summands = []
        for atom, c in sorted(parts.items(), key=lambda part: (part[1] < 0, -abs(part[1]))):
            if abs(c) == 1 and not atom.is_Mul:
                summands.append((c, scope.get(atom) or written[atom]))
            else:
                factors = [self._factor(factor, written) for factor in ex.factors(atom)]
                summands.append((c, " * ".join([*factors, *[str(abs(c))] * (abs(c) != 1)])))
        if constant or not parts:
            summands.insert(
                0 if constant > 0 and all(c < 0 for c, _ in summands) else len(summands), (constant, str(abs(constant)))
            )
        text = "".join(f" {'-' if c < 0 else '+'} {summand}" for c, summand in summands)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    def _factor(self, formula: Expr, written: dict[Expr, str]) -> str:
        text = self._sum(formula, written)
        is_grouped = isinstance(formula, ex.Xor | ex.Equal | ex.Min | ex.Max) or _rounds_down(formula)
        return text if is_grouped or text.isidentifier() or text.isdigit() else f"({text})"

    def _operation(self, operation: ex.Operation, written: dict[Expr, str]) -> str:
        first, second = operation.args
        if isinstance(operation, ex.Min | ex.Max):
            sides = (self._sum(side, written) + "LL" * (self.is_wide and side.is_Integer) for side in operation.args)
            return f"{type(operation).__name__.lower()}({', '.join(sides)})"
        if _rounds_down(operation):
            name = "floor_div" if isinstance(operation, ex.FloorDiv) else "floor_mod"
            return f"{name}({self._sum(first, written)}, {self._sum(second, written)})"
        forms = {
            ex.FloorDiv: "{} / {}",
            ex.Mod: "{} % {}",
            ex.Xor: "({} ^ {})",
            ex.Equal: f"({self.type})({{}} == {{}})",
        }
        return forms[type(operation)].format(self._factor(first, written), self._factor(second, written))

    def named(self, formula: Expr, hint: str | None = None) -> Expr:
        """Return a formula with its main part replaced by a variable, which is declared if there is a name for it."""
        scope, part = self.source.scope, _without(formula, self.lane)
        hint, size = self.hints.get(part, hint), len(terms(part)[0]) + len(ex.operations([part], scope.__contains__))
        if hint and size > 1 and ("named", part) not in scope:
            name = self.source.declare(f"const {self.type}", hint, self.text(part))
            scope["named", part] = variable = Var(f"named {name}", *bounds(part))
            scope[variable] = name
        return self._with_names(formula)

    def _with_names(self, formula: Expr | int) -> Expr | int:
        part = _without(formula, self.lane)
        variable = self.source.scope.get(("named", part))
        return formula if variable is None else ex.add(variable, ex.subtract(formula, part))

    def condition(self, guards: Iterable[Constraint]) -> str:
        """Return a test of all the guards, which is empty if they always hold."""
        tests = []
        for formula, lo, hi in as_written(self.body, guards, self.source.scope):
            if not ex.is_symbolic(lo, hi) and (constant := terms(formula)[1]):
                formula, lo, hi = ex.add(formula, -constant), lo - constant, hi - constant
            least, most = bounds(formula)
            sides = [(">=", lo)] * (ex.is_symbolic(lo) or lo > least) + [("<", hi + 1)] * (
                ex.is_symbolic(hi) or hi < most
            )
            sides = [("==", lo)] if lo == hi else sides
            text = self.text(self.named(formula, "index" if len(sides) > 1 else None))
            tests += [f"{text} {relation} {self.text(limit)}" for relation, limit in sides]
        return " && ".join(tests)

    def element(self, cell: Cell, lane: int | None = None) -> str:
        """Return a cell as an element of its array, with the layout applied. `lane` is a value for a vector's lane."""

        def coordinate(formula: Expr, hint: str | None = None) -> Expr:
            formula = self.named(formula, hint)
            return formula if lane is None else simplify(ex.substitute(formula, {self.lane: lane}))

        array = self.source.scope[cell.buffer, cell.field]
        if not cell.buffer.is_global and _is_indexed(cell):
            return array + "".join(f"[{self.text(coordinate(cell.index[d]))}]" for d in stored_dimensions(cell.buffer))
        if not cell.buffer.is_global or cell.dtype is not field_dtypes(cell.buffer)[cell.field]:
            const = "const " * (cell.buffer.is_global and cell.buffer not in self.body.written)
            array = f"(({const}{c_type(cell.dtype)}*){'&' * (not cell.buffer.is_global)}{array})"
        formulas, strides, names = _global_index(cell)
        offset = ex.add(*map(ex.mul, map(coordinate, formulas, names), strides))
        return f"{array}[{self.text(offset)}]"
