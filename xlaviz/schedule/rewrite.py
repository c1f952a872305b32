"""Functions that rewrite steps: their elements, their variables, or the step that has a given number."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from xlaviz.indexing.expr import Var, substitute, substitute_guards
from xlaviz.ir.body import Element
from xlaviz.schedule.steps import Accumulate, Action, Loop, Move, Shuffle, Step


def with_elements(step: Step, change: Callable[[Element], Element]) -> Step:
    """Apply a change to every element that a step accesses."""
    match step:
        case Loop():
            return replace(step, steps=tuple(with_elements(inner, change) for inner in step.steps))
        case Move() | Accumulate():
            bindings = {value: change(cell) for value, cell in step.bindings.items()}
            runtime = {variable: change(start) for variable, start in step.runtime.items()}
            return replace(step, dest=change(step.dest), source=change(step.source), bindings=bindings, runtime=runtime)
        case Shuffle():
            return replace(step, cell=change(step.cell))
    return step


def with_variables(step: Step, new: Mapping[Var, Var]) -> Step:
    """Substitute variables throughout a step, usually to give them new ranges."""
    step = replace(step, guards=substitute_guards(step.guards, new))
    if isinstance(step, Loop):
        steps = tuple(with_variables(inner, new) for inner in step.steps)
        return Loop(tuple(new.get(v, v) for v in step.variables), steps, step.guards)
    if isinstance(step, Shuffle):
        step = replace(step, lane=substitute(step.lane, new))
    elif isinstance(step, Move | Accumulate):
        step = replace(step, runtime={new.get(v, v): start for v, start in step.runtime.items()})
    return with_elements(step, lambda named: replace(named, index=tuple(substitute(e, new) for e in named.index)))


def leaves(step: Step) -> list[Action]:
    return [action for inner in step.steps for action in leaves(inner)] if isinstance(step, Loop) else [step]


def splice(steps: Iterable[Step], change: Callable[[range, Step], Iterable[Step] | None]) -> tuple[Step, ...]:
    """Replace each step by `change(numbers, step)`, outermost first, where `numbers` are those of its actions.

    If `change` returns None, the step is kept and its inner steps are visited. Loops that become empty are removed.
    """

    def walk(steps: Iterable[Step], first: int) -> tuple[Step, ...]:
        result: list[Step] = []
        for step in steps:
            numbers = range(first, first := first + len(leaves(step)))
            if (new := change(numbers, step)) is not None:
                result += new
            elif not isinstance(step, Loop):
                result.append(step)
            elif inner := walk(step.steps, numbers.start):
                result.append(replace(step, steps=inner))
        return tuple(result)

    return walk(steps, 0)
