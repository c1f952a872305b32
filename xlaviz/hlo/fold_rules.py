"""Shape rules of reductions, products, gather and scatter. `shape_rules` describes the conventions."""

from __future__ import annotations

from collections.abc import Sequence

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
    one_or_tuple,
    per_dimension,
    required,
    scalars,
    shape_text,
)
from xlaviz.hlo.shape import PRED, Shape
from xlaviz.hlo.shape_rules import INTEGER, fits


def _without(dims: Sequence[int], dropped: Sequence[int]) -> list[int]:
    return [size for d, size in enumerate(dims) if d not in dropped]


def _check_combiner(i: Instruction, key: str, inputs: Sequence[Shape]) -> None:
    elements = scalars(inputs)
    check_signature(required(i, key), key, elements * 2, one_or_tuple(elements))


def _reduced_inputs(i: Instruction) -> list[Shape]:
    operands = array_shapes(i, least=2)
    if len(operands) % 2:
        raise ShapeRuleError(
            f"{i.opcode} takes its inputs and then one init value for each, not {len(operands)} operands."
        )
    inputs, inits = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    check_same_dims(inputs, f"the inputs of {i.opcode}")
    for init, element in zip(inits, scalars(inputs), strict=True):
        check_shape(init, element, "the init value")
    _check_combiner(i, "to_apply", inputs)
    return inputs


def reduce(i: Instruction) -> Shape:
    inputs = _reduced_inputs(i)
    dims = _without(inputs[0].dims, dimension_numbers(i, inputs[0].rank, "dimensions"))
    return one_or_tuple([Shape.array(shape.dtype, dims) for shape in inputs])


