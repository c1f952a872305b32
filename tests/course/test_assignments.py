"""The assignments' checks, on the simulated students, without a Jupyter kernel."""

from importlib.util import find_spec

import pytest

from tests.course import students
from xlaviz.check.verdict import Answer, Verdict
from xlaviz.course import Mistake, notebooks
from xlaviz.program import Kernel

FAULTS = [pytest.param(name, w, id=f"{name}: {w.name}") for name, wrong in students.WRONG.items() for w in wrong]
LAZY_ROW = """
def row(kernel, rows, columns, warp):
    draft = Draft(kernel, threads=1, blocks=rows)
    return draft.schedule(Move(draft.outputs[0][draft.block], draft["y"][draft.block]))
"""


def mistakes(assignment, answers, tests=None):
    """Run the answers and some test cells, and return the mistake of each that fails."""
    found, scope, graded = {}, {}, students.points(assignment)
    for cell in students.filled(students.SOURCES[assignment], answers)["cells"]:
        name = cell["id"]
        if (
            cell["cell_type"] == "code"
            and (notebooks.grading(cell) or name == "student")
            and (name not in graded or name in (tests or graded))
        ):
            try:
                exec(notebooks.source(cell), scope)
            except Mistake as mistake:
                found[name] = mistake
    return found


@pytest.fixture
def undecided(monkeypatch):
    monkeypatch.setattr(Kernel, "verify", lambda *_: Verdict((Answer("Is it right?", "unknown", reason="time is up"),)))


@pytest.mark.skipif(bool(find_spec("nbgrader")), reason="test_grading.py runs these answers")
@pytest.mark.parametrize("assignment", students.SOURCES)
@pytest.mark.parametrize("answers", [students.solution, students.alternative])
def test_right_answers_pass_and_write_nothing_to_stderr(assignment, answers, capfd):
    assert mistakes(assignment, answers(assignment)) == {}
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("assignment", "fault"), FAULTS)
def test_a_wrong_answer_loses_just_its_tests_and_gets_its_counterexample(assignment, fault):
    tests = [name for name in students.points(assignment) if name.startswith(f"{fault.cell}-")]
    found = mistakes(assignment, students.with_faults(assignment, fault), tests)
    assert list(found) == students.lost(assignment, fault)
    first, *_ = found.values()
    assert fault.message in str(first)
    assert first.picture is None or first.picture().png().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("assignment", "cell"),
    [("a2_cover", "cover"), ("a3_transpose", "transpose"), ("a4_reduce", "multirow"), ("a5_fuse", "fused")],
)
def test_an_unknown_verdict_costs_a_right_answer_nothing(assignment, cell, undecided):
    assert mistakes(assignment, students.alternative(assignment), [f"{cell}-correct"]) == {}


@pytest.mark.parametrize(
    ("assignment", "fault"),
    [
        case
        for case in FAULTS
        if not case.values[1].loses and "Draft(" in students.solution(case.values[0])[case.values[1].cell]
    ],
)
def test_an_unknown_verdict_earns_a_wrong_answer_nothing(assignment, fault, undecided):
    first = students.lost(assignment, fault)[0]
    assert first in mistakes(assignment, students.with_faults(assignment, fault), [first])


@pytest.mark.parametrize(
    ("assignment", "cell", "answer", "message"),
    [
        ("a2_cover", "cover", "cover = lambda kernel, n: kernel", "work of the loop emitter"),
        ("a3_transpose", "transpose", "transpose = lambda k, *s: k.replace(steps=k.schedule.steps)", "XLA's own steps"),
        (
            "a3_transpose",
            "transpose",
            "transpose = lambda k, *s: k.replace(steps=(*k.schedule.steps, Barrier()))",
            "XLA's own steps",
        ),
        ("a2_cover", "cover", "cover = lambda kernel, n: None", "return draft.schedule"),
        ("a2_cover", "cover", "cover = lambda k, n: Draft(k, threads=128, blocks=2).schedule()", "never written"),
        ("a3_transpose", "transpose", "transpose = lambda k, *s: k.replace(device='t4', steps=k.schedule.steps)", "t4"),
        ("a4_reduce", "row", LAZY_ROW, "all over again"),
        ("a2_cover", "cover", students.solution("a2_cover")["cover"].replace("cdiv(n, 512)", "2**30"), "be checked"),
        ("a6_dump", "improve", "improve = lambda kernel, *sizes: kernel", "XLA's own steps"),
    ],
)
def test_dodging_the_task_earns_nothing(assignment, cell, answer, message):
    tests = [name for name in students.points(assignment) if name.startswith(f"{cell}-")]
    found = mistakes(assignment, students.solution(assignment) | {cell: answer}, tests)
    assert list(found) == tests and message in str(found[tests[0]])
