"""Index formulas as integer instructions. Each is 32 bits wide where its range proves that enough."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from llvmlite import ir

from xlaviz.codegen.flow import Flow
from xlaviz.codegen.ir_types import I32, I64
from xlaviz.errors import LimitError
from xlaviz.indexing.expr import (
    Constraint,
    Equal,
    Expr,
    FloorDiv,
    Max,
    Min,
    Mod,
    Xor,
    bounds,
    operations,
    terms,
    variables,
)


def integer_type(*extremes: float) -> ir.IntType:
    """Return the narrowest type for numbers of these sizes. Sizes known only at run time fit in 64 bits."""
    largest = max(map(abs, extremes))
    if 2**63 <= largest < float("inf"):
        raise LimitError(f"An index can reach {largest}, which does not fit in 64 bits.")
    return I32 if largest < 2**31 else I64


class Indices:
    """Emits formulas over the variables in `flow.known`."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.builder = flow.builder

    def resize(self, value: ir.Value, kind: ir.IntType) -> ir.Value:
        if isinstance(value, ir.Constant):
            return kind(value.constant)
        return (self.builder.sext if value.type.width < kind.width else self.builder.trunc)(value, kind)

    def value(self, formula: Expr, kind: ir.IntType | None = None) -> ir.Value:
        known = self.flow.known
        if formula not in known:
            for part in (*operations([formula], known.__contains__), formula):  # Inner ones first, with no recursion.
                if part not in known:
                    known[part] = self._emit(part)
        return self.resize(known[formula], kind or integer_type(*bounds(formula)))

    def holds(self, guards: Iterable[Constraint]) -> ir.Value | None:
        """Return whether all guards hold, or None if there is nothing to test."""
        tests = []
        for formula, lo, hi in guards:
            least, most = bounds(formula)
            sides = [("==", lo)] if lo == hi else [(">=", lo)] * _may(lo, least, 1) + [("<=", hi)] * _may(hi, most, -1)
            for comparison, limit in sides:
                kind = integer_type(least, most, limit) if isinstance(limit, int) else I64
                other = kind(limit) if isinstance(limit, int) else self.value(limit, kind)
                tests.append(self.builder.icmp_signed(comparison, self.value(formula, kind), other))
        return reduce(self.builder.and_, tests) if tests else None

    def _emit(self, formula: Expr) -> ir.Value:
        coefficients, constant = terms(formula)
        if constant or list(coefficients.items()) != [(formula, 1)]:
            return self._sum(coefficients.items(), constant)
        if isinstance(formula, FloorDiv | Mod):
            return self._divide(formula.args[0], formula.args[1], wants_quotient=isinstance(formula, FloorDiv))
        kind = integer_type(*bounds(formula), *(end for part in formula.args for end in bounds(part)))
        builder = self.builder
        if isinstance(formula, Equal):
            return builder.zext(builder.icmp_signed("==", *(self.value(part, kind) for part in formula.args)), I32)
        if isinstance(formula, Min | Max):
            order = "<" if isinstance(formula, Min) else ">"
            parts = (self.value(part, kind) for part in formula.args)
            return reduce(lambda a, b: builder.select(builder.icmp_signed(order, a, b), a, b), parts)
        return reduce(
            builder.xor if isinstance(formula, Xor) else builder.mul, (self.value(a, kind) for a in formula.args)
        )

    def _sum(self, parts: Iterable[tuple[Expr, int]], constant: int) -> ir.Value:
        """Terms of outer loops come first and the constant last, so that LLVM can hoist the ones and fold the other."""
        depth = {variable: n for n, variable in enumerate(self.flow.known) if getattr(variable, "is_Symbol", False)}
        ordered = sorted(parts, key=lambda part: max((depth[v] for v in variables(part[0])), default=0))
        kind = integer_type(abs(constant) + sum(abs(c) * max(1, *map(abs, bounds(atom))) for atom, c in ordered))
        addends = []
        for atom, coefficient in ordered:
            value = self.value(atom, kind)
            addends.append(value if coefficient == 1 else self.builder.mul(value, kind(coefficient), flags=["nsw"]))
        if constant or not addends:
            addends.append(kind(constant))
        return reduce(lambda a, b: self.builder.add(a, b, flags=["nsw"]), addends)

    def _divide(self, top: Expr, bottom: Expr, wants_quotient: bool) -> ir.Value:
        """Round down. What may be negative is first lifted by a multiple of the divisor, to divide unsigned."""
        builder, (least, most), (low, high) = self.builder, bounds(top), bounds(bottom)
        if low > 0 and (least >= 0 or (low == high and least > -float("inf"))):
            lifts = max(0, -(least // low))
            kind = integer_type(least, most + lifts * low, lifts * low, high)
            x, n = self.value(top, kind), self.value(bottom, kind)
            x = builder.add(x, kind(lifts * low)) if lifts else x
            if not wants_quotient:
                return builder.urem(x, n)
            return builder.sub(builder.udiv(x, n), kind(lifts)) if lifts else builder.udiv(x, n)
        kind = integer_type(least, most, low, high)
        x, n, zero = self.value(top, kind), self.value(bottom, kind), kind(0)
        n = builder.select(builder.icmp_signed("==", n, zero), kind(1), n)
        if least >= 0 and low >= 0:
            return (builder.udiv if wants_quotient else builder.urem)(x, n)
        left = builder.srem(x, n)
        rounded_up = builder.and_(
            builder.icmp_signed("!=", left, zero), builder.icmp_signed("<", builder.xor(left, n), zero)
        )
        if wants_quotient:
            return builder.sub(builder.sdiv(x, n), builder.zext(rounded_up, kind))
        return builder.add(left, builder.select(rounded_up, n, zero))


def _may(limit: int | Expr, extreme: float, sign: int) -> bool:
    """Whether a formula that reaches `extreme` can be on the wrong side of a limit."""
    return bool(sign * extreme < sign * limit) if isinstance(limit, int | float) else True
