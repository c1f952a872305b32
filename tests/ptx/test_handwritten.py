"""Kernels from the builder against numpy: on the simulator, as LLVM's PTX with and without guards, and as CUDA C."""

import math

import numpy as np
import pytest
import scipy.special

from tests.frontend import random_toys
from tests.frontend.test_builder_random import arrays_for
from tests.frontend.toy import Interpreter, build
from tests.ptx import divergent
from xlaviz.codegen.code import Code
from xlaviz.codegen.handwritten import faults
from xlaviz.frontend.builder import Builder, Variable
from xlaviz.hlo.shape import F16, F32, F64, FROM_NUMPY, S32, S64, U8, U32, Shape
from xlaviz.runtime.checker import SimulationError
from xlaviz.runtime.interleaving import raise_fault, simulate, words
from xlaviz.schedule.device import DEVICES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run_ptx(code, arguments, guarded=False):
    launch, record = code.body.launch, np.zeros(faults.WORDS, np.int64)
    passed = words(code.body, arguments, lambda array: array.ctypes.data) + [record.ctypes.data] * guarded
    arrays = [record, *(argument for argument in arguments if isinstance(argument, np.ndarray))]
    ptx = code.guarded_ptx if guarded else code.ptx
    divergent.launch(ptx, launch.grid, (launch.threads, 1, 1), passed, arrays, code.dynamic_shared)
    raise_fault(code, record)


def run_cuda_c(code, arguments):
    nvrtc_ptx = pytest.importorskip("tests.ptx.test_cuda_c").nvrtc_ptx
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    passed = [a.ctypes.data if isinstance(a, np.ndarray) else int.from_bytes(a.tobytes(), "little") for a in arguments]
    launch = code.body.launch
    divergent.launch(nvrtc_ptx(code), launch.grid, launch.block_dims, passed, arrays, code.dynamic_shared)


def run_guarded(code, arguments):
    run_ptx(code, arguments, guarded=True)


@pytest.fixture(params=[simulate, run_ptx, run_guarded, run_cuda_c])
def run(request):
    def build_and_run(kernel, *arguments, grid=1, block=32, shared_bytes=0):
        b = Builder("k", DEVICES["h100"], grid, block, shared_bytes)
        parameters = [
            b.array(f"a{n}", Shape.array(FROM_NUMPY[a.dtype.name], a.shape))
            if isinstance(a, np.ndarray)
            else b.scalar(f"a{n}", FROM_NUMPY[a.dtype.name], a if a.dtype.kind == "i" else None)
            for n, a in enumerate(arguments)
        ]
        kernel(b, *parameters)
        code = Code(b.finish())
        request.param(code, arguments)
        return code

    return build_and_run


def at(b, view, *index):
    for i in index:
        view = b.subscript(view, i)
    return view


def elementwise(run, compute, *operands):
    """Return the results of `compute(builder, *values)` on arrays, each as the bits of an int64 or a float64."""
    outputs = np.zeros((len(compute), len(operands[0])), "f8" if operands[0].dtype.kind == "f" else "i8")

    def kernel(b, out, *inputs):
        values = [b.load(at(b, array, b.thread_index(0))) for array in inputs]
        for row, function in enumerate(compute):
            b.store(at(b, out, row, b.thread_index(0)), function(b, *values))

    run(kernel, outputs, *operands, block=len(operands[0]))
    return outputs


def applying(operation, count=1):
    return lambda b, *values: b.apply(operation, *values[:count])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_math_functions(run, dtype):
    x, y = np.random.default_rng(0).uniform(0.1, 0.9, (2, 32)).astype(dtype) * np.array([[1], [-7]], dtype)
    unary = {
        name: getattr(np, name) for name in ("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p")
    }
    unary |= {"atan": np.arctan, "erfc": scipy.special.erfc, "lgamma": scipy.special.gammaln, "exp10": lambda x: 10**x}
    unary["tgamma"] = scipy.special.gamma
    binary = {name: getattr(np, name) for name in ("hypot", "fmod", "fmin", "fmax", "copysign", "nextafter")}
    binary |= {"pow": np.power, "floor-divide": np.floor_divide, "modulo": np.mod, "fdim": np.subtract}
    got = elementwise(run, [*map(applying, unary), *(applying(name, 2) for name in binary)], x, y)
    wanted = [*(f(x) for f in unary.values()), *(f(x, y) for f in binary.values())]
    np.testing.assert_allclose(got, wanted, 3e-6 if dtype == "f4" else 1e-13)


