"""The fake CuPy, and the back end's use of CuPy, held to the real wheel. None of this needs a GPU or a driver."""

import ctypes
import inspect
import re
import weakref
from operator import attrgetter
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaviz as xv
from tests import fake_cupy, fake_libraries
from xlaviz.runtime import arguments, cuda, dlpack
from xlaviz.runtime.cublas import Cublas

real = pytest.importorskip("cupy")

ONLY_IN_THE_FAKE = {"allocation", "install"}
CLASSES = {
    "ndarray": "ndarray",
    "MemoryPointer": "cuda.MemoryPointer",
    "Function": "cuda.function.Function",
    **{name: f"cuda.{name}" for name in ("Device", "Event", "Graph", "MemoryPool", "Module", "Stream")},
}


def library(name):
    try:
        return getattr(real.cuda, name)
    except ImportError:
        pytest.skip(f"NVIDIA's {name} is not installed")


def parameters(function):
    """Return the names of the parameters, or None if they are hidden. Cython puts them first in a docstring."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        declared = re.match(r"[\w.]+\((.*)\)", function.__doc__ or "")
        names = re.findall(r"(\w+)(?:=[^,]*)?(?:,|$)", declared[1]) if declared else ["args"]
    return None if "args" in names and names[-1].endswith("args") else [name for name in names if name != "self"]


def members(fake, theirs, path):
    """Yield each public member of a namespace or class of the fake, with its path and the real one."""
    for name, value in vars(fake).items():
        if name.startswith("_") or name in ONLY_IN_THE_FAKE or name in ("cublas", "cusolver", "state"):
            continue
        if isinstance(value, SimpleNamespace):
            yield from members(value, getattr(theirs, name), f"{path}.{name}")
        elif fake is not fake_cupy or (inspect.isfunction(value) and value.__module__ == fake.__name__):
            yield f"{path}.{name}", value, getattr(theirs, name)


def assert_alike(found):
    """A fake function takes the real one's parameters in order. Optional ones at the end may be left out."""
    for path, ours, theirs in found:
        if type(ours) is int:
            assert ours == theirs, path
        elif callable(ours) and not inspect.isclass(ours) and parameters(ours) and parameters(theirs) is not None:
            assert parameters(ours) == parameters(theirs)[: len(parameters(ours))], path


def test_the_fakes_functions_and_methods_exist_and_take_the_same_parameters():
    found = list(members(fake_cupy, real, "cupy"))
    for name, path in CLASSES.items():
        found += members(getattr(fake_cupy, name), attrgetter(path)(real), path)
    assert {"cupy.cuda.using_allocator", "cuda.Stream.begin_capture", "cupy.from_dlpack"} <= {row[0] for row in found}
    assert_alike(found)
    assert parameters(real.cuda.Graph.launch) == ["stream"] and parameters(real.cuda.Module.load) == ["cubin"]
    assert parameters(fake_cupy.Stream) == parameters(real.cuda.Stream)[:3]


@pytest.mark.parametrize("name", ["cublas", "cusolver"])
def test_the_fake_libraries_have_the_same_constants_and_signatures(name):
    found = list(members(getattr(fake_libraries, name), library(name), name))
    assert_alike(found)
    assert all(parameters(ours) == parameters(theirs) for _, ours, theirs in found if callable(ours))


def test_data_types_and_device_attributes_exist(monkeypatch):
    fake_cupy.install(monkeypatch)
    runtime = real.cuda.runtime
    assert all(getattr(runtime, name, code) == code for name, (code, _) in fake_libraries.DATA_TYPES.items())
    assert all(hasattr(runtime, f"cudaDevAttr{name}") for name in fake_cupy.Device().attributes)
    assert real.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES == cuda._MAX_DYNAMIC_SHARED_SIZE_BYTES


def test_errors_are_of_the_kinds_that_are_caught():
    assert issubclass(real.cuda.memory.OutOfMemoryError, MemoryError)
    assert issubclass(real.cuda.runtime.CUDARuntimeError, RuntimeError)
    assert issubclass(real.cuda.driver.CUDADriverError, RuntimeError)


@pytest.mark.skipif(cuda.find_gpu() is not None, reason="there is a GPU")
def test_with_no_gpu_programs_run_on_the_simulator():
    program = xv.compile("x = f32[] parameter(0) \n y = negate(x)")
    assert (program.backend, program(1.0)) == ("simulator", -1)


def over(host):
    """Return a real CuPy array that describes host memory. Views of it work, though no kernel could read it."""
    memory = real.cuda.UnownedMemory(host.ctypes.data, host.nbytes, host, device_id=0)
    return real.ndarray(host.shape, host.dtype, real.cuda.MemoryPointer(memory, 0))


def test_views_of_a_donated_cupy_array_are_found():
    x, backend = over(np.zeros((8, 8), np.float32)), SimpleNamespace(xp=real)
    top = x[:4]
    assert id(top) in arguments.aliased((top, x.T), backend) and id(top) in arguments.aliased((top, x[::-2]), backend)
    assert not arguments.aliased((top, x[4:][::-1].T), backend)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_an_exported_view_is_compact_and_its_end_is_noticed(dtype):
    gpu = object.__new__(cuda.CudaBackend)
    gpu.xp, gpu._in_use = real, cuda.DeferredRelease()
    array = over(np.zeros((1, 4, 6), dtype)).transpose(1, 0, 2)
    exported = gpu._export(array)
    view = getattr(exported, "_array", exported)
    assert view.data.ptr == array.data.ptr and view.strides == np.zeros((4, 1, 6), dtype).strides
    alive = weakref.ref(view)
    del exported, view
    assert alive() is None and gpu._in_use.take()[0] is array


def test_an_empty_result_is_exported_with_a_pointer():
    gpu = object.__new__(cuda.CudaBackend)
    gpu.xp, gpu._in_use = SimpleNamespace(empty=lambda n, dtype: over(np.empty(n, dtype))), cuda.DeferredRelease()
    view = gpu._export(over(np.zeros((2, 3), np.float32))[:0])
    assert view.shape == (0, 3) and view.data.ptr


def test_cupy_reads_a_reinterpreted_capsule_of_jaxs():
    x = jnp.ones((3, 5), jnp.bfloat16, device=jax.devices("cpu")[0])
    capsule = dlpack.Reinterpreted(x, dlpack.TypeCode.UNSIGNED).__dlpack__()
    ctypes.c_int32.from_address(dlpack._capsule_pointer(capsule, b"dltensor") + 8).value = 2  # Claim to be on a GPU.
    bits = real.from_dlpack(capsule)
    assert (bits.dtype, bits.shape, bits.data.ptr) == (np.uint16, (3, 5), x.unsafe_buffer_pointer())
    assert bits.view(jnp.bfloat16).dtype == jnp.bfloat16


@pytest.mark.parametrize("transposed", [False, True])
def test_real_arrays_give_cublas_the_right_matrices(transposed):
    """The arrays and their flags are CuPy's. Only the routine is the fake's, which can read host memory."""
    rng = np.random.default_rng(0)
    a, b, out = (rng.integers(9, size=dims).astype(np.float16) for dims in [(2, 3, 5), (2, 5, 4), (2, 3, 4)])
    lhs = over(a.swapaxes(1, 2).copy()).swapaxes(1, 2) if transposed else over(a)
    Cublas(SimpleNamespace(cuda=fake_cupy.cuda, ascontiguousarray=real.ascontiguousarray), 75).gemm(
        lhs, over(b), over(out)
    )
    np.testing.assert_array_equal(out, a @ b)
