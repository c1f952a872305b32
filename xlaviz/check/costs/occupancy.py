"""How many blocks an SM holds at once, by the rules of NVIDIA's occupancy calculator."""

from __future__ import annotations

from typing import NamedTuple

from xlaviz.indexing.index import cdiv
from xlaviz.ir.accesses import trace
from xlaviz.ir.body import Body, Buffer, bytes_in
from xlaviz.ir.hardware import WORD

BASE_REGISTERS, MOST_REGISTERS = 14, 255
"""A thread needs about 14 registers for indices and addresses, beside those for data."""
REGISTER_UNIT, SHARED_UNIT = 8, 128
"""A thread's registers and a block's shared bytes are allocated in multiples of these."""


class Residency(NamedTuple):
    """The blocks that fit on an SM, what keeps more from fitting, and the estimated registers of a thread."""

    blocks: int
    limit: str
    registers: int
    spilled: float
    """The share of a thread's data that it has no registers for."""


def residency(body: Body, words_in_flight: int) -> Residency:
    """No compiler is run: a thread's data are its live local arrays or, if more, the loads that it has in flight."""
    device, threads = body.device, body.warps_per_block * body.device.warp
    live = _live_words(body)
    data = max(live, words_in_flight)
    registers = min(BASE_REGISTERS + data, MOST_REGISTERS, device.registers_per_core // threads)
    shared = cdiv(bytes_in(body, "shared") + device.shared_reserved, SHARED_UNIT) * SHARED_UNIT
    limits = {
        "threads": device.threads_per_core // threads,
        "block slots": device.blocks_per_core,
        "shared memory": device.shared_per_core // max(1, shared),
        "registers": device.registers_per_core // (threads * max(1, cdiv(registers, REGISTER_UNIT)) * REGISTER_UNIT),
    }
    limit = min(limits, key=limits.__getitem__)
    spilled = min(live, max(0, BASE_REGISTERS + live - registers)) / max(live, 1) * device.traits.has_warps
    return Residency(max(1, limits[limit]), limit, registers, spilled)


def _live_words(body: Body) -> int:
    """Return the most words in the local arrays that are between their first access and their last."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for n, access in enumerate(trace(body).accesses):
        if (buffer := access.cell.buffer).space == "local":
            spans[buffer] = spans.get(buffer, (n, n))[0], n
    sized = [(first, last, cdiv(buffer.shape.bytes, WORD)) for buffer, (first, last) in spans.items()]
    return max((sum(words for first, last, words in sized if first <= n <= last) for n, _, _ in sized), default=0)
