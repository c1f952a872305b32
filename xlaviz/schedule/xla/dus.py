"""The in-place dynamic-update-slice emitter: threads cover the update, and store at their index plus the start."""

from xlaviz.analysis.fusion import Fusion, Root
from xlaviz.analysis.in_place import behind_bitcasts, in_place_obstacle
from xlaviz.indexing.expr import Var
from xlaviz.indexing.index import Index
from xlaviz.schedule.device import Device
from xlaviz.schedule.steps import Move, Schedule, element
from xlaviz.schedule.xla.common import Why, bitcast, output, require
from xlaviz.schedule.xla.loop import Sweep, sweep, unroll_factor


def emit_dus(
    fusion: Fusion, device: Device, *, threads: int | None = None, vector_size: int | None = None
) -> tuple[Schedule, ...]:
    hero = behind_bitcasts(fusion.roots[0].value)
    require(hero.opcode == "dynamic-update-slice", "the root is not a dynamic-update-slice")
    obstacle = in_place_obstacle(fusion.computation)
    require(obstacle is None, str(obstacle))
    size = hero.operands[1].shape.size
    if not size:
        return ()
    why = Why([f"Only the update is written, {size} of {hero.shape.size} elements; its start is clamped to fit."])
    u = why.choose("Vector size", vector_size, *unroll_factor(fusion, device, size))
    walk = sweep(size, u, threads, device, why)
    step = walk.over(size, [_update(fusion, root, walk) for root in fusion.roots])
    return (Schedule(fusion.computation, device, walk.launch, (step,), "dus", u, tuple(why)),)


def _update(fusion: Fusion, root: Root, walk: Sweep) -> Move:
    hero = behind_bitcasts(root.value)
    _, update, *starts = hero.operands
    index = walk.index(update.shape)
    start = [Var(f"rt{d}", 0, n - m) for d, (n, m) in enumerate(zip(hero.shape.dims, update.shape.dims, strict=True))]
    target = [Index(s) + i for s, i in zip(start, index, strict=True)]
    runtime = {s: element(value, ()) for s, value in zip(start, starts, strict=True)}
    return Move(output(fusion, root, bitcast(target, hero.shape, root.shape)), element(update, index), runtime=runtime)
