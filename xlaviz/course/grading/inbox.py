"""Filing what was handed in: which assignment each notebook answers, whose it is, and which version counts."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from xlaviz.course import notebooks
from xlaviz.course.grading import archives, identity
from xlaviz.course.grading.archives import InboxFile
from xlaviz.course.grading.folder import CourseFolder, SubmissionKey
from xlaviz.course.grading.identity import Clues, LmsName
from xlaviz.course.notebooks import Notebook
from xlaviz.errors import ArgumentError, Error
from xlaviz.files import atomic_write

_PYTHON = {"name": "python3", "display_name": "Python 3", "language": "python"}
_SEPARATE = "Put each notebook, under a plain file name, in a folder with a name of its own."
_RECEIPT = re.compile(r"\A[^\n:]+: .* \((.+)\)\s*$", re.MULTILINE)
"""The first line of the text file that Blackboard adds to each attempt: `Name: Ada Lovelace (username)`."""


class HandedIn(NamedTuple):
    file: InboxFile
    notebook: Notebook
    source: Path
    """The instructor's notebook that it answers."""
    lms: LmsName | None

    @property
    def clues(self) -> Clues:
        *folders, name = self.file.parts
        return Clues(tuple(folders), str(notebooks.signature(self.notebook)), name, self.source.stem)

    @property
    def origin(self) -> dict[str, Any]:
        """What is stored with the filed notebook, to compare with later uploads."""
        return {"account": self.lms.account if self.lms else "", "attempt": self.lms.attempt if self.lms else 0}


def collect(course: CourseFolder, inbox: Path, enrolled: Collection[str] = ()) -> None:
    """Copy each notebook into `submitted/`, and add to the course's problems why any file was left out."""
    sources = dict(_sources(course))
    assignments = {name for path in sources for name in (path.stem, path.parent.name)}
    found = list(_read_inbox(course, inbox, sources, assignments))
    everyone = [one.clues for one in found if not one.lms]
    claims: dict[SubmissionKey, list[HandedIn]] = {}
    students: list[tuple[str, HandedIn]] = []
    for one in found:
        try:
            student = one.lms.student if one.lms else identity.identify(one.clues, everyone, assignments, enrolled)
            students.append((student, one))
        except ArgumentError as reason:
            course.problems.append(f"{one.file.label} {reason}. Move it to STUDENT/{one.source.name} in the inbox.")
    for student, one in students:
        _remember_earlier_id(course, student, one, assignments)
    for student, one in students:
        key = SubmissionKey(course.aliases.get(student, student), one.source.parent.name, one.source.stem)
        claims.setdefault(key, []).append(one)
    _note_shared_signatures(course, claims)
    for key, versions in claims.items():
        try:
            _file(course, key, _latest(key, versions))
        except (Error, OSError) as error:
            course.problems.append(str(error))


def _sources(course: CourseFolder) -> Iterator[tuple[Path, Notebook]]:
    for path in sorted(course.root.glob("source/*/*.ipynb")):
        try:
            if not notebooks.is_system_file(path.relative_to(course.root)):
                yield path, notebooks.for_students(notebooks.read(path))
        except Error as error:
            course.problems.append(str(error))


def _read_inbox(
    course: CourseFolder, inbox: Path, sources: dict[Path, Notebook], assignments: set[str]
) -> Iterator[HandedIn]:
    """Other files from an LMS, such as receipts, are reported only if their student handed in no notebook."""
    files = list(archives.walk(inbox, skip=course.root))
    receipts = {
        file.parts[-1].removesuffix(".txt"): found[1]
        for file in files
        if file.label.endswith(".txt") and (found := _RECEIPT.match(file.content.decode(errors="replace")))
    }
    left_out: list[tuple[str | None, str]] = []
    with_notebook = set()
    for file in files:
        try:
            lms = identity.lms_name(file.parts, receipts, assignments)
        except ArgumentError as reason:
            left_out.append((None, f"{file.label} {reason}. Grade the whole download, or rename the file."))
            continue
        try:
            if file.problem:
                raise ArgumentError(f"{file.label} {file.problem}.")
            notebook = notebooks.parse(file.content, file.label)
            yield HandedIn(file, notebook, _assignment(file.label, notebook, sources), lms)
            with_notebook.add(lms.student if lms else "")
        except Error as error:
            is_attachment = lms and not file.problem and ".ipynb" not in file.parts[-1].lower()
            left_out.append((lms.student if lms and is_attachment else None, str(error)))
    course.problems += [problem for student, problem in left_out if student not in with_notebook]


