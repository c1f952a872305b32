"""The transpose emitter: a block reads a tile along the input's rows, and writes it along the output's rows.

Indices here are in the input's normalised dimensions (see `Transposition`). A tile's rows lie along dimension `y`, and
its columns along dimension `x`. If the minor dimension is not transposed, its `m` elements are part of each column.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.staging import Staging, stage_parameters, stage_transposes
from xlaviz.analysis.transposes import PackedTile, Transposition
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import Constraint
from xlaviz.indexing.index import Index, IndexLike, cdiv, inside, unravel
from xlaviz.ir.body import Buffer, Launch, element
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, Refusal, grid, names, reindex, require, store
from xlaviz.schedule.steps import Barrier, Move, Schedule, loop, repeat
from xlaviz.tables import counted

T = TypeVar("T")


class TileAccess(NamedTuple):
    """What a thread does on one side of the barrier: it moves the input element at `element` through `cell`."""

    loops: tuple[Index, ...]
    element: Sequence[Index]
    cell: Sequence[IndexLike]
    guards: tuple[Constraint, ...]


class TiledTranspose(NamedTuple):
    launch: Launch
    vector_size: int
    shared_dims: Sequence[int]
    load: TileAccess
    store: TileAccess


def emit_transpose(
    fusion: Fusion,
    device: Device,
    *,
    threads: int | None = None,
    tile: int | None = None,
    vector_size: int | None = None,
    packed: bool | None = None,
) -> Schedule:
    """`tile` is the edge of a square tile. Setting it, or a vector size that is not one word, turns packing off."""
    staging = find_staging(fusion)
    shape, words, why = staging.shape, staging.shape.packed_tile, Explanation(staging.why)
    threads = why.choose("The block size", threads, 4 * device.warp, "XLA gives each tile four warps")
    can_pack = words and tile is None and vector_size in (None, words.vector)
    require(
        can_pack or not packed,
        "packing needs 8- or 16-bit elements that fill whole words, and the default tile and vector size",
    )
    if words and can_pack and packed is not False:
        require(threads % 32 == 0, f"packing needs a multiple of 32 threads, not {threads}")
        v, extents = words.vector, per_dimension(shape, words.y, words.x, 1)
        if shape.m is not None:
            extents[shape.m] = words.m
        why.append(f"The tile is packed: {v} elements of {shape.bits} bits move as one 4-byte word.")
        launch = launch_tiles(shape, extents, threads, device, why)
        why.append(f"The shared tile is {[32 * v] * 2}. Every {v} rows are rotated by a word, to avoid bank conflicts.")
        tiled = _packed(shape, launch, extents, words)
    else:
        v, extents = _square_tile(staging, device, tile, vector_size, why)
        tiled = _padded(shape, launch_tiles(shape, extents, threads, device, why), extents, v)
        why.append(f"The shared tile is {tiled.shared_dims}. Its extra column avoids bank conflicts.")
    if staging.side_outputs:
        why.append(f"Side outputs are stored while the tile is loaded: {names(r.value for r in staging.side_outputs)}.")
    return transpose_schedule("transpose", fusion, device, staging, tiled, why)


def _padded(shape: Transposition, launch: Launch, tile: list[int], v: int) -> TiledTranspose:
    """Thread (i, j) loads tile[i][j] into shared[j][i]. After the barrier it stores tile[j][i] from shared[i][j]."""
    edge = tile[shape.x]
    per_row = edge // v if shape.transposes_minor else edge
    s0, s1 = loop("s0", cdiv(edge * per_row, launch.threads)), loop("s1", v)
    i, j = divmod(s0 * launch.threads + launch.thread, per_row)
    j = j * v + s1 if shape.transposes_minor else j

    def offset(row: Index, column: Index) -> list[IndexLike]:
        offsets: list[IndexLike] = per_dimension(shape, row, column, 0)
        return offsets if shape.transposes_minor else [*offsets[:-1], s1]  # A minor dimension that stays is one vector.

    def access(row: Index, column: Index) -> TileAccess:
        index = in_tile(tile_index(shape, launch, tile), tile, offset(row, column))
        return TileAccess((s0, s1), index, offset(column, row), (i < edge, *inside(index, shape.dims)))

    shared_dims = [n + (d == shape.x) for d, n in enumerate(tile)]
    return TiledTranspose(launch, v, shared_dims, load=access(i, j), store=access(j, i))


def _packed(shape: Transposition, launch: Launch, tile: list[int], words: PackedTile) -> TiledTranspose:
    """Move whole 4-byte words on both sides. The rows of the shared tile are rotated instead of padded."""
    v, edge, rows, columns = words.vector, 32 * words.vector, words.y, words.m * words.x
    block = tile_index(shape, launch, tile, order=shape.permutation)

    def access(loops: tuple[Index, ...], row: Index, column: Index) -> TileAccess:
        offsets: list[IndexLike] = per_dimension(shape, row, column, 0)
        if shape.m is not None and words.m > 1:  # The columns span two dimensions.
            offsets[shape.m], offsets[shape.x] = divmod(column, words.x)
        index, cell = in_tile(block, tile, offsets), (row, (column + row // v * v) % edge)
        return TileAccess(loops, index, cell, (row < rows, column < columns, *inside(index, shape.dims)))

    (warp, lane), warps = divmod(launch.thread, 32), launch.threads // 32
    s0, s1, s2 = loop("s0", cdiv(rows, warps)), loop("s1", v), loop("s2", v)
    load = access((s0, s1), row=s0 * warps + warp, column=lane * v + s1)
    s0 = loop("s0", cdiv(columns, warps * v))
    store = access((s0, s1, s2), row=lane * v + s2, column=(s0 * warps + warp) * v + s1)
    return TiledTranspose(launch, v, (edge, edge), load, store)


def transpose_schedule(
    emitter: str, fusion: Fusion, device: Device, staging: Staging, tiled: TiledTranspose, why: Explanation
) -> Schedule:
    """Load each staged value into its shared tile, wait at a barrier, and compute the roots from the tiles."""
    shape, (launch, v, shared_dims, before, after) = staging.shape, tiled
    tiles, loads, stores = {}, [], []
    for value in staging.values:
        name = "shared" if len(staging.values) == 1 else f"shared_{value.name}"
        tiles[value] = Buffer(name, "shared", Shape.array(value.dtype, shared_dims))
        source = value.operands[0] if value.operands else value
        index = reindex(before.element, shape.dims, source.shape)
        loads.append(Move(element(tiles[value], before.cell), element(source, index)))
    loads += [store(fusion, root, reindex(before.element, shape.dims, root.shape)) for root in staging.side_outputs]
    for root, values in staging.readers.items():
        # Roots that read staged parameters all use the first root's logical index. Others use their own memory order.
        reads_parameters = bool(values) and not values[0].operands
        layout = fusion.roots[0].shape if reads_parameters else root.shape
        index = reindex([after.element[d] for d in shape.permutation], shape.output_dims, layout)
        stores.append(store(fusion, root, index, {value: element(tiles[value], after.cell) for value in values}))
    steps = repeat(before.loops, loads, before.guards), Barrier(), repeat(after.loops, stores, after.guards)
    return Schedule(fusion.computation, device, launch, steps, emitter, v, tuple(why))


def per_dimension(shape: Transposition, row: T, column: T, other: int) -> list[T | int]:
    """Return a list with `row` at dimension `y`, `column` at dimension `x`, and `other` at all the rest."""
    entries: list[T | int] = [other] * len(shape.dims)
    entries[shape.y], entries[shape.x] = row, column
    return entries


def tile_index(shape: Transposition, launch: Launch, tile: Sequence[int], order: Sequence[int] = ()) -> list[Index]:
    """Return which tile a block takes along each dimension. Blocks count in `order`, which defaults to the input's."""
    order = order or range(len(tile))
    index = unravel(launch.block, [cdiv(shape.dims[d], tile[d]) for d in order])
    return [index[order.index(d)] for d in range(len(tile))]


