"""The tuned emitters, and the rules that offer them for a fusion."""

from collections.abc import Callable, Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Emitter, Offer
from xlaviz.schedule.tuned.movement import movement_offers
from xlaviz.schedule.tuned.reductions.columns import emit_columns
from xlaviz.schedule.tuned.reductions.rows import emit_rows
from xlaviz.schedule.tuned.reductions.rules import reduction_offers
from xlaviz.schedule.tuned.reductions.slabs import emit_slabs
from xlaviz.schedule.tuned.span import emit_span
from xlaviz.schedule.tuned.stream import emit_stream
from xlaviz.schedule.tuned.tile import emit_tile

TUNED_EMITTERS: dict[str, Emitter] = {
    "rows": emit_rows,
    "columns": emit_columns,
    "slabs": emit_slabs,
    "stream": emit_stream,
    "tile": emit_tile,
    "span": emit_span,
}

RULES: tuple[Callable[[Fusion, Device], Iterator[Offer]], ...] = (reduction_offers, movement_offers)
"""Each yields offers, best first, and none for a fusion that is not of its kind."""


def offers(fusion: Fusion, device: Device) -> Iterator[Offer]:
    """Yield what is worth trying. The policy takes the first offer that its emitter accepts; autotuning times all."""
    for rule in RULES:
        yield from rule(fusion, device)
