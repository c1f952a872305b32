"""The CPU's reduction emitter: vectors of partial results accumulate along memory, and their lanes combine at the end.

Both kinds of reduction are treated as (batch, outer, reduced, inner), of which outer and inner are kept. A row
reduction (B, K, R) has an inner size of 1, and a column reduction (A, R, C) has a batch of 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from xlaviz.analysis.fusion import Fusion
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.index import Index
from xlaviz.indexing.powers import round_down
from xlaviz.ir.body import Buffer
from xlaviz.schedule.cpu.sizing import BLOCK_BYTES, elements_per_line, format_sizes, max_tile_size
from xlaviz.schedule.cpu.tiles import TiledDim, TileRange, launch_blocks, vector_loop
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, names
from xlaviz.schedule.reduction import Indices, InputPoint, MultiPassReduction, ResultPoint, ValueBuffers
from xlaviz.schedule.steps import Accumulate, Move, Schedule, Step, loop, repeat
from xlaviz.tables import counted

ACCUMULATORS = 4
"""The number of independent vector accumulators, which hides the latency of each addition."""
LOCAL_BYTES = 16384
"""The limit on a block's partial results, and on the values that it caches between passes. Both then fit in L1."""
ENOUGH_BLOCKS = 32
"""With fewer blocks, a long reduction is split. This is not the number of cores, so that all machines round alike."""
SHORTEST_PART = 128

TiledDims = tuple[TiledDim, TiledDim, TiledDim]
"""The outer, the reduced and the inner dimension."""


