"""One-fusion programs from a few lines of HLO, and a check of their results against the numpy reference."""

import numpy as np

import xlaviz as xv
from tests.hlo_text import argmax_reducer
from xlaviz.hlo.reference import evaluate

REDUCERS = (
    "".join(
        f"{name}_{t} {{\n a = {t}[] parameter(0)\n b = {t}[] parameter(1)\n ROOT c = {t}[] {op}(a, b)\n}}\n"
        for name, op in (("add", "add"), ("max", "maximum"))
        for t in ("f32", "f16", "f64", "s32", "s8")
    )
    + argmax_reducer("f32")
    + "\n"
)


def computation(body):
    """Parse instructions separated by semicolons; the last is the root."""
    return xv.parse(f"HloModule m\n{REDUCERS}ENTRY f {{\n{_lines(body)}\n}}").entry


def _lines(body):
    *lines, last = body.split(";")
    return "\n".join([*lines, f"ROOT {last}"])


def program(body, device="h100", policy="xla"):
    fused = computation(body)
    parameters = "".join(f"x{n} = {p.shape} parameter({n})\n" for n, p in enumerate(fused.parameters))
    arguments = ", ".join(f"x{n}" for n in range(len(fused.parameters)))
    entry = f"ENTRY e {{\n{parameters}ROOT fusion = {fused.root.shape} fusion({arguments}), kind=kLoop, calls=f\n}}"
    text = f"HloModule m, is_scheduled=true\n{REDUCERS}f {{\n{_lines(body)}\n}}\n{entry}"
    return xv.compile(text, policy=policy, device=device)


def written_by(emitter, body, device):
    compiled = program(body, device)
    return compiled.replace(compiled.kernels[0].replace(emitter=emitter))


def flat(value):
    return [leaf for part in value for leaf in flat(part)] if isinstance(value, tuple) else [np.asarray(value)]


def agrees(compiled, kernel=None):
    """Small whole numbers keep every sum exact, whatever its order."""
    rng = np.random.default_rng(0)
    shapes = [parameter.shape for parameter in compiled.source.entry.parameters]
    arrays = [rng.integers(-9, 10, shape.dims).astype(shape.dtype.numpy) for shape in shapes]
    got = (compiled.replace(kernel) if kernel else compiled)(*arrays)
    return all(map(np.array_equal, flat(got), flat(evaluate(compiled.source, *arrays))))


def reduce(dims, over, dtype="f32", op="add", layout=""):
    kept = [n for d, n in enumerate(dims) if d not in over]
    return (
        f"p = {dtype}{list(dims)}{layout} parameter(0); c = {dtype}[] constant(3);"
        f"r = {dtype}{kept} reduce(p, c), dimensions={{{str(list(over))[1:-1]}}}, to_apply={op}_{dtype}"
    )


def transpose(dims, order, dtype="f32"):
    result = f"{dtype}{[dims[d] for d in order]}"
    return (
        f"p = {dtype}{list(dims)} parameter(0); n = {dtype}{list(dims)} negate(p);"
        f"t = {result} transpose(n), dimensions={{{str(list(order))[1:-1]}}}; a = {result} abs(t)"
    )
