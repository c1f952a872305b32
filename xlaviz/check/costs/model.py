"""A model of a kernel's time: the slowest of four resources, plus a launch. It is never a measurement."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xlaviz.check.costs.traffic import AccessCost
from xlaviz.indexing.index import cdiv
from xlaviz.ir.body import Body, bytes_in

LAUNCH_SECONDS = 2e-6
LATENCY_SECONDS = 5e-7
"""How long a load from global memory takes."""
COPY_SHARE = 0.9
"""The share of peak bandwidth that a plain copy reaches."""
LOADS_IN_FLIGHT = 8
"""How many loads a thread is taken to issue before it waits for the first."""
LANES_PER_CLOCK = 64
SECTORS_PER_CLOCK = 4


class Times(NamedTuple):
    """Seconds that each resource would need if it were the only limit."""

    bandwidth: float
    latency: float
    requests: float
    arithmetic: float

    @property
    def total(self) -> float:
        return LAUNCH_SECONDS + max(self)

    @property
    def limit(self) -> str:
        return self._fields[self.index(max(self))]


def resident_blocks(body: Body) -> int:
    """Return how many blocks the card runs at once, by their threads and shared memory. Registers are not modelled."""
    device, launch = body.device, body.launch
    by_threads = device.threads_per_core // (body.warps_per_block * device.warp)
    by_shared = device.shared_per_core // max(1, bytes_in(body, "shared"))
    return min(launch.blocks, device.cores * max(1, min(by_threads, by_shared, device.blocks_per_core)))


def times(body: Body, costs: Sequence[AccessCost], moved: float, issued: float, shuffles: float) -> Times:
    """`issued` and `shuffles` are warp instructions over the launch."""
    device, blocks = body.device, body.launch.blocks
    clocks = device.clock * blocks / cdiv(blocks, device.cores)
    loads = [cost for cost in costs if cost.buffer.is_global and not cost.access.is_write]
    waits = max(1, sum(load.requests for load in loads) / (blocks * body.warps_per_block * LOADS_IN_FLIGHT))
    passes = sum(
        max(cost.requests, cost.cost / SECTORS_PER_CLOCK) if cost.buffer.is_global else cost.cost for cost in costs
    )
    stalls = bool(loads) and not device.traits.executes_out_of_order
    return Times(
        bandwidth=moved / (device.bandwidth * COPY_SHARE),
        latency=LATENCY_SECONDS * waits * blocks / resident_blocks(body) * stalls,
        requests=(passes + shuffles) / clocks,
        arithmetic=issued * device.warp / LANES_PER_CLOCK / clocks,
    )
