"""Decomposing XLA's custom calls to cuBLAS, cuDNN, CUB and LAPACK into plain HLO. Workspaces become zeros."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xlaviz.analysis.library import target
from xlaviz.analysis.passes.dots import DotOperand, product
from xlaviz.analysis.passes.naming import with_unique_names
from xlaviz.errors import ShapeError
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, ConvDims, Instruction, WindowDim
from xlaviz.hlo.ops import check
from xlaviz.hlo.shape import F32, Shape


def sigmoid(x: Instruction) -> Instruction:
    return build.elementwise("logistic", x)


def gelu(x: Instruction) -> Instruction:
    """The tanh approximation, which is the one that cuBLASLt computes."""
    cube = build.elementwise("multiply", x, build.elementwise("multiply", x, x))
    inner = scaled(build.elementwise("add", x, scaled(cube, 0.044715)), math.sqrt(2 / math.pi))
    return build.elementwise("multiply", scaled(x, 0.5), build.with_scalar("add", build.elementwise("tanh", inner), 1))


def relu(x: Instruction) -> Instruction:
    return build.with_scalar("maximum", x, 0)


def where_positive(x: Instruction, otherwise: Instruction) -> Instruction:
    return build.elementwise("select", build.compare(x, "GT", build.full(x.shape, 0)), x, otherwise)


def scaled(x: Instruction, factor: complex) -> Instruction:
    return x if factor == 1 else build.with_scalar("multiply", x, factor if factor.imag else factor.real)


def plus(x: Instruction, term: Instruction, factor: float = 1, along: int | None = None) -> Instruction:
    """Return `x + factor * term` in the type of x. The term has x's size, or is a vector `along` one dimension."""
    term = scaled(build.convert(term, x.dtype), factor)
    expanded = build.reshape(term, x.shape.dims) if along is None else build.broadcast(term, x.shape.dims, [along])
    return build.elementwise("add", x, expanded)


MATMUL_ACTIVATIONS: dict[str, Callable[[Instruction], Instruction]] = {
    "RELU": relu,
    "GELU": gelu,
    "SILU": lambda x: build.elementwise("multiply", x, sigmoid(x)),
}
CONVOLUTION_ACTIVATIONS: dict[str, Callable[[Instruction, float], Instruction]] = {
    "kNone": lambda x, _: x,
    "kRelu": lambda x, _: relu(x),
    "kRelu6": lambda x, _: build.with_scalar("minimum", relu(x), 6),
    "kSigmoid": lambda x, _: sigmoid(x),
    "kTanh": lambda x, _: build.elementwise("tanh", x),
    "kElu": lambda x, _: where_positive(x, build.elementwise("exponential-minus-one", x)),
    "kLeakyRelu": lambda x, slope: where_positive(x, scaled(x, slope)),
}


def matmul(call: Instruction) -> list[Instruction] | None:
    """Return `activation(alpha * a @ b + beta * c + bias)`. An AUX epilogue also returns the activation's input."""
    config = call["backend_config"].get("gemm_backend_config", call["backend_config"])
    numbers, result = config["dot_dimension_numbers"], call.shape.leaves[0]
    epilogue = config.get("epilogue", "DEFAULT").split("_")
    if not set(epilogue) <= {"DEFAULT", "BIAS", "AUX", *MATMUL_ACTIVATIONS}:
        return None

    def dimensions(key: str) -> tuple[int, ...]:
        return tuple(map(int, numbers.get(f"{key}_dimensions", ())))

    a, b, *extra = call.operands
    lhs = DotOperand(a, dimensions("lhs_batch"), dimensions("lhs_contracting"))
    rhs = DotOperand(b, dimensions("rhs_batch"), dimensions("rhs_contracting"))
    alpha, beta = complex(config.get("alpha_real", 0), config.get("alpha_imag", 0)), config.get("beta", 0)
    is_plain = (alpha, beta, epilogue) == (1, 0, ["DEFAULT"])
    dtype = F32 if result.dtype.bits == 16 and not is_plain else result.dtype
    x = scaled(build.reshape(product(lhs, rhs, dtype, call.replace(attributes={})), result.dims), alpha)
    if beta:
        x = plus(x, extra[0], beta)
    if "BIAS" in epilogue:
        x = plus(x, extra[1 if beta else 0], along=result.layout[0])
    activation = next((MATMUL_ACTIVATIONS[word] for word in epilogue if word in MATMUL_ACTIVATIONS), lambda x: x)
    return [activation(x), x] if "AUX" in epilogue else [activation(x)]


