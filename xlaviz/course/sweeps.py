"""Several versions of a kernel or a program, with a few of their figures in one table."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from xlaviz.errors import ArgumentError, shown
from xlaviz.ir.body import bytes_in
from xlaviz.program import Kernel, Program
from xlaviz.program.comparison import kernels_in
from xlaviz.runtime.devices import find_backend
from xlaviz.runtime.timing import Timing
from xlaviz.tables import format_bytes, format_seconds, table
from xlaviz.view.handle import View, explore

Version = Kernel | Program
MEASURED = "measured time"
Column = Callable[[Any], object]


class Published(NamedTuple):
    """Times that someone else measured for kernels like a sweep's, by label, with their card and their source."""

    card: str
    source: str
    seconds: Mapping[str, float]


@dataclass(frozen=True)
class Placeholder:
    """An example array with no contents, for counting the costs of a launch that is too large to run."""

    shape: tuple[int, ...]
    dtype: DTypeLike = "float32"


def _per_kernel(fact: Callable[[Kernel], object]) -> Callable[[Version], str]:
    return lambda version: " + ".join(str(fact(kernel)) for kernel in kernels_in(version)) or "none"


def _sectors(version: Version, is_write: bool) -> str:
    costs = [cost for cost in version.report().global_ if cost.access.is_write == is_write]
    return f"{sum(cost.cost for cost in costs) / sum(cost.requests for cost in costs):.1f}" if costs else "none"


def _bytes_read(version: Version) -> str:
    """An element counts once, even if a load reads it many times, as a broadcast does."""
    loads = (cost for cost in version.report().global_ if not cost.access.is_write)
    return format_bytes(sum(min(cost.useful_bytes, cost.buffer.shape.bytes) for cost in loads))


COLUMNS: dict[str, Callable[[Version], str]] = {
    "emitter": _per_kernel(lambda kernel: kernel.emitter),
    "blocks": _per_kernel(lambda kernel: f"{kernel.launch.blocks:,}"),
    "threads": _per_kernel(lambda kernel: kernel.launch.threads),
    "vector size": _per_kernel(lambda kernel: kernel.vector_size),
    "shared bytes": _per_kernel(lambda kernel: f"{bytes_in(kernel.code.body, 'shared'):,}"),
    "registers": _per_kernel(lambda kernel: kernel.report().residency.registers),
    "groups": _per_kernel(lambda kernel: kernel.launch.grid[2]),
    "sectors a load": lambda version: _sectors(version, is_write=False),
    "sectors a store": lambda version: _sectors(version, is_write=True),
    "sectors": lambda version: f"{version.report().sectors:,.0f}",
    "requests": lambda version: f"{sum(cost.requests for cost in version.report().global_):,.0f}",
    "bytes read": _bytes_read,
    "proof": lambda version: version.verify().status,
}
"""What a sweep can show besides the figures of a report."""


def sweep(
    versions: Mapping[object, Version], *columns: str | Mapping[str, Column], published: Published | None = None
) -> SweepTable:
    """Tabulate labelled kernels or programs. A column is one of `COLUMNS`, or any figure that a report prints.

    A dict gives further columns, each as a function of a version. "measured time" is available for versions that run
    on this machine's GPU or CPU. If there are any, it is also shown beside "modelled time", unless `published` is.

    >>> import xlaviz as xv
    >>> text = "ENTRY e { x = f32[64,64] parameter(0) \\n ROOT t = f32[64,64] transpose(x), dimensions={1,0} }"
    >>> kernel = xv.compile(text, policy="xla").kernels[0]
    >>> sweep({f"pitch {n}": kernel.replace(shared_shape=(32, n)) for n in (32, 33)}, "bank passes", "proof")
              bank passes  proof
    pitch 32  32           proved
    pitch 33  1            proved
    """
    if not (isinstance(versions, Mapping) and versions and all(isinstance(v, Version) for v in versions.values())):
        raise ArgumentError(f"A sweep takes a dict from labels to kernels or programs, not {shown(versions)}.")
    figures = dict.fromkeys(name for version in versions.values() for name in version.report().figures())
    known, chosen = [*COLUMNS, MEASURED, *figures], dict[str, Column]()
    for column in columns or ("modelled time",):
        if not isinstance(column, Mapping) and column not in known:
            raise ArgumentError(f"A sweep has no column {shown(column)}. It has: {', '.join(known)}.")
        chosen |= column if isinstance(column, Mapping) else {column: partial(_cell, column=column)}
    return SweepTable({str(label): version for label, version in versions.items()}, chosen, published)


@dataclass(frozen=True, repr=False)
class SweepTable:
    versions: Mapping[str, Version]
    columns: Mapping[str, Column]
    published: Published | None = None

    @cached_property
    def timings(self) -> Mapping[str, Timing]:
        """The times of the versions that run on real hardware. The simulator's speed says nothing about a GPU's."""
        return {
            label: version.benchmark()
            for label, version in self.versions.items()
            if find_backend(version.device).name != "simulator"
        }

    def rows(self) -> list[tuple[str, ...]]:
        """Return a header, and a row for each version."""
        columns = [column for column in self.columns if column != MEASURED]
        rows = [("", *columns)]
        rows += [(label, *(str(self.columns[c](v)) for c in columns)) for label, v in self.versions.items()]
        if self.published:
            seconds = self.published.seconds
            times = [format_seconds(seconds[label]) if label in seconds else "none" for label in self.versions]
            return [(*row, time) for row, time in zip(rows, ["published time", *times], strict=True)]
        if MEASURED not in self.columns and not ("modelled time" in columns and self.timings):
            return rows
        measured = [_measured(self.timings.get(label)) for label in self.versions]
        header = "measured median (middle half)", "of a copy's speed"
        return [(*row, *more) for row, more in zip(rows, [header, *measured], strict=True)]

    def plot(self) -> View:
        """Plot each version's bandwidth against a plain copy's. It is modelled unless all versions can be measured."""
        return explore(self.timings if len(self.timings) == len(self.versions) else self.versions)

    def __repr__(self) -> str:
        if not self.published:
            return table(self.rows())
        card, source, _ = self.published
        return f"{table(self.rows())}\n\nThe published times were measured on {card}. Source: {source}"


def _cell(version: Version, column: str) -> str:
    if column in COLUMNS:
        return COLUMNS[column](version)
    return version.report().figures().get(column, "none").removesuffix(" (not measured)")


def _measured(timing: Timing | None) -> tuple[str, str]:
    if timing is None:
        return "not on this machine", ""
    low, high = map(format_seconds, timing.quartiles)
    return f"{format_seconds(timing.seconds)} ({low} to {high})", f"{timing.copy_seconds / timing.seconds:.0%}"
