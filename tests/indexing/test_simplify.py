import math
import random

import numpy as np
import pytest

from tests.indexing.formulas import grid, random_constraint, random_factors, random_formula, random_variables
from xlaviz.indexing import expr as ex
from xlaviz.indexing.constraint_rules import CONSTRAINT_RULES
from xlaviz.indexing.evaluate import evaluate, holds
from xlaviz.indexing.expr import Constraint, Size, Var
from xlaviz.indexing.index import ravel, unravel
from xlaviz.indexing.parser import parse_expr
from xlaviz.indexing.rules import RULES
from xlaviz.indexing.simplify import simplify, simplify_constraints, trace

X, Y, S, K, N = Var("x", 0, 99), Var("y", -9, 9), Var("s", 0, 3), Var("k", 5, 5), Var("n", 4, 7)
VALUES = grid((X, Y, S, K, N))

EXAMPLES = {
    "one value": ("k + s / 4", "5"),
    "mod in range": ("(s + 9) mod 8", "s + 1"),
    "take out multiples": ("(6 * y + x) / 3", "2 * y + x / 3"),
    "split off the low digit": ("(4 * x + s) mod 32", "x mod 8 * 4 + s"),
    "count forwards": ("(99 - x) / 4", "24 - x / 4"),
    "nested floordiv": ("(2 * x + s / 2) / 3", "(4 * x + s) / 6"),
    "nested mod": ("(x mod 12 + 1) mod 4", "(x + 1) mod 4"),
    "start in the first period": ("y / 4", "(y + 12) / 4 - 3"),
    "divide before mod": ("x mod 12 / 4", "x / 4 mod 3"),
    "positive divisor": ("x / -4", "-((x + 3) / 4)"),
    "take out symbolic multiples": ("(n * x + y) / n", "x + y / n"),
    "below the divisor": ("s mod n", "s"),
    "nested symbolic floordiv": ("x / 3 / n", "x / (3 * n)"),
    "ordered arguments": ("max(x + 1, x)", "x + 1"),
    "xor cancels": ("x xor y xor x", "y"),
    "xor by fields": ("(4 * x + s) xor (4 * n)", "4 * (x xor n) + s"),
    "rejoin digits": ("(y + x) / 5 * 10 + (y + x) mod 5 * 2", "2 * y + 2 * x"),
    "rejoin middle digits": ("x / 3 mod 5 * 3 + x mod 3", "x mod 15"),
    "rejoin symbolic digits": ("y / n * n + y mod n", "y"),
    "recognise a remainder": ("x + s - x / 7 * 7", "x mod 7 + s"),
}

CONSTRAINT_EXAMPLES = {
    "clip to the range": (("x", -5, 20), ("x", 0, 20)),
    "move the constant": (("x + 3", 5, 20), ("x", 2, 17)),
    "negate both sides": (("-y", 2, 4), ("y", -4, -2)),
    "keep the deciding terms": (("8 * x + s", 13, 46), ("x", 2, 5)),
    "multiply out a floordiv": (("x / 8", 2, 3), ("x", 16, 31)),
    "move the constant out of a mod": (("(x + 1) mod 4", 0, 0), ("x mod 4", 3, 3)),
}


def formula(text):
    return parse_expr(text, VALUES)


@pytest.mark.parametrize("name", [rule.name for rule in RULES])
def test_each_rule_fires_and_keeps_every_value(name):
    before, after = map(formula, EXAMPLES[name])
    log = []
    assert trace(before, log) == simplify(before) == after
    assert name in [step.rule for step in log]
    for step in log:
        assert np.all(evaluate(step.before, VALUES) == evaluate(step.after, VALUES))


@pytest.mark.parametrize("name", CONSTRAINT_RULES)
def test_each_constraint_rule_fires_and_keeps_every_point(name):
    before, after = (Constraint(formula(text), lo, hi) for text, lo, hi in CONSTRAINT_EXAMPLES[name])
    log = []
    assert simplify_constraints([before], log) == (after,)
    assert name in [step.rule for step in log]
    assert np.all(holds([before], VALUES) == holds([after], VALUES))


