"""Time the kernel explorer in JupyterLab, look for leaks, or draw the pictures in docs/images.

python -m benchmarks.views [KERNEL ...] [--leaks | --images]

Times are from the browser's clock. The first picture and the knob include Jupyter's round trip, and end when the frame
that shows them has been painted. A hover jumps to a far cell, often of another block. Its time is that of the event's
handlers and the next frame, styles and paint included, or that of a later frame, if longer, while the rest follows.
"""

import argparse
import contextlib
import io
import statistics
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import xlaviz as xv
from benchmarks.markdown import header, show
from tests.view.browser import DRAWN, ROOT, Notebook, Screen, chromium, lab_server, new_page
from tests.view.examples import CHAIN, total, transpose

ODD = "x = f16[33,{},7,129] parameter(0) \\n t = transpose(x), dimensions={{2,3,0,1}}"
KERNELS = {
    "transpose-32": ("transpose(32, 32 + 32 * n)", "xla", "h100"),
    "transpose-32768": ("transpose(32768, 32768 + 32 * n)", "xla", "h100"),
    "rows": ("total(f'{8192 + n},16384', 8192 + n, 1)", "xla", "h100"),
    "columns": ("total(f'16384,{4099 + n}', 4099 + n, 0)", "tuned", "h100"),
    "slabs": ("total(f'{300000 + n},5,6', f'{300000 + n},6', 1)", "tuned", "h100"),
    "span": (f"'{ODD}'.format(1021 + 2 * n)", "tuned", "h100"),
    "cpu": ("transpose(4096, 4096 + 32 * n)", "tuned", "cpu"),
}
"""Each repeat n takes a kernel of another size, so that nothing about it is cached. The last has n = 0."""
REPEATS, DISPLAYS, BATCH = 7, 1000, 100

PAINTED = "new Promise((done) => scheduler.postTask(done, { priority: 'user-blocking' }))"
HOVER = f"""async ({{ grid }}) => {{
  const times = [];
  for (let n = 1; n <= 25; n++) {{
    const index = grid.frame.indexOf((n * 7919) % grid.frame.size) ?? grid.frame.indexOf(0);
    const [clientX, clientY] = grid.centerOf(index);
    const frame = new Promise((begun) => requestAnimationFrame(() => begun(performance.now())));
    const start = performance.now();
    grid.overlay.dispatchEvent(new PointerEvent("pointermove", {{ clientX, clientY }}));
    const waited = -performance.now() + (await frame);
    await {PAINTED};
    let longest = performance.now() - start - waited;
    while (document.querySelector(".xv-root [aria-busy]")) {{
      const begun = await new Promise(requestAnimationFrame);
      await {PAINTED};
      longest = Math.max(longest, performance.now() - begun);
    }}
    times.push([longest, performance.now() - start - waited]);
  }}
  grid.overlay.dispatchEvent(new PointerEvent("pointerleave"));
  return times;
}}"""
UNTIL = f"""async (begin) => {{
  const drawn = () => [...document.querySelectorAll(".xv-grid")].find(({{ grid }}) => grid.drawn);
  const [old, start] = [drawn(), performance.now()];
  begin();
  while (!drawn() || drawn() === old || document.querySelector(".xv-root [aria-busy]")) {{
    await new Promise(requestAnimationFrame);
    await {PAINTED};
  }}
  return performance.now() - start;
}}"""
FIRST_PICTURE = f"({UNTIL})(() => jupyterapp.commands.execute('notebook:run-cell'))"
KNOB = f"""(box) => ({UNTIL})(() => {{
  box.value = box.value.replace(/\\d+/, (size) => Number(size) + 32);
  box.dispatchEvent(new KeyboardEvent("keydown", {{ key: "Enter" }}));
}})"""


@contextlib.contextmanager
def opened():
    with chromium() as browser, tempfile.TemporaryDirectory() as folder, lab_server(Path(folder)) as address:
        notebook = Notebook(browser, address)
        notebook.page.set_viewport_size({"width": 1100, "height": 1300})
        yield notebook


