"""`xv.doctor()`: what is installed, what will run, and how to get more."""

import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata

from xlaviz.codegen.toolchain import libdevice
from xlaviz.errors import UnsupportedError
from xlaviz.runtime.cuda import find_gpu
from xlaviz.tables import table

PACKAGES = {
    "xlaviz": "",
    "numpy": "arrays",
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


@dataclass(frozen=True, repr=False)
class Installation:
    versions: Mapping[str, str | None]
    """None for a package that is missing."""
    backend: str
    """What `compile` with no device will run on: "cuda" or "simulator"."""
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        rows = [(name, version or "missing", PACKAGES[name]) for name, version in self.versions.items()]
        python = ("Python", platform.python_version(), f"on {platform.system()} {platform.machine()}")
        return "\n\n".join([table([python, *rows]), *self.notes])


def doctor() -> Installation:
    """Say what is installed, which back end will run, and how to get a GPU."""
    versions = {name: _version(name) for name in PACKAGES}
    if gpu := find_gpu():
        notes = [f"Back end: cuda. Kernels run on the {gpu.device.name} ({gpu.device.arch})."]
    else:
        notes = [
            "Back end: simulator. Kernels run on the processor, with a GPU's results but not its speed. "
            "Pictures, proofs, costs and the whole course work without a GPU.",
            _getting_a_gpu(has_cupy=versions["cupy"] is not None),
        ]
    notes += _math_library()
    if sys.platform == "win32":
        notes.append("islpy has no wheel for Windows. Use WSL.")
    return Installation(versions, "cuda" if gpu else "simulator", tuple(notes))


def _version(name: str) -> str | None:
    """CuPy's wheels are named for their CUDA, as in cupy-cuda12x."""
    for wheel in (name, *([f"cupy-cuda{major}x" for major in (13, 12, 11)] if name == "cupy" else ())):
        for found in metadata.distributions(name=wheel):
            return found.version
    return None


def _getting_a_gpu(has_cupy: bool) -> str:
    if "google.colab" in sys.modules:
        return "For a GPU, choose Runtime > Change runtime type > T4 GPU, and run the notebook again from the top."
    if has_cupy:
        return "CuPy finds no NVIDIA GPU. See that `nvidia-smi` lists one, and that CuPy's wheel fits its CUDA version."
    return (
        "With an NVIDIA GPU, install the CuPy wheel for the CUDA version that `nvidia-smi` shows, such as "
        "`pip install cupy-cuda12x`. Without one, Colab lends a T4 for free. Binder has none."
    )


def _math_library() -> list[str]:
    try:
        libdevice.find()
    except UnsupportedError as missing:
        return [str(missing)]
    return []
