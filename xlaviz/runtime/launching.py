"""One launch of a hand-written kernel: on the checking simulator, or on a GPU, with bounds checks unless it is safe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xlaviz.codegen.code import Code
from xlaviz.codegen.handwritten import faults
from xlaviz.codegen.log import log_buffer
from xlaviz.runtime.backend import Backend
from xlaviz.runtime.cuda import CudaBackend
from xlaviz.runtime.in_place import Passed, leaves, staged
from xlaviz.runtime.interleaving import raise_fault, simulate, words
from xlaviz.runtime.printing import print_log
from xlaviz.runtime.safety import needs_guards
from xlaviz.runtime.timing import Timing, time_copy, time_function


def launch(code: Code, arguments: Sequence[Any], backend: Backend) -> None:
    """Run a kernel on arguments from `read_argument`, writing into the caller's arrays."""
    with staged(code.body, arguments, backend) as values:
        _launch_staged(code, values, backend)
    if any(isinstance(passed, Passed) and passed.is_borrowed for passed in leaves(arguments)):
        backend.synchronize()


def time_launches(code: Code, arguments: Sequence[Any], backend: Backend, repeats: int) -> Timing:
    """Time a kernel on copies of its arguments. One that needs bounds checks is timed with them, from Python."""
    body, is_gpu = code.body, isinstance(backend, CudaBackend)
    moved = sum(buffer.shape.bytes for buffer in body.buffers_in("argument"))
    graph = is_gpu and not body.prints and not needs_guards(body)
    with staged(body, arguments, backend, in_place=False) as values:
        arrays = {p.buffer: value for p, value in zip(body.parameters, values, strict=True) if p.buffer}

        def launch_on(*copies: Any) -> None:
            own = dict(zip(arrays, copies, strict=True))
            given = [own[p.buffer] if p.buffer else value for p, value in zip(body.parameters, values, strict=True)]
            _launch_staged(code, given, backend)

        low, median, high = time_function(launch_on, [*arrays.values()], moved, backend, graph=graph, repeats=repeats)
    return Timing(backend.name, median, time_copy(moved, backend, repeats).median, moved, (low, high), graph)


def _launch_staged(code: Code, values: Sequence[Any], backend: Backend) -> None:
    """On a GPU, it waits for the kernel only if that prints, or may have a fault to report."""
    if not isinstance(backend, CudaBackend):
        simulate(code, values)
        return
    body, is_guarded = code.body, needs_guards(code.body)
    log = backend.xp.zeros(log_buffer(body).shape.dims, np.int64) if body.prints else None
    fault = backend.xp.zeros(faults.WORDS, np.int64) if is_guarded else None
    passed = [np.int64(word) if isinstance(word, int) else word for word in words(body, values, backend.pointer)]
    backend.launcher(code, is_guarded)(
        [*passed, *(backend.pointer(array) for array in (log, fault) if array is not None)]
    )
    if log is not None:
        print_log(body, backend.to_host(log))
    if fault is not None:
        raise_fault(code, backend.to_host(fault))
