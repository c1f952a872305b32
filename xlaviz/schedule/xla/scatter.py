"""The scatter emitter: each thread combines one element of the updates into the output atomically."""

from collections.abc import Iterator, Sequence

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import in_place_obstacle, skip_bitcasts
from xlaviz.hlo.module import Instruction
from xlaviz.indexing.expr import ZERO, Constraint, Var
from xlaviz.indexing.index import Index
from xlaviz.ir.body import Element, element
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, IndexIn, bitcast, output, require
from xlaviz.schedule.steps import Accumulate, Move, Schedule
from xlaviz.schedule.xla.loop import linear_mapping, unroll_factor


def emit_scatter(fusion: Fusion, device: Device, *, threads: int | None = None) -> tuple[Schedule, ...]:
    """Return the kernel that scatters. If it cannot run in place, a kernel that initialises the output comes first."""
    scatter, kernels = root_scatter(fusion), []
    if obstacle := in_place_obstacle(fusion.computation):
        why, size = explain_fill(obstacle), scatter.shape.size
        u = why.choose("The vector size", None, *unroll_factor(fusion, device, size))
        mapping = linear_mapping(size, u, None, device, why)
        step = mapping.over(size, fill_steps(fusion, scatter, mapping.index))
        kernels.append(Schedule(fusion.computation, device, mapping.launch, (step,), "scatter", u, tuple(why)))
    if size := scatter.operands[2].shape.size:
        why = Explanation(["Updates may collide, so each is applied atomically. Out-of-bounds windows are skipped."])
        mapping = linear_mapping(size, 1, threads, device, why)
        step = mapping.over(size, scatter_steps(fusion, scatter, mapping.index))
        kernels.append(Schedule(fusion.computation, device, mapping.launch, (step,), "scatter", 1, tuple(why)))
    return tuple(kernels)


def root_scatter(fusion: Fusion) -> Instruction:
    scatter = skip_bitcasts(fusion.roots[0].value)
    require(scatter.opcode == "scatter", "the root is not a scatter")
    require(len(fusion.roots) == 1 and len(scatter.operands) == 3, "an atomic operation can update only one array")
    return scatter


def scatter_steps(fusion: Fusion, scatter: Instruction, index_in: IndexIn) -> Iterator[Accumulate]:
    """Yield the step that combines one element of the updates into the output."""
    index = index_in(scatter.operands[2].shape)
    root, (target, starts, in_bounds) = fusion.roots[0], landing(scatter, index)
    dest = output(fusion, root, bitcast(target, scatter.shape, root.shape))
    yield Accumulate(dest, element(scatter.operands[2], index), in_bounds, runtime=starts, atomic=scatter["to_apply"])


def landing(
    scatter: Instruction, index: Sequence[Index]
) -> tuple[list[Index], dict[Var, Element], tuple[Constraint, ...]]:
    """Return an update's output index, the start indices that it reads, and the guards that its window is in bounds.

    A start index is clamped to one step outside its valid range, so that the guard still rejects an invalid one.
    """
    array, indices, updates = scatter.operands
    window, vector_dim = scatter.get("update_window_dims", ()), scatter["index_vector_dim"]
    batching = dict(
        zip(scatter.get("input_batching_dims", ()), scatter.get("scatter_indices_batching_dims", ()), strict=True)
    )
    windowed = [d for d in range(array.shape.rank) if d not in (*scatter.get("inserted_window_dims", ()), *batching)]
    window_of = dict(zip(windowed, window, strict=True))
    scatter_index = [i for d, i in enumerate(index) if d not in window]

    def component(k: int) -> list[Index | int]:
        """Return where component `k` of this update's start index is in `indices`."""
        vector_index = [k] if vector_dim < indices.shape.rank else []
        return [*scatter_index[:vector_dim], *vector_index, *scatter_index[vector_dim:]]

    target = [index[window_of[d]] if d in window_of else Index(ZERO) for d in range(array.shape.rank)]
    for d, source in batching.items():
        target[d] += component(0)[source]
    starts, in_bounds = {}, []
    for k, d in enumerate(scatter.get("scatter_dims_to_operand_dims", ())):
        last = array.shape.dims[d] - (updates.shape.dims[window_of[d]] if d in window_of else 1)
        start = Var(f"rt{k}", -1, last + 1)
        starts[start] = element(indices, component(k))
        in_bounds.append(Index(start).within(0, last))
        target[d] += Index(start)
    return target, starts, tuple(in_bounds)


def fill_steps(fusion: Fusion, scatter: Instruction, index_in: IndexIn) -> Iterator[Move]:
    """Yield the step that copies one element of the scatter's operand to the output."""
    root = fusion.roots[0]
    yield Move(output(fusion, root, index_in(root.shape)), element(scatter.operands[0], index_in(scatter.shape)))


def explain_fill(obstacle: str) -> Explanation:
    return Explanation([f"This kernel initialises the output, because the scatter cannot run in place: {obstacle}."])
