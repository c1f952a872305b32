"""Launching a hand-written kernel: its arguments, its cache, its faults, and the `Kernel` that wraps it."""

import _thread
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import xlaviz as xv
from xlaviz import cuda, float32
from xlaviz.errors import ArgumentError


@cuda.jit
def axpy(a, x, y):
    i, j = cuda.grid(2)
    if i < y.shape[0] and j < y.shape[1]:
        y[i, j] += a * x[i, j]


@cuda.jit
def transpose(a, out):
    tile = cuda.shared.array((8, 8), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    top, left = cuda.blockIdx.y * 8, cuda.blockIdx.x * 8
    tile[y, x] = a[top + y, left + x]
    cuda.syncthreads()
    out[left + y, top + x] = tile[x, y]


@cuda.jit
def gather(x, indices, out):
    i = cuda.grid(1)
    out[i] = x[indices[i]]


def numbers(*dims):
    return np.arange(np.prod(dims), dtype=np.float32).reshape(dims)


VIEWS = {
    "dense": lambda a: a[:4],
    "transposed": lambda a: a.T,
    "with gaps": lambda a: a[1::2, 2:5],
    "misaligned": lambda a: a.reshape(-1)[1:9].reshape(2, 4),
    "reversed": lambda a: a[::-1, ::-2].T,
    "empty": lambda a: a[:0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("place", [np.asarray, cuda.to_device])
def test_it_writes_through_any_view_and_nowhere_else(each_backend, view, place):
    x, whole, expected = view(numbers(6, 7) + 1), place(numbers(6, 7)), numbers(6, 7)
    view(expected)[...] += 0.5 * x
    axpy[(2, 2), (4, 4)](0.5, x, view(getattr(whole, "memory", whole)))
    np.testing.assert_array_equal(whole, expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_it_writes_into_pytorch_tensors(each_backend, dtype):
    torch = pytest.importorskip("torch")
    y = torch.ones(4, 6, dtype=getattr(torch, dtype), requires_grad=dtype == "float32")
    axpy[1, (4, 4)](2, torch.arange(3).expand(4, 3), y[:, ::2])
    assert y.tolist() == [[1, 1, 3, 1, 5, 1]] * 4


def test_one_array_may_be_passed_twice(each_backend):
    a, expected = numbers(4, 8), numbers(4, 8)
    axpy[1, (4, 4)](2, a[:, ::2], a[:, ::2])
    axpy[1, (4, 4)](1, a[:, ::2], a[:, 1::2])
    expected[:, ::2] *= 3
    expected[:, 1::2] += expected[:, ::2]
    np.testing.assert_array_equal(a, expected)


def test_a_race_through_two_names_of_one_array_is_found(backend):
    a = numbers(4, 4)
    with pytest.raises(xv.Error) as raised:
        xv.kernel(axpy, 1, a, a.copy(), grid=1, block=(4, 4)).simulate(1, a.T, a)
    assert raised.value.counterexample.kind == "race"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (lambda a: (1, a), r"axpy\(a, x, y\) got 2 arguments"),
        (lambda a: (1, a.tolist(), a), "Argument 1 is a list"),
        (lambda a: (1, a, np.broadcast_to(a[0], a.shape)), "y, which cannot be changed"),
        (lambda a: (1, a[1:], a[:-1]), "x and y overlap"),
        (lambda a: (1, a.astype(">f4"), a), "cannot hold"),
        (lambda a: (1, a.astype(object), a), "cannot hold"),
        (lambda a: (1, np.ma.array(a), a), "MaskedArray"),
        (lambda a: (2**64, a, a), "does not fit"),
        (lambda a: (1, SimpleNamespace(shape=a.shape, dtype=a.dtype), a), "no contents"),
    ],
)
def test_bad_arguments_are_refused_and_change_nothing(backend, arguments, words):
    with pytest.raises(ArgumentError, match=words):
        axpy[1, (4, 4)](*arguments(a := numbers(4, 4)))
    np.testing.assert_array_equal(a, numbers(4, 4))


def test_a_jax_array_can_be_read_but_not_written(backend):
    x = pytest.importorskip("jax.numpy").ones((2, 2))
    axpy[1, (2, 2)](3, x, y := np.zeros((2, 2)))
    assert (y == 3).all()
    with pytest.raises(ArgumentError, match="cannot be changed"):
        axpy[1, (2, 2)](3, y, x)


@pytest.mark.parametrize("given", [4, (1,), (0, 4), (1.0, 4), (1, 2048), (1, (2, 2, 2, 2)), (1, 4, 0, -1), ("a", {})])
def test_a_bad_launch_is_refused(backend, given):
    axpy[1, 4](1, numbers(1, 1), numbers(1, 1))
    with pytest.raises(ArgumentError):
        axpy[given](1, numbers(1, 1), numbers(1, 1))


def test_a_signature_converts_scalars_and_checks_arrays(backend):
    typed = cuda.jit(xv.void(float32, float32[:, :], xv.float64[:, ::1]))(axpy.py_func)
    typed[1, 1](0.1, np.ones((1, 1), np.float32), y := np.zeros((1, 1)))
    assert y[0, 0] == np.float32(0.1)
    with pytest.raises(ArgumentError, match="is declared as"):
        typed[1, 1](0.1, y, y)


def test_an_integer_that_keeps_changing_is_passed_at_run_time(cupy):
    @cuda.jit
    def add(out, step, size):
        own = cuda.local.array(size, np.int64)
        own[:] = step
        out[0] += own.sum()

    out = cuda.to_device(np.zeros(1, np.int64))
    for step in range(-10, 30):
        add[1, 1](out, step, 2)
    assert out[0] == 2 * sum(range(-10, 30)) and cupy.state.loads == 5
    add[1, 1](out, 1, 7)
    assert out[0] == 2 * sum(range(-10, 30)) + 7


def test_a_fault_names_the_line_the_thread_and_the_element(each_backend):
    x, out = numbers(8), np.zeros(4, np.float32)
    with pytest.raises(xv.Error, match=r"thread 2 reads x\[8\]") as raised:
        gather[1, 4](x, np.array([0, 1, 8, 3]), out)
    assert raised.value.counterexample.kind == "out of bounds"
    assert f"line {gather.py_func.__code__.co_firstlineno + 3}" in str(raised.value)
    gather[1, 4](x, np.array([7, -2, 0, 3]), out)
    assert out.tolist() == [7, 6, 0, 3]


def test_on_a_gpu_a_safe_kernel_has_no_checks_and_nothing_waits(cupy):
    a, out = cupy.empty((8, 16), np.float32), cupy.empty((16, 8), np.float32)
    a.host[...] = numbers(8, 16)
    transpose[(2, 1), (8, 8)](a, out)
    (_, allocations), *_ = cupy.state.trace
    assert len(allocations) == 2 and cupy.state.synchronizations == 0
    np.testing.assert_array_equal(out.get(), a.get().T)
    out.fill(0)
    xv.kernel(transpose, a, out, grid=2, block=(8, 8)).simulate(a, out)
    assert cupy.state.launches == 1 and (out.get() == a.get().T).all()


def test_it_prints_from_any_back_end(each_backend, capsys):
    cuda.jit(lambda x: print("x is", x[cuda.grid(1)]))[1, 2](np.array([3, 4]))
    assert capsys.readouterr().out == "x is 3\nx is 4\n"


def test_an_endless_loop_can_be_interrupted(backend):
    @cuda.jit
    def spin(x):
        while x[0] > 0:
            for _ in range(1000):
                x[1] += 1

    kernel = xv.kernel(spin, x := np.array([1, 0]), grid=1, block=1)

    def interrupt():
        while not x[1]:
            pass
        _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt, daemon=True).start()
        kernel.simulate(x)
    kernel.simulate(np.array([0, 0]))


def test_the_kernel_has_maps_and_code(backend):
    a, out = numbers(8, 16), np.zeros((16, 8), np.float32)
    kernel = xv.kernel(transpose, a, out, grid=(2, 1), block=(8, 8))
    assert isinstance(kernel, xv.Kernel) and ".entry" in kernel.ptx and not out.any()
    assert repr(kernel) == "<kernel transpose: hand-written, grid 2, block 8×8, shared 8×8>"
    at = (8 * 2 + 5, 0, 0, 1, 0, 0)
    assert (kernel.shared_write(*at), kernel.shared_read(*at)) == ((2, 5), (5, 2))
    assert (kernel.thread_to_input()(*at), kernel.thread_to_output("out")(*at)) == ((2, 13), (10, 5))
    kernel(a.astype(np.int32), out)
    np.testing.assert_array_equal(out, a.T)


def test_host_calls(each_backend):
    start, end, host = cuda.event(), cuda.event(), numbers(2, 3)
    with cuda.stream().auto_synchronize() as stream:
        x, y = cuda.to_device(host, stream), cuda.device_array_like(host)
        host += 1
        y.copy_to_device(host)
        start.record()
        axpy[1, (2, 3), stream](1, x, y)
        end.record()
    cuda.synchronize()
    assert y.copy_to_host(host) is host and host.tolist() == [[1, 3, 5], [7, 9, 11]] and y[1, 2] == 11
    assert start.elapsed_time(end) >= 0 and cuda.get_current_device().WARP_SIZE == 32
    assert cuda.device_array(4, float32).copy_to_host().all()
    with pytest.raises(ArgumentError, match="needs them alike"):
        y.copy_to_host(np.zeros((2, 3)))


def test_arithmetic_on_a_draft_points_to_written_kernels():
    from xlaviz.schedule import Draft

    (kernel,) = xv.compile(lambda a, b: a + b, numbers(8), numbers(8)).kernels
    draft = Draft(kernel, threads=8, blocks=1)
    with pytest.raises(xv.Error, match=r"cuda\.jit"):
        draft.inputs[0][draft.thread] + draft.inputs[1][draft.thread]
