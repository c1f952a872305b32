"""Replacing one of a schedule's indexing maps with a map that the user gives."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xlaviz.errors import ArgumentError, Error, ScheduleError, shown
from xlaviz.hlo.memory import position
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.ops import kind
from xlaviz.hlo.reads import operand_reads
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import Constraint, Expr, Var, substitute, substitute_guards, variables
from xlaviz.indexing.index import Index, as_expr
from xlaviz.indexing.map import IndexingMap
from xlaviz.indexing.simplify import simplify
from xlaviz.ir.body import LAUNCH_NAMES, Buffer, Element, element
from xlaviz.schedule import maps
from xlaviz.schedule.emitting import bitcast
from xlaviz.schedule.maps import StepAccess
from xlaviz.schedule.rewrite import splice, with_variables
from xlaviz.schedule.steps import Accumulate, Loop, Move, Placed, Schedule, Step, elements, own_loops

SITES: dict[str, Callable[[Schedule], StepAccess | None]] = {
    "thread_to_input": lambda schedule: maps.input_site(schedule, 0, 0),
    "thread_to_output": lambda schedule: next(maps.stores(schedule, 0), None),
    "shared_write": maps.shared_write_site,
    "shared_read": maps.shared_read_site,
}

ALIASES = {f"d{n}": name for n, name in enumerate(LAUNCH_NAMES)} | dict.fromkeys(("t", "thread"), "th_x")
ALIASES |= dict.fromkeys(("b", "block"), "bl_x")


@dataclass(frozen=True, slots=True)
class UserMap:
    """A user's map, in a step's variables. If `guards` or `loops` is None, the step keeps its own."""

    index: tuple[Expr, ...]
    guards: tuple[Constraint, ...] | None = None
    loops: tuple[Var, ...] | None = None


def remap(schedule: Schedule, new: Mapping[str, object]) -> Schedule:
    """Replace maps by name. If several maps of one step have guards, the step gets all of them."""
    if "thread_to_input" in new and not SITES["thread_to_input"](schedule):
        schedule = _read_operand_first(schedule)
    guarded: set[int] = set()
    for name, given in new.items():
        site = SITES[name](schedule)
        if site is None:
            raise ScheduleError(f"This {schedule.emitter} kernel has no {name} to replace.")
        numbers, domain = _iteration_domain(schedule, site.placed.number)
        own = (
            domain.variables
            if isinstance(domain, Loop)
            else own_loops(site.step, _bound_variables(schedule, numbers.start))
        )
        try:
            user_map = _parse_user_map(given, site.placed, own)
        except Error as error:
            raise type(error)(f"{name}: {error}") from None
        if len(user_map.index) != (shape := _shape(site.element)).rank:
            indexed = f"{site.element.array.name} is {shape}"
            raise ArgumentError(f"{name} has {len(user_map.index)} results, but {indexed}, and takes {shape.rank}.")
        changed = _apply(domain, site, name, user_map, own, keep_guards=numbers.start in guarded)
        guarded |= set() if user_map.guards is None else {numbers.start}
        schedule = _replace_step(schedule, domain, numbers, changed)
    return schedule


def _replace_step(schedule: Schedule, old: Step, numbers: range, new: Step) -> Schedule:
    return replace(schedule, steps=splice(schedule.steps, lambda n, s: [new] if s is old and n == numbers else None))


def _shape(named: Element) -> Shape:
    return named.array.shape.leaves[named.part]


def _position(named: Element) -> Expr:
    return simplify(position(_shape(named), named.index).expr)


def _enclosing(schedule: Schedule, number: int) -> list[tuple[range, Step]]:
    """Return the loops around an action, outermost first, and then the action."""
    found: list[tuple[range, Step]] = []
    splice(schedule.steps, lambda numbers, step: found.append((numbers, step)) if number in numbers else ())
    return found


def _iteration_domain(schedule: Schedule, number: int) -> tuple[range, Step]:
    """Return the step that has an action's loops and guards: the loop that it shares with other steps, or itself."""
    *outer, action = _enclosing(schedule, number)
    if outer and isinstance(parent := outer[-1][1], Loop):
        bound = _bound_variables(schedule, number)
        if all(
            isinstance(s, Move | Accumulate) and not own_loops(s, bound) and not _static_guards(s) for s in parent.steps
        ):
            return outer[-1]
    return action


