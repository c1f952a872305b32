"""`xlaviz explain`."""

import json
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xlaviz.cli.terminal import say
from xlaviz.errors import Error
from xlaviz.files import atomic_write, require_replaceable
from xlaviz.hlo.dumps import find_dump
from xlaviz.program import Kernel, LibraryCall, Program, compile
from xlaviz.program.findings import tuned_remedy
from xlaviz.program.origins import describe_source
from xlaviz.program.suggestions import Suggestion
from xlaviz.program.timeline import Entry
from xlaviz.tables import counted, format_flops, format_seconds, table

HEADLINES = 5
FIGURES = (
    *("bytes_moved", "least_bytes", "wasted_bytes", "sector_efficiency", "sectors_per_request", "bank_passes"),
    *(
        "idle_lanes",
        "shuffles",
        "barriers",
        "occupancy",
        "instructions_per_byte",
        "modelled_seconds",
        "exact",
        "advice",
    ),
)


def main(options: Namespace) -> int:
    """Explain a file, or each module of a dump. A module that cannot be read does not stop the others."""
    if options.html:
        require_replaceable(options.html, _is_page, options.file)
    failures: list[str] = []

    @contextmanager
    def noting_failure() -> Iterator[None]:
        try:
            yield
        except Error as error:
            failures.append(str(error))

    modules: dict[str, Program] = {}
    for path in find_dump(options.file) if options.file.is_dir() else [options.file]:
        with noting_failure():
            program = compile(path, policy=options.policy, device=options.device)
            program.report()
            modules[str(path)] = program
    # The page is written before any printing, which ends the command if the reader has closed the pipe.
    if options.html and modules:
        with noting_failure():
            _write_page(options.html, options.file.name, sorted(modules.values(), key=lambda p: -_seconds(p)))
    if options.json:
        print(json.dumps({"modules": [record(program, file) for file, program in modules.items()]}, indent=1))
    elif modules:
        with noting_failure():
            summarize(list(modules.values()))
        for file, program in modules.items():
            with noting_failure():
                describe(program, file)
    if failures:
        raise Error("\n".join(dict.fromkeys(failures)))
    return 0


def _is_page(path: Path) -> bool:
    """Return whether a file starts as the explorer's offline pages do."""
    with path.open("rb") as file:
        return bool(re.match(rb'<!doctype html>\s*<html [^>]*class="xv-page"', file.read(256)))


