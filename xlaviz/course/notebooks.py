"""Notebooks as JSON, and the student's copy of an assignment. None of this needs Jupyter or nbgrader installed."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from xlaviz import python_syntax
from xlaviz.errors import ParseError, brief

Notebook = dict[str, Any]
Cell = dict[str, Any]

CODE_STUB = "# YOUR CODE HERE\nraise NotImplementedError()"
TEXT_STUB = "YOUR ANSWER HERE"
_REGION = r"^([ \t]*).*BEGIN {0}.*\n(?:.*\n)*?.*END {0}.*$"
_SIGNATURE = re.compile(r"^student *=(?!=)(.*)$", re.MULTILINE)
_SYSTEM_FILES = {
    *(".DS_Store", ".git", ".ipynb_checkpoints", ".virtual_documents"),
    *("Thumbs.db", "__MACOSX", "__pycache__", "desktop.ini"),
}


def read(path: Path) -> Notebook:
    return parse(path.read_bytes(), str(path))


def parse(content: bytes, name: str) -> Notebook:
    try:
        notebook = json.loads(content)
        for cell in notebook["cells"]:
            if not (isinstance(source(cell), str) and cell["cell_type"] and isinstance(grading(cell), dict)):
                raise ValueError("a cell is malformed")
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ParseError(f"{name} is not a notebook: {type(error).__name__}: {brief(str(error))}.") from None
    return notebook if isinstance(notebook.get("metadata"), dict) else notebook | {"metadata": {}}


def is_system_file(name: Path) -> bool:
    """Return whether a relative path is, or lies in, something that a tool leaves behind, such as a checkpoint."""
    return any(part in _SYSTEM_FILES or part.startswith("._") for part in name.parts)


def text(notebook: Notebook) -> str:
    """Return the file that Jupyter would write."""
    return json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


def source(cell: Cell) -> str:
    return "".join(cell["source"])


def with_source(cell: Cell, new: str) -> Cell:
    return {**cell, "source": new.splitlines(keepends=True)}


def grading(cell: Cell) -> dict[str, Any]:
    """Return a cell's nbgrader metadata, such as its `grade_id`, its `points` and whether it is a `solution`."""
    return cell.get("metadata", {}).get("nbgrader", {})


def grade_id(cell: Cell) -> str:
    return str(grading(cell).get("grade_id") or "")


def cell_id(cell: Cell) -> str:
    """Return Jupyter's id for a cell. Colab keeps it in the metadata."""
    return str(cell.get("id") or cell.get("metadata", {}).get("id") or "")


def signature_of(cell: Cell) -> str | int | None:
    """Return the name or number that a cell assigns to `student`, without running the cell."""
    for found in reversed(_SIGNATURE.findall(source(cell)) if cell["cell_type"] == "code" else []):
        with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            if isinstance(name := python_syntax.literal(found.strip()[:500]), str | int):
                return name.encode(errors="replace").decode() if isinstance(name, str) else name
    return None


def signature(notebook: Notebook) -> str | int:
    return next(filter(None, map(signature_of, notebook["cells"])), "")


def signed(cell: Cell, name: str | int) -> Cell:
    return with_source(cell, _SIGNATURE.sub(lambda _: f"student = {name!r}", source(cell)))


def is_assignment(notebook: Notebook) -> bool:
    return any(map(grading, notebook["cells"]))


def for_students(notebook: Notebook) -> Notebook:
    """Return an assignment as nbgrader releases it: tests locked, and no solutions, hidden tests or outputs."""
    return not_run({**notebook, "cells": [_for_students(cell) for cell in notebook["cells"]]})


def not_run(notebook: Notebook) -> Notebook:
    blank: Cell = {"outputs": [], "execution_count": None}
    return {**notebook, "cells": [cell | blank if "outputs" in cell else cell for cell in notebook["cells"]]}


def without_hidden_regions(text: str) -> str:
    for name in ("HIDDEN TESTS", "MARK SCHEME"):
        text = re.sub(_REGION.format(name) + r"\n?", "", text, flags=re.MULTILINE)
    return text


def _for_students(cell: Cell) -> Cell:
    stub = CODE_STUB if cell["cell_type"] == "code" else TEXT_STUB

    def indented(region: re.Match[str]) -> str:
        return "\n".join(region[1] + line for line in stub.splitlines())

    new, regions = re.subn(_REGION.format("SOLUTION"), indented, source(cell), flags=re.MULTILINE)
    is_released = "checksum" in grading(cell)
    if grading(cell).get("solution") and not regions and not is_released:
        new = stub
    new = without_hidden_regions(new)
    locks = {"deletable": False, "editable": bool(grading(cell).get("solution"))} if grading(cell) else {}
    return with_source(cell, new.rstrip("\n")) | {"metadata": cell.get("metadata", {}) | locks}
