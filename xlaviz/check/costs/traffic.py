"""The requests, sectors and bank passes of one load or store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xlaviz.check.costs.warps import Warps
from xlaviz.ir import hardware
from xlaviz.ir.accesses import Access
from xlaviz.ir.body import Buffer
from xlaviz.ir.collectives import CP_ASYNC
from xlaviz.ir.hardware import ALIGNMENT, IDLE, LINE, SECTOR

TAGS_PER_CLOCK = 4
"""L1 looks up this many cache lines in a clock."""


class Request(NamedTuple):
    """One warp's request: where it is made, each lane's byte address (None if idle), and its sectors or passes."""

    block: int
    warp: int
    loops: Mapping[str, int]
    width: int
    addresses: tuple[int | None, ...]
    cost: int
    least: int

    def __str__(self) -> str:
        loops = "".join(f", {name} = {value}" for name, value in self.loops.items())
        return f"block {self.block}, warp {self.warp}{loops}"


@dataclass(frozen=True, slots=True)
class AccessCost:
    """Totals of one load or store over the launch. `cost` is in sectors for global memory and passes for shared."""

    access: Access
    requests: float
    cost: float
    least: float
    """What the same bytes would cost if they were laid out best."""
    useful_bytes: float
    """Bytes asked for, each counted once a request."""
    wide_bytes: float
    """Those of them that move in 16-byte accesses."""
    l1_clocks: float
    """The clocks for which it occupies the SM's L1 cache, whose banks are also the shared memory."""
    least_l1_clocks: float
    """What that would be with the best layout."""
    partial_sectors: float
    """The sectors that a store writes only a part of."""
    atomic_updates: float
    """How often an atomic updates a sector of global memory. Lanes with one address update it one after another."""
    hottest_line: float
    """The most of those updates in one cache line, if a run on data shows that. Otherwise 0."""
    exact: bool
    worst: Request
    """The first request with the most sectors to spare, or with the highest ratio of passes to its least."""

    @property
    def buffer(self) -> Buffer:
        return self.access.cell.buffer

    @property
    def step(self) -> int:
        return self.access.place.step

    @property
    def width(self) -> int:
        return self.access.width

    @property
    def unit(self) -> int:
        """The bytes in a sector or, on a CPU, in a cache line, which then stands for a sector in every figure."""
        return _unit(self.access)

    @property
    def per_request(self) -> float:
        """Sectors, or bank passes, of the average request."""
        return self.cost / self.requests

    @property
    def efficiency(self) -> float:
        """The share of its sectors' bytes that are used; for shared memory, least passes over passes taken."""
        return self.useful_bytes / (self.cost * self.unit) if self.buffer.is_global else self.least / self.cost

    @property
    def name(self) -> str:
        verbs = ("load of", "store to") if self.buffer.is_global else ("read of", "write to")
        return f"{'atomic update of' if self.access.atomic else verbs[self.access.is_write]} {self.buffer.name}"


def _unit(access: Access) -> int:
    return access.body.device.traits.transaction_bytes


def _request_clocks(access: Access) -> int:
    device = access.body.device
    return max(1, device.warp // device.load_store_lanes)


def ends(addresses: np.ndarray, width: int, unit: int) -> np.ndarray:
    """Add the address of each request's last byte on a CPU, whose vectors may lie across two cache lines."""
    return (
        addresses
        if unit == SECTOR
        else np.concatenate([addresses, np.minimum(addresses, IDLE - width + 1) + width - 1], -1)
    )


def access_cost(access: Access, warps: Warps) -> AccessCost | None:
    """Return None for an access that no sampled warp makes."""
    totals, worst, record, unit = np.zeros(8), None, -1.0, _unit(access)
    updated_lines = Counter[int]()
    is_gpu = access.body.device.traits.has_warps
    for stacked, width in warps.stacked_requests(access):
        addresses = stacked.reshape(-1, stacked.shape[-1])
        useful, partial, updates = hardware.sorted_unique(addresses)[1].sum(axis=-1) * width, 0, 0
        if access.cell.buffer.is_global:
            cost, least = hardware.sectors(ends(addresses, width, unit), unit), -(-useful // unit)
            excess, clocks = np.where(cost, cost - least, -1), cost
            if is_gpu:
                lookups = -(-hardware.sectors(addresses, LINE) // TAGS_PER_CLOCK)
                clocks = np.maximum(lookups, hardware.bank_passes(addresses, width, not access.is_write)[0])
                partial = hardware.partial_sectors(addresses, width) if access.is_write else 0
                if access.atomic:
                    lines = hardware.atomic_updates(addresses) // LINE
                    updates = len(lines)
                    updated_lines.update(lines.tolist() if warps.follows_data(access) else ())
        else:
            cost, least = hardware.bank_passes(addresses, width, not access.is_write)
            cost = clocks = hardware.atomic_passes(addresses, width) if access.atomic else cost
            excess = cost / np.maximum(least, 1) - 1
        busy = np.maximum(clocks, (cost > 0) * _request_clocks(access)).sum()
        asked, wide = useful.sum(), useful.sum() * (width == ALIGNMENT)
        totals += np.array((np.count_nonzero(cost), cost.sum(), least.sum(), asked, wide, busy, partial, updates))
        row = int(np.argmax(excess))
        if excess[row] > record:
            record = excess[row]
            lanes = tuple(None if address == IDLE else address for address in addresses[row].tolist())
            at = row % len(warps.warp)
            place = warps.block(at), int(warps.warp[at]), warps.loops(at)
            worst = Request(*place, width, lanes, int(cost[row]), int(least[row]))
    requests, spent, fewest, asked, wide, busy, partial, updates = (totals * warps.weight).tolist()
    passes = fewest * unit / LINE if access.cell.buffer.is_global else fewest
    least_busy = min(busy, max(passes, requests * _request_clocks(access)))
    if access.place.instruction is CP_ASYNC and access.width == ALIGNMENT:
        # It bypasses L1. Its bytes pass over the banks once, as they arrive from L2, unless they conflict.
        busy, least_busy = (spent - fewest) * access.is_write, 0
    hottest = max(updated_lines.values(), default=0) * warps.weight
    figures = requests, spent, fewest, asked, wide, busy, least_busy, partial, updates, hottest
    return None if worst is None else AccessCost(access, *figures, warps.weight == 1, worst)
