"""The tile emitter: a transpose through a swizzled shared tile, with 16-byte accesses to both the input and output."""

import math

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.transposes import Transposition
from xlaviz.indexing.index import Index, cdiv, inside, unravel
from xlaviz.ir.body import Launch
from xlaviz.ir.hardware import ALIGNMENT, BANKS, WORD
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, require, require_pure_map
from xlaviz.schedule.steps import Schedule, loop
from xlaviz.schedule.xla.transpose import (
    TileAccess,
    TiledTranspose,
    find_staging,
    in_tile,
    launch_tiles,
    per_dimension,
    tile_index,
    transpose_schedule,
)

SWIZZLE = BANKS * WORD // ALIGNMENT
"""The number of vectors that cover all the banks once, which is the period of the swizzle."""
TILE_BYTES = 16384
MIN_UTILISATION = 0.7


def emit_tile(
    fusion: Fusion, device: Device, *, threads: int | None = None, rows: int | None = None, columns: int | None = None
) -> Schedule:
    """The tile has `rows` rows of the input, each `columns` elements long."""
    require_pure_map(fusion)
    staging = find_staging(fusion)
    shape, why = staging.shape, Explanation(staging.why)
    v, word = 8 * ALIGNMENT // shape.bits, max(1, 8 * WORD // shape.bits)
    sizes = shape.dims[shape.y], shape.dims[shape.x]
    require(shape.transposes_minor, "the minor dimension is not transposed")
    require(sizes[0] % v == sizes[1] % v == 0, f"rows of {sizes[0]} and {sizes[1]} are not whole vectors of {v}")
    edges = _edges(shape, device, v, len(staging.values))
    is_full = _utilisation(sizes, edges) >= MIN_UTILISATION
    require(rows or columns or is_full, f"tiles of {list(edges)} would be mostly empty")
    rows = why.choose("The tile's height", rows, edges[0], "the output is then written in runs of at least 128 bytes")
    columns = why.choose("The tile's width", columns, edges[1], "the input is then read in runs of at least 128 bytes")
    require(
        rows % (SWIZZLE * v) == columns % (SWIZZLE * v) == 0, f"the tile's edges must be multiples of {SWIZZLE * v}"
    )
    enough = min(256, rows * columns // v // max(2, word))
    threads = why.choose("The block size", threads, enough, "each thread then has several loads in flight")
    tile = per_dimension(shape, rows, columns, 1)
    launch = launch_tiles(shape, tile, threads, device, why)
    why.append(f"The shared tile is swizzled, not padded: a vector's column is xored with row // {v} % {SWIZZLE}.")
    if word > 1:
        why.append(
            f"Each thread reads a word of {word} elements from each of {v} rows, and transposes them in registers."
        )
    return transpose_schedule("tile", fusion, device, staging, _swizzled(shape, launch, tile, v, word), why)


def _swizzled(shape: Transposition, launch: Launch, tile: list[int], v: int, word: int) -> TiledTranspose:
    """A thread reads one word from each of `v` rows, which gives it an output vector for each column in that word."""
    rows, columns, t, threads = tile[shape.y], tile[shape.x], launch.thread, launch.threads

    def access(loops: tuple[Index, ...], row: Index, column: Index) -> TileAccess:
        index = in_tile(tile_index(shape, launch, tile), tile, per_dimension(shape, row, column, 0))
        cell = (row, (column // v ^ row // v % SWIZZLE) * v + column % v)
        return TileAccess(loops, index, cell, (row < rows, *inside(index, shape.dims)))

    s0, s1 = loop("s0", cdiv(rows * columns, v * threads)), loop("s1", v)
    i, j = divmod(s0 * threads + t, columns // v)
    load = access((s0, s1), row=i, column=j * v + s1)
    s0, s1 = loop("s0", cdiv(rows * columns, v * word * threads)), loop("s1", v * word)
    band, j, i = unravel(s0 * threads + t, (rows // (SWIZZLE * v), columns // word, SWIZZLE))
    store = access((s0, s1), row=(band * SWIZZLE + i) * v + s1 % v, column=j * word + s1 // v)
    return TiledTranspose(launch, v * word, (rows, columns), load, store)


def _edges(shape: Transposition, device: Device, v: int, tiles: int) -> tuple[int, int]:
    """Start from 128 bytes each way. Double an edge while the tiles fit, stay full, and are enough for all SMs."""
    sizes, edges = (shape.dims[shape.y], shape.dims[shape.x]), (SWIZZLE * v, SWIZZLE * v)
    most = min(8 * TILE_BYTES // (shape.bits * tiles), math.prod(shape.dims) // (8 * device.cores))
    for taller, wider in ((2, 1), (1, 2)) * 2:
        larger = edges[0] * taller, edges[1] * wider
        if math.prod(larger) <= most and _utilisation(sizes, larger) >= 0.95 * _utilisation(sizes, edges):
            edges = larger
    return edges


def _utilisation(sizes: tuple[int, int], edges: tuple[int, int]) -> float:
    """Return the fraction of all the tiles' cells that lie inside the array."""
    return math.prod(n / (cdiv(n, edge) * edge) for n, edge in zip(sizes, edges, strict=True))
