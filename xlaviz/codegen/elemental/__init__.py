"""HLO's elementwise operations as LLVM IR, on one element or a vector of them, for any target."""

from xlaviz.codegen.elemental.number import Math
from xlaviz.codegen.elemental.operations import Elemental
from xlaviz.codegen.elemental.storage import constant, splat, storage_type

__all__ = ["Elemental", "Math", "constant", "splat", "storage_type"]
