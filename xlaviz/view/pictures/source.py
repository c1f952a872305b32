"""The still picture of a hand-written kernel: its lines, one block's threads, and the elements that they touch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from xlaviz.check.costs.traffic import AccessCost
from xlaviz.indexing.index import cdiv
from xlaviz.program.faults import likely_cause
from xlaviz.program.fixes import Fix
from xlaviz.view.figure import ACCENT, BAD, EMPTY, GOOD, INK, MARGIN, MUTED, Figure
from xlaviz.view.findings import draw_on_roofline, draw_why
from xlaviz.view.listing import ArrayPanel, coordinates
from xlaviz.view.palette import FAULTY, Color
from xlaviz.view.pictures.charts import draw_figures, draw_lines, draw_table
from xlaviz.view.pictures.grid import GridPicture, colors_of, faint
from xlaviz.view.pictures.tiles import draw_tiles
from xlaviz.view.pictures.warp import draw_requests
from xlaviz.view.relation import Data
from xlaviz.view.timeline import Moment, TimelineEvent

if TYPE_CHECKING:
    from xlaviz.view.scenes.source import SourceScene

MOST_LINES, MOST_PANELS, ACROSS, MOST_REQUESTS = 40, 8, 4, 4
THREADS_WIDTH, THREADS_HEIGHT = 270, 170


def draw_source_view(figure: Figure, scene: SourceScene, selection: Data) -> None:
    if selection["tab"] == "code":
        return draw_lines(figure, scene.kernel.code.cuda_lines, 80)
    if selection["tab"] == "costs":
        return _draw_costs(figure, scene)
    if selection["tab"] == "tiles" and scene.tiling:
        return draw_product(figure, scene, selection["block"], selection["thread"])
    if selection["tab"] == "why" and scene.is_emitted:
        return draw_why(figure, scene.kernel)
    if (verdict := scene.verdict) is not None:
        tone = {"proved": GOOD, "refuted": BAD}.get(verdict.status, INK)
        figure.paragraph(f"{verdict.status.capitalize()}: {verdict.reason or 'it is safe'}.", 12, tone, "bold")
        if verdict.fix:
            _draw_fix(figure, verdict.fix)
        elif verdict.counterexample:
            figure.paragraph(likely_cause(scene.kernel.body, verdict.counterexample), 11)
        figure.height += 6
    run = scene.timeline(selection["block"])
    now = selection["moment"] if selection["moment"] in range(len(run.moments)) else None
    shown = run.moments if now is None else run.moments[now : now + 1]
    palette, fault = _colors(scene, selection["color"]), selection["fault"]
    if scene.introduction:
        figure.paragraph(scene.introduction, 11)
        figure.height += 6
    top = figure.height
    _draw_listing(figure, scene, None if now is None else scene.rows[shown[0].step], fault)
    figure.height = max(figure.height, _draw_threads(figure, scene, selection, shown, top)) + 8
    panels = (
        scene.panels if len(scene.panels) <= MOST_PANELS else [p for p in scene.panels if p.buffer.space != "local"]
    )
    panels, latest, earlier = panels[:MOST_PANELS], _accesses(shown), _accesses(run.moments[: now or 0])
    most = ACROSS - any(panel.is_broad for panel in panels)
    across = cdiv(len(panels), cdiv(len(panels), most)) if panels else 1
    width = (figure.width - 2 * MARGIN) // across
    for start in range(0, len(panels), across):
        bottoms = []
        for n, panel in enumerate(panels[start : start + across]):
            picture = _panel_picture(panel, latest, earlier, palette, selection, width - 12, scene.kernel.has_values)
            title = f"{panel.array.name} {panel.shape}"
            bottoms.append(picture.draw(figure, MARGIN + n * width, figure.height, title, panel.role, width - 12))
        figure.height = max(bottoms) + 10
    if notice := scene.notice(selection["block"]):
        figure.paragraph(notice, 10, MUTED)
    if not fault:
        _draw_requests(figure, scene, shown)
    return None


def _draw_requests(figure: Figure, scene: SourceScene, moments: Sequence[Moment]) -> None:
    """Draw the worst request of each kind of access to an array. Of equally good ones, take that with most lanes."""

    def rank(cost: AccessCost) -> tuple[float, int]:
        return cost.worst.least / cost.worst.cost, cost.worst.addresses.count(None)

    steps = {moment.step for moment in moments}
    costs = [cost for line in scene.costs.values() if line.step in steps for cost in line.accesses]
    worst = {cost.name: cost for cost in sorted(costs, key=rank, reverse=True)}
    if worst:
        figure.rule()
        draw_requests(figure, {cost.name: cost for cost in sorted(worst.values(), key=rank)[:MOST_REQUESTS]})


def draw_product(figure: Figure, scene: SourceScene, block: int, thread: int | None) -> None:
    assert scene.tiling
    draw_tiles(figure, scene.tiling, block, thread)
    draw_on_roofline(figure, scene.report)


def _colors(scene: SourceScene, coloring: str) -> list[Color]:
    warp, table = scene.kernel.device.warp, scene.palette[coloring]
    return [table[(t // warp if coloring == "warp" else t) % len(table)] for t in range(scene.kernel.launch.threads)]


def _draw_listing(figure: Figure, scene: SourceScene, current: int | None, fault: Data | None) -> None:
    room = figure.width - 2 * MARGIN - THREADS_WIDTH - 10
    costs, wanted = scene.costs, scene.opening_row if current is None else current - MOST_LINES // 2
    first = max(0, min(wanted, len(scene.lines) - MOST_LINES))
    faulty = {actor["row"] for actor in fault["actors"]} if fault else set()
    for row, line in enumerate(scene.lines[first : first + MOST_LINES], first):
        y = figure.height + 7
        label = ", ".join(f.label for f in costs[row].findings) if row in costs else ""
        if row == current or row in faulty:
            figure.rectangle(MARGIN, figure.height, room, 15, FAULTY if row in faulty else EMPTY)
        figure.text(MARGIN + 22, y, str(line.number or ""), 10, MUTED, "mono", align=1)
        spare = room - 30 - 7 * len(label)
        figure.text(MARGIN + 30, y, line.text, 11, ACCENT if row == current else INK, "mono", room=spare)
        figure.text(MARGIN + room, y, label, 10, BAD, "bold", align=1)
        figure.height += 15
    if len(scene.lines) > MOST_LINES:
        figure.paragraph(f"{MOST_LINES} of {len(scene.lines):,} lines are shown.", 10, MUTED)


def _draw_threads(figure: Figure, scene: SourceScene, selection: Data, moments: Sequence[Moment], top: int) -> int:
    array, count = scene.threads, scene.kernel.launch.threads
    active = np.flatnonzero(np.any([np.zeros(count, bool), *(moment.active for moment in moments)], axis=0))
    picture = GridPicture(array, None, THREADS_WIDTH, THREADS_HEIGHT)
    picture.paint(np.unravel_index(active, array.dims), colors_of(_colors(scene, selection["color"]), active))
    actors = selection["fault"]["actors"] if selection["fault"] else []
    for thread in {selection["thread"], *(a["thread"] for a in actors if a["block"] == selection["block"])} - {None}:
        picture.outline(np.unravel_index([thread], array.dims), 1)
    title = f"threads of block {coordinates(scene.blocks, selection['block'])}"
    subtitle = f"{len(active)} of {count} are active"
    return picture.draw(figure, figure.width - MARGIN - THREADS_WIDTH, top, title, subtitle, THREADS_WIDTH)


def _accesses(moments: Sequence[Moment]) -> list[TimelineEvent]:
    """Return the accesses to arrays, the last first."""
    return [event for moment in moments[::-1] for event in moment.events[::-1] if event.cell]


def _panel_picture(
    panel: ArrayPanel,
    shown: Sequence[TimelineEvent],
    earlier: Sequence[TimelineEvent],
    palette: Sequence[Color],
    selection: Data,
    width: int,
    has_values: bool,
) -> GridPicture:
    key = panel.buffer, panel.is_write
    now, before = ([event for event in part if event.array == key] for part in (shown, earlier))
    marked = next((x for x in (selection["fault"], selection["element"]) if x and x["array"] == panel.array.name), None)
    point = [np.array([x]) for x in marked["index"]] if marked and marked["index"] else None
    indices = [panel.indices(np.concatenate([e.elements() for e in x])) if x else [] for x in (now, before)]
    # The window is sliced at the first index of its focus, so the earliest access is moved to the front.
    focus = point or [np.roll(x, len((now or before)[-1].threads)) for x in indices[0] or indices[1]]
    picture = GridPicture(panel.drawn, focus, width, panel.height)
    has_labels = panel.drawn.wide and has_values and all(event.values is not None for event in (*now, *before))
    for events, index, is_past in zip((now, before), indices, (False, True), strict=True):
        if events:
            threads = np.concatenate([e.threads for e in events])
            values = (x for event in events if event.values is not None for x in event.values.tolist())
            labels = np.array(list(map(_label, values)), object) if has_labels else None
            picture.paint(index, colors_of(palette, threads, faint(is_past)), labels)
            own = threads == selection["thread"]
            if not is_past and own.any():
                picture.outline([x[own] for x in index], int(own.sum()))
    if point:
        picture.outline(point, 1)
        if marked is selection["fault"]:
            picture.flag(picture.cells(point, 1)[1], "fault")
    return picture


def _label(value: float) -> str:
    return (
        f"{value:.2g}".replace("0.", ".", abs(value) < 1) if not -99 <= value <= 999 or value % 1 else str(int(value))
    )


def _draw_fix(figure: Figure, fix: Fix) -> None:
    figure.paragraph(fix.words, 11, face="bold")
    for sign, number, text in fix.changes[:MOST_LINES]:
        tone = {"+": GOOD, "-": BAD}.get(sign, MUTED)
        figure.text(
            MARGIN, figure.height + 7, f"{sign} {number or '':>4} {text}", 11, tone, "mono", room=figure.width - 30
        )
        figure.height += 15
    figure.height += 6


def _draw_costs(figure: Figure, scene: SourceScene) -> None:
    report = scene.report
    draw_table(figure, report.rows())
    for finding in report.findings[:MOST_LINES]:
        figure.paragraph(finding, 11)
    for fix in report.fixes:
        _draw_fix(figure, fix)
    figure.height += 6
    draw_figures(figure, report.figures())
    figure.paragraph(f"The figures are {report.method}. {report.advice}", 11)
    draw_on_roofline(figure, report)
