"""How many times a while loop runs."""

from __future__ import annotations

from xlaviz.analysis.passes.inlining import inline_calls
from xlaviz.hlo.module import Instruction


def stated_trips(loop: Instruction) -> int | None:
    """Return the trip count that XLA has worked out and written in a dump. It then never runs the condition."""
    known = loop.get("backend_config", {}).get("known_trip_count")
    count = str(known.get("n", 0)) if isinstance(known, dict) else ""
    return int(count) if count.isdecimal() and len(count) < 20 else None


def trip_count(loop: Instruction) -> int | None:
    """Return a loop's trips, if XLA states them or a counter goes between constants in constant steps."""
    if (stated := stated_trips(loop)) is not None:
        return stated
    start, test, end = loop.operands[0], inline_calls(loop["condition"]).root, inline_calls(loop["body"]).root
    if test.opcode != "compare" or start.opcode != "tuple" or end.opcode != "tuple":
        return None

    def invariant(value: Instruction) -> int | None:
        n = _state_index(value)
        return _integer(start.operands[n] if n is not None and _state_index(end.operands[n]) == n else value)

    left, right = test.operands
    for counter, limit, sign in (left, right, 1), (right, left, -1):
        if (n := _state_index(counter)) is None or (update := end.operands[n]).opcode not in ("add", "subtract"):
            continue
        old, change = update.operands
        if update.opcode == "add" and _state_index(change) == n:
            old, change = change, old
        first, last, step = _integer(start.operands[n]), invariant(limit), invariant(change)
        if _state_index(old) != n or first is None or last is None or not step:
            continue
        step *= 1 if update.opcode == "add" else -1
        if test["direction"] in (("LT", "LE") if step * sign > 0 else ("GT", "GE")):
            distance = (last - first) * (1 if step > 0 else -1) + test["direction"].endswith("E")
            return max(0, -(-distance // abs(step)))
    return None


def _state_index(value: Instruction) -> int | None:
    is_state = value.opcode == "get-tuple-element" and value.operands[0].opcode == "parameter"
    return value["index"] if is_state else None


def _integer(value: Instruction) -> int | None:
    while value.opcode in ("copy", "fusion"):
        value = value.operands[0] if value.opcode == "copy" else value["calls"].root
    is_known = value.opcode == "constant" and value.dtype.is_integer and value["literal"] is not None
    return int(value["literal"].item()) if is_known and value.shape.size == 1 else None
