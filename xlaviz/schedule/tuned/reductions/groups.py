"""A group of threads that work on the same results, and how they combine their partial results.

They combine in a fixed order, so every run gives the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from xlaviz.indexing.expr import Guards
from xlaviz.indexing.index import Index, IndexLike, cdiv
from xlaviz.ir.body import Launch
from xlaviz.ir.hardware import ALIGNMENT, LINE
from xlaviz.schedule.reduction import MultiPassReduction, ValueBuffers, each
from xlaviz.schedule.steps import Accumulate, Barrier, Bindings, Move, Shuffle, Step, loop, repeat

FAN_IN = 8
"""The most partial results that one thread reads from shared memory at a level of the tree, while the others wait."""

Combining = Generator[Step, None, ValueBuffers]
"""Yields steps, and returns the buffers of the totals."""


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

    @cached_property
    def x(self) -> Index:
        return self.launch.thread % self.width

    @cached_property
    def y(self) -> Index:
        return self.launch.thread // self.width % self.height

    @cached_property
    def number(self) -> Index:
        """The number of a thread's group within its block."""
        return self.launch.thread // self.size

    @property
    def accumulators(self) -> int:
        return self.accumulator.expr.extent

    @property
    def column(self) -> Index:
        """The number of an accumulator among all those in a row of the group."""
        return self.x * self.accumulators + self.accumulator

    @property
    def rows_per_warp(self) -> int:
        """How many rows can combine through shuffles."""
        warp = self.reduction.device.warp
        return 1 if warp % self.width or self.launch.threads % warp else warp // self.width

    @property
    def holding_totals(self) -> ThreadGroup:
        """The same threads, as they are arranged once they have combined."""
        return self

    def combine(self, partials: ValueBuffers) -> Combining:
        """Combine along y. The threads with y = 0 get the totals, and all threads do if another pass follows."""
        return self.tree(partials, is_all_reduce=not self.reduction.is_one_pass)

    def tree(self, partials: ValueBuffers, is_all_reduce: bool) -> Combining:
        """At each level, rows combine within their warps, and then fewer rows read the warps' results."""
        k, y, in_warp, rows, levels = self.accumulator, self.y, self.rows_per_warp, self.height, count()
        yield from self._butterfly(partials, rows, ())
        while (parts := cdiv(rows, in_warp)) > 1:
            level = next(levels)
            written = self._cells(f"warps{level}", partials, parts, y // in_warp)
            yield each(Move, written, partials[k], [k], (y % in_warp).equals(0), y < rows)
            yield Barrier()
            rows = max(cdiv(parts, FAN_IN), min(parts, in_warp))
            # A shuffle needs all of a warp's lanes, so the guard lets whole warps through.
            guards = () if is_all_reduce and rows <= in_warp else (y < max(rows, in_warp),)
            s0 = loop("s0", parts // rows)
            read = self._cells(f"warps{level}", partials, parts, s0 * rows + y % rows)
            partials = self.reduction.partials(f"total{level}", (self.accumulators,), of=partials)
            yield each(Accumulate if parts > rows else Move, partials[k], read, [s0, k], *guards)
            yield from self._butterfly(partials, rows, guards)
        return partials

    def _butterfly(self, partials: ValueBuffers, rows: int, guards: Guards) -> Iterator[Step]:
        lane, cells = self.launch.thread % self.reduction.device.warp, partials[self.accumulator].values()
        if distances := [self.width << power for power in range(min(rows, self.rows_per_warp).bit_length() - 1)]:
            shuffles = [Shuffle(cell, (lane ^ d).expr) for d in distances for cell in cells]
            yield repeat([self.accumulator], shuffles, guards)

    def _cells(self, name: str, partials: ValueBuffers, rows: int, row: IndexLike) -> Bindings:
        """Return a thread's cells in one of so many rows in shared memory."""
        dims = (self.launch.threads // self.size, rows, self.width, self.accumulators)
        index = (self.number, row, self.x, self.accumulator)
        needed = [d for d, n in enumerate(dims) if n > 1]
        buffers = self.reduction.partials(name, [dims[d] for d in needed], "shared", of=partials)
        return buffers[tuple(index[d] for d in needed)]


def shared_bytes_per_thread(reduction: MultiPassReduction, accumulators: int, height: int) -> int:
    """Return an upper bound on the shared memory with which a `VectorGroup` combines."""
    exchanged, totals, tree = accumulators, accumulators / height, FAN_IN / (FAN_IN - 1)
    return math.ceil((exchanged + totals + tree) * reduction.partial_bytes)


class VectorGroup(ThreadGroup):
    """A group in which a thread's accumulators are neighbouring columns.

    In a tree, a few threads would each work through a whole vector while the others wait. So the threads first
    exchange partial results through shared memory, after which each has fewer columns, and the group fewer rows.
    """

    @property
    def holding_totals(self) -> ThreadGroup:
        return self._regrouped if self._regrouped and self.reduction.is_one_pass else self

    @cached_property
    def _regrouped(self) -> ThreadGroup | None:
        factor = math.gcd(self.height, self.accumulators)
        if factor == 1 or self.height <= self.rows_per_warp:
            return None
        accumulator = loop("s1", self.accumulators // factor)
        return ThreadGroup(self.reduction, self.launch, self.height // factor, self.width * factor, accumulator)

    def combine(self, partials: ValueBuffers) -> Combining:
        if not (wide := self._regrouped):
            return (yield from super().combine(partials))
        reduction, k, j, s0 = self.reduction, self.accumulator, wide.accumulator, loop("s0", self.height // wide.height)
        yield each(Move, self._exchanged("exchanged", partials, self, self.height, self.y), partials[k], [k])
        yield Barrier()
        sums = reduction.partials("regrouped", (wide.accumulators,), of=partials)
        read = self._exchanged("exchanged", partials, wide, self.height, s0 * wide.height + wide.y)
        yield each(Accumulate, sums[j], read, [s0, j])
        sums = yield from wide.tree(sums, is_all_reduce=False)
        if reduction.is_one_pass:
            return sums
        yield each(Move, self._exchanged("totals", partials, wide, 1, 0), sums[j], [j], wide.y.equals(0))
        yield Barrier()
        totals = reduction.partials("total", (self.accumulators,), of=partials)
        yield each(Move, totals[k], self._exchanged("totals", partials, self, 1, 0), [k])
        return totals

    def _exchanged(self, name: str, partials: ValueBuffers, group: ThreadGroup, rows: int, row: IndexLike) -> Bindings:
        """Return the cells, in one of so many rows in shared memory, of a thread's columns in either arrangement.

        If a thread's accumulators take several vectors, those are swizzled, so that its neighbours use other banks.
        """
        columns, v = self.width * self.accumulators, ALIGNMENT // self.reduction.widest_field_bytes
        cell = (self.number * rows + row) * columns + group.column
        vectors = math.gcd(self.accumulators, LINE // self.reduction.widest_field_bytes) // v
        if vectors > 1:
            cell = (cell // v ^ cell // (v * LINE // ALIGNMENT) % vectors) * v + cell % v
        size = self.launch.threads // self.size * rows * columns
        return self.reduction.partials(name, (size,), "shared", of=partials)[cell]
