"""The students' copy of the notebooks."""

import os
from collections.abc import Iterator
from pathlib import Path

from xlaviz.course import notebooks

_EDITS = {"assignments": notebooks.for_students, "lessons": notebooks.not_run}
"""How each folder's notebooks are changed. A lesson's stored outputs would give away its predictions."""


def students_files(source: Path) -> Iterator[tuple[Path, bytes]]:
    """Yield the name and content of each file that students get, with the assignments' solutions taken out."""
    for path in sorted(source.rglob("*")):
        name = path.relative_to(source)
        if not path.is_file() or notebooks.is_system_file(name):
            continue
        if name.parts[0] == "assignments" and not name.match("assignments/*.ipynb"):
            continue
        if path.suffix == ".ipynb" and (edit := _EDITS.get(name.parts[0])):
            yield name, notebooks.text(edit(notebooks.read(path))).encode()
        else:
            yield name, path.read_bytes()


def hand_out(source: Path, dest: Path) -> int:
    """Copy the students' files that `dest` lacks, and return how many were copied."""
    dest.mkdir(parents=True, exist_ok=True)
    files = students_files(source)
    return sum(write_new(dest / name, content) for name, content in files if not os.path.lexists(dest / name))


def write_new(path: Path, content: bytes) -> bool:
    """Write a file unless it exists. A partly written file is removed, so that the next run writes it again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise
    return True
