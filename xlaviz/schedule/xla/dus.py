"""The in-place dynamic-update-slice emitter: output[start + index] = update[index], with threads along the update."""

from collections.abc import Callable, Sequence

from xlaviz.analysis.fusion import Fusion, Root
from xlaviz.analysis.in_place import behind_bitcasts, in_place_obstacle
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import Var
from xlaviz.indexing.index import Index
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, bitcast, output, require
from xlaviz.schedule.steps import Move, Schedule, element
from xlaviz.schedule.xla.loop import linear_mapping, unroll_factor


def emit_dus(
    fusion: Fusion, device: Device, *, threads: int | None = None, vector_size: int | None = None
) -> tuple[Schedule, ...]:
    why = Explanation()
    size = in_place_update(fusion, why).size
    if not size:
        return ()
    u = why.choose("The vector size", vector_size, *unroll_factor(fusion, device, size))
    mapping = linear_mapping(size, u, threads, device, why)
    step = mapping.over(size, [update_step(fusion, root, mapping.index) for root in fusion.roots])
    return (Schedule(fusion.computation, device, mapping.launch, (step,), "dus", u, tuple(why)),)


def in_place_update(fusion: Fusion, why: Explanation) -> Shape:
    """Return the shape of the update, or refuse if the fusion cannot run in place."""
    hero = behind_bitcasts(fusion.roots[0].value)
    require(hero.opcode == "dynamic-update-slice", "the root is not a dynamic-update-slice")
    obstacle = in_place_obstacle(fusion.computation)
    require(obstacle is None, str(obstacle))
    update = hero.operands[1].shape
    why.append(f"Only the update is written: {update.size} of {hero.shape.size} elements. Its start is clamped to fit.")
    return update


def update_step(fusion: Fusion, root: Root, index_in: Callable[[Shape], Sequence[Index]]) -> Move:
    """Return the step that writes one element of a root's update. `index_in` gives its index in the update's shape."""
    hero = behind_bitcasts(root.value)
    _, update, *starts = hero.operands
    index = index_in(update.shape)
    start = [Var(f"rt{d}", 0, n - m) for d, (n, m) in enumerate(zip(hero.shape.dims, update.shape.dims, strict=True))]
    target = [Index(s) + i for s, i in zip(start, index, strict=True)]
    runtime = {s: element(value, ()) for s, value in zip(start, starts, strict=True)}
    return Move(output(fusion, root, bitcast(target, hero.shape, root.shape)), element(update, index), runtime=runtime)
