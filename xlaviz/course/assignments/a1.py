"""A1: trace an element through a transpose, a reverse and a reshape."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from xlaviz.analysis.propagation import output_to_input
from xlaviz.course import check
from xlaviz.course.answers import call
from xlaviz.course.assignments.common import shape_text
from xlaviz.course.feedback import Feedback
from xlaviz.course.variation import vary
from xlaviz.hlo.module import Module
from xlaviz.hlo.parser import parse
from xlaviz.indexing.index import ravel, unravel
from xlaviz.indexing.map import IndexingMap

_GENERAL_HINT = "Follow this one element through the three operations, one at a time, on paper."
_PERMUTATION_HINT = "`dimensions` says which input axis each output axis is. Which way does your map go?"
_REVERSE_HINT = "In an axis of n elements, what is the last index?"
_ORDER_HINT = "Which index changes fastest as you walk through memory, the first or the last?"


def problem(a: int = 2, b: int = 3, c: int = 5) -> Module:
    transposed = shape_text("f32", (b, c, a))
    return parse(f"""ENTRY main {{
  x = {shape_text("f32", (a, b, c))} parameter(0)
  t = {transposed} transpose(x), dimensions={{1,2,0}}
  r = {transposed} reverse(t), dimensions={{1}}
  ROOT y = {shape_text("f32", (a * b, c))} reshape(r)
}}""")


class Puzzle(NamedTuple):
    shape: tuple[int, ...]
    at: tuple[int, ...]

    def __repr__(self) -> str:
        return f"Your x has shape {self.shape}. Which of its elements is y{list(self.at)}?"


def puzzle(name: str) -> Puzzle:
    """Return a student's own shape, and an index of the output."""
    sizes = vary(name, range(2, 5), range(5, 8), range(8, 12), range(1, 10), range(1, 8))
    return Puzzle(sizes[:3], sizes[3:])


def check_element(answer: Any, name: str) -> Feedback:
    shape, at = puzzle(name)
    traps = {wrong(*at): hint for wrong, hint in _traps(*shape).items() if wrong.contains(*at)}
    return check.same_value(answer, _chain(*_stages(*shape))(*at), _GENERAL_HINT, traps=traps)


def check_backward(answer: Callable[..., Any], a: int, b: int, c: int) -> Feedback:
    expected = _chain(*_stages(a, b, c))
    return check.same_map(call(answer, a, b, c), expected, _GENERAL_HINT, shape=(a, b, c), traps=_traps(a, b, c))


def check_forward(answer: Callable[..., Any], a: int, b: int, c: int) -> Feedback:
    expected = _chain(*_stages(a, b, c)).inverse(a, b, c)
    return check.same_map(call(answer, a, b, c), expected, _GENERAL_HINT, shape=(a * b, c))


def _stages(a: int, b: int, c: int) -> list[IndexingMap]:
    """Return the maps of the reshape, the reverse and the transpose."""
    return [(output_to_input(problem(a, b, c).entry[name])[0] or [])[0] for name in "yrt"]


def _chain(*maps: IndexingMap) -> IndexingMap:
    return reduce(IndexingMap.then, maps)


def _traps(a: int, b: int, c: int) -> dict[IndexingMap, str]:
    reshape, reverse, transpose = _stages(a, b, c)
    flat, transposed = (a * b, c), (b, c, a)

    def reshaped(out: int, into: int) -> IndexingMap:
        """Return the reshape's map, with either side in column-major order if its step is -1."""
        return IndexingMap.of(lambda *i: unravel(ravel(i[::out], flat[::out]), transposed[::into])[::into], *flat)

    right = _chain(reshape, reverse, transpose)
    return {
        _chain(reshape, reverse, IndexingMap.of(lambda *i: (i[1], i[2], i[0]), *transposed)): _PERMUTATION_HINT,
        replace(right, results=(*right.results[:2], right.results[2] + 1)): _REVERSE_HINT,
        **{_chain(reshaped(*steps), reverse, transpose): _ORDER_HINT for steps in ((-1, 1), (1, -1), (-1, -1))},
    }
