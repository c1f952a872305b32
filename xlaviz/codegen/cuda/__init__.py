"""A kernel as CUDA C, written from the kernel IR. The source needs no header, and its numbers mean what XLA's do."""

from xlaviz.codegen.cuda.kernel import write_cuda
from xlaviz.codegen.cuda.source import CodeLine

__all__ = ["CodeLine", "write_cuda"]
