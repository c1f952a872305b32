"""`xv.doctor()`: what is installed, whether the GPU works, and how to mend what does not."""

import os
import platform
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np

from xlaviz.codegen.toolchain import libdevice, sass
from xlaviz.errors import UnsupportedError, summarize
from xlaviz.program.compiler import compile
from xlaviz.runtime import driver
from xlaviz.runtime.cuda import find_gpu
from xlaviz.tables import table

PACKAGES = {
    "xlaviz": "",
    "numpy": "arrays",
    "scipy": "linear algebra on the host",
    "ml_dtypes": "bf16",
    "sympy": "formulas",
    "islpy": "proofs",
    "llvmlite": "machine code",
    "matplotlib": "pictures",
    "ipywidgets": "live pictures",
    "anywidget": "live pictures",
    "jax": "compiling JAX functions",
    "jupyterlab": "`xlaviz lab`",
    "nbgrader": "grading, for instructors",
    "cupy": "running on a GPU",
}
"""What each is for."""

_CUPY_WHEELS = ("cupy", "cupy-cuda13x", "cupy-cuda12x", "cupy-cuda11x")

_MATRIX = [[4, 2], [2, 10]]
_TRIALS = {
    "kernel launch": ("y = f32[2,2] negate(x)", [[-4, -2], [-2, -10]]),
    "NVRTC": ("y = f32[2,2] sort(x), dimensions={1}, to_apply=less", [[2, 4], [2, 10]]),
    "cuBLAS": ("y = f32[2,2] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}", [[20, 28], [28, 104]]),
    "cuSOLVER": ("y = f32[2,2] cholesky(x), lower=true", [[2, 0], [1, 3]]),
    "cuFFT": ("y = c64[2,2] fft(x), fft_type=RFFT, fft_length={2}", [[6, 2], [12, -8]]),
}
"""For each part of CUDA, an instruction that needs it, and what that gives for `_MATRIX`."""
_LESS = "less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT }"

_REMEDIES = {
    "NO_DEVICE": "Check that `nvidia-smi` lists a GPU. A container needs `docker run --gpus all`.",
    "DRIVER_MISMATCH": "The driver was updated while its old kernel module was loaded. Run `sudo reboot`.",
    "STUB_LIBRARY": "A stub of libcuda hides the driver. Remove the `stubs` folder from LD_LIBRARY_PATH.",
    "OUT_OF_MEMORY|OutOfMemory|MemoryAllocation|ALLOC_FAILED": (
        "`nvidia-smi` shows which process holds the GPU's memory. If that is JAX, start it again after "
        "`export XLA_PYTHON_CLIENT_PREALLOCATE=false`."
    ),
    "wrong result": "That is a fault in xlaviz or in the library. Please report it, with this output.",
}
"""By a pattern in an error's message, for the errors that no installation mends."""


@dataclass(frozen=True, repr=False)
class Installation:
    versions: Mapping[str, str | None]
    """None for a package that is missing."""
    backend: str
    """What `compile` with no device will run on: "cuda" or "simulator"."""
    trials: Mapping[str, str | None]
    """The error from each part of CUDA that was tried, or None if it works. Empty without a driver."""
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        rows = [(name, version or "missing", PACKAGES[name]) for name, version in self.versions.items()]
        python = ("Python", platform.python_version(), f"on {platform.system()} {platform.machine()}")
        trials = table((name, error or "works") for name, error in self.trials.items())
        return "\n\n".join(filter(None, [table([python, *rows]), trials, *self.notes]))


def doctor() -> Installation:
    """Say what is installed and which back end will run. On a GPU, try a kernel and each CUDA library."""
    versions = {name: _version(name) for name in PACKAGES}
    versions["cupy"] = next(filter(None, map(_version, _CUPY_WHEELS)), None)
    if gpu := find_gpu():
        trials = {name: _run_trial(*trial) for name, trial in _TRIALS.items()}
        notes = [f"Back end: cuda. Kernels run on the {gpu.device.name} ({gpu.device.arch})."]
    else:
        trials = _try_to_reach_gpu() if driver.driver_version() else {}
        notes = [
            "Back end: simulator. Kernels run on the processor, with a GPU's results but not its speed. "
            "Pictures, proofs, costs and the whole course work without a GPU."
        ]
    notes += dict.fromkeys(_remedy(name, error) for name, error in trials.items() if error)
    if not trials:
        notes.append(_no_driver())
    for find in (libdevice.find, partial(sass.find_tool, "ptxas"), partial(sass.find_tool, "nvdisasm")):
        try:
            find()
        except UnsupportedError as missing:
            notes.append(str(missing))
    if sys.platform == "win32":
        notes.append("islpy has no wheel for Windows. Use WSL.")
    return Installation(versions, "cuda" if gpu else "simulator", trials, tuple(notes))


def _version(name: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=name)), None)


def _run_trial(instruction: str, expected: list[list[int]]) -> str | None:
    try:
        program = compile(f"{_LESS}\nENTRY main {{ x = f32[2,2] parameter(0)\n ROOT {instruction} }}")
        result = program(np.array(_MATRIX, np.float32))
    except Exception as error:  # CuPy's errors for missing libraries have no common class.
        return summarize(error)
    return None if np.allclose(result, expected, atol=1e-4) else f"wrong result {result.tolist()}, not {expected}"


def _try_to_reach_gpu() -> dict[str, str | None]:
    """Find out why there is a driver but no GPU back end."""
    try:
        driver.compute_capability()
    except UnsupportedError as error:
        return {"driver": str(error)}
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        return {"driver": None, "CuPy": summarize(error)}
    return {"driver": None, "CuPy": "it is built for ROCm, or finds no GPU"}


def _no_driver() -> str:
    if "google.colab" in sys.modules:
        return "For a GPU, choose Runtime > Change runtime type > T4 GPU, and run the notebook again from the top."
    return (
        "No NVIDIA driver was found. If this machine has an NVIDIA GPU, install its driver; a container needs "
        "`docker run --gpus all`. Otherwise, Colab lends a T4 for free."
    )


def _remedy(trial: str, error: str) -> str:
    if "NO_DEVICE" in error and "CUDA_VISIBLE_DEVICES" in os.environ:
        return "CUDA_VISIBLE_DEVICES may be hiding the GPU. Run `unset CUDA_VISIBLE_DEVICES`."
    for pattern, remedy in _REMEDIES.items():
        if re.search(pattern, error):
            return remedy
    if trial == "driver":
        return "The driver does not start. `nvidia-smi` may say why."
    if not (cuda := driver.suitable_cuda()):
        return "The driver is too old for CUDA 12. Install version 525 or later of NVIDIA's driver."
    return f"To install CuPy and the CUDA libraries that suit this driver, run:\n  {_install_command(cuda)}"


def _install_command(cuda: int) -> str:
    """CuPy's wheels share their files, so removing one breaks the rest: all are removed if one is unsuitable."""
    installed = list(filter(_version, _CUPY_WHEELS))
    wanted = "cupy-cuda12x" if installed == ["cupy-cuda12x"] else f"cupy-cuda{cuda}x"  # A newer driver runs CUDA 12.
    if Path(sys.prefix, "conda-meta").is_dir() and installed in ([], ["cupy"]):
        return f"conda install --channel conda-forge cupy cuda-version={cuda}"
    install = f'pip install "{wanted}[ctk]>=14"'
    return install if installed in ([], [wanted]) else f"pip uninstall --yes {' '.join(installed)} && {install}"
