"""Shape rules of elementwise and data-movement operations. Each checks an instruction and returns its shape.

Any layout is allowed, so only element types and sizes are checked. What the operands do not determine, such as the
sizes of a reshape, is taken from the declared shape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xlaviz.hlo.attributes import braces
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.rule_checks import (
    ShapeRuleError,
    array_shapes,
    attribute_error,
    check_kind,
    check_same_dims,
    check_shape,
    check_signature,
    declared_array,
    dimension_numbers,
    operand_shapes,
    per_dimension,
    required,
    scalars,
    shape_text,
    single_dimension,
)
from xlaviz.hlo.shape import C64, C128, F32, F64, PRED, S32, DType, Shape

ShapeRule = Callable[[Instruction], Shape]

INTEGER = ("signed", "unsigned")
BITS = ("pred", *INTEGER)
FLOAT = ("float",)
INEXACT = ("float", "complex")
REAL = (*INTEGER, "float")
ORDERED = ("pred", *REAL)
NUMBER = (*REAL, "complex")
ANY = ("pred", *NUMBER)

_PART_TYPES = {C64: F32, C128: F64}
_DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
_COMPARISON_TYPES = {
    "FLOAT": INEXACT,
    "TOTALORDER": FLOAT,
    "SIGNED": ("signed",),
    "UNSIGNED": ("pred", "unsigned"),
}


def part_type(dtype: DType) -> DType:
    """Return the type of a complex number's real and imaginary parts. Any other type is returned unchanged."""
    return _PART_TYPES.get(dtype, dtype)


def uniform(count: int, kinds: Sequence[str], result: Callable[[DType], DType] | None = None) -> ShapeRule:
    """Return the rule of an elementwise op whose `count` operands all have one shape, of one of these kinds."""

    def rule(i: Instruction) -> Shape:
        first, *rest = group = array_shapes(i, count)
        for other in rest:
            if not other.matches(first):
                check_same_dims(group, f"the operands of {i.opcode}")
                raise ShapeRuleError(f"the operands of {i.opcode} must have one element type.", fix="Add a convert.")
        check_kind(first, kinds, f"the operands of {i.opcode}")
        return first.with_dtype(result(first.dtype)) if result else first

    return rule


def as_declared(i: Instruction) -> Shape:
    return i.shape


def unchanged(i: Instruction) -> Shape:
    return operand_shapes(i, 1)[0]


def iota(i: Instruction) -> Shape:
    operand_shapes(i, 0)
    if not 0 <= required(i, "iota_dimension") < declared_array(i).rank:
        raise attribute_error(i, "iota_dimension", f"is not a dimension of {shape_text(i.shape)}")
    return i.shape


def compare(i: Instruction) -> Shape:
    operand = uniform(2, ANY)(i)
    allowed = _DIRECTIONS[:2] if operand.dtype.kind == "complex" else _DIRECTIONS
    if required(i, "direction") not in allowed:
        raise attribute_error(i, "direction", f"must be one of {', '.join(allowed)}")
    if operand.dtype.kind not in _COMPARISON_TYPES.get(i.get("type"), ANY if i.get("type") is None else ()):
        raise attribute_error(i, "type", f"does not suit {operand.dtype}")
    if i.get("order", "PARTIAL") not in ("PARTIAL", "TOTAL"):
        raise attribute_error(i, "order", "must be PARTIAL or TOTAL")
    return operand.with_dtype(PRED)


def complex_(i: Instruction) -> Shape:
    part = uniform(2, FLOAT)(i)
    if part.dtype not in (F32, F64):
        raise ShapeRuleError(f"complex takes f32 or f64 parts, not {part.dtype}.")
    return part.with_dtype(C64 if part.dtype is F32 else C128)


def convert(i: Instruction) -> Shape:
    return array_shapes(i, 1)[0].with_dtype(declared_array(i).dtype)


