"""Timing a multi-pass reduction as one fusion and as several, by the cost model, while the fusions are being formed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from xlaviz.check.costs import model
from xlaviz.collector import collecting_rarely
from xlaviz.errors import Error
from xlaviz.hlo.module import Computation
from xlaviz.hlo.printer import fingerprint
from xlaviz.program.choosing import Kernels, choose, estimated_seconds
from xlaviz.schedule.device import Device
from xlaviz.schedule.expand import reworded
from xlaviz.tables import format_seconds


class Trials:
    """Keeps the schedules that were timed, so that they need not be chosen again, and the reason for each decision."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._schedules: dict[str, Kernels] = {}
        self._reasons: dict[str, str] = {}

    @collecting_rarely()
    def is_faster_fused(self, whole: Computation, parts: Sequence[Computation]) -> bool:
        """Each part takes at least as long as a copy, which often settles it before their schedules are written."""
        fused, times = self._seconds(whole), [_copy_seconds(part, self._device) for part in parts]
        for n, part in enumerate(parts):
            if sum(times) <= fused:
                times[n] = self._seconds(part)
        is_fused = fused < sum(times)
        if math.isfinite(fused + sum(times)):
            one, several = format_seconds(fused), f"{'at least ' * is_fused}{format_seconds(sum(times))}"
            reason = f"The passes are {'fused' if is_fused else 'separate fusions'}, because the cost model gives "
            reason += f"{one} for one kernel and {several} for several."
            self._reasons |= dict.fromkeys(map(fingerprint, [whole] if is_fused else parts), reason)
        return is_fused

    def schedules(self, computation: Computation) -> Kernels | None:
        """Return the schedules that were timed for a fusion, if its instructions had the same names then."""
        timed = self._schedules.get(fingerprint(computation))
        if not timed or _names(tried := timed[0].computation) != _names(computation):
            return None
        if tried.name == computation.name:
            return timed
        renamed = replace(tried, name=computation.name)
        return tuple(replace(schedule, computation=renamed) for schedule in timed)

    def explained(self, schedules: Kernels) -> Kernels:
        """Add the reason why a fusion has, or lacks, the other passes of its reduction."""
        reason = self._reasons.get(fingerprint(schedules[0].computation))
        return tuple(reworded(schedule, (*schedule.why, reason)) for schedule in schedules) if reason else schedules

    def _seconds(self, computation: Computation) -> float:
        """A fusion that cannot be written never wins. If it is made even so, the error comes with its first use."""
        try:
            if (key := fingerprint(computation)) not in self._schedules:
                self._schedules[key] = choose(computation, self._device, "tuned")
            return sum(map(estimated_seconds, self._schedules[key]))
        except Error:
            return math.inf


def _names(computation: Computation) -> list[str]:
    return [instruction.name for instruction in computation.instructions]


def _copy_seconds(computation: Computation, device: Device) -> float:
    """Return the time of a copy of a fusion's arrays, with no more of an input than the elements that it visits."""
    reduced = (i.operands[0].shape for i in computation.instructions if i.opcode == "reduce")
    outputs = computation.root.shape.leaves
    visited, stored = max(shape.size for shape in (*outputs, *reduced)), sum(shape.bytes for shape in outputs)
    size = stored + sum(min(p.shape.size, visited) * p.dtype.bytes for p in computation.parameters)
    return model.copy_seconds(device, size, stored / max(size, 1))
