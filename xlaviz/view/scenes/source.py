"""A hand-written kernel: its own lines, and what one block's threads do in each. Its report and verdict open it too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from xlaviz.check.verdict import Answer, Counterexample
from xlaviz.codegen.code import Code
from xlaviz.codegen.cuda import CodeLine
from xlaviz.errors import ArgumentError, Error, shown
from xlaviz.ir import hardware
from xlaviz.ir.accesses import thread_steps
from xlaviz.ir.body import Body
from xlaviz.ir.memo import memoized
from xlaviz.program.faults import KernelVerdict, likely_cause
from xlaviz.program.fixes import Fix, fault_of_run
from xlaviz.program.line_report import LineCost, LineReport
from xlaviz.program.written import WrittenKernel
from xlaviz.view import code, words
from xlaviz.view.figure import WIDTH, Figure
from xlaviz.view.findings import draw_limits
from xlaviz.view.listing import array_panels, launch_layout, listed_lines
from xlaviz.view.palette import FAINT, FAULTY, thread_colors
from xlaviz.view.pictures.source import draw_source_view
from xlaviz.view.relation import Data
from xlaviz.view.scenes.base import Reply, Scene, one_of, whole_numbers, within
from xlaviz.view.scenes.kernel import PROOF_SECONDS
from xlaviz.view.timeline import Timeline, TimelineEvent, packed, runs, timeline

TABS, COLORINGS = ("threads", "code", "costs"), ("thread", "lane", "warp")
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
    options = ("line", "moment", "block", "thread", "element", "color", "tab")
    stored: tuple[str, ...] = ("code", "costs", "verdict")

    def __init__(self, value: WrittenKernel | LineReport | KernelVerdict, *arguments: Any) -> None:
        if arguments and not isinstance(value, WrittenKernel):
            raise ArgumentError("Only a kernel's view takes arguments: try kernel.explore(*arguments).")
        self.kernel = kernel = value.for_arguments(*arguments) if isinstance(value, WrittenKernel) else value.kernel
        self.value = kernel if isinstance(value, WrittenKernel) else value
        self.verdict = value if isinstance(value, KernelVerdict) else None
        self.fault = self.verdict.counterexample if self.verdict is not None else None
        is_small = sum(buffer.shape.bytes for buffer in kernel.body.buffers_in("argument")) <= MOST_KEPT_BYTES
        self._code, self._examples = _annotated(kernel.body), kernel.example_values() if is_small else None
        self.body = self._code.body
        self.timeline = lru_cache(maxsize=2)(self._timeline)
        self.lines = listed_lines(self.body)
        self.rows = [self.lines.index(line) for line in self.body.lines]
        """Where each step is in `lines`."""
        self._first_block = (self.fault and self.fault.block) or 0
        self.panels = array_panels(kernel.body, self.timeline(self._first_block), self.fault)
        self.threads = launch_layout("threads", kernel.launch.block_dims, kernel.device.warp)

    def _timeline(self, block: int) -> Timeline:
        """Each run starts from the examples as they were when the view was opened, unless they are large."""
        if self._examples is None:
            return timeline(self._code, self.kernel.example_values(), block)
        pairs = list(zip(self.body.parameters, self._examples, strict=True))
        copies: dict[object, Any] = {p.buffer: np.copy(x, order="K") for p, x in pairs if p.buffer in self.body.written}
        return timeline(self._code, [copies.get(p.buffer, x) for p, x in pairs], block)

    @cached_property
    def report(self) -> LineReport:
        return self.value if isinstance(self.value, LineReport) else self.kernel.report()

    @cached_property
    def costs(self) -> dict[int, LineCost]:
        """The figures of each row. A kernel that is too long to record has none."""
        with suppress(Error):
            return {self.rows[cost.step]: cost for cost in self.report.lines}
        return {}

    # The selection

    def first_selection(self) -> Data:
        tab = "costs" if isinstance(self.value, LineReport) else "threads"
        nothing = {"tab": tab, "color": "thread", "block": 0, **dict.fromkeys(("moment", "thread", "element", "fault"))}
        return nothing | (self._at_fault(self.fault) if self.fault else {})

    def select(self, selection: Data, options: Data) -> Data:
        launch, changed = self.kernel.launch, dict(selection)
        checks = {
            "tab": lambda x: one_of("tab", x, TABS),
            "color": lambda x: one_of("color", x, COLORINGS),
            "block": lambda x: _linear("block", x, launch.grid),
            "thread": lambda x: None if x is None else _linear("thread", x, launch.block_dims),
            "element": self._element,
        }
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
        moments, panel = (
            self.timeline(actor.block).moments,
            next((p for p in self.panels if p.buffer == fault.buffer), None),
        )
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
        launch, device = self.kernel.launch, self.kernel.device
        findings = {row: [finding._asdict() for finding in cost.findings] for row, cost in self.costs.items()}
        memory = {"unit": device.traits.transaction_bytes, "banks": hardware.BANKS, "word": hardware.WORD}
        is_flat = len(self.threads.dims) == 1
        return {
            "kind": "source",
            "title": self.kernel.name,
            "summary": self.summary,
            "lines": [
                {"number": x.number, "text": x.text, "findings": findings.get(n, [])} for n, x in enumerate(self.lines)
            ],
            "panels": [panel.data() for panel in self.panels],
            "threads": self.threads.data() | ({"rowName": "warp "} if is_flat else {}),
            "blocks": launch_layout("blocks", launch.grid, 16).data(),
            "warp": device.warp,
            "palette": thread_colors(device.warp) | {"faint": FAINT, "faulty": FAULTY},
            "memory": memory,
            "captions": words.captions(device).browser,
            "colorings": {name: words.COLORINGS[name] for name in COLORINGS},
            "glossary": words.glossary(device),
            "timeline": self.answer_timeline(self._first_block),
            "verdict": None if self.verdict is None else self.answer_verdict(),
        }

    def opening_answers(self, selection: Data, path: tuple[str, ...] = ()) -> Iterator[Reply]:
        if selection.get("tab") in self.stored:
            yield self.reply(path, selection["tab"])
        if selection["block"] != self._first_block:
            yield [*path, "timeline"], {"answer": self.answer_timeline(selection["block"])}

    def answer_timeline(self, block: int) -> Data:
        run = self.timeline(within("block", block, 0, self.kernel.launch.blocks - 1))
        panels = {(panel.buffer, panel.is_write): n for n, panel in enumerate(self.panels)}

        def event_data(event: TimelineEvent) -> Data:
            data: Data = {"kind": event.kind, "name": event.name, "threads": runs(event.threads)}
            if event.values is not None and (self.kernel.has_values or event.values.dtype.kind in "iu"):
                data["values"] = packed(event.values)
            if event.cell and event.array:
                data |= {"panel": panels[event.array], "offsets": runs(event.offsets), "bytes": event.cell.dtype.bytes}
            return data

        moments = [
            {
                "row": self.rows[moment.step],
                "iterations": moment.iterations,
                "threads": runs(np.flatnonzero(moment.active)),
                "events": list(map(event_data, moment.events)),
            }
            for moment in run.moments
        ]
        on_zeros = "" if self.kernel.has_values else " An example has no contents, so the arrays are taken to be zero."
        return {"block": block, "moments": moments, "notice": (run.notice + on_zeros).strip()}

    def answer_code(self) -> Data:
        """Each line of code is tagged with the number of its source line, and not with its step."""
        lines = self.kernel.body.lines
        source = [CodeLine(line.text, lines.index(line) if line in lines else -1) for line in self.lines]
        panes = code.with_generated(self.kernel, {"source": source})
        for pane in panes:
            pane["lines"] = [x._replace(step=lines[x.step].number) if x.step >= 0 else x for x in pane["lines"]]
        return {"panes": panes, "aliases": {}}

    def answer_costs(self) -> Data:
        report, limits = self.report, Figure()
        draw_limits(limits, report)
        header, *rows = report.rows()
        return {
            "figures": list(report.figures().items()),
            "header": header,
            "rows": rows,
            "worst": [self._at_worst(cost) for cost in report.lines],
            "findings": report.findings,
            "fixes": list(map(_fix_data, report.fixes)),
            "advice": report.advice,
            "method": f"The figures are {report.method}.",
            "limits": limits.data(),
        }

    def _at_worst(self, cost: LineCost) -> Data:
        """Return the selection that shows a line's worst request. The browser finds the moment."""
        place = {"tab": "threads", "element": None, "fault": None, "thread": None, "block": self._first_block}
        seek: Data = {"row": self.rows[cost.step], "iterations": []}
        if worst := max((c.worst for c in cost.accesses), key=lambda w: w.cost / w.least, default=None):
            lane = next(lane for lane, address in enumerate(worst.addresses) if address is not None)
            place |= {"block": worst.block, "thread": worst.warp * len(worst.addresses) + lane}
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
        answers = [
            {"question": a.question, "status": a.status, "words": str(a.counterexample or a.reason)}
            | ({"selection": self._at_fault(a.counterexample)} if a.counterexample and a.counterexample.actor else {})
            for a in verdict.answers
        ]
        proved = "Whatever the data, it has no overrun, race, unwritten read or divergent barrier."
        proved += " It computes its specification." * verdict.has_specification
        remedy = {
            "proved": proved,
            "cause": fault and likely_cause(self.kernel.body, fault),
            "fix": verdict.fix and _fix_data(verdict.fix),
        }
        return {
            "status": verdict.status,
            "kind": fault and fault.kind,
            "reason": verdict.reason,
            "answers": answers,
            **remedy,
        }

    def figure(self, selection: Data, width: int = WIDTH) -> Figure:
        figure = Figure(width)
        figure.heading(self.kernel.name, self.summary)
        draw_source_view(figure, self, self.first_selection() | selection)
        return figure


def _fix_data(fix: Fix) -> Data:
    return {"words": fix.words, "changes": fix.changes}
