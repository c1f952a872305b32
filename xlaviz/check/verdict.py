"""What a proof returns: an answer to each question asked, and a witness where the answer is no."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from xlaviz.display import Viewable
from xlaviz.indexing.map import IndexingMap
from xlaviz.ir.body import Buffer
from xlaviz.schedule.steps import Schedule

Status = Literal["proved", "refuted", "unknown"]

TIMEOUT = 30.0
"""The seconds after which a proof gives up, unless it is given others."""


class Actor(NamedTuple):
    """One thread at one step, with the values of the loop and run-time variables around that step.

    Blocks are numbered along x, then y, then z.
    """

    block: int
    thread: int
    step: int
    loops: Mapping[str, int]
    location: str = ""
    """Where the step is in the kernel's source, in words."""

    def __str__(self) -> str:
        return f"block {self.block}, thread {self.thread}"


@dataclass(frozen=True, repr=False)
class Counterexample:
    """A witness, in words and as data. What does not apply is None: nobody acts in an element that is never written."""

    words: str
    kind: str
    """The fault, such as "out of bounds", "never written", "written twice" or "race". docs/proofs.md lists them."""
    actor: Actor | None = None
    other: Actor | None = None
    """The second thread of a race, or the earlier of two writers."""
    buffer: Buffer | None = None
    index: tuple[int, ...] | None = None
    """The logical index in `buffer`, or a bare map's result."""
    schedule: Schedule | None = None
    """The kernel at fault."""
    point: Mapping[str, int] = field(default_factory=dict)
    """For a bare map: its variables and symbolic sizes, by name."""
    shape: tuple[int, ...] | None = None
    """For a bare map: the sizes of the array that it should stay in, or cover."""

    @property
    def block(self) -> int | None:
        return self.actor and self.actor.block

    @property
    def thread(self) -> int | None:
        return self.actor and self.actor.thread

    @property
    def step(self) -> int | None:
        return self.actor and self.actor.step

    @property
    def loops(self) -> Mapping[str, int]:
        return self.actor.loops if self.actor else {}

    def __repr__(self) -> str:
        return self.words


class Answer(NamedTuple):
    """`reason` says what kept an unknown answer from being found."""

    question: str
    status: Status
    counterexample: Counterexample | None = None
    reason: str = ""

    def __str__(self) -> str:
        detail = self.counterexample or self.reason
        return f"{self.question} {self.status.capitalize()}{f': {detail}' if detail else ''}."


@dataclass(frozen=True, repr=False)
class Verdict(Viewable):
    """Refuted if any answer is, else unknown if any is, else proved. It is true only when proved:

    >>> verdict = Verdict((Answer("Is it right?", "unknown", reason="time ran out"),))
    >>> verdict.status, bool(verdict)
    ('unknown', False)
    """

    answers: tuple[Answer, ...]
    subjects: tuple[Schedule | IndexingMap, ...] = ()
    """The kernels or the maps that were asked about."""

    @staticmethod
    def of(parts: Mapping[str, Verdict]) -> Verdict:
        """Gather the verdicts on some kernels into one, which has a question for each."""
        answers = (
            Answer(
                f"Is kernel {name} right?", part.status, part.counterexample, part.reason * (part.status == "unknown")
            )
            for name, part in parts.items()
        )
        return Verdict(tuple(answers), tuple(subject for part in parts.values() for subject in part.subjects))

    @property
    def schedule(self) -> Schedule | None:
        """The kernel at fault, or else the last that was asked about."""
        asked = (subject for subject in reversed(self.subjects) if isinstance(subject, Schedule))
        return (self.counterexample and self.counterexample.schedule) or next(asked, None)

    @property
    def status(self) -> Status:
        found = {answer.status for answer in self.answers}
        return "refuted" if "refuted" in found else "unknown" if "unknown" in found else "proved"

    @property
    def counterexample(self) -> Counterexample | None:
        """The witness against the first question that was refuted."""
        return next((answer.counterexample for answer in self.answers if answer.counterexample), None)

    @property
    def reason(self) -> str:
        """The witness in words, or why the verdict is unknown. Empty when proved."""
        return str(self.counterexample or next((answer.reason for answer in self.answers if answer.reason), ""))

    def __bool__(self) -> bool:
        return self.status == "proved"

    def __repr__(self) -> str:
        head = f"{self.status}: {self.reason}" if self.reason else self.status
        return "\n".join([head, *(f"  {answer.question} {answer.status.capitalize()}." for answer in self.answers)])
