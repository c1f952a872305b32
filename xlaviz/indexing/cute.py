"""CuTe's layouts and swizzles, read from text and written to it.

    text    = {swizzle "o"} [offset "o"] layout
    swizzle = "Sw<" bits "," base "," shift ">"
    layout  = shape [":" stride], each an integer or a nested tuple of them

A layout splits each coordinate over the sizes of its mode, the first size fastest, and adds up the parts times their
strides. A swizzle xors `bits` bits of that offset, from bit `base + shift` on, into those from `base` on.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from xlaviz import python_syntax
from xlaviz.errors import ArgumentError, ParseError, shown
from xlaviz.indexing.expr import ZERO, Expr, Var
from xlaviz.indexing.index import Index, numbered
from xlaviz.indexing.simplify import simplify

MAX_BITS, MAX_MODES, SAMPLED_POINTS = 62, 64, 256

_SWIZZLE = re.compile(r"(?:Swizzle|Sw|S)[<(](\d{1,2}),(\d{1,2}),(-?\d{1,2})[>)]")
_POINTER = re.compile(r"smem_ptr\[(8|16|32|64|128)b\]\(\w*\)")
_TYPE = re.compile(r"Layout<(?:Shape|tuple)(<.*?>)(?:,(?:Stride|tuple)(<.*>))?>")
_Mode = list[tuple[int, int]]
"""The sizes and strides of one coordinate, without their nesting."""


class Swizzle(NamedTuple):
    bits: int
    base: int
    shift: int

    def __call__(self, offset: Any) -> Any:
        source, target = self.base + max(self.shift, 0), self.base + max(-self.shift, 0)
        return offset ^ (offset >> source) % 2**self.bits << target


def read_cute(text: str) -> tuple[tuple[Var, ...], Expr]:
    """Return a variable for each top-level mode, and the offset."""
    compact = re.sub(r"cute::|[\s;]", "", re.sub(r"(?<![A-Za-z])[o∘](?![A-Za-z])|(?<=[\d>)])o", "|", text))
    *outer, layout = (_without_brackets(part) for part in re.sub(r"(?<!\w)_(?=-?\d)", "", compact).split("|"))
    modes = _modes(layout)
    dims = numbered("d", (math.prod(size for size, _ in mode) for mode in modes))
    offset = sum((_offset(mode, Index(d)) for mode, d in zip(modes, dims, strict=True)), Index(ZERO))
    element_bytes = 1
    for part in reversed(outer):
        if match := _SWIZZLE.fullmatch(part):
            swizzle = Swizzle(*map(int, match.groups()))
            if abs(swizzle.shift) < swizzle.bits or swizzle.bits + swizzle.base + abs(swizzle.shift) > MAX_BITS:
                raise ParseError(
                    f"In {part}, the shift must be at least the bits, and all must fit in {MAX_BITS} bits."
                )
            offset = swizzle(offset * element_bytes) // element_bytes
        elif match := _POINTER.fullmatch(part):  # The swizzle outside a pointer acts on addresses of bytes.
            element_bytes = int(match[1]) // 8
        elif match := re.fullmatch(r"\{?(-?\d{1,18})\}?", part):
            offset += int(match[1])
        else:
            raise ParseError(f"{shown(part)} is neither a swizzle, such as Sw<3,3,3>, nor an offset.")
    return dims, simplify(offset.expr)


def _without_brackets(part: str) -> str:
    """Return a swizzle or a layout without the brackets that some tools print around the whole of it."""
    inner = part[1:-1]
    shape = inner.partition(":")[0]
    is_whole = _SWIZZLE.fullmatch(inner) or (":" in inner and shape.count("(") == shape.count(")"))
    return inner if part[:1] + part[-1:] == "()" and is_whole else part


def _modes(layout: str) -> list[_Mode]:
    shape_text, _, stride_text = layout.partition(":")
    if match := _TYPE.fullmatch(re.sub(r"\b(?:Int|C)<(-?\d+)>", r"\1", layout).removesuffix("{}")):
        brackets = str.maketrans({"<": "(", ">": ",)"})
        shape_text, stride_text = (
            re.sub("Shape|Stride|tuple", "", t or "").translate(brackets) for t in match.groups()
        )
    shape = _nest(shape_text)
    sizes = _flat(shape)
    if not 0 < len(sizes) <= MAX_MODES or min(sizes) < 1:
        raise ParseError(f"The shape {shown(shape_text)} must have from 1 to {MAX_MODES} sizes, all positive.")
    strides = iter([math.prod(sizes[:n]) for n in range(len(sizes))])
    if stride_text or ":" in layout:
        if _profile(stride := _nest(stride_text)) != _profile(shape):
            raise ParseError(f"The stride {shown(stride_text)} is not nested as the shape {shown(shape_text)} is.")
        strides = iter(_flat(stride))
    return [[(size, next(strides)) for size in _flat(mode)] for mode in (shape if type(shape) is tuple else [shape])]


def _nest(text: str) -> Any:
    """Read a nested tuple of integers. CuTe prints a tuple of one without a comma."""
    try:
        if re.fullmatch(r"[-\d(),]+", text):
            return python_syntax.literal(re.sub(r"(?<=[\d)])\)", ",)", text))
    except (SyntaxError, ValueError):
        pass
    raise ParseError(
        f"{shown(text)} is not an integer or a nested tuple of integers. A CuTe layout is written as (8,4):(4,1), "
        "with a number in place of each size that is known only at run time."
    )


def _flat(nest: Any) -> list[int]:
    return [number for part in nest for number in _flat(part)] if type(nest) is tuple else [nest]


def _profile(nest: Any) -> Any:
    return tuple(map(_profile, nest)) if type(nest) is tuple else None


def _offset(mode: _Mode, coordinate: Any) -> Any:
    offset = coordinate * 0
    for size, stride in mode:
        offset, coordinate = offset + coordinate % size * stride, coordinate // size
    return offset


def write_cute(offsets: np.ndarray) -> str:
    """Return a layout with these offsets, with a mode for each axis and a swizzle only if it needs one."""
    sample = tuple(np.random.default_rng(0).integers(size, size=SAMPLED_POINTS) for size in offsets.shape)
    axes = [offsets[(0,) * axis + (slice(None),) + (0,) * (offsets.ndim - axis - 1)] for axis in range(offsets.ndim)]
    for swizzle in _swizzles(int(offsets.max()).bit_length()):
        start = int(swizzle(offsets.flat[0]))
        modes = [_mode_of(swizzle(axis) - start) for axis in axes]
        if all(
            np.array_equal(swizzle(start + sum(map(_offset, modes, points))), offsets[points])
            for points in (sample, np.ix_(*map(np.arange, offsets.shape)))
        ):
            shape, stride = (_tuple([_tuple([pair[n] for pair in mode]) for mode in modes], True) for n in (0, 1))
            outer = "Sw<{},{},{}> o {} o ".format(*swizzle, start) if swizzle.bits or start else ""
            return f"{outer}{shape}:{stride}"
    raise ArgumentError("The map is no CuTe layout: no sizes and strides give it, with one swizzle or with none.")


def _swizzles(width: int) -> Iterator[Swizzle]:
    yield Swizzle(0, 0, 0)
    for bits, shift, base, sign in product(range(1, width), range(width), range(width), (1, -1)):
        if bits <= shift and bits + shift + base <= width:
            yield Swizzle(bits, base, sign * shift)


def _mode_of(offsets: np.ndarray) -> _Mode:
    """Return the sizes and strides that these offsets have, if they are a layout's."""
    mode = []
    while len(offsets) > 1:
        is_in_step = offsets[1:] == offsets[1] * np.arange(1, len(offsets))
        size = len(offsets) if is_in_step.all() else int(np.argmin(is_in_step)) + 1
        mode.append((size if len(offsets) % size == 0 else len(offsets), int(offsets[1])))
        offsets = offsets[:: mode[-1][0]]
    return mode or [(1, 0)]


def _tuple(parts: list[Any], is_outermost: bool = False) -> str:
    return f"({','.join(map(str, parts))})" if len(parts) > 1 or is_outermost else str(parts[0])
