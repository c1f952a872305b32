"""Shape rules. Each checks an instruction's operands and attributes, and returns the shape that they give.

Layouts are free, so only element types and sizes count. What the operands leave open, such as the sizes of a reshape,
is taken from the declared shape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xlaviz.hlo.attributes import braces
from xlaviz.hlo.misfit import (
    Misfit,
    arrays,
    axes,
    bad,
    declared,
    need,
    of_kind,
    one_axis,
    one_each,
    one_or_tuple,
    plain,
    same,
    same_dims,
    scalars,
    shapes,
    signature,
    stated,
)
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import C64, C128, F32, F64, PRED, S32, TOKEN, U32, DType, Shape

ShapeRule = Callable[[Instruction], Shape]

INTEGER = ("signed", "unsigned")
BITS = ("pred", *INTEGER)
FLOAT = ("float",)
INEXACT = ("float", "complex")
REAL = (*INTEGER, "float")
ORDERED = ("pred", *REAL)
NUMBER = (*REAL, "complex")
ANY = ("pred", *NUMBER)

ANNOTATIONS = ("Sharding", "LayoutConstraint", "annotate_device_placement", "xla.sdy.FuncResultSharding")
"""The custom calls that give back their operand."""

_PART_TYPES = {C64: F32, C128: F64}
_DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
_COMPARISON_TYPES = {
    "FLOAT": INEXACT,
    "TOTALORDER": FLOAT,
    "SIGNED": ("signed",),
    "UNSIGNED": ("pred", "unsigned"),
}


def part_type(dtype: DType) -> DType:
    """Return the type of a complex number's parts. Other types are their own."""
    return _PART_TYPES.get(dtype, dtype)


def uniform(count: int, kinds: Sequence[str], result: Callable[[DType], DType] | None = None) -> ShapeRule:
    """Return the rule of an elementwise op whose `count` operands all have one shape, of one of these kinds."""

    def rule(i: Instruction) -> Shape:
        first, *rest = group = arrays(i, count)
        for other in rest:
            if not other.matches(first):
                same_dims(group, f"the operands of {i.opcode}")
                raise Misfit(f"the operands of {i.opcode} must have one element type.", fix="Add a convert.")
        of_kind(first, kinds, f"the operands of {i.opcode}")
        return first.with_dtype(result(first.dtype)) if result else first

    return rule


def as_declared(i: Instruction) -> Shape:
    return i.shape


def unchanged(i: Instruction) -> Shape:
    return shapes(i, 1)[0]


def iota(i: Instruction) -> Shape:
    shapes(i, 0)
    if not 0 <= need(i, "iota_dimension") < declared(i).rank:
        raise bad(i, "iota_dimension", f"is not a dimension of {plain(i.shape)}")
    return i.shape


def compare(i: Instruction) -> Shape:
    operand = uniform(2, ANY)(i)
    allowed = _DIRECTIONS[:2] if operand.dtype.kind == "complex" else _DIRECTIONS
    if need(i, "direction") not in allowed:
        raise bad(i, "direction", f"must be one of {', '.join(allowed)}")
    if operand.dtype.kind not in _COMPARISON_TYPES.get(i.get("type"), ANY if i.get("type") is None else ()):
        raise bad(i, "type", f"does not suit {operand.dtype}")
    return operand.with_dtype(PRED)


def complex_(i: Instruction) -> Shape:
    part = uniform(2, FLOAT)(i)
    if part.dtype not in (F32, F64):
        raise Misfit(f"complex takes f32 or f64 parts, not {part.dtype}.")
    return part.with_dtype(C64 if part.dtype is F32 else C128)


def convert(i: Instruction) -> Shape:
    return arrays(i, 1)[0].with_dtype(declared(i).dtype)