def _write_page(path: Path, title: str, programs: list[Program]) -> None:
    from xlaviz.view.handle import export

    page = export(title, programs)
    with atomic_write(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _seconds(program: Program) -> float:
    return program.report().modelled_seconds


def summarize(programs: list[Program]) -> None:
    """Print the total, the largest savings and the longest entries, over one call of each module."""
    reports, total = [program.report() for program in programs], sum(map(_seconds, programs))
    flops, roofline = sum(r.flops for r in reports), sum(r.roofline_seconds for r in reports)
    calls = f"One call of each of {len(programs):,} modules" if programs[1:] else "One call"
    say((f"{calls} takes {format_seconds(total)} on {programs[0].device.name}, modelled and not measured.", "bold"))
    if roofline:
        products = f" Matrix products and convolutions do {format_flops(flops)}." * bool(flops)
        say(f"Of that, {format_seconds(roofline)} is roofline time, a lower bound from operations and bytes.{products}")
    for omissions in dict.fromkeys(report.omissions for report in reports if report.omissions):
        say(omissions)

    def named(entry: Entry, program: Program) -> str:
        return entry.name + f" in {program.module.name}" * (len(programs) > 1)

    found = sorted(((s, p) for p in programs for s in p.report().savings), key=lambda pair: -pair[0].seconds)
    if found:
        say(("\nThe most time to save", "bold underline"))
    for place, (saving, program) in enumerate(found[:HEADLINES], 1):
        (first, *others), seconds = saving.entries, saving.seconds
        more = f" and {len(others):,} more" * bool(others)
        amount = f"{more}: up to {format_seconds(seconds)} ({seconds / total:.1%})"
        say(f"\n{place}. ", (named(first, program), "bold"), amount, _indented(_explanation(saving, program.policy)))
    longest = sorted(((e, p) for p in programs for e in p.report().ranked[:HEADLINES]), key=lambda x: -x[0].seconds)
    rows: list[tuple[str, ...]] = [
        (
            *(f"{format_seconds(entry.seconds)} {entry.basis}", f"{entry.seconds / total:.0%}", named(entry, program)),
            entry.what + f", {entry.runs:,} times" * (entry.runs > 1),
            describe_source(entry.instruction, with_text=False),
        )
        for entry, program in longest[:HEADLINES]
        if entry.runs
    ]
    if not found:  # Then these are the opening list, which is numbered.
        rows = [(f"{place}. {time}", *rest) for place, (time, *rest) in enumerate(rows, 1)]
    if rows:
        say(("\nThe longest", "bold underline"), "\n", table(rows))


def _explanation(saving: Suggestion, policy: str) -> list[str]:
    kernel = saving.entries[0].kernel
    remedy = f" {tuned_remedy(kernel)}" if kernel and policy == "xla" and not saving.change else ""
    return [*_origin(saving.located), saving.problem, saving.change or f"No change in JAX is known to help.{remedy}"]


def describe(program: Program, file: str) -> None:
    kernels = len(program.kernels)
    counts = f"{counted(kernels, 'kernel')} and {counted(len(program.launches) - kernels, 'library call')}"
    say(
        (f"\n{program.module.name}", "bold underline"),
        f" ({file}): {counts}, {program.policy} policy for {program.device.name}",
    )
    if program.unsupported:
        say(("\nIt cannot be run, because of:", "bold red"))
        say("\n".join(f"  {instruction.place}: {reason}" for instruction, reason in program.unsupported))
    say(("\nIn launch order", "bold underline"))
    parts = (
        ("\n", (entry.name, "bold"), f": {entry.kernel.summary if entry.kernel else entry.what}", _details(entry), "\n")
        for entry in program.report().entries
    )
    say(*(part for entry in parts for part in entry))


def _indented(lines: list[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)


def _origin(entry: Entry) -> list[str]:
    source = describe_source(entry.instruction)
    inside = f"In the {', in the '.join(reversed(entry.inside))}: {counted(entry.runs, 'run')}"
    return [f"From {source}"] * bool(source) + [inside] * bool(entry.inside)


def _details(entry: Entry) -> str:
    if entry.kernel and entry.report:
        figures = entry.report.figures()
        shown = ("bytes moved", "sector efficiency", "bank passes", "modelled time")
        lines = [*entry.kernel.why, "; ".join(f"{name}: {figures[name]}" for name in shown if name in figures)]
    else:
        reasons = dict.fromkeys(launch.why[0] for launch in entry.launches)
        lines = [*reasons, f"roofline time: {format_seconds(entry.seconds_each)} (not measured)"]
    return _indented([*_origin(entry), *lines, entry.advice])


def record(program: Program, file: str) -> dict[str, Any]:
    """Return what `--json` prints for one module. Its kernels are ranked, the most wasteful first."""
    order, costs = {launch: n for n, launch in enumerate(program.launches)}, program.report()

    def picked(source: object, *names: str) -> dict[str, Any]:
        return {name: getattr(source, name) for name in names}

    def common(launch: Kernel | LibraryCall) -> dict[str, Any]:
        return {"launch_order": order[launch], **picked(launch, "name", "summary", "source_line", "inside", "why")}

    def own(kernel: Kernel) -> dict[str, Any]:
        sizes = {"blocks": kernel.launch.blocks, "threads": kernel.launch.threads, "vector_size": kernel.vector_size}
        report = picked(kernel.report(), *FIGURES)
        return {"emitter": kernel.emitter, **sizes, "stands_in": kernel.stands_in, "report": report}

    timed = ("name", "what", "basis", "runs", "seconds", "bytes_moved", "source_line", "inside")
    kernels = sorted(program.kernels, key=lambda k: (-k.report().wasted_bytes, -k.report().modelled_seconds))
    return {
        "module": program.module.name,
        "file": file,
        "policy": program.policy,
        "device": program.device.name,
        **picked(costs, "modelled_seconds", "roofline_seconds", "flops", "uncounted"),
        "savings": [
            {"names": [entry.name for entry in saving.entries], "source_line": saving.located.source_line}
            | picked(saving, "seconds", "problem", "change")
            for saving in costs.savings
        ],
        "entries": [picked(entry, *timed) | {"flops": entry.flops.total()} for entry in costs.ranked],
        "kernels": [common(kernel) | own(kernel) for kernel in kernels],
        "library_calls": [common(launch) for launch in program.launches if isinstance(launch, LibraryCall)],
        "unsupported": [{"name": i.name, "line": i.origin.line, "reason": why} for i, why in program.unsupported],
    }
