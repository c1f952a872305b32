"""A kernel as HLO, maps, CUDA C, LLVM IR and assembly, with each line tagged by its step and its instruction."""

from __future__ import annotations

import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from types import ModuleType

from xlaviz.codegen.cuda import CodeLine
from xlaviz.codegen.sites import Site
from xlaviz.errors import UnsupportedError
from xlaviz.hlo.printer import format_instruction
from xlaviz.program import Kernel
from xlaviz.schedule.steps import Move, inputs, outputs
from xlaviz.view.activity import Activity
from xlaviz.view.relation import Data, typeset, typeset_guard

LONGEST_PANE, LONGEST_LINE = 3000, 400
LONGEST_ASSEMBLED = 10_000
"""With more lines of PTX than this, the view does not wait for `ptxas`."""
MEANINGS = {
    "Python": "what was written",
    "source": "what was written",
    "HLO": "what to compute",
    "maps": "which thread touches which element",
    "CUDA C": "the same kernel, as one would write it by hand",
    "LLVM IR": "what is compiled",
    "PTX": "what NVIDIA's driver is given",
}
ASSEMBLIES = {"nvidia": "PTX", "amd": "AMD assembly", "cpu": "assembly"}

_LOCATION = re.compile(r"^!(\d+) = !DILocation\(line: (\d+)", re.MULTILINE)
_DEBUG_TAG = re.compile(r"\s*,? !dbg !(\d+)")
_LOC = re.compile(r"\s*\.loc\s+\d+\s+(\d+)")
_NOISE = re.compile(r"\s*($|//|;|#|\.cfi_|\.file|(\$L__|\.?L)(tmp|func_\w+?)\d+:)")
_SECTION = re.compile(r"\s*\.(?:section\s+\"?\.|(?=text\b))(\w+)")


def panes(kernel: Kernel, activity: Activity, with_sass: bool = True) -> list[Data]:
    """Return each pane's title and lines. A line is [text, step or -1, name]."""
    sources = {"Python": list(_sources(kernel)), "HLO": _hlo(kernel), "maps": list(_maps(activity))}
    return with_generated(kernel, sources, with_sass)


def with_generated(kernel: Kernel, sources: dict[str, list[CodeLine]], with_sass: bool = True) -> list[Data]:
    """Return the panes of some sources, followed by those of the code that was generated from them."""
    traced = kernel.code.traced
    found: dict[str, Sequence[CodeLine]] = {
        **sources,
        "CUDA C": kernel.code.cuda_lines,
        "LLVM IR": list(_llvm(traced.llvm, traced.sites)),
        ASSEMBLIES[kernel.device.vendor]: list(_assembly(traced.assembly, traced.sites)),
    }
    if with_sass and kernel.device.vendor == "nvidia" and len(found["PTX"]) <= LONGEST_ASSEMBLED:
        try:
            found["SASS"] = list(_sass(kernel.code.traced_sass, traced.sites))
        except UnsupportedError as error:
            found["SASS"] = [CodeLine(str(error))]
    return [_pane(title, lines) for title, lines in found.items() if lines]


def _pane(title: str, lines: Sequence[CodeLine]) -> Data:
    more = [CodeLine(f"… and {len(lines) - LONGEST_PANE:,} more lines")] * (len(lines) > LONGEST_PANE)
    return {
        "title": title,
        "meaning": MEANINGS.get(title, "the machine's instructions"),
        "lines": [line._replace(text=line.text[:LONGEST_LINE]) for line in (*lines[:LONGEST_PANE], *more)],
    }


def aliases(kernel: Kernel) -> dict[str, list[str]]:
    """Return the other names under which an instruction's work appears.

    An instruction that only moves data has no code of its own. It is part of the index of the loads that feed it.
    """
    computation, found = kernel.schedule.computation, dict[str, list[str]]()
    own = {line.name for line in kernel.code.cuda_lines if line.step >= 0}
    for instruction in computation.instructions:
        behind = (name for operand in instruction.operands for name in found[operand.name])
        found[instruction.name] = [instruction.name] if instruction.name in own else list(dict.fromkeys(behind))[:64]
    for placed in kernel.schedule.actions:
        if isinstance(placed.step, Move):
            for value, cell in placed.step.bindings.items():
                found[value.name] = [cell.array.name]
    for buffer in kernel.schedule.buffers:
        if buffer.reduce:
            found[buffer.reduce.name] = [b.name for b in kernel.schedule.buffers if b.reduce is buffer.reduce]
    root = computation.root
    values = root.operands if root.opcode == "tuple" else (root,) * len(root.shape.leaves)
    for value, buffer in zip(values, outputs(computation), strict=False):
        found[value.name] = [*found[value.name], buffer.name]
    return found | {buffer.name: [buffer.name] for buffer in inputs(computation)}


