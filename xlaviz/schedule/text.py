"""Steps and schedules as Python-like text. Formulas are simplified, and trivial loops and guards are left out."""

from collections.abc import Iterable, Iterator
from itertools import count

from xlaviz.indexing.expr import Constraint, Expr, FloorDiv, Mod, Var, Xor
from xlaviz.indexing.simplify import simplify
from xlaviz.indexing.text import XLA, format_expr, format_guard
from xlaviz.ir.body import LAUNCH_NAMES, Buffer, Element
from xlaviz.ir.guards import legible
from xlaviz.schedule.steps import Accumulate, Action, Barrier, Loop, Probe, Schedule, Shuffle, Step, own_loops

Line = tuple[int | None, int, str]
"""An action's number, or None for a line that opens a block; the depth; the text."""

PYTHON = XLA._replace(
    operations={**XLA.operations, FloorDiv: "{A} // {B}", Mod: "{A} % {B}", Xor: "({A} ^ {B})"}, infix=(FloorDiv, Mod)
)
"""Formulas are printed so that they can be pasted into a lambda."""


def listing(value: Schedule | Step) -> str:
    return format_schedule(value) if isinstance(value, Schedule) else format_step(value)


def format_schedule(schedule: Schedule) -> str:
    launch = schedule.launch
    blocks = _python(launch.blocks)
    header = [f"{schedule.emitter}: blocks {blocks}, threads {launch.threads}, vector size {schedule.vector_size}"]
    for buffer in schedule.buffers:
        holds = f", partial results of %{buffer.reduce.name}" if buffer.reduce else ""
        header.append(f"    {buffer.name}: {buffer.space} {buffer.shape.dtype}{list(buffer.shape.dims)}{holds}")
    lines = _lines(schedule.steps, launch.variables, count(), 0)
    for n, depth, text in lines:
        header.append(f"{'' if n is None else n:>2}  {'    ' * depth}{text}")
        header += [f"    {'    ' * depth}{format_probe(probe)}" for probe in schedule.probes if probe.step == n]
    return "\n".join(header)


def format_probe(probe: Probe) -> str:
    arguments = (repr(probe.format), *(item if item == "value" else _python(item) for item in probe.items))
    condition = format_guards(probe.guards)
    return f"{f'if {condition}: ' if condition else ''}printf({', '.join(arguments)})"


def format_step(step: Step) -> str:
    return "\n".join("    " * depth + text for _, depth, text in _lines([step], (), count(), 0))


def format_element(named: Element) -> str:
    name = named.array.name if isinstance(named.array, Buffer) else f"%{named.array.name}"
    part = f".{named.part}" if named.array.shape.is_tuple else ""
    index = ", ".join(_python(e) for e in named.index)
    return f"{name}{part}[{index}]" if named.index else name + part


def format_guards(guards: Iterable[Constraint]) -> str:
    """Return the condition, or nothing if it always holds."""
    return " and ".join(format_guard(guard, _python) for guard in legible(guards))


def _python(formula: Expr) -> str:
    return format_expr(simplify(formula), PYTHON)


def _lines(steps: Iterable[Step], bound: tuple[Var, ...], numbers: Iterator[int], depth: int) -> Iterator[Line]:
    for step in steps:
        loops = step.variables if isinstance(step, Loop) else own_loops(step, bound)
        openers = [_format_loop(v) for v in loops if v.extent != 1 and v.name not in LAUNCH_NAMES]
        for variable, start in getattr(step, "runtime", {}).items():
            openers.append(f"with {variable.name} = clamp({format_element(start)}, {variable.lo}, {variable.hi}):")
        if condition := format_guards(step.guards):
            openers.append(f"if {condition}:")
        yield from ((None, depth + n, text) for n, text in enumerate(openers))
        if isinstance(step, Loop):
            yield from _lines(step.steps, bound + loops, numbers, depth + len(openers))
        else:
            yield next(numbers), depth + len(openers), _format_action(step)


def _format_loop(variable: Var) -> str:
    return f"for {variable.name} in range({f'{variable.lo}, ' if variable.lo else ''}{variable.hi + 1}):"


def _format_action(step: Action) -> str:
    if isinstance(step, Barrier):
        return "barrier()"
    if isinstance(step, Shuffle):
        cell = format_element(step.cell)
        fetched = f"shuffle({cell}, lane={_python(step.lane)})"
        return f"{cell} = combine({cell}, {fetched})" if step.combine else f"{cell} = {fetched}"
    dest, source = format_element(step.dest), format_element(step.source)
    if isinstance(step, Accumulate):
        source = f"{'atomic_' if step.atomic else ''}combine({dest}, {source})"
    bound = ", ".join(f"%{value.name} is {format_element(cell)}" for value, cell in step.bindings.items())
    return f"{dest} = {source}" + (f"  where {bound}" if bound else "")
