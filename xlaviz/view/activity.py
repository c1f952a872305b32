"""What a kernel's threads do, cut into phases that can be drawn. It reads only steps and accesses, never an emitter."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from xlaviz.indexing.expr import Expr, variables
from xlaviz.ir.accesses import Access, Place, Trace, trace
from xlaviz.ir.body import Buffer, SyncThreads, WarpShuffle
from xlaviz.ir.guards import as_written
from xlaviz.schedule.expand import expand
from xlaviz.schedule.steps import Accumulate, Loop, Schedule, Step
from xlaviz.view import words
from xlaviz.view.arrays import Array
from xlaviz.view.panels import Column, Panel, rows_of
from xlaviz.view.relation import Data, Relation

SAMPLE = 1 << 14
MOST_TOUCHES = 400
"""A kernel with more accesses than this shows only the first, and its stores."""


class Touch(NamedTuple):
    """An access to the first field of a buffer. A register's index starts with the thread."""

    access: Access
    relation: Relation

    @property
    def buffer(self) -> Buffer:
        return self.access.cell.buffer

    @property
    def kind(self) -> str:
        if self.buffer.space == "local":
            return "registers"
        if self.buffer.space == "shared":
            return "shared write" if self.access.is_write else "shared read"
        return "store" if self.access.is_write else "load"


class Phase(NamedTuple):
    """A part of a step: a Move from an input to shared memory is a "load" and then a "shared write"."""

    step: int
    kind: str
    words: str
    touches: tuple[int, ...] = ()
    lanes: Relation | None = None
    """For a shuffle, the lane that each thread fetches from."""
    detail: str = ""
    tree: int | None = None
    """Shuffles of one register that follow each other are one tree, known by its first step."""
    combines: bool = False
    buffer: str | None = None


