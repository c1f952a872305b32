"""The few PTX instructions that `asm` statements may hold."""

from __future__ import annotations

import re
from collections.abc import Callable

from xlaviz.errors import shown
from xlaviz.frontend.builder import Builder, Value
from xlaviz.frontend.c.layout import dtype_of
from xlaviz.frontend.c.objects import Objects
from xlaviz.frontend.c.syntax import SyntaxNode
from xlaviz.hlo.shape import BF16, F16, F32

_INSTRUCTIONS: dict[str, Callable[..., Value]] = {
    "mov.u32 %0,%%laneid": Builder.lane,
    "cvt.rn.f16.f32 %0,%1": lambda b, x: b.convert(x, F16),
    "cvt.rn.bf16.f32 %0,%1": lambda b, x: b.convert(x, BF16),
    "cvt.f32.f16 %0,%1": lambda b, x: b.convert(b.bitcast(x, F16), F32),
    "cvt.f32.bf16 %0,%1": lambda b, x: b.convert(b.bitcast(x, BF16), F32),
    "ex2.approx.f32 %0,%1": lambda b, x: b.apply("exp2", x),
    "lg2.approx.f32 %0,%1": lambda b, x: b.apply("log2", x),
    "rcp.approx.f32 %0,%1": lambda b, x: b.apply("divide", b.constant(F32, 1), x),
    "rsqrt.approx.f32 %0,%1": lambda b, x: b.apply("rsqrt", x),
    "sqrt.approx.f32 %0,%1": lambda b, x: b.apply("sqrt", x),
    "tanh.approx.f32 %0,%1": lambda b, x: b.apply("tanh", x),
}


def run_assembly(walker: Objects, node: SyntaxNode) -> None:
    b, (template, constraints) = walker.builder, node.detail
    instruction = re.sub(r",\s*", ",", " ".join(template.strip("{}; \t\n").split())).replace(".ftz", "")
    instruction = instruction.replace(",%laneid", ",%%laneid")
    if not instruction:  # It only holds back the compiler's optimizer.
        return
    is_known = instruction in _INSTRUCTIONS and len(node.children) == 1 + instruction.endswith("%1")
    if is_known and constraints[0].startswith("=") and all(child.type.dtype for child in node.children):
        target, *sources = node.children
        operands = [walker.value(source) for source in sources]
        wanted = 16 if instruction.startswith("cvt.f32") else 32
        if all(x.dtype.bits == wanted and (wanted == 16 or x.dtype is F32) for x in operands):
            result = _INSTRUCTIONS[instruction](b, *operands)
            if result.dtype.bytes == target.type.size:
                walker.store(walker.place(target), b.bitcast(result, dtype_of(target.type)))
                return
    raise b.error(f"The inline PTX {shown(template)} is not supported with these operands. Write it in C.")