def test_tests_and_rounding_of_special_floats(run):
    x = np.array([0.0, -0.0, 2.5, -2.5, 3.5, np.inf, -np.inf, np.nan], "f4")
    rules = {name: getattr(np, name) for name in ("isnan", "isinf", "isfinite", "trunc", "rint", "signbit")}
    np.testing.assert_array_equal(elementwise(run, list(map(applying, rules)), x), [f(x) for f in rules.values()])


def test_integer_operations_on_data(run):
    x = np.array([0, 1, -1, 7, -7, 2**31 - 1, -(2**31), 40], "i4")
    y = np.array([3, -2, 5, -2, 2, 7, 3, 5], "i4")
    bits = [f"{value % 2**32:032b}" for value in x.tolist()]
    rules = {
        ("floor-divide", 2): x // y,
        ("modulo", 2): x % y,
        ("remainder", 2): np.fmod(x, y),
        ("power", 2): np.where(y < 0, abs(x) == 1, x ** abs(y)),
        ("mulhi", 2): x.astype("i8") * y >> 32,
        ("popcnt", 1): [text.count("1") for text in bits],
        ("find-first-set", 1): [text[::-1].find("1") + 1 for text in bits],
        ("reverse-bits", 1): np.array([int(text[::-1], 2) for text in bits], "u4").view("i4"),
    }
    np.testing.assert_array_equal(elementwise(run, [applying(*rule) for rule in rules], x, y), list(rules.values()))


def test_a_multiply_and_an_add_round_once_unless_told_not_to(run):
    x = np.array([1 + 2.0**-12], "f4")
    rules = [
        lambda b, x, fuse=fuse: b.apply("subtract", b.apply("multiply", x, x, fuse=fuse), 1) for fuse in (True, False)
    ]
    assert elementwise(run, rules, x)[:, 0].tolist() == [2.0**-11 + 2.0**-24, 2.0**-11]


@pytest.mark.parametrize("width", [32, 8])
def test_shuffles(run, width):
    x, lane = np.random.default_rng(0).normal(size=64), np.arange(64)
    own = lane % width
    sources = {
        "index": lane - own + 11 % width,
        "up": np.where(own >= 3, lane - 3, lane),
        "down": np.where(own + 3 < width, lane + 3, lane),
        "xor": lane ^ 3,
    }
    rules = [lambda b, x, m=mode: b.shuffle(m, -1, x, 11 if m == "index" else 3, width) for mode in sources]
    np.testing.assert_array_equal(elementwise(run, rules, x), [x[source] for source in sources.values()])


def test_votes(run):
    x = np.concatenate([np.random.default_rng(0).integers(0, 3, 32), np.ones(32), np.zeros(32)]).astype("i4")
    warps, weights = x.reshape(3, 32), 1 << np.arange(32)
    rules = [lambda b, x, kind=kind: b.vote(kind, -1, x) for kind in ("ballot", "any", "all", "uniform")]
    rules += [lambda b, x, kind=kind: b.sync_threads_vote(kind, x) for kind in ("count", "and", "or")]
    *got, matches = elementwise(run, [*rules, lambda b, x: b.match_any(-1, x)], x)
    by_warp = [
        (warps != 0) @ weights,
        warps.any(1),
        warps.all(1),
        [0, 1, 1],
        [np.count_nonzero(x)] * 3,
        [0] * 3,
        [1] * 3,
    ]
    np.testing.assert_array_equal(got, np.repeat(by_warp, 32, axis=1))
    np.testing.assert_array_equal(matches, ((warps[:, :, None] == warps[:, None]) @ weights).ravel())


