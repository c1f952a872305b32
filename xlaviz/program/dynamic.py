"""Compiling a reshape with run-time extents, and the operations after it, into one kernel for all extents."""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sympy import nextprime

from xlaviz.analysis.passes.inlining import inline_calls
from xlaviz.analysis.passes.naming import with_unique_names
from xlaviz.analysis.support import unsupported_in
from xlaviz.codegen.code import Code
from xlaviz.errors import ArgumentError, LimitError, UnsupportedError, shown
from xlaviz.hlo import build
from xlaviz.hlo.jax_bridge import Loaded, load, require_any_size
from xlaviz.hlo.limits import MAX_RANK
from xlaviz.hlo.module import Computation
from xlaviz.hlo.printer import fingerprint
from xlaviz.hlo.rule_checks import shape_text
from xlaviz.hlo.shape import F32, FROM_NUMPY, DType, Shape
from xlaviz.hlo.symbolic import generalise, specialise
from xlaviz.indexing.index import is_integer
from xlaviz.indexing.map import IndexingMap
from xlaviz.indexing.reshape import ReshapeRule, reshape_rule, sizes
from xlaviz.ir.accesses import trace
from xlaviz.program.generated import Generated
from xlaviz.program.kernel import Kernel
from xlaviz.program.reshape import as_extents, resolve_reshape
from xlaviz.runtime.backend import Backend
from xlaviz.runtime.devices import find_backend, find_device
from xlaviz.runtime.dynamic import SizedExecutable, resolve
from xlaviz.schedule.device import Device
from xlaviz.schedule.dynamic import emit_dynamic

MAX_TRACED_RANK = 10
"""A function is traced with distinct primes as sizes. At a higher rank, their product exceeds an array's limit."""
_PATCH_LOCK = threading.RLock()


def compile_reshape(
    then: Any = None, *, rank: int | None = None, dtype: Any = None, device: str | Device = "auto"
) -> ReshapeProgram:
    """Compile `then(x.reshape(extents))` once, for any array `x` of one type and any `rank` extents.

    `then` is a JAX function of one array, float32 unless `dtype` says otherwise. Or it is HLO with one parameter, whose
    sizes are examples and which gives the rank and the type. With no `then`, the result is the reshaped array.

    >>> hlo = "x = s32[2,3] parameter(0)  ROOT t = s32[3,2] transpose(x), dimensions={1,0}"
    >>> program = compile_reshape(hlo, device="t4")
    >>> program(np.arange(8, dtype="int32"), (-1, 4)).tolist()
    [[0, 4], [1, 5], [2, 6], [3, 7]]
    """
    hardware = find_device(device)
    if then is None:
        x = build.parameter(0, Shape.array(_dtype(dtype), sizes(_rank(rank, MAX_RANK))))
        general, unflatten = Computation.of("reshape", [x], x), lambda result: result
    elif callable(then) and not hasattr(then, "args_info"):
        general, unflatten = _trace(then, _rank(rank, MAX_TRACED_RANK), _dtype(dtype))
    else:
        loaded = load(then)
        general, unflatten = _generalised(loaded), loaded.unflatten_results
        shape = loaded.module.entry.parameters[0].shape
        if rank not in (None, shape.rank) or (dtype is not None and _dtype(dtype) is not shape.dtype):
            raise ArgumentError(f"rank= and dtype= must be left out, or agree with the parameter, {shape_text(shape)}.")
    rank = general.parameters[0].shape.rank
    return ReshapeProgram(reshape_rule(rank), Code(emit_dynamic(_with_reshape(general), hardware)), unflatten)


def _rank(rank: Any, limit: int) -> int:
    if not is_integer(rank) or rank < 0:
        raise ArgumentError(f"rank= must say how many extents there will be, and is {shown(rank)}.")
    if rank > limit:
        raise LimitError(f"rank={rank} is past the limit of {limit}.")
    return int(rank)


def _dtype(dtype: Any) -> DType:
    """Accept HLO's name for a type, or anything that `numpy.dtype` accepts."""
    named = FROM_NUMPY | {known.name: known for known in FROM_NUMPY.values()}
    if isinstance(dtype, str) and dtype in named:
        return named[dtype]
    try:
        return F32 if dtype is None else FROM_NUMPY[str(np.dtype(dtype))]
    except (KeyError, TypeError, ValueError):
        raise ArgumentError(f"dtype={shown(dtype)} is not a type that a kernel can hold.") from None


def _trace(function: Callable[..., Any], rank: int, dtype: DType) -> tuple[Computation, Callable[[Any], Any]]:
    """Trace a function for any sizes. It is traced at two sets of sizes, to detect arithmetic that uses them."""
    primes = [nextprime(10, n + 1) for n in range(rank + 1)]
    first, second = (
        load(function, [np.broadcast_to(np.zeros((), dtype.numpy), primes[n : n + rank])]) for n in range(2)
    )
    general = _generalised(first)
    if fingerprint(general) != fingerprint(_generalised(second)):
        raise UnsupportedError("The function computes with its argument's sizes, which are not known when compiling.")
    with _refusing_equality_tests():
        require_any_size(function, rank, dtype.numpy)
    return general, first.unflatten_results


