"""A quick share of what `python -m tests.check.trial` runs."""

import pytest

from tests.check.specimens import NAMES
from tests.check.trial import trial


@pytest.mark.parametrize("name", NAMES)
def test_verdicts_agree_with_brute_force(name):
    for seed in range(4):
        kind, fault, verdicts = trial(name, seed)
        assert [verdict.status for verdict in verdicts] == ["refuted" if fault else "proved"] * 2, (seed, kind, fault)
