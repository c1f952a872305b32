"""Tabulate the cost model's figures for some workloads. Nothing here is measured on a GPU.

python -m benchmarks.modelled [WORKLOAD_FILE] [--only PATTERN] [--device h100]
"""

import xlaviz as xv
from benchmarks.markdown import header, show
from benchmarks.workloads import command_line, load
from xlaviz.tables import format_seconds


def cells(text: str, device: str) -> dict[str, str]:
    program = xv.compile(text, device=device)
    report = program.report()
    return {
        "Emitters": "+".join(kernel.emitter for kernel in program.kernels),
        "Bytes over the minimum": f"{report.bytes_moved / report.least_bytes:.2f}",
        "Sector efficiency": f"{report.sector_efficiency:.2f}",
        "Bank passes": f"{report.bank_passes:.3g}",
        "Share in 16-byte accesses": f"{report.wide_share:.2f}",
        "Instructions per byte": f"{report.instructions_per_byte:.1f}",
        "Modelled time": format_seconds(report.modelled_seconds),
        "With the xla policy": format_seconds(xv.compile(text, policy="xla", device=device).report().modelled_seconds),
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", default="h100")
    options = parser.parse_args()
    for number, workload in enumerate(load(options.file, options.only)):
        row = cells(workload.hlo, options.device)
        if number == 0:
            header("Workload", *row)
        show(workload.name, *row.values())


if __name__ == "__main__":
    main()
