"""The tuned policy's choice among a fusion's candidate schedules, by their modelled times."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain

from xlaviz.analysis.fusion import Fusion, analyse
from xlaviz.check.costs import model
from xlaviz.check.report import Report, estimate
from xlaviz.hlo.module import Computation
from xlaviz.ir.memo import memoized
from xlaviz.schedule.device import Device
from xlaviz.schedule.emit import choose_xla, emit, explained, has_xla_schedule, tuned_schedules
from xlaviz.schedule.expand import expand, reworded
from xlaviz.schedule.reduction import pass_plan_of
from xlaviz.schedule.steps import Schedule
from xlaviz.tables import format_seconds

Kernels = tuple[Schedule, ...]

CLEARLY_FASTER = 0.95
"""One of our schedules replaces XLA's only if its modelled time is under this share of that one's.

So the search ends at once if the first schedule has this share of the speed of a copy.
"""
FAST_ENOUGH = 0.9
"""The search ends at a schedule that has this share of the speed of a copy."""
HOPELESS = 1.25
"""XLA's reduction is left out if its few SMs would take this many times as long as a copy to fetch the input."""


def choose(computation: Computation, device: Device, policy: str) -> Kernels:
    """Return a fusion's kernels under a policy. On a GPU, "tuned" keeps XLA's unless one of ours is clearly faster.

    Each modelled candidate costs compile time. So those that seldom win are left to autotuning.
    """
    fusion = analyse(computation)
    if policy != "tuned" or not device.traits.has_warps or not any(root.shape.size for root in fusion.roots):
        return emit(computation, device, policy)
    refusals: list[str] = []
    ours = tuned_schedules(fusion, device, refusals, likely_only=True)
    if (first := next(ours, None)) is None:
        return explained(choose_xla(fusion, device), *refusals)
    if has_xla_schedule(fusion) and not _has_too_few_blocks(fusion, xla := choose_xla(fusion, device), first):
        # XLA would first split a long reduction in two, so this is then no kernel that it runs, and gets no margin.
        is_long = (plan := pass_plan_of(fusion)) is not None and not plan.shape.race_free
        return _fastest(chain([xla, first], ours), 1 if is_long else CLEARLY_FASTER)
    second = next(ours, None)
    return first if second is None else _fastest(chain([first, second], ours), 1)


@memoized
def estimated_seconds(schedule: Schedule) -> float:
    """Return a schedule's modelled time, by the sample that schedules are chosen on."""
    return estimate(expand(schedule)).modelled_seconds


def _has_too_few_blocks(fusion: Fusion, xla: Kernels, ours: Kernels) -> bool:
    device, blocks = xla[0].device, xla[0].launch.blocks
    size = sum(parameter.shape.bytes for parameter in fusion.computation.parameters)
    fetching = size / (blocks * model.L1_FILL_RATE * device.clock)
    return (
        bool(fusion.reductions)
        and blocks < ours[0].launch.blocks
        and fetching > HOPELESS * model.copy_seconds(device, size)
    )


def _fastest(options: Iterator[Kernels], margin: float) -> Kernels:
    """Return the first option, unless another takes under `margin` of its time."""
    best: Sequence[Report] = ()
    fastest, to_beat, times = math.inf, math.inf, []
    for schedules in options:
        reports = [estimate(expand(schedule)) for schedule in schedules]
        seconds = sum(report.modelled_seconds for report in reports)
        times.append(f"{schedules[0].emitter} {format_seconds(seconds)}")
        if seconds < to_beat:
            best, fastest = reports, seconds
            to_beat = seconds * margin if len(times) == 1 else seconds
        if _least_seconds(reports) / fastest >= (CLEARLY_FASTER if len(times) == 1 else FAST_ENOUGH):
            break
    why = f"No other schedule is clearly faster by the cost model, which gives: {', '.join(times)}."
    return tuple(_timed(report, why) for report in best)


def _timed(report: Report, why: str) -> Schedule:
    """Return a report's schedule with one more reason. It keeps its time, so that it is not estimated again."""
    schedule = reworded(report.schedule, (*report.schedule.why, why))
    schedule.memo[estimated_seconds] = report.modelled_seconds
    return schedule


def _least_seconds(reports: Sequence[Report]) -> float:
    """Return the time of a copy of as many bytes. In L2, loads are faster than stores, so their shares are kept."""
    size = sum(report.least_bytes for report in reports)
    stored = sum(stream.least for report in reports for stream in report.streams if stream.is_write)
    return model.copy_seconds(reports[0].body.device, size, stored / max(size, 1))
