"""The reference against JAX on XLA:CPU, for the operations that are not elementwise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.hlo.xla_cpu import run_on_xla
from xlaviz.errors import ArgumentError, UnsupportedError
from xlaviz.hlo.jax_bridge import load
from xlaviz.hlo.parser import parse
from xlaviz.hlo.printer import fingerprint, format_module
from xlaviz.hlo.reference import evaluate

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4, 6, 37)).astype(np.float32)
TIES = RANDOM.choice(np.float32([np.nan, -np.inf, -1, -0.0, 0, 2, 2, np.inf]), (5, 37))
PLACES = RANDOM.integers(-8, 9, (4, 5), dtype=np.int32)
IMAGE = RANDOM.normal(size=(4, 6, 7, 8)).astype(np.float32)


def convolve(inputs, **options):
    kernel = RANDOM.normal(size=(3, 2, inputs, 4)).astype(np.float32)
    options |= {"window_strides": (2, 1), "padding": ((2, -1), (0, 3)), "dimension_numbers": ("NCHW", "HWIO", "NHWC")}
    return jax.value_and_grad(lambda x: jnp.sin(lax.conv_general_dilated(x, kernel, **options)).sum())


def pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (1, 2, 3), (1, 2, 2), "SAME")


CASES = {
    "movement": (lambda x: (x[::-1, 1:5:2].T.reshape(2, -1), jnp.concatenate([x, x[:, :1]], 1), x[:, :0]), X),
    "pad": (lambda x: [lax.pad(x, 7.0, [(-1, 2, 1), c, (-5, -9, 2)]) for c in ((0, 0, 0), (-9, 8, 0), (8, -9, 1))], X),
    "dynamic": (
        lambda x, p: lax.dynamic_update_slice(x, lax.dynamic_slice(x, p[0, :3], (2, 3, 4)), p[1, :3]),
        X,
        PLACES,
    ),
    "bits": (lambda x: (y := lax.bitcast_convert_type(x, "uint8"), lax.bitcast_convert_type(y, "int32")), X),
    "reduce": (lambda x: (x.sum((0, 2)), x.max(2), x.prod(0), (x > 2).any((1, 2)), x[:0].sum(0), x.min(())), X),
    "argmax": (lambda x: (x.argmax(1), x.argmin(), jnp.nan_to_num(x).argmax(1)), TIES),
    "cumulative": (lambda x: (x.cumsum(2), lax.cummax(x, 1, reverse=True)), X),
    "dilated window": (
        lambda x: lax.reduce_window(
            x, 0.0, lax.add, (1, 2, 3), (1, 3, 2), [(0, 0), (2, 1), (-1, 4)], (1, 2, 3), (1, 2, 2)
        ),
        X,
    ),
    "pool gradient": (jax.value_and_grad(lambda x: (pool(x) ** 2).sum()), X.round()),
    "dot": (lambda x: (jnp.einsum("abc,adc->dab", x, x), jnp.einsum("abc,abc", x, x)), X),
    "integer dot": (
        lambda p: jnp.matmul(p.astype("int8") * 15, p.T.astype("int8"), preferred_element_type="int32"),
        PLACES,
    ),
    "convolution": (convolve(6, lhs_dilation=(2, 1), rhs_dilation=(1, 3)), IMAGE),
    "feature groups": (convolve(3, feature_group_count=2), IMAGE),
    "batch groups": (convolve(6, batch_group_count=2), IMAGE),
    "gather": (lambda x, p: (x[:, p], x[p[0], :, p[1]], jax.vmap(lambda a, b: a[b])(x, p), x[p[:0]]), X, PLACES),
    "scatter": (lambda x, p: (x.at[:, p].add(1.5), x.at[p[0], :, p[1]].max(x[0, :, :5].T), x.at[p].mul(2)), X, PLACES),
    "batched scatter": (jax.vmap(lambda x, p: x.at[p].min(x[1:], mode="drop")), X, PLACES),
    "sort": (lambda x: (jnp.argsort(x), jnp.sort(x, 0, descending=True), lax.sort((x, -x[::-1]), num_keys=2)), TIES),
    "topk": (lambda x: lax.top_k(x, 9), TIES),
    "control": (
        lambda x, p: [
            lax.switch(k, [jnp.sin, jnp.abs], lax.fori_loop(0, p[0, 0] % 3 + 2, lambda n, y: y + n, x)) for k in p[0]
        ],
        X,
        PLACES,
    ),
    "random": (lambda k: jax.random.normal(k, (9,)), jax.random.key(3)),
}


def assert_same(results, expected):
    assert jax.tree.structure(results) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, np.asarray(theirs), rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_jax_after_printing_and_parsing(name):
    function, *arguments = CASES[name]
    loaded = load(function, arguments)
    module = parse(format_module(loaded.module))
    assert fingerprint(module.entry) == fingerprint(loaded.module.entry)
    results = loaded.unflatten_results(evaluate(module, *loaded.flatten_arguments(arguments)))
    assert_same(results, jax.jit(function)(*arguments))


@pytest.mark.parametrize("lower", [True, False])
def test_cholesky(lower):
    matrices = X @ X.mT * np.float32([1, 1, -1, 1])[:, None, None]
    text = f"a = f32[4,6,6] parameter(0)  l = f32[4,6,6] cholesky(a), lower={lower}"
    factors = evaluate(parse(text), np.tril(matrices) if lower else np.triu(matrices))
    assert np.isnan(factors[2]).all()
    assert_same((factors @ factors.mT if lower else factors.mT @ factors)[:2], matrices[:2])


@pytest.mark.parametrize("left", [True, False])
@pytest.mark.parametrize("mode", ["NO_TRANSPOSE, lower=true", "TRANSPOSE", "ADJOINT, unit_diagonal=true"])
def test_triangular_solve(left, mode):
    a, b = X[:, :, :6] + 1j * X[:, :, 6:12] + 4 * np.eye(6, dtype=np.float32), X[:, :, 12:18] * 1j
    text = f"""ENTRY e {{ a = c64[4,6,6] parameter(0)  b = c64[4,6,6] parameter(1)
        ROOT x = c64[4,6,6] triangular-solve(a, b), left_side={str(left).lower()}, transpose_a={mode} }}"""
    options = {"lower": "lower" in mode, "transpose_a": "NO" not in mode, "conjugate_a": "ADJOINT" in mode}
    expected = lax.linalg.triangular_solve(a, b, left_side=left, unit_diagonal="unit" in mode, **options)
    assert_same(evaluate(parse(text), a, b), expected)


def test_bitcast_follows_both_layouts():
    module = parse("x = f32[4,6,37]{1,0,2} parameter(0)  y = f32[3,8,37]{0,1,2} bitcast(x)")
    assert_same(evaluate(module, X), X.transpose(2, 0, 1).reshape(37, 8, 3).T)


def test_init_counts_once_and_a_reducer_may_hold_arrays():
    text = """
    sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
    long_way {
      a = f32[] parameter(0)  b = f32[] parameter(1)
      v = f32[1] reshape(b)
      ROOT c = f32[] reduce(v, a), dimensions={0}, to_apply=sum
    }
    ENTRY e {
      x = f32[4,6,37] parameter(0)  init = f32[] constant(100)
      a = f32[4,6] reduce(x, init), dimensions={2}, to_apply=sum
      b = f32[4,6] reduce(x, init), dimensions={2}, to_apply=long_way
      ROOT t = (f32[4,6], f32[4,6]) tuple(a, b)
    }"""
    assert_same(evaluate(parse(text), X), (X.sum(2) + 100,) * 2)


def test_index_vector_first_and_windows_partly_outside():
    text = """HloModule m
    last { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] subtract(b, a) }
    ENTRY e {
      x = f32[6,37] parameter(0)  p = s32[2,5] parameter(1)
      g = f32[2,5,3] gather(x, p), offset_dims={0,2}, collapsed_slice_dims={}, start_index_map={1,0},
        index_vector_dim=0, slice_sizes={2,3}
      s = f32[6,37] scatter(x, p, g), update_window_dims={0,2}, inserted_window_dims={},
        scatter_dims_to_operand_dims={1,0}, index_vector_dim=0, to_apply=last
      ROOT t = (f32[2,5,3], f32[6,37]) tuple(g, s)
    }"""
    arguments = X[0], np.int32([[0, 1, 35, -1, 34], [0, 1, 2, 3, 4]])
    assert_same(list(evaluate(parse(text), *arguments)), run_on_xla(text, *arguments))


def test_refusals():
    with pytest.raises(ArgumentError, match=r"Argument 0 \(%x\) must be f32\[2\], not float64\[2\]"):
        evaluate(parse("x = f32[2] parameter(0)"), np.zeros(2))
    with pytest.raises(UnsupportedError, match="left out this constant"):
        evaluate(parse("x = f32[20] constant({...})"))
    with pytest.raises(UnsupportedError, match=r"line 1, instruction %x: .* replica-id"):
        evaluate(parse("x = u32[] replica-id()"))
