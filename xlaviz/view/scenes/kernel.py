"""A kernel: its threads and arrays, with its code, costs, reasons and knobs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from xlaviz.analysis.in_place import skip_bitcasts
from xlaviz.check.costs.traffic import AccessCost
from xlaviz.check.report import Report
from xlaviz.codegen.code import Code
from xlaviz.errors import ArgumentError, Error, LimitError, flag, shown
from xlaviz.hlo.module import Instruction
from xlaviz.ir import hardware
from xlaviz.program import Kernel
from xlaviz.schedule.device import Device
from xlaviz.schedule.steps import Schedule
from xlaviz.view import code, words
from xlaviz.view.activity import Activity
from xlaviz.view.figure import Figure
from xlaviz.view.findings import at_fault, at_worst, draw_on_roofline, draw_why, report_data, verdict_data, why_data
from xlaviz.view.knobs import Knobs
from xlaviz.view.palette import FAINT, SHADES, thread_colors
from xlaviz.view.pictures.charts import draw_figures, draw_lines, draw_table
from xlaviz.view.pictures.kernel import KernelPicture
from xlaviz.view.pictures.warp import draw_requests, draw_tree
from xlaviz.view.relation import Data
from xlaviz.view.scenes.base import Reply, Scene, one_of, within
from xlaviz.view.values import BlockValues, checked_inputs

TABS = ("threads", "code", "costs", "why")
PROOF_SECONDS = 5.0
"""How long a proof may keep the notebook waiting."""
MOST_RESIZED = 1 << 24
MOST_ACCESSES = 200


class KernelScene(Scene):
    options = ("color", "step", "block", "thread", "loops", "element", "tab", "knobs")
    stored: tuple[str, ...] = ("code", "costs", "why", "verdict")
    _with_sass = True

    def __init__(self, kernel: Kernel, *arrays: Any) -> None:
        self.given = checked_inputs(kernel.schedule.computation, arrays) if arrays else []
        self._knobs: Knobs | None = None
        self._load(kernel, self.given)

    def _load(self, kernel: Kernel, arrays: list[np.ndarray]) -> None:
        """Show a kernel, with the values of some inputs if there are any. If this fails, nothing has changed."""
        activity = Activity(kernel.code.body, bool(arrays), tuple(input_names(kernel).values()))
        earlier = [stage.body for stage in kernel.stages[: kernel.stage]]
        self._values = BlockValues(activity, arrays, earlier) if arrays else None
        self.value = self.kernel = kernel
        self.activity, self.arrays = activity, arrays

    @property
    def knobs(self) -> Knobs:
        self._knobs = self._knobs or Knobs.of(self.kernel)
        return self._knobs

    @property
    def changed_knobs(self) -> set[str]:
        return self._knobs.changed if self._knobs else set()

    def first_selection(self) -> Data:
        nothing = dict.fromkeys(("step", "phase", "thread", "element"))
        color = "thread" if self.kernel.launch.threads > 1 else "iteration"
        return {"tab": "threads", "color": color, "block": 0, "loops": {}, "knobs": False, **nothing}

    def select(self, selection: Data, options: Data) -> Data:
        launch, changed = self.kernel.launch, dict(selection)
        checks = {
            "color": lambda x: one_of("color", x, thread_colors(1)),
            "tab": lambda x: one_of("tab", x, TABS),
            "block": lambda x: within("block", x, 0, launch.blocks - 1),
            "thread": lambda x: None if x is None else within("thread", x, 0, launch.threads - 1),
            "loops": self._loops,
            "element": self._element,
            "knobs": lambda x: flag("knobs", x),
        }
        for name, value in options.items():
            changed |= self._step(value) if name == "step" else {name: checks[name](value)}
        self.answer_recording(changed["block"])
        return changed

    def _step(self, step: Any) -> Data:
        """Select a step by its number in `print(kernel.schedule)`, by the name of a phase, or by a pair of both."""
        if step is None:
            return {"step": None, "phase": None}
        for phase in self.activity.phases:
            if isinstance(step, int | str | tuple) and step in (phase.step, phase.kind, (phase.step, phase.kind)):
                return {"step": phase.step, "phase": phase.kind}
        listed = ", ".join(f"{phase.step} {phase.kind}" for phase in self.activity.phases[:40])
        raise ArgumentError(f"step={shown(step)} is no step of this kernel. Its steps are: {listed}.")

    def _loops(self, loops: Any) -> Data:
        places = (
            *(drawn.access.place for drawn in self.activity.drawn),
            *(p for p, _ in self.activity.trace.actions),
        )
        known = {*(v for place in places for v in place.loops), *self.activity.body.runtime}
        names = sorted({v.name for v in known})
        if not isinstance(loops, Mapping) or not all(name in names for name in loops):
            raise ArgumentError(f"loops={shown(loops)} must give values to some of: {', '.join(names) or 'nothing'}.")
        ends = {name: [end for v in known if v.name == name for end in (v.lo, v.hi)] for name in loops}
        return {name: within(name, value, min(ends[name]), max(ends[name])) for name, value in loops.items()}

    def _element(self, element: Any) -> Data | None:
        if element is None:
            return None
        arrays = {panel.array.name: panel.array for panel in self.activity.panels}
        if not isinstance(element, tuple | list) or len(element) != 2 or not isinstance(element[1], tuple | list):
            raise ArgumentError(f'element={shown(element)} must be a name and an index, such as ("out0", (1, 2)).')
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
        return {
            "kind": "kernel",
            "hasKnobs": True,
            "title": self.kernel.name,
            "summary": self.summary,
            "activity": self.activity.data(),
            "palette": thread_colors(device.warp) | {"faint": FAINT, "shades": SHADES},
            "memory": memory_data(device),
            "introduction": words.introduction(self.activity.body),
            "colorings": words.COLORINGS,
            "glossary": words.glossary(device),
            "recording": self._values and self._values.latest,
        }

    def opening_answers(self, selection: Data, path: tuple[str, ...] = ()) -> Iterator[Reply]:
        if selection.get("tab") in self.stored:
            yield self.reply(path, selection["tab"])

    def answer_recording(self, block: int) -> Data | None:
        return self._values.of(within("block", block, 0, self.kernel.launch.blocks - 1)) if self._values else None

    def answers(self, path: tuple[str, ...] = ()) -> Iterator[Reply]:
        """The offline page of a whole program has no SASS, since NVIDIA's tools take too long over every kernel."""
        self._with_sass = not path
        replies = list(super().answers(path))
        self._with_sass = True
        return iter(replies)

    def answer_code(self) -> Data:
        return {"panes": code.panes(self.kernel, self.activity, self._with_sass), "aliases": code.aliases(self.kernel)}

    def answer_costs(self) -> Data:
        report = self.kernel.report()
        worst = list(map(at_worst, report.accesses[:MOST_ACCESSES]))
        return report_data(report, MOST_ACCESSES) | {"worst": worst, "exact": report.exact}

    def answer_verdict(self) -> Data:
        return verdict_data(self.kernel.verify(timeout=PROOF_SECONDS), lambda x: at_fault(x) if x.schedule else None)

    def answer_why(self) -> Data:
        return why_data(self.kernel)

    def answer_knobs(self) -> list[Data]:
        return self.knobs.data()

    def answer_turn(self, name: str, value: Any) -> Data:
        """Turn a knob. If the result is refused, everything stays as it was."""
        knobs = self.knobs.turned(name, value)
        kernel, notices = knobs.kernel, list(knobs.notices)
        answer = {"knobs": knobs.data(), "scene": KernelScene(kernel).data()}
        shapes = (parameter.shape.dims for parameter in kernel.schedule.computation.parameters)
        try:
            self._load(kernel, [_resized(array, dims) for array, dims in zip(self.given, shapes, strict=False)])
        except Error as error:
            self._load(kernel, [])
            notices.append(f"Values are not shown for these settings. {error}")
        if any(new.shape != old.shape for new, old in zip(self.arrays, self.given, strict=False)):
            notices.append("The given arrays were cropped or repeated to fit this shape.")
        self._knobs = knobs
        return answer | {"notices": notices} | ({"scene": self.data()} if self.arrays else {})

    def draw(self, figure: Figure, selection: Data) -> None:
        selection = self.first_selection() | selection
        figure.heading(self.kernel.name, self.summary)
        tabs = {
            "code": lambda figure: self._draw_code(figure, selection["step"]),
            "costs": self._draw_costs,
            "why": lambda figure: draw_why(figure, self.kernel),
        }
        if selection["tab"] in tabs:
            tabs[selection["tab"]](figure)
        else:
            launch, thread = self.kernel.launch, selection["thread"]
            selection["block"] = min(selection["block"], launch.blocks - 1)
            self._draw_threads(figure, selection | {"thread": thread if thread in range(launch.threads) else None})

    def _draw_threads(self, figure: Figure, selection: Data) -> None:
        values = self.answer_recording(selection["block"])
        picture = KernelPicture(self.activity, selection, values)
        picture.draw(figure)
        if shuffle := picture.first_shuffle():
            figure.rule()
            draw_tree(figure, self.activity, shuffle, selection, values)
        if not picture.racers:
            self._draw_requests(figure, picture.phase.accesses if picture.phase else range(len(self.activity.drawn)))

    def _draw_requests(self, figure: Figure, accesses: Sequence[int]) -> None:
        """Draw the least efficient load, shared write, shared read and store among some accesses."""
        if not accesses:
            return
        wanted = {(access.cell, access.place) for access in (self.activity.drawn[n].access for n in accesses)}
        kinds: dict[tuple[bool, bool], list[AccessCost]] = {}
        for cost in self.kernel.report().accesses:
            if (cost.access.cell, cost.access.place) in wanted:
                kinds.setdefault((cost.buffer.is_global, cost.access.is_write), []).append(cost)
        titled = {}
        for costs in kinds.values():
            worst = min(costs, key=lambda cost: cost.efficiency)
            has_other_steps = any(cost.name == worst.name and cost.step != worst.step for cost in costs)
            titled[worst.name + f" in step {worst.step}" * has_other_steps] = worst
        if titled:
            figure.rule()
            draw_requests(figure, titled)

    def _draw_code(self, figure: Figure, step: int | None) -> None:
        """Draw the CUDA C or, for one step, its lines at every level."""
        if step is None:
            draw_lines(figure, self.kernel.code.cuda_lines, 80)
            return
        for pane in code.panes(self.kernel, self.activity):
            if lines := [line for line in pane["lines"] if line.step == step]:
                figure.paragraph(f"Step {step}: {pane['title']}", 11, face="bold")
                draw_lines(figure, lines, 24)

    def _draw_costs(self, figure: Figure) -> None:
        report = self.kernel.report()
        figure.paragraph(report.advice)
        figure.height += 6
        draw_figures(figure, report.figures())
        draw_table(figure, report.rows())
        self._draw_requests(figure, range(len(self.activity.drawn)))
        draw_on_roofline(figure, report)


