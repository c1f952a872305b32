"""`report()` of a hand-written kernel: its costs, line by line."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xlaviz.check.costs.traffic import AccessCost, Request
from xlaviz.check.costs.warps import SAMPLED_ROWS, Warps
from xlaviz.check.precision import Promotion, promotions
from xlaviz.check.report import Report, count_costs
from xlaviz.ir import body as ir
from xlaviz.ir.accesses import Access, Place, trace
from xlaviz.ir.body import Body, SourceLine
from xlaviz.ir.hardware import IDLE, SECTOR, sectors, sorted_unique
from xlaviz.ir.taint import data_dependent_sites
from xlaviz.runtime.recorded_warps import RecordedRun
from xlaviz.tables import counted, table

if TYPE_CHECKING:
    from xlaviz.program.fixes import Fix
    from xlaviz.program.written import WrittenKernel

SAMPLE = 4 * SAMPLED_ROWS
DIVERGENT_LANES, NOTABLE_SHARE = 0.6, 0.1
"""A line diverges if at most this share of its lanes is active, and its idle ones are this share of the kernel's."""
SCATTERED = 2
"""An access is named if it takes this many times the least sectors. Misalignment alone rarely does."""
LONGEST_TEXT = 56

WarpsAt = Callable[[Place | Access], Warps]


class Finding(NamedTuple):
    """Something that a line wastes. The kinds are sectors, bank conflict, divergence, collisions and float64."""

    kind: str
    label: str
    words: str


class LineCost(NamedTuple):
    """The figures of one source line. Those of memory are for its worst request, and are 0 if it makes none."""

    step: int
    line: SourceLine
    accesses: tuple[AccessCost, ...]
    runs: float
    """How often a warp runs it."""
    active_lanes: float
    """The share of those warps' threads that take part."""
    diverges: bool
    """Whether several warps of a block run it half empty, so that fewer could do their work."""
    collisions: int
    """The most lanes of a warp whose atomics update one element."""
    float64: Promotion | None
    findings: tuple[Finding, ...] = ()

    @property
    def worst_sectors(self) -> int:
        return max((cost.worst.cost for cost in self.accesses if cost.buffer.is_global), default=0)

    @property
    def bank_passes(self) -> float:
        return max((c.worst.cost / c.worst.least for c in self.accesses if not c.buffer.is_global), default=0)


@dataclass(frozen=True, repr=False)
class LineReport(Report):
    """A hand-written kernel's report. `lines` are in the source's order, and only those that compute or access."""

    kernel: WrittenKernel
    lines: tuple[LineCost, ...]
    worst_sectors: int
    """The most sectors in one warp's request."""
    method: str
    """How the figures were found."""
    conflicting: Mapping[Access, list[tuple[np.ndarray, int]]] = field(compare=False)
    """The requests of each access to a shared array that has a bank conflict, for `fixes` to try other layouts on."""

    def line(self, number: int) -> LineCost | None:
        """Return the figures of the line with this number."""
        return next((cost for cost in self.lines if cost.line.number == number), None)

    @cached_property
    def fixes(self) -> tuple[Fix, ...]:
        """For each shared array with a bank conflict, a padding or a swizzle that lessens it, if one was found."""
        from xlaviz.program.fixes import conflict_fixes

        return () if self.body.specification else tuple(conflict_fixes(self))  # An emitter has knobs for that.

    @property
    def findings(self) -> list[str]:
        found = (f"{self.body.locations[c.step]}: {f.words}" for c in self.lines for f in c.findings)
        return [text[0].upper() + text[1:] for text in found]

    def _gpu_figures(self) -> dict[str, str]:
        return {"worst request": counted(self.worst_sectors, "sector")} | super()._gpu_figures()

    def rows(self) -> list[tuple[str, ...]]:
        """Return a header and a row for each line. Columns that would be empty are left out."""
        rows = [("line", "source", "warp runs", "active lanes", "sectors", "bank passes", "collisions", "float64")]
        for cost in self.lines:
            text = cost.line.text.strip()
            text = text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 1] + "…"
            counts = (f"{n:.3g}" * bool(n) for n in (cost.worst_sectors, cost.bank_passes, cost.collisions))
            shares = f"{cost.runs:,.0f}", f"{cost.active_lanes:.0%}"
            rows.append((str(cost.line.number), text, *shares, *counts, "yes" * bool(cost.float64)))  # type: ignore[arg-type]
        kept = [n for n in range(len(rows[0])) if n < 2 or any(row[n] for row in rows[1:])]
        return [tuple(row[n] for n in kept) for row in rows]

    def __repr__(self) -> str:
        launch = self.body.launch
        title = f"{self.kernel.name}, {launch.blocks:,} × {launch.threads} threads on {self.body.device.name}"
        parts = [f"{title}, {self.method}", table(self.rows()), "\n".join(self.findings), *map(repr, self.fixes)]
        return "\n\n".join(filter(None, [*parts, table(self.figures().items()), f"{self.advice}\n{self.trust}"]))


