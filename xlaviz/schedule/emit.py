"""The table of emitters, and the rules by which one is chosen."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from xlaviz.analysis.fusion import Fusion, analyse
from xlaviz.analysis.in_place import behind_bitcasts
from xlaviz.analysis.reductions import reduction_shape
from xlaviz.analysis.transposes import transpose_shape
from xlaviz.errors import ArgumentError, ScheduleError, UnsupportedError
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.schedule.cpu.choose import CPU_EMITTERS, cpu_offers, tuned_cpu_offers
from xlaviz.schedule.device import Device
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.tuned.choose import TUNED_EMITTERS, offers
from xlaviz.schedule.validate import bytes_in
from xlaviz.schedule.xla.column import emit_column
from xlaviz.schedule.xla.common import Refusal, require
from xlaviz.schedule.xla.concatenate import emit_concatenate
from xlaviz.schedule.xla.dus import emit_dus
from xlaviz.schedule.xla.loop import emit_loop
from xlaviz.schedule.xla.multirow import emit_multirow
from xlaviz.schedule.xla.row import emit_row
from xlaviz.schedule.xla.scatter import emit_scatter
from xlaviz.schedule.xla.slices import emit_slices
from xlaviz.schedule.xla.small_column import emit_small_column
from xlaviz.schedule.xla.transpose import emit_transpose

Emitter = Callable[..., Schedule | tuple[Schedule, ...]]
"""A pure function of a fusion, a device and keyword-only knobs. It raises `Refusal` for what it cannot write."""

EMITTERS: dict[str, Emitter] = {
    "loop": emit_loop,
    "row": emit_row,
    "multirow": emit_multirow,
    "column": emit_column,
    "small_column": emit_small_column,
    "transpose": emit_transpose,
    "concatenate": emit_concatenate,
    "dus": emit_dus,
    "slices": emit_slices,
    "scatter": emit_scatter,
    **TUNED_EMITTERS,
    **CPU_EMITTERS,
}


def emit(
    computation: Computation, device: Device, policy: str = "xla", emitter: str | None = None, **knobs: object
) -> tuple[Schedule, ...]:
    """Return the kernels of one fusion in launch order, from the emitter that is named or that the policy chooses."""
    if policy not in ("xla", "tuned"):
        raise ArgumentError(f'policy={policy!r} is neither "xla" nor "tuned".')
    if emitter is not None and (not isinstance(emitter, str) or emitter not in EMITTERS):
        raise ArgumentError(f"There is no emitter {emitter!r}. There are: {', '.join(EMITTERS)}.")
    fusion = analyse(computation)
    if not any(root.shape.size for root in fusion.roots):
        return ()
    if emitter is None:
        chosen = next(candidates(fusion, device)) if policy == "tuned" else choose_xla(fusion, device)
        if not knobs or not chosen:
            return chosen
        emitter = chosen[-1].emitter
    try:
        return explained(run(emitter, fusion, device, **knobs), f"The {emitter} emitter was asked for.")
    except Refusal as refusal:
        settings = f" with {', '.join(f'{name}={value}' for name, value in knobs.items())}" if knobs else ""
        raise ScheduleError(f"The {emitter} emitter cannot write %{computation.name}{settings}: {refusal}.") from None


def knobs_of(emitter: str) -> dict[str, type]:
    """Return the names of an emitter's knobs, with the type of each.

    >>> knobs_of("loop")
    {'threads': <class 'int'>, 'vector_size': <class 'int'>}
    """
    parameters = inspect.signature(EMITTERS[emitter]).parameters.values()
    return {p.name: bool if "bool" in str(p.annotation) else int for p in parameters if p.kind is p.KEYWORD_ONLY}


def run(emitter: str, fusion: Fusion, device: Device, **knobs: object) -> tuple[Schedule, ...]:
    """Call one emitter of the table. It refuses, too, if the schedule needs more than the device has."""
    for name, value in knobs.items():
        _check_knob(emitter, name, value, device)
    written = EMITTERS[emitter](fusion, device, **knobs)
    schedules = (written,) if isinstance(written, Schedule) else written
    for schedule in schedules:
        threads, shared = schedule.launch.threads, bytes_in(schedule, "shared")
        require(threads <= device.threads_per_block, f"{threads} threads are over {device.threads_per_block} a block")
        require(shared <= device.shared_opt_in, f"{shared} bytes of shared memory are over {device.shared_opt_in}")
    return tuple(replace(schedule, knobs=knobs) for schedule in schedules) if knobs else schedules


def explained(schedules: tuple[Schedule, ...], *why: str) -> tuple[Schedule, ...]:
    return tuple(replace(schedule, why=why + schedule.why) for schedule in schedules)


def _check_knob(emitter: str, name: str, value: object, device: Device) -> None:
    knobs = knobs_of(emitter)
    if name not in knobs:
        raise ArgumentError(f"The {emitter} emitter has no knob {name}. Its knobs are: {', '.join(knobs)}.")
    if name == "tile" and emitter in CPU_EMITTERS and isinstance(value, tuple) and len(value) == 2:
        for size in value:
            _check_knob(emitter, name, size, device)
    elif type(value) is not knobs[name] or (type(value) is int and value < 1):
        raise ArgumentError(f"{name}={value!r} must be {'True or False' if knobs[name] is bool else 'an int above 0'}.")
    limit = {"threads": device.threads_per_block, "vector_size": device.max_vector}.get(name)
    if limit and isinstance(value, int):
        require(value <= limit, f"{name} may be at most {limit}")


class Rule(NamedTuple):
    """What XLA's choice observes, and the emitters that it then tries in order: none, for a near miss."""

    observation: str
    emitters: tuple[str, ...] = ()