def test_half_warps_shuffle_apart_under_their_own_masks_after_others_have_exited(run):
    x, out = np.arange(64, dtype="i4") ** 2, np.zeros((2, 64), "i8")

    def kernel(b, x, out):
        t = b.thread_index(0)
        b.if_(b.compare(">=", t, 48), b.return_)
        value, is_low = b.load(at(b, x, t)), b.compare("<", b.lane(), 16)
        halves = (lambda: b.shuffle("xor", 0xFFFF, value, 1)), (lambda: b.shuffle("xor", 0xFFFF0000, value, 2))
        b.store(at(b, out, 0, t), b.if_(is_low, *halves))
        b.sync_threads()
        b.store(at(b, out, 1, t), b.vote("ballot", -1, b.constant(S32, 1)))

    run(kernel, x, out, block=64)
    t = np.arange(48)
    np.testing.assert_array_equal(
        out[:, :48], [x[t ^ np.where(t % 32 < 16, 1, 2)], np.where(t < 32, 2**32 - 1, 0xFFFF)]
    )


ATOMICS = {"add": np.add, "subtract": np.subtract, "minimum": np.minimum, "maximum": np.maximum}
INTEGER_ATOMICS = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


@pytest.mark.parametrize("dtype", ["i4", "u8", "i2", "f2", "f4", "f8"])
def test_atomics_in_global_memory(run, dtype):
    rules = ATOMICS | (INTEGER_ATOMICS if dtype[0] != "f" else {})
    x, cells = np.random.default_rng(0).integers(1, 30, 32).astype(dtype), np.full((len(rules), 2), 21, dtype)

    def kernel(b, x, cells):
        t = b.thread_index(0)
        for row, name in enumerate(rules):
            b.atomic(name, at(b, cells, row, b.apply("modulo", t, 2)), b.load(at(b, x, t)))

    run(kernel, x, cells)
    np.testing.assert_array_equal(cells, [f.reduce(x.reshape(-1, 2), initial=21, dtype=dtype) for f in rules.values()])


def test_atomics_give_the_old_value(run):
    old = np.zeros((5, 32), "u4")

    def kernel(b, old):
        t, cells = b.thread_index(0), b.shared("cells", Shape.array(U32, [32]))
        b.store(at(b, cells, t), b.constant(U32, 0))
        b.sync_threads()
        one, seven, name = b.constant(U32, 1), b.constant(U32, 7), b.apply("add", t, 1)
        rows = [("add", one), ("increment", seven), ("decrement", seven), ("exchange", name)]
        for row, (operation, *operands) in enumerate([*rows, ("compare-exchange", b.constant(U32, 0), name)]):
            b.store(at(b, old, row, t), b.atomic(operation, at(b, cells, row), *operands))

    run(kernel, old)
    assert sorted(old[0]) == list(range(32))
    assert sorted(old[1]) == sorted(old[2]) == sorted([*range(8)] * 4)
    assert len(set(old[3])) == 32
    (winner,) = np.flatnonzero(old[4] == 0)
    assert set(old[4]) == {0, winner + 1}


def test_a_tiled_product_in_blocks_of_two_dimensions(run):
    rng = np.random.default_rng(0)
    x, y, out = rng.random((12, 8), "f4"), rng.random((8, 8), "f4"), np.zeros((12, 8), "f4")

    def kernel(b, x, y, out, scale, k):
        tiles = [b.shared(name, Shape.array(F32, [4, 4])) for name in "xy"]
        own = [b.thread_index(axis) for axis in (1, 0)]
        row, column = (b.apply("add", b.apply("multiply", b.block_index(1 - n), 4), own[n]) for n in (0, 1))
        zero, one, four = (b.constant(S32, n) for n in (0, 1, 4))
        b.assign(total := Variable("total", F32), zero)

        def multiply(p):
            product = b.apply("multiply", b.load(at(b, tiles[0], own[0], p)), b.load(at(b, tiles[1], p, own[1])))
            b.assign(total, b.apply("add", b.read(total), product))

        def phase(start):
            b.store(at(b, tiles[0], *own), b.load(at(b, x, row, b.apply("add", start, own[1]))))
            b.store(at(b, tiles[1], *own), b.load(at(b, y, b.apply("add", start, own[0]), column)))
            b.sync_threads()
            b.for_range(zero, four, one, multiply)
            b.sync_threads()

        b.for_range(zero, k, four, phase)
        b.store(at(b, out, row, column), b.apply("multiply", b.read(total), scale))

    run(kernel, x, y, out, np.float32(0.5), np.int32(8), grid=(2, 3), block=(4, 4))
    np.testing.assert_allclose(out, x @ y / 2, 1e-6)


