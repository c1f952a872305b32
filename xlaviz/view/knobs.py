"""The knobs of a kernel, and the kernel that a setting of them gives."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from xlaviz.analysis.policy import POLICIES
from xlaviz.codegen.code import Code
from xlaviz.errors import ArgumentError, shown
from xlaviz.hlo.module import Instruction
from xlaviz.indexing.simplify import simplify
from xlaviz.indexing.text import format_expr
from xlaviz.program import Kernel
from xlaviz.runtime.devices import find_device
from xlaviz.schedule.device import DEVICES
from xlaviz.schedule.emit import EMITTERS, emit, emitters_for, knobs_of
from xlaviz.schedule.remap import SITES
from xlaviz.schedule.steps import Barrier
from xlaviz.view.relation import Data
from xlaviz.view.resize import largest_input, resize

SOURCE = ("shape", "policy", "device")
"""These choose the emitter afresh."""
BY_HAND = ("shared_shape", "barriers", *SITES)
_POWERS = tuple(2**n for n in range(11))


@dataclass(frozen=True)
class Knobs:
    """A kernel as it was given, and what has been set since. Turning a knob lets go of those that depend on it."""

    original: Kernel
    settings: Data = field(default_factory=dict)

    def turned(self, name: str, value: Any) -> Knobs:
        """Return the knobs with one set, or put back if the value is None. The name "all" puts all back."""
        kept = {"all": (), "emitter": SOURCE, "policy": SOURCE, "device": SOURCE}.get(name)
        if kept is None:
            kept = tuple(k for k in self.settings if name in BY_HAND or k not in BY_HAND or k == "barriers")
        settings = {k: v for k, v in self.settings.items() if k in kept and k != name}
        return Knobs(self.original, settings if value is None else settings | {name: value})

    @cached_property
    def kernel(self) -> Kernel:
        changes = {name: value for name, value in self.settings.items() if name not in SOURCE}
        if "shared_shape" in changes:
            changes["shared_shape"] = _sizes(changes["shared_shape"])
        if changes.pop("barriers", True) is False:
            changes["drop"] = "barrier"
        kernel = self._emitted() if self.settings.keys() & set(SOURCE) else self.original
        return kernel.replace(**changes) if changes else kernel

    def _emitted(self) -> Kernel:
        kernel, settings = self.original, self.settings
        computation, fusion = kernel.schedule.computation, kernel.fusion
        if "shape" in settings:
            computation = resize(computation, _sizes(settings["shape"]))
            fusion = Instruction(
                fusion.name, "fusion", computation.root.shape, computation.parameters, {"calls": computation}
            )
        device = find_device(settings.get("device", kernel.device))
        stages = tuple(map(Code, emit(computation, device, settings.get("policy", self._policy))))
        if not stages:
            raise ArgumentError("With these settings there is nothing to compute.")
        stage = kernel.stage if len(stages) == len(kernel.stages) else 0
        return replace(kernel, fusion=fusion, code=stages[stage], stage=stage, stages=stages, edited=False)

    @cached_property
    def _policy(self) -> str:
        """A kernel does not know its policy. It is taken to be XLA's if that would launch it alike."""
        schedule = self.original.schedule
        theirs = emit(schedule.computation, schedule.device, "xla")
        is_xlas = any(
            s.emitter == schedule.emitter and (self.original.edited or s.launch == schedule.launch) for s in theirs
        )
        return "xla" if is_xlas or schedule.emitter not in EMITTERS else "tuned"

    def data(self) -> list[Data]:
        """Return each knob's name and value, with its choices if it is a menu."""
        kernel, settings = self.kernel, self.settings
        schedule, first = kernel.schedule, largest_input(kernel.schedule.computation)
        found: dict[str, tuple] = {"shape": (_text(first.shape.dims),)} if first else {}
        found["policy"] = settings.get("policy", self._policy), POLICIES
        found["device"] = schedule.device.name, tuple(DEVICES)
        found["emitter"] = schedule.emitter, list(emitters_for(schedule.device))
        present = {"threads": schedule.launch.threads, "vector_size": schedule.vector_size, **schedule.knobs}
        for name, kind in (knobs_of(schedule.emitter) if schedule.emitter in EMITTERS else {}).items():
            numbers = _POWERS[5:] if name == "threads" else _POWERS[:5] if name == "vector_size" else _POWERS[:9]
            found[name] = present.get(name), (None, True, False) if kind is bool else (None, *numbers)
        if kernel.shared_shape:
            found["shared_shape"] = (_text(kernel.shared_shape),)
        if "barriers" in settings or any(isinstance(placed.step, Barrier) for placed in schedule.actions):
            found["barriers"] = settings.get("barriers", True), (True, False)
        for name, site in ((name, find(schedule)) for name, find in SITES.items()):
            if site:
                m = site.placed.map(site.element.index)
                dims, ranges, runtime = (
                    ", ".join(v.name for v in vs if v.extent > 1) for vs in (m.dims, m.ranges, m.runtime)
                )
                head = f"({dims})" + f"[{ranges}]" * bool(ranges) + f"{{{runtime}}}" * bool(runtime)
                found[name] = (f"{head} -> ({', '.join(format_expr(simplify(e)) for e in m.results)})",)
        return [
            {"name": name, "value": value, "isSet": name in settings, "isMap": name in SITES}
            | ({"choices": [*choices[0], *[value] * (value not in choices[0])]} if choices else {})
            for name, (value, *choices) in found.items()
        ]


def _text(dims: tuple[int, ...]) -> str:
    return ", ".join(map(str, dims))


def _sizes(text: str) -> tuple[int, ...]:
    parts = re.split(r"\s*[,x×]\s*|\s+", text.strip(" ,()[]"))
    if not all(re.fullmatch(r"[0-9]{1,18}", part) for part in parts):
        raise ArgumentError(f"{shown(text)} is not a list of sizes, such as 32, 33.")
    return tuple(map(int, parts))
