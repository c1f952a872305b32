"""Rounding to powers of two, which most tile, block and vector sizes are."""


def round_down(n: int) -> int:
    """Return the largest power of two up to n, and at least 1."""
    return 1 << max(n, 1).bit_length() - 1


def round_up(n: int) -> int:
    """Return the smallest power of two that is at least n.

    >>> round_down(6), round_up(6), round_down(0), round_up(0)
    (4, 8, 1, 1)
    """
    return 1 << (max(n, 1) - 1).bit_length()


def is_power_of_two(n: int) -> bool:
    return n > 0 and not n & (n - 1)
