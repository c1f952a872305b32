"""Rewriting reduces into the row and column forms that the emitters take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby

from xlaviz.analysis.passes.naming import with_unique_names
from xlaviz.analysis.reducers import neutral
from xlaviz.analysis.reductions import BATCH_BOUND, COLUMN_BOUND, ROW_BOUND, reduction_shape
from xlaviz.analysis.reordering import depends_on_order
from xlaviz.analysis.support import narrow_type
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.ops import kind
from xlaviz.indexing.index import cdiv


def merge_dimensions(reduce: Instruction) -> Instruction:
    """Drop dimensions of size 1 and merge adjacent reduced ones. The result has the same elements in another shape."""
    inputs, inits = reduce.inputs, reduce.inits
    marked = [(d in reduce["dimensions"], n) for d, n in enumerate(inputs[0].shape.dims) if n != 1]
    dims: list[int] = []
    reduced = []
    for is_reduced, run in groupby(marked, key=lambda pair: pair[0]):
        sizes = [n for _, n in run]
        if is_reduced:
            reduced.append(len(dims))
        dims += [math.prod(sizes)] if is_reduced else sizes
    flat = [build.reshape(x, dims) for x in inputs]
    return build.named_like(build.reduce(flat, inits, reduced, reduce["to_apply"]), reduce)


def partial_inits(reduce: Instruction) -> list[Instruction] | None:
    """Return values that a first stage can start from and pad with, such that the init value still counts once."""
    values, inits = neutral(reduce), reduce.inits
    if not isinstance(values, tuple):
        return None if values is None else list(inits)
    return [
        init if init.opcode == "constant" and init["literal"] == value else build.constant(init.dtype, value)
        for init, value in zip(inits, values, strict=True)
    ]


def init_may_repeat(fold: Instruction) -> bool:
    """Whether combining the init value several times gives the same result as combining it once."""
    return partial_inits(fold) == list(fold.inits)


def apply_reducer(reducer: Computation, a: Instruction, b: Instruction) -> Instruction:
    """Return the reducer applied to two arrays, element by element."""
    if reducer.root.operands == reducer.parameters and kind(reducer.root) == "elementwise":
        return build.op(reducer.root.opcode, b.shape, a, b, **reducer.root.attributes)
    return build.map_(reducer, a, b)


def map_each_result(reducer: Computation, arguments: Sequence[Instruction]) -> list[Instruction]:
    """Return each of a reducer's results, computed element by element from whole arrays."""
    parts = (Computation.of(reducer.name, reducer.parameters, result) for result in build.unpack(reducer.root))
    return [build.map_(with_unique_names(part), *arguments) for part in parts]


def split_sizes(n: int, is_row: bool) -> tuple[int, int]:
    """Return how XLA splits a dimension that is too long for one block: (outer, inner), near its square root.

    >>> split_sizes(70001, is_row=True)
    (172, 407)
    """
    bound = ROW_BOUND if is_row else COLUMN_BOUND
    most = min(math.isqrt(n), bound)
    inner = min(range(most // 2 + 1, most + 1), key=lambda c: (-n % c, c & (c - 1) != 0, -c))
    outer = cdiv(n, inner)
    if_even, otherwise = 2 * inner < outer or outer % 2 == 0, n % 2 == 0 or outer % 2 == 1
    exchange = if_even if inner % 2 == n % 2 == 0 else otherwise
    return (inner, outer) if outer <= bound and (exchange or not is_row) else (outer, inner)


Stages = tuple[Instruction, list[int]]
"""A first reduce, and the dimensions of its result that a second one must reduce."""


def one_dimension_first(reduce: Instruction, start: list[Instruction], dimension: int) -> Stages:
    first = build.reduce(reduce.inputs, start, [dimension], reduce["to_apply"])
    return first, [d - (d > dimension) for d in reduce["dimensions"] if d != dimension]


def as_tree(reduce: Instruction, start: list[Instruction]) -> Stages:
    """View the last reduced dimension as [outer, inner], and reduce inner first."""
    inputs = reduce.inputs
    *batch, last = reduce["dimensions"]
    dims = inputs[0].shape.dims
    outer, inner = split_sizes(dims[last], is_row=last == len(dims) - 1)
    padded = (build.pad_end(x, fill, last, outer * inner - dims[last]) for x, fill in zip(inputs, start, strict=True))
    tiled = [build.reshape(x, (*dims[:last], outer, inner, *dims[last + 1 :])) for x in padded]
    return build.reduce(tiled, start, [*batch, last + 1], reduce["to_apply"]), [last - len(batch)]


def split(reduce: Instruction, race_free: bool) -> Stages | None:
    shape, start = reduction_shape(reduce), partial_inits(reduce)
    dims, reduced = reduce.operands[0].shape.dims, reduce["dimensions"]
    if start is None or depends_on_order(reduce):
        return None
    if shape is None or not shape.tileable:
        if len(reduced) < 2 or (race_free and reduce.shape.is_tuple):
            return None
        return one_dimension_first(reduce, start, max(reduced, key=dims.__getitem__))
    if not race_free or shape.race_free:
        return None
    if len(reduced) == 2 and dims[reduced[0]] > BATCH_BOUND:
        return one_dimension_first(reduce, start, reduced[1])
    return as_tree(reduce, start)


def normalise(reduce: Instruction, race_free: bool) -> Instruction:
    plain = merge_dimensions(reduce)
    reducer, inputs, inits = reduce["to_apply"], plain.inputs, plain.inits
    if not plain["dimensions"] and not plain.shape.is_tuple:
        is_neutral = isinstance(neutral(reduce), tuple) and init_may_repeat(reduce)
        plain = (
            inputs[0] if is_neutral else apply_reducer(reducer, build.broadcast(inits[0], plain.shape.dims), inputs[0])
        )
    elif stages := split(plain, race_free):
        first, rest = stages
        partial = build.unpack(normalise(first.replace(origin=reduce.origin), race_free))
        plain = normalise(build.named_like(build.reduce(partial, inits, rest, reducer), reduce), race_free)
    return build.pack([build.reshape(x, reduce.shape.leaves[0].dims) for x in build.unpack(plain)])


def normalise_reduces(computation: Computation, race_free: bool) -> Computation:
    """With `race_free`, also split each reduce that one block cannot finish, as XLA does."""
    return computation.rewrite(lambda i: normalise(i, race_free) if i.opcode == "reduce" and not narrow_type(i) else i)
