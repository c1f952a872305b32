"""Time compiling, simulating and proving in this checkout and in another, and print the ratios.

python -m benchmarks.against CHECKOUT [HLO_FILE ...] [--only PATTERN] [--rounds 3]

Each checkout has a process of its own, and the two take turns at each program, so that a change in the machine's load
falls on both. The programs are the workloads of `xlaviz bench` under both policies, in other sizes each round, so that
no cache has seen them. HLO files are timed instead if any are given, once each. Times are the clock's.
"""

import argparse
import gc
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import xlaviz as xv

TASKS = ("compile to PTX", "simulate", "simulate again", "verify")


def time_tasks(policy: str, large: str, small: str) -> dict[str, float]:
    """This also runs in the other checkout, and so uses only the public API."""
    seconds = {}

    def timed(task, work):
        gc.collect()
        start = time.perf_counter()
        result = work()
        seconds[task] = time.perf_counter() - start
        return result

    def to_ptx():
        program = xv.compile(large, policy=policy, device="h100")
        return program, [kernel.ptx for kernel in program.kernels]

    program, _ = timed(TASKS[0], to_ptx)
    simulated = xv.compile(small, policy=policy, device="h100")
    arrays = [np.ones(p.shape.dims, p.dtype.numpy) for p in simulated.source.entry.parameters]
    for task in TASKS[1:3]:
        timed(task, lambda: simulated.simulate(*arrays))
    if not (verdict := timed(TASKS[3], program.verify)):
        raise xv.Error(f"{verdict.status}: {verdict.reason}")
    return seconds


def serve() -> None:
    """Answer each line of JSON on stdin with one on stdout."""
    sys.modules["cupy"] = None
    assert Path(xv.__file__).parents[1] == Path.cwd(), f"xlaviz was imported from {xv.__file__}"
    for line in sys.stdin:
        try:
            answer = time_tasks(*json.loads(line))
        except xv.Error as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


def start(checkout: Path) -> subprocess.Popen:
    command = [sys.executable, "-P", "-c", f"import runpy; runpy.run_path({__file__!r})['serve']()"]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=checkout, env=environment, text=True, **pipes)


def ask(process: subprocess.Popen, *request: str) -> dict:
    print(json.dumps(request), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline() or sys.exit("A checkout's process has ended."))


def programs(options: argparse.Namespace) -> Iterator[tuple[str, str, str]]:
    """Yield a name, the HLO to compile and prove, and the HLO to simulate. The first only warms up."""
    from xlaviz.bench.workloads import NAMES, softmax, workload

    yield "", softmax("f32", (999, 777)).hlo, softmax("f32", (99, 77)).hlo
    for file in options.files:
        yield file.name, (text := file.read_text()), text
    for turn in range(0 if options.files else options.rounds):
        for name in filter(re.compile(options.only).search, NAMES):
            yield name, workload(name, 256 + 17 * turn).hlo, workload(name, 1 + 0.3 * turn).hlo


def main() -> None:
    from benchmarks.markdown import header, show

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--only", default="", metavar="PATTERN", help="a pattern that a workload's name must contain")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not (options.checkout / "xlaviz/__init__.py").is_file():
        parser.error(f"{options.checkout} is not a checkout of xlaviz")

    samples = defaultdict(list)
    with ExitStack() as stack:
        ours, theirs = (stack.enter_context(start(p.resolve())) for p in (Path(__file__).parents[1], options.checkout))
        for number, (name, *texts) in enumerate(programs(options)):
            for turn, policy in enumerate(("tuned", "xla"), number):
                answers = {side: ask(side, policy, *texts) for side in (ours, theirs)[:: (-1) ** turn]}
                here, there = answers[ours], answers[theirs]
                if "error" in here | there:
                    print(f"Left out {name}, {policy}. Here: {here.get('error')}. There: {there.get('error')}.")
                elif name:
                    samples[f"{name}, {policy}"].append((here, there))

    print(f"This checkout over {options.checkout}, on {len(samples)} programs. Below 1 is faster.\n")
    header("Task", "Median here", "Median there", "Median ratio", "Ratio of totals", "Worst ratio")
    for task in TASKS if samples else ():
        pairs = {name: np.array([(a[task], b[task]) for a, b in runs]) for name, runs in samples.items()}
        ratios = {name: np.median(times[:, 0] / times[:, 1]) for name, times in pairs.items()}
        everything, worst = np.concatenate([*pairs.values()]), max(ratios, key=ratios.get)
        medians = (f"{1e3 * median:.1f} ms" for median in np.median(everything, axis=0))
        overall = statistics.median(ratios.values()), np.divide(*everything.sum(axis=0))
        show(task, *medians, *(f"{ratio:.2f}" for ratio in overall), f"{ratios[worst]:.2f} ({worst})")


if __name__ == "__main__":
    main()
