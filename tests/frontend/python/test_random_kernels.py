"""Random kernels agree with plain Python, and damaged ones are refused with an error of ours."""

import ast
import copy
import random
import warnings

import numpy as np
import pytest

import xlaviz as xv
from tests.frontend.python import kernels
from tests.frontend.python.kernels import BLOCK, GRID
from xlaviz.frontend.python.outside import ROWS

ODD_EXPRESSIONS = """
None ; ... ; 'text' ; b'1' ; 1.5 ; 2j ; True ; 2**70 ; 10000000000000000000000 ; () ; [1, 2] ; {} ; (1, 2.0) ; x
y ; y[0] ; x[1:] ; y.shape ; x.dtype ; cuda ; cuda.threadIdx ; cuda.grid ; cuda.grid(2) ; math ; math.sqrt
np.float16(1) ; np.int8 ; float32 ; range(3) ; zip(x, y) ; reversed(x) ; enumerate(y) ; helper ; kernel
lambda: 0 ; f'{i}' ; x.sum ; print ; np ; cuda.shared.array(0, uint8) ; np.uint64(3) ; undefined ; slice ; TABLE
cuda.atomic.add ; cuda.syncthreads() ; x.view(uint8)
"""


def mutated(text, rng):
    """Put another expression in place of one, or wrap one in a call of any function that a kernel may call."""
    tree = ast.parse(text)
    statements = [statement for function in tree.body for statement in function.body]
    nodes = [n for s in statements for n in ast.walk(s) if isinstance(n, ast.expr)]
    odd = [ast.parse(part.strip()).body[0].value for part in ODD_EXPRESSIONS.strip().replace("\n", ";").split(";")]

    def any_expression():
        return copy.deepcopy(rng.choice(odd if rng.random() < 0.6 else nodes))

    victim, new = rng.choice(nodes), any_expression()
    if rng.random() < 0.5:
        name = rng.choice([n for n in ROWS if "libdevice" not in n and not n.startswith("_")]).replace("numpy", "np")
        new = ast.Call(
            ast.parse(name).body[0].value, [any_expression() for _ in range(rng.choice([0, 1, 1, 2, 3]))], []
        )

    class Replace(ast.NodeTransformer):
        def visit(self, node):
            return new if node is victim else self.generic_visit(node)

    return ast.unparse(Replace().visit(tree))


@pytest.mark.parametrize("seed", range(4, 24))
def test_a_random_kernel_agrees_with_python(seed):
    text, expected, got = kernels.source(seed), kernels.arguments(seed), kernels.arguments(seed)
    kernels.run_as_python(text, *expected)
    kernels.define(text)["kernel"][GRID, BLOCK](*got)
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, err_msg=text)


@pytest.mark.parametrize("seed", range(4, 10))
def test_mutated_source_is_built_or_refused_with_its_line(seed):
    rng, text, refusals = random.Random(seed), kernels.source(seed), []
    for _ in range(15):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", SyntaxWarning)
                kernel = kernels.define(mutated(text, rng), TABLE=np.arange(3))["kernel"]
        except SyntaxError:
            continue
        try:
            xv.kernel(kernel, *kernels.arguments(seed), grid=GRID, block=BLOCK)
        except xv.Error as error:
            refusals.append(str(error))
    assert refusals and all(", line " in message for message in refusals)
