"""Choosing the instances that decide all others, whatever the size of the arrays.

Three things keep the lists short. Blocks are represented as `regions` and `classes` say, and by regions so are the
iterations of a loop that carries nothing from one to the next. And one row stands for all iterations of a loop that
only feeds an accumulator.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from xlaviz.check.proofs.dataflow.classes import deciding_rows
from xlaviz.check.proofs.dataflow.loops import LoopBody
from xlaviz.check.proofs.dataflow.sample import COUNT, SLOT, Sample
from xlaviz.check.proofs.dataflow.tasks import Nest, Read, Task
from xlaviz.check.proofs.grid import Grid, distinct, distinct_rows
from xlaviz.check.proofs.limits import Deadline, afford
from xlaviz.check.proofs.meaning import instruction_of, meet, reduced, row_and_rank, row_of, validity
from xlaviz.check.proofs.regions import Watched, representatives
from xlaviz.indexing import expr as ex
from xlaviz.indexing.evaluate import evaluate
from xlaviz.indexing.expr import Constraint, Expr, Var
from xlaviz.schedule.body import Buffer, Exchange, Launch
from xlaviz.schedule.vectors import stride

FEW_ROWS = 1 << 15
"""Up to this many, listing every instance is quicker than choosing among them."""
MANY_ROWS = 1 << 19
"""If the blocks that `regions` leaves have more than this many, it pays to sort them into classes."""
LONG = 8
"""A loop of up to this many iterations is always listed."""
BATCH_ROWS = 1 << 18
"""Blocks that share no memory are taken in samples of about this size, which stay in the cache."""


def count_instances(tasks: Sequence[Task]) -> int:
    return sum(math.prod(v.extent for v in (*t.body.launch.variables, *t.loops)) for t in tasks)


class Sampling:
    def __init__(self, tasks: Sequence[Task], ticks: int, deadline: Deadline, *, thin_loops: bool) -> None:
        self._tasks, self._ticks, self._deadline = tasks, ticks, deadline
        is_large = count_instances(tasks) > FEW_ROWS
        self._blocks_meet = any(buffer.is_global for task in tasks for buffer in task.buffers)
        long = dict.fromkeys(n for task in tasks for n in task.nests if is_large and n.variable.extent > LONG)
        self._bodies = {nest: LoopBody(nest, tasks) for nest in long}
        independent = [nest for nest, body in self._bodies.items() if thin_loops and body.is_independent]
        self._iterations: dict[Nest, np.ndarray] = {}
        self._blocks: dict[int, np.ndarray] = {}
        for kernel, launch in {task.kernel: task.body.launch for task in tasks}.items():
            nests = [nest for nest in independent if nest.kernel == kernel]
            self._choose(kernel, launch, nests, thin_blocks=is_large and not self._blocks_meet)
        self._folded: dict[Task, Var] = {}
        for task in tasks:
            nests = [n for n in task.nests if n in long and n not in independent and self._bodies[n].repeats(task)]
            if nests:
                self._folded[task] = max((nest.variable for nest in nests), key=lambda v: v.extent)

    def __iter__(self) -> Iterator[Sample]:
        if self._blocks_meet:
            yield self._sample(self._tasks, self._blocks)
            return
        for kernel, blocks in self._blocks.items():
            tasks = [task for task in self._tasks if task.kernel == kernel]
            size = max(1, BATCH_ROWS // (1 + sum(map(self._rows_in_a_block, tasks))))
            for start in range(0, len(blocks), size):
                yield self._sample(tasks, {kernel: blocks[start : start + size]})

    def _choose(self, kernel: int, launch: Launch, nests: Sequence[Nest], *, thin_blocks: bool) -> None:
        """Loops in different places may have one variable, so each gets a name of its own here."""
        grid, tasks = _grid(launch), [task for task in self._tasks if task.kernel == kernel]
        free, points = grid if thin_blocks else (), np.empty((1, 0), np.int64)
        aliases = {nest: Var(f"{n}loop", nest.variable.lo, nest.variable.hi) for n, nest in enumerate(nests)}
        if free or aliases:
            watched = (
                Watched.together(self._watched[task]).put_in(
                    {n.variable: aliases[n] for n in task.nests if n in aliases}
                )
                for task in tasks
            )
            points = representatives((*free, *aliases.values()), watched, self._deadline)
        for nest, column in zip(nests, points.T[len(free) :], strict=True):
            if len(values := distinct(column)) < nest.variable.extent:
                self._iterations[nest] = values
        blocks = distinct_rows(points[:, : len(free)]) if free else Grid().times(grid).table(grid)
        if free and len(blocks) > 1 and len(blocks) * count_instances(tasks) > MANY_ROWS * launch.blocks:
            together = (Watched.together(self._watched[task]) for task in tasks)
            blocks = blocks[deciding_rows(dict(zip(grid, blocks.T, strict=True)), together, self._deadline)]
        self._blocks[kernel] = blocks

    @cached_property
    def _watched(self) -> Mapping[Task, list[Watched]]:
        """Every formula that `History`, `Provenance` and `Sums` evaluate, by the task whose variables it is in."""
        found = defaultdict(list)
        for task in self._tasks:
            found[task].append(Watched(task.guards, fixed=(task.dest.offset,) if task.dest else ()))
            if isinstance(task.statement, Exchange):
                found[task].append(Watched(fixed=(task.statement.lane,)))
            if task.dest and task.value:
                found[task].append(Watched(guards=validity(task.value)))
            for read in task.reads:
                result = read.want and reduced(read.want)
                rows = (row_of(result),) if result else ()
                found[task].append(Watched((), sum(read.unless, read.guards), (read.cell.offset,), rows))
        for origin, reader, read in _flows(self._tasks):
            if origin.kernel != reader.kernel and not self._blocks_meet:
                continue
            assert origin.value and read.want
            if offsets := meet(origin.value, read.want):
                found[origin].append(Watched(affine=offsets[:1]))
                found[reader].append(Watched(affine=offsets[1:]))
            if (result := reduced(read.want)) and (place := row_and_rank(origin.value, instruction_of(result))):
                found[origin].append(Watched(affine=place[:1], fixed=() if read.feeders else place[1:]))
        return found

    def _axes(self, task: Task) -> list[Nest]:
        return [nest for nest in task.nests if nest.variable is not self._folded.get(task)]

    def _rows_in_a_block(self, task: Task) -> int:
        lengths = (len(self._iterations[n]) if n in self._iterations else n.variable.extent for n in self._axes(task))
        reads = sum(math.prod(v.extent for v in read.loops) for read in task.reads)
        return len(_threads(task)) * math.prod(lengths) * (1 + reads)

    def _sample(self, tasks: Sequence[Task], blocks: Mapping[int, np.ndarray]) -> Sample:
        afford(sum(len(blocks[task.kernel]) * self._rows_in_a_block(task) for task in tasks) // 2)
        grids: dict[Task | Read, Grid] = {}
        for task in tasks:
            self._deadline.left()
            grid = grids[task] = self._instances(task, blocks[task.kernel])
            for read in task.reads:
                is_same = not (read.loops or read.guards or read.unless)
                grids[read] = grid if is_same else grid.times(read.loops).where(read.guards, read.unless)
        laps = {(t, buffer): lap for t in tasks for buffer in t.buffers if (lap := self._lap(t, buffer)) is not None}
        is_thin = bool(self._iterations) or any(len(self._blocks[t.kernel]) < t.body.launch.blocks for t in tasks)
        return Sample(tasks, grids, max(map(len, blocks.values())), self._ticks, self._folded, laps, is_thin)

    def _instances(self, task: Task, blocks: np.ndarray) -> Grid:
        launch = task.body.launch
        grid = Grid().along({SLOT: np.arange(len(blocks)), **dict(zip(_grid(launch), blocks.T, strict=True))})
        grid = grid.along({launch.variables[0]: _threads(task)}).times(launch.variables[1:3])
        for nest in self._axes(task):
            is_thin = nest in self._iterations
            grid = grid.along({nest.variable: self._iterations[nest]}) if is_thin else grid.times([nest.variable])
        if (folded := self._folded.get(task)) is None:
            return grid.given({COUNT: 1}).where(task.guards)
        first, last = folded.lo, folded.hi
        for e, lo, hi in task.guards:
            if step := stride(e, folded):
                rest = evaluate(e, {**grid.values, folded: 0})
                below, above = (lo - rest, hi - rest) if step > 0 else (rest - hi, rest - lo)
                first, last = np.maximum(first, -(-below // abs(step))), np.minimum(last, above // abs(step))
        return grid.given({folded: first, COUNT: last - first + 1}).where(
            [*task.guards, Constraint(COUNT, 1, math.inf)]
        )

    def _lap(self, task: Task, buffer: Buffer) -> Expr | None:
        depths = [d for d, n in enumerate(task.nests) if n in self._iterations and buffer in self._bodies[n].written]
        around = {nest.variable for nest in task.nests[: max(depths, default=-1) + 1]}
        return ex.linear({v: ticks for v, ticks in ex.terms(task.time)[0].items() if v in around}) if depths else None


def _grid(launch: Launch) -> tuple[Var, ...]:
    return launch.variables[:2:-1]


def _threads(task: Task) -> np.ndarray:
    """Leave out the threads that the guards never let through."""
    thread = task.body.launch.variables[0]
    return Grid().times([thread]).where(g for g in task.guards if ex.variables(g.expr) == {thread})[thread]


def _flows(tasks: Sequence[Task]) -> Iterator[tuple[Task, Task, Read]]:
    """Yield each task that computes a value, with each read that the value may reach through copies."""
    copies = [(read.cell.buffer, t.dest.buffer) for t in tasks for read in t.reads if t.dest and not read.want]
    for origin in tasks:
        reached = {origin.dest.buffer} if origin.dest and origin.value else set()
        while more := {dest for source, dest in copies if source in reached} - reached:
            reached |= more
        yield from ((origin, t, read) for t in tasks for read in t.reads if read.want and read.cell.buffer in reached)
