"""A kernel's time, from what it asks of each part of the card. It is a model, and never a measurement."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xlaviz.analysis.prices import LAUNCH_SECONDS
from xlaviz.check.costs.latency import BARRIER_CLOCKS_PER_WARP
from xlaviz.check.costs.work import Unit
from xlaviz.indexing.index import cdiv
from xlaviz.ir.hardware import ALIGNMENT, LINE
from xlaviz.schedule.device import Device

BLOCK_SECONDS = 0.24e-6
"""From the end of one block to the first instruction of the block that takes its place."""
L1_FILL_RATE = 64
"""The bytes that pass between one SM and L2 in a clock, at most."""
PARTIAL_STORE_COST = 2
"""L2 reads and rewrites a sector that is stored in part, which takes as long as storing this many whole ones."""
ATOMIC_CLOCKS = 5
"""The clocks between two atomic updates of one cache line in L2."""
ISSUE_LANES, INTEGER_LANES = 128, 64
"""The lanes of all instructions, and of integer instructions, that an SM starts in a clock."""
WARP_ISSUE_CLOCKS = 3
"""The clocks between two instructions of one warp, most of which wait for the one before."""
TENSOR_CORES = 4
"""An SM has so many, and a warp can use only one."""
NORM = 2.0
"""Resources overlap imperfectly, as queues grow near saturation. So times are combined by this norm, not by `max`."""


@dataclass(frozen=True, slots=True)
class Demand:
    """What a launch asks of a card. All but `waiting_clocks` and `copying_clocks` are totals over the launch."""

    device: Device
    blocks: int
    warps_per_block: int
    blocks_per_sm: int
    dram_bytes: float
    loaded_bytes: float
    """From L2 to the SMs."""
    stored_bytes: float
    partly_stored_bytes: float
    """Of those, the bytes of the sectors that are written only in part."""
    l1_clocks: float
    instructions: Mapping[Unit, float]
    """Warp instructions, by the unit that executes them."""
    on_chip_share: float
    """The share of the SMs' work that barriers separate from every access to global memory."""
    barriers: float
    """The arrivals of warps at barriers."""
    waiting_clocks: float
    """The latencies that one block waits out, one after another, and its wait for its busiest warp."""
    atomic_updates: float
    """The updates of one cache line, in the array where that is most."""
    tensor_clocks: float = 0
    copying_clocks: float = 0
    """The latencies of one block's asynchronous copies, one after another."""


class Times(NamedTuple):
    """The seconds that each resource would need if it were the only limit."""

    bandwidth: float
    """DRAM."""
    l2: float
    partial_stores: float
    atomics: float
    requests: float
    """L1 and shared memory."""
    arithmetic: float
    barriers: float
    latency: float
    dispatch: float
    """Handing out blocks."""
    tensor_cores: float
    async_copies: float
    """Their latency, which passes while the block works."""

    @property
    def limit(self) -> str:
        return self._fields[self.index(max(self))]


def times(demand: Demand, blocks: int) -> Times:
    """Return the time of each resource for some of a launch's blocks. The SM with the most blocks sets the pace."""
    device, issued, share = demand.device, demand.instructions, blocks / demand.blocks
    busiest = cdiv(blocks, device.cores)
    sm_clock, l2_clock = device.clock * demand.blocks / busiest, device.clock * device.cores / share
    warps = min(busiest, demand.blocks_per_sm) * demand.warps_per_block
    lanes = {"float": device.float_lanes, "double": device.double_lanes, "integer": INTEGER_LANES}
    issue_lanes = (
        min(ISSUE_LANES, warps * device.warp / WARP_ISSUE_CLOCKS) if device.traits.has_warps else INTEGER_LANES
    )
    issue = max(sum(issued.values()) / issue_lanes, *(issued[unit] / lanes[unit] for unit in issued if unit in lanes))
    whole = max(0, demand.stored_bytes - demand.partly_stored_bytes)
    lifetime, waves = BLOCK_SECONDS + demand.waiting_clocks / device.clock, cdiv(busiest, demand.blocks_per_sm)
    return Times(
        bandwidth=demand.dram_bytes * share / (device.bandwidth * device.sustained),
        l2=(demand.loaded_bytes / device.l2_read_rate + whole / device.l2_write_rate) / l2_clock,
        partial_stores=PARTIAL_STORE_COST * demand.partly_stored_bytes / device.l2_write_rate / l2_clock,
        atomics=demand.atomic_updates * share * ATOMIC_CLOCKS / device.clock,
        requests=(demand.l1_clocks + (demand.loaded_bytes + demand.stored_bytes) / L1_FILL_RATE) / sm_clock,
        arithmetic=issue * device.warp / sm_clock,
        barriers=demand.barriers * BARRIER_CLOCKS_PER_WARP / sm_clock,
        latency=0 if device.traits.executes_out_of_order else waves * lifetime,
        dispatch=blocks / device.clock,
        tensor_cores=demand.tensor_clocks * max(1, TENSOR_CORES / warps) / sm_clock,
        async_copies=waves * demand.copying_clocks / device.clock,
    )


def _norm(*seconds: float) -> float:
    return math.fsum(time**NORM for time in seconds) ** (1 / NORM)


def _overlapped(demand: Demand, blocks: int) -> float:
    """One warp alone cannot work while it waits, and many can. The warps of a block with barriers count as one."""
    alone = times(demand, blocks)
    memory = _norm(max(alone.bandwidth, alone.l2), alone.partial_stores, alone.atomics, alone.async_copies)
    working = _norm(alone.requests, alone.arithmetic, alone.tensor_cores, alone.barriers)
    on_chip = working * demand.on_chip_share
    many, one = _norm(memory, alone.latency, working), _norm(memory, alone.latency + working - on_chip) + on_chip
    resident = min(cdiv(blocks, demand.device.cores), demand.blocks_per_sm)
    independent = resident * (1 if demand.barriers else demand.warps_per_block)
    return max(alone.dispatch, many + (one - many) / independent)


def seconds(demand: Demand) -> float:
    """Return the time without the launch. A last wave that does not fill the card runs after the full ones."""
    last = demand.blocks % (demand.blocks_per_sm * demand.device.cores)
    return sum(_overlapped(demand, blocks) for blocks in (demand.blocks - last, last) if blocks)


def copy_seconds(device: Device, size: float, stored_share: float = 0.5) -> float:
    """Return the time of a good copy that moves `size` bytes in all: two vectors a thread, in blocks of 256 threads."""
    warps, fits = max(1, 256 // device.warp), device.traits.has_warps and size <= device.l2_bytes
    blocks = max(1, math.ceil(size / (256 * 4 * ALIGNMENT)))
    demand = Demand(
        device,
        blocks,
        warps,
        blocks_per_sm=max(1, device.threads_per_core // 256),
        dram_bytes=0 if fits else size,
        loaded_bytes=size * (1 - stored_share),
        stored_bytes=size * stored_share,
        partly_stored_bytes=0,
        l1_clocks=size / LINE,
        instructions={"integer": 12 * blocks * warps},
        on_chip_share=0,
        barriers=0,
        waiting_clocks=device.l2_latency if fits else device.dram_latency,
        atomic_updates=0,
    )
    return LAUNCH_SECONDS + seconds(demand)
