"""The CPU's in-place dynamic-update-slice: output[start + index] = update[index], in vectors along the update."""

from collections.abc import Sequence
from functools import partial

from xlaviz.analysis.fusion import Fusion
from xlaviz.indexing.index import Index
from xlaviz.schedule.cpu.loop import row_major_schedule
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, reindex
from xlaviz.schedule.steps import Move, Schedule
from xlaviz.schedule.xla.dus import in_place_update, update_step


def emit_cpu_dus(fusion: Fusion, device: Device, *, vector_size: int | None = None) -> tuple[Schedule, ...]:
    why = Explanation()
    update = in_place_update(fusion, why)
    if not update.size:
        return ()
    dims = tuple(n for n in update.physical_dims if n > 1) or (1,)

    def body(index: Sequence[Index]) -> list[Move]:
        return [update_step(fusion, root, partial(reindex, index, dims)) for root in fusion.roots]

    return (row_major_schedule("cpu_dus", fusion, device, dims, body, vector_size, why),)
