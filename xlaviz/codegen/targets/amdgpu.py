"""AMD's GPUs."""

from __future__ import annotations

from llvmlite import ir

from xlaviz.codegen.ir_types import I32
from xlaviz.codegen.targets.gpu import Gpu
from xlaviz.codegen.toolchain import amdgpu
from xlaviz.indexing.expr import Expr
from xlaviz.ir.body import Body


class Amdgpu(Gpu):
    stack_space = 5
    ordering = 'syncscope("agent") monotonic'
    registers = (
        "llvm.amdgcn.workitem.id.x",
        "llvm.amdgcn.workgroup.id.x",
        "llvm.amdgcn.workgroup.id.y",
        "llvm.amdgcn.workgroup.id.z",
    )
    math = staticmethod(amdgpu.math)

    def __init__(self, body: Body, name: str) -> None:
        super().__init__(body, amdgpu.new_module(), name)
        amdgpu.mark_kernel(self.function, body.launch.threads)

    def atomic(self, operation: str, pointer: ir.Value, value: ir.Value) -> ir.Value:
        return amdgpu.on_device_memory(super().atomic(operation, pointer, value))

    def barrier(self, step: int) -> None:
        """The instruction only makes threads wait. The fences make their writes visible."""
        self.flow.builder.fence("release", "workgroup")
        self.call("llvm.amdgcn.s.barrier", ir.VoidType())
        self.flow.builder.fence("acquire", "workgroup")

    def shuffle_word(self, word: ir.Value, formula: Expr, lane: ir.Value) -> ir.Value:
        """The instruction takes the lane as a byte address, and wraps at the wavefront's 64 lanes."""
        return self.call("llvm.amdgcn.ds.bpermute", I32, self.flow.builder.shl(lane, I32(2)), word)
