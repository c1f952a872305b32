"""Small right schedules of every kind, from the emitters and written by hand. Warps of 4 lanes keep them small."""

from dataclasses import replace
from functools import cache

from tests.schedule.fusions import computation, reduce, transpose
from xlaviz.hlo.shape import F32, Shape
from xlaviz.indexing.index import cdiv
from xlaviz.ir.body import Buffer, Launch, element
from xlaviz.schedule.device import DEVICES
from xlaviz.schedule.emit import emit
from xlaviz.schedule.steps import Accumulate, Barrier, Move, Schedule, Shuffle, loop, outputs, repeat, wanted

TOY = replace(DEVICES["h100"], name="toy", warp=4)

SCATTER = (
    "a = f32[9,3] parameter(0); start = s32[5,1] parameter(1); u = f32[5,3] parameter(2); n = f32[9,3] negate(a);"
    "s = f32[9,3] scatter({}, start, u), update_window_dims={{1}}, inserted_window_dims={{0}},"
    " scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=add_f32"
)
SOFTMAX = (
    "p = f32[31,14] parameter(0); low = f32[] constant(-inf); zero = f32[] constant(0);"
    "top = f32[31] reduce(p, low), dimensions={1}, to_apply=max_f32; tops = f32[31,14] broadcast(top), dimensions={0};"
    "d = f32[31,14] subtract(p, tops); e = f32[31,14] exponential(d);"
    "sum = f32[31] reduce(e, zero), dimensions={1}, to_apply=add_f32; sums = f32[31,14] broadcast(sum), dimensions={0};"
    "y = f32[31,14] divide(e, sums)"
)
EMITTED = {
    "loop": (
        "p = f32[7,29] parameter(0); r = f32[7,29] reverse(p), dimensions={1}; s = f32[29,7] reshape(r)",
        "loop",
        {"threads": 4, "vector_size": 4},
    ),
    "broadcast": ("p = f32[9] parameter(0); b = f32[11,9] broadcast(p), dimensions={1}", "loop", {"threads": 8}),
    "row": (reduce((2, 13, 75), (0, 2)), "row", {"threads": 16, "tile": 2, "vector_size": 2}),
    "long row": (reduce((5, 150), (1,)), "row", {"threads": 8, "tile": 1}),
    "multirow": (reduce((45, 4), (1,)), "multirow", {"threads": 8, "vector_size": 2}),
    "column": (reduce((3, 41, 18), (1,)), "column", {"vector_size": 1}),
    "small column": (reduce((7, 45, 2), (1,)), "small_column", {}),
    "argmax": (
        "p = f32[9,21] parameter(0); i = s32[9,21] iota(), iota_dimension=1; c = f32[] constant(-inf);"
        "z = s32[] constant(0); r = (f32[9], s32[9]) reduce(p, i, c, z), dimensions={1}, to_apply=argmax",
        "row",
        {"threads": 8, "tile": 1},
    ),
    "side output": (
        "p = f32[6,30] parameter(0); e = f32[6,30] exponential(p); c = f32[] constant(0);"
        "r = f32[6] reduce(e, c), dimensions={1}, to_apply=add_f32; q = f32[6] sqrt(r);"
        "t = (f32[6], f32[6,30]) tuple(q, e)",
        "row",
        {"threads": 8, "tile": 1},
    ),
    "transpose": (transpose((3, 18, 17), (0, 2, 1)), "transpose", {"threads": 8, "tile": 4}),
    "concatenate": (
        "p = f32[5,3] parameter(0); q = f32[5,7] parameter(1); c = f32[5,10] concatenate(p, q), dimensions={1}",
        "concatenate",
        {"threads": 4},
    ),
    "slices": (
        "p = f32[6,9] parameter(0); a = f32[3,9] slice(p), slice={[0:3], [0:9]};"
        "b = f32[4,5] slice(p), slice={[2:6], [3:8]}; t = (f32[3,9], f32[4,5]) tuple(a, b)",
        "slices",
        {"threads": 8},
    ),
    "dus": (
        "a = f32[8,9] parameter(0); u = f32[3,5] parameter(1); start0 = s32[] parameter(2);"
        "start1 = s32[] parameter(3); d = f32[8,9] dynamic-update-slice(a, u, start0, start1)",
        "dus",
        {"threads": 4},
    ),
    "stream": ("p = f32[7,29] parameter(0); n = f32[7,29] negate(p)", "stream", {"threads": 4}),
    "span": (transpose((3, 29, 27), (0, 2, 1)), "span", {"threads": 8, "shared_bytes": 4096}),
    "split rows": (reduce((3, 301), (1,)), "rows", {"lanes": 8, "splits": 3}),
    "split columns": (reduce((75, 13), (0,)), "columns", {"width": 4, "height": 2, "splits": 3}),
    "slabs": (reduce((85, 5), (1,)), "slabs", {"tile": 8}),
    "tuned softmax": (SOFTMAX, "rows", {"lanes": 8}),
    "scatter": (SCATTER.format("a"), "scatter", {"threads": 4}),
    "fill and scatter": (SCATTER.format("n"), "scatter", {"threads": 4}),
}


def buffer(name, space, *dims, reduce=None):
    return Buffer(name, space, Shape.array(F32, dims), reduce=reduce)


