"""The host processor running a schedule that was made for it."""

from __future__ import annotations

from llvmlite import ir

from xlaviz.codegen.targets.base import field_type
from xlaviz.codegen.targets.host import Host, workspace
from xlaviz.schedule.device import CACHE_LINE
from xlaviz.schedule.steps import Schedule


class Cpu(Host):
    """A block's own arrays are on the stack, where LLVM can turn them into registers."""

    takes_workspace = False

    def __init__(self, schedule: Schedule, name: str) -> None:
        super().__init__(schedule, name)
        for field in workspace(schedule):
            copies = schedule.launch.threads if field[0].space == "local" else 1
            array = self.flow.variable(ir.ArrayType(field_type(field), copies * field[0].shape.size), field[0].space)
            array.align = CACHE_LINE
            self.arrays[field] = self.flow.stack.bitcast(array, field_type(field).as_pointer())
