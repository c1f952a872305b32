"""Choosing and running an emitter: the one that the user names, or the first of a policy's that accepts the fusion."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from xlaviz.analysis.fusion import Fusion, analyse
from xlaviz.analysis.policy import require_policy
from xlaviz.errors import ArgumentError, ScheduleError, UnsupportedError, shown
from xlaviz.hlo.module import Computation
from xlaviz.ir.body import bytes_in
from xlaviz.schedule.cpu.choose import CPU_EMITTERS, cpu_candidates, cpu_rules
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Emitter, Refusal, require
from xlaviz.schedule.expand import reworded
from xlaviz.schedule.reduction import pass_plan_of
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.tuned.choose import TUNED_EMITTERS, tuned_candidates
from xlaviz.schedule.xla.choose import XLA_EMITTERS, xla_rules

_EMITTERS = {"gpu": XLA_EMITTERS | TUNED_EMITTERS, "cpu": CPU_EMITTERS}
_RULES = {"gpu": xla_rules, "cpu": cpu_rules}
_CANDIDATES = {"gpu": tuned_candidates, "cpu": cpu_candidates}

EMITTERS: dict[str, Emitter] = _EMITTERS["gpu"] | _EMITTERS["cpu"]


def emit(
    computation: Computation, device: Device, policy: str = "xla", emitter: str | None = None, **knobs: object
) -> tuple[Schedule, ...]:
    """Return the kernels of one fusion in launch order, from the emitter that is named or that the policy's rules
    put first. `program.choosing` also weighs the tuned policy's other candidates.
    """
    require_policy(policy)
    if emitter is not None and (not isinstance(emitter, str) or emitter not in EMITTERS):
        raise ArgumentError(f"There is no emitter {shown(emitter)}. There are: {', '.join(EMITTERS)}.")
    fusion = analyse(computation)
    if not any(root.shape.size for root in fusion.roots):
        return ()
    if emitter is None:
        chosen = next(candidates(fusion, device)) if policy == "tuned" else choose_xla(fusion, device)
        if not knobs or not chosen:
            return chosen
        emitter = chosen[-1].emitter
    try:
        return explained(run(emitter, fusion, device, **knobs), f"The {emitter} emitter was requested.")
    except Refusal as refusal:
        raise refused(emitter, computation, knobs, refusal) from None


def refused(emitter: str, computation: Computation, knobs: Mapping[str, object], refusal: Refusal) -> ScheduleError:
    settings = f" with {', '.join(f'{name}={value}' for name, value in knobs.items())}" if knobs else ""
    return ScheduleError(f"The {emitter} emitter cannot write %{computation.name}{settings}: {refusal}.")


def emitters_for(device: Device) -> tuple[str, ...]:
    """Return the names of the emitters that are designed for a device."""
    return tuple(_EMITTERS[device.traits.kind])


def knobs_of(emitter: str | Callable[..., object]) -> dict[str, type]:
    """Return the names of the knobs of an emitter, which is given by name or as its function, with the type of each.

    >>> knobs_of("loop")
    {'threads': <class 'int'>, 'vector_size': <class 'int'>}
    """
    parameters = inspect.signature(EMITTERS[emitter] if isinstance(emitter, str) else emitter).parameters.values()
    return {p.name: bool if "bool" in str(p.annotation) else int for p in parameters if p.kind is p.KEYWORD_ONLY}


def run(emitter: str, fusion: Fusion, device: Device, **knobs: object) -> tuple[Schedule, ...]:
    """Call an emitter by name. Raise `Refusal` if it does, or if its schedules exceed the limits of the device."""
    for name, value in knobs.items():
        check_knob(emitter, knobs_of(emitter), name, value, device)
    written = EMITTERS[emitter](fusion, device, **knobs)
    schedules = (written,) if isinstance(written, Schedule) else written
    for schedule in schedules:
        threads, shared = schedule.launch.threads, bytes_in(schedule, "shared")
        for needed, limit, unit in (
            (threads, device.threads_per_block, "threads"),
            (shared, device.shared_opt_in, "bytes of shared memory"),
        ):
            require(needed <= limit, f"a block would need {needed} {unit}, and the limit is {limit}")
    return tuple(replace(schedule, knobs=knobs) for schedule in schedules) if knobs else schedules


def explained(schedules: tuple[Schedule, ...], *why: str) -> tuple[Schedule, ...]:
    return tuple(reworded(schedule, why + schedule.why) for schedule in schedules)


def check_knob(emitter: str, knobs: Mapping[str, type], name: str, value: object, device: Device) -> None:
    if name not in knobs:
        raise ArgumentError(f"The {emitter} emitter has no knob {name}. Its knobs are: {', '.join(knobs)}.")
    if name == "tile" and emitter in CPU_EMITTERS and isinstance(value, tuple) and len(value) == 2:
        for size in value:
            check_knob(emitter, knobs, name, size, device)
    elif type(value) is not knobs[name] or (type(value) is int and not 0 < value < 2**63):
        raise ArgumentError(
            f"{name}={shown(value)} must be {'True or False' if knobs[name] is bool else 'an int above 0'}."
        )
    limit = {"threads": device.threads_per_block, "vector_size": device.max_vector}.get(name)
    if limit and isinstance(value, int):
        require(value <= limit, f"{name} may be at most {limit}")


def choose_xla(fusion: Fusion, device: Device) -> tuple[Schedule, ...]:
    """Return the schedules of the first emitter that a rule names and that accepts. `why` lists those that refused."""
    why = []
    for observation, emitters in _RULES[device.traits.kind](fusion):
        why.append(observation)
        for emitter in emitters:
            try:
                return explained(run(emitter, fusion, device), *why)
            except Refusal as refusal:
                why.append(f"Not the {emitter} emitter: {refusal}.")
    raise UnsupportedError(f"{fusion.computation.root.place}: no emitter can write this fusion. {' '.join(why)}")


def has_xla_schedule(fusion: Fusion) -> bool:
    """Whether XLA would make this fusion. It splits one of several passes, whose reduces its loop would repeat."""
    plan = pass_plan_of(fusion)
    return not plan or plan.passes == 1


def tuned_schedules(
    fusion: Fusion, device: Device, refusals: list[str], likely_only: bool = False
) -> Iterator[tuple[Schedule, ...]]:
    """Yield the tuned emitters' schedules, the most promising first. Note in `refusals` why others are left out."""
    for emitter, observation, knobs, is_likely in _CANDIDATES[device.traits.kind](fusion, device):
        if likely_only and not is_likely:
            if not knobs:
                refusals.append(f"Not the {emitter} emitter: by the cost model, it seldom wins on such a fusion.")
            continue
        try:
            yield explained(run(emitter, fusion, device, **knobs), *refusals, observation)
        except Refusal as refusal:
            refusals.append(f"Not the {emitter} emitter: {refusal}.")


def candidates(fusion: Fusion, device: Device) -> Iterator[tuple[Schedule, ...]]:
    """Yield ways to run a fusion: those of the tuned emitters, and finally XLA's choice."""
    refusals: list[str] = []
    yield from tuned_schedules(fusion, device, refusals)
    yield explained(choose_xla(fusion, device), *refusals)
