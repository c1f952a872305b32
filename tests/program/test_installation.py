"""`doctor` and the choice of CUDA, on the fake CuPy and on the real one over a mock of NVIDIA's driver."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import xlaviz as xv
from xlaviz.cli import main
from xlaviz.program import installation
from xlaviz.runtime import driver

ROOT = Path(__file__).parents[2]
MOCK_DRIVER = """
#include <stdlib.h>
static int setting(const char *name) { return atoi(getenv(name)); }
int cuDriverGetVersion(int *version) { *version = setting("MOCK_VERSION"); return 0; }
int cuInit(unsigned flags) { return setting("MOCK_STATUS"); }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute == 75 ? setting("MOCK_SM") / 10 : attribute == 76 ? setting("MOCK_SM") % 10 : -1;
  return 0;
}
int cuGetErrorName(int status, const char **name) {
  *name = status == 100 ? "CUDA_ERROR_NO_DEVICE" : status == 803 ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : NULL;
  return !*name;
}
"""


@pytest.fixture(scope="module")
def with_driver(tmp_path_factory):
    """`with_driver(*command, version, sm, status)` runs a command that finds the mock as libcuda.so.1."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("driver")
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(compiler, input=MOCK_DRIVER, text=True, check=True)

    def run(*command, version=12040, sm=75, status=0):
        mock = {"LD_LIBRARY_PATH": folder, "MOCK_VERSION": version, "MOCK_SM": sm, "MOCK_STATUS": status}
        inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        environment = inherited | {name: str(value) for name, value in mock.items()}
        return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("machine", "extra"),
    [
        ({"version": 12020}, "cuda12"),
        ({"version": 13000, "sm": 90}, "cuda13"),
        ({"version": 14010, "sm": 120}, "cuda13"),
        ({"version": 13000, "sm": 70}, "cuda12"),
        ({"version": 11080}, ""),
        ({"version": 13000, "status": 100}, ""),
    ],
)
def test_the_extra_suits_the_driver_and_the_gpu(with_driver, machine, extra):
    """Python runs with -S, and so with no package installed, as it does for the Makefile."""
    done = with_driver(sys.executable, "-S", "-m", "xlaviz.runtime.driver", **machine)
    assert (done.stdout.strip(), done.stderr) == (extra, "")


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_lab_installs_that_extra(with_driver):
    commands = with_driver("make", "--dry-run", "--always-make", "lab", f"PYTHON={sys.executable}", version=13000)
    assert "lab+cuda13" in next(line for line in commands.stdout.splitlines() if "pip install" in line)


@pytest.mark.parametrize(
    ("status", "error", "remedy"),
    [
        (100, "CUDA_ERROR_NO_DEVICE", "--gpus all"),
        (803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "reboot"),
        (999, "CUDA error 999", "nvidia-smi"),
    ],
)
def test_doctor_names_the_drivers_error(with_driver, status, error, remedy):
    done = with_driver(sys.executable, "-m", "xlaviz.cli", "doctor", status=status)
    assert done.returncode == 1 and error in done.stdout and remedy in done.stdout
    assert "Back end: simulator" in done.stdout


@pytest.mark.skipif(not find_spec("cupy"), reason="needs the CuPy wheel")
def test_doctor_names_the_real_cupys_error_under_an_old_driver(with_driver):
    said = with_driver(sys.executable, "-m", "xlaviz.cli", "doctor", version=11080).stdout
    assert "CUDARuntimeError: cudaErrorInsufficientDriver" in said and "version 525 or later" in said


def test_doctor_tries_every_library_on_a_gpu(each_backend, monkeypatch, capsys):
    monkeypatch.setattr(driver, "driver_version", lambda: 0)
    found = xv.doctor()
    assert found.backend == each_backend == xv.compile("ENTRY e { ROOT x = f32[] parameter(0) }").backend
    names = ["kernel launch", "NVRTC", "cuBLAS", "cuSOLVER", "cuFFT"] * (each_backend == "cuda")
    assert found.trials == dict.fromkeys(names)
    assert main(["doctor"]) == 0
    assert ("No NVIDIA driver" in capsys.readouterr().out) == (each_backend == "simulator")


@pytest.mark.parametrize(
    ("wheels", "is_conda", "command"),
    [
        ({"cupy-cuda12x"}, False, 'pip install "cupy-cuda12x[ctk]>=14"'),
        ({"cupy-cuda12x"}, True, 'pip install "cupy-cuda12x[ctk]>=14"'),
        ({"cupy-cuda13x"}, False, 'pip uninstall --yes cupy-cuda13x && pip install "cupy-cuda12x[ctk]>=14"'),
        ({"cupy"}, True, "conda install --channel conda-forge cupy cuda-version=12"),
    ],
)
def test_doctor_gives_the_command_for_a_missing_library(cupy, monkeypatch, tmp_path, wheels, is_conda, command):
    def missing(*arguments, **options):
        raise RuntimeError("CuPy failed to load libnvrtc.so.12")

    monkeypatch.setattr(cupy, "argsort", missing)
    monkeypatch.setattr(driver, "suitable_cuda", lambda: 12)
    monkeypatch.setattr(installation, "_version", lambda name: "1" if name in wheels else None)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    (tmp_path / ("conda-meta" if is_conda else "lib")).mkdir()
    found = xv.doctor()
    assert [name for name, error in found.trials.items() if error] == ["NVRTC"]
    assert "libnvrtc.so.12" in repr(found) and f"\n  {command}" in repr(found)


def test_doctor_notices_a_wrong_result(cupy, monkeypatch):
    monkeypatch.setattr(cupy.Function, "__call__", lambda *arguments: None)
    assert xv.doctor().trials["kernel launch"].startswith("wrong result")


def test_doctor_explains_a_full_card(cupy, monkeypatch):
    def load(*arguments):
        raise cupy.CUDADriverError("CUDA_ERROR_OUT_OF_MEMORY: out of memory")

    monkeypatch.setattr(cupy.Module, "load", load)
    assert "CUDA_ERROR_OUT_OF_MEMORY" in (said := repr(xv.doctor())) and "XLA_PYTHON_CLIENT_PREALLOCATE" in said
