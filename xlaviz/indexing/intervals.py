"""Arithmetic on inclusive ranges of integers. An open end is `math.inf` with either sign."""

import math
from typing import Any, TypeAlias

Interval: TypeAlias = tuple[Any, Any]

EVERYTHING = (-math.inf, math.inf)


def is_finite(end: float) -> bool:
    return not isinstance(end, float)


def floor(end: Any, divisor: int) -> Any:
    """Divide one end of a range by a positive number, rounding down. An open end stays open."""
    return end // divisor if is_finite(end) else end


def ceil(end: Any, divisor: int) -> Any:
    return -floor(-end, divisor)


def multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def floordiv(a: Interval, b: Interval) -> Interval:
    if b[0] == b[1] > 0:
        return floor(a[0], b[0]), floor(a[1], b[0])
    if min(b) > 0 and is_finite(b[1]):
        return min(floor(a[0], n) for n in b), max(floor(a[1], n) for n in b)
    if max(b) < 0:
        return floordiv((-a[1], -a[0]), (-b[1], -b[0]))
    if b[0] >= 0:
        return min(a[0], 0), max(a[1], 0)
    return min(a[0], -a[1]), max(a[1], -a[0])


def mod(a: Interval, b: Interval) -> Interval:
    if b[0] == b[1] > 0 and floor(a[0], b[0]) == floor(a[1], b[0]):
        return a[0] % b[0], a[1] % b[0]
    lo, hi = min(b[0] + 1, 0), max(b[1] - 1, 0)
    return lo, min(hi, a[1]) if a[0] >= 0 else hi


def minimum(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), min(a[1], b[1])


def maximum(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), max(a[1], b[1])


def xor(a: Interval, b: Interval) -> Interval:
    ends = (*a, *b)
    limit = 1 << max(end.bit_length() for end in ends) if all(map(is_finite, ends)) else math.inf
    return 0 if min(ends) >= 0 else -limit, limit - 1
