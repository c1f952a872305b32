import copy
import pickle
import random

import numpy as np
import pytest
import sympy

from tests.indexing.formulas import grid, random_formula, random_variables
from xlaviz.errors import ArgumentError
from xlaviz.indexing import expr as ex
from xlaviz.indexing.evaluate import Points, evaluate, holds
from xlaviz.indexing.index import Index, as_expr, inside, ravel, unravel

X, Y = ex.Var("i", 0, 99), ex.Var("j", -3, 3)
N = ex.Size("N")


def test_constructors_give_sympys_own_forms():
    built = ex.add(X, ex.mod(Y, 3), ex.mul(Y, -1), ex.mul(X, ex.add(N, Y)), ex.mul(ex.floordiv(X, 2), -2), 4)
    assert built == X + ex.mod(Y, 3) - Y + X * N + X * Y - 2 * ex.floordiv(X, 2) + 4


def test_sympy_can_substitute_in_our_operations():
    e = ex.mod(2 * ex.mod(X, 3), 5) + ex.xor(X, Y)
    assert e.subs({X: 2, Y: 3}) == e.subs({X: 2, Y: 3}, simultaneous=True) == 2 * (2 % 3) % 5 + (2 ^ 3)


def test_copies_are_the_same_node():
    e = ex.floordiv(X + Y, N)
    assert pickle.loads(pickle.dumps(e)) is copy.deepcopy(e) is e


def test_values_bounds_and_alignment_agree_with_numpy():
    for seed in range(400):
        rng = random.Random(seed)
        values = grid(random_variables(rng))
        e, want = random_formula(rng, values, rng.randint(1, 4))
        lo, hi = ex.bounds(e)
        assert np.all(evaluate(e, values) == want), seed
        assert lo <= want.min() and want.max() <= hi, seed
        assert not np.any(want % step if (step := ex.alignment(e)) else want), seed
        assert ex.substitute(e, {v: int(x[-1]) for v, x in values.items()}) == want[-1], seed


def test_substitution_is_simultaneous():
    assert ex.substitute(ex.mod(X - Y, 5), {X: Y, Y: X}) == ex.mod(Y - X, 5)


def test_arrays_never_overflow():
    x = np.array([2**31 - 1, -(2**31)], np.int32)
    assert evaluate(ex.floordiv(ex.mul(X, 2**40), 3), {X: x}).tolist() == [int(n) * 2**40 // 3 for n in x]
    assert evaluate(X + 1, {X: np.array([2**64 - 1], np.uint64)}).tolist() == [2**64]


@pytest.mark.parametrize(
    "formula",
    [
        lambda i, j: (7 - i) // 3 + 100 % (j + 4) - 100 // (j + 4),
        lambda i, j: -i % 8 * np.int64(3) + np.int32(2) * j,
        lambda i, j: (i & 0b11100) + (j & 3) + (i & -8) + (i & 0),
        lambda i, j: (i >> 2 ^ j) << 3 ^ 5,
        lambda i, j: sum(divmod(i + j, 7)),
    ],
)
def test_operators_mean_what_pythons_do(formula):
    values = grid((X, Y))
    assert np.all(evaluate(formula(Index(X), Index(Y)).expr, values) == formula(values[X], values[Y]))


@pytest.mark.parametrize(
    "compare", [lambda i, j: i < 5, lambda i, j: i + j >= 7, lambda i, j: i > 20 * j, lambda i, j: i % 4 <= j]
)
def test_comparisons_are_constraints(compare):
    values = grid((X, Y))
    assert np.all(holds([compare(Index(X), Index(Y))], values) == compare(values[X], values[Y]))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda i: i / 2,
        lambda i: i // 0,
        lambda i: i + 0.5,
        lambda i: i & 0b101,
        lambda i: i << i,
        lambda i: 0 <= i < 5,
        lambda i: 1 if i else 0,
        lambda i: as_expr(sympy.sin(X)),
        lambda i: as_expr(X / 2),
        lambda i: as_expr("i"),
        lambda i: ravel([i], (2, 3)),
    ],
)
def test_what_is_no_index_formula_is_refused(misuse):
    with pytest.raises(ArgumentError):
        misuse(Index(X))


def test_min_and_max_clamp():
    values = grid((X, Y))
    assert np.all(evaluate(Index(X).max(Y).min(50).expr, values) == np.clip(values[X], values[Y], 50))


def test_ravel_and_unravel_are_numpys():
    dims, values = (4, 5, 1, 5), {X: np.arange(100)}
    digits = unravel(X, dims)
    for digit, want in zip(digits, np.unravel_index(values[X], dims), strict=True):
        assert np.all(evaluate(digit.expr, values) == want)
    assert np.all(evaluate(ravel(digits, dims).expr, values) == values[X])
    assert not holds(inside(unravel(0, (3, 0)), (3, 0)), {})


def test_a_plain_symbol_may_be_divided_with_floor_division():
    n = sympy.Symbol("N")
    sizes = np.arange(50)
    assert evaluate(as_expr((n + 7) // 8 * 2 + n // 3), {N: sizes}).tolist() == [
        (n + 7) // 8 * 2 + n // 3 for n in sizes
    ]


def test_points_that_keep_their_operations_agree_with_numpy():
    for seed in range(100):
        rng = random.Random(seed)
        values = grid(random_variables(rng))
        points = Points({variable: np.asarray(value, np.int64) for variable, value in values.items()})
        for e, want in [random_formula(rng, values, rng.randint(1, 4)) for _ in range(4)] * 2:
            assert np.all(evaluate(e, points) == want), seed


def test_points_do_not_overflow():
    points = Points({X: np.arange(100)})
    assert evaluate(ex.mod(X * 2**61, 7), points).tolist() == [x * 2**61 % 7 for x in range(100)]
