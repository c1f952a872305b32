"""Finding the syntax tree of a Python function, in a file or in a notebook's cell."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
from collections.abc import Iterator
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from xlaviz import python_syntax
from xlaviz.cells import cell_name
from xlaviz.errors import ArgumentError
from xlaviz.frontend.builder import SourceError
from xlaviz.frontend.editing import Edits
from xlaviz.ir.body import SourceLine

FunctionNode = ast.FunctionDef | ast.Lambda


class Definition(NamedTuple):
    """A function, with the text that its file had when it was read. `file` is the name that messages give."""

    function: Any
    file: str
    lines: tuple[str, ...]
    first_line: int

    @staticmethod
    def of(function: FunctionType) -> Definition:
        code = function.__code__
        linecache.checkcache(code.co_filename)
        lines = tuple(line.rstrip("\n") for line in linecache.getlines(code.co_filename, function.__globals__))
        if code.co_filename == "<string>" and sys.argv[:1] == ["-c"]:  # Before 3.13, linecache lacks the text of -c.
            command = sys.orig_argv[-len(sys.argv)]
            is_its_own = _contains(compile(command, "<string>", "exec", dont_inherit=True), code)
            lines = tuple(command.split("\n")) if is_its_own else ()  # `exec` uses that name too.
        name = cell_name(code.co_filename) or PurePath(code.co_filename).name
        return Definition(function, name, lines, code.co_firstlineno)

    def edited(self, edits: Edits) -> Definition:
        parts = [edits.get((self.file, n), line).split("\n") for n, line in enumerate(self.lines, 1)]
        first_line = sum(map(len, parts[: self.first_line - 1])) + 1
        return self._replace(lines=tuple(line for part in parts for line in part), first_line=first_line)

    @property
    def node(self) -> FunctionNode:
        code = self.function.__code__
        if not self.lines:
            raise ArgumentError(
                f"Python has not kept the source of {code.co_name}, which was defined in {code.co_filename}. "
                "Define it in a file or in a notebook's cell."
            )
        try:
            found = _functions("\n".join(self.lines)).get((code.co_name, self.first_line), [])
        except SyntaxError as error:
            raise SourceError(SourceLine(self.file, error.lineno or 1, error.text or ""), f"{error.msg}.") from None
        if len(found) != 1:
            problem = "This line has several lambdas. Give each its own line." if found else None
            problem = problem or f"{code.co_name} is no plain function here. Has the file changed since it was run?"
            text = "".join(self.lines[self.first_line - 1 : self.first_line])
            raise SourceError(SourceLine(self.file, self.first_line, text), problem)
        return found[0]


def _contains(outer: CodeType, code: CodeType) -> bool:
    return outer == code or any(_contains(inner, code) for inner in outer.co_consts if isinstance(inner, CodeType))


def python_function(value: Any) -> FunctionType | None:
    """Return a function itself, or the one inside a dispatcher of ours, of numba or of numba's simulator."""
    if isinstance(value, FunctionType):
        return value
    inner = getattr(value, "py_func", None) or getattr(value, "fn", None) if callable(value) else None
    return inner if isinstance(inner, FunctionType) else None


def first_line(node: FunctionNode) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


@functools.lru_cache(maxsize=16)
def _functions(text: str) -> dict[tuple[str, int], list[FunctionNode]]:
    found: dict[tuple[str, int], list[FunctionNode]] = {}
    for node in ast.walk(python_syntax.parse(text)):
        if isinstance(node, FunctionNode):
            found.setdefault((getattr(node, "name", "<lambda>"), first_line(node)), []).append(node)
    return found


def _own_nodes(function: FunctionNode) -> Iterator[ast.AST]:
    """Yield the nodes of a function's body, without entering the functions that are defined in it."""
    pending: list[ast.AST] = [*function.body] if isinstance(function.body, list) else [function.body]
    for node in pending:
        yield node
        if not isinstance(node, FunctionNode):
            pending += ast.iter_child_nodes(node)


@functools.lru_cache(maxsize=256)
def assigned_names(function: FunctionNode) -> tuple[str, ...]:
    """Return the local variables that a function assigns."""
    nodes = list(_own_nodes(function))
    names = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    names += [node.name for node in nodes if isinstance(node, ast.FunctionDef)]
    outer = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    return tuple(name for name in dict.fromkeys(names) if name not in outer)
