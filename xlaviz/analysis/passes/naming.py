"""Naming the instructions that the passes have made."""

from __future__ import annotations

from itertools import count

from xlaviz.analysis.library import is_library_call
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction


def is_launched(i: Instruction) -> bool:
    return i.opcode == "fusion" or is_library_call(i)


def with_unique_names(
    computation: Computation, kernel_names: build.Names | None = None, launched: set[str] | None = None
) -> Computation:
    """Number repeated names. A fusion keeps its name unless that is already in `launched`, the module's kernels."""
    launched = set() if launched is None else launched
    local = build.Names(i.name for i in computation.instructions if i.opcode in ("fusion", "parameter"))

    def rule(i: Instruction) -> Instruction:
        if i.opcode == "parameter":
            return i
        if i.opcode != "fusion":
            name = local.fresh(i.name)
        else:
            name = (kernel_names or local).fresh(i.name) if i.name in launched else i.name
            launched.add(name)
        return i if name == i.name else i.replace(name=name)

    return computation.rewrite(rule)


def named_after(original: Instruction, pieces: Computation, mark: str | None) -> Computation:
    """Name the launches in `pieces` after the instruction that they replace, and store that in attribute `mark`."""
    numbers = count(1)

    def rule(i: Instruction) -> Instruction:
        if not is_launched(i):
            return i
        is_main = i.name == main
        name = original.name if is_main else f"{original.name}.part{next(numbers)}"
        return build.with_attributes(i.replace(name=name), **({mark: original} if mark else {}))

    launches = [i for i in pieces.instructions if is_launched(i)]
    main = max(reversed(launches), key=is_library_call).name if launches else None
    return pieces.rewrite(rule)
