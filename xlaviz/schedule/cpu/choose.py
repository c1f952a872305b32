"""The CPU's emitters, and the order in which they are tried."""

from collections.abc import Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import behind_bitcasts
from xlaviz.schedule.cpu.blocked import emit_cpu_blocked, transposed_read
from xlaviz.schedule.cpu.dus import emit_cpu_dus
from xlaviz.schedule.cpu.loop import emit_cpu_loop
from xlaviz.schedule.cpu.reduce import emit_cpu_reduce
from xlaviz.schedule.cpu.scatter import emit_cpu_scatter
from xlaviz.schedule.cpu.tiles import BLOCK_BYTES
from xlaviz.schedule.cpu.transpose import emit_cpu_transpose
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Emitter, Offer

CPU_EMITTERS: dict[str, Emitter] = {
    "cpu_loop": emit_cpu_loop,
    "cpu_reduce": emit_cpu_reduce,
    "cpu_transpose": emit_cpu_transpose,
    "cpu_blocked": emit_cpu_blocked,
    "cpu_dus": emit_cpu_dus,
    "cpu_scatter": emit_cpu_scatter,
}


def cpu_offers(fusion: Fusion) -> Iterator[Offer]:
    """Yield the emitters to try under either policy, best first."""
    root = behind_bitcasts(fusion.roots[0].value).opcode
    opcodes = {instruction.opcode for instruction in fusion.computation.instructions}
    if root == "scatter":
        yield Offer("cpu_scatter", "The root is a scatter.")
    if root == "dynamic-update-slice":
        yield Offer("cpu_dus", "The root is a dynamic-update-slice, which runs in place where that is safe.")
    if "reduce" in opcodes:
        yield Offer("cpu_reduce", "The fusion is built around a reduce.")
    if opcodes & {"transpose", "copy"}:
        yield Offer("cpu_transpose", "The fusion holds a transpose or a change of layout.")
    yield Offer("cpu_loop", "No special emitter applies, so vectors run along the output's memory.")


def tuned_cpu_offers(fusion: Fusion, device: Device) -> Iterator[Offer]:
    """Yield what the tuned policy tries before those. It differs only in how it takes a transpose."""
    if next(cpu_offers(fusion)).emitter in ("cpu_transpose", "cpu_loop") and transposed_read(fusion):
        observation = "A large input lies in another order than the output."
        yield Offer("cpu_blocked", observation)
        for size in (BLOCK_BYTES // 4, 4 * BLOCK_BYTES):
            yield Offer("cpu_blocked", observation, {"block_bytes": size})
