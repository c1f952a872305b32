"""Resolving the `device=` option to a Device, and a Device to the back end that runs its kernels."""

from xlaviz.errors import ArgumentError, shown
from xlaviz.runtime.backend import Backend, HostBackend
from xlaviz.runtime.cpu import CpuBackend
from xlaviz.runtime.cuda import find_gpu
from xlaviz.schedule.device import DEVICES, Device


def find_device(device: str | Device) -> Device:
    """Return a device by name. "auto" means this machine's GPU, or an H100 if it has none."""
    if isinstance(device, Device):
        return device
    if not isinstance(device, str) or device not in (*DEVICES, "auto"):
        raise ArgumentError(f"device={shown(device)} is neither a Device nor one of auto, {', '.join(DEVICES)}.")
    if device == "auto" and (gpu := find_gpu()):
        return gpu.device
    return DEVICES.get(device, DEVICES["h100"])


def find_backend(device: Device) -> Backend:
    """Return the back end for a device. This machine's GPU is used only if it has the device's architecture."""
    if (
        device.vendor == "nvidia"
        and (gpu := find_gpu())
        and (gpu.device.arch, gpu.device.warp) == (device.arch, device.warp)
    ):
        return gpu
    return CpuBackend() if device.traits.runs_on_host else HostBackend()
