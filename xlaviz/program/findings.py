"""Ranking a program's kernels by the bytes that they waste, and comparing each with the tuned policy's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from xlaviz.check.report import ProgramReport, Report, report
from xlaviz.program.choosing import choose
from xlaviz.program.kernel import Kernel
from xlaviz.schedule.expand import expand
from xlaviz.tables import format_bytes, format_seconds

NEGLIGIBLE_WASTE = 0.05


@dataclass(frozen=True)
class KernelGroup:
    """A group of kernels that share a schedule, and therefore a report."""

    kernels: tuple[Kernel, ...]
    report: Report

    @property
    def wasted_bytes(self) -> float:
        return len(self.kernels) * self.report.wasted_bytes

    @property
    def is_wasteful(self) -> bool:
        """Whether the waste is more than partial sectors at the edges of blocks and arrays would explain."""
        return self.report.wasted_bytes > NEGLIGIBLE_WASTE * self.report.least_bytes

    @cached_property
    def tuned(self) -> ProgramReport:
        """The costs of the tuned policy's kernels for this fusion. Recompiling could also change the fusions."""
        schedule = self.kernels[0].schedule
        stages = choose(schedule.computation, schedule.device, "tuned")
        return ProgramReport({str(n): report(expand(stage)) for n, stage in enumerate(stages)}, self.report.least_bytes)

    @property
    def remedy(self) -> str:
        tuned, own = self.tuned, sum(report(code.body).modelled_seconds for code in self.kernels[0].stages)
        wastes_less = tuned.wasted_bytes < self.report.wasted_bytes
        if tuned.modelled_seconds >= own and not wastes_less:
            return "The tuned policy has no better schedule for this fusion."
        emitters = " then ".join(stage.schedule.emitter for stage in tuned.kernels.values())
        waste = f", and waste {format_bytes(tuned.wasted_bytes)} a launch" if wastes_less else ""
        return (
            f"The tuned policy would use the {emitters} emitter{waste}: "
            f"{format_seconds(tuned.modelled_seconds)} against {format_seconds(own)}, both modelled."
        )


def rank(kernels: Iterable[Kernel]) -> list[KernelGroup]:
    """Group kernels by schedule, and sort by wasted bytes, then modelled time. A loop's kernels count once."""
    by_schedule: dict[object, list[Kernel]] = {}
    for kernel in kernels:
        by_schedule.setdefault(kernel.schedule, []).append(kernel)
    found = [KernelGroup(tuple(group), group[0].report()) for group in by_schedule.values()]
    return sorted(found, key=lambda f: (f.wasted_bytes, len(f.kernels) * f.report.modelled_seconds), reverse=True)
