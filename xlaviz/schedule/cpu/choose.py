"""The CPU's emitters, and the order in which they are tried."""

from collections.abc import Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import skip_bitcasts
from xlaviz.analysis.reordering import depends_on_order
from xlaviz.schedule.cpu.blocked import emit_cpu_blocked, transposed_order
from xlaviz.schedule.cpu.loop import emit_cpu_loop
from xlaviz.schedule.cpu.reduce import emit_cpu_reduce
from xlaviz.schedule.cpu.sizing import BLOCK_BYTES
from xlaviz.schedule.cpu.transpose import emit_cpu_transpose
from xlaviz.schedule.cpu.updates import emit_cpu_dus, emit_cpu_scatter
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Candidate, Emitter, EmitterRule

CPU_EMITTERS: dict[str, Emitter] = {
    "cpu_loop": emit_cpu_loop,
    "cpu_reduce": emit_cpu_reduce,
    "cpu_transpose": emit_cpu_transpose,
    "cpu_blocked": emit_cpu_blocked,
    "cpu_dus": emit_cpu_dus,
    "cpu_scatter": emit_cpu_scatter,
}


def cpu_rules(fusion: Fusion) -> Iterator[EmitterRule]:
    """Yield the emitters to try under either policy, best first."""
    root = skip_bitcasts(fusion.roots[0].value).opcode
    opcodes = {instruction.opcode for instruction in fusion.computation.instructions}
    if root == "scatter":
        yield EmitterRule("The root is a scatter.", ("cpu_scatter",))
    if root == "dynamic-update-slice":
        yield EmitterRule("The root is a dynamic-update-slice, which runs in place where that is safe.", ("cpu_dus",))
    for ordered in (fold for fold in fusion.folds if fold.opcode == "reduce" and depends_on_order(fold)):
        yield EmitterRule(
            f"The result of %{ordered.name} depends on the order of its elements, so it is a serial loop."
        )
    if "reduce" in opcodes:
        yield EmitterRule("The fusion contains a reduce.", ("cpu_reduce",))
    if opcodes & {"transpose", "copy"}:
        yield EmitterRule("The fusion contains a transpose or a change of layout.", ("cpu_transpose",))
    yield EmitterRule("No special emitter applies, so the output is computed in memory order.", ("cpu_loop",))


def cpu_candidates(fusion: Fusion, device: Device) -> Iterator[Candidate]:
    """Yield what the tuned policy tries first. It differs from XLA's only for transposes."""
    if next(cpu_rules(fusion)).emitters in (("cpu_transpose",), ("cpu_loop",)) and transposed_order(fusion):
        observation = "A large input has a different order in memory from the output."
        yield Candidate("cpu_blocked", observation)
        for size in (BLOCK_BYTES // 4, 4 * BLOCK_BYTES):
            yield Candidate("cpu_blocked", observation, {"block_bytes": size})