def _window_counts(i: Instruction, dims: Sequence[int], least_size: int = 1) -> list[int]:
    """Return how many positions the window can take along each dimension."""
    counts = []
    for size, w in zip(dims, per_dimension(i, "window", len(dims)), strict=True):
        if w.size < least_size or min(w.stride, w.base_dilation, w.window_dilation) < 1:
            raise attribute_error(i, "window", "needs positive sizes, strides and dilations")
        padded = w.low + (size and (size - 1) * w.base_dilation + 1) + w.high
        span = w.size and (w.size - 1) * w.window_dilation + 1
        counts.append(max((padded - span) // w.stride + 1, 0))
    return counts


def reduce_window(i: Instruction) -> Shape:
    inputs = _reduced_inputs(i)
    dims = _window_counts(i, inputs[0].dims)
    return one_or_tuple([Shape.array(shape.dtype, dims) for shape in inputs])


def select_and_scatter(i: Instruction) -> Shape:
    operand, source, init = array_shapes(i, 3)
    check_shape(source, Shape.array(operand.dtype, _window_counts(i, operand.dims)), "the source")
    check_shape(init, Shape(operand.dtype), "the init value")
    check_signature(required(i, "select"), "select", [init, init], Shape(PRED))
    _check_combiner(i, "scatter", [operand])
    return operand


def _check_paired(i: Instruction, left: Shape, left_key: str, right: Shape, right_key: str) -> None:
    sizes = [left.dims[d] for d in i[left_key]], [right.dims[d] for d in i[right_key]]
    if sizes[0] != sizes[1]:
        raise attribute_error(i, right_key, f"picks sizes {sizes[1]}, but {left_key} picks {sizes[0]}")


def _product_type(i: Instruction, operands: Sequence[Shape], dims: Sequence[int]) -> Shape:
    """Return the result's shape. It has the declared type, which must be complex if an operand is."""
    if declared_array(i).dtype.kind != "complex" and any(shape.dtype.kind == "complex" for shape in operands):
        raise ShapeRuleError(f"a {i.opcode} of complex operands cannot give {i.dtype}.")
    return Shape.array(i.dtype, dims)


def dot(i: Instruction) -> Shape:
    lhs, rhs = array_shapes(i, 2)
    lhs_free = _without(lhs.dims, dimension_numbers(i, lhs.rank, "lhs_batch_dims", "lhs_contracting_dims"))
    rhs_free = _without(rhs.dims, dimension_numbers(i, rhs.rank, "rhs_batch_dims", "rhs_contracting_dims"))
    for role in ("batch", "contracting"):
        _check_paired(i, lhs, f"lhs_{role}_dims", rhs, f"rhs_{role}_dims")
    return _product_type(i, (lhs, rhs), [lhs.dims[d] for d in i["lhs_batch_dims"]] + lhs_free + rhs_free)


def convolution(i: Instruction) -> Shape:
    (image, kernel), labels = array_shapes(i, 2), required(i, "dim_labels")
    if not image.rank == kernel.rank == len(labels.input):
        raise attribute_error(i, "dim_labels", f"is for operands with {len(labels.input)} dimensions")
    batch, features, *spatial = (image.dims[d] for d in labels.input)
    outputs, inputs, *taps = (kernel.dims[d] for d in labels.kernel)
    feature_groups, batch_groups = i["feature_group_count"], i["batch_group_count"]
    if feature_groups < 1 or features != inputs * feature_groups or outputs % feature_groups:
        problem = f"does not suit {features} input features and a kernel from {inputs} to {outputs}"
        raise attribute_error(i, "feature_group_count", problem)
    if batch_groups < 1 or batch % batch_groups or outputs % batch_groups or min(feature_groups, batch_groups) > 1:
        raise attribute_error(i, "batch_group_count", f"does not suit a batch of {batch} and {outputs} output features")
    sizes = [batch // batch_groups, outputs, *_window_counts(i, spatial, least_size=0)]
    if [w.size for w in i["window"]] != taps:
        raise attribute_error(i, "window", f"must have the kernel's sizes {taps}")
    return _product_type(i, (image, kernel), [sizes[labels.output.index(d)] for d in range(image.rank)])


def _index_batch(i: Instruction, operand: Shape, indices: Shape, keys: tuple[str, str, str]) -> list[int]:
    """Check how the index array addresses the operand. Return its sizes without the index vector's dimension."""
    index_map, operand_batch, index_batch = keys
    check_kind(indices, INTEGER, f"the indices of {i.opcode}")
    vector = required(i, "index_vector_dim")
    if not 0 <= vector <= indices.rank:
        raise attribute_error(i, "index_vector_dim", f"must be from 0 to {indices.rank}")
    per_dimension(i, index_map, (*indices.dims, 1)[vector])
    dimension_numbers(i, operand.rank, index_map, operand_batch)
    if vector in dimension_numbers(i, indices.rank, index_batch):
        raise attribute_error(i, index_batch, "must not hold index_vector_dim")
    _check_paired(i, operand, operand_batch, indices, index_batch)
    return _without(indices.dims, [vector])


def _window_axes(i: Instruction, key: str, count: int, rank: int) -> tuple[int, ...]:
    per_dimension(i, key, count)
    if list(dimension_numbers(i, rank, key)) != sorted(i[key]):
        raise attribute_error(i, key, "must be in rising order")
    return i[key]


def gather(i: Instruction) -> Shape:
    operand, indices = array_shapes(i, 2)
    dims = _index_batch(
        i, operand, indices, ("start_index_map", "operand_batching_dims", "start_indices_batching_dims")
    )
    if not fits(required(i, "slice_sizes"), operand.dims):
        raise attribute_error(i, "slice_sizes", f"does not fit in {shape_text(operand)}")
    dropped = dimension_numbers(i, operand.rank, "collapsed_slice_dims", "operand_batching_dims")
    window = _without(i["slice_sizes"], dropped)
    for axis, size in zip(_window_axes(i, "offset_dims", len(window), len(dims) + len(window)), window, strict=True):
        dims.insert(axis, size)
    result = Shape.array(operand.dtype, dims)
    if any(i["slice_sizes"][d] not in ((1,) if result.size else (0, 1)) for d in dropped):
        raise attribute_error(i, "slice_sizes", "must be 1 in collapsed and batching dimensions")
    return result


def scatter(i: Instruction) -> Shape:
    operands = array_shapes(i, least=3)
    count = len(operands) // 2
    if len(operands) % 2 == 0:
        raise ShapeRuleError(
            f"scatter takes its inputs, the indices, and updates for each input, not {len(operands)} operands."
        )
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    check_same_dims(inputs, "the inputs of scatter")
    keys = ("scatter_dims_to_operand_dims", "input_batching_dims", "scatter_indices_batching_dims")
    batch = _index_batch(i, inputs[0], indices, keys)
    window_limits = _without(
        inputs[0].dims, dimension_numbers(i, inputs[0].rank, "inserted_window_dims", "input_batching_dims")
    )
    dims = updates[0].dims
    window = _window_axes(i, "update_window_dims", len(window_limits), len(dims))
    if not fits([dims[d] for d in window], window_limits):
        raise attribute_error(i, "update_window_dims", f"picks a window that does not fit in {shape_text(inputs[0])}")
    if _without(dims, window) != batch:
        raise ShapeRuleError(f"apart from their window, the updates must have the sizes {batch} of the indices.")
    for target, update in zip(inputs, updates, strict=True):
        check_shape(update, Shape.array(target.dtype, dims), "the updates")
    _check_combiner(i, "to_apply", inputs)
    return one_or_tuple(inputs)
