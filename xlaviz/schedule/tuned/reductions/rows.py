"""The rows emitter, (B, K, R) -> (K): a group of threads reads each row in aligned vectors, wherever the row starts."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.reductions import ReductionShape
from xlaviz.indexing.expr import Guards
from xlaviz.indexing.index import Index, IndexLike, cdiv
from xlaviz.indexing.powers import is_power_of_two, round_down, round_up
from xlaviz.ir.body import Launch
from xlaviz.ir.hardware import ALIGNMENT, SECTOR
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import grid, require
from xlaviz.schedule.reduction import MultiPassReduction
from xlaviz.schedule.steps import Schedule, loop
from xlaviz.schedule.tuned.reductions.groups import ThreadGroup
from xlaviz.schedule.tuned.reductions.mapping import GroupMapping, InputLoop, strided_loops, with_caches
from xlaviz.schedule.tuned.reductions.sizing import (
    LOADS_IN_FLIGHT,
    MAX_CACHED_ELEMENTS,
    MAX_SERIAL_LOADS,
    SPLIT_ELEMENTS,
    THREADS,
    cached_elements,
    one_wave,
    split_count,
    widest_vector,
)
from xlaviz.tables import counted

SPLIT_BYTES = 160_000
"""One SM takes about as long to fetch this much as a second kernel takes to launch."""


class RowSplit(NamedTuple):
    """Into how many parts the work for one result is divided: along the row (R), and along the batch (B)."""

    row: int
    batch: int

    @property
    def size(self) -> int:
        return self.row * self.batch


class RowSizes(NamedTuple):
    vector_size: int
    threads: RowSplit
    """The threads of one group."""
    groups: RowSplit
    """The groups that share one result. With more than one, a second kernel combines their partial results."""
    rows_per_group: int
    groups_per_block: int


def emit_rows(
    fusion: Fusion,
    device: Device,
    *,
    lanes: int | None = None,
    splits: int | None = None,
    vector_size: int | None = None,
) -> tuple[Schedule, ...]:
    """A group of `lanes` threads shares a row, and `splits` such groups share a long one."""
    reduction = MultiPassReduction.of(fusion, device)
    require(reduction.shape.is_row, f"this is a {reduction.shape}, and the emitter is for rows")
    return reduce_rows(reduction, lanes, splits, vector_size)


def reduce_rows(
    reduction: MultiPassReduction, lanes: int | None = None, splits: int | None = None, vector_size: int | None = None
) -> tuple[Schedule, ...]:
    (_, results, length), device = reduction.shape.dims, reduction.device
    v, threads, groups, rows_per_group, per_block = sizes = _sizes(reduction, lanes, splits, vector_size)
    launch = Launch(per_block * threads.size, grid(cdiv(results * groups.size, per_block * rows_per_group), device))
    mapping, part = _mapping(reduction, launch, sizes)
    part_name = "row" if groups.size == 1 else "part of a row"
    why = [f"Each {part_name} is read by {counted(threads.size, 'thread')}, in vectors of {v}."]
    if rows_per_group > 1:
        why.append(f"Each group of threads takes {rows_per_group} rows, to keep several loads in flight.")
    if length % v:
        why.append(f"A row of {length} is not a whole number of vectors, so its unaligned ends use scalar loads.")
    if groups.size == 1:
        spare = device.shared_opt_in - reduction.partial_bytes * launch.threads // 2
        mapping = replace(mapping, loops=with_caches(mapping.loops, mapping.group, spare, why))
        return (reduction.schedule("rows", launch, reduction.steps(mapping), v, why),)
    why.append(f"One group per row would leave SMs idle, so each row is split among {groups.size} groups.")
    second = reduction.second_kernel(ReductionShape("row", (1, results, groups.size)))
    mapping = replace(mapping, unfinished=second.scratch[0, *mapping.result_index, part])
    return reduction.schedule("rows", launch, reduction.steps(mapping), v, why), *reduce_rows(second, splits=1)


def _mapping(reduction: MultiPassReduction, launch: Launch, sizes: RowSizes) -> tuple[GroupMapping, Index]:
    """Return the elements that each thread visits, and which part of its row a thread's group takes."""
    (batch, results, _), (v, threads, groups, rows_per_group, per_block) = reduction.shape.dims, sizes
    t, k, tasks = launch.thread, loop("s1", rows_per_group), results * groups.size

    def task(n: IndexLike) -> Index:
        """Number a group's nth (row, part), so that each request of a warp is contiguous."""
        is_whole_warps = threads.size >= reduction.device.warp
        in_block = t // threads.size * rows_per_group + n if is_whole_warps else t // threads.size + n * per_block
        return launch.block * rows_per_group * per_block + in_block

    row, part = divmod(task(k), groups.size)
    start, step = part % groups.row * threads.row + t % threads.row, threads.row * groups.row
    first_batch = part // groups.row * threads.batch + t % threads.size // threads.row
    loops = []
    for s0, b, needs_guard in strided_loops("s0", first_batch, threads.batch * groups.batch, batch):
        in_batch = (b < batch,) * needs_guard
        for inner, column, guards in _aligned_vectors(reduction.shape, b * results + row, start, step, v):
            loops.append(InputLoop.of((s0, k, *inner), (task(k) < tasks, *in_batch, *guards), (b, row, column), k))
        for n in range(rows_per_group):
            nth = task(n) // groups.size
            for inner, column, guards in _unaligned_ends(reduction.shape, b * results + nth, start, step, v):
                loops.append(InputLoop.of((s0, *inner), (task(n) < tasks, *in_batch, *guards), (b, nth, column), n))
    return GroupMapping(ThreadGroup(reduction, launch, threads.size, 1, k), loops, (row,), (task(k) < tasks,)), part


