"""The top layer of the builder: the launch, parameters and arrays, what threads do together, and the finished body."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from xlaviz.errors import ArgumentError, shown
from xlaviz.frontend.builder.branches import Unify
from xlaviz.frontend.builder.emitter import Note
from xlaviz.frontend.builder.instructions import Instructions
from xlaviz.frontend.builder.pruning import pruned
from xlaviz.frontend.builder.values import Value
from xlaviz.frontend.builder.views import ArrayView
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import DTYPES, F64, FROM_NUMPY, PRED, S32, S64, U32, U64, DType, Shape
from xlaviz.indexing.expr import ZERO
from xlaviz.indexing.index import is_integer, unravel
from xlaviz.indexing.simplify import simplify
from xlaviz.ir import body as ir
from xlaviz.ir.body import Body, Buffer, Launch, Parameter
from xlaviz.ir.collectives import COLLECTIVES, WARP
from xlaviz.schedule.device import Device

MAX_BLOCK_DEPTH, MAX_GRID_HEIGHT = 64, 65535
MAX_LOCAL_BYTES = 512 * 1024
"""CUDA's limits on a block along z, on a grid along y and z, and on the local memory of a thread."""

_CONVERSION = re.compile(r"%([-+ #0]*\d{0,2}(?:\.\d{1,2})?)(?:hh?|ll?|z)?(.?)", re.S)


def _extents(name: str, given: Any, limits: tuple[int, int, int]) -> tuple[int, int, int]:
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(sizes) <= 3 or not all(is_integer(size) and size > 0 for size in sizes):
        raise ArgumentError(f"The {name} must be a positive integer or a tuple of up to three, not {shown(given)}.")
    x, y, z = (*map(int, sizes), 1, 1)[:3]
    if any(size > limit for size, limit in zip((x, y, z), limits, strict=True)):
        raise ArgumentError(f"The {name} {shown(given)} is too large. Along x, y and z it may be at most {limits}.")
    return x, y, z


