"""Which thread computes which elements of a tile, and how much padding keeps a warp's accesses in different banks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xlaviz.indexing.index import cdiv
from xlaviz.ir.hardware import ALIGNMENT, BANKS, IDLE, WORD, bank_passes
from xlaviz.schedule.tuned.footprints import Extents, Footprint

MAX_THREAD_TILE = 16
MAX_PADDING = BANKS * WORD // ALIGNMENT - 1
"""The most vectors of padding after a run. More would only repeat the same banks."""


class ThreadLayout(NamedTuple):
    """A block has `threads` threads along each output dimension, and each computes a `thread_tile` at a time.

    Thread numbers run through the dimensions in `order`, minor first. Loops cover the rest of the block's tile, so
    every address in shared memory is a thread's own base plus a constant.
    """

    thread_tile: Extents
    threads: Extents
    order: tuple[int, ...]
    padding: tuple[int, ...] = ()
    """For each footprint, the number of vectors of padding after each run."""

    def trips(self, tile: Extents) -> Extents:
        return tuple(cdiv(n, each * count) for n, each, count in zip(tile, self.thread_tile, self.threads, strict=True))


def choose_layout(
    footprints: Sequence[Footprint], threads: int, warp: int, spare_bytes: int
) -> tuple[ThreadLayout, int]:
    """Return the layout with the fewest passes over the banks, and the number of passes of its worst request.

    Padding may use `spare_bytes` of shared memory. Idle threads, and requests of more than two passes, are penalised.
    """
    tile = footprints[0].tiling.tile
    paddings = range(min(MAX_PADDING, max(0, spare_bytes) // (ALIGNMENT * sum(f.runs for f in footprints))) + 1)
    thread_tiles = dict.fromkeys((_whole_words(footprints), (1,) * len(tile)))
    best: tuple[float, ThreadLayout, int] | None = None
    for layout in dict.fromkeys(layout for each in thread_tiles for layout in _layouts(footprints, each, threads)):
        active = math.prod(layout.threads)
        requests = cdiv(active, warp) * math.prod(layout.trips(tile))
        if best and requests * (len(footprints) + 0.5) >= best[0]:
            continue
        passes, worst, padding = zip(*(_passes(f, layout, warp, paddings) for f in footprints), strict=True)
        cost = requests * (sum(passes) + 0.5) * max(1, max(worst) - 1) * (threads / active) ** 0.25
        if best is None or cost < best[0]:
            best = cost, layout._replace(padding=padding), max(worst)
    assert best
    return best[1:]


def _whole_words(footprints: Sequence[Footprint]) -> Extents:
    """Return the smallest thread tile that is whole, aligned words in every footprint, or else a single element."""
    tiling = footprints[0].tiling
    thread_tile, single = [1] * len(tiling.tile), (1,) * len(tiling.tile)
    for footprint in footprints:
        word, length = max(1, WORD // footprint.element_bytes), 1
        for axis, extent in zip(footprint.array.axes[: footprint.run_axes], footprint.extents, strict=False):
            if length % word == 0 or axis.stride != length or abs(axis.scale) != 1:
                break
            d, needed = axis.output_dim, word // math.gcd(word, length)
            thread_tile[d] = math.lcm(thread_tile[d], needed if extent % needed == 0 else tiling.tile[d])
            length *= needed if extent % needed == 0 else extent
        if length % word or footprint.alignment % word:
            return single
    divides = all(math.gcd(*sizes) % n == 0 for n, *sizes in zip(thread_tile, *tiling, strict=True))
    return tuple(thread_tile) if divides and math.prod(thread_tile) <= MAX_THREAD_TILE else single


def _layouts(footprints: Sequence[Footprint], thread_tile: Extents, threads: int) -> Iterator[ThreadLayout]:
    """Yield layouts in each footprint's memory order, with any number of threads along its minor axis, or 8, or 4."""
    counts = [n // each for n, each in zip(footprints[0].tiling.tile, thread_tile, strict=True)]
    orders = [
        [axis.output_dim for axis in footprint.array.axes if axis.scale and counts[axis.output_dim] > 1]
        for footprint in reversed(footprints)
    ]
    for preferred, minor_limit in itertools.product(orders, (threads, 8, 4)):
        order = tuple(dict.fromkeys((*preferred, *orders[0], *range(len(counts)))))
        along, remaining = [1] * len(counts), threads
        for d in order:
            most = min(remaining, minor_limit) if d == order[0] else remaining
            along[d] = most if counts[d] > 2 * most else cdiv(counts[d], cdiv(counts[d], most))
            remaining //= along[d]
        yield ThreadLayout(thread_tile, tuple(along), order)


def _passes(footprint: Footprint, layout: ThreadLayout, warp: int, paddings: range) -> tuple[float, int, int]:
    """Return a warp's mean passes for a thread tile, the passes of the worst request, and the best padding."""
    axes, active, element_bytes = footprint.array.axes, math.prod(layout.threads), footprint.element_bytes
    thread = np.arange(cdiv(active, warp) * warp)
    coordinates = np.unravel_index(thread % active, [layout.threads[d] for d in layout.order], order="F")
    starts = {d: x * layout.thread_tile[d] for d, x in zip(layout.order, coordinates, strict=True)}
    paddings = paddings if footprint.runs > 1 else range(1)
    indices = np.array([axis.scale * starts[axis.output_dim] for axis in axes])
    cells = np.array([footprint.shared_layout(padding)[0] for padding in paddings]) @ indices
    width = _access_bytes(footprint, layout.thread_tile)
    offsets_in_word = np.arange(0, WORD, width)[:, None]
    addresses = np.where(thread < active, (cells - cells.min())[:, None] * element_bytes + offsets_in_word, IDLE)
    passes, least = (n.reshape(len(paddings), -1) for n in bank_passes(addresses.reshape(-1, warp), width))
    worst, mean = (-(-passes // least)).max(axis=1), passes.mean(axis=1)
    best = int(np.argmin(mean * np.maximum(1, worst - 1) + 0.03 * np.array(paddings)))
    elements = math.prod(layout.thread_tile[axis.output_dim] for axis in axes if axis.scale)
    return mean[best] * max(1, elements * element_bytes / width), int(worst[best]), best


def _access_bytes(footprint: Footprint, thread_tile: Extents) -> int:
    """Return the width of the accesses with which a thread reads or writes its tile in a footprint."""
    length = 1
    for axis, extent in zip(footprint.array.axes, footprint.extents, strict=True):
        length *= min(extent, thread_tile[axis.output_dim]) if axis.stride == length and abs(axis.scale) == 1 else 1
    return math.gcd(length, footprint.alignment) * footprint.element_bytes
