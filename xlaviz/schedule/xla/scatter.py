"""The scatter emitter: one thread for each element of the updates, which it combines into the output atomically."""

from collections.abc import Sequence

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import behind_bitcasts, in_place_obstacle
from xlaviz.hlo.module import Instruction
from xlaviz.indexing.expr import ZERO, Constraint, Var
from xlaviz.indexing.index import Index
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Why, bitcast, output, require
from xlaviz.schedule.steps import Accumulate, Element, Move, Schedule, element
from xlaviz.schedule.xla.loop import line_up, unroll_factor


def emit_scatter(fusion: Fusion, device: Device, *, threads: int | None = None) -> tuple[Schedule, ...]:
    """Return the kernel that scatters; before it, unless the fusion runs in place, one that fills the output."""
    scatter = root_scatter(fusion)
    updates = scatter.operands[2]
    obstacle = in_place_obstacle(fusion.computation)
    fill = (_fill(fusion, device, scatter, obstacle),) if obstacle else ()
    if not updates.shape.size:
        return fill

    why = Why(["Updates may collide, so each is combined atomically. A window that does not fit is dropped whole."])
    lineup = line_up(updates.shape.size, 1, threads, device, why)
    step = lineup.over(updates.shape.size, [scatter_step(fusion, scatter, lineup.index(updates.shape))])
    return (*fill, Schedule(fusion.computation, device, lineup.launch, (step,), "scatter", 1, tuple(why)))


def root_scatter(fusion: Fusion) -> Instruction:
    scatter = behind_bitcasts(fusion.roots[0].value)
    require(scatter.opcode == "scatter", "the root is not a scatter")
    require(len(fusion.roots) == 1 and len(scatter.operands) == 3, "one atomic operation can update only one array")
    return scatter


def scatter_step(fusion: Fusion, scatter: Instruction, index: Sequence[Index]) -> Accumulate:
    """Return the step that combines one element of the updates into the output."""
    root, (target, starts, fits) = fusion.roots[0], landing(scatter, index)
    dest = output(fusion, root, bitcast(target, scatter.shape, root.shape))
    return Accumulate(dest, element(scatter.operands[2], index), fits, runtime=starts, atomic=scatter["to_apply"])


def landing(
    scatter: Instruction, index: Sequence[Index]
) -> tuple[list[Index], dict[Var, Element], tuple[Constraint, ...]]:
    """Return where an update goes, the starts that it reads, and the guards under which its window fits.

    A start is clamped to one past either end of its legal range, where the guard then catches it.
    """
    array, indices, updates = scatter.operands
    window, vector_dim = scatter.get("update_window_dims", ()), scatter["index_vector_dim"]
    batching = dict(
        zip(scatter.get("input_batching_dims", ()), scatter.get("scatter_indices_batching_dims", ()), strict=True)
    )
    windowed = [d for d in range(array.shape.rank) if d not in (*scatter.get("inserted_window_dims", ()), *batching)]
    window_of = dict(zip(windowed, window, strict=True))
    which = [i for d, i in enumerate(index) if d not in window]

    def component(k: int) -> list[Index | int]:
        return [*which[:vector_dim], k, *which[vector_dim:]] if vector_dim < indices.shape.rank else [*which]

    target = [index[window_of[d]] if d in window_of else Index(ZERO) for d in range(array.shape.rank)]
    for d, source in batching.items():
        target[d] += component(0)[source]
    starts, fits = {}, []
    for k, d in enumerate(scatter.get("scatter_dims_to_operand_dims", ())):
        last = array.shape.dims[d] - (updates.shape.dims[window_of[d]] if d in window_of else 1)
        start = Var(f"rt{k}", -1, last + 1)
        starts[start] = element(indices, component(k))
        fits.append(Index(start).within(0, last))
        target[d] += Index(start)
    return target, starts, tuple(fits)


def _fill(fusion: Fusion, device: Device, scatter: Instruction, obstacle: str) -> Schedule:
    root, size = fusion.roots[0], scatter.shape.size
    why = Why([f"This kernel only fills the output, for the next to scatter into: {obstacle}."])
    u = why.choose("Vector size", None, *unroll_factor(fusion, device, size))
    lineup = line_up(size, u, None, device, why)
    move = Move(
        output(fusion, root, lineup.index(root.shape)), element(scatter.operands[0], lineup.index(scatter.shape))
    )
    return Schedule(fusion.computation, device, lineup.launch, (lineup.over(size, [move]),), "scatter", u, tuple(why))
