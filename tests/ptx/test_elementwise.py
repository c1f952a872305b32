"""Arithmetic, from its PTX: libdevice, our own inline assembly, and whatever LLVM makes of the rest."""

import numpy as np
import pytest

import xlaviz as xv
from tests.codegen.elementwise import assert_close, everything, grid
from tests.ptx.chains import Chain, awkward_arguments, random_chain
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Module
from xlaviz.hlo.reference import evaluate
from xlaviz.hlo.shape import DTYPES, Shape

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check(module, arrays, device, ulps):
    program = xv.compile(module, device=device)
    assert_close(module.root, arrays, program(*arrays), evaluate(module, *arrays), ulps)
    return program


@pytest.mark.parametrize(
    ("name", "gpu"),
    [(name, "t4") for name in ("pred", "u8", "s16", "s64", "f16", "f64")]
    + [(name, "h100") for name in ("s8", "u32", "bf16", "f32")],
)
def test_every_operation_on_corner_cases_in_vectors(plug_in, first_candidate, name, gpu):
    device, size = plug_in(gpu, threads=16), 2048
    for op in everything(DTYPES[name]):
        arrays = [np.resize(axis[:: -(-len(axis) // size)], size) for axis in grid(op)]
        parameters = tuple(build.parameter(n, Shape.array(x.dtype, [size])) for n, x in enumerate(op.operands))
        root = op.replace(shape=Shape.array(op.dtype, [size]), operands=parameters)
        program = check(Module("corners", Computation.of("main", parameters, root)), arrays, device, ulps=8)
        assert all(kernel.emitter == "stream" for kernel in program.kernels)


def check_exactly(text, device):
    module = xv.parse(text)
    check(module, awkward_arguments(module), device, ulps=0)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_chain_is_exact(card, seed):
    check_exactly(random_chain(seed), card)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_a_choice_of_minus_one_or_zero_converts_with_its_sign(card, dtype):
    c = Chain()
    both = c.add("pred", f"and({c.add('pred', 'parameter(0)')}, {c.add('pred', 'parameter(1)')})")
    chosen = c.add("s16", f"select({both}, {c.constant('s16', -1)}, {c.constant('s16', 0)})")
    c.add(dtype, f"convert({chosen})")
    check_exactly("\n".join(c.lines), card)


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
@pytest.mark.parametrize(("direction", "zero"), [("LT", "0"), ("LE", "-0"), ("GT", "-0")])
def test_a_select_is_no_minimum_at_the_other_zero(card, dtype, direction, zero):
    c = Chain()
    x, limit = c.add(dtype, "parameter(0)"), c.constant(dtype, zero)
    holds = c.add("pred", f"compare({x}, {limit}), direction={direction}")
    c.add(dtype, f"select({holds}, {x}, {limit})")
    check_exactly("\n".join(c.lines), card)
