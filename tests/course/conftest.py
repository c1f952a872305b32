"""A course folder to grade in, with or without the sandbox."""

import shutil

import pytest

from tests.course import students
from xlaviz.cli import main
from xlaviz.course import notebooks
from xlaviz.course.grading import sandbox


@pytest.fixture(autouse=True)
def allow_grading_without_a_sandbox(monkeypatch):
    """Where the system has no sandbox, its own tests are skipped, and the others grade unconfined."""
    monkeypatch.setenv("XLAVIZ_UNCONFINED", "1" if sandbox.unavailable_reason() else "")


@pytest.fixture(scope="session")
def created_course(tmp_path_factory):
    """The shipped assignments and `students.QUIZ`, released. Tests must not change it."""
    pytest.importorskip("nbgrader")
    folder = tmp_path_factory.mktemp("created")
    (folder / "source" / "quiz").mkdir(parents=True)
    (folder / "source" / "quiz" / "quiz.ipynb").write_text(notebooks.text(students.QUIZ))
    assert main(["course", "create", str(folder)]) == 0
    return folder


@pytest.fixture
def course(created_course, tmp_path):
    return shutil.copytree(created_course, tmp_path / "course")
