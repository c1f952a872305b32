"""A cache of the code of a program's fusions, generated on first use."""

from collections.abc import Mapping
from threading import Lock
from typing import Any

from xlaviz.codegen.code import Code
from xlaviz.collector import collecting_rarely
from xlaviz.emitters.table import SOURCE_EMITTERS, choose_source, emit_source
from xlaviz.errors import ArgumentError, shown
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.printer import fingerprint
from xlaviz.program.choosing import choose
from xlaviz.program.trials import Trials
from xlaviz.schedule.device import Device
from xlaviz.schedule.emit import EMITTERS, emit


class FusionCache:
    """Fusions that differ only in names share one set of kernels, which uses the names of the first of them."""

    def __init__(self, device: Device, policy: str, chosen: Mapping[str, tuple[Code, ...]] | None = None) -> None:
        self.device, self.policy = device, policy
        self._codes = dict(chosen or {})
        self._lock = Lock()
        self.trials = Trials(device)

    def codes(self, fusion: Instruction) -> tuple[Code, ...]:
        """Return the code of each of a fusion's kernels, in launch order.

        A fusion that XLA gives to Triton has no XLA emitter, so it always gets the tuned policy. One that a
        pass has formed for an emitter names it in the attribute `emitter`.
        """
        policy = "tuned" if fusion.get("triton") else self.policy
        key = fingerprint(fusion["calls"]) + policy * (policy != self.policy) + str(fusion.get("emitter", ""))
        with self._lock:
            if key not in self._codes:
                self._codes[key] = _chosen(fusion, self.device, policy, self.trials)
            return self._codes[key]


@collecting_rarely()
def _chosen(fusion: Instruction, device: Device, policy: str, trials: Trials) -> tuple[Code, ...]:
    computation = fusion["calls"]
    if emitter := fusion.get("emitter"):
        return emit_codes(emitter, computation, device)
    if policy == "tuned" and (from_source := choose_source(computation, device)):
        return from_source
    return tuple(map(Code, trials.explained(trials.schedules(computation) or choose(computation, device, policy))))


def emit_codes(emitter: str, computation: Computation, device: Device, **knobs: Any) -> tuple[Code, ...]:
    """Return the kernels that an emitter of steps or of source writes, in launch order."""
    names = (*EMITTERS, *SOURCE_EMITTERS)
    if not isinstance(emitter, str) or emitter not in names:
        raise ArgumentError(f"There is no emitter {shown(emitter)}. There are: {', '.join(names)}.")
    if emitter in SOURCE_EMITTERS:
        return emit_source(emitter, computation, device, **knobs)
    return tuple(map(Code, emit(computation, device, "xla", emitter, **knobs)))
