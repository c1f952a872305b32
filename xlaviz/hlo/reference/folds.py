"""Operations that combine or order elements by a computation on scalars.

HLO leaves the order of a reduction open. A plain sum is taken in double precision and rounded once. Any other reducer
sees the elements in row-major order, after the init value, which counts once. Only an associative one is regrouped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.reference.elementwise import Array, convert, total_order, widest
from xlaviz.hlo.reference.movement import along, window_starts
from xlaviz.hlo.reference.windows import taps

Apply = Callable[..., list[Array]]
"""Applies a computation on scalars, its first argument, to whole arrays."""

_LONGEST_SERIAL = 16


def _is_sum(reducer: Computation) -> bool:
    return reducer.root.opcode == "add" and set(reducer.root.operands) == set(reducer.parameters)


def sample_operands(reducer: Computation, values: Sequence[float], count: int) -> list[list[Array]]:
    """Return `count` operands for a reducer, each with a seeded sample of `values` for every one of its inputs."""
    random, inputs = np.random.default_rng(0), reducer.parameters[: len(reducer.parameters) // 2]
    return [[random.choice(values, 1024).astype(x.dtype.numpy) for x in inputs] for _ in range(count)]


def nearly_equal(x: Array, y: Array) -> bool:
    """Whether two results differ by no more than the rounding of a few 16-bit operations."""
    return np.allclose(x.astype(complex), y.astype(complex), 0.03, 1e-4, equal_nan=True)


def seems_associative(apply: Apply, reducer: Computation) -> bool:
    """Whether regrouping changes no result on small positive numbers, which are in most reducers' domains."""
    (a, b, c), combine = sample_operands(reducer, range(1, 6), 3), partial(apply, reducer)
    with np.errstate(all="ignore"):
        return all(map(nearly_equal, combine(*combine(*a, *b), *c), combine(*a, *combine(*b, *c))))


def _results(i: Instruction, arrays: Sequence[Array]) -> Any:
    results = [convert(x, leaf.dtype).reshape(leaf.dims) for x, leaf in zip(arrays, i.shape.leaves, strict=True)]
    return tuple(results) if i.shape.is_tuple else results[0]


def _reduce(apply: Apply, i: Instruction, *operands: Array) -> Any:
    count, axes = len(operands) // 2, sorted(i["dimensions"])
    inputs, inits, combine = operands[:count], operands[count:], partial(apply, i["to_apply"])
    if _is_sum(i["to_apply"]):
        init = widest(inits[0])
        return _results(i, [np.add.reduce(inputs[0], tuple(axes), init.dtype, initial=init[()])])
    dims = math.prod(inputs[0].shape[d] for d in axes), i.shape.leaves[0].size
    rows = [np.moveaxis(x, axes, range(len(axes))).reshape(dims) for x in inputs]
    may_regroup = len(rows[0]) > _LONGEST_SERIAL and seems_associative(apply, i["to_apply"])
    while may_regroup and len(rows[0]) > _LONGEST_SERIAL:
        paired = len(rows[0]) // 2 * 2
        merged = combine(*(x[0:paired:2] for x in rows), *(x[1:paired:2] for x in rows))
        rows = [
            np.concatenate([new, x[paired:]]) if paired < len(x) else new for new, x in zip(merged, rows, strict=True)
        ]
    totals = [np.broadcast_to(init, dims[1:]) for init in inits]
    for row in zip(*rows, strict=True):
        totals = combine(*totals, *row)
    return _results(i, totals)


