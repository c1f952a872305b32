"""A scatter as a histogram: a flat list of updates, each with the number of the cell that it goes to."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xlaviz.analysis.reducers import identity, plain_opcodes
from xlaviz.hlo import build
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import F32, S32, U32, DType, Shape


class Histogram(NamedTuple):
    scatter: Instruction
    operation: str
    """The opcode that combines an update with a cell."""

    @property
    def dtype(self) -> DType:
        """The type of the private bins. Atomics take no fewer than 32 bits."""
        own = self.scatter.dtype
        return own if own.bits >= 32 else {"float": F32, "signed": S32}.get(own.kind, U32)

    @property
    def empty(self) -> np.generic:
        """What a bin holds before its first update, in the scatter's own range."""
        return self.dtype.numpy.type(identity(self.operation, self.scatter.dtype))

    @property
    def updates(self) -> Instruction:
        return flat(self.scatter.operands[2])

    @property
    def cells(self) -> Instruction:
        """The row-major position that each update goes to. It is the number of cells if the update is dropped, as all
        those of a window are that does not lie wholly inside the array.
        """
        scatter, (array, indices, updates) = self.scatter, self.scatter.operands
        dims = updates.shape.dims
        window = scatter.get("update_window_dims", ())
        vector_dim = scatter["index_vector_dim"]
        scattered, batching = build.others(len(dims), window), scatter.get("input_batching_dims", ())
        windowed = build.others(array.shape.rank, (*scatter.get("inserted_window_dims", ()), *batching))
        along = dict(zip(windowed, window, strict=True))
        spans = {d: dims[source] for d, source in along.items()}
        for d, source in zip(batching, scatter.get("scatter_indices_batching_dims", ()), strict=True):
            along[d] = scattered[source - (source > vector_dim)]
        coordinates, fits = [(d, build.iota(S32, dims, source)) for d, source in along.items()], []
        for k, d in enumerate(scatter.get("scatter_dims_to_operand_dims", ())):
            start = build.slice_along(indices, vector_dim, k, k + 1) if vector_dim < indices.shape.rank else indices
            start = build.broadcast(build.reshape(start, build.pick(dims, scattered)), dims, scattered)
            last = min(array.shape.dims[d] - spans.get(d, 1), np.iinfo(start.dtype.numpy).max)
            fits += [build.compare(start, how, build.full(start.shape, end)) for how, end in (("GE", 0), ("LE", last))]
            coordinates.append((d, build.convert(start, S32)))
        cell = build.full(Shape.array(S32, dims), 0)
        for d, coordinate in coordinates:
            stride = int(np.prod(array.shape.dims[d + 1 :]))
            cell = build.elementwise("add", cell, build.with_scalar("multiply", coordinate, stride))
        for holds in fits:
            cell = build.elementwise("select", holds, cell, build.full(cell.shape, array.shape.size))
        return flat(cell)


def flat(value: Instruction) -> Instruction:
    return build.reshape(value, [value.shape.size])


def as_histogram(i: Instruction) -> Histogram | None:
    """Return the histogram that an instruction is, if shared memory has an atomic operation that does what its combiner
    does. That of a float's maximum would not keep NaN.
    """
    if i.opcode != "scatter" or i.shape.is_tuple:
        return None
    on_integers = ("add", "minimum", "maximum", "and", "or", "xor")
    atomics = {"float": ("add",), "signed": on_integers, "unsigned": on_integers, "pred": on_integers[1:]}
    (operation,) = plain_opcodes(i["to_apply"])
    return Histogram(i, operation) if operation and operation in atomics.get(i.dtype.kind, ()) else None
