"""Variables, sizes and integer operations, and the analyses of an expression's range, symbols and alignment."""

from __future__ import annotations

import math
import operator
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from typing import Any, ClassVar, TypeAlias

import sympy
from sympy import Integer
from sympy.printing.precedence import PRECEDENCE

from xlaviz.indexing import intervals
from xlaviz.indexing.expr.polynomials import ZERO, Expr, ExprNode, Terms, cached, factors, order_of, terms, wrap
from xlaviz.indexing.intervals import Interval

Bound: TypeAlias = Any
"""An end of a range: an int, an expression in Sizes, or `math.inf` with either sign."""

_interned: weakref.WeakValueDictionary[tuple, Any] = weakref.WeakValueDictionary()
_interning = threading.Lock()


class Size(ExprNode, sympy.Symbol):
    """A size that is known only at run time. It is never negative."""

    def __new__(cls, name: str) -> Size:
        if (size := _interned.get(key := (cls, name))) is not None:
            return size
        size = sympy.Symbol.__xnew__(cls, name, integer=True, nonnegative=True)
        size.interval, size.order = (0, math.inf), ("Size", name, zlib.crc32(name.encode()))
        return _intern(key, size)

    def __reduce_ex__(self, protocol: object) -> tuple:
        return Size, (self.name,)


class Var(ExprNode, sympy.Symbol):
    """An integer variable with its inclusive range. The range is part of its identity:

    >>> Var("i", 0, 7) is Var("i", 0, 7), Var("i", 0, 7) == Var("i", 0, 8)
    (True, False)
    """

    lo: Bound
    hi: Bound

    def __new__(cls, name: str, lo: Bound, hi: Bound) -> Var:
        lo, hi = as_bound(lo), as_bound(hi)
        if (var := _interned.get(key := (cls, name, lo, hi))) is not None:
            return var
        var = sympy.Symbol.__xnew__(cls, name, integer=True)
        var.lo, var.hi, var.interval = lo, hi, (bounds(lo)[0], bounds(hi)[1])
        var.order = ("Var", name, hash((zlib.crc32(name.encode()), _digest(lo), _digest(hi))))
        return _intern(key, var)

    def __reduce_ex__(self, protocol: object) -> tuple:
        return Var, (self.name, self.lo, self.hi)

    @cached_property
    def extent(self) -> Bound:
        """How many values the variable takes."""
        count = self.hi - self.lo + 1
        return max(count, 0) if type(count) is int else as_bound(count)


class Operation(ExprNode, sympy.Function):
    """An integer function of two expressions. Building one folds constants and does nothing else."""

    is_integer = True
    is_commutative = True
    precedence = PRECEDENCE["Func"]
    symmetric: ClassVar[bool] = False
    on_integers: ClassVar[Callable[..., int]]
    on_intervals: ClassVar[Callable[..., Interval]]
    latex_template: ClassVar[str]
    """`{a}` and `{b}` are the arguments, and `{A}` and `{B}` the same in brackets where they need them."""

    args: tuple[Expr, ...] = ()
    """A plain attribute, because sympy's property is slow for how often the simplifier reads it."""
    symbols: frozenset[Expr]
    inner: tuple[Operation, ...]
    """The outermost operations in this one's arguments."""
    simplest: Expr | None = None
    """The simplified form, once it is known. It is cached on the node so that it is freed with the node."""

    def __new__(cls, left: Expr | int, right: Expr | int) -> Expr:
        left, right = wrap(left), wrap(right)
        if left.is_Integer and right.is_Integer:
            return Integer(cls.on_integers(left.p, right.p))
        if cls.symmetric and (left.is_Integer, _digest(left)) > (right.is_Integer, _digest(right)):
            left, right = right, left
        if (node := _interned.get(key := (cls, left, right))) is not None:
            return node
        node = sympy.Basic.__new__(cls, left, right)
        node.args = left, right
        node.interval = cls.on_intervals(bounds(left), bounds(right))
        node.symbols = symbols(left) | symbols(right)
        node.inner = outermost(left) + outermost(right)
        name = cls.__name__
        node.order = (name, "", hash((zlib.crc32(name.encode()), _digest(left), _digest(right))))
        return _intern(key, node)

    def __reduce_ex__(self, protocol: object) -> tuple:
        return type(self), self.args

    def _sympystr(self, printer: Any) -> str:
        """Print the node by its class's name. sympy would mistake it for its own function of that name."""
        return f"{type(self).__name__}({', '.join(map(printer.doprint, self.args))})"

    def _latex(self, printer: Any) -> str:
        """Typeset this node inside one of sympy's own expressions."""
        a, b = map(printer._print, self.args)
        left, right = (printer.parenthesize(argument, PRECEDENCE["Mul"]) for argument in self.args)
        text = self.latex_template.format(a=a, b=b, A=left, B=right)
        return rf"\left({text}\right)" if self.latex_template.startswith("{A}") else text


