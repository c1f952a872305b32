"""Program and Kernel: the thin faces that users hold."""

from xlaviz.program.compiler import compile
from xlaviz.program.kernel import Kernel, LibraryCall
from xlaviz.program.program import Program

__all__ = ["Kernel", "LibraryCall", "Program", "compile"]
