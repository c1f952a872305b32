"""Figures as plain text."""

from collections.abc import Iterable, Sequence


def table(rows: Iterable[Sequence[str]]) -> str:
    lines = list(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def format_bytes(count: float) -> str:
    """Return a size in decimal units.

    >>> format_bytes(12), format_bytes(1_234_567)
    ('12 B', '1.23 MB')
    """
    return _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def format_flops(count: float) -> str:
    return _scaled(count, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"))


def format_seconds(seconds: float) -> str:
    return _scaled(seconds * 1e6, ("µs", "ms", "s"))


def _scaled(value: float, units: Sequence[str]) -> str:
    power = next((n for n in range(len(units)) if value < 999.5 * 1000**n), len(units) - 1)
    return f"{value / 1000**power:.3g} {units[power]}"


def counted(count: int, noun: str, nouns: str = "") -> str:
    """Return a number with its noun.

    >>> counted(1, "row"), counted(2048, "pass", "passes")
    ('1 row', '2,048 passes')
    """
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"
