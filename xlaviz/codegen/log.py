"""The buffer that a kernel prints to: a count, then records of a block, a thread, a print and its values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from llvmlite import ir

from xlaviz.codegen.elemental import Elemental
from xlaviz.codegen.ir_types import I64
from xlaviz.hlo.shape import F64, S64, DType, Shape
from xlaviz.ir.body import Body, Buffer

if TYPE_CHECKING:
    from xlaviz.codegen.targets.base import Target

MAX_LINES = 200
HEADER = 3


def record_words(body: Body) -> int:
    return HEADER + max(len(statement.values) for statement in body.prints)


def log_buffer(body: Body) -> Buffer:
    return Buffer("log", "scratch", Shape.array(S64, [1 + MAX_LINES * record_words(body)]), number=-1)


def append(target: Target, elemental: Elemental, numbers: Sequence[tuple[ir.Value, DType]]) -> None:
    """Take the next record, and fill it if there is room. Each number is widened to a double or to 64 bits."""
    flow, builder, width = target.flow, target.flow.builder, record_words(target.body)
    log = target.arrays[log_buffer(target.body), 0]
    line = target.atomic("add", log, I64(1))
    with flow.when(builder.icmp_unsigned("<", line, I64(MAX_LINES))):
        start = builder.mul(line, I64(width))
        for n, (value, dtype) in enumerate(numbers, 1):
            word = builder.bitcast(elemental.convert(value, dtype, F64 if dtype.kind == "float" else S64), I64)
            builder.store(word, builder.gep(log, [builder.add(start, I64(n))]))
