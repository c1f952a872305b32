"""The tile emitter: a transpose whose rows are whole vectors on both sides, through one swizzled tile."""

import math

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.transposes import Transposition
from xlaviz.indexing.expr import ZERO
from xlaviz.indexing.index import Index, cdiv, inside, unravel
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import require
from xlaviz.schedule.hardware import ALIGNMENT, BANKS, WORD
from xlaviz.schedule.steps import Schedule, loop
from xlaviz.schedule.tuned.sizing import TunedWhy, require_plain
from xlaviz.schedule.xla.transpose import Phase, Tiling, find_staging, launch_tiles, through_tile

LINE = BANKS * WORD // ALIGNMENT
"""The vectors that cover all banks once."""
TILE_BYTES = 16384
LEAST_FILL = 0.7


def emit_tile(
    fusion: Fusion, device: Device, *, threads: int | None = None, rows: int | None = None, columns: int | None = None
) -> Schedule:
    """The tile has `rows` of the input's rows, each `columns` elements long."""
    require_plain(fusion)
    staging = find_staging(fusion)
    shape, why = staging.shape, TunedWhy(staging.why)
    v, sizes = 8 * ALIGNMENT // shape.bits, (shape.dims[shape.y], shape.dims[shape.x])
    require(shape.minor_moves, "the minor dimension stays")
    require(sizes[0] % v == sizes[1] % v == 0, f"rows of {sizes[0]} and {sizes[1]} are not whole vectors of {v}")
    edges = _edges(shape, device, v, len(staging.values))
    require(rows or columns or _fill(sizes, edges) >= LEAST_FILL, f"tiles of {list(edges)} would be mostly empty")
    reason = f"both sides move at least 128 bytes in a row, in tiles of up to {TILE_BYTES} bytes"
    rows, columns = why.choose("Rows", rows, edges[0], reason), why.choose("Columns", columns, edges[1], "likewise")
    require(rows % (LINE * v) == columns % (LINE * v) == 0, f"the tile's edges must be multiples of {LINE * v}")
    enough = min(256, rows * columns // v // max(2, WORD * 8 // shape.bits))
    threads = why.choose("Threads per block", threads, enough, "each asks for several vectors before it waits")
    tiling = _swizzled(shape, device, threads, rows, columns, why)
    steps = through_tile(fusion, staging, tiling)
    return Schedule(fusion.computation, device, tiling.launch, steps, "tile", tiling.vector_size, tuple(why))


def _fill(sizes: tuple[int, int], edges: tuple[int, int]) -> float:
    return math.prod(n / (cdiv(n, edge) * edge) for n, edge in zip(sizes, edges, strict=True))


def _edges(shape: Transposition, device: Device, v: int, tiles: int) -> tuple[int, int]:
    """Start from 128 bytes each way, and double an edge while there is room and the tiles stay full and many."""
    sizes, edges = (shape.dims[shape.y], shape.dims[shape.x]), (LINE * v, LINE * v)
    most = min(8 * TILE_BYTES // (shape.bits * tiles), math.prod(shape.dims) // (8 * device.cores))
    for down, across in ((2, 1), (1, 2)) * 2:
        larger = edges[0] * down, edges[1] * across
        if math.prod(larger) <= most and _fill(sizes, larger) >= 0.95 * _fill(sizes, edges):
            edges = larger
    return edges


def _swizzled(shape: Transposition, device: Device, threads: int, rows: int, columns: int, why: TunedWhy) -> Tiling:
    """A thread reads one word from each of `v` rows, which gives it a whole vector of each column in that word."""
    v, word = 8 * ALIGNMENT // shape.bits, max(1, 8 * WORD // shape.bits)
    tile = [{shape.y: rows, shape.x: columns}.get(d, 1) for d in range(len(shape.dims))]
    launch, counts = launch_tiles(shape, tile, threads, device, why)
    why.append(f"Shared memory has no padding: a vector's place in its row is xored with row // {v} % {LINE}.")
    if word > 1:
        why.append(f"Each thread reads words of {word} elements from {v} rows, and transposes them in its registers.")

    def phase(loops: tuple[Index, ...], row: Index, column: Index) -> Phase:
        offsets = [{shape.y: row, shape.x: column}.get(d, Index(ZERO)) for d in range(len(tile))]
        index = [b * n + offset for b, n, offset in zip(unravel(launch.block, counts), tile, offsets, strict=True)]
        cell = (row, (column // v ^ row // v % LINE) * v + column % v)
        return Phase(loops, index, cell, (row < rows, *inside(index, shape.dims)))

    s0, s1 = loop("s0", cdiv(rows * columns, v * threads)), loop("s1", v)
    row, vector = divmod(s0 * threads + launch.thread, columns // v)
    load = phase((s0, s1), row, vector * v + s1)
    s0, s1 = loop("s0", cdiv(rows * columns, v * word * threads)), loop("s1", v * word)
    line, across, down = unravel(s0 * threads + launch.thread, (rows // (LINE * v), columns // word, LINE))
    unload = phase((s0, s1), (line * LINE + down) * v + s1 % v, across * word + s1 // v)
    return Tiling(launch, v * word, (rows, columns), load, unload)