def emit_cpu_reduce(fusion: Fusion, device: Device, *, vector_size: int | None = None) -> tuple[Schedule, ...]:
    """Return one kernel, or two if there are too few results to occupy the cores and each has many elements."""
    reduction, why = MultiPassReduction.of(fusion, device), Explanation()
    shape, widest = reduction.shape, ACCUMULATORS * elements_per_line(fusion)
    reason = f"up to {ACCUMULATORS} cache lines of partial results accumulate independently"
    lanes = why.choose("The vector size", vector_size, min(widest, _max_tile_size(reduction)), reason)
    outer, reduced, inner = dims = _tiled_dims(reduction, lanes)
    step_bytes = reduction.element_bytes * _batch(reduction) * inner.largest_block
    split = replace(reduced, block=max(SHORTEST_PART, ACCUMULATORS * BLOCK_BYTES // step_bytes))
    if not reduction.is_one_pass or split.blocks == 1 or outer.blocks * inner.blocks >= ENOUGH_BLOCKS:
        return (_schedule(reduction, dims, why),)
    why.append(f"There are too few results to occupy the cores, so each is split into {split.blocks} parts.")
    parts = (1, outer.size, split.blocks) if shape.is_row else (outer.size, split.blocks, inner.size)
    second = reduction.second_kernel(replace(shape, dims=parts))
    first = _schedule(reduction, (outer, split, inner), why, second.scratch)
    return first, _schedule(second, _tiled_dims(second, widest), Explanation())


def _schedule(
    reduction: MultiPassReduction, dims: TiledDims, why: Explanation, scratch: ValueBuffers | None = None
) -> Schedule:
    (launch, block), tile = launch_blocks(dims, reduction.device), [dim.tile for dim in dims]
    cached = _cached_values(reduction, dims)
    why.append(
        f"The {reduction.shape} runs in {counted(launch.blocks, 'block')}, "
        f"with tiles of {format_sizes(tile)} (kept, reduced, kept)."
    )
    if not reduction.is_one_pass:
        between = f"keeps {names(cached)} between them" if cached else "reads the input again in each"
        why.append(f"The kernel makes {reduction.pass_plan.passes} passes, and {between}.")

    def rows(outer: TileRange) -> Iterable[Step]:
        return reduction.steps(VectorMapping(reduction, dims, block, outer, cached, scratch or ValueBuffers()))

    return reduction.schedule("cpu_reduce", launch, dims[0].over_tiles("s0", block[0], rows), math.prod(tile), why)


@dataclass(frozen=True)
class VectorMapping:
    """The mapping of one `outer` tile of a block onto vector lanes. Each lane has its own partial result."""

    reduction: MultiPassReduction
    dims: TiledDims
    block: tuple[Index, ...]
    outer: TileRange
    cached: ValueBuffers
    scratch: ValueBuffers
    """If a second kernel finishes the results, the buffers that receive this block's part."""

    @cached_property
    def partial_dims(self) -> Sequence[int]:
        return self.dims[0].tile, self.dims[1].tile, self.dims[2].largest_block

    @cached_property
    def total_dims(self) -> Sequence[int]:
        return self.dims[0].tile, 1, self.dims[2].largest_block

    def over_inputs(self, partials: ValueBuffers, body: Callable[[InputPoint], Iterable[Step]]) -> Iterable[Step]:
        batch = loop("s1", _batch(self.reduction))

        def visit(at: Sequence[Index], cell: Indices) -> Iterable[Step]:
            cached = self.cached[batch, cell[0], at[1], cell[2]]
            return body(InputPoint(self._input_index(batch, *at), cell, (cell[0], 0, cell[2]), cached))

        yield from self._clear(partials, self.dims[1].tile)
        yield repeat([batch], self.dims[1].over_tiles("s2", self.block[1], lambda part: self._over_inner(part, visit)))

    def combine(self, partials: ValueBuffers) -> Generator[Step, None, ValueBuffers]:
        if self.dims[1].tile == 1:
            return partials
        totals = self.reduction.partials("total", self.total_dims, of=partials)

        def accumulate(_: Sequence[Index], cell: Indices) -> Iterable[Step]:
            return map(Accumulate, totals[cell[0], 0, cell[2]].values(), partials[cell].values())

        yield from self._clear(totals, 1)
        yield from self._over_inner(TileRange(self.dims[1].tile), accumulate)
        return totals

    def over_results(self, body: Callable[[ResultPoint], Iterable[Step]], *, once: bool) -> Iterable[Step]:
        def visit(at: Sequence[Index], cell: Indices) -> Iterable[Step]:
            index = (at[0],) if self.reduction.shape.is_row else (at[0], at[2])
            part = self.scratch[self._input_index(0, at[0], self.block[1], at[2])]
            return body(ResultPoint(index, (cell[0], 0, cell[2]), part))

        return self._over_inner(TileRange(1), visit)

    def _clear(self, buffers: ValueBuffers, depth: int) -> list[Step]:
        """Empty the buffers, which the previous outer tile has used, by copying from a cell that is never written."""
        empty = self.reduction.partials("empty", of=buffers)[()].values()
        if not buffers:
            return []
        return self._over_inner(TileRange(depth), lambda _, cell: map(Move, buffers[cell].values(), empty))

    def _over_inner(self, reduced: TileRange, body: Callable[[Sequence[Index], Indices], Iterable[Step]]) -> list[Step]:
        """Loop over the block's inner tiles. `body` gets an element's index and its cell among the partial results."""

        def tile(inner: TileRange) -> list[Step]:
            ranges = self.outer, reduced, inner
            return [vector_loop("s4", ranges, lambda at, i: body(at, (i[0], i[1], inner.offset + i[2])))]

        return self.dims[2].over_tiles("s3", self.block[2], tile)

    def _input_index(self, batch: Index | int, outer: Index, reduced: Index, inner: Index) -> Indices:
        return (batch, outer, reduced) if self.reduction.shape.is_row else (outer, reduced, inner)


def _batch(reduction: MultiPassReduction) -> int:
    return reduction.shape.dims[0] if reduction.shape.is_row else 1


def _max_tile_size(reduction: MultiPassReduction) -> int:
    """An input that is not a parameter, such as a slice or a transpose, may have to be read one element at a time."""
    views = 0 if reduction.scratch else sum(source.opcode != "parameter" for source in reduction.pass_plan.sources)
    return max_tile_size(reduction.fusion, views)


def _tiled_dims(reduction: MultiPassReduction, lanes: int) -> TiledDims:
    """Vectorise along the inner dimension if it is long enough, else along the reduced one too, else along all."""
    shape, line = reduction.shape, elements_per_line(reduction.fusion)
    outer, length, inner = (*shape.dims[1:], 1) if shape.is_row else shape.dims
    if inner >= min(line, lanes):
        tile = 1, 1, round_down(min(inner, lanes))
    elif length * inner >= min(2 * line, lanes):
        tile = 1, round_down(min(length, 2 * lanes // (inner + 1))), inner
    else:
        tile = round_down(min(outer, line, _max_tile_size(reduction) // (length * inner))), length, inner
    rows = BLOCK_BYTES * outer // (reduction.element_bytes * math.prod(shape.dims))
    columns = LOCAL_BYTES // (reduction.partial_bytes * reduction.pass_plan.passes)
    return TiledDim(outer, tile[0], rows), TiledDim(length, tile[1], length), TiledDim(inner, tile[2], columns)


def _cached_values(reduction: MultiPassReduction, dims: TiledDims) -> ValueBuffers:
    """Return buffers for the computed values that a later pass needs, such as a softmax's exponentials, if they fit."""
    pass_plan, sizes = reduction.pass_plan, (_batch(reduction), dims[0].tile, dims[1].size, dims[2].largest_block)
    values = [value for value in pass_plan.live_ranges if value not in pass_plan.sources]
    fits = math.prod(sizes) * sum(value.dtype.bytes for value in values) <= LOCAL_BYTES
    return ValueBuffers({v: Buffer(f"kept_{v.name}", "local", Shape.array(v.dtype, sizes)) for v in values if fits})
