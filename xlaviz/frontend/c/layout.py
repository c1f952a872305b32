"""How a C type is made of scalars. The value of a struct or an array is the flat tuple of those."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from xlaviz.frontend.c.syntax import CType
from xlaviz.hlo.shape import DTYPES, DType, Shape

WORDS = {size: CType(f"uint{8 * size}_t", "number", size, size, f"u{8 * size}") for size in (1, 2, 4, 8)}


class Leaf(NamedTuple):
    offset: int
    type: CType


def is_aggregate(kind: CType) -> bool:
    return kind.kind in ("array", "record")


def dtype_of(kind: CType) -> DType:
    return DTYPES[kind.dtype]


def parts(kind: CType) -> Iterator[CType]:
    """Yield a type and those of all its members and elements."""
    yield kind
    for inner in [kind.element] if kind.kind == "array" else [field.type for field in kind.fields]:
        yield from parts(inner)


def has_only_numbers(kind: CType) -> bool:
    return all(part.kind == "number" or is_aggregate(part) for part in parts(kind))


def leaves(kind: CType) -> list[Leaf]:
    """Return the scalars of a type, in order. A union counts as unsigned words that cover it."""
    if kind.kind == "array":
        each = leaves(kind.element)
        return [Leaf(n * kind.element.size + at, leaf) for n in range(kind.length or 0) for at, leaf in each]
    if kind.is_union:
        word = WORDS[min(kind.alignment, 4)]
        return [Leaf(offset, word) for offset in range(0, kind.size, word.size)]
    if kind.kind == "record":
        return [Leaf(field.offset + at, leaf) for field in kind.fields for at, leaf in leaves(field.type)]
    return [Leaf(0, kind)]


def leaf_count(kind: CType) -> int:
    return (kind.length or 0) * leaf_count(kind.element) if kind.kind == "array" else len(leaves(kind))


def common_dtype(kind: CType) -> DType | None:
    """Return the type of all the numbers in a type, if they have one."""
    dtypes = {part.dtype for part in parts(kind) if not is_aggregate(part)}
    return DTYPES.get(dtypes.pop()) if len(dtypes) == 1 else None


def storage_dtype(kind: CType) -> DType:
    """Return the element type of a buffer that holds a type: its own, or else the narrowest word in it."""
    sizes = [part.size for part in parts(kind) if part.kind == "number"]
    return common_dtype(kind) or dtype_of(WORDS[min(sizes, default=1)])


def storage_shape(kind: CType) -> Shape:
    """Return a buffer's shape. It has an axis for each of an array's, and one more if the elements are structs."""
    dims, dtype = [], storage_dtype(kind)
    while kind.kind == "array":
        dims.append(kind.length or 0)
        kind = kind.element
    return Shape.array(dtype, dims + [kind.size // dtype.bytes] * (kind.kind == "record"))
