"""Debug locations that tie lines of LLVM IR and of assembly to the steps and HLO instructions behind them."""

from __future__ import annotations

from typing import NamedTuple

from llvmlite import ir

from xlaviz.codegen.ir_types import I32


class Site(NamedTuple):
    """A step's number (-1 before the first), and the name of the instruction or buffer at work, if any."""

    step: int
    name: str


class Sites:
    """Line `n` in a `!dbg` location or a `.loc` directive stands for `table[n - 1]`."""

    def __init__(self, function: ir.Function) -> None:
        self.module = module = function.module
        file = module.add_debug_info("DIFile", {"filename": "steps", "directory": ""})
        about = {"language": ir.DIToken("DW_LANG_C"), "file": file, "emissionKind": ir.DIToken("DebugDirectivesOnly")}
        unit = module.add_debug_info("DICompileUnit", about, is_distinct=True)
        signature = module.add_debug_info("DISubroutineType", {"types": module.add_metadata([])})
        about = {"name": function.name, "file": file, "type": signature, "isDefinition": True, "unit": unit}
        self.scope = module.add_debug_info("DISubprogram", about, is_distinct=True)
        function.set_metadata("dbg", self.scope)
        module.add_named_metadata("llvm.dbg.cu", unit)
        module.add_named_metadata("llvm.module.flags", [I32(2), "Debug Info Version", I32(3)])
        self._lines: dict[Site, int] = {}

    @property
    def table(self) -> tuple[Site, ...]:
        return tuple(self._lines)

    def mark(self, builder: ir.IRBuilder, step: int, name: str) -> None:
        line = self._lines.setdefault(Site(step, name), len(self._lines) + 1)
        builder.debug_metadata = self.module.add_debug_info("DILocation", {"line": line, "scope": self.scope})
