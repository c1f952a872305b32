"""Small programs that reach every emitter."""

import functools
import json

import numpy as np

import xlaviz as xv
from xlaviz.view import bundle

WIDGET = "application/vnd.jupyter.widget-view+json"

ADD = "add { a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b) }\n"


def entry(*lines, before=""):
    return before + "ENTRY main {\n" + "\n".join(lines) + "\n}"


def total(shape, result, dims):
    lines = f"x = f32[{shape}] parameter(0)", "zero = f32[] constant(0)"
    return entry(*lines, f"ROOT sum = f32[{result}] reduce(x, zero), dimensions={{{dims}}}, to_apply=add", before=ADD)


def transpose(rows, columns, dtype="f32"):
    return entry(
        f"x = {dtype}[{rows},{columns}] parameter(0)",
        f"e = {dtype}[{rows},{columns}] negate(x)",
        f"ROOT t = {dtype}[{columns},{rows}] transpose(e), dimensions={{1,0}}",
    )


SOURCES = {
    "transpose": transpose(130, 200),
    "packed": transpose(128, 192, "f16"),
    "batched": entry("x = f32[3,70,45] parameter(0)", "ROOT t = f32[3,45,70] transpose(x), dimensions={0,2,1}"),
    "naive": transpose(100, 12),
    "loop": entry(
        "x = f32[17,59] parameter(0)",
        "bias = f32[59] parameter(1)",
        "b = f32[17,59] broadcast(bias), dimensions={1}",
        "ROOT y = f32[17,59] add(x, b)",
    ),
    "pad": entry(
        "x = f32[5,6] parameter(0)", "z = f32[] constant(0)", "ROOT p = f32[9,14] pad(x, z), padding=2_2x1_2_1"
    ),
    "row": total("6,2000", "6", "1"),
    "multirow": total("64,8", "64", "1"),
    "column": total("200,65", "65", "0"),
    "small_column": total("300,4", "4", "0"),
    "concatenate": entry(
        "x = f32[10,20] parameter(0)",
        "y = f32[10,30] parameter(1)",
        "ROOT c = f32[10,50] concatenate(x, y), dimensions={1}",
    ),
    "slices": entry(
        "x = f32[20,30] parameter(0)",
        "ROOT f = (f32[10,10], f32[12,15]) fusion(x), kind=kInput, calls=cut",
        before="""HloModule m, is_scheduled=true
        cut { x = f32[20,30] parameter(0)
          a = f32[10,10] slice(x), slice={[0:10], [5:15]}
          b = f32[12,15] slice(x), slice={[8:20], [12:27]}
          ROOT t = (f32[10,10], f32[12,15]) tuple(a, b) }\n""",
    ),
    "dus": entry(
        "cache = f32[24,16] parameter(0)",
        "new = f32[3,16] parameter(1)",
        "at = s32[] parameter(2)",
        "zero = s32[] constant(0)",
        "ROOT u = f32[24,16] dynamic-update-slice(cache, new, at, zero)",
    ),
    "gather": entry(
        "table = f32[20,8] parameter(0)",
        "ids = s32[6,1] parameter(1)",
        "ROOT g = f32[6,1,8] gather(table, ids), offset_dims={1,2}, collapsed_slice_dims={}, start_index_map={0},"
        " index_vector_dim=1, slice_sizes={1,8}",
    ),
    "scatter": entry(
        "table = f32[20,8] parameter(0)",
        "ids = s32[6,1] parameter(1)",
        "rows = f32[6,8] parameter(2)",
        "ROOT s = f32[20,8] scatter(table, ids, rows), update_window_dims={1}, inserted_window_dims={0},"
        " scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add",
        before=ADD,
    ),
    "argmax": entry(
        "x = f32[4,100] parameter(0)",
        "i = s32[4,100] iota(), iota_dimension=1",
        "low = f32[] constant(-inf)",
        "zero = s32[] constant(0)",
        "ROOT r = (f32[4], s32[4]) reduce(x, i, low, zero), dimensions={1}, to_apply=best",
        before="""best { a = f32[] parameter(0)\n i = s32[] parameter(1)
          b = f32[] parameter(2)\n j = s32[] parameter(3)
          more = pred[] compare(a, b), direction=GT\n same = pred[] compare(a, b), direction=EQ
          first = pred[] compare(i, j), direction=LT\n tie = pred[] and(same, first)
          p = pred[] or(more, tie)\n v = f32[] select(p, a, b)\n k = s32[] select(p, i, j)
          ROOT t = (f32[], s32[]) tuple(v, k) }\n""",
    ),
    "serial": total("40,3,7", "3", "0,2"),
    "huge": transpose(131072, 65536),
}
LARGE = {
    "bias": SOURCES["loop"].replace("17,59", "3000,4000").replace("59", "4000"),
    "square": transpose(4096, 4096),
    "odd": entry(
        "x = f16[33,1021,7,129] parameter(0)", "ROOT t = f16[7,129,33,1021] transpose(x), dimensions={2,3,0,1}"
    ),
    "thin": transpose(1000003, 3),
    "rows": total("8192,16384", "8192", "1"),
    "columns": total("16384,4099", "4099", "0"),
    "slabs": total("300000,5,6", "300000,6", "1"),
}
FORCED = {"bias": "stream", "square": "tile", "rows": "rows", "slabs": "slabs"}
"""These stand for a tuned emitter, although the cost model finds XLA's schedule as fast."""