def _assignment(label: str, notebook: Notebook, sources: dict[Path, Notebook]) -> Path:
    """A notebook must have most of an assignment's ids or text. If several fit, the closest text decides."""
    ids, texts = _ids(notebook), _texts(notebook)
    likeness = {
        path: len(texts & _texts(source)) / len(texts | _texts(source))
        for path, source in sources.items()
        if 2 * len(ids & _ids(source)) > len(ids) or 2 * len(texts & _texts(source)) > len(_texts(source))
    }
    if not likeness:
        raise ArgumentError(f"{label} has the cells of none of this course's assignments.")
    best = [path for path in likeness if likeness[path] == max(likeness.values())]
    if len(best) > 1:
        raise ArgumentError(f"{label} could be {' or '.join(path.stem for path in best)}. Give those different titles.")
    return best[0]


def _ids(notebook: Notebook) -> set[str]:
    return set(map(notebooks.grade_id, notebook["cells"])) - {""}


def _texts(notebook: Notebook) -> set[str]:
    return {notebooks.source(cell).strip() for cell in notebook["cells"]}


def _contents(notebook: Notebook) -> list[tuple[str, str]]:
    return [(cell["cell_type"], notebooks.source(cell)) for cell in notebook["cells"]]


def _remember_earlier_id(course: CourseFolder, student: str, one: HandedIn, assignments: set[str]) -> None:
    """If an earlier version of xlaviz filed this very notebook under another id, the student keeps that id."""
    earlier = identity.earlier_id(one.file.parts, one.clues.signature, one.source.parent.name)
    path = course.root / SubmissionKey(earlier, one.source.parent.name, one.source.stem).path("submitted")
    is_taken = student in course.aliases or earlier in course.aliases.values()
    if earlier == student or is_taken or identity.is_generic(earlier, assignments) or not path.is_file():
        return
    filed = notebooks.read(path)
    if "xlaviz" not in filed["metadata"] and _contents(filed) == _contents(one.notebook):
        course.aliases[student] = earlier
        course.notes.append(f"{student} is already in the gradebook as {earlier}, and keeps that id.")


def _note_shared_signatures(course: CourseFolder, claims: dict[SubmissionKey, list[HandedIn]]) -> None:
    """The typed name seeds a student's own problem sizes, so typing another's name lets one copy their numbers."""
    signers: dict[tuple[str, str], set[str]] = {}
    for key, versions in claims.items():
        for one in versions:
            signers.setdefault((key.assignment, one.clues.signature.strip().casefold()), set()).add(key.student)
    for (assignment, name), found in signers.items():
        if name and len(found) > 1:
            course.notes.append(f"In {assignment}, {' and '.join(sorted(found))} typed the same name, {name!r}.")


def _latest(key: SubmissionKey, versions: list[HandedIn]) -> HandedIn:
    """Return the version to grade. Differing versions are an error, unless the LMS shows which came last.

    Canvas numbers files and not attempts, so two files of one download may be parts of one submission.
    """
    latest = max(versions, key=lambda one: one.origin["attempt"])
    labels = " and ".join(one.file.label for one in versions)
    if len({one.origin["account"] for one in versions} - {""}) > 1:
        raise ArgumentError(f"{labels} are from different students named {key.student}. {_SEPARATE}")
    for one in versions:
        is_older = 0 < one.origin["attempt"] < latest.origin["attempt"]
        is_superseded = is_older and (
            (one.lms and one.lms.is_timestamp) or one.file.parts[:-1] != latest.file.parts[:-1]
        )
        if _contents(one.notebook) != _contents(latest.notebook) and not is_superseded:
            raise ArgumentError(f"{labels} are all {key}. Leave one of them.")
    return latest


def _file(course: CourseFolder, key: SubmissionKey, one: HandedIn) -> None:
    """Store a notebook without its outputs and saved widgets. The version that it replaces is archived."""
    name = key.path("submitted")
    path, origin = course.root / name, one.origin
    if path.exists():
        filed = notebooks.read(path)
        before = {"account": "", "attempt": 0} | filed["metadata"].get("xlaviz", {})
        if "" != before["account"] != origin["account"] != "":
            raise ArgumentError(f"{one.file.label} is from another {key.student} than {name} is. {_SEPARATE}")
        if _contents(filed) == _contents(one.notebook) or 0 < origin["attempt"] < before["attempt"]:
            return
        course.notes.append(f"{one.file.label} replaces {key}. The earlier version is now {course.archive(name)}.")
    metadata = {"kernelspec": _PYTHON, "xlaviz": origin}
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as draft:
        draft.write_bytes(
            notebooks.text(notebooks.not_run(one.notebook) | {"metadata": metadata}).encode(errors="replace")
        )
