"""Arrays, slices and pointers, and the loads, stores and atomics through them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from xlaviz.frontend.builder.loops import Loops
from xlaviz.frontend.builder.values import Value
from xlaviz.hlo.memory import index_at
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import PRED, S64, U64, DType, Shape
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Constraint, Expr, Var
from xlaviz.indexing.simplify import simplify
from xlaviz.ir import body as ir
from xlaviz.ir.body import Buffer, Cell
from xlaviz.ir.collectives import CollectiveOperation
from xlaviz.ir.hardware import ALIGNMENT
from xlaviz.ir.vectors import is_multiple

_INTEGER_ATOMICS = ("and", "or", "xor", "increment", "decrement")
_ATOMICS = ("add", "minimum", "maximum", "exchange", "compare-exchange", *_INTEGER_ATOMICS)


class Axis(NamedTuple):
    """A pointer's axis has no length. The stride is in elements."""

    length: Value | None
    stride: Value


class ArrayView(NamedTuple):
    """Some elements of a buffer or of a constant array. It is checked against their bounds only when it is accessed."""

    memory: Buffer | Instruction
    number: Value
    """The buffer's number. After views of several have been merged, this decides, and `memory` is only one of them."""
    dtype: DType
    offset: Value
    axes: tuple[Axis, ...]
    subscripts: tuple[tuple[Value, Axis], ...] = ()
    """The axes that have been indexed, which `offset` does not count."""

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[Value | None, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def strides(self) -> tuple[Value, ...]:
        return tuple(axis.stride for axis in self.axes)

    @property
    def space(self) -> str:
        return self.memory.space if isinstance(self.memory, Buffer) else "constant"


class Views(Loops):
    def _long(self, number: Value | int) -> Value:
        if isinstance(number, int):
            return self.constant(S64, number)
        if not isinstance(number, Value) or number.dtype.kind == "float":
            found = number.dtype.numpy_name if isinstance(number, Value) else type(number).__name__
            raise self.error(f"An index must be an integer, but this is a {found}.")
        return self.convert(number, S64)

    def _whole(self, memory: Buffer | Instruction) -> ArrayView:
        shape = memory.shape
        axes = (Axis(self._long(n), self._long(stride)) for n, stride in zip(shape.dims, shape.strides, strict=True))
        number = self._long(memory.number if isinstance(memory, Buffer) else -1)
        return ArrayView(memory, number, shape.dtype, self._long(0), tuple(axes))

    def _axis(self, view: ArrayView, axis: int) -> Axis:
        if not 0 <= axis < view.rank:
            raise self.error(f"{view.memory.name} has too many indices here.")
        return view.axes[axis]

    def _moved(self, offset: Value, count: Value, stride: Value) -> Value:
        return self.apply("add", offset, self.apply("multiply", count, stride))

    def _first(self, view: ArrayView) -> Value:
        offset = view.offset
        for index, axis in view.subscripts:
            offset = self._moved(offset, index, axis.stride)
        return offset

    # Making views

    def subscript(self, view: ArrayView, index: Value | int, axis: int = 0, wraparound: bool = False) -> ArrayView:
        """Fix an index along an axis. With `wraparound`, a negative one counts from the end, as in Python."""
        along, at = self._axis(view, axis), self._long(index)
        if wraparound and along.length is not None and not (isinstance(index, Value) and index.dtype is U64):
            at = self._from_end(at, along.length)
        axes = view.axes[:axis] + view.axes[axis + 1 :]
        return view._replace(axes=axes, subscripts=(*view.subscripts, (at, along)))

    def _from_end(self, index: Value, length: Value) -> Value:
        return self.select(self.compare("<", index, 0), self.apply("add", index, length), index)

    def slice(self, view: ArrayView, start: Any, stop: Any, step: Any, axis: int = 0) -> ArrayView:
        """Take Python's slice along an axis. Any of the three may be None, and the step must be a constant."""
        (length, stride), apply = self._axis(view, axis), self.apply
        pace = 1 if step is None else self._long(step).constant
        if not pace or length is None:
            raise self.error("A slice needs an array of known length, and a step that is a constant other than 0.")
        least, most = self._long(-(pace < 0)), apply("subtract", length, int(pace < 0))
        first, last = (
            default
            if end is None
            else apply("minimum", apply("maximum", self._from_end(self._long(end), length), least), most)
            for end, default in zip((start, stop), (least, most) if pace > 0 else (most, least), strict=True)
        )
        span = apply("maximum", apply("subtract", *((last, first) if pace > 0 else (first, last))), 0)
        taken = Axis(
            apply("floor-divide", apply("add", span, abs(pace) - 1), abs(pace)), apply("multiply", stride, pace)
        )
        axes = (*view.axes[:axis], taken, *view.axes[axis + 1 :])
        return view._replace(offset=self._moved(view.offset, first, stride), axes=axes)

    def transpose(self, view: ArrayView, order: Sequence[int]) -> ArrayView:
        return view._replace(axes=tuple(view.axes[axis] for axis in order))

    def reshape(self, view: ArrayView, dims: Sequence[Value | int | None]) -> ArrayView:
        """Give contiguous elements other row-major dimensions. The first may be None, which makes a pointer to rows."""
        self._require_contiguous(view)
        axes, stride = [], self._long(1)
        for size in reversed(dims):
            axes.append(Axis(length := None if size is None else self._long(size), stride))
            stride = stride if length is None else self.apply("multiply", stride, length)
        sizes = [[n and n.constant for n in shape] for shape in (view.shape, [axis.length for axis in axes])]
        if view.rank and None not in (*sizes[0], *sizes[1]) and math.prod(sizes[0]) != math.prod(sizes[1]):  # type: ignore[arg-type]
            raise self.error(f"An array of shape {tuple(sizes[0])} cannot take the shape {tuple(sizes[1][::-1])}.")
        return view._replace(axes=tuple(reversed(axes)))

    def _require_contiguous(self, view: ArrayView) -> None:
        expected = self._long(1)
        for length, stride in reversed(view.axes):
            if stride != expected and not (length and length.constant == 1):
                raise self.error(
                    f"This needs elements of {view.memory.name} that are contiguous and in row-major order."
                )
            expected = self.apply("multiply", expected, length or 1)

    def pointer(self, view: ArrayView) -> ArrayView:
        """Return the address of a view's first element. It may be moved anywhere in the buffer."""
        return ArrayView(view.memory, view.number, view.dtype, self._first(view), (Axis(None, self._long(1)),))

    def start_of(self, view: ArrayView) -> ArrayView:
        """Return a pointer to the first element of a view's buffer."""
        return self.pointer(self._whole(view.memory))

    def advance(self, view: ArrayView, count: Value | int) -> ArrayView:
        """Return C's `view + count`."""
        stride = self._axis(view, 0).stride
        offset = self._moved(self._first(view), self._long(count), stride)
        return ArrayView(view.memory, view.number, view.dtype, offset, (Axis(None, stride), *view.axes[1:]))

    def share_memory(self, a: ArrayView, b: ArrayView) -> Value:
        """Return whether two views are of one buffer or constant array."""
        if "constant" in (a.space, b.space):
            return self.constant(PRED, a.memory is b.memory)
        return self.compare("==", a.number, b.number)

    def reinterpret(self, view: ArrayView, dtype: DType) -> ArrayView:
        """Read the same bytes as another type. If its size differs, the last axis is scaled."""
        old, new = view.dtype.bytes, dtype.bytes
        if old == new:
            return view._replace(dtype=dtype)
        if view.space == "constant":
            raise self.error(f"The constant array {view.memory.name} cannot be read as a type of another size.")
        self._require_contiguous(view)
        first = self._first(view)
        if new > old:
            self._require_aligned(view, self._formula(first), new)

        def scaled(count: Value) -> Value:
            return (
                self.apply("multiply", count, old // new)
                if old > new
                else self.apply("floor-divide", count, new // old)
            )

        axes = [Axis(length, scaled(stride)) for length, stride in view.axes[:-1]]
        axes += [Axis(length and scaled(length), self._long(1)) for length, _ in view.axes[-1:]]
        return ArrayView(view.memory, view.number, dtype, scaled(first), tuple(axes))

    def _require_aligned(self, view: ArrayView, offset: Expr, size: int) -> None:
        address = ex.mul(offset, view.dtype.bytes)
        if (left := simplify(ex.mod(address, size))) != 0:
            name = view.memory.name.replace("{", "{{").replace("}", "}}")
            message = f"accesses {size} bytes at byte {{}} of {name}, which is not a multiple of {size}"
            self._emit(ir.Assert(self._step, (Constraint(left, 0, 0),), "misaligned", message, (address,)))

    # Accesses

    def in_each_buffer(self, view: ArrayView, access: Callable[[ArrayView], Any]) -> Any:
        """Make an access, under a branch for each buffer that the view may be of."""
        if not isinstance(view.memory, Buffer):
            return access(view)
        if view.number.constant is not None:
            return access(view._replace(memory=self._buffers[view.number.constant]))

        def among(first: Buffer, *rest: Buffer) -> Any:
            is_first = self.compare("==", view.number, first.number) if rest else self.constant(PRED, True)
            return self.if_(is_first, lambda: access(view._replace(memory=first)), lambda: among(*rest))

        return among(*sorted(self._alternatives.get(view.memory, [view.memory]), key=lambda buffer: buffer.number))

    def _formula(self, index: Value) -> Expr:
        return self._runtime_variable(index) if index.formula is None else index.formula

    def _address(self, view: ArrayView) -> tuple[Expr, tuple[tuple[Expr, Expr], ...]]:
        """Return the offset of the element that a view names, and each subscript that has a length with that."""
        if view.rank and view.shape != (None,):
            raise self.error(
                f"{view.memory.name} needs {view.rank} more {'indices' if view.rank > 1 else 'index'} here."
            )
        offset, subscripts = self._formula(view.offset), []
        for index, (length, stride) in view.subscripts:
            at = simplify(self._formula(index))
            if stride.constant is not None and max(map(abs, ex.bounds(at))) * abs(stride.constant) < 2**56:
                offset = ex.add(offset, ex.mul(at, stride.constant))
            else:
                offset = ex.add(offset, self._runtime_variable(self.apply("multiply", index, stride)))
            if length is not None:
                subscripts.append((at, simplify(self._formula(length))))
        return simplify(offset), tuple(subscripts)

    def _cell(self, view: ArrayView, offset: Expr, subscripts: tuple[tuple[Expr, Expr], ...]) -> Cell:
        buffer = view.memory
        if not isinstance(buffer, Buffer):
            raise self.error(f"{buffer.name} is in constant memory, which a kernel cannot write.")
        shape, index = buffer.shape, tuple(at for at, _ in subscripts)
        is_plain = tuple(axis for _, axis in view.subscripts) == self._whole(buffer).axes and view.offset.constant == 0
        if not is_plain or view.dtype.bytes != shape.dtype.bytes:
            position = ex.floordiv(ex.mul(offset, view.dtype.bytes), shape.dtype.bytes)
            index = tuple(simplify(coordinate.expr) for coordinate in index_at(shape, simplify(position)))
        return Cell(buffer, 0, view.dtype, index, offset, subscripts)

    def load(self, view: ArrayView) -> Value:
        """Read the element that a view of rank 0, or a pointer, names."""
        self.constant(view.dtype, 0)  # It refuses the types that a kernel cannot have.
        return self.in_each_buffer(view, self._load_element)

    def _load_element(self, view: ArrayView) -> Value:
        offset, subscripts = self._address(view)
        if isinstance(view.memory, Buffer):
            return self._load(self._cell(view, offset, subscripts))
        table, dtype = view.memory, view.memory.dtype
        limits = [(at, ex.as_bound(n)) for at, n in subscripts if n.is_Integer] + [(offset, table.shape.size)]
        for at, length in dict.fromkeys(limits):
            if not 0 <= ex.bounds(at)[0] <= ex.bounds(at)[1] < length:
                message = f"reads a constant array at index {{}}, where its length is {length}"
                self._emit(ir.Assert(self._step, (Constraint(at, 0, length - 1),), "out of bounds", message, (at,)))
        if offset.is_Integer:
            is_inside = 0 <= offset.p < table.shape.size
            value = self.constant(dtype, table["literal"].flat[offset.p] if is_inside else 0)
        else:
            value = Value(dtype, node=self._let(ir.Lookup, table, offset, formulas=(offset,)))
        return value if view.dtype is dtype else self.bitcast(value, view.dtype)

    def store(self, view: ArrayView, value: Value) -> None:
        stored = self._converted(value, view)
        self.in_each_buffer(view, lambda own: self._store(self._cell(own, *self._address(own)), stored))

    def _converted(self, value: Value, view: ArrayView) -> Value:
        if not isinstance(value, Value):
            raise self.error(f"An element of {view.memory.name} can be given only a number.")
        return self.convert(value, view.dtype)

    def load_vector(self, view: ArrayView, count: int) -> tuple[Value, ...]:
        """Read neighbouring elements in one access, as C reads a float4. The address must be aligned."""
        if not self._is_vector(view, count):
            return tuple(self.load(self.subscript(self.pointer(view), n)) for n in range(count))
        return self.in_each_buffer(view, lambda own: self._move_vector(own, count, None))

    def store_vector(self, view: ArrayView, values: Sequence[Value]) -> None:
        if self._is_vector(view, len(values)):
            self.in_each_buffer(view, lambda own: self._move_vector(own, len(values), values))
            return
        for n, value in enumerate(values):
            self.store(self.subscript(self.pointer(view), n), value)

    def _is_vector(self, view: ArrayView, count: int) -> bool:
        return view.space in ("argument", "shared") and count in (2, 4, 8, 16)

    def _move_vector(self, view: ArrayView, count: int, stored: Sequence[Value] | None) -> tuple[Value, ...]:
        """Copy between memory and a thread's own array. Return the values, if they are loaded."""
        offset, subscripts = self._address(view)
        lane = Var("lane", 0, count - 1)
        offset = ex.add(self._aligned(view, offset, min(count, ALIGNMENT // view.dtype.bytes)), lane)
        memory = self._cell(view._replace(subscripts=()), offset, subscripts)
        cells = self._lanes_of(own := self._vector_variable(view.dtype, lane))
        for cell, value in zip(cells, stored or (), strict=False):
            self._store(cell, self._converted(value, view))
        with self._vector(lane):
            source, destination = (memory, own) if stored is None else (own, memory)
            self._store(destination, self._load(source))
        return tuple(map(self._load, cells)) if stored is None else ()

    def _aligned(self, view: ArrayView, offset: Expr, count: int) -> Expr:
        """Require that an offset is a multiple of `count` elements, and return it in a form that shows that."""
        if is_multiple(offset, count):
            return offset
        self._require_aligned(view, offset, count * view.dtype.bytes)
        return simplify(ex.mul(ex.floordiv(offset, count), count))

    def _vector_variable(self, dtype: DType, lane: Var) -> Cell:
        buffer = self._buffer("vector", "local", Shape.array(dtype, [lane.extent]), is_variable=True)
        return Cell(buffer, 0, dtype, (lane,), lane)

    def _lanes_of(self, vector: Cell) -> list[Cell]:
        return [replace(vector, index=(ex.wrap(n),), offset=ex.wrap(n)) for n in range(vector.buffer.shape.size)]

    @contextmanager
    def _vector(self, lane: Var, instruction: CollectiveOperation | None = None) -> Iterator[None]:
        self._loops += (lane,)
        with self._inside() as body:
            yield
        self._loops = self._loops[:-1]
        self._emit(ir.Vector(lane, body, instruction))  # type: ignore[arg-type]

    def atomic(self, operation: str, view: ArrayView, *operands: Value) -> Value:
        """Update an element indivisibly, and return what it held. `ir.Atomic` lists the operations; `subtract` too."""
        dtype, values = view.dtype, [self._converted(operand, view) for operand in operands]
        if operation == "subtract":
            return self.atomic("add", view, self.apply("negate", values[0]))
        operation = {"fmin": "minimum", "fmax": "maximum"}.get(operation, operation)
        is_typed = dtype.is_integer or (dtype.kind == "float" and operation not in _INTEGER_ATOMICS)
        if operation not in _ATOMICS or not is_typed or len(values) != 1 + (operation == "compare-exchange"):
            raise self.error(f"There is no atomic {operation} of {len(values)} operand(s) on {dtype.numpy_name}.")
        return self.in_each_buffer(view, lambda own: self._update(operation, own, values))

    def _update(self, operation: str, view: ArrayView, values: Sequence[Value]) -> Value:
        if view.space == "local":
            raise self.error(f"{view.memory.name} belongs to one thread. Atomics need shared or global memory.")
        cell, nodes = self._cell(view, *self._address(view)), tuple(map(self._node, values))
        return Value(view.dtype, node=self._let(ir.Atomic, operation, cell, nodes, uses=nodes, formulas=cell.formulas))
