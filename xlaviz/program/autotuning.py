"""`program.autotune()`: choose among each fusion's candidate schedules by trying them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from xlaviz.analysis.buffers import assign
from xlaviz.analysis.fusion import analyse
from xlaviz.check.report import report
from xlaviz.codegen.code import Code
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.printer import fingerprint
from xlaviz.program.choosing import choose
from xlaviz.progress import progress
from xlaviz.runtime.executor import Executable
from xlaviz.runtime.timing import Quartiles, time_executable
from xlaviz.schedule.emit import candidates, explained
from xlaviz.tables import format_seconds

if TYPE_CHECKING:
    from xlaviz.runtime.backend import Backend
    from xlaviz.schedule.device import Device
    from xlaviz.schedule.steps import Schedule

REPEATS = 7
MARGIN = 0.98
"""A candidate replaces the policy's choice only if its time is below this fraction of that choice's time."""


def fastest(fusions: Iterable[Instruction], device: Device, backend: Backend) -> dict[str, tuple[Code, ...]]:
    """Return, by fingerprint, the best code of each fusion that has more than one candidate."""
    distinct = {fingerprint(fusion["calls"]): fusion for fusion in fusions}
    chosen: dict[str, tuple[Code, ...] | None] = {}
    with progress("autotuning", lambda: len(chosen) / len(distinct)):
        for key, fusion in distinct.items():
            chosen[key] = _best(fusion, device, backend)
    return {key: codes for key, codes in chosen.items() if codes}


def _best(fusion: Instruction, device: Device, backend: Backend) -> tuple[Code, ...] | None:
    """Return the best candidate, or None if there is no choice. On the simulator, modelled times are used."""
    chosen = choose(fusion["calls"], device, "tuned")
    others = (s for s in candidates(analyse(fusion["calls"]), device) if _identity(s) != _identity(chosen))
    options = [tuple(map(Code, schedules)) for schedules in (chosen, *others)]
    if len(options) == 1:
        return None
    if backend.name == "simulator":
        modelled = (sum(report(code.body).modelled_seconds for code in codes) for codes in options)
        how, times = "Modelled", [Quartiles(seconds, seconds, seconds) for seconds in modelled]
    else:
        how = "Measured"
        times = [time_executable(standalone(fusion, codes, backend), None, REPEATS) for codes in options]
    best = _clear_winner(times)
    listed = (f"{c[0].schedule.emitter} {format_seconds(time.median)}" for c, time in zip(options, times, strict=True))
    why = f"Autotuning took candidate {best + 1}. {how} times: {', '.join(listed)}."
    return tuple(map(Code, explained(tuple(code.schedule for code in options[best]), why)))


def _identity(schedules: Sequence[Schedule]) -> object:
    return [(schedule.emitter, schedule.knobs) for schedule in schedules]


def _clear_winner(times: Sequence[Quartiles]) -> int:
    """Return the fastest candidate that beats the first by more than the spread of their times, or else the first.

    >>> _clear_winner([Quartiles(9, 10, 11), Quartiles(7, 8, 10), Quartiles(8.4, 8.5, 8.6)])
    2
    """
    first = times[0]
    faster = (n for n, time in enumerate(times) if time.high < first.low and time.median < MARGIN * first.median)
    return min(faster, key=lambda n: times[n].median, default=0)


def standalone(fusion: Instruction, codes: tuple[Code, ...], backend: Backend) -> Executable:
    """Return one fusion as a program of its own. Its arguments are donated, so that an update in place is no copy."""
    parameters = fusion["calls"].parameters
    entry = Computation.of(fusion.name, parameters, fusion.replace(operands=parameters))
    return Executable(entry, assign(entry, frozenset(range(len(parameters)))), lambda _: codes, backend)
