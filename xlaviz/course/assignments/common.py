"""What the assignments share."""

from collections.abc import Sequence

from xlaviz.course import check
from xlaviz.course.feedback import Mistake
from xlaviz.program import Kernel, compile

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
    entry = f"x = {operand} parameter(0)\n  ROOT task = {result} fusion(x), kind=kLoop, calls=body"
    text = f"HloModule task, is_scheduled=true\n{callees}body {{\n  {body}\n}}\nENTRY main {{\n  {entry}\n}}"
    return compile(text, policy="xla", device=device).kernels[-1]


def worth_costing(kernel: Kernel) -> Kernel:
    """Doing nothing is cheap, so a kernel earns marks for its cost only once it is right."""
    try:
        check.correct(kernel)
    except Mistake as mistake:
        raise Mistake(f"cost earns marks only when the kernel is correct. {mistake.words}", mistake.hint) from None
    return kernel
