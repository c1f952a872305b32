"""The Python half, with no browser: displays, options, values, knobs and the CUDA C."""

import io
import json
import re
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
import sympy
from PIL import Image

import xlaviz as xv
from tests.view.examples import (
    ADD,
    CHAIN,
    SOURCES,
    WIDGET,
    arrays,
    entry,
    kernel,
    many_kernels,
    output_bytes,
    snapshot_bytes,
    transpose,
)
from xlaviz.hlo.reference import evaluate
from xlaviz.view.activity import Activity
from xlaviz.view.figure import Cells
from xlaviz.view.palette import thread_colors
from xlaviz.view.pictures.fusion import roles
from xlaviz.view.relation import block_variables
from xlaviz.view.scenes.kernel import KernelScene
from xlaviz.view.values import format_value

SMALL = [name for name in SOURCES if name != "huge"]
VALUES = {
    "kernel": lambda: kernel("row"),
    "map": lambda: kernel("transpose").shared_read,
    "scalar map": lambda: xv.IndexingMap.parse("() -> ()"),
    "empty map": lambda: xv.IndexingMap.of(lambda i: i, 4, where=lambda i: i > 9),
    "propagation": lambda: xv.propagate(xv.parse(SOURCES["gather"])),
    "program": lambda: many_kernels(40),
    "empty program": lambda: xv.compile(entry("ROOT x = f32[3] parameter(0)")),
    "scalar kernel": lambda: xv.compile(entry("x = f32[] parameter(0)", "ROOT y = f32[] negate(x)")).kernels[0],
    "report": lambda: kernel("column").report(),
    "cpu report": lambda: kernel("transpose", device="cpu").report(),
    "program report": lambda: many_kernels(3).report(),
    "comparison": lambda: xv.compare(many_kernels(2), kernel("loop")),
    "proved": lambda: kernel("loop").verify(),
    "missed": lambda: kernel("loop").replace(blocks=3).verify(),
    "overrun": lambda: kernel("transpose").replace(shared_shape=(32, 31)).verify(),
    "gap": lambda: xv.prove.covers(xv.IndexingMap.of(lambda i: i, 8), 10),
    "unequal": lambda: xv.prove.equal(xv.IndexingMap.of(lambda i: i, 8), xv.IndexingMap.of(lambda i: 7 - i, 8)),
    "map verdict": lambda: xv.prove.injective(xv.IndexingMap.of(lambda i: i // 2, 8)),
}


@pytest.mark.parametrize("name", VALUES)
def test_every_display_has_a_small_picture_and_a_widget(name, monkeypatch):
    monkeypatch.setenv("XLAVIZ_WIDGETS", "1")
    value = VALUES[name]()
    data, _ = value._repr_mimebundle_()
    assert data.keys() == {"text/plain", "image/png", WIDGET} and data["text/plain"] == repr(value)
    assert Image.open(io.BytesIO(data["image/png"])).width <= 900 and len(data["image/png"]) < 60_000
    view = value.explore()
    json.dumps([view.widget.scene, view.widget.selection], allow_nan=False)
    assert ElementTree.fromstring(view.svg()).tag.endswith("svg")


def test_with_widgets_off_none_is_opened(monkeypatch):
    monkeypatch.setenv("XLAVIZ_WIDGETS", "0")
    monkeypatch.setattr("xlaviz.view.widget.Explorer", None)
    assert kernel("loop")._repr_mimebundle_()[0].keys() == {"text/plain", "image/png"}


@pytest.mark.parametrize("size", [sympy.Symbol("N"), 2**60])
def test_a_map_that_cannot_be_drawn_is_typeset(size):
    m = xv.IndexingMap.of(lambda i: i // 2, size)
    assert m._repr_mimebundle_()[0].keys() == {"text/plain", "text/latex"}
    with pytest.raises(xv.Error):
        m.explore()


def test_a_map_to_shared_memory_is_drawn_for_one_block():
    summary = kernel("transpose").shared_read.explore().stored()["scene"]["summary"]
    assert summary == "1,024 points at bl_x = 0, 1,024 elements reached"


def test_the_output_does_not_grow_with_the_array():
    small, large = (xv.compile(transpose(n, n), policy="xla").kernels[0].explore() for n in (32, 32768))
    copies = [snapshot_bytes(view) for view in (small, large)]
    sizes = [output_bytes(view) - copy for view, copy in zip((small, large), copies, strict=True)]
    assert sizes[1] < 1.1 * sizes[0] < 200_000 and copies[1] < 1.1 * copies[0] < 100_000


def test_the_still_picture_has_the_colours_of_the_maps():
    k, scene = kernel("transpose"), KernelScene(kernel("transpose"))
    grids = [mark for mark in scene.figure({"block": 8}).marks if isinstance(mark, Cells)]
    threads, turns = np.meshgrid(np.arange(128), np.arange(8))
    for grid, m in zip(grids[1:3], (k.shared_write, k.shared_read), strict=True):
        cells = m(th_x=threads, bl_x=8, **{m.ranges[0].name: turns})
        np.testing.assert_array_equal(grid.colors[cells], np.array(thread_colors(32)["thread"])[threads])


@pytest.mark.parametrize("target", [("xla", "h100"), ("tuned", "h100"), ("tuned", "cpu")], ids=str)
@pytest.mark.parametrize("name", [name for name in SMALL if name != "scatter"])
def test_recorded_stores_are_the_references_values(name, target):
    k = kernel(name, *target)
    inputs, block = arrays(k), k.launch.blocks - 1
    wanted = evaluate(k.schedule.computation, *inputs)
    scene = KernelScene(k, *inputs)
    activity, found, checked = scene.activity, scene.answer_recording(block), 0
    for n, drawn in enumerate(activity.drawn):
        if drawn.buffer.space == "output":
            runtime = drawn.relation.variables[len(drawn.relation.variables) - drawn.relation.runtime :]
            starts = {
                v.name: next(x for x in t if x is not None)
                for v, t in zip(runtime, found["runtime"].get(n, ()), strict=True)
            }
            points = drawn.relation.sample(block_variables(k.launch, block) | starts, 1 << 20)
            result = wanted[drawn.buffer.number] if isinstance(wanted, tuple) else wanted
            expected = map(format_value, np.broadcast_to(result[tuple(points.index)], points.size).tolist())
            assert sorted(text for text in found["values"][n] if text is not None) == sorted(expected)
            checked += points.size
    assert checked


@pytest.mark.parametrize(
    ("value", "arguments", "options", "words"),
    [
        ("kernel", (), {"colour": "warp"}, "no option colour"),
        ("kernel", (), {"color": "red"}, "one of: thread"),
        ("kernel", (), {"step": "lunch"}, "0 load"),
        ("kernel", (), {"step": [0]}, "no step"),
        ("kernel", (), {"thread": 256}, "from 0 to 255"),
        ("kernel", (), {"block": 1.0}, "whole number"),
        ("kernel", (), {"loops": {"q": 0}}, "s1"),
        ("kernel", (), {"element": ("out0", (6,))}, "from 0 to 5"),
        ("kernel", (np.zeros(3),), {}, r"must be f32\[6,2000\]"),
        ("kernel", (1, 2), {}, "takes 1 arrays"),
        ("map", (np.zeros(3),), {}, "Only a kernel"),
        ("map", (), {"shape": (3,)}, "2 numbers"),
        ("map", (), {"layout": (0, 0)}, "each axis once"),
        ("map", (), {"at": {"th_x": 128}}, "from 0 to 127"),
        ("propagation", (), {"at": (0, 0, slice(5, 2))}, "selects nothing"),
        ("program", (), {"open": "nobody"}, "names no kernel"),
        ("program", (), {"thread": 1}, "open="),
    ],
)
def test_a_bad_option_is_named(value, arguments, options, words):
    with pytest.raises(xv.Error, match=words):
        VALUES[value]().explore(*arguments, **options)


def test_saving(tmp_path):
    view = xv.explore(xv.parse(CHAIN), at=(0, 0))
    starts = {"png": b"\x89PNG", "svg": b"<svg", "html": b"<!doctype"}
    assert all(view.save(tmp_path / f"a.{kind}").read_bytes().startswith(start) for kind, start in starts.items())
    for path in (tmp_path / "a.pdf", tmp_path / "missing" / "a.png", 7):
        with pytest.raises(xv.Error):
            view.save(path)
    with pytest.raises(xv.Error, match="no view of a str"):
        xv.explore("x")


def test_buffers_stand_in_argument_order_and_then_as_data_passes_them():
    def layout(k):
        activity = KernelScene(k).activity
        columns = (column for row in activity.rows for column in row)
        return [("|" * c.barrier + " ".join(activity.panels[n].role for n in c.panels)) for c in columns], activity

    found, _ = layout(kernel("thin", "tuned"))
    assert found == ["input", *["shared, written", "|shared, read"] * 2, "output"]
    assert layout(kernel("transpose").replace(drop="barrier"))[0][1:3] == ["shared, written", "shared, read"]
    _, activity = layout(kernel("loop"))
    inputs = [activity.panels[n] for n in activity.rows[0][0].panels]
    assert [panel.buffer.name for panel in inputs] == ["param_0", "param_1"]
    assert {panel.source: panel.array.dims for panel in inputs} == {"x": (17, 59), "bias": (59,)}


def test_a_sweep_has_its_figures_as_text():
    text = repr(xv.explore({"narrow": kernel("transpose"), "wide": kernel("transpose").replace(threads=256)}))
    assert re.fullmatch(r".*not measured\)\nnarrow +\S+ GB/s, .*\nwide +\S+ GB/s, .*", text)


@pytest.mark.parametrize("device", ["h100", "mi300", "cpu"])
def test_the_assembly_has_the_loads_and_no_data(device):
    panes = KernelScene(kernel("transpose", "tuned", device)).answer_code()["panes"]
    (pane,) = (pane for pane in panes if pane["title"] in ("PTX", "AMD assembly", "assembly"))
    assert any(line.step == 0 for line in pane["lines"])
    assert not any(line.text.split()[0] in (".long", ".byte", ".b8") for line in pane["lines"])


def test_roles():
    computation = xv.parse(
        entry(
            "x = f32[8,512] parameter(0)",
            "z = f32[] constant(0)",
            "square = f32[8,512] multiply(x, x)",
            "sum = f32[8] reduce(square, z), dimensions={1}, to_apply=add",
            "norm = f32[8] sqrt(sum)",
            "ROOT t = (f32[8], f32[8,512]) tuple(norm, square)",
            before=ADD,
        )
    ).entry
    found = {instruction.name: role for instruction, role in roles(computation).items()}
    assert found == {"x": "input", "square": "side output", "sum": "hero", "norm": "epilogue"}


@pytest.mark.parametrize("name", SMALL)
def test_the_cuda_c_has_every_step_and_closes_its_braces(name):
    lines = kernel(name).code.cuda_lines
    assert {line.step for line in lines} >= {phase.step for phase in Activity(kernel(name).code.body).phases}
    assert sum(line.text.count("{") - line.text.count("}") for line in lines) == 0


def test_the_cuda_c_reads_like_a_textbook():
    text = kernel("transpose").cuda
    wanted = (
        "__shared__ float shared[32][33];",
        "if (row < 130)",
        "float e = -param_0_value;",
        "__syncthreads();",
        "out0[",
    )
    assert [text.index(words) for words in wanted[:4]] == sorted(text.index(words) for words in wanted[:4])
    assert "atomicAdd(&out0[rt0" in kernel("scatter").cuda
    assert 'printf("block %d, thread %d: t=%d' in kernel("loop").printf(0, "t=%d", "th_x").cuda