def line_report(kernel: WrittenKernel) -> LineReport:
    body, run = kernel.body, None

    @cache
    def sampled(place: Place) -> Warps:
        return Warps.sample(body, place, SAMPLED_ROWS if body.specification else SAMPLE)

    def from_formulas(where: Place | Access) -> Warps:
        return sampled(replace(where.place if isinstance(where, Access) else where, step=-1, rolled=frozenset()))

    is_scattered = bool(body.specification) and not kernel.examples  # As for any other kernel of a program.
    if (body.runtime and not is_scattered) or any(isinstance(s, ir.While) for s in ir.walk(body.statements)):
        run = RecordedRun(body, kernel.example_values())
    warps: WarpsAt = run or from_formulas
    totals = count_costs(body, SAMPLED_ROWS, warps)
    method = "counted" if totals.exact else "counted on a sample of its warps"
    if run:
        totals, method = replace(totals, exact=run.is_whole), "recorded from a run"
        method += "" if run.blocks == body.launch.blocks else f" of its first {counted(run.blocks, 'block')}"
        method += " (a sample of its warps)" * run.is_sampled
        method += "" if run.events.records.is_complete else ", which ended early"
        method += "" if kernel.has_values or not data_dependent_sites(body) else ", on zeros"
    lines = list(_line_costs(body, totals, warps))
    lanes = sum(line.runs for line in lines)
    lines = [line._replace(findings=tuple(_findings(kernel, line, lanes))) for line in lines]
    worst = max((line.worst_sectors for line in lines), default=0)
    arrays = {cost.buffer for cost in totals.shared if cost.cost > cost.least and not cost.access.atomic}
    conflicting = {c.access: list(warps(c.access).requests(c.access)) for c in totals.shared if c.buffer in arrays}
    figures = {f.name: getattr(totals, f.name) for f in fields(Report)}
    return LineReport(
        **figures, kernel=kernel, lines=tuple(lines), worst_sectors=worst, method=method, conflicting=conflicting
    )


def _line_costs(body: Body, totals: Report, warps: WarpsAt) -> Iterator[LineCost]:
    traced, promoted = trace(body), promotions(body)
    places = defaultdict[int, dict[Place, Counter[object]]](lambda: defaultdict(Counter))
    work: list[tuple[Place, object, ir.Cell | None]] = [
        (place, node.instruction.opcode if isinstance(node, ir.Apply) else type(node), getattr(node, "cell", None))
        for place, node in traced.nodes
    ]
    work += [(p, type(leaf), leaf.cells[0] if isinstance(leaf, ir.Store) else None) for p, leaf in traced.actions]
    for place, kind, cell in work:
        if cell is None or not cell.buffer.is_variable:
            places[place.step][place][kind] += 1
    for step in sorted(places, key=body.lines.__getitem__):
        busy = [(w, np.asarray(w.active.any(axis=0))) for w in map(warps, places[step])]
        active = sum(float(lanes.sum()) * w.weight for w, lanes in busy)
        present = sum(float(w.exists[lanes.any(axis=-1)].sum()) * w.weight for w, lanes in busy)
        costs = tuple(_with_widest_request(cost, warps(cost.access)) for cost in totals.accesses if cost.step == step)
        collisions = max((_collisions(c.access, warps(c.access)) for c in costs if c.access.atomic), default=0)
        if present:
            # A loop that the front end unrolled repeats everything that the line does, in the same place.
            runs = sum(warps(place).issues * math.gcd(*kinds.values()) for place, kinds in places[step].items())
            diverges = any(_half_empty_warps(*pair) > 1 for pair in busy)
            yield LineCost(
                step, body.lines[step], costs, runs, active / present, diverges, collisions, promoted.get(step)
            )


