"""The columns emitter, (A, R, C) -> (A, C): each thread takes a vector of neighbouring columns, and strides down them.

If the rows are not aligned to 16 bytes, several are read as one *merged row*. For example, four rows of 3 floats are
three aligned vectors. They give twelve partial results, which a second kernel combines into three.

A row reduction (B, K, R) with short rows is handled in the same way: the first kernel reduces B, and the second R.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.reductions import ReductionShape
from xlaviz.indexing.expr import Guards
from xlaviz.indexing.index import Index, cdiv, unravel
from xlaviz.indexing.powers import is_power_of_two
from xlaviz.ir.body import Launch
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import grid, require
from xlaviz.schedule.reduction import Indices, MultiPassReduction
from xlaviz.schedule.steps import Schedule, loop
from xlaviz.schedule.tuned.reductions.column_groups import ColumnGroups, GroupShape
from xlaviz.schedule.tuned.reductions.groups import VectorGroup, shared_bytes_per_thread
from xlaviz.schedule.tuned.reductions.mapping import GroupMapping, InputLoop, strided_loops, with_caches
from xlaviz.schedule.tuned.reductions.rows import reduce_rows
from xlaviz.schedule.tuned.reductions.sizing import THREADS
from xlaviz.tables import counted

SHARED_MARGIN = 1024
"""The bytes of shared memory that caches leave free, for the alignment of buffers."""


class ColumnSizes(NamedTuple):
    vector_size: int
    merged: int
    """The number of rows in a merged row."""
    strips: int
    """The number of groups that it takes to cover a merged row."""
    group: GroupShape
    groups_per_block: int


def emit_columns(
    fusion: Fusion,
    device: Device,
    *,
    width: int | None = None,
    height: int | None = None,
    splits: int | None = None,
    vector_size: int | None = None,
) -> tuple[Schedule, ...]:
    """A group is `width` by `height` threads, and the reduced axis is divided among `splits` such groups."""
    reduction = MultiPassReduction.of(fusion, device)
    if reduction.shape.is_row:
        batch, results, length = reduction.shape.dims
        require(batch > 1, f"this is a {reduction.shape}, which has no batch to treat as a column")
        require(reduction.is_one_pass, f"this is a {reduction.shape} that takes several passes")
        reduction = replace(reduction, shape=ReductionShape("column", (1, batch, results * length)))
    return reduce_columns(reduction, width, height, splits, vector_size)


def reduce_columns(
    reduction: MultiPassReduction,
    width: int | None = None,
    height: int | None = None,
    splits: int | None = None,
    vector_size: int | None = None,
) -> tuple[Schedule, ...]:
    (matrices, _, columns), original, device = reduction.shape.dims, reduction.pass_plan.shape, reduction.device
    v, merged, strips, group, per_block = sizes = _sizes(reduction, width, height, splits, vector_size)
    blocks = cdiv(matrices * group.splits * strips, per_block)
    launch = Launch(per_block * group.width * group.height, grid(blocks, device))
    threads = VectorGroup(reduction, launch, group.height, group.width, loop("s1", v))
    mapping, position = _mapping(threads, sizes)
    why = [f"Each group of {group.width} by {group.height} threads reduces {counted(group.width * v, 'column')}."]
    if merged > 1:
        vectors = counted(merged * columns // v, "vector")
        why.append(f"Rows of {columns} are not aligned, so they are merged: {merged} of them make {vectors} of {v}.")
    if group.splits > 1:
        why.append(
            f"One group per strip of columns would leave SMs idle, so each is split among {group.splits} groups."
        )
    if (parts := group.splits * merged) == 1 and not original.is_row:
        combining = launch.threads * shared_bytes_per_thread(reduction, v, group.height)
        spare = device.shared_opt_in - combining - SHARED_MARGIN
        mapping = replace(mapping, loops=with_caches(mapping.loops, mapping.group, spare, why))
        return (reduction.schedule("columns", launch, reduction.steps(mapping), v, why),)
    dims = (parts, *original.dims[1:]) if original.is_row else (matrices, parts, columns)
    second = reduction.second_kernel(replace(original, dims=dims))
    mapping = replace(mapping, unfinished=second.scratch[unravel(position, dims)])
    (last,) = (reduce_rows if original.is_row else reduce_columns)(second, splits=1)
    return reduction.schedule("columns", launch, reduction.steps(mapping), v, why), replace(last, emitter="columns")


def _mapping(group: VectorGroup, sizes: ColumnSizes) -> tuple[GroupMapping, Index]:
    """Return the elements that each thread visits, and the position of its result among all the partial results."""
    shape, lane = group.reduction.shape, group.accumulator
    (matrices, _, columns), (v, merged, strips, (width, height, splits), per_block) = shape.dims, sizes
    number = group.launch.block * per_block + group.number
    matrix, split, strip = unravel(number, (matrices, splits, strips))
    vector, has_strip = strip * width + group.x, number < matrices * splits * strips
    exists = has_strip, vector < merged * columns // v
    rows = _merged_rows(shape, merged, matrix, vector * v + lane, split * height + group.y, splits * height)
    loops = [InputLoop.of((s0, lane), exists + guards, index, lane) for s0, index, guards in rows]
    column = strip * width * v + group.holding_totals.column
    mapping = GroupMapping(group, loops, (matrix, column), (has_strip, column < merged * columns))
    return mapping, (matrix * splits + split) * merged * columns + column


def _merged_rows(
    shape: ReductionShape, merged: int, matrix: Index, column: Index, start: Index, step: int
) -> Iterator[tuple[Index, Indices, Guards]]:
    """Visit every `step`th merged row: first those that lie wholly in the matrix, then those that cross its ends."""
    matrices, length, columns = shape.dims
    is_unaligned = matrices > 1 and length % merged > 0  # A matrix may then start in the middle of a merged row.
    shift = matrix * length % merged * columns if is_unaligned else 0
    first, stop = int(is_unaligned), length // merged

    def position(row: Index) -> Index:
        return row * merged * columns + column - shift

    def index(row: Index) -> Indices:
        return (matrix, *unravel(position(row), (length, columns))) if merged > 1 else (matrix, row, column)

    for s0, row, needs_guard in strided_loops("s0", start, step, stop - first) if stop > first else ():
        yield s0, index(row + first), (row < stop - first,) * needs_guard
    rows = cdiv(length + first * (merged - 1), merged)
    # One guarded loop takes the partial merged row at the end, and wraps round to the partial one at the start.
    if crossing := min(rows, rows - stop + first):
        s0 = loop("s0", cdiv(crossing, step))
        row = (s0 * step + start + max(stop, first)) % rows
        yield s0, index(row), (s0 * step + start < crossing, position(row).within(0, length * columns - 1))


def _sizes(
    reduction: MultiPassReduction, width: int | None, height: int | None, splits: int | None, vector_size: int | None
) -> ColumnSizes:
    matrices = reduction.shape.dims[0]
    groups = ColumnGroups.of(reduction, vector_size)
    v, merged, default = groups.vector_size, groups.merged, groups.shape(splits)
    group = GroupShape(width or default.width, height or default.height, default.splits)
    require(is_power_of_two(group.height), f"the height, {group.height}, is not a power of two")
    require(
        reduction.is_one_pass or merged == group.splits == 1,
        "a reduction with several passes cannot leave partial results for a second kernel",
    )
    threads, strips = group.width * group.height, cdiv(groups.vectors, group.width)
    per_sm = matrices * group.splits * strips // reduction.device.cores
    per_block = min(min(THREADS, groups.max_threads) // threads, max(per_sm, 32 // threads))
    return ColumnSizes(v, merged, strips, group, max(1, per_block))
