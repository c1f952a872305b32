"""The counts under a map's picture, against brute force."""

import collections
import itertools
import random

import numpy as np
import pytest

import xlaviz as xv
from xlaviz.view import coverage
from xlaviz.view.figure import Cells
from xlaviz.view.palette import FAULTY
from xlaviz.view.scenes.map import MapScene


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_counts_and_first_faults(seed, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(coverage, "MOST_ENUMERATED", 1)
        monkeypatch.setattr(coverage, "SMALL_REGION", 8)
        monkeypatch.setattr(coverage, "PROOF_SECONDS", 60)
    rng = random.Random(seed)
    stride, shift, limit, size = rng.randint(6, 10), rng.randint(-2, 2), rng.randint(10, 20), rng.randint(60, 100)
    m = xv.IndexingMap.of(lambda b, t: b * stride + t + shift, 11, 8, where=lambda b, t: b + t < limit)
    results = [b * stride + t + shift for b, t in itertools.product(range(11), range(8)) if b + t < limit]
    times = collections.Counter(x for x in results if 0 <= x < size)
    repeated, missed = [x for x in times if times[x] > 1], [x for x in range(size) if x not in times]
    wanted = {
        "guarded out": 88 - len(results),
        "out of bounds": len(results) - times.total(),
        "missed": len(missed),
        "reached more than once": len(repeated),
    }
    found = coverage.coverage(m, (size,), size)
    assert found.is_complete
    for kind, count in wanted.items():
        assert found.counts.get(kind, 0) in ((count, None) if is_large and repeated and count else (count,)), kind
    for kind, elements in (("missed", missed), ("reached more than once", repeated)):
        assert found.faults.get(kind) == ({"element": [min(elements)]} if elements else None)


@pytest.mark.parametrize("blocks", [3907, 2**32 + 3907])
def test_a_large_map_opens_at_its_overrun(blocks):
    scene = MapScene(xv.IndexingMap.of(lambda b, t: b * 256 + t, blocks, 256), shape=blocks * 256 - 192)
    assert "192 out of bounds" in scene.summary and scene.first_selection()["at"] == {"b": blocks - 1, "t": 64}
    grids = [mark.colors for mark in scene.figure(scene.first_selection()).marks if isinstance(mark, Cells)]
    assert all((colors == FAULTY).all(axis=2).any() for colors in grids)
    assert len(np.unique(grids[1].reshape(-1, 3), axis=0)) > 8, "the elements before the overrun have their colours"


def test_a_map_that_ignores_the_block_shows_its_overlap():
    assert "8 reached more than once" in MapScene(xv.IndexingMap.of(lambda bl_x, th_x: th_x, 4, 8)).summary


def test_memory_order_has_the_arrays_own_strides():
    scene = MapScene(xv.IndexingMap.of(lambda i, j: (i, j + 1), 4, 8), shape=(4, 8), order="both")
    assert scene.images[1].strides == (8, 1)
