"""Set the tuned policy's modelled time beside a copy's and the xla policy's. Nothing here is measured on a GPU.

python -m benchmarks.modelled [WORKLOAD_FILE] [--only PATTERN] [--device h100]
"""

import xlaviz as xv
from benchmarks.markdown import header, show
from benchmarks.workloads import command_line, load
from xlaviz.check.costs.model import copy_seconds
from xlaviz.tables import format_seconds


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", default="h100")
    options, ratios = parser.parse_args(), []
    header("Workload", "Emitters", "Modelled time", "Share of a copy", "Speed-up over xla", "Largest term but memory")
    for workload in load(options.file, options.only):
        tuned, xla = (xv.compile(workload.hlo, policy=policy, device=options.device) for policy in ("tuned", "xla"))
        report, seconds = tuned.report(), tuned.report().modelled_seconds
        share, speedup = (
            copy_seconds(tuned.device, report.least_bytes) / seconds,
            xla.report().modelled_seconds / seconds,
        )
        slowest = max(report.kernels.values(), key=lambda kernel: kernel.modelled_seconds)
        emitters, term = "+".join(k.emitter for k in tuned.kernels), slowest.times._replace(bandwidth=0, l2=0).limit
        show(workload.name, emitters, format_seconds(seconds), f"{share:.2f}", f"{speedup:.2f}", term)
        ratios.append((share, speedup))
    met = sum(share >= 0.9 or speedup >= 2 for share, speedup in ratios)
    print(f"\n{met} of {len(ratios)} reach 0.9 of a copy or twice the xla policy's speed.", end=" ")
    print(f"The least share is {min(ratios)[0]:.2f}, and the least speed-up {min(s for _, s in ratios):.2f}.")


if __name__ == "__main__":
    main()
