"""The least time for work that has no schedule of ours, from its operations and bytes and the card's peak rates."""

from __future__ import annotations

from collections.abc import Mapping

from xlaviz.check.costs.model import LAUNCH_SECONDS, copy_seconds
from xlaviz.schedule.device import DEVICES, Device, nearest_card

PEAKS = {
    "v100": (112e12, 150e9),
    "t4": (65e12, 16e9),
    "a100": (312e12, 300e9),
    "a100_80gb": (312e12, 300e9),
    "a6000": (155e12, 32e9),
    "rtx3090": (71e12, 32e9),
    "rtx4090": (165e12, 32e9),
    "l4": (121e12, 32e9),
    "h100": (989e12, 450e9),
    "h200": (989e12, 450e9),
    "b200": (2250e12, 900e9),
    "mi300": (1307e12, 448e9),
    "cpu": (0.0, 16e9),
}
"""Dense 16-bit operations a second on the tensor cores, and the bytes a second that a card can send to others."""


def _named(device: Device) -> Device:
    """Return the card in `PEAKS` that is most like a device."""
    if device.vendor == "nvidia" and device.name not in PEAKS:
        return nearest_card(device.arch, device.bandwidth)
    return DEVICES[device.name if device.name in PEAKS else "mi300" if device.vendor == "amd" else "cpu"]


def generation(device: Device) -> int:
    """Return the compute capability of the NVIDIA cards whose tensor cores take the same types, such as 90."""
    return int(_named(device).arch[3:]) if device.vendor == "nvidia" else 90 if device.vendor == "amd" else 0


def peak_rate(device: Device, precision: str) -> float:
    """Return the most operations a second in a matrix product of one type.

    >>> [round(peak_rate(DEVICES["h100"], name) / 1e12) for name in ("f8e4m3fn", "bf16", "tf32", "f32")]
    [1978, 989, 494, 67]
    """
    card, clocks, since = _named(device), device.cores * device.clock, generation(device)
    tensor = PEAKS[card.name][0] * clocks / (card.cores * card.clock)
    if precision in ("f64", "c128"):
        return 2 * device.double_lanes * clocks * (2 if since in (80, 90) else 1)
    if precision.startswith(("f8", "f6", "f4")) and since:
        return tensor * (2 if since >= 89 else 1)
    speed, first = {"s8": (2, 75), "f16": (1, 70), "bf16": (1, 80), "tf32": (0.5, 80)}.get(precision, (0, 0))
    return tensor * speed if speed and since >= first else 2 * device.float_lanes * clocks


def arithmetic_seconds(device: Device, flops: Mapping[str, int]) -> float:
    return sum(count / peak_rate(device, precision) for precision, count in flops.items())


def roofline_seconds(device: Device, flops: Mapping[str, int], size: float) -> float:
    """Return the longer of the arithmetic at its peak rate and a copy of `size` bytes in all, with the launch."""
    return max(LAUNCH_SECONDS + arithmetic_seconds(device, flops), copy_seconds(device, size))


def link_seconds(device: Device, sent: float) -> float:
    return LAUNCH_SECONDS + sent / PEAKS[_named(device).name][1]
