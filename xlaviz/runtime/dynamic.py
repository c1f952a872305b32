"""Running a kernel whose sizes are known only at run time."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlaviz.codegen.code import Code
from xlaviz.codegen.reshape import ENTRY, resolver
from xlaviz.errors import LimitError
from xlaviz.hlo.limits import within_limits
from xlaviz.hlo.shape import Shape
from xlaviz.hlo.symbolic import shape_at
from xlaviz.runtime import arguments
from xlaviz.runtime.backend import Array, Backend
from xlaviz.runtime.executor import out_of_memory, require_memory

Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)


def resolve(count: int, extents: np.ndarray) -> tuple[int, ...] | None:
    """Return the shape of a reshape, or None if it is illegal. This runs on the host, which allocates the result."""
    native, answer = resolver(len(extents), 8 * extents.itemsize).native, np.empty(len(extents) + 1, np.int64)
    Entry(native.address(ENTRY))(count, extents.ctypes.data, answer.ctypes.data)
    *shape, failures = answer.tolist()
    return None if failures else tuple(shape)


class SizedExecutable:
    """A loaded kernel with run-time sizes. It takes one array of any shape, and reads it in row-major order."""

    def __init__(self, code: Code, backend: Backend) -> None:
        self._code, self.backend = code, backend
        self._launch = backend.call(backend.launcher, code)

    def __call__(self, value: Any, sizes: Sequence[int]) -> Any:
        """Return an array, or nested tuples of them. They are on the GPU if the argument is."""
        body, backend = self._code.body, self.backend
        assert body.specification, "the nesting of the results comes from the HLO"
        given = Shape.array(body.specification.parameters[0].dtype, value.shape)
        result = shape_at(body.specification.root.shape, dict(zip(body.sizes, sizes, strict=True)))
        if not within_limits(result):
            raise LimitError(f"The result, {result}, exceeds the limit on an array's size.")
        if (blocks := body.launch_for(sizes).blocks) > body.device.grid_limit:
            raise LimitError(f"The result, {result}, needs {blocks:,} blocks, more than {body.device.name} allows.")
        require_memory(given.bytes + result.bytes, backend)
        try:
            return arguments.nest(result, iter(backend.call(self._call, value, given, result, sizes)))
        except MemoryError as error:
            raise out_of_memory(f"the result needs {result.bytes:,} bytes", error, backend) from None

    def _call(self, value: Any, given: Shape, result: Shape, sizes: Sequence[int]) -> list[Array]:
        backend = self.backend
        array = arguments.adopt(value, arguments.ArrayParameter("The array", given), backend)
        results = [backend.allocator(leaf.dims, leaf.dtype.numpy)() for leaf in result.leaves]
        if result.bytes:
            self._launch([*sizes, *map(backend.pointer, (array, *results))])
        return backend.deliver(results, [value])
