"""The tuned emitters, and the rules that offer them for a fusion."""

from collections.abc import Callable, Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.schedule.device import Device
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.tuned.offer import Offer

TUNED_EMITTERS: dict[str, Callable[..., Schedule | tuple[Schedule, ...]]] = {}

RULES: tuple[Callable[[Fusion, Device], Iterator[Offer]], ...] = ()
"""Each yields offers, best first, and none for a fusion that is not of its kind."""


def offers(fusion: Fusion, device: Device) -> Iterator[Offer]:
    """Yield what is worth trying. The policy takes the first offer that its emitter accepts; autotuning times all."""
    for rule in RULES:
        yield from rule(fusion, device)
