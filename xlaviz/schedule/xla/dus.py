"""The in-place dynamic-update-slice emitter: output[start + index] = update[index], with threads along the update."""

from collections.abc import Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import in_place_obstacle, skip_bitcasts
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import Var
from xlaviz.indexing.index import Index
from xlaviz.ir.body import element
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, IndexIn, bitcast, output, require
from xlaviz.schedule.steps import Move, Schedule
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
    step = mapping.over(size, update_steps(fusion, mapping.index))
    return (Schedule(fusion.computation, device, mapping.launch, (step,), "dus", u, tuple(why)),)


def in_place_update(fusion: Fusion, why: Explanation) -> Shape:
    """Return the shape of the update, or refuse if the fusion cannot run in place."""
    hero = skip_bitcasts(fusion.roots[0].value)
    require(hero.opcode == "dynamic-update-slice", "the root is not a dynamic-update-slice")
    obstacle = in_place_obstacle(fusion.computation)
    require(obstacle is None, str(obstacle))
    update = hero.operands[1].shape
    why.append(f"Only the update is written: {update.size} of {hero.shape.size} elements. Its start is clamped to fit.")
    return update


def update_steps(fusion: Fusion, index_in: IndexIn) -> Iterator[Move]:
    """Yield the steps that write one element of each root's update."""
    for root in fusion.roots:
        hero = skip_bitcasts(root.value)
        _, update, *starts = hero.operands
        index = index_in(update.shape)
        start = [Var(f"rt{d}", 0, hero.shape.dims[d] - n) for d, n in enumerate(update.shape.dims)]
        target = bitcast([Index(s) + i for s, i in zip(start, index, strict=True)], hero.shape, root.shape)
        runtime = {s: element(value, ()) for s, value in zip(start, starts, strict=True)}
        yield Move(output(fusion, root, target), element(update, index), runtime=runtime)
