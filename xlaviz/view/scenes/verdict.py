"""A verdict: each question with its answer, over the kernel or the map opened at the counterexample."""

from __future__ import annotations

from contextlib import suppress

from xlaviz.check.verdict import Counterexample, Verdict
from xlaviz.errors import Error
from xlaviz.indexing.map import IndexingMap
from xlaviz.view.figure import BAD, GOOD, INK, MARGIN, MUTED, WIDTH, Figure
from xlaviz.view.findings import at_fault, verdict_data
from xlaviz.view.relation import Data
from xlaviz.view.scenes.base import Scene
from xlaviz.view.scenes.kernel import KernelScene, kernel_of
from xlaviz.view.scenes.map import MapScene

_COLORS = {"proved": GOOD, "refuted": BAD, "unknown": MUTED}
MOST_ANSWERS = 24


class VerdictScene(Scene):
    def __init__(self, verdict: Verdict) -> None:
        self.value, self.shown, self.opening = verdict, dict[str, Scene](), dict[str, object]()
        if example := verdict.counterexample:
            with suppress(Error):
                self._open(example)

    def _open(self, example: Counterexample) -> None:
        if example.schedule:
            self.opening, self.shown["0"] = at_fault(example), KernelScene(kernel_of(example.schedule))
            return
        element = None if example.index is None or example.kind == "out of bounds" else list(example.index)
        self.opening = {"at": dict(example.point), "element": element, "color": "point"}
        for n, m in enumerate(m for m in self.value.subjects if isinstance(m, IndexingMap)):
            scene = MapScene(m.with_sizes(**{size.name: example.point.get(size.name, 1) for size in m.sizes}))
            ends = [low + size for low, size in zip(scene.images[0].lows, scene.images[0].dims, strict=True)]
            if element and len(element) == len(ends) and any(x >= end for x, end in zip(element, ends, strict=True)):
                scene = MapScene(scene.value, shape=[max(x + 1, end) for x, end in zip(element, ends, strict=True)])
            self.shown[str(n)] = scene

    def child(self, key: str) -> Scene:
        return self.shown[key]

    def children(self) -> list[str]:
        return list(self.shown)

    def first_selection(self) -> Data:
        return self.opening

    def data(self) -> Data:
        verdict = verdict_data(self.value)
        for answer, found in zip(self.value.answers, verdict["answers"], strict=True):
            if (
                answer.counterexample
                and self.value.counterexample
                and answer.counterexample.schedule is not self.value.counterexample.schedule
            ):
                found.pop("selection", None)
        sides = [{"key": key, "label": "", "scene": scene.data()} for key, scene in self.shown.items()]
        return {
            "kind": "sheet",
            "title": self.value.status.capitalize(),
            "summary": "",
            "verdict": verdict,
            "sides": sides,
        }

    def figure(self, selection: Data, width: int = WIDTH) -> Figure:
        figure, verdict = Figure(width), self.value
        figure.paragraph(verdict.status.capitalize(), 14, _COLORS[verdict.status], "bold")
        if verdict.reason:
            figure.paragraph(verdict.reason, 12, INK, "bold")
        figure.height += 4
        for answer in verdict.answers[:MOST_ANSWERS]:
            figure.text(MARGIN, figure.height + 8, answer.status, 11, _COLORS[answer.status], "bold")
            figure.text(MARGIN + 70, figure.height + 8, answer.question, 11, room=width - 100)
            figure.height += 17
        for scene in self.shown.values():
            figure.height += 6
            figure.rule()
            figure.append(scene.figure(selection, width))
        return figure
