"""A long session keeps nothing of the programs that it has dropped, however many threads compile them."""

import functools
import gc
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from llvmlite.binding.ffi import ObjectRef

import xlaviz as xv
from tests.analysis.prepared import entry
from xlaviz.codegen.toolchain import host

ROOTS = {
    "transpose(x), dimensions={1,0}": np.transpose,
    "reduce(x, zero), dimensions={1}, to_apply=add": lambda x: x.sum(1),
    "reduce(x, zero), dimensions={0}, to_apply=maximum": lambda x: x.max(0),
}
SETTINGS = [("xla", "mi300"), ("tuned", "mi300"), ("tuned", "cpu"), ("tuned", "a100")]


def use(n):
    """Compile and run a program that no other `n` gives."""
    (root, expected), (policy, device) = list(ROOTS.items())[n % 3], SETTINGS[n % 4]
    x = np.arange(7 * (20 + n), dtype=np.float32).reshape(7, -1)
    text = entry(f"x = f32[7,{20 + n}] parameter(0)", "zero = f32[] constant(0)", f"r = {root}")
    program = xv.compile(text, policy=policy, device=device)
    np.testing.assert_array_equal(program(x), expected(x))
    assert program.report() and all(kernel.assembly for kernel in program.kernels)


def caches():
    return [item for item in gc.get_objects() if type(item) is type(functools.cache(print))]


def holdings():
    """Count what is left once the bounded caches, sympy's among them, are emptied."""
    for cache in caches():
        if cache.cache_parameters()["maxsize"] and cache.__module__.startswith(("xlaviz", "sympy")):
            cache.cache_clear()
    while gc.collect():
        pass
    host.jit(host.new_module())
    ours = [x for x in gc.get_objects() if str(type(x).__module__).startswith(("xlaviz", "sympy", "llvmlite.ir"))]
    return {
        "objects": len(ours),
        "LLVM's objects": sum(issubclass(type(x), ObjectRef) and not x.closed for x in gc.get_objects()),
        "mappings of code": Path("/proc/self/maps").read_text().count(" r-xp 00000000 00:00 0"),
        "threads": threading.active_count(),
        "files": len(os.listdir("/dev/fd")),
    }


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_programs_compiled_by_threads_at_once_leave_nothing():
    """It runs in a process of its own, as counting what thousands of other tests have left takes minutes."""
    script = "from tests.program.test_leaks import check_threads_leave_nothing as check; check()"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


def check_threads_leave_nothing():
    for n in range(12):
        use(n)
    before = holdings()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, range(12, 40)))
    after = holdings()
    assert not {
        what: after[what] - count for what, count in before.items() if after[what] > count + 5 * (what == "objects")
    }


@pytest.mark.parametrize(("policy", "device"), SETTINGS[:3])
def test_no_cache_keeps_a_programs_weights(policy, device):
    x = np.random.default_rng(0).random((50, 300), np.float32)
    lowered = jax.jit(lambda y: (x * y).sum(1)).lower(x)
    for source in (lowered, lowered.compile()):
        program = xv.compile(source, policy=policy, device=device)
        assert program(x).all() and program.report()
        constants = [i for c in program.source.computations for i in c.instructions if i.opcode == "constant"]
        weights = weakref.ref(max(constants, key=lambda i: i.shape.size)["literal"])
        del program, constants
        gc.collect()
        assert weights() is None


def test_dropping_a_program_runs_no_finaliser_of_llvms(monkeypatch):
    """Python would swallow a Ctrl-C that came during one."""
    program = xv.compile("x = f32[] parameter(0) \n y = negate(x)", device="cpu")
    assert program(1.0) == -1
    code, closed = weakref.ref(program.kernels[0].code.native), []
    gc.collect()
    monkeypatch.setattr(ObjectRef, "close", lambda self: closed.append(type(self)))
    del program
    gc.collect()
    assert code() is None and not closed


def test_threads_may_be_the_first_to_compile_run_and_check():
    script = """if True:
        import numpy as np, xlaviz as xv
        from concurrent.futures import ThreadPoolExecutor
        def use(n):
            x = np.random.rand(9, 40 + n)
            program = xv.compile(f"x = f64[9,{40 + n}] parameter(0) y = negate(x)", device=("mi300", "cpu")[n > 3])
            return all((run(x) == -x).all() for run in (program.simulate, program, program.simulate))
        print(all(ThreadPoolExecutor(6).map(use, range(6))))
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True\n"
