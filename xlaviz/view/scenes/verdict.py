"""A verdict: each question with its answer, above the kernel or the map, which is opened at the counterexample."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from xlaviz.check.verdict import Counterexample, Verdict
from xlaviz.errors import Error
from xlaviz.indexing.expr import Var, substitute_all, substitute_guards
from xlaviz.indexing.map import IndexingMap
from xlaviz.view.figure import BAD, GOOD, INK, MARGIN, MUTED, Figure
from xlaviz.view.findings import at_fault, verdict_data
from xlaviz.view.relation import Data
from xlaviz.view.scenes.base import Scene
from xlaviz.view.scenes.kernel import PROOF_SECONDS, KernelScene, kernel_of
from xlaviz.view.scenes.map import MapScene

_COLORS = {"proved": GOOD, "refuted": BAD, "unknown": MUTED}
MOST_ANSWERS = 24


class WitnessScene(MapScene):
    """A map that was refuted. Proofs are about all of its points, so all of them are drawn."""

    PER_BLOCK = False


def _with_dimension_names(m: IndexingMap, names: list[str]) -> IndexingMap:
    new = {v: Var(name, v.lo, v.hi) for v, name in zip(m.dims, names, strict=True)}
    results, constraints = substitute_all(m.results, new), substitute_guards(m.constraints, new)
    return replace(m, dims=tuple(new.values()), results=results, constraints=constraints)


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
        is_about_element = example.index is not None and example.kind not in ("out of bounds", "different")
        element = list(example.index or ()) if is_about_element else None
        self.opening = {"at": dict(example.point), "element": element, "color": "point"}
        maps = [m for m in self.value.subjects if isinstance(m, IndexingMap)]
        maps = [m.with_sizes(**{size.name: example.point.get(size.name, 1) for size in m.sizes}) for m in maps]
        # Two maps may name their dimensions differently. Both are drawn with the names that the witness uses.
        named = next((m for m in maps if all(v.name in example.point for v in m.dims if v.extent > 1)), None)
        for n, m in enumerate(maps):
            if named and len(m.dims) == len(named.dims):
                m = _with_dimension_names(m, [v.name for v in named.dims])
            self.shown[str(n)] = WitnessScene(m, example.shape if example.shape and all(example.shape) else None)

    def child_changed(self, key: str) -> None:
        scene = self.shown[key]
        assert isinstance(scene, KernelScene)
        self.value = scene.kernel.verify(timeout=PROOF_SECONDS)

    def child(self, key: str) -> Scene:
        return self.shown[key]

    def children(self) -> list[str]:
        return list(self.shown)

    def first_selection(self) -> Data:
        return self.opening

    def data(self) -> Data:
        first = self.value.counterexample
        schedule = first and first.schedule
        verdict = verdict_data(self.value, lambda x: at_fault(x) if x.schedule and x.schedule is schedule else None)
        sides = [{"key": key, "label": "", "scene": scene.data()} for key, scene in self.shown.items()]
        return {
            "kind": "sheet",
            "title": self.value.status.capitalize(),
            "summary": "",
            "verdict": verdict,
            "sides": sides,
        }

    def draw(self, figure: Figure, selection: Data) -> None:
        verdict = self.value
        figure.paragraph(verdict.status.capitalize(), 14, _COLORS[verdict.status], "bold")
        if verdict.reason:
            figure.paragraph(verdict.reason, 12, INK, "bold")
        figure.height += 4
        for answer in verdict.answers[:MOST_ANSWERS]:
            figure.text(MARGIN, figure.height + 8, answer.status, 11, _COLORS[answer.status], "bold")
            figure.text(MARGIN + 70, figure.height + 8, answer.question, 11, room=figure.width - 100)
            figure.height += 17
        for scene in self.shown.values():
            figure.height += 6
            figure.rule()
            figure.append(scene.figure(selection))
