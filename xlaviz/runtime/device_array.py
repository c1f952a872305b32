"""The arrays that `cuda.to_device` and `cuda.device_array` give."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlaviz.errors import ArgumentError


def to_host(array: Any) -> np.ndarray:
    """Return a numpy array as it is, and a copy of a CuPy array."""
    return array if isinstance(array, np.ndarray) else array.get()


def assign(destination: Any, source: Any, xp: Any) -> None:
    """Copy between arrays of numpy and of `xp`, in either direction."""
    destination[...] = to_host(source) if isinstance(destination, np.ndarray) else xp.asarray(source)


class DeviceArray:
    """numba's `DeviceNDArray`. `memory` is a CuPy array or, with no GPU, a numpy array that the host does not share."""

    def __init__(self, memory: Any, xp: Any) -> None:
        self.memory, self._xp = memory, xp
        self.shape, self.dtype, self.strides = memory.shape, memory.dtype, memory.strides
        self.ndim, self.size, self.nbytes = memory.ndim, memory.size, memory.nbytes
        self.flags = memory.flags

    def copy_to_host(self, ary: np.ndarray | None = None, stream: object = 0) -> np.ndarray:
        """Copy into `ary`, or into a new array, and return that."""
        if ary is None:
            return np.array(to_host(self.memory))
        if not isinstance(ary, np.ndarray) or not ary.flags.writeable:
            raise ArgumentError("copy_to_host copies into a numpy array that can be written.")
        self._require_match(ary)
        assign(ary, self.memory, self._xp)
        return ary

    def copy_to_device(self, ary: Any, stream: object = 0) -> None:
        """Copy a host array or another device array into this one."""
        source = ary.memory if isinstance(ary, DeviceArray) else np.asarray(ary)
        self._require_match(source)
        assign(self.memory, source, self._xp)

    def _require_match(self, other: Any) -> None:
        if (other.shape, other.dtype) != (self.shape, self.dtype):
            raise ArgumentError(
                f"The device array is {self.dtype} of shape {self.shape}, but the other is {other.dtype} of shape "
                f"{other.shape}. A copy needs them alike."
            )

    def __getitem__(self, index: Any) -> Any:
        """Return a view or, for one element, its value."""
        part = self.memory[index]
        return DeviceArray(part, self._xp) if part.ndim else part if self._xp is np else part.get()[()]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.memory[index] = self._xp.asarray(value.memory if isinstance(value, DeviceArray) else np.asarray(value))

    def __len__(self) -> int:
        return len(self.memory)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.copy_to_host(), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self.memory.__cuda_array_interface__

    def reshape(self, *shape: Any) -> DeviceArray:
        return DeviceArray(self.memory.reshape(*shape), self._xp)

    def ravel(self, order: str = "C", stream: object = 0) -> DeviceArray:
        return DeviceArray(self.memory.reshape(-1, order=order), self._xp)

    def view(self, dtype: Any) -> DeviceArray:
        return DeviceArray(self.memory.view(np.dtype(dtype)), self._xp)

    def transpose(self, axes: Any = None) -> DeviceArray:
        """Return a transposed copy, as numba does."""
        return DeviceArray(self.memory.transpose(axes).copy(order="C"), self._xp)

    T = property(transpose)

    def is_c_contiguous(self) -> bool:
        return self.memory.flags.c_contiguous

    def is_f_contiguous(self) -> bool:
        return self.memory.flags.f_contiguous

    def __repr__(self) -> str:
        return f"<device array of {self.dtype}, shape {self.shape}. copy_to_host() gives its contents>"