def bitcast_convert(i: Instruction) -> Shape:
    """A narrower type adds a last dimension for the pieces of each element, and a wider type removes it."""
    (operand,), dtype = array_shapes(i, 1), declared_array(i).dtype
    old, new = operand.dtype.bits, dtype.bits
    if max(old, new) % min(old, new):
        raise ShapeRuleError(f"{operand.dtype} and {dtype} do not divide into each other.")
    if new > old and operand.dims[-1:] != (new // old,):
        raise ShapeRuleError(
            f"one {dtype} is made of {new // old} {operand.dtype}, so that must be the operand's last size."
        )
    return Shape.array(dtype, operand.dims[:-1] if new > old else operand.dims + (old // new,) * (new < old))


def reduce_precision(i: Instruction) -> Shape:
    for key, least in (("exponent_bits", 1), ("mantissa_bits", 0)):
        if required(i, key) < least:
            raise attribute_error(i, key, f"must be at least {least}")
    return uniform(1, FLOAT)(i)


def select(i: Instruction) -> Shape:
    condition, on_true, on_false = array_shapes(i, 3)
    check_shape(on_false, on_true, "the third operand of select")
    check_shape(condition, Shape.array(PRED, on_true.dims if condition.rank else ()), "the first operand of select")
    return on_true


def clamp(i: Instruction) -> Shape:
    low, operand, high = array_shapes(i, 3)
    check_kind(operand, ORDERED, "the operands of clamp")
    for bound in (low, high):
        check_shape(bound, operand if bound.rank else Shape(operand.dtype), "a bound of clamp")
    return operand


def map_(i: Instruction) -> Shape:
    operands = array_shapes(i)
    check_same_dims(operands, "the operands of map")
    check_signature(required(i, "to_apply"), "to_apply", scalars(operands), Shape(declared_array(i).dtype))
    return operands[0].with_dtype(i.dtype)


def broadcast(i: Instruction) -> Shape:
    (operand,), result = array_shapes(i, 1), declared_array(i)
    per_dimension(i, "dimensions", operand.rank)
    for size, axis in zip(operand.dims, dimension_numbers(i, result.rank, "dimensions"), strict=True):
        if size != result.dims[axis]:
            raise attribute_error(
                i, "dimensions", f"puts a size of {size} where {shape_text(result)} has {result.dims[axis]}"
            )
    return result.with_dtype(operand.dtype)


def reshape(i: Instruction) -> Shape:
    (operand,) = array_shapes(i, 1)
    if operand.size != declared_array(i).size:
        raise ShapeRuleError(f"reshape cannot turn {operand.size} elements into {i.shape.size}.")
    return i.shape.with_dtype(operand.dtype)


def bitcast(i: Instruction) -> Shape:
    (operand,), result = array_shapes(i, 1), declared_array(i)
    are_packed = operand.size * operand.dtype.bits == result.size * result.dtype.bits
    if operand.bytes != result.bytes and not are_packed:
        raise ShapeRuleError(f"bitcast cannot turn {operand.bytes} bytes into {result.bytes}.")
    return result


def transpose(i: Instruction) -> Shape:
    (operand,), order = array_shapes(i, 1), required(i, "dimensions")
    if sorted(order) == list(range(operand.rank)):
        result = Shape.array(operand.dtype, (operand.dims[d] for d in order))
        if result.dims == i.shape.dims or sorted(result.dims) != sorted(i.shape.dims):
            return result
        raise attribute_error(i, "dimensions", f"gives {shape_text(result)}", _permutation_hint(operand, i.shape))
    faults = {
        "repeats": [d for d in range(operand.rank) if order.count(d) > 1],
        "omits": [d for d in range(operand.rank) if d not in order],
        "has no use for": [d for d in order if not 0 <= d < operand.rank],
    }
    problem = " and ".join(f"{verb} {found[0]}" for verb, found in faults.items() if found)
    raise attribute_error(i, "dimensions", problem, _permutation_hint(operand, i.shape))


def _permutation_hint(operand: Shape, result: Shape) -> str:
    if sorted(operand.dims) != sorted(result.dims):
        return ""
    order: list[int] = []
    for size in result.dims:
        order.append(next(d for d in range(operand.rank) if operand.dims[d] == size and d not in order))
    return f"Write dimensions={braces(order)} to get the declared {shape_text(result)}."


def reverse(i: Instruction) -> Shape:
    (operand,) = array_shapes(i, 1)
    dimension_numbers(i, operand.rank, "dimensions")
    return operand


def slice_(i: Instruction) -> Shape:
    (operand,) = array_shapes(i, 1)
    for size, (start, stop, step) in zip(operand.dims, per_dimension(i, "slice", operand.rank), strict=True):
        if not 0 <= start <= stop <= size or step < 1:
            raise attribute_error(
                i, "slice", f"needs 0 <= start <= stop <= {size} and a positive step in [{start}:{stop}:{step}]"
            )
    return Shape.array(operand.dtype, (len(range(*dim)) for dim in i["slice"]))


def _check_starts(i: Instruction, starts: Sequence[Shape], rank: int) -> None:
    if len(starts) != rank or any(start.rank or not start.dtype.is_integer for start in starts):
        raise ShapeRuleError(f"{i.opcode} needs one integer scalar for the start in each of {rank} dimensions.")


def fits(sizes: Sequence[int], dims: Sequence[int]) -> bool:
    return len(sizes) == len(dims) and all(0 <= size <= dim for size, dim in zip(sizes, dims, strict=True))


def dynamic_slice(i: Instruction) -> Shape:
    operand, *starts = array_shapes(i)
    _check_starts(i, starts, operand.rank)
    if not fits(required(i, "dynamic_slice_sizes"), operand.dims):
        raise attribute_error(i, "dynamic_slice_sizes", f"does not fit in {shape_text(operand)}")
    return Shape.array(operand.dtype, i["dynamic_slice_sizes"])


def dynamic_update_slice(i: Instruction) -> Shape:
    operand, update, *starts = array_shapes(i, least=2)
    _check_starts(i, starts, operand.rank)
    if update.dtype is not operand.dtype or not fits(update.dims, operand.dims):
        raise ShapeRuleError(f"the update {shape_text(update)} does not fit in {shape_text(operand)}.")
    return operand


def pad(i: Instruction) -> Shape:
    operand, value = array_shapes(i, 2)
    check_shape(value, Shape(operand.dtype), "the padding value")
    pairs = zip(operand.dims, per_dimension(i, "padding", operand.rank), strict=True)
    dims = [low + size + max(size - 1, 0) * interior + high for size, (low, high, interior) in pairs]
    if any(size < 0 for size in dims) or any(dim.interior < 0 for dim in i["padding"]):
        raise attribute_error(i, "padding", "gives a negative size or interior")
    return Shape.array(operand.dtype, dims)


def concatenate(i: Instruction) -> Shape:
    operands = array_shapes(i)
    first = operands[0]
    axis = single_dimension(i, first.rank)

    def resized(size: int) -> Shape:
        return Shape.array(first.dtype, (*first.dims[:axis], size, *first.dims[axis + 1 :]))

    for operand in operands:
        check_shape(operand, resized(operand.dims[axis]) if operand.rank == first.rank else first, "each operand")
    return resized(sum(operand.dims[axis] for operand in operands))


def get_dimension_size(i: Instruction) -> Shape:
    single_dimension(i, array_shapes(i, 1)[0].rank)
    return Shape(S32)


def set_dimension_size(i: Instruction) -> Shape:
    operand, size = array_shapes(i, 2)
    single_dimension(i, operand.rank)
    check_shape(size, Shape(S32), "the size")
    return operand
