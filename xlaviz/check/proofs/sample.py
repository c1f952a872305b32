"""The instances of each task that decide all of them, whatever the size of the arrays.

Three things keep the list short. Blocks are represented as `regions` says, and so are the iterations of a loop that
carries nothing from one to the next. And one row stands for all iterations of a loop that only feeds an accumulator.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from xlaviz.check.proofs.grid import Grid
from xlaviz.check.proofs.limits import Deadline, afford
from xlaviz.check.proofs.meaning import exists, meet, reduced, row_and_rank, row_of
from xlaviz.check.proofs.regions import Watched, representatives
from xlaviz.check.proofs.tasks import Nest, Read, Task
from xlaviz.indexing import expr as ex
from xlaviz.indexing.constraint_rules import NEVER
from xlaviz.indexing.evaluate import evaluate
from xlaviz.indexing.expr import Constraint, Expr, Var
from xlaviz.indexing.simplify import simplify, simplify_constraints
from xlaviz.schedule.steps import Barrier, Buffer, Shuffle
from xlaviz.schedule.vectors import stride

SLOT = Var("place of the block in the sample", 0, 0)
COUNT = Var("iterations that the row stands for", 0, 0)

FEW_ROWS = 1 << 15
"""Up to this many, listing every instance is quicker than choosing among them."""
LONG = 8
"""A loop of up to this many iterations is always listed."""


class Sample:
    """`grids` lists the instances of each task and of each of its reads: by block, by thread, then by loops."""

    def __init__(self, tasks: Sequence[Task], deadline: Deadline, *, thin_loops: bool) -> None:
        self.tasks = tasks
        launches = {task.kernel: task.schedule.launch for task in tasks}
        rows = sum(math.prod(v.extent for v in (*launches[t.kernel].variables, *t.placed.loops)) for t in tasks)
        self.is_complete = rows <= FEW_ROWS
        nests = dict.fromkeys(n for t in tasks for n in t.nests if n.variable.extent > LONG and not self.is_complete)
        self.iterations: dict[Nest, np.ndarray] = {}
        """The values that are listed of the loops that have been thinned out."""
        thinned = [nest for nest in nests if thin_loops and self._is_independent(nest)]
        self.folded = {t: self._folded_loop(t, [n for n in t.nests if n in nests and n not in thinned]) for t in tasks}
        """The loop, if any, for whose iterations a task has one row: the first that runs."""
        blocks = {}
        for kernel, launch in launches.items():
            own = [nest for nest in thinned if nest.kernel == kernel]
            blocks[kernel] = self._choose(kernel, launch.variables[:2:-1], own, deadline)
        self.grids: dict[Task | Read, Grid] = {}
        for task in tasks:
            grid = self.grids[task] = self._instances(task, blocks[task.kernel])
            for read in task.reads:
                is_same = not (read.loops or read.guards or read.unless)
                self.grids[read] = grid if is_same else grid.times(read.loops).where(read.guards, read.unless)
            afford(sum(map(len, self.grids.values())) // 2)

    def lap(self, task: Task, buffer: Buffer) -> Expr | None:
        """Return a number for the iteration of the thinned loops that write to a buffer. None if none do."""
        depths = [d for d, nest in enumerate(task.nests) if nest in self.iterations and buffer in self._written(nest)]
        if not depths:
            return None
        around = {nest.variable for nest in task.nests[: depths[-1] + 1]}
        return ex.linear({v: ticks for v, ticks in ex.terms(task.time)[0].items() if v in around})

    def _choose(self, kernel: int, grid: Sequence[Var], nests: Sequence[Nest], deadline: Deadline) -> Grid:
        """Choose blocks and iterations. Blocks that meet in global memory cannot stand for each other."""
        meet_elsewhere = any(buffer.is_global for task in self.tasks for buffer in _touched(task))
        free = () if self.is_complete or meet_elsewhere else tuple(grid)
        aliases = {nest: Var(f"{n}loop", nest.variable.lo, nest.variable.hi) for n, nest in enumerate(nests)}
        found = [
            watched.put_in({nest.variable: aliases[nest] for nest in task.nests if nest in aliases})
            for task in self.tasks
            if task.kernel == kernel and (free or aliases)
            for watched in self._watched(task)
        ]
        together = Watched(*(sum(part, ()) for part in zip(*found, strict=True)))
        points = representatives((*free, *aliases.values()), together, deadline) if found else np.empty((1, 0))
        for nest, column in zip(nests, points.T[len(free) :], strict=True):
            if len(values := np.unique(column)) < nest.variable.extent:
                self.iterations[nest] = values
        blocks = np.unique(points[:, :3], axis=0) if free else Grid().times(grid).table(grid)
        return Grid().along({SLOT: np.arange(len(blocks)), **dict(zip(grid, blocks.T, strict=True))})

    def _instances(self, task: Task, blocks: Grid) -> Grid:
        (thread, *others), folded = task.schedule.launch.variables[:3], self.folded[task]
        threads = Grid().times([thread]).where(g for g in task.guards if ex.variables(g.expr) == {thread})
        grid = blocks.along({thread: threads[thread]}).times(others)
        for nest in task.nests:
            if nest in self.iterations:
                grid = grid.along({nest.variable: self.iterations[nest]})
            elif nest.variable is not folded:
                grid = grid.times([nest.variable])
        if folded is None:
            return grid.given({COUNT: 1}).where(task.guards)
        first, last = folded.lo, folded.hi
        for e, lo, hi in task.guards:
            if step := stride(e, folded):
                rest = evaluate(e, {**grid.values, folded: 0})
                below, above = (lo - rest, hi - rest) if step > 0 else (rest - hi, rest - lo)
                first, last = np.maximum(first, -(-below // abs(step))), np.minimum(last, above // abs(step))
        grid = grid.given({folded: first, COUNT: last - first + 1})
        return grid.where([*task.guards, Constraint(COUNT, 1, math.inf)])

    def _watched(self, task: Task) -> Iterator[Watched]:
        """Yield all the formulas in a task's variables that `History` and `Provenance` evaluate."""
        yield Watched(task.guards, (task.dest.offset,) if task.dest else ())
        if isinstance(task.step, Shuffle):
            yield Watched(fixed=(task.step.lane,))
        if task.dest and task.value:
            yield Watched(exists(task.value))
        for read in task.reads:
            yield Watched(sum(read.unless, read.guards), (read.cell.offset,))
        for origin, reader, read in self._flows:
            assert origin.value and read.want
            if offsets := meet(origin.value, read.want):
                yield Watched(affine=tuple(e for e, t in zip(offsets, (origin, reader), strict=True) if t is task))
            if (
                (result := reduced(read.want))
                and origin is task
                and (found := row_and_rank(origin.value, result.array))
            ):
                yield Watched(affine=found[:1], fixed=found[1:])
        for read in task.reads:
            if read.want and (result := reduced(read.want)):
                yield Watched(affine=(row_of(result),))

    @cached_property
    def _flows(self) -> list[tuple[Task, Task, Read]]:
        """Each task that computes a value, with each read that the value may reach through copies."""
        copies = [(read.cell.buffer, t.dest.buffer) for t in self.tasks for read in t.reads if t.dest and not read.want]
        found = []
        for origin in self.tasks:
            reached = {origin.dest.buffer} if origin.dest and origin.value else set()
            while more := {dest for source, dest in copies if source in reached} - reached:
                reached |= more
            found += [(origin, t, r) for t in self.tasks for r in t.reads if r.want and r.cell.buffer in reached]
        return found

    def _inside(self, nest: Nest) -> list[Task]:
        return [task for task in self.tasks if task.is_in(nest)]

    def _written(self, nest: Nest) -> set[Buffer]:
        return {task.dest.buffer for task in self._inside(nest) if task.dest}

    def _waits(self, nest: Nest) -> bool:
        return any(isinstance(task.step, Barrier) for task in self._inside(nest))

    def _is_independent(self, nest: Nest) -> bool:
        """Whether a loop keeps what it writes to itself, and no race can span two iterations.

        That no iteration reads what an earlier one wrote is for `History` to confirm.
        """
        inside, private = self._inside(nest), self._written(nest)
        has_company = inside[0].schedule.launch.threads > 1
        if has_company and (self._waits(nest) or any(buffer.space == "shared" for buffer in private)):
            if not nest.is_fenced:
                return False
            private |= {buffer for task in inside for buffer in _touched(task) if buffer.space == "shared"}
        outside = {buffer for task in self.tasks if not task.is_in(nest) for buffer in _touched(task)}
        return private.isdisjoint(outside) and not any(buffer.is_global for buffer in private)

    def _folded_loop(self, task: Task, nests: Iterable[Nest]) -> Var | None:
        candidates = (nest.variable for nest in nests if self._repeats_itself(task, nest))
        return max(candidates, key=lambda v: v.extent, default=None)

    def _repeats_itself(self, task: Task, nest: Nest) -> bool:
        """Whether all iterations read the same unchanging cells, and take in evenly spaced elements of one row."""
        variable, written = nest.variable, self._written(nest)
        constant: list[Expr] = []
        linear = [guard.expr for guard in task.guards]
        for read in task.reads:
            guards = sum(read.unless, read.guards)
            constant += [*read.cell.index, *(read.want.index if read.want else ()), *(guard.expr for guard in guards)]
        if task.dest:
            buffer = task.dest.buffer
            found = task.value and buffer.reduce and row_and_rank(task.value, buffer.reduce)
            feeders = (t for t in self._inside(nest) if t.dest and t.dest.buffer == buffer)
            readers = (read for t in self._inside(nest) for read in t.reads if read.cell.buffer == buffer)
            if not found or buffer.space != "local" or any(readers) or not all(t.adds and t.value for t in feeders):
                return False
            constant += [*task.dest.index, found[0]]
            linear += [found[1], *(guard.expr for guard in validity(task))]
        return (
            not self._waits(nest)
            and written.isdisjoint(read.cell.buffer for read in task.reads)
            and not any(variable in ex.variables(simplify(e)) for e in constant)
            and all(stride(e, variable) is not None for e in linear)
        )


def validity(task: Task) -> tuple[Constraint, ...]:
    """Return the guards under which the element that a task computes is one of its array's."""
    assert task.value
    found = simplify_constraints(exists(task.value))
    return (NEVER,) if found is None else found


def _touched(task: Task) -> list[Buffer]:
    return [cell.buffer for cell in (task.dest, *(read.cell for read in task.reads)) if cell]
