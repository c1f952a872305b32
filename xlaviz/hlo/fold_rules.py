"""Shape rules, as in `shape_rules`, of the ops that combine many elements or that address them by an index array."""

from __future__ import annotations

from collections.abc import Sequence

from xlaviz.hlo.module import Instruction
from xlaviz.hlo.rule_checks import (
    ShapeRuleError,
    arrays,
    axes,
    bad,
    declared,
    need,
    of_kind,
    one_each,
    one_or_tuple,
    plain,
    same,
    same_dims,
    scalars,
    signature,
)
from xlaviz.hlo.shape import PRED, Shape
from xlaviz.hlo.shape_rules import INTEGER, fits


def _without(dims: Sequence[int], dropped: Sequence[int]) -> list[int]:
    return [size for d, size in enumerate(dims) if d not in dropped]


def _check_combiner(i: Instruction, key: str, inputs: Sequence[Shape]) -> None:
    elements = scalars(inputs)
    signature(need(i, key), key, elements * 2, one_or_tuple(elements))


def _reduced_inputs(i: Instruction) -> list[Shape]:
    operands = arrays(i, least=2)
    if len(operands) % 2:
        raise ShapeRuleError(
            f"{i.opcode} takes its inputs and then one init value for each, not {len(operands)} operands."
        )
    inputs, inits = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    same_dims(inputs, f"the inputs of {i.opcode}")
    for init, element in zip(inits, scalars(inputs), strict=True):
        same(init, element, "the init value")
    _check_combiner(i, "to_apply", inputs)
    return inputs


def reduce(i: Instruction) -> Shape:
    inputs = _reduced_inputs(i)
    dims = _without(inputs[0].dims, axes(i, inputs[0].rank, "dimensions"))
    return one_or_tuple([Shape.array(shape.dtype, dims) for shape in inputs])


