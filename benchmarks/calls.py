"""Time each public call and command, first use aside, on a usual program and on one with ten times the layers and rows.

python -m benchmarks.calls
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import xlaviz as xv
from benchmarks.markdown import header, show


def model(layers: int, x: jax.Array) -> jax.Array:
    for n in range(layers):
        x = jax.nn.softmax(jnp.pad(x, ((0, 0), (n % 3, 1)))[::-1] * 3)
        x = (x - x.mean(0)).reshape(2, -1, x.shape[1]).transpose(1, 0, 2).reshape(x.shape)
    return x


def times(layers: int, rows: int, folder: Path) -> dict[str, float]:
    found: dict[str, float] = {}

    def timed(name: str, work: Callable[[], object]) -> object:
        start = time.perf_counter()
        result = work()
        found[name] = time.perf_counter() - start
        return result

    def command(*arguments: object) -> None:
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)

    x, path = np.ones((rows, 173), np.float32), folder / "model.hlo"
    path.write_text(jax.jit(partial(model, layers)).lower(x).as_text("hlo"))
    timed("parse", lambda: xv.parse(path))
    timed("compile a JAX function", lambda: xv.compile(partial(model, layers), x).kernels)
    program = xv.compile(path, device="h100")
    timed("all kernels' PTX", lambda: [kernel.ptx for kernel in program.kernels])
    timed("program.report", program.report)
    timed("program.verify", program.verify)
    timed("first call, simulator", lambda: program(x))
    timed("second call, simulator", lambda: program(x))
    timed("program.simulate", lambda: program.simulate(x))
    timed("first call, cpu", lambda: xv.compile(path, device="cpu")(x))
    timed("program.autotune, modelled", program.autotune)
    timed("display a program", program._repr_mimebundle_)
    timed("display a kernel", program.kernels[0]._repr_mimebundle_)
    timed("import xlaviz", lambda: command("-c", "import xlaviz"))
    for words in (["--help"], ["explain", path], ["explain", path, "--html", folder / "page.html"], ["run", path]):
        name = " ".join(word for word in words if isinstance(word, str))
        timed(f"xlaviz {name}", partial(command, "-m", "xlaviz.cli", *words))
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _, usual, large = (times(*size, Path(folder)) for size in ((1, 50), (2, 346), (20, 3460)))
    header("Call", "2 layers, ms", "20 layers, ms")
    for name in sorted(large, key=large.__getitem__, reverse=True):
        show(name, f"{usual[name] * 1e3:,.0f}", f"{large[name] * 1e3:,.0f}")


if __name__ == "__main__":
    main()
