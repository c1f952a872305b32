"""`xlaviz diff`."""

import json
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

from xlaviz.cli.dumps import Failures, compile_dump
from xlaviz.cli.terminal import say
from xlaviz.program.differences import Difference, differences
from xlaviz.program.origins import describe_source
from xlaviz.program.timeline import Entry
from xlaviz.tables import counted, format_bytes, format_flops, format_seconds, table

MOST_LISTED = 30
FIGURES: dict[str, tuple[str, Callable[[Entry], float], Callable[[float], str]]] = {
    "kernels": ("kernels and calls", lambda entry: 1, "{:,}".format),
    "launches": ("launches", lambda entry: entry.runs, "{:,}".format),
    "bytes_moved": ("bytes moved", lambda entry: entry.runs * entry.bytes_moved, format_bytes),
    "flops": ("operations in products", lambda entry: entry.runs * entry.flops.total(), format_flops),
    "seconds": ("modelled time", lambda entry: entry.seconds, format_seconds),
}
"""By its key in JSON, each figure's label, its value for an entry, and its format."""


def main(options: Namespace) -> int:
    failures, paths = Failures(), (options.before, options.after)
    dumps = [compile_dump(path, options.policy, options.device, failures) for path in paths]
    failures.raise_any()  # A module that is left out would look like a saving.
    reports = [[program.report() for program in dump.values()] for dump in dumps]
    before, after = ([entry for report in side for entry in report.entries] for side in reports)
    found = differences(before, after)
    if options.json:
        changes = [{"status": d.status, "before": _record(d.before), "after": _record(d.after)} for d in found]
        print(json.dumps({"before": _figures(before), "after": _figures(after), "changes": changes}, indent=1))
        return 0
    say((f"One call of each module on {reports[0][0].device.name}, modelled and not measured.", "bold"))
    old, new = _figures(before), _figures(after)
    rows = [("", *map(str, paths), "")]
    for key, (label, _, text) in FIGURES.items():
        rows.append((label, text(old[key]), text(new[key]), _change(old[key], new[key], text)))
    say(table(rows))
    for path, side in zip(paths, reports, strict=True):
        for omissions in dict.fromkeys(report.omissions for report in side if report.omissions):
            say(f"{path}: {omissions}")
    same = len(after) - sum(difference.after is not None for difference in found)
    say((f"\n{counted(len(found), 'difference')}", "bold underline"), f", and {same:,} the same")
    if found:
        say(table([("", "name", "kind", "time", "bytes moved", "operations", ""), *map(_row, found[:MOST_LISTED])]))
    if found[MOST_LISTED:]:
        say(f"--json lists the other {len(found) - MOST_LISTED:,}.")
    return 0


def _figures(entries: Sequence[Entry]) -> dict[str, float]:
    return {key: sum(map(value, entries)) for key, (_, value, _) in FIGURES.items()}


def _record(entry: Entry | None) -> dict[str, Any] | None:
    if entry is None:
        return None
    return {"name": entry.name, "what": entry.what, "source_line": entry.source_line} | _figures([entry])


def _change(old: float, new: float, text: Callable[[float], str]) -> str:
    """Return a difference with its sign.

    >>> _change(2000, 500, format_bytes), _change(0, 8, format_bytes), _change(3, 3, format_bytes)
    ('-1.5 kB (× 0.25)', '+8 B', '')
    """
    if abs(new - old) <= 1e-9 * old:
        return ""
    return f"{'+' if new > old else '-'}{text(abs(new - old))}" + (f" (× {new / old:.3g})" if old and new else "")


def _row(difference: Difference) -> tuple[str, ...]:
    old, new = (_figures([entry] if entry else []) for entry in difference)
    names = " → ".join(dict.fromkeys(entry.name for entry in difference if entry))
    changes = (_change(old[key], new[key], FIGURES[key][2]) for key in ("seconds", "bytes_moved", "flops"))
    source = describe_source(difference.entry.instruction, with_text=False)
    return difference.status, names, difference.entry.what, *changes, source
