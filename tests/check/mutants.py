"""Seeded small changes to right schedules. Most make them wrong; some, on purpose or by luck, leave them right."""

import random
from dataclasses import replace

from xlaviz.errors import ScheduleError
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Var
from xlaviz.ir.body import Buffer, Launch
from xlaviz.schedule.rewrite import splice, with_elements, with_variables
from xlaviz.schedule.steps import Barrier, Loop, Shuffle, elements
from xlaviz.schedule.validate import validate


def every_step(steps):
    return [inner for step in steps for inner in (step, *(every_step(step.steps) if isinstance(step, Loop) else ()))]


def with_step(schedule, old, *new):
    return replace(schedule, steps=splice(schedule.steps, lambda _, step: new if step is old else None))


def everywhere(schedule, change):
    return replace(schedule, steps=tuple(map(change, schedule.steps)))


def pick(rng, schedule, test):
    return rng.choice([step for step in every_step(schedule.steps) if test(step)])


def pick_element(rng, schedule, rank=1):
    step = pick(rng, schedule, lambda step: not isinstance(step, Loop | Barrier))
    return step, rng.choice([named for named in elements(step) if len(named.index) >= rank])


def with_index(step, named, index):
    return with_elements(step, lambda one: replace(one, index=tuple(index)) if one is named else one)


def nudged(rng, e):
    """Change one coefficient, constant or divisor."""
    parts, constant = ex.terms(e)
    nodes = ex.operations([e])
    if nodes and rng.random() < 0.3:
        node = rng.choice(nodes)
        left, right = node.args
        sides = (
            (left, max(1, int(right) + rng.choice([-1, 1, int(right)])))
            if right.is_Integer
            else (nudged(rng, left), right)
        )
        return ex.substitute(e, {node: type(node)(*sides)})
    if not parts or rng.random() < 0.15:
        return ex.add(e, rng.choice([-1, 1]))
    atom = rng.choice(list(parts))
    return ex.linear(
        {**parts, atom: rng.choice([parts[atom] + 1, parts[atom] - 1, parts[atom] * 2, parts[atom] // 2])}, constant
    )


def bound(rng, schedule):
    """A loop or the grid gets one more value, or one fewer."""
    old = rng.choice([schedule.launch.variables[3], *(v for placed in schedule.actions for v in placed.loops)])
    new = Var(old.name, old.lo, old.hi + rng.choice([-1, 1]))
    if old.name == "bl_x":
        schedule = replace(schedule, launch=Launch(schedule.launch.threads, (new.extent, *schedule.launch.grid[1:])))
    return everywhere(schedule, lambda step: with_variables(step, {old: new}))


def stride(rng, schedule):
    step, named = pick_element(rng, schedule)
    d = rng.randrange(len(named.index))
    return with_step(
        schedule, step, with_index(step, named, (nudged(rng, e) if n == d else e for n, e in enumerate(named.index)))
    )


def guard(rng, schedule):
    step = pick(rng, schedule, lambda step: step.guards)
    guards = list(step.guards)
    e, lo, hi = guards.pop(rng.randrange(len(guards)))
    new = [
        [],
        [Constraint(e, lo, hi + 1)],
        [Constraint(e, lo, hi - 1)],
        [Constraint(e, lo + 1, hi)],
        [Constraint(nudged(rng, e), lo, hi)],
    ]
    return with_step(schedule, step, replace(step, guards=(*guards, *rng.choice(new))))


def hole(rng, schedule):
    """A step is skipped in some late blocks or iterations, where a sample might not look."""
    placed = rng.choice(schedule.actions)
    v = rng.choice([schedule.launch.variables[3], *placed.loops])
    n, period = rng.randint(v.lo, v.hi), rng.randint(2, 7)
    new = rng.choice(
        [
            Constraint(v, v.lo, n),
            Constraint(ex.mod(v, period), 0, period - 2),
            Constraint(ex.mod(ex.subtract(v, n), v.extent), 1, v.extent),
        ]
    )
    return with_step(schedule, placed.step, replace(placed.step, guards=(*placed.step.guards, new)))


def barrier(rng, schedule):
    step, thread = pick(rng, schedule, lambda step: isinstance(step, Barrier)), schedule.launch.variables[0]
    choices = [(), (), (Barrier((Constraint(thread, 0, thread.hi - 1),)),), (step, Barrier())]
    return with_step(schedule, step, *rng.choice(choices))


def shuffle(rng, schedule):
    step, warp = pick(rng, schedule, lambda step: isinstance(step, Shuffle)), schedule.device.warp
    lane, distance = ex.mod(schedule.launch.variables[0], warp), 1 << rng.randrange(warp.bit_length())
    others = [replace(step, lane=e) for e in (ex.add(lane, distance), ex.xor(lane, distance), nudged(rng, step.lane))]
    return with_step(schedule, step, *rng.choice([(), (step, replace(step)), *((other,) for other in others)]))


def swap(rng, schedule):
    """Two digits of an index change places, or the indices of two elements do."""
    step, named = pick_element(rng, schedule)
    if len(named.index) > 1 and rng.random() < 0.5:
        return with_step(schedule, step, with_index(step, named, (*named.index[:-2], *named.index[:-3:-1])))
    second, other = pick_element(rng, schedule)
    if step is second:
        return with_step(schedule, step, with_index(with_index(step, named, other.index), other, named.index))
    schedule = with_step(schedule, step, with_index(step, named, other.index))
    return with_step(schedule, second, with_index(second, other, named.index))


def reorder(rng, schedule):
    """Two neighbouring steps change places."""
    steps = rng.choice([schedule.steps, *(step.steps for step in every_step(schedule.steps) if isinstance(step, Loop))])
    n = rng.choice(range(len(steps) - 1))
    return with_step(with_step(schedule, steps[n]), steps[n + 1], steps[n + 1], steps[n])


def rearrange(rng, schedule):
    """All accesses to a buffer are rotated alike, by a constant or by the block's number. That changes nothing."""
    buffer = rng.choice([buffer for buffer in schedule.buffers if buffer.space == "shared" and buffer.shape.rank])
    by = rng.choice([1, schedule.launch.variables[3]])

    def rotated(named):
        if not isinstance(named.array, Buffer) or named.array != buffer:
            return named
        return replace(named, index=(*named.index[:-1], ex.mod(ex.add(named.index[-1], by), buffer.shape.dims[-1])))

    return everywhere(schedule, lambda step: with_elements(step, rotated))


KINDS = (bound, stride, guard, hole, barrier, shuffle, swap, reorder, rearrange)


def mutate(schedules, seed):
    """Return the kind of a change, and the kernels with one of them changed."""
    rng = random.Random(seed)
    while True:
        kind, n = rng.choice(KINDS), rng.randrange(len(schedules))
        try:
            mutant = kind(rng, schedules[n])
            validate(mutant)
        except (IndexError, ScheduleError):  # There is nothing to choose from, or the change is malformed.
            continue
        if mutant.steps != schedules[n].steps and all(map(names_only_what_it_has, mutant.actions)):
            return kind.__name__, (*schedules[:n], mutant, *schedules[n + 1 :])


def names_only_what_it_has(placed):
    """A start may not depend on itself, and only a binding's cell knows which index is wanted."""
    if isinstance(step := placed.step, Barrier):
        return True
    starts = getattr(step, "runtime", {})
    plain = (*elements(step)[:2], *starts.values())
    in_starts, in_plain = (
        {v for one in named for e in one.index for v in ex.variables(e)} for named in (starts.values(), plain)
    )
    return in_starts.isdisjoint(starts) and not any(v.name.startswith("wanted") for v in (*in_plain, *placed.loops))
