"""The least time for work that has no schedule of ours, from its operations and bytes and the card's peak rates."""

from __future__ import annotations

import math
from collections.abc import Mapping

from xlaviz.analysis.prices import LAUNCH_SECONDS
from xlaviz.check.costs.model import copy_seconds
from xlaviz.hlo.shape import Shape
from xlaviz.ir.hardware import ALIGNMENT
from xlaviz.schedule.device import Device

TILE = 128
"""The side of a library's usual tile of the result, and so how often it uses each element that it loads."""


def peak_rate(device: Device, precision: str) -> float:
    """Return the most operations a second in a matrix product of one type.

    A narrow float that the tensor cores do not take is widened to one that they do.

    >>> from xlaviz.schedule.device import DEVICES
    >>> [round(peak_rate(DEVICES["h100"], name) / 1e12) for name in ("f8e4m3fn", "bf16", "tf32", "f32")]
    [1979, 990, 495, 67]
    """
    precision = "f64" if precision == "c128" else precision
    widened = (device.tensor_f8 or device.tensor_f16) * precision.startswith(("f8e", "f6e", "f4e"))
    lanes = device.double_lanes if precision == "f64" else device.float_lanes
    return (device.tensor_rate(precision) or widened or 2 * lanes) * device.cores * device.clock


def arithmetic_seconds(device: Device, flops: Mapping[str, int]) -> float:
    return sum(count / peak_rate(device, precision) for precision, count in flops.items())


def roofline_seconds(device: Device, flops: Mapping[str, int], size: float) -> float:
    """Return the longer of the arithmetic at its peak rate and a copy of `size` bytes in all, with the launch."""
    return max(LAUNCH_SECONDS + arithmetic_seconds(device, flops), copy_seconds(device, size))


def unaligned_seconds(device: Device, flops: int, operand: Shape) -> float:
    """Return the time that a product loses to an operand whose rows are not aligned for vector loads.

    Each piece of a row is then a load and a store to shared memory, which the arithmetic waits for.
    """
    width = math.gcd(row_length(operand) * operand.dtype.bytes, ALIGNMENT)
    accesses = 2 * flops / (2 * TILE) * operand.dtype.bytes / width
    return accesses / (device.load_store_lanes * device.cores * device.clock) if width < ALIGNMENT else 0.0


def row_length(shape: Shape) -> int:
    return next((size for size in reversed(shape.physical_dims) if size > 1), 1)


def link_seconds(device: Device, sent: float) -> float:
    return LAUNCH_SECONDS + sent / device.link_bandwidth
