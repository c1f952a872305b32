"""Sliding a window over an array, one position inside the window at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xlaviz.hlo.module import WindowDim


class Tap(NamedTuple):
    """One position inside the window.

    `placements` are the window's placements at which this position falls on an element and not on padding, and
    `elements` are the elements that it falls on.
    """

    position: tuple[int, ...]
    placements: tuple[slice, ...]
    elements: tuple[slice, ...]


def taps(window: Sequence[WindowDim], dims: Sequence[int], counts: Sequence[int]) -> Iterator[Tap]:
    """Yield the taps in row-major order, for an array of these `dims` and these `counts` of placements.

    >>> [tap.elements for tap in taps([WindowDim(size=2, low=1)], [3], [3])]
    [(slice(0, 2, 1),), (slice(0, 3, 1),)]
    """
    for choice in itertools.product(*map(_taps_along, window, dims, counts)):
        yield Tap(*zip(*choice, strict=True)) if choice else Tap((), (), ())


def _taps_along(w: WindowDim, size: int, count: int) -> Iterator[tuple[int, slice, slice]]:
    for position in range(w.size):
        dilated = np.arange(count) * w.stride + (position * w.window_dilation - w.low)
        elements, hole = np.divmod(dilated, w.base_dilation)
        placements = np.flatnonzero((hole == 0) & (elements >= 0) & (elements < size))
        if placements.size:
            yield position, _as_slice(placements), _as_slice(elements[placements])


def _as_slice(evenly_spaced: np.ndarray) -> slice:
    step = int(evenly_spaced[1] - evenly_spaced[0]) if evenly_spaced.size > 1 else 1
    return slice(int(evenly_spaced[0]), int(evenly_spaced[-1]) + 1, step)
