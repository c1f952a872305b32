"""`kernel.report()`: what a kernel costs. Sectors, passes and lanes are counted; time is modelled."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from xlaviz.check.costs import cpu, model, work
from xlaviz.check.costs.advice import advise, blame
from xlaviz.check.costs.model import Times
from xlaviz.check.costs.traffic import AccessCost, access_cost, block_bytes
from xlaviz.check.costs.warps import Warps
from xlaviz.display import Viewable
from xlaviz.ir.accesses import Place, trace
from xlaviz.ir.body import Body, Buffer, SyncThreads, WarpShuffle
from xlaviz.ir.memo import memoized
from xlaviz.schedule.steps import Schedule
from xlaviz.tables import counted, format_bytes, format_seconds, table

NEARLY_ALL = 0.85
CACHED_SHARE = 1 / 16
"""An input under this share of the kernel's bytes, such as a bias, is taken to stay in cache."""


class Costs:
    """The figures that a kernel's report and a program's have in common."""

    accesses: tuple[AccessCost, ...]
    bytes_moved: float
    least_bytes: float
    instructions: float
    modelled_seconds: float

    @property
    def global_(self) -> tuple[AccessCost, ...]:
        return tuple(cost for cost in self.accesses if cost.buffer.is_global)

    @property
    def shared(self) -> tuple[AccessCost, ...]:
        return tuple(cost for cost in self.accesses if not cost.buffer.is_global)

    @property
    def on_cpu(self) -> bool:
        return any(cost.access.body.device.traits.kind == "cpu" for cost in self.global_)

    @property
    def sectors(self) -> float:
        return sum(cost.cost for cost in self.global_)

    @property
    def sectors_per_request(self) -> float:
        return _ratio(self.sectors, sum(cost.requests for cost in self.global_), 0)

    @property
    def sector_efficiency(self) -> float:
        """The share of the fetched sectors' bytes that some lane asked for."""
        return _ratio(sum(cost.useful_bytes for cost in self.global_), sum(c.cost * c.unit for c in self.global_), 1)

    @property
    def bank_passes(self) -> float:
        """The worst shared request's passes, over the least that its width allows. 1 is free of conflicts."""
        return max((cost.worst.cost / cost.worst.least for cost in self.shared), default=1.0)

    @property
    def wide_share(self) -> float:
        """The share of the bytes of large arrays that move in 16-byte accesses."""
        large = [cost for cost in self.global_ if cost.buffer.shape.bytes >= CACHED_SHARE * self.least_bytes]
        return _ratio(sum(cost.wide_bytes for cost in large), sum(cost.useful_bytes for cost in large), 0)

    @property
    def wasted_bytes(self) -> float:
        """Bytes in the sectors requested that nobody asked for, or bytes moved past the least, whichever is more."""
        unasked = sum((cost.cost - cost.least) * cost.unit for cost in self.global_)
        return max(unasked, self.bytes_moved - self.least_bytes)

    @property
    def instructions_per_byte(self) -> float:
        """Estimated instructions of all lanes, busy or idle, over the bytes moved."""
        return _ratio(self.instructions, self.bytes_moved, 0)

    def figures(self) -> dict[str, str]:
        """Return the main figures in words, by name."""
        excess = _ratio(self.bytes_moved, self.least_bytes, 1)
        moved = {"bytes moved": f"{format_bytes(self.bytes_moved)} ({excess:.2f} × the least)"}
        time = {"modelled time": f"{format_seconds(self.modelled_seconds)} (not measured)"}
        return moved | (cpu.figures(self) if self.on_cpu else self._gpu_figures()) | time

    def _gpu_figures(self) -> dict[str, str]:
        return {
            "sector efficiency": f"{self.sector_efficiency:.0%}",
            "sectors per request": f"{self.sectors_per_request:.1f}",
            "in 16-byte accesses": f"{self.wide_share:.0%}",
            "bank passes": f"{self.bank_passes:.3g}" if self.shared else "no shared memory",
            "instructions per byte": f"about {self.instructions_per_byte:.1f}",
        }


