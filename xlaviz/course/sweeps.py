"""Several versions of a kernel or a program, with a few of their figures in one table."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from xlaviz.check.costs.model import COPY_SHARE, LAUNCH_SECONDS
from xlaviz.check.tables import format_bytes, format_seconds, table
from xlaviz.errors import ArgumentError
from xlaviz.program import Kernel, Program
from xlaviz.runtime.devices import find_backend
from xlaviz.runtime.timing import Timing
from xlaviz.schedule.validate import bytes_in
from xlaviz.view.figure import ACCENT, GOOD, INK, MARGIN, MUTED, Figure, text_width

Version = Kernel | Program


def _each(fact: Callable[[Kernel], object]) -> Callable[[Version], str]:
    def column(version: Version) -> str:
        kernels = version.kernels if isinstance(version, Program) else (version,)
        return " + ".join(str(fact(kernel)) for kernel in kernels) or "none"

    return column


def _sectors(version: Version, is_write: bool) -> str:
    costs = [cost for cost in version.report().global_ if cost.access.is_write == is_write]
    return f"{sum(cost.cost for cost in costs) / sum(cost.requests for cost in costs):.1f}" if costs else "none"


def _bytes_read(version: Version) -> str:
    return format_bytes(sum(cost.useful_bytes for cost in version.report().global_ if not cost.access.is_write))


COLUMNS: dict[str, Callable[[Version], str]] = {
    "emitter": _each(lambda kernel: kernel.emitter),
    "blocks": _each(lambda kernel: f"{kernel.launch.blocks:,}"),
    "threads": _each(lambda kernel: kernel.launch.threads),
    "vector size": _each(lambda kernel: kernel.vector_size),
    "shared bytes": _each(lambda kernel: f"{bytes_in(kernel.schedule, 'shared'):,}"),
    "groups": _each(lambda kernel: kernel.launch.grid[2]),
    "sectors a load": lambda version: _sectors(version, is_write=False),
    "sectors a store": lambda version: _sectors(version, is_write=True),
    "requests": lambda version: f"{sum(cost.requests for cost in version.report().global_):,.0f}",
    "bytes read": _bytes_read,
    "proof": lambda version: version.verify().status,
}
"""What a sweep can show besides the figures of a report."""


def sweep(versions: Mapping[object, Version], *columns: str) -> Sweep:
    """Tabulate labelled kernels or programs. A column is one of `COLUMNS`, or any figure that a report prints.

    "modelled time" brings measured times along, for versions whose device is the GPU present or the CPU.

    >>> import xlaviz as xv
    >>> text = "ENTRY e { x = f32[64,64] parameter(0) \\n ROOT t = f32[64,64] transpose(x), dimensions={1,0} }"
    >>> kernel = xv.compile(text, policy="xla").kernels[0]
    >>> sweep({f"pitch {n}": kernel.replace(shared_shape=(32, n)) for n in (32, 33)}, "bank passes", "proof")
              bank passes  proof
    pitch 32  32           proved
    pitch 33  1            proved
    """
    if not (isinstance(versions, Mapping) and versions and all(isinstance(v, Version) for v in versions.values())):
        raise ArgumentError(f"A sweep takes a dict from labels to kernels or programs, not {versions!r:.80}.")
    known = [*COLUMNS, *dict.fromkeys(name for version in versions.values() for name in version.report().figures())]
    for column in columns:
        if column not in known:
            raise ArgumentError(f"A sweep has no column {column!r:.60}. It has: {', '.join(known)}.")
    return Sweep({str(label): version for label, version in versions.items()}, columns or ("modelled time",))


@dataclass(frozen=True, repr=False)
class Sweep:
    versions: Mapping[str, Version]
    columns: tuple[str, ...]

    @cached_property
    def timings(self) -> Mapping[str, Timing]:
        """The times of the versions that run on real hardware. A simulator's would say nothing."""
        return {
            label: version.benchmark()
            for label, version in self.versions.items()
            if find_backend(version.device)[0] != "simulator"
        }

    def rows(self) -> list[tuple[str, ...]]:
        """Return a header, and a row for each version."""
        rows = [("", *self.columns)]
        rows += [(label, *(_cell(v, column) for column in self.columns)) for label, v in self.versions.items()]
        if "modelled time" not in self.columns or not self.timings:
            return rows
        measured = [_measured(self.timings.get(label)) for label in self.versions]
        header = "measured median (middle half)", "of a copy's speed"
        return [(*row, *more) for row, more in zip(rows, [header, *measured], strict=True)]

    def plot(self) -> Plot:
        """Draw each version's bandwidth, as the least bytes over its time, under that of a plain copy."""
        first = next(iter(self.versions.values()))
        if len(self.timings) == len(self.versions):
            title = f"Bandwidth, measured on {first.device.name}"
            rates = {label: timing.bandwidth for label, timing in self.timings.items()}
            return Plot(title, rates, max(timing.copy_bandwidth for timing in self.timings.values()))
        reports = {label: version.report() for label, version in self.versions.items()}
        rates = {label: r.least_bytes / r.modelled_seconds if r.least_bytes else 0.0 for label, r in reports.items()}
        size = max(report.least_bytes for report in reports.values())
        copy = size / (LAUNCH_SECONDS + size / (COPY_SHARE * first.device.bandwidth))
        return Plot(f"Bandwidth, modelled for {first.device.name} and not measured", rates, copy)

    def __repr__(self) -> str:
        return table(self.rows())


def _cell(version: Version, column: str) -> str:
    if column in COLUMNS:
        return COLUMNS[column](version)
    return version.report().figures().get(column, "none").removesuffix(" (not measured)")


def _measured(timing: Timing | None) -> tuple[str, str]:
    if timing is None:
        return "not on this machine", ""
    low, high = map(format_seconds, timing.quartiles)
    return f"{format_seconds(timing.seconds)} ({low} to {high})", f"{timing.copy_seconds / timing.seconds:.0%}"


@dataclass(frozen=True, repr=False)
class Plot:
    """Bars of bytes a second, and a line for a copy's."""

    title: str
    rates: Mapping[str, float]
    copy: float

    def figure(self) -> Figure:
        figure = Figure()
        figure.text(MARGIN, figure.height + 9, self.title, 14, face="bold")
        left = 2 * MARGIN + min(figure.width / 3, max(map(text_width, self.rates)))
        scale = (figure.width - left - 100) / max(self.copy, *self.rates.values(), 1)
        top = figure.height = figure.height + 48
        for label, rate in self.rates.items():
            figure.text(MARGIN, figure.height + 8, label, room=left - MARGIN)
            figure.box(left, figure.height, rate * scale, 16, ACCENT)
            figure.text(figure.width - MARGIN, figure.height + 8, f"{format_bytes(rate)}/s", color=MUTED, align=1)
            figure.height += 22
        x = left + self.copy * scale
        figure.line((left, top - 4), (left, figure.height), color=INK)
        figure.line((x, top - 4), (x, figure.height), color=GOOD, width=2)
        figure.text(x, top - 14, f"a plain copy: {format_bytes(self.copy)}/s", color=GOOD, align=1)
        return figure

    def __repr__(self) -> str:
        rates = {**self.rates, "a plain copy": self.copy}
        return f"{self.title}\n{table((label, f'{format_bytes(rate)}/s') for label, rate in rates.items())}"

    def _repr_png_(self) -> bytes:
        return self.figure().png()
