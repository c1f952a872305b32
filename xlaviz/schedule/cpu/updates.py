"""The CPU's emitters for updates in place: dynamic-update-slice and scatter."""

from functools import partial

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import in_place_obstacle
from xlaviz.schedule.cpu.loop import row_major_schedule
from xlaviz.schedule.cpu.tiles import TiledDim, tiled_schedule
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.xla.dus import in_place_update, update_steps
from xlaviz.schedule.xla.scatter import explain_fill, fill_steps, root_scatter, scatter_steps


def emit_cpu_dus(fusion: Fusion, device: Device, *, vector_size: int | None = None) -> tuple[Schedule, ...]:
    """Compute output[start + index] = update[index], in vectors along the update."""
    why = Explanation()
    update = in_place_update(fusion, why)
    if not update.size:
        return ()
    dims = tuple(n for n in update.physical_dims if n > 1) or (1,)
    return (row_major_schedule("cpu_dus", fusion, device, dims, partial(update_steps, fusion), vector_size, why),)


def emit_cpu_scatter(fusion: Fusion, device: Device) -> tuple[Schedule, ...]:
    """One core applies the updates in order, so no atomics are needed. A kernel may first initialise the output."""
    scatter, kernels = root_scatter(fusion), []
    if obstacle := in_place_obstacle(fusion.computation):
        body, why = partial(fill_steps, fusion, scatter), explain_fill(obstacle)
        kernels.append(row_major_schedule("cpu_scatter", fusion, device, (scatter.shape.size,), body, None, why))
    if (updates := scatter.operands[2].shape).size:
        dims = [TiledDim(n, 1, n) for n in updates.physical_dims or (1,)]
        why = Explanation(["Updates may collide, so one block applies them in order. Out-of-bounds ones are skipped."])
        kernels.append(
            tiled_schedule("cpu_scatter", fusion, device, dims, partial(scatter_steps, fusion, scatter), why)
        )
    return tuple(kernels)