def first_picture(notebook: Notebook, name: str, n: int) -> float:
    source, policy, device = KERNELS[name]
    notebook.write("k")
    notebook.ask("0", f"n = {n}; k = xv.compile({source}, policy='{policy}', device='{device}').kernels[0]")
    notebook.page.wait_for_timeout(200)
    return notebook.page.evaluate(FIRST_PICTURE)


def measure(notebook: Notebook, name: str) -> list[str]:
    firsts = [first_picture(notebook, name, n) for n in reversed(range(REPEATS))]
    screen = Screen(notebook.page)
    hovers = np.concatenate([grid.evaluate(HOVER) for grid in screen.root.locator(".xv-grid:visible").all()])
    screen.press("knobs")
    knobs = []
    for _ in range(5):
        screen.root.locator(".xv-status", has_text="modelled").wait_for()
        screen.root.locator(".xv-status", has_not_text="Waiting").wait_for()
        notebook.page.evaluate(DRAWN)
        knobs.append(screen.root.get_by_label("shape", exact=True).evaluate(KNOB))
    (mean, _), (answered, followed) = hovers.mean(axis=0), np.percentile(hovers, 95, axis=0)
    times = [f"{x:.0f} ms" for x in (statistics.median(firsts), mean, answered, followed, statistics.median(knobs))]
    return [notebook.ask("k.emitter"), f"{notebook.ask('output_bytes(k.explore())') / 1e3:.0f} kB", *times]


def speed(names: list[str]) -> None:
    with opened() as notebook:
        print(f"The first display of a session, with its imports: {first_picture(notebook, 'transpose-32', 9):.0f} ms")
        header("", "emitter", "output", "first picture", "hover, mean", "95%", "everything redrawn, 95%", "knob")
        for name in names:
            show(name, *measure(notebook, name))


def leaks() -> None:
    with opened() as notebook:
        header("displays", *notebook.held())
        notebook.ask("0", "import itertools; sizes = itertools.cycle(range(64, 114))")
        notebook.write("display(xv.compile(transpose(64, next(sizes)), policy='xla', device='h100').kernels[0])")
        for shown in range(BATCH, DISPLAYS + 1, BATCH):
            notebook.page.evaluate(f"async () => {{ for (let n = 0; n < {BATCH}; n++) await {FIRST_PICTURE}; }}")
            Screen(notebook.page).hover("threads", [5])
            show(str(shown), *(f"{count:,}" for count in notebook.held().values()))


def draw_images() -> None:
    tiled = xv.compile(transpose(130, 200), policy="xla", device="h100").kernels[0].replace(shared_shape=(32, 32))
    rows = xv.compile(total("64,8", "64", "1"), policy="xla", device="h100").kernels[0]
    blocked = xv.compile(transpose(130, 200), policy="tuned", device="cpu").kernels[0]
    digits = np.random.default_rng(0).integers(0, 10, (64, 8)).astype(np.float32)
    shots = {
        "explorer": (tiled.explore(element=("param_0", (5, 20))), "light"),
        "shuffles": (rows.explore(digits, element=("param_0", (1, 5))), "dark"),
        "cpu": (blocked.explore(element=("param_0", (20, 35))), "light"),
        "propagation": (xv.explore(xv.parse(CHAIN), at=(slice(1, 3), slice(0, 2))), "light"),
    }
    with chromium() as browser:
        for name, (view, theme) in shots.items():
            page = new_page(browser, color_scheme=theme, device_scale_factor=1.5)
            page.set_content(view.html())
            picture = Image.open(io.BytesIO(Screen(page).root.screenshot())).convert("RGB")
            few = picture.quantize(256, Image.Quantize.MEDIANCUT, kmeans=3, dither=Image.Dither.NONE)
            few.save(ROOT / "docs" / "images" / f"{name}.png", optimize=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help=f"some of: {', '.join(KERNELS)}")
    parser.add_argument("--leaks", action="store_true", help=f"show {DISPLAYS} kernels, and count what is kept")
    parser.add_argument("--images", action="store_true", help="draw the pictures")
    options = parser.parse_args()
    if options.images:
        draw_images()
    elif options.leaks:
        leaks()
    else:
        speed(options.kernels or list(KERNELS))
