"""Two kernels or programs side by side, and a chart of bandwidths beside that of a plain copy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from xlaviz.check.costs.model import copy_seconds
from xlaviz.check.report import Report
from xlaviz.errors import ArgumentError
from xlaviz.program import Kernel, Program
from xlaviz.program.comparison import Comparison, kernels_in
from xlaviz.program.report import ProgramReport
from xlaviz.runtime.timing import Timing
from xlaviz.tables import format_seconds, table
from xlaviz.view.figure import BAD, MUTED, Figure, figure_data
from xlaviz.view.knobs import POLICY_INPUTS
from xlaviz.view.palette import HUES
from xlaviz.view.pictures.charts import Bar, draw_bars, draw_figures, draw_table
from xlaviz.view.relation import Data
from xlaviz.view.scenes.base import Scene
from xlaviz.view.scenes.kernel import PROOF_SECONDS
from xlaviz.view.scenes.kernels import KERNEL_OPTIONS, kernel_scene, select_in

MOST_BARS, MOST_ROWS = 200, 1000


def _charts(named: Sequence[tuple[str, Report | ProgramReport | Timing]]) -> dict[str, tuple[list[Bar], float]]:
    """Return each chart's bars and copy bandwidth by title. None mixes devices, or measured and modelled figures."""
    charts: dict[str, tuple[list[Bar], float]] = {}
    for label, item in named:
        if isinstance(item, Timing):
            where = {"cuda": "the GPU", "cpu": "the CPU"}.get(
                item.backend, "the simulator, which does not predict a GPU's speed"
            )
            title = f"Bandwidth, measured on {where}"
            seconds, rate, copy = item.seconds, item.bandwidth, item.copy_bandwidth
        elif seconds := item.modelled_seconds:
            device = item.body.device if isinstance(item, Report) else item.device
            title = f"Needed bytes over modelled time on {device.name} (not measured)"
            rate, copy = item.least_bytes / seconds, item.least_bytes / copy_seconds(device, item.least_bytes)
        else:
            continue
        bars, fastest = charts.get(title, ([], 0.0))
        bar = Bar(label, rate, f"{_rate(rate)}, {format_seconds(seconds)}", HUES[0 if isinstance(item, Timing) else 4])
        charts[title] = [*bars, bar], max(fastest, copy)
    return charts


def draw_bandwidths(figure: Figure, named: Sequence[tuple[str, Report | ProgramReport | Timing]]) -> None:
    for title, (bars, copy) in _charts(named).items():
        draw_bars(figure, title, bars, Bar("a plain copy", copy, _rate(copy)))


def _rate(bytes_a_second: float) -> str:
    return f"{bytes_a_second / 1e9:,.0f} GB/s" if bytes_a_second >= 1e10 else f"{bytes_a_second / 1e9:.3g} GB/s"


class BandwidthScene(Scene):
    """One timing, or a sweep: a dict from labels to timings, reports, kernels or programs."""

    def __init__(self, value: Timing | Mapping[Any, Any]) -> None:
        self.value = value
        items = {"program": value} if isinstance(value, Timing) else value
        if not 0 < len(items) <= MOST_BARS or not all(
            isinstance(x, Kernel | Program | Report | ProgramReport | Timing) for x in items.values()
        ):
            raise ArgumentError(f"A plot takes a dict of 1 to {MOST_BARS} kernels, programs, reports or timings.")
        self.named = [(str(label), x.report() if isinstance(x, Kernel | Program) else x) for label, x in items.items()]

    def text(self) -> str:
        if isinstance(self.value, Timing):
            return repr(self.value)
        charts = _charts(self.named).items()
        return "\n".join(f"{title}\n{table((bar.label, bar.words) for bar in bars)}" for title, (bars, _) in charts)

    def data(self) -> Data:
        bars = figure_data(lambda figure: draw_bandwidths(figure, self.named))
        return {"kind": "sheet", "title": "Bandwidth", "summary": "longer is faster", "figure": bars}

    def draw(self, figure: Figure, selection: Data) -> None:
        draw_bandwidths(figure, self.named)


