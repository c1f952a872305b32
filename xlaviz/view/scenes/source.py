"""A hand-written kernel: its own lines, and what one block's threads do in each. Its report and verdict open it too."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import numpy as np

from xlaviz.check.verdict import Answer, Counterexample
from xlaviz.codegen.code import Code
from xlaviz.codegen.cuda import CodeLine
from xlaviz.errors import ArgumentError, Error, flag, shown
from xlaviz.ir.accesses import thread_steps
from xlaviz.ir.body import Body
from xlaviz.ir.memo import memoized
from xlaviz.program.emitted import EmittedKernel
from xlaviz.program.faults import KernelVerdict, likely_cause
from xlaviz.program.fixes import Fix, fault_of_run
from xlaviz.program.line_report import LineCost, LineReport
from xlaviz.program.written import WrittenKernel
from xlaviz.view import code, words
from xlaviz.view.figure import Figure, figure_data
from xlaviz.view.findings import first_thread, report_data, verdict_data, why_data
from xlaviz.view.knobs import SourceKnobs
from xlaviz.view.listing import array_panels, launch_layout, listed_lines
from xlaviz.view.lockstep import follows_formulas, lockstep_timeline
from xlaviz.view.packing import timeline_data
from xlaviz.view.palette import FAINT, FAULTY, Color, ramp, thread_colors
from xlaviz.view.pictures.source import draw_product, draw_source_view
from xlaviz.view.relation import Data
from xlaviz.view.scenes.base import Reply, Scene, one_of, whole_numbers, within
from xlaviz.view.scenes.kernel import PROOF_SECONDS, input_names, memory_data
from xlaviz.view.tiles import product_tiling
from xlaviz.view.timeline import Timeline, TimelineEvent, recorded_timeline

COLORINGS = ("thread", "lane", "warp")
MOST_KEPT_BYTES = 1 << 25
MOST_CHECKED_STEPS = 1 << 26
"""If a proof gives up on a launch of at most so many thread steps, the examples are run with checks."""


@memoized
def _annotated(body: Body) -> Code:
    assert body.annotate
    return Code(body.annotate())


def _linear(name: str, value: Any, dims: Sequence[int]) -> int:
    """Return the number of a thread or a block that is given by that number, or by its x, y and z."""
    if not isinstance(value, tuple | list):
        return within(name, value, 0, int(np.prod(dims, dtype=object)) - 1)
    x, y, z = whole_numbers(name, (*value, 0, 0)[: max(3, len(value))], [(0, n - 1) for n in dims])
    return x + dims[0] * (y + dims[1] * z)


class SourceScene(Scene):
    options = ("line", "moment", "block", "thread", "element", "color", "tab", "knobs")

    def __init__(self, value: WrittenKernel | LineReport | KernelVerdict, *arguments: Any) -> None:
        if arguments and not isinstance(value, WrittenKernel):
            raise ArgumentError("Only a kernel's view takes arguments: try kernel.explore(*arguments).")
        self._load(value.for_arguments(*arguments) if isinstance(value, WrittenKernel) else value)
        self._knobs = SourceKnobs.of(self.kernel) if isinstance(value, EmittedKernel) else None

    def _load(self, value: WrittenKernel | LineReport | KernelVerdict) -> None:
        self.value = value
        self.kernel = kernel = value if isinstance(value, WrittenKernel) else value.kernel
        self.verdict = value if isinstance(value, KernelVerdict) else None
        self.fault = self.verdict.counterexample if self.verdict is not None else None
        self._code = _annotated(kernel.body)
        self.body = self._code.body
        self.lines = listed_lines(self.body)
        row_of = {line: row for row, line in enumerate(self.lines)}
        self.rows = [row_of[line] for line in self.body.lines]
        """Where each step is in `lines`."""
        self._first_block = (self.fault and self.fault.block) or 0
        can_follow = not self.fault and follows_formulas(self.body)
        self._runs = not can_follow or (kernel.has_values and bool(kernel.examples))
        """Whether timelines are recorded from a run. Otherwise they are worked out from formulas."""
        is_small = sum(buffer.shape.bytes for buffer in kernel.body.buffers_in("argument")) <= MOST_KEPT_BYTES
        self._examples = kernel.example_values() if is_small and self._runs else None
        self.timeline = lru_cache(maxsize=2)(self._timeline)
        if can_follow and self.timeline(self._first_block).is_too_long:
            self._runs = False
            self.timeline.cache_clear()
        self.panels = array_panels(kernel.body, self.timeline(self._first_block), self.fault, self._runs)
        self.threads = launch_layout("threads", kernel.launch.block_dims, kernel.device.warp)
        self.blocks = launch_layout("blocks", kernel.launch.grid, 16)
        self.tiling, self.is_emitted = product_tiling(kernel.body), isinstance(kernel, EmittedKernel)
        self.stored = (*["tiles"] * bool(self.tiling), "code", "costs", *["why"] * self.is_emitted, "verdict")

    def _timeline(self, block: int) -> Timeline:
        """Each run starts from the examples as they were when the view was opened, unless they are large."""
        if not self._runs:
            return lockstep_timeline(self.body, block)
        if self._examples is None:
            return recorded_timeline(self._code, self.kernel.example_values(), block)
        pairs = list(zip(self.body.parameters, self._examples, strict=True))
        copies: dict[object, Any] = {p.buffer: np.copy(x, order="K") for p, x in pairs if p.buffer in self.body.written}
        return recorded_timeline(self._code, [copies.get(p.buffer, x) for p, x in pairs], block)

    def notice(self, block: int) -> str:
        """Say what a block's timeline leaves out."""
        if not self._runs:
            values = "Values and local arrays are shown only for small arrays that are given."
        else:
            values = "" if self.kernel.has_values else "No contents were given, so the arrays are taken to be zero."
        return f"{self.timeline(block).notice} {values}".strip()

    @property
    def report(self) -> LineReport:
        return self.value if isinstance(self.value, LineReport) else self.kernel.report()

    @property
    def costs(self) -> dict[int, LineCost]:
        """The figures of each row. A kernel that is too long to record has none."""
        with suppress(Error):
            return {self.rows[cost.step]: cost for cost in self.report.lines}
        return {}

    @property
    def palette(self) -> dict[str, tuple[Color, ...]]:
        """The ramp of lanes spans those that the block has."""
        warp = self.kernel.device.warp
        return thread_colors(warp) | {"lane": ramp(min(warp, self.kernel.launch.threads))}

    @property
    def introduction(self) -> str:
        """The first paragraph of the docstring of an emitter's kernel."""
        text = inspect.getdoc(self.kernel.code.schedule.function) if isinstance(self.kernel, EmittedKernel) else ""
        return " ".join((text or "").partition("\n\n")[0].replace("`", "").split())

    @property
    def opening_row(self) -> int:
        """The listing opens at the kernel's own function and, if its docstring is the introduction, after that."""
        rows = (self.rows[moment.step] for moment in self.timeline(self._first_block).moments)
        skipped = ("def ", '"""') if self.introduction else ()
        return next((row for row in rows if not self.lines[row].text.lstrip().startswith(skipped)), 0)

    @property
    def changed_knobs(self) -> set[str]:
        return self._knobs.changed if self._knobs else set()

    # The selection

    def first_selection(self) -> Data:
        tab = "tiles" if self.tiling and isinstance(self.value, EmittedKernel) else "threads"
        tab = "costs" if isinstance(self.value, LineReport) else tab
        color = "thread" if self.body.warps_per_block > 1 else "lane"
        nothing = {"tab": tab, "color": color, "block": 0, **dict.fromkeys(("moment", "thread", "element", "fault"))}
        return nothing | (self._at_fault(self.fault) if self.fault else {})

    def select(self, selection: Data, options: Data) -> Data:
        launch, changed = self.kernel.launch, dict(selection)
        checks = {
            "tab": lambda x: one_of("tab", x, ("threads", *self.stored[:-1])),
            "knobs": lambda x: flag("knobs", x),
            "color": lambda x: one_of("color", x, COLORINGS),
            "block": lambda x: _linear("block", x, launch.grid),
            "thread": lambda x: None if x is None else _linear("thread", x, launch.block_dims),
            "element": self._element,
        }
        if changed["tab"] == "tiles" and options.keys() & {"line", "moment", "element", "color"}:
            changed["tab"] = "threads"
        changed |= {name: check(options[name]) for name, check in checks.items() if name in options}
        moments = self.timeline(changed["block"]).moments
        if "moment" in options or "line" in options:
            changed["moment"] = None
        if options.get("moment") is not None:
            changed["moment"] = within("moment", options["moment"], 0, len(moments) - 1)
        if options.get("line") is not None:
            numbers = [self.body.lines[moment.step].number for moment in moments]
            if type(options["line"]) is not int or options["line"] not in numbers:
                listed = ", ".join(map(str, sorted(set(numbers))))
                raise ArgumentError(f"line={shown(options['line'])} must be one that this block runs: {listed}.")
            changed["moment"] = numbers.index(options["line"])
        return changed

    def _element(self, element: Any) -> Data | None:
        if element is None:
            return None
        arrays = {panel.array.name: panel.array for panel in self.panels}
        if not isinstance(element, tuple | list) or len(element) != 2:
            raise ArgumentError(f'element={shown(element)} must be a name and an index, such as ("a", (1, 2)).')
        array = arrays[one_of("the element's array", element[0], arrays)]
        return {
            "array": array.name,
            "index": list(whole_numbers("index", element[1], [(0, n - 1) for n in array.dims])),
        }

    def _at_fault(self, fault: Counterexample) -> Data:
        """Select the moment at which a thread reaches the element at fault or, failing that, is last at its line."""
        if (actor := fault.actor) is None:
            return {}
        moments = self.timeline(actor.block).moments
        panel = next((p for p in self.panels if p.buffer == fault.buffer), None)
        index = list(fault.index) if panel and fault.index is not None else None
        index = [actor.thread, *index] if index is not None and panel and panel.buffer.space == "local" else index
        index = index if panel and index is not None and len(index) == len(panel.array.dims) else None

        def reaches(event: TimelineEvent, thread: int) -> bool:
            if not (event.cell and panel and index and event.cell.buffer == fault.buffer):
                return False
            return np.dot(index, panel.array.strides) in event.elements()[event.threads == thread]

        own = [n for n, moment in enumerate(moments) if moment.step == actor.step and moment.active[actor.thread]]
        hits = [n for n in own if any(reaches(event, actor.thread) for event in moments[n].events)]
        actors = [{"block": a.block, "thread": a.thread, "row": self.rows[a.step]} for a in (actor, fault.other) if a]
        is_overrun = fault.kind == "out of bounds"
        moment = hits[0] if hits and not is_overrun else own[-1] if own else None
        drawn = {"kind": fault.kind, "actors": actors, "array": panel and panel.array.name, "index": index}
        return {
            "tab": "threads",
            "block": actor.block,
            "thread": actor.thread,
            "moment": moment,
            "element": None,
            "fault": drawn,
        }

    # What the browser is sent

    @property
    def summary(self) -> str:
        return f"{self.kernel.summary}, for {self.kernel.device.name}"

    def data(self) -> Data:
        device, files = self.kernel.device, {line.file for line in self.lines}
        findings = {row: [finding._asdict() for finding in cost.findings] for row, cost in self.costs.items()}
        sources = input_names(self.kernel) if self.is_emitted else {}
        is_flat = len(self.threads.dims) == 1
        return {
            "kind": "source",
            "title": self.kernel.name,
            "summary": self.summary,
            "lines": [
                {"number": x.number, "text": x.text, "findings": findings.get(n, [])}
                | {"name": f"{PurePath(x.file).name}:{x.number}" if len(files) > 1 else f"line {x.number}"}
                for n, x in enumerate(self.lines)
            ],
            "introduction": self.introduction,
            "isEmitted": self.is_emitted,
            "openingRow": self.opening_row,
            "tabs": self.stored,
            "hasKnobs": self._knobs is not None,
            "panels": [panel.data() | {"source": sources.get(panel.buffer.name)} for panel in self.panels],
            "threads": self.threads.data() | ({"rowName": "warp "} if is_flat else {}),
            "blocks": self.blocks.data(),
            "warp": device.warp,
            "palette": self.palette | {"faint": FAINT, "faulty": FAULTY},
            "memory": memory_data(device),
            "captions": words.captions(device).browser,
            "colorings": {name: words.COLORINGS[name] for name in COLORINGS},
            "glossary": words.glossary(device),
            "timeline": self.answer_timeline(self._first_block),
            "verdict": None if self.verdict is None else self.answer_verdict(),
        }

    def opening_answers(self, selection: Data, path: tuple[str, ...] = ()) -> Iterator[Reply]:
        if selection.get("tab") == "tiles" and self.tiling:
            yield [*path, "tiles"], {"answer": self.answer_tiles(selection["block"], selection["thread"])}
        elif selection.get("tab") in self.stored:
            yield self.reply(path, selection["tab"])
        if selection["block"] != self._first_block:
            yield [*path, "timeline"], {"answer": self.answer_timeline(selection["block"])}

    def answer_timeline(self, block: int) -> Data:
        run = self.timeline(within("block", block, 0, self.kernel.launch.blocks - 1))
        panels = {(panel.buffer, panel.is_write): n for n, panel in enumerate(self.panels)}
        about = {"block": block, "notice": self.notice(block), "isPartial": bool(run.notice)}
        return about | timeline_data(run, self.rows, panels, self.kernel.has_values)

    def answer_tiles(self, block: int = 0, thread: int | None = None) -> list[Data]:
        within("block", block, 0, self.kernel.launch.blocks - 1)
        return figure_data(lambda figure: draw_product(figure, self, block, thread))

    def answer_why(self) -> Data:
        return why_data(self.kernel)

    def answer_knobs(self) -> list[Data]:
        assert self._knobs
        return self._knobs.data()

    def answer_turn(self, name: str, value: Any) -> Data:
        """Turn a knob. If the result is refused, everything stays as it was."""
        assert self._knobs
        knobs, before = self._knobs.turned(name, value), self.kernel
        assert isinstance(knobs.kernel, EmittedKernel)
        try:
            self._load(knobs.kernel)
        except Error:
            self._load(before)
            raise
        self._knobs = knobs
        dropped = ["The given arrays do not have this shape."] * bool(before.examples and not self.kernel.examples)
        return {"knobs": knobs.data(), "scene": self.data(), "notices": [*knobs.notices, *dropped]}

    def answer_code(self) -> Data:
        """Each line of code is tagged with the number of its source line, and not with its step."""
        lines = self.kernel.body.lines
        source = [CodeLine(line.text, lines.index(line) if line in lines else -1) for line in self.lines]
        panes = code.with_generated(self.kernel, {"source": source})
        for pane in panes:
            pane["lines"] = [x._replace(step=lines[x.step].number) if x.step >= 0 else x for x in pane["lines"]]
        return {"panes": panes, "aliases": {}}

    def answer_costs(self) -> Data:
        report = self.report
        return report_data(report) | {
            "worst": [self._at_worst(cost) for cost in report.lines],
            "findings": report.findings,
            "fixes": list(map(_fix_data, report.fixes)),
            "method": f"The figures are {report.method}.",
        }

    def _at_worst(self, cost: LineCost) -> Data:
        """Return the selection that shows a line's worst request. The browser finds the moment."""
        place = {"tab": "threads", "element": None, "fault": None, "thread": None, "block": self._first_block}
        seek: Data = {"row": self.rows[cost.step], "iterations": []}
        if worst := max((c.worst for c in cost.accesses), key=lambda w: w.cost / w.least, default=None):
            place |= first_thread(worst)
            seek["iterations"] = list(worst.loops.values())
        return place | {"moment": seek}

    def checked(self) -> KernelVerdict:
        """Return the verdict that was given or, if a proof gives up, with the outcome of a checked run."""
        if self.verdict is None:
            kernel = self.kernel
            self.verdict = verdict = kernel.verify(timeout=PROOF_SECONDS)
            steps = kernel.launch.blocks * kernel.launch.threads * thread_steps(kernel.body)
            if verdict.status == "unknown" and kernel.has_values and steps <= MOST_CHECKED_STEPS:
                fault = fault_of_run(kernel)
                answer = Answer("Do the examples run with no fault?", "refuted" if fault else "proved", fault)
                self.verdict = KernelVerdict((*verdict.answers, answer), kernel=kernel)
        return self.verdict

    def answer_verdict(self) -> Data:
        verdict = self.checked()
        fault = verdict.counterexample

        proved = "Whatever the data, it has no overrun, race, unwritten read or divergent barrier."
        proved += " It computes its specification." * verdict.has_specification
        return verdict_data(verdict, self._at_fault) | {
            "kind": fault and fault.kind,
            "proved": proved,
            "cause": fault and likely_cause(self.kernel.body, fault),
            "fix": verdict.fix and _fix_data(verdict.fix),
        }

    def draw(self, figure: Figure, selection: Data) -> None:
        figure.heading(self.kernel.name, self.summary)
        draw_source_view(figure, self, self.first_selection() | selection)


def _fix_data(fix: Fix) -> Data:
    return {"words": fix.words, "changes": fix.changes}
