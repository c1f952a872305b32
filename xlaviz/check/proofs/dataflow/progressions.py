"""Whether arithmetic progressions of elements cover their rows exactly once, decided without listing the elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlaviz.check.proofs.grid import joined, ranges
from xlaviz.check.proofs.limits import require_listable


class Progressions(NamedTuple):
    """Each progression has `size` elements of a `row`, starting at position `rank` and `step` apart."""

    row: np.ndarray
    rank: np.ndarray
    step: np.ndarray
    size: np.ndarray

    @staticmethod
    def of(parts: Sequence[Progressions]) -> Progressions:
        return Progressions(*(joined([part[n] for part in parts]) for n in range(4)))


def first_miscount(
    found: Progressions, rows: np.ndarray, length: int, *, may_repeat: bool = False
) -> tuple[int, int, int] | None:
    """Return the first row and position that is not in exactly one progression, and the number that it is in.

    If a row is reordered by each position's remainder modulo the common step, every progression becomes an interval,
    and these must follow each other without gap or overlap. With `may_repeat`, only a gap counts.

    >>> evens, odds = (0, 0, 2, 5), (0, 1, 2, 4)
    >>> first_miscount(Progressions(*np.array([evens, odds]).T), np.array([0]), 10)
    (0, 9, 0)
    """
    found, step = _with_one_step(found)

    def place(rank: np.ndarray) -> np.ndarray:
        quotient, remainder = np.divmod(rank, step)
        return remainder * (length // step) + np.minimum(remainder, length % step) + quotient

    starts = np.searchsorted(rows, found.row) * length + place(found.rank)
    starts, stops = np.sort(starts), np.sort(starts + found.size)
    begun, reached = np.append(starts, len(rows) * length), np.append(0, stops)
    if not (wrong := begun > reached if may_repeat else begun != reached).any():
        return None
    n = min(begun[wrong][0], reached[wrong][0]) // length
    own = found.row == rows[n]
    require_listable(min(step, length))
    ranks = np.sort(joined([np.arange(min(step, length)), found.rank[own], (found.rank + found.size * step)[own]]))
    at = n * length + place(ranks := ranks[ranks < length])
    times = np.searchsorted(starts, at, "right") - np.searchsorted(stops, at, "right")
    first = np.argmax(times == 0 if may_repeat else times != 1)
    return int(rows[n]), int(ranks[first]), int(times[first])


def _with_one_step(found: Progressions) -> tuple[Progressions, int]:
    """Give all progressions the positive step of the longest. The others are broken into single elements."""
    row, rank, step, count = found
    rank, step = np.where(step < 0, rank + (count - 1) * step, rank), np.abs(step)
    usual = max(1, int(step[np.argmax(count)])) if len(count) else 1
    if (odd := (step != usual) & (count > 1)).any():
        owners, members = ranges(np.zeros_like(count), np.where(odd, count, 1))
        row, rank, count = row[owners], rank[owners] + members * step[owners], np.where(odd, 1, count)[owners]
    return Progressions(row, rank, np.full(len(row), usual), count), usual