def bitcast_convert(i: Instruction) -> Shape:
    """A narrower type adds a last dimension for the pieces, and a wider one takes it away."""
    (operand,), dtype = arrays(i, 1), declared(i).dtype
    old, new = operand.dtype.bits, dtype.bits
    if max(old, new) % min(old, new):
        raise Misfit(f"{operand.dtype} and {dtype} do not divide into each other.")
    if new > old and operand.dims[-1:] != (new // old,):
        raise Misfit(f"one {dtype} is made of {new // old} {operand.dtype}, so that must be the operand's last size.")
    return Shape.array(dtype, operand.dims[:-1] if new > old else operand.dims + (old // new,) * (new < old))


def reduce_precision(i: Instruction) -> Shape:
    for key, least in (("exponent_bits", 1), ("mantissa_bits", 0)):
        if need(i, key) < least:
            raise bad(i, key, f"must be at least {least}")
    return uniform(1, FLOAT)(i)


def select(i: Instruction) -> Shape:
    condition, on_true, on_false = arrays(i, 3)
    same(on_false, on_true, "the third operand of select")
    same(condition, Shape.array(PRED, on_true.dims if condition.rank else ()), "the first operand of select")
    return on_true


def clamp(i: Instruction) -> Shape:
    low, operand, high = arrays(i, 3)
    of_kind(operand, ORDERED, "the operands of clamp")
    for bound in (low, high):
        same(bound, operand if bound.rank else Shape(operand.dtype), "a bound of clamp")
    return operand


def map_(i: Instruction) -> Shape:
    operands = arrays(i)
    same_dims(operands, "the operands of map")
    signature(need(i, "to_apply"), "to_apply", scalars(operands), Shape(declared(i).dtype))
    return operands[0].with_dtype(i.dtype)


def broadcast(i: Instruction) -> Shape:
    (operand,), result = arrays(i, 1), declared(i)
    one_each(i, "dimensions", operand.rank)
    for size, axis in zip(operand.dims, axes(i, result.rank, "dimensions"), strict=True):
        if size != result.dims[axis]:
            raise bad(i, "dimensions", f"puts a size of {size} where {plain(result)} has {result.dims[axis]}")
    return result.with_dtype(operand.dtype)


def reshape(i: Instruction) -> Shape:
    (operand,) = arrays(i, 1)
    if operand.size != declared(i).size:
        raise Misfit(f"reshape cannot turn {operand.size} elements into {i.shape.size}.")
    return i.shape.with_dtype(operand.dtype)


def bitcast(i: Instruction) -> Shape:
    (operand,), result = arrays(i, 1), declared(i)
    are_packed = operand.size * operand.dtype.bits == result.size * result.dtype.bits
    if operand.bytes != result.bytes and not are_packed:
        raise Misfit(f"bitcast cannot turn {operand.bytes} bytes into {result.bytes}.")
    return result


def transpose(i: Instruction) -> Shape:
    (operand,), order = arrays(i, 1), need(i, "dimensions")
    if sorted(order) == list(range(operand.rank)):
        result = Shape.array(operand.dtype, (operand.dims[d] for d in order))
        if result.dims == i.shape.dims or sorted(result.dims) != sorted(i.shape.dims):
            return result
        raise bad(i, "dimensions", f"gives {plain(result)}", _permutation_hint(operand, i.shape))
    faults = {
        "repeats": [d for d in range(operand.rank) if order.count(d) > 1],
        "omits": [d for d in range(operand.rank) if d not in order],
        "has no use for": [d for d in order if not 0 <= d < operand.rank],
    }
    problem = " and ".join(f"{verb} {found[0]}" for verb, found in faults.items() if found)
    raise bad(i, "dimensions", problem, _permutation_hint(operand, i.shape))


def _permutation_hint(operand: Shape, result: Shape) -> str:
    if sorted(operand.dims) != sorted(result.dims):
        return ""
    order: list[int] = []
    for size in result.dims:
        order.append(next(d for d in range(operand.rank) if operand.dims[d] == size and d not in order))
    return f"Write dimensions={braces(order)} to get the declared {plain(result)}."


def reverse(i: Instruction) -> Shape:
    (operand,) = arrays(i, 1)
    axes(i, operand.rank, "dimensions")
    return operand


def slice_(i: Instruction) -> Shape:
    (operand,) = arrays(i, 1)
    for size, (start, stop, step) in zip(operand.dims, one_each(i, "slice", operand.rank), strict=True):
        if not 0 <= start <= stop <= size or step < 1:
            raise bad(i, "slice", f"needs 0 <= start <= stop <= {size} and a positive step in [{start}:{stop}:{step}]")
    return Shape.array(operand.dtype, (len(range(*dim)) for dim in i["slice"]))


def _check_starts(i: Instruction, starts: Sequence[Shape], rank: int) -> None:
    if len(starts) != rank or any(start.rank or not start.dtype.is_integer for start in starts):
        raise Misfit(f"{i.opcode} needs one integer scalar for the start in each of {rank} dimensions.")


def fits(sizes: Sequence[int], dims: Sequence[int]) -> bool:
    return len(sizes) == len(dims) and all(0 <= size <= dim for size, dim in zip(sizes, dims, strict=True))


def dynamic_slice(i: Instruction) -> Shape:
    operand, *starts = arrays(i)
    _check_starts(i, starts, operand.rank)
    if not fits(need(i, "dynamic_slice_sizes"), operand.dims):
        raise bad(i, "dynamic_slice_sizes", f"does not fit in {plain(operand)}")
    return Shape.array(operand.dtype, i["dynamic_slice_sizes"])


def dynamic_update_slice(i: Instruction) -> Shape:
    operand, update, *starts = arrays(i, least=2)
    _check_starts(i, starts, operand.rank)
    if update.dtype is not operand.dtype or not fits(update.dims, operand.dims):
        raise Misfit(f"the update {plain(update)} does not fit in {plain(operand)}.")
    return operand


def pad(i: Instruction) -> Shape:
    operand, value = arrays(i, 2)
    same(value, Shape(operand.dtype), "the padding value")
    pairs = zip(operand.dims, one_each(i, "padding", operand.rank), strict=True)
    dims = [low + size + max(size - 1, 0) * interior + high for size, (low, high, interior) in pairs]
    if any(size < 0 for size in dims) or any(dim.interior < 0 for dim in i["padding"]):
        raise bad(i, "padding", "gives a negative size or interior")
    return Shape.array(operand.dtype, dims)


def concatenate(i: Instruction) -> Shape:
    operands = arrays(i)
    first = operands[0]
    axis = one_axis(i, first.rank)

    def resized(size: int) -> Shape:
        return Shape.array(first.dtype, (*first.dims[:axis], size, *first.dims[axis + 1 :]))

    for operand in operands:
        same(operand, resized(operand.dims[axis]) if operand.rank == first.rank else first, "each operand")
    return resized(sum(operand.dims[axis] for operand in operands))


def tuple_(i: Instruction) -> Shape:
    return Shape.tuple_of(shapes(i, least=0))


def get_tuple_element(i: Instruction) -> Shape:
    (operand,) = shapes(i, 1)
    part = operand.at((need(i, "index"),))
    if part is None:
        raise bad(i, "index", f"is not an element of %{i.operands[0].name}")
    return part


def call(i: Instruction) -> Shape:
    return signature(need(i, "to_apply"), "to_apply", shapes(i, least=0))


def fusion(i: Instruction) -> Shape:
    return signature(need(i, "calls"), "calls", shapes(i, least=0))


def while_(i: Instruction) -> Shape:
    state = shapes(i, 1)
    signature(need(i, "condition"), "condition", state, Shape(PRED))
    return signature(need(i, "body"), "body", state, state[0])


def conditional(i: Instruction) -> Shape:
    selector, *arguments = shapes(i, least=2)
    keys = (
        ["branch_computations"] if "branch_computations" in i.attributes else ["true_computation", "false_computation"]
    )
    for key in keys:
        need(i, key)
    if len(i.branches) != len(arguments):
        raise Misfit(f"conditional has {len(i.branches)} branches, but {len(arguments)} operands for them.")
    is_two_way = len(keys) == 2 or (selector.dtype is PRED and len(arguments) == 2)
    same(selector, Shape(PRED if is_two_way else S32), "the first operand of conditional")
    for branch, argument in zip(i.branches, arguments, strict=True):
        signature(branch, keys[0], [argument], i.branches[0].root.shape)
    return i.branches[0].root.shape


def after_all(i: Instruction) -> Shape:
    return Shape(TOKEN)


def add_dependency(i: Instruction) -> Shape:
    return shapes(i, 2)[0]


def copy_start(i: Instruction) -> Shape:
    return Shape.tuple_of([*shapes(i, 1) * 2, Shape(U32)])


def async_start(i: Instruction) -> Shape:
    """The shape holds the operands, the result, and whatever else the back end needs."""
    result = signature(need(i, "calls"), "calls", shapes(i, least=0))
    return Shape.tuple_of([*stated(i).parts[:1], result, *i.shape.parts[2:]])


def done(starts: Sequence[str], part: int) -> ShapeRule:
    """Return the rule of an op that ends an asynchronous one, and gives this part of its tuple."""

    def rule(i: Instruction) -> Shape:
        state = shapes(i, 1)[0].at([part])
        if state is None or (
            i.operands[0].opcode.endswith(("-start", "-update")) and i.operands[0].opcode not in starts
        ):
            raise Misfit(f"{i.opcode} takes the result of {starts[0]}.")
        return state

    return rule


def custom_call(i: Instruction) -> Shape:
    return unchanged(i) if need(i, "custom_call_target") in ANNOTATIONS else stated(i)


def sort(i: Instruction) -> Shape:
    operands = arrays(i)
    same_dims(operands, "the operands of sort")
    one_axis(i, operands[0].rank)
    signature(need(i, "to_apply"), "to_apply", [s for s in scalars(operands) for _ in range(2)], Shape(PRED))
    return one_or_tuple(operands)


def topk(i: Instruction) -> Shape:
    (operand,) = arrays(i, 1)
    of_kind(operand, ORDERED, "the operand of topk")
    if not fits([need(i, "k")], operand.dims[-1:]):
        raise bad(i, "k", f"does not fit in the last dimension of {plain(operand)}")
    return Shape.tuple_of(Shape.array(dtype, (*operand.dims[:-1], i["k"])) for dtype in (operand.dtype, S32))


def _check_square(i: Instruction, matrix: Shape) -> None:
    of_kind(matrix, INEXACT, f"the matrix of {i.opcode}")
    if matrix.rank < 2 or matrix.dims[-1] != matrix.dims[-2]:
        raise Misfit(f"{i.opcode} needs square matrices, not {plain(matrix)}.")


def cholesky(i: Instruction) -> Shape:
    (matrix,) = arrays(i, 1)
    _check_square(i, matrix)
    return matrix


def triangular_solve(i: Instruction) -> Shape:
    matrix, right = arrays(i, 2)
    _check_square(i, matrix)
    if i["transpose_a"] not in ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"):
        raise bad(i, "transpose_a", "must be NO_TRANSPOSE, TRANSPOSE or ADJOINT")
    free = right.dims[-1 if i["left_side"] else -2] if right.rank >= 2 else 1
    sizes = (matrix.dims[-1], free) if i["left_side"] else (free, matrix.dims[-1])
    same(right, Shape.array(matrix.dtype, matrix.dims[:-2] + sizes), "the right-hand side")
    return right
