import sys

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import xlaviz as xv
from xlaviz.errors import ArgumentError, LimitError

pytestmark = pytest.mark.usefixtures("each_backend")
X = np.arange(48, dtype=np.float32).reshape(6, 8)
DOUBLE = "ENTRY main { x = f32[6,8] parameter(0) \n ROOT y = f32[6,8] add(x, x) }"
UPDATE = """HloModule update, input_output_alias={ {}: (0, {}, may-alias) }
ENTRY main {
  x = f32[6,8] parameter(0)
  other = f32[6,8] parameter(1)
  rows = f32[5,8] slice(other), slice={[0:5], [0:8]}
  one = s32[] constant(1)
  ROOT y = f32[6,8] dynamic-update-slice(x, rows, one, one)
}"""


def misaligned(x):
    array = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, offset=1).reshape(x.shape)
    array[...] = x
    return array


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def test_arrays_in_any_memory_order_or_from_jax():
    program = xv.compile(DOUBLE)
    strided, backwards = np.repeat(X, 2, 1)[:, ::2], X[::-1].copy()[::-1]
    for x in (np.asfortranarray(X), strided, backwards, misaligned(X), read_only(X), jnp.asarray(X)):
        np.testing.assert_array_equal(jax.device_get(program(x)), 2 * X)


def test_bf16_from_jax_and_numpy():
    program = xv.compile(DOUBLE.replace("f32", "bf16"))
    for x in (jnp.asarray(X, jnp.bfloat16), np.asfortranarray(X.astype(ml_dtypes.bfloat16))):
        assert program(x).dtype == ml_dtypes.bfloat16
        assert program(x).tolist() == (2 * X).tolist()


def test_tensors_from_pytorch():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X.T, requires_grad=True).T
    assert xv.compile(DOUBLE)(x).tolist() == (2 * X).tolist()
    assert xv.compile(DOUBLE.replace("f32", "bf16"))(x.bfloat16()).tolist() == (2 * X).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Got 0 arguments, but the program takes 1"),
        ((X, X), "Got 2 arguments"),
        ((X.T,), r"Argument 0 \(%x\) must be f32\[6,8\], but is f32\[8,6\]"),
        ((X.astype(float),), r"but is f64\[6,8\]. Nothing is cast"),
        ((X.astype(">f4"),), "but is >f4"),
        ((X.astype(object),), "but is object"),
        ((X.tolist(),), "but is a list"),
        ((None,), "but is a NoneType"),
        ((1.0,), r"but is f32\[\]"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        xv.compile(DOUBLE)(*arguments)


def test_a_python_number_takes_the_parameters_width_if_it_fits():
    program = xv.compile("ENTRY main { x = s8[] parameter(0) \n ROOT y = s8[] negate(x) }")
    assert program(5) == -5
    for number in (128, 2.0, True, np.int32(5), 10**30):
        with pytest.raises(ArgumentError, match=r"must be s8\[\]"):
            program(number)


def test_layouts_are_no_concern_of_the_caller(execute):
    text = """HloModule layouts, is_scheduled=true
    ENTRY main {
      p = (f32[2,3,8]{0,2,1}, (s32[])) parameter(0)
      x = f32[2,3,8]{0,2,1} get-tuple-element(p), index=0
      c = f32[2,2]{0,1} constant({{1, 2}, {3, 4}})
      y = f32[2,3,8]{0,2,1} negate(x)
      none = () tuple()
      ROOT r = (f32[2,3,8]{0,2,1}, f32[2,2]{0,1}, ()) tuple(y, c, none)
    }"""
    y, c, none = execute(text, (X.reshape(2, 3, 8), (np.int32(1),)))
    assert (y.tolist(), c.tolist(), none) == ((-X).reshape(2, 3, 8).tolist(), [[1, 2], [3, 4]], ())
    assert y.flags.c_contiguous and c.flags.c_contiguous
    with pytest.raises(ArgumentError, match="must be a tuple shaped like"):
        execute(text, X)


def test_results_are_the_callers_to_change():
    program = xv.compile(lambda x: (x, x, np.float32([1, 2])), X)
    x = X.copy()
    first, second, constant = program(x)
    first += 1
    constant += 1
    assert np.array_equal(x, X) and np.array_equal(second, X)
    assert program(x)[2].tolist() == [1, 2]


def test_only_donation_lets_an_argument_be_overwritten(backend):
    want = np.vstack([X[:1], X[:5]])
    x = X.copy()
    np.testing.assert_array_equal(xv.compile(UPDATE)(x, X), want)
    np.testing.assert_array_equal(x, X)
    donating = xv.compile(UPDATE, donate=0)
    for unfit in ((x, x), (read_only(X), X), (jnp.asarray(X), X)):
        assert donating(*unfit).tolist() == want.tolist()
        np.testing.assert_array_equal(unfit[0], X)
    result = donating(x, X)
    np.testing.assert_array_equal(result, want)
    assert np.shares_memory(result, x) == (backend == "simulator")


VIEWS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "strided": lambda x: x[:, ::2],
    "one element": lambda x: x[0, 3:4].reshape(()),
    "of another type": lambda x: x.view(np.int32).T,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("is_used", [True, False])
def test_a_donated_array_is_copied_if_another_argument_views_it(view, is_used, backend):
    """JAX drops an unused argument from a jitted function, and the caller still owns it."""
    function = jax.jit(lambda x, rest: (x.at[0].set(-1), rest["view"] + 1 if is_used else 0))
    program = xv.compile(function, X, {"view": view(X)}, donate=0)
    x = (np if backend == "simulator" else sys.modules["cupy"]).asarray(X.copy())
    updated, other = program(x, {"view": view(x)})
    assert x.tolist() == X.tolist() and updated.tolist() == [[-1] * 8, *X[1:].tolist()]
    assert other.tolist() == ((view(X) + 1).tolist() if is_used else 0)


def test_a_donated_array_is_copied_if_a_tensor_views_it():
    torch = pytest.importorskip("torch")
    x = X.astype(np.complex64)
    program = xv.compile(lambda x, y: (x.at[0].set(-1), y + 1), x, x.T, donate=0)
    program(x, torch.from_numpy(x).T.conj())
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize("donate", [2, -1, "x", [0.5], True, None])
def test_donate_must_name_arguments(donate):
    with pytest.raises(ArgumentError, match="donate="):
        xv.compile(UPDATE, donate=donate)


def test_pytrees_and_keys(execute):
    def function(state, key):
        return {"sum": state["a"] + state["b"][0], "bits": jax.random.key_data(key) + 1}

    arguments = {"a": X, "b": [X]}, jax.random.key(3)
    jax.tree.map(np.testing.assert_array_equal, execute(function, *arguments), function(*arguments))


def test_a_run_too_large_for_memory_is_refused():
    with pytest.raises(LimitError, match=r"needs 4,096\.0 GiB"):
        xv.compile("ENTRY main { ROOT y = s32[1048576,1048576] iota(), iota_dimension=0 }")()
