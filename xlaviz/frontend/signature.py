"""What a front end is told about the arguments of a launch, and what it must offer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

if TYPE_CHECKING:
    from xlaviz.hlo.shape import Shape
    from xlaviz.ir.body import Body
    from xlaviz.schedule.device import Device


class SameAs(NamedTuple):
    """An array that is the same memory as an earlier argument. Positions count the items of tuples one by one."""

    position: int
    shape: Shape


class AtRunTime(NamedTuple):
    """An integer that is passed at the launch, because its value keeps changing. Other integers are compiled in."""

    example: Any


@runtime_checkable
class KernelSource(Protocol):
    """The text of a hand-written kernel, in any language."""

    def build(self, arguments: Sequence[Any], device: Device, grid: Any, block: Any, shared_bytes: int) -> Body:
        """Each argument is a `Shape`, a `SameAs`, an `AtRunTime`, a number, None, or a tuple of those."""
