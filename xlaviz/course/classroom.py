"""An nbgrader course folder: creating one, and grading a folder of handed-in notebooks in it."""

import csv
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from xlaviz import resources
from xlaviz.course import notebooks
from xlaviz.course.handout import write_new
from xlaviz.course.notebooks import Notebook
from xlaviz.errors import ArgumentError, Error, UnsupportedError
from xlaviz.files import drafting

CONFIG = "nbgrader_config.py"
DATABASE = "gradebook.db"
LOG = "nbgrader.log"
GRADES = "grades.csv"


class Submission(NamedTuple):
    file: Path
    student: str
    source: Path
    """The instructor's notebook that it answers."""

    def place(self, course: Path, step: str) -> Path:
        return course / step / self.student / self.source.parent.name / self.source.name


class Mark(NamedTuple):
    student: str
    assignment: str
    score: float
    max_score: float
    needs_manual_grade: bool


def create(course: Path) -> int:
    """Copy the configuration and the source notebooks that a folder lacks, release all, and return how many."""
    _require_nbgrader()
    shipped = resources.folder("notebooks") / "assignments"
    write_new(course / CONFIG, (shipped / CONFIG).read_bytes())
    sources = sorted(shipped.glob("*.ipynb"))
    copied = sum(write_new(course / "source" / path.stem / path.name, path.read_bytes()) for path in sources)
    if not _nbgrader(course, "generate_assignment", "*", "--force"):
        raise Error(f"nbgrader could not release every assignment. {course / LOG} says why.")
    return copied


def grade(course: Path, inbox: Path | None) -> list[str]:
    """Grade what is new or changed, write the feedback and the gradebook, and return what could not be graded."""
    _require_nbgrader()
    if not (course / CONFIG).is_file() or not (course / DATABASE).is_file():
        raise ArgumentError(f"{course} is not a course folder. `xlaviz course create` makes one.")
    problems = list(collect(course, inbox)) if inbox else []
    submitted = sorted(path.relative_to(course / "submitted") for path in course.glob("submitted/*/*/*.ipynb"))
    if not submitted:
        raise ArgumentError("\n".join(["There is no notebook to grade.", *problems]))
    _nbgrader(course, "autograde", "*")
    _nbgrader(course, "generate_feedback", "*", "--force")
    for name in submitted:
        if not (course / "autograded" / name).exists():
            problems.append(f"{name} could not be graded. {course / LOG} says why.")
    with drafting(course / GRADES) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([Mark._fields, *marks(course)])
    return problems


def marks(course: Path) -> list[Mark]:
    """Return a row for each notebook that was graded, with any marks given by hand."""
    from nbgrader.api import Gradebook

    with Gradebook(f"sqlite:///{course.resolve() / DATABASE}", "xlaviz") as book:
        return sorted(
            Mark(student.id, work.name, work.score, work.max_score, work.needs_manual_grade)
            for student in book.students
            for work in student.submissions
            if (course / "autograded" / student.id / work.name).exists()
        )


def collect(course: Path, inbox: Path) -> Iterator[str]:
    """Put each notebook where nbgrader looks for it, and yield why any was left out."""
    if not inbox.is_dir():
        raise ArgumentError(f"{inbox} is not a folder.")
    sources = {path: _cell_ids(notebooks.read(path)) for path in sorted(course.glob("source/*/*.ipynb"))}
    claims: dict[Path, list[Submission]] = {}
    for file in sorted(inbox.rglob("*.ipynb")):
        if not notebooks.is_hidden(file.relative_to(inbox)):
            try:
                submission = _identify(file, inbox, sources)
            except (Error, OSError) as error:
                yield str(error)
            else:
                claims.setdefault(submission.place(course, "submitted"), []).append(submission)
    for place, (submission, *rivals) in claims.items():
        if rivals:
            files = " and ".join(str(one.file) for one in (submission, *rivals))
            yield f"{files} are all {submission.student}'s {submission.source.stem}. Leave one of them."
        elif not place.exists() or place.read_bytes() != submission.file.read_bytes():
            for step in ("autograded", "feedback"):
                shutil.rmtree(submission.place(course, step).parent, ignore_errors=True)
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(submission.file, place)


def _identify(file: Path, inbox: Path, sources: dict[Path, set[str]]) -> Submission:
    """The cells say which assignment it is. The student is its folder's name or, with no folder, the file's."""
    ids = _cell_ids(notebooks.read(file))
    source = max(sources, key=lambda path: len(ids & sources[path]) / len(ids | sources[path] or {""}), default=None)
    if source is None or 2 * len(ids & sources[source]) <= len(ids):
        raise ArgumentError(f"{file} has the cells of none of this course's assignments.")
    first, *deeper = file.relative_to(inbox).parts
    name = first if deeper else re.sub(rf"^Copy[ _]of[ _]|{re.escape(source.stem)}| ?\(\d+\)$", "", file.stem)
    if not (student := re.sub(r"[^\w.@]+", "-", name).strip("-_.@").lower()):
        raise ArgumentError(f"{file} does not say whose it is. Name it STUDENT_{source.name}.")
    return Submission(file, student, source)


def _cell_ids(notebook: Notebook) -> set[str]:
    return {str(found) for cell in notebook["cells"] if (found := notebooks.grading(cell).get("grade_id"))}


def _require_nbgrader() -> None:
    if find_spec("nbgrader") is None:
        raise UnsupportedError("nbgrader is not installed: pip install nbgrader.")


def _nbgrader(course: Path, *arguments: str) -> bool:
    """nbgrader looks for `alembic` on the PATH, where it is missing unless the environment has been activated."""
    command = [sys.executable, "-P", "-m", "nbgrader", *arguments]
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    with (course / LOG).open("ab") as log:
        ended = subprocess.run(command, cwd=course, env={**os.environ, "PATH": path}, stdout=log, stderr=log)
    return ended.returncode == 0
