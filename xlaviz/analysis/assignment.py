"""The result of buffer assignment: where each value is stored, and the tasks that compute the values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from xlaviz.errors import ArgumentError, shown
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import Shape
from xlaviz.tables import table

Kind = Literal["argument", "constant", "result", "temporary"]


class Allocation(NamedTuple):
    """A separately allocated block of memory.

    Each argument and result array has its own; all constants share one, and so do all temporaries.
    """

    kind: Kind
    size: int


class Slot(NamedTuple):
    """A range of bytes in an allocation. A value that overwrites another in place has the same slot."""

    allocation: int
    offset: int
    size: int


class Row(NamedTuple):
    """Where one value is stored. Array 1 of a tuple `%t` is named `t{1}`."""

    name: str
    shape: Shape
    kind: Kind
    allocation: int
    offset: int
    size: int


# Tasks name slots by their number in `Assignment.slots`.


class CopyTask(NamedTuple):
    source: int
    dest: int


class LaunchTask(NamedTuple):
    """A fusion or a library call, with a slot for each leaf of its operands and of its result."""

    instruction: Instruction
    operands: tuple[int, ...]
    results: tuple[int, ...]


class WhileTask(NamedTuple):
    instruction: Instruction
    condition: tuple[Task, ...]
    predicate: int
    body: tuple[Task, ...]


class ConditionalTask(NamedTuple):
    """The branches are in the instruction's order: for a predicate, true comes first."""

    instruction: Instruction
    selector: int
    branches: tuple[tuple[Task, ...], ...]


Task = CopyTask | LaunchTask | WhileTask | ConditionalTask


@dataclass(frozen=True)
class Assignment:
    """A program's memory. It iterates over its rows, looks one up by name, and prints as a table."""

    allocations: tuple[Allocation, ...]
    """Those of the arguments come first, in the arguments' order."""
    slots: tuple[Slot, ...]
    rows: tuple[Row, ...]
    tasks: tuple[Task, ...]
    constants: Mapping[Instruction, int]
    results: tuple[int, ...]
    overwritten: frozenset[int]
    """The donated arguments that the program overwrites or returns."""

    @property
    def bytes(self) -> int:
        return sum(allocation.size for allocation in self.allocations)

    @property
    def copied_bytes(self) -> int:
        """The size of what is copied outside loops and branches, such as an updated argument that is not donated."""
        return sum(self.slots[task.dest].size for task in self.tasks if isinstance(task, CopyTask))

    def runs(self) -> Iterator[tuple[Instruction, tuple[str, ...]]]:
        """Yield what runs, in launch order, each with the loops and branches that it is inside."""
        return _runs(self.tasks, ())

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __getitem__(self, name: str) -> Row:
        rows = {spelling: row for row in self.rows for spelling in (row.name, f"%{row.name}")}
        if not isinstance(name, str) or name not in rows:
            raise ArgumentError(f"No buffer holds a value named {shown(name)}. Printing `buffers` lists the names.")
        return rows[name]

    def __repr__(self) -> str:
        rows = [("value", *Row._fields[1:]), *(tuple(map(str, row)) for row in self.rows)]
        return f"{table(rows)}\n{self.bytes:,} bytes in {len(self.allocations)} allocations"


def _runs(tasks: Sequence[Task], inside: tuple[str, ...]) -> Iterator[tuple[Instruction, tuple[str, ...]]]:
    for task in tasks:
        match task:
            case LaunchTask():
                yield task.instruction, inside
            case WhileTask():
                yield from _runs(task.condition, (*inside, f"condition of %{task.instruction.name}"))
                yield from _runs(task.body, (*inside, f"body of %{task.instruction.name}"))
            case ConditionalTask():
                for number, branch in enumerate(task.branches):
                    yield from _runs(branch, (*inside, f"branch {number} of %{task.instruction.name}"))
