"""The CUDA back end, on the fake CuPy."""

import gc
from dataclasses import replace

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import xlaviz as xv
from xlaviz.errors import ArgumentError

X = np.arange(64, dtype=np.float32)
NEGATE = "ENTRY main { x = f32[64] parameter(0) \n ROOT y = f32[64] negate(x) }"


class Foreign:
    """The GPU array of a library that is none of CuPy, JAX and PyTorch."""

    def __init__(self, host):
        self.array, self.dtype = jnp.asarray(host), host.dtype

    def __dlpack_device__(self):
        return (2, 0)

    def __dlpack__(self, *, stream=None, **options):
        return self.array.__dlpack__()


def test_auto_is_the_gpu_present_and_other_architectures_are_simulated(cupy):
    device = xv.compile(NEGATE).device
    assert (device.name, device.arch, device.cores, round(device.bandwidth / 1e9)) == ("Tesla T4", "sm_75", 40, 320)
    backends = [xv.compile(NEGATE, device=name).backend for name in ("auto", "t4", "h100", "mi300")]
    assert backends == ["cuda", "cuda", "simulator", "simulator"]


def test_cupy_without_a_gpu_leaves_the_simulator(cupy, monkeypatch):
    def count():
        raise cupy.CUDARuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", count)
    program = xv.compile(NEGATE)
    assert (program.device.name, program.backend) == ("h100", "simulator")


def test_cupy_arrays_stay_on_the_gpu_and_nothing_waits(cupy):
    program = xv.compile(NEGATE)
    program.load()
    waits = cupy.state.synchronizations
    for x in (cupy.asarray(X), cupy.asarray(np.repeat(X, 2))[::2], cupy.asarray(np.float32([0, *X]))[1:]):
        np.testing.assert_array_equal(program(x).get(), -X)
    assert (cupy.state.loads, cupy.state.launches, cupy.state.synchronizations) == (1, 3, waits)


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16)])
def test_another_librarys_array_is_read_in_full_before_the_call_returns(cupy, name, dtype):
    program = xv.compile(NEGATE.replace("f32", name))
    program.load()
    waits = cupy.state.synchronizations
    x = X.astype(dtype)
    assert program(Foreign(x)).get().tolist() == (-x).tolist()
    assert cupy.state.synchronizations == waits + 1


def test_a_donated_array_is_updated_where_it_is(cupy):
    x = cupy.asarray(X)
    result = xv.compile(lambda x: x.at[3:5].set(-1), X, donate=0)(x)
    assert result.data.ptr == x.data.ptr
    assert result.get()[2:6].tolist() == [2, -1, -1, 5]


def test_shared_memory_over_48_kib_is_asked_for(cupy):
    x = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    program = xv.compile(lambda x: x.T, x, policy="xla")
    large = program.kernels[0].replace(shared_shape=(32, 400))
    np.testing.assert_array_equal(program.replace(large)(x), x.T)
    assert list(cupy.state.shared_limits.values()) == [32 * 400 * 4]


def test_a_gpu_array_is_not_quietly_simulated(cupy):
    with pytest.raises(ArgumentError, match="it is on a GPU and the program is not"):
        xv.compile(NEGATE, device="h100")(cupy.asarray(X))


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16)])
def test_simulate_takes_gpu_arrays(cupy, name, dtype):
    program, x = xv.compile(NEGATE.replace("f32", name)), X.astype(dtype)
    for array in (Foreign(x), cupy.ndarray(x)):
        assert program.simulate(array).tolist() == (-x).tolist()


def test_a_scalar_zero_keeps_its_sign(cupy):
    assert xv.compile("x = f32[] parameter(0) \n one = f32[] constant(1) \n y = divide(one, x)")(-0.0) == -np.inf


def test_a_device_with_another_warp_is_simulated(cupy):
    assert xv.compile(NEGATE, device=replace(xv.compile(NEGATE).device, warp=4)).backend == "simulator"


def test_a_dropped_programs_code_is_unloaded_only_after_its_kernels_have_finished(cupy):
    xv.compile(NEGATE)(cupy.asarray(X))
    gc.collect()
    (module,) = cupy.state.running
    assert module() is not None
    xv.compile(NEGATE).load()
    assert module() is None and not cupy.state.running
