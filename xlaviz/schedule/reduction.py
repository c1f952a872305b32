"""The reduction builder: the steps of a reduction kernel, for any assignment of elements to threads or vector lanes.

The emitters in `xla/`, `tuned/` and `cpu/` decide who visits which element and how partial results meet. What happens
at an element, between two passes and at a finished result is written here.

An *input index* has three entries: (major reduced, kept, minor reduced) for a row reduction, and (major kept, reduced,
minor kept) for a column reduction. A *result index* has only the kept entries. A *total* is a fully reduced value.
`Bindings` map an HLO value to the cell that a step reads in place of computing it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from types import MappingProxyType
from typing import NamedTuple, Protocol

from xlaviz.analysis.fusion import Fusion, Root
from xlaviz.analysis.reducers import partial_dtypes
from xlaviz.analysis.reduction_passes import ReductionPasses, find_reduction_passes
from xlaviz.analysis.reductions import ReductionShape, reduction_shape
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import Constraint
from xlaviz.indexing.index import Index, IndexLike
from xlaviz.ir.body import Buffer, Element, Launch, Space, element
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Refusal, output, reindex, store
from xlaviz.schedule.steps import Accumulate, Bindings, Loop, Move, Schedule, Step, repeat
from xlaviz.tables import counted

Indices = tuple[IndexLike, ...]
EMPTY: Mapping = MappingProxyType({})


@dataclass(frozen=True)
class ValueBuffers:
    """One buffer for each of several HLO values, all of one shape. Indexing gives the same cell of each."""

    buffers: Mapping[Instruction, Buffer] = field(default_factory=dict)

    def __getitem__(self, index: IndexLike | Indices) -> dict[Instruction, Element]:
        return {value: buffer[index] for value, buffer in self.buffers.items()}

    def __or__(self, other: ValueBuffers) -> ValueBuffers:
        return ValueBuffers({**self.buffers, **other.buffers})

    def __iter__(self) -> Iterator[Instruction]:
        return iter(self.buffers)

    def __len__(self) -> int:
        return len(self.buffers)


def each(
    step: type[Move | Accumulate], dest: Bindings, source: Bindings, over: Iterable[Index] = (), *guards: Constraint
) -> Loop:
    """Return a loop that moves or accumulates each reduce's `source` cell into its `dest` cell."""
    return repeat(over, (step(cell, source[reduce]) for reduce, cell in dest.items()), guards)


class InputPoint(NamedTuple):
    """An input element that is being visited, and where the values that belong to it are stored."""

    input_index: Indices
    partial_index: Indices
    """The cell of the partial results that the element is accumulated into."""
    total_index: Indices
    """The cell that holds the finished results of earlier passes for the element's row or column."""
    cached: Bindings = EMPTY
    """The cells that keep the element's values from one pass to a later one."""
    staged_inputs: Bindings = EMPTY
    """The cells into which the element's inputs have already been copied."""
    staged_outputs: Mapping[Root, Element] = EMPTY
    """The cells that receive the element's side outputs instead of global memory."""


class ResultPoint(NamedTuple):
    """A result that has been reduced as far as this kernel, or this part of it, takes it."""

    result_index: Indices
    total_index: Indices
    unfinished: Bindings = EMPTY
    """If the epilogue is applied later, the cells that receive the totals until then."""


class ReductionMapping(Protocol):
    """An assignment of a reduction's elements to threads or vector lanes."""

    @property
    def partial_dims(self) -> Sequence[int]:
        """The shape of the local buffer that accumulates one reduce."""

    @property
    def total_dims(self) -> Sequence[int]:
        """The shape of the local buffer that holds one value for each result."""

    def over_inputs(self, partials: ValueBuffers, body: Callable[[InputPoint], Iterable[Step]]) -> Iterable[Step]:
        """Return the loops that run `body` once for each input element. `partials` must be empty when they start."""

    def combine(self, partials: ValueBuffers) -> Generator[Step, None, ValueBuffers]:
        """Yield the steps that combine the partial results of each row or column, and return the totals."""

    def over_results(self, body: Callable[[ResultPoint], Iterable[Step]], *, once: bool) -> Iterable[Step]:
        """Return the loops that run `body` for each result: `once`, or else in every thread that works on it."""


