import itertools
import math
import random

import islpy
import numpy as np
import pytest
import sympy

from tests.indexing.formulas import random_factors, random_map, relation
from xlaviz.errors import ArgumentError, LimitError, UnsupportedError
from xlaviz.indexing.index import ravel, unravel
from xlaviz.indexing.map import IndexingMap

M, N = sympy.symbols("M N")
GUARDED = IndexingMap.of(lambda b, t: b * 128 + t, 8, 128, where=lambda b, t: b * 128 + t < 1000)


def test_simplifying_keeps_the_relation():
    for seed in range(400):
        m, pairs = random_map(random.Random(seed))
        assert relation(m) == relation(m.simplify()) == relation(m.canonical()) == pairs, seed


def test_composition_is_the_composition_of_relations():
    for seed in range(300):
        rng = random.Random(seed)
        (first, there), (second, onwards) = random_map(rng, 2, 1), random_map(rng, 1, 2)
        want = {(a, c) for a, b in there for other, c in onwards if b == other}
        assert relation(first.then(second)) == relation(first.then(second).simplify()) == want, seed


def test_the_inverse_is_the_relation_turned_round():
    for seed in range(300):
        rng = random.Random(seed)
        m, pairs = random_map(rng, rng.randint(1, 2), rng.randint(1, 2))
        inverse = m.inverse()
        if math.prod(v.extent for v in inverse.variables) < 100_000:
            assert relation(inverse) == {(b, a) for a, b in pairs}, seed


@pytest.mark.parametrize(
    "m",
    [
        GUARDED,
        IndexingMap.of(lambda i: 20 - 3 * i, 7),
        IndexingMap.of(lambda i: i * 3 % 8, 8),
        IndexingMap.of(lambda i, j: i * 33 + j, 32, 32),
        IndexingMap.of(lambda i, j: (i, (i + j) % 32), 32, 32),
        IndexingMap.of(lambda i, j: i * 32 + (i ^ j), 32, 32),
        IndexingMap.of(lambda x: x ^ (x >> 5), 1024),
        IndexingMap.of(lambda p: p % 6 * 4 + p // 6, 24),
    ],
    ids=str,
)
def test_the_inverse_of_a_one_to_one_map_is_a_function(m):
    assert not m.inverse().ranges
    assert relation(m.then(m.inverse())) == {(index, index) for index, _ in relation(m)}


def test_the_inverse_of_a_reshape_is_a_function_without_constraints():
    for seed in range(150):
        rng = random.Random(seed)
        primes = rng.choices((2, 2, 2, 3, 3, 5), k=rng.randint(2, 7))
        source, target = random_factors(rng, primes), random_factors(rng, primes)
        inverse = IndexingMap.of(lambda *i, a=source, b=target: unravel(ravel(i, a), b), *source).inverse(*target)
        assert not inverse.ranges and not inverse.constraints, seed
        positions = np.arange(math.prod(primes))
        assert np.array_equal(inverse(*np.unravel_index(positions, target)), np.unravel_index(positions, source)), seed


def test_a_call_takes_integers_arrays_and_names():
    m = IndexingMap.parse("(i, z)[k] -> (i * 4294967296 + k, 7), domain: i in [0, 9], z in [0, 0], k in [0, 3]")
    assert m(2, 0, 1) == m(2, k=1) == m(np.int8(2), k=1) == (2**33 + 1, 7)
    offsets, sevens = m(np.arange(2, dtype=np.int32)[:, None], k=[0, 3])
    assert offsets.tolist() == [[0, 3], [2**32, 2**32 + 3]] and sevens.tolist() == [[7, 7], [7, 7]]
    assert m.image(1, 0) == [(2**32 + k, 7) for k in range(4)]


def test_a_point_outside_the_domain_is_named():
    with pytest.raises(ArgumentError, match=r"\(b=7, t=104\).*b \* 128 \+ t in \[0, 999\]"):
        GUARDED(7, np.arange(128))
    assert GUARDED.contains(7, np.arange(128)).sum() == 104
    assert not GUARDED.contains(-1, 0)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: GUARDED(1),
        lambda: GUARDED(1, 2, 3),
        lambda: GUARDED(1, 2, b=1),
        lambda: GUARDED(1.0, 2),
        lambda: GUARDED("1", 2),
        lambda: GUARDED([1, 2], [1, 2, 3]),
        lambda: GUARDED([[1], [1, 2]], 0),
        lambda: GUARDED.then(GUARDED),
        lambda: GUARDED.then("(d0) -> (d0)"),
        lambda: GUARDED.inverse(3, 4),
        lambda: GUARDED.with_sizes(N=3),
        lambda: IndexingMap.of(lambda i: i, 2, 3),
        lambda: IndexingMap.of(lambda i: i, -2),
        lambda: IndexingMap.of(lambda i: i**2, 2),
        lambda: IndexingMap.of(lambda i: None, 2),
        lambda: IndexingMap.of(lambda i: i, 2, where=lambda i: i == 1),
        lambda: IndexingMap.of(lambda i: GUARDED.results[0], 2),
        lambda: IndexingMap.of(lambda N: N, N),
    ],
)
def test_misuse_is_an_argument_error(misuse):
    with pytest.raises(ArgumentError):
        misuse()


