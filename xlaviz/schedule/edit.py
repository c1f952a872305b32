"""`kernel.replace`: a copy of a schedule with other knobs, maps or steps. It is validated, but may be wrong."""

import numbers
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from xlaviz.analysis.fusion import analyse
from xlaviz.errors import ArgumentError, ScheduleError, shown
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import variables
from xlaviz.ir.body import Buffer, Element, Launch
from xlaviz.schedule.device import DEVICES, Device
from xlaviz.schedule.draft import as_steps, positive
from xlaviz.schedule.emit import EMITTERS, choose_xla, emit, knobs_of
from xlaviz.schedule.emitting import grid
from xlaviz.schedule.maps import shared_shape
from xlaviz.schedule.remap import SITES, remap
from xlaviz.schedule.rewrite import leaves, splice, with_elements, with_variables
from xlaviz.schedule.steps import Loop, Schedule, Step
from xlaviz.schedule.validate import validate

STRUCTURE = ("steps", "drop", "insert", "blocks", "shared_shape")


def edit(schedule: Schedule, /, **changes: Any) -> Schedule:
    """Return a schedule with these changes, made in the order of the table.

    | keyword                       | effect                                                                    |
    | ----------------------------- | ------------------------------------------------------------------------- |
    | steps                         | Replaces all steps. The emitter becomes "custom".                         |
    | emitter, device, knobs        | Runs the emitter again. For custom steps, it only sets these values.      |
    | blocks                        | Changes the number of blocks, and keeps the formulas.                     |
    | drop, insert                  | Removes or adds steps, by printed number: `insert={1: Barrier()}`.        |
    | shared_shape                  | Resizes the shared buffers, and keeps the formulas.                       |
    | thread_to_input, shared_read… | Replaces a map with text, an IndexingMap or a function of its variables.  |
    """
    by_hand = {name: changes.pop(name) for name in (*STRUCTURE, *SITES) if name in changes}
    if "steps" in by_hand:
        schedule = replace(schedule, steps=as_steps(by_hand["steps"]), emitter="custom", why=(), knobs={})
        schedule = _relaunch(schedule, _launch_of_steps(schedule))
    if "device" in changes:
        changes["device"] = _device(changes["device"])
    if changes:
        schedule = _set_knobs(schedule, changes)
    if "blocks" in by_hand:
        groups = schedule.launch.grid[2]
        if (blocks := positive("blocks", by_hand["blocks"])) % groups:
            raise ArgumentError(f"blocks={blocks} must be a multiple of {groups}, the number of groups.")
        schedule = _relaunch(schedule, Launch(schedule.launch.threads, grid(blocks // groups, schedule.device, groups)))
    if "drop" in by_hand or "insert" in by_hand:
        schedule = _drop_and_insert(schedule, by_hand.get("drop", ()), by_hand.get("insert", {}))
    if "shared_shape" in by_hand:
        schedule = _resize_shared(schedule, by_hand["shared_shape"])
    schedule = remap(schedule, {name: by_hand[name] for name in SITES if name in by_hand})
    validate(schedule)
    return _with_note(schedule, "These were then changed by hand", by_hand)


def _device(device: object) -> Device:
    if isinstance(device, Device):
        return device
    if isinstance(device, str) and device in DEVICES:
        return DEVICES[device]
    raise ArgumentError(f"device={shown(device)} is neither a Device nor one of {', '.join(DEVICES)}.")


def _set_knobs(schedule: Schedule, changes: dict[str, Any]) -> Schedule:
    """Run the emitter again, and keep a changed shared shape. Refuse if other changes by hand would be lost."""
    known = {"emitter", "device", *(name for emitter in EMITTERS for name in knobs_of(emitter))}
    if unknown := changes.keys() - known:
        allowed = ", ".join((*sorted(known), *STRUCTURE, *SITES))
        raise ArgumentError(f"A schedule has no {', '.join(sorted(unknown))} to replace. It has: {allowed}.")
    before = _emitted(schedule)
    number = next((n for n, original in enumerate(before) if _same_but_for_shared_shape(schedule, original)), None)
    if number is None:
        return _set_directly(schedule, changes)

    after = _emit_again(schedule, **changes)
    others = [[other.steps for n, other in enumerate(kernels) if n != number] for kernels in (before, after)]
    if len(after) != len(before) or others[0] != others[1]:
        raise ScheduleError(
            f"%{schedule.computation.name} has several kernels, and this change would alter the others too."
        )

    result, reshaped = after[number], shared_shape(schedule) != shared_shape(before[number])
    if result.emitter == schedule.emitter:
        return edit(result, shared_shape=shared_shape(schedule)) if reshaped else result
    dropped = [*schedule.knobs, *(["shared_shape"] if reshaped else [])]
    return _with_note(result, f"These settings of the {schedule.emitter} emitter were dropped", dropped)


def _with_note(schedule: Schedule, words: str, names: Collection[str]) -> Schedule:
    return replace(schedule, why=(*schedule.why, f"{words}: {', '.join(names)}.")) if names else schedule


def _emit_again(
    schedule: Schedule, device: Device | None = None, emitter: str | None = None, **knobs: Any
) -> tuple[Schedule, ...]:
    """Keep earlier knobs unless the emitter changes; None resets one. If XLA chose the emitter, it chooses again."""
    if not isinstance(emitter, str | None):
        raise ArgumentError(f"emitter={shown(emitter)} must be a name: {', '.join(EMITTERS)}.")
    if emitter in (None, schedule.emitter):
        knobs = {**schedule.knobs, **knobs}
    if emitter is None and (knobs or not _is_xlas_choice(schedule)):
        emitter = schedule.emitter
    settings = {name: n.item() if isinstance(n, np.generic) else n for name, n in knobs.items() if n is not None}
    return emit(schedule.computation, device or schedule.device, "xla", emitter, **settings)


def _emitted(schedule: Schedule) -> tuple[Schedule, ...]:
    """Return the kernels that the schedule's emitter writes with its knobs, before any change by hand."""
    if schedule.emitter not in EMITTERS:
        return ()
    try:
        return emit(schedule.computation, schedule.device, "xla", schedule.emitter, **schedule.knobs)
    except ScheduleError:
        return ()


def _is_xlas_choice(schedule: Schedule) -> bool:
    return choose_xla(analyse(schedule.computation), schedule.device)[-1].emitter == schedule.emitter


def _same_but_for_shared_shape(schedule: Schedule, original: Schedule) -> bool:
    if (dims := shared_shape(schedule)) and shared_shape(original):
        original = _resize_shared(original, dims)
    return (schedule.launch, schedule.steps) == (original.launch, original.steps)


def _set_directly(schedule: Schedule, changes: dict[str, Any]) -> Schedule:
    """Set the device, block size or vector size of a hand-written or edited schedule, and keep its formulas."""
    if lost := changes.keys() - ({"device", "threads", "vector_size"} if schedule.emitter == "custom" else {"device"}):
        raise ScheduleError(
            f"Setting {', '.join(sorted(lost))} runs an emitter, which would lose what was changed by hand. Start from"
            " the kernel as it was emitted, and set this first or in the same call as the other changes."
        )
    vector_size = positive("vector_size", changes.get("vector_size", schedule.vector_size))
    schedule = replace(schedule, device=changes.get("device", schedule.device), vector_size=vector_size)
    threads = positive("threads", changes.get("threads", schedule.launch.threads))
    return _relaunch(schedule, Launch(threads, schedule.launch.grid))


def _launch_of_steps(schedule: Schedule) -> Launch:
    """Return the launch that the steps were written for. Another launch's variables appear here as loops."""
    foreign = {variable.name: variable for placed in schedule.actions for variable in placed.loops}
    threads, _, _, x, y, z = (foreign.get(v.name, v).extent for v in schedule.launch.variables)
    return Launch(threads, (x, y, z))


def _relaunch(schedule: Schedule, launch: Launch) -> Schedule:
    """Return the schedule with a new launch. Thread and block variables are matched by name, and get its ranges."""
    named = {variable.name: variable for variable in launch.variables}
    used = {*schedule.launch.variables, *(v for placed in schedule.actions for v in placed.loops)}
    used.update(v for placed in schedule.actions for guard in placed.guards for v in variables(guard.expr))
    new = {variable: named[variable.name] for variable in used if variable.name in named}
    return replace(schedule, launch=launch, steps=tuple(with_variables(step, new) for step in schedule.steps))


def _resize_shared(schedule: Schedule, dims: object) -> Schedule:
    """Resize the first shared buffer, and every other shared buffer that has the same shape."""
    if (old := shared_shape(schedule)) is None:
        raise ScheduleError(
            f"This {schedule.emitter} kernel has no shared memory, so it has no shared_shape to replace."
        )
    if not isinstance(dims, tuple | list):
        raise ArgumentError(f"shared_shape={shown(dims)} must be a tuple of sizes, such as {old}.")
    sizes = [positive("each size in shared_shape", n) for n in dims]

    def resize(named: Element) -> Element:
        buffer = named.array
        if not (isinstance(buffer, Buffer) and buffer.space == "shared" and buffer.shape.dims == old):
            return named
        return replace(named, array=replace(buffer, shape=Shape.array(buffer.shape.dtype, sizes)))

    return replace(schedule, steps=tuple(with_elements(step, resize) for step in schedule.steps))


def _drop_and_insert(schedule: Schedule, drop: object, insert: object) -> Schedule:
    """Step numbers are those from before the change. A new step goes before any loops that begin at its number."""
    total = len(schedule.actions)
    dropped = {
        n for one in (drop if isinstance(drop, tuple | list | set | range) else [drop]) for n in _select(schedule, one)
    }
    if isinstance(insert, tuple) and len(insert) == 2 and isinstance(insert[0], int):
        insert = {insert[0]: insert[1]}
    if not isinstance(insert, Mapping) or not all(n in range(total + 1) for n in insert):
        raise ArgumentError(f"insert= takes {{number: step}}, where the number of the next step is 0 to {total}.")
    pending = {number: as_steps(steps) for number, steps in insert.items()}

    def change(numbers: range, step: Step, offset: int = 0) -> Iterable[Step] | None:
        first = numbers.start + offset
        if first in pending:
            return (*pending.pop(first), *splice([step], lambda inner, s: change(inner, s, first)))
        return () if not isinstance(step, Loop) and first in dropped else None

    return _relaunch(
        replace(schedule, steps=(*splice(schedule.steps, change), *pending.get(total, ()))), schedule.launch
    )


def _select(schedule: Schedule, which: object) -> list[int]:
    """Return the numbers of the steps that match a number, a step, or a kind such as "barrier" or `Barrier`."""
    kind = which.__name__ if isinstance(which, type) else which
    steps = leaves(which) if isinstance(which, Loop) else [which]
    found = [
        placed.number
        for placed in schedule.actions
        if (isinstance(which, numbers.Integral) and placed.number == which)
        or (isinstance(kind, str) and type(placed.step).__name__.lower() == kind.lower())
        or any(placed.step is step for step in steps)
    ] or [placed.number for placed in schedule.actions if isinstance(which, Step) and placed.step in steps]
    if not found:
        listed = ", ".join(f"{placed.number} {type(placed.step).__name__}" for placed in schedule.actions)
        raise ArgumentError(f"drop={shown(which)} picks no step. The steps are: {listed}.")
    return found
