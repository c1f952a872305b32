"""The loop emitter: thread t of block b computes the elements at positions (b*T + t)*u + s0, for s0 < u."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from xlaviz.analysis.fusion import Fusion
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import Constraint
from xlaviz.indexing.index import Index, cdiv
from xlaviz.ir.body import Launch
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, grid, reindex, require_no_scatter, store_roots
from xlaviz.schedule.steps import Loop, Schedule, Step, loop, repeat
from xlaviz.tables import counted


def emit_loop(
    fusion: Fusion, device: Device, *, threads: int | None = None, vector_size: int | None = None
) -> Schedule:
    require_no_scatter(fusion)
    why, largest = Explanation(), fusion.sizes[0]
    u = why.choose("The vector size", vector_size, *unroll_factor(fusion, device, largest))
    mapping = linear_mapping(largest, u, threads, device, why)
    if folds := fusion.folds:
        why.append(f"Each thread computes the elements of %{folds[0].name} that it needs in a serial loop.")

    steps = tuple(mapping.over(size, store_roots(fusion, size, mapping.index)) for size in fusion.sizes)
    return Schedule(fusion.computation, device, mapping.launch, steps, "loop", u, tuple(why))


@dataclass(frozen=True, slots=True)
class LinearMapping:
    """Consecutive threads take consecutive vectors of an array. `lane` is the loop over the elements of a vector."""

    launch: Launch
    lane: Index
    position: Index

    def index(self, shape: Shape) -> tuple[Index, ...]:
        return reindex((self.position,), (shape.size,), shape)

    def over(self, size: int, steps: Iterable[Step], guards: Iterable[Constraint] = ()) -> Loop:
        """Return a loop that runs the steps at each of the first `size` positions in memory."""
        return repeat([self.lane], steps, [self.position < size, *guards])


def linear_mapping(size: int, u: int, threads: int | None, device: Device, why: Explanation) -> LinearMapping:
    """Choose the launch in which each thread takes `u` of `size` elements."""
    needed = cdiv(size, u)
    reason = (
        f"it takes {counted(needed, 'thread')} to cover {counted(size, 'element')}, and XLA's blocks have up to 128"
    )
    threads = why.choose("The block size", threads, min(128, needed), reason)
    launch, s0 = Launch(threads, grid(cdiv(needed, threads), device)), loop("s0", u)
    why.append(f"The grid has {counted(launch.blocks, 'block')}, which is enough for {counted(needed, 'thread')}.")
    return LinearMapping(launch, s0, (launch.block * threads + launch.thread) * u + s0)


def unroll_factor(fusion: Fusion, device: Device, size: int) -> tuple[int, str]:
    """Return how many elements XLA gives a thread, and why."""
    resident = device.resident_threads
    capacity = f"the {device.cores} x {device.threads_per_core} = {resident} threads that {device.name} runs at once"
    if size < resident:
        u, reason = 1, f"the number of elements, {size}, is less than {capacity}"
    elif costly := next(filter(_prevents_unrolling, fusion.computation.instructions), None):
        u, reason = 1, f"the {costly.opcode} %{costly.name} would be too much code if it were unrolled"
    else:
        u, reason = math.gcd(size, 4), f"there are enough elements for {capacity}, and XLA then takes gcd({size}, 4)"
    least = elements_per_byte(fusion)
    return (u, reason) if u >= least else (least, "two threads must not write to the same byte")


def elements_per_byte(fusion: Fusion) -> int:
    """Return how many of the narrowest root's elements fill a byte."""
    return max(1, math.ceil(8 / fusion.bits_out))


def _prevents_unrolling(instruction: Instruction) -> bool:
    match instruction.opcode:
        case "reduce":
            return instruction.shape.is_tuple
        case "concatenate":
            return len(instruction.operands) > 10
        case "reduce-window":
            return math.prod(dimension.size for dimension in instruction.get("window", ())) > 8
    return instruction.opcode in ("dot", "sort")
