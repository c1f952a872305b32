"""A cumulative sum arrives as a reduce-window as long as its array, which is quadratic work. This makes it linear."""

from __future__ import annotations

from xlaviz.analysis.passes.reduces import combined, init_is_harmless
from xlaviz.analysis.support import narrow_type
from xlaviz.hlo import build
from xlaviz.hlo.module import Instruction, PadDim, WindowDim

BLOCK = 16
"""The longest scan that stays a window, as in XLA."""


def scan(like: Instruction, x: Instruction, dimension: int) -> Instruction:
    """Scan each block, then scan the blocks' totals, and put before each block the total of those before it."""
    init, dims = like.operands[1], x.shape.dims
    n = dims[dimension]
    if n <= BLOCK:
        window = tuple(WindowDim(n, low=n - 1) if d == dimension else WindowDim(1) for d in range(len(dims)))
        return build.with_attributes(like.replace(shape=x.shape, operands=(x, init)), window=window)
    padded = build.pad_end(x, init, dimension, -n % BLOCK)
    outer = (*dims[:dimension], padded.shape.dims[dimension] // BLOCK, *dims[dimension + 1 :])
    blocked = (*outer[: dimension + 1], BLOCK, *outer[dimension + 1 :])
    within = scan(like, build.reshape(padded, blocked), dimension + 1)
    totals = scan(like, build.reshape(build.slice_along(within, dimension + 1, BLOCK - 1, BLOCK), outer), dimension)
    shift = tuple(PadDim(1, -1) if d == dimension else PadDim(0, 0) for d in range(len(dims)))
    before = build.op("pad", totals.shape, totals, init, padding=shift)
    spread = build.broadcast(before, blocked, build.others(len(blocked), [dimension + 1]))
    whole = combined(like["to_apply"], spread, within)
    return build.slice_along(build.reshape(whole, padded.shape.dims), dimension, 0, n)


def blocked_scan(i: Instruction) -> Instruction:
    """Return a long cumulative reduce-window as a tree of short ones, and any other instruction as it is."""
    if i.opcode != "reduce-window" or i.shape.is_tuple or narrow_type(i) or not init_is_harmless(i):
        return i
    x, moving = i.operands[0], [d for d, w in enumerate(i["window"]) if w != WindowDim(1)]
    if len(moving) != 1 or (n := x.shape.dims[moving[0]]) <= BLOCK:
        return i
    if i["window"][moving[0]] == WindowDim(n, low=n - 1):
        return scan(i, x, moving[0])
    if i["window"][moving[0]] == WindowDim(n, high=n - 1):
        backwards = scan(i, build.op("reverse", x.shape, x, dimensions=tuple(moving)), moving[0])
        return build.op("reverse", x.shape, backwards, dimensions=tuple(moving))
    return i