def test_simplifying_tightens_ranges():
    m = IndexingMap.parse("(i) -> (i / 8), domain: i in [0, 99], i + 3 in [10, 19], i mod 4 in [0, 0]")
    assert str(m.simplify()) == "(i) -> (i floordiv 8), domain: i in [8, 16], i mod 4 in [0, 0]"
    assert "tighten a range" in [step.rule for step in m.rewrites()]


def test_contradictions_over_huge_ranges_end():
    text = "(a, b) -> (a), domain: a in [0, 4000000000], b in [0, 4000000000], a * 2 - b * 3 in [1, 1], a - b in [0, 0]"
    m = IndexingMap.parse(text).simplify()
    assert m.is_empty or not m.contains(5, 5)


def test_symbolic_sizes_compose_invert_and_take_values():
    flatten = IndexingMap.of(lambda i, j: i * N + j, M, N)
    assert (
        str(flatten.then(flatten.inverse()).simplify()) == "(i, j) -> (i, j), domain: i in [0, M - 1], j in [0, N - 1]"
    )
    assert flatten.inverse().inverse() == flatten.canonical()
    assert flatten(2, 1, M=3, N=5) == (11,)
    assert flatten.with_sizes(M=3, N=5) == IndexingMap.of(lambda i, j: i * 5 + j, 3, 5)
    assert IndexingMap.parse(str(flatten)) == flatten


@pytest.mark.parametrize(
    "m",
    [
        IndexingMap.of(lambda i: (N - 1 - i) // 4, N),
        IndexingMap.of(lambda i, j: ((i + j) % N, i // 2), M, N),
        IndexingMap.of(lambda p: unravel(p, (M, 2, N)), M * 2 * N),
        IndexingMap.of(lambda b, t: (b * 4 + t) % M, N, 4, where=lambda b, t: b * 4 + t < M * N),
    ],
    ids=str,
)
def test_symbolic_simplification_holds_at_every_size(m):
    for numbers in itertools.product((1, 2, 5), repeat=len(m.sizes)):
        sizes = {size.name: n for size, n in zip(m.sizes, numbers, strict=True)}

        def at_sizes(m, sizes=sizes):
            return m.with_sizes(**{size.name: sizes[size.name] for size in m.sizes})

        pairs = relation(at_sizes(m))
        assert relation(at_sizes(m.simplify())) == pairs
        assert relation(at_sizes(m.inverse(*[30] * len(m.results)))) == {(b, a) for a, b in pairs}


def isl_relation(m):
    points, wrapped = [], m.to_isl().wrap()
    wrapped.foreach_point(points.append)
    count = len(m.dims) + len(m.results)
    rows = [tuple(p.get_coordinate_val(islpy.dim_type.set, n).to_python() for n in range(count)) for p in points]
    return {(row[: len(m.dims)], row[len(m.dims) :]) for row in rows}


def test_isl_sees_the_same_relation():
    for seed in range(60):
        m, pairs = random_map(random.Random(seed), affine=True)
        assert isl_relation(m) == pairs, seed
    swizzle = IndexingMap.of(lambda exists, floor: exists ^ floor, range(-4, 4), 8)
    assert isl_relation(swizzle) == {((a, b), (a ^ b,)) for a in range(-4, 4) for b in range(8)}


def test_isl_takes_sizes_only_where_they_are_affine():
    assert IndexingMap.of(lambda i: N - 1 - i, N).to_isl().is_injective()
    assert not IndexingMap.of(lambda i: i // 2, N).to_isl().is_injective()
    for function in (lambda i: i * N, lambda i: i % N):
        with pytest.raises(UnsupportedError):
            IndexingMap.of(function, M).to_isl()


def test_a_map_too_long_to_write_still_has_a_repr():
    step = m = IndexingMap.of(lambda p: p % 6 * 35 + p // 6, 210)
    for _ in range(40):
        m = m.then(step).simplify()
    assert m(1) == (35**41 % 209,)
    assert "too long" in repr(m)
    with pytest.raises(LimitError):
        str(m)


def test_a_division_by_zero_is_an_error_only_inside_the_domain():
    m = IndexingMap.of(lambda i, j: i // j, 9, 3)
    assert m(7, 2) == (3,)
    with pytest.raises(ArgumentError, match="divides by j, which is zero"):
        m(7, np.arange(3))
    with pytest.raises(ArgumentError, match="divides by j"):
        IndexingMap.of(lambda i, j: i % j, 9, ranges=[3]).image(7)
    assert IndexingMap.of(lambda i, j: i // j, 9, ranges=[3], where=lambda i, j: j >= 1).image(7) == [(3,), (7,)]
