"""Comparing a student's value with the expected one, and showing values in messages."""

import math
from collections.abc import Hashable, Mapping, Set
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

_TRUSTED_EQUALITY = ("builtins", "decimal", "fractions", "jax", "ml_dtypes", "sympy", "xlaviz")
"""The modules whose types may stand for a number or a string. A student's own class could claim to equal anything."""


def to_builtin(value: Any) -> Any:
    """Turn numpy's scalars into Python's, and arrays, lists and ranges into tuples."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(to_builtin, value)) if isinstance(value, list | tuple | range) else value


def normalised(value: Any) -> Any:
    """Like `to_builtin`, but a string loses its case, its outer spaces and the `%` of an HLO name."""
    return value.strip().removeprefix("%").casefold() if isinstance(value, str) else to_builtin(value)


def is_same(answer: Any, expected: Any, tolerance: float = 1e-6) -> bool:
    """Return whether an answer means the expected value.

    Lists, tuples and arrays are interchangeable, strings ignore case, and any collection may stand for a set.
    The tolerance is relative, and does not apply between two whole numbers.

    >>> is_same([4, " Row"], (4.0, "row")), is_same(["%b", "a"], {"a", "b"}), is_same(1003, 1004.0, 0.01)
    (True, True, False)
    """
    answer, expected = to_builtin(answer), to_builtin(expected)
    if isinstance(expected, Set):
        items = [normalised(item) for item in (answer if isinstance(answer, Set | tuple) else [answer])]
        return all(isinstance(item, Hashable) for item in items) and set(items) == set(map(normalised, expected))
    if isinstance(expected, Mapping):
        if not isinstance(answer, Mapping) or not is_same(set(answer), set(expected)):
            return False
        given = {normalised(key): value for key, value in answer.items()}
        return all(is_same(given[normalised(key)], value, tolerance) for key, value in expected.items())
    if isinstance(expected, tuple):
        given_items = answer if isinstance(answer, tuple) else (answer,)
        pairs = zip(given_items, expected, strict=False)
        return len(given_items) == len(expected) and all(is_same(a, b, tolerance) for a, b in pairs)
    if isinstance(expected, Real | str | None) and not type(answer).__module__.startswith(_TRUSTED_EQUALITY):
        return False
    if isinstance(answer, Real) and isinstance(expected, Real) and not (answer % 1 == 0 == expected % 1):
        with suppress(OverflowError):
            return math.isclose(answer, expected, rel_tol=tolerance) or (math.isnan(answer) and math.isnan(expected))
    return bool(normalised(answer) == normalised(expected))


def format_value(value: Any) -> str:
    """Return a value as a message shows it.

    >>> format_value([1.0, (2 / 3, "row")]), format_value((32.0,))
    ("(1, (0.6667, 'row'))", '(32,)')
    """
    value = to_builtin(value)
    if isinstance(value, tuple):
        return f"({', '.join(map(format_value, value))}{',' * (len(value) == 1)})"[:200]
    return f"{value:.4g}" if isinstance(value, float) and value % 1 else repr(value).removesuffix(".0")[:200]