RowLoop = tuple[tuple[Index, ...], Index, Guards]
"""The variables of a loop nest along a row, the column that it visits, and its guards."""


def _aligned_vectors(shape: ReductionShape, row: Index, start: Index, step: int, v: int) -> Iterator[RowLoop]:
    """Visit every `step`th of the aligned vectors that lie wholly in a row. Rows are numbered across the batch."""
    length, lane = shape.length, loop("s3", v)
    in_every_row = (length - _longest_head(shape, v)) // v
    for s2, vector, needs_guard in strided_loops("s2", start, step, in_every_row, length // v):
        column = -row * length % v + vector * v
        yield (s2, lane), column + lane, (column + v <= length,) * needs_guard


def _unaligned_ends(shape: ReductionShape, row: Index, start: Index, step: int, v: int) -> Iterator[RowLoop]:
    """Visit every `step`th of the elements before a row's first aligned vector, and of those after its last."""
    length = shape.length
    if longest := _longest_head(shape, v):
        s2 = loop("s2", cdiv(longest, step))
        yield (s2,), s2 * step + start, (s2 * step + start < -row * length % v,)
    if longest := longest or length % v:
        s2 = loop("s2", cdiv(longest, step))
        yield (s2,), length - 1 - s2 * step - start, (s2 * step + start < (row + 1) * length % v,)


def _longest_head(shape: ReductionShape, v: int) -> int:
    """Return the most elements that any row has before its first aligned vector."""
    batch, results, length = shape.dims
    return v - math.gcd(length, v) if batch * results > 1 else 0


def _sizes(reduction: MultiPassReduction, lanes: int | None, splits: int | None, vector_size: int | None) -> RowSizes:
    (batch, results, length), device, widest = reduction.shape.dims, reduction.device, widest_vector(reduction)
    v = vector_size or (widest if length >= 2 * widest else math.gcd(length, widest))
    require(v <= length, f"a vector of {v} is longer than a row of {length}")
    threads, groups = _split(reduction, length // v, lanes, splits)
    rows_per_group = 1
    if groups.size == 1:  # If a row takes only a load or two and there are plenty of rows, a group takes several.
        loads = cdiv(batch, threads.batch) * cdiv(length // v, threads.row)
        wanted = LOADS_IN_FLIGHT if reduction.is_one_pass else cached_elements(reduction) // widest
        rows_per_group = round_down(min(wanted // loads, results * threads.size // device.resident_threads))
    per_block = min(max(THREADS // threads.size, 1), round_up(cdiv(results * groups.size, device.cores)))
    return RowSizes(v, threads, groups, rows_per_group, max(per_block, device.warp // threads.size))


def alternative_split(reduction: MultiPassReduction) -> dict[str, int]:
    """Return the knobs of a split that may be faster, for rows that are not split by default."""
    (batch, _, length), loads = reduction.shape.dims, _widest_loads(reduction)
    if not reduction.is_one_pass or batch * length < SPLIT_ELEMENTS or _is_long(reduction, loads):
        return {}
    lanes, splits = _split_among_sms(reduction, THREADS, loads)
    return {"lanes": lanes, "splits": splits} if splits > 1 else {}


def alternative_groups(reduction: MultiPassReduction, lanes: int) -> dict[str, int]:
    """Return the knobs for groups of so many threads, with as many splits as suit that size."""
    loads = _widest_loads(reduction)
    return {"lanes": lanes, "splits": _splits(reduction, lanes, loads) if _is_long(reduction, loads) else 1}


def _widest_loads(reduction: MultiPassReduction) -> int:
    """Return how many of the widest vectors make up the input of one result."""
    batch, _, length = reduction.shape.dims
    return batch * (length // widest_vector(reduction))


def _is_long(reduction: MultiPassReduction, loads: int) -> bool:
    return reduction.is_one_pass and loads * ALIGNMENT > SPLIT_BYTES


def _splits(reduction: MultiPassReduction, size: int, loads: int) -> int:
    """Return how many groups of `size` threads should share the loads for one result."""
    device, threads = reduction.device, reduction.shape.dims[1] * size
    return max(1, split_count(device, cdiv(threads, THREADS), loads // size, one_wave(device, THREADS) // threads))


def _split_among_sms(reduction: MultiPassReduction, size: int, loads: int) -> tuple[int, int]:
    """Return the size and the number of a result's groups, which have as many threads as groups of `size` would.

    A group of one warp needs no barrier. So each warp is a group, unless that leaves the second kernel many results.
    """
    device, splits = reduction.device, _splits(reduction, size, loads)
    warps = splits * size // device.warp
    return (device.warp, warps) if 1 < splits <= warps <= device.threads_per_block else (size, splits)


def _split(
    reduction: MultiPassReduction, vectors: int, lanes: int | None, splits: int | None
) -> tuple[RowSplit, RowSplit]:
    """Return the threads of a group and the groups of a result, for rows of `vectors` vectors."""
    (batch, results, length), device = reduction.shape.dims, reduction.device
    limit, resident, loads = device.threads_per_block, device.resident_threads, batch * vectors
    is_aligned, is_costly = length * reduction.element_bytes % SECTOR == 0, reduction.has_multi_field_accumulator
    least = min(round_up(vectors), 8 if is_aligned else device.warp // 2 if is_costly else device.warp)
    if reduction.is_one_pass:  # Each thread gets enough loads to hide their latency, or to repay a costly combine.
        size = min(max(round_down(loads // (MAX_SERIAL_LOADS if is_costly else LOADS_IN_FLIGHT)), least), THREADS)
    else:  # Each thread gets few enough elements to keep them in registers.
        size = min(max(round_down(batch * length // cached_elements(reduction)), least), limit // 2)
        size = min(max(size, round_up(cdiv(batch * length, MAX_CACHED_ELEMENTS))), limit)
    usual_size, usual_splits = _split_among_sms(reduction, size, loads) if _is_long(reduction, loads) else (size, 1)
    splits = splits or usual_splits
    size = min(size, max(usual_size, round_down(usual_size * usual_splits // splits)))  # Fewer groups are larger.
    if splits <= 1:  # With few results, larger groups keep more of the GPU busy.
        size = max(size, min(round_down(resident // results), round_up(loads), limit))
    size = lanes or size
    require(is_power_of_two(size), f"the number of lanes, {size}, is not a power of two")
    require(size <= limit, f"{size} lanes are more than the {limit} threads that a block can have")
    require(splits <= 1 or reduction.is_one_pass, "a reduction with several passes cannot split a row between blocks")
    along_row = min(size, max(least, round_down(vectors // LOADS_IN_FLIGHT), size // round_down(batch)))
    batch_splits = max(1, min(splits, batch // (size // along_row)))
    return RowSplit(along_row, size // along_row), RowSplit(max(1, splits // batch_splits), batch_splits)
