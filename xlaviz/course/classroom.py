"""`create` and `grade`: making an nbgrader course folder, and grading in it what students handed in."""

import csv
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy.exc import DatabaseError

from xlaviz import resources
from xlaviz.course import address, edition, notebooks
from xlaviz.course.grading import gradebook, inbox, release
from xlaviz.course.grading.autograde import Autograder
from xlaviz.course.grading.execute import should_confine
from xlaviz.course.grading.folder import CONFIG, DATABASE, GRADES, LOG, CourseFolder, SubmissionKey, open_course
from xlaviz.course.grading.gradebook import GradebookRow
from xlaviz.course.handout import write_new
from xlaviz.errors import ArgumentError, Error, UnsupportedError


class CourseOutcome(NamedTuple):
    notes: list[str]
    """What the instructor should know."""
    problems: list[str]
    """What could not be done."""
    rows: list[GradebookRow]


def create(root: Path) -> CourseOutcome:
    """Copy in the shipped files that a folder lacks, release every assignment, and build the students' edition."""
    shipped = resources.folder("notebooks") / "assignments"
    if not (shipped / CONFIG).is_file():
        raise UnsupportedError("This is the students' edition of xlaviz. It has no solutions to make a course from.")
    for path in (shipped / CONFIG, shipped / "template" / "template.ipynb"):
        write_new(root / path.name, path.read_bytes())
    sources = sorted(shipped.glob("*.ipynb"))
    for path in sources:
        write_new(root / "source" / path.stem / path.name, path.read_bytes())
    with _opened(root) as (course, directory, book):
        repository = course.root / edition.REPOSITORY
        url = address.setting(repository) if (repository / "pyproject.toml").exists() else ""
        released = release.release_all(course, directory, book, address.Address.parse(url))
        ours = {path.stem: released.get(Path(path.stem, path.name)) for path in sources}
        course.write_all(edition.FOLDER, edition.build({name: text for name, text in ours.items() if text}, url))
        (repository / "binder" / "postBuild").chmod(0o755)
        return CourseOutcome(course.notes, course.problems, [])


def grade(
    root: Path,
    handed_in: Path | None = None,
    *,
    force: bool = False,
    unconfined: bool = False,
    on_start: Callable[[SubmissionKey], None] = lambda _: None,
) -> CourseOutcome:
    """File what was handed in, grade what is new or changed, and write the feedback and `grades.csv`.

    `on_start` is called before each notebook is run.
    """
    if not (root / CONFIG).is_file() or not (root / DATABASE).is_file():
        raise ArgumentError(f"{root} is not a course folder. `xlaviz course create` makes one.")
    if handed_in and not handed_in.exists():
        raise ArgumentError(f"There is no folder or file {handed_in}.")
    confine, hidden = should_confine(unconfined), [handed_in.resolve()] if handed_in else []
    with _opened(root) as (course, directory, book):
        for path in hidden:
            inbox.collect(course, path, {student.id for student in book.students})
        keys = sorted({*_notebooks_in(course, "submitted"), *_notebooks_in(course, "autograded")})
        if not keys:
            raise ArgumentError("\n".join(["There is no notebook to grade.", *course.problems]))
        grader = Autograder(course, directory, book, confine, hidden, on_start)
        outdated = {key[:2] for key in keys if not grader.update(key, force)}
        graded = {key[:2] for key in _notebooks_in(course, "autograded")} - outdated
        rows = sorted(row for row in gradebook.rows(book) if row[:2] in graded)
        csv.writer(text := io.StringIO()).writerows([GradebookRow._fields, *rows])
        course.write(Path(GRADES), text.getvalue().encode())
        return CourseOutcome(list(dict.fromkeys(course.notes)), course.problems, rows)


def _notebooks_in(course: CourseFolder, step: str) -> Iterator[SubmissionKey]:
    for path in course.root.glob(f"{step}/*/*/*.ipynb"):
        if not notebooks.is_system_file(path.relative_to(course.root)):
            yield SubmissionKey(path.parts[-3], path.parts[-2], path.stem)


def _sandbox_nbgraders_autograde(course: CourseFolder) -> None:
    """Append the last paragraph of the shipped settings to those that an earlier version of xlaviz wrote."""
    text = (course.root / CONFIG).read_bytes()
    if b"c.OverwriteCells.add_missing_cells" in text and b"c.Autograde.sanitize_preprocessors" not in text:
        shipped = (resources.folder("notebooks") / "assignments" / CONFIG).read_bytes()
        with (course.root / CONFIG).open("ab") as file:
            file.write(b"\n" + shipped.rpartition(b"\n\n")[2])
        course.notes.append(f"{CONFIG} has two new settings, so that nbgrader's own autograde uses the sandbox too.")


@contextmanager
def _opened(root: Path) -> Iterator[tuple[CourseFolder, Any, Any]]:
    """Yield the course, its nbgrader settings and its gradebook. nbgrader's messages go to the log."""
    logger = logging.getLogger("traitlets")
    with open_course(root) as course, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="nbgrader")  # It warns about its own use of SQLAlchemy.
        logger.addHandler(handler := logging.FileHandler(LOG, encoding="utf-8"))
        try:
            _sandbox_nbgraders_autograde(course)
            with gradebook.connect(directory := gradebook.settings(course)) as book:
                yield course, directory, book
        except DatabaseError as error:
            raise Error(f"Cannot use {course.root / DATABASE}: {error.orig}.") from error
        finally:
            logger.removeHandler(handler)
            handler.close()
