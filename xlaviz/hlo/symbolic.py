"""Computations whose shapes hold sizes that are known only at run time.

HLO has no syntax for symbolic sizes, so a computation is written for example sizes and then generalised. A size that
equals one of the parameter's sizes, or a product of several, is replaced by that symbol or that product.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xlaviz.errors import ShapeError, UnsupportedError
from xlaviz.hlo import build, ops
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.rule_checks import shape_text
from xlaviz.hlo.shape import Shape
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Bound, Expr, Size

SIZE_INDEPENDENT = ("parameter", "constant", "iota", "broadcast", "reshape", "transpose", "reverse", "tuple")
"""The operations, besides elementwise ones, whose attributes do not depend on the sizes of their operands."""


def generalise(computation: Computation, sizes: Sequence[Size]) -> Computation:
    """Return a copy of a one-parameter computation with symbolic `sizes` for the parameter's, and row-major layouts."""
    (parameter,) = computation.parameters
    examples = dict(zip(sizes, parameter.shape.dims, strict=True))
    if min(examples.values(), default=2) < 2:
        raise _ambiguous(parameter, "has a size below 2")

    def general(old: Instruction, new: Instruction) -> Instruction:
        if old.opcode not in SIZE_INDEPENDENT and ops.kind(old) != "elementwise":
            raise UnsupportedError(
                f"{old.place}: {old.opcode} needs sizes that are known when compiling. A dynamic reshape may be "
                "followed by transposes, reverses, reshapes, broadcasts, iotas and elementwise operations."
            )
        if old.opcode == "constant" and old.shape.rank:
            new = _as_splat(old)
        new = new.replace(shape=_resized(old.shape, lambda n: _symbolic_size(n, examples, parameter)).row_major())
        if not _passes_shape_rule(new):
            raise UnsupportedError(f"{old.place}: this {old.opcode} fits its operands only at the example's sizes.")
        return new

    return build.rewrite_pairs(computation.rewrite(_without_bitcast), general)


def specialise(computation: Computation, sizes: Mapping[Size, int]) -> Computation:
    """Return a copy of a computation with numbers in place of its symbolic sizes."""
    return computation.rewrite(lambda i: i.replace(shape=shape_at(i.shape, sizes)))


def shape_at(shape: Shape, sizes: Mapping[Size, int]) -> Shape:
    return _resized(shape, lambda n: ex.as_bound(ex.substitute(n, sizes)))


def _without_bitcast(instruction: Instruction) -> Instruction:
    """Spell a bitcast so that it needs no layouts: a transpose into memory order, a reshape, and a transpose back."""
    if instruction.opcode != "bitcast" or instruction.dtype is not instruction.operands[0].dtype:
        return instruction
    (x,), shape = instruction.operands, instruction.shape
    in_memory = build.reshape(build.transpose(x, x.shape.major_to_minor), shape.physical_dims)
    return build.op("transpose", shape, in_memory, dimensions=build.argsort(shape.major_to_minor))


def _resized(shape: Shape, resize: Callable[[Any], Bound]) -> Shape:
    parts = tuple(_resized(part, resize) for part in shape.parts)
    return replace(shape, dims=tuple(map(resize, shape.dims)), parts=parts)


def _symbolic_size(length: int, examples: Mapping[Size, int], parameter: Instruction) -> Bound:
    """Return the product of distinct sizes that equals `length` in the example, or `length` if there is none."""
    ways: dict[int, list[Expr]] = {1: [ex.ONE]}
    for size, example in examples.items():
        for value, products in list(ways.items()):
            if length and length % (longer := value * example) == 0:
                ways[longer] = [*ways.get(longer, ()), *(ex.mul(product, size) for product in products)][:2]
    first, *others = ways.get(length, [length])
    if others:
        raise _ambiguous(parameter, f"leaves it open whether {length} stands for {first} or {others[0]}")
    return ex.as_bound(first)


def _ambiguous(parameter: Instruction, problem: str) -> ShapeError:
    return ShapeError(
        f"{parameter.place}: the example {shape_text(parameter.shape)} {problem}. Use distinct primes for its sizes."
    )


def _as_splat(constant: Instruction) -> Instruction:
    """Return a constant whose elements are all equal as a broadcast, which can be resized. Others are unchanged."""
    literal = constant["literal"]
    if literal is None or not literal.size:
        return constant
    first = literal.flat[0]
    if any(literal.strides) and literal.tobytes() != np.broadcast_to(first, literal.shape).tobytes():
        return constant
    return build.named_like(build.op("broadcast", constant.shape, build.constant(constant.dtype, first)), constant)


def _passes_shape_rule(instruction: Instruction) -> bool:
    if instruction.opcode == "constant":
        return not ex.is_symbolic(*instruction.shape.dims)
    try:
        ops.check(instruction)
    except ShapeError:
        return False
    return True
