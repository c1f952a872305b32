"""The values of expressions, on integers or on numpy arrays that broadcast together."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from xlaviz.errors import ArgumentError, shown
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Expr, Operation
from xlaviz.indexing.powers import is_power_of_two

Value: TypeAlias = Any
"""An int, or an array of them."""

_SIZE = operator.attrgetter("size")
_ON_ARRAYS: dict[type, Callable[[Value, Value], Value]] = {
    ex.FloorDiv: np.floor_divide,
    ex.Mod: np.mod,
    ex.Min: np.minimum,
    ex.Max: np.maximum,
    ex.Xor: np.bitwise_xor,
    ex.Equal: lambda a, b: np.equal(a, b).astype(np.int64),
}


class Points(dict[Expr, Value]):
    """Values that are ints or int64 arrays, each within its variable's range, at which many expressions are evaluated.

    They need no checks, and each operation that is computed on them is added to them, so that it is computed once.
    """


def evaluate(e: Expr | int, values: Mapping[Expr, Value]) -> Value:
    """Return an int, or an array if `e` names a variable whose value is one. A division by zero gives zero.

    Nothing overflows: arrays are widened to 64 bits, or to Python's integers if even those could be too few.

    >>> i = ex.Var("i", 0, 2**31 - 1)
    >>> evaluate(i * 4, {i: np.array([2**30], np.int32)})
    array([4294967296])
    """
    return evaluate_all((e,), values)[0]


def evaluate_all(exprs: Iterable[Expr | int], values: Mapping[Expr, Value]) -> list[Value]:
    """Evaluate several expressions, computing once what they share."""
    roots = tuple(exprs)
    symbols, nodes = _needed(roots)
    if isinstance(values, Points) and _has_narrow_bounds(roots):
        for node in nodes:
            if node not in values:
                values[node] = _apply(node, _sum(node.args[0], values), _sum(node.args[1], values), np.int64)
        return [_sum(root, values) for root in roots]
    known = {symbol: _integers(symbol, values) for symbol in symbols}
    arrays = [symbol for symbol, value in known.items() if type(value) is not int]
    wide = np.int64 if not arrays or _fits_64_bits(roots, tuple(map(_bits, known.values()))) else object
    known |= {symbol: known[symbol].astype(wide, copy=False) for symbol in arrays}
    for node in nodes:
        known[node] = _apply(node, _sum(node.args[0], known), _sum(node.args[1], known), wide)
    return [_sum(root, known) for root in roots]


def holds(constraints: Iterable[Constraint], values: Mapping[Expr, Value]) -> Value:
    """Return where all the constraints hold: a bool, or an array of them."""
    constraints = list(constraints)
    formulas = [part for constraint in constraints for part in constraint if not isinstance(part, int | float)]
    computed, inside = iter(evaluate_all(formulas, values)), True
    for constraint in constraints:
        x, lo, hi = (part if isinstance(part, int | float) else next(computed) for part in constraint)
        inside = inside & (lo <= x) & (x <= hi)
    return inside


@ex.cached
def _needed(roots: tuple[Expr | int, ...]) -> tuple[tuple[Expr, ...], list[Operation]]:
    """Return the symbols of some expressions, and their operations in an order in which to compute them."""
    symbols = frozenset().union(*map(ex.symbols, roots))
    return tuple(sorted(symbols, key=lambda symbol: symbol.order)), ex.operations(roots)


def _integers(symbol: Expr, values: Mapping[Expr, Value]) -> Value:
    if symbol not in values:
        raise ArgumentError(f"{symbol} has no value")
    return as_integers(values[symbol], symbol.name)


def as_integers(value: object, name: str) -> Value:
    """Return an int or an array of integers, and refuse anything else."""
    if type(value) is int:
        return value
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ArgumentError(f"{name} must be an integer or an array of integers: {error}") from None
    if array.size and array.dtype.kind not in "iu" and not all(type(x) is int for x in array.flat):
        raise ArgumentError(f"{name} must be an integer or an array of integers, not {array.dtype} {shown(value)}")
    return array if array.ndim else int(array)


def _sum(e: Expr | int, known: Mapping[Expr, Value]) -> Value:
    """Evaluate a weighted sum. Smaller arrays are added first, so that few additions have the full size."""
    parts, total = ex.terms(e)
    arrays = []
    for atom, coefficient in parts.items():
        value = reduce(operator.mul, [known[factor] for factor in atom.args]) if atom.is_Mul else known[atom]
        if type(value) is int:
            total += value * coefficient
        else:
            arrays.append(value if coefficient == 1 else value * coefficient)
    arrays.sort(key=_SIZE)
    return reduce(operator.add, [total, *arrays] if total or not arrays else arrays)


def _apply(node: Operation, left: Value, right: Value, wide: type) -> Value:
    kind = type(node)
    if type(left) is int and type(right) is int:
        return kind.on_integers(left, right)
    if wide is object:
        return np.frompyfunc(kind.on_integers, 2, 1)(left, right)
    if kind is ex.Mod and type(right) is int and right > 0:  # numpy has a fast `//` by a scalar, but no fast `%`.
        return left & right - 1 if is_power_of_two(right) else left - left // right * right
    if kind is ex.FloorDiv and type(right) is int and right > 0:
        return left // right
    with np.errstate(divide="ignore"):
        return _ON_ARRAYS[kind](left, right)


@ex.cached
def _has_narrow_bounds(roots: tuple[Expr | int, ...]) -> bool:
    """Whether all values fit in 64 bits while the variables are in their ranges."""
    formulas = (*roots, *(argument for node in _needed(roots)[1] for argument in node.args))
    return all(lo > -(2**62) and hi < 2**62 for lo, hi in map(ex.bounds, formulas))


def _bits(value: Value) -> int:
    """Return how many bits the magnitudes need."""
    return (value if type(value) is int else max(int(value.max(initial=0)), -int(value.min(initial=0)))).bit_length()


@ex.cached
def _fits_64_bits(roots: tuple[Expr | int, ...], bits: tuple[int, ...]) -> bool:
    """Whether no step can overflow, judging by the values given, which may lie outside their variables' ranges."""
    symbols, nodes = _needed(roots)
    sizes = {symbol: 1 << n for symbol, n in zip(symbols, bits, strict=True)}

    def magnitude(e: Expr | int) -> int:
        parts, constant = ex.terms(e)
        return abs(constant) + sum(abs(c) * math.prod(sizes[f] for f in ex.factors(a)) for a, c in parts.items())

    for node in nodes:
        most = list(map(magnitude, node.args))
        if max(most) >= 2**62:
            return False
        spans = [(x.p, x.p) if x.is_Integer else (-m, m) for x, m in zip(node.args, most, strict=True)]
        sizes[node] = max(1, *map(abs, type(node).on_intervals(*spans)))
    return all(magnitude(root) < 2**62 for root in roots)
