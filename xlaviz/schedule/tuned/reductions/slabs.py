"""The slabs emitter: a block copies many short rows, or many small matrices, to shared memory and reduces them there.

A *slab* is one such row or matrix. All loads and stores of global memory are contiguous, aligned vectors, whether a
row has 3 elements or 49.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from xlaviz.analysis.fusion import Fusion
from xlaviz.hlo.memory import index_at
from xlaviz.hlo.shape import DType, Shape
from xlaviz.indexing.index import Index, cdiv, ravel, unravel
from xlaviz.indexing.powers import is_power_of_two, round_down, round_up
from xlaviz.ir.body import Buffer, Launch, element
from xlaviz.ir.hardware import ALIGNMENT, BANKS, WORD
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import grid, output, require, store
from xlaviz.schedule.reduction import MultiPassReduction, ValueBuffers
from xlaviz.schedule.steps import Barrier, Move, Schedule, Step, loop, repeat
from xlaviz.schedule.tuned.reductions.groups import ThreadGroup
from xlaviz.schedule.tuned.reductions.mapping import GroupMapping, InputLoop, strided_loops, with_caches
from xlaviz.schedule.tuned.reductions.sizing import MAX_CACHED_ELEMENTS, THREADS, widest_vector
from xlaviz.tables import counted


class Slabs(NamedTuple):
    """The input as `number` matrices of `length` rows by `columns`. In a row reduction, each has one column."""

    number: int
    length: int
    columns: int
    pitch: int = 0
    """The distance between two slabs in shared memory, in elements."""
    per_block: int = 1

    @property
    def size(self) -> int:
        return self.length * self.columns


def emit_slabs(fusion: Fusion, device: Device, *, tile: int | None = None, parts: int | None = None) -> Schedule:
    """A block takes `tile` slabs, and `parts` threads share each result."""
    reduction = MultiPassReduction.of(fusion, device)
    shape = reduction.shape
    require(not shape.is_row or shape.dims[0] == 1, "the rows that make up one result are not adjacent in memory")
    slabs = Slabs(*shape.dims[1:], 1) if shape.is_row else Slabs(*shape.dims)
    slabs = slabs._replace(pitch=_pitch(reduction, slabs))
    slabs = slabs._replace(per_block=tile or _slabs_per_block(reduction, slabs))
    group = _group(reduction, slabs, parts)
    copied = counted(slabs.per_block, *(("row",) if shape.is_row else ("matrix", "matrices")))
    why = [
        f"Each block copies {copied} of {slabs.size} elements to shared memory, in aligned vectors.",
        f"Each result is then reduced from shared memory by {counted(group.height, 'thread')}.",
    ]
    if slabs.pitch > slabs.size:
        why.append(f"The copies are {slabs.pitch} elements apart, so that neighbouring threads read different banks.")
    steps = list(_kernel(group, slabs, why))
    v = max(widest_vector(reduction), _result_vector(reduction))
    return reduction.schedule("slabs", group.launch, steps, v, why)


def _kernel(group: ThreadGroup, slabs: Slabs, why: list[str]) -> Iterator[Step]:
    """Copy the inputs to shared memory, reduce there, and copy the side outputs and the results out."""
    reduction, launch, fusion = group.reduction, group.launch, group.reduction.fusion
    is_row, first_slab, mapping = reduction.shape.is_row, launch.block * slabs.per_block, _mapping(group, slabs)

    def shared(name: str, dtype: DType) -> Buffer:
        return Buffer(name, "shared", Shape.array(dtype, (slabs.per_block, slabs.pitch)))

    inputs = ValueBuffers(
        {source: shared(f"tile_{source.name}", source.dtype) for source in reduction.pass_plan.sources}
    )
    outputs = {root: shared(f"result{root.number}", root.shape.dtype) for root in reduction.side_outputs}
    totals = reduction.partials("results", (slabs.per_block, slabs.columns), "shared")

    def staged(nest: InputLoop) -> InputLoop:
        slab, row, column = (*nest.point.input_index[1:], 0) if is_row else nest.point.input_index
        cell = (slab - first_slab, ravel((row, column), (slabs.length, slabs.columns)))
        cells = {root: buffer[cell] for root, buffer in outputs.items()}
        return nest._replace(point=nest.point._replace(staged_inputs=inputs[cell], staged_outputs=cells))

    def load(position: Index, cell: tuple[Index, ...]) -> Iterator[Move]:
        return (Move(dest, element(value, index_at(value.shape, position))) for value, dest in inputs[cell].items())

    def store_side_outputs(position: Index, cell: tuple[Index, ...]) -> Iterator[Move]:
        return (Move(output(fusion, root, index_at(root.shape, position)), b[cell]) for root, b in outputs.items())

    def store_results(position: Index, cell: tuple[Index, ...]) -> Iterator[Move]:
        return (store(fusion, root, index_at(root.shape, position), totals[cell]) for root in reduction.results)

    loops = with_caches(list(map(staged, mapping.loops)), group, 0, why)
    result = (mapping.result_index[0] - first_slab, 0 if is_row else mapping.result_index[1])
    if inputs:
        yield from _copy(launch, slabs, slabs.size, widest_vector(reduction), load)
        yield Barrier()
    yield from reduction.steps(replace(mapping, loops=loops, unfinished=totals[result]))
    yield Barrier()
    if outputs:
        yield from _copy(launch, slabs, slabs.size, widest_vector(reduction), store_side_outputs)
    if reduction.results:
        yield from _copy(launch, slabs, slabs.columns, _result_vector(reduction), store_results)


def _mapping(group: ThreadGroup, slabs: Slabs) -> GroupMapping:
    """Thread x takes a result, and thread y a part of it. The parts are in different warps, so they cannot conflict."""
    reduction, k, v = group.reduction, group.accumulator, _shared_vector(group.reduction, slabs)
    result = k * group.width + _interleaved(
        group, slabs.length * reduction.element_bytes if slabs.columns == 1 else WORD
    )
    slab, column = group.launch.block * slabs.per_block + result // slabs.columns, result % slabs.columns
    exists, lane, loops = (result < slabs.per_block * slabs.columns, slab < slabs.number), loop("s3", v), []
    for s2, vector, needs_guard in strided_loops("s2", group.y, group.height, slabs.length // v):
        index = (0, slab, vector * v + lane) if reduction.shape.is_row else (slab, vector, column)
        loops.append(InputLoop.of((k, s2, lane), exists + (vector < slabs.length // v,) * needs_guard, index, k))
    return GroupMapping(group, loops, (slab,) if reduction.shape.is_row else (slab, column), exists)


def _interleaved(group: ThreadGroup, row_bytes: int) -> Index:
    """Return a thread's row. If rows are not whole words, a warp takes every second or fourth, to stay word-aligned."""
    warp = group.reduction.device.warp
    apart = math.gcd(WORD // math.gcd(row_bytes, WORD), 1 if group.width % warp else group.width // warp)
    chunk, within = divmod(group.x, warp * apart)
    return (chunk * warp + within % warp) * apart + within // warp


def _copy(
    launch: Launch, slabs: Slabs, size: int, v: int, moves: Callable[[Index, tuple[Index, ...]], Iterable[Move]]
) -> Iterator[Step]:
    """Yield a block's copy of `size` elements for each slab. A last block with fewer slabs uses scalar accesses."""
    b, t, count = launch.block, launch.thread, slabs.per_block * size
    (full_blocks, remainder), v = divmod(slabs.number, slabs.per_block), math.gcd(count, v)

    def at(offset: Index) -> Iterable[Move]:
        return moves(b * count + offset, unravel(offset, (slabs.per_block, size)))

    lane = loop("s3", v)
    for s2, vector, needs_guard in strided_loops("s2", t, launch.threads, count // v) if full_blocks else ():
        yield repeat([s2, lane], at(vector * v + lane), [b < full_blocks, *[vector < count // v] * needs_guard])
    if remainder:
        s2 = loop("s2", cdiv(remainder * size, launch.threads))
        offset = s2 * launch.threads + t
        yield repeat([s2], at(offset), [b.equals(full_blocks), offset < remainder * size])


def _group(reduction: MultiPassReduction, slabs: Slabs, parts: int | None) -> ThreadGroup:
    """Return the block as one group, with about one thread for each result along x and `parts` threads along y."""
    results = slabs.per_block * slabs.columns
    per_thread = cdiv(results, THREADS)
    require(per_thread <= MAX_CACHED_ELEMENTS, f"{results} results are too many for one block")
    width, vectors = cdiv(results, per_thread), slabs.length // _shared_vector(reduction, slabs)
    parts = parts or min(round_down(THREADS // width) if 2 * width < THREADS else 1, round_down(vectors))
    require(is_power_of_two(parts), f"the number of parts, {parts}, is not a power of two")
    launch = Launch(width * parts, grid(cdiv(slabs.number, slabs.per_block), reduction.device))
    return ThreadGroup(reduction, launch, parts, width, loop("s1", per_thread))


def _shared_vector(reduction: MultiPassReduction, slabs: Slabs) -> int:
    """Return how many elements a thread reads from shared memory at once."""
    return math.gcd(slabs.length, widest_vector(reduction)) if slabs.columns == 1 else 1


def _result_vector(reduction: MultiPassReduction) -> int:
    """Return how many results a thread stores at once: 16 bytes of output, from at most 32 of shared memory."""
    widths = (root.shape.dtype.bytes for root in reduction.results)
    return ALIGNMENT // max(reduction.widest_field_bytes // 2, 1, *widths)


def _pitch(reduction: MultiPassReduction, slabs: Slabs) -> int:
    """Return a distance between slabs that avoids bank conflicts, and keeps every vector whole and aligned."""
    size, columns, v = slabs.size, slabs.columns, widest_vector(reduction)
    all_banks = BANKS * WORD // reduction.element_bytes
    if size % v or columns >= all_banks:
        return size
    if columns <= v:
        return (size // v | 1) * v
    return size + (cdiv(columns, v) * v - size) % all_banks


def _slabs_per_block(reduction: MultiPassReduction, slabs: Slabs) -> int:
    """Take enough slabs to fill whole vectors and to give a warp a result for each lane, and more if limits allow."""
    device, v = reduction.device, widest_vector(reduction)
    staged = (
        *(source.dtype for source in reduction.pass_plan.sources),
        *(r.shape.dtype for r in reduction.side_outputs),
    )
    slab_bytes = sum(dtype.bytes for dtype in staged) * slabs.pitch
    slab_bytes += slabs.columns * reduction.partial_bytes if reduction.results else 0
    aligned = v // math.gcd(slabs.size, v)
    fitting = (device.shared_per_block - THREADS * reduction.partial_bytes * 2) // slab_bytes
    require(aligned <= fitting, f"the smallest aligned tile would need {aligned * slab_bytes} bytes of shared memory")
    limits = (
        fitting,
        (device.shared_per_core * THREADS // device.threads_per_core - 1024) // slab_bytes,  # Full occupancy.
        slabs.number // (2 * device.cores),  # Two blocks for each SM.
        MAX_CACHED_ELEMENTS * THREADS // slabs.size,
        max(4, _result_vector(reduction)) * THREADS // slabs.columns,
    )
    return max(aligned, min(round_up(cdiv(device.warp, slabs.columns)), round_down(fitting)), round_down(min(limits)))
