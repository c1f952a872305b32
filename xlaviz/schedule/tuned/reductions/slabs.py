"""The slabs emitter: a block copies many short rows, or small matrices, to shared memory and reduces them there.

Global memory sees only flat, aligned vectors, in and out, whether a row has 3 elements or 49.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from xlaviz.analysis.fusion import Fusion, Root
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import DType, Shape
from xlaviz.indexing.index import Index, cdiv, unravel
from xlaviz.schedule.device import Device
from xlaviz.schedule.hardware import BANKS, WORD
from xlaviz.schedule.steps import Barrier, Buffer, Launch, Move, Schedule, Step, element, loop, repeat
from xlaviz.schedule.tuned.reductions.combining import Team
from xlaviz.schedule.tuned.reductions.passes import Memory, Piece, Plan, strided, sweep_steps
from xlaviz.schedule.tuned.reductions.work import MOST_HELD, THREADS, Work, round_down, round_up
from xlaviz.schedule.validate import ALIGNMENT
from xlaviz.schedule.xla.common import count, is_power_of_two, output, reindex, require, store


def emit_slabs(fusion: Fusion, device: Device, *, tile: int | None = None, parts: int | None = None) -> Schedule:
    """A block takes `tile` rows or matrices, and `parts` threads share each result."""
    work = Work.of(fusion, device)
    require(not work.shape.is_row or work.shape.dims[0] == 1, "the rows of one result do not lie together")
    slabs, length, across = (*work.shape.dims[1:], 1) if work.shape.is_row else work.shape.dims
    size, pitch = length * across, _pitch(work, length, across)
    tile = tile or _tile(work, slabs, pitch, size, across)
    results = tile * across
    rounds = cdiv(results, THREADS)
    require(rounds <= MOST_HELD, f"{results} results are too many for one block")
    width, v = cdiv(results, rounds), math.gcd(length, work.vector) if across == 1 else 1
    parts = parts or min(round_down(THREADS // width) if 2 * width < THREADS else 1, round_down(length // v))
    require(is_power_of_two(parts), f"parts, {parts}, is not a power of two")
    launch = work.launch(width * parts, cdiv(slabs, tile))
    why = [
        f"A block copies {tile} slabs of {size} elements to shared memory, as one aligned span.",
        f"There {count(parts, 'thread')} reduce each of its {results} results, which leave as one span too.",
    ]
    if pitch > size:
        why.append(f"Slabs lie {pitch} elements apart, so that neighbouring threads read different banks.")

    team, lane = Team(work, launch, parts, width, slot := loop("s1", rounds)), loop("s3", v)
    own = slot * width + _spaced(team, size * work.element_bytes if across == 1 else WORD)
    first = launch.block * tile
    alive, result = (own < results, first + own // across < slabs), (first + own // across, own % across)
    pieces = []
    for over, vector, is_last in strided("s2", team.y, parts, length // v):
        index = (0, result[0], vector * v + lane) if work.shape.is_row else (result[0], vector, result[1])
        pieces.append(Piece((slot, over, lane), index, alive + (vector < length // v,) * is_last))

    def shared(name: str, dtype: DType) -> Buffer:
        return Buffer(name, "shared", Shape.array(dtype, (tile, pitch)))

    def within(piece: Piece) -> tuple[Index, Index]:
        return own // across, own % across + (piece.index[2] if work.shape.is_row else piece.index[1]) * across

    staged = {source: shared(f"tile_{source.name}", source.dtype) for source in work.sweep.sources}
    boxes = {root: shared(f"box{root.number}", root.shape.dtype) for root in work.wide_roots}
    totals = {r: work.cells("results", "shared", r, (tile, across)) for r in work.sweep.reduces if work.narrow_roots}
    memory = Memory(
        staged=lambda piece: {source: buffer[within(piece)] for source, buffer in staged.items()},
        outbox=lambda root, piece: boxes[root][within(piece)],
        parts={reduce: buffer[divmod(own, across)] for reduce, buffer in totals.items()},
    )
    plan = Plan(team, pieces, result[: len(work.shape.kept)], alive)

    def bring(source: Instruction, at: Index, cell: tuple[Index, ...]) -> Move:
        return Move(staged[source][cell], element(source, reindex([at], [slabs * size], source.shape)))

    def send(root: Root, at: Index, cell: tuple[Index, ...]) -> Move:
        return Move(output(fusion, root, reindex([at], [root.shape.size], root.shape)), boxes[root][cell])

    def finish(root: Root, at: Index, cell: tuple[Index, ...]) -> Move:
        bindings = {reduce: buffer[cell] for reduce, buffer in totals.items()}
        return store(fusion, root, reindex([at], [root.shape.size], root.shape), bindings)

    copy = partial(_copy, launch, slabs, tile)
    steps = [*copy(size, work.vector, [partial(bring, source) for source in staged]), *[Barrier()] * bool(staged)]
    steps += [*sweep_steps(plan, memory, why), Barrier()]
    steps += copy(size, work.vector, [partial(send, root) for root in work.wide_roots])
    steps += copy(across, _result_vector(work), [partial(finish, root) for root in work.narrow_roots])
    return work.schedule("slabs", launch, steps, max(work.vector, _result_vector(work)), why)


def _copy(
    launch: Launch,
    slabs: int,
    tile: int,
    size: int,
    v: int,
    moves: Sequence[Callable[[Index, tuple[Index, ...]], Move]],
) -> Iterator[Step]:
    """Yield a block's copy of its span. A last block that has fewer slabs goes element by element."""
    if not moves:
        return
    (whole, left), b, t = divmod(slabs, tile), launch.block, launch.thread
    v = math.gcd(tile * size, v)

    def at(offset: Index) -> list[Move]:
        return [move(b * tile * size + offset, unravel(offset, (tile, size))) for move in moves]

    lane, vectors = loop("s3", v), tile * size // v
    for over, vector, is_last in strided("s2", t, launch.threads, vectors):
        yield repeat([over, lane], at(vector * v + lane), [b < whole, *[vector < vectors] * is_last])
    if left:
        over = loop("s2", cdiv(left * size, launch.threads))
        offset = over * launch.threads + t
        yield repeat([over], at(offset), [b.equals(whole), offset < left * size])