class Builder(Instructions):
    """Writes the kernel IR for one launch of a hand-written kernel, as a front end walks the source.

    Control flow takes callbacks, which may be run several times or not at all. So a front end keeps whatever the
    program can change in `Variable`s.

    >>> from xlaviz.hlo.shape import F32
    >>> from xlaviz.ir.accesses import trace
    >>> from xlaviz.schedule.device import DEVICES
    >>> b = Builder("clear", DEVICES["h100"], grid=1, block=64)
    >>> x, n = b.array("x", Shape.array(F32, [200])), b.scalar("n", S32, 200)
    >>> b.for_range(b.thread_index(0), n, b.block_dim(0), lambda i: b.store(b.subscript(x, i), b.constant(F32, 0)))
    >>> (store,) = trace(b.finish()).accesses
    >>> store.cell.index, store.place.guards
    ((64*s0 + th_x,), (Constraint(expr=64*s0 + th_x, lo=0, hi=199),))
    """

    def __init__(
        self, name: str, device: Device, grid: Any, block: Any, shared_bytes: int = 0, unify: Unify | None = None
    ) -> None:
        """`unify` gives the type of a variable that has two different ones on paths that meet."""
        if not device.traits.has_warps:
            raise ArgumentError(f"A hand-written kernel is for a GPU, not {device.name}. With none, it is simulated.")
        most = device.threads_per_block
        x, y, z = _extents("block", block, (most, most, MAX_BLOCK_DEPTH))
        if x * y * z > most:
            raise ArgumentError(f"The block {shown(block)} has {x * y * z:,} threads, but at most {most:,} fit.")
        if not is_integer(shared_bytes) or not 0 <= shared_bytes <= device.shared_opt_in:
            raise ArgumentError(
                f"Dynamic shared memory must be from 0 to {device.shared_opt_in:,} bytes, not {shown(shared_bytes)}."
            )
        blocks = _extents("grid", grid, (device.grid_limit, MAX_GRID_HEIGHT, MAX_GRID_HEIGHT))
        super().__init__(Launch(x * y * z, blocks, (y, z)), unify)
        self.name, self.device, self.shared_bytes = name, device, int(shared_bytes)
        self._parameters: list[Parameter] = []
        self._declared: dict[Hashable, Buffer] = {}
        self._tables: dict[Hashable, Instruction] = {}
        self._dynamic: Buffer | None = None
        self._prints = 0
        self._thread_index = [Value(S32, simplify(i.expr)) for i in unravel(self.launch.thread, (z, y, x))[::-1]]

    # The launch

    def thread_index(self, axis: int) -> Value:
        return self._thread_index[axis]

    def block_index(self, axis: int) -> Value:
        return Value(S32, simplify(self.launch.variables[3 + axis]))

    def block_dim(self, axis: int) -> Value:
        return self.constant(S32, self.launch.block_dims[axis])

    def grid_dim(self, axis: int) -> Value:
        return self.constant(S32, self.launch.grid[axis])

    # Parameters and arrays

    def array(self, name: str, shape: Shape, same_as: ArrayView | None = None) -> ArrayView:
        """Declare the next parameter as an array. `same_as` is an earlier one that is the same memory."""
        buffer = self._buffer(name, "argument", shape) if same_as is None else same_as.memory
        assert isinstance(buffer, Buffer)
        self._parameters.append(Parameter(name, shape.dtype, buffer))
        return self._whole(Buffer(name, "argument", shape, buffer.number))._replace(memory=buffer)

    def scalar(self, name: str, dtype: DType, value: Any = None) -> Value:
        """Declare the next parameter as a scalar, fixed at `value` or, without one, passed at the launch."""
        fixed = self.constant(dtype, 0 if value is None else value)
        self._parameters.append(parameter := Parameter(name, dtype, None, None if value is None else fixed.constant))
        return Value(dtype, node=self._let(ir.Argument, parameter)) if value is None else fixed

    def shared(self, name: str, shape: Shape, key: Hashable = None) -> ArrayView:
        """Return the shared array of a declaration, which `key` identifies: by default, its name and line do."""
        view = self._declare(name, "shared", shape, key)
        total = sum(b.shape.bytes for b in self._declared.values() if b.space == "shared")
        if total > (limit := self.device.shared_per_block):
            raise self.error(
                f"The kernel's shared arrays take {total:,} bytes, but a block may declare only {limit:,}."
            )
        return view

    def local(self, name: str, shape: Shape, key: Hashable = None) -> ArrayView:
        view = self._declare(name, "local", shape, key)
        if (total := sum(b.shape.bytes for b in self._declared.values() if b.space == "local")) > MAX_LOCAL_BYTES:
            raise self.error(f"The kernel's local arrays take {total:,} bytes, but a thread has {MAX_LOCAL_BYTES:,}.")
        assert isinstance(view.memory, Buffer)
        self._emit(ir.Declare(self._step, view.memory))
        return view

    def unset(self, name: str, dtype: DType) -> Value:
        """Return what a variable holds before it is assigned. It is a fault for a result to depend on that."""
        return self.load(self.local(name, Shape(dtype)))

    def if_set(self, name: str, is_set: Value, held: Any) -> Any:
        """Return what a variable holds, given the threads that have assigned it. Only a number may be read unset."""
        if isinstance(held, Value):
            return self.if_(is_set, lambda: held, lambda: self.unset(name, held.dtype))
        self.check(is_set, "unwritten", f"reads {name} before giving it a value")
        return held

    def _declare(self, name: str, space: ir.Space, shape: Shape, key: Hashable) -> ArrayView:
        self.constant(shape.dtype, 0)  # It refuses the types that a kernel cannot have.
        if any(size < 1 for size in shape.dims):
            raise self.error(f"The sizes of {name} must be positive, but are {shape.dims}.")
        key = space, shape, (name, self._line) if key is None else key
        if key not in self._declared:
            self._declared[key] = self._buffer(name, space, shape)
        return self._whole(self._declared[key])

    def dynamic_shared(self, name: str, dtype: DType) -> ArrayView:
        """Return the shared memory that the launch asks for, as an array of one dimension."""
        if self._dynamic is None:
            unit = dtype if self.shared_bytes % dtype.bytes == 0 else DTYPES["u8"]
            self._dynamic = self._buffer(name, "shared", Shape.array(unit, [self.shared_bytes // unit.bytes]))
        return self.reinterpret(self._whole(self._dynamic), dtype)

    def constant_array(self, name: str, array: np.ndarray) -> ArrayView:
        if array.dtype.name not in FROM_NUMPY or not array.size:
            raise self.error(f"The constant array {name} must hold at least one number.")
        shape = Shape.array(FROM_NUMPY[array.dtype.name], array.shape)
        literal = np.array(array, array.dtype.name, order="C")
        table = Instruction(name, "constant", shape, (), {"literal": literal})
        return self._whole(self._tables.setdefault((name, shape, literal.tobytes()), table))

    # Threads together

    def sync_threads(self) -> None:
        self._emit(ir.SyncThreads(self._step))

    def fence(self) -> None:
        self._emit(ir.Fence(self._step))

    def sync_threads_vote(self, kind: str, predicate: Value) -> Value:
        """A barrier that gives the `count` of the threads whose predicate holds, or their `and` or their `or`."""
        vote = self.convert(predicate, PRED)
        count = self._collective("barrier", S32, self.convert(self.apply("not", vote) if kind == "and" else vote, S32))
        return count if kind == "count" else self.convert(self.compare("==" if kind == "and" else "!=", count, 0), S32)

    def sync_warp(self, mask: Value | int = -1) -> None:
        self._collective("warp barrier", U32, self._typed(mask, U32))

    def active_mask(self) -> Value:
        return self._collective("active mask", U32)

    def shuffle(self, mode: str, mask: Value | int, value: Value, operand: Value | int, width: Any = WARP) -> Value:
        """Fetch a value from another lane. The modes are `index`, `up`, `down` and `xor`."""
        width = self._typed(width, S32)
        if width.constant not in (None, 1, 2, 4, 8, 16, 32):
            raise self.error(f"A shuffle's width must be a power of two up to {WARP}, not {width.constant}.")
        operands = self._typed(mask, U32), value, self._typed(operand, S32), width
        return self._collective(f"shuffle {mode}", value.dtype, *operands)

    def vote(self, kind: str, mask: Value | int, predicate: Value) -> Value:
        """Return the `ballot` of a predicate, or whether it holds in `any` or `all` lanes, or is `uniform`."""
        vote = self.convert(predicate, PRED)
        if kind == "uniform":
            return self.apply("or", self.vote("all", mask, vote), self.apply("not", self.vote("any", mask, vote)))
        ballot = self._collective(
            "vote", U32, self._typed(mask, U32), self.apply("not", vote) if kind == "all" else vote
        )
        return ballot if kind == "ballot" else self.compare("==" if kind == "all" else "!=", ballot, 0)

    def match_any(self, mask: Value | int, value: Value) -> Value:
        """Return the lanes that have the same bits in `value`."""
        bits = self.bitcast(value, DTYPES[f"u{value.dtype.bits}"]) if value.dtype.kind == "float" else value
        return self._collective("match", U32, self._typed(mask, U32), self.convert(bits, U64))

    def _typed(self, value: Value | int, dtype: DType) -> Value:
        return self.convert(value, dtype) if isinstance(value, Value) else self.constant(dtype, value)

    def _collective(self, name: str, dtype: DType, *operands: Value) -> Value:
        self.require(COLLECTIVES[name])
        nodes = tuple(map(self._node, operands))
        return Value(dtype, node=self._let(ir.Collective, COLLECTIVES[name], dtype, nodes, uses=nodes))

    # Debugging

    def assert_(self, condition: Value, message: str = "") -> None:
        self.check(condition, "assertion", "fails an assertion" + (f" ({message})" if message else ""))

    def check(self, condition: Value, kind: str, words: str) -> None:
        """Make it a fault of this kind if a condition does not hold. The words say what the thread then does."""
        holds = self._decided(self.convert(condition, PRED))
        if holds.constant is not True:
            self._emit(ir.Assert(self._step, self._guards(holds)[0], kind, words.replace("{", "{{").replace("}", "}}")))

    def print(self, format: str, values: Sequence[Value]) -> None:
        """C's printf, for numbers. `%r` takes any number, and prints it as numba does."""
        pending, printed = list(values), []

        def rewrite(conversion: re.Match[str]) -> str:
            style, letter = conversion.groups()
            if conversion[0] == "%%":
                return "%%"
            if not letter or letter not in "rdiuxXocfFeEgG" or not pending:
                problem = "has no value to print" if letter and not pending else "is not a conversion for a number"
                raise self.error(f"{shown(conversion[0])} in the format {problem}.")
            dtype = (value := pending.pop(0)).dtype
            letter = {"float": "f", "unsigned": "u"}.get(dtype.kind, "d") if letter == "r" else letter
            if (dtype.kind == "float") != (letter in "fFeEgG"):
                raise self.error(f"{shown(conversion[0])} in the format does not fit its value, a {dtype.numpy_name}.")
            is_long = dtype.is_integer and dtype.bits == 64 and letter != "c"
            printed.append(self.convert(value, F64 if dtype.kind == "float" else S64 if is_long else S32))
            return f"%{style}{'ll' * is_long}{letter}"

        text = _CONVERSION.sub(rewrite, format)
        nodes, self._prints = tuple(map(self._node, printed)), self._prints + 1
        self._emit(ir.Print(self._step, self._prints, text, nodes, tuple(value.dtype for value in printed)))

    def finish(self) -> Body:
        statements = self._open[0].outer[0] if self._open else self._statements
        body = self._body(statements, lambda: self._body(self._annotated(statements, {}), None))
        if (total := ir.bytes_in(body, "shared")) > (limit := self.device.shared_opt_in):
            raise ArgumentError(f"The kernel needs {total:,} bytes of shared memory, but a block has {limit:,}.")
        return body

    def _annotated(self, statements: Sequence[Any], cells: dict[tuple[str, DType], ir.Cell]) -> list[Any]:
        """Return the statements with a store in place of each note."""
        self.is_unreachable = False
        with self._inside() as written:
            for statement in statements:
                if isinstance(statement, Note):
                    self._line, self._loops, name, value = statement
                    if (key := (name, value.dtype)) not in cells:
                        buffer = self._buffer(name, "local", Shape(value.dtype))
                        cells[key] = ir.Cell(buffer, 0, value.dtype, (), ZERO)
                    self._work = 0
                    self._store(cells[key], value)
                elif isinstance(statement, ir.Compound):
                    written.append(statement._replace(body=self._annotated(statement.body, cells)))  # type: ignore[arg-type]
                else:
                    written.append(statement)
        return written

    def _body(self, written: Sequence[Any], annotate: Callable[[], Body] | None) -> Body:
        statements, used = pruned(written, self._runtime)
        lines = tuple(self._steps) or (self._line,)
        several_files = len({line.file for line in lines}) > 1
        return Body(
            self.name,
            self.device,
            self.launch,
            tuple(buffer for buffer in self._buffers if buffer.space == "argument" or buffer in used),
            statements,
            tuple(f"line {line.number}" + f" of {line.file}" * several_files for line in lines),
            runtime={variable: clamp for variable, clamp in self._runtime.items() if clamp in used},
            parameters=tuple(self._parameters),
            lines=lines,
            sources=self._sources,
            annotate=annotate,
        )
