"""Several versions of a kernel or a program, with a few of their figures in one table."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from xlaviz.errors import ArgumentError, shown
from xlaviz.ir.body import bytes_in
from xlaviz.program import Kernel, Program
from xlaviz.runtime.devices import find_backend
from xlaviz.runtime.timing import Timing
from xlaviz.tables import format_bytes, format_seconds, table
from xlaviz.view.handle import View, explore

Version = Kernel | Program
MEASURED = "measured time"


def _per_kernel(fact: Callable[[Kernel], object]) -> Callable[[Version], str]:
    def column(version: Version) -> str:
        kernels = version.kernels if isinstance(version, Program) else (version,)
        return " + ".join(str(fact(kernel)) for kernel in kernels) or "none"

    return column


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
    "groups": _per_kernel(lambda kernel: kernel.launch.grid[2]),
    "sectors a load": lambda version: _sectors(version, is_write=False),
    "sectors a store": lambda version: _sectors(version, is_write=True),
    "sectors": lambda version: f"{version.report().sectors:,.0f}",
    "requests": lambda version: f"{sum(cost.requests for cost in version.report().global_):,.0f}",
    "bytes read": _bytes_read,
    "proof": lambda version: version.verify().status,
}
"""What a sweep can show besides the figures of a report."""


def sweep(versions: Mapping[object, Version], *columns: str) -> SweepTable:
    """Tabulate labelled kernels or programs. A column is one of `COLUMNS`, or any figure that a report prints.

    "measured time" is available for versions that run on this machine's GPU or CPU. If there are any, it is also
    shown beside "modelled time".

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
    known = [*COLUMNS, MEASURED, *figures]
    for column in columns:
        if column not in known:
            raise ArgumentError(f"A sweep has no column {shown(column)}. It has: {', '.join(known)}.")
    return SweepTable({str(label): version for label, version in versions.items()}, columns or ("modelled time",))


@dataclass(frozen=True, repr=False)
class SweepTable:
    versions: Mapping[str, Version]
    columns: tuple[str, ...]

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
        rows += [(label, *(_cell(v, column) for column in columns)) for label, v in self.versions.items()]
        if MEASURED not in self.columns and not ("modelled time" in columns and self.timings):
            return rows
        measured = [_measured(self.timings.get(label)) for label in self.versions]
        header = "measured median (middle half)", "of a copy's speed"
        return [(*row, *more) for row, more in zip(rows, [header, *measured], strict=True)]

    def plot(self) -> View:
        """Plot each version's bandwidth against a plain copy's. It is modelled unless all versions can be measured."""
        return explore(self.timings if len(self.timings) == len(self.versions) else self.versions)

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
