"""LLVM must not abort on any x86-64 processor. Code is generated for each in a child process, and never run."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the processors are x86-64's")

DETERMINANTS = """
import jax.numpy as jnp, numpy as np, xlaviz as xv
from xlaviz.codegen.toolchain import host

host._processor = lambda: ("skylake-avx512", "")
for n in range(4, 10):
    for kernel in xv.compile(jnp.linalg.det, np.eye(n, dtype="float32"), device="cpu").kernels:
        print(kernel.assembly)
"""


def in_child(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20:] + done.stderr[-2000:]
    return done.stdout


def test_determinants_compile_for_avx512():
    assert "%k1" in in_child("-c", DETERMINANTS), "the code should use AVX-512's mask registers"


@pytest.mark.parametrize(("processor", "start"), [("skylake-avx512", 0), ("sapphirerapids", 40), ("x86-64", 80)])
def test_odd_widths_and_types_compile(processor, start):
    assert len(in_child("-m", "tests.fuzz.processors", processor, f"--start={start}", "--count=40").split()) == 40
