"""One sentence on what limits a kernel, and one on where its wasted bytes go.

Both read the figures that the time is made from. A fault is named only if the model says that mending it would help.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from xlaviz.analysis.prices import LAUNCH_SECONDS
from xlaviz.check.costs import model
from xlaviz.check.costs.model import Demand
from xlaviz.tables import counted, format_bytes

if TYPE_CHECKING:
    from xlaviz.check.costs.caches import AccessStream
    from xlaviz.check.costs.traffic import AccessCost
    from xlaviz.check.report import Report

NOTABLE = 0.1
"""A fault is named if mending it would save at least this share of the time after the launch."""
SCATTERED = 1.4
"""Mere misalignment costs less than this many times the least sectors."""
MOSTLY_IDLE = 0.4
BANDWIDTH_BOUND = 0.8
NEAR_PEAK = 0.5


def _most_excess(costs: Sequence[AccessCost]) -> AccessCost:
    return max(costs, key=lambda cost: cost.cost - cost.least)


def _conflict(cost: AccessCost) -> str:
    ways = f"{cost.worst.cost / cost.worst.least:.3g}"
    if cost.access.atomic:
        return f"Up to {ways} lanes take turns in the {cost.name} ({cost.worst}): keep several copies of the cells."
    return (
        f"The {cost.name} has a {ways}-way bank conflict ({cost.worst}): "
        "pad the rows of the shared buffer, or swizzle its columns."
    )


def _contention(report: Report) -> str:
    crowded = max(report.global_, key=lambda cost: cost.atomic_updates)
    return (
        f"Threads contend in the {crowded.name}, and updates of one cache line go one after another: "
        "combine them within each block first, or spread them over more cells."
    )


def _sectors(cost: AccessCost) -> str:
    worst, is_scattered = cost.worst, cost.cost >= SCATTERED * cost.least
    remedy = (
        "give neighbouring lanes neighbouring elements, through shared memory if the other side needs another order"
        if is_scattered
        else "start each warp's run of elements at a sector's edge"
    )
    return (
        f"The {cost.name} uses {cost.efficiency:.0%} of the bytes in its sectors "
        f"({worst.cost} sectors where {worst.least} would do, at {worst}): {remedy}."
    )


def _excess_bytes(stream: AccessStream) -> str:
    """Say why more of an array moves than is needed."""
    name, worst = stream.buffer.name, _most_excess(stream.costs)
    if stream.buffer.space == "scratch":
        return f"It passes {format_bytes(stream.moved)} through {name}, to or from another kernel of the same fusion."
    excess = stream.moved - stream.needed
    if sum((cost.cost - cost.least) * cost.unit for cost in stream.costs) * 3 > excess:
        return _sectors(worst)
    if stream.moved - stream.distinct > excess / 2:
        reason = "a block comes back to sectors that L1 does not keep: keep the values in registers or shared memory"
    elif worst.access.body.launch.blocks > 1 and stream.needed < sum(cost.useful_bytes for cost in stream.costs):
        reason = (
            "different blocks touch the same sectors: give each block a larger tile, and keep what it reuses on chip"
        )
    else:
        reason = "memory moves whole sectors, of which it needs only a part"
    return f"It moves {stream.moved / stream.needed:.3g} times the bytes that it needs of {name}, as {reason}."


def _faults(report: Report) -> Iterator[tuple[Demand, str]]:
    """Yield each fault in words, with what the kernel would ask of the card without it."""
    demand = report.demand

    def without(costs: Sequence[AccessCost], streams: Sequence[AccessStream]) -> Demand:
        return replace(
            demand,
            l1_clocks=demand.l1_clocks - sum(cost.l1_clocks - cost.least_l1_clocks for cost in costs),
            partly_stored_bytes=demand.partly_stored_bytes - sum(cost.partial_sectors * cost.unit for cost in costs),
            loaded_bytes=demand.loaded_bytes - sum(s.moved - s.needed for s in streams if not s.is_write),
            stored_bytes=demand.stored_bytes - sum(s.moved - s.needed for s in streams if s.is_write),
            dram_bytes=max(0, demand.dram_bytes - sum(s.dram - s.needed for s in streams)),
        )

    if conflicts := [cost for cost in report.shared if cost.cost > cost.least]:
        yield without(conflicts, ()), _conflict(_most_excess(conflicts))
    if scattered := [cost for cost in report.global_ if cost.cost >= SCATTERED * cost.least]:
        buffers = {cost.buffer for cost in scattered}
        yield without(scattered, [s for s in report.streams if s.buffer in buffers]), _sectors(_most_excess(scattered))
    if report.spill_clocks:
        words = (
            f"A thread has no registers for about {report.residency.spilled:.0%} of its local arrays, which spill to "
            "memory: give it a smaller tile, or use fewer threads in a block."
        )
        yield replace(demand, l1_clocks=demand.l1_clocks - report.spill_clocks), words
    if repeated := [stream for stream in report.streams if stream.moved > SCATTERED * stream.needed]:
        yield without((), repeated), _excess_bytes(max(repeated, key=lambda stream: stream.moved - stream.needed))


def _limit(report: Report) -> str:
    """Say what to do about the slowest resource. Bandwidth counts as that only if the others add little to it."""
    body, times, (blocks, bound, *_) = report.body, report.times, report.residency
    device, limit = body.device, times._replace(bandwidth=0, l2=0).limit
    if max(times.bandwidth, times.l2) >= BANDWIDTH_BOUND * model.seconds(report.demand):
        memory = "Memory bandwidth" if times.bandwidth >= times.l2 else "The bandwidth of L2"
        return f"{memory} limits it, as it does a plain copy: only moving fewer bytes would help much."
    if limit == "partial_stores":
        return _sectors(max(report.global_, key=lambda cost: cost.partial_sectors))
    if limit == "atomics":
        return _contention(report)
    if limit == "dispatch":
        return f"The card starts one block a clock, which limits it: make its {body.launch.blocks:,} blocks larger."
    if body.launch.blocks < device.cores:
        return (
            f"It fills only {body.launch.blocks} of the {device.cores} SMs of {device.name}: "
            "split the work over more blocks."
        )
    if limit == "tensor_cores":
        reach = f", of which mma.sync can reach {device.mma_sync_share:.0%}" * (device.mma_sync_share < 1)
        return f"The tensor cores limit it, at {report.roofline.share_of_peak:.0%} of their peak rate{reach}."
    if limit == "async_copies":
        return "It waits for its asynchronous copies: keep more stages in flight, or copy more in each."
    if report.idle_lanes >= MOSTLY_IDLE:
        return (
            f"{report.idle_lanes:.0%} of its lanes are idle: fit the tile to the shape, or pack several rows in a warp."
        )
    if limit == "barriers" or (limit == "latency" and times.barriers >= times.latency / 2):
        each = report.bytes_moved / body.launch.blocks
        return (
            f"A block waits at {report.barriers:.0f} barriers for {format_bytes(each)}: "
            "give each thread more elements, and combine within a warp by shuffles."
        )
    if limit == "latency" and bound != "threads" and report.occupancy <= 0.5:
        remedy = "make the blocks larger" if bound == "block slots" else "use less, so that blocks wait in turn"
        return f"It waits for loads, and an SM has {bound} for only {counted(blocks, 'block')}: {remedy}."
    if limit == "arithmetic" and report.divergence >= MOSTLY_IDLE:
        return (
            f"Its warps diverge, so that {report.divergence:.0%} of the lanes that it issues are switched off: "
            "give the work to neighbouring threads."
        )
    if limit == "requests" and times.tensor_cores:
        return "Shared memory cannot feed the tensor cores: give each warp a larger tile, so that it reuses fragments."
    if limit == "arithmetic" and report.roofline.share_of_peak >= NEAR_PEAK:
        return f"Arithmetic limits it, at {report.roofline.share_of_peak:.0%} of the peak rate of its lanes."
    return {
        "latency": "It waits for loads, with too few bytes in flight: use wider vectors, or more loads in each thread.",
        "requests": "Its requests keep L1 and shared memory busy: move 16 bytes at a time, and reuse registers.",
        "arithmetic": f"Arithmetic limits it, at about {report.instructions_per_byte:.0f} instructions per byte: "
        "share index arithmetic over a vector, and compute nothing twice.",
    }[limit]


def advise(report: Report) -> str:
    seconds = model.seconds(report.demand)
    if report.times.limit == "atomics":
        return _contention(report)
    mended = ((model.seconds(demand), words) for demand, words in _faults(report))
    fastest, fault = min(mended, key=lambda pair: pair[0], default=(seconds, ""))
    if fastest <= (1 - NOTABLE) * seconds:
        return fault
    if seconds < LAUNCH_SECONDS:
        return (
            "It is so small that launching it takes longer than its work: only fusing it with a neighbour would help."
        )
    return _limit(report)


def blame(report: Report) -> str:
    worst = max(report.streams, key=lambda stream: stream.moved - stream.least, default=None)
    if worst and worst.moved > worst.least:
        return _excess_bytes(worst)
    scattered = [cost for cost in report.global_ if cost.cost >= SCATTERED * cost.least]
    return "It wastes no bytes." + (f" {_sectors(_most_excess(scattered))}" if scattered else "")
