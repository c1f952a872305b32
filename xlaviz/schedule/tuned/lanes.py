"""Which thread computes which elements of a tile, and the pitches that keep a warp's cells in different banks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xlaviz.indexing.index import cdiv
from xlaviz.schedule.hardware import ALIGNMENT, BANKS, IDLE, WORD, bank_passes
from xlaviz.schedule.tuned.boxes import Box, Digits

MAX_PATCH = 16
MAX_PAD = BANKS * WORD // ALIGNMENT - 1
"""Spare vectors after each run. More would only repeat the same banks."""


class Sharing(NamedTuple):
    """A thread computes a `patch` of the tile at a time, and a block has `across` patches side by side.

    Threads count through the digits in `order`, minor first. Loops cover what is left, so that every address in
    shared memory is a thread's own start plus a constant. `pads` has the spare vectors for each box.
    """

    patch: Digits
    across: Digits
    order: tuple[int, ...]
    pads: tuple[int, ...] = ()

    def trips(self, tile: Digits) -> Digits:
        return tuple(cdiv(t, p * a) for t, p, a in zip(tile, self.patch, self.across, strict=True))


def share(boxes: Sequence[Box], threads: int, warp: int, spare: int) -> tuple[Sharing, int]:
    """Return the way with the fewest passes over the banks, and the passes of its worst request.

    Padding may take `spare` bytes of shared memory. A request of over two passes, and idle threads, count extra.
    """
    tile = boxes[0].cut.tile
    padding = range(min(MAX_PAD, max(0, spare) // (ALIGNMENT * sum(box.runs for box in boxes))) + 1)
    patches = dict.fromkeys((_patch(boxes), (1,) * len(tile)))
    best: tuple[float, Sharing, int] | None = None
    for sharing in dict.fromkeys(s for patch in patches for s in _sharings(boxes, patch, threads)):
        used = math.prod(sharing.across)
        requests = cdiv(used, warp) * math.prod(sharing.trips(tile))
        if best and requests * (len(boxes) + 0.5) >= best[0]:
            continue
        passes, worsts, pads = zip(*(_passes(box, sharing, warp, padding) for box in boxes), strict=True)
        cost = requests * (sum(passes) + 0.5) * max(1, max(worsts) - 1) * (threads / used) ** 0.25
        if best is None or cost < best[0]:
            best = cost, sharing._replace(pads=pads), max(worsts)
    assert best
    return best[1:]


def _patch(boxes: Sequence[Box]) -> Digits:
    """Return the least patch that is whole aligned words in every box, or one element if there is none."""
    tile = boxes[0].cut.tile
    patch = [1] * len(tile)
    for box in boxes:
        word, length = max(1, WORD // box.width), 1
        for axis, extent in zip(box.array.axes[: box.merged], box.extents, strict=False):
            if length % word == 0 or axis.stride != length or abs(axis.scale) != 1:
                break
            need = word // math.gcd(word, length)
            patch[axis.digit] = math.lcm(patch[axis.digit], need if extent % need == 0 else tile[axis.digit])
            length *= need if extent % need == 0 else extent
        if length % word or box.alignment % word:
            return (1,) * len(tile)
    divides = all(math.gcd(*sizes) % p == 0 for p, *sizes in zip(patch, *boxes[0].cut, strict=True))
    return tuple(patch) if divides and math.prod(patch) <= MAX_PATCH else (1,) * len(tile)


def _sharings(boxes: Sequence[Box], patch: Digits, threads: int) -> Iterator[Sharing]:
    """Lay threads along each box in turn: along its whole minor digit, or 8 or 4 of it and on into the next."""
    counts = [t // p for t, p in zip(boxes[0].cut.tile, patch, strict=True)]
    orders = [[axis.digit for axis in box.array.axes if axis.scale and counts[axis.digit] > 1] for box in boxes[::-1]]
    for own, limit in itertools.product(orders, (threads, 8, 4)):
        order = tuple(dict.fromkeys((*own, *orders[0], *range(len(counts)))))
        across, room = [1] * len(counts), threads
        for d in order:
            most = min(room, limit) if d == order[0] else room
            across[d] = most if counts[d] > 2 * most else cdiv(counts[d], cdiv(counts[d], most))
            room //= across[d]
        yield Sharing(patch, tuple(across), order)


def _passes(box: Box, sharing: Sharing, warp: int, padding: range) -> tuple[float, int, int]:
    """Return the mean passes that a warp takes for a patch, the worst of one request, and the pad that is best."""
    axes, used = box.array.axes, math.prod(sharing.across)
    thread = np.arange(cdiv(used, warp) * warp)
    seats = np.unravel_index(thread % used, [sharing.across[d] for d in sharing.order], order="F")
    starts = {d: seat * sharing.patch[d] for d, seat in zip(sharing.order, seats, strict=True)}
    pads = padding if box.runs > 1 else range(1)
    steps = np.array([axis.scale * starts[axis.digit] for axis in axes])
    cells = np.array([box.pitches(pad)[0] for pad in pads]) @ steps
    width = _access_bytes(box, sharing.patch)
    phases = np.arange(0, WORD, width)[:, None]
    addresses = np.where(thread < used, (cells - cells.min())[:, None] * box.width + phases, IDLE)
    passes, least = (n.reshape(len(pads), -1) for n in bank_passes(addresses.reshape(-1, warp), width))
    worst, mean = (-(-passes // least)).max(axis=1), passes.mean(axis=1)
    pad = int(np.argmin(mean * np.maximum(1, worst - 1) + 0.03 * np.array(pads)))
    elements = math.prod(sharing.patch[axis.digit] for axis in axes if axis.scale)
    return mean[pad] * max(1, elements * box.width / width), int(worst[pad]), pad


def _access_bytes(box: Box, patch: Digits) -> int:
    length = 1
    for axis, extent in zip(box.array.axes, box.extents, strict=True):
        length *= min(extent, patch[axis.digit]) if axis.stride == length and abs(axis.scale) == 1 else 1
    return math.gcd(length, box.alignment) * box.width
