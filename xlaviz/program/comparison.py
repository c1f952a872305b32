"""`xv.compare`: two kernels or two programs side by side."""

from __future__ import annotations

from dataclasses import dataclass

from xlaviz.check.report import Report
from xlaviz.display import Viewable
from xlaviz.errors import ArgumentError
from xlaviz.program.kernel import Kernel
from xlaviz.program.program import Program
from xlaviz.program.report import ProgramReport
from xlaviz.tables import table


@dataclass(frozen=True, repr=False)
class Comparison(Viewable):
    """Two kernels or programs, shown with their costs side by side."""

    sides: tuple[Kernel | Program, Kernel | Program]

    @property
    def reports(self) -> tuple[Report | ProgramReport, ...]:
        return tuple(side.report() for side in self.sides)

    @property
    def labels(self) -> tuple[str, ...]:
        first, second = map(_label, self.sides)
        return (first, second) if first != second else (f"{first} (first)", f"{second} (second)")

    @property
    def modelled_speedup(self) -> float:
        """The modelled time of the first divided by that of the second."""
        first, second = (report.modelled_seconds for report in self.reports)
        return first / second if second else 1.0

    def rows(self) -> list[tuple[str, ...]]:
        """Return a header, and a row for each figure that both sides have."""
        first, second = (report.figures() for report in self.reports)
        return [("", *self.labels), *((name, first[name], second[name]) for name in first if name in second)]

    def __repr__(self) -> str:
        advice = (f"{label}: {report.advice}" for label, report in zip(self.labels, self.reports, strict=True))
        return "\n".join([table(self.rows()), "", *advice])


def compare(first: Kernel | Program, second: Kernel | Program) -> Comparison:
    """Set the costs of two kernels or programs side by side."""
    for side in (first, second):
        if not isinstance(side, Kernel | Program):
            raise ArgumentError(f"compare takes two kernels or programs, not a {type(side).__name__}.")
    return Comparison((first, second))


def kernels_in(side: Kernel | Program) -> tuple[Kernel, ...]:
    return side.kernels if isinstance(side, Program) else (side,)


def _label(side: Kernel | Program) -> str:
    """Name one side. The name says if XLA would use Triton or a library there, since the costs are then not XLA's."""
    kernels = kernels_in(side)
    words = [f"{side.policy} policy" if isinstance(side, Program) else f"{side.name} ({side.emitter})"]
    words += ["changed"] if any(kernel.edited for kernel in kernels) else []
    if any(kernel.stands_in for kernel in kernels):
        whose = "roofline times for" if isinstance(side, Program) else "our kernels in place of"
        words.append(f"with {whose} XLA's Triton or library {'kernels' if isinstance(side, Program) else 'ones'}")
    return ", ".join(words)
