"""Small edits to a kernel's text, in Python or CUDA C. The caller builds the edited text and checks what it does."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

Edits = dict[tuple[str, int], str]
"""New text for some lines, by file and number. A new text may be several lines."""

_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_NOT_CODE = {
    True: re.compile(rf"//.*|/\*[\s\S]*?\*/|{_STRING}"),
    False: re.compile(rf"#.*|\"\"\"[\s\S]*?\"\"\"|'''[\s\S]*?'''|{_STRING}"),
}
_MAY_HAVE_EFFECTS = re.compile(r"\+\+|--|=|\[|:|\w\s*\(")


class Span(NamedTuple):
    start: int
    end: int


class Use(NamedTuple):
    """A mention of an array's name, with the subscripts that follow it."""

    line: int
    subscripts: tuple[Span, ...]
    takes_address: bool


class SharedArray(NamedTuple):
    """Where a shared array's sizes are declared, and where it is used."""

    sizes: tuple[Span, ...]
    uses: tuple[Use, ...]


def grouped(expression: str) -> str:
    """Put an expression in parentheses, unless it is a name or a number."""
    return expression if re.fullmatch(r"[\w.]+", expression) else f"({expression})"


class SourceText:
    """One file of a kernel. `code` is its text with comments and strings blanked out."""

    def __init__(self, file: str, lines: Mapping[int, str], is_c: bool) -> None:
        self.file, self.is_c = file, is_c
        self.text = "\n".join(lines.get(number, "") for number in range(1, max(lines, default=0) + 1))
        self.code = _NOT_CODE[is_c].sub(lambda found: re.sub(r".", " ", found[0]), self.text)

    def _line_at(self, position: int) -> int:
        return self.code.count("\n", 0, position) + 1

    def _items(self, opening: int) -> tuple[list[Span], int]:
        """Return the items between a bracket and its partner, and the position after that."""
        depth, start, items = 0, opening + 1, []
        for position in range(opening, len(self.code)):
            character = self.code[position]
            depth += (character in "([{") - (character in ")]}")
            if depth == 0 or (depth == 1 and character == "," and not self.is_c):
                if item := re.compile(r"\S([\s\S]*\S)?").search(self.code, start, position):
                    items.append(Span(*item.span()))
                start = position + 1
            if depth == 0:
                break
        return items, start

    def _subscripts(self, position: int) -> tuple[tuple[Span, ...], int]:
        found: list[Span] = []
        while bracket := re.compile(r" *\[").match(self.code, position):
            items, position = self._items(bracket.end() - 1)
            found += items
        return tuple(found), position

    def shared_array(self, name: str, last_line: int) -> SharedArray | None:
        """Return the shared array of this name that is in scope at a line."""
        word = rf"(?<![\w.]){re.escape(name)}\b"
        pattern = rf"__shared__[^;]*?{word}" if self.is_c else rf"{word}\s*=\s*[\w.]*shared\.array\s*\("
        declarations = [d for d in re.finditer(pattern, self.code) if self._line_at(d.start()) <= last_line]
        if not declarations:
            return None
        position, end = declarations[-1].end(), len(self.code)
        if self.is_c:
            sizes, position = self._subscripts(position)
            depth = 0
            for brace in re.compile(r"[{}]").finditer(self.code, position):
                if (depth := depth + (1 if brace[0] == "{" else -1)) < 0:
                    end = brace.start()
                    break
        else:
            arguments, position = self._items(position - 1)
            shape = next((a for a in arguments if re.match(r"shape\s*=", self.code[a.start :])), arguments[0])
            shape = shape._replace(start=re.compile(r"(shape\s*=\s*)?").match(self.code, shape.start).end())  # type: ignore[union-attr]
            items, after = self._items(shape.start) if self.code[shape.start] == "(" else ([], 0)
            sizes = tuple(items) if after == shape.end else (shape,)
        uses = (
            Use(self._line_at(use.start()), self._subscripts(use.end())[0], self._follows_ampersand(use.start()))
            for use in re.compile(word).finditer(self.code, position, end)
        )
        return SharedArray(sizes, tuple(uses))

    def _follows_ampersand(self, position: int) -> bool:
        return self.is_c and bool(re.search(r"(?<![\w)\]& ]) *&[ (]*$", self.code[max(0, position - 40) : position]))

    def has_effects(self, span: Span) -> bool:
        """Whether an expression might do more than compute, so that it may not be written twice."""
        return bool(_MAY_HAVE_EFFECTS.search(self.code, *span))

    def rewritten(self, groups: Sequence[tuple[Sequence[Span], Callable[..., str]]]) -> Edits | None:
        """Replace each group's last span by a function of the texts of all its spans. None if one is on two lines."""
        text = self.text
        for spans, rewrite in sorted(groups, key=lambda group: group[0][-1], reverse=True):
            parts = [self.text[start:end] for start, end in spans]
            if "\n" in "".join(parts):
                return None
            text = text[: spans[-1].start] + rewrite(*parts) + text[spans[-1].end :]
        pairs = enumerate(zip(self.text.split("\n"), text.split("\n"), strict=True), 1)
        return {(self.file, number): new for number, (old, new) in pairs if new != old}

    def barriers_after(self, number: int) -> Iterator[str]:
        """Yield each line that would put a barrier after a line, and leave the statements around it as they are."""
        lines = self.code.split("\n")
        if not 0 < number <= len(lines) or not (own := lines[number - 1].rstrip()):
            return
        following = next((line for line in lines[number:] if line.strip()), "")
        levels = [_indent(following if own.endswith((":", "{")) else own)]
        for line in reversed(lines[: number - 1]):
            if line.strip() and len(_indent(following)) <= len(_indent(line)) < len(levels[-1]):
                levels.append(_indent(line))
            elif line.strip() and len(_indent(line)) < len(_indent(following)):
                break
        if not self.is_c:
            prefix = re.search(r"([\w.]+)\.(?:threadIdx|grid|shared|syncthreads)\b", self.code)
            yield from (f"{level}{prefix[1] if prefix else 'cuda'}.syncthreads()" for level in levels[::-1] if level)
        elif own[-1] in ";{}" and not re.match(r"\s*else\b", following):
            is_last = following.lstrip().startswith("}") and len(levels) > 1
            yield f"{levels[-2 if is_last else -1]}__syncthreads();"


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