class ReportScene(KernelScene):
    """A report, which is shown as its kernel with the costs tab open."""

    def __init__(self, report: Report) -> None:
        super().__init__(kernel_of(report.schedule))
        self.value = report

    def first_selection(self) -> Data:
        return super().first_selection() | {"tab": "costs"}


def _resized(array: np.ndarray, dims: tuple[int, ...]) -> np.ndarray:
    """Crop or repeat an array along each axis."""
    if array.shape == dims:
        return array
    if math.prod(dims) > MOST_RESIZED or not array.size:
        raise LimitError(f"The given arrays are repeated to fill at most {MOST_RESIZED:,} elements.")
    return array[np.ix_(*(np.arange(n) % size for n, size in zip(dims, array.shape, strict=True)))]


def memory_data(device: Device) -> Data:
    """Return the sizes with which the browser counts sectors and bank passes."""
    return {"unit": device.traits.transaction_bytes, "banks": hardware.BANKS, "word": hardware.WORD}


def input_names(kernel: Kernel) -> dict[str, str]:
    """Return the name of the value that the program passes for each of a kernel's parameters."""
    pairs = zip(kernel.schedule.computation.parameters, kernel.fusion.operands, strict=True)
    return {parameter.name: skip_bitcasts(operand).name for parameter, operand in pairs}


def kernel_of(schedule: Schedule) -> Kernel:
    """Wrap a schedule in a kernel. Reports and verdicts hold only the schedule."""
    computation, code = schedule.computation, Code(schedule)
    fusion = Instruction(
        computation.name, "fusion", computation.root.shape, computation.parameters, {"calls": computation}
    )
    return Kernel(computation.name.removesuffix("_computation"), fusion, code)
