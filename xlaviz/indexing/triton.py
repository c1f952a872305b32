"""Triton's layouts, read from text and written to it.

Each is a linear layout: every bit of a register's, a lane's, a warp's or a block's number has a basis, which is an
index into the tensor, and the element that is held there is the xor of the bases of the bits that are set.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import reduce
from itertools import permutations
from typing import Any

import numpy as np

from xlaviz import python_syntax
from xlaviz.errors import ArgumentError, ParseError, UnsupportedError, shown
from xlaviz.indexing.expr import ZERO, Expr, Var
from xlaviz.indexing.index import Index, numbered, ravel
from xlaviz.indexing.simplify import simplify

MAX_RANK, MAX_BITS = 6, 48
LEVELS = ("register", "lane", "warp", "block")
_BLOCKED = ("sizePerThread", "threadsPerWarp", "warpsPerCTA")
_FIELD = re.compile(r"(\w+)\s*=\s*(\d{1,15}(?!\d)|\[(?:[\d\s,]|\[[\d\s,]*\])*\])")
_PRINTED_BASIS = re.compile(r"(\w+)=\d+ -> \(([\d, ]+)\)")

Bases = list[list[int]]


class _Fields:
    """The fields of an attribute in Triton's IR, or of the same layout as Gluon prints it."""

    def __init__(self, text: str) -> None:
        try:
            self._values = {self._key(name): python_syntax.literal(value) for name, value in _FIELD.findall(text)}
        except (SyntaxError, ValueError):
            raise ParseError(f"A list in the layout {shown(text)} is malformed.") from None
        for level, basis in _PRINTED_BASIS.findall(text):
            earlier = self._values.get(level)
            self._values[level] = [*(earlier if type(earlier) is list else []), [*map(int, re.findall(r"\d+", basis))]]

    @staticmethod
    def _key(name: str) -> str:
        return name.replace("reg_bases", "register").removesuffix("_bases").replace("_", "").lower()

    def get(self, name: str, default: Any = None) -> Any:
        return self._values.get(self._key(name), default)

    def powers(self, name: str, rank: int | None = None) -> list[int]:
        """Return a field that is a power of two, or a list of `rank` of them."""
        value = self.get(name)
        if not _are_powers(numbers := value if rank else [value]) or len(numbers) != (rank or 1):
            wanted = f"a list of {rank} powers of two" if rank else "a power of two"
            raise ParseError(f"The layout's {name} must be {wanted}, not {shown(value)}.")
        return numbers

    def order(self) -> list[int]:
        order = self.get("order")
        if type(order) is not list or not 0 < len(order) <= MAX_RANK or any(d not in order for d in range(len(order))):
            raise ParseError(f"The layout's order must list each axis once, the fastest first, not {shown(order)}.")
        return order


def _are_powers(numbers: Any) -> bool:
    return type(numbers) is list and all(type(n) is int and n > 0 and n.bit_count() == 1 for n in numbers)


def read_triton(text: str, shape: Sequence[int] | None) -> tuple[tuple[Var, ...], tuple[Expr, ...]]:
    """Return the variables and the results of a layout's map."""
    fields, tensor = _Fields(text), re.search(r"(?:tensor|memdesc)<((?:\d{1,15}x)+)", text)
    shape = shape or (list(map(int, tensor[1].split("x")[:-1])) if tensor else fields.get("shape"))
    if shape is not None and not (_are_powers(shape) and sum(map(math.log2, shape)) <= MAX_BITS):
        raise ArgumentError(f"The sizes of a Triton tensor are powers of two, 2**{MAX_BITS} in all: {shown(shape)}.")
    kinds = re.findall(r"#(?:ttg|triton_gpu)\.(\w+)<|(\w+Layout)\(", text)
    if len(kinds) > 1 or fields.get("CGALayout") or fields.get("CTAsPerCGA", [1]) not in ([1] * n for n in range(9)):
        raise UnsupportedError(
            "Give one layout of one block. For a nested layout or a cluster's, give its linear form, which Gluon's "
            "to_linear_layout prints."
        )
    if fields.get("maxPhase") is not None:
        return _swizzled(fields, shape)
    if fields.get("sizePerThread") is not None:
        order = fields.order()
        bases = _blocked([fields.powers(name, len(order)) for name in _BLOCKED], order, shape)
    elif any(fields.get(level) is not None for level in LEVELS):
        bases = {level: fields.get(level, []) for level in LEVELS}
    else:
        raise ParseError(
            f"{shown(text)} is not a blocked, linear or swizzled_shared layout. One is written as "
            "#ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]}>."
        )
    return _linear(bases, shape)


def _require_rank(shape: Sequence[int], rank: int) -> None:
    if len(shape) != rank:
        raise ArgumentError(f"The layout has {rank} axes, but the shape {tuple(shape)} has {len(shape)}.")


