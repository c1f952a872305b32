"""The GPUs and the CPU that kernels are scheduled for. The figures come from the vendors' data sheets."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal

from xlaviz.errors import ArgumentError, shown
from xlaviz.ir.hardware import ALIGNMENT, CACHE_LINE, SECTOR

STREAMED_BYTES = 2**24
"""An output of this size does not fit in a CPU's cache with its input, so it is written with non-temporal stores."""


@dataclass(frozen=True, slots=True)
class ProcessorTraits:
    """How one kind of processor runs a kernel. Code that depends on the kind asks for the fact that it needs."""

    kind: Literal["gpu", "cpu"]
    """The key into tables that have a row for each kind, such as the emitters and the explorer's captions."""
    runs_on_host: bool
    """Whether the host runs the kernel's own machine code, rather than a simulation of it."""
    has_warps: bool
    """Whether a block has many threads, whose accesses are coalesced. If not, it is one thread with a long loop."""
    has_vector_registers: bool
    """Whether arithmetic works on whole vectors. If not, only loads and stores do."""
    has_shared_memory: bool
    """Whether a core has banked shared memory, of the size of its L1 cache. If not, a shared buffer is on the stack."""
    executes_out_of_order: bool
    """Whether the hardware hides the latency of loads by itself, so that the code need not issue them early."""
    requires_aligned_vectors: bool
    """Whether a vector's address must be a multiple of its size."""
    widest_access: int
    """The most bytes that one load or store of one thread moves."""
    transaction_bytes: int
    """The size of the aligned pieces in which global memory is fetched."""
    transaction_name: str
    operations_per_byte: int
    """Roughly how many arithmetic operations take as long as moving one byte to or from global memory."""


GPU_TRAITS = ProcessorTraits(
    kind="gpu",
    runs_on_host=False,
    has_warps=True,
    has_vector_registers=False,
    has_shared_memory=True,
    executes_out_of_order=False,
    requires_aligned_vectors=True,
    widest_access=ALIGNMENT,
    transaction_bytes=SECTOR,
    transaction_name="sector",
    operations_per_byte=10,
)
CPU_TRAITS = ProcessorTraits(
    kind="cpu",
    runs_on_host=True,
    has_warps=False,
    has_vector_registers=True,
    has_shared_memory=False,
    executes_out_of_order=True,
    requires_aligned_vectors=False,
    widest_access=CACHE_LINE,
    transaction_bytes=CACHE_LINE,
    transaction_name="cache line",
    operations_per_byte=2,
)
TRAITS_BY_VENDOR = {"nvidia": GPU_TRAITS, "amd": GPU_TRAITS, "cpu": CPU_TRAITS}


@dataclass(frozen=True, slots=True)
class Device:
    """A GPU, or the host's processor. Memory sizes are in bytes; a core is an SM or a compute unit.

    >>> DEVICES["h100"].traits.transaction_bytes, CPU.traits.transaction_bytes
    (32, 64)
    """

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
    """The most blocks along x. AMD's limit is lower, because it counts all the threads of a grid in 32 bits."""
    max_vector: int = 256

    @property
    def traits(self) -> ProcessorTraits:
        return TRAITS_BY_VENDOR[self.vendor]

    @property
    def resident_threads(self) -> int:
        """The number of threads that the device runs at once."""
        return self.cores * self.threads_per_core

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            wanted, holds = _FIELDS.get(field.name) or _FIELDS[field.type]
            if not holds(value):
                raise ArgumentError(f"A device's {field.name} must be {wanted}, not {shown(value)}.")


_FIELDS: dict[object, tuple[str, Callable[[Any], bool]]] = {
    str: ("text", lambda text: isinstance(text, str)),
    int: ("an int from 1 to 2**31", lambda n: type(n) is int and 1 <= n <= 2**31),
    float: ("a number from 1 to 1e18", lambda x: isinstance(x, int | float) and 1 <= x <= 1e18),
    "vendor": ('"nvidia", "amd" or "cpu"', lambda name: isinstance(name, str) and name in TRAITS_BY_VENDOR),
    "warp": ("a power of two up to 64", lambda n: type(n) is int and n in (1, 2, 4, 8, 16, 32, 64)),
}
"""The description and the test of a field's valid values, looked up by the field's name and then by its type."""


CPU = Device(
    name="cpu",
    vendor="cpu",
    arch="host",
    cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
    threads_per_core=1,
    bandwidth=40e9,
    clock=3e9,
    shared_per_core=65536,
    shared_opt_in=65536,
    blocks_per_core=1,
    warp=1,
    threads_per_block=1,
    max_vector=4096,
)
"""The processor that Python runs on. Its bandwidth and clock are only typical ones, and no schedule depends on them."""


DEVICES = {
    device.name: device
    for device in (
        Device("t4", "nvidia", "sm_75", 40, 1024, 320e9, 1.59e9, 65536, 65536, blocks_per_core=16),
        Device("a100", "nvidia", "sm_80", 108, 2048, 1555e9, 1.41e9, 167936, 166912),
        Device("a6000", "nvidia", "sm_86", 84, 1536, 768e9, 1.80e9, 102400, 101376, blocks_per_core=16),
        Device("h100", "nvidia", "sm_90", 132, 2048, 3352e9, 1.98e9, 233472, 232448),
        Device(
            "mi300",
            "amd",
            "gfx942",
            304,
            2048,
            5300e9,
            2.10e9,
            65536,
            65536,
            warp=64,
            shared_per_block=65536,
            grid_limit=2**22 - 1,
        ),
        CPU,
    )
}
