"""Layout assignment: make every computed value row-major, so that a change of layout becomes a transpose.

A layout is kept where it affects the result: on parameters, bitcasts and copies, and around instructions that the
passes do not rewrite, such as custom calls and kept fusions. In JAX's lowered HLO all other layouts are placeholders.
For example, `x.T` has the layout that would move no data.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction, Origin
from xlaviz.hlo.shape import Shape


def relayout(value: Instruction, shape: Shape, origin: Origin | None = None) -> Instruction:
    """Return the same logical value in the layout of `shape`. `origin` is that of the copy that asks for it.

    >>> from xlaviz.hlo.shape import F32
    >>> moved = relayout(build.parameter(0, Shape(F32, (2, 3), (0, 1))), Shape.array(F32, (2, 3)))
    >>> moved, moved.operands[0]
    (%transpose = f32[2,3]{1,0} transpose(%bitcast), %bitcast = f32[3,2]{1,0} bitcast(%param_0))
    """
    if value.shape == shape:
        return value
    if shape.is_tuple:
        return build.tuple_of(map(relayout, build.unpack(value), shape.parts))
    if value.opcode == "constant":
        return value.replace(shape=shape)
    in_memory = build.bitcast(value, Shape.array(value.dtype, value.shape.physical_dims))
    order = (value.shape.major_to_minor.index(d) for d in shape.major_to_minor)
    moved = build.transpose(in_memory, order)
    return build.bitcast(moved.replace(origin=origin) if origin and moved is not in_memory else moved, shape)


def assign_layouts(
    computation: Computation, is_fixed: Callable[[Instruction], bool], result: Shape | None
) -> Computation:
    """Lay out a computation whose root must have the layouts of `result`, or may have any if that is None."""

    def lay_out(old: Instruction, new: Instruction) -> Instruction:
        if old.opcode == "tuple":
            return new.replace(shape=Shape.tuple_of(operand.shape for operand in new.operands))
        if old.opcode == "get-tuple-element":
            return new.replace(shape=new.operands[0].shape.parts[old["index"]])
        if old.opcode in ("parameter", "bitcast") or is_fixed(old):
            shape, wanted = old.shape, [operand.shape for operand in old.operands]
        elif old.opcode == "copy":
            return relayout(new.operands[0], old.shape, old.origin)
        else:
            shape, wanted = old.shape.row_major(), [operand.shape.row_major() for operand in old.operands]
        operands = tuple(map(relayout, new.operands, wanted))
        return new if (shape, operands) == (new.shape, new.operands) else new.replace(shape=shape, operands=operands)

    def rule(old: Instruction, new: Instruction) -> Instruction:
        value = lay_out(old, new)
        return relayout(value, result) if old is computation.root and result else value

    return build.rewrite_pairs(computation, rule)


def with_parameters(computation: Computation, shapes: Sequence[Shape]) -> Computation:
    """Return the same function of arguments that have the layouts of `shapes`."""
    old = computation.parameters
    if [parameter.shape for parameter in old] == list(shapes):
        return computation
    new = [parameter.replace(shape=shape) for parameter, shape in zip(old, shapes, strict=True)]
    arguments = [relayout(argument, parameter.shape) for argument, parameter in zip(new, old, strict=True)]
    return Computation.of(computation.name, new, build.inline(computation, arguments))