def _window_positions(i: Instruction, dims: Sequence[int], least_size: int = 1) -> list[int]:
    """Return how many places the window takes along each dimension."""
    counts = []
    for size, w in zip(dims, one_each(i, "window", len(dims)), strict=True):
        if w.size < least_size or min(w.stride, w.base_dilation, w.window_dilation) < 1:
            raise bad(i, "window", "needs positive sizes, strides and dilations")
        padded = w.low + (size and (size - 1) * w.base_dilation + 1) + w.high
        span = w.size and (w.size - 1) * w.window_dilation + 1
        counts.append(max((padded - span) // w.stride + 1, 0))
    return counts


def reduce_window(i: Instruction) -> Shape:
    inputs = _reduced_inputs(i)
    dims = _window_positions(i, inputs[0].dims)
    return one_or_tuple([Shape.array(shape.dtype, dims) for shape in inputs])


def select_and_scatter(i: Instruction) -> Shape:
    operand, source, init = arrays(i, 3)
    same(source, Shape.array(operand.dtype, _window_positions(i, operand.dims)), "the source")
    same(init, Shape(operand.dtype), "the init value")
    signature(need(i, "select"), "select", [init, init], Shape(PRED))
    _check_combiner(i, "scatter", [operand])
    return operand


def _check_paired(i: Instruction, left: Shape, left_key: str, right: Shape, right_key: str) -> None:
    sizes = [left.dims[d] for d in i[left_key]], [right.dims[d] for d in i[right_key]]
    if sizes[0] != sizes[1]:
        raise bad(i, right_key, f"picks sizes {sizes[1]}, but {left_key} picks {sizes[0]}")


def _product_type(i: Instruction, operands: Sequence[Shape], dims: Sequence[int]) -> Shape:
    """Operands are converted to the declared type, which may be wider, but must not drop imaginary parts."""
    if declared(i).dtype.kind != "complex" and any(shape.dtype.kind == "complex" for shape in operands):
        raise ShapeRuleError(f"a {i.opcode} of complex operands cannot give {i.dtype}.")
    return Shape.array(i.dtype, dims)


def dot(i: Instruction) -> Shape:
    lhs, rhs = arrays(i, 2)
    lhs_free = _without(lhs.dims, axes(i, lhs.rank, "lhs_batch_dims", "lhs_contracting_dims"))
    rhs_free = _without(rhs.dims, axes(i, rhs.rank, "rhs_batch_dims", "rhs_contracting_dims"))
    for role in ("batch", "contracting"):
        _check_paired(i, lhs, f"lhs_{role}_dims", rhs, f"rhs_{role}_dims")
    return _product_type(i, (lhs, rhs), [lhs.dims[d] for d in i["lhs_batch_dims"]] + lhs_free + rhs_free)


def convolution(i: Instruction) -> Shape:
    (image, kernel), labels = arrays(i, 2), need(i, "dim_labels")
    if not image.rank == kernel.rank == len(labels.input):
        raise bad(i, "dim_labels", f"is for operands with {len(labels.input)} dimensions")
    batch, features, *spatial = (image.dims[d] for d in labels.input)
    outputs, inputs, *taps = (kernel.dims[d] for d in labels.kernel)
    feature_groups, batch_groups = i["feature_group_count"], i["batch_group_count"]
    if feature_groups < 1 or features != inputs * feature_groups or outputs % feature_groups:
        problem = f"does not suit {features} input features and a kernel from {inputs} to {outputs}"
        raise bad(i, "feature_group_count", problem)
    if batch_groups < 1 or batch % batch_groups or outputs % batch_groups or min(feature_groups, batch_groups) > 1:
        raise bad(i, "batch_group_count", f"does not suit a batch of {batch} and {outputs} output features")
    sizes = [batch // batch_groups, outputs, *_window_positions(i, spatial, least_size=0)]
    if [w.size for w in i["window"]] != taps:
        raise bad(i, "window", f"must have the kernel's sizes {taps}")
    return _product_type(i, (image, kernel), [sizes[labels.output.index(d)] for d in range(image.rank)])


def _index_batch(i: Instruction, operand: Shape, indices: Shape, keys: tuple[str, str, str]) -> list[int]:
    """Check how the index array addresses the operand, and return its sizes without the index vector's."""
    index_map, operand_batch, index_batch = keys
    of_kind(indices, INTEGER, f"the indices of {i.opcode}")
    vector = need(i, "index_vector_dim")
    if not 0 <= vector <= indices.rank:
        raise bad(i, "index_vector_dim", f"must be from 0 to {indices.rank}")
    one_each(i, index_map, (*indices.dims, 1)[vector])
    axes(i, operand.rank, index_map, operand_batch)
    if vector in axes(i, indices.rank, index_batch):
        raise bad(i, index_batch, "must not hold index_vector_dim")
    _check_paired(i, operand, operand_batch, indices, index_batch)
    return _without(indices.dims, [vector])


def _window_axes(i: Instruction, key: str, count: int, rank: int) -> tuple[int, ...]:
    one_each(i, key, count)
    if list(axes(i, rank, key)) != sorted(i[key]):
        raise bad(i, key, "must be in rising order")
    return i[key]


def gather(i: Instruction) -> Shape:
    operand, indices = arrays(i, 2)
    dims = _index_batch(
        i, operand, indices, ("start_index_map", "operand_batching_dims", "start_indices_batching_dims")
    )
    if not fits(need(i, "slice_sizes"), operand.dims):
        raise bad(i, "slice_sizes", f"does not fit in {plain(operand)}")
    dropped = axes(i, operand.rank, "collapsed_slice_dims", "operand_batching_dims")
    window = _without(i["slice_sizes"], dropped)
    for axis, size in zip(_window_axes(i, "offset_dims", len(window), len(dims) + len(window)), window, strict=True):
        dims.insert(axis, size)
    result = Shape.array(operand.dtype, dims)
    if any(i["slice_sizes"][d] not in ((1,) if result.size else (0, 1)) for d in dropped):
        raise bad(i, "slice_sizes", "must be 1 in collapsed and batching dimensions")
    return result


def scatter(i: Instruction) -> Shape:
    operands = arrays(i, least=3)
    count = len(operands) // 2
    if len(operands) % 2 == 0:
        raise ShapeRuleError(
            f"scatter takes its inputs, the indices, and updates for each input, not {len(operands)} operands."
        )
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    same_dims(inputs, "the inputs of scatter")
    keys = ("scatter_dims_to_operand_dims", "input_batching_dims", "scatter_indices_batching_dims")
    batch = _index_batch(i, inputs[0], indices, keys)
    room = _without(inputs[0].dims, axes(i, inputs[0].rank, "inserted_window_dims", "input_batching_dims"))
    dims = updates[0].dims
    window = _window_axes(i, "update_window_dims", len(room), len(dims))
    if not fits([dims[d] for d in window], room):
        raise bad(i, "update_window_dims", f"picks a window that does not fit in {plain(inputs[0])}")
    if _without(dims, window) != batch:
        raise ShapeRuleError(f"apart from their window, the updates must have the sizes {batch} of the indices.")
    for target, update in zip(inputs, updates, strict=True):
        same(update, Shape.array(target.dtype, dims), "the updates")
    _check_combiner(i, "to_apply", inputs)
    return one_or_tuple(inputs)
