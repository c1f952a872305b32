"""Resolving a reshape for given numbers, which yields either its shape or the condition that it violates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xlaviz.codegen.reshape import resolver
from xlaviz.display import Viewable
from xlaviz.errors import ArgumentError, LimitError, ShapeError, shown
from xlaviz.hlo.limits import MAX_RANK
from xlaviz.indexing.evaluate import evaluate_all, holds
from xlaviz.indexing.expr import Expr
from xlaviz.indexing.index import is_integer
from xlaviz.indexing.reshape import LARGEST, Condition, ReshapeRule, reshape_rule


def resolve_reshape(count: int, extents: Any) -> Reshape:
    """Return whether `count` elements can be reshaped to `extents`, one of which may be -1, and to what shape.

    >>> resolve_reshape(12, [-1, 4])
    <reshape: 12 elements as [-1, 4] have the shape (3, 4)>
    >>> resolve_reshape(0, [-1, 0]).failed
    '-1 beside 0'
    """
    if not is_integer(count) or not 0 <= count <= LARGEST:
        raise ArgumentError(f"The count must be an integer from 0 to 2**63 - 1, not {shown(count)}.")
    array = as_extents(extents)
    return Reshape(int(count), tuple(array.tolist()), 8 * array.itemsize)


def as_extents(extents: Any) -> np.ndarray:
    """Return the extents as a vector of int64, or of int32 if they already have that type."""
    try:
        values = extents.tolist() if hasattr(extents, "tolist") else extents
        values = [values] if is_integer(values) else list(values[: MAX_RANK + 1])
    except (TypeError, KeyError):
        values = [None]
    if not all(is_integer(value) and -LARGEST - 1 <= value <= LARGEST for value in values):
        raise ArgumentError(f"The extents must be a sequence of 32- or 64-bit signed integers, not {shown(extents)}.")
    if len(values) > MAX_RANK:
        raise LimitError(f"A shape has at most {MAX_RANK} extents.")
    return np.array(values, np.int32 if str(getattr(extents, "dtype", "")).split(".")[-1] == "int32" else np.int64)


@dataclass(frozen=True, repr=False)
class Reshape(Viewable):
    """A request to reshape `count` elements to `extents`, which are integers of `bits` bits."""

    count: int
    extents: tuple[int, ...]
    bits: int = 64

    @property
    def rule(self) -> ReshapeRule:
        """The formulas, which are the same for any reshape with this many extents."""
        return reshape_rule(len(self.extents))

    @cached_property
    def values(self) -> Mapping[Expr, int]:
        """The value of each name in the formulas."""
        return self.rule.values(self.count, self.extents)

    @cached_property
    def failure(self) -> Condition | None:
        """The first of the rule's conditions that fails."""
        return next((c for c in self.rule.conditions if not holds([c.constraint], self.values)), None)

    @property
    def failed(self) -> str | None:
        """The name of that condition."""
        return self.failure.name if self.failure else None

    @property
    def legal(self) -> bool:
        return self.failure is None

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The sizes, with any -1 worked out. None if the reshape is illegal."""
        return tuple(evaluate_all(self.rule.shape, self.values)) if self.legal else None

    @property
    def reason(self) -> str:
        asked = f"{self.count} elements as {list(self.extents)}"
        if self.failure is None:
            return f"{asked} have the shape {self.shape}"
        complaint = self.failure.complaint.format(**{name.name: value for name, value in self.values.items()})
        return f"cannot reshape {asked}: {complaint}"

    @property
    def sentence(self) -> str:
        return f"{self.reason[0].upper()}{self.reason[1:]}."

    def require(self) -> tuple[int, ...]:
        """Return the shape, or raise a `ShapeError` that names the condition that fails."""
        if self.shape is None:
            raise ShapeError(self.sentence)
        return self.shape

    @property
    def llvm(self) -> str:
        """The rule as a branch-free LLVM function of the count and the extents."""
        return resolver(len(self.extents), self.bits).llvm

    @property
    def ptx(self) -> str:
        return resolver(len(self.extents), self.bits).ptx

    def __repr__(self) -> str:
        return f"<reshape: {self.reason}>"
