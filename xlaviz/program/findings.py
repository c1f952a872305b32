"""What matters in a program: its kernels ranked by the bytes that they waste, and what the tuned policy would do."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from xlaviz.check.report import ProgramReport, Report, report
from xlaviz.program.kernel import Kernel
from xlaviz.schedule.emit import emit
from xlaviz.schedule.expand import expand
from xlaviz.tables import format_bytes, format_seconds

NEGLIGIBLE = 0.05


@dataclass(frozen=True)
class Finding:
    """Kernels with one schedule, and so with one cost."""

    kernels: tuple[Kernel, ...]
    report: Report

    @property
    def wasted_bytes(self) -> float:
        return len(self.kernels) * self.report.wasted_bytes

    @property
    def is_wasteful(self) -> bool:
        """Whether it wastes more than the odd sector at the edge of a block or an array would."""
        return self.report.wasted_bytes > NEGLIGIBLE * self.report.least_bytes

    @cached_property
    def tuned(self) -> ProgramReport:
        """The tuned policy's kernels for the same fusion. Fusing the program anew may gain more."""
        schedule = self.kernels[0].schedule
        stages = emit(schedule.computation, schedule.device, "tuned")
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


def rank(kernels: Iterable[Kernel]) -> list[Finding]:
    """Order by wasted bytes, then by modelled time. A loop's kernels count once, however often it runs."""
    alike: dict[object, list[Kernel]] = {}
    for kernel in kernels:
        alike.setdefault(kernel.schedule, []).append(kernel)
    found = [Finding(tuple(group), group[0].report()) for group in alike.values()]
    return sorted(found, key=lambda f: (f.wasted_bytes, len(f.kernels) * f.report.modelled_seconds), reverse=True)
