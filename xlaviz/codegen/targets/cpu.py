"""The host processor running a schedule that was made for it."""

from __future__ import annotations

from llvmlite import ir

from xlaviz.codegen.targets.base import field_type
from xlaviz.codegen.targets.host import Host, workspace
from xlaviz.ir.body import Body
from xlaviz.ir.hardware import CACHE_LINE


class Cpu(Host):
    """A block's own arrays are on the stack, where LLVM can turn them into registers."""

    takes_workspace = False

    def __init__(self, body: Body, name: str) -> None:
        super().__init__(body, name)
        for field in workspace(body):
            copies = body.launch.threads if field[0].space == "local" else 1
            array = self.flow.variable(ir.ArrayType(field_type(field), copies * field[0].shape.size), field[0].space)
            array.align = CACHE_LINE
            self.arrays[field] = self.flow.stack.bitcast(array, field_type(field).as_pointer())