@pytest.mark.parametrize("part", [slice(2, 9), slice(None, None, -1), slice(-3, 1, -2), slice(1, 99, 3), slice(-99, 4)])
def test_slices_are_pythons(run, part):
    x, out = np.arange(33, dtype="i4").reshape(3, 11), np.zeros((3, 11), "i4")

    def kernel(b, x, out):
        view = b.subscript(b.slice(x, part.start, part.stop, part.step, axis=1), row := b.thread_index(0))

        def copy(i):
            b.store(at(b, out, row, i), b.load(b.subscript(view, b.apply("subtract", i, view.shape[0]), 0, True)))

        b.for_range(b.constant(S64, 0), view.shape[0], b.constant(S64, 1), copy)

    run(kernel, x, out, block=3)
    np.testing.assert_array_equal(out[:, : x[:, part].shape[1]], x[:, part])


def test_vectors_and_dynamic_shared_memory_of_several_types(run):
    x, out, halves = np.random.default_rng(0).random(128, "f4"), np.zeros(128, "f4"), np.zeros((2, 32), "f8")

    def kernel(b, x, out, halves):
        t, shared = b.thread_index(0), b.dynamic_shared("pool", F32)
        places = [b.advance(b.pointer(array), b.apply("multiply", t, 4)) for array in (x, shared, out)]
        b.store_vector(places[1], b.load_vector(places[0], 4)[::-1])
        b.sync_threads()
        b.store_vector(places[2], b.load_vector(places[1], 4))
        for row, dtype in enumerate((U8, F64)):
            b.store(at(b, halves, row, t), b.load(at(b, b.dynamic_shared("pool", dtype), t)))

    code = run(kernel, x, out, halves, shared_bytes=512)
    np.testing.assert_array_equal(out, x.reshape(-1, 4)[:, ::-1].ravel())
    np.testing.assert_array_equal(halves, [out.view("u1")[:32], out.view("f8")[:32]])
    assert [code.ptx.count(f"{what}.v4") for what in ("ld.global", "st.shared", "st.global")] == [1, 1, 1]


def test_local_and_constant_arrays_at_indices_from_data(run):
    index, table = np.array([3, 0, 2, 1], "i4"), np.array([1.5, -2, 4, 0.25], "f2")

    def look_up(b, i):
        own, constants = b.local("own", Shape.array(F16, [4])), b.constant_array("table", table)
        b.for_each(range(4), lambda n: b.store(at(b, own, n), b.load(at(b, constants, 3 - n))))
        return b.apply("multiply", b.apply("add", b.load(at(b, own, i)), b.load(at(b, constants, i))), 4)

    np.testing.assert_array_equal(elementwise(run, [look_up], index)[0], 4 * (table[::-1] + table)[index])


@pytest.mark.parametrize("runner", [run_ptx, run_guarded, run_cuda_c])
def test_random_control_flow(runner):
    for program in map(random_toys.computing, range(12)):
        wanted, got = arrays_for(program), arrays_for(program)
        Interpreter(program, wanted)
        runner(Code(build(program)), list(got.values()))
        np.testing.assert_array_equal(got["y"], wanted["y"])


@pytest.mark.parametrize("runner", [simulate, run_guarded])
@pytest.mark.parametrize("bad", [5, -1, 2**40])
def test_a_thread_is_stopped_before_it_leaves_its_row(runner, bad):
    b = Builder("k", DEVICES["h100"], (1, 2), (2, 2))
    x, index = b.array("x", Shape.array(F32, [4, 5])), b.array("index", Shape.array(S64, [2, 2, 2]))
    column = b.load(at(b, index, b.block_index(1), b.thread_index(1), b.thread_index(0)))
    b.atomic("add", at(b, x, 1, column), b.constant(F32, 1))
    arguments = np.zeros((4, 5), "f4"), np.array([0, 1, 2, 3, 4, 0, bad, 1]).reshape(2, 2, 2)
    with pytest.raises(SimulationError, match=r"block \(0, 1\), thread \(0, 1\) atomically updates x\[1, ") as caught:
        runner(Code(b.finish()), arguments)
    assert caught.value.counterexample.index == (1, min(bad, 2**33))
    assert arguments[0].sum() == arguments[0][1].sum() == math.prod(arguments[1].shape) - 1
