"""The largest HLO that xlaviz reads. Past these, parsing raises a `LimitError`."""

import math

from xlaviz.hlo.shape import Shape

MAX_TEXT_BYTES = 256 * 2**20
MAX_RANK = 32
MAX_ELEMENTS = 2**53
"""Of one array, counting an empty dimension as 1. No number in a shape or an attribute may be larger."""
MAX_TUPLE_DEPTH = 32
MAX_TUPLE_PARTS = 100_000
"""At all depths together, in a shape that is worked out and not written."""
MAX_BRACE_DEPTH = 64
MAX_CALL_DEPTH = 64
MAX_INLINED_INSTRUCTIONS = 500_000
"""How many more a computation has than the text, once every call is expanded. A short text can make it exponential."""


def within_limits(shape: Shape) -> bool:
    """Whether a shape that a rule worked out is one that could have been written."""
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
