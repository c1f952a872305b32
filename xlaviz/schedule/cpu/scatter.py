"""A scatter on a CPU: one core takes the updates in order, so those that collide need no atomic instruction."""

from collections.abc import Sequence

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import in_place_obstacle
from xlaviz.hlo.module import Instruction
from xlaviz.indexing.index import Index
from xlaviz.schedule.cpu.loop import along_memory
from xlaviz.schedule.cpu.tiles import CpuWhy, Cut, tiled
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import output, reindex
from xlaviz.schedule.steps import Move, Schedule, Step, element
from xlaviz.schedule.xla.scatter import root_scatter, scatter_step


def emit_cpu_scatter(fusion: Fusion, device: Device) -> tuple[Schedule, ...]:
    """Return the kernel that scatters; before it, unless the fusion runs in place, one that fills the output."""
    scatter = root_scatter(fusion)
    updates, obstacle = scatter.operands[2].shape, in_place_obstacle(fusion.computation)
    fill = (_fill(fusion, device, scatter, obstacle),) if obstacle else ()
    if not updates.size:
        return fill
    dims = updates.physical_dims or (1,)

    def write(digits: Sequence[Index]) -> list[Step]:
        return [scatter_step(fusion, scatter, reindex(digits, dims, updates))]

    why = CpuWhy(["Updates may collide, so one block takes them in order. A window that does not fit is dropped."])
    return (*fill, tiled("cpu_scatter", fusion, device, (Cut(n, 1, n) for n in dims), write, why))


def _fill(fusion: Fusion, device: Device, scatter: Instruction, obstacle: str) -> Schedule:
    root, dims = fusion.roots[0], (scatter.shape.size,)

    def write(digits: Sequence[Index]) -> list[Step]:
        source = element(scatter.operands[0], reindex(digits, dims, scatter.shape))
        return [Move(output(fusion, root, reindex(digits, dims, root.shape)), source)]

    why = CpuWhy([f"This kernel only fills the output, for the next to scatter into: {obstacle}."])
    return along_memory("cpu_scatter", fusion, device, dims, write, None, why)