def convolution(
    call: Instruction, x: Instruction, kernel: Instruction, labels: ConvDims, window: Sequence[WindowDim], **groups: int
) -> Instruction:
    """Return a convolution whose high padding is whatever gives the call's result shape."""
    result, fitted = call.shape.leaves[0], []
    for w, source, dest in zip(window, labels.input[2:], labels.output[2:], strict=True):
        needed = (result.dims[dest] - 1) * w.stride + (w.size - 1) * w.window_dilation
        fitted.append(w._replace(high=needed - (x.shape.dims[source] - 1) * w.base_dilation - w.low))
    shape = Shape.array(result.dtype, result.dims)
    made = build.op("convolution", shape, x, kernel, window=tuple(fitted), dim_labels=labels, **groups)
    return build.named_like(made, call)


def swapped(dims: tuple[int, ...]) -> tuple[int, ...]:
    return (dims[1], dims[0], *dims[2:])


def forward(call: Instruction) -> list[Instruction] | None:
    """Return `activation(scale * conv(x, kernel) + side_scale * side + bias)`."""
    config = call.get("backend_config", {})
    config = config.get("cudnn_conv_backend_config", config)
    activation = CONVOLUTION_ACTIVATIONS.get(config.get("activation_mode", "kNone"))
    x, kernel, *extra = call.operands
    if activation is None or x.dtype.kind != "float":
        return None
    labels, groups = call["dim_labels"], call.get("feature_group_count", 1)
    y = convolution(call, x, kernel, labels, call["window"], feature_group_count=groups)
    y = scaled(y, config.get("conv_result_scale", 1))
    if extra[1:]:
        y = plus(y, extra[1], config.get("side_input_scale", 0))
    if extra:
        y = plus(y, extra[0], along=labels.output[1])
    return [activation(y, config.get("leakyrelu_alpha", 0))]