def _bound_variables(schedule: Schedule, number: int) -> tuple[Var, ...]:
    loops = (step for _, step in _enclosing(schedule, number) if isinstance(step, Loop))
    return schedule.launch.variables + tuple(v for step in loops for v in step.variables)


def _static_guards(step: Move | Accumulate) -> list[Constraint]:
    """Return a step's guards that need no run-time variable."""
    return [guard for guard in step.guards if variables(guard.expr).isdisjoint(step.runtime)]


def _parse_user_map(given: object, placed: Placed, own: Sequence[Var]) -> UserMap:
    whole = placed.map(())
    known = {v.name: v for v in (*whole.dims, *whole.ranges, *whole.runtime)}
    if isinstance(given, str) and "domain" not in given and "->" in given:
        stated = {name: _lookup(name, known) for name in re.findall(r"\w+", given.partition("->")[0])}
        domain = ", ".join(f"{name} in [{v.lo}, {v.hi}]" for name, v in stated.items())
        return UserMap(_from_map(IndexingMap.parse(f"{given}, domain: {domain}"), known, own).index)
    if isinstance(given, str | IndexingMap):
        return _from_map(IndexingMap.parse(given) if isinstance(given, str) else given, known, own)
    if callable(given):
        return _from_function(given, known)
    raise ArgumentError(f"a map must be text, an IndexingMap or a function, not {shown(given)}.")


def _lookup(name: str, known: Mapping[str, Var]) -> Var:
    if (found := known.get(name, known.get(ALIASES.get(name, "")))) is None:
        raise ArgumentError(f"this step has no variable {name}. It has {', '.join(known)}; t is th_x and b is bl_x.")
    return found


def _from_function(function: Callable[..., Any], known: Mapping[str, Var]) -> UserMap:
    """Call a function with the variables that its parameters name. It returns indices, and optionally guards."""
    try:
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        returned = function(**{name: Index(_lookup(name, known)) for name in names})
    except Error:
        raise
    except Exception as error:
        raise ArgumentError(f"the function raised {type(error).__name__}: {error}") from error
    parts = list(returned) if type(returned) in (tuple, list) else [returned]
    guards = tuple(part for part in parts if isinstance(part, Constraint))
    index = tuple(as_expr(part) for part in parts if not isinstance(part, Constraint))
    _refuse_sizes(IndexingMap((), results=index, constraints=guards))
    return UserMap(index, guards or None)


def _refuse_sizes(given: IndexingMap) -> None:
    if given.sizes:
        raise ArgumentError(f"a kernel's sizes must be numbers, but the map has the symbol {given.sizes[0].name}.")


def _from_map(given: IndexingMap, known: Mapping[str, Var], own: Sequence[Var]) -> UserMap:
    """Match variables by name. The map sets the step's own loops. Narrowing any other range adds a guard."""
    _refuse_sizes(given)
    new, loops, guards = {}, [], []
    for variable in (*given.dims, *given.ranges, *given.runtime):
        is_new = variable.name not in known and variable.name not in ALIASES
        if known.get(variable.name) in own or (
            is_new and (variable in given.ranges or re.fullmatch(r"s\d+", variable.name))
        ):
            loops.append(variable)
            continue
        new[variable] = ours = _lookup(variable.name, known)
        if not ours.lo <= variable.lo <= variable.hi + 1 <= ours.hi + 1:
            ranges = f"[{variable.lo}, {variable.hi}] in the map, but [{ours.lo}, {ours.hi}] in the kernel"
            raise ArgumentError(f"{variable.name} is in {ranges}. Pass threads= or blocks= to change the launch.")
        if ours.extent != variable.extent:
            guards.append(Constraint(ours, variable.lo, variable.hi))
    guards += substitute_guards(given.constraints, new)
    return UserMap(tuple(substitute(e, new) for e in given.results), tuple(guards), tuple(loops))


