"""The two things that a program launches: generated kernels and library calls."""

from __future__ import annotations

from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any

from xlaviz.check.report import Report, report
from xlaviz.check.verdict import TIMEOUT, Verdict
from xlaviz.codegen.code import Code
from xlaviz.display import Viewable
from xlaviz.emitters.table import SOURCE_EMITTERS
from xlaviz.errors import ArgumentError, ScheduleError
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.printer import fingerprint
from xlaviz.indexing.map import IndexingMap
from xlaviz.ir.body import Launch
from xlaviz.program.generated import Generated
from xlaviz.program.origins import TritonTiling, source_line, stand_in_notes
from xlaviz.progress import progress
from xlaviz.runtime.devices import find_backend
from xlaviz.runtime.timing import Timing, measure
from xlaviz.schedule import maps
from xlaviz.schedule.edit import edit
from xlaviz.schedule.probes import Threads, with_printf
from xlaviz.schedule.steps import Schedule


@dataclass(frozen=True, eq=False)
class Kernel(Generated, Viewable):
    """One kernel of a fusion, with its schedule, its indexing maps and its generated code."""

    name: str
    fusion: Instruction
    code: Code
    stage: int = 0
    """Its position in launch order, if its fusion needs several kernels."""
    inside: tuple[str, ...] = ()
    """The loops and branches around it, outermost first."""
    edited: bool = False
    """Whether it came from `replace`, and not from the policy."""
    stages: tuple[Code, ...] = ()
    """The code of all of its fusion's kernels, in the program that it came from."""

    @property
    def emitter(self) -> str:
        return self.schedule.emitter

    @property
    def launch(self) -> Launch:
        return self.schedule.launch

    @property
    def vector_size(self) -> int:
        return self.schedule.vector_size

    @property
    def shared_shape(self) -> tuple[int, ...] | None:
        """The sizes of the first shared buffer."""
        return maps.shared_shape(self.schedule)

    @property
    def shared_write(self) -> IndexingMap | None:
        return maps.shared_write(self.schedule)

    @property
    def shared_read(self) -> IndexingMap | None:
        return maps.shared_read(self.schedule)

    def thread_to_input(self, root: int = 0, operand: int = 0) -> IndexingMap | None:
        """Return the map from threads to the elements that they read of an operand of a root's hero."""
        return maps.thread_to_input(self.schedule, root, operand)

    def thread_to_output(self, root: int = 0) -> IndexingMap | None:
        """Return the map from threads to the elements that they write of a root."""
        return maps.thread_to_output(self.schedule, root)

    @property
    def triton(self) -> TritonTiling | None:
        """The tiling that XLA chose, if it runs this fusion with Triton. This kernel does not use that tiling."""
        return TritonTiling.of(self.fusion)

    @property
    def stands_in(self) -> bool:
        """Whether XLA would do this work with Triton or a library, so that this kernel's costs are not XLA's."""
        return bool(stand_in_notes(self.fusion))

    @property
    def why(self) -> Reasons:
        """Why this schedule was chosen, with a sentence for each decision."""
        compiled = self.schedule.computation
        shared = (
            []
            if compiled.name == self.fusion["calls"].name
            else [f"It is compiled as %{compiled.name}, which differs only in names."]
        )
        return Reasons((*stand_in_notes(self.fusion), *shared, *self.schedule.why))

    @property
    def source_line(self) -> str:
        """The `file:line` of the Python that it came from, or an empty string if the HLO has no such metadata."""
        return source_line(self.fusion)

    def report(self) -> Report:
        """Count sectors, bank passes and idle lanes, model the time, and say what limits the kernel."""
        return report(self.code.body)

    def verify(self, timeout: float = TIMEOUT) -> Verdict:
        """Prove or refute that it computes its fusion, together with the fusion's other kernels if there are any."""
        from xlaviz.check import proofs

        with progress(f"proving {self.name}"):
            return proofs.verify(*(code.schedule for code in self._codes), timeout=timeout)

    def benchmark(self, repeats: int = 20) -> Timing:
        """Time its fusion alone, on seeded random arguments, beside a plain copy of as many bytes."""
        from xlaviz.program.autotuning import standalone

        self.require_safe()
        return measure(standalone(self.fusion, self._codes, find_backend(self.device)), None, repeats)

    def require_safe(self) -> None:
        """Raise if it has been changed, and a launch cannot be proved to do no harm."""
        if self.edited:
            from xlaviz.check.proofs import require_safe

            require_safe(self.schedule, self.name)

    @property
    def _codes(self) -> tuple[Code, ...]:
        return (*self.stages[: self.stage], self.code, *self.stages[self.stage + 1 :])

    def replace(self, schedule: Schedule | EllipsisType = ..., **changes: Any) -> Kernel:
        """Return a copy with another schedule of the same fusion, or with knobs or maps changed."""
        if schedule is ... and isinstance(emitter := changes.get("emitter"), str) and emitter in SOURCE_EMITTERS:
            from xlaviz.program.emitted import emitted_again

            return emitted_again(self, **changes)
        if schedule is ...:
            schedule = self.schedule
        elif schedule is None:
            raise ArgumentError(
                "replace got None in place of a schedule. Does the function that builds the schedule end with "
                "`return`? To keep this kernel's schedule, leave the argument out."
            )
        elif not isinstance(schedule, Schedule):
            raise ArgumentError(f"schedule= takes a Schedule, not a {type(schedule).__name__}.")
        elif fingerprint(schedule.computation) != fingerprint(self.schedule.computation):
            raise ScheduleError(
                f"This schedule is for %{schedule.computation.name}, not for kernel {self.name}'s fusion."
            )
        schedule = replace(schedule, probes=()) if schedule.probes else schedule
        return replace(self, code=Code(edit(schedule, **changes) if changes else schedule), edited=True)

    def printf(
        self, where: int | str, format: str | None = None, *arguments: str, block: Threads = 0, thread: Threads = 0
    ) -> Kernel:
        """Return a copy that prints as it runs, until the next `replace`.

        `where` is a step's number, or a map's name such as "shared_read". The arguments of C's `format` are "index"
        (that map's, or the one that the step writes), "value" (what the step moves), or formulas such as "th_x mod 32".
        With no format it prints the loop variables, the index and the value. `block` and `thread` choose who prints:
        a number, a range, or None for all.
        """
        return replace(self, code=Code(with_printf(self.schedule, where, format, arguments, block, thread)))

    @property
    def summary(self) -> str:
        facts = [f"{self.emitter} emitter", f"{self.launch.blocks:,} × {self.launch.threads} threads"]
        facts += [f"vectors of {self.vector_size}"] if self.vector_size > 1 else []
        facts += [f"shared {'×'.join(map(str, shared))}"] if (shared := self.shared_shape) else []
        if self.stands_in:
            facts.append(f"ours in place of XLA's {'Triton kernel' if self.triton else 'library call'}")
        return ", ".join(facts)

    def __repr__(self) -> str:
        return f"<kernel {self.name}: {self.summary}>"


class Reasons(tuple[str, ...]):
    """A tuple of sentences that prints one on each line. `in` searches for a substring of any of them."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "\n".join(self)

    def __contains__(self, words: object) -> bool:
        return isinstance(words, str) and words in repr(self)


@dataclass(frozen=True, eq=False)
class LibraryCall:
    """An operation that a library runs. It has no schedule."""

    instruction: Instruction
    what: str
    library: str
    inside: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.instruction.name

    @property
    def why(self) -> Reasons:
        return Reasons((*stand_in_notes(self.instruction), f"{self.what} goes to {self.library}."))

    @property
    def source_line(self) -> str:
        return source_line(self.instruction)

    @property
    def summary(self) -> str:
        return f"library call, {self.instruction.opcode} by {self.library}"

    def __repr__(self) -> str:
        return f"<{self.name}: {self.summary}>"