def _reduce_window(apply: Apply, i: Instruction, *operands: Array) -> Any:
    is_sum, dims = _is_sum(i["to_apply"]), i.shape.leaves[0].dims
    arrays = list(map(widest, operands) if is_sum else operands)
    inputs, totals = arrays[: len(arrays) // 2], [np.full(dims, init) for init in arrays[len(arrays) // 2 :]]
    for tap in taps(i["window"], inputs[0].shape, dims):
        parts = [total[tap.placements] for total in totals] + [x[tap.elements] for x in inputs]
        for total, new in zip(totals, [np.add(*parts)] if is_sum else apply(i["to_apply"], *parts), strict=True):
            total[tap.placements] = new
    return _results(i, totals)


def _combine_at(
    apply: Apply, combiner: Computation, inputs: Sequence[Array], targets: Array, updates: Sequence[Array]
) -> list[Array]:
    """Return the flattened inputs with each update combined into its target. Colliding updates go in their order."""
    if _is_sum(combiner):
        total = widest(inputs[0]).flatten()
        np.add.at(total, targets, widest(updates[0]))
        return [total]
    results, order = [x.flatten() for x in inputs], np.argsort(targets, kind="stable")
    _, firsts, counts = np.unique(targets[order], return_index=True, return_counts=True)
    while firsts.size:
        turn = order[firsts]
        combined = apply(combiner, *(x[targets[turn]] for x in results), *(update[turn] for update in updates))
        for result, new in zip(results, combined, strict=True):
            result[targets[turn]] = new
        firsts, counts = firsts[counts > 1] + 1, counts[counts > 1] - 1
    return results


def _scatter(apply: Apply, i: Instruction, *operands: Array) -> Any:
    """A window that is not wholly inside the input is dropped."""
    count = len(operands) // 2
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    dims, window, rank = inputs[0].shape, i["update_window_dims"], updates[0].ndim
    batching = dict(zip(i["input_batching_dims"], i["scatter_indices_batching_dims"], strict=True))
    starts = window_starts(indices, i["index_vector_dim"], i["scatter_dims_to_operand_dims"], batching, window, rank)
    kept = [d for d in range(len(dims)) if d not in i["inserted_window_dims"] and d not in batching]
    targets, inside = np.zeros(updates[0].shape, np.int64), np.ones(updates[0].shape, bool)
    for d, size in enumerate(dims):
        start, offsets = starts.get(d, 0), np.zeros((), np.int64)
        if d in kept:
            axis = window[kept.index(d)]
            offsets = along(np.arange(updates[0].shape[axis]), axis, rank)
        inside &= (start >= 0) & (start <= size - offsets.size)
        targets = targets * size + start + offsets
    chosen = [update[inside] for update in updates]
    return _results(i, _combine_at(apply, i["to_apply"], inputs, np.asarray(targets)[inside], chosen))


def _select_and_scatter(apply: Apply, i: Instruction, x: Array, source: Array, init: Array) -> Array:
    positions = np.arange(x.size).reshape(x.shape)
    best, targets = np.zeros_like(source), np.full(source.shape, -1)
    for _, placements, elements in taps(i["window"], x.shape, source.shape):
        stays = (targets[placements] >= 0) & apply(i["select"], best[placements], x[elements])[0]
        best[placements] = np.where(stays, best[placements], x[elements])
        targets[placements] = np.where(stays, targets[placements], positions[elements])
    found = targets >= 0
    return _results(i, _combine_at(apply, i["scatter"], [np.full(x.shape, init)], targets[found], [source[found]]))


def _sorting_network(size: int) -> Iterator[tuple[Array, Array]]:
    """Yield, stage by stage, the pairs of positions that Batcher's odd-even merge sort compares."""
    for level in range((size - 1).bit_length() if size else 0):
        run = 1 << level
        for gap in (run >> halvings for halvings in range(level + 1)):
            low = np.arange(gap % run, size - gap)
            low = low[((low - gap % run) // gap % 2 == 0) & (low // (2 * run) == (low + gap) // (2 * run))]
            yield low, low + gap


def _sort(apply: Apply, i: Instruction, *operands: Array) -> Any:
    """Always stable: ties keep their order."""
    (axis,) = i["dimensions"]
    rows = [np.moveaxis(x, axis, 0).copy() for x in operands]
    places = along(np.arange(len(rows[0])), 0, rows[0].ndim) + np.zeros(rows[0].shape, np.int64)

    def precedes(first: Array, second: Array) -> Array:
        return apply(i["to_apply"], *(x[side] for x in rows for side in (first, second)))[0]

    for low, high in _sorting_network(len(places)):
        backward, forward = precedes(high, low), precedes(low, high)
        swap = np.where(backward == forward, places[high] < places[low], backward)
        for x in (*rows, places):
            x[low], x[high] = np.where(swap, x[high], x[low]), np.where(swap, x[low], x[high])
    return _results(i, [np.moveaxis(x, 0, axis) for x in rows])


def _topk(_: Apply, i: Instruction, x: Array) -> tuple[Array, Array]:
    keys = total_order(x)
    order = np.argsort(~keys if i["largest"] else keys, kind="stable")[..., : i["k"]]
    return np.take_along_axis(x, order, -1), order.astype(np.int32)


FOLDS: dict[str, Callable[..., Any]] = {
    "reduce": _reduce,
    "reduce-window": _reduce_window,
    "scatter": _scatter,
    "select-and-scatter": _select_and_scatter,
    "sort": _sort,
    "topk": _topk,
}
