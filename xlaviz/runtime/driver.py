"""Questions for NVIDIA's driver that can be asked without CuPy.

Run as a module, it prints the extra of xlaviz that suits this machine, or nothing. The Makefile does that before
anything is installed, so only the standard library may be imported here.
"""

import ctypes
from contextlib import suppress

from xlaviz.errors import UnsupportedError

_LIBRARY = "libcuda.so.1"
_COMPUTE_CAPABILITY = (75, 76)  # the major and the minor number, in the driver's CUdevice_attribute


def driver_version() -> int:
    """Return the newest CUDA that the driver supports, such as 12040 for 12.4, or 0 if there is no driver."""
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL(_LIBRARY).cuDriverGetVersion(ctypes.byref(version))
    return version.value


def compute_capability() -> tuple[int, ...]:
    """Initialise the driver and describe its first GPU. If that fails, the message is the name of CUDA's error."""
    driver = ctypes.CDLL(_LIBRARY)

    def require(status: int) -> None:
        if status:
            name = ctypes.c_char_p()
            driver.cuGetErrorName(status, ctypes.byref(name))
            raise UnsupportedError(name.value.decode() if name.value else f"CUDA error {status}")

    device, numbers = ctypes.c_int(), [ctypes.c_int() for _ in _COMPUTE_CAPABILITY]
    require(driver.cuInit(0))
    require(driver.cuDeviceGet(ctypes.byref(device), 0))
    for number, attribute in zip(numbers, _COMPUTE_CAPABILITY, strict=True):
        require(driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, device))
    return tuple(number.value for number in numbers)


def suitable_cuda() -> int | None:
    """Return 12 or 13, the CUDA to install for this driver and GPU, or None if neither can work.

    CUDA 13 cannot compile for a GPU older than sm_75, such as a V100, although its driver still runs one.
    """
    major = min(driver_version() // 1000, 13)
    if major < 12:
        return None
    try:
        return major if compute_capability() >= (7, 5) else 12
    except UnsupportedError:
        return None


if __name__ == "__main__" and (cuda := suitable_cuda()):
    print(f"cuda{cuda}")
