"""A kernel's arrays from input to output, coloured as the explorer colours them."""

from __future__ import annotations

import math

import numpy as np

from xlaviz.view import words
from xlaviz.view.activity import SAMPLE, Activity, Phase, Touch
from xlaviz.view.figure import INK, MARGIN, MUTED, PAPER, Figure
from xlaviz.view.palette import SHADES, thread_colors
from xlaviz.view.panels import Column, Panel
from xlaviz.view.pictures.grid import Grid, colors_of, faint
from xlaviz.view.relation import Data, Points

MOST_IN_COLUMN, MOST_TOUCHES, CONTEXT = 3, 16, 1 << 16
HEIGHT = 200


class KernelPicture:
    """A selection, drawn. `replay` has the selected block's values, where arrays were given."""

    def __init__(self, activity: Activity, selection: Data, replay: Data | None) -> None:
        self.activity, self.replay = activity, replay
        self.launch, self.warp = activity.schedule.launch, activity.schedule.device.warp
        self.color, self.block, self.thread = selection["color"], selection["block"], selection["thread"]
        if self.launch.threads == 1:
            self.thread = None
        self.loops, self.element = selection["loops"], selection["element"]
        self.phase = activity.phase(selection["step"], selection["phase"])
        self.is_alone = False
        """Whether other blocks were too many to draw."""
        self.table = thread_colors(self.warp)[self.color]

    def draw(self, figure: Figure) -> None:
        phase, rows = self.phase, self.activity.rows
        opening = words.introduction(self.activity.schedule)
        figure.paragraph(f"Step {phase.step}, {phase.kind}. {phase.words}" if phase else opening)
        for row in rows:
            pitch, top = (figure.width - 2 * MARGIN) // max(2, len(rows[0])), figure.height + 4
            for n, column in enumerate(row):
                self._draw_column(figure, column, MARGIN + n * pitch, top, pitch)
        self._legend(figure)

    def _draw_column(self, figure: Figure, column: Column, x: int, top: int, pitch: int) -> None:
        panels = [self.activity.panels[n] for n in column.panels]
        y, height, left = top, 2 * HEIGHT // (1 + min(MOST_IN_COLUMN, len(panels))), x + 12 * column.barrier
        for panel in panels[:MOST_IN_COLUMN]:
            role, name = panel.role + f": {panel.source}" * bool(panel.source), f"{panel.buffer.name}  {panel.shape}"
            y = self._grid(panel, x + pitch - left - 8, height).draw(figure, left, y, role, name, pitch - 20) + 8
        if len(panels) > MOST_IN_COLUMN:
            figure.text(left, (y := y + 12) - 6, f"and {len(panels) - MOST_IN_COLUMN} more", 10, MUTED)
        if column.barrier:
            for dash in range(top, y - 4, 8):
                figure.line((x + 2, dash), (x + 2, dash + 4), color=MUTED)
            figure.text(x + 2, (y := y + 12) - 6, "barrier", 10, MUTED, align=0.5 * (x > MARGIN))
        figure.height = max(figure.height, y)

    def _active(self, panel: Panel) -> list[int]:
        """Return the touches that have happened by the phase: those of the phase alone, if it has any."""
        phases = self.activity.phases
        if self.phase is None:
            return list(panel.touches[:MOST_TOUCHES])
        earlier = {n for phase in phases[: phases.index(self.phase)] for n in phase.touches}
        chosen = [n for n in panel.touches if n in self.phase.touches] or [n for n in panel.touches if n in earlier]
        return chosen[:MOST_TOUCHES]

    def _grid(self, panel: Panel, width: int, height: int) -> Grid:
        touches, fixed = self.activity.touches, self.activity.in_block(self.block)
        late = {v.name: self.loops[v.name] for v in self.activity.trace.body.runtime if v.name in self.loops}
        active = self._active(panel)
        own = {n: self._sample(n, fixed | late) for n in active or panel.touches[:1]}
        mine = [self._sample(n, fixed | late | {"th_x": self.thread}) for n in active if self.thread is not None]
        is_pointed = self.element and (self.element["array"], len(self.element["index"])) == (
            panel.buffer.name,
            len(panel.array.dims),
        )
        pointed = [np.array([x]) for x in self.element["index"]] if is_pointed else None
        focus = next((points.index for points in own.values() if points.size), None)
        grid = Grid(panel.array, focus, width, height)
        wanted = pointed or next(([x[:1] for x in points.index] for points in mine if points.size), None)
        if wanted and not grid.cells(wanted, 1)[0].all():
            grid = Grid(panel.array, wanted, width, height)
        for n in active:
            self._paint(grid, n, own[n], is_own=True)
        if panel.buffer.is_global and not (self.replay and any(self.replay["late"].get(n) for n in active)):
            self._paint_others(grid, active, late)
        if all(self.activity.writes_once(touches[n]) for n in active):
            grid.flag(np.flatnonzero(grid.counts > 1), "dot")
        for points in mine:
            grid.outline(points.index, points.size)
        if pointed:
            grid.flag(grid.cells(pointed, 1)[1], "fault" if not grid.counts[grid.cells(pointed, 1)[1]].any() else "")
            grid.outline(pointed, 1)
        return grid

    def _sample(self, n: int, fixed: Data) -> Points:
        """Return the points of a touch, with the run-time values of the replay if there is one."""
        touch, tables = self.activity.touches[n], self.replay and self.replay["late"].get(n)
        if not tables:
            return touch.relation.sample(fixed, 4 * SAMPLE)
        return touch.relation.sample(fixed, 4 * SAMPLE, lambda values: self._looked_up(touch, tables, values))

    def _looked_up(self, touch: Touch, tables: list[list], values: dict[str, np.ndarray]) -> list[np.ndarray]:
        position = np.zeros((), int)
        for loop in touch.access.place.loops:
            position = position * loop.extent + values[loop.name] - loop.lo
        return [np.array(table, object)[position * self.launch.threads + values["th_x"]] for table in tables]

    def _paint_others(self, grid: Grid, active: list[int], late: Data) -> None:
        """Add the other blocks, if all can be afforded. Colouring by block takes as many as can."""
        for n in active:
            relation = self.activity.touches[n].relation
            size = math.prod(v.extent for v in relation.variables[: len(relation.variables) - relation.late])
            if size <= CONTEXT // len(active) * 2 or self.color == "block":
                self._paint(grid, n, relation.sample(late, CONTEXT * 2), is_own=False)
            else:
                self.is_alone = True

    def _paint(self, grid: Grid, n: int, points: Points, is_own: bool) -> None:
        touch, x, y = self.activity.touches[n], *self.launch.grid[:2]
        values = points.values
        block = values["bl_x"] + x * (values["bl_y"] + y * values["bl_z"])
        kept = np.flatnonzero((block == self.block) == is_own)
        values, block = {name: column[kept] for name, column in values.items()}, block[kept]
        iteration, is_later = np.zeros_like(block), np.zeros(len(block), bool)
        for loop in touch.access.place.loops:
            if loop != touch.access.place.lane:
                iteration = iteration * loop.extent + values[loop.name] - loop.lo
            if self.phase and n in self.phase.touches:
                is_later |= values[loop.name] > self.loops.get(loop.name, loop.hi)
        thread = values["th_x"]
        by = {"thread": thread, "lane": thread % self.warp, "warp": thread // self.warp, "block": block}
        labels = numbers = by.get(self.color, iteration)
        if self.color == "iteration":
            lane = touch.access.place.lane
            numbers = iteration * SHADES + ((values[lane.name] - lane.lo) * SHADES // lane.extent if lane else 2)
        if self.replay:
            table = is_own and self.replay["values"].get(n)
            labels = self._looked_up(touch, [table], values)[0] if table else None
        strength = faint(is_later | (not is_own and self.color != "block"))
        grid.paint([x[kept] for x in points.index], colors_of(self.table, numbers, strength), labels)

    def _legend(self, figure: Figure) -> None:
        counts = {"thread": self.launch.threads, "lane": self.warp, "warp": self.activity.trace.body.warps_per_block}
        table = self.table[2::SHADES] if self.color == "iteration" else self.table
        count, y = min(counts.get(self.color, len(table)), 256), figure.height + 5
        count = min(count, self.launch.blocks) if self.color == "block" else count
        pitch = min(16, 256 // count)
        x = round(figure.text(MARGIN, y + 6, f"{self.color} 0", 10, INK)) + 5
        for n in range(count):
            figure.box(x + n * pitch, y, pitch, 12, table[n % len(table)], PAPER if pitch > 8 else None)
        end = figure.text(x + count * pitch + 5, y + 6, str(count - 1), 10, INK)
        meaning = f"A cell has the colour of its {words.COLORINGS[self.color]}."
        figure.text(end + 14, y + 6, meaning, 10, MUTED, room=figure.width - end - 14 - MARGIN)
        figure.height += 20
        others = f"Only block {self.block} is drawn." if self.is_alone else "Pale cells belong to other blocks."
        asides = [others] * (self.launch.blocks > 1 and self.color != "block")
        asides += [f"Thread {self.thread} is outlined."] * (self.thread is not None)
        if asides:
            figure.paragraph(" ".join(asides), 10, MUTED)
        figure.height += 4

    def shuffles(self) -> list[Phase]:
        """Return the tree that the phase is in or, with no phase, the first."""
        trees = [
            phase.tree for phase in ([self.phase] if self.phase else self.activity.phases) if phase.tree is not None
        ]
        return [phase for phase in self.activity.phases if trees and phase.tree == trees[0]]
