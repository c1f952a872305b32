"""How many blocks an SM holds at once, by the rules of NVIDIA's occupancy calculator."""

from __future__ import annotations

from typing import NamedTuple

from xlaviz.indexing.index import cdiv
from xlaviz.ir.body import Body, bytes_in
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


def residency(body: Body, words_in_flight: int) -> Residency:
    """No compiler is run: a thread's data are its local arrays or, if more, the loads that it has in flight."""
    device, threads = body.device, body.warps_per_block * body.device.warp
    data = max(bytes_in(body, "local") // WORD, words_in_flight)
    registers = min(BASE_REGISTERS + data, MOST_REGISTERS, device.registers_per_core // threads)
    shared = cdiv(bytes_in(body, "shared") + device.shared_reserved, SHARED_UNIT) * SHARED_UNIT
    limits = {
        "threads": device.threads_per_core // threads,
        "block slots": device.blocks_per_core,
        "shared memory": device.shared_per_core // max(1, shared),
        "registers": device.registers_per_core // (threads * max(1, cdiv(registers, REGISTER_UNIT)) * REGISTER_UNIT),
    }
    limit = min(limits, key=limits.__getitem__)
    return Residency(max(1, limits[limit]), limit, registers)
