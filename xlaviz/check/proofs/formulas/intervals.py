"""The results of a map into one dimension, as intervals of consecutive integers.

Within a region (see `regions`), the variables with large ranges only shift the results that the small ones give. So it
is enough to list the intervals at one point of each region, and to extend or repeat them along the large variables.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xlaviz.check.proofs.grid import Grid, joined
from xlaviz.check.proofs.limits import Deadline, Undecided, require_listable
from xlaviz.check.proofs.regions import Observed, regions
from xlaviz.indexing import expr as ex
from xlaviz.indexing.map import IndexingMap

SMALL = 1 << 15
"""The variables that are listed, the smallest ones, have at most this many points."""


class Intervals(NamedTuple):
    """The starts and the exclusive ends of some intervals. Each array is sorted separately."""

    starts: np.ndarray
    stops: np.ndarray

    def repeated(self) -> int | None:
        """Return the least integer that lies in two intervals."""
        overlaps = self.starts[1:] < self.stops[:-1]
        return int(self.starts[1:][overlaps][0]) if overlaps.any() else None

    def missing(self, start: int, stop: int) -> int | None:
        """Return the least integer of a range that lies in no interval."""
        gaps = np.maximum(np.append(start, self.stops), start)
        gaps = gaps[gaps < np.minimum(np.append(self.starts, stop), stop)]
        return int(gaps[0]) if len(gaps) else None


def intervals(maps: Sequence[IndexingMap], deadline: Deadline) -> Intervals:
    found, budget = [], 0
    for starts, lengths, listed in (piece for m in maps for piece in _pieces(m, deadline)):
        require_listable(budget := budget + listed + len(starts))
        found.append((starts, starts + lengths))
    return Intervals(*(np.sort(joined([piece[n] for piece in found])) for n in (0, 1)))


def _pieces(m: IndexingMap, deadline: Deadline) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Yield, for each region, the starts and lengths of its intervals, and the number of points that were listed."""
    if max(map(abs, ex.bounds(m.results[0]))) >= 2**62:
        raise Undecided("an index does not fit in 64 bits")
    small = sorted(m.variables, key=lambda v: v.extent)
    while math.prod(v.extent for v in small) > SMALL:
        small.pop()
    large = [v for v in m.variables if v not in small]
    for region in regions(large, [Observed(m.constraints, affine=m.results)], deadline):
        values = dict(zip(large, region.point, strict=True))
        result = ex.substitute(m.results[0], values)
        slopes = ex.terms(ex.add(*Observed.together(region.observed).affine))[0]
        grid = Grid({v: v.lo for v in region.free}).times([*region.listed, *small])
        grid = grid.where(ex.substitute_guards(m.constraints, values))
        numbers = np.sort(grid[result])
        firsts = np.flatnonzero(np.diff(numbers, prepend=numbers[:1]) != 1)
        starts, lengths = numbers[firsts], np.diff(firsts, append=len(numbers))
        for step, count in sorted(((slopes.get(v, 0), v.extent) for v in region.free), key=lambda s: abs(s[0])):
            starts, step = starts + min(0, step * (count - 1)), abs(step)
            abuts = lengths == step
            require_listable(int(np.count_nonzero(~abuts)) * count)
            copies = starts[~abuts, None] + np.arange(count) * step if not abuts.all() else starts[:0]
            starts = np.append(starts[abuts], copies)
            lengths = np.append(lengths[abuts] * count, np.repeat(lengths[~abuts], count))
        yield starts, lengths, math.prod(grid.shape)