@contextmanager
def _refusing_equality_tests() -> Iterator[None]:
    """Make `==` and `!=` on a symbolic size raise in this thread, if the answer depends on the size.

    JAX takes `x.shape[0] == 1` to be false, so a function that branches on it would be wrong for one row. JAX's own
    code compares sizes in this way too, for caching, and is left alone.
    """
    import jax.export

    size_type: Any = type(jax.export.symbolic_shape("N")[0])
    thread = threading.get_ident()

    def checked(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
        def method(size: Any, other: Any) -> bool:
            is_in_jax = sys._getframe(1).f_globals.get("__name__", "").startswith("jax.")
            is_size = isinstance(other, size_type) or (is_integer(other) and other >= 0)
            if is_size and not is_in_jax and threading.get_ident() == thread and isinstance(size - other, size_type):
                raise ValueError(f"It tests whether {size} equals {other}.")
            return compare(size, other)

        return method

    with _PATCH_LOCK:
        originals = size_type.__eq__, size_type.__ne__
        try:
            size_type.__eq__, size_type.__ne__ = map(checked, originals)
            yield
        finally:
            size_type.__eq__, size_type.__ne__ = originals


def _generalised(loaded: Loaded) -> Computation:
    entry = inline_calls(loaded.module.entry)
    if len(entry.parameters) != 1 or entry.parameters[0].shape.dtype.kind == "other":
        raise ArgumentError(f"What follows a reshape takes one array, and %{entry.name} does not.")
    general = generalise(entry, sizes(entry.parameters[0].shape.rank))
    for instruction, reason in unsupported_in(general):
        raise UnsupportedError(f"{instruction.place}: {reason}.")
    if not general.root.shape.leaves:
        raise ArgumentError(f"%{entry.name} returns no array.")
    return general


def _with_reshape(then: Computation) -> Computation:
    """Return the computation preceded by a reshape of a flat array, whose length is the product of the sizes."""
    shape = then.parameters[0].shape
    flat = build.parameter(0, Shape.array(shape.dtype, [shape.size])).replace(name="flat")
    return with_unique_names(Computation.of(then.name, [flat], build.inline(then, [build.op("reshape", shape, flat)])))


@dataclass(frozen=True, eq=False)
class ReshapeProgram(Generated):
    """The result of `compile_reshape`. In its maps, the resolved sizes are named N0, N1 and so on."""

    rule: ReshapeRule
    code: Code
    _unflatten: Callable[[Any], Any]

    def __call__(self, array: Any, extents: Any) -> Any:
        """Run on an array of any shape. Illegal extents raise a `ShapeError` that names the failed condition."""
        if not hasattr(array, "shape"):
            raise ArgumentError(f"Only an array can be reshaped, not a {type(array).__name__}.")
        count, asked = math.prod(array.shape), self._extents(extents)
        shape = resolve(count, asked)
        return self._unflatten(
            self._executable(array, resolve_reshape(count, asked).require() if shape is None else shape)
        )

    def at(self, count: int, extents: Any) -> Kernel:
        """Return the kernel specialised to these sizes, which can be drawn, costed and proved like any other."""
        reshape = resolve_reshape(count, self._extents(extents))
        computation = specialise(
            self.schedule.computation, dict(zip(self.schedule.sizes, reshape.require(), strict=True))
        )
        if not computation.root.shape.bytes:
            raise ArgumentError(f"{reshape.reason}, so the result is empty and no kernel is launched.")
        code = Code(emit_dynamic(computation, self.device))
        fusion = build.op("fusion", computation.root.shape, *computation.parameters, calls=computation)
        return Kernel(computation.name, fusion, code, stages=(code,))

    def thread_to_input(self, load: int = 0) -> IndexingMap:
        """Return the map from threads to positions in the input. `x + jnp.flip(x)` makes two loads."""
        return self._map(load, is_write=False)

    def thread_to_output(self, root: int = 0) -> IndexingMap:
        return self._map(root, is_write=True)

    @property
    def backend(self) -> str:
        """The back end that a call runs on: "cuda", "cpu" or "simulator"."""
        return self._backend.name

    def _extents(self, extents: Any) -> np.ndarray:
        asked, rank = as_extents(extents), len(self.rule.extents)
        if len(asked) != rank:
            raise ArgumentError(f"The program was compiled for {rank} extents, but got {asked.tolist()}.")
        return asked

    def _map(self, number: int, is_write: bool) -> IndexingMap:
        found = [access for access in trace(self.code.body).accesses if access.is_write == is_write]
        found.sort(key=lambda access: access.cell.buffer.number)
        if not is_integer(number) or not 0 <= number < len(found):
            what = "store" if is_write else "load"
            raise ArgumentError(f"There is no {what} {shown(number)}: the kernel makes {len(found)}.")
        return found[number].map

    @cached_property
    def _backend(self) -> Backend:
        return find_backend(self.device)

    @cached_property
    def _executable(self) -> SizedExecutable:
        return SizedExecutable(self.code, self._backend)

    def __repr__(self) -> str:
        computation = self.schedule.computation
        signature = f"{shape_text(computation.parameters[0].shape)} -> {shape_text(computation.root.shape)}"
        return f"<reshape program {signature} for {self.device.name}, back end {self.backend}\n{self.schedule}>"
