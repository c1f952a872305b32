"""Analyses of weighted sums that several simplification rules share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Bound, Expr, FloorDiv, Mod, Terms, Var

_MAX_DIVIDEND = 1 << 62


def constant_divisor(atom: Expr, kind: type[ex.Operation]) -> int:
    """Return n if `atom` is that kind of operation with a constant n > 0 on its right, else 0."""
    return max(atom.args[1].p, 0) if type(atom) is kind and atom.args[1].is_Integer else 0


def period(operation: ex.Operation, variable: Var) -> int:
    """Return by how much a variable must grow for a dividend to grow by a multiple of its constant divisor; else 0."""
    n = constant_divisor(operation, FloorDiv) or constant_divisor(operation, Mod)
    c = ex.terms(operation.args[0])[0].get(variable, 0)
    return n // math.gcd(n, c) if n and c else 0


def leads_negative(parts: Terms) -> bool:
    """Whether the coefficient of largest magnitude is negative.

    That holds for exactly one of a sum and its negation.
    """
    if min(parts.values(), default=0) >= 0:
        return False
    return max(parts.items(), key=lambda term: (abs(term[1]), [f.order for f in ex.factors(term[0])]))[1] < 0


def radix_splits(parts: Terms, multiple: int = 0) -> Iterator[tuple[int, Terms, Terms]]:
    """Yield, largest first, the ways to write a sum as `radix * high + low` with a radix that divides `multiple`."""
    radix = multiple
    for coefficient in sorted(map(abs, parts.values()), reverse=True):
        previous, radix = radix, math.gcd(radix, coefficient)
        if radix == 1:
            return
        if radix != previous:
            high = {atom: c // radix for atom, c in parts.items() if c % radix == 0}
            yield radix, high, {atom: c for atom, c in parts.items() if c % radix}


@ex.cached
def split_digits(e: Expr, multiple: int) -> tuple[int, Expr, Expr] | None:
    """Write `e` as `radix * high + low` with `0 <= low < radix`, for the largest proper divisor of `multiple`."""
    parts, constant = ex.terms(e)
    for radix, high, low in radix_splits(parts, multiple):
        lo, hi = ex.bounds_of_terms(low, constant)
        if hi - lo < radix and (carry := lo // radix) == hi // radix:
            return radix, ex.linear(high, carry), ex.linear(low, constant - carry * radix)
    return None


def as_one_quotient(e: Expr, *, may_grow: bool = False) -> tuple[Expr, int] | None:
    """Write `x // n + rest` as `(x + n * rest) // n`, if `e` has exactly one quotient with weight 1 or -1.

    Unless `may_grow` is true, return None if `x` and `rest` share variables. They do after each reshape of a transpose,
    so along a chain of those the dividend would grow by a factor at every step.
    """
    parts, constant = ex.terms(e)
    found = [atom for atom, c in parts.items() if abs(c) == 1 and constant_divisor(atom, FloorDiv)]
    if len(found) != 1:
        return None
    (quotient,) = found
    x, n, sign = quotient.args[0], quotient.args[1].p, parts[quotient]
    rest = [(atom, c * n) for atom, c in parts.items() if atom is not quotient]
    if not may_grow and any(ex.variables(atom) & quotient.symbols for atom, _ in rest):
        return None
    dividend = ex.combine([(x, sign), *rest], constant * n + (n - 1 if sign < 0 else 0))
    return None if _MAX_DIVIDEND < max(map(abs, ex.bounds(dividend))) < math.inf else (dividend, n)


def divide_terms(e: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Return `(quotient, rest)`, where the quotient takes each term that is plainly a multiple of a product."""
    (parts, constant), (monomials, offset) = ex.terms(e), ex.terms(divisor)
    if offset or len(monomials) != 1:
        return (ex.ONE, ex.ZERO) if e == divisor else (ex.ZERO, e)
    ((monomial, scale),) = monomials.items()
    needed = Counter(ex.factors(monomial))
    quotient, rest = [], {}
    for atom, c in parts.items():
        if c % scale == 0 and needed <= (present := Counter(ex.factors(atom))):
            quotient.append((ex.product((present - needed).elements()), c // scale))
        else:
            rest[atom] = c
    return ex.combine(quotient), ex.linear(rest, constant)


def at_most(a: Bound, b: Bound) -> bool:
    """Whether `a <= b` everywhere, as far as ranges show. Unlike `bounds`, this knows that `i <= N - 1`."""
    if ex.bounds(a)[1] <= ex.bounds(b)[0]:
        return True
    if isinstance(a, float) or isinstance(b, float):
        return False
    parts, constant = ex.terms(excess := ex.subtract(a, b))
    if ex.bounds(excess)[1] <= 0:
        return True
    worst = [(_largest(atom) if c > 0 else atom, c) for atom, c in parts.items()]
    return ex.bounds(ex.combine(worst, constant))[1] <= 0


def _largest(atom: Expr) -> Expr:
    """Return an upper bound on an atom, in terms of sizes where it can."""
    if atom.is_Mul and any(ex.bounds(factor)[0] < 0 for factor in atom.args):
        return atom
    result = ex.ONE
    for factor in ex.factors(atom):
        if type(factor) is Var and not isinstance(factor.hi, float):
            factor = factor.hi
        elif type(factor) is Mod and ex.bounds(factor.args[1])[0] >= 0:
            factor = ex.add(factor.args[1], -1)
        elif type(factor) is FloorDiv and not factor.inner and ex.bounds(factor.args[1])[0] >= 0:
            factor = _largest_quotient(factor)
        result = ex.mul(result, factor)
    return result


def _largest_quotient(quotient: FloorDiv) -> Expr:
    """(y * k - 1) // y is k - 1."""
    x, y = quotient.args
    if not ex.is_symbolic(most := lowest_and_highest(x)[1]):
        return quotient
    count, rest = divide_terms(ex.add(most, 1), y)
    return ex.add(count, -1) if rest is ex.ZERO else FloorDiv(most, y)


def lowest_and_highest(e: Expr) -> tuple[Bound, Bound]:
    """Return the range of `e` as `bounds` does, but with an infinite end as a formula in sizes where possible."""
    parts, constant = ex.terms(e)

    def end(number: Bound, sign: int) -> Bound:
        if not isinstance(number, float):
            return number
        extremes = [(_largest(atom) if c * sign > 0 else _smallest(atom), c) for atom, c in parts.items()]
        formula = ex.combine(extremes, constant)
        return number if ex.variables(formula) else ex.as_bound(formula)

    lo, hi = ex.bounds(e)
    return end(lo, -1), end(hi, 1)


def _smallest(atom: Expr) -> Expr | int:
    lo = ex.bounds(atom)[0]
    return atom if isinstance(lo, float) or not ex.variables(atom) else lo
