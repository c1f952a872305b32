"""What the builder knows about a scalar, and the variables that hold scalars and structures of them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from xlaviz.hlo.shape import PRED, DType
from xlaviz.indexing.constraint_rules import NEVER
from xlaviz.indexing.expr import Expr, Guards
from xlaviz.ir.body import Constant, Node

serial_numbers = count()


@dataclass(frozen=True, slots=True)
class Value:
    """A scalar of each thread. It has a formula or guards if it depends only on thread, block and loop variables."""

    dtype: DType
    formula: Expr | None = None
    """An integer is this formula, wrapped into its type."""
    guards: Guards | None = None
    """A pred is whether all of these hold."""
    node: Node | None = None
    interval: tuple[int, int] | None = None
    """A range that holds the node's integer, if one is known that is narrower than its type's."""

    @property
    def constant(self) -> Any:
        """The Python number that it is in every thread, or None."""
        if self.formula is not None:
            return self.formula.p if self.formula.is_Integer else None
        if isinstance(self.node, Constant):
            return float(self.node.value)
        return True if self.guards == () else False if self.guards == FALSE.guards else None

    @property
    def is_data(self) -> bool:
        """Whether it needs a `Let`, and so is at hand only in the statements that have it."""
        return self.node is not None and not isinstance(self.node, Constant)


TRUE, FALSE = Value(PRED, guards=()), Value(PRED, guards=(NEVER,))


@dataclass(eq=False, slots=True)
class Variable:
    """A variable of the source. It lives to the end of the builder's callback in which it was made.

    With a `dtype`, what is assigned to it is converted.
    """

    name: str
    dtype: DType | None = None
    is_hidden: bool = False
    """Whether the source lacks it, so that pictures leave it out."""
    serial: int = field(default_factory=lambda: next(serial_numbers), init=False, repr=False)


CONFLICT = object()
"""What a variable holds after paths meet on which it held things of different kinds."""


def wrapped(number: int, dtype: DType) -> int:
    """Return an integer as a type holds it.

    >>> from xlaviz.hlo.shape import S8, U8
    >>> wrapped(200, S8), wrapped(-1, U8)
    (-56, 255)
    """
    least = dtype.limits[0]
    return (number - least) % (1 << dtype.bits) + least


def scalars_in(held: object) -> list[Value]:
    """Return the values in nested tuples, depth first."""
    if isinstance(held, tuple):
        return [value for part in held for value in scalars_in(part)]
    return [held] if isinstance(held, Value) else []


def with_scalars(held: Any, values: Iterator[Value]) -> Any:
    """Return the same structure with other values in it."""
    if isinstance(held, tuple):
        parts = [with_scalars(part, values) for part in held]
        return held._make(parts) if hasattr(held, "_make") else type(held)(parts)
    return next(values) if isinstance(held, Value) else held


def differences(a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the parts in which two structures differ, other than their values."""
    if isinstance(a, tuple) and type(a) is type(b) and len(a) == len(b):
        for pair in zip(a, b, strict=True):
            yield from differences(*pair)
    elif a is not b and not (type(a) is type(b) and (isinstance(a, Value) or (isinstance(a, Hashable) and a == b))):
        yield a, b


def have_same_structure(a: Any, b: Any) -> bool:
    """Whether two things differ at most in their values."""
    return next(differences(a, b), None) is None
