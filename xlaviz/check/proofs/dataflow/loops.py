"""Which long loops need not be listed in full."""

from __future__ import annotations

from collections.abc import Iterable

from xlaviz.check.proofs.dataflow.tasks import Nest, Task
from xlaviz.check.proofs.meaning import row_and_rank, validity
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Expr
from xlaviz.indexing.simplify import simplify
from xlaviz.schedule.body import Buffer, Sync
from xlaviz.schedule.vectors import stride


class LoopBody:
    """The tasks in one loop, and the others of its kernel."""

    def __init__(self, nest: Nest, tasks: Iterable[Task]) -> None:
        self.nest, self.inside, self.outside = nest, list[Task](), list[Task]()
        for task in tasks:
            if task.kernel == nest.kernel:
                (self.inside if nest in task.nests else self.outside).append(task)
        self.written = {task.dest.buffer for task in self.inside if task.dest}
        self.waits = any(isinstance(task.statement, Sync) for task in self.inside)

    @property
    def is_independent(self) -> bool:
        """Whether the loop keeps what it writes to itself, and no race can span two iterations.

        That no iteration reads what an earlier one wrote is for `History` to confirm.
        """
        private, has_company = self.written, self.inside[0].body.launch.threads > 1
        if has_company and (self.waits or any(buffer.space == "shared" for buffer in private)):
            if not self.nest.is_fenced:
                return False
            private = private | {buffer for buffer in _touched(self.inside) if buffer.space == "shared"}
        return private.isdisjoint(_touched(self.outside)) and not any(buffer.is_global for buffer in private)

    def repeats(self, task: Task) -> bool:
        """Whether all iterations of a task read the same unchanging cells, and add evenly spaced elements of a row."""
        variable, constant, linear = self.nest.variable, list[Expr](), [guard.expr for guard in task.guards]
        for read in task.reads:
            guards = sum(read.unless, read.guards)
            constant += [*read.cell.index, *(read.want.index if read.want else ()), *(guard.expr for guard in guards)]
        if task.dest:
            reduce = task.dest.buffer.reduce
            if not (task.value and reduce and self._only_feeds(task.dest.buffer)):
                return False
            if not (found := row_and_rank(task.value, reduce)):
                return False
            constant += [*task.dest.index, found[0]]
            linear += [found[1], *(guard.expr for guard in validity(task.value))]
        return (
            not self.waits
            and self.written.isdisjoint(read.cell.buffer for read in task.reads)
            and not any(variable in ex.variables(simplify(e)) for e in constant)
            and all(stride(e, variable) is not None for e in linear)
        )

    def _only_feeds(self, buffer: Buffer) -> bool:
        is_read = any(read.cell.buffer == buffer for task in self.inside for read in task.reads)
        writers = (task for task in self.inside if task.dest and task.dest.buffer == buffer)
        return buffer.space == "local" and not is_read and all(task.adds and task.value for task in writers)


def _touched(tasks: Iterable[Task]) -> set[Buffer]:
    return {buffer for task in tasks for buffer in task.buffers}
