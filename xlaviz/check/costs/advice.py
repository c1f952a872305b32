"""One sentence on what limits a kernel, and what to try. The first rule that applies gives it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from xlaviz.check.costs.model import LAUNCH_SECONDS
from xlaviz.schedule.hardware import SECTOR

if TYPE_CHECKING:
    from xlaviz.check.report import Report

NOTABLE = 0.15
"""A fault is named if it adds at least this share to the least cost."""


def _bank_conflicts(report: Report) -> str | None:
    worst = max(report.shared, key=lambda cost: cost.cost - cost.least, default=None)
    if worst is None or worst.cost - worst.least <= NOTABLE * sum(c.least for c in report.shared):
        return None
    ways = worst.worst.cost / worst.worst.least
    if ways <= 2 and report.times.limit != "requests":
        return None
    return (
        f"The {worst.name} has a {ways:.3g}-way bank conflict ({worst.worst}): "
        "pad the rows of the shared buffer, or swizzle its columns."
    )


def _scattered(report: Report) -> str | None:
    worst = max(report.global_, key=lambda cost: cost.cost - cost.least, default=None)
    if (
        worst is None
        or worst.cost < 1.4 * worst.least
        or (worst.cost - worst.least) * SECTOR <= NOTABLE * report.least_bytes
    ):
        return None
    return (
        f"The {worst.name} uses {worst.efficiency:.0%} of the bytes in its sectors ({worst.worst.cost} sectors where "
        f"{worst.worst.least} would do, at {worst.worst}): give neighbouring lanes neighbouring elements, through "
        "shared memory if the other side needs another order."
    )


def _rereads(report: Report) -> str | None:
    if report.bytes_moved <= (1 + 3 * NOTABLE) * report.least_bytes or report.times.limit != "bandwidth":
        return None
    return (
        f"It moves {report.bytes_moved / report.least_bytes:.1f} times the least possible bytes, as different blocks "
        "fetch the same sectors: give each block a larger tile, and keep what it reuses on chip."
    )


def _too_small(report: Report) -> str | None:
    if max(report.times) >= LAUNCH_SECONDS:
        return None
    return "It is so small that launching it takes longer than its work: only fusing it with a neighbour would help."


def _few_blocks(report: Report) -> str | None:
    blocks, device = report.schedule.launch.blocks, report.schedule.device
    if blocks >= device.cores or report.times.limit == "bandwidth":
        return None
    return f"It fills only {blocks} of the {device.cores} cores of {device.name}: split the work over more blocks."


def _idle(report: Report) -> str | None:
    if report.idle_lanes < 0.4 or report.times.limit == "bandwidth":
        return None
    return f"{report.idle_lanes:.0%} of its lanes are idle: fit the tile to the shape, or pack several rows in a warp."


def _resource(report: Report) -> str:
    return {
        "bandwidth": "Memory bandwidth limits it, as it does a plain copy: only moving fewer bytes would help.",
        "latency": "It waits for loads, with too few bytes in flight: use wider vectors, or more loads a thread.",
        "requests": "It makes too many narrow memory requests and shuffles: move 16 bytes a thread at a time.",
        "arithmetic": f"Arithmetic limits it, at about {report.instructions_per_byte:.0f} instructions a byte: "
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
