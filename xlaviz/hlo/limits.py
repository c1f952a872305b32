"""The largest HLO that xlaviz reads. Past these, parsing raises a `LimitError`."""

import math

from xlaviz.hlo.shape import Shape

MAX_TEXT_BYTES = 256 * 2**20
MAX_RANK = 32
MAX_ELEMENTS = 2**53
"""The elements of one array, counting a size of 0 as 1. It also bounds every number in a shape or an attribute."""
MAX_TUPLE_DEPTH = 32
MAX_TUPLE_PARTS = 100_000
"""The elements of an inferred tuple shape, at all depths together."""
MAX_BRACE_DEPTH = 64
MAX_CALL_DEPTH = 64
MAX_INLINED_INSTRUCTIONS = 500_000
"""The instructions that inlining every call may add. In a short text that number can grow exponentially."""


def within_limits(shape: Shape) -> bool:
    """Whether an inferred shape is within the limits that the parser puts on written shapes."""
    level, count = [shape], 0
    for _ in range(MAX_TUPLE_DEPTH + 1):
        count += sum(len(part.parts) for part in level)
        if count > MAX_TUPLE_PARTS or any(
            part.rank > MAX_RANK or math.prod(filter(None, part.dims)) > MAX_ELEMENTS for part in level
        ):
            return False
        level = [inner for part in level for inner in part.parts]
        if not level:
            return True
    return False
