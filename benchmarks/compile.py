"""Time HLO text to PTX, on shapes that the process has not seen, with --xla beside the real XLA:GPU.

python -m benchmarks.compile [WORKLOAD_FILE] [--only PATTERN] [--xla] [--each]
"""

import gc
import statistics
import time
from collections.abc import Callable
from functools import partial

import xlaviz as xv
from benchmarks.markdown import header, show
from benchmarks.workloads import JaxWorkload, command_line, load


def milliseconds(work: Callable[[], object]) -> float:
    """A full collection takes 0.1 s, and would otherwise fall on whichever compiler happened to be running."""
    gc.collect()
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--xla", action="store_true", help="also time XLA:GPU, which needs jax[cuda13]")
    parser.add_argument("--each", action="store_true", help="print every workload")
    options = parser.parse_args()
    xla = None
    if options.xla:
        from benchmarks.xla_gpu import lower as xla

    def to_ptx(text: str, policy: str) -> list[str]:
        return [kernel.ptx for kernel in xv.compile(text, policy=policy, device="h100").kernels]

    def time_all(workload: JaxWorkload) -> dict[str, float]:
        times = {f"xlaviz, {p} policy": milliseconds(partial(to_ptx, workload.hlo, p)) for p in ("tuned", "xla")}
        return times | ({"XLA:GPU": milliseconds(xla(workload.in_jax, *workload.examples).compile)} if xla else {})

    time_all(JaxWorkload("warm-up", lambda xp, x: xp.tanh(xp.exp(x).sum(0)), [((77, 55), "float32")]))
    rows = {workload.name: time_all(workload) for workload in load(options.file, options.only)}
    for name, times in rows.items() if options.each else ():
        print(f"{name:22}", *(f"{time:6.0f}" for time in times.values()))
    if xla:
        ratios = sorted(row["xlaviz, tuned policy"] / row["XLA:GPU"] for row in rows.values())
        print(f"Tuned over XLA: median {statistics.median(ratios):.2f}, worst {ratios[-1]:.2f},", end=" ")
        print(f"at most 1 for {sum(ratio <= 1 for ratio in ratios)} of {len(ratios)}.\n")
    header("Compiler", "Median", "Slowest")
    for compiler in next(iter(rows.values())):
        times = {name: row[compiler] for name, row in rows.items()}
        slowest = max(times, key=times.__getitem__)
        show(compiler, f"{statistics.median(times.values()):.0f} ms", f"{times[slowest]:.0f} ms ({slowest})")


if __name__ == "__main__":
    main()