def choose_xla(fusion: Fusion, device: Device) -> tuple[Schedule, ...]:
    """Take the first emitter that a rule offers and that accepts, and record what was passed over on the way."""
    why = []
    for observation, emitters in (
        rule for rules in (CPU_RULES if device.vendor == "cpu" else RULES) for rule in rules(fusion)
    ):
        why.append(observation)
        for emitter in emitters:
            try:
                return explained(run(emitter, fusion, device), *why)
            except Refusal as refusal:
                why.append(f"Not the {emitter} emitter: {refusal}.")
    raise UnsupportedError(f"{fusion.computation.root.place}: no emitter can write this fusion. {' '.join(why)}")


def _reduction_rules(fusion: Fusion) -> Iterator[Rule]:
    if fusion.reductions and (shape := reduction_shape(hero := fusion.reductions[0].hero)):
        emitters = ("multirow", "row") if shape.is_row else ("small_column", "column")
        yield Rule(f"The hero %{hero.name} is a {shape}, and threads can share each {shape.kind}.", emitters)
    elif reduce := _find(fusion, "reduce"):
        yield Rule(f"Not a reduction emitter: %{reduce.name} {_why_serial(fusion, reduce)}.")


def _why_serial(fusion: Fusion, reduce: Instruction) -> str:
    if not reduce.operands[0].shape.size:
        return "has an empty input"
    if not (shape := reduction_shape(reduce)):
        return "has neither its kept nor its reduced dimensions adjacent in memory"
    if not shape.tileable:
        exception = " and does not divide 32" if shape.is_row else ""
        return f"is a {shape}, and R = {shape.length} is under {shape.shortest_tiled}{exception}"
    if all(root.hero is not reduce for root in fusion.roots):
        return "is no hero, for between it and the root is an op that has several operands or moves data"
    return f"is a {shape}, too long for one block to finish before its epilogue"


