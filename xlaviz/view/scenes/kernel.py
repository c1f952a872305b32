"""A kernel: its threads and arrays, with its code, costs, reasons and knobs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xlaviz.schedule import hardware
from xlaviz.check.report import report
from xlaviz.errors import ArgumentError
from xlaviz.program import Kernel
from xlaviz.view.activity import Activity
from xlaviz.view.figure import WIDTH, Figure
from xlaviz.view.palette import FAINT, thread_colors
from xlaviz.view.pictures.kernel import KernelPicture, rule
from xlaviz.view.pictures.warp import draw_requests, draw_tree
from xlaviz.view.relation import Data
from xlaviz.view.scenes.base import Scene, one_of, within

TABS = ("threads", "code", "costs", "why")


class KernelScene(Scene):
    options = ("color", "step", "block", "thread", "loops", "element", "tab", "knobs")

    def __init__(self, kernel: Kernel, arrays: Sequence[Any] = ()) -> None:
        self.value = self.kernel = kernel
        self.activity = Activity(kernel.schedule)

    def first_selection(self) -> Data:
        nothing = dict.fromkeys(("step", "phase", "thread", "element"))
        return {"tab": "threads", "color": "thread", "block": 0, "loops": {}, "knobs": False, **nothing}

    def select(self, selection: Data, options: Data) -> Data:
        launch, changed = self.kernel.launch, dict(selection)
        checks = {
            "color": lambda x: one_of("color", x, thread_colors(1)),
            "tab": lambda x: one_of("tab", x, TABS),
            "block": lambda x: within("block", x, 0, launch.blocks - 1),
            "thread": lambda x: None if x is None else within("thread", x, 0, launch.threads - 1),
            "loops": self._loops,
            "element": self._element,
            "knobs": bool,
        }
        for name, value in options.items():
            changed |= self._step(value) if name == "step" else {name: checks[name](value)}
        return changed

    def _step(self, step: Any) -> Data:
        """A step is its number, as `print(kernel.schedule)` shows it, or the name of a phase, or both in a pair."""
        if step is None:
            return {"step": None, "phase": None}
        for phase in self.activity.phases:
            if isinstance(step, int | str | tuple) and step in (phase.step, phase.kind, (phase.step, phase.kind)):
                return {"step": phase.step, "phase": phase.kind}
        listed = ", ".join(f"{phase.step} {phase.kind}" for phase in self.activity.phases[:40])
        raise ArgumentError(f"step={step!r:.60} is no step of this kernel. It has: {listed}.")

    def _loops(self, loops: Any) -> Data:
        places = (
            *(touch.access.place for touch in self.activity.touches),
            *(p for p, _ in self.activity.trace.actions),
        )
        known = {*(v for place in places for v in place.loops), *self.activity.trace.body.runtime}
        names = sorted({v.name for v in known})
        if not isinstance(loops, Mapping) or not all(name in names for name in loops):
            raise ArgumentError(f"loops={loops!r:.60} must give values to some of: {', '.join(names) or 'nothing'}.")
        ends = {name: [end for v in known if v.name == name for end in (v.lo, v.hi)] for name in loops}
        return {name: within(name, value, min(ends[name]), max(ends[name])) for name, value in loops.items()}

    def _element(self, element: Any) -> Data | None:
        if element is None:
            return None
        arrays = {panel.array.name: panel.array for panel in self.activity.panels}
        if not isinstance(element, tuple | list) or len(element) != 2 or not isinstance(element[1], tuple | list):
            raise ArgumentError(f'element={element!r:.60} must be a name and an index, such as ("out0", (1, 2)).')
        array = arrays[one_of("the element's array", element[0], arrays)]
        if len(element[1]) != len(array.dims):
            raise ArgumentError(f"An element of {array.name} has {len(array.dims)} indices, not {len(element[1])}.")
        index = [within("an index", x, 0, n - 1) for x, n in zip(element[1], array.dims, strict=True)]
        return {"array": array.name, "index": index}

    @property
    def summary(self) -> str:
        return f"{self.kernel.summary}, for {self.kernel.device.name}"

    def data(self) -> Data:
        device = self.kernel.device
        memory = {"sector": hardware.SECTOR, "banks": hardware.BANKS, "word": hardware.WORD}
        return {
            "kind": "kernel",
            "title": self.kernel.name,
            "summary": self.summary,
            "activity": self.activity.data(),
            "palette": thread_colors(device.warp) | {"faint": FAINT},
            "memory": None if device.vendor == "cpu" else memory,
            "replay": self.answer_replay(0),
            "why": list(self.kernel.why),
        }

    def answer_replay(self, block: int) -> Data | None:
        return None

    def figure(self, selection: Data, width: int = WIDTH) -> Figure:
        selection = self.first_selection() | selection
        selection["block"] = min(selection["block"], self.kernel.launch.blocks - 1)
        figure, replay = Figure(width), self.answer_replay(selection["block"])
        figure.heading(self.kernel.name, self.summary)
        picture = KernelPicture(self.activity, selection, replay)
        picture.draw(figure)
        if shuffles := picture.shuffles():
            rule(figure)
            draw_tree(figure, self.activity, shuffles, selection, replay)
        if self.kernel.device.vendor != "cpu" and not (picture.phase and not picture.phase.touches):
            touches = picture.phase.touches if picture.phase else range(len(self.activity.touches))
            wanted = {(t.access.cell, t.access.place) for t in map(self.activity.touches.__getitem__, touches)}
            costs = [c for c in report(self.kernel.schedule).accesses if (c.access.cell, c.access.place) in wanted]
            kinds = [(cost.buffer.is_global, cost.access.is_write) for cost in costs]
            worst = [
                min((c for c, k in zip(costs, kinds, strict=True) if k == kind), key=lambda c: c.efficiency)
                for kind in dict.fromkeys(kinds)
            ]
            if worst:
                rule(figure)
                draw_requests(figure, worst)
        return figure
