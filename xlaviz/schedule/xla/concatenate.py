"""The concatenate emitter: a thread takes one index in the longest operand, and copies it from each that has it."""

import math

from xlaviz.analysis.fusion import Fusion
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Why, bitcast, require, store
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.xla.loop import line_up, unroll_factor


def emit_concatenate(
    fusion: Fusion, device: Device, *, threads: int | None = None, vector_size: int | None = None
) -> Schedule:
    require(len(fusion.roots) == 1, f"it takes one root, and there are {len(fusion.roots)}")
    root, hero = fusion.roots[0], fusion.roots[0].hero
    require(hero.opcode == "concatenate", "the root's hero is not a concatenate")
    (axis,) = hero["dimensions"]
    lengths = [operand.shape.dims[axis] for operand in hero.operands]
    longest = hero.operands[lengths.index(max(lengths))]

    why = Why(
        [f"Threads cover the longest operand, %{longest.name}; each stores from every operand that has its index."]
    )
    u, reason = unroll_factor(fusion, device, longest.shape.size)
    if u > 1:
        u, reason = math.gcd(u, *lengths), f"{reason}, cut down to what divides all the lengths {lengths}"
    u = why.choose("Vector size", vector_size, u, reason)
    lineup = line_up(longest.shape.size, u, threads, device, why)

    index, steps, offset = lineup.index(longest.shape), [], 0
    for length in filter(None, lengths):
        joined = [i + offset if d == axis else i for d, i in enumerate(index)]
        move = store(fusion, root, bitcast(joined, hero.shape, root.shape))
        steps.append(lineup.over(longest.shape.size, [move], [index[axis] < length]))
        offset += length
    return Schedule(fusion.computation, device, lineup.launch, tuple(steps), "concatenate", u, tuple(why))
