"""A program: its kernels and library calls in launch order, with the producers and the buffers of each."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from xlaviz.errors import ArgumentError, shown
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.rule_checks import shape_text
from xlaviz.program import Kernel, LibraryCall, Program
from xlaviz.tables import counted, format_bytes
from xlaviz.view.figure import BAD, EMPTY, MARGIN, MUTED, WIDTH, Figure
from xlaviz.view.knobs import POLICY_INPUTS
from xlaviz.view.palette import HUES
from xlaviz.view.pictures.fusion import roles
from xlaviz.view.relation import Data
from xlaviz.view.scenes.base import Reply, Scene, one_of
from xlaviz.view.scenes.kernel import KernelScene

MOST_DRAWN, MOST_LISTED, GUTTER = 30, 8, 60
MOST_PROVED = 32
"""An offline page stores the verdicts of this many kernels."""
FAMILIES = {"library": HUES[6], "reduce": HUES[1], "transpose": HUES[2], "other": HUES[0]}


class ProgramScene(Scene):
    options = ("open", *KernelScene.options)

    def __init__(self, program: Program) -> None:
        self.program, self._opened = program, dict[str, KernelScene]()
        self.kernels = {kernel.name: kernel for kernel in program.kernels}

    @property
    def value(self) -> Program:
        """The program with the kernels that knobs have changed, unless their shape, policy or device changed."""
        program = self.program
        for scene in self._opened.values():
            if scene.changed_knobs and not scene.changed_knobs & POLICY_INPUTS:
                program = program.replace(scene.kernel)
        return program

    def child(self, key: str) -> KernelScene:
        if key not in self._opened:
            scene = self._opened[key] = KernelScene(self.kernels[one_of("open", key, self.kernels)])
            if key not in islice(self.kernels, MOST_PROVED):
                scene.stored = ("code", "costs", "why")
        return self._opened[key]

    def children(self) -> list[str]:
        return list(self.kernels)

    def opening_answers(self, selection: Data, path: tuple[str, ...] = ()) -> Iterator[Reply]:
        if name := selection["open"]:
            yield self.child(name).reply((*path, name), "scene")
            yield from self.child(name).opening_answers(selection, (*path, name))

    def first_selection(self) -> Data:
        return {"open": self.program.kernels[0].name if len(self.program.launches) == len(self.kernels) == 1 else None}

    def select(self, selection: Data, options: Data) -> Data:
        """`open` is a kernel, its name or its place in `program.kernels`. The other options are that kernel's."""
        name = options.get("open", selection["open"])
        if type(name) is int and -len(self.kernels) <= name < len(self.kernels):
            name = list(self.kernels)[name]
        name, others = getattr(name, "name", name), {key: x for key, x in options.items() if key != "open"}
        if name is None:
            if others:
                raise ArgumentError(f"{next(iter(others))}= is an option of a kernel: say which with open=.")
            return {"open": None}
        if not isinstance(name, str) or name not in self.kernels:
            raise ArgumentError(
                f"open={shown(name)} names no kernel. The first are: {', '.join(list(self.kernels)[:8])}."
            )
        scene = self.child(name)
        return scene.select(
            scene.first_selection() | (selection if name == selection["open"] else {"open": name}), others
        )

    @property
    def summary(self) -> str:
        program, calls = self.program, len(self.program.launches) - len(self.kernels)
        counts = [counted(n, noun) for n, noun in ((len(self.kernels), "kernel"), (calls, "library call")) if n]
        runs = {"cuda": "runs on the GPU", "cpu": "runs on the CPU"}.get(program.backend, "runs on the simulator")
        return (
            f"{' and '.join(counts) or 'nothing to launch'}, {program.policy} policy for {program.device.name}; {runs}"
        )

    @property
    def rows(self) -> list[Data]:
        """A row for each launch, with the emitter that the knobs have chosen."""
        emitters = {
            name: scene.kernel.emitter + " (view only)" * bool(scene.changed_knobs & POLICY_INPUTS)
            for name, scene in self._opened.items()
        }
        return [row | {"what": emitters.get(row["name"], row["what"])} for row in self._original_rows]

    @cached_property
    def _original_rows(self) -> list[Data]:
        launches = self.program.launches
        last = {_instruction(launch): n for n, launch in enumerate(launches)}
        locations: dict[str, list[str]] = {}
        for row in self.program.buffers:
            place = f"{row.kind} {row.allocation}" + f" at {row.offset:,}" * bool(row.offset)
            locations.setdefault(row.name.partition("{")[0], []).append(f"{shape_text(row.shape)} in {place}")
        rows = []
        for n, launch in enumerate(launches):
            instruction = _instruction(launch)
            sources = _sources(instruction, last)
            is_later_stage = isinstance(launch, Kernel) and launch.stage > 0
            size = instruction.shape.bytes + sum(operand.shape.bytes for operand in dict.fromkeys(instruction.operands))
            found = roles(launch.schedule.computation) if isinstance(launch, Kernel) else {}
            heroes = sorted({i.opcode for i, role in found.items() if role == "hero"})
            parts = [f"hero: {', '.join(heroes)}"] * bool(heroes)
            parts += [role for role in ("epilogue", "side output") if role in found.values()]
            parts = ["XLA would use Triton"] if instruction.get("triton") else parts
            family = (
                "library" if isinstance(launch, LibraryCall) else next((h for h in heroes if h in FAMILIES), "other")
            )
            row_data = {
                "name": launch.name,
                "what": launch.emitter if isinstance(launch, Kernel) else f"{launch.instruction.opcode} (library)",
                "color": FAMILIES[family],
                "isKernel": isinstance(launch, Kernel),
                "shape": shape_text(instruction.shape)[:80],
                "bytes": size,
                "size": format_bytes(size),
                "roles": ", ".join(parts),
                "feeders": sorted({last[i] for i in sources if i in last} | ({n - 1} if is_later_stage else set())),
                "reads": [i.name for i in sources[:MOST_LISTED]] + ["…"] * (len(sources) > MOST_LISTED),
                "writes": locations.get(instruction.name, [])[:MOST_LISTED],
                "notes": [f"In the {place}." for place in launch.inside]
                + [f"From {launch.source_line}."] * bool(launch.source_line),
                "why": [] if isinstance(launch, Kernel) else list(launch.why),
            }
            rows.append(row_data)
        return rows

    def _problems(self) -> list[str]:
        return [f"Cannot run %{i.name}: {reason}" for i, reason in self.program.unsupported[:MOST_LISTED]]

    def data(self) -> Data:
        first = self.first_selection()["open"]
        ready = {first: self.child(first).data()} if first else {}
        scene = {"rows": self.rows, "problems": self._problems(), "ready": ready}
        return {"kind": "program", "title": self.program.module.name, "summary": self.summary, **scene}

    def figure(self, selection: Data, width: int = WIDTH) -> Figure:
        figure, rows = Figure(width), self.rows[:MOST_DRAWN]
        figure.heading(self.program.module.name, self.summary)
        for problem in self._problems():
            figure.paragraph(problem, 11, BAD)
        x, top, most = MARGIN + GUTTER, figure.height, max((row["bytes"] for row in rows), default=0) or 1
        for n, row in enumerate(rows):
            y = top + 20 * n + 9
            for feeder in (feeder for feeder in row["feeders"] if feeder < n):
                left, above = x - min(GUTTER, 6 + 9 * (n - feeder) ** 0.7), top + 20 * feeder + 9
                figure.line((x, above), (left, above + 7), (left, y - 7), (x, y), color=MUTED)
            figure.rectangle(x, y - 5, 10, 10, row["color"])
            figure.text(x + 16, y, row["name"], 11, face="bold", room=200)
            for left, room, key in ((225, 105, "what"), (335, 135, "shape"), (475, 165, "roles"), (715, 65, "size")):
                figure.text(x + left, y, row[key], 10, MUTED, room=room)
            figure.rectangle(x + 645, y - 4, 64, 8, EMPTY)
            figure.rectangle(x + 645, y - 4, 64 * row["bytes"] / most, 8, row["color"])
        figure.height = top + 20 * len(rows) + 4
        if len(self.rows) > 1:
            more = f"And {len(self.rows) - len(rows)} more. " * (len(self.rows) > len(rows))
            figure.paragraph(
                f"{more}Lines join a launch to its producers. A bar shows the size of its operands and results.",
                10,
                MUTED,
            )
        if selection["open"]:
            figure.rule()
            figure.append(self.child(selection["open"]).figure(selection, width))
        return figure


def _instruction(launch: Kernel | LibraryCall) -> Instruction:
    return launch.fusion if isinstance(launch, Kernel) else launch.instruction


def _sources(instruction: Instruction, launched: dict[Instruction, int]) -> list[Instruction]:
    """Return the launches, parameters and loops whose results an instruction reads, through tuples and views."""
    found: dict[Instruction, bool] = {}
    pending = list(reversed(instruction.operands))
    while pending:
        if (value := pending.pop()) not in found:
            found[value] = value in launched or value.opcode in ("parameter", "constant", "while", "conditional")
            picks = value.opcode == "get-tuple-element" and value.operands[0].opcode == "tuple"
            pending += (
                () if found[value] else [value.operands[0].operands[value["index"]]] if picks else value.operands[::-1]
            )
    return [value for value, is_source in found.items() if is_source]
