"""Have NVIDIA's ptxas assemble every kernel of a folder of HLO files. Fails on an error or an unresolved symbol.

python -m benchmarks.assemble FOLDER [NAME_PATTERN]
"""

import argparse
import itertools
import re
from pathlib import Path

import xlaviz as xv


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern", nargs="?", default="")
    options = parser.parse_args()
    files = [file for file in sorted(options.folder.glob("*.hlo")) if re.search(options.pattern, file.name)]
    kernels = {}
    for file, device, policy in itertools.product(files, ("t4", "h100"), ("xla", "tuned")):
        kernels |= {kernel.ptx: kernel for kernel in xv.compile(file, policy=policy, device=device).kernels}
    unresolved = [kernel.name for text, kernel in kernels.items() if ".extern .func" in text]
    if unresolved or not kernels:
        parser.exit(1, f"{len(kernels)} kernels, with unresolved symbols in: {unresolved}\n")
    spilling = sum(kernel.resource_usage.spill_store_bytes > 0 for kernel in kernels.values())
    print(f"ptxas accepted {len(kernels)} different kernels for sm_75 and sm_90. {spilling} spill registers.")


if __name__ == "__main__":
    main()
