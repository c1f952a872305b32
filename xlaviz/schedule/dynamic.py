"""The loop emitter for sizes that are known only at run time. Only the number of blocks depends on them."""

from functools import reduce

from xlaviz.analysis.fusion import results
from xlaviz.hlo.memory import index_at
from xlaviz.hlo.module import Computation
from xlaviz.indexing.expr import as_bound, maximum
from xlaviz.indexing.index import Index, as_expr
from xlaviz.ir.body import Launch, element
from xlaviz.ir.hardware import ALIGNMENT
from xlaviz.schedule.device import Device
from xlaviz.schedule.steps import Move, Schedule, loop, outputs
from xlaviz.schedule.xla.loop import LinearMapping

MAX_THREADS = 128
MAX_VECTOR_SIZE = 4


def emit_dynamic(computation: Computation, device: Device) -> Schedule:
    """Return the loop emitter's schedule, with a fixed block size and vector size and a symbolic grid."""
    buffers = outputs(computation)
    v = min(MAX_VECTOR_SIZE, ALIGNMENT // max(buffer.shape.dtype.bytes for buffer in buffers))
    threads = min(MAX_THREADS, device.threads_per_block)
    largest = reduce(maximum, dict.fromkeys(as_expr(buffer.shape.size) for buffer in buffers))
    blocks = (Index(largest) + threads * v - 1) // (threads * v)
    launch, lane = Launch(threads, (as_bound(blocks.expr), 1, 1)), loop("s0", v)
    mapping = LinearMapping(launch, lane, (launch.block * threads + launch.thread) * v + lane)
    moves: dict[int, list[Move]] = {}
    for buffer, (value, part) in zip(buffers, results(computation), strict=True):
        index = index_at(buffer.shape, mapping.position)
        moves.setdefault(buffer.shape.size, []).append(Move(element(buffer, index), element(value, index, part)))
    steps = tuple(mapping.over(size, group) for size, group in moves.items())
    why = (
        f"The sizes are known only at run time, so each of a block's {threads} threads takes {v} neighbouring "
        "output elements. Only the number of blocks depends on the sizes.",
    )
    knobs = {"threads": threads, "vector_size": v}
    return Schedule(computation, device, launch, steps, "loop", v, why, knobs)