def in_tile(block: Sequence[Index], tile: Sequence[int], offsets: Sequence[IndexLike]) -> list[Index]:
    """Return the input index of the element at `offsets` in a block's tile."""
    return [b * n + offset for b, n, offset in zip(block, tile, offsets, strict=True)]


def find_staging(fusion: Fusion) -> Staging:
    """Stage the transposes that XLA takes as heroes.

    If there are none, stage the parameters whose layouts imply a transpose, or failing that a transpose that is too
    small to be a hero.
    """
    reasons = []
    for stage in (stage_transposes,) if fusion.transposes else (stage_parameters, stage_transposes):
        if isinstance(found := stage(fusion), Staging):
            return found
        reasons.append(found)
    raise Refusal(", and ".join(reversed(reasons)))


def launch_tiles(shape: Transposition, tile: list[int], threads: int, device: Device, why: Explanation) -> Launch:
    """Return a launch with one block for each tile."""
    counts = list(map(cdiv, shape.dims, tile))
    launch = Launch(threads, grid(math.prod(counts), device))
    why.append(f"The grid has {counted(launch.blocks, 'block')}, because the input is {counts} tiles of {tile}.")
    return launch


def _square_tile(
    staging: Staging, device: Device, edge: int | None, vector_size: int | None, why: Explanation
) -> tuple[int, list[int]]:
    """Return the vector size, and the tile's extent along each dimension."""
    shape, minor = staging.shape, staging.shape.dims[-1]
    v = why.choose("The vector size", vector_size, *_vector_size(staging, device))
    edge = why.choose(
        "The tile's edge", edge, 32 * v if shape.transposes_minor else 32, "32 lanes then read one row of it"
    )
    tile = per_dimension(shape, edge, edge, 1)
    if shape.transposes_minor:
        require(edge % v == 0, f"a vector of {v} does not divide a tile of {edge}")
        return v, tile
    require(v == minor, f"the minor dimension is not transposed, so the vector size must be its size, {minor}")
    return v, [*tile[:-1], v]


def _vector_size(staging: Staging, device: Device) -> tuple[int, str]:
    shape = staging.shape
    if not shape.transposes_minor:
        return shape.dims[-1], "the minor dimension is not transposed, so one thread moves all of it"
    x, y = shape.dims[shape.x], shape.dims[shape.y]
    blocks = math.prod(shape.dims) // (x * y) * cdiv(x, 32) * cdiv(y, 32)
    for v in (4, 2):
        obstacles = {
            f"{v} elements of {shape.bits} bits do not fit in 4 bytes": v * shape.bits > 32,
            f"{v} does not divide both {x} and {y}": x % v or y % v,
            f"vectors of {v} would leave too few tiles to fill the {device.name}": (
                128 * blocks < v * v * device.resident_threads
            ),
            f"the tiles for vectors of {v} would not fit in shared memory": (
                v * v * 32 * 33 * shape.bits * len(staging.readers) > 8 * device.shared_per_block
            ),
        }
        obstacle = next((reason for reason, applies in obstacles.items() if applies), None)
        if obstacle is None:
            return v, f"{v} elements fit in 4 bytes, {v} divides both {x} and {y}, and there are enough tiles"
    return 1, str(obstacle)
