"""Use an installed copy of xlaviz that has no extras: the commands, a kernel's code, its widget and the notebooks."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import xlaviz as xv

HLO = """ENTRY main {
  x = f32[130,200] parameter(0)
  e = f32[130,200] exponential(x)
  ROOT t = f32[200,130] transpose(e), dimensions={1,0}
}"""


def main(folder):
    def command(*arguments):
        subprocess.run([Path(sys.executable).with_name("xlaviz"), *arguments], cwd=folder, check=True)

    assert "site-packages" in xv.__file__
    x = np.random.default_rng(0).random((130, 200), np.float32)
    (folder / "m.hlo").write_text(HLO)
    np.savez(folder / "x.npz", x=x)
    command("run", "m.hlo", "--inputs", "x.npz", "--output", "y.npz")
    np.testing.assert_allclose(np.load(folder / "y.npz")["out0"], np.exp(x).T, rtol=1e-6)
    command("lab", "--copy-only", "course")
    assert (folder / "course" / "tour.ipynb").exists()
    command("bench", "--quick", "softmax", "--output", "bench")
    assert "| softmax" in (folder / "bench" / "results.md").read_text("utf-8")
    kernel = xv.compile(HLO, policy="xla").kernels[0]
    assert ".entry" in kernel.ptx and "LDG" in kernel.sass and kernel.verify()
    shown, _ = kernel._repr_mimebundle_()
    assert {"image/png", "application/vnd.jupyter.widget-view+json"} <= shown.keys()
    assert "render" in kernel.explore().widget._esm


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