def _apply(
    domain: Step, site: StepAccess, name: str, user_map: UserMap, own: Sequence[Var], *, keep_guards: bool
) -> Step:
    members = domain.steps if isinstance(domain, Loop) else (domain,)
    steps = [_with_index(step, site, name, user_map.index) for step in members if isinstance(step, Move | Accumulate)]
    guards = domain.guards if isinstance(domain, Loop) else ()
    if user_map.guards is not None:
        edited = members.index(site.step)
        runtime_guards = tuple(g for g in user_map.guards if not variables(g.expr).isdisjoint(site.step.runtime))
        if not keep_guards:
            guards, steps[edited] = (), replace(steps[edited], guards=())
        guards += tuple(g for g in user_map.guards if g not in runtime_guards and g not in guards)
        steps[edited] = replace(steps[edited], guards=steps[edited].guards + runtime_guards)
    changed = Loop(tuple(own), tuple(steps), guards)
    if user_map.loops is None:
        return changed if isinstance(domain, Loop) or guards else steps[0]
    stated = {variable.name: variable for variable in user_map.loops}
    formulas = [e for step in steps for named in elements(step) for e in named.index] + [g.expr for g in guards]
    used = set().union(*map(variables, formulas))
    loops = {variable.name: variable for variable in own if variable in used or variable.name in stated}
    order = [*loops] if loops.keys() >= stated.keys() else sorted(loops | stated, key=lambda n: (len(n), n))
    changed = replace(changed, variables=tuple((loops | stated)[n] for n in order))
    return with_variables(changed, {variable: stated[variable.name] for variable in own if variable.name in stated})


def _with_index(step: Move | Accumulate, site: StepAccess, name: str, index: tuple[Expr, ...]) -> Move | Accumulate:
    """Give the new index to the edited element, and to the elements of `step` that were at the same position.

    A thread that is given another output therefore computes that output, and side outputs follow the input.
    """
    shape, old = _shape(site.element), site.element

    def moved(named: Element) -> Element:
        if _shape(named).size != shape.size or _position(named) != _position(old):
            return named
        return element(named.array, bitcast(index, shape, _shape(named)), named.part)

    def in_shared(named: Element) -> Element:
        is_shared = isinstance(named.array, Buffer) and named.array.space == "shared"
        is_sibling = is_shared and (_shape(named).dims, named.index) == (shape.dims, old.index)
        return replace(named, index=index) if is_sibling else named

    is_store = maps.output_of(step) is not None
    computes_it = isinstance(step.source.array, Instruction) and step.source.index == step.dest.index
    if name == "shared_write":
        return replace(step, dest=in_shared(step.dest))
    if name == "shared_read":
        bindings = {value: in_shared(cell) for value, cell in step.bindings.items()}
        return replace(step, source=in_shared(step.source), bindings=bindings)
    if step is site.step and name == "thread_to_input":
        return replace(step, source=moved(step.source))
    if is_store and (name == "thread_to_output" or not step.bindings):
        return replace(step, dest=moved(step.dest), source=moved(step.source) if computes_it else step.source)
    return replace(step, source=moved(step.source)) if name == "thread_to_input" and not is_store else step


def _read_operand_first(schedule: Schedule) -> Schedule:
    """Split the step that computes the root into a load of the hero's first operand and a store, so each has a map."""
    hero, operands = maps.hero_operands(schedule, 0)
    found = next(maps.derived_inputs(schedule, 0, 0), None)
    is_one_to_one = operands and kind(hero) in ("elementwise", "movement") and not operand_reads(hero)[0].sources
    if (
        not found
        or not is_one_to_one
        or schedule.computation.users[operands[0]] != (hero,)
        or len(schedule.actions) > 1
    ):
        reason = "it is derived from the output that each thread computes. Replace thread_to_output instead"
        raise ScheduleError(
            f"The thread_to_input of this {schedule.emitter} kernel cannot be replaced, because {reason}."
        )
    site, value = found[0], operands[0]
    lanes = site.placed.loops[-1:]
    cell = element(Buffer("operand", "local", Shape.array(value.dtype, [v.hi + 1 for v in lanes])), lanes)
    read = dict(zip(operand_reads(hero)[0].map.dims, site.step.source.index, strict=True))
    load = Move(cell, element(value, [substitute(e, read) for e in operand_reads(hero)[0].map.results]))
    store = replace(site.step, guards=(), bindings={**site.step.bindings, value: cell})
    return replace(schedule, steps=(Loop(site.placed.loops, (load, store), site.placed.guards),))