def _hlo(kernel: Kernel) -> list[CodeLine]:
    computation = kernel.schedule.computation
    ordered = dict.fromkeys((*computation.parameters, *computation.instructions))
    return [CodeLine("ROOT " * (i is computation.root) + format_instruction(i), -1, i.name) for i in ordered]


def _sources(kernel: Kernel) -> Iterator[CodeLine]:
    """Yield each line of Python behind the fusion, tagged with the names of its instructions, separated by spaces.

    Identical fusions share one schedule, whose instructions are in the same order as this fusion's.
    """
    places: dict[tuple[str, int], list[str]] = {}
    for own, shared in zip(kernel.fusion["calls"].instructions, kernel.schedule.computation.instructions, strict=False):
        if own.origin.source_file:
            places.setdefault((own.origin.source_file, own.origin.source_line), []).append(shared.name)
    loaded = {vars(module).get("__file__") for module in list(sys.modules.values()) if isinstance(module, ModuleType)}
    for (file, number), names in sorted(places.items()):
        # A dump may name any file. Only what this process has already loaded, as a notebook's cells are, is quoted.
        text = linecache.getline(file, number).strip() if file in linecache.cache or file in loaded else ""
        yield CodeLine(f"{PurePath(file).name}:{number}  {text}", -1, " ".join(names))


def _maps(activity: Activity) -> Iterator[CodeLine]:
    for phase in activity.phases:
        yield CodeLine(f"{phase.kind} {phase.detail}".rstrip(), phase.step)
        if phase.lanes:
            yield CodeLine(f"  from lane {typeset(phase.lanes.results[0])}", phase.step)
        for access, relation in (activity.drawn[n] for n in phase.accesses):
            name, index = access.cell.buffer.name, ", ".join(map(typeset, access.cell.index))
            yield CodeLine(f"  {name}[{index}]" if index else f"  {name}", phase.step, name)
            clauses = [f"for {v.name} in [{v.lo}, {v.hi}]" for v in access.place.loops]
            clauses += [f"if {typeset_guard(guard)}" for guard in relation.guards]
            if access.cell.buffer.space != "local":
                yield from (CodeLine(f"    {clause}", phase.step, name) for clause in clauses)


def _tagged(text: str, line: int, sites: Sequence[Site]) -> CodeLine:
    return (
        CodeLine(text.replace("\t", " ").rstrip(), *sites[line - 1])
        if 0 < line <= len(sites)
        else CodeLine(text.expandtabs(1))
    )


def _llvm(text: str, sites: Sequence[Site]) -> Iterator[CodeLine]:
    lines = dict(_LOCATION.findall(text))
    for line in text.splitlines():
        if line.strip() and line[0] not in "!;":
            tag = _DEBUG_TAG.search(line)
            tidy = re.sub(r'([%@])"([\w.]+)"', r"\1\2", re.sub(r"(?<=\S) {2,}", " ", _DEBUG_TAG.sub("", line)))
            yield _tagged(tidy, int(lines.get(tag[1], 0)) if tag else 0, sites)


def _assembly(text: str, sites: Sequence[Site]) -> Iterator[CodeLine]:
    """Yield the lines of code, without the sections of constants and debugging data before and after it."""
    number, section = 0, "text"
    for line in text.splitlines():
        if found := _SECTION.match(line):
            section = found[1]
        elif not section.endswith("text"):
            continue
        elif found := _LOC.match(line):
            number = int(found[1])
        elif not _NOISE.match(line):
            is_instruction = line[0].isspace() and not line.lstrip().startswith(".")
            yield _tagged(line.replace("\t", "  ", is_instruction), number * is_instruction, sites)


def _sass(text: str, sites: Sequence[Site]) -> Iterator[CodeLine]:
    """Yield the instructions and the labels, without addresses, directives and the padding at the end."""
    number = 0
    for line in text.splitlines():
        if found := re.match(r'\s*//## File ".*", line (\d+)', line):
            number = int(found[1])
        elif (found := re.match(r"\s*/\*\w+\*/\s+(.*?)\s*;", line)) and found[1] != "NOP":
            yield _tagged(f"  {found[1]}", number, sites)
        elif re.fullmatch(r"(\.L)?[\w$]+:", line):
            number *= not line.startswith("$")  # A subroutine, such as a division's slow path, belongs to no step.
            yield CodeLine(line)
