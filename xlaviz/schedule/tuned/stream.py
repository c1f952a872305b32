"""The stream emitter: a loop over the output in 16-byte vectors. A thread may take several, one block size apart."""

from functools import partial

from xlaviz.analysis.fusion import Fusion
from xlaviz.indexing.index import cdiv
from xlaviz.ir.body import Launch
from xlaviz.ir.hardware import ALIGNMENT
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, grid, reindex, require_pure_map, store_roots
from xlaviz.schedule.steps import Schedule, loop, repeat
from xlaviz.schedule.strides import SMALL_RATIO
from xlaviz.tables import counted

LOADS_IN_FLIGHT = 2
"""The vectors that a thread loads before it uses one. At full occupancy, this is twice what hides the latency."""
SHORT_FUSION = 12
"""A fusion with more instructions than this has enough arithmetic to hide the latency of other warps' loads."""


def emit_stream(
    fusion: Fusion,
    device: Device,
    *,
    threads: int | None = None,
    vector_size: int | None = None,
    vectors: int | None = None,
) -> Schedule:
    """`vectors` is the number of vectors that each thread takes."""
    require_pure_map(fusion)
    why, largest = Explanation(), fusion.sizes[0]
    threads = why.choose("The block size", threads, 256, "a few such blocks fill an SM")
    v = why.choose("The vector size", vector_size, *stream_vector_size(fusion, device))
    k = why.choose("The number of vectors per thread", vectors, *_vectors_per_thread(fusion, device, largest // v))
    launch = Launch(threads, grid(cdiv(largest, threads * v * k), device))
    why.append(
        f"The grid has {counted(launch.blocks, 'block')}, and each takes {threads * v * k} consecutive elements."
    )
    if tail := largest % v:
        why.append(f"The last vector has only {counted(tail, 'element')}, so it uses scalar accesses.")

    s0, s1 = loop("s0", k), loop("s1", v)
    position = ((launch.block * k + s0) * threads + launch.thread) * v + s1
    steps = tuple(
        repeat((s0, s1), store_roots(fusion, size, partial(reindex, (position,), (size,))), [position < size])
        for size in fusion.sizes
    )
    return Schedule(fusion.computation, device, launch, steps, "stream", v, tuple(why))


def stream_vector_size(fusion: Fusion, device: Device) -> tuple[int, str]:
    """Return the number of elements in a vector, and the reason for it."""
    size = fusion.sizes[0]
    shapes = [*(root.shape for root in fusion.roots), *(p.shape for p in fusion.computation.parameters)]
    widest = max(shape.dtype.bytes for shape in shapes if shape.size * SMALL_RATIO >= size)
    v, reason = ALIGNMENT // widest, f"one access moves at most {ALIGNMENT} bytes, and the widest element has {widest}"
    while v > 4 and size < v * device.resident_threads // 4:
        v, reason = v // 2, f"longer vectors would leave most of the {device.name} idle"
    return v, reason


def _vectors_per_thread(fusion: Fusion, device: Device, vectors: int) -> tuple[int, str]:
    loads = sum(p.shape.size * 2 >= fusion.sizes[0] for p in fusion.computation.parameters)
    if loads >= LOADS_IN_FLIGHT:
        return 1, f"the {loads} large operands already keep {loads} loads in flight"
    if vectors < LOADS_IN_FLIGHT * device.resident_threads:
        return 1, f"more would leave part of the {device.name} idle"
    if len(fusion.computation.instructions) > SHORT_FUSION or fusion.folds:
        return 1, "there is enough arithmetic to do while other warps wait for memory"
    return LOADS_IN_FLIGHT, "issuing both loads before using the first hides their latency"
