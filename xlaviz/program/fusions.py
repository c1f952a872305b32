"""A cache of the code of a program's fusions, generated on first use."""

from collections.abc import Mapping, Sequence
from threading import Lock
from typing import Any

from xlaviz.check.report import estimate
from xlaviz.codegen.code import Code
from xlaviz.collector import collecting_rarely
from xlaviz.emitters.table import SOURCE_EMITTERS, choose_source, emit_source
from xlaviz.errors import ArgumentError, Error, shown
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.printer import fingerprint
from xlaviz.program.choosing import choose, copying_seconds
from xlaviz.schedule.device import Device
from xlaviz.schedule.emit import EMITTERS, emit


class FusionCache:
    """Fusions that differ only in names share one set of kernels, which uses the names of the first of them."""

    def __init__(self, device: Device, policy: str, chosen: Mapping[str, tuple[Code, ...]] | None = None) -> None:
        self.device, self.policy = device, policy
        self._codes = dict(chosen or {})
        self._trials: dict[str, tuple[Code, ...]] = {}
        """The kernels that were timed to decide what to fuse. They are used for a fusion with the same names."""
        self._lock = Lock()

    def codes(self, fusion: Instruction) -> tuple[Code, ...]:
        """Return the code of each of a fusion's kernels, in launch order.

        A fusion that XLA gives to Triton has no XLA emitter, so it always gets the tuned policy. One that a
        pass has formed for an emitter names it in the attribute `emitter`.
        """
        policy = "tuned" if fusion.get("triton") else self.policy
        computation, emitter = fusion["calls"], fusion.get("emitter", "")
        key = fingerprint(computation) + policy * (policy != self.policy) + emitter
        with self._lock:
            if key not in self._codes:
                trial = self._trials.get(key)
                if trial and _names(trial[0].schedule.computation) == _names(computation):
                    self._codes[key] = trial
                else:
                    self._codes[key] = _chosen(computation, self.device, policy, emitter)
            return self._codes[key]

    def beats_pieces(self, whole: Computation, pieces: Sequence[Computation]) -> bool:
        """Whether a fusion's modelled time is under that of several that do its work.

        Each piece takes at least as long as a copy, which often settles it before its kernels are written.
        """
        times = [copying_seconds(piece, self.device) for piece in pieces]
        try:
            fused = self._seconds(whole)
            for n, piece in enumerate(pieces):
                if sum(times) <= fused:
                    times[n] = self._seconds(piece)
        except Error:  # It is raised again if the kernel is asked for.
            return True
        return fused < sum(times)

    def _seconds(self, computation: Computation) -> float:
        if (key := fingerprint(computation)) not in self._trials:
            self._trials[key] = _chosen(computation, self.device, self.policy)
        return sum(estimate(code.body).modelled_seconds for code in self._trials[key])


def _names(computation: Computation) -> list[str]:
    return [computation.name, *(instruction.name for instruction in computation.instructions)]


@collecting_rarely()
def _chosen(computation: Computation, device: Device, policy: str, emitter: str = "") -> tuple[Code, ...]:
    if emitter:
        return emit_codes(emitter, computation, device)
    from_source = choose_source(computation, device) if policy == "tuned" else ()
    return from_source or tuple(map(Code, choose(computation, device, policy)))


def emit_codes(emitter: str, computation: Computation, device: Device, **knobs: Any) -> tuple[Code, ...]:
    """Return the kernels that an emitter of steps or of source writes, in launch order."""
    names = (*EMITTERS, *SOURCE_EMITTERS)
    if not isinstance(emitter, str) or emitter not in names:
        raise ArgumentError(f"There is no emitter {shown(emitter)}. There are: {', '.join(names)}.")
    if emitter in SOURCE_EMITTERS:
        return emit_source(emitter, computation, device, **knobs)
    return tuple(map(Code, emit(computation, device, "xla", emitter, **knobs)))