def _blocked(counts: list[list[int]], order: Sequence[int], shape: Sequence[int] | None) -> dict[str, Bases]:
    """Registers, lanes and warps each tile what came before. A larger tensor takes more registers, and a smaller one
    is held by several threads.
    """
    shape = shape or [math.prod(along) for along in zip(*counts, strict=True)]
    _require_rank(shape, len(order))
    covered, bases = [1] * len(order), {level: Bases() for level in LEVELS}

    def tile(level: str, along: Sequence[int]) -> None:
        for axis in order:
            for _ in range(along[axis].bit_length() - 1):
                bases[level].append([covered[axis] % shape[axis] * (d == axis) for d in range(len(order))])
                covered[axis] *= 2

    for level, along in zip(LEVELS, counts, strict=False):
        tile(level, along)
    tile("register", [size // reach for size, reach in zip(shape, covered, strict=True)])
    return bases | {"register": [basis for basis in bases["register"] if any(basis)]}


def _linear(bases: dict[str, Any], shape: Sequence[int] | None) -> tuple[tuple[Var, ...], tuple[Expr, ...]]:
    every = [basis for level in bases.values() for basis in (level if type(level) is list else [level])]
    if not 0 < len(every) <= MAX_BITS or any(type(b) is not list or len(b) != len(every[0]) for b in every):
        raise ParseError(f"A linear layout has from 1 to {MAX_BITS} bases, each a list with a number for each axis.")
    _require_rank(shape or every[0], len(every[0]))
    if shape and any(x >= size for basis in every for x, size in zip(basis, shape, strict=True)):
        raise ArgumentError(f"The layout reaches outside a tensor of shape {tuple(shape)}.")
    named = {"thread": bases["lane"] + bases["warp"], "register": bases["register"]}
    named |= {"block": bases["block"]} if bases["block"] else {}
    dims = {Var(name, 0, 2 ** len(own) - 1): own for name, own in named.items()}
    return tuple(dims), tuple(
        _xor_of_bits({d: [basis[axis] for basis in own] for d, own in dims.items()}) for axis in range(len(every[0]))
    )


def _xor_of_bits(weights: dict[Var, list[int]]) -> Expr:
    """Return the xor of the weights of the set bits. Parts that share no bit are added, which reads better."""
    sums: list[tuple[Index, int]] = []
    for variable, own in weights.items():
        for bit, weight in enumerate(own):
            part = (Index(variable) >> bit) % 2 * weight
            n = next((n for n, (_, used) in enumerate(sums) if not used & weight), len(sums))
            total, used = sums[n] if n < len(sums) else (Index(ZERO), 0)
            sums[n : n + 1] = [(total + part, used | weight)]
    return simplify(reduce(Index.__xor__, (total for total, _ in sums)).expr)


def _swizzled(fields: _Fields, shape: Sequence[int] | None) -> tuple[tuple[Var, ...], tuple[Expr, ...]]:
    """Each row xors the numbers of its vectors with its phase, which changes every `perPhase` rows."""
    order, (vector, rows, phases) = fields.order(), (fields.powers(name)[0] for name in ("vec", "perPhase", "maxPhase"))
    if shape is None:
        raise ArgumentError("A layout of shared memory needs the tensor's sizes, as in shape=(64, 64).")
    _require_rank(shape, len(order))
    index = [Index(d) for d in numbered("d", shape)]
    if len(order) > 1:
        index[order[0]] ^= index[order[1]] // rows % phases * vector % shape[order[0]]
    offset = ravel([index[axis] for axis in order[::-1]], [shape[axis] for axis in order[::-1]])
    return numbered("d", shape), (simplify(offset.expr),)


def write_triton(index: np.ndarray, warp: int) -> str:
    """Return the attribute for `index[thread, register]` or `index[thread, register, block]`: blocked if it can be."""
    index = index.reshape(*index.shape[:2], -1, index.shape[-1])
    found = [np.moveaxis(index, axis, 0)[:, 0, 0] for axis in range(3)]
    threads, registers, blocks = ([row[1 << bit].tolist() for bit in range(len(row).bit_length() - 1)] for row in found)
    rebuilt = np.zeros((1, index.shape[-1]), np.int64)
    for basis in blocks + registers + threads:
        rebuilt = np.concatenate([rebuilt, rebuilt ^ basis])
    if index.min() < 0 or not np.array_equal(rebuilt, index.reshape(-1, index.shape[-1])):
        raise ArgumentError(
            "The map is no Triton layout: its sizes must be powers of two, and its result the xor of its results at "
            "the single bits of the thread's and the register's number."
        )
    lanes = warp.bit_length() - 1
    bases = dict(zip(LEVELS, (registers, threads[:lanes], threads[lanes:], blocks), strict=True))
    shape = [1 << int(most).bit_length() for most in rebuilt.max(axis=0)]
    kind, fields = "linear", dict[str, Any](bases)
    for order in permutations(range(len(shape))[::-1]) if len(shape) <= MAX_RANK else ():
        for own in range(len(registers), -1, -1):
            counts = [_counts(part, order) for part in (registers[:own], bases["lane"], bases["warp"])]
            if kind == "linear" and _blocked(counts, order, shape) == bases:
                kind, fields = "blocked", dict(zip(_BLOCKED, counts, strict=True)) | {"order": list(order)}
    return f"#ttg.{kind}<{{{', '.join(f'{name} = {value}' for name, value in fields.items())}}}>"


def _counts(bases: Bases, order: Sequence[int]) -> list[int]:
    """Return how many registers, lanes or warps lie along each axis. Those that hold copies go on the slowest."""
    axes = [int(np.argmax(basis)) if any(basis) else order[-1] for basis in bases]
    return [2 ** axes.count(axis) for axis in range(len(order))]
