"""Which reducers may take their elements in any order."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaviz as xv
from xlaviz.analysis.reordering import is_reorderable

REDUCERS = {
    "add": (lambda a, b: b + a, True),
    "add by negation": (lambda a, b: a - (-b), True),
    "probabilistic or": (lambda a, b: a + b - a * b, True),
    "maximum with NaN": (lambda a, b: jax.lax.select((a > b) | (a != a), a, b), True),
    "maximum that forgets NaN": (lambda a, b: jax.lax.select(a > b, a, b), None),
    "logaddexp": (jnp.logaddexp, None),
    "add until large": (lambda a, b: jax.lax.select(a > 1000, a, a + b), False),
    "largest magnitude": (lambda a, b: jax.lax.select(abs(a) >= abs(b), a, b), False),
    "subtract": (lambda a, b: a - b, False),
    "last": (lambda a, b: b, False),
    "mean": (lambda a, b: (a + b) / 2, False),
    "sum of squares": (lambda a, b: a * a + b * b, False),
}


def reducer_of(function, *arrays):
    module = xv.compile(function, *arrays, device="h100", policy="xla").module
    return next(i["to_apply"] for c in module.entry.with_callees for i in c.instructions if i.opcode == "reduce")


@pytest.mark.parametrize("name", REDUCERS)
def test_a_reducer_is_reorderable_only_if_every_order_agrees(name):
    combine, expected = REDUCERS[name]
    reducer = reducer_of(lambda x: jax.lax.reduce(x, np.float32(0.5), combine, (0,)), np.zeros(8, "float32"))
    assert is_reorderable(reducer) is expected
    if expected is not None:
        orders = itertools.permutations(np.float32([2000, -2000, 5]))
        assert (len({float(combine(combine(a, b), c)) for a, b, c in orders}) == 1) is expected


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32", "bool"])
def test_argmax_and_argmin_are_reorderable(dtype):
    for function in (jnp.argmax, jnp.argmin):
        assert is_reorderable(reducer_of(function, jnp.zeros(8, dtype))) is True
