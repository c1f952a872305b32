"""The interface between a scene and the widget, the offline page and the still picture."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any, ClassVar

from xlaviz.errors import ArgumentError, Error, shown
from xlaviz.indexing.index import is_integer
from xlaviz.view.figure import Figure
from xlaviz.view.relation import Data

Reply = tuple[list[str], Data]
"""The path to a scene followed by a question, and the answer or the error."""


class Scene(ABC):
    """A value, ready to be drawn. The browser's question "x" is answered by the method `answer_x`."""

    settings: ClassVar[tuple[str, ...]] = ()
    """The keywords of the constructor."""
    options: ClassVar[tuple[str, ...]] = ()
    """The keywords of `select`."""
    stored: tuple[str, ...] = ()
    """The questions whose answers an offline page stores."""
    value: Any

    @abstractmethod
    def data(self) -> Data:
        """Return all that the first picture needs. Its "kind" names the module in widgets/ that draws it."""

    @abstractmethod
    def draw(self, figure: Figure, selection: Data) -> None:
        """Add the still picture of a selection to an empty figure."""

    def figure(self, selection: Data) -> Figure:
        self.draw(figure := Figure(), selection)
        return figure

    def select(self, selection: Data, options: Data) -> Data:
        """Check some of `self.options`, and return the selection with them applied."""
        return selection | options

    def text(self) -> str:
        """Return the text that is shown where there is neither a widget nor a picture."""
        return repr(self.value)

    def first_selection(self) -> Data:
        return {}

    def child(self, key: str) -> Scene:
        """Return a scene that is shown inside this one."""
        raise ArgumentError(f"This view has no part {shown(key)}.")

    def children(self) -> Collection[str]:
        return ()

    def child_changed(self, key: str) -> None:  # noqa: B027
        """Update whatever depends on an inner scene, after one of its knobs was turned."""

    def answer_scene(self) -> Data:
        return self.data()

    def answers(self, path: tuple[str, ...] = ()) -> Iterator[Reply]:
        """Yield the replies that an offline page stores, for this scene and for those inside it."""
        yield from (self.reply(path, question) for question in ("scene",) * bool(path) + self.stored)
        for key in self.children():
            yield from self.child(key).answers((*path, key))

    def opening_answers(self, selection: Data, path: tuple[str, ...] = ()) -> Iterator[Reply]:
        """Yield only the replies that the browser needs to draw one selection."""
        for key in self.children():
            yield from self.child(key).opening_answers(selection, (*path, key))

    def reply(self, path: tuple[str, ...], question: str) -> Reply:
        try:
            return [*path, question], {"answer": getattr(self, f"answer_{question}")()}
        except Error as error:
            return [*path, question], {"error": str(error)}


def one_of(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ArgumentError(f"{name}={shown(value)} must be one of: {', '.join(allowed)}.")
    return value


def within(name: str, value: Any, lo: int, hi: int) -> int:
    if not is_integer(value) or not lo <= value <= hi:
        raise ArgumentError(f"{name}={shown(value)} must be a whole number from {lo} to {hi}.")
    return int(value)


def whole_numbers(name: str, values: Any, ends: Sequence[tuple[int, int]]) -> tuple[int, ...]:
    """Check and return one number within each pair of bounds. A single number need not be in a tuple."""
    values = values if isinstance(values, tuple | list) else (values,)
    if len(values) != len(ends):
        raise ArgumentError(f"{name}={shown(values)} must have {len(ends)} numbers, not {len(values)}.")
    return tuple(within(f"a number in {name}", value, *pair) for value, pair in zip(values, ends, strict=True))
