"""The hardware that schedules and costs are for. Figures are from the vendors' data sheets."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Device:
    """A GPU, or the host's processor. Memory sizes are in bytes; a core is an SM or a compute unit."""

    name: str
    vendor: Literal["nvidia", "amd", "cpu"]
    arch: str
    cores: int
    threads_per_core: int
    bandwidth: float
    """Peak bytes a second to and from global memory."""
    clock: float
    shared_per_core: int
    shared_opt_in: int
    """The most shared memory that a block can have if its launch asks for it."""
    blocks_per_core: int = 32
    warp: int = 32
    shared_per_block: int = 49152
    threads_per_block: int = 1024
    grid_limit: int = 2**31 - 1


DEVICES = {
    device.name: device
    for device in (
        Device("t4", "nvidia", "sm_75", 40, 1024, 320e9, 1.59e9, 65536, 65536, blocks_per_core=16),
        Device("a100", "nvidia", "sm_80", 108, 2048, 1555e9, 1.41e9, 167936, 166912),
        Device("a6000", "nvidia", "sm_86", 84, 1536, 768e9, 1.80e9, 102400, 101376, blocks_per_core=16),
        Device("h100", "nvidia", "sm_90", 132, 2048, 3352e9, 1.98e9, 233472, 232448),
        Device("mi300", "amd", "gfx942", 304, 2048, 5300e9, 2.10e9, 65536, 65536, warp=64, shared_per_block=65536),
    )
}
