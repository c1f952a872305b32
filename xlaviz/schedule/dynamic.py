"""The loop emitter for sizes that are known only at run time: nothing in it may depend on their values."""

from functools import reduce

from xlaviz.analysis.fusion import results
from xlaviz.hlo.memory import index_at
from xlaviz.hlo.module import Computation
from xlaviz.indexing.expr import as_bound, maximum
from xlaviz.indexing.index import Index, as_expr
from xlaviz.schedule.device import Device
from xlaviz.schedule.hardware import ALIGNMENT
from xlaviz.schedule.steps import Launch, Move, Schedule, element, loop, outputs
from xlaviz.schedule.xla.loop import Lineup

MAX_THREADS = 128
MAX_LANES = 4


def emit_dynamic(computation: Computation, device: Device) -> Schedule:
    """Lay threads along the outputs' memory. With numbers for the sizes, this is the loop emitter's schedule."""
    buffers = outputs(computation)
    lanes = min(MAX_LANES, ALIGNMENT // max(buffer.shape.dtype.bytes for buffer in buffers))
    threads = min(MAX_THREADS, device.threads_per_block)
    largest = reduce(maximum, dict.fromkeys(as_expr(buffer.shape.size) for buffer in buffers))
    blocks = (Index(largest) + threads * lanes - 1) // (threads * lanes)
    launch, lane = Launch(threads, (as_bound(blocks.expr), 1, 1)), loop("s0", lanes)
    lineup = Lineup(launch, lane, (launch.block * threads + launch.thread) * lanes + lane)
    moves: dict[int, list[Move]] = {}
    for buffer, (value, part) in zip(buffers, results(computation), strict=True):
        index = index_at(buffer.shape, lineup.position)
        moves.setdefault(buffer.shape.size, []).append(Move(element(buffer, index), element(value, index, part)))
    steps = tuple(lineup.over(size, group) for size, group in moves.items())
    why = (
        f"The sizes are known only at run time, so each of a block's {threads} threads takes {lanes} neighbouring "
        "output elements whatever they are, and only the number of blocks follows them.",
    )
    knobs = {"threads": threads, "vector_size": lanes}
    return Schedule(computation, device, launch, steps, "loop", lanes, why, knobs)
