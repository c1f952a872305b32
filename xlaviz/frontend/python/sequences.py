"""Indexing arrays and tuples, and iterating over them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from xlaviz.frontend.builder import ArrayView, Builder, Value
from xlaviz.frontend.python.operators import (
    PARTS,
    ComplexValue,
    binary,
    cast,
    choose,
    compare,
    described,
    integer,
    is_tuple,
)
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import PRED, S64

MAX_TUPLE = 4096


class Slice(NamedTuple):
    start: Any
    stop: Any
    step: Any


class Range(NamedTuple):
    start: Value
    stop: Value
    step: Value


class Zip(NamedTuple):
    parts: tuple[Any, ...]


class Reversed(NamedTuple):
    sequence: Any


def subscripted(b: Builder, array: ArrayView, index: Any) -> ArrayView:
    """Apply Python's index to an array: integers, slices and at most one ellipsis."""
    items = list(index) if is_tuple(index) else [index]
    count = sum(item is not ... for item in items)
    if count > array.rank or len(items) > count + 1:
        raise b.error(
            f"{array.memory.name} has {array.rank} dimension{'s' * (array.rank != 1)} here, but {len(items)} "
            f"{'indices' if len(items) > 1 else 'index'}."
        )
    axis, skipped = 0, array.rank - count
    for item in items:
        if item is ...:
            axis += skipped
        elif isinstance(item, Slice):
            start, stop, step = (None if end is None else integer(b, end, "A slice's bound") for end in item)
            array, axis = b.slice(array, start, stop, step, axis), axis + 1
        else:
            array = b.subscript(array, integer(b, item, "An index"), axis, wraparound=True)
    return array


def _parts(b: Builder, element: ArrayView) -> list[ArrayView]:
    """Return the places of a complex element's real and imaginary parts."""
    dtype = PARTS[element.dtype]
    if isinstance(table := element.memory, Instruction):
        reals = b.constant_array(table.name, table["literal"].ravel().view(dtype.numpy))
        element = element._replace(memory=reals.memory, number=reals.number)
    doubled = tuple((at, axis._replace(stride=b.apply("multiply", axis.stride, 2))) for at, axis in element.subscripts)
    first = b.apply("multiply", element.offset, 2)
    part = element._replace(dtype=dtype, subscripts=doubled)
    return [part._replace(offset=b.apply("add", first, n)) for n in (0, 1)]


def _load(b: Builder, view: ArrayView) -> Any:
    if view.rank:
        return view
    return ComplexValue(*map(b.load, _parts(b, view))) if view.dtype in PARTS else b.load(view)


def get_item(b: Builder, held: Any, index: Any) -> Any:
    if isinstance(held, ArrayView):
        return _load(b, subscripted(b, held, index))
    if not is_tuple(held):
        raise b.error(f"Only arrays and tuples can be indexed, but this is {described(held)}.")
    if isinstance(index, Slice):
        ends = [None if end is None else integer(b, end, "A slice's bound").constant for end in index]
        if ends[2] == 0 or any(known is None and end is not None for known, end in zip(ends, index, strict=True)):
            raise b.error("A tuple's slice needs constant bounds, and a step other than 0.")
        return tuple(held[slice(*ends)])
    at, size = b.convert(integer(b, index, "An index"), S64), len(held)
    if not size or not -size <= (at.constant or 0) < size:
        raise b.error(f"This index is outside {described(held)}.")
    if at.constant is not None:
        return held[at.constant]
    b.assert_(b.apply("and", b.compare(">=", at, -size), b.compare("<", at, size)), f"an index into a tuple of {size}")
    at, result = b.apply("modulo", at, size), held[0]
    for position in range(1, size):
        result = choose(b, b.compare("==", at, position), held[position], result)
    return result


def set_item(b: Builder, held: Any, index: Any, value: Any) -> None:
    if not isinstance(held, ArrayView):
        advice = " For an array of each thread's own, use cuda.local.array(shape, dtype)." * is_tuple(held)
        raise b.error(f"Only an array's elements can be assigned, but this is {described(held)}.{advice}")
    fill(b, subscripted(b, held, index), value)


def fill(b: Builder, view: ArrayView, value: Any) -> None:
    """Store a number in every element of a view, or copy an array or a tuple into it."""
    if not view.rank:
        converted = cast(b, value, view.dtype)
        for part, x in zip(_parts(b, view), converted, strict=True) if view.dtype in PARTS else [(view, converted)]:
            b.store(part, x)
        return
    size = length(b, view)
    is_paired = is_tuple(value) or (isinstance(value, ArrayView) and value.rank >= view.rank)
    if is_paired:
        if (is_equal := b.compare("==", size, length(b, value))).constant is False:
            raise b.error(f"A slice of {view.memory.name} is assigned {described(value)}, whose length differs.")
        b.assert_(is_equal, "a slice and what is assigned to it have one length")
    if isinstance(value, ArrayView):
        if value.rank > view.rank:
            raise b.error(f"A slice of {view.rank} dimensions is assigned one of {value.rank}.")
        is_apart = b.apply("not", b.apply("and", b.share_memory(view, value), _may_overlap(b, view, value)))
        if is_apart.constant is False:
            raise b.error(f"These two slices of {view.memory.name} may overlap. Write the copy as a loop.")
        b.assert_(is_apart, "a slice does not overlap the one that is assigned to it")

    def copy(at: Value) -> None:
        fill(b, b.subscript(view, at), get_item(b, value, at) if is_paired else value)

    iterate(b, tuple(b.constant(S64, n) for n in range(len(value))) if is_tuple(value) else counting(b, size), copy)


