"""A program: its kernels and library calls in launch order, with the producers and the buffers of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from xlaviz.errors import ArgumentError, shown
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.rule_checks import shape_text
from xlaviz.program import Kernel, LibraryCall, Program
from xlaviz.program.origins import TritonTiling, describe_source
from xlaviz.program.timeline import Entry
from xlaviz.tables import counted, format_seconds
from xlaviz.view.figure import BAD, EMPTY, MARGIN, MUTED, Figure
from xlaviz.view.knobs import POLICY_INPUTS
from xlaviz.view.palette import HUES
from xlaviz.view.pictures.fusion import roles
from xlaviz.view.relation import Data
from xlaviz.view.scenes.base import Reply, Scene, one_of
from xlaviz.view.scenes.kernel import KernelScene
from xlaviz.view.scenes.kernels import KERNEL_OPTIONS, kernel_scene, select_in
from xlaviz.view.scenes.source import SourceScene

MOST_DRAWN, MOST_LISTED, MOST_SAVINGS, GUTTER = 30, 8, 5, 60
MOST_PROVED = 32
"""An offline page stores the verdicts of this many kernels."""
COLUMNS = (225, 105, "what"), (335, 135, "shape"), (475, 140, "roles"), (690, 52, "time"), (745, 35, "share")
FAMILIES = {"library": HUES[6], "reduce": HUES[1], "transpose": HUES[2], "other": HUES[0]}


class ProgramScene(Scene):
    options = ("open", *KERNEL_OPTIONS)

    def __init__(self, program: Program) -> None:
        self.program, self._opened = program, dict[str, KernelScene | SourceScene]()
        self.kernels = {kernel.name: kernel for kernel in program.kernels}

    @property
    def value(self) -> Program:
        """The program with the kernels that knobs have changed, unless their shape, policy or device changed."""
        program = self.program
        for scene in self._opened.values():
            if scene.changed_knobs and not scene.changed_knobs & POLICY_INPUTS:
                program = program.replace(scene.kernel)
        return program

    def child(self, key: str) -> KernelScene | SourceScene:
        if key not in self._opened:
            scene = self._opened[key] = kernel_scene(self.kernels[one_of("open", key, self.kernels)])
            if key not in islice(self.kernels, MOST_PROVED):
                scene.stored = tuple(question for question in scene.stored if question != "verdict")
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
        return select_in(scene, selection if name == selection["open"] else {"open": name}, others)

    @property
    def summary(self) -> str:
        program = self.program
        counts = [counted(n, noun) for noun, n in Counter(map(_kind, program.launches)).items()]
        runs = {"cuda": "runs on the GPU", "cpu": "runs on the CPU"}.get(program.backend, "runs on the simulator")
        return (
            f"{' and '.join(counts) or 'nothing to launch'}, {program.policy} policy for {program.device.name}; {runs}"
        )

    @property
    def rows(self) -> list[Data]:
        """A row for each launch, copy and collective, with the emitter and time that the knobs have led to."""
        emitters = {
            name: scene.kernel.emitter + " (view only)" * bool(scene.changed_knobs & POLICY_INPUTS)
            for name, scene in self._opened.items()
        }
        report = self.value.report()
        entries = {(entry.inside, entry.name): entry for entry in report.entries if entry.launches}
        rows = []
        for item, row in zip(self._items, self._original_rows, strict=True):
            entry = item if isinstance(item, Entry) else entries.get((item.inside, item.name))
            seconds = entry.seconds if entry else 0
            time = {"seconds": seconds, "time": format_seconds(seconds), "share": f"{report.share(seconds):.0%}"}
            if entry is None:
                time |= {
                    "time": "included",
                    "share": "",
                    "advice": "Its time is in that of the launch that it is part of.",
                }
            else:
                time |= {"advice": f"{counted(entry.runs, 'run')}. " * bool(entry.inside) + entry.advice}
            rows.append(row | time | {"what": emitters.get(row["name"], row["what"])})
        return rows

    @cached_property
    def _items(self) -> list[Kernel | LibraryCall | Entry]:
        """The launches in order, and among them the entries for which xlaviz launches nothing."""
        after: dict[object, list[Entry]] = {}
        previous = None
        for entry in self.program.report().entries:
            if entry.launches:
                previous = entry.launches[-1]
            else:
                after.setdefault(previous, []).append(entry)
        launches = (item for launch in self.program.launches for item in (launch, *after.get(launch, ())))
        return [*after.get(None, ()), *launches]

    @cached_property
    def _original_rows(self) -> list[Data]:
        last = {_instruction(item): n for n, item in enumerate(self._items)}
        locations: dict[str, list[str]] = {}
        for row in self.program.buffers:
            place = f"{row.kind} {row.allocation}" + f" at {row.offset:,}" * bool(row.offset)
            locations.setdefault(row.name.partition("{")[0], []).append(f"{shape_text(row.shape)} in {place}")
        rows = []
        for n, item in enumerate(self._items):
            instruction, kernel = _instruction(item), item if isinstance(item, Kernel) else None
            sources = _sources(instruction, last)
            found = roles(kernel.schedule.computation) if kernel else {}
            heroes = sorted({i.opcode for i, role in found.items() if role == "hero"})
            parts = [f"hero: {', '.join(heroes)}"] * bool(heroes)
            parts += [role for role in ("epilogue", "side output") if role in found.values()]
            is_triton = bool(TritonTiling.of(instruction))
            parts = ["XLA would use Triton"] if is_triton else parts
            family = next((h for h in heroes if h in FAMILIES), "other") if kernel else "library"
            source = describe_source(instruction, with_text=False)
            what = (
                item.what
                if isinstance(item, Entry)
                else f"{instruction.opcode} ({'stand-in' if is_triton else 'library'})"
            )
            earlier_stage = {n - 1} if kernel and kernel.stage else set()
            row_data = {
                "name": item.name,
                "what": kernel.emitter if kernel else what,
                "color": FAMILIES[family],
                "isKernel": kernel is not None,
                "shape": shape_text(instruction.shape)[:80],
                "roles": ", ".join(parts),
                "source": source,
                "feeders": sorted({last[i] for i in sources if i in last} | earlier_stage),
                "reads": [i.name for i in sources[:MOST_LISTED]] + ["…"] * (len(sources) > MOST_LISTED),
                "writes": locations.get(instruction.name, [])[:MOST_LISTED],
                "notes": [f"In the {place}." for place in item.inside] + [f"From {source}."] * bool(source),
                "why": list(item.why) if isinstance(item, LibraryCall) else [],
            }
            rows.append(row_data)
        return rows

    def _savings(self) -> list[Data]:
        """Return the largest savings, each with the kernel that a click opens."""
        report = self.program.report()
        return [
            {
                "name": saving.entries[0].name,
                "open": next((k.name for e in saving.entries for k in e.launches if isinstance(k, Kernel)), None),
                "amount": f"up to {format_seconds(saving.seconds)} ({report.share(saving.seconds):.1%})",
                "source": describe_source(saving.located.instruction, with_text=False),
                "words": f"{saving.problem} {saving.change}".strip(),
            }
            for saving in (report.savings[:MOST_SAVINGS] if len(self._items) > 1 else ())
        ]

    def _total(self) -> str:
        report = self.value.report()
        estimated = report.roofline_seconds
        roofline = f", of which {format_seconds(estimated)} is estimated from peak rates" * bool(estimated)
        return f"{format_seconds(report.modelled_seconds)} modelled, not measured{roofline}. {report.omissions}".strip()

    def _problems(self) -> list[str]:
        return [f"Cannot run %{i.name}: {reason}" for i, reason in self.program.unsupported[:MOST_LISTED]]

    def data(self) -> Data:
        first = self.first_selection()["open"]
        ready = {first: self.child(first).data()} if first else {}
        scene = {"rows": self.rows, "problems": self._problems(), "ready": ready}
        scene |= {"savings": self._savings(), "total": self._total()}
        return {"kind": "program", "title": self.program.module.name, "summary": self.summary, **scene}

    def draw(self, figure: Figure, selection: Data) -> None:
        everything = self.rows
        longest = sorted(range(len(everything)), key=lambda n: -everything[n]["seconds"])[:MOST_DRAWN]
        places = {n: place for place, n in enumerate(sorted(longest))}
        rows = [everything[n] for n in places]
        figure.heading(self.program.module.name, self.summary)
        for problem in self._problems():
            figure.paragraph(problem, 11, BAD)
        x, top, most = MARGIN + GUTTER, figure.height, max((row["seconds"] for row in rows), default=0) or 1
        for n, row in enumerate(rows):
            y = top + 20 * n + 9
            for feeder in (places[feeder] for feeder in row["feeders"] if places.get(feeder, n) < n):
                left, above = x - min(GUTTER, 6 + 9 * (n - feeder) ** 0.7), top + 20 * feeder + 9
                figure.line((x, above), (left, above + 7), (left, y - 7), (x, y), color=MUTED)
            figure.rectangle(x, y - 5, 10, 10, row["color"])
            figure.text(x + 16, y, row["name"], 11, face="bold", room=200)
            for left, room, key in COLUMNS:
                figure.text(x + left, y, row[key], 10, MUTED, room=room)
            if row["seconds"]:
                figure.rectangle(x + 620, y - 4, 64, 8, EMPTY)
                figure.rectangle(x + 620, y - 4, 64 * row["seconds"] / most, 8, row["color"])
        figure.height = top + 20 * len(rows) + 4
        if len(everything) > 1:
            more = f"The {len(rows)} longest of {len(everything):,}. " * (len(everything) > len(rows))
            figure.paragraph(f"{more}Lines join a launch to its producers. In all, {self._total()}", 10, MUTED)
        if selection["open"]:
            figure.rule()
            figure.append(self.child(selection["open"]).figure(selection))


def _kind(launch: Kernel | LibraryCall) -> str:
    if isinstance(launch, Kernel):
        return "kernel"
    return "Triton stand-in" if TritonTiling.of(launch.instruction) else "library call"


def _instruction(launch: Kernel | LibraryCall | Entry) -> Instruction:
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
