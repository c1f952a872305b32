"""Taking apart kernels that hand partial results on through scratch memory, so that blocks can stand for each other.

Suppose that one kernel takes in each input of a reduce once, writes each cell of a scratch buffer once, and passes
each input on to one cell of that input's row. Then a later kernel is right if it counts each cell of a row once. The
first two conditions are about bare maps, and are proved here. The others are left in the tasks, for `Provenance`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from xlaviz.check.proofs import words
from xlaviz.check.proofs.dataflow.tasks import Task
from xlaviz.check.proofs.formulas.search import Search
from xlaviz.check.proofs.meaning import axes, exists, frame, instruction_of, offset, pieces, row_and_rank
from xlaviz.hlo.module import Instruction
from xlaviz.indexing.index import unravel
from xlaviz.indexing.map import IndexingMap
from xlaviz.schedule.body import Buffer, Element, element


def relayed(tasks: Sequence[Task], search: Search) -> Iterator[list[Task]]:
    """Yield tasks without scratch memory whose being right shows that these are: one list for each likely guess.

    What is guessed is the dimension along which the pieces of a row lie. Buffers of one shape are taken to agree.
    """
    buffers = list(dict.fromkeys(buffer for task in tasks for buffer in task.buffers if buffer.is_global))
    choices = {buffer.shape.dims: _piece_dimensions(buffer) for buffer in buffers}
    for guess in product(*choices.values()) if buffers else ():
        found: list[Task] | None = list(tasks)
        for buffer in buffers:
            found = found and _without(found, buffer, guess[list(choices).index(buffer.shape.dims)], search)
        if found:
            yield found


def _piece_dimensions(buffer: Buffer) -> list[int]:
    rows, dims = buffer.reduce.shape.leaves[0].size if buffer.reduce else 0, buffer.shape.dims
    return [d for d, n in enumerate(dims) if rows and n * rows == buffer.shape.size]


def _without(tasks: list[Task], scratch: Buffer, dimension: int, search: Search) -> list[Task] | None:
    writers = [task for task in tasks if task.dest and task.dest.buffer == scratch]
    readers = [task for task in tasks if any(read.cell.buffer == scratch for read in task.reads)]
    kernels, reduce = {task.kernel for task in writers}, scratch.reduce
    if not reduce or dimension not in _piece_dimensions(scratch) or len(kernels) != 1:
        return None
    if not all(map(_is_copy, writers + readers)) or any(task.adds for task in writers):
        return None
    if any(task.kernel <= min(kernels) for task in readers):
        return None
    stand_in, feeders = pieces(scratch, dimension), [t for t in tasks if t.kernel in kernels and _feeds(t, reduce)]
    written = {task: Element(stand_in, task.dest.index) for task in writers if task.dest}
    taken = {task: task.value for task in feeders if task.value}
    if not (_covers_once(written, search) and _covers_once(taken, search)):
        return None
    if any(named.array is not frame(instruction_of(named), reduce)[0] for named in taken.values()):
        return None
    new = {task: replace(task, value=Element(stand_in, task.reads[0].cell.index), reads=()) for task in readers}
    numbers = frozenset(task.statement.step for task in feeders)
    for task, named in written.items():
        read = replace(task.reads[0], want=_result(named, reduce), feeders=numbers)
        new[task] = replace(task, dest=None, reads=(read,), is_store=True)
    return [new.get(task, task) for task in tasks]


def _is_copy(task: Task) -> bool:
    return bool(task.dest) and [read.want for read in task.reads] == [None]


def _feeds(task: Task, reduce: Instruction) -> bool:
    return bool(task.value and task.dest and task.dest.buffer.reduce is reduce)


def _covers_once(named: Mapping[Task, Element], search: Search) -> bool:
    """Whether some tasks, between them, name each element of one array once."""
    arrays = {one.array for one in named.values()}
    maps = [
        IndexingMap(
            (*words.in_order(task.body.launch), *task.loops),
            results=(offset(one),),
            constraints=(*task.guards, *exists(one)),
        )
        for task, one in named.items()
    ]
    if len(arrays) != 1 or search.repeated(maps):
        return False
    return not search.missing(IndexingMap.identity([arrays.pop().shape.size]), maps)


def _result(piece: Element, reduce: Instruction) -> Element:
    """Return the element of a reduce that a piece is taken to be part of."""
    place, (kept, _) = row_and_rank(piece, reduce), axes(reduce.operands[0], reduce["dimensions"])
    assert place
    digits = dict(zip(kept, unravel(place[0], [reduce.operands[0].shape.dims[d] for d in kept]), strict=True))
    return element(reduce, [digits[d] for d in sorted(kept)])
