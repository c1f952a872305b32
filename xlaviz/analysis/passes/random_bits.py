"""rng-bit-generator as integer arithmetic: Philox 4x32, which is XLA's default on CPUs and GPUs, and Threefry 2x32."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlaviz.hlo import build
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import U32, U64, Shape
from xlaviz.indexing.index import cdiv

_PHILOX_MULTIPLIERS, _PHILOX_KEY_STEPS, _PHILOX_ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
_THREEFRY_PARITY, _THREEFRY_ROTATIONS = 0x1BD11BDA, ((13, 15, 26, 6), (17, 29, 16, 24))


def _halves(x: Instruction) -> list[Instruction]:
    return [build.convert(x, U32), build.convert(build.with_scalar("shift-right-logical", x, 32), U32)]


def _joined(low: Instruction, high: Instruction) -> Instruction:
    return build.elementwise(
        "or", build.convert(low, U64), build.with_scalar("shift-left", build.convert(high, U64), 32)
    )


def _advanced(low: Instruction, high: Instruction, steps: Instruction) -> list[Instruction]:
    """Add `steps` to a 128-bit counter, and return its low and high halves."""
    total = build.elementwise("add", low, steps)
    return [total, build.elementwise("add", high, build.convert(build.compare(total, "LT", low), U64))]


def _philox(words: Sequence[Instruction], keys: Sequence[Instruction]) -> Sequence[Instruction]:
    for number in range(_PHILOX_ROUNDS):
        products = [
            build.with_scalar("multiply", build.convert(words[2 * n], U64), _PHILOX_MULTIPLIERS[n]) for n in (1, 0)
        ]
        mixed = []
        for (low, high), odd, key, step in zip(
            map(_halves, products), words[1::2], keys, _PHILOX_KEY_STEPS, strict=True
        ):
            bumped = build.with_scalar("add", key, number * step % 2**32)
            mixed += [build.elementwise("xor", build.elementwise("xor", high, odd), bumped), low]
        words = mixed
    return words


def _threefry(words: Sequence[Instruction], keys: Sequence[Instruction]) -> list[Instruction]:
    """Threefry 2x32 with twenty rounds. The key is added at the start, and again after every four rounds."""
    keys = [*keys, build.with_scalar("xor", build.elementwise("xor", *keys), _THREEFRY_PARITY)]
    a, b = (build.elementwise("add", word, key) for word, key in zip(words, keys, strict=False))
    for group in range(1, 6):
        for bits in _THREEFRY_ROTATIONS[(group - 1) % 2]:
            a = build.elementwise("add", a, b)
            left = build.with_scalar("shift-left", b, bits)
            right = build.with_scalar("shift-right-logical", b, 32 - bits)
            b = build.elementwise("xor", a, build.elementwise("or", left, right))
        a = build.elementwise("add", a, keys[group % 3])
        b = build.elementwise("add", b, build.with_scalar("add", keys[(group + 1) % 3], group))
    return [a, b]


def _philox_bits(state: Sequence[Instruction], result: Shape) -> tuple[list[Instruction], Instruction]:
    """The counter has 128 bits. If the state lacks its high half, the key is used for that too."""
    key, low, high = (*state, state[0])[:3]
    is_wide = result.dtype.bits == 64
    blocks = cdiv(result.size, 2 if is_wide else 4)

    def broadcast(x: Instruction) -> Instruction:
        return build.broadcast(x, (blocks, 1), [1])

    counters = _advanced(broadcast(low), broadcast(high), build.iota(U64, (blocks, 1), 0))
    words = _philox([word for half in counters for word in _halves(half)], _halves(broadcast(key)))
    table = build.concatenate([_joined(*words[:2]), _joined(*words[2:])] if is_wide else words, 1)
    bits = build.slice_along(build.reshape(table, [table.shape.size]), 0, 0, result.size)
    return [key, *_advanced(low, high, build.full(low.shape, blocks))][: len(state)], bits


def _threefry_bits(state: Sequence[Instruction], result: Shape) -> tuple[list[Instruction], Instruction]:
    """Each value of the counter gives one 64-bit element, or two narrower ones.

    XLA makes those two neighbours along the first dimension of even size or, if there is none, along the longest.
    """
    key, counter = state
    dims, is_wide = result.dims or (1,), result.dtype.bits == 64
    axis = next((d for d, size in enumerate(dims) if size % 2 == 0), dims.index(max(dims)))
    outer, inner = math.prod(dims[:axis]), math.prod(dims[axis + 1 :])
    length = dims[axis] if is_wide else cdiv(dims[axis], 2)
    count, blocks = outer * length * inner, (outer * length, 1, inner)
    offsets = build.reshape(build.iota(U64, [count], 0), blocks)
    counters = build.elementwise("add", build.broadcast(counter, blocks, [1]), offsets)
    words = _threefry(_halves(counters), _halves(build.broadcast(key, blocks, [1])))
    if is_wide:
        bits = _joined(*words)
    else:
        bits = build.slice_along(
            build.reshape(build.concatenate(words, 1), (outer, 2 * length, inner)), 1, 0, dims[axis]
        )
    return [key, build.with_scalar("add", counter, count)], bits


ALGORITHMS = {"rng_default": _philox_bits, "rng_philox": _philox_bits, "rng_three_fry": _threefry_bits}


def random_bits(i: Instruction) -> list[Instruction]:
    """Return the next state and the bits. A state is a key followed by a counter."""
    (state,), result = i.operands, i.shape.parts[1]
    words = [build.slice_along(state, 0, n, n + 1) for n in range(state.shape.size)]
    next_state, bits = ALGORITHMS[i["algorithm"]](words, result)
    return [build.concatenate(next_state, 0), build.convert(build.reshape(bits, result.dims), result.dtype)]
