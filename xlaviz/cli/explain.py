"""`xlaviz explain`."""

import json
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xlaviz.cli.terminal import say
from xlaviz.errors import Error
from xlaviz.files import atomic_write, require_replaceable
from xlaviz.hlo.dumps import find_dump
from xlaviz.program import Kernel, LibraryCall, Program, compile
from xlaviz.program.findings import KernelGroup, rank
from xlaviz.tables import counted, format_bytes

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

    def compiled() -> Iterator[tuple[Program, str]]:
        for path in find_dump(options.file) if options.file.is_dir() else [options.file]:
            with noting_failure():
                yield compile(path, policy=options.policy, device=options.device), str(path)

    modules: Iterable[tuple[Program, str]] = compiled()
    # The page is written before any printing, which ends the command if the reader has closed the pipe.
    if options.html and (modules := list(modules)):
        with noting_failure():
            _write_page(options.html, options.file.name, [program for program, _ in modules])
    records = []
    for program, file in modules:
        with noting_failure():
            if options.json:
                records.append(record(program, file))
            else:
                describe(program, file)
    if options.json:
        print(json.dumps({"modules": records}, indent=1))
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


def describe(program: Program, file: str) -> None:
    kernels = len(program.kernels)
    counts = f"{counted(kernels, 'kernel')} and {counted(len(program.launches) - kernels, 'library call')}"
    say(
        (program.module.name, "bold underline"),
        f" ({file}): {counts}, {program.policy} policy for {program.device.name}",
    )
    if program.unsupported:
        say(("\nIt cannot be run, because of:", "bold red"))
        say("\n".join(f"  {instruction.place}: {reason}" for instruction, reason in program.unsupported))
    own = [kernel for kernel in program.kernels if not kernel.stands_in]
    worst = [finding for finding in rank(own) if finding.is_wasteful][:HEADLINES]
    if worst:
        say(("\nThe kernels that waste the most bytes", "bold underline"))
    for place, finding in enumerate(worst, 1):
        say(f"\n{place}. ", (finding.kernels[0].name, "bold"), _indented(_headline(finding, program.policy)))
    say(("\nIn launch order", "bold underline"))
    parts = (
        ("\n", (launch.name, "bold"), f": {launch.summary}", _indented(_details(launch)), "\n")
        for launch in program.launches
    )
    say(*(part for launch in parts for part in launch))


def _indented(lines: list[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)


def _origin(launch: Kernel | LibraryCall) -> list[str]:
    source = [f"From {launch.source_line}"] if launch.source_line else []
    return source + ([f"In the {', in the '.join(reversed(launch.inside))}"] if launch.inside else [])


def _headline(finding: KernelGroup, policy: str) -> list[str]:
    first, *others = finding.kernels
    waste = f"Wastes {format_bytes(finding.wasted_bytes)}" + (f", with {len(others)} more like it" if others else "")
    remedy = [finding.remedy] if policy == "xla" else []
    return [f"{waste}: {first.summary}", *_origin(first), finding.report.cause, *remedy]


def _details(launch: Kernel | LibraryCall) -> list[str]:
    lines = [*_origin(launch), *launch.why]
    if isinstance(launch, Kernel):
        figures = launch.report().figures()
        shown = ("bytes moved", "sector efficiency", "bank passes", "modelled time")
        lines += ["; ".join(f"{name}: {figures[name]}" for name in shown if name in figures), launch.report().advice]
    return lines


def record(program: Program, file: str) -> dict[str, Any]:
    """Return what `--json` prints for one module. Its kernels are ranked, the most wasteful first."""
    order = {launch: n for n, launch in enumerate(program.launches)}

    def common(launch: Kernel | LibraryCall) -> dict[str, Any]:
        named = ("name", "summary", "source_line", "inside", "why")
        return {"launch_order": order[launch], **{name: getattr(launch, name) for name in named}}

    def own(kernel: Kernel, finding: KernelGroup) -> dict[str, Any]:
        sizes = {"blocks": kernel.launch.blocks, "threads": kernel.launch.threads, "vector_size": kernel.vector_size}
        report = {name: getattr(finding.report, name) for name in FIGURES}
        return {"emitter": kernel.emitter, **sizes, "stands_in": kernel.stands_in, "report": report}

    return {
        "module": program.module.name,
        "file": file,
        "policy": program.policy,
        "device": program.device.name,
        "kernels": [common(k) | own(k, finding) for finding in rank(program.kernels) for k in finding.kernels],
        "library_calls": [common(launch) for launch in program.launches if isinstance(launch, LibraryCall)],
        "unsupported": [{"name": i.name, "line": i.origin.line, "reason": why} for i, why in program.unsupported],
    }
