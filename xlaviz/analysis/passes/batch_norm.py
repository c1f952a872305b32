"""The three batch-norm operations, written as reduces and elementwise arithmetic.

Types narrower than f32 are computed in f32, and the results are rounded once.
"""

from __future__ import annotations

import math
from functools import partial

from xlaviz.hlo import build
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import F32

_add, _subtract, _multiply = (partial(build.elementwise, opcode) for opcode in ("add", "subtract", "multiply"))


def batch_norm(i: Instruction) -> list[Instruction]:
    """Return the results of a batch-norm-training, a batch-norm-inference or a batch-norm-grad."""
    dtype, feature = i.operands[0].dtype, i["feature_index"]
    operands = (operand if dtype.bits >= 32 else build.convert(operand, F32) for operand in i.operands)
    x, scale, *others = operands
    axes = build.others(x.shape.rank, [feature])

    def broadcast(vector: Instruction) -> Instruction:
        return build.broadcast(vector, x.shape.dims, [feature])

    def total(y: Instruction) -> Instruction:
        reduce = build.reduce([y], [build.constant(y.dtype, 0)], axes, build.binary_reducer("add", y.dtype))
        return reduce.replace(origin=i.origin)

    def per_element(vector: Instruction) -> Instruction:
        return build.with_scalar("divide", vector, math.prod(build.pick(x.shape.dims, axes)))

    if i.opcode == "batch-norm-training":
        mean = per_element(total(x))
        centred = _subtract(x, broadcast(mean))
        variance = per_element(total(_multiply(centred, centred)))
    else:
        mean, variance = others[:2] if i.opcode == "batch-norm-grad" else others[1:]
        centred = _subtract(x, broadcast(mean))
    inverse_deviation = build.elementwise("rsqrt", build.with_scalar("add", variance, i["epsilon"]))
    normalized = _multiply(centred, broadcast(inverse_deviation))
    if i.opcode == "batch-norm-grad":
        gradient = others[2]
        vectors = [total(_multiply(gradient, normalized)), total(gradient)]
        correction = _add(_multiply(normalized, broadcast(per_element(vectors[0]))), broadcast(per_element(vectors[1])))
        result = _multiply(_subtract(gradient, correction), broadcast(_multiply(scale, inverse_deviation)))
    else:
        vectors = [mean, variance] if i.opcode == "batch-norm-training" else []
        result = _add(_multiply(normalized, broadcast(scale)), broadcast(others[0]))
    return [build.convert(y, dtype) for y in (result.replace(origin=i.origin), *vectors)]
