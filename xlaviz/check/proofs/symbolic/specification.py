"""Running an HLO computation on symbols."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from xlaviz.check.proofs.limits import Undecided
from xlaviz.check.proofs.symbolic.polynomials import Algebra, is_symbolic
from xlaviz.hlo.module import Computation, Instruction, post_order
from xlaviz.hlo.reads import operand_reads
from xlaviz.hlo.reference.elementwise import ELEMENTWISE
from xlaviz.hlo.reference.movement import MOVEMENT
from xlaviz.hlo.shape import DType
from xlaviz.indexing.evaluate import evaluate_all, holds
from xlaviz.ir.graph import scalar_op

_MOVES_ALL = ("broadcast", "reshape", "transpose", "reverse", "slice", "concatenate", "pad", "iota")
_MOVES_FIRST = {"gather": 1, "dynamic-slice": 1, "dynamic-update-slice": 2}
"""How many of the operands are data. The rest are indices."""


def run_symbolically(computation: Computation, arguments: Sequence[Any], algebra: Algebra) -> Any:
    """Return an array or a tuple. A computation on scalars may be given arrays, and is then applied to each element."""
    values = dict(zip(computation.parameters, arguments, strict=True))
    for instruction in post_order([computation.root]):
        if instruction not in values:
            values[instruction] = _result(instruction, [values[x] for x in instruction.operands], algebra)
    return values[computation.root]


def _result(i: Instruction, operands: list[Any], algebra: Algebra) -> Any:
    match i.opcode:
        case "constant":
            return np.asarray(i["literal"])
        case "iota":
            return MOVEMENT["iota"](i)
        case "tuple":
            return tuple(operands)
        case "get-tuple-element":
            return operands[0][i["index"]]
        case "copy":
            return operands[0]
        case "call" | "fusion":
            return run_symbolically(i.callees[0], operands, algebra)
        case "dot" | "convolution" | "reduce" | "reduce-window" if len(operands) == 2:
            return _folded(i, operands, algebra)
        case opcode if opcode in ELEMENTWISE:
            return algebra.apply(i, *operands)
        case opcode if opcode in _MOVES_ALL or opcode in _MOVES_FIRST:
            count = _MOVES_FIRST.get(opcode, len(operands))
            if not any(map(is_symbolic, operands[count:])):
                starts = np.cumsum([0, *(x.size for x in operands[:count])])
                places = (
                    start + np.arange(x.size).reshape(x.shape)
                    for start, x in zip(starts, operands[:count], strict=False)
                )
                indices = (x.astype(np.int64) for x in operands[count:])
                pool = np.concatenate([x.astype(object).ravel() for x in operands[:count]])
                return pool[np.ravel(MOVEMENT[opcode](i, *places, *indices))].reshape(i.shape.dims)
    raise Undecided(f"the specification's {i.opcode} cannot be followed")


def converted(values: np.ndarray, source: DType, target: DType, algebra: Algebra) -> np.ndarray:
    return values if source is target else algebra.apply(scalar_op("convert", target, source), values)


def _folded(i: Instruction, operands: list[np.ndarray], algebra: Algebra) -> np.ndarray:
    """Take in one value of the range variables at a time, for all elements of the result."""
    dtype, is_reduction = i.shape.dtype, "reduce" in i.opcode
    maps = [read.map for read in operand_reads(i)[: 1 if is_reduction else 2]]
    if i.opcode == "reduce-window" and any(m.constraints for m in maps):
        reducer = i["to_apply"].root.opcode
        if reducer not in ("maximum", "minimum") and (reducer != "add" or is_symbolic(operands[1]) or operands[1] != 0):
            raise Undecided("the specification's padded window cannot be followed")
    total = np.full(i.shape.size, operands[1].item() if is_reduction else 0, object)
    grid = [axis.ravel() for axis in np.indices(i.shape.dims)]
    ranges = list(dict.fromkeys(variable for m in maps for variable in m.ranges))
    for point in product(*(range(v.lo, v.hi + 1) for v in ranges)):
        bound = dict(zip(ranges, point, strict=True)) | {v: x for m in maps for v, x in zip(m.dims, grid, strict=True)}
        inside = np.broadcast_to(holds([c for m in maps for c in m.constraints], bound), total.shape)
        taken = []
        for m, array, operand in zip(maps, operands, i.operands, strict=False):
            index = tuple(np.broadcast_to(x, total.shape)[inside] for x in evaluate_all(m.results, bound))
            taken.append(
                converted(np.broadcast_to(array[index], int(inside.sum())), operand.shape.dtype, dtype, algebra)
            )
        if is_reduction:
            total[inside] = run_symbolically(i["to_apply"], [total[inside], *taken], algebra)
        else:
            products = algebra.apply(scalar_op("multiply", dtype, dtype, dtype), *taken)
            total[inside] = algebra.apply(scalar_op("add", dtype, dtype, dtype), total[inside], products)
    return total.reshape(i.shape.dims)
