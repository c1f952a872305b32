"""One sentence on what limits a kernel, and what to try. The first rule that applies gives it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from xlaviz.check.costs.model import LAUNCH_SECONDS
from xlaviz.ir.hardware import SECTOR

if TYPE_CHECKING:
    from xlaviz.check.costs.traffic import AccessCost
    from xlaviz.check.report import Report

NOTABLE = 0.15
"""A fault is named if it adds at least this share to the least cost."""
SCATTERED = 1.4
"""Mere misalignment costs less than this many times the least sectors."""


def _bank_conflicts(report: Report) -> str | None:
    worst = max(report.shared, key=lambda cost: cost.cost - cost.least, default=None)
    least = max(sum(c.least for c in report.shared), sum(c.requests for c in report.global_))
    if worst is None or worst.cost - worst.least <= NOTABLE * least:
        return None
    ways = worst.worst.cost / worst.worst.least
    if ways <= 2 and report.times.limit != "requests":
        return None
    return (
        f"The {worst.name} has a {ways:.3g}-way bank conflict ({worst.worst}): "
        "pad the rows of the shared buffer, or swizzle its columns."
    )


def _most_scattered(report: Report) -> AccessCost | None:
    return max(report.global_, key=lambda cost: cost.cost - cost.least, default=None)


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


def _repeats(report: Report) -> str:
    return (
        f"It moves {report.bytes_moved / report.least_bytes:.1f} times the least possible bytes, as different blocks "
        "touch the same sectors: give each block a larger tile, and keep what it reuses on chip."
    )


def _scattered(report: Report) -> str | None:
    worst = _most_scattered(report)
    if worst is None or worst.cost < SCATTERED * worst.least:
        return None
    return _sectors(worst) if (worst.cost - worst.least) * SECTOR > NOTABLE * report.least_bytes else None


def _rereads(report: Report) -> str | None:
    is_notable = report.bytes_moved > (1 + 3 * NOTABLE) * report.least_bytes > 0
    return _repeats(report) if is_notable and report.times.limit == "bandwidth" else None


def _too_small(report: Report) -> str | None:
    if max(report.times) >= LAUNCH_SECONDS:
        return None
    return "It is so small that launching it takes longer than its work: only fusing it with a neighbour would help."


def _few_blocks(report: Report) -> str | None:
    blocks, device = report.body.launch.blocks, report.body.device
    if blocks >= device.cores or report.times.limit == "bandwidth":
        return None
    return f"It fills only {blocks} of the {device.cores} SMs of {device.name}: split the work over more blocks."


def _idle(report: Report) -> str | None:
    if report.idle_lanes < 0.4 or report.times.limit == "bandwidth":
        return None
    return f"{report.idle_lanes:.0%} of its lanes are idle: fit the tile to the shape, or pack several rows in a warp."


def _resource(report: Report) -> str:
    return {
        "bandwidth": "Memory bandwidth limits it, as it does a plain copy: only moving fewer bytes would help.",
        "latency": "It waits for loads, with too few bytes in flight: use wider vectors, or more loads in each thread.",
        "requests": "It makes too many narrow memory requests and shuffles: have each thread move 16 bytes at a time.",
        "arithmetic": f"Arithmetic limits it, at about {report.instructions_per_byte:.0f} instructions per byte: "
        "share index arithmetic over a vector, and compute nothing twice.",
    }[report.times.limit]


RULES: tuple[Callable[[Report], str | None], ...] = (
    _scattered,
    _bank_conflicts,
    _too_small,
    _rereads,
    _few_blocks,
    _idle,
    _resource,
)


def advise(report: Report) -> str:
    return next(sentence for rule in RULES if (sentence := rule(report)))


def blame(report: Report) -> str:
    worst = _most_scattered(report)
    if worst and (worst.cost - worst.least) * SECTOR * 3 > report.wasted_bytes:
        return _sectors(worst)
    return _repeats(report) if report.wasted_bytes and report.least_bytes else "It wastes no bytes."
