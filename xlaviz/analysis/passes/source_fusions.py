"""Preparing the fusions that the source already has, and deciding whether an emitter can take each one whole."""

from __future__ import annotations

from xlaviz.analysis.fusion import results
from xlaviz.analysis.in_place import skip_bitcasts
from xlaviz.analysis.library import is_matmul
from xlaviz.analysis.passes.argmax import with_first_nan
from xlaviz.analysis.passes.expansions import expand
from xlaviz.analysis.passes.inlining import inline_calls, unwrap, with_flat_callees
from xlaviz.analysis.passes.naming import with_unique_names
from xlaviz.analysis.support import holds_narrow_type, is_emitted
from xlaviz.hlo.module import Computation, Instruction

TUPLE_OPS = ("tuple", "get-tuple-element")


def lowered(i: Instruction) -> Instruction:
    if i.opcode in ("bitcast", "bitcast-convert", "get-dimension-size"):
        return expand(i)
    return i if i.opcode in ("call", "fusion") else with_first_nan(with_flat_callees(unwrap(i)))


def flat_fusion(computation: Computation) -> Computation:
    """Return a fused computation without calls, nested fusions, width-changing bitcasts or dead code."""
    is_live = all(users or i is computation.root or i.opcode == "parameter" for i, users in computation.users.items())
    if is_live and all(i.opcode not in ("call", "fusion") and lowered(i) is i for i in computation.instructions):
        return computation
    return with_unique_names(inline_calls(computation).rewrite(lowered))


def is_triton(fusion: Instruction) -> bool:
    """Whether XLA hands it to Triton, cuDNN or another generator whose kernels are not described by maps."""
    config = fusion.get("backend_config", {}).get("fusion_backend_config")
    return isinstance(config, dict) and any(word in str(config.get("kind")) for word in ("triton", "cudnn", "custom"))


def must_split(fusion: Instruction) -> bool:
    """Whether a flattened fusion has to be split into library calls and smaller fusions."""
    body = fusion["calls"]
    if holds_narrow_type(fusion):
        return False
    if is_triton(fusion) or any(operand.shape.is_tuple for operand in fusion.operands):
        return True
    roots = [skip_bitcasts(value) for value, _ in results(body)]
    for i in body.instructions:
        if not (is_emitted(i) or i.opcode in TUPLE_OPS) or (i.opcode == "scatter" and roots != [i]):
            return True
        if is_matmul(i) and fusion["kind"] in ("kOutput", "kCustom"):
            return True
    return False
