"""A group of threads that work on the same results, and the two ways in which they combine their partial results.

Both ways combine in a fixed order, so every run gives the same bits.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import count

from xlaviz.indexing.index import Index, IndexLike, cdiv
from xlaviz.ir.body import Launch
from xlaviz.ir.hardware import ALIGNMENT
from xlaviz.schedule.reduction import MultiPassReduction, ValueBuffers, each
from xlaviz.schedule.steps import Accumulate, Barrier, Bindings, Move, Shuffle, Step, loop, repeat

FAN_IN = 4
"""The most partial results that one thread combines between two barriers.

The block waits for those few threads. The cost model rates 4 and 16 alike, but a cycle-level simulator favours 4.
"""
TREE_SIZE = Fraction(FAN_IN, FAN_IN - 1)
"""The shared memory of all the levels of a tree, over that of its first level."""
FEW_ACCUMULATORS = 4
"""With about so many accumulators in each thread, shuffles and the tree cost the same."""


@dataclass(frozen=True)
class ThreadGroup:
    """Consecutive threads of a block, as `height` rows of `width`. Threads with the same `x` share their results.

    Each thread has one partial result for every value of the loop variable `accumulator`. The height is a power of two.
    """

    reduction: MultiPassReduction
    launch: Launch
    height: int
    width: int
    accumulator: Index

    @property
    def size(self) -> int:
        return self.height * self.width

    @property
    def x(self) -> Index:
        return self.launch.thread % self.width

    @property
    def y(self) -> Index:
        return self.launch.thread // self.width % self.height

    @property
    def number(self) -> Index:
        """The number of a thread's group within its block."""
        return self.launch.thread // self.size

    @property
    def accumulators(self) -> int:
        return self.accumulator.expr.extent

    def combine(self, partials: ValueBuffers) -> Generator[Step, None, ValueBuffers]:
        """Yield the steps that combine along y, and return the buffers of the totals.

        The threads with y = 0 get the totals, and all threads do if another pass follows. Shuffles need fewer barriers
        than the tree, but every thread takes part for each of its accumulators, while the tree occupies only a few.
        """
        warp = self.reduction.device.warp
        fits_warps = warp % self.width == 0 and self.launch.threads % warp == 0
        if self.reduction.shape.is_row or not self.reduction.is_one_pass:
            prefers_shuffles = self.width == 1 or self.size <= warp or self.accumulators <= FEW_ACCUMULATORS
        else:
            prefers_shuffles = self.width == 1 and (self.size <= warp or self.accumulators < FEW_ACCUMULATORS)
        return self._by_shuffles(partials) if fits_warps and prefers_shuffles else self._by_tree(partials)

    def _by_shuffles(self, partials: ValueBuffers) -> Generator[Step, None, ValueBuffers]:
        """Combine within each warp. If the group has several warps, each of them then combines the results of all."""
        k, y, rows = self.accumulator, self.y, min(self.height, self.reduction.device.warp // self.width)
        yield from self._butterfly(partials, rows)
        if (warps := self.height // rows) == 1:
            return partials
        s0, totals = loop("s0", cdiv(warps, rows)), self.reduction.partials("total", (self.accumulators,), of=partials)
        yield each(Move, self._shared("warps", partials, warps, y // rows), partials[k], [k], (y % rows).equals(0))
        yield Barrier()
        read = self._shared("warps", partials, warps, s0 * rows + y % min(rows, warps))
        yield each(Accumulate if warps > rows else Move, totals[k], read, [s0, k])
        yield from self._butterfly(totals, min(rows, warps))
        return totals

    def _butterfly(self, partials: ValueBuffers, rows: int) -> Iterator[Step]:
        lane, cells = self.launch.thread % self.reduction.device.warp, partials[self.accumulator].values()
        if distances := [self.width << power for power in range(rows.bit_length() - 1)]:
            yield repeat([self.accumulator], [Shuffle(cell, (lane ^ d).expr) for d in distances for cell in cells])

    def _by_tree(self, partials: ValueBuffers) -> Generator[Step, None, ValueBuffers]:
        """At each level, `rows` rows write to shared memory, and fewer rows combine up to `FAN_IN` values each."""
        k, y, rows, is_one_pass = self.accumulator, self.y, self.height, self.reduction.is_one_pass
        levels, is_last = count(), self.height == 1
        while not is_last:
            level, is_last = next(levels), rows <= FAN_IN
            s0, readers = loop("s0", min(rows, FAN_IN)), cdiv(rows, FAN_IN)
            totals = self.reduction.partials(f"total{level}", (self.accumulators,), of=partials)
            yield each(Move, self._shared(f"tree{level}", partials, rows, y), partials[k], [k], y < rows)
            yield Barrier()
            read = self._shared(f"tree{level}", partials, rows, s0 * readers + y % readers)
            guards = [] if is_last and not is_one_pass else [y < readers]
            yield each(Accumulate, totals[k], read, [s0, k], *guards)
            partials, rows = totals, readers
        return partials

    def _shared(self, name: str, partials: ValueBuffers, rows: int, row: IndexLike) -> Bindings:
        """Return a thread's cells in shared memory. Neighbouring threads' accumulators interleave every 16 bytes."""
        v = min(self.accumulators, ALIGNMENT // self.reduction.widest_field_bytes)
        dims = (cdiv(self.accumulators, v), self.launch.threads // self.size, rows, self.width, v)
        index = (self.accumulator // v, self.number, row, self.x, self.accumulator % v)
        needed = [d for d, n in enumerate(dims) if n > 1]
        buffers = self.reduction.partials(name, [dims[d] for d in needed], "shared", of=partials)
        return buffers[tuple(index[d] for d in needed)]
