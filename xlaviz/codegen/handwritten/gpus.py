"""The GPUs as targets for hand-written kernels, with or without bounds checks."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from xlaviz.codegen.handwritten import faults
from xlaviz.codegen.handwritten.lowering import ThreadTarget
from xlaviz.codegen.indices import Indices
from xlaviz.codegen.ir_types import I1, I32, I64
from xlaviz.codegen.targets.amdgpu import Amdgpu
from xlaviz.codegen.targets.nvptx import Nvptx
from xlaviz.errors import UnsupportedError
from xlaviz.hlo.shape import S64, Shape
from xlaviz.indexing.simplify import simplify
from xlaviz.ir.body import Buffer
from xlaviz.ir.collectives import WARP, CollectiveOperation

FAULT = (Buffer("fault", "scratch", Shape.array(S64, [faults.WORDS]), number=-1), 0)


class HandwrittenAmdgpu(Amdgpu, ThreadTarget):
    def fence(self) -> None:
        self.flow.builder.fence("seq_cst", "agent")


class HandwrittenNvptx(Nvptx, ThreadTarget):
    def fence(self) -> None:
        self.call("llvm.nvvm.membar.gl", ir.VoidType())

    def collective(self, site: int, operation: CollectiveOperation, operands: Sequence[ir.Value]) -> ir.Value:
        builder, name = self.flow.builder, f"llvm.nvvm.{operation.intrinsic}"
        if operation.meaning in ("match", "active") and self.body.device.arch[:4] in ("sm_5", "sm_6"):
            raise UnsupportedError(f"{operation.cuda} needs sm_70 or later, and this is {self.body.device.arch}.")
        match operation.meaning:
            case "fetch":
                mask, value, operand, width = operands
                # The last operand packs the bits that number a segment, and the lane at which the source is clamped.
                segments = builder.shl(builder.sub(I32(WARP), width), I32(8))
                packed = builder.or_(segments, I32(0 if operation.name == "shuffle up" else WARP - 1))
                return self.word_by_word(value, lambda word: self.call(name, I32, mask, word, operand, packed))
            case "ballot":
                return self.call(name, I32, operands[0], builder.trunc(operands[1], I1))
            case "active":  # LLVM has an intrinsic only from version 18.
                signature = ir.FunctionType(I32, [])
                read = ir.InlineAsm(signature, f"{operation.intrinsic}.b32 $0;", "=r", side_effect=True)
                return builder.call(read, [], attrs=("convergent",))
            case "barrier" if operation.scope == "warp":
                self.call(name, ir.VoidType(), *operands)
                return I32(0)
        return self.call(name, I32, *operands)


class GuardedNvptx(HandwrittenNvptx):
    """A thread that would go out of bounds or fails an assertion ends, and the first leaves a record in `FAULT`."""

    checks_bounds = True
    more_arguments = (FAULT,)

    def stop(self, site: int, details: Sequence[ir.Value]) -> None:
        builder, record, launch = self.flow.builder, self.arrays[FAULT], self.body.launch
        taken = builder.cmpxchg(record, I64(0), I64(site + 1), self.ordering, "monotonic")
        with self.flow.when(builder.extract_value(taken, 1)):
            who = [Indices(self.flow).value(simplify(index.expr), I64) for index in (launch.number, launch.thread)]
            for n, word in enumerate((*who, *details), faults.BLOCK):
                builder.store(word, builder.gep(record, [I32(n)]))
        builder.ret_void()
