"""Requests, sectors, bank passes and bytes of a kernel's accesses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xlaviz.check.costs.warps import SAMPLED_ROWS, Warps, passes_through, spread
from xlaviz.ir import hardware
from xlaviz.ir.accesses import Access
from xlaviz.ir.body import Buffer
from xlaviz.ir.hardware import ALIGNMENT, IDLE, SECTOR

LONGEST_BLOCK = 16384
"""A block is followed for up to this many warp requests to an array, to see what it touches twice."""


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


def _ends(addresses: np.ndarray, width: int, unit: int) -> np.ndarray:
    """Add the address of each request's last byte on a CPU, whose vectors may lie across two cache lines."""
    return (
        addresses
        if unit == SECTOR
        else np.concatenate([addresses, np.minimum(addresses, IDLE - width + 1) + width - 1], -1)
    )


def access_cost(access: Access, warps: Warps) -> AccessCost | None:
    """Return None for an access that no sampled warp makes."""
    totals, worst, record, unit = np.zeros(5), None, -1.0, _unit(access)
    for addresses, width in warps.requests(access):
        useful = hardware.sorted_unique(addresses)[1].sum(axis=-1) * width
        if access.cell.buffer.is_global:
            cost, least = hardware.sectors(_ends(addresses, width, unit), unit), -(-useful // unit)
            excess = np.where(cost, cost - least, -1)
        else:
            cost, least = hardware.bank_passes(addresses, width)
            excess = cost / np.maximum(least, 1) - 1
        totals += np.count_nonzero(cost), cost.sum(), least.sum(), useful.sum(), useful.sum() * (width == ALIGNMENT)
        row = int(np.argmax(excess))
        if excess[row] > record:
            record = excess[row]
            lanes = tuple(None if address == IDLE else address for address in addresses[row].tolist())
            place = warps.block(row), int(warps.warp[row]), warps.loops(row)
            worst = Request(*place, width, lanes, int(cost[row]), int(least[row]))
    requests, spent, fewest, asked, wide = (totals * warps.weight).tolist()
    return None if worst is None else AccessCost(access, requests, spent, fewest, asked, wide, warps.weight == 1, worst)


def block_bytes(costs: Sequence[AccessCost]) -> float:
    """Return the bytes of the sectors that the loads, or the stores, of one array touch: each once for each block.

    If a block touches more than its core's cache holds, or is too long to follow, every request counts.
    """
    body = costs[0].access.body
    requested = sum(cost.cost * cost.unit for cost in costs)
    rows = sum(passes_through(body, cost.access.place) * len(cost.access.runs) for cost in costs)
    if rows > LONGEST_BLOCK * (1 if body.device.traits.has_warps else 16):
        return requested
    axes = body.launch.variables[3:]
    count = body.launch.blocks if all(cost.exact for cost in costs) else max(2, SAMPLED_ROWS // rows)
    blocks = dict(zip(axes, spread([(v.lo, v.hi) for v in axes], count), strict=True))
    count, device, touched = len(blocks[axes[0]]), body.device, [np.empty(0, np.int64)]
    for cost in costs:
        for addresses, width in Warps.of_blocks(body, cost.access.place, blocks).requests(cost.access):
            ends, first = hardware.sorted_unique(hardware.last_bytes(_ends(addresses, width, cost.unit), cost.unit))
            owners = np.repeat(np.arange(count), np.count_nonzero(first.reshape(count, -1), axis=1))
            touched.append(ends[first] // cost.unit * count + owners)
    asked, first = hardware.sorted_unique(np.concatenate(touched))
    distinct = np.bincount(asked[first] % count, minlength=count)
    overflows = device.traits.has_shared_memory and distinct.max() * costs[0].unit > device.shared_per_core
    return requested if overflows or not len(asked) else requested * float(distinct.sum() / len(asked))
