"""The sizes that all the tuned reduction emitters aim for."""

from xlaviz.indexing.index import cdiv
from xlaviz.ir.hardware import ALIGNMENT
from xlaviz.schedule.device import Device
from xlaviz.schedule.reduction import MultiPassReduction

THREADS = 256
"""The usual block size. Several such blocks share an SM, so one can load while another waits at a barrier."""
LOADS_IN_FLIGHT = 4
"""The number of loads that a thread should issue before it uses the first."""
CACHED_ELEMENTS, MAX_CACHED_ELEMENTS = 16, 32
"""The preferred and the largest number of elements that a thread keeps in registers between passes."""
MAX_SERIAL_LOADS = 16
"""If each thread has more loads than this while some SMs are idle, splitting the work repays a second launch."""
SPLIT_ELEMENTS = 16_384
"""From so many elements, a block's arithmetic can take longer than a second kernel takes to launch."""


def one_wave(device: Device, threads: int) -> int:
    """Return how many threads, in blocks of this size, surely run at once: those that fit with 64 registers each."""
    per_sm = min(device.threads_per_core, device.registers_per_core // 64)
    warps = cdiv(threads, device.warp)
    return device.cores * threads * max(1, min(per_sm // (warps * device.warp), device.blocks_per_core))


def split_count(device: Device, blocks: int, loads: int, most: int) -> int:
    """Return into how many parts to split each of some blocks, whose threads have so many loads each.

    A thread keeps several loads in flight, unless that would leave SMs idle. If fewer than `most` parts are needed, the
    count is the one nearby that gives the busiest SM the least work.
    """
    wanted = max(1, loads // LOADS_IN_FLIGHT, min(loads, device.cores // blocks))
    if wanted >= most:
        return most
    return min(range(wanted, wanted // 2, -1), key=lambda parts: cdiv(blocks * parts, device.cores) / parts)


def widest_vector(reduction: MultiPassReduction) -> int:
    """Return the number of elements in 16 bytes, or 1 if each needs a serial loop and there are threads to spare."""
    has_serial_loops = any(fold not in reduction.reduces for fold in reduction.fusion.folds)
    if has_serial_loops and reduction.pass_plan.size < reduction.device.resident_threads:
        return 1
    return ALIGNMENT // reduction.element_bytes


def cached_elements(reduction: MultiPassReduction) -> int:
    """Return how many elements a thread should keep between passes. Narrow types need more to keep loads in flight."""
    return min(max(CACHED_ELEMENTS, LOADS_IN_FLIGHT * widest_vector(reduction)), MAX_CACHED_ELEMENTS)
