"""The bytes of each array that get past L1, and past L2.

L1 keeps what one block reads, and passes every store on. L2 keeps what blocks that run at about the same time touch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlaviz.check.costs.phases import phase_at
from xlaviz.check.costs.traffic import AccessCost, ends
from xlaviz.check.costs.warps import CLOSER_FACTOR, SAMPLED_ROWS, Warps, passes_through, spread
from xlaviz.indexing.index import cdiv
from xlaviz.ir import hardware
from xlaviz.ir.body import Body, Buffer, bytes_in

FOLLOWED_ITERATIONS = 32
"""To see what a block touches twice, it is followed for at least so many iterations of its loops."""
NEARLY_ALL = 0.85
CACHED_SHARE = 1 / 16
"""An input under this share of the kernel's bytes, such as a bias, stays in L1 from block to block if it fits there."""


class AccessStream(NamedTuple):
    """All the loads, or all the stores, of one array. The sizes are bytes over the launch."""

    costs: Sequence[AccessCost]
    needed: float
    """Each byte that is used, once."""
    distinct: float
    """The sectors that each block touches, once for each block."""
    moved: float
    """What travels between L2 and the SMs."""
    dram: float
    """What travels between DRAM and L2, if L2 starts empty."""

    @property
    def buffer(self) -> Buffer:
        return self.costs[0].buffer

    @property
    def is_write(self) -> bool:
        return self.costs[0].access.is_write

    @property
    def least(self) -> float:
        """A kernel could do without its scratch arrays."""
        return 0 if self.buffer.space == "scratch" else self.needed


def streams(body: Body, costs: Sequence[AccessCost], blocks_per_sm: int, sample: int) -> list[AccessStream]:
    """Return the traffic of each global array. `sample` is the number of warps to look at in each step."""
    device, blocks, groups = body.device, body.launch.blocks, dict[object, list[AccessCost]]()
    for cost in costs:
        if cost.buffer.is_global:
            groups.setdefault((cost.buffer, cost.access.cell.field, cost.access.is_write), []).append(cost)
    found = [_within_blocks(group, sample) for group in groups.values()]
    l1_bytes = device.l1_bytes - blocks_per_sm * bytes_in(body, "shared")
    if body.is_handwritten and sum(stream.distinct for stream in found) / blocks * blocks_per_sm <= l1_bytes:
        found = [stream for n, stream in enumerate(found) if not any(_reads_back(stream, s) for s in found[:n])]
    least = sum(stream.least for stream in found)
    read = sum(stream.distinct for stream in found if not stream.is_write) / blocks
    touched = sum(stream.distinct for stream in found) / blocks
    resident = min(blocks, blocks_per_sm * device.cores)
    neighbours = min(blocks, max(resident, int(device.l2_bytes / max(touched, 1))))

    def through_caches(stream: AccessStream) -> AccessStream:
        size, dram = _size(stream.costs), stream.distinct
        if size <= device.l2_bytes / 2 or neighbours == blocks:
            dram = min(dram, size)
        elif dram > (1 + 1 / sample) * stream.needed:
            dram = min(dram, _footprint_per_block(stream.costs, neighbours) * blocks)
        if read * resident > device.l2_bytes and size > device.l2_bytes / 2:
            dram += stream.moved - stream.distinct
        moved = stream.distinct if read * cdiv(resident, device.cores) <= l1_bytes else stream.moved
        if stream.is_write and device.traits.has_warps:
            moved = _requested(stream.costs)
        elif stream.buffer.space == "input" and size < min(CACHED_SHARE * least, l1_bytes):
            moved = min(moved, size)
        return stream._replace(moved=max(stream.needed, moved), dram=max(stream.needed, min(dram, moved)))

    return [through_caches(stream) for stream in found]


def fits_in_l2(body: Body, found: Sequence[AccessStream]) -> bool:
    """Whether all that a launch touches is still in L2 when it is launched again."""
    return sum(min(stream.dram, _size(stream.costs)) for stream in found) <= body.device.l2_bytes


def _reads_back(stream: AccessStream, earlier: AccessStream) -> bool:
    """Whether a block is taken to load only what it has stored, which L1 then has."""
    is_stored = earlier.is_write and not any(cost.access.atomic for cost in earlier.costs)
    is_covered = earlier.distinct >= NEARLY_ALL * stream.distinct
    return is_stored and is_covered and stream.buffer == earlier.buffer and not stream.is_write


def _size(costs: Sequence[AccessCost]) -> int:
    return costs[0].buffer.shape.size * costs[0].access.cell.dtype.bytes


def _requested(costs: Sequence[AccessCost]) -> float:
    return sum(cost.cost * cost.unit for cost in costs)


