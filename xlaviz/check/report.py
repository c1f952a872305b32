"""`kernel.report()`: what a kernel costs. Sectors, passes and lanes are counted; time is modelled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from xlaviz.analysis.prices import LAUNCH_SECONDS
from xlaviz.check.costs import caches, cpu, latency, model, work
from xlaviz.check.costs.advice import advise, blame
from xlaviz.check.costs.caches import CACHED_SHARE, AccessStream
from xlaviz.check.costs.compiled import merged
from xlaviz.check.costs.model import Demand, Times
from xlaviz.check.costs.occupancy import Residency, residency
from xlaviz.check.costs.phases import phase_at
from xlaviz.check.costs.roofline import Roofline, count_flops, mma_clocks, roofline
from xlaviz.check.costs.traffic import AccessCost, access_cost
from xlaviz.check.costs.warps import ROUGH_ROWS, SAMPLED_ROWS, Warps
from xlaviz.display import Viewable
from xlaviz.indexing.index import cdiv
from xlaviz.ir.accesses import Access, Place, trace
from xlaviz.ir.body import Body, Collective, SyncThreads, WarpShuffle
from xlaviz.ir.hardware import LINE, WORD
from xlaviz.ir.memo import memoized
from xlaviz.schedule.steps import Schedule
from xlaviz.tables import format_bytes, format_seconds, table

TRUST = {
    "nvidia": "modelled, not measured: usually within 1.5 times of a real card, and rarely off by more than 2",
    "amd": "modelled by NVIDIA's rules, not measured, and never checked on an AMD card",
    "cpu": "modelled, not measured, and only a rough guide: benchmark() gives the real time",
}
"""How far a modelled time can be trusted, by the device's vendor. `docs/costs.md` has the evidence."""