class ProgramReportScene(Scene):
    def __init__(self, report: ProgramReport) -> None:
        self.value = report

    def _times(self, figure: Figure) -> None:
        bars = [
            Bar(e.name, e.seconds, f"{format_seconds(e.seconds)} {e.basis}", HUES[4]) for e in self.value.ranked[:10]
        ]
        if len(bars) > 1:
            draw_bars(figure, "The longest modelled times (not measured)", bars)

    def data(self) -> Data:
        report = self.value
        sheet = {
            "words": [f"{report.advice} {report.omissions}".strip()],
            "figures": list(report.figures().items()),
            "rows": report.rows()[:MOST_ROWS],
        }
        return {"kind": "sheet", "title": "Costs", "summary": "", "figure": figure_data(self._times), **sheet}

    def draw(self, figure: Figure, selection: Data) -> None:
        figure.paragraph(f"{self.value.advice} {self.value.omissions}".strip())
        figure.height += 6
        draw_figures(figure, self.value.figures())
        draw_table(figure, self.value.rows())
        self._times(figure)


def _fault(side: Kernel | Program) -> str:
    """Return the first counterexample among a side's edited kernels in words, or "" if there is none."""
    verdicts = (kernel.verify(timeout=PROOF_SECONDS) for kernel in kernels_in(side) if kernel.edited)
    return next((verdict.reason for verdict in verdicts if verdict.status == "refuted"), "")


class ComparisonScene(Scene):
    """Both sides share one selection. Of a program, the kernel with the longest modelled time is drawn."""

    options = KERNEL_OPTIONS

    def __init__(self, comparison: Comparison) -> None:
        self.value, self._original = comparison, comparison
        slowest = (
            max(kernels_in(side), key=lambda kernel: kernel.report().modelled_seconds, default=None)
            for side in comparison.sides
        )
        self.sides = {str(n): kernel_scene(kernel) for n, kernel in enumerate(slowest) if kernel}
        self._faults = list(map(_fault, comparison.sides))

    def child_changed(self, key: str) -> None:
        n, scene, sides = int(key), self.sides[key], list(self.value.sides)
        original = self._original.sides[n]
        if isinstance(original, Program) and not scene.changed_knobs & POLICY_INPUTS:
            sides[n] = original.replace(scene.kernel)
        else:
            sides[n] = scene.kernel
        self.value, self._faults[n] = Comparison((sides[0], sides[1])), _fault(sides[n])

    def child(self, key: str) -> Scene:
        return self.sides[key]

    def children(self) -> list[str]:
        return list(self.sides)

    def select(self, selection: Data, options: Data) -> Data:
        """Accept an option that is valid for at least one side."""
        refusal = ArgumentError("Neither side has a kernel to select in.")
        for side in self.sides.values():
            try:
                return select_in(side, selection, options)
            except ArgumentError as error:
                refusal = error
        if options:
            raise refusal
        return selection

    @property
    def summary(self) -> str:
        if all(self._faults):
            return "both are wrong, so neither wins"
        if any(self._faults):
            return f"the {'first' if self._faults[0] else 'second'} is wrong, so its time does not count"
        speedup = self.value.modelled_speedup
        if abs(speedup - 1) < 0.02:
            return "a tie in modelled time"
        winner, factor = ("second", speedup) if speedup > 1 else ("first", 1 / speedup if speedup else math.inf)
        return f"the {winner} is {factor:.3g} × as fast in modelled time"

    def _problems(self) -> list[str]:
        return [
            f"The {side} is wrong: {fault}."
            for side, fault in zip(("first", "second"), self._faults, strict=True)
            if fault
        ]

    def _advice(self) -> list[str]:
        if len({report.advice for report in self.value.reports}) == 1:
            return [f"Both: {self.value.reports[0].advice}"]
        return [
            f"{label}: {report.advice}" for label, report in zip(self.value.labels, self.value.reports, strict=True)
        ]

    def _bars(self, figure: Figure) -> None:
        draw_bandwidths(figure, list(zip(self.value.labels, self.value.reports, strict=True)))

    def data(self) -> Data:
        sides = [
            {"key": key, "label": self.value.labels[int(key)], "scene": side.data()} for key, side in self.sides.items()
        ]
        sheet = {"words": self._advice(), "rows": self.value.rows(), "figure": figure_data(self._bars)}
        return {
            "kind": "sheet",
            "title": "Comparison",
            "summary": self.summary,
            "sides": sides,
            "contrast": True,
            "problems": self._problems(),
            **sheet,
        }

    def draw(self, figure: Figure, selection: Data) -> None:
        figure.heading("Comparison", self.summary)
        for problem in self._problems():
            figure.paragraph(problem, 11, BAD)
        draw_table(figure, self.value.rows())
        self._bars(figure)
        for advice in self._advice():
            figure.paragraph(advice, 11)
        for key, side in self.sides.items():
            figure.height += 6
            figure.rule()
            figure.paragraph(self.value.labels[int(key)], 11, MUTED)
            figure.height -= 10
            figure.append(side.figure(selection))
