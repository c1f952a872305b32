"""Finding fusions whose code would be too long for one kernel. XLA never forms one, but a person can write it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable

from xlaviz.analysis.passes.merging import MAX_OUTPUTS
from xlaviz.analysis.passes.placement import MAX_OPERANDS
from xlaviz.analysis.prices import price
from xlaviz.analysis.propagation import has_more_maps_than
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.ops import kind

MAX_OPERATIONS = 40_000
"""The most machine instructions for one element. Past this, LLVM takes many seconds and cannot be interrupted."""
MAX_REPEATS = 5000
"""The most extra copies, in all, that a kernel may hold of its instructions' code."""
MAX_MAPS = 128
"""In a kernel with more paths than `MAX_REPEATS`, the most distinct indices at which one instruction is computed."""


def exceeds_code_size_limit(body: Computation) -> bool:
    """Whether a fused computation has to be split into several kernels.

    Code is generated again in each branch of a pad or a concatenate, and in each serial loop. Paths through other data
    movements share their code if they lead to the same index.
    """
    operations = sum(map(price, body.instructions))
    pointers = len(body.parameters) + max(len(body.root.shape.leaves) - MAX_OUTPUTS, 0)
    if pointers > MAX_OPERANDS or operations > MAX_OPERATIONS:
        return True
    if not _has_many_paths(body, lambda i: kind(i) in ("choice", "fold", "movement")):
        return False
    return _has_many_paths(body, lambda i: kind(i) in ("choice", "fold")) or has_more_maps_than(body.root, MAX_MAPS)


def _has_many_paths(body: Computation, starts_new_path: Callable[[Instruction], bool]) -> bool:
    """Whether the paths through a computation need more than `MAX_REPEATS` extra copies of code.

    A path counts once for each pad, concatenate or update on it. At each of those a vector's lanes may diverge, which
    takes a scalar copy of the code.
    """
    paths: dict[Instruction, dict[int, int]] = defaultdict(dict, {body.root: {0: 0}})
    numbers: dict[Hashable, int] = {}
    repeats = 0
    for i in reversed(body.instructions):
        here = paths.pop(i, {})
        repeats += sum(max(1, choices) for choices in here.values()) - 1
        if repeats > MAX_REPEATS:
            return True
        for n, operand in enumerate(i.operands):
            for path, choices in here.items():
                onward = numbers.setdefault((path, i, n), len(numbers) + 1) if starts_new_path(i) else path
                paths[operand][onward] = choices + (kind(i) == "choice")
    return False
