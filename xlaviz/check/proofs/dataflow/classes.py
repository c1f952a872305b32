"""Grouping a list of blocks into classes that move data in the same way, so that a few of each class represent it.

A formula is split into a *shift*, which depends on the block alone, and a remainder that depends on the block only
through some *keys*. In `(a + t) // 4`, where `a` is the block's start, the shift is `a // 4` and the key is `a % 4`.
Blocks of one class have equal keys, equal cell addresses and equal outcomes of all guards. Two indices that are equal
in the class's first block are then equal in another block exactly if their shifts differ by the same amount there. So
it is enough to check the first block, and one block in which that difference changes.

`regions` can only form rectangular regions, so it lists every combination of the remainders of several block
coordinates. This module sees when only the remainder of their sum matters.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from xlaviz.check.proofs.grid import Grid
from xlaviz.check.proofs.limits import Deadline
from xlaviz.check.proofs.regions import Observed
from xlaviz.indexing import expr as ex
from xlaviz.indexing.constraint_rules import multiply_out_floordiv
from xlaviz.indexing.expr import Constraint, Expr, FloorDiv, Mod, Var
from xlaviz.indexing.sums import constant_divisor

_FEW_POINTS = 1 << 21
_NEVER, _ALWAYS = -1, -2


class _Split(NamedTuple):
    shift: Expr
    keys: frozenset[Expr] = frozenset()


def deciding_rows(blocks: Mapping[Var, np.ndarray], observed: Iterable[Observed], deadline: Deadline) -> np.ndarray:
    """Return, in order, the positions in the list of those blocks at which a check implies it for the whole list.

    >>> b, t = Var("b", 0, 99), Var("t", 0, 7)
    >>> cell, index = ex.mod(6 * b + t, 4), 6 * b + t
    >>> deciding_rows({b: np.arange(100)}, [Observed(fixed=(cell,), affine=(index, t))], Deadline(9))
    array([0, 1, 2, 3])
    """
    listed = _Blocks(blocks)
    columns, shifts = [], []
    for path_condition, guards, fixed, affine in observed:
        deadline.left()
        own = [listed.outcome(guard) for guard in path_condition]
        runs = np.all([listed.nothing == 0, *(outcome != _NEVER for outcome in own)], axis=0)
        if runs.any():
            own += map(listed.outcome, guards)
            own += [listed.grid[listed.split(e).shift] for e in fixed]
            own += [listed.grid[key] for e in (*fixed, *affine) for key in listed.split(e).keys]
            columns += [runs, *(column * runs for column in own)]
            shifts += [listed.grid[listed.split(e).shift] * runs for e in affine]
    firsts, classes = classify([listed.nothing, *columns])
    chosen = [firsts]
    for a, b in itertools.combinations(shifts, 2):
        differs = np.flatnonzero(a - b != (a - b)[firsts[classes]])
        chosen.append(differs[np.unique(classes[differs], return_index=True)[1]])
    return np.unique(np.concatenate(chosen))


def classify(columns: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each class of equal rows, and each row's class."""
    firsts = classes = np.zeros(1, np.int64)
    for column in columns:
        values, ranks = np.unique(column, return_inverse=True)
        _, firsts, classes = np.unique(classes * len(values) + ranks, return_index=True, return_inverse=True)
    return firsts, classes


class _Blocks:
    def __init__(self, blocks: Mapping[Var, np.ndarray]) -> None:
        self._blocks, self.grid = blocks, Grid().along(blocks)
        self.nothing = self.grid[ex.ZERO]
        self._splits: dict[Expr, _Split] = {}

    def split(self, e: Expr) -> _Split:
        for node in ex.operations([e], lambda node: node in self._splits):
            self._splits[node] = self._split_atom(node)
        parts = {atom: self._splits.get(atom) or self._split_atom(atom) for atom in ex.terms(e)[0]}
        shift = ex.combine((parts[atom].shift, c) for atom, c in ex.terms(e)[0].items())
        return _Split(shift, frozenset().union(*(part.keys for part in parts.values())))

    def _split_atom(self, atom: Expr) -> _Split:
        if ex.variables(atom) <= self._blocks.keys():
            return _Split(atom)
        if ex.variables(atom).isdisjoint(self._blocks):
            return _Split(ex.ZERO)
        shifts, keys = zip(*map(self.split, atom.args), strict=True)
        if n := constant_divisor(atom, FloorDiv) or constant_divisor(atom, Mod):
            shift = ex.floordiv(shifts[0], n) if isinstance(atom, FloorDiv) else ex.ZERO
            return _Split(shift, keys[0] | {ex.mod(shifts[0], n)})
        return _Split(ex.ZERO, frozenset(shifts).union(*keys))

    def outcome(self, guard: Constraint) -> np.ndarray:
        """Return a number for each block, such that blocks with one number pass the guard at the same points."""
        if (plainer := multiply_out_floordiv(guard, may_grow=True)) is not None:
            guard = plainer
        shift, keys = self.split(guard.expr)
        shifts, rest = self.grid[shift], ex.subtract(guard.expr, shift)
        firsts, classes = classify([self.nothing, *(self.grid[key] for key in keys)])
        others = [v for v in ex.variables(rest) if v not in self._blocks]
        if len(firsts) * math.prod(v.extent for v in others) > _FEW_POINTS:
            return classify([classes, shifts])[1]
        points = Grid().along({v: column[firsts] for v, column in self._blocks.items()}).times(others)
        values = np.sort(points[rest].reshape(len(firsts), -1))
        below, inside = np.empty((2, len(shifts)), np.int64)
        for number, row in enumerate(values):
            own = classes == number
            below[own] = np.searchsorted(row, guard.lo - shifts[own])
            inside[own] = np.searchsorted(row, guard.hi - shifts[own], "right") - below[own]
        return np.select(
            [inside <= 0, inside == values.shape[1]], [_NEVER, _ALWAYS], classify([classes, below, inside])[1]
        )
