"""The mapping of a reduction onto groups of GPU threads, and where values are cached between its passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import Guards
from xlaviz.indexing.index import Index, IndexLike, cdiv
from xlaviz.ir.body import Buffer, Space, element
from xlaviz.schedule.emitting import names
from xlaviz.schedule.reduction import Indices, InputPoint, ResultPoint, ValueBuffers
from xlaviz.schedule.steps import Bindings, Step, loop, repeat
from xlaviz.schedule.tuned.reductions.groups import ThreadGroup
from xlaviz.schedule.tuned.reductions.sizing import MAX_CACHED_ELEMENTS
from xlaviz.tables import counted


class InputLoop(NamedTuple):
    """A loop nest in which a thread visits some of its input elements."""

    variables: tuple[Index, ...]
    guards: Guards
    point: InputPoint

    @staticmethod
    def of(variables: tuple[Index, ...], guards: Guards, index: Indices, accumulator: IndexLike) -> InputLoop:
        return InputLoop(variables, guards, InputPoint(index, (accumulator,), (accumulator,)))

    @property
    def extents(self) -> list[int]:
        return [variable.expr.extent for variable in self.variables]


def strided_loops(
    name: str, start: Index, step: int, safe_stop: int, stop: int | None = None
) -> Iterator[tuple[Index, Index, bool]]:
    """Split `range(start, stop, step)`, where start < step, into a main loop and a remainder loop.

    The main loop stays below `safe_stop` in every thread, so it needs no guard and its loads can overlap. For each loop
    that is not empty, yield its variable, the value that it counts, and whether it needs a guard.
    """
    unguarded, trips = safe_stop // step, cdiv(stop or safe_stop, step)
    for first, last in ((0, unguarded), (unguarded, trips)):
        if last > first:
            variable = loop(name, last - first)
            yield variable, (variable + first) * step + start, first == unguarded


@dataclass(frozen=True)
class GroupMapping:
    """The input elements that each thread of a group visits, and the results that they are accumulated into."""

    group: ThreadGroup
    loops: Sequence[InputLoop]
    result_index: Indices
    result_exists: Guards
    unfinished: Bindings = field(default_factory=dict)
    """The cells that receive the totals, if other threads apply the epilogue."""

    @property
    def partial_dims(self) -> Sequence[int]:
        return (self.group.accumulators,)

    @property
    def total_dims(self) -> Sequence[int]:
        return (self.group.holding_totals.accumulators,)

    def over_inputs(self, partials: ValueBuffers, body: Callable[[InputPoint], Iterable[Step]]) -> Iterable[Step]:
        return [repeat(nest.variables, body(nest.point), nest.guards) for nest in self.loops]

    def combine(self, partials: ValueBuffers) -> Generator[Step, None, ValueBuffers]:
        return self.group.combine(partials)

    def over_results(self, body: Callable[[ResultPoint], Iterable[Step]], *, once: bool) -> Iterable[Step]:
        group = self.group.holding_totals
        k, guards = group.accumulator, (*self.result_exists, *([group.y.equals(0)] if once else []))
        return [repeat([k], body(ResultPoint(self.result_index, (k,), self.unfinished)), guards)]


def with_caches(loops: Sequence[InputLoop], group: ThreadGroup, shared_bytes: int, why: list[str]) -> list[InputLoop]:
    """Add cells for the values that a later pass needs again: in registers, else in `shared_bytes`, else nowhere."""
    pass_plan, launch = group.reduction.pass_plan, group.launch
    values = [value for value in pass_plan.live_ranges if value not in loops[0].point.staged_inputs]
    if not values:
        return list(loops)
    owners = _share_buffers(values, pass_plan.live_ranges)
    elements = sum(math.prod(nest.extents) for nest in loops)
    thread_bytes = elements * sum(value.dtype.bytes for value in set(owners.values()))
    block_bytes, passes = thread_bytes * launch.threads, f"The kernel makes {pass_plan.passes} passes"
    space: Space
    if elements <= MAX_CACHED_ELEMENTS + 2 and thread_bytes <= _spare_register_bytes(launch.threads):
        space = "local"
        why.append(f"{passes}, and each thread keeps {counted(elements, 'element')} of {names(values)} in registers.")
    elif block_bytes <= shared_bytes:
        space = "shared"
        why.append(f"{passes}. Registers are too few, so {block_bytes} bytes of shared memory keep {names(values)}.")
    else:
        why.append(f"{passes}, and each reads its input again, because a block cannot keep {block_bytes} bytes.")
        return list(loops)
    cached = []
    for number, nest in enumerate(loops):
        index, dims = list(nest.variables), nest.extents
        if space == "shared":
            index.insert(-1, launch.thread)
            dims.insert(-1, launch.threads)
        buffers = {v: Buffer(f"kept{number}_{v.name}", space, Shape.array(v.dtype, dims)) for v in owners.values()}
        cells = {value: element(buffers[owner], index) for value, owner in owners.items()}
        cached.append(nest._replace(point=nest.point._replace(cached=cells)))
    return cached


def _spare_register_bytes(threads: int) -> int:
    """A block has 256 KB of registers, of which each thread needs about 120 bytes for other work."""
    return min(3 * 4 * MAX_CACHED_ELEMENTS, 2**18 // threads - 120)


def _share_buffers(
    values: Sequence[Instruction], lifetimes: Mapping[Instruction, range]
) -> dict[Instruction, Instruction]:
    """Map each value, in the order of storing, to the value whose buffer it uses, as in linear-scan allocation.

    The last value that a pass stores may overwrite one that the same pass reads for the last time.
    """
    owners: dict[Instruction, Instruction] = {}
    contents: dict[Instruction, Instruction] = {}
    values = sorted(values, key=lambda value: lifetimes[value].start)
    for value, following in zip(values, [*values[1:], None], strict=True):
        start = lifetimes[value].start
        is_last = following is None or lifetimes[following].start > start
        free = (o for o, held in contents.items() if o.dtype is value.dtype and lifetimes[held].stop <= start + is_last)
        owners[value] = next(free, value)
        contents[owners[value]] = value
    return owners
