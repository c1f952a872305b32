"""See, change, prove and run the indexing maps behind XLA's GPU kernels.

Each public name is loaded on first use, so that importing the package costs nothing.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from xlaviz.errors import Error

if TYPE_CHECKING:
    from xlaviz import cuda
    from xlaviz.analysis.propagation import input_to_output, output_to_input, propagate
    from xlaviz.check.proofs import prove
    from xlaviz.hlo.parser import parse
    from xlaviz.indexing.map import IndexingMap
    from xlaviz.program import Kernel, Program, compile
    from xlaviz.program.comparison import compare
    from xlaviz.program.dynamic import compile_reshape
    from xlaviz.program.installation import doctor
    from xlaviz.program.reshape import resolve_reshape
    from xlaviz.program.written import kernel
    from xlaviz.schedule.device import Device
    from xlaviz.view.handle import explore

# By default JAX reserves 75% of a GPU's memory when it first uses it, which would leave little for CuPy.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

_HOMES = {
    "Device": "schedule.device",
    "IndexingMap": "indexing.map",
    "Kernel": "program",
    "Program": "program",
    "compare": "program.comparison",
    "compile": "program",
    "compile_reshape": "program.dynamic",
    "explore": "view.handle",
    "doctor": "program.installation",
    "input_to_output": "analysis.propagation",
    "kernel": "program.written",
    "output_to_input": "analysis.propagation",
    "parse": "hlo.parser",
    "propagate": "analysis.propagation",
    "prove": "check.proofs",
    "resolve_reshape": "program.reshape",
}

__all__ = [
    "Device",
    "Error",
    "IndexingMap",
    "Kernel",
    "Program",
    "compare",
    "compile",
    "compile_reshape",
    "cuda",
    "doctor",
    "explore",
    "input_to_output",
    "kernel",
    "output_to_input",
    "parse",
    "propagate",
    "prove",
    "resolve_reshape",
]


def __getattr__(name: str) -> Any:
    if name == "cuda":
        value = import_module("xlaviz.cuda")
    elif name in _HOMES:
        value = getattr(import_module(f"xlaviz.{_HOMES[name]}"), name)
    elif not name.startswith("_") and name in (types := import_module("xlaviz.frontend.python.types").TYPES):
        value = types[name]  # numba's float32, int32 and so on
    else:
        raise AttributeError(f"module 'xlaviz' has no attribute {name!r}")
    globals()[name] = value
    return value


def load_ipython_extension(shell: Any) -> None:
    """Register the `%%cuda` cell magic. Importing xlaviz in a notebook does so too, unless another has that name."""

    def cuda(line: str, cell: str) -> None:
        """Define the cell's CUDA C kernels in the notebook. The line may have -D and -I, and templates' instances."""
        from xlaviz.program.magic import define_kernels

        define_kernels(line, cell, shell.user_ns)

    shell.register_magic_function(cuda, "cell")


if (_shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()) and not _shell.find_cell_magic(
    "cuda"
):
    load_ipython_extension(_shell)


def __dir__() -> list[str]:
    return list(__all__)
