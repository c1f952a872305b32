"""What a loop of a kernel's body becomes: a vector, straight code, or a loop."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xlaviz.indexing.expr import Var, variables
from xlaviz.ir.body import (
    Body,
    Cell,
    Fold,
    For,
    If,
    Load,
    Statement,
    Store,
    Vector,
    WarpShuffle,
    computed_nodes,
    is_collective,
    walk,
)
from xlaviz.ir.dependence import are_independent
from xlaviz.ir.loops import input_loads, is_ragged, limits, prefetchable
from xlaviz.ir.vectors import stride

FULL_UNROLL = 16
"""A nest of at most this many iterations is written out."""
PARTIAL_UNROLL = 4
"""A longer innermost loop is written out this many times, to keep several loads in flight."""
REGISTER_UNROLL = 256
"""A nest of up to this many iterations is written out if it indexes a local buffer, which can then be registers."""
SHARED_UNROLL, SHARED_OPERATIONS = 64, 300
"""So is one within shared memory, up to so many iterations and operations: counting would take as long as the work."""


def choose_loop(
    kernel: Body, vector_size: int, operations: int, variable: Var, body: tuple[Statement, ...]
) -> For | Vector:
    """Return the loop around a body, in a kernel that computes about `operations` operations for each element."""
    nodes, traits = computed_nodes(body), kernel.device.traits
    loaded = [node.cell for node in nodes if isinstance(node, Load)]
    cells = [*_written(body), *(cell for cell in loaded if cell.buffer.space != "input")]
    is_innermost = not any(isinstance(s, For | Vector) for s in walk(body))
    is_vector = is_innermost and variable.extent <= vector_size and are_independent(kernel, variable, body)
    if is_vector and (traits.has_vector_registers or not _only_splits(variable, body, cells)):
        return Vector(variable, body)
    unroll = _unroll_factor(kernel, operations, variable, body, cells, any(isinstance(node, Fold) for node in nodes))
    is_read_only = not any(cell.buffer in kernel.aliases for cell in loaded)
    prefetches = unroll == variable.extent and is_read_only and not traits.executes_out_of_order
    return For(variable, body, unroll, prefetchable(variable, body) if prefetches else ())


def _unroll_factor(
    kernel: Body, operations: int, variable: Var, body: Sequence[Statement], cells: Sequence[Cell], has_fold: bool
) -> int:
    """`cells` are those that the body writes, and those that it reads outside the inputs."""
    traits, iterations, waits = (
        kernel.device.traits,
        variable.extent * nest_iterations(body),
        any(map(is_collective, body)),
    )
    in_registers = any(c.buffer.space == "local" and variable in variables(c.offset) for c in cells)
    if traits.executes_out_of_order and any(isinstance(s, For | Vector) for s in walk(body)):
        # The core overlaps the iterations by itself.
        return variable.extent if in_registers and iterations <= FULL_UNROLL else 1
    if not in_registers and not input_loads(variable, body):
        if is_ragged(body):
            return 1
        in_shared = traits.has_shared_memory and all(c.buffer.space == "shared" for c in cells)
        if iterations <= min(SHARED_UNROLL, SHARED_OPERATIONS // operations) and in_shared and not (has_fold or waits):
            return variable.extent
        if iterations == variable.extent > 2 * PARTIAL_UNROLL and not has_fold and limits(variable, body):
            return 1 if waits else PARTIAL_UNROLL
    if iterations <= (REGISTER_UNROLL if in_registers else 0 if has_fold else FULL_UNROLL):
        return variable.extent
    return PARTIAL_UNROLL if iterations == variable.extent and not (has_fold or waits) else 1


def nest_iterations(statements: Iterable[Statement]) -> int:
    """Return how many times the innermost statement of the longest nest runs."""
    nests = (s for s in statements if isinstance(s, If | For))
    return max(((s.variable.extent if isinstance(s, For) else 1) * nest_iterations(s.body) for s in nests), default=1)


def _written(statements: Iterable[Statement]) -> list[Cell]:
    return [cell for s in walk(statements) if isinstance(s, Store | WarpShuffle) for cell in s.cells]


def _only_splits(lane: Var, body: Sequence[Statement], cells: Sequence[Cell]) -> bool:
    """Whether a guard would split a vector that saves no access. A warp on the guard's edge would run it twice."""
    is_split = any(lane in variables(guard.expr) for s in body if isinstance(s, If) for guard in s.guards)
    return is_split and all(c.buffer.space == "shared" and stride(c.offset, lane) not in (1, -1, None) for c in cells)
