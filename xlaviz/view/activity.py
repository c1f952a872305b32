"""What a kernel's threads do, divided into phases that can be drawn. It is read from the kernel IR alone."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from xlaviz.ir import body as ir
from xlaviz.ir.accesses import Access, Place, Trace, placed, trace
from xlaviz.ir.body import Body, Buffer
from xlaviz.view import words
from xlaviz.view.arrays import ArrayLayout, row_pitch
from xlaviz.view.expressions import assignment, reducer_name
from xlaviz.view.panels import Column, Panel, rows_of
from xlaviz.view.relation import FIRST_BLOCK, Data, Relation
from xlaviz.view.shuffles import WarpTrees, warp_trees

SAMPLE = 1 << 14
MOST_STAGES = 6
MOST_ACCESSES = 400
"""If a kernel has more accesses than this, only the first ones and the stores are drawn."""


class DrawnAccess(NamedTuple):
    """An access to the first field of a buffer. For a local buffer, the thread's number precedes the index."""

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


class StepPhase(NamedTuple):
    """A part of a step. A copy from an input to shared memory is a "load" and then a "shared write"."""

    step: int
    kind: str
    words: str
    accesses: tuple[int, ...] = ()
    """Positions in `Activity.drawn`."""
    lanes: Relation | None = None
    """For a shuffle, the lane that each thread fetches from."""
    detail: str = ""
    tree: int | None = None
    """Consecutive shuffles of one register form a tree. This is the step of its first shuffle."""
    combines: bool = False
    buffer: str | None = None


