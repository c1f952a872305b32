"""The cost of recomputing each value from stored values, which the fusion pass weighs against storing it."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import NamedTuple

from xlaviz.analysis.library import is_matmul
from xlaviz.analysis.prices import price
from xlaviz.analysis.reductions import reduction_shape
from xlaviz.analysis.support import fits_kernel
from xlaviz.hlo.build import pick
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.ops import kind

MAX_COUNT = 10**6
"""Where counts saturate. They follow every path, so each level of nested diamonds doubles them."""

MAX_SOURCES = 16

MAX_DUPLICATED = 48
"""The most instructions that are duplicated, either into another fusion or along another path in the same one."""


class Estimate(NamedTuple):
    operations: int = 0
    """The price of computing one element."""
    instructions: int = 0
    """The HLO instructions that a fusion would have to hold."""
    sources: frozenset[Instruction] = frozenset()
    """The stored arrays that it reads. Only the `MAX_SOURCES` largest are kept."""
    has_loop: bool = False
    """Whether it runs a serial loop."""

    @property
    def bytes_read(self) -> int:
        return sum(source.shape.bytes for source in self.sources)


def is_fusible(i: Instruction) -> bool:
    """Whether an instruction can go in a fusion.

    A copy that is still there after layout assignment is a memcpy, and a bitcast to another type only reinterprets a
    buffer.
    """
    match i.opcode:
        case "parameter" | "copy":
            return False
        case "constant" if i.shape.rank or i["literal"] is None:
            return False
        case "bitcast" if i.dtype is not i.operands[0].dtype:
            return False
    return fits_kernel(i) and not is_matmul(i)


def is_tiled_reduce(i: Instruction) -> bool:
    shape = reduction_shape(i)
    return shape is not None and shape.tileable


def is_generated(i: Instruction) -> bool:
    """Whether a value is a scalar constant, an iota or a broadcast of one, which each user computes for itself."""
    source = i.operands[0] if i.opcode == "broadcast" else i
    return source.opcode in ("constant", "iota") and is_fusible(source)


def trip_count(i: Instruction) -> int:
    """Return how many elements of its first operand one result needs."""
    match i.opcode:
        case "reduce":
            return math.prod(pick(i.operands[0].shape.dims, i["dimensions"]))
        case "dot":
            return math.prod(pick(i.operands[0].shape.dims, i["lhs_contracting_dims"]))
        case "reduce-window":
            return math.prod(w.size for w in i["window"])
        case "convolution":
            return i.operands[1].shape.size // i.shape.dims[i["dim_labels"].output[1]]
    return 1


def estimates(computation: Computation, stored: Container[Instruction]) -> dict[Instruction, Estimate]:
    """Estimate each fusible instruction.

    A broadcast's operand counts as stored, since it is smaller than the result.
    """
    found: dict[Instruction, Estimate] = {}

    def as_operand(x: Instruction) -> Estimate:
        if x not in found or ((x in stored or is_tiled_reduce(x)) and x.opcode != "bitcast" and not is_generated(x)):
            return Estimate(sources=frozenset([x]))
        users = computation.users[x]
        will_be_stored = (
            found[x].instructions > MAX_DUPLICATED and len(users) > 1 and any(kind(u) != "elementwise" for u in users)
        )
        return Estimate(sources=frozenset([x])) if will_be_stored else found[x]

    for i in filter(is_fusible, computation.instructions):
        if is_generated(i):
            found[i] = Estimate()
        elif i.opcode == "broadcast":
            found[i] = Estimate(sources=frozenset(i.operands))
        else:
            parts = [as_operand(x) for x in dict.fromkeys(i.operands)]
            sources = frozenset().union(*(part.sources for part in parts))
            if len(sources) > MAX_SOURCES:
                sources = frozenset(sorted(sources, key=lambda x: (-x.shape.bytes, x.name))[:MAX_SOURCES])
            combine = max if kind(i) == "choice" else sum
            operations = price(i) + combine([0, *(part.operations for part in parts)])
            found[i] = Estimate(
                min(operations * trip_count(i), MAX_COUNT),
                min(1 + sum(part.instructions for part in parts), MAX_COUNT),
                sources,
                trip_count(i) > 1 or any(part.has_loop for part in parts),
            )
    return found
