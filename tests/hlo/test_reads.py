"""Each rule is executed, element by element, and compared with what JAX or numpy computes."""

import math
import random

import jax
import numpy as np
import pytest
from jax import lax

from tests.indexing.formulas import grid, random_factors, relation
from xlaviz.analysis.propagation import input_to_output, output_to_input
from xlaviz.hlo.parser import parse
from xlaviz.hlo.reads import operand_reads
from xlaviz.indexing.evaluate import evaluate, holds


def counting(*dims):
    return np.arange(1, math.prod(dims) + 1, dtype=np.int32).reshape(dims)


def lowered(opcode, function, *arrays):
    """Return the one instruction of that kind in what JAX lowers, and the result."""
    lowering = jax.jit(function).lower(*arrays)
    computations = parse(lowering.as_text(dialect="hlo")).computations
    (instruction,) = [i for c in computations for i in c.instructions if i.opcode == opcode]
    return instruction, np.asarray(lowering.compile()(*arrays))


def single(text, *shapes):
    parameters = "\n".join(f"p{n} = {shape} parameter({n})" for n, shape in enumerate(shapes))
    return parse(f"ENTRY e {{\n{parameters}\nROOT r = {text}\n}}").root


def fetch(instruction, operand, arrays):
    """Return what a rule reads, as an array over the result's index and the ranges. It is 0 where nothing is read."""
    read = operand_reads(instruction)[operand]
    m = read.map
    assert [(v.lo, v.extent) for v in m.dims] == [(0, n) for n in instruction.shape.dims]
    values = grid(m.dims + m.ranges)
    count = math.prod(v.extent for v in m.dims + m.ranges)
    for v, source in zip(m.runtime, read.sources, strict=True):
        values[v] = np.clip(arrays[source.operand][tuple(evaluate(e, values) for e in source.index)], v.lo, v.hi)
    inside = np.broadcast_to(holds(m.constraints, values), count)
    index = tuple(np.broadcast_to(evaluate(e, values), count)[inside] for e in m.results)
    assert all((digit >= 0).all() for digit in index)
    found = np.zeros(count, np.int64)
    found[inside] = arrays[operand][index]
    check_both_directions(instruction, operand, m)
    return found.reshape(*instruction.shape.dims, math.prod(v.extent for v in m.ranges))


def check_both_directions(instruction, operand, m):
    pairs = relation(m)
    assert set().union(*map(relation, output_to_input(instruction)[operand])) == pairs
    assert set().union(*map(relation, input_to_output(instruction, operand)[0])) == {(b, a) for a, b in pairs}


@pytest.mark.parametrize(
    ("opcode", "function"),
    [
        ("transpose", lambda x: x.transpose(1, 2, 0)),
        ("reverse", lambda x: lax.rev(x, (0, 2))),
        ("reshape", lambda x: x.reshape(10, 1, 12)),
        ("slice", lambda x: lax.slice(x, (1, 0, 2), (4, 5, 6), (2, 3, 1))),
        ("broadcast", lambda x: lax.broadcast_in_dim(x, (4, 2, 5, 6, 3), (0, 2, 3))),
        ("pad", lambda x: lax.pad(x, 0, [(1, 2, 0), (-2, 1, 2), (-1, -3, 1)])),
        ("negate", lambda x: -x),
    ],
)
def test_movement(opcode, function):
    x = counting(4, 5, 6)
    instruction, want = lowered(opcode, function, x)
    assert np.array_equal(fetch(instruction, 0, [x])[..., 0], abs(want))


def test_clamp_reads_its_scalars_everywhere():
    clamp = single("s32[2,3] clamp(p0, p1, p2)", "s32[]", "s32[2,3]", "s32[]")
    arrays = [np.int32(2), counting(2, 3), np.int32(5)]
    lo, x, hi = (fetch(clamp, n, arrays)[..., 0] for n in range(3))
    assert np.array_equal(np.clip(x, lo, hi), [[2, 2, 3], [4, 5, 5]])


def test_concatenate_reads_exactly_one_operand():
    join = single("s32[2,5] concatenate(p0, p1, p2), dimensions={1}", "s32[2,3]", "s32[2,0]", "s32[2,2]")
    arrays = [counting(2, 3), counting(2, 0), 10 * counting(2, 2)]
    assert np.array_equal(sum(fetch(join, n, arrays)[..., 0] for n in range(3)), np.concatenate(arrays, 1))


@pytest.mark.parametrize("seed", range(20))
def test_bitcast_keeps_memory(seed):
    rng = random.Random(seed)
    sides = [random_factors(rng, (2, 2, 2, 3, 3, 5)) for _ in range(2)]
    orders = [rng.sample(range(len(dims)), len(dims)) for dims in sides]
    shapes = [f"s32{dims}{{{','.join(map(str, order[::-1]))}}}" for dims, order in zip(sides, orders, strict=True)]
    bitcast, x = single(f"{shapes[1]} bitcast(p0)", shapes[0]), counting(*sides[0])
    assert np.array_equal(fetch(bitcast, 0, [x])[..., 0].transpose(orders[1]).ravel(), x.transpose(orders[0]).ravel())
    ((physical,),) = output_to_input(bitcast, physical=True)
    source, target = (shape.physical_dims for shape in (bitcast.operands[0].shape, bitcast.shape))
    assert np.array_equal(physical(*np.unravel_index(np.arange(360), target)), np.unravel_index(np.arange(360), source))