def _half_empty_warps(warps: Warps, active: np.ndarray) -> int:
    counts = active.sum(axis=-1)
    return len(np.unique(warps.warp[(counts > 0) & (2 * counts <= warps.exists.sum(axis=-1))]))


def _with_widest_request(cost: AccessCost, warps: Warps) -> AccessCost:
    """`worst` is the request with the most sectors to spare. A line is judged by the one with the most in all."""
    for addresses, width in warps.requests(cost.access) if cost.buffer.is_global else ():
        counts = sectors(addresses)
        if counts[row := int(counts.argmax())] > cost.worst.cost:
            lanes = tuple(None if address == IDLE else address for address in addresses[row].tolist())
            least = -(-int(sorted_unique(addresses[row])[1].sum()) * width // SECTOR)
            place = warps.block(row), int(warps.warp[row]), warps.loops(row)
            cost = replace(cost, worst=Request(*place, width, lanes, int(counts[row]), least))
    return cost


def _collisions(access: Access, warps: Warps) -> int:
    most = 0
    for addresses, _ in warps.requests(access):
        ordered = np.sort(addresses, axis=-1)
        while (
            most < ordered.shape[1]
            and ((ordered[:, most:] == ordered[:, : -most or None]) & (ordered[:, most:] != IDLE)).any()
        ):
            most += 1
    return most


def _findings(kernel: WrittenKernel, line: LineCost, all_runs: float) -> Iterator[Finding]:
    worst: dict[str, AccessCost] = {}
    for cost in sorted(line.accesses, key=lambda cost: cost.worst.cost / cost.worst.least):
        worst[cost.name] = cost
    for name, cost in worst.items():
        spent, least = cost.worst.cost, cost.worst.least
        if cost.buffer.is_global and cost.cost >= SCATTERED * cost.least and spent > least + 1:
            yield Finding(
                "sectors",
                counted(spent, "sector"),
                f"a warp's {name} touches up to {spent} sectors, where {least} would do. "
                "Give neighbouring threads neighbouring elements.",
            )
        elif not cost.buffer.is_global and spent > least and not (cost.access.atomic and line.collisions > 1):
            yield Finding(
                "bank conflict",
                counted(spent, "pass", "passes"),
                f"a warp's {name} takes up to {spent} passes, where {least} would do, as its lanes share banks.",
            )
    if line.collisions > 1:
        yield Finding(
            "collisions",
            f"{line.collisions} collide",
            f"up to {line.collisions} lanes of a warp update one element atomically, and so take turns. "
            "Combine their values first, or keep several copies of the element.",
        )
    is_spread = line.diverges and line.runs * (1 - line.active_lanes) >= NOTABLE_SHARE * all_runs
    if line.active_lanes <= DIVERGENT_LANES and is_spread:
        yield Finding(
            "divergence",
            f"{line.active_lanes:.0%} active",
            f"the warps that run it diverge, with {line.active_lanes:.0%} of their lanes active. "
            "The others wait, so give like work to neighbouring threads.",
        )
    if line.float64:
        yield Finding("float64", "float64", _float64_words(kernel, line.step, line.float64))


def _float64_words(kernel: WrittenKernel, step: int, cause: Promotion) -> str:
    device, text = kernel.device, cause.text
    there = "" if cause.step == step else f" in {kernel.body.locations[cause.step]}"
    literal, cast = (f"{text}f", "(float)") if kernel.is_cuda_c else (f"float32({text})", "float32(...)")
    reason = {
        "constant": f"the constant {text}{there} is a float64. Write {literal}",
        "parameter": f"the parameter {text} is a float64. "
        + ("Declare it float" if kernel.is_cuda_c else "Pass a numpy.float32"),
        "integer": f"an integer{there} is promoted to float64. Convert it with {cast} first",
        "conversion": f"a value{there} is converted to float64. Use the float32 form of that cast or function",
    }[cause.kind]
    slower = f"{device.float_lanes / device.double_lanes:.3g} times slower than float32 on {device.name}"
    return f"it computes in float64, which is {slower}, because {reason}."
