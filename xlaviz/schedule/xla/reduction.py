"""XLA's view of a reduction: one pass, in which each root is an epilogue of one reduce or is a side output."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from xlaviz.analysis.fusion import Fusion, Root
from xlaviz.analysis.reductions import kept_shape, reduction_shape
from xlaviz.hlo.module import Instruction
from xlaviz.indexing.expr import Constraint
from xlaviz.indexing.index import Index, IndexLike
from xlaviz.ir.body import Launch
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, Refusal, bitcast, grid, names, reindex, require, store
from xlaviz.schedule.reduction import Reduction
from xlaviz.schedule.steps import Bindings, Loop, Move, Shuffle, Step, repeat
from xlaviz.tables import counted


class XlaReduction(Reduction):
    @staticmethod
    def of(fusion: Fusion, device: Device, kind: str) -> XlaReduction:
        """Use the roots that XLA would tile or, if there are none, all the roots whose hero is a reduce."""
        roots = fusion.reductions or tuple(root for root in fusion.roots if reduction_shape(root.hero))
        shapes = dict.fromkeys(filter(None, (reduction_shape(root.hero) for root in roots)))
        if not shapes:
            raise Refusal(
                "no root's hero is a reduce that may be reordered "
                "and whose kept or reduced dimensions are adjacent in memory"
            )
        shape, *others = shapes
        require(not others, f"the heroes have different shapes: {' and '.join(f'a {s}' for s in shapes)}")
        require(shape.kind == kind, f"%{roots[0].hero.name} is a {shape}, and this emitter is for {kind}s")
        size, side_outputs = math.prod(shape.dims), fusion.side_outputs(roots)
        for root in side_outputs:
            require(root.shape.size == size, f"%{root.value.name} differs in size from the input of the reduce")
        return XlaReduction(fusion, device, shape, _heroes(roots), roots, side_outputs)

    @cached_property
    def groups(self) -> tuple[XlaReduction, ...]:
        """The parts of the reduction that share no work. Each runs in its own blocks."""
        groups = []
        for roots in self.fusion.groups(self.results):
            results = tuple(root for root in self.results if root in roots)
            side_outputs = tuple(root for root in self.side_outputs if root in roots)
            groups.append(replace(self, reduces=_heroes(results), results=results, side_outputs=side_outputs))
        return tuple(groups)

    def vector_size(self, length: int, threads: int) -> tuple[int, str]:
        """Return XLA's vector size for `length` contiguous elements that `threads` threads read, and the reason."""
        bits = self.fusion.bits_in
        if length % 2:
            return 1, f"the contiguous length, {length}, is odd"
        if length < 2 * threads:
            return 1, f"{length} contiguous elements are too few to give each of {threads} threads two"
        if any(operand.dtype.kind == "complex" for reduce in self.reduces for operand in reduce.operands):
            return 1, "the elements are complex numbers"
        if bits >= 64:
            return 1, "no operand is narrower than 64 bits"
        if bits >= 32:
            return 2, f"{length} is even, and XLA uses 4 only if an operand is narrower than 32 bits"
        if length % 4 or length < 4 * threads:
            return 2, f"{length} is even, but does not divide into vectors of 4 for all {threads} threads"
        return 4, f"an operand has only {bits} bits, and {length} divides into vectors of 4 for all {threads} threads"

    def launch(self, threads: int, blocks: int, why: Explanation) -> Launch:
        results = counted(math.prod(self.shape.kept), "result")
        why.append(f"The grid has {counted(blocks, 'block')} for {results}, and no result is split between blocks.")
        if len(self.groups) > 1:
            why.append(f"The roots form {len(self.groups)} groups that share no work, and bl_z selects the group.")
        if self.side_outputs:
            why.append(f"Side outputs are stored while the input is read: {names(r.value for r in self.side_outputs)}.")
        if epilogues := [root.value for root in self.results if root.value is not root.hero]:
            why.append(f"The thread that holds a finished result also computes the epilogue: {names(epilogues)}.")
        if not self.shape.race_free:
            why.append(f"One block reduces all {counted(self.shape.length, 'element')}; XLA would use two kernels.")
        return Launch(threads, grid(blocks, self.device, len(self.groups), halving=True))

    def for_each_group(self, launch: Launch, kernel: Callable[[XlaReduction], Iterable[Step]]) -> tuple[Step, ...]:
        """Return the steps of `kernel` for each group, guarded so that only that group's blocks run them."""
        bodies = [tuple(step for step in kernel(group) if group.results or _does_work(step)) for group in self.groups]
        if len(bodies) == 1:
            return bodies[0]
        return tuple(Loop((), body, (launch.group.equals(g),)) for g, body in enumerate(bodies))

    def accumulate(
        self, partials: Bindings, index: Sequence[Index], over: Sequence[Index], *guards: Constraint
    ) -> Loop:
        """Return the loop that accumulates the elements at an input index, and stores the side outputs there."""
        return repeat(over, self.visit(index, partials, self.side_outputs), guards)

    def finish(self, totals: Bindings, index: Sequence[Index], over: Sequence[Index], *guards: Constraint) -> Loop:
        """Return the loop that applies each epilogue and stores it at a result index."""
        return repeat(over, (self.store_result(root, index, totals) for root in self.results), guards)

    def store_result(self, root: Root, index: Sequence[IndexLike], totals: Bindings) -> Move:
        """XLA allows a hero's result to have its dimensions in another order than they have in its input."""
        in_hero = reindex(index, self.shape.kept, kept_shape(root.hero))
        return store(self.fusion, root, bitcast(in_hero, root.hero_shape, root.shape), {root.hero: totals[root.hero]})


def shuffle_down(partials: Bindings, lane: Index, lanes: int) -> Iterator[Shuffle]:
    """Combine every `lanes` adjacent lanes, a power of two, into the first. The distances are lanes/2, ..., 2, 1."""
    for power in reversed(range(lanes.bit_length() - 1)):
        yield from (Shuffle(cell, (lane + (1 << power)).expr) for cell in partials.values())


def _heroes(roots: Iterable[Root]) -> tuple[Instruction, ...]:
    return tuple(dict.fromkeys(root.hero for root in roots))


def _does_work(step: Step) -> bool:
    return isinstance(step, Loop) and bool(step.steps)
