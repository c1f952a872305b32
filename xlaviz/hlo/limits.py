"""The largest HLO that xlaviz reads. Past these, parsing raises a `LimitError`."""

MAX_TEXT_BYTES = 256 * 2**20
MAX_RANK = 32
MAX_ELEMENTS = 2**53
"""Of one array, counting an empty dimension as 1. No number in a shape or an attribute may be larger."""
MAX_TUPLE_DEPTH = 32
MAX_BRACE_DEPTH = 64
MAX_CALL_DEPTH = 64
MAX_INLINED_INSTRUCTIONS = 2_000_000
"""Of a computation with every `call` and `fusion` expanded, which a short text can make exponential."""
