"""Count the PTX instructions that each kernel executes, beside the cost model's estimate. No GPU is involved.

python -m benchmarks.executed [WORKLOAD_FILE] [--only PATTERN] [--device h100] [--policy tuned] [--blocks 12]

Some blocks of the full-size launch are interpreted, on arrays of zeros. A warp counts as 32 lanes, busy or idle.
Moves, parameters and casts of addresses are counted apart, since ptxas removes most of them.
"""

import random
from collections import Counter

import xlaviz as xv
from benchmarks.markdown import header, show
from benchmarks.workloads import command_line, load
from tests.ptx import machine, text
from xlaviz.ir.body import field_bytes

ARRAY_SPACING = 2**40
"""The distance between the arrays' made-up addresses."""


def executed(kernel: xv.Kernel, blocks: int) -> dict[text.Instruction, float]:
    """Return how often a lane executes each instruction, scaled up from one block of each equal part of the grid."""
    code, launch, rng = kernel.code, kernel.launch, random.Random(0)
    count = min(blocks, launch.blocks)
    sample = [rng.randrange(n * launch.blocks // count, (n + 1) * launch.blocks // count) for n in range(count)]
    arrays = {ARRAY_SPACING * n: field_bytes(buffer)[field] for n, (buffer, field) in enumerate(code.arguments, 1)}
    module, shared = text.parse(kernel.ptx), code.dynamic_shared
    warps = machine.launch(*module, code.entry, launch.grid, launch.threads, arrays, arrays.items(), shared, sample)
    return {instruction: times * machine.WARP * launch.blocks / count for instruction, times in warps.items()}


def kind(instruction: text.Instruction) -> str:
    is_move = instruction.name in ("mov", "cvta") or "param" in instruction.modifiers
    return "move" if is_move else instruction.name


def row(name: str, kernel: xv.Kernel, blocks: int) -> tuple[str, ...]:
    report, per_byte = kernel.report(), Counter[str]()
    for instruction, times in executed(kernel, blocks).items():
        per_byte[kind(instruction)] += times / report.bytes_moved
    moves = per_byte.pop("move")
    total, modelled = per_byte.total(), report.instructions_per_byte
    commonest = ", ".join(f"{opcode} {share:.2f}" for opcode, share in per_byte.most_common(4))
    return name, kernel.emitter, *(f"{x:.2f}" for x in (modelled, total, total / modelled, moves)), commonest


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", default="h100")
    parser.add_argument("--policy", default="tuned")
    parser.add_argument("--blocks", type=int, default=12, help="how many blocks of a launch to interpret")
    options = parser.parse_args()
    header("workload", "emitter", "modelled per byte", "executed per byte", "ratio", "moves per byte", "commonest")
    for workload in load(options.file, options.only):
        for kernel in xv.compile(workload.hlo, policy=options.policy, device=options.device).kernels:
            show(*row(workload.name, kernel, options.blocks))


if __name__ == "__main__":
    main()