def backward_input(call: Instruction) -> list[Instruction]:
    """Return the input's gradient. The attributes are the forward convolution's, so strides become dilations."""
    gradient, kernel = call.operands
    labels, groups = call["dim_labels"], call.get("feature_group_count", 1)
    outputs, inputs, *spatial = build.pick(kernel.shape.dims, labels.kernel)
    by_group = build.reshape(
        build.transpose(kernel, labels.kernel), (groups, outputs // groups, inputs, math.prod(spatial))
    )
    kernel = build.reshape(build.transpose(by_group, (0, 2, 1, 3)), (groups * inputs, outputs // groups, *spatial))
    window = [
        WindowDim(w.size, 1, (w.size - 1) * w.window_dilation - w.low, 0, w.stride, w.window_dilation, not w.reversed)
        for w in call["window"]
    ]
    labels = ConvDims(labels.output, tuple(range(kernel.shape.rank)), labels.input)
    return [convolution(call, gradient, kernel, labels, window, feature_group_count=groups)]


def backward_filter(call: Instruction) -> list[Instruction] | None:
    """Return the filter's gradient: the input convolved with the output's gradient, batch and features swapped."""
    x, gradient = call.operands
    labels, groups = call["dim_labels"], call.get("feature_group_count", 1)
    if any(w.reversed for w in call["window"]):
        return None
    sizes = build.pick(gradient.shape.dims, labels.output[2:])
    window = [
        WindowDim(n, w.window_dilation, w.low, 0, 1, w.stride) for n, w in zip(sizes, call["window"], strict=True)
    ]
    labels = ConvDims(swapped(labels.input), swapped(labels.output), swapped(labels.kernel))
    return [convolution(call, x, gradient, labels, window, batch_group_count=groups)]


def radix_sort(call: Instruction) -> list[Instruction]:
    """Return a stable sort by the first operand along the last dimension, in which -0 and 0 are equal."""
    keys = call.operands[0]
    arguments = [build.parameter(n, Shape(call.operands[n // 2].dtype)) for n in range(2 * len(call.operands))]
    a, b = arguments[:2]
    descending = call.get("backend_config", {}).get("descending") in (True, "true")
    if keys.dtype.kind == "float":
        a, b = (build.with_scalar("add", key, 0) for key in (a, b))
    order = build.compare(a, "GT" if descending else "LT", b)
    if keys.dtype.kind == "float":
        order = build.with_attributes(order, type="TOTALORDER")
    shape = build.pack(call.operands).shape.row_major()
    comparator = with_unique_names(Computation.of(f"{call.name}.compare", arguments, order))
    made = build.op(
        "sort", shape, *call.operands, dimensions=(keys.shape.rank - 1,), is_stable=True, to_apply=comparator
    )
    return build.unpack(build.named_like(made, call))


def top_k(call: Instruction) -> list[Instruction]:
    shape = Shape.tuple_of(call.shape.parts[:2]).row_major()
    made = build.op("topk", shape, call.operands[0], k=shape.parts[0].dims[-1], largest=True)
    return build.unpack(build.named_like(made, call))


def solve(call: Instruction, **options: object) -> list[Instruction]:
    a, b = call.operands[:2]
    return [build.named_like(build.op("triangular-solve", b.shape.row_major(), a, b, **options), call)]


def cublas_solve(call: Instruction) -> list[Instruction]:
    config = call["backend_config"]
    flags = {key: config.get(key) is True for key in ("left_side", "lower", "unit_diagonal")}
    return solve(call, **flags, transpose_a=config["transpose_a"])


def lapack_solve(call: Instruction) -> list[Instruction] | None:
    """Return a triangular solve from LAPACK's option letters, or None for a call that also scales its result."""
    side, triangle, diagonal, form = (chr(call["backend_config"][key]) for key in ("side", "uplo", "diag", "trans_x"))
    form = {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}[form]
    flags = {"left_side": side == "L", "lower": triangle == "L", "unit_diagonal": diagonal == "U"}
    return None if call.operands[2:] else solve(call, **flags, transpose_a=form)


DECOMPOSITIONS: dict[str, Callable[[Instruction], list[Instruction] | None]] = {
    **dict.fromkeys(("__cublas$gemm", "__cublas$lt$matmul"), matmul),
    **dict.fromkeys(("__cudnn$convForward", "__cudnn$convBiasActivationForward"), forward),
    "__cudnn$convBackwardInput": backward_input,
    "__cudnn$convBackwardFilter": backward_filter,
    "__cub$DeviceRadixSort": radix_sort,
    **{f"xla.gpu.ext.cub_sort_{form}": radix_sort for form in ("keys", "pairs", "unassigned_scratch_size")},
    **dict.fromkeys(("TopK", "__gpu$TopK"), top_k),
    "__cublas$triangularSolve": cublas_solve,
    **{f"lapack_{letter}trsm_ffi": lapack_solve for letter in "sdcz"},
    "AllocateBuffer": lambda call: [],
}


MALFORMED = (ShapeError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError)
"""The errors that decomposing raises if a call's operands or configuration are not as XLA writes them."""


def _decompose(call: Instruction) -> Computation | None:
    parameters = tuple(build.parameter(n, x.shape).replace(origin=call.origin) for n, x in enumerate(call.operands))
    values = DECOMPOSITIONS[target(call)](call.replace(operands=parameters))
    if values is None:
        return None
    results = [
        build.convert(values[n], shape.dtype) if n < len(values) else build.full(shape, 0)
        for n, shape in enumerate(call.shape.leaves)
    ]
    body = Computation.of(call.name, parameters, build.tuple_of(results) if call.shape.is_tuple else results[0])
    for instruction in body.instructions:
        check(instruction)
    return body if body.root.shape.matches(call.shape) else None


def decompose(call: Instruction) -> Computation | None:
    """Return a computation that does what a custom call does, or None if the call is unknown or malformed."""
    try:
        return _decompose(call) if target(call) in DECOMPOSITIONS else None
    except MALFORMED:
        return None
