"""What the parsers' fuzzers share: trying seeds, and sorting what goes wrong by where it does."""

import argparse
import itertools
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

SLOW = 10
"""Seconds of CPU."""


def fuzz(case, seeds):
    """Return a count of the outcomes, and a text for each distinct fault. `case(seed)` gives a text and its trial."""
    outcomes, faults = Counter(), {}
    for seed in seeds:
        (text, exercise), start = case(seed), time.process_time()
        try:
            outcomes[exercise()] += 1
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            faults.setdefault(place, f"seed {seed}: {str(error)[:300]}\n{text[-400:]!r}")
        if time.process_time() - start > SLOW:
            faults[f"seed {seed} is slow"] = repr(text[-400:])
    return outcomes, faults


def options(description):
    command = argparse.ArgumentParser(description=description)
    command.add_argument("--seconds", type=float, default=60, help="of CPU")
    command.add_argument("--seed", type=int, default=0, help="the first")
    return command


def main(case, chosen):
    timely = itertools.takewhile(lambda _: time.process_time() < chosen.seconds, itertools.count(chosen.seed))
    outcomes, faults = fuzz(case, timely)
    print(dict(outcomes), *(f"{place}: {example}" for place, example in faults.items()), sep="\n\n")
    sys.exit(bool(faults))
