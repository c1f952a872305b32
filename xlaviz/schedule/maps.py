"""The indexing maps from a schedule's threads to its input, its output and shared memory, derived from its steps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from xlaviz.analysis.fusion import Root, analyse
from xlaviz.analysis.in_place import skip_bitcasts
from xlaviz.errors import ArgumentError, shown
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.reads import operand_reads
from xlaviz.indexing.index import as_expr
from xlaviz.indexing.map import IndexingMap
from xlaviz.indexing.simplify import simplify
from xlaviz.ir.body import Buffer, Element
from xlaviz.ir.guards import legible
from xlaviz.schedule.emitting import bitcast
from xlaviz.schedule.steps import Accumulate, Move, Placed, Schedule, inputs


class StepAccess(NamedTuple):
    """An element that a step reads or writes."""

    placed: Placed
    step: Move | Accumulate
    element: Element

    @property
    def map(self) -> IndexingMap:
        return simplified(self.placed.map(self.element.index))


def simplified(whole: IndexingMap) -> IndexingMap:
    """Simplify the formulas, but keep each variable's range, so that idle threads stay part of the launch."""
    return replace(whole, results=tuple(map(simplify, whole.results)), constraints=legible(whole.constraints))


def thread_to_output(schedule: Schedule, root: int = 0) -> IndexingMap | None:
    """Return which element of an output each thread stores. If several steps store to it, this is the first."""
    site = next(stores(schedule, root), None)
    return site and site.map


def thread_to_input(schedule: Schedule, root: int = 0, operand: int = 0) -> IndexingMap | None:
    """Return which elements of an operand of a root's hero each thread reads, or None if it reads none.

    In a loop fusion and for a side output, the hero is the root itself. Staged parameters count as its operands.
    """
    if site := input_site(schedule, root, operand):
        return site.map
    return next((found for _, found in derived_inputs(schedule, root, operand)), None)


def shared_write(schedule: Schedule) -> IndexingMap | None:
    """Return which cell of the first shared buffer each thread writes."""
    site = shared_write_site(schedule)
    return site and site.map


def shared_read(schedule: Schedule) -> IndexingMap | None:
    """Return which cell of the first shared buffer each thread reads."""
    site = shared_read_site(schedule)
    return site and site.map


def shared_shape(schedule: Schedule) -> tuple[int, ...] | None:
    buffer = first_shared(schedule)
    return buffer.shape.dims if buffer else None


def first_shared(schedule: Schedule) -> Buffer | None:
    return next((buffer for buffer in schedule.buffers if buffer.space == "shared"), None)


def shared_write_site(schedule: Schedule) -> StepAccess | None:
    return next((site for site in _written(schedule) if site.element.array == first_shared(schedule)), None)


def shared_read_site(schedule: Schedule) -> StepAccess | None:
    return next((site for site in _read(schedule) if site.element.array == first_shared(schedule)), None)


def stores(schedule: Schedule, root: int) -> Iterator[StepAccess]:
    number = _root(schedule, root).number
    return (site for site in _written(schedule) if output_of(site.step) == number)


def output_of(step: Move | Accumulate) -> int | None:
    """Return the number of the output that a step writes, if it writes one."""
    buffer = step.dest.array
    return buffer.number if isinstance(buffer, Buffer) and buffer.space == "output" else None


def input_site(schedule: Schedule, root: int, operand: int) -> StepAccess | None:
    """Return the first step that reads the hero's operand explicitly, if there is one."""
    hero, operands = hero_operands(schedule, root)
    if not isinstance(operand, int) or not 0 <= operand < max(1, len(operands)):
        raise ArgumentError(f"There is no operand {shown(operand)}: the hero %{hero.name} has {len(operands)}.")
    if not operands:
        return None
    # A step mentions only a variadic reduce's first input, and reads the others at the same index.
    value = operands[0 if hero.opcode == "reduce" and operand < len(operands) // 2 else operand]
    arrays = (value, inputs(schedule.computation)[value["number"]]) if value.opcode == "parameter" else (value,)
    sites = (site for site in _read(schedule) if site.element.array in arrays)
    return next((site for site in sites if output_of(site.step) in (None, root)), None)


def derived_inputs(schedule: Schedule, root: int, operand: int) -> Iterator[tuple[StepAccess, IndexingMap]]:
    """Yield each store that computes the hero, and its map composed with the hero's map to the operand."""
    found, (hero, _) = _root(schedule, root), hero_operands(schedule, root)
    for site in stores(schedule, root):
        if site.step.source.array is not found.value or hero in site.step.bindings:
            continue
        shape = found.hero_shape if hero is found.hero else found.shape
        to_hero = site.placed.map(map(as_expr, bitcast(site.step.source.index, found.shape, shape)))
        composed = simplified(to_hero.then(operand_reads(hero)[operand].map) if hero.operands else to_hero)
        if not composed.is_empty:
            yield site, composed


def hero_operands(schedule: Schedule, root: int) -> tuple[Instruction, tuple[Instruction, ...]]:
    """Return the instruction that a root's steps are built around, and the values that count as its operands."""
    found = _root(schedule, root)
    first = next(stores(schedule, root), None)
    if first and (bound := tuple(first.step.bindings)) and all(_is_staged(first.step, value) for value in bound):
        return (bound[0], bound[0].operands) if bound[0].operands else (found.value, bound)
    if first and first.step.source.array is found.value:
        hero = found.hero if schedule.emitter == "concatenate" else found.value
    else:
        hero = skip_bitcasts(found.hero)
    return hero, hero.operands


def _is_staged(step: Move | Accumulate, value: Instruction) -> bool:
    buffer = step.bindings[value].array
    return isinstance(buffer, Buffer) and (buffer.space != "local" or buffer.reduce is not None)


def _root(schedule: Schedule, root: int) -> Root:
    roots = analyse(schedule.computation).roots
    if not isinstance(root, int) or not 0 <= root < len(roots):
        raise ArgumentError(f"There is no root {shown(root)}: %{schedule.computation.name} has {len(roots)}.")
    return roots[root]


def _transfers(schedule: Schedule) -> Iterator[tuple[Placed, Move | Accumulate]]:
    return ((placed, placed.step) for placed in schedule.actions if isinstance(placed.step, Move | Accumulate))


def _written(schedule: Schedule) -> Iterator[StepAccess]:
    return (StepAccess(placed, step, step.dest) for placed, step in _transfers(schedule))


def _read(schedule: Schedule) -> Iterator[StepAccess]:
    for placed, step in _transfers(schedule):
        yield from (
            StepAccess(placed, step, named) for named in (step.source, *step.bindings.values(), *step.runtime.values())
        )
