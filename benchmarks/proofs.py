"""Prove every kernel that the policies emit for a folder of HLO files, and time that. Fails unless all are proved.

python -m benchmarks.proofs FOLDER [NAME_PATTERN] [--devices h100 mi300] [--policies xla tuned]
"""

import argparse
import itertools
import re
import statistics
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import xlaviz as xv
from xlaviz.tables import table


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--devices", nargs="+", default=["h100", "mi300"])
    parser.add_argument("--policies", nargs="+", default=["xla", "tuned"])
    options = parser.parse_args()
    files = [file for file in sorted(options.folder.glob("*.hlo")) if re.search(options.pattern, file.name)]
    statuses, seconds = Counter(), defaultdict(list)
    for file, device, policy in itertools.product(files, options.devices, options.policies):
        program = xv.compile(file, policy=policy, device=device)
        for kernel in {kernel.stages: kernel for kernel in program.kernels}.values():
            start = time.process_time()
            verdict = kernel.verify()
            seconds[kernel.emitter].append(time.process_time() - start)
            statuses[verdict.status] += len(kernel.stages)
            if not verdict:
                print(f"{file.name}, {policy} on {device}, {kernel.name}: {verdict.status}: {verdict.reason}")
    rows = [
        (emitter, str(len(times)), *(f"{1000 * measure(times):.0f}" for measure in (statistics.median, max)))
        for emitter, times in sorted(seconds.items())
    ]
    print(table([("emitter", "fusions", "median ms", "worst ms"), *rows]))
    print("Kernels:", ", ".join(f"{statuses[status]} {status}" for status in ("proved", "refuted", "unknown")))
    return int(set(statuses) != {"proved"})


if __name__ == "__main__":
    sys.exit(main())
