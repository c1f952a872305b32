"""numba's calls for the host: arrays on the device, waiting, timing, and facts about the device."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from xlaviz.codegen.targets.host import GARBAGE
from xlaviz.errors import ArgumentError, shown
from xlaviz.frontend.builder.kernel import MAX_BLOCK_DEPTH, MAX_GRID_HEIGHT
from xlaviz.runtime.cuda import find_gpu
from xlaviz.runtime.device_array import DeviceArray, to_host
from xlaviz.runtime.devices import find_device
from xlaviz.runtime.in_place import Passed, read_argument


def _xp() -> Any:
    return gpu.xp if (gpu := find_gpu()) else np


def _memory(value: Any) -> Any:
    """Return any library's array, or a list of numbers, as an array of numpy or CuPy."""
    passed = read_argument(value if getattr(value, "shape", ()) else np.asarray(value), 0)
    if not isinstance(passed, Passed) or passed.array is None:
        raise ArgumentError(f"{shown(value)} is not an array.")
    return passed.array


def to_device(obj: Any, stream: object = 0, copy: bool = True, to: DeviceArray | None = None) -> DeviceArray:
    """Return a copy of an array on the device, made in `to` if that is given."""
    source, xp = _memory(obj), _xp()
    if to is None:
        to = device_array_like(source)
    if copy:
        to.copy_to_device(DeviceArray(source, xp))
    return to


def device_array(
    shape: Any, dtype: Any = np.float64, strides: None = None, order: str = "C", stream: object = 0
) -> DeviceArray:
    """Allocate an array on the device. As on a GPU, it does not start as zeros."""
    if strides is not None:
        raise ArgumentError("device_array takes no strides. Give order='C' or order='F'.")
    memory = (xp := _xp()).empty(shape, np.dtype(dtype), order=order)
    if xp is np and not memory.dtype.hasobject:
        memory.ravel("K").view(np.uint8).fill(1 if memory.dtype == bool else GARBAGE)
    return DeviceArray(memory, xp)


def device_array_like(ary: Any, stream: object = 0) -> DeviceArray:
    like = _memory(ary)
    is_transposed = like.ndim > 1 and not like.flags.c_contiguous and like.T.flags.c_contiguous
    return device_array(like.shape, like.dtype, order="F" if is_transposed else "C")


def as_cuda_array(obj: Any, sync: bool = True) -> DeviceArray:
    """Return a device array that shares the memory of another library's array."""
    return DeviceArray(_memory(obj), _xp())


def is_cuda_array(obj: Any) -> bool:
    return isinstance(obj, DeviceArray) or hasattr(obj, "__cuda_array_interface__")


def pinned_array(shape: Any, dtype: Any = np.float64, strides: None = None, order: Any = "C") -> np.ndarray:
    """Allocate an array on the host. It is ordinary memory, which a launch on a GPU copies there and back."""
    return np.empty(shape, dtype, order)


def pinned_array_like(ary: Any) -> np.ndarray:
    return np.empty_like(to_host(_memory(ary)))


mapped_array = managed_array = pinned_array
mapped_array_like = pinned_array_like


def pinned(*arrays: Any) -> AbstractContextManager[None]:
    return nullcontext()


def defer_cleanup() -> AbstractContextManager[None]:
    return nullcontext()


def synchronize() -> None:
    """Wait for all work on the GPU. The simulator has finished when a launch returns."""
    if gpu := find_gpu():
        gpu.synchronize_device()


class CudaStream:
    """All streams are one: work runs in the order in which it was issued, on CuPy's current stream."""

    def synchronize(self) -> None:
        synchronize()

    @contextmanager
    def auto_synchronize(self) -> Iterator[CudaStream]:
        yield self
        synchronize()


def stream() -> CudaStream:
    return CudaStream()


default_stream = stream


class CudaEvent:
    """A point in time: by the GPU's clock or, with no GPU, by the host's, which then times the simulator."""

    def __init__(self, timing: bool = True) -> None:
        self._gpu = find_gpu()
        self._recorded: Any = None

    def record(self, stream: object = 0) -> None:
        self._recorded = self._gpu.xp.cuda.Event() if self._gpu else time.perf_counter()
        if self._gpu:
            self._recorded.record()

    def synchronize(self) -> None:
        synchronize()

    def wait(self, stream: object = 0) -> None:
        """Work is in order already."""

    def query(self) -> bool:
        synchronize()
        return True

    def elapsed_time(self, evtend: CudaEvent) -> float:
        """Return the milliseconds from this event to another."""
        start, end = self._recorded, evtend._recorded
        if start is None or end is None:
            raise ArgumentError("Record both events before asking for the time between them.")
        synchronize()
        return self._gpu.xp.cuda.get_elapsed_time(start, end) if self._gpu else (end - start) * 1e3


event, event_elapsed_time = CudaEvent, CudaEvent.elapsed_time


def is_available() -> bool:
    """Whether kernels can be launched, which they always can."""
    return True


def get_current_device() -> SimpleNamespace:
    """Return the limits of the GPU, or of the card that is simulated, under numba's names."""
    device = find_device("auto")
    blocks = (device.threads_per_block, device.threads_per_block, MAX_BLOCK_DEPTH)
    return SimpleNamespace(
        id=getattr(find_gpu(), "number", 0),
        name=(device.name if find_gpu() else f"simulated {device.name}").encode(),
        compute_capability=divmod(int(device.arch.removeprefix("sm_")), 10),
        WARP_SIZE=device.warp,
        MULTIPROCESSOR_COUNT=device.cores,
        MAX_THREADS_PER_BLOCK=device.threads_per_block,
        MAX_THREADS_PER_MULTI_PROCESSOR=device.threads_per_core,
        MAX_SHARED_MEMORY_PER_BLOCK=device.shared_per_block,
        **{f"MAX_BLOCK_DIM_{axis}": size for axis, size in zip("XYZ", blocks, strict=True)},
        **{f"MAX_GRID_DIM_{axis}": device.grid_limit if axis == "X" else MAX_GRID_HEIGHT for axis in "XYZ"},
    )


def list_devices() -> list[SimpleNamespace]:
    """Return the device that kernels run on. `cuda.gpus` is this too."""
    return [get_current_device()]


def current_context() -> SimpleNamespace:
    return SimpleNamespace(device=get_current_device(), synchronize=synchronize)


def select_device(device_id: int) -> SimpleNamespace:
    if device_id != get_current_device().id:
        if not (gpu := find_gpu()):
            raise ArgumentError(f"There is no device {shown(device_id)}. With no GPU, the simulator is device 0.")
        gpu.xp.cuda.Device(device_id).use()
    return get_current_device()


def detect() -> bool:
    """Print where kernels run."""
    device = get_current_device()
    print(f"Kernels run on device {device.id}: {device.name.decode()}.")
    return True


def close() -> None:
    """Wait for the GPU. Its context stays open, since CuPy owns it."""
    synchronize()
