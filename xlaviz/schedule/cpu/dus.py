"""An in-place dynamic-update-slice on a CPU: vectors along the update, stored at their index plus the start."""

from collections.abc import Sequence

from xlaviz.analysis.fusion import Fusion
from xlaviz.indexing.index import Index
from xlaviz.schedule.cpu.loop import along_memory
from xlaviz.schedule.cpu.tiles import CpuWhy
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import reindex
from xlaviz.schedule.steps import Move, Schedule
from xlaviz.schedule.xla.dus import in_place_update, update_step


def emit_cpu_dus(fusion: Fusion, device: Device, *, vector_size: int | None = None) -> tuple[Schedule, ...]:
    why = CpuWhy()
    update = in_place_update(fusion, why)
    if not update.size:
        return ()
    dims = tuple(n for n in update.physical_dims if n > 1) or (1,)

    def write(digits: Sequence[Index]) -> list[Move]:
        return [update_step(fusion, root, lambda shape: reindex(digits, dims, shape)) for root in fusion.roots]

    return (along_memory("cpu_dus", fusion, device, dims, write, vector_size, why),)
