"""NVIDIA's math library, cut into single functions: reading all of it takes longer than compiling a kernel."""

import os
import sys
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

from xlaviz.codegen.toolchain import llvm
from xlaviz.errors import UnsupportedError

PREFIX = "__nv_"


def _toolkits() -> Iterator[Path]:
    for folder in sys.path:
        yield from (Path(folder, "nvidia", wheel) for wheel in ("cuda_nvcc", "cu13"))
    yield Path(sys.prefix)
    yield from (Path(os.environ[name]) for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH") if name in os.environ)
    yield from (Path("/usr/local/cuda"), Path("/usr/lib/cuda"))


@cache
def find() -> Path:
    """Return the library's file, from NVIDIA's wheels, conda or an installed toolkit."""
    for toolkit in _toolkits():
        if (path := toolkit / "nvvm/libdevice/libdevice.10.bc").is_file():
            return path
    raise UnsupportedError(
        "PTX for a kernel that calls math functions needs NVIDIA's libdevice.10.bc, and none was found. "
        "Run `pip install nvidia-cuda-nvcc-cu12`, or set CUDA_HOME to a CUDA toolkit."
    )


@lru_cache(maxsize=128)
def bitcode(name: str) -> bytes:
    from xlaviz.codegen.toolchain.nvptx import TRIPLE, _machine

    with llvm.parsed(find().read_bytes()) as library, _machine("sm_75") as machine:
        library.triple, library.data_layout = TRIPLE, str(machine.target_data)
        for function in library.functions:
            if not function.is_declaration:
                function.linkage = "external" if function.name == name else "internal"
        llvm.optimize(library, machine, 2)
        return library.as_bitcode()