class Costs:
    """The figures that a kernel's report and a program's have in common."""

    accesses: tuple[AccessCost, ...]
    bytes_moved: float
    dram_bytes: float
    least_bytes: float
    instructions: float
    fits_in_l2: bool
    modelled_seconds: float
    cold_seconds: float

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
        """The bytes moved past the least."""
        return max(0.0, self.bytes_moved - self.least_bytes)

    @property
    def instructions_per_byte(self) -> float:
        """Estimated instructions of all lanes, busy or idle, over the bytes moved."""
        return _ratio(self.instructions, self.bytes_moved, 0)

    @property
    def trust(self) -> str:
        """One sentence on how far to trust the modelled time."""
        vendor = next((cost.access.body.device.vendor for cost in self.accesses), "nvidia")
        return f"The time is {TRUST[vendor]}."

    def figures(self) -> dict[str, str]:
        """Return the main figures in words, by name."""
        excess = _ratio(self.bytes_moved, self.least_bytes, 1)
        moved = {"bytes moved": f"{format_bytes(self.bytes_moved)} ({excess:.2f} × the least)"}
        time = {"modelled time": f"{format_seconds(self.modelled_seconds)}{' in L2' * self.fits_in_l2} (not measured)"}
        if self.cold_seconds > self.modelled_seconds:
            time["if L2 starts empty"] = format_seconds(self.cold_seconds)
        return moved | (cpu.figures(self) if self.on_cpu else self._gpu_figures()) | time

    def _gpu_figures(self) -> dict[str, str]:
        return {
            "to and from DRAM": format_bytes(self.dram_bytes) + " if L2 starts empty" * self.fits_in_l2,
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
    streams: tuple[AccessStream, ...]
    bytes_moved: float
    """The bytes that travel between L2 and the SMs: the loads that miss L1, and all stores."""
    dram_bytes: float
    """The bytes that travel between DRAM and L2, if L2 starts empty."""
    least_bytes: float
    """Each needed byte of the inputs and outputs once."""
    instructions: float
    idle_lanes: float
    """The share of lanes with nothing to do, in the step that handles most elements."""
    divergence: float
    """The share of the lanes of all issued instructions that are switched off."""
    shuffles: float
    """32-bit shuffles a warp."""
    barriers: float
    """Barriers a block."""
    residency: Residency
    spill_clocks: float
    """The clocks for which spilled registers occupy L1."""
    flops: Mapping[str, float]
    """Operations by precision: "f32" and "f64" on the ordinary lanes, and any other on the tensor cores."""
    demand: Demand
    fits_in_l2: bool
    """Whether its arrays stay in L2 from one launch to the next. The modelled time is then that of a later launch."""
    modelled_seconds: float
    cold_seconds: float
    """The modelled time if L2 starts empty."""
    exact: bool

    @property
    def schedule(self) -> Schedule:
        """The steps that the kernel was expanded from."""
        assert self.body.schedule
        return self.body.schedule

    @property
    def times(self) -> Times:
        return model.times(self.demand, self.demand.blocks)

    @property
    def roofline(self) -> Roofline:
        return roofline(self.body.device, self.flops, self.dram_bytes, self.cold_seconds)

    @property
    def waves(self) -> float:
        """The launch's blocks, over those that the card holds at once."""
        return self.body.launch.blocks / (self.residency.blocks * self.body.device.cores)

    @property
    def occupancy(self) -> float:
        """The share of the card's thread slots that the launch fills, on average over its waves."""
        body, device = self.body, self.body.device
        waves = cdiv(body.launch.blocks, self.residency.blocks * device.cores)
        return min(1.0, body.launch.blocks * body.warps_per_block * device.warp / (waves * device.resident_threads))

    @cached_property
    def advice(self) -> str:
        """One sentence on what limits the kernel, and what to try."""
        return cpu.advise(self) if self.on_cpu else advise(self)

    @property
    def cause(self) -> str:
        """One sentence on where its wasted bytes go, whether or not they limit it."""
        return self.advice if self.on_cpu else blame(self)

    def _gpu_figures(self) -> dict[str, str]:
        point, figures = self.roofline, super()._gpu_figures()
        if point.operations_per_byte >= 1:
            figures["operations"] = f"{point.operations:.3g} in {point.precision}"
            figures["operations per DRAM byte"] = f"{point.operations_per_byte:,.1f} (ridge at {point.ridge:,.1f})"
            figures["share of the peak rate"] = f"{point.share_of_peak:.0%} of {point.peak_rate / 1e12:,.1f} TFLOP/s"
        return figures | {
            "idle lanes": f"{self.idle_lanes:.0%}",
            "divergence": f"{self.divergence:.0%}",
            "shuffles a warp": f"{self.shuffles:.3g}",
            "barriers a block": f"{self.barriers:.3g}",
            "occupancy": f"{self.occupancy:.0%}",
            "blocks an SM": f"{self.residency.blocks}, limited by {self.residency.limit}",
            "registers a thread": f"about {self.residency.registers}{', and spills' * bool(self.spill_clocks)}",
            "waves": f"{self.waves:,.2f}",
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
        return "\n\n".join(
            [f"{title}, {how}", table(self.rows()), table(self.figures().items()), f"{self.advice}\n{self.trust}"]
        )


@memoized
def report(body: Body) -> Report:
    return count_costs(body, SAMPLED_ROWS)


def estimate(body: Body) -> Report:
    """Return a report from a smaller sample, which is quick enough to choose among schedules while compiling."""
    return count_costs(body, ROUGH_ROWS)


def count_costs(body: Body, sample: int, recorded: Callable[[Place | Access], Warps] | None = None) -> Report:
    """Count on `sample` warps of each step or, with `recorded`, on those of a real run."""
    traced, device, blocks = trace(body), body.device, body.launch.blocks

    @cache
    def sampled(place: Place) -> Warps:
        return Warps.sample(body, place, sample)

    @cache
    def warps(place: Place) -> Warps:
        return recorded(place) if recorded else sampled(replace(place, step=-1, rolled=frozenset()))

    private = ("local",) if device.traits.has_shared_memory else ("local", "shared")
    memory = [access for access in traced.accesses if access.cell.buffer.space not in private]
    counted_by_pattern: dict[object, AccessCost | None] = {}

    def as_written(access: Access) -> AccessCost | None:
        """Arrays that are accessed alike, as the operands of an elementwise op are, are counted once."""
        if recorded:
            return access_cost(access, recorded(access))
        cell = access.cell
        key = (access.place, cell.offset, cell.dtype, cell.buffer.space, access.is_write, access.atomic)
        if key not in counted_by_pattern:
            counted_by_pattern[key] = access_cost(access, warps(access.place))
        cost = counted_by_pattern[key]
        return cost and replace(cost, access=access)

    def cost_of(access: Access) -> AccessCost | None:
        cost, wide = as_written(access), merged(access)
        if cost and wide is not access and (compiled := access_cost(wide, sampled(wide.place))):
            return replace(cost, l1_clocks=compiled.l1_clocks, least_l1_clocks=compiled.least_l1_clocks)
        return cost

    costs = tuple(filter(None, map(cost_of, memory)))
    resident = residency(body, latency.words_in_flight(body))
    streams = caches.streams(body, costs, resident.blocks, sample)
    issued, busy, excess = dict.fromkeys(work.UNITS, 0.0), 0.0, 0.0
    clocks = [(cost.access.place, cost.l1_clocks) for cost in costs]
    for place, count, unit in work.instructions(traced, lambda place: warps(place).issues):
        here = warps(place)
        issued[unit] += count * here.issues
        clocks.append((place, count * here.issues * device.warp / model.ISSUE_LANES))
        busy += count * here.issues * here.busy_lanes
        excess += count * here.excess_issues
    products = (
        (p, node.operation) for p, node in traced.nodes if isinstance(node, Collective) and node.operation.flops
    )
    multiplying = [(place, warps(place).issues * mma_clocks(device, operation)) for place, operation in products]
    in_arrays = (a for a in traced.accesses if a.cell.buffer.space == "local" and not a.cell.buffer.is_variable)
    spills = resident.spilled and resident.spilled * sum(warps(a.place).issues * _words(a) for a in in_arrays)
    shuffles = sum(warps(p).issues * work.shuffled_words(a) for p, a in traced.actions if isinstance(a, WarpShuffle))
    fetches = ((p, node) for p, node in traced.nodes if isinstance(node, Collective) and node.operation.source)
    shuffles += sum(warps(place).issues * cdiv(node.dtype.bytes, WORD) for place, node in fetches)
    barriers = sum(warps(place).issues for place, action in traced.actions if isinstance(action, SyncThreads))

    on_chip_share = _on_chip_share(body, costs, clocks + multiplying)

    def demand(is_cold: bool) -> Demand:
        miss = (device.dram_latency - device.l2_latency) * is_cold
        latencies = {s.buffer: device.l2_latency + miss * s.dram / s.moved for s in streams if not s.is_write}
        chain = latency.waiting_clocks(body, latencies, lambda place: warps(place).reached)
        return Demand(
            device,
            blocks,
            body.warps_per_block,
            resident.blocks,
            on_chip_share=on_chip_share,
            barriers=barriers,
            dram_bytes=sum(stream.dram for stream in streams) * is_cold,
            loaded_bytes=sum(stream.moved for stream in streams if not stream.is_write),
            stored_bytes=sum(stream.moved for stream in streams if stream.is_write),
            partly_stored_bytes=sum(cost.partial_sectors * cost.unit for cost in costs),
            l1_clocks=sum(cost.l1_clocks for cost in costs) + shuffles + spills,
            instructions=issued,
            waiting_clocks=chain + excess * model.WARP_ISSUE_CLOCKS,
            atomic_updates=max(map(_updates_of_a_line, streams), default=0),
            tensor_clocks=sum(count for _, count in multiplying),
            copying_clocks=latency.copying_clocks(body, latencies, lambda place: warps(place).issues),
        )

    cold, fits = demand(is_cold=True), device.traits.has_warps and caches.fits_in_l2(body, streams)
    usual, all_warps = demand(is_cold=False) if fits else cold, blocks * body.warps_per_block
    return Report(
        body,
        costs,
        tuple(streams),
        bytes_moved=cold.loaded_bytes + cold.stored_bytes,
        dram_bytes=cold.dram_bytes,
        least_bytes=sum(stream.least for stream in streams),
        instructions=sum(issued.values()) * device.warp,
        idle_lanes=_idle_lanes(warps(cost.access.place) for cost in costs if cost.buffer.is_global),
        divergence=max(0.0, 1 - _ratio(busy, sum(issued.values()), 1)),
        shuffles=shuffles / all_warps,
        barriers=barriers / all_warps,
        residency=resident,
        spill_clocks=spills,
        flops=count_flops(traced, warps),
        demand=usual,
        fits_in_l2=fits,
        modelled_seconds=LAUNCH_SECONDS + model.seconds(usual),
        cold_seconds=LAUNCH_SECONDS + model.seconds(cold),
        exact=all(warps(access.place).weight == 1 for access in memory),
    )


def _words(access: Access) -> float:
    return access.cell.dtype.bytes * (1 if access.place.lane is None else access.place.lane.extent) / WORD


def _updates_of_a_line(stream: AccessStream) -> float:
    """Atomic updates are taken to spread evenly over an array, unless data show otherwise."""
    evenly = sum(cost.atomic_updates for cost in stream.costs) / cdiv(int(stream.needed), LINE)
    return max(evenly, sum(cost.hottest_line for cost in stream.costs))


def _on_chip_share(body: Body, costs: Sequence[AccessCost], clocks: Sequence[tuple[Place, float]]) -> float:
    """Return the share of the clocks that lie between two waits with no global access or copy under way."""
    with_memory = {phase_at(body, cost.access.place).waits for cost in costs if cost.buffer.is_global}
    phases = ((phase_at(body, place), count) for place, count in clocks)
    on_chip = sum(count for phase, count in phases if phase.waits not in with_memory and not phase.is_copying)
    return _ratio(on_chip, sum(count for _, count in clocks), 0)


def _idle_lanes(places: Iterable[Warps]) -> float:
    """Return the idle share of the step that handles most elements."""

    def elements(warps: Warps) -> float:
        lanes = 1 if warps.place.lane is None else warps.place.lane.extent
        return float(warps.active.mean()) * warps.exists.size * warps.weight * lanes

    main = max(places, key=elements, default=None)
    return 0.0 if main is None else 1 - float(main.active.mean())


def _ratio(top: float, bottom: float, default: float) -> float:
    return top / bottom if bottom else default
