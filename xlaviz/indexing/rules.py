"""The table of rules that simplify expressions.

A rule gets an expression whose parts are already simplified, and returns an equal one, or None if it does not apply.
Several rules treat an index as a number in a mixed radix, whose digits have the form `x // a % b`. The normal form
writes each digit that way, moves out of a division every term that it can, and has no negative dividend over a
constant.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from xlaviz.indexing import expr as ex
from xlaviz.indexing import intervals
from xlaviz.indexing.expr import Expr, FloorDiv, Max, Min, Mod, Operation, Terms, Var, Xor
from xlaviz.indexing.sums import (
    as_one_quotient,
    at_most,
    constant_divisor,
    divide_terms,
    leads_negative,
    split_digits,
)

Simplify: TypeAlias = Callable[[Expr], Expr]


class RewriteRule(NamedTuple):
    name: str
    kinds: tuple[str, ...]
    apply: Callable[[Expr, Simplify], Expr | None]


def kind_of(e: Expr) -> str:
    """Return the name under which the table lists the rules for `e`. `n` is a positive constant, `y` anything else."""
    if type(e) is FloorDiv:
        return "x // n" if constant_divisor(e, FloorDiv) else "x // y"
    if type(e) is Mod:
        return "x % n" if constant_divisor(e, Mod) else "x % y"
    return _KINDS.get(type(e), "sum" if e.is_Add else "")


def _divided(e: Operation, quotient: Expr | int, x: Expr | int) -> Expr:
    """Return the value of the division or remainder `e`, given that its dividend is `quotient * divisor + x`."""
    rest = type(e)(x, e.args[1])
    return ex.add(quotient, rest) if type(e) is FloorDiv else rest


def one_value(e: Expr, _: Simplify) -> Expr | None:
    """An expression whose range has only one value equals that value."""
    lo, hi = e.interval
    return ex.wrap(lo) if lo == hi else None


def mod_in_range(e: Mod, _: Simplify) -> Expr | None:
    """x % n = x - k * n, if x stays between k * n and the next multiple."""
    x, n = e.args[0], e.args[1].p
    lo, hi = intervals.floordiv(ex.bounds(x), (n, n))
    return ex.add(x, -lo * n) if lo == hi else None


def take_out_multiples(e: Operation, _: Simplify) -> Expr | None:
    """(n * a + b) // n = a + b // n, and (n * a + b) % n = b % n."""
    (parts, constant), n = ex.terms(e.args[0]), e.args[1].p
    whole = {atom: c // n for atom, c in parts.items() if c % n == 0}
    if not whole:
        return None
    return _divided(e, ex.linear(whole), ex.linear({atom: c for atom, c in parts.items() if c % n}, constant))


def split_off_low_digit(e: Operation, _: Simplify) -> Expr | None:
    """(g * a + b) // (g * m) = a // m, and (g * a + b) % (g * m) = a % m * g + b, if 0 <= b < g."""
    x, n = e.args[0], e.args[1].p
    if (found := split_digits(x, n)) is None:
        return None
    radix, high, low = found
    rest = type(e)(high, n // radix)
    return rest if type(e) is FloorDiv else ex.combine([(rest, radix), (low, 1)])


def nested_floordiv(e: FloorDiv, _: Simplify) -> Expr | None:
    """(x // m + a) // n = (x + m * a) // (m * n)."""
    found = as_one_quotient(e.args[0])
    return FloorDiv(found[0], found[1] * e.args[1].p) if found else None


def divide_before_mod(e: FloorDiv, _: Simplify) -> Expr | None:
    """x % (n * m) // n = x // n % m."""
    inner, n = e.args[0], e.args[1].p
    modulus = constant_divisor(inner, Mod)
    return Mod(FloorDiv(inner.args[0], n), modulus // n) if modulus and modulus % n == 0 else None


def nested_mod(e: Mod, _: Simplify) -> Expr | None:
    """(x % (n * m) + c) % n = (x + c) % n."""
    (parts, constant), n = ex.terms(e.args[0]), e.args[1].p
    if len(parts) != 1:
        return None
    ((inner, weight),) = parts.items()
    modulus = constant_divisor(inner, Mod)
    return Mod(ex.add(inner.args[0], constant), n) if weight == 1 and modulus and modulus % n == 0 else None


def count_forwards(e: Operation, _: Simplify) -> Expr | None:
    """-x // n = -((x + n - 1) // n), and -x % n = n - 1 - (x + n - 1) % n."""
    x, n = e.args[0], e.args[1].p
    if not leads_negative(ex.terms(x)[0]):
        return None
    return ex.subtract(0 if type(e) is FloorDiv else n - 1, type(e)(ex.subtract(n - 1, x), n))


def start_in_first_period(e: Operation, _: Simplify) -> Expr | None:
    """Move multiples of n between the dividend and the quotient, until the dividend starts in [0, n)."""
    x, n = e.args[0], e.args[1].p
    constant, lo = ex.terms(x)[1], ex.bounds(x)[0]
    needs_no_constant = constant % n == 0 and lo >= constant
    periods = constant // n if needs_no_constant or not intervals.is_finite(lo) else lo // n
    return _divided(e, periods, ex.add(x, -periods * n)) if periods else None


def positive_divisor(e: Operation, _: Simplify) -> Expr | None:
    """x // -n = -x // n, and x % -n = -(-x % n)."""
    x, n = e.args
    if not n.is_Integer:
        return None
    flipped = type(e)(ex.mul(x, -1), -n.p)
    return ex.ZERO if n.p == 0 else flipped if type(e) is FloorDiv else ex.mul(flipped, -1)


def take_out_symbolic_multiples(e: Operation, _: Simplify) -> Expr | None:
    """(y * a + b) // y = a + b // y, and (y * a + b) % y = b % y."""
    quotient, rest = divide_terms(*e.args)
    return None if quotient is ex.ZERO else _divided(e, quotient, rest)


def below_divisor(e: Operation, _: Simplify) -> Expr | None:
    """x // y = 0 and x % y = x, if 0 <= x < y."""
    x, y = e.args
    if x is ex.ZERO or (at_most(0, x) and at_most(ex.add(x, 1), y)):
        return ex.ZERO if type(e) is FloorDiv else x
    return None


def nested_symbolic_floordiv(e: FloorDiv, _: Simplify) -> Expr | None:
    """x // y // z = x // (y * z), if z is positive."""
    inner, z = e.args
    if type(inner) is FloorDiv and ex.bounds(z)[0] >= 0:
        return FloorDiv(inner.args[0], ex.mul(inner.args[1], z))
    return None


def ordered_arguments(e: Min | Max, _: Simplify) -> Expr | None:
    """min(a, b) = a and max(a, b) = b, if a <= b."""
    for a, b in (e.args, e.args[::-1]):
        if at_most(a, b):
            return a if type(e) is Min else b
    return None


def xor_cancels(e: Xor, _: Simplify) -> Expr | None:
    """a ^ 0 = a, a ^ a = 0, and a ^ (a ^ b) = b."""
    for a, other in (e.args, e.args[::-1]):
        if other is ex.ZERO:
            return a
        if other == a:
            return ex.ZERO
        if type(other) is Xor and a in other.args:
            return other.args[other.args[0] == a]
    return None


def xor_by_fields(e: Xor, _: Simplify) -> Expr | None:
    """Move out of a xor the bits of one side that lie above or below all the bits of the other."""
    for a, b in (e.args, e.args[::-1]):
        step = math.gcd(ex.terms(b)[1], *ex.terms(b)[0].values())
        if (radix := step & -step) > 1 and (fields := _split_bits(a, radix)):
            high = ex.linear({atom: c // radix for atom, c in ex.terms(b)[0].items()}, ex.terms(b)[1] // radix)
            return ex.combine([(Xor(fields[0], high), radix), (fields[1], 1)])
        lo, hi = ex.bounds(b)
        if lo >= 0 and intervals.is_finite(hi):
            fields = _split_bits(a, radix := 1 << hi.bit_length())
            if fields and fields[0] is not ex.ZERO:
                return ex.combine([(fields[0], radix), (Xor(fields[1], b), 1)])
    return None


def _split_bits(e: Expr, radix: int) -> tuple[Expr, Expr] | None:
    """Return `e // radix` and `e % radix`, if neither needs a division."""
    parts, constant = ex.terms(e)
    low = {atom: c for atom, c in parts.items() if c % radix}
    carry, most = intervals.floordiv(ex.bounds_of_terms(low, constant), (radix, radix))
    if carry != most:
        return None
    high = {atom: c // radix for atom, c in parts.items() if atom not in low}
    return ex.linear(high, carry), ex.linear(low, constant - carry * radix)


def _contains_terms(parts: Terms, wanted: Expr, weight: int) -> bool:
    """Whether `wanted` has terms other than plain variables, and the sum `parts` has `weight` times each of them."""
    costly = [(atom, c) for atom, c in ex.terms(wanted)[0].items() if not atom.is_Symbol]
    return bool(costly) and all(parts.get(atom) == c * weight for atom, c in costly)


def rejoin_digits(e: Expr, simplify: Simplify) -> Expr | None:
    """x // n * n + x % n = x. Simplifying may have rewritten x in the quotient or the remainder, so both are tried."""
    parts = ex.terms(e)[0]
    for low, weight in parts.items():
        if not (n := constant_divisor(low, Mod)):
            continue
        partners = [atom for atom, c in parts.items() if abs(c) == abs(weight * n)]
        if partners and _contains_terms(parts, high := simplify(FloorDiv(low.args[0], n)), weight * n):
            return ex.combine([(e, 1), (low, -weight), (high, -weight * n), (low.args[0], weight)])
        for high in partners:
            if (m := constant_divisor(high, FloorDiv)) > n and m % n == 0:
                x, scale = simplify(FloorDiv(high.args[0], m // n)), parts[high] // n
                if _contains_terms(parts, remainder := simplify(Mod(x, n)), scale):
                    return ex.combine([(e, 1), (remainder, -scale), (high, -scale * n), (x, scale)])
    return None


def rejoin_middle_digits(e: Expr, simplify: Simplify) -> Expr | None:
    """x // n % m * n + x % n = x % (n * m)."""
    parts = ex.terms(e)[0]
    remainders = [(atom, c, n) for atom, c in parts.items() if (n := constant_divisor(atom, Mod))]
    for low, weight, n in remainders:
        for high, high_weight, m in remainders:
            if abs(high_weight) != abs(weight * n):
                continue
            # A digit that counts backwards is m - 1 - z % m, which is (-1 - z) % m.
            backwards = high_weight != weight * n
            z = ex.subtract(-1, high.args[0]) if backwards else high.args[0]
            if (whole := rejoin_digits(ex.combine([(z, n), (low, 1)]), simplify)) is not None:
                joined = [(e, 1), (low, -weight), (high, -high_weight), (Mod(whole, n * m), weight)]
                return ex.combine(joined, high_weight * (m - 1) * backwards)
    return None


def rejoin_symbolic_digits(e: Expr, simplify: Simplify) -> Expr | None:
    """x // y * y + x % y = x, also where both are multiplied by sizes."""
    parts = ex.terms(e)[0]
    if not any(atom.is_Mul for atom in parts):
        return None
    for atom, weight in parts.items():
        for low in ex.factors(atom):
            if type(low) is Mod:
                x, y = low.args
                scale = divide_terms(atom, low)[0]
                high = ex.mul(ex.mul(simplify(FloorDiv(x, y)), y), scale)
                if _contains_terms(parts, high, weight):
                    return ex.combine([(e, 1), (atom, -weight), (high, -weight), (ex.mul(x, scale), weight)])
    return None


def recognise_remainder(e: Expr, _: Simplify) -> Expr | None:
    """x - x // n * n = x % n."""
    parts = ex.terms(e)[0]
    for quotient, c in parts.items():
        if (n := constant_divisor(quotient, FloorDiv)) and c % n == 0:
            x, weight = quotient.args[0], -c // n
            if all(parts.get(atom) == k * weight for atom, k in ex.terms(x)[0].items()):
                return ex.combine([(e, 1), (quotient, -c), (x, -weight), (Mod(x, n), weight)])
    return None


_KINDS = {Var: "variable", Min: "min or max", Max: "min or max", Xor: "xor"}
_BY_CONSTANT, _BY_OTHER = ("x // n", "x % n"), ("x // y", "x % y")

RULES = (
    RewriteRule("one value", ("variable", *_BY_CONSTANT, *_BY_OTHER, "min or max"), one_value),
    RewriteRule("mod in range", ("x % n",), mod_in_range),
    RewriteRule("take out multiples", _BY_CONSTANT, take_out_multiples),
    RewriteRule("split off the low digit", _BY_CONSTANT, split_off_low_digit),
    RewriteRule("count forwards", _BY_CONSTANT, count_forwards),
    RewriteRule("nested floordiv", ("x // n",), nested_floordiv),
    RewriteRule("nested mod", ("x % n",), nested_mod),
    RewriteRule("start in the first period", _BY_CONSTANT, start_in_first_period),
    RewriteRule("divide before mod", ("x // n",), divide_before_mod),
    RewriteRule("positive divisor", _BY_OTHER, positive_divisor),
    RewriteRule("take out symbolic multiples", _BY_OTHER, take_out_symbolic_multiples),
    RewriteRule("below the divisor", _BY_OTHER, below_divisor),
    RewriteRule("nested symbolic floordiv", ("x // n", "x // y"), nested_symbolic_floordiv),
    RewriteRule("ordered arguments", ("min or max",), ordered_arguments),
    RewriteRule("xor cancels", ("xor",), xor_cancels),
    RewriteRule("xor by fields", ("xor",), xor_by_fields),
    RewriteRule("rejoin digits", ("sum",), rejoin_digits),
    RewriteRule("rejoin middle digits", ("sum",), rejoin_middle_digits),
    RewriteRule("rejoin symbolic digits", ("sum",), rejoin_symbolic_digits),
    RewriteRule("recognise a remainder", ("sum",), recognise_remainder),
)