@pytest.mark.parametrize("opcode", ["bitcast", "bitcast-convert"])
def test_a_change_of_width(opcode):
    narrow, wide = counting(3, 4), counting(3)
    assert np.array_equal(fetch(single(f"s32[3] {opcode}(p0)", "s8[3,4]"), 0, [narrow]), narrow)
    assert np.array_equal(fetch(single(f"s8[3,4] {opcode}(p0)", "s32[3]"), 0, [wide])[..., 0].T, [wide] * 4)


def test_reduce():
    x = counting(3, 4, 5)
    instruction, want = lowered("reduce", lambda x: x.sum((2, 0)), x)
    assert np.array_equal(fetch(instruction, 0, [x]).sum(-1), want)
    assert np.all(fetch(instruction, 1, [x, np.int32(7)]) == 7)


def random_window(rng):
    """Return sizes, strides, padding, and the dilations of the base and of the window, for two dimensions."""
    sizes, strides, base, window = ([rng.randint(1, 3) for _ in range(2)] for _ in range(4))
    return sizes, strides, [(rng.randint(-1, 3), rng.randint(1, 3)) for _ in range(2)], base, window


@pytest.mark.parametrize("seed", range(8))
def test_reduce_window(seed):
    x, window = counting(7, 8), random_window(random.Random(seed))
    instruction, want = lowered("reduce-window", lambda x: lax.reduce_window(x, 0, lax.add, *window), x)
    assert np.array_equal(fetch(instruction, 0, [x]).sum(-1), want)


def test_dot():
    arrays, numbers = [counting(3, 2, 4, 5), counting(5, 6, 3, 2)], (((3, 0), (0, 2)), ((1,), (3,)))
    instruction, want = lowered("dot", lambda a, b: lax.dot_general(a, b, numbers), *arrays)
    assert np.array_equal((fetch(instruction, 0, arrays) * fetch(instruction, 1, arrays)).sum(-1), want)


@pytest.mark.parametrize(("seed", "features", "batches"), [(0, 1, 1), (1, 2, 1), (2, 1, 2), (3, 4, 1), (4, 1, 1)])
def test_convolution(seed, features, batches):
    sizes, *window = random_window(random.Random(seed))
    arrays = [counting(7, 2, 7, 4), counting(4, sizes[0], 4 // features, sizes[1])]
    labels = ("HNWC", "OHIW", "CWNH")
    instruction, want = lowered(
        "convolution", lambda x, k: lax.conv_general_dilated(x, k, *window, labels, features, batches), *arrays
    )
    if seed % 2:
        flipped = tuple(w._replace(reversed=True) for w in instruction["window"])
        instruction = instruction.replace(attributes={**instruction.attributes, "window": flipped})
        arrays[1] = arrays[1][:, ::-1, :, ::-1]
    assert np.array_equal((fetch(instruction, 0, arrays) * fetch(instruction, 1, arrays)).sum(-1), want)


@pytest.mark.parametrize(
    ("numbers", "sizes", "indices"),
    [
        (lax.GatherDimensionNumbers((1, 2), (0,), (0,)), (1, 4, 5), (6, 1)),
        (lax.GatherDimensionNumbers((0, 2), (1,), (2, 1)), (2, 1, 3), (2, 3, 2)),
        (lax.GatherDimensionNumbers((1,), (2,), (0, 2), (1,), (1,)), (2, 1, 1), (2, 4, 2)),
    ],
)
def test_gather_clamps_its_starts(numbers, sizes, indices):
    arrays = [counting(3, 4, 5), np.random.default_rng(0).integers(-2, 7, indices, np.int32)]
    instruction, want = lowered(
        "gather", lambda x, i: lax.gather(x, i, numbers, sizes, mode="promise_in_bounds"), *arrays
    )
    assert np.array_equal(fetch(instruction, 0, arrays)[..., 0], want)
    assert set(fetch(instruction, 1, arrays).flat) == set(arrays[1].flat)


@pytest.mark.parametrize(("shape", "vector_dim"), [("s32[1,3]", 0), ("s32[3]", 1)])
def test_gather_with_the_index_vector_first_or_implied(shape, vector_dim):
    numbers = f"offset_dims={{0}}, collapsed_slice_dims={{1}}, start_index_map={{1}}, index_vector_dim={vector_dim}"
    gather = single(f"s32[2,3] gather(p0, p1), {numbers}, slice_sizes={{2,1}}", "s32[2,5]", shape)
    arrays = [counting(2, 5), np.reshape([4, 0, 9], gather.operands[1].shape.dims)]
    assert np.array_equal(fetch(gather, 0, arrays)[..., 0], arrays[0][:, [4, 0, 4]])


@pytest.mark.parametrize(("starts", "row", "column"), [((1, 2), 1, 2), ((-3, 9), 0, 3)])
def test_dynamic_slices_and_updates_clamp(starts, row, column):
    x, update, starts = counting(4, 6), counting(2, 3), [np.int32(n) for n in starts]
    part = single("s32[2,3] dynamic-slice(p0, p1, p2), dynamic_slice_sizes={2,3}", "s32[4,6]", "s32[]", "s32[]")
    assert np.array_equal(fetch(part, 0, [x, *starts])[..., 0], x[row : row + 2, column : column + 3])
    whole = single("s32[4,6] dynamic-update-slice(p0, p1, p2, p3)", "s32[4,6]", "s32[2,3]", "s32[]", "s32[]")
    want = np.pad(update, [(row, 2 - row), (column, 3 - column)])
    assert np.array_equal(fetch(whole, 1, [x, update, *starts])[..., 0], want)
