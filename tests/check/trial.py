"""Set the proofs' verdicts on mutants beside the oracle's.

python -m tests.check.trial [MUTANTS_OF_EACH_SPECIMEN] [NAME_PATTERN]
"""

import re
import sys
from collections import Counter
from unittest.mock import patch

from tests.check.mutants import mutate
from tests.check.oracle import fault
from tests.check.specimens import NAMES, specimen
from xlaviz.check.proofs import verify
from xlaviz.check.proofs.dataflow import sampling
from xlaviz.check.proofs.formulas import intervals, search


def verify_as_if_large(*schedules):
    """Take the paths that only large kernels do: chosen blocks, thinned and folded loops, and isl."""
    with (
        patch.multiple(sampling, FEW_ROWS=0, MANY_ROWS=0, LONG=2, BATCH_ROWS=2000),
        patch.object(search, "FEW", 16),
        patch.object(intervals, "SMALL", 8),
    ):
        return verify(*schedules)


def trial(name, seed):
    """Return a mutant's kind, the oracle's fault in it, and the verdicts by both paths."""
    kind, schedules = mutate(specimen(name), f"{name} {seed}")
    return kind, fault(schedules), (verify(*schedules), verify_as_if_large(*schedules))


def main(each="50", pattern=""):
    counts, kinds = Counter(), Counter()
    for name, seed in ((name, seed) for name in NAMES if re.search(pattern, name) for seed in range(int(each))):
        kind, found, verdicts = trial(name, seed)
        kinds[kind] += 1
        for path, verdict in zip(("small", "large"), verdicts, strict=True):
            counts[path, "wrong" if found else "right", verdict.status] += 1
            if verdict.status != ("refuted" if found else "proved"):
                print(f"{name} {seed}, {kind}, as {path}: {found or 'right'}, but {verdict.status}: {verdict.reason}")
    print(kinds.total(), "mutants:", ", ".join(f"{count} {kind}" for kind, count in kinds.items()))
    for (path, truth, status), count in sorted(counts.items()):
        print(f"as {path}: {count} {truth} and {status}")
    return int(any(key[1:] in (("wrong", "proved"), ("right", "refuted")) for key in counts))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
