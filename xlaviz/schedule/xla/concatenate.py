"""The concatenate emitter: a thread takes one index, and copies that element of every operand that has it."""

import math

from xlaviz.analysis.fusion import Fusion
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, bitcast, require, store
from xlaviz.schedule.steps import Schedule
from xlaviz.schedule.xla.loop import linear_mapping, unroll_factor


def emit_concatenate(
    fusion: Fusion, device: Device, *, threads: int | None = None, vector_size: int | None = None
) -> Schedule:
    require(len(fusion.roots) == 1, f"it needs exactly one root, and there are {len(fusion.roots)}")
    root, hero = fusion.roots[0], fusion.roots[0].hero
    require(hero.opcode == "concatenate", "the root's hero is not a concatenate")
    (axis,) = hero["dimensions"]
    lengths = [operand.shape.dims[axis] for operand in hero.operands]
    longest = hero.operands[lengths.index(max(lengths))]

    why = Explanation()
    why.append(f"Each thread takes an index of the longest operand, %{longest.name}, and copies it from every operand.")
    u, reason = unroll_factor(fusion, device, longest.shape.size)
    if u > 1:
        u, reason = math.gcd(u, *lengths), f"{reason}; it must also divide all the lengths {lengths}"
    u = why.choose("The vector size", vector_size, u, reason)
    mapping = linear_mapping(longest.shape.size, u, threads, device, why)

    index, steps, offset = mapping.index(longest.shape), [], 0
    for length in filter(None, lengths):
        joined = [i + offset if d == axis else i for d, i in enumerate(index)]
        move = store(fusion, root, bitcast(joined, hero.shape, root.shape))
        steps.append(mapping.over(longest.shape.size, [move], [index[axis] < length]))
        offset += length
    return Schedule(fusion.computation, device, mapping.launch, tuple(steps), "concatenate", u, tuple(why))
