"""Rewriting operations that no emitter handles in terms of those that one does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from xlaviz.analysis.passes.argmax import with_first_nan
from xlaviz.analysis.passes.batch_norm import batch_norm
from xlaviz.analysis.passes.layouts import relayout
from xlaviz.analysis.passes.loops import scatter_in_rounds, serial_scan
from xlaviz.analysis.passes.naming import with_unique_names
from xlaviz.analysis.passes.random_bits import ALGORITHMS, random_bits
from xlaviz.analysis.passes.scans import cumulative
from xlaviz.analysis.support import narrow_type
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction, post_order
from xlaviz.hlo.ops import kind
from xlaviz.hlo.shape import DTYPES, DType, Shape

MAX_CONCATENATED = 128
"""A kernel's arguments must fit in 4 KB."""
MAY_SET_SIZES = ("set-dimension-size", "custom-call")


def unsigned(bits: int) -> DType:
    return DTYPES[f"u{bits}"]


def reinterpret(x: Instruction, dtype: DType) -> Instruction:
    """Return the same bits as another type.

    A narrower type adds a last dimension, with the low bits first, and a wider type removes it.
    """
    if x.dtype is dtype:
        return x
    if x.dtype.bits == dtype.bits:
        return build.convert(x, dtype, "bitcast-convert")
    source, result = unsigned(x.dtype.bits), unsigned(dtype.bits)
    bits, dims = reinterpret(x, source), x.shape.dims
    if result.bits < source.bits:
        wider = (*dims, source.bits // result.bits)
        shifts = build.with_scalar("multiply", build.iota(source, wider, len(dims)), result.bits)
        pieces = build.elementwise("shift-right-logical", build.broadcast(bits, wider, range(len(dims))), shifts)
        return reinterpret(build.convert(pieces, result), dtype)
    parts = (build.convert(build.slice_along(bits, len(dims) - 1, n, n + 1), result) for n in range(dims[-1]))
    placed = (build.with_scalar("shift-left", piece, n * source.bits) for n, piece in enumerate(parts))
    joined = reduce(lambda a, b: build.elementwise("or", a, b), placed)
    return reinterpret(build.reshape(joined, dims[:-1]), dtype)


def bitcast_convert(i: Instruction) -> Instruction:
    (x,) = i.operands
    if x.dtype.bits == i.dtype.bits or max(x.dtype.bits, i.dtype.bits) > 64:
        return i
    return reinterpret(x, i.dtype).replace(shape=i.shape)


def bitcast(i: Instruction) -> Instruction:
    """Split a bitcast that changes the type into a bitcast-convert and bitcasts that keep the type."""
    (x,) = i.operands
    if x.dtype is i.dtype or max(x.dtype.bits, i.dtype.bits) > 64 or "pred" in (x.dtype.kind, i.dtype.kind):
        return i
    if x.dtype.bits == i.dtype.bits:
        return build.bitcast(build.op("bitcast-convert", x.shape.with_dtype(i.dtype), x), i.shape)
    dims = (i.shape.size, i.dtype.bits // x.dtype.bits) if i.dtype.bits > x.dtype.bits else (x.shape.size,)
    return build.bitcast(reinterpret(build.bitcast(x, Shape.array(x.dtype, dims)), i.dtype), i.shape)


def select_and_scatter(i: Instruction) -> Instruction:
    """Find the position that each window selects with a reduce-window, then scatter to it. Padding has position -1."""
    x, source, init = i.operands
    dtype = build.index_type(x.shape.size)
    scalars = [Shape(x.dtype), Shape(dtype)] * 2
    a, at, b, bt = arguments = [build.parameter(number, shape) for number, shape in enumerate(scalars)]
    zero = build.constant(dtype, 0)
    prefers_a = build.elementwise("or", build.compare(bt, "LT", zero), build.inline(i["select"], (a, b)))
    keep = build.elementwise("and", build.compare(at, "GE", zero), prefers_a)
    picked = build.tuple_of(build.elementwise("select", keep, *pair) for pair in ((a, b), (at, bt)))
    windows = build.op(
        "reduce-window",
        Shape.tuple_of(Shape.array(t, source.shape.dims) for t in (x.dtype, dtype)),
        *(x, build.reshape(build.iota(dtype, [x.shape.size], 0), x.shape.dims), init, build.constant(dtype, -1)),
        window=i.get("window", ()),
        to_apply=with_unique_names(Computation.of(f"{i.name}.select", arguments, picked)),
    )
    positions = build.part(windows.replace(origin=i.origin), 1)
    scatter = build.scatter_flat(build.broadcast(init, [x.shape.size]), positions, source, i["scatter"])
    return build.reshape(build.named_like(scatter, i), x.shape.dims).replace(shape=i.shape)


def concatenate(i: Instruction) -> Instruction:
    parts, (dimension,) = i.operands, i["dimensions"]
    while len(parts) > MAX_CONCATENATED:
        runs = (parts[n : n + MAX_CONCATENATED] for n in range(0, len(parts), MAX_CONCATENATED))
        parts = tuple(build.concatenate(run, dimension) for run in runs)
    return i if parts is i.operands else i.replace(operands=parts)


def get_dimension_size(i: Instruction) -> Instruction:
    """Return the size that was set at run time, or the static size if nothing before it can have set one.

    Otherwise the instruction is returned unchanged, and the module cannot run.
    """
    (x,), (dimension,) = i.operands, i["dimensions"]
    while x.opcode == "set-dimension-size" or (kind(x) == "elementwise" and len(x.operands) == 1):
        if x.opcode == "set-dimension-size" and x["dimensions"] == (dimension,):
            return x.operands[1]
        x = x.operands[0]
    earlier = post_order([x])
    called = (inner for y in earlier for callee in y.callees for c in callee.with_callees for inner in c.instructions)
    if any(y.opcode in MAY_SET_SIZES or kind(y) == "unknown" for y in (*earlier, *called)):
        return i
    return build.constant(i.dtype, x.shape.dims[dimension])


def shaped_like(i: Instruction, parts: Sequence[Instruction]) -> Instruction:
    return relayout(build.tuple_of(parts) if i.shape.is_tuple else parts[0], i.shape)


EXPANSIONS: dict[str, Callable[[Instruction], Instruction]] = {
    **{f"batch-norm-{form}": lambda i: shaped_like(i, batch_norm(i)) for form in ("training", "inference", "grad")},
    "bitcast": bitcast,
    "bitcast-convert": bitcast_convert,
    "concatenate": concatenate,
    "get-dimension-size": get_dimension_size,
    "reduce": with_first_nan,
    "rng-bit-generator": lambda i: shaped_like(i, random_bits(i)) if i["algorithm"] in ALGORITHMS else i,
    "scan": lambda i: shaped_like(i, cumulative(i) or serial_scan(i)),
    "scatter": lambda i: shaped_like(i, scatter_in_rounds(i)) if i.shape.is_tuple else i,
    "select-and-scatter": select_and_scatter,
}


def expand(instruction: Instruction) -> Instruction:
    """Return an equal instruction that kernels can compute, or the same one if it has no expansion."""
    expansion = EXPANSIONS.get(instruction.opcode)
    return expansion(instruction) if expansion and not narrow_type(instruction) else instruction
