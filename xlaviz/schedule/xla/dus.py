"""The in-place dynamic-update-slice emitter: threads cover the update, and store at their index plus the start."""

from collections.abc import Callable, Sequence

from xlaviz.analysis.fusion import Fusion, Root
from xlaviz.analysis.in_place import behind_bitcasts, in_place_obstacle
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import Var
from xlaviz.indexing.index import Index
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Why, bitcast, output, require
from xlaviz.schedule.steps import Move, Schedule, element
from xlaviz.schedule.xla.loop import line_up, unroll_factor


def emit_dus(
    fusion: Fusion, device: Device, *, threads: int | None = None, vector_size: int | None = None
) -> tuple[Schedule, ...]:
    why = Why()
    size = in_place_update(fusion, why).size
    if not size:
        return ()
    u = why.choose("Vector size", vector_size, *unroll_factor(fusion, device, size))
    lineup = line_up(size, u, threads, device, why)
    step = lineup.over(size, [update_step(fusion, root, lineup.index) for root in fusion.roots])
    return (Schedule(fusion.computation, device, lineup.launch, (step,), "dus", u, tuple(why)),)


def in_place_update(fusion: Fusion, why: Why) -> Shape:
    """Return the shape of the update, or refuse if the fusion cannot run in place."""
    hero = behind_bitcasts(fusion.roots[0].value)
    require(hero.opcode == "dynamic-update-slice", "the root is not a dynamic-update-slice")
    obstacle = in_place_obstacle(fusion.computation)
    require(obstacle is None, str(obstacle))
    update = hero.operands[1].shape
    why.append(f"Only the update is written, {update.size} of {hero.shape.size} elements; its start is clamped to fit.")
    return update


def update_step(fusion: Fusion, root: Root, index_in: Callable[[Shape], Sequence[Index]]) -> Move:
    hero = behind_bitcasts(root.value)
    _, update, *starts = hero.operands
    index = index_in(update.shape)
    start = [Var(f"rt{d}", 0, n - m) for d, (n, m) in enumerate(zip(hero.shape.dims, update.shape.dims, strict=True))]
    target = [Index(s) + i for s, i in zip(start, index, strict=True)]
    runtime = {s: element(value, ()) for s, value in zip(start, starts, strict=True)}
    return Move(output(fusion, root, bitcast(target, hero.shape, root.shape)), element(update, index), runtime=runtime)
