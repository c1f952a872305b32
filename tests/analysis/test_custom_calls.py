import json

import jax
import numpy as np
import pytest

from tests.analysis.prepared import H100, POLICIES, entry, prepared
from tests.random_hlo import assert_same, random_arguments
from xlaviz.analysis.pipeline import prepare
from xlaviz.analysis.support import unsupported
from xlaviz.hlo.parser import parse
from xlaviz.hlo.reference import evaluate

NUMBERS = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["0"]}


def call(target, operands, results, attributes):
    parameters = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(operands)]
    names = ", ".join(f"p{n}" for n in range(len(operands)))
    return entry(
        *parameters,
        f'call = ({", ".join(results)}, u8[16]) custom-call({names}), custom_call_target="{target}", {attributes}',
        *(f"r{n} = {shape} get-tuple-element(call), index={n}" for n, shape in enumerate(results)),
        f"t = ({', '.join(results)}) tuple({', '.join(f'r{n}' for n in range(len(results)))})",
        header="HloModule m, is_scheduled=true",
    )


def run(text, policy):
    module = prepared(text, policy, run=False)
    arguments = random_arguments(module, 0)
    return arguments, evaluate(module, *arguments)


def gemm(**config):
    return "backend_config=" + json.dumps({"gemm_backend_config": {"dot_dimension_numbers": NUMBERS, **config}})


def f32(*dims):
    return f"f32[{','.join(map(str, dims))}]"


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("layout", "bias"), [("{1,0}", (1, 5)), ("{0,1}", (3, 1))])
def test_a_matmul_with_every_term_and_an_auxiliary_result(policy, layout, bias):
    result, config = f32(3, 5) + layout, gemm(alpha_real=0.5, beta=2, epilogue="BIAS_GELU_AUX")
    text = call("__cublas$lt$matmul", [f32(3, 4), f32(4, 5), result, f32(max(bias))], [result] * 2, config)
    (a, b, c, d), got = run(text, policy)
    before = 0.5 * a @ b + 2 * c + d.reshape(bias)
    assert_same(got, (jax.nn.gelu(before), before))


def test_the_stand_in_for_a_library_call_says_what_it_replaces():
    text = call("__cublas$gemm", [f32(3, 4), f32(4, 5)], [f32(3, 5)], gemm(alpha_real=1))
    dot = prepared(text, "xla", run=False).entry["call"]
    assert (dot.opcode, dot["library"]["custom_call_target"]) == ("dot", "__cublas$gemm")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 1, 1), (2, 1, 1), (3, 2, 2)])
def test_convolutions_forward_and_backward(policy, stride, dilation, groups):
    def forward(x, w):
        labels = ("NHC", "OHI", "NHC")
        return jax.lax.conv_general_dilated(x, w, (stride,), [(1, 2)], None, (dilation,), labels, groups)

    x, w = f32(2, 10, 4), f32(6, 3, 4 // groups)
    y = f32(2, (12 - 2 * dilation) // stride + 1, 6)
    window = f"window={{size=3 stride={stride} pad=1_2 rhs_dilate={dilation}}}"
    attributes = f"{window}, dim_labels=b0f_o0i->b0f, feature_group_count={groups}"
    (a, b), got = run(call("__cudnn$convForward", [x, w], [y], attributes), policy)
    want, pull_back = jax.vjp(forward, a, b)
    assert_same(got, [want])
    (gradient, kernel), got = run(call("__cudnn$convBackwardInput", [y, w], [x], attributes), policy)
    assert_same(got, jax.vjp(forward, a, kernel)[1](gradient)[:1])
    (_, gradient), got = run(call("__cudnn$convBackwardFilter", [x, y], [w], attributes), policy)
    assert_same(got, pull_back(gradient)[1:])


@pytest.mark.parametrize("keys", ["f32[2,30]", "u32[2,30]"])
def test_a_radix_sort_is_stable_when_descending(execute, keys):
    shapes = [keys, "s32[2,30]"]
    text = call("xla.gpu.ext.cub_sort_pairs", shapes, shapes, 'backend_config={"descending":true}')
    arguments = random_arguments(parse(text), 0)
    order = np.argsort(-arguments[0].astype(float), kind="stable")
    assert_same(execute(text, *arguments), [np.take_along_axis(a, order, 1) for a in arguments])


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    "config",
    ["backend_config={}", gemm(epilogue="NEW"), gemm(epilogue="BIAS"), gemm(beta="x"), gemm(dot_dimension_numbers={})],
)
def test_a_malformed_call_is_listed_as_unsupported(policy, config):
    module = prepare(parse(call("__cublas$gemm", [f32(3, 4), f32(4, 5)], [f32(3, 5)], config)), policy, H100)
    assert [i.name for i, _ in unsupported(module)] == ["call"]
