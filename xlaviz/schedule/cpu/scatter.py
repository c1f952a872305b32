"""The CPU's scatter: one core applies the updates in order, so colliding updates need no atomic instruction."""

from collections.abc import Sequence
from functools import partial

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import in_place_obstacle
from xlaviz.hlo.module import Instruction
from xlaviz.indexing.index import Index
from xlaviz.schedule.cpu.loop import row_major_schedule
from xlaviz.schedule.cpu.tiles import TiledDim, tiled_schedule
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, reindex
from xlaviz.schedule.steps import Schedule, Step
from xlaviz.schedule.xla.scatter import explain_fill, fill_step, root_scatter, scatter_step


def emit_cpu_scatter(fusion: Fusion, device: Device) -> tuple[Schedule, ...]:
    """Return the kernel that scatters. If it cannot run in place, a kernel that initialises the output comes first."""
    scatter = root_scatter(fusion)
    updates, obstacle = scatter.operands[2].shape, in_place_obstacle(fusion.computation)
    fill = (_fill(fusion, device, scatter, obstacle),) if obstacle else ()
    if not updates.size:
        return fill
    dims = updates.physical_dims or (1,)

    def body(index: Sequence[Index]) -> list[Step]:
        return [scatter_step(fusion, scatter, reindex(index, dims, updates))]

    why = Explanation(["Updates may collide, so one block applies them in order. Out-of-bounds windows are skipped."])
    return (*fill, tiled_schedule("cpu_scatter", fusion, device, (TiledDim(n, 1, n) for n in dims), body, why))


def _fill(fusion: Fusion, device: Device, scatter: Instruction, obstacle: str) -> Schedule:
    dims = (scatter.shape.size,)

    def body(index: Sequence[Index]) -> list[Step]:
        return [fill_step(fusion, scatter, partial(reindex, index, dims))]

    return row_major_schedule("cpu_scatter", fusion, device, dims, body, None, explain_fill(obstacle))
