"""Parallel scans, for a cumulative operation that is written as a scan or as a reduce-window as long as its array."""

from __future__ import annotations

from xlaviz.analysis.passes.algebra import splat
from xlaviz.analysis.passes.naming import with_unique_names
from xlaviz.analysis.passes.reduces import apply_reducer, init_may_repeat, map_each_result
from xlaviz.analysis.reducers import identity
from xlaviz.analysis.reordering import depends_on_order
from xlaviz.analysis.support import narrow_type
from xlaviz.hlo import build
from xlaviz.hlo.module import Instruction, PadDim, WindowDim
from xlaviz.hlo.reference.folds import seems_associative
from xlaviz.hlo.reference.interpreter import apply_scalar

BLOCK = 16
"""The longest scan that is left as one reduce-window, as in XLA."""


def cumulative_window(x: Instruction, dimension: int, backwards: bool = False) -> tuple[WindowDim, ...]:
    """Return the window that reaches from each element to the start of a dimension, or to its end."""
    n = x.shape.dims[dimension]
    reach = WindowDim(n, high=n - 1) if backwards else WindowDim(n, low=n - 1)
    return tuple(reach if d == dimension else WindowDim(1) for d in range(x.shape.rank))


def cumulative(i: Instruction) -> list[Instruction] | None:
    """Return the running totals and the last of them, if a scan's body is just a sum, a product or the like."""
    body, (axis,) = i["to_apply"], i["dimensions"]
    if len(i.operands) != 2 or i["num_carries"] != 1 or not i.get("is_associative") or body.root.opcode != "tuple":
        return None
    (x, init), total = i.operands, body.root.operands[0]
    if body.root.operands != (total, total) or set(total.operands) != set(body.parameters) or not x.shape.size:
        return None
    if total.dtype.kind == "other" or (neutral := identity(total.opcode, x.dtype)) is None:
        return None
    is_neutral = splat(init) == neutral
    start, reducer = (
        build.constant(x.dtype, splat(init) if is_neutral else neutral),
        build.binary_reducer(total.opcode, x.dtype),
    )
    window = cumulative_window(x, axis, i["is_reverse"])
    totals = build.named_like(
        build.op("reduce-window", x.shape.row_major(), x, start, window=window, to_apply=with_unique_names(reducer)), i
    )
    if not is_neutral:
        totals = apply_reducer(reducer, build.broadcast(init, x.shape.dims, build.others(x.shape.rank, [axis])), totals)
    end = 0 if i["is_reverse"] else x.shape.dims[axis] - 1
    return [totals, build.reshape(build.slice_along(totals, axis, end, end + 1), init.shape.dims)]


def blocked_scan(like: Instruction, x: Instruction, dimension: int) -> Instruction:
    """Scan each block, scan the blocks' totals, and combine each block with the total of those before it."""
    init, dims = like.operands[1], x.shape.dims
    n = dims[dimension]
    if n <= BLOCK:
        return build.with_attributes(
            like.replace(shape=x.shape, operands=(x, init)), window=cumulative_window(x, dimension)
        )
    padded = build.pad_end(x, init, dimension, -n % BLOCK)
    outer = (*dims[:dimension], padded.shape.dims[dimension] // BLOCK, *dims[dimension + 1 :])
    blocked = (*outer[: dimension + 1], BLOCK, *outer[dimension + 1 :])
    within = blocked_scan(like, build.reshape(padded, blocked), dimension + 1)
    totals = blocked_scan(
        like, build.reshape(build.slice_along(within, dimension + 1, BLOCK - 1, BLOCK), outer), dimension
    )
    shift = tuple(PadDim(1, -1) if d == dimension else PadDim(0, 0) for d in range(len(dims)))
    before = build.op("pad", totals.shape, totals, init, padding=shift)
    spread = build.broadcast(before, blocked, build.others(len(blocked), [dimension + 1]))
    whole = apply_reducer(like["to_apply"], spread, within)
    return build.slice_along(build.reshape(whole, padded.shape.dims), dimension, 0, n)


def hillis_steele_scan(i: Instruction, dimension: int, backwards: bool) -> list[Instruction]:
    """Scan in log2(n) steps, each of which combines elements twice as far apart as the last.

    Unlike a blocked scan it needs no identity, so it suits any reducer. The init values are combined once, at the end.
    """
    totals, dims = list(i.inputs), i.inputs[0].shape.dims
    n = dims[dimension]

    def part(start: int, stop: int) -> list[Instruction]:
        return [build.slice_along(x, dimension, start, stop) for x in totals]

    for step in range((n - 1).bit_length()):
        distance = 2**step
        combined = map_each_result(i["to_apply"], [*part(0, n - distance), *part(distance, n)])
        pieces = (combined, part(n - distance, n)) if backwards else (part(0, distance), combined)
        totals = [build.concatenate(pair, dimension) for pair in zip(*pieces, strict=True)]
    return map_each_result(i["to_apply"], [*(build.broadcast(init, dims) for init in i.inits), *totals])


def parallel_scan(i: Instruction) -> Instruction:
    """Return a long cumulative reduce-window as a parallel scan, and any other instruction unchanged."""
    if i.opcode != "reduce-window" or narrow_type(i):
        return i
    x, moving = i.operands[0], tuple(d for d, w in enumerate(i["window"]) if w != WindowDim(1))
    if len(moving) != 1 or x.shape.dims[moving[0]] <= BLOCK:
        return i
    backwards = i["window"] == cumulative_window(x, moving[0], backwards=True)
    if not backwards and i["window"] != cumulative_window(x, moving[0]):
        return i
    if depends_on_order(i) and not seems_associative(apply_scalar, i["to_apply"]):
        return i
    if i.shape.is_tuple or not init_may_repeat(i) or depends_on_order(i):
        return build.pack(hillis_steele_scan(i, moving[0], backwards))
    if not backwards:
        return blocked_scan(i, x, moving[0])
    totals = blocked_scan(i, build.op("reverse", x.shape, x, dimensions=moving), moving[0])
    return build.op("reverse", x.shape, totals, dimensions=moving)
