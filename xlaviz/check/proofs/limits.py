"""Where a proof gives up, and how that becomes an unknown answer."""

import time
from collections.abc import Callable

from xlaviz.check.verdict import Answer, Counterexample
from xlaviz.errors import ArgumentError, LimitError, shown

MAX_TIMEOUT = 86400
MAX_POINTS = 1 << 24
"""The most points that are ever listed at once."""


class Undecided(Exception):
    """A question can be neither proved nor refuted. The message is a clause that says why."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        if not isinstance(seconds, int | float) or not 0 < seconds <= MAX_TIMEOUT:
            raise ArgumentError(f"timeout={shown(seconds)} must be a number of seconds above 0, up to {MAX_TIMEOUT}.")
        self._seconds: float = seconds
        self._end: float = time.monotonic() + seconds

    def left(self) -> float:
        """Return the seconds that remain, and give up if none do."""
        if (left := self._end - time.monotonic()) <= 0:
            raise self.passed()
        return left

    def passed(self) -> Undecided:
        return Undecided(f"the time limit of {self._seconds:g} s passed")


def require_listable(points: int) -> None:
    if points > MAX_POINTS:
        raise Undecided(f"it would take a list of {points:,} points, and the limit is {MAX_POINTS:,}")


def answer(question: str, refute: Callable[[], Counterexample | None]) -> Answer:
    """Answer a question with a function that returns a witness against it, or None if there can be none."""
    try:
        witness = refute()
    except (Undecided, LimitError) as reason:
        return Answer(question, "unknown", reason=str(reason))
    except OverflowError:
        return Answer(question, "unknown", reason="a number does not fit in 64 bits")
    return Answer(question, "refuted" if witness else "proved", witness)
