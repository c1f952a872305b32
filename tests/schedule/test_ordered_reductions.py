"""A reducer whose result depends on the order sees its elements in row-major order, on every device and policy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaviz as xv
from tests.hlo_text import braces
from tests.schedule.reductions import SMALL
from xlaviz.hlo.reference import evaluate

INIT = 7
REDUCERS = {
    "difference": ("ROOT c = s32[] subtract(a, b)", lambda a, b: a - b),
    "last": ("ROOT c = s32[] copy(b)", lambda a, b: b),
    "last negative": (
        "z = s32[] constant(0)\n p = pred[] compare(b, z), direction=LT\n ROOT c = s32[] select(p, b, a)",
        lambda a, b: np.where(b < 0, b, a),
    ),
    "first of the largest magnitude": (
        "x = s32[] abs(a)\n y = s32[] abs(b)\n p = pred[] compare(x, y), direction=GE\n ROOT c = s32[] select(p, a, b)",
        lambda a, b: np.where(abs(a) >= abs(b), a, b),
    ),
}
SHAPES = [
    ((5, 300), (1,), (1, 0)),
    ((40, 8), (1,), (1, 0)),
    ((300, 37), (0,), (1, 0)),
    ((17000,), (0,), (0,)),
    ((12, 3, 40), (0, 2), (2, 1, 0)),
    ((9, 3, 5, 2), (0, 2), (3, 2, 1, 0)),
    ((33, 40), (0, 1), (0, 1)),
]
TARGETS = [(device, policy) for device in (SMALL[1], "mi300", "cpu") for policy in ("xla", "tuned")]


def reducer(name):
    return f"f {{\n a = s32[] parameter(0)\n b = s32[] parameter(1)\n {REDUCERS[name][0]}\n}}\n"


def module(name, dims, axes, layout, fused=False):
    source, result = f"s32{list(dims)}{braces(layout)}", f"s32{[n for d, n in enumerate(dims) if d not in axes]}"
    body = f"""x = {source} parameter(0)
        init = s32[] constant({INIT})
        ROOT r = {result} reduce(x, init), dimensions={braces(axes)}, to_apply=f"""
    if not fused:
        return f"{reducer(name)}ENTRY e {{ {body} }}"
    entry = f"p = {source} parameter(0)\n ROOT y = {result} fusion(p), kind=kInput, calls=g"
    return f"HloModule m, is_scheduled=true\n{reducer(name)}g {{ {body} }}\nENTRY e {{ {entry} }}"


def folded(name, x, axes):
    rows = np.moveaxis(x, axes, range(len(axes)))
    return functools.reduce(REDUCERS[name][1], rows.reshape(-1, *rows.shape[len(axes) :]), np.int32(INIT))


@pytest.mark.parametrize(("device", "policy"), TARGETS)
@pytest.mark.parametrize("name", REDUCERS)
def test_a_reduce_is_a_left_fold(name, device, policy):
    for n, (dims, axes, layout) in enumerate(SHAPES):
        x = np.random.default_rng(n).integers(-9, 10, dims, np.int32)
        fused = (n + list(REDUCERS).index(name)) % 2
        program = xv.compile(module(name, dims, axes, layout, fused), device=device, policy=policy)
        np.testing.assert_array_equal(program(x), folded(name, x, axes), f"{dims} over {axes}")


@pytest.mark.parametrize("name", REDUCERS)
def test_the_reference_is_a_left_fold(name):
    x = np.random.default_rng(0).integers(-9, 10, (5, 300), np.int32)
    np.testing.assert_array_equal(evaluate(xv.parse(module(name, *SHAPES[0])), x), folded(name, x, (1,)))


@pytest.mark.parametrize(("device", "policy"), TARGETS)
def test_a_fold_in_order_is_proved_and_explained(device, policy):
    program = xv.compile(module("difference", *SHAPES[0]), device=device, policy=policy)
    assert program.verify().status == "proved"
    assert "serial loop" in program.kernels[0].why


@pytest.mark.parametrize(
    ("emitter", "shape"),
    [("row", 0), ("rows", 0), ("multirow", 1), ("slabs", 1), ("column", 2), ("columns", 2), ("cpu_reduce", 0)],
)
def test_an_emitter_that_would_reorder_refuses(emitter, shape):
    program = xv.compile(module("last", *SHAPES[shape]), device="cpu" if "cpu" in emitter else "h100")
    with pytest.raises(xv.Error, match="reordered"):
        program.kernels[0].replace(emitter=emitter)


@pytest.mark.parametrize("device", ["h100", "cpu"])
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("name", REDUCERS)
def test_a_cumulative_window_is_a_left_fold(name, backwards, device):
    text = f"""{reducer(name)}ENTRY e {{
        x = s32[70] parameter(0)
        init = s32[] constant({INIT})
        ROOT r = s32[70] reduce-window(x, init), window={{size=70 pad={"0_69" if backwards else "69_0"}}}, to_apply=f
    }}"""
    x = np.random.default_rng(0).integers(-9, 10, 70, np.int32)
    want = [folded(name, x[n:] if backwards else x[: n + 1], (0,)) for n in range(70)]
    np.testing.assert_array_equal(xv.compile(text, device=device)(x), want)


def test_welfords_variance_is_still_parallel():
    def merge(a, b):
        count, delta = a[0] + b[0], b[1] - a[1]
        weight = jnp.where(count == 0, 0, b[0] / count)
        return count, a[1] + delta * weight, a[2] + b[2] + delta * delta * a[0] * weight

    def variance(x):
        count, _, squares = jax.lax.reduce((jnp.ones_like(x), x, jnp.zeros_like(x)), (np.float32(0),) * 3, merge, (1,))
        return squares / count

    x = np.random.default_rng(0).standard_normal((4, 3000), np.float32)
    program = xv.compile(variance, x, device="h100")
    assert program.kernels[0].emitter in ("row", "rows")
    np.testing.assert_allclose(program(x), x.var(axis=1), rtol=1e-4)


@pytest.mark.parametrize("root", ['custom-call(a, b), custom_call_target="unknown"', "constant({...})"])
def test_a_reducer_that_cannot_be_evaluated_is_only_unsupported(root):
    text = module("difference", *SHAPES[0]).replace("subtract(a, b)", root)
    assert xv.compile(text, device="h100").unsupported
