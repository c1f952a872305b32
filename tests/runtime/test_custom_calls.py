"""The custom calls of XLA:GPU's dumps, run whole against JAX and numpy."""

import json

import jax
import numpy as np
import pytest

import xlaviz as xv


def module(target, operands, results, config, attributes=""):
    lines = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(operands)]
    names = ", ".join(f"p{n}" for n in range(len(operands)))
    call = f'custom-call({names}), custom_call_target="{target}", {attributes} backend_config={json.dumps(config)}'
    return "\n".join(["HloModule m, is_scheduled=true", "ENTRY e {", *lines, f"ROOT r = ({results}) {call}", "}"])


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(dims, np.float32) for dims in shapes]


@pytest.mark.parametrize("epilogue", ["DEFAULT", "RELU", "BIAS", "BIAS_RELU", "GELU_AUX", "BIAS_GELU", "BIAS_SILU"])
def test_a_matmul_with_scaling_an_epilogue_and_a_workspace(epilogue, backend):
    a, b, c, bias = draw((5, 7), (6, 7), (5, 6), (6,))
    has_bias, has_aux = "BIAS" in epilogue, "AUX" in epilogue
    numbers = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["1"]}
    config = {"alpha_real": 0.5, "beta": 2, "dot_dimension_numbers": numbers, "epilogue": epilogue}
    text = module(
        "__cublas$gemm" if epilogue == "DEFAULT" else "__cublas$lt$matmul",
        ["f32[5,7]{0,1}", "f32[6,7]", "f32[5,6]", *["f32[6]"] * has_bias],
        "f32[5,6], " * (1 + has_aux) + "s8[32]",
        {"gemm_backend_config": config},
    )
    program = xv.compile(text, policy="xla")
    *got, workspace = program(a, b, c, *[bias] * has_bias)
    before = 0.5 * a @ b.T + 2 * c + bias * has_bias
    activations = [getattr(jax.nn, name.lower()) for name in ("RELU", "GELU", "SILU") if name in epilogue]
    want = [activations[0](before) if activations else before, *[before] * has_aux]
    np.testing.assert_allclose(got, want, atol=1e-5)
    assert workspace.shape == (32,)
    assert all("ours, not XLA's" in launch.why for launch in program.launches)


def test_convolutions_forward_and_backward(execute):
    x, w, dy, bias, side = draw((2, 8, 7, 3), (4, 3, 2, 3), (2, 4, 7, 4), (4,), (2, 4, 7, 4))
    X, W, Y = "f32[2,8,7,3]", "f32[4,3,2,3]", "f32[2,4,7,4]"

    def convolve(x, w):
        return jax.lax.conv_general_dilated(x, w, (2, 1), [(1, 1), (1, 1)], None, (1, 2), ("NHWC", "OHWI", "NHWC"))

    def call(name, operands, result, arrays, **config):
        window = "window={size=3x2 stride=2x1 pad=1_1x1_1 rhs_dilate=1x2}, dim_labels=b01f_o01i->b01f,"
        config = {"cudnn_conv_backend_config": {"conv_result_scale": 1, **config}}
        return execute(module(f"__cudnn$conv{name}", operands, f"{result}, u8[0]", config, window), *arrays)[0]

    y, backward = jax.vjp(convolve, x, w)
    dx, dw = backward(dy)
    scales = {"conv_result_scale": 0.5, "side_input_scale": 2, "activation_mode": "kRelu"}
    fused = call("BiasActivationForward", [X, W, "f32[4]", Y], Y, (x, w, bias, side), **scales)
    np.testing.assert_allclose(fused, np.maximum(0.5 * y + 2 * side + bias, 0), atol=1e-4)
    np.testing.assert_allclose(call("Forward", [X, W], Y, (x, w)), y, atol=1e-4)
    np.testing.assert_allclose(call("BackwardInput", [Y, W], X, (dy, w)), dx, atol=1e-4)
    np.testing.assert_allclose(call("BackwardFilter", [X, Y], W, (x, dy)), dw, atol=1e-4)


@pytest.mark.parametrize("descending", [False, True])
def test_a_radix_sort_of_pairs_is_stable(descending, execute):
    keys = np.random.default_rng(0).integers(-3, 3, (2, 30)).astype(np.float32)
    values = np.arange(60, dtype=np.int32).reshape(2, 30)
    shapes = ["f32[2,30]", "s32[2,30]"]
    text = module("__cub$DeviceRadixSort", shapes, ", ".join([*shapes, "u8[64]"]), {"descending": descending})
    order = np.argsort(-keys if descending else keys, kind="stable")
    np.testing.assert_array_equal(
        execute(text, keys, values)[:2], [np.take_along_axis(a, order, 1) for a in (keys, values)]
    )
