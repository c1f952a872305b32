"""Placing blocks in one allocation, so that those alive at the same time do not overlap."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import NamedTuple

ALIGNMENT = 128
"""Blocks start on a cache line, so a kernel's accesses to them fall into sectors as its costs assume."""


class Block(NamedTuple):
    """`size` bytes, needed from time `first` to time `last` inclusive."""

    size: int
    first: int = 0
    last: int = 0


class _Heap:
    """Best fit among the gaps under `top`. Neighbouring gaps merge."""

    def __init__(self) -> None:
        self.top = 0
        self.by_size: list[tuple[int, int]] = []
        self.stop_of: dict[int, int] = {}
        self.start_of: dict[int, int] = {}

    def take(self, size: int) -> int:
        place = bisect_left(self.by_size, (size, 0))
        start = self.by_size[place][1] if place < len(self.by_size) else self.start_of.get(self.top, self.top)
        stop = self._remove(start) if start in self.stop_of else start
        if start + size < stop:
            self.release(start + size, stop)
        self.top = max(self.top, start + size)
        return start

    def release(self, start: int, stop: int) -> None:
        if stop in self.stop_of:
            stop = self._remove(stop)
        if start in self.start_of:
            start = self.start_of[start]
            self._remove(start)
        self.stop_of[start], self.start_of[stop] = stop, start
        insort(self.by_size, (stop - start, start))

    def _remove(self, start: int) -> int:
        stop = self.stop_of.pop(start)
        del self.start_of[stop]
        del self.by_size[bisect_left(self.by_size, (stop - start, start))]
        return stop


def pack(blocks: Sequence[Block]) -> tuple[list[int], int]:
    """Return each block's offset, and the bytes that they need in all.

    A block that ends at the time another starts still overlaps it, as a kernel's input does its output:

    >>> pack([Block(100, 0, 1), Block(100, 1, 2), Block(100, 2, 3)])
    ([0, 128, 0], 256)
    """
    sizes = [block.size + -block.size % ALIGNMENT for block in blocks]
    starts = [(block.first, False, -sizes[n], n) for n, block in enumerate(blocks) if block.size]
    ends = [(block.last, True, 0, n) for n, block in enumerate(blocks) if block.size]
    heap, offsets = _Heap(), [0] * len(blocks)
    for _, is_end, _, n in sorted(starts + ends):
        if is_end:
            heap.release(offsets[n], offsets[n] + sizes[n])
        else:
            offsets[n] = heap.take(sizes[n])
    return offsets, heap.top
