"""Converting between an element's logical index and its position in memory, under a layout."""

from collections.abc import Iterable

from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import combine, mul
from xlaviz.indexing.index import Index, IndexLike, as_expr, unravel


def position(shape: Shape, index: Iterable[IndexLike]) -> Index:
    """Return how many elements from the start of its array a logical index lies.

    >>> from xlaviz.hlo.shape import F32
    >>> column_major = Shape(F32, (2, 3), (0, 1))
    >>> position(column_major, (0, 2)), index_at(column_major, 4)
    (Index(4), (Index(0), Index(2)))
    """
    steps = zip(map(as_expr, index), shape.strides, strict=True)
    return Index(
        combine(
            (coordinate, stride) if type(stride) is int else (mul(coordinate, stride), 1)
            for coordinate, stride in steps
        )
    )


def index_at(shape: Shape, position: IndexLike) -> tuple[Index, ...]:
    """Return the logical index of the element at a position in memory."""
    coordinates = dict(zip(shape.major_to_minor, unravel(position, shape.physical_dims), strict=True))
    return tuple(coordinates[d] for d in range(shape.rank))
