"""The pass pipeline, which turns any module into one of fusions, library calls and control flow."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from xlaviz.analysis.library import is_float_convolution, is_library_call
from xlaviz.analysis.passes.algebra import simplify
from xlaviz.analysis.passes.attention import AttentionTest, fuse_attention
from xlaviz.analysis.passes.code_size import exceeds_code_size_limit
from xlaviz.analysis.passes.custom_calls import decompose
from xlaviz.analysis.passes.dots import normalise_dots
from xlaviz.analysis.passes.expansions import expand
from xlaviz.analysis.passes.fusing import fuse
from xlaviz.analysis.passes.inlining import inline_calls, unless_kept, unwrap, with_flat_callees
from xlaviz.analysis.passes.layouts import assign_layouts, relayout, with_parameters
from xlaviz.analysis.passes.naming import named_after, with_unique_names
from xlaviz.analysis.passes.placement import FusionOptions, FusionTest
from xlaviz.analysis.passes.reduces import normalise_reduces
from xlaviz.analysis.passes.scans import fuse_scans, parallel_scan
from xlaviz.analysis.passes.source_fusions import flat_fusion, is_triton, must_split
from xlaviz.analysis.policy import require_policy
from xlaviz.analysis.prices import LAUNCH_SECONDS
from xlaviz.analysis.support import CONTROL_FLOW, fits_kernel, holds_narrow_type, narrow_type
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction, Module, Origin
from xlaviz.hlo.shape import Shape

if TYPE_CHECKING:
    from xlaviz.schedule.device import Device

CORE_PASS_RATE = 24
"""About how many bytes a block gets through in a clock, in each pass of a softmax or a normalisation."""


def prepare(
    module: Module,
    policy: str,
    device: Device,
    fuses_attention: AttentionTest | None = None,
    is_faster_fused: FusionTest | None = None,
) -> Module:
    """Return an equivalent module in which all arithmetic is in fusions and library calls.

    Under "xla", the source's fusions are kept with their names. A piece of a Triton fusion has the attribute `triton`,
    and a replacement for a cuBLAS, cuDNN or CUB call has `library`. Each holds the original instruction. Under "tuned",
    fusions are inlined and formed again, long reduces are not split, and an attention for which `fuses_attention` is
    true becomes one fusion. So do the passes over a few long rows or columns, if `is_faster_fused` says so.
    """
    require_policy(policy)
    tuned = policy == "tuned"
    options = FusionOptions(
        launch_bytes=16 * device.resident_threads,
        core_launch_bytes=CORE_PASS_RATE * LAUNCH_SECONDS * device.clock,
        operations_per_byte=device.traits.operations_per_byte,
        cores=device.cores,
        on_chip_bytes=device.shared_opt_in,
        multi_pass=tuned,
        batch_launches=tuned,
        drop_unused=tuned,
        tiles_shifted_transposes=tuned and device.traits.has_shared_memory,
        # On a CPU the cost model is too rough to decide.
        is_faster_fused=is_faster_fused if tuned and device.traits.has_warps else None,
    )
    instructions = [i for computation in module.computations for i in computation.instructions]
    fusions = {i.name for i in instructions if i.opcode in ("fusion", "fusion-start")}
    pipeline = Pipeline(
        not tuned, module.is_scheduled, options, fusions, build.Names(fusions), device.traits.has_shared_memory
    )
    pipeline.fuses_attention = fuses_attention if tuned else None
    pipeline.fuses_scans = tuned and device.vendor == "nvidia"
    if module.is_scheduled and not tuned:
        pipeline.source_names = {i.origin: i.name for i in instructions if i.origin.line and is_work(i)}
    return replace(module, entry=pipeline.run(module.entry, module.root.shape if module.is_scheduled else None))


def is_work(i: Instruction) -> bool:
    return fits_kernel(i) and i.opcode not in ("parameter", "constant", "bitcast")


@dataclass
class Pipeline:
    """The passes in order, and what they remember from one computation of a module to the next."""

    as_xla: bool
    scheduled: bool
    options: FusionOptions
    source_fusions: set[str]
    kernel_names: build.Names
    has_cudnn: bool
    fuses_attention: AttentionTest | None = None
    fuses_scans: bool = False
    source_names: dict[Origin, str] = field(default_factory=dict)
    """The names in a dump, for the kernels of the instructions that it leaves unfused."""
    launched: set[str] = field(default_factory=set)
    bodies: dict[Hashable, Computation] = field(default_factory=dict)

    def run(self, computation: Computation, result: Shape | None) -> Computation:
        """Prepare the entry, a loop's body or a branch. Its root gets the layouts of `result`, if there is one."""
        computation = self.fused(computation, result, self.stays_whole)
        return with_unique_names(
            computation.rewrite(lambda i: self.finish(unwrap(i))), self.kernel_names, self.launched
        )

    def fused(self, computation: Computation, result: Shape | None, keep: Callable[[Instruction], bool]) -> Computation:
        computation = inline_calls(computation, keep).rewrite(lambda i: self.expanded(i, keep))
        computation = simplify(assign_layouts(computation, self.has_fixed_layout, result))
        opcodes = {i.opcode for i in computation.instructions}
        if self.fuses_attention and {"dot", "exponential"} <= opcodes:
            computation = fuse_attention(computation, self.fuses_attention, self.kernel_names)
        if "reduce-window" in opcodes:
            computation = fuse_scans(computation, self.kernel_names) if self.fuses_scans else computation
            computation = simplify(computation.rewrite(parallel_scan))
        if "dot" in opcodes:
            computation = simplify(normalise_dots(computation))
        if opcodes & {"dot", "reduce"}:
            computation = simplify(normalise_reduces(computation, race_free=not self.options.multi_pass))
        return fuse(computation, self.options, self.kernel_names)

    def stays_whole(self, call: Instruction) -> bool:
        """Whether a fusion, a custom call or an opt-barrier is kept through the passes. `finish` may still split it.

        XLA fuses nothing across a barrier, but in a module that it has already fused, barriers no longer matter.
        """
        if call.opcode == "opt-barrier":
            return self.as_xla and not self.scheduled
        return self.as_xla or holds_narrow_type(call)

    def expanded(self, i: Instruction, keep: Callable[[Instruction], bool]) -> Instruction:
        i = unless_kept(i, keep)
        if i.opcode == "custom-call" and not keep(i) and (body := decompose(i)):
            return relayout(build.inline(body, i.operands), i.shape)
        if "to_apply" in i.attributes or i.opcode == "select-and-scatter":
            i = with_flat_callees(i)
        return i if i.opcode == "bitcast" and self.as_xla else expand(i)

    def has_fixed_layout(self, i: Instruction) -> bool:
        if i.opcode == "copy" and not narrow_type(i):
            return self.as_xla and self.scheduled and i.shape == i.operands[0].shape and not i.shape.is_tuple
        if i.opcode in CONTROL_FLOW:
            return self.scheduled
        return not (fits_kernel(i) or is_library_call(i) or i.opcode == "opt-barrier") or i.opcode == "custom-call"

    def finish(self, i: Instruction) -> Instruction:
        """Prepare the computations that an instruction calls."""
        if i.opcode == "while":
            condition = self.body(i["condition"], i.shape, i["condition"].root.shape)
            return build.with_attributes(i, condition=condition, body=self.body(i["body"], i.shape, i.shape))
        if i.opcode == "conditional":
            branches = tuple(self.body(b, x.shape, i.shape) for b, x in zip(i.branches, i.operands[1:], strict=True))
            if "branch_computations" in i.attributes:
                return build.with_attributes(i, branch_computations=branches)
            return build.with_attributes(i, true_computation=branches[0], false_computation=branches[1])
        if i.opcode == "custom-call" and self.as_xla and not holds_narrow_type(i) and (body := decompose(i)):
            return self.split(i, body, "library")
        if i.opcode == "fusion" and i.name in self.source_fusions:
            i = build.with_attributes(i, calls=flat_fusion(i["calls"]))
            if must_split(i) or (exceeds_code_size_limit(i["calls"]) and not holds_narrow_type(i)):
                return self.split(i, i["calls"], "triton" if is_triton(i) else None)
        elif i.opcode == "fusion":
            i = i.replace(name=self.source_names[i.origin]) if i.origin in self.source_names else i
            if self.as_xla and self.has_cudnn and any(map(is_float_convolution, i["calls"].instructions)):
                return build.with_attributes(i, library=i)
        return i

    def body(self, computation: Computation, argument: Shape, result: Shape) -> Computation:
        key = computation, argument, result
        if key not in self.bodies:
            self.bodies[key] = self.run(with_parameters(computation, [argument]), result)
        return self.bodies[key]

    def split(self, original: Instruction, body: Computation, mark: str | None) -> Instruction:
        """Return the fusions and library calls that do the work of one instruction, named after it."""
        body = with_parameters(body, [operand.shape for operand in original.operands])
        as_triton = replace(self.options, multi_pass=True, core_launch_bytes=math.inf)
        passes = replace(self, options=as_triton) if mark == "triton" else self
        pieces = passes.fused(body, original.shape, lambda _: False)
        return build.inline(named_after(original, pieces, mark), original.operands)
