"""Shape rules of sorting, linear algebra, Fourier transforms, batch normalization and random bits."""

from __future__ import annotations

from xlaviz.hlo.module import Instruction
from xlaviz.hlo.rule_checks import (
    ShapeRuleError,
    array_shapes,
    attribute_error,
    check_kind,
    check_same_dims,
    check_shape,
    check_signature,
    declared_shape,
    one_or_tuple,
    required,
    scalars,
    shape_text,
    single_dimension,
)
from xlaviz.hlo.shape import C64, C128, PRED, S32, U64, Shape
from xlaviz.hlo.shape_rules import FLOAT, INEXACT, ORDERED, fits, part_type


def sort(i: Instruction) -> Shape:
    operands = array_shapes(i)
    check_same_dims(operands, "the operands of sort")
    single_dimension(i, operands[0].rank)
    check_signature(required(i, "to_apply"), "to_apply", [s for s in scalars(operands) for _ in range(2)], Shape(PRED))
    return one_or_tuple(operands)


def topk(i: Instruction) -> Shape:
    (operand,) = array_shapes(i, 1)
    check_kind(operand, ORDERED, "the operand of topk")
    if not fits([required(i, "k")], operand.dims[-1:]):
        raise attribute_error(i, "k", f"does not fit in the last dimension of {shape_text(operand)}")
    return Shape.tuple_of(Shape.array(dtype, (*operand.dims[:-1], i["k"])) for dtype in (operand.dtype, S32))


def _check_square(i: Instruction, matrix: Shape) -> None:
    check_kind(matrix, INEXACT, f"the matrix of {i.opcode}")
    if matrix.rank < 2 or matrix.dims[-1] != matrix.dims[-2]:
        raise ShapeRuleError(f"{i.opcode} needs square matrices, not {shape_text(matrix)}.")


def cholesky(i: Instruction) -> Shape:
    (matrix,) = array_shapes(i, 1)
    _check_square(i, matrix)
    return matrix


def triangular_solve(i: Instruction) -> Shape:
    matrix, right = array_shapes(i, 2)
    _check_square(i, matrix)
    if i["transpose_a"] not in ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"):
        raise attribute_error(i, "transpose_a", "must be NO_TRANSPOSE, TRANSPOSE or ADJOINT")
    free = right.dims[-1 if i["left_side"] else -2] if right.rank >= 2 else 1
    sizes = (matrix.dims[-1], free) if i["left_side"] else (free, matrix.dims[-1])
    check_shape(right, Shape.array(matrix.dtype, matrix.dims[:-2] + sizes), "the right-hand side")
    return right


def fft(i: Instruction) -> Shape:
    """The last dimensions are transformed. In the very last, n real values have a spectrum of n // 2 + 1 values."""
    (x,), form, lengths = array_shapes(i, 1), required(i, "fft_type"), required(i, "fft_length")
    if form not in ("FFT", "IFFT", "RFFT", "IRFFT"):
        raise attribute_error(i, "fft_type", "must be FFT, IFFT, RFFT or IRFFT")
    complex_type = next((t for t in (C64, C128) if x.dtype is (part_type(t) if form == "RFFT" else t)), None)
    if complex_type is None:
        raise attribute_error(i, "fft_type", f"does not suit {x.dtype}")
    if not 1 <= len(lengths) <= min(x.rank, 3) or min(lengths) < 0:
        raise attribute_error(i, "fft_length", f"must give the sizes of the last 1 to {min(x.rank, 3)} dimensions")
    batch = x.dims[: -len(lengths)]
    half = (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1) if "R" in form else lengths
    signal = Shape.array(part_type(complex_type) if "R" in form else complex_type, batch + lengths)
    spectrum = Shape.array(complex_type, batch + half)
    operand, result = (spectrum, signal) if form.startswith("I") else (signal, spectrum)
    check_shape(x, operand, "the operand of fft", "fft_length")
    return result


def _batch_norm_shapes(i: Instruction, count: int, vectors: tuple[str, ...]) -> tuple[Shape, Shape]:
    """Check the operand and the vectors that follow it. Return the shapes of the operand and of a vector."""
    operand, *others = array_shapes(i, count)
    check_kind(operand, FLOAT, f"the operand of {i.opcode}")
    required(i, "epsilon")
    if not 0 <= required(i, "feature_index") < operand.rank:
        raise attribute_error(i, "feature_index", f"is not a dimension of {shape_text(operand)}")
    vector = Shape.array(operand.dtype, [operand.dims[i["feature_index"]]])
    for found, name in zip(others, vectors, strict=False):
        check_shape(found, vector, f"the {name}")
    return operand, vector


def batch_norm_training(i: Instruction) -> Shape:
    """The results are the normalized operand, and the mean and variance of each feature."""
    operand, vector = _batch_norm_shapes(i, 3, ("scale", "offset"))
    return Shape.tuple_of([operand, vector, vector])


def batch_norm_inference(i: Instruction) -> Shape:
    return _batch_norm_shapes(i, 5, ("scale", "offset", "mean", "variance"))[0]


def batch_norm_grad(i: Instruction) -> Shape:
    """The results are the gradients of the operand, the scale and the offset."""
    operand, vector = _batch_norm_shapes(i, 5, ("scale", "mean", "variance"))
    check_shape(i.operands[4].shape, operand, "the output's gradient")
    return Shape.tuple_of([operand, vector, vector])


def rng_bit_generator(i: Instruction) -> Shape:
    (state,), bits = array_shapes(i, 1), declared_shape(i).at([1])
    if state.dtype is not U64 or state.dims not in ((2,), (3,)):
        raise ShapeRuleError(f"the state of rng-bit-generator must be u64[2] or u64[3], not {shape_text(state)}.")
    if i["algorithm"] == "rng_three_fry":
        check_shape(state, Shape.array(U64, [2]), "the state of rng_three_fry")
    if bits is None or not bits.dtype.is_integer:
        raise ShapeRuleError("rng-bit-generator gives a tuple of the next state and an array of integers.")
    return Shape.tuple_of([state, bits])
