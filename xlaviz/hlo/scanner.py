"""A cursor over HLO text, which reads tokens and shapes and raises errors that point at a place in the text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache
from typing import NoReturn

from xlaviz.errors import Error, LimitError, ParseError, UnsupportedError, brief
from xlaviz.hlo.limits import MAX_BRACE_DEPTH, MAX_ELEMENTS, MAX_RANK, MAX_TUPLE_DEPTH
from xlaviz.hlo.shape import DTYPES, Shape

COMMENT = r"/\*(?s:.*?)\*/|//[^\n]*+"
GAP = rf"(?:\s++|{COMMENT})*+"
NAME = r"[A-Za-z_][\w.\-]*+"
STRING = r'"(?:[^"\\]++|\\(?s:.))*+"'

_GAP = re.compile(GAP)
_COMMENT = re.compile(rf"{COMMENT}|(/\*(?s:.*))")  # The group keeps an unclosed comment as it is.
_INTEGER = re.compile(r"\s*+-?[0-9]++\s*+")
_TO_BRACKET = re.compile(rf'(?:[^{{}}()"/]++|{STRING}|/\*(?s:.*?)\*/|/(?!\*))*+([{{}}()])')
_ARRAY = re.compile(rf"{GAP}([a-z]\w*+) ?\[([^\[\]]*+)\](?:[ \t]*+\{{([\d\s,]*+)(?::[^{{}}]*+)?\}})?")
_BUFFER = re.compile(rf"{GAP}b\(")
_QUOTED_WIDTH = 110


class TextError(ValueError):
    """An error in a piece of text whose position is not known. The scanner catches it and adds the position."""

    def __init__(self, message: str, error: type[Error] = ParseError) -> None:
        super().__init__(message)
        self.error = error


def point_at(line: str, column: int) -> str:
    """Return the part of a line around a column, with a caret under that column.

    >>> print(point_at("  x = f33[] iota()", 6))
        x = f33[] iota()
            ^
    """
    start = max(len(line) - len(line.lstrip()), column - _QUOTED_WIDTH + 30 if column > _QUOTED_WIDTH else 0)
    before = "..." if line[:start].strip() else ""
    after = "..." if len(line) > start + _QUOTED_WIDTH + 10 else ""
    shown = "".join(c if c.isprintable() else " " for c in line[start : start + _QUOTED_WIDTH + 10]).rstrip()
    return f"    {before}{shown}{after}\n    {' ' * (len(before) + max(column - start, 0))}^"


def suggestion(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word[:80], list(known)[-2000:], n=1)
    return f" Did you mean {close[0]}?" if close else ""


def without_comments(text: str) -> str:
    return _COMMENT.sub(r" \1", text) if "/" in text else text


def integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise TextError(f"expected an integer, found {brief(text.strip())!r}.")
    if len(text.strip()) > 20 or abs(int(text)) > MAX_ELEMENTS:
        raise TextError(f"{brief(text.strip())} is past the limit of {MAX_ELEMENTS:,}.", LimitError)
    return int(text)


def integers(text: str) -> tuple[int, ...]:
    return tuple(map(integer, text.split(","))) if text.strip() else ()


@lru_cache(maxsize=4096)
def _array_shape(type_name: str, sizes: str, order: str | None) -> Shape:
    if type_name not in DTYPES:
        raise TextError(f"{brief(type_name)} is not an element type.{suggestion(type_name, DTYPES)}")
    if "?" in sizes:
        raise TextError("a size of ? is unbounded. Lower the function for arguments of fixed sizes.", UnsupportedError)
    if sizes.count(",") >= MAX_RANK:
        raise TextError(f"this shape has more than the limit of {MAX_RANK} dimensions.", LimitError)
    dtype, dims = DTYPES[type_name], integers(without_comments(sizes).replace("<=", ""))
    if any(size < 0 for size in dims):
        raise TextError(f"[{brief(sizes)}] has a negative size.")
    if math.prod(filter(None, dims)) > MAX_ELEMENTS:
        raise TextError(f"[{brief(sizes)}] is past the limit of {MAX_ELEMENTS:,} elements.", LimitError)
    if dims and dtype.kind == "other":
        raise TextError(f"{dtype} has no dimensions. Write {dtype}[].")
    row_major = Shape.array(dtype, dims)
    layout = integers(order or "") or row_major.layout
    if sorted(layout) != list(range(len(dims))):
        raise TextError(f"the layout {{{brief(order)}}} must list each dimension once, minor first, as in {row_major}.")
    return Shape(dtype, dims, layout)


class Scanner:
    """Reads forwards through a text. Every method skips white space and comments first."""

    def __init__(self, text: str, file: str = "") -> None:
        self.text, self.file, self.position = text, file, 0
        self._counted, self._line = 0, 1

    def peek(self) -> str:
        """Return the next character, or "" at the end."""
        gap = _GAP.match(self.text, self.position)
        assert gap, "a gap may be empty"
        self.position = gap.end()
        return self.text[self.position : self.position + 1]

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Consume and return a match of the pattern, if it comes next. The pattern must start with `GAP`."""
        found = pattern.match(self.text, self.position)
        if found:
            self.position = found.end()
        return found

    def require(self, pattern: re.Pattern[str], wanted: str) -> re.Match[str]:
        return self.match(pattern) or self.fail_expecting(wanted)

    def accept(self, character: str) -> bool:
        found = self.peek() == character
        self.position += found
        return found

    def expect(self, character: str, wanted: str = "") -> None:
        if not self.accept(character):
            self.fail_expecting(wanted or f"'{character}'")

    def bracketed(self) -> str:
        """Return the text from the next opening bracket to the one that closes it, including both."""
        self.peek()
        start, closers = self.position, []
        while found := self.match(_TO_BRACKET):
            bracket = found[1]
            if bracket in "{(":
                closers.append("}" if bracket == "{" else ")")
                if len(closers) > MAX_BRACE_DEPTH:
                    self.fail(f"brackets nest past the limit of {MAX_BRACE_DEPTH}.", found.start(1), LimitError)
            elif bracket != closers.pop():
                self.fail(f"this '{self.text[start]}' is not closed properly.", start)
            elif not closers:
                return self.text[start : self.position]
        return self.fail_truncated(f"this '{self.text[start]}' is never closed", start)

    def shape(self, depth: int = 0) -> Shape:
        """Read a shape. Tiling and memory spaces are dropped, and a bounded size `<=8` is taken as 8."""
        if found := self.match(_ARRAY):
            try:
                return _array_shape(*found.groups())
            except TextError as problem:
                self.fail(str(problem), found.start(1), problem.error)
        if depth >= MAX_TUPLE_DEPTH:
            self.fail(f"tuples nest past the limit of {MAX_TUPLE_DEPTH}.", error=LimitError)
        if self.match(_BUFFER):
            content = self.shape(depth + 1)
            self.expect(")")
            return content
        self.expect("(", "a shape such as f32[8,16]")
        parts: list[Shape] = []
        while not self.accept(")"):
            if parts:
                self.expect(",", "',' or ')' in a tuple shape")
            parts.append(self.shape(depth + 1))
        return Shape.tuple_of(parts)

    def line_of(self, position: int) -> int:
        """Return the line number of a position. Calls with rising positions take one pass over the text in all."""
        if position < self._counted:
            self._counted, self._line = 0, 1
        self._line += self.text.count("\n", self._counted, position)
        self._counted = position
        return self._line

    def fail(self, message: str, position: int | None = None, error: type[Error] = ParseError) -> NoReturn:
        position = min(self.position if position is None else position, len(self.text.rstrip()))
        start = self.text.rfind("\n", 0, position) + 1
        line = self.text[start : position + 2 * _QUOTED_WIDTH].partition("\n")[0]
        place = ", ".join(filter(None, (self.file, f"line {self.line_of(position)}")))
        raise error(f"{place}: {message}\n{point_at(line, position - start)}") from None

    def fail_truncated(self, problem: str, position: int) -> NoReturn:
        self.fail(f"{problem}. The text looks cut off: copy the whole dump, or pass the file's path.", position)

    def fail_expecting(self, wanted: str) -> NoReturn:
        self.peek()
        rest = self.text[self.position : self.position + 20]
        found = repr(rest.split()[0]) if rest else "the end of the text"
        self.fail(f"expected {wanted}, found {found}.")