class FloorDiv(Operation):
    """Division that rounds down, as Python's `//` does. The simplifier assumes that no divisor is zero."""

    on_integers = staticmethod(lambda a, b: a // b if b else 0)
    on_intervals = staticmethod(intervals.floordiv)
    latex_template = r"\left\lfloor\frac{{{a}}}{{{b}}}\right\rfloor"


class Mod(Operation):
    """The remainder of `FloorDiv`, which has the sign of the divisor, as Python's `%` has."""

    on_integers = staticmethod(lambda a, b: a % b if b else 0)
    on_intervals = staticmethod(intervals.mod)
    latex_template = r"{A}\;\mathrm{{mod}}\;{B}"


class Min(Operation):
    symmetric = True
    on_integers = staticmethod(min)
    on_intervals = staticmethod(intervals.minimum)
    latex_template = r"\min\left({a}, {b}\right)"


class Max(Operation):
    symmetric = True
    on_integers = staticmethod(max)
    on_intervals = staticmethod(intervals.maximum)
    latex_template = r"\max\left({a}, {b}\right)"


class Xor(Operation):
    """Bitwise exclusive or, in two's complement."""

    symmetric = True
    on_integers = staticmethod(operator.xor)
    on_intervals = staticmethod(intervals.xor)
    latex_template = r"{A} \oplus {B}"


class Equal(Operation):
    """Iverson's bracket: 1 where the two are equal, and 0 elsewhere."""

    symmetric = True
    on_integers = staticmethod(lambda a, b: int(a == b))
    on_intervals = staticmethod(lambda a, b: (0, 1))
    latex_template = r"\left[{a} = {b}\right]"


def as_bound(x: Bound) -> Bound:
    """Return an int for any kind of integer, and anything else as it is."""
    if isinstance(x, sympy.Basic):
        return x.p if x.is_Integer else x
    return x if x in (math.inf, -math.inf) else operator.index(x)


def is_symbolic(*ends: Bound) -> bool:
    """Whether any of these ends of ranges is a formula in sizes."""
    return any(isinstance(end, sympy.Basic) for end in ends)


def floordiv(a: Expr | int, b: Expr | int) -> Expr:
    return wrap(a) if as_bound(b) == 1 else FloorDiv(a, b)


def mod(a: Expr | int, b: Expr | int) -> Expr:
    return ZERO if as_bound(b) == 1 else Mod(a, b)


minimum: Callable[[Expr | int, Expr | int], Expr] = Min
maximum: Callable[[Expr | int, Expr | int], Expr] = Max
xor: Callable[[Expr | int, Expr | int], Expr] = Xor


@cached
def bounds(e: Bound) -> Interval:
    """Return an inclusive range that holds every value. It is found term by term, so it may be wider than needed:

    >>> i = Var("i", 0, 9)
    >>> bounds(i - mod(i, 4)), bounds(Size("N") - i)
    ((-3, 9), (-9, inf))
    """
    return (e, e) if isinstance(e, int | float) else bounds_of_terms(*terms(e))


def bounds_of_terms(parts: Terms, constant: int = 0) -> Interval:
    lo = hi = constant
    for atom, coefficient in parts.items():
        least, most = atom.interval if isinstance(atom, ExprNode) else _product_bounds(atom)
        if coefficient < 0:
            least, most = most, least
        lo += least * coefficient
        hi += most * coefficient
    return lo, hi


@cached
def symbols(e: Bound) -> frozenset[Expr]:
    """Return the variables and sizes that an expression names."""
    if isinstance(e, int | float):
        return frozenset()
    found = (f.symbols if isinstance(f, Operation) else (f,) for atom in terms(e)[0] for f in factors(atom))
    return frozenset().union(*found)


@cached
def variables(e: Expr | int) -> frozenset[Var]:
    return frozenset([symbol for symbol in symbols(e) if type(symbol) is Var])


def alignment(e: Expr | int) -> int:
    """Return the largest number that is known to divide every value, or 0 if `e` is zero."""
    parts, constant = terms(e)
    return math.gcd(constant, *(c * _atom_alignment(atom) for atom, c in parts.items()))


def operations(roots: Iterable[Expr], skip: Callable[[Operation], object] = lambda node: False) -> list[Operation]:
    """Return each operation under the roots once, inner ones first, without entering those that `skip` accepts."""
    done: dict[Operation, None] = {}
    stack = [(node, False) for root in roots for node in outermost(root)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            done[node] = None
        elif node not in done and not skip(node):
            stack.append((node, True))
            stack.extend([(inner, False) for inner in node.inner])
    return list(done)


@cached
def outermost(e: Expr) -> tuple[Operation, ...]:
    """Return the operations in an expression that are not inside another operation."""
    return tuple([f for atom in terms(e)[0] for f in factors(atom) if isinstance(f, Operation)])


def _intern(key: tuple, node: ExprNode) -> Any:
    with _interning:
        return _interned.setdefault(key, node)


@cached
def _digest(e: Bound) -> int:
    """Return a hash that is the same in every process, so that terms, and so generated code, keep their order."""
    if isinstance(e, float):
        return hash(e)
    parts, constant = terms(e)
    # Doubled, because Python hashes -1 and -2 alike.
    return hash((2 * constant, *[(2 * c, *[order_of(f)[2] for f in factors(atom)]) for atom, c in parts.items()]))


def _product_bounds(atom: Expr) -> Interval:
    return reduce(intervals.multiply, map(bounds, atom.args)) if atom.is_Mul else intervals.EVERYTHING


def _atom_alignment(atom: Expr) -> int:
    if type(atom) is Var and atom.interval[0] == atom.interval[1]:
        return atom.interval[0]
    if isinstance(atom, Mod | Min | Max):
        return math.gcd(*[c for parts, constant in map(terms, atom.args) for c in (constant, *parts.values())])
    return 1
