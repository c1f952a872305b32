"""A CPU kernel's report in its own words: cache lines and vectors, where a GPU has sectors, banks and warps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xlaviz.ir.hardware import CACHE_LINE

if TYPE_CHECKING:
    from xlaviz.check.costs.traffic import AccessCost
    from xlaviz.check.report import Costs, Report

NARROW = 8
"""A large array that moves in accesses of at most this many bytes is not moving in vectors."""


def figures(costs: Costs) -> dict[str, str]:
    requests = sum(cost.requests for cost in costs.global_)
    return {
        "loads and stores": f"{requests:,.0f}",
        "bytes in each": f"{sum(cost.useful_bytes for cost in costs.global_) / requests:.3g}",
        f"{CACHE_LINE}-byte cache lines for each": f"{costs.sectors_per_request:.2f}",
    }


def rows(report: Report) -> list[tuple[str, ...]]:
    header = ("step", "access", "bytes a vector", "vectors", "cache lines for each", "of a line used")
    accesses = (
        (str(c.step), c.name, str(c.width), f"{c.requests:,.0f}", f"{c.per_request:.2f}", f"{c.efficiency:.0%}")
        for c in report.global_
    )
    return [header, *accesses]


def advise(report: Report) -> str:
    if report.body.has_atomics:
        return "Its updates may collide, so one core takes them one at a time."
    busiest = max(report.global_, key=lambda cost: cost.requests)
    excess = report.bytes_moved / report.least_bytes if report.least_bytes else 1
    if _mean_width(busiest) <= NARROW and busiest.requests > CACHE_LINE:
        return (
            f"The {busiest.name} moves {_mean_width(busiest):.3g} bytes at a time, where a cache line has "
            f"{CACHE_LINE}: give the tile more elements along that array's contiguous dimension."
        )
    if excess > 1.5:
        return (
            f"It moves {excess:.1f} times the least possible bytes, as different blocks touch the same cache lines: "
            "make each block longer along the contiguous dimension of every large array."
        )
    return "It moves vectors, and little but the cache lines that it needs: memory or its arithmetic limits it."


def _mean_width(cost: AccessCost) -> float:
    return cost.useful_bytes / cost.requests
