import itertools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import xlaviz as xv

pytestmark = pytest.mark.usefixtures("each_backend")
BF16 = ml_dtypes.bfloat16
AWKWARD = [0.0, -0.0, np.nan, 1.0, -np.inf, -np.nan, -0.0, 1.0, np.inf, 0.0, -2.5, np.nan]


def assert_same_bits(got, want):
    for ours, theirs in zip(jax.tree.leaves(got), map(np.asarray, jax.tree.leaves(want)), strict=True):
        assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())


def calls(program):
    return [launch.instruction.opcode for launch in program.launches if launch not in program.kernels]


@pytest.mark.parametrize(
    ("operands", "result"),
    [(t, t) for t in ("float16", BF16, "float32", "float64", "complex64")]
    + [("int8", "int32"), (BF16, "float32"), ("float16", "float32"), ("float32", BF16)],
)
def test_dots_of_every_type(operands, result):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, dims).astype(operands) for dims in ((40, 3, 6), (5, 40, 3)))
    a = a * (1 + 2j) if operands == "complex64" else a
    dimensions = (((0,), (1,)), ((1,), (2,)))
    program = xv.compile(lambda a, b: jax.lax.dot_general(a, b, dimensions, preferred_element_type=result), a, b)
    wide = complex if operands == "complex64" else float
    assert calls(program) == ["dot"]
    assert_same_bits(program(a, b), np.einsum("kbm,nkb->bmn", a.astype(wide), b.astype(wide)).astype(result))


def test_s8_sums_are_exact_and_wrap_as_s32_does(execute):
    a = np.full((2, 140_001), -127, np.int8)
    got = execute(lambda a: jnp.matmul(a, a.T, preferred_element_type="int32"), a)
    np.testing.assert_array_equal(got, np.full((2, 2), 140_001 * 127**2).astype(np.int32))


def matrices(dtype):
    """A batch of which the second is not positive definite, from its third minor on."""
    x = np.random.default_rng(0).standard_normal((3, 5, 5, 2)) @ [1, 1j if "complex" in dtype else 0]
    batch = (x @ x.conj().swapaxes(1, 2) + np.eye(5)).astype(dtype)
    batch[1, 2, 2] = -1
    return batch


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_cholesky_from_jax_gives_nan_for_only_the_matrix_that_fails(dtype, execute):
    batch = matrices(dtype)
    np.testing.assert_allclose(execute(jnp.linalg.cholesky, batch), jnp.linalg.cholesky(batch), atol=1e-5)


@pytest.mark.parametrize("lower", [True, False])
def test_cholesky_reads_one_triangle(lower, execute):
    batch, triangle = matrices("float64"), np.tril if lower else np.triu
    given, flag = triangle(batch) + 7 * (1 - triangle(np.ones((5, 5)))), str(lower).lower()
    factors, (in_place, info) = execute(
        f"""ENTRY main {{
          a = f64[3,5,5] parameter(0)
          op = f64[3,5,5] cholesky(a), lower={flag}
          call = (f64[3,5,5], s32[3]) custom-call(a), custom_call_target="cusolver_potrf_ffi",
            backend_config={{lower = {flag}}}
          ROOT both = (f64[3,5,5], (f64[3,5,5], s32[3])) tuple(op, call)
        }}""",
        given,
    )
    np.testing.assert_allclose(factors[::2], np.linalg.cholesky(batch[::2], upper=not lower))
    assert np.isnan(factors[1]).all()
    np.testing.assert_allclose(in_place[::2], factors[::2] + given[::2] - triangle(batch[::2]))
    assert info.tolist() == [0, 3, 0]


SORTS = {
    "values": lambda x: jnp.sort(x, axis=0),
    "argsort": jnp.argsort,
    "descending": lambda x: jnp.argsort(x, descending=True),
    "two keys": lambda x: jax.lax.sort((x[::-1], x, jnp.arange(x.size).reshape(x.shape)), num_keys=2),
    "top k": lambda x: jax.lax.top_k(x, 9),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, "float32") for name in SORTS), ("argsort", BF16), ("top k", BF16)]
)
def test_sorts_order_nan_zeros_and_ties_as_xla_does(name, dtype, execute):
    x = np.random.default_rng(0).choice(np.array(AWKWARD, dtype), (3, 20))
    assert_same_bits(execute(SORTS[name], x), jax.jit(SORTS[name])(x))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "complex64"])
def test_sorts_of_other_types(dtype, execute):
    numbers = np.random.default_rng(0).integers(-2, 3, (2, 30))
    x = (numbers[0] + 1j * numbers[1] if dtype == "complex64" else numbers[0]).astype(dtype)
    assert_same_bits(execute(jnp.argsort, x), jnp.argsort(x))


def sort_by(lines):
    return f"""
    before {{ a = s32[] parameter(0) \n b = s32[] parameter(1) \n {lines} }}
    ENTRY main {{ x = s32[6] parameter(0) \n ROOT sorted = s32[6] sort(x), dimensions={{0}}, to_apply=before }}"""


def test_a_key_may_be_any_formula(execute):
    text = sort_by("p = s32[] abs(a) \n q = s32[] abs(b) \n ROOT r = pred[] compare(q, p), direction=LT")
    assert execute(text, np.int32([1, -3, 0, 3, -2, 5])).tolist() == [5, -3, 3, -2, 1, 0]


