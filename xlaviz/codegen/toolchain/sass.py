"""Assembles PTX with NVIDIA's `ptxas` and disassembles the result with `nvdisasm`. Neither needs a GPU."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from xlaviz.codegen.toolchain import libdevice
from xlaviz.errors import UnsupportedError

_WHEELS = {"ptxas": "nvidia-cuda-nvcc-cu12", "nvdisasm": "nvidia-cuda-nvdisasm"}


class ResourceUsage(NamedTuple):
    """What `ptxas` reports for one thread of a kernel. Spills are registers that it had to keep in local memory."""

    registers: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int


class Cubin(NamedTuple):
    """A kernel's machine code, as the ELF file that the driver loads."""

    image: bytes
    resource_usage: ResourceUsage


def find_tool(name: str) -> str:
    """Return the path of `ptxas` or `nvdisasm`, from NVIDIA's wheels, an installed toolkit or the PATH."""
    folders = [*(str(toolkit / "bin") for toolkit in libdevice.toolkits()), *os.get_exec_path()]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    raise UnsupportedError(
        f"NVIDIA's {name} was not found. Run `pip install {_WHEELS[name]}`, or set CUDA_HOME to a CUDA toolkit."
    )


def _run(name: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    path = find_tool(name)
    try:
        return subprocess.run([path, *arguments], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UnsupportedError(f"{path} failed: {getattr(error, 'stderr', '').strip() or error}") from error


def assemble(ptx: str, arch: str) -> Cubin:
    """Assemble one kernel. The line numbers of its `.loc` directives are kept."""
    with tempfile.TemporaryDirectory() as folder:
        source, image = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx)
        log = _run("ptxas", "--verbose", "--generate-line-info", f"--gpu-name={arch}", source, "-o", image).stderr
        labels = ("registers", "bytes stack frame", "bytes spill stores", "bytes spill loads")
        # The log also has a line for each function that the kernel calls.
        usage = ResourceUsage(*(max(map(int, re.findall(rf"(\d+) {label}", log))) for label in labels))
        return Cubin(image.read_bytes(), usage)


def disassemble(cubin: Cubin) -> str:
    """Return the SASS, with a comment before each instruction at which the line number changes."""
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder, "kernel.cubin")
        image.write_bytes(cubin.image)
        return _run("nvdisasm", "--print-code", "--print-line-info", image).stdout
