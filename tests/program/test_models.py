import jax
import pytest

import xlaviz as xv
from tests.models import MODELS, assert_close


@pytest.mark.parametrize("compiled_for_the_cpu", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_a_training_step_gives_jaxs_result(model, compiled_for_the_cpu, backend):
    function, arguments = model()
    theirs = jax.jit(function).lower(*arguments).compile()
    program = xv.compile(theirs, policy="xla") if compiled_for_the_cpu else xv.compile(function, *arguments)
    assert_close(program(*arguments), theirs(*arguments))