@dataclass(frozen=True)
class Activity:
    schedule: Schedule
    has_values: bool = False
    sources: tuple[str, ...] = ()
    """The names of what the program passes for the inputs."""

    @cached_property
    def trace(self) -> Trace:
        return trace(expand(self.schedule))

    @cached_property
    def accesses(self) -> list[Access]:
        return [access for access in self.trace.accesses if access.cell.field == 0]

    @cached_property
    def touches(self) -> tuple[Touch, ...]:
        shown = (a for n, a in enumerate(self.accesses) if n < MOST_TOUCHES or (a.is_write and n < 2 * MOST_TOUCHES))
        thread = self.schedule.launch.variables[0]
        return tuple(
            Touch(a, self.relation(a.place, (thread,) * (a.cell.buffer.space == "local") + a.cell.index)) for a in shown
        )

    def relation(self, place: Place, results: Iterable[Expr]) -> Relation:
        """Return a relation over th_x, bl_x, bl_y, bl_z, the loops of a place, and then run-time variables."""
        results, (thread, _, _, *blocks) = tuple(results), self.schedule.launch.variables
        formulas = (*results, *(guard.expr for guards in (place.guards, *place.unless) for guard in guards))
        named = frozenset().union(*map(variables, formulas))
        late = [variable for variable in self.trace.body.runtime if variable in named]
        guards = as_written(self.trace.body, place.guards, (*place.loops, *late))
        return Relation((thread, *blocks, *place.loops, *late), results, guards, place.unless, len(late))

    def in_block(self, block: int) -> dict[str, int]:
        """Return the block variables of a block's number."""
        x, y, _ = self.schedule.launch.grid
        return {"bl_x": block % x, "bl_y": block // x % y, "bl_z": block // (x * y)}

    @cached_property
    def panels(self) -> tuple[Panel, ...]:
        groups: dict[tuple[Buffer, bool], list[int]] = {}
        for n, touch in enumerate(self.touches):
            if touch.access.is_write or touch.buffer.space != "local":
                groups.setdefault((touch.buffer, touch.access.is_write), []).append(n)
        return tuple(self._panel(*key, group) for key, group in groups.items())

    @cached_property
    def rows(self) -> list[list[Column]]:
        return rows_of(self.panels)

    def _panel(self, buffer: Buffer, is_write: bool, touches: list[int]) -> Panel:
        first = self.touches[touches[0]].access.place.step
        barriers = sum(phase.kind == "barrier" and phase.step < first for phase in self.phases)
        source = self.sources[buffer.number] if self.sources and buffer.space == "input" else buffer.name
        facts = barriers, self._is_drawn(buffer), source * (source != buffer.name)
        return Panel(buffer, is_write, self._array(touches), tuple(touches), *facts)

    def _is_drawn(self, buffer: Buffer) -> bool:
        """A tree shows a register that is shuffled. A single one with no values would only repeat the threads."""
        if buffer.space != "local":
            return True
        return (self.has_values or buffer.shape.size > 1) and all(phase.buffer != buffer.name for phase in self.phases)

    def _array(self, touches: list[int]) -> Array:
        buffer = self.touches[touches[0]].buffer
        if buffer.space == "local":
            ranges = [range(n) for n in (self.schedule.launch.threads, *buffer.shape.dims)]
            names = ["thread", *(f"axis {d}" for d in range(buffer.shape.rank))]
            array, used = Array.box(buffer.name, ranges, names), None
        else:
            samples = (self.touches[n].relation.sample(self.in_block(0), SAMPLE // 4).index for n in touches[:4])
            array, used = Array.of(buffer.name, buffer.shape), [np.concatenate(x) for x in zip(*samples, strict=True)]
        return (array.for_values() if self.has_values else array).around(used)

    @cached_property
    def phases(self) -> tuple[Phase, ...]:
        by_step = groupby(range(len(self.touches)), lambda n: self.touches[n].access.place.step)
        found = [phase for step, group in by_step for phase in self._transfers(step, list(group))]
        tree, last = 0, None
        for place, action in self.trace.actions:
            if isinstance(action, SyncThreads):
                found.append(Phase(action.step, "barrier", words.BARRIER))
            elif isinstance(action, WarpShuffle):
                buffer = action.cells[0].buffer
                tree, last = tree if last == (action.step - 1, buffer) else action.step, (action.step, buffer)
                found.append(self._shuffle(place, action)._replace(tree=tree))
        return tuple(sorted(found, key=lambda phase: phase.step))

    def phase(self, step: int | None, kind: str | None) -> Phase | None:
        """Return the phase that a selection names, or the nearest thing to it."""
        found = [p for p in self.phases if p.kind == kind] if kind else [p for p in self.phases if p.step == step]
        return next((phase for phase in found if phase.step == step), found[0] if found else None)

    @staticmethod
    def writes_once(touch: Touch) -> bool:
        """Whether it is a fault for two points to reach one element."""
        return touch.buffer.space == "output" and touch.access.is_write and not touch.access.atomic

    def _transfers(self, step: int, numbers: list[int]) -> Iterator[Phase]:
        """What goes to registers belongs to the phase that brought it, and what comes from them to the one it feeds."""
        groups = {kind: [n for n in numbers if self.touches[n].kind == kind] for kind in words.KINDS}
        registers = [n for n in groups.pop("registers") if self.touches[n].access.is_write]
        groups = {kind: group for kind, group in groups.items() if group} or {"registers": registers}
        combines = isinstance(self.schedule.actions[step].step, Accumulate)
        for kind, group in groups.items():
            kept = registers if kind == list(groups)[-1] != "registers" else []
            names = (self.touches[n].buffer.name for n in group)
            register = self.touches[kept[0]].buffer.name if kept else None
            is_atomic = any(self.touches[n].access.atomic for n in group)
            said = words.transfer(self.schedule.device, kind, names, register, combines, is_atomic)
            yield Phase(step, kind, said, tuple(group + kept), detail="atomic" * is_atomic)

    def _shuffle(self, place: Place, action: WarpShuffle) -> Phase:
        lanes, name = self.relation(place, [action.lane]), action.cells[0].buffer.name
        points = replace(lanes, guards=()).sample(self.in_block(0), SAMPLE)
        own, other = points.values["th_x"] % self.schedule.device.warp, points.index[0]
        patterns = (("{:+}", "lane (its own {:+})", other - own), ("xor {}", "lane (its own xor {})", other ^ own))
        found = (
            (short.format(k), long.format(k))
            for short, long, differences in (*patterns, ("lane {}", "lane {}", other))
            if len(np.unique(differences)) == 1
            for k in [int(differences[0])]
        )
        detail, whom = next(found, ("", "another lane"))
        said = words.shuffle(name, whom, bool(action.reducer))
        return Phase(action.step, "shuffle", said, (), lanes, detail, combines=bool(action.reducer), buffer=name)

    @cached_property
    def _scopes(self) -> list[dict[str, int]]:
        """For each step, the variables of the `Loop`s around it, each with the number of its loop's first step."""
        found: list[dict[str, int]] = []

        def walk(steps: Iterable[Step], around: dict[str, int]) -> None:
            for step in steps:
                if isinstance(step, Loop):
                    walk(step.steps, around | {variable.name: len(found) for variable in step.variables})
                else:
                    found.append(around)

        walk(self.schedule.steps, {})
        return found

    def data(self) -> Data:
        launch, device = self.schedule.launch, self.schedule.device
        return {
            "threads": launch.threads,
            "grid": launch.grid,
            "blocks": launch.blocks,
            "warp": device.warp,
            "isCpu": not device.traits.has_warps,
            "omitted": len(self.accesses) - len(self.touches),
            "touches": [self._touch_data(touch) for touch in self.touches],
            "panels": [panel.data() for panel in self.panels],
            "rows": [[column._asdict() for column in row] for row in self.rows],
            "phases": [phase._asdict() | {"lanes": phase.lanes and phase.lanes.data()} for phase in self.phases],
        }

    def _touch_data(self, touch: Touch) -> Data:
        access, buffer = touch.access, touch.buffer
        data = {
            "relation": touch.relation.data(),
            "buffer": buffer.name,
            "space": buffer.space,
            "kind": touch.kind,
            "step": access.place.step,
            "scopes": self._scopes[access.place.step],
            "isWrite": access.is_write,
            "once": self.writes_once(touch),
            "lane": access.place.lane and access.place.lane.name,
            "bytes": access.cell.dtype.bytes,
        }
        if buffer.space != "local" and access.place.lane and access.whole is not None:
            place = replace(access.place, guards=access.whole, unless=())
            whole = self.relation(place, (run.offset for run in access.runs))
            whole = replace(whole, variables=touch.relation.variables, late=touch.relation.late)
            runs = [{"lanes": [k for named in run.lanes for k in named], "width": run.width} for run in access.runs]
            data["vector"] = {"relation": whole.program(), "runs": runs}
        return data
