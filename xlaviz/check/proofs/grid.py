"""The points of a domain, listed in numpy. Formulas are evaluated by broadcasting, and only their results are
flattened.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from xlaviz.check.proofs.limits import Undecided, require_listable
from xlaviz.indexing.evaluate import Value, evaluate, holds
from xlaviz.indexing.expr import Constraint, Expr, Var

Point = dict[Var, int]


@dataclass(frozen=True, eq=False)
class Grid:
    """The points of a product of axes at which `mask` holds. They are its rows, in lexicographic order.

    >>> i, j = Var("i", 0, 2), Var("j", 0, 2)
    >>> grid = Grid().times([i, j]).where([Constraint(i + j, 3, 9)])
    >>> grid[10 * i + j], grid.point(0)
    (array([12, 21, 22]), {i: 1, j: 2})
    """

    values: Mapping[Var, Value] = field(default_factory=dict)
    shape: tuple[int, ...] = ()
    mask: Value = True

    def along(self, columns: Mapping[Var, np.ndarray]) -> Grid:
        """Add one axis, along which these variables take their values together."""
        length = len(next(iter(columns.values())))
        if length == 1:
            return self.given({v: int(column[0]) for v, column in columns.items()})
        require_listable(math.prod(self.shape) * length)
        values = {v: _deeper(value) for v, value in self.values.items()}
        return Grid({**values, **columns}, (*self.shape, length), _deeper(self.mask))

    def times(self, variables: Iterable[Var]) -> Grid:
        """Add an axis for each variable."""
        grid = self
        for v in variables:
            require_listable(v.extent)
            grid = grid.along({v: np.arange(v.lo, v.hi + 1)})
        return grid

    def given(self, values: Mapping[Var, Value]) -> Grid:
        return replace(self, values={**self.values, **values})

    def where(self, guards: Iterable[Constraint], unless: Iterable[Sequence[Constraint]] = ()) -> Grid:
        mask = self.mask & holds(guards, self.values)
        for excluded in unless:
            mask = mask & np.logical_not(holds(excluded, self.values))
        return replace(self, mask=mask)

    @cached_property
    def rows(self) -> np.ndarray:
        """The place of each row among all points of the axes."""
        return np.flatnonzero(np.broadcast_to(self.mask, self.shape))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, formula: Expr) -> np.ndarray:
        try:
            return self.spread(np.asarray(evaluate(formula, self.values), np.int64))
        except OverflowError:
            raise Undecided("an index does not fit in 64 bits") from None

    def table(self, formulas: Sequence[Expr]) -> np.ndarray:
        """Return a column for each formula."""
        return np.array([self[e] for e in formulas], np.int64).reshape(len(formulas), len(self)).T

    def holds(self, guards: Iterable[Constraint]) -> np.ndarray:
        return self.spread(holds(guards, self.values))

    def rows_in(self, outer: Grid) -> np.ndarray:
        """Return, for each row, the row of the grid that this one was made from by adding axes and guards."""
        if self is outer:
            return np.arange(len(self))
        return np.searchsorted(outer.rows, self.rows // max(1, math.prod(self.shape[len(outer.shape) :])))

    def point(self, row: int) -> Point:
        at = np.unravel_index(self.rows[row], self.shape)
        return {v: int(np.broadcast_to(value, self.shape)[at]) for v, value in self.values.items()}

    def spread(self, value: Value) -> np.ndarray:
        """Return, for each row, the value of an array that broadcasts along the grid's axes."""
        flat = np.broadcast_to(value, self.shape).ravel()
        return flat if len(flat) == len(self) else flat[self.rows]


def _deeper(value: Value) -> Value:
    return value[..., None] if np.ndim(value) else value


def ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return all members of some integer ranges, as two arrays: the range that each belongs to, and the member.

    >>> ranges(np.array([10, 20]), np.array([1, 2]))
    (array([0, 1, 1]), array([10, 20, 21]))
    """
    require_listable(total := int(counts.sum()))
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(total) + (starts + counts - np.cumsum(counts))[owners]


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *parts])


def is_new(rows: np.ndarray) -> np.ndarray:
    """Return which entries of a column, or rows of a table, differ from the one before."""
    differs = rows[1:] != rows[:-1]
    return np.append(True, differs.any(axis=1) if rows.ndim > 1 else differs)[: len(rows)]


def distinct(column: np.ndarray) -> np.ndarray:
    """Return what `np.unique` does, which on long columns is many times slower."""
    column = np.sort(column)
    return column[is_new(column)]


def sorted_rows(rows: np.ndarray) -> np.ndarray:
    return rows[np.lexsort(rows.T[::-1])] if rows.shape[1] else rows


def distinct_rows(rows: np.ndarray) -> np.ndarray:
    """Likewise for `np.unique` along the first axis."""
    rows = sorted_rows(rows)
    return rows[is_new(rows)]
