import pytest

from tests.fuzz.programs import our_results, xlas_results
from tests.random_hlo import assert_same


@pytest.mark.parametrize("seed", range(60))
def test_a_random_module_agrees_with_xla_on_the_cpu(seed):
    assert_same(our_results(seed), tuple(xlas_results(seed)))
