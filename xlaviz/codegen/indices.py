"""Index formulas as integer instructions. Each is 32 bits wide where its range proves that enough."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from itertools import groupby

from llvmlite import ir

from xlaviz.codegen.flow import Flow
from xlaviz.codegen.ir_types import I32, I64, integer
from xlaviz.errors import LimitError
from xlaviz.indexing.expr import (
    Constraint,
    Equal,
    Expr,
    FloorDiv,
    Max,
    Min,
    Mod,
    Terms,
    Xor,
    add,
    bounds,
    linear,
    operations,
    symbols,
    terms,
)
from xlaviz.indexing.powers import is_power_of_two

Addends = Sequence[ir.Value]
"""Values that stand for their sum."""
_NO_WRAP = ("nsw",)


def integer_type(*extremes: float) -> ir.IntType:
    """Return the narrowest type for numbers of these sizes. Sizes known only at run time fit in 64 bits."""
    largest = max(map(abs, extremes))
    if 2**63 <= largest < float("inf"):
        raise LimitError(f"An index can reach {largest}, which does not fit in 64 bits.")
    return I32 if largest < 2**31 else I64


class Indices:
    """Emits formulas over the variables in `flow.known`."""

    def __init__(self, flow: Flow, splits_sums: bool = False) -> None:
        self.flow, self.pure, self.splits_sums = flow, flow.pure, splits_sums

    def resize(self, value: ir.Value, kind: ir.IntType) -> ir.Value:
        if value.type.width == kind.width:
            return value
        if isinstance(value, ir.Constant):
            return integer(kind, value.constant)
        return self.pure("sext" if value.type.width < kind.width else "trunc", value, kind)

    def value(self, formula: Expr, kind: ir.IntType | None = None) -> ir.Value:
        known = self.flow.known
        if formula not in known:
            for part in (*operations([formula], known.__contains__), formula):  # Inner ones first, with no recursion.
                if part not in known:
                    known[part] = self._emit(part)
        return self.resize(known[formula], kind or integer_type(*bounds(formula)))

    def addends(self, formula: Expr) -> Addends:
        """Return a formula as one value or, if sums are split, as one for each depth of loops and then a constant."""
        return self._by_depth(*terms(formula)) if self.splits_sums else [self.value(formula)]

    def holds(self, guards: Iterable[Constraint]) -> ir.Value | None:
        """Return whether all guards hold, or None if there is nothing to test."""
        tests = []
        for formula, lo, hi in guards:
            least, most = bounds(formula)
            sides = [("==", lo)] if lo == hi else [(">=", lo)] * _may(lo, least, 1) + [("<=", hi)] * _may(hi, most, -1)
            for comparison, limit in sides:
                tests.append(self._compare(comparison, formula, limit))
        return reduce(partial(self.pure, "and_"), sorted(tests, key=self.flow.depth)) if tests else None

    def _compare(self, comparison: str, formula: Expr, limit: int | Expr) -> ir.Value:
        """If sums are split, the terms of unrolled loops go to the limit's side, which is a constant in each copy."""
        pure, known = self.pure, self.flow.known
        if not isinstance(limit, int):
            return pure("icmp_signed", comparison, self.value(formula, I64), self.value(limit, I64))
        parts = terms(formula)[0].items() if self.splits_sums else ()
        moved = {atom: -c for atom, c in parts if all(known[s] in self.flow.unrolled for s in symbols(atom))}
        if not moved:
            kind = integer_type(*bounds(formula), limit)
            return pure("icmp_signed", comparison, self.value(formula, kind), integer(kind, limit))
        left, right = add(formula, linear(moved)), linear(moved, limit)
        (least, most), kind = bounds(left), integer_type(*bounds(left), *bounds(right))
        test = pure("icmp_signed", comparison, self.value(left, kind), end := self.value(right, kind))
        if comparison == "==" or math.isinf(worst := most if comparison == "<=" else least):
            return test
        # LLVM knows less of the left side's range than we do. This removes the test from the copies that always pass.
        return pure("or_", pure("icmp_signed", comparison, integer(kind, worst), end), test)

    def _emit(self, formula: Expr) -> ir.Value:
        coefficients, constant = terms(formula)
        if constant or list(coefficients.items()) != [(formula, 1)]:
            return self._sum(self._by_depth(coefficients, constant))
        if isinstance(formula, FloorDiv | Mod):
            return self._divide(formula.args[0], formula.args[1], wants_quotient=isinstance(formula, FloorDiv))
        kind = integer_type(*bounds(formula), *(end for part in formula.args for end in bounds(part)))
        pure, parts = self.pure, [self.value(part, kind) for part in formula.args]
        if isinstance(formula, Equal):
            return pure("zext", pure("icmp_signed", "==", *parts), I32)
        if isinstance(formula, Min | Max):
            return pure("select", pure("icmp_signed", "<" if isinstance(formula, Min) else ">", *parts), *parts)
        return reduce(partial(pure, "xor" if isinstance(formula, Xor) else "mul"), parts)

    def _by_depth(self, parts: Terms, constant: int) -> Addends:
        """Add up the terms of each depth of loops, outermost first."""
        sizes = (abs(c) * max(1, *map(abs, bounds(atom))) for atom, c in parts.items())
        kind, known = integer_type(abs(constant) + sum(sizes)), self.flow.known

        def depth(atom: Expr) -> int:
            return max(self.flow.depth(known[symbol]) for symbol in symbols(atom))

        def product(atom: Expr) -> ir.Value:
            value = self.value(atom, kind)
            return value if parts[atom] == 1 else self.pure("mul", value, integer(kind, parts[atom]), flags=_NO_WRAP)

        sums = [self._sum(map(product, atoms)) for _, atoms in groupby(sorted(parts, key=depth), depth)]
        return [*sums, integer(kind, constant)] if constant or not sums else sums

    def _sum(self, addends: Iterable[ir.Value]) -> ir.Value:
        return reduce(partial(self.pure, "add", flags=_NO_WRAP), addends)

    def _divide(self, top: Expr, bottom: Expr, wants_quotient: bool) -> ir.Value:
        """Round down. What may be negative is first lifted by a multiple of the divisor, to divide unsigned."""
        pure, (least, most), (low, high) = self.pure, bounds(top), bounds(bottom)
        if low > 0 and (least >= 0 or (low == high and least > -float("inf"))):
            lifts = max(0, -(least // low))
            kind = integer_type(least, most + lifts * low, lifts * low, high)
            x, n = self.value(top, kind), self.value(bottom, kind)
            x = pure("add", x, integer(kind, lifts * low)) if lifts else x
            if not wants_quotient and self.splits_sums and self.flow.in_rolled_loop(x) and not is_power_of_two(low):
                # LLVM's strength reduction would take a remainder apart, and then divide in 64 bits.
                flags = ("nuw", "nsw")
                return pure("sub", x, pure("mul", pure("udiv", x, n), n, flags=flags), flags=flags)
            if not wants_quotient:
                return pure("urem", x, n)
            return pure("sub", pure("udiv", x, n), integer(kind, lifts)) if lifts else pure("udiv", x, n)
        kind = integer_type(least, most, low, high)
        x, n, zero = self.value(top, kind), self.value(bottom, kind), integer(kind, 0)
        n = pure("select", pure("icmp_signed", "==", n, zero), integer(kind, 1), n)
        if least >= 0 and low >= 0:
            return pure("udiv" if wants_quotient else "urem", x, n)
        left = pure("srem", x, n)
        differ = pure("icmp_signed", "<", pure("xor", left, n), zero)
        rounded_up = pure("and_", pure("icmp_signed", "!=", left, zero), differ)
        if wants_quotient:
            return pure("sub", pure("sdiv", x, n), pure("zext", rounded_up, kind))
        return pure("add", left, pure("select", rounded_up, n, zero))


def _may(limit: int | Expr, extreme: float, sign: int) -> bool:
    """Whether a formula that reaches `extreme` can be on the wrong side of a limit."""
    return bool(sign * extreme < sign * limit) if isinstance(limit, int | float) else True
