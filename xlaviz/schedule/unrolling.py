"""What a loop of a kernel's body becomes: a vector, straight code, or a loop."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xlaviz.indexing.expr import Var, terms, variables
from xlaviz.schedule.body import (
    FULL_UNROLL,
    PARTIAL_UNROLL,
    Cell,
    Exchange,
    For,
    If,
    Print,
    Statement,
    Store,
    Vector,
    is_collective,
    walk,
)
from xlaviz.schedule.loops import input_loads, is_ragged, limits
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.vectors import stride

REGISTER_UNROLL = 256
"""A nest of up to this many iterations is written out if it indexes a local buffer, which can then be registers."""
SHARED_UNROLL, SHARED_OPERATIONS = 64, 300
"""So is one within shared memory, up to so many iterations and operations: counting would take as long as the work."""


def looped(
    schedule: Schedule, variable: Var, body: tuple[Statement, ...], loaded: Sequence[Cell], has_fold: bool
) -> For | Vector:
    """Return the loop around a body that loads these cells, and that may hold a serial fold."""
    cells, traits = (*_written(body), *loaded), schedule.device.traits
    is_innermost = not any(isinstance(s, For | Vector) for s in walk(body))
    is_vector = is_innermost and variable.extent <= schedule.vector_size and _is_parallel(variable, body, loaded)
    if is_vector and (traits.has_vector_registers or not _only_splits(variable, body, cells)):
        return Vector(variable, body)
    iterations, waits = variable.extent * _iterations(body), any(map(is_collective, body))
    in_registers = any(c.buffer.space == "local" and variable in variables(c.offset) for c in cells)
    if traits.executes_out_of_order and not is_innermost:  # The core overlaps the iterations by itself.
        return For(variable, body, variable.extent if in_registers and iterations <= FULL_UNROLL else 1)
    if not in_registers and not input_loads(variable, body):
        if is_ragged(body):
            return For(variable, body, 1)
        most = min(SHARED_UNROLL, SHARED_OPERATIONS // len(schedule.computation.instructions))
        in_shared = traits.has_shared_memory and all(c.buffer.space == "shared" for c in cells)
        if iterations <= most and in_shared and not (has_fold or waits):
            return For(variable, body, variable.extent)
        if iterations == variable.extent > 2 * PARTIAL_UNROLL and not has_fold and limits(variable, body):
            return For(variable, body, 1 if waits else PARTIAL_UNROLL)
    if iterations <= (REGISTER_UNROLL if in_registers else 0 if has_fold else FULL_UNROLL):
        return For(variable, body, variable.extent)
    return For(variable, body, PARTIAL_UNROLL if iterations == variable.extent and not (has_fold or waits) else 1)


def _iterations(statements: Iterable[Statement]) -> int:
    """Return how many times the innermost statement of the longest nest runs."""
    nests = (s for s in statements if isinstance(s, If | For))
    return max(((s.variable.extent if isinstance(s, For) else 1) * _iterations(s.body) for s in nests), default=1)


def _written(statements: Iterable[Statement]) -> list[Cell]:
    return [cell for s in walk(statements) if isinstance(s, Store | Exchange) for cell in s.cells]


def _is_parallel(lane: Var, body: Sequence[Statement], loaded: Sequence[Cell]) -> bool:
    """Whether no iteration of a loop reads what another one writes, prints, or waits for other threads."""
    if any(map(is_collective, body)) or any(isinstance(s, Print) or getattr(s, "atomic", False) for s in walk(body)):
        return False
    written = _written(body)
    for buffer in {cell.buffer for cell in written} & {cell.buffer for cell in loaded}:
        offsets = {cell.offset for cell in (*written, *loaded) if cell.buffer == buffer}
        atoms = [atom for offset in offsets for atom in terms(offset)[0] if lane in variables(atom)]
        if len(offsets) > 1 or atoms != [lane]:
            return False
    return True


def _only_splits(lane: Var, body: Sequence[Statement], cells: Sequence[Cell]) -> bool:
    """Whether a guard would split a vector that saves no access. A warp on the guard's edge would run it twice."""
    is_split = any(lane in variables(guard.expr) for s in body if isinstance(s, If) for guard in s.guards)
    return is_split and all(c.buffer.space == "shared" and stride(c.offset, lane) not in (1, -1, None) for c in cells)
