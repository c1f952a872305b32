"""Time each public call and command after a warm-up, on a typical input and on one ten times its size.

python -m benchmarks.calls [GROUP ...]

Each call runs once, in the order that a user would make them, so later calls benefit from earlier calls' caches.
"""

import argparse
import io
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stdout
from functools import partial, reduce
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import xlaviz as xv
from benchmarks.markdown import header, show
from xlaviz import course
from xlaviz.hlo.reference import evaluate
from xlaviz.schedule import Barrier, Draft, Move, cdiv, in_bounds, loop

Calls = Iterator[tuple[str, Callable[[], object]]]
CHECKOUT = Path(xv.__file__).parents[1]


def model(layers: int, x: jax.Array) -> jax.Array:
    for n in range(layers):
        x = jax.nn.softmax(jnp.pad(x, ((0, 0), (n % 3, 1)))[::-1] * 3)
        x = (x - x.mean(0)).reshape(2, -1, x.shape[1]).transpose(1, 0, 2).reshape(x.shape)
    return x


def written_model(scale: float) -> tuple[Callable, np.ndarray, Path]:
    function, x, path = partial(model, round(2 * scale)), np.ones((round(173 * scale) * 2, 173), "f"), Path("model.hlo")
    path.write_text(jax.jit(function).lower(x).as_text("hlo"))
    return function, x, path


def programs(scale: float) -> Calls:
    """A model of softmaxes, pads and transposes: 2 layers on 346 rows."""
    function, x, path = written_model(scale)
    yield "parse", lambda: xv.parse(path)
    yield "compile a JAX function", lambda: xv.compile(function, x).kernels
    program, xla = (xv.compile(path, device="h100", policy=policy) for policy in ("tuned", "xla"))
    yield "every kernel's ptx", lambda: [kernel.ptx for kernel in program.kernels]
    yield "every kernel's gcn", lambda: [kernel.gcn for kernel in xv.compile(path, device="mi300").kernels]
    yield "program.report", program.report
    yield "compare programs", lambda: repr(xv.compare(xla, program))
    yield "program.verify", program.verify
    yield "first call, simulator", lambda: program(x)
    yield "second call, simulator", lambda: program(x)
    yield "program.simulate", lambda: program.simulate(x)
    yield "program.benchmark", program.benchmark
    yield "program.autotune, modelled", program.autotune
    on_cpu = xv.compile(path, device="cpu")
    yield "first call, cpu", lambda: on_cpu(x)
    yield "second call, cpu", lambda: on_cpu(x)
    vector = np.ones(round(100 * scale), "f")
    negate = xv.compile(jnp.negative, vector, device="cpu")
    negate.load()
    yield "1,000 small calls, cpu", lambda: [negate(vector) for _ in range(1000)]
    yield "program.autotune, cpu", on_cpu.autotune
    yield "display a program", program._repr_mimebundle_
    yield "reference.evaluate", lambda: evaluate(program.source, x)
    fusions = [kernel.fusion for kernel in xla.kernels]
    yield "propagate, every fusion", lambda: repr(list(map(xv.propagate, fusions)))
    yield "output_to_input, every fusion", lambda: list(map(xv.output_to_input, fusions))
    yield "input_to_output, every fusion", lambda: list(map(xv.input_to_output, fusions))


def tiled_by_hand(kernel: xv.Kernel, rows: int, columns: int) -> xv.Kernel:
    across = cdiv(columns, 32)
    draft = Draft(kernel, threads=128, blocks=cdiv(rows, 32) * across)
    top, left = draft.block // across * 32, draft.block % across * 32
    i, j, tile = loop("s0", 8) * 4 + draft.thread // 32, draft.thread % 32, draft.shared(32, 33)
    source, dest = draft.source[top + i, left + j], draft.outputs[0][left + i, top + j]
    steps = Move(tile[i, j], source, in_bounds(source)), Barrier(), Move(dest, tile[j, i], in_bounds(dest))
    return kernel.replace(draft.schedule(*steps))


def kernels(scale: float) -> Calls:
    """A transpose of 517 by 391."""
    x = np.ones((round(517 * scale), 391), "f")
    program = xv.compile(lambda x: jnp.tanh(x).T, x, policy="xla", device="h100")
    (kernel,) = program.kernels
    mine = tiled_by_hand(kernel, *x.shape)
    yield "kernel's maps", lambda: str((kernel.thread_to_input(), kernel.thread_to_output(), kernel.shared_read))
    yield "kernel.replace", lambda: kernel.replace(tile=64, shared_shape=(64, 64))
    yield "write a schedule", lambda: tiled_by_hand(kernel, *x.shape)
    yield "kernel.report", mine.report
    yield "kernel.verify", mine.verify
    yield "kernel.verify, refuted", kernel.replace(drop="barrier").verify
    yield "kernel.benchmark", kernel.benchmark
    yield "program.replace and call", lambda: program.replace(mine)(x)
    yield "kernel.printf and call", lambda: program.replace(kernel.printf("shared_read"))(x)
    yield "display a kernel", kernel._repr_mimebundle_
    yield "display a comparison", xv.compare(kernel, mine)._repr_mimebundle_
    yield "explore and save", lambda: xv.explore(kernel, x).save("kernel.html")
    yield "course.check.correct", lambda: course.check.correct(mine)
    yield "course.sweep", lambda: repr(course.sweep({n: kernel.replace(threads=n) for n in (64, 128, 256)}))


