"""numba's CUDA dialect: `from xlaviz import cuda` takes the place of `from numba import cuda`.

Kernels run on the GPU if there is one, and otherwise on the checking simulator.
"""

from typing import Any

from xlaviz.cuda.dispatcher import Dispatcher, jit
from xlaviz.cuda.host import (
    as_cuda_array,
    close,
    current_context,
    default_stream,
    defer_cleanup,
    detect,
    device_array,
    device_array_like,
    event,
    event_elapsed_time,
    get_current_device,
    is_available,
    is_cuda_array,
    list_devices,
    managed_array,
    mapped_array,
    mapped_array_like,
    pinned,
    pinned_array,
    pinned_array_like,
    select_device,
    stream,
    synchronize,
    to_device,
)
from xlaviz.cuda.reduction import reduce
from xlaviz.frontend.python.outside import CUDA_NAMES
from xlaviz.frontend.python.types import Intrinsic

__all__ = [
    "Dispatcher",
    "as_cuda_array",
    "close",
    "current_context",
    "default_stream",
    "defer_cleanup",
    "detect",
    "device_array",
    "device_array_like",
    "event",
    "event_elapsed_time",
    "get_current_device",
    "is_available",
    "is_cuda_array",
    "jit",
    "list_devices",
    "managed_array",
    "mapped_array",
    "mapped_array_like",
    "pinned",
    "pinned_array",
    "pinned_array_like",
    "reduce",
    "select_device",
    "stream",
    "synchronize",
    "to_device",
]


def __getattr__(name: str) -> Any:
    """Return a name that is for use inside kernels, such as `threadIdx` or `syncthreads`."""
    if name == "gpus":
        return list_devices()
    if name not in CUDA_NAMES:
        raise AttributeError(f"module 'xlaviz.cuda' has no attribute {name!r}")
    return Intrinsic(f"cuda.{name}")


def __dir__() -> list[str]:
    return [*__all__, *CUDA_NAMES]