def _within_blocks(costs: Sequence[AccessCost], sample: int) -> AccessStream:
    """Follow a few blocks. In the result, `moved` credits only the reuse that no barrier or shuffle lies between."""
    body, buffer = costs[0].access.body, costs[0].buffer
    is_result = buffer.space == "output" and buffer not in body.aliases.values() and body.specification is not None
    fills_result = is_result and costs[0].access.is_write
    if fills_result and _requested(costs) == _size(costs):  # Each sector is stored once.
        return AccessStream(costs, *[_size(costs)] * 4)
    width = sum(len(cost.access.runs) for cost in costs) * body.warps_per_block
    iterations = max(FOLLOWED_ITERATIONS, CLOSER_FACTOR * sample * (1 if body.device.traits.has_warps else 64) // width)
    longest = iterations * body.warps_per_block
    rows = sum(min(longest, passes_through(body, cost.access.place)) * len(cost.access.runs) for cost in costs)
    axes = body.launch.variables[3:]
    count = body.launch.blocks if all(cost.exact for cost in costs) else max(2, sample // rows)
    # A spread starts at the first block, which is aligned and on every diagonal, and would bias so small a sample.
    points = spread(tuple((v.lo, v.hi) for v in axes), count + 1)[:, -count:]
    blocks = dict(zip(axes, points, strict=True))
    count = len(blocks[axes[0]])
    by_phase: dict[int, list[np.ndarray]] = {}
    warps = {place: Warps.of_blocks(body, place, blocks, iterations) for place in {c.access.place for c in costs}}
    for cost in costs:
        for addresses, size in warps[cost.access.place].stacked_requests(cost.access):
            last, first = hardware.sorted_unique(hardware.last_bytes(ends(addresses, size, cost.unit), cost.unit))
            found = np.flatnonzero(first)
            phase = by_phase.setdefault(phase_at(body, cost.access.place).exchanges, [])
            phase.append(last.take(found) // cost.unit * count + found // first[0, 0].size % count)
    asked, distinct = sum(len(part) for parts in by_phase.values() for part in parts), _requested(costs)
    moved = distinct
    if asked:
        unique = [
            ordered[first] for ordered, first in (hardware.sorted_unique(np.concatenate(p)) for p in by_phase.values())
        ]
        moved *= sum(map(len, unique)) / asked
        in_any = hardware.sorted_unique(np.concatenate(unique))[1].sum() if unique[1:] else len(unique[0])
        distinct *= int(in_any) / asked
    needed = min(distinct, sum(cost.useful_bytes for cost in costs))
    # A sample is taken to mean all of an array if it finds nearly all, or if the array is a fusion's result.
    is_exact = all(cost.exact for cost in costs)
    is_whole = needed >= _size(costs) * (1 if is_exact else 0 if fills_result else NEARLY_ALL)
    return AccessStream(costs, _size(costs) if is_whole else needed, distinct, moved, distinct)


def _footprint_per_block(costs: Sequence[AccessCost], blocks: int) -> float:
    """Return the bytes that the first blocks touch together, divided by their number.

    What they touch is taken to be the smallest slice of the array that holds it, which may wrap around the end of a
    row. Accesses that lie far apart, as those of `x + x.T` do, get a slice each if that is less. Up to half of the
    blocks may be left out, so that the slice ends with a whole row of tiles.
    """
    body, shape, size = costs[0].access.body, costs[0].buffer.shape, costs[0].access.cell.dtype.bytes
    dims, counts, lows, highs = shape.physical_dims or (1,), np.ceil(np.linspace(0.5, 1, 64) * blocks), [], []
    sizes = np.array(dims)[:, None, None]
    for cost in costs:
        numbers, warps = Warps.of_first_blocks(body, cost.access.place, blocks, SAMPLED_ROWS)
        rows = np.searchsorted(numbers, counts) - 1
        if not (requests := list(warps.stacked_requests(cost.access))):
            continue
        first = np.min([addresses.min((0, -1)) for addresses, _ in requests], axis=0)
        last = np.max(
            [(a + width - size).max((0, -1), where=a != hardware.IDLE, initial=0) for a, width in requests], axis=0
        )
        is_active, offsets = (first != hardware.IDLE)[:, None], np.stack([first, last], axis=-1) // size
        index = np.array(np.unravel_index(np.clip(offsets, 0, shape.size - 1), dims))
        index = np.array([index, (index + sizes // 2) % sizes])
        lows.append(np.minimum.accumulate(index.min(-1, where=is_active, initial=shape.size), -1)[..., rows])
        highs.append(np.maximum.accumulate(index.max(-1, where=is_active, initial=-1), -1)[..., rows])

    def volume(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        *outer, inner = np.maximum(high - low + 1, 0).min(axis=0)
        return np.prod(outer, axis=0) * np.maximum(inner * size, min(costs[0].unit, dims[-1] * size))

    if not lows:
        return 0
    together, apart = volume(np.min(lows, axis=0), np.max(highs, axis=0)), sum(map(volume, lows, highs))
    return float((np.minimum(together, apart) / counts).min())