@functools.cache
def kernel(name, policy="xla", device="h100"):
    found = xv.compile((SOURCES | LARGE)[name], policy=policy, device=device).kernels[-1]
    is_forced = name in FORCED and policy == "tuned" and device == "h100"
    return found.replace(emitter=FORCED[name]) if is_forced else found


def arrays(subject, seed=0):
    """Return small whole numbers for a kernel's inputs, so that sums are exact in any order."""
    rng = np.random.default_rng(seed)
    shapes = (parameter.shape for parameter in subject.schedule.computation.parameters)
    return [rng.integers(0, 10, shape.dims).astype(shape.dtype.numpy) for shape in shapes]


def output_bytes(view):
    """Return the size of all that a display sends, with binary data in base64 as a stored notebook has it."""
    state = json.dumps(view.widget.get_state(), default=lambda binary: "x" * (len(binary) * 4 // 3))
    return len(state) + snapshot_bytes(view) + len(view.png()) * 4 // 3


def snapshot_bytes(view):
    """Return the size of the copy from which a reopened notebook draws the view."""
    return len(bundle.snapshot({"scene": view.widget.scene, "selection": view.selection, "answers": []}))


def picture_only(view):
    """Return a page with the opening tab alone. The code and the proofs take most of the time to export."""
    answers = list(view._scene.opening_answers(view.selection))
    return bundle.page("", [{"scene": view._data, "selection": view.selection, "answers": answers}])


def touched(m, block, thread):
    """Return the elements that a kernel's map gives for one thread."""
    return set(m.image(thread, 0, 0, block, 0, 0))


CHAIN = entry(
    "x = f32[2,3,5] parameter(0)",
    "t = f32[3,5,2] transpose(x), dimensions={1,2,0}",
    "r = f32[3,5,2] reverse(t), dimensions={1}",
    "ROOT y = f32[6,5] reshape(r)",
)
NORMALISE = entry(
    "x = f32[64,1000] parameter(0)",
    "zero = f32[] constant(0)",
    "sum = f32[64] reduce(x, zero), dimensions={1}, to_apply=add",
    "sums = f32[64,1000] broadcast(sum), dimensions={0}",
    "ROOT y = f32[64,1000] divide(x, sums)",
    before=ADD,
)
SYMMETRIC = entry(
    "x = f32[6,6] parameter(0)", "t = f32[6,6] transpose(x), dimensions={1,0}", "ROOT y = f32[6,6] add(x, t)"
)


def many_kernels(count):
    """Return a chain of fusions that are kept as they are."""
    body = "HloModule many, is_scheduled=true\nf { p = f32[64] parameter(0)\n ROOT n = f32[64] negate(p) }\n"
    calls = (f"k{n + 1} = f32[64] fusion(k{n}), kind=kLoop, calls=f" for n in range(count))
    return xv.compile(entry("k0 = f32[64] parameter(0)", *calls, before=body), policy="xla", device="h100")


SOFTMAX = entry(
    "x = f32[512,1000] parameter(0)",
    "lowest = f32[] constant(-inf)",
    "zero = f32[] constant(0)",
    "most = f32[512] reduce(x, lowest), dimensions={1}, to_apply=max",
    "mosts = f32[512,1000] broadcast(most), dimensions={0}",
    "shifted = f32[512,1000] subtract(x, mosts)",
    "e = f32[512,1000] exponential(shifted)",
    "sum = f32[512] reduce(e, zero), dimensions={1}, to_apply=add",
    "sums = f32[512,1000] broadcast(sum), dimensions={0}",
    "ROOT y = f32[512,1000] divide(e, sums)",
    before=ADD + ADD.replace("add", "maximum").replace("maximum {", "max {"),
)


def product(m, n, k, dtype="f16", contracting=(1, 0), **knobs):
    """Return the matmul emitter's first kernel for an A100."""
    a, b = (f"{k},{outer}" if axis == 0 else f"{outer},{k}" for outer, axis in zip((m, n), contracting, strict=True))
    dot = "dot(a, b), lhs_contracting_dims={{{}}}, rhs_contracting_dims={{{}}}".format(*contracting)
    lines = f"a = {dtype}[{a}] parameter(0)", f"b = {dtype}[{b}] parameter(1)", f"ROOT c = {dtype}[{m},{n}] {dot}"
    found = xv.compile(entry(*lines), device="a100").open().kernels[0]
    return found.replace(**knobs) if knobs else found