@dataclass(frozen=True)
class Activity:
    body: Body
    has_values: bool = False
    sources: tuple[str, ...] = ()
    """The names of the values that the program passes as inputs."""

    @property
    def trace(self) -> Trace:
        return trace(self.body)

    @cached_property
    def accesses(self) -> list[Access]:
        return [access for access in self.trace.accesses if access.cell.field == 0]

    @cached_property
    def drawn(self) -> tuple[DrawnAccess, ...]:
        shown = (a for n, a in enumerate(self.accesses) if n < MOST_ACCESSES or (a.is_write and n < 2 * MOST_ACCESSES))
        thread = self.body.launch.variables[0]
        return tuple(
            DrawnAccess(a, Relation.at(self.body, a.place, (thread,) * (a.cell.buffer.space == "local") + a.cell.index))
            for a in shown
        )

    @cached_property
    def panels(self) -> tuple[Panel, ...]:
        groups: dict[tuple[Buffer, bool], list[int]] = {}
        for n, drawn in enumerate(self.drawn):
            if drawn.access.is_write or drawn.buffer.space != "local":
                groups.setdefault((drawn.buffer, drawn.access.is_write), []).append(n)
        return tuple(self._panel(*key, group) for key, group in groups.items())

    @cached_property
    def rows(self) -> list[list[Column]]:
        return rows_of(self.panels)

    @cached_property
    def first_iterations(self) -> dict[int, int]:
        """The number of each access's first iteration. Later steps, such as remainders, continue a panel's count."""
        found: dict[int, int] = {}
        for panel in self.panels:
            total = 0
            for _, group in groupby(panel.accesses, lambda n: self.drawn[n].access.place.step):
                places = {n: self.drawn[n].access.place for n in group}
                found |= dict.fromkeys(places, total)
                total += max(math.prod(v.extent for v in p.loops if v != p.lane) for p in places.values())
        return found

    def _panel(self, buffer: Buffer, is_write: bool, accesses: list[int]) -> Panel:
        first = self.drawn[accesses[0]].access.place.step
        barriers = sum(phase.kind == "barrier" and phase.step < first for phase in self.phases)
        source = self.sources[buffer.number] if self.sources and buffer.space == "input" else buffer.name
        facts = barriers, self._is_drawn(buffer), source * (source != buffer.name)
        return Panel(buffer, is_write, self._array(accesses), tuple(accesses), *facts)

    def _is_drawn(self, buffer: Buffer) -> bool:
        """A shuffled register is drawn as a tree instead, and a scalar register is drawn only if it has values."""
        if buffer.space != "local":
            return True
        return (self.has_values or buffer.shape.size > 1) and all(phase.buffer != buffer.name for phase in self.phases)

    def _array(self, accesses: list[int]) -> ArrayLayout:
        buffer = self.drawn[accesses[0]].buffer
        if buffer.space == "local":
            array, used = ArrayLayout.per_thread(buffer.name, buffer.shape, self.body.launch.threads), None
        else:
            samples = (self.drawn[n].relation.sample(FIRST_BLOCK, SAMPLE // 4).index for n in accesses[:4])
            array = ArrayLayout.of(buffer.name, buffer.shape)
            used = [np.concatenate(x) for x in zip(*samples, strict=True)]
            if buffer.space == "shared" and buffer.shape.rank == 1:
                offsets = [drawn.relation.results[0] for drawn in self.drawn if drawn.buffer == buffer]
                array = replace(array, fold=row_pitch(offsets, buffer.shape.size))
        return (array.for_values() if self.has_values else array).around(used)

    @cached_property
    def phases(self) -> tuple[StepPhase, ...]:
        by_step = groupby(range(len(self.drawn)), lambda n: self.drawn[n].access.place.step)
        found = [phase for step, group in by_step for phase in self._transfers(step, list(group))]
        tree, last = 0, None
        for place, action in self.trace.actions:
            if isinstance(action, ir.SyncThreads):
                found.append(StepPhase(action.step, "barrier", words.BARRIER))
            elif isinstance(action, ir.WarpShuffle):
                buffer = action.cells[0].buffer
                tree, last = tree if last == (action.step - 1, buffer) else action.step, (action.step, buffer)
                found.append(self._shuffle(place, action)._replace(tree=tree))
        return tuple(sorted(found, key=lambda phase: phase.step))

    def phase(self, step: int | None, kind: str | None) -> StepPhase | None:
        """Return the phase of this step and kind. Failing that, return the first of this kind."""
        found = [p for p in self.phases if p.kind == kind] if kind else [p for p in self.phases if p.step == step]
        return next((phase for phase in found if phase.step == step), found[0] if found else None)

    @staticmethod
    def writes_once(drawn: DrawnAccess) -> bool:
        """Whether each element must be written at most once."""
        return drawn.buffer.space == "output" and drawn.access.is_write and not drawn.access.atomic

    def _transfers(self, step: int, numbers: list[int]) -> Iterator[StepPhase]:
        """Yield a phase for each kind of memory access in a step. Writes to registers join the last of them."""
        groups = {kind: [n for n in numbers if self.drawn[n].kind == kind] for kind in words.KINDS}
        registers = [n for n in groups.pop("registers") if self.drawn[n].access.is_write]
        groups = {kind: group for kind, group in groups.items() if group} or {"registers": registers}
        store = self._stores.get(step)
        combines = bool(store and store.reducer and not store.atomic)
        for kind, group in groups.items():
            register_writes = registers if kind == list(groups)[-1] != "registers" else []
            names = (self.drawn[n].buffer.name for n in group)
            register = self.drawn[register_writes[0]].buffer.name if register_writes else None
            is_atomic = any(self.drawn[n].access.atomic for n in group)
            said = words.transfer(self.body.device, kind, names, register, combines, is_atomic)
            is_last, detail = kind == list(groups)[-1], "atomic" * is_atomic
            if is_last and store and (formula := assignment(store)):
                said, detail = f"{said} It computes {formula}.", f"{detail} {self._operations(step, store)}".strip()
            detail = detail or "(keep a value)" * (kind == "registers")
            yield StepPhase(step, kind, said, tuple(group + register_writes), detail=detail)

    @cached_property
    def _stores(self) -> dict[int, ir.Store]:
        return {leaf.step: leaf for leaf in self.body.leaves if isinstance(leaf, ir.Store)}

    def _operations(self, step: int, store: ir.Store) -> str:
        """Return the first few opcodes that a step computes, in brackets."""
        nodes = (let.node for _, let in self.trace.lets if let.step == step)
        opcodes = [node.instruction.opcode for node in nodes if isinstance(node, ir.Apply | ir.Fold)]
        opcodes = list(dict.fromkeys(opcodes + ([reducer_name(store.reducer)] if store.reducer else [])))
        return f"({', '.join(opcodes[:3] + ['…'] * (len(opcodes) > 3))})" if opcodes else ""

    def _shuffle(self, place: Place, action: ir.WarpShuffle) -> StepPhase:
        lanes, name = Relation.at(self.body, place, [action.lane]), action.cells[0].buffer.name
        points = replace(lanes, guards=()).sample(FIRST_BLOCK, SAMPLE)
        own, other = points.values["th_x"] % self.body.device.warp, points.index[0]
        patterns = (("{:+}", "lane (its own {:+})", other - own), ("xor {}", "lane (its own xor {})", other ^ own))
        found = (
            (short.format(k), long.format(k))
            for short, long, differences in (*patterns, ("lane {}", "lane {}", other))
            if len(np.unique(differences)) == 1
            for k in [int(differences[0])]
        )
        detail, whom = next(found, ("", "another lane"))
        said = words.shuffle(name, whom, reducer_name(action.reducer) if action.reducer else None)
        return StepPhase(action.step, "shuffle", said, (), lanes, detail, combines=bool(action.reducer), buffer=name)

    @cached_property
    def trees(self) -> dict[int, WarpTrees]:
        """The tree of each run of shuffles, by its first step."""
        found = {}
        for first, group in groupby((phase for phase in self.phases if phase.lanes), lambda phase: phase.tree):
            phases = list(group)
            readers = [
                drawn.relation
                for drawn in self.drawn
                if drawn.buffer.name == phases[0].buffer
                and not drawn.access.is_write
                and drawn.access.place.step > phases[-1].step
            ]
            assert first is not None
            found[first] = warp_trees(phases, readers, self.body.launch.threads, self.body.device.warp)
        return found

    @cached_property
    def _scopes(self) -> dict[int, dict[str, int]]:
        """For each step, the variables of the loops around it, each with a number that identifies its loop."""
        found: dict[int, dict[str, int]] = {}
        loops = (statement for statement in ir.walk(self.body.statements) if isinstance(statement, ir.For | ir.Vector))
        for number, (variable, inner, *_) in enumerate(loops):
            for statement in ir.walk(inner):
                if isinstance(statement, ir.Let | ir.Leaf):
                    found.setdefault(statement.step, {})[variable.name] = number
        return found

    @cached_property
    def _operands(self) -> dict[int, list[int]]:
        """For each write, the reads that its value is computed from. Some may be in earlier steps."""
        numbers = {(a.place, a.cell, a.is_write): n for n, (a, _) in enumerate(self.drawn)}
        loads: dict[ir.Node, int | None] = {}
        found = {}
        for place, statement in placed(self.body.statements):
            if isinstance(statement, ir.Let) and isinstance(statement.node, ir.Load):
                loads[statement.node] = numbers.get((place, statement.node.cell, False))
            elif isinstance(statement, ir.Store) and (n := numbers.get((place, statement.cells[0], True))) is not None:
                found[n] = sorted(k for node in ir.dependencies(statement.values) if (k := loads.get(node)) is not None)
        return found

    @cached_property
    def stages(self) -> dict[int, str]:
        """For a kernel that reduces, the stage that each step belongs to: one of its reductions, or its output."""
        names: dict[int, str] = {}
        for leaf in self.body.leaves:
            buffer = leaf.cells[0].buffer if isinstance(leaf, ir.Store | ir.WarpShuffle) else None
            if buffer and buffer.reduce:
                names[leaf.step] = f"reduce with {reducer_name(buffer.reduce['to_apply'])}"
            elif buffer and buffer.space == "output":
                names[leaf.step] = "write the result"
            else:
                names[leaf.step] = next(reversed(names.values()), "prepare")
        changes = len(list(groupby(names.values())))
        return names if any(name.startswith("reduce") for name in names.values()) and 1 < changes <= MOST_STAGES else {}

    def data(self) -> Data:
        launch, device = self.body.launch, self.body.device
        heights = {n: column.height for row in self.rows for column in row for n in column.panels}
        return {
            "threads": launch.threads,
            "grid": launch.grid,
            "blocks": launch.blocks,
            "warp": device.warp,
            "hasWarps": device.traits.has_warps,
            "captions": words.captions(device).browser,
            "omitted": len(self.accesses) - len(self.drawn),
            "accesses": [self._access_data(n) for n in range(len(self.drawn))],
            "panels": [panel.data(heights.get(n, 0)) for n, panel in enumerate(self.panels)],
            "stages": self.stages,
            "trees": {step: trees.data() for step, trees in self.trees.items()},
            "rows": [[column._asdict() for column in row] for row in self.rows],
            "phases": [phase._asdict() | {"lanes": phase.lanes and phase.lanes.data()} for phase in self.phases],
        }

    def _access_data(self, number: int) -> Data:
        drawn = self.drawn[number]
        access, buffer = drawn.access, drawn.buffer
        data = {
            "relation": drawn.relation.data(),
            "buffer": buffer.name,
            "space": buffer.space,
            "kind": drawn.kind,
            "step": access.place.step,
            "scopes": self._scopes.get(access.place.step, {}),
            "operands": self._operands.get(number, []),
            "firstIteration": self.first_iterations.get(number, 0),
            "isWrite": access.is_write,
            "isAtomic": access.atomic,
            "once": self.writes_once(drawn),
            "lane": access.place.lane and access.place.lane.name,
            "bytes": access.cell.dtype.bytes,
        }
        if buffer.space != "local" and access.place.lane and access.whole is not None:
            place = replace(access.place, guards=access.whole, unless=())
            whole = Relation.at(self.body, place, (run.offset for run in access.runs))
            whole = replace(whole, variables=drawn.relation.variables, runtime=drawn.relation.runtime)
            runs = [{"lanes": [k for named in run.lanes for k in named], "width": run.width} for run in access.runs]
            data["vector"] = {"relation": whole.program(), "runs": runs}
        return data
