"""`cuda.jit`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from xlaviz.errors import ArgumentError, shown
from xlaviz.frontend.python.definition import python_function
from xlaviz.frontend.python.source import PythonSource
from xlaviz.frontend.python.types import Signature, read_signatures
from xlaviz.program.launcher import KernelLauncher

_IGNORED_OPTIONS = "inline forceinline debug opt lineinfo cache fastmath max_registers launch_bounds lto boundscheck"


class Dispatcher(KernelLauncher):
    """A decorated function. Launch it as `kernel[grid, block](*arguments)`, or call it from a kernel."""

    def __init__(self, function: FunctionType, signatures: tuple[Signature, ...], is_device_function: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(PythonSource(function, signatures))
        self.py_func, self.declared_signatures, self.is_device_function = function, signatures, is_device_function

    def __getitem__(self, given: Any) -> Callable[..., None]:
        self._require_kernel()
        return super().__getitem__(given)

    def __call__(self, *arguments: Any, **options: Any) -> None:
        self._require_kernel()
        super().__call__()

    def specialize(self, *arguments: Any) -> Dispatcher:
        """Every launch is specialized for its arguments already."""
        return self

    def _require_kernel(self) -> None:
        if self.is_device_function:
            name = self.py_func.__name__
            raise ArgumentError(
                f"{name} is a device function, which only a kernel can call. {name}.py_func is plain Python."
            )

    def __repr__(self) -> str:
        return f"<{'device function' if self.is_device_function else 'kernel'} {self.py_func.__name__}>"


def jit(func_or_sig: Any = None, device: bool = False, **options: Any) -> Any:
    """Make a function a kernel or, with `device=True`, a function for kernels to call.

    A signature such as "void(float32[:], int32)" fixes the types. numba's options for its compiler, such as `fastmath`
    and `debug`, are accepted and change nothing.
    """
    if unknown := options.keys() - set(_IGNORED_OPTIONS.split()):
        raise ArgumentError(f"cuda.jit has no option {min(unknown)}.")
    is_bare = python_function(func_or_sig) is not None
    signatures = () if is_bare or func_or_sig is None else read_signatures(func_or_sig)

    def decorate(function: Any) -> Dispatcher:
        if not (inner := python_function(function)):
            raise ArgumentError(f"cuda.jit decorates a Python function, not {shown(function)}.")
        return Dispatcher(inner, signatures, device)

    return decorate(func_or_sig) if is_bare else decorate
