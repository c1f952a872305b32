"""What the assignments share."""

from collections.abc import Sequence

from xlaviz.course import check
from xlaviz.course.feedback import Mistake
from xlaviz.hlo.module import Instruction, post_order
from xlaviz.program import Kernel, compile
from xlaviz.schedule.steps import Accumulate, Move

DEVICE = "h100"
"""Marks are for one card, whichever is present."""


def spelt(dtype: str, dims: Sequence[int]) -> str:
    return f"{dtype}[{','.join(map(str, dims))}]"


def reducer(combiner: str, dtype: str) -> str:
    operands = f"  a = {dtype}[] parameter(0)\n  b = {dtype}[] parameter(1)"
    return f"{combiner} {{\n{operands}\n  ROOT c = {dtype}[] {combiner}(a, b)\n}}\n"


def fused(operand: str, result: str, lines: Sequence[str], *, callees: str = "", device: str = DEVICE) -> Kernel:
    """Return XLA's kernel for a fusion of one parameter `x` and these lines, the last of which is the root."""
    body = "\n  ".join([f"x = {operand} parameter(0)", *lines[:-1], f"ROOT {lines[-1]}"])
    entry = f"x = {operand} parameter(0)\n  ROOT task = {result} fusion(x), kind=kLoop, calls=task"
    text = f"HloModule task, is_scheduled=true\n{callees}task {{\n  {body}\n}}\nENTRY main {{\n  {entry}\n}}"
    return compile(text, policy="xla", device=device).kernels[-1]


def reducing_by_hand(kernel: Kernel) -> Kernel:
    """Refuse a step that asks for a reduced value with no binding, and so leaves the reduction to the compiler."""
    for number, step, *_ in kernel.schedule.actions:
        if isinstance(step, Move | Accumulate) and isinstance(value := step.source.array, Instruction):
            check.that(
                all(needed.opcode != "reduce" or needed in step.bindings for needed in post_order([value])),
                f"step {number} works out %{value.name} all over again, in a loop of one thread",
                "How does the store know where your finished result is?",
            )
    return kernel


def worth_costing(kernel: Kernel) -> Kernel:
    """Doing nothing is cheap, so a kernel earns marks for its cost only once it is right."""
    try:
        check.correct(kernel)
    except Mistake as mistake:
        raise Mistake(f"cost earns marks only when the kernel is correct. {mistake.words}", mistake.hint) from None
    return kernel
