"""A cache of the code of a program's fusions, generated on first use."""

from collections.abc import Mapping
from threading import Lock

from xlaviz.codegen.code import Code
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.printer import fingerprint
from xlaviz.program.choosing import choose
from xlaviz.schedule.device import Device


class FusionCache:
    """FusionCache that differ only in names share one set of kernels, which uses the names of the first of them."""

    def __init__(self, device: Device, policy: str, chosen: Mapping[str, tuple[Code, ...]] | None = None) -> None:
        self.device, self.policy = device, policy
        self._codes = dict(chosen or {})
        self._lock = Lock()

    def codes(self, fusion: Instruction) -> tuple[Code, ...]:
        """Return the code of each of a fusion's kernels, in launch order.

        A fusion that XLA gives to Triton has no XLA emitter, so it always gets the tuned policy.
        """
        policy = "tuned" if fusion.get("triton") else self.policy
        key = fingerprint(fusion["calls"]) + policy * (policy != self.policy)
        with self._lock:
            if key not in self._codes:
                self._codes[key] = tuple(map(Code, choose(fusion["calls"], self.device, policy)))
            return self._codes[key]
