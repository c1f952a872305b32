"""Time the kernel explorer in JupyterLab, for a tiny transpose and a huge one, or draw the pictures in docs/images.

python -m benchmarks.views [--images]

"CPU" times are those of the thread that does the work, so other load on the machine does not count. "Wall" times are
from the browser's clock, and include Jupyter's round trip.
"""

import argparse
import io
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import xlaviz as xv
from benchmarks.markdown import header, show
from tests.view.browser import ROOT, Notebook, Screen, chromium, lab_server, new_page
from tests.view.examples import CHAIN, total, transpose

SIZES = (32, 32768)
REPEATS = 11

HOVER = """({ grid }) => {
  const times = [];
  for (let n = 1; n <= 50; n++) {
    const [x, y] = grid.centerOf(grid.frame.indexOf((n * 7919) % grid.frame.size));
    const start = performance.now();
    grid.overlay.dispatchEvent(new PointerEvent("pointermove", { clientX: x, clientY: y }));
    document.body.offsetHeight;
    times.push(performance.now() - start);
  }
  return times;
}"""
UNTIL = """async (ready) => {
  const start = performance.now();
  await ready.begin();
  while (!ready.done()) await new Promise((next) => setTimeout(next, 2));
  return performance.now() - start;
}"""
FIRST_PICTURE = f"""(code) => ({UNTIL})({{
  begin() {{
    const [cell] = jupyterapp.shell.currentWidget.content.widgets;
    cell.model.clearExecution();
    cell.model.sharedModel.setSource(code);
    jupyterapp.commands.execute("notebook:run-cell");
  }},
  done: () => document.querySelector(".xv-grid")?.grid.frame,
}})"""
KNOB = f"""(threads) => ({UNTIL})({{
  begin() {{
    const menu = document.querySelector("select[aria-label=threads]");
    menu.value = threads;
    menu.dispatchEvent(new Event("change"));
  }},
  done: () => document.querySelector(".xv-grid").grid.frame?.size === threads,
}})"""


def in_python(size: int) -> dict[str, float]:
    """Each repeat takes a kernel of another size, so that nothing is cached."""
    displays, turns = [], []
    for n in range(REPEATS + 1):
        kernel = xv.compile(transpose(size, size + 32 * n), policy="xla", device="h100").kernels[0]
        start = time.thread_time()
        view = kernel.explore()
        data, _ = view._repr_mimebundle_()
        displays.append(time.thread_time() - start)
        output = len(json.dumps(view.widget.get_state())) + len(data["image/png"]) * 4 // 3
        start = time.thread_time()
        view._answer([], "turn", {"name": "threads", "value": 256})
        turns.append(time.thread_time() - start)
    return {
        "display, Python CPU ms": 1e3 * statistics.median(displays[1:]),
        "knob, Python CPU ms": 1e3 * statistics.median(turns[1:]),
        "output, kB": output / 1e3,
    }


def in_browser(notebook: Notebook, size: int) -> dict[str, float]:
    page, firsts = notebook.page, []
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy() -> float:
        metrics = {metric["name"]: metric["value"] for metric in session.send("Performance.getMetrics")["metrics"]}
        return 1e3 * metrics["TaskDuration"]

    for n in range(REPEATS + 1):
        source = f"transpose({size}, {size + 32 * (REPEATS - n)})"
        notebook.ask("0", f"k = xv.compile({source}, policy='xla', device='h100').kernels[0]")
        firsts.append(page.evaluate(FIRST_PICTURE, "k"))
    screen = Screen(page)
    start = busy()
    hovers = [t for array in ("threads", "param_0", "shared", "out0") for t in screen.grid(array).evaluate(HOVER)]
    hover = (busy() - start) / len(hovers)
    screen.press("knobs")
    knobs = []
    for threads in (256, 64, 512, 32, 1024):
        screen.root.locator(".xv-status", has_text="proved").wait_for()
        knobs.append(page.evaluate(KNOB, threads))
    return {
        "first picture, wall ms": statistics.median(firsts[1:]),
        "hover, browser CPU ms (mean)": hover,
        "hover, wall ms (95th percentile)": float(np.percentile(hovers, 95)),
        "knob, wall ms": statistics.median(knobs),
    }


def measure() -> None:
    with chromium() as browser, tempfile.TemporaryDirectory() as folder, lab_server(Path(folder)) as address:
        notebook = Notebook(browser, address)
        columns = [in_python(size) | in_browser(notebook, size) for size in SIZES]
    header("", *(f"{size} × {size}" for size in SIZES))
    for name in columns[0]:
        show(name, *(f"{column[name]:.1f}" for column in columns))


def draw_images() -> None:
    tiled = xv.compile(transpose(130, 200), policy="xla", device="h100").kernels[0].replace(shared_shape=(32, 32))
    rows = xv.compile(total("64,8", "64", "1"), policy="xla", device="h100").kernels[0]
    digits = np.random.default_rng(0).integers(0, 10, (64, 8)).astype(np.float32)
    shots = {
        "explorer": (tiled.explore(element=("param_0", (5, 20))), "light"),
        "shuffles": (rows.explore(digits, thread=13, step=3), "dark"),
        "propagation": (xv.explore(xv.parse(CHAIN), at=(slice(1, 3), slice(0, 2))), "light"),
    }
    with chromium() as browser:
        for name, (view, theme) in shots.items():
            page = new_page(browser, color_scheme=theme, device_scale_factor=1.5)
            page.set_content(view.html())
            picture = Image.open(io.BytesIO(Screen(page).root.screenshot())).convert("RGB")
            picture.quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=100).save(
                ROOT / "docs" / "images" / f"{name}.png", optimize=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", action="store_true", help="draw the pictures, and time nothing")
    (draw_images if parser.parse_args().images else measure)()