@dataclass(frozen=True, repr=False)
class Report(Costs, Viewable):
    """Totals are over the launch. Unless `exact`, they are scaled up from an even sample of its warps."""

    body: Body
    accesses: tuple[AccessCost, ...]
    bytes_moved: float
    """Bytes of the sectors that blocks touch, each once a block."""
    least_bytes: float
    """Each needed byte of the inputs and outputs once."""
    instructions: float
    idle_lanes: float
    """The share of lanes with nothing to do, in the step that handles most elements."""
    shuffles: float
    """32-bit shuffles a warp."""
    barriers: float
    """Barriers a block."""
    times: Times
    modelled_seconds: float
    exact: bool

    @property
    def schedule(self) -> Schedule:
        """The steps that the kernel was expanded from."""
        assert self.body.schedule
        return self.body.schedule

    @property
    def occupancy(self) -> float:
        """The share of the card's thread slots that the launch fills."""
        device = self.body.device
        threads = model.resident_blocks(self.body) * self.body.warps_per_block * device.warp
        return min(1.0, threads / device.resident_threads)

    @cached_property
    def advice(self) -> str:
        """One sentence on what limits the kernel, and what to try."""
        return cpu.advise(self) if self.on_cpu else advise(self)

    @property
    def cause(self) -> str:
        """One sentence on where its wasted bytes go, whether or not they limit it."""
        return self.advice if self.on_cpu else blame(self)

    def _gpu_figures(self) -> dict[str, str]:
        return super()._gpu_figures() | {
            "idle lanes": f"{self.idle_lanes:.0%}",
            "shuffles a warp": f"{self.shuffles:.3g}",
            "barriers a block": f"{self.barriers:.3g}",
            "occupancy": f"{self.occupancy:.0%}",
        }

    def rows(self) -> list[tuple[str, ...]]:
        """Return a header and a row for each access."""
        if self.on_cpu:
            return cpu.rows(self)
        rows: list[tuple[str, ...]] = [
            ("step", "access", "bytes a lane", "requests", "per request", "efficiency", "worst warp")
        ]
        for cost in self.accesses:
            unit = "sectors" if cost.buffer.is_global else "passes"
            counts = f"{cost.requests:,.0f}", f"{cost.per_request:.1f} {unit}", f"{cost.efficiency:.0%}"
            worst = f"{cost.worst.cost} at {cost.worst}" if cost.worst.cost > cost.worst.least else ""
            rows.append((str(cost.step), cost.name, str(cost.width), *counts, worst))
        return rows

    def __repr__(self) -> str:
        launch, how = self.body.launch, "counted" if self.exact else "counted on a sample"
        title = f"{self.body.name}, {launch.blocks:,} × {launch.threads} threads on {self.body.device.name}"
        return "\n\n".join([f"{title}, {how}", table(self.rows()), table(self.figures().items()), self.advice])


@dataclass(frozen=True, repr=False)
class ProgramReport(Costs, Viewable):
    """The kernels of a program, by name. Library calls have no schedule and are left out; loop bodies count once."""

    kernels: Mapping[str, Report]
    least_bytes: float
    """Each byte of the arguments and results once, or what the kernels need if that is less."""
    library_calls: int = 0
    copied_bytes: int = 0
    """The size of the arrays that are copied between kernels. No other figure includes them."""

    def __post_init__(self) -> None:
        reports = self.kernels.values()
        object.__setattr__(self, "accesses", tuple(cost for report in reports for cost in report.accesses))
        for name in ("bytes_moved", "instructions", "modelled_seconds"):
            object.__setattr__(self, name, sum(getattr(report, name) for report in reports))

    @property
    def advice(self) -> str:
        """The advice for the kernel with the longest modelled time."""
        name = max(self.kernels, key=lambda name: self.kernels[name].modelled_seconds, default=None)
        return "It launches no kernel of ours." if name is None else f"{name}: {self.kernels[name].advice}"

    def figures(self) -> dict[str, str]:
        calls = f", and {counted(self.library_calls, 'library call')}, not counted" if self.library_calls else ""
        copied = {"bytes copied besides": format_bytes(self.copied_bytes)} if self.copied_bytes else {}
        return {"kernels": f"{len(self.kernels)}{calls}", **copied, **super().figures()}

    def rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [
            ("kernel", "emitter", "bytes moved", "sector efficiency", "bank passes", "modelled time")
        ]
        for name, report in self.kernels.items():
            quality = f"{report.sector_efficiency:.0%}", f"{report.bank_passes:.3g}"
            moved, time = format_bytes(report.bytes_moved), format_seconds(report.modelled_seconds)
            rows.append((name, report.body.name, moved, *quality, time))
        return [row[:3] + row[-1:] for row in rows] if self.on_cpu else rows

    def __repr__(self) -> str:
        return "\n\n".join([table(self.rows()), table(self.figures().items()), self.advice])