def maps(scale: float) -> Calls:
    """A chain of 2 tilings with rotations, over 100,000 points."""
    rows = 8 * round(100 * scale)
    step = xv.IndexingMap.of(lambda i, j: ((i + 3) % 8 * (rows // 8) + i // 8, (j + 7) % 125), rows, 125)
    steps = [step] * round(2 * scale)
    chain = reduce(lambda m, n: m.then(n).simplify(), steps)
    yield "IndexingMap.of", lambda: xv.IndexingMap.of(lambda b, t: divmod(b * 128 + t, 125), rows, 128)
    yield "map.then and simplify", lambda: reduce(xv.IndexingMap.then, steps).simplify()
    yield "map.rewrites", reduce(xv.IndexingMap.then, steps).rewrites
    yield "map.inverse", chain.inverse
    yield "call a map", lambda: chain(*np.ogrid[:rows, :125])
    yield "str, parse and latex", lambda: xv.IndexingMap.parse(str(step)).latex()
    yield "map.to_isl", step.to_isl
    yield "display a map", chain._repr_mimebundle_
    yield "prove.equal", lambda: xv.prove.equal(chain, reduce(xv.IndexingMap.then, steps))
    yield "prove.injective", lambda: xv.prove.injective(chain)
    yield "prove.covers", lambda: xv.prove.covers(chain, rows, 125)
    yield "prove.in_bounds", lambda: xv.prove.in_bounds(chain, rows, 125)


def reshapes(scale: float) -> Calls:
    """3 extents, and 60,000 elements."""
    rank, x = round(3 * scale), np.ones(round(60_000 * scale), "f")
    yield "resolve_reshape", lambda: xv.resolve_reshape(x.size, [-1] + [1] * (rank - 1))
    yield "compile_reshape", lambda: xv.compile_reshape(rank=rank, device="h100").ptx
    program = xv.compile_reshape(lambda x: jnp.exp(x).T, rank=3, device="h100")
    yield "call a reshape", lambda: program(x, (-1, 20, 30))
    yield "reshape.at and verify", lambda: program.at(x.size, (-1, 20, 30)).verify()


def command(*words: object) -> Callable[[], object]:
    line = [sys.executable, "-m", "xlaviz.cli", *map(str, words)]
    return partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL)


def commands(scale: float) -> Calls:
    """The model of `programs`."""
    path = written_model(scale)[2]
    yield "import xlaviz", partial(subprocess.run, [sys.executable, "-c", "import xlaviz"], check=True)
    yield "xlaviz --help", command("--help")
    yield "xlaviz explain", command("explain", path)
    yield "xlaviz explain --json", command("explain", path, "--json")
    yield "xlaviz explain --html", command("explain", path, "--html", "page.html")
    yield "xlaviz run", command("run", path)
    yield "xlaviz doctor", command("doctor")
    yield "xlaviz lab --copy-only", command("lab", "--copy-only")
    shutil.copytree(CHECKOUT / "notebooks", "notebooks")
    for name in ("README.md", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, name)
    yield "xlaviz address", command("address", "https://github.com/owner/repository")


def grading(scale: float) -> Calls:
    """One student's first assignment."""
    yield "xlaviz course create", command("course", "create", "course")
    Path("inbox").mkdir()
    for student in range(round(scale)):
        shutil.copy(next(Path("course/source").glob("*/a1_*.ipynb")), f"inbox/s{student}_a1_trace.ipynb")
    yield "xlaviz course grade", command("course", "grade", "course", "inbox")


GROUPS = {group.__name__: group for group in (programs, kernels, maps, reshapes, commands, grading)}


def times(group: Callable[[float], Calls], scale: float) -> dict[str, float]:
    found = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(io.StringIO()):
        for name, work in group(scale):
            start = time.perf_counter()
            work()
            found[name] = time.perf_counter() - start
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=GROUPS, help=f"of {', '.join(GROUPS)}; default: all")
    usual: dict[str, float] = {}
    large: dict[str, float] = {}
    for group in map(GROUPS.__getitem__, parser.parse_args().groups):
        if group not in (commands, grading):
            times(group, 0.5)  # First use: imports, and libdevice's functions.
        usual |= times(group, 1)
        large |= times(group, 10)
    header("Call", "Usual, ms", "Ten times, ms")
    for name in sorted(large, key=large.__getitem__, reverse=True):
        show(name, f"{usual[name] * 1e3:,.0f}", f"{large[name] * 1e3:,.0f}")


if __name__ == "__main__":
    main()
