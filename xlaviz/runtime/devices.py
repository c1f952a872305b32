"""From the `device=` that a user writes to a Device, and to the back end that runs its kernels."""

from xlaviz.errors import ArgumentError, shown
from xlaviz.runtime.backend import Backend, Host
from xlaviz.runtime.cpu import Cpu
from xlaviz.runtime.cuda import find_gpu
from xlaviz.schedule.device import DEVICES, Device


def find_device(device: str | Device) -> Device:
    """Return a device by name. "auto" is the GPU present, else an H100."""
    if isinstance(device, Device):
        return device
    if not isinstance(device, str) or device not in (*DEVICES, "auto"):
        raise ArgumentError(f"device={shown(device)} is neither a Device nor one of auto, {', '.join(DEVICES)}.")
    if device == "auto" and (gpu := find_gpu()):
        return gpu.device
    return DEVICES.get(device, DEVICES["h100"])


def find_backend(device: Device) -> Backend:
    """Return the back end for a device. The GPU present runs what was made for its architecture."""
    if (
        device.vendor == "nvidia"
        and (gpu := find_gpu())
        and (gpu.device.arch, gpu.device.warp) == (device.arch, device.warp)
    ):
        return gpu
    return Cpu() if device.traits.runs_on_host else Host()