def swizzled_tiles(rows=21, columns=39, edge=4, device=TOY):
    """Each block walks along a strip of tiles, which pass through shared memory with their columns xored."""
    fused = computation(transpose((rows, columns), (1, 0)))
    launch, tile = Launch(2 * edge, (cdiv(rows, edge), 1, 1)), buffer("tile", "shared", edge, edge)
    across, s = loop("across", cdiv(columns, edge)), loop("s", edge // 2)
    i, j, top, left = s * 2 + launch.thread // edge, launch.thread % edge, launch.block * edge, across * edge
    load = Move(tile[i, j ^ i], element(fused["n"], (top + i, left + j)), (top + i < rows, left + j < columns))
    at = (left + i, top + j)
    guards = (left + i < columns, top + j < rows)
    store = Move(outputs(fused)[0][at], element(fused["a"], at), guards, {fused["t"]: tile[j, i ^ j]})
    return (Schedule(fused, device, launch, (repeat([across], [load, Barrier(), store, Barrier()]),)),)


def flat_span(rows=101, width=3, threads=4, device=TOY):
    """A narrow array is staged as it lies in memory, and read back at whatever index is wanted."""
    fused = computation(transpose((rows, width), (1, 0)))
    launch, span = Launch(threads, (cdiv(rows, threads), 1, 1)), buffer("span", "shared", threads * width)
    s, first = loop("s", width), launch.block * threads * width
    p, (i, j) = first + s * threads + launch.thread, wanted(fused["p"])
    load = Move(span[p - first], element(fused["p"], divmod(p, width)), (p < rows * width,))
    at = (s, launch.block * threads + launch.thread)
    store = Move(
        outputs(fused)[0][at], element(fused["a"], at), (at[1] < rows,), {fused["p"]: span[i * width + j - first]}
    )
    return (Schedule(fused, device, launch, (load, Barrier(), store)),)


def softmax(rows_each=10, device=TOY):
    """A row stays in registers. Its maximum is shared by a butterfly, and its sum through shared memory too."""
    fused = computation(SOFTMAX)
    rows, length = fused.root.shape.dims
    warp, launch = device.warp, Launch(2 * device.warp, (cdiv(rows, rows_each), 1, 1))
    t, turn, s, w = launch.thread, loop("turn", rows_each), loop("s", cdiv(length, 2 * warp)), loop("w", 2)
    row, column, kept = launch.block * rows_each + turn, s * 2 * warp + t, buffer("kept", "local", s.expr.extent)
    at, guards, bindings = (row, column), (column < length,), {fused["p"]: kept[s]}
    steps = [Move(kept[s], element(fused["p"], at), guards)]
    for hero in (fused["top"], fused["sum"]):
        own, total, empty = (
            buffer(f"{name} {hero.name}", "local", reduce=hero)[()] for name in ("own", "total", "empty")
        )
        shared = buffer(f"shared {hero.name}", "shared", 2, reduce=hero)
        steps += [Move(own, empty), Accumulate(own, element(hero.operands[0], at), guards, bindings)]
        steps += [Shuffle(own, ((t % warp) ^ (1 << n)).expr) for n in range(warp.bit_length() - 1)]
        steps += [Move(shared[t // warp], own, ((t % warp).equals(0),)), Barrier()]
        steps += [Move(total, empty), Accumulate(total, shared[w])]
        bindings = {**bindings, hero: total}
    steps += [Move(outputs(fused)[0][at], element(fused["y"], at), guards, bindings), Barrier()]
    return (Schedule(fused, device, launch, (repeat([turn], steps, [row < rows]),)),)


def split_sum(rows=3, length=250, splits=3, threads=8, device=TOY):
    """Blocks sum pieces of a row by a tree in shared memory, and a second kernel adds up what they left in scratch."""
    fused = computation(reduce((rows, length), (1,)))
    hero, first, second = fused["r"], Launch(threads, (rows * splits, 1, 1)), Launch(1, (rows, 1, 1))
    own, tree = buffer("own", "local", reduce=hero)[()], buffer("tree", "shared", threads, reduce=hero)
    scratch, s = buffer("pieces", "scratch", rows, splits, reduce=hero), loop("s", cdiv(length, splits * threads))
    t, (row, piece) = first.thread, divmod(first.block, splits)
    column = (piece * s.expr.extent + s) * threads + t
    steps = [Accumulate(own, element(fused["p"], (row, column)), (column < length,)), Move(tree[t], own)]
    for half in (threads >> n for n in range(1, threads.bit_length())):
        steps += [Barrier(), Accumulate(tree[t], tree[t + half], (t < half,))]
    steps.append(Move(scratch[row, piece], tree[0], (t.equals(0),)))
    store = Move(outputs(fused)[0][second.block], element(hero, [second.block]), bindings={hero: own})
    finish = (Accumulate(own, scratch[second.block, loop("s", splits)]), store)
    return Schedule(fused, device, first, tuple(steps)), Schedule(fused, device, second, finish)


def register_tiles(rows=45, columns=43, edge=2):
    """One thread a block, as on a CPU, turns small tiles in its registers."""
    fused = computation(transpose((rows, columns), (1, 0)))
    launch, tile = Launch(1, (2, 1, 1)), buffer("tile", "local", edge, edge)
    down, across = loop("down", cdiv(rows, 2 * edge)), loop("across", cdiv(columns, edge))
    i, j = loop("i", edge), loop("j", edge)
    row, column = (launch.block * down.expr.extent + down) * edge + i, across * edge + j
    store = Move(outputs(fused)[0][column, row], element(fused["a"], (column, row)), bindings={fused["t"]: tile[i, j]})
    steps = (Move(tile[i, j], element(fused["n"], (row, column))), store)
    guarded = [replace(step, guards=(row < rows, column < columns)) for step in steps]
    return (Schedule(fused, TOY, launch, (repeat([down, across], guarded),)),)


WRITTEN = {f.__name__: f for f in (swizzled_tiles, flat_span, softmax, split_sum, register_tiles)}
NAMES = (*EMITTED, *WRITTEN)


@cache
def specimen(name):
    if name in WRITTEN:
        return WRITTEN[name]()
    body, emitter, knobs = EMITTED[name]
    return emit(computation(body), TOY, "xla", emitter, **knobs)
