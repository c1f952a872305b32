"""A quick share of what `python -m tests.check.fuzz` runs."""

from collections import Counter

from tests.check.fuzz import UNSAFE, WRONG, judge, table
from tests.check.random_schedules import FAMILIES


def test_verdicts_agree_with_the_code_that_runs():
    counts = Counter()
    for seed in range(300):
        classes, problems = judge(seed)
        assert not problems, f"python -m tests.check.fuzz 1 {seed}"
        counts.update(classes)
    print(table(counts))
    at_least = {
        ("verify", "proved"): 90,
        ("verify", "refuted"): 90,
        ("verify", "unknown"): 1,
        ("as if large", "proved"): 20,
        ("as if large", "refuted"): 20,
        ("safety alone", "proved"): 150,
        ("safety alone", "refuted"): 40,
        ("vectors", "compared"): 80,
        ("called", "cpu"): 20,
        ("called", "simulator"): 70,
        **{("witness", kind): 1 for kind in (*UNSAFE, *WRONG, "written twice")},
        **{("simulate", kind): 1 for kind in (*UNSAFE, "never written", "wrong values")},
        **{("family", family): 3 for _, family in FAMILIES},
    }
    assert not Counter(at_least) - counts
