"""Draw modelled times against published ones, for the manual.

python -m benchmarks.calibration SHARED/measured/compare.py docs/images/calibration.png

That script rebuilds published kernels and prints both times. It runs on its own timings, which the model was built
with, and on those in held_out.json, which were first looked at when the model was finished.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt

ROW = re.compile(r"(.{42}).*?(\S+) ms measured *(\S+) ms modelled")


def ladders(*command: object) -> dict[str, list[tuple[float, float]]]:
    """Return each ladder's published and modelled milliseconds."""
    printed = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, check=True).stdout
    print(printed.splitlines()[-1])
    found: dict[str, list[tuple[float, float]]] = {}
    for name, published, modelled in ROW.findall(printed):
        found.setdefault(name.strip(), []).append((float(published), float(modelled)))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("script", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    figure, axes = plt.subplots(figsize=(9, 5), layout="constrained")
    ends = 0.02, 1000
    axes.fill_between(ends, [t / 1.5 for t in ends], [t * 1.5 for t in ends], color="0.92", label="within 1.5 times")
    axes.plot(ends, ends, color="0.6", linewidth=0.8)
    for name, rows in ladders(options.script).items():
        axes.scatter(*zip(*rows, strict=True), s=22, label=name)
    for name, rows in ladders(options.script, Path(__file__).with_name("held_out.json")).items():
        axes.scatter(*zip(*rows, strict=True), s=40, marker="x", label=f"{name} (held out)")
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    axes.set(xlabel="Measured and published by others (ms)", ylabel="Modelled by xlaviz (ms)")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(options.picture, dpi=100)


if __name__ == "__main__":
    main()