def _transpose_rules(fusion: Fusion) -> Iterator[Rule]:
    if fusion.transposes:
        hero = fusion.transposes[0].hero
        yield Rule(
            f"The hero %{hero.name} is a transpose {transpose_shape(hero)}, large enough to tile.", ("transpose",)
        )
    elif moving := next(filter(transpose_shape, fusion.computation.instructions), None):
        yield Rule(f"Not the transpose emitter: %{moving.name} {_why_untiled(moving)}.")


def _why_untiled(transpose: Instruction) -> str:
    shape = transpose_shape(transpose)
    assert shape
    sizes = f"{shape.dims[shape.x]} and {shape.dims[shape.y]}"
    if not shape.tileable and shape.minor_moves:
        return f"swaps sizes {sizes}, where a tile needs both at least 16, or at least 8 with a product of 8192"
    if not shape.tileable:
        run = shape.bits * shape.dims[-1]
        return f"keeps runs of {run} bits whole, where a tile needs at most 64, and 128 bits along both {sizes}"
    if not (transpose.shape.is_row_major and transpose.operands[0].shape.is_row_major):
        return "is not between row-major layouts"
    return "is no hero, for it is not the only tileable transpose of a root, or not only light ops follow it"


def _single_root_rules(fusion: Fusion) -> Iterator[Rule]:
    root = fusion.roots[0]
    if behind_bitcasts(root.value).opcode == "scatter":
        yield Rule("The root is a scatter.", ("scatter",))
    elif root.hero.opcode == "concatenate" and len(root.hero.operands) <= 4:
        yield Rule(f"The hero %{root.hero.name} joins {len(root.hero.operands)} operands, at most 4.", ("concatenate",))
    elif root.hero.opcode == "concatenate":
        yield Rule(f"Not the concatenate emitter: %{root.hero.name} joins {len(root.hero.operands)} operands, over 4.")


def _update_rules(fusion: Fusion) -> Iterator[Rule]:
    if behind_bitcasts(fusion.roots[0].value).opcode == "dynamic-update-slice":
        yield Rule("The root is a dynamic-update-slice, which runs in place where that is safe.", ("dus",))
    elif update := _find(fusion, "dynamic-update-slice"):
        yield Rule(f"Not the dus emitter: %{update.name} is not at the root, so the whole output is written.")


def _slices_rules(fusion: Fusion) -> Iterator[Rule]:
    if len(fusion.roots) > 1 and all(root.value.opcode == "slice" for root in fusion.roots):
        history = "XLA had an emitter for that until 2025, and now uses the loop emitter"
        yield Rule(f"All {len(fusion.roots)} roots are slices. {history}.", ("slices",))


def _loop_rules(fusion: Fusion) -> Iterator[Rule]:
    yield Rule("No special emitter applies, so the loop emitter lays threads along the output's memory.", ("loop",))


def _cpu_rules(fusion: Fusion) -> Iterator[Rule]:
    return (Rule(offer.observation, (offer.emitter,)) for offer in cpu_offers(fusion))


def _find(fusion: Fusion, opcode: str) -> Instruction | None:
    """Return a hero with this opcode, or else any instruction with it."""
    candidates = (*(root.hero for root in fusion.roots), *reversed(fusion.computation.instructions))
    return next((instruction for instruction in candidates if instruction.opcode == opcode), None)


RULES = (_reduction_rules, _transpose_rules, _single_root_rules, _update_rules, _slices_rules, _loop_rules)
CPU_RULES = (_cpu_rules,)


def candidates(fusion: Fusion, device: Device) -> Iterator[tuple[Schedule, ...]]:
    """Yield ways to run a fusion: the tuned policy's choice, the alternatives to it, and last XLA's."""
    passed_over: list[str] = []
    for emitter, observation, knobs in (tuned_cpu_offers if device.vendor == "cpu" else offers)(fusion, device):
        try:
            yield explained(run(emitter, fusion, device, **knobs), *passed_over, observation)
        except Refusal as refusal:
            passed_over.append(f"Not the {emitter} emitter: {refusal}.")
    yield explained(choose_xla(fusion, device), *passed_over)