@pytest.mark.parametrize(
    "lines",
    [
        "p = s32[] abs(a) \n ROOT r = pred[] compare(p, b), direction=LT",
        "ROOT r = pred[] compare(a, b), direction=NE",
        "d = s32[] subtract(a, b) \n z = s32[] constant(0) \n ROOT r = pred[] compare(d, z), direction=LT",
    ],
)
def test_other_comparators_are_refused(lines, execute):
    with pytest.raises(xv.Error, match=r"%sorted: a sort's comparator"):
        execute(sort_by(lines), np.zeros(6, np.int32))


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize(
    "mode", [{}, {"transpose_a": True, "conjugate_a": True}, {"transpose_a": True, "unit_diagonal": True}]
)
def test_triangular_solves_read_one_triangle(lower, left, mode):
    a, b = (np.random.default_rng(0).standard_normal((2, 2, 7, 7, 2)) @ [1, 1j]).astype(np.complex64)
    a, b = (
        np.where(np.tri(7, dtype=bool) if lower else np.tri(7, dtype=bool).T, a, np.nan),
        b[..., :3] if left else b[:, :3],
    )

    def solve(a, b):
        return jax.lax.linalg.triangular_solve(a, b, left_side=left, lower=lower, **mode)

    for program in (xv.compile(solve, a, b), xv.compile(jax.jit(solve).lower(a[0], b[0]), policy="xla")):
        arguments = (a, b) if program.policy == "tuned" else (a[0], b[0])
        assert calls(program) == ["triangular-solve"]
        np.testing.assert_allclose(program(*arguments), solve(*arguments), rtol=1e-4, equal_nan=False)


def test_fourier_transforms(execute):
    def transforms(x):
        spectrum = jnp.fft.rfft2(x)
        return (
            spectrum,
            jnp.fft.irfft(spectrum * 1j),
            jnp.fft.irfft2(spectrum, (4, 7)),
            jnp.fft.ifft(jnp.fft.fftn(x), axis=0),
        )

    x = np.random.default_rng(0).standard_normal((3, 4, 7), np.float32)
    for got, want in zip(execute(transforms, x), transforms(x), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


@pytest.mark.parametrize(("dims", "dtype"), [((2, 7, 7), "float32"), ((5, 3), "complex64"), ((3, 2, 4, 6), "float32")])
def test_lu_is_lapacks(execute, dims, dtype):
    x = (np.random.default_rng(0).standard_normal((*dims, 2)) @ [1, 1j if "complex" in dtype else 0]).astype(dtype)
    x[..., 1] *= len(dims) < 4
    for got, want in zip(execute(jax.lax.linalg.lu, x), jax.lax.linalg.lu(x), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


def test_solve_inverse_and_determinant(execute):
    a = np.random.default_rng(0).standard_normal((9, 9))
    got = execute(lambda a: (jnp.linalg.solve(a, a[0]), jnp.linalg.inv(a), jnp.linalg.det(a)), a)
    for ours, numpys in zip(got, (np.linalg.solve(a, a[0]), np.linalg.inv(a), np.linalg.det(a)), strict=True):
        np.testing.assert_allclose(ours, numpys)


@pytest.mark.parametrize("target", ["cusolver_potrf_ffi", "cusolver_getrf_ffi", "cu_lu_pivots_to_permutation"])
@pytest.mark.parametrize("result", ["()", "f32[2,3]", "(f32[2,3], s32[])", "(f32[2,3], s32[3], s32[])"])
def test_a_solver_of_other_shapes_is_refused(execute, target, result):
    with pytest.raises(xv.Error, match=f"{target}.* is not supported"):
        execute(
            f'x = f32[2,3] parameter(0) \n r = {result} custom-call(x), custom_call_target="{target}"',
            np.ones((2, 3), "f"),
        )


@pytest.mark.parametrize("lower", [False, True])
def test_many_small_triangular_solves(lower, execute):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((40, 3, 3)) + 4 * np.eye(3), rng.standard_normal((40, 3, 2))
    got = execute(lambda a, b: jax.lax.linalg.triangular_solve(a, b, left_side=True, lower=lower), a, b)
    np.testing.assert_allclose(got, np.linalg.solve((np.tril if lower else np.triu)(a), b))


def test_a_singular_system_gives_what_jax_gives_and_raises_nothing(execute):
    a, b = np.float32([[1, 2], [2, 4]]), np.float32([1, 1])
    np.testing.assert_array_equal(execute(jnp.linalg.solve, a, b), jnp.linalg.solve(a, b))


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("layouts", list(itertools.product(["2,1,0", "1,2,0", "2,0,1"], repeat=3))[::2], ids="/".join)
def test_batched_dots_in_any_layout(dtype, layouts):
    text = f"""HloModule m, is_scheduled=true
    ENTRY e {{
      a = {dtype}[2,3,5]{{{layouts[0]}}} parameter(0)
      b = {dtype}[2,5,4]{{{layouts[1]}}} parameter(1)
      ROOT c = {dtype}[2,3,4]{{{layouts[2]}}} dot(a, b), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
        lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}
    }}"""
    a, b = (np.random.default_rng(n).integers(-4, 5, dims) for n, dims in enumerate([(2, 3, 5), (2, 5, 4)]))
    held_as = {"f16": np.float16, "bf16": BF16, "f32": np.float32}[dtype]
    assert xv.compile(text, policy="xla")(a.astype(held_as), b.astype(held_as)).tolist() == (a @ b).tolist()
