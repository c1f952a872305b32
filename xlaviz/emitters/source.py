"""One launch of an emitter's kernel, and its code."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from xlaviz.analysis.fusion import Fusion
from xlaviz.codegen.code import Code
from xlaviz.emitters.builder import FusionBuilder
from xlaviz.emitters.operands import KernelArgument
from xlaviz.frontend.editing import Edits
from xlaviz.frontend.python.outside import adopted
from xlaviz.frontend.python.source import PythonSource
from xlaviz.hlo.module import Computation
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import require


@dataclass(frozen=True, eq=False, repr=False)
class SourceSchedule:
    """A function in the Python dialect with its arguments and its launch, in place of a schedule's steps."""

    computation: Computation
    device: Device
    function: Any
    arguments: tuple[Any, ...]
    grid: int | tuple[int, ...]
    block: int | tuple[int, ...]
    why: tuple[str, ...] = ()
    resident: int | None = None
    """The second argument of `__launch_bounds__`. By default it is estimated from the kernel's arrays."""
    emitter: str = "custom"
    knobs: Mapping[str, object] = field(default_factory=dict)
    edits: Edits = field(default_factory=dict)

    def __repr__(self) -> str:
        return inspect.getsource(self.function)


class SourceCode(Code):
    """The code of a `SourceSchedule`. Its `arguments` say which of the fusion's arrays each parameter is."""

    def __init__(self, schedule: SourceSchedule) -> None:
        self._schedule = schedule
        b = FusionBuilder(schedule.emitter, schedule.computation, schedule.device, schedule.grid, schedule.block)
        b.launch = replace(b.launch, resident=schedule.resident)
        source = PythonSource(schedule.function).edited(schedule.edits)
        super().__init__(source.walk(b, _declared(b, schedule.arguments), are_declared=True))
        self.arguments = tuple((buffer, 0) for buffer in b.arrays)

    @property
    def schedule(self) -> SourceSchedule:  # type: ignore[override]
        return self._schedule


def require_plain_arrays(fusion: Fusion) -> None:
    """Refuse a fusion with an input or an output that the dialect cannot hold."""
    for shape in (*(p.shape for p in fusion.computation.parameters), *(root.shape for root in fusion.roots)):
        require(shape.size and shape.dtype.bits >= 8 and shape.dtype.kind != "complex", f"it takes no {shape}")


def _declared(b: FusionBuilder, argument: Any) -> Any:
    if isinstance(argument, tuple):
        return getattr(argument, "_make", tuple)(_declared(b, item) for item in argument)
    return argument.declare(b) if isinstance(argument, KernelArgument) else adopted(b, argument, "an argument")
