"""Reports and verdicts as data, each finding with the selection that shows it."""

from __future__ import annotations

from collections.abc import Callable

from xlaviz.check.costs.traffic import AccessCost, Request
from xlaviz.check.report import Report
from xlaviz.check.verdict import Counterexample, Verdict
from xlaviz.program import Kernel
from xlaviz.schedule.expand import expand
from xlaviz.tables import format_seconds
from xlaviz.view.activity import Activity
from xlaviz.view.figure import Figure, figure_data
from xlaviz.view.palette import HUES
from xlaviz.view.pictures.charts import Bar, draw_bars, draw_roofline
from xlaviz.view.pictures.fusion import draw_fusion
from xlaviz.view.relation import Data


def _draw_limits(figure: Figure, report: Report) -> None:
    bars = [
        Bar(name.replace("_", " "), seconds, format_seconds(seconds), HUES[1 if name == report.times.limit else 4])
        for name, seconds in report.times._asdict().items()
        if seconds or name == report.times.limit
    ]
    draw_bars(
        figure,
        "Modelled time of each resource alone, without the launch (not measured). The longest is the bottleneck.",
        bars,
    )
    draw_on_roofline(figure, report)


def draw_on_roofline(figure: Figure, report: Report) -> None:
    """Nothing is drawn for a CPU, or for a kernel without floating-point arithmetic."""
    if report.on_cpu or not (point := report.roofline).operations_per_byte:
        return
    figure.height += 8
    figure.paragraph(
        "Roofline: no kernel can be above the line. This one's rate is modelled, not measured.", 11, face="bold"
    )
    figure.paragraph(
        f"It makes {point.operations_per_byte:,.4g} operations in {point.precision} for each byte to or from DRAM, at "
        f"{point.share_of_peak:.1%} of the peak rate. Below {point.ridge:,.3g} a byte, memory sets the limit.",
        11,
    )
    draw_roofline(figure, {"this kernel": (point.operations_per_byte, point.rate)}, point.bandwidth, point.peak_rate)


def report_data(report: Report, most_rows: int | None = None) -> Data:
    """Return the costs tab of any kernel. Its scene adds "worst", the selection for each row."""
    header, *rows = report.rows()
    return {
        "figures": list(report.figures().items()),
        "header": header,
        "rows": rows[:most_rows],
        "advice": report.advice,
        "limits": figure_data(lambda figure: _draw_limits(figure, report)),
        "sectorEfficiency": report.sector_efficiency if report.body.device.traits.has_warps else None,
        "bankPasses": report.bank_passes if report.shared else None,
        "time": format_seconds(report.modelled_seconds),
    }


def why_data(kernel: Kernel) -> Data:
    fusion = figure_data(lambda figure: draw_fusion(figure, kernel.schedule.computation))
    return {"reasons": list(kernel.why), "source": kernel.source_line, "fusion": fusion}


def draw_why(figure: Figure, kernel: Kernel) -> None:
    draw_fusion(figure, kernel.schedule.computation)
    for reason in kernel.why:
        figure.paragraph(f"• {reason}", 11)


def first_thread(request: Request) -> Data:
    """Return the selection of the first thread that takes part in a request."""
    lane = next(lane for lane, address in enumerate(request.addresses) if address is not None)
    return {"block": request.block, "thread": request.warp * len(request.addresses) + lane}


def at_worst(cost: AccessCost) -> Data:
    """Return the selection that shows an access's worst request."""

    kind = (("shared read", "shared write"), ("load", "store"))[cost.buffer.is_global][cost.access.is_write]
    place = {**first_thread(cost.worst), "loops": dict(cost.worst.loops), "element": None}
    return {"tab": "threads", "step": cost.step, "phase": kind, **place}


def at_fault(example: Counterexample) -> Data:
    """Return the selection that shows a kernel's counterexample: its thread and step, and the element at fault."""
    assert example.schedule
    activity, buffer = Activity(expand(example.schedule)), example.buffer
    phases = [phase for phase in activity.phases if phase.step == example.step]
    named = [(phase, activity.drawn[n]) for phase in phases for n in phase.accesses]
    phase, drawn = next(((p, t) for p, t in named if t.buffer == buffer), (phases[-1] if phases else None, None))
    index, element = example.index, None
    if buffer and index is not None and buffer.space != "local" and len(index) == buffer.shape.rank:
        is_inside = all(0 <= x < n for x, n in zip(index, buffer.shape.dims, strict=True))
        written = drawn.access.is_write if drawn else True
        element = {"array": buffer.name, "index": list(index), "written": written} if is_inside else None
    place: Data = {
        "block": example.block or 0,
        "thread": example.thread,
        "loops": dict(example.loops),
        "element": element,
    }
    actors = [actor._asdict() | {"loops": dict(actor.loops)} for actor in (example.actor, example.other) if actor]
    place["fault"] = element and element | {"kind": example.kind, "actors": actors}
    return {"tab": "threads", "step": phase and phase.step, "phase": phase and phase.kind, **place}


def verdict_data(verdict: Verdict, select: Callable[[Counterexample], Data | None]) -> Data:
    """`select` gives the selection that shows a counterexample, if the view can show it."""
    answers = [
        {"question": answer.question, "status": answer.status, "words": str(answer.counterexample or answer.reason)}
        | ({"selection": selection} if answer.counterexample and (selection := select(answer.counterexample)) else {})
        for answer in verdict.answers
    ]
    return {"status": verdict.status, "reason": verdict.reason, "answers": answers}