def test_remainders_of_one_expression_merge():
    two, four, three = (ex.mod(X, n) for n in (2, 4, 3))
    assert simplify_constraints([Constraint(four, 1, 1), Constraint(three, 2, 2)]) == ((ex.mod(X, 12), 5, 5),)
    assert simplify_constraints([Constraint(four, 1, 1), Constraint(two, 0, 0)]) is None


def test_random_formulas_keep_their_values_and_divide_nothing_negative():
    for seed in range(1500):
        rng = random.Random(seed)
        values = grid(random_variables(rng))
        e, want = random_formula(rng, values, rng.randint(1, 5))
        simple = simplify(e)
        assert np.all(evaluate(simple, values) == want), seed
        assert simplify(simple) == simple, seed
        for node in ex.operations([simple]):
            if isinstance(node, ex.FloorDiv | ex.Mod) and node.args[1].is_Integer:
                assert ex.bounds(node.args[0])[0] >= 0 and node.args[1] > 1, seed


def test_random_constraints_keep_their_points():
    for seed in range(800):
        rng = random.Random(seed)
        values = grid(random_variables(rng))
        constraints, masks = zip(*(random_constraint(rng, values, rng.randint(0, 3)) for _ in range(2)), strict=True)
        simple = simplify_constraints(constraints)
        assert np.all((simple is not None and holds(simple, values)) == np.all(masks, axis=0)), seed


def digits_of(position, dims):
    return [simplify(digit.expr) for digit in unravel(position, dims)]


def test_digits_rejoin_whatever_the_sizes():
    sizes = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 30, 32, 100, 128, 130, 1024)
    for seed in range(500):
        rng = random.Random(seed)
        counts = rng.choice((1, 3, 100, 2**24)), rng.choice((30, 96, 128)), rng.choice((1, 2, 4, 8))
        position = ravel([Var(name, 0, n - 1) for name, n in zip("bts", counts, strict=True)], counts).expr
        if rng.random() < 0.3:
            position = math.prod(counts) - 1 - position
        dims = rng.choices(sizes, k=rng.randint(1, 6))
        assert simplify(ravel(digits_of(position, dims), dims).expr) == simplify(position), seed


def test_digits_rejoin_over_symbolic_sizes():
    dims = (Size("A"), Size("B"), 4, Size("C"))
    assert simplify(ravel(digits_of(4 * X + S, dims), dims).expr) == 4 * X + S


def test_the_lane_stands_alone_after_a_transpose_and_a_reverse():
    block, thread = Var("b", 0, 134), Var("t", 0, 127)
    i, j, k = digits_of(512 * block + 4 * thread + S, (20, 36, 96))
    parts, _ = ex.terms(simplify(ravel((j, i, 95 - k), (36, 20, 96)).expr))
    assert {atom: c for atom, c in parts.items() if S in ex.variables(atom)} == {S: -1}
    assert all(c % 4 == 0 for atom, c in parts.items() if atom is not S)


@pytest.mark.parametrize("pairs", [20, 600])
def test_reshapes_of_transposes_stay_small(pairs):
    rng, primes = random.Random(pairs), (2, 2, 2, 3, 3, 5, 7)
    start = Var("p", 0, math.prod(primes) - 1)
    position, want = start, (everywhere := np.arange(start.extent))
    for _ in range(pairs):
        dims = random_factors(rng, primes)
        position = simplify(ravel(digits_of(position, dims)[::-1], dims[::-1]).expr)
        want = np.ravel_multi_index(np.unravel_index(want, dims)[::-1], dims[::-1])
    nodes = ex.operations([position])
    assert np.all(evaluate(position, {start: everywhere}) == want)
    assert len(nodes) <= 8 * pairs
    assert max(ex.bounds(node.args[0])[1] for node in nodes) < 2**31
    assert np.all(evaluate(simplify(ex.substitute(position, {start: X + 1})), {X: everywhere[:100]}) == want[1:101])
