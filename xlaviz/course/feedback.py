"""Messages to the student. A failed check raises a Mistake, which costs marks in an assignment and none in a lesson."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from xlaviz.course.comparison import format_value, is_same
from xlaviz.errors import Error

Picture = Callable[[], Any]
"""A function that draws the student's own answer. It is called only if the picture will be shown."""


class Mistake(Error, AssertionError):
    """An answer is wrong. `words` describes the smallest counterexample, and `hint` is a question to think about.

    A notebook shows these and the picture in place of a traceback, whose lines would give the answer away.
    """

    def __init__(self, words: str, hint: str = "", picture: Picture | None = None) -> None:
        self.words, self.hint, self.picture = _sentence(words), hint, picture
        super().__init__(f"{self.words}\nHint: {hint}" if hint else self.words)

    def draw(self) -> None:
        """Show the picture as a PNG. A widget would need a running kernel, which a feedback page does not have."""
        from IPython import get_ipython
        from IPython.display import display

        if self.picture and get_ipython():
            with suppress(Error):
                display({"image/png": self.picture().png(), "text/plain": "A picture of your answer."}, raw=True)

    def _render_traceback_(self) -> list[str]:
        self.draw()
        self.picture = None  # IPython renders an error a second time, for its history.
        return f"✗ {self}".splitlines()


class Unanswered(Mistake):
    """An answer still contains the placeholder that was handed out."""

    def __init__(self, stub: str = "...") -> None:
        super().__init__(f"Not answered yet. Put your answer in place of the `{stub}`, and run its cell again")


_HINTS_BY_ERROR = {
    r"(int|integer|index).* not (np\.float\d+\()?-?\d+\.\d": "`/` and `np.ceil` give floats. `//` gives an integer.",
    r"is not an integer index formula": "Divide with `//`. To round up, add one less than the divisor first.",
    r"not slice\(": "A step moves one element in each thread. Which one?",
    r"<class .* is not a step": "A step needs its brackets, as in `Barrier()`.",
    r"no truth value": "Your function is called once, for all threads, so `if`, `and`, `or` and `max` cannot decide.",
}
"""Hints for common Python mistakes, by a pattern for the error that xlaviz raises."""


def as_mistake(error: Error) -> Mistake:
    """Return what to tell a student whose answer xlaviz refused."""
    if isinstance(error, Mistake):
        return error
    if "ellipsis" in str(error).lower():
        return Unanswered()
    return Mistake(
        str(error), next((hint for pattern, hint in _HINTS_BY_ERROR.items() if re.search(pattern, str(error))), "")
    )


@dataclass(frozen=True, repr=False)
class Feedback:
    """A line for the student, shown as a cell's last value."""

    words: str
    is_right: bool = True

    def __bool__(self) -> bool:
        return self.is_right

    def __repr__(self) -> str:
        return f"✓ {_sentence(self.words)}" if self.is_right else _sentence(self.words)


def _sentence(words: str) -> str:
    """Capitalise a message and end it with a full stop. A leading name, such as f32[3], keeps its case."""
    first = words[:1].upper() if words.partition(" ")[0].isalpha() else words[:1]
    return first + words[1:] + ("" if words.endswith((".", "?", "!", "^")) else ".")


def require_answered(answer: object) -> None:
    items = answer.values() if isinstance(answer, dict) else answer if isinstance(answer, tuple | list | set) else ()
    if answer is Ellipsis:
        raise Unanswered
    for item in items:
        require_answered(item)


@contextmanager
def practice(because: str = "") -> Iterator[None]:
    """Run checks in a lesson, and print the outcome instead of raising. `because` is shown after a right answer.

    >>> from xlaviz.course import check
    >>> with practice():
    ...     check.same_value(6, 4, hint="How many floats fit in a sector?")
    ✗ Your answer, 6, is not right.
    Hint: How many floats fit in a sector?
    """
    try:
        yield
    except Error as error:
        mistake = as_mistake(error)
        print(mistake if isinstance(mistake, Unanswered) else f"✗ {mistake}")
        mistake.draw()
    else:
        print(f"✓ Correct. {because}".strip())


def predict(guess: object, measured: object, because: str = "", *, tolerance: float = 0.01) -> Feedback:
    """Compare a prediction with a measurement, which stays hidden until the student has made a prediction.

    >>> predict(8, 32.0, "Each lane has a sector to itself.")
    You predicted 8, and it is 32. Each lane has a sector to itself.
    >>> predict(..., 32.0)
    Predict first: put your guess where the `...` is, and run this cell again.
    """
    try:
        require_answered(guess)
    except Unanswered:
        return Feedback("Predict first: put your guess where the `...` is, and run this cell again", False)
    if is_same(guess, measured, tolerance):
        return Feedback(f"It is {format_value(measured)}, as you predicted. {because}".strip())
    return Feedback(
        f"You predicted {format_value(guess)}, and it is {format_value(measured)}. {because}".strip(), False
    )
