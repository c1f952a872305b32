"""The user-facing layer: `compile`, and the programs and kernels that it returns."""

from xlaviz.program.compiler import compile
from xlaviz.program.kernel import Kernel, LibraryCall
from xlaviz.program.program import Program

__all__ = ["Kernel", "LibraryCall", "Program", "compile"]
