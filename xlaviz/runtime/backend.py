"""The interface between the executor and the hardware, and its implementation for the host."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from xlaviz.hlo.shape import DType
from xlaviz.runtime import simulator
from xlaviz.runtime.lapack import Lapack

if TYPE_CHECKING:
    from xlaviz.codegen.code import Code

T = TypeVar("T")
Array = Any
"""A numpy or a CuPy array."""
Pointer = Any
"""An address that a launch accepts, and to which a number of bytes can be added."""
Launcher = Callable[[Sequence[Pointer]], None]


def storage(dtype: DType) -> np.dtype:
    """Return the numpy type used to copy elements. CuPy has no kernels for ml_dtypes, so those are unsigned."""
    return np.dtype(f"u{dtype.bytes}") if dtype.is_in_ml_dtypes else dtype.numpy


class LinearAlgebra(Protocol):
    """BLAS and LAPACK routines on batches: arrays of rank 3, not empty, with any strides. They change no argument."""

    @property
    def half_types(self) -> Collection[DType]:
        """The 16-bit floats that `gemm` multiplies as they are, with sums in f32."""

    def gemm(self, a: Array, b: Array, out: Array) -> None:
        """Write `a @ b` to `out`, which is C-contiguous. It has the operands' type, or f32 if that is a half type."""

    def trsm(self, a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
        """Return the solution of `a @ x = b`, reading only one triangle of `a`."""

    def potrf(self, a: Array) -> tuple[Array, Array]:
        """Return Cholesky factors and LAPACK's `info`. Only the lower triangles are read, or valid afterwards."""

    def getrf(self, a: Array) -> tuple[Array, Array, Array]:
        """Return both LU factors in one matrix, the pivots counted from 1, and LAPACK's `info`."""


class Backend(Protocol):
    name: str
    """The name shown to users: "cuda", "cpu" or "simulator"."""
    xp: Any
    """numpy or cupy."""
    memory: int
    """The size of the device's memory in bytes."""

    @property
    def linalg(self) -> LinearAlgebra: ...

    def allocator(self, dims: tuple[int, ...], dtype: np.dtype) -> Callable[[], Array]:
        """Return a function that allocates a result or a temporary."""

    def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call `work` with this device made current, so that arrays are allocated and kernels launched on it."""

    def is_usable(self, array: Array) -> bool:
        """Whether a kernel can take an `xp` array as it is: C-contiguous, 16-byte aligned and on this device."""

    @property
    def pointer(self) -> Callable[[Array], Pointer]: ...

    def launcher(self, code: Code) -> Launcher: ...

    def from_gpu(self, value: Any) -> Array:
        """Return an `xp` array with the contents of any library's GPU array. Types of ml_dtypes may be unsigned."""

    def to_host(self, array: Array) -> np.ndarray: ...

    def deliver(self, results: list[Array], arguments: Sequence[Any]) -> list[Array]:
        """Return a call's results as arrays of the library that its arguments came from, where that is possible."""

    def synchronize(self) -> None:
        """Wait for the work on the current stream."""

    def synchronize_device(self) -> None:
        """Wait for the work on all streams, including those of other libraries."""


def host_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the size of the machine's memory, or its container's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # With no limit, the file is missing or says "max".
            limits.append(int((cgroup / name).read_text()))
    return min(limits)


class HostBackend:
    """The back end that keeps data in numpy arrays and runs each kernel through `run`, by default the simulator.

    If `gpu` is given, arguments on that GPU are accepted and copied to the host.
    """

    name = "simulator"
    xp: Any = np
    memory = host_memory()
    linalg = Lapack()

    def __init__(self, run: Callable[[Code, Sequence[int]], None] = simulator.run, gpu: Backend | None = None) -> None:
        self._run, self._gpu = run, gpu

    def allocator(self, dims: tuple[int, ...], dtype: np.dtype) -> Callable[[], np.ndarray]:
        return partial(np.empty, dims, dtype)

    def call(self, work: Callable[..., T], *arguments: Any) -> T:
        return work(*arguments)

    def is_usable(self, array: np.ndarray) -> bool:
        return array.flags.c_contiguous and self.pointer(array) % 16 == 0

    def pointer(self, array: np.ndarray) -> int:
        return array.ctypes.data

    def launcher(self, code: Code) -> Launcher:
        return partial(self._run, code)

    def from_gpu(self, value: Any) -> np.ndarray:
        return self._gpu.to_host(self._gpu.from_gpu(value)) if self._gpu else np.asarray(value)

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def deliver(self, results: list[np.ndarray], arguments: Sequence[Any]) -> list[np.ndarray]:
        return results

    def synchronize(self) -> None:
        """Nothing on the host is asynchronous."""

    synchronize_device = synchronize
