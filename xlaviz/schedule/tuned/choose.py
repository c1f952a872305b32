"""The tuned emitters, and the rules that suggest them for a fusion."""

from collections.abc import Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Candidate, Emitter
from xlaviz.schedule.tuned.movement import movement_candidates
from xlaviz.schedule.tuned.reductions.columns import emit_columns
from xlaviz.schedule.tuned.reductions.rows import emit_rows
from xlaviz.schedule.tuned.reductions.rules import reduction_candidates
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


def tuned_candidates(fusion: Fusion, device: Device) -> Iterator[Candidate]:
    """Yield the candidates, the most promising first. The policy models the first few, and autotuning times all."""
    yield from list(reduction_candidates(fusion, device)) or movement_candidates(fusion, device)
