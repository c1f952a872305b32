"""The small fusions for which `random_schedules` writes kernels, with arguments and the reference's results."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np

import xlaviz as xv
from tests.hlo_text import argmax_reducer
from xlaviz.hlo.reference import evaluate
from xlaviz.schedule.device import DEVICES

TARGETS = {
    "h100": DEVICES["h100"],
    "mi300": DEVICES["mi300"],
    "warp of 4": replace(DEVICES["h100"], name="narrow", warp=4),
    "cpu": "cpu",
}

_REDUCERS = {
    "add": "ROOT c = T[] add(a, b)",
    "max": "ROOT c = T[] maximum(a, b)",
    "subtract": "ROOT c = T[] subtract(a, b)",
    "last": "ROOT c = T[] copy(b)",
    "union": "p = T[] multiply(a, b); s = T[] add(a, b); ROOT c = T[] subtract(s, p)",
}


def _maps(r, c):
    """Fusions with no reduce at the root. In all fusions, a parameter named `at` holds indices."""
    n, x, flat = r * c, f"x = T[{r},{c}] parameter(0)", f"x = T[{r * c}] parameter(0)"
    yield f"{flat}; y = T[{n}] parameter(1); v = T[{n}] multiply(x, y); w = T[{n}] add(v, x)"
    yield f"{flat}; v = T[{n}] negate(x); b = T[{n}] reverse(v), dimensions={{0}}; w = T[{n}] add(v, b)"
    yield f"{x}; v = T[{r},{c}] negate(x); t = T[{c},{r}] transpose(v), dimensions={{1,0}}; w = T[{c},{r}] abs(t)"
    yield f"{x}; v = T[{r},{c}] negate(x); w = T[{r},{c}]{{0,1}} copy(v)"
    yield f"{x}; y = T[{c}] parameter(1); v = T[{r},{c}] broadcast(y), dimensions={{1}}; w = T[{r},{c}] add(x, v)"
    yield f"x = T[{r}] parameter(0); v = T[{r}] negate(x); w = T[{r},{c}] broadcast(v), dimensions={{0}}"
    yield (
        f"x = T[{c}] parameter(0); z = T[] constant(0); o = T[] constant(1); zs = T[{r}] broadcast(z), dimensions={{}};"
        f"os = T[2] broadcast(o), dimensions={{}}; w = T[{c + r + 2}] concatenate(x, zs, os), dimensions={{0}}"
    )
    yield f"{x}; y = T[{r},2] parameter(1); v = T[{r},2] abs(y); w = T[{r},{c + 2}] concatenate(x, v), dimensions={{1}}"
    yield f"{flat}; v = T[{n}] negate(x); z = T[] constant(7); w = T[{2 * n + 2}] pad(v, z), padding=1_2_1"
    yield f"{x}; z = T[] parameter(1); w = T[{r + 1},{c}] pad(x, z), padding=1_0x-1_1"
    yield f"{x}; {_mask(r, c)}; w = T[{r},{c}] add(v, x)"
    yield (
        f"{x}; at = s32[3,1] parameter(1); v = T[{r},{c}] negate(x); w = T[3,{c}] gather(v, at), offset_dims={{1}}, "
        f"collapsed_slice_dims={{0}}, start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1,{c}}}"
    )
    yield (
        f"{flat}; at = s32[] parameter(1); v = T[{n}] abs(x);"
        f"w = T[{c}] dynamic-slice(v, at), dynamic_slice_sizes={{{c}}}"
    )
    yield f"{flat}; k = T[4] constant({{5, 2, 5, 9}}); v = T[4] slice(x), slice={{[0:4]}}; w = T[4] multiply(v, k)"
    yield f"{flat}; v = T[{n}] negate(x); u = T[{r},{c}] reshape(v); w = (T[{n}], T[{r},{c}]) tuple(v, u)"
    yield (
        f"{x}; z = T[] constant(0); v = T[{r}] reduce(x, z), dimensions={{1}}, to_apply=add;"
        f"b = T[{r},{c}] broadcast(v), dimensions={{0}}; w = T[{r},{c}] subtract(x, b)"
    )
    yield (
        f"{flat}; v = T[{n}] abs(x); z = T[] constant(0);"
        f"w = T[{n}] reduce-window(v, z), window={{size=3 pad=1_1}}, to_apply=add"
    )


def _mask(r, c):
    shape = f"[{r},{c}]"
    return (
        f"i = s32{shape} iota(), iota_dimension=0; j = s32{shape} iota(), iota_dimension=1; zero = T[] constant(0);"
        f"zeros = T{shape} broadcast(zero), dimensions={{}}; keep = pred{shape} compare(j, i), direction=LE;"
        f"v = T{shape} select(keep, x, zeros)"
    )


def _reductions(r, c):
    """`v` is reduced to `sum`. The only epilogue keeps each element in its place."""
    shape, x = f"T[{r},{c}]", f"x = T[{r},{c}] parameter(0)"
    plain = f"{x}; v = {shape} negate(x)"
    inputs = [
        f"{x}; {_mask(r, c)}",
        f"x = T[{c}] parameter(0); v = {shape} broadcast(x), dimensions={{1}}",
        f"x = T[{r},{c - 1}] parameter(0); zero = T[] constant(0); v = {shape} pad(x, zero), padding=0_0x0_1",
    ]
    cases = [(plain, "add", init, over) for init in (0, 3) for over in ("1", "0", "0,1")]
    cases += [(plain, name, 3, "1") for name in _REDUCERS if name != "add"] + [(v, "add", 0, "1") for v in inputs]
    for v, reducer, init, over in cases:
        result = {"1": f"T[{r}]", "0": f"T[{c}]", "0,1": "T[]"}[over]
        text = f"{v}; z = T[] constant({init}); sum = {result} reduce(v, z), dimensions={{{over}}}, to_apply={reducer}"
        yield text + f"; w = {result} negate(sum)" * (over == "0" and init == 3)
    yield (
        f"{plain}; j = s32[{r},{c}] iota(), iota_dimension=1; z = T[] constant(-99); k = s32[] constant(0);"
        f"sum = (T[{r}], s32[{r}]) reduce(v, j, z, k), dimensions={{1}}, to_apply=argmax;"
        f"w = s32[{r}] get-tuple-element(sum), index=1"
    )


def _updates(r, c):
    """`v` holds the updates, and `w` is the dynamic-update-slice or the scatter."""
    n = r * c
    x, sizes = f"x = T[{n}] parameter(0); u = T[{c}] parameter(1)", f"dynamic_slice_sizes={{{c}}}"
    at, update = "at = s32[] parameter(2)", f"w = T[{n}] dynamic-update-slice(x, v, at)"
    yield f"{x}; {at}; v = T[{c}] negate(u); {update}"
    yield f"{x}; at = s32[] constant(1); v = T[{c}] negate(u); {update}"
    yield f"{x}; {at}; old = T[{c}] dynamic-slice(x, at), {sizes}; v = T[{c}] add(old, u); {update}"
    yield f"{x}; {at}; old = T[{c}] slice(x), slice={{[0:{c}]}}; v = T[{c}] add(old, u); {update}"
    yield (
        f"x = s32[{n}] parameter(0); v = s32[1] parameter(1); {at}; one = s32[1] dynamic-slice(x, at), "
        f"dynamic_slice_sizes={{1}}; start = s32[] reshape(one); w = s32[{n}] dynamic-update-slice(x, v, start)"
    )
    yield (
        f"x = T[{r},{c}] parameter(0); v = T[2,2] parameter(1); {at}; at2 = s32[] parameter(3);"
        f"w = T[{r},{c}] dynamic-update-slice(x, v, at, at2)"
    )
    yield (f"{x}; {at}; y = T[{n}] negate(x); v = T[{c}] abs(u); w = T[{n}] dynamic-update-slice(y, v, at)")
    for array, reducer in (("x", "add"), ("y", "add"), ("x", "max")):
        yield (
            f"x = T[{n}] parameter(0); at = s32[{r},1] parameter(1); v = T[{r},2] parameter(2);"
            + f"y = T[{n}] negate(x);" * (array == "y")
            + f"w = T[{n}] scatter({array}, at, v), update_window_dims={{1}}, inserted_window_dims={{}}, "
            f"scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply={reducer}"
        )


_SIZES = {(2, 4): "f32", (4, 4): "s32", (3, 5): "f16", (2, 12): "s8"}
FUSIONS = {
    kind: [(text, dtype) for size, dtype in _SIZES.items() for text in write(*size)]
    for kind, write in (("map", _maps), ("reduction", _reductions), ("update", _updates))
}


@cache
def _module(text, dtype):
    *lines, root = text.split(";")
    scalars = "a = T[] parameter(0); b = T[] parameter(1)"
    reducers = "".join(f"{name} {{ {scalars}; {body} }}\n" for name, body in _REDUCERS.items()) + argmax_reducer(dtype)
    fused = "\n".join([*lines, f"ROOT {root}"])
    parameters = [line for line in lines if "parameter(" in line]
    names = ", ".join(line.split("=")[0] for line in parameters)
    shape = root.split("= ", 1)[1].split(" tuple")[0] if "tuple(" in root else root.split()[2]
    entry = "\n".join([*parameters, f"ROOT fusion = {shape} fusion({names}), kind=kLoop, calls=f"])
    module = f"HloModule m, is_scheduled=true\n{reducers}\nf {{\n{fused}\n}}\nENTRY e {{\n{entry}\n}}"
    return xv.parse(module.replace("T[", f"{dtype}[").replace(";", "\n"))


@cache
def compiled(text, dtype, target, donates):
    return xv.compile(_module(text, dtype), policy="xla", device=TARGETS[target], donate=(0,) * donates)


@cache
def example(text, dtype, seed):
    """Return arguments and the reference's results. Numbers are small and whole, so that every sum is exact.

    Indices go a little past both ends of their range. From seed 2 on, some examples have them all alike.
    """
    module, random, arguments = _module(text, dtype), np.random.default_rng(seed), []
    largest = max(module.entry.parameters[0].shape.dims)
    for parameter in module.entry.parameters:
        shape = parameter.shape
        if parameter.name.startswith("at") or "start = " in text:
            values = random.integers(-2, largest + 2, () if seed % 3 == 2 else shape.dims)
        else:
            values = random.integers(*((-1, 3) if "=union" in text else (-60, 61)), shape.dims)
        arguments.append(np.broadcast_to(values, shape.dims).astype(shape.dtype.numpy))
    return arguments, leaves(evaluate(module, *arguments))


def leaves(value):
    return list(itertools.chain(*map(leaves, value))) if isinstance(value, tuple) else [np.array(value)]
