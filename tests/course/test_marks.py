# ruff: noqa: E501
"""The marks that right, half-right and lazy answers earn in assignments 6 to 10."""

import pytest

from tests.course import students
from xlaviz.course import Mistake, notebooks
from xlaviz.program.magic import define_kernels


@pytest.fixture
def marks(tmp_path):
    def run(assignment, exercise, answer):
        """Return the points that an answer earns for one exercise, and the messages of the tests that it fails."""
        sources = {cell["id"]: notebooks.source(cell) for cell in students.NOTEBOOKS[assignment]["cells"]}
        scope, earned, messages = {}, 0, []
        exec(sources["setup"], scope)
        if answer.startswith("%%cuda"):
            define_kernels("", answer.removeprefix("%%cuda"), scope)
        else:
            (path := tmp_path / "answer.py").write_text(answer)  # A kernel in Python is compiled from its source.
            exec(compile(answer, str(path), "exec"), scope)
        for test, points in students.points(assignment).items():
            if test.startswith(f"{exercise}-"):
                try:
                    exec(sources[test], scope)
                    earned += points
                except Mistake as mistake:
                    messages.append(str(mistake))
        return earned, messages

    return run


def assert_marks(outcome, points, message):
    """Check the points, and that the first test to fail gives this message. Full marks have no message."""
    earned, messages = outcome
    assert earned == points, messages
    assert message in messages[0] if message else not messages


def edited(assignment, exercise, edits, base=students.solution):
    return students.with_faults(assignment, students.Wrong("", exercise, edits, ""), base=base)[exercise]


REPLACED = "def improve(kernel, *sizes):\n    return kernel.replace(%s)"
FLAT = """
def improve(kernel, batch, pixels, channels):
    size = batch * pixels * channels
    draft = Draft(kernel, threads=256, blocks=cdiv(size, 256))
    i = draft.block * 256 + draft.thread
    %s
    return draft.schedule(Move(draft.outputs[0][n, c, p], draft.result[n, c, p], i < size))
"""
A_BLOCK_FOR_EACH_CHANNEL = {
    "blocks=batch * strips": "blocks=batch * strips * channels",
    "n, strip = unravel(draft.block, (batch, strips))": "n, strip, channel = unravel(draft.block, (batch, strips, channels))",
    'loop("s1", channels)': "channel",
}
NO_BETTER = "is no better than XLA's"
IMPROVE = {
    "the solution": (students.solution("a6_dump")["improve"], 6, ""),
    "a warp for each channel": (students.alternative("a6_dump")["improve"], 6, ""),
    "a pixel for each thread": (edited("a6_dump", "improve", {"pixels, 1024": "pixels, 256", '1024 + loop("s0", 4) * 256': "256"}), 6, ""),
    "faster with as many bytes": (edited("a6_dump", "improve", A_BLOCK_FOR_EACH_CHANNEL), 6, ""),
    "fewer bytes but scattered stores": (FLAT % "n, p, c = unravel(i, (batch, pixels, channels))", 3, "it must be under"),
    "fewer bytes but a tile that is mostly empty": (REPLACED % 'emitter="transpose"', 3, "it must be under"),
    "a batch of 8 only": (edited("a6_dump", "improve", {"    strips =": "    batch = 8\n    strips ="}), 4, "Block"),
    "XLA's map retyped": (FLAT % "n, c, p = unravel(i, (batch, channels, pixels))", 0, NO_BETTER),
    "larger blocks": (REPLACED % "threads=256", 0, NO_BETTER),
    "blocks of one thread": (REPLACED % "threads=1", 0, NO_BETTER),
    "no vectors": (REPLACED % "vector_size=1", 0, NO_BETTER),
    "an idle barrier": (REPLACED % "steps=(*kernel.schedule.steps, Barrier())", 0, NO_BETTER),
}  # fmt: skip


@pytest.mark.parametrize(("answer", "points", "message"), IMPROVE.values(), ids=IMPROVE)
def test_only_a_better_kernel_earns_marks_for_beating_xla(marks, answer, points, message):
    assert_marks(marks("a6_dump", "improve", answer), points, message)
