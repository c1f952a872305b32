"""Random index formulas, each with a twin in plain integer arithmetic."""

import random

import numpy as np

from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Var
from xlaviz.indexing.map import IndexingMap

NUMBERS = (1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 16, 24)


def random_variables(rng: random.Random, prefix="d", count=3):
    starts = [rng.choice((0, 0, 0, 0, -5, 3)) for _ in range(count)]
    return tuple(Var(f"{prefix}{n}", lo, lo + rng.choice((0, 1, 2, 3, 3, 5, 7, 11))) for n, lo in enumerate(starts))


def grid(variables):
    axes = np.meshgrid(*(np.arange(v.lo, v.hi + 1) for v in variables), indexing="ij")
    return {v: axis.ravel() for v, axis in zip(variables, axes, strict=True)}


def random_formula(rng: random.Random, values, depth=3, affine=False):
    """Return an expression and its values, which numpy works out from those of the variables."""
    if depth == 0:
        return rng.choice(list(values.items()))
    e, x = random_formula(rng, values, depth - 1, affine)
    f, y = random_formula(rng, values, rng.randrange(depth), affine)
    n, m, c = rng.choice(NUMBERS), rng.choice(NUMBERS), rng.randint(-9, 9)
    signed = n * rng.choice((1, 1, 1, -1))
    choices = [
        (4, lambda: (ex.add(ex.mul(e, signed), f), x * signed + y)),
        (1, lambda: (ex.add(e, c), x + c)),
        (1, lambda: (ex.subtract(c, e), c - x)),
        (3, lambda: (ex.floordiv(e, n), x // n)),
        (3, lambda: (ex.mod(e, n), x % n)),
        (0.3, lambda: (ex.floordiv(e, -n), x // -n)),
        (0.3, lambda: (ex.mod(e, -n), x % -n)),
        (1, lambda: (ex.add(ex.mul(ex.floordiv(e, n), n), ex.mod(e, n)), x)),
        (1, lambda: (ex.add(ex.mul(ex.mod(ex.floordiv(e, n), m), signed), ex.mod(e, n)), x // n % m * signed + x % n)),
        (0.5, lambda: (ex.subtract(e, ex.mul(ex.floordiv(e, n), n)), x % n)),
        (0.4, lambda: (ex.minimum(e, f), np.minimum(x, y))),
        (0.4, lambda: (ex.maximum(e, c), np.maximum(x, c))),
    ]
    if not affine:
        positive, z = ex.add(ex.mod(f, n), 1), y % n + 1
        choices += [
            (1.5, lambda: (ex.xor(e, f), x ^ y)),
            (0.2, lambda: (ex.xor(ex.xor(e, f), f), x)),
            (0.4, lambda: (ex.mul(e, positive), x * z)),
            (0.4, lambda: (ex.floordiv(e, positive), x // z)),
            (0.4, lambda: (ex.mod(e, positive), x % z)),
            (0.2, lambda: (ex.floordiv(e, ex.mul(positive, -1)), x // -z)),
        ]
    return rng.choices([make for _, make in choices], [weight for weight, _ in choices])[0]()


def random_constraint(rng: random.Random, values, depth=2, affine=False):
    e, x = random_formula(rng, values, depth, affine)
    lo, hi = sorted(int(rng.choice(x)) + rng.choice((0, 0, 0, -1, 1)) for _ in range(2))
    return Constraint(e, lo, hi), (lo <= x) & (x <= hi)


def random_map(rng: random.Random, inputs=2, outputs=2, affine=False):
    """Return a map and its relation, as a set of (index, result)."""
    dims, ranges = random_variables(rng, "d", inputs), random_variables(rng, "s", rng.choice((0, 0, 1)))
    values = grid(dims + ranges)
    results = [random_formula(rng, values, rng.randint(0, 2), affine) for _ in range(outputs)]
    constraints = [random_constraint(rng, values, rng.randint(0, 2), affine) for _ in range(rng.choice((0, 0, 1, 2)))]
    inside = np.all([np.ones(len(values[dims[0]]), bool), *(mask for _, mask in constraints)], axis=0)
    sides = ([values[d] for d in dims], [x for _, x in results])
    pairs = set(zip(*(map(tuple, np.stack(side, 1)[inside].tolist()) for side in sides), strict=True))
    return IndexingMap(dims, ranges, (), tuple(e for e, _ in results), tuple(c for c, _ in constraints)), pairs


def relation(m: IndexingMap):
    """Return every (index, result) of a map, with run-time variables taking every value."""
    if m.is_empty:
        return set()
    columns = list(grid(m.variables).values())
    if not columns:
        return {((), m())} if m.contains() else set()
    inside = m.contains(*columns)
    columns = [column[inside] for column in columns]
    rows = zip(
        *(column.tolist() for column in (*columns[: len(m.dims)], *m(*columns), np.zeros_like(columns[0]))), strict=True
    )
    return {(row[: len(m.dims)], row[len(m.dims) : -1]) for row in rows}


def random_factors(rng: random.Random, primes):
    """Return sizes whose product is that of the primes."""
    dims = [1] * rng.randint(1, 4)
    for prime in primes:
        dims[rng.randrange(len(dims))] *= prime
    return dims