def _may_overlap(b: Builder, x: ArrayView, y: ArrayView) -> Value:
    """Whether the ranges of bytes that two views of one array span have any in common."""

    def span(view: ArrayView) -> tuple[Value, Value]:
        low = high = b.pointer(view).offset
        for size, stride in view.axes:
            reach = b.apply("multiply", b.apply("subtract", size, 1), stride)
            low, high = (
                b.apply("add", end, b.apply(side, reach, 0)) for end, side in ((low, "minimum"), (high, "maximum"))
            )
        return b.apply("multiply", low, view.dtype.bytes), b.apply(
            "multiply", b.apply("add", high, 1), view.dtype.bytes
        )

    (x_low, x_high), (y_low, y_high) = span(x), span(y)
    return b.apply("and", b.compare("<", x_low, y_high), b.compare("<", y_low, x_high))


def counting(b: Builder, stop: Value) -> Range:
    return Range(b.constant(S64, 0), stop, b.constant(S64, 1))


def length(b: Builder, held: Any) -> Value:
    match held:
        case ArrayView(axes=(axis, *_)) if axis.length is not None:
            return axis.length
        case Range(start, stop, step):
            count = b.apply("negate", binary(b, "//", b.apply("subtract", start, stop), step))
            return b.apply("maximum", count, 0)
        case Zip((first, *rest)):
            size = length(b, first)
            for part in rest:
                size = b.apply("minimum", size, length(b, part))
            return size
        case Reversed(sequence):
            return length(b, sequence)
    if not is_tuple(held):
        advice = " To count up to it, write range(n)." * isinstance(held, Value)
        raise b.error(f"This needs an array, a tuple or a range, but has {described(held)}.{advice}")
    return b.constant(S64, len(held))


def _item(b: Builder, held: Any, at: Value) -> Any:
    match held:
        case ArrayView():
            return _load(b, b.subscript(held, at))
        case Range(start, _, step):
            return b.apply("add", start, b.apply("multiply", at, step))
        case Zip(parts):
            return tuple(_item(b, part, at) for part in parts)
        case Reversed(sequence):
            return _item(b, sequence, b.apply("subtract", b.apply("subtract", length(b, sequence), 1), at))
    return get_item(b, held, at)


def _has_tuple(held: Any) -> bool:
    if isinstance(held, Zip | Reversed):
        return any(map(_has_tuple, held.parts if isinstance(held, Zip) else held))
    return is_tuple(held)


def iterate(b: Builder, held: Any, body: Callable[[Any], object], name: str = "i") -> None:
    """Run a loop. One over a tuple is unrolled, since its items may differ in kind."""
    if isinstance(held, Range):
        if held.step.constant == 0:
            raise b.error("The step of a range must not be 0.")
        b.for_range(*held, body, name=name)
    elif (size := length(b, held)).constant is not None and _has_tuple(held):
        b.for_each(range(size.constant), lambda n: body(_item(b, held, b.constant(S64, n))))
    else:
        b.for_range(*counting(b, size), lambda at: body(_item(b, held, at)))


def items(b: Builder, held: Any) -> tuple[Any, ...]:
    """Return the items of something whose length is a constant."""
    if is_tuple(held):
        return tuple(held)
    if isinstance(held, Value):
        raise b.error(f"This needs several values, but has one, {described(held)}. (cuda.grid(2) gives two.)")
    if (size := length(b, held).constant) is None or size > MAX_TUPLE:
        raise b.error(f"This needs a constant number of items, up to {MAX_TUPLE:,}. Write it as a loop.")
    return tuple(_item(b, held, b.constant(S64, n)) for n in range(size))


def contains(b: Builder, held: Any, value: Any) -> Value:
    if isinstance(held, Range):
        gap = b.apply("subtract", b.convert(integer(b, value, "What is looked for in a range"), S64), held.start)
        position, is_on_step = binary(b, "//", gap, held.step), b.compare("==", binary(b, "%", gap, held.step), 0)
        is_inside = b.apply("and", b.compare(">=", position, 0), b.compare("<", position, length(b, held)))
        return b.apply("and", is_inside, is_on_step)
    found = b.constant(PRED, False)
    for item in items(b, held):
        found = b.apply("or", found, compare(b, "==", value, item))
    return found