def _spaced(team: Team, row_bytes: int) -> Index:
    """Return a thread's row. Where rows are no whole words, a warp takes every second or fourth, which are."""
    warp = team.work.device.warp
    apart = math.gcd(WORD // math.gcd(row_bytes, WORD), 1 if team.width % warp else team.width // warp)
    group, within = divmod(team.x, warp * apart)
    return (group * warp + within % warp) * apart + within // warp


def _result_vector(work: Work) -> int:
    """Return the results that a thread finishes at once: 16 bytes of output, from at most 32 of shared memory."""
    return ALIGNMENT // max(work.widest_field // 2, 1, *(root.shape.dtype.bytes for root in work.narrow_roots))


def _pitch(work: Work, length: int, across: int) -> int:
    """Return the distance between slabs in shared memory. It must leave every vector whole and aligned."""
    size, v, row = length * across, work.vector, BANKS * WORD // work.element_bytes
    if size % v or across >= row:
        return size
    if across <= v:
        return (size // v | 1) * v
    return size + (cdiv(across, v) * v - size) % row


def _tile(work: Work, slabs: int, pitch: int, size: int, across: int) -> int:
    """Return as many slabs as leave room for a core full of threads, and few enough to give every core a block."""
    device, roots = work.device, work.wide_roots
    each = pitch * sum(array.shape.dtype.bytes for array in (*work.sweep.sources, *roots))
    each += across * work.partial_bytes * bool(work.narrow_roots)
    least = work.vector // math.gcd(size, work.vector)
    room = device.shared_per_block - THREADS * work.partial_bytes * 2
    require(least * each <= room, f"the {least} slabs of an aligned span take {least * each} bytes of shared memory")
    usual = min(device.shared_per_core * THREADS // device.threads_per_core - 1024, room) // each
    busy = min(round_up(cdiv(device.warp, across)), round_down(room // each))
    few = round_down(
        min(
            usual,
            MOST_HELD * THREADS // size,
            max(4, _result_vector(work)) * THREADS // across,
            slabs // (2 * device.cores),
        )
    )
    return max(least, busy, few)