@dataclass(frozen=True)
class Reduction:
    """Reduces of one shape that one kernel computes together, and the roots that it stores."""

    fusion: Fusion
    device: Device
    shape: ReductionShape
    reduces: tuple[Instruction, ...]
    results: tuple[Root, ...]
    """The roots that have one element for each result."""
    side_outputs: tuple[Root, ...]
    """The roots that have one element for each input element."""
    scratch: ValueBuffers = field(default=ValueBuffers(), kw_only=True)
    """In the second kernel of a split reduction, the first kernel's partial results. They replace the inputs."""

    def partials(
        self, name: str, dims: Sequence[int] = (), space: Space = "local", of: Iterable[Instruction] | None = None
    ) -> ValueBuffers:
        """Return a buffer of partial results for each reduce, or for each one in `of`."""
        heroes = (root.hero for root in self.fusion.roots if root.hero.opcode == "reduce")
        is_only = len({*self.reduces, *heroes}) == 1
        buffers = {}
        for reduce in self.reduces if of is None else of:
            shape = Shape.array(reduce.operands[0].dtype, dims)
            buffers[reduce] = Buffer(name if is_only else f"{name}_{reduce.name}", space, shape, reduce=reduce)
        return ValueBuffers(buffers)

    def at(self, array: Buffer | Instruction, index: Sequence[IndexLike]) -> Element:
        """Return the element at an input index of an array that is as large as the input."""
        return element(array, reindex(index, self.shape.dims, array.shape))

    def visit(
        self,
        index: Sequence[IndexLike],
        partials: Bindings,
        side_outputs: Iterable[Root],
        bindings: Bindings = EMPTY,
        staged_outputs: Mapping[Root, Element] = EMPTY,
    ) -> Iterator[Step]:
        """Yield the steps for one input element: accumulate it for each reduce, and store the side outputs."""
        for reduce, cell in partials.items():
            source = self.scratch.buffers.get(reduce, reduce.operands[0])
            yield Accumulate(cell, self.at(source, index), bindings=dict(bindings))
        for root in side_outputs:
            at = reindex(index, self.shape.dims, root.shape)
            dest = staged_outputs.get(root) or output(self.fusion, root, at)
            yield Move(dest, element(root.value, at, root.part), bindings=dict(bindings))

    def store_result(self, root: Root, index: Sequence[IndexLike], totals: Bindings) -> Move:
        """Return the step that applies a root's epilogue to the totals, and stores it at a result index."""
        return store(self.fusion, root, reindex(index, self.shape.kept, root.shape), totals)

    def schedule(self, emitter: str, launch: Launch, steps: Iterable[Step], vector: int, why: list[str]) -> Schedule:
        if self.scratch:
            results = math.prod(self.shape.kept)
            parts = counted(math.prod(self.shape.dims) // results, "partial result")
            why = [f"This second kernel finishes {counted(results, 'result')}, each from {parts}.", *why]
        return Schedule(self.fusion.computation, self.device, launch, tuple(steps), emitter, vector, tuple(why))


@lru_cache(maxsize=256)
def pass_plan_of(fusion: Fusion) -> ReductionPasses | None:
    """Return a fusion's passes over its input, or None if a large reduce would fall outside them and run serially."""
    instructions = fusion.computation.instructions
    pass_plan = find_reduction_passes(instructions, (root.value for root in fusion.roots))
    long = (i for i in instructions if (shape := reduction_shape(i)) and shape.tileable)
    return pass_plan if pass_plan and all(i in pass_plan.reduces for i in long) else None


@dataclass(frozen=True)
class MultiPassReduction(Reduction):
    """A reduction in which a reduce or a root may need the results of earlier reduces, as in a softmax."""

    pass_plan: ReductionPasses

    @staticmethod
    def of(fusion: Fusion, device: Device) -> MultiPassReduction:
        if not (pass_plan := pass_plan_of(fusion)):
            raise Refusal(
                "the fusion must be built around reduces that have one shape and may be reordered, "
                "and each root must have the shape of their input or of their result"
            )
        results = tuple(root for root in fusion.roots if not pass_plan.has_input_size(root.value))
        side_outputs = tuple(root for root in fusion.roots if pass_plan.has_input_size(root.value))
        return MultiPassReduction(fusion, device, pass_plan.shape, pass_plan.reduces, results, side_outputs, pass_plan)

    def second_kernel(self, shape: ReductionShape) -> MultiPassReduction:
        """Return the reduction that finishes this one, from partial results of this shape in global memory."""
        return replace(self, shape=shape, side_outputs=(), scratch=self.partials("parts", shape.dims, "scratch"))

    @property
    def is_one_pass(self) -> bool:
        return self.pass_plan.passes == 1

    @property
    def element_bytes(self) -> int:
        """The size of the widest element that the kernel streams to or from global memory."""
        return self.widest_field_bytes if self.scratch else self.pass_plan.element_bytes

    @cached_property
    def _field_bytes(self) -> list[int]:
        return [dtype.bytes for reduce in self.reduces for dtype in partial_dtypes(reduce)]

    @property
    def widest_field_bytes(self) -> int:
        return max(self._field_bytes)

    @property
    def partial_bytes(self) -> int:
        """The total size of one partial result of every reduce."""
        return sum(self._field_bytes)

    @property
    def has_multi_field_accumulator(self) -> bool:
        """Whether a partial result has several fields, as in an argmax, which makes combining two of them costly."""
        return len(self._field_bytes) > len(self.reduces)

    def steps(self, mapping: ReductionMapping) -> Iterator[Step]:
        """Yield the whole kernel: each pass and the combining of its partial results, and then the epilogue."""
        pass_plan, totals = self.pass_plan, ValueBuffers()
        for number in range(pass_plan.passes):
            reduces = [reduce for reduce in self.reduces if pass_plan.passes_before[reduce] == number + 1]
            partials = self.partials("partial", mapping.partial_dims, of=reduces)
            yield from mapping.over_inputs(partials, partial(self._visit_in_pass, number, partials, totals))
            if partials:
                totals |= yield from mapping.combine(partials)
            # A value such as a mean is computed once for each result, rather than once for each element.
            for value in (value for value in pass_plan.per_row_values if pass_plan.passes_before[value] == number + 1):
                buffer = Buffer(value.name, "local", Shape.array(value.dtype, mapping.total_dims))
                yield from mapping.over_results(partial(self._compute_per_row_value, value, buffer, totals), once=False)
                totals |= ValueBuffers({value: buffer})
        if self.results:
            yield from mapping.over_results(partial(self._finish, totals), once=True)

    def _visit_in_pass(
        self, number: int, partials: ValueBuffers, totals: ValueBuffers, point: InputPoint
    ) -> Iterator[Step]:
        index, lifetimes = point.input_index, self.pass_plan.live_ranges
        reused = {value: cell for value, cell in point.cached.items() if number in lifetimes[value][1:]}
        bindings = {**totals[point.total_index], **point.staged_inputs, **reused}
        side_outputs = (root for root in self.side_outputs if self.pass_plan.passes_before[root.value] == number)
        yield from self.visit(index, partials[point.partial_index], side_outputs, bindings, point.staged_outputs)
        # Values are cached last, because one may overwrite the cell of a value that the steps above read.
        for value, cell in point.cached.items():
            if lifetimes[value].start == number:
                yield Move(cell, self.at(value, index), bindings=bindings)

    def _compute_per_row_value(
        self, value: Instruction, buffer: Buffer, totals: ValueBuffers, point: ResultPoint
    ) -> Iterator[Step]:
        source = element(value, reindex(point.result_index, self.shape.kept, value.shape))
        yield Move(buffer[point.total_index], source, bindings=totals[point.total_index])

    def _finish(self, totals: ValueBuffers, point: ResultPoint) -> list[Step]:
        cells = totals[point.total_index]
        if point.unfinished:
            return [Move(dest, cells[reduce]) for reduce, dest in point.unfinished.items()]
        return [self.store_result(root, point.result_index, cells) for root in self.results]