@memoized
def report(body: Body) -> Report:
    traced, blocks = trace(body), body.launch.blocks

    @cache
    def sampled(place: Place) -> Warps:
        return Warps.sample(body, place)

    def warps(place: Place) -> Warps:
        return sampled(replace(place, step=-1))

    private = ("local",) if body.device.traits.has_shared_memory else ("local", "shared")
    memory = [access for access in traced.accesses if access.cell.buffer.space not in private]
    costs = tuple(cost for access in memory if (cost := access_cost(access, warps(access.place))))
    moved, least = _bytes(costs)
    issued = work.instructions(traced, lambda place: warps(place).issues)
    shuffles = sum(warps(p).issues * work.shuffled_words(a) for p, a in traced.actions if isinstance(a, WarpShuffle))
    barriers = sum(warps(place).issues for place, action in traced.actions if isinstance(action, SyncThreads))
    times, all_warps = model.times(body, costs, moved, issued, shuffles), blocks * body.warps_per_block
    places = [cost.access.place for cost in costs if cost.buffer.is_global]
    return Report(
        body,
        costs,
        bytes_moved=moved,
        least_bytes=least,
        instructions=issued * body.device.warp,
        idle_lanes=_idle_lanes(map(warps, places)),
        shuffles=shuffles / all_warps,
        barriers=barriers / all_warps,
        times=times,
        modelled_seconds=times.total,
        exact=all(warps(access.place).weight == 1 for access in memory),
    )


def _bytes(costs: Sequence[AccessCost]) -> tuple[float, float]:
    """Return the bytes moved, and the least that would do."""
    streams: dict[tuple[Buffer, int, bool], list[AccessCost]] = {}
    for cost in costs:
        if cost.buffer.is_global:
            streams.setdefault((cost.buffer, cost.access.cell.field, cost.access.is_write), []).append(cost)
    touched = {key: block_bytes(stream) for key, stream in streams.items()}
    needed = {key: _needed(stream, touched[key]) for key, stream in streams.items() if key[0].space != "scratch"}
    least, moved = sum(needed.values()), 0.0
    for key, count in touched.items():
        stays_cached = key[0].space == "input" and key[0].shape.bytes < CACHED_SHARE * least
        moved += max(needed.get(key, 0), min(count, key[0].shape.bytes) if stays_cached else count)
    return moved, least


def _needed(stream: Sequence[AccessCost], touched: float) -> float:
    """Return the bytes of an array that are used. A sample that finds nearly all of them is taken to mean all."""
    found, size = min(touched, sum(cost.useful_bytes for cost in stream)), stream[0].buffer.shape.bytes
    return size if found >= size * (1 if all(cost.exact for cost in stream) else NEARLY_ALL) else found


def _idle_lanes(places: Iterable[Warps]) -> float:
    """Return the idle share of the step that handles most elements."""

    def elements(warps: Warps) -> float:
        lanes = 1 if warps.place.lane is None else warps.place.lane.extent
        return float(warps.active.mean()) * warps.exists.size * warps.weight * lanes

    main = max(places, key=elements, default=None)
    return 0.0 if main is None else 1 - float(main.active.mean())


def _ratio(top: float, bottom: float, default: float) -> float:
    return top / bottom if bottom else default
