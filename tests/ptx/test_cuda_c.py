"""`kernel.cuda`, compiled by NVRTC and run in the PTX interpreter, against the numpy reference."""

import ast
import re
from fractions import Fraction
from itertools import count, pairwise, takewhile
from operator import attrgetter

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import xlaviz as xv
from tests.codegen.elementwise import TYPES, assert_close, corners, everything, grid, run
from tests.program import test_dynamic
from tests.ptx import machine, test_elementwise, test_kernels, text
from tests.schedule.fusions import agrees, program
from tests.view.examples import SOURCES
from xlaviz.codegen.code import Code
from xlaviz.codegen.toolchain import sass
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction, Module
from xlaviz.hlo.reference import evaluate
from xlaviz.hlo.shape import BF16, F16, F64, S32, S64, U32, U64, Shape
from xlaviz.indexing.expr import FloorDiv, Mod
from xlaviz.ir.body import Body, Buffer, Launch, Let, Store, element
from xlaviz.ir.graph import Graph, cells
from xlaviz.schedule.device import DEVICES
from xlaviz.schedule.steps import Move, Schedule, loop, outputs

pytest.importorskip("cuda.bindings")
from benchmarks.nvrtc import compile_cuda

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def nvrtc_ptx(code):
    """NVIDIA's math functions leave ptxas free to fuse. The interpreter refuses that freedom, so it is taken away."""
    device = code.body.device
    ptx, _ = compile_cuda(code.cuda, device.arch if device.vendor == "nvidia" else "sm_75")
    ptx = re.sub(r"\.extern \.func[^;]*vprintf[^;]*;", "", ptx)
    return re.sub(r"(?<=\s)(add|sub|mul)\.(f32|f64)\b", r"\1.rn.\2", ptx)


@pytest.fixture(autouse=True)
def launch_cuda_c(monkeypatch):
    monkeypatch.setattr(Code, "ptx", property(nvrtc_ptx))


@pytest.fixture
def card(plug_in):
    return plug_in("h100")


# The tests of the PTX that LLVM writes, run again on the PTX that NVRTC writes.
test_each_of_xlas_emitters = test_kernels.test_each_of_xlas_emitters
test_each_tuned_movement = test_kernels.test_each_tuned_movement
test_each_tuned_reduction = test_kernels.test_each_tuned_reduction
test_shuffles_in_a_short_warp = test_kernels.test_a_short_last_warp_shuffles_values_of_any_width
test_a_grid_that_continues_along_y = test_kernels.test_a_grid_past_the_limit_continues_along_y
test_dynamic_shared_memory = test_kernels.test_dynamic_shared_memory
test_a_random_module = test_kernels.test_a_random_module_agrees_with_the_reference
test_colliding_updates_are_atomic = test_kernels.test_colliding_updates_are_atomic
test_a_random_chain_is_exact = test_elementwise.test_a_random_chain_is_exact
test_minus_one_converts_with_its_sign = test_elementwise.test_a_choice_of_minus_one_or_zero_converts_with_its_sign
test_a_select_is_no_minimum = test_elementwise.test_a_select_is_no_minimum_at_the_other_zero


def launch_from_comment(code, arrays):
    """Launch as a reader of the source would, knowing only what it says."""
    grid, threads, shared = re.search(r"grid=(\(.*?\)), block=\((\d+).*shared_mem=(\d+)", code.cuda).groups()
    (entry,) = re.findall(r'extern "C" .* (\w+)\($', code.cuda, re.M)
    allocations = [(x.ctypes.data, x.nbytes) for x in arrays]
    pointers, ptx = [address for address, _ in allocations], nvrtc_ptx(code)
    return machine.launch(
        *text.parse(ptx), entry, ast.literal_eval(grid), int(threads), pointers, allocations, int(shared)
    )


def one_fusion(results, parameters, device):
    """Compile instructions as the results of one fusion."""
    shape = Shape.tuple_of(result.shape for result in results)
    fused = Computation.of("fused", parameters, Instruction("all", "tuple", shape, tuple(results)))
    outer = [build.parameter(n, parameter.shape) for n, parameter in enumerate(parameters)]
    fusion = Instruction("fusion", "fusion", shape, tuple(outer), {"kind": "kLoop", "calls": fused})
    module = Module("m", Computation.of("main", outer, fusion), {"is_scheduled": True})
    return xv.compile(module, device=device, policy="xla")


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_operation_on_corner_cases(plug_in, dtype):
    """All of a type's operations are results of one fusion, so that NVRTC has few kernels to compile."""
    ops, size = everything(dtype), 2048
    arrays, parameters, results, slots = [], [], [], {}
    for op in ops:
        key = tuple(operand.dtype for operand in op.operands)
        if key not in slots:
            slots[key] = range(len(arrays), len(arrays) + len(key))
            arrays += [np.resize(axis[:: -(-len(axis) // size)], size) for axis in grid(op)]
            parameters += [build.parameter(n, Shape.array(t, [size])) for n, t in zip(slots[key], key, strict=True)]
        operands = tuple(parameters[n] for n in slots[key])
        results.append(op.replace(name=op.opcode, shape=Shape.array(op.dtype, [size]), operands=operands))
    compiled = one_fusion(results, parameters, plug_in("t4"))
    for op, result, got, expected in zip(
        ops, results, compiled(*arrays), evaluate(compiled.source, *arrays), strict=True
    ):
        operands = [arrays[operand["number"]] for operand in result.operands]
        if dtype.kind != "complex":
            assert_close(op, operands, got, expected)
            continue
        # At infinities, NaN and branch cuts numpy differs from XLA. There the answer is the simulator's, but for the
        # two operations that turn a rounding error in a huge operand into any angle at all.
        parts = abs(np.array([part for x in operands if x.dtype.kind == "c" for part in (x.real, x.imag)]))
        plain = ((parts > 0.1) & (parts < 3)).all(axis=0)
        stable = ~((parts > 3) & np.isfinite(parts)).any(axis=0) | (op.opcode not in ("atan2", "power"))
        for chosen, answer in ((plain & (op.opcode != "atan2"), expected), (stable, *run([op], [operands]))):
            assert_close(op, [x[chosen] for x in operands], got[chosen], answer[chosen], ulps=64)


@pytest.mark.parametrize("dest", [F16, BF16], ids=str)
@pytest.mark.parametrize("source", [F64, S32, U32, S64, U64], ids=str)
def test_a_conversion_to_16_bits_rounds_once(card, source, dest):
    """Just above a tie, rounding to f32 first would land on the tie, which then rounds down to even."""
    top = 10 if dest is F16 else source.bits - 2 if source.is_integer else 40
    tie = Fraction(2**top) * (1 + Fraction(1, 2 ** (ml_dtypes.finfo(dest.numpy).nmant + 1)))
    x = np.array([int(tie) + 1 if source.is_integer else np.nextafter(float(tie), np.inf)], source.numpy)
    hlo = f"x = {source}[1] parameter(0)  ROOT y = {dest}[1] convert(x)"
    assert float(xv.compile(hlo, device=card)(x)[0]) == 2 * tie - 2**top


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_constants_keep_their_bits(card, dtype):
    """As literals, as a table, and as a table with NaN and infinities in it."""
    values = corners(dtype)[:: 7 if dtype.kind == "complex" else 1]
    for table in (values, values[np.isfinite(values)]):
        constant = Instruction("c", "constant", Shape.array(dtype, table.shape), (), {"literal": table})
        root = Instruction("r", "reverse", constant.shape, (constant,), {"dimensions": (0,)})
        (got,) = one_fusion([root], [], card)()
        assert got.tobytes() == table[::-1].tobytes()
    scalars = [Instruction("c", "constant", Shape(dtype), (), {"literal": np.array(value)}) for value in values]
    roots = [Instruction("b", "broadcast", Shape.array(dtype, [1]), (c,), {"dimensions": ()}) for c in scalars]
    assert np.concatenate(one_fusion(roots, [], card)()).tobytes() == values.tobytes()


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_a_product_is_not_fused_with_a_sum(dtype):
    """ptxas would fuse them if the PTX let it, so this looks at the machine code."""
    x = f"{dtype}[64]"
    (kernel,) = program(
        f"a = {x} parameter(0); b = {x} parameter(1); p = {x} multiply(a, b); s = {x} add(p, a)"
    ).kernels
    listing = sass.disassemble(sass.assemble(compile_cuda(kernel.cuda, "sm_90")[0], "sm_90"))
    assert re.findall(r"\b[FD](MUL|ADD|FMA)\b", listing) == ["MUL", "ADD"]


@pytest.mark.parametrize("dtype", ["s8", "f16", "bf16", "f32", "f64", "c64"])
def test_vectors_are_moved_16_bytes_at_a_time(card, dtype):
    x = f"{dtype}[8192]"
    compiled = program(f"p = {x} parameter(0); r = {x} reverse(p), dimensions={{0}}; s = {x} add(p, r)", card, "tuned")
    listing = sass.disassemble(sass.assemble(compiled.kernels[0].ptx, "sm_90"))
    assert set(re.findall(r"\b(LDG|STG|LDL|STL)(?:\.E)?(\.\w+)?", listing)) == {("LDG", ".128"), ("STG", ".128")}
    assert agrees(compiled)


def test_layouts_are_applied(card):
    compiled = program("p = f32[40,50]{0,1} parameter(0); n = f32[40,50]{1,0} negate(p)", card)
    assert "// input f32[40,50]{0,1}" in compiled.kernels[0].cuda and agrees(compiled)


@pytest.mark.parametrize("divisor", [8, -8])
@pytest.mark.parametrize(("operation", "answer"), [(FloorDiv, np.floor_divide), (Mod, np.mod)])
def test_negative_indices_divide_downward(operation, answer, divisor):
    """The kernel is built in the IR, since the simplifier would make the dividend positive."""
    launch, graph, out = Launch(64, (1, 1, 1)), Graph(), Buffer("out", "output", Shape.array(S32, [64]))
    t = launch.variables[0]
    value = graph.count(operation(t - 29, divisor), S32)
    statements = (Let(0, value), Store(0, cells(out, (t,)), (value,)))
    got = np.zeros(64, np.int32)
    launch_from_comment(Code(Body("divide", DEVICES["h100"], launch, (out,), statements, ("step 0",))), [got])
    np.testing.assert_array_equal(got, answer(np.arange(64) - 29, divisor))


def test_names_that_c_reserves_are_avoided(card):
    names = [
        "float",
        "expf",
        "th_x",
        "threadIdx",
        "NULL",
        "lane",
        "__x",
        "maximum_f32",
        "loop_kernel",
        "i",
        "out0",
        "a.1",
    ]
    lines = [
        f"{name} = f32[300] {'maximum' if n % 2 else 'add'}({last}, half)"
        for n, (last, name) in enumerate(pairwise(["half", *names]))
    ]
    body = ["half = f32[300] parameter(0)", *lines, "a_1 = f32[300] exponential(a.1)", "min = pred[300] is-finite(a_1)"]
    assert agrees(program(";".join(body), card))


@pytest.mark.parametrize("name", test_dynamic.FUNCTIONS)
def test_sizes_that_are_known_only_at_run_time(plug_in, name):
    (rank, function), _ = test_dynamic.FUNCTIONS[name], plug_in("h100")
    compiled = xv.compile_reshape(lambda x: function(jnp, x), rank=rank, dtype="int32")
    assert compiled.backend == "cuda"
    for shape in [(37, 5, 7, 3)[:rank], (4, 1, 2, 4)[:rank], (2, 0, 2, 1)[:rank]]:
        x = np.arange(np.prod(shape, dtype=int), dtype="int32")
        test_dynamic.assert_same(compiled(x, shape), function(np, x.reshape(shape)))


def test_offsets_past_32_bits(card):
    """The last block of a copy of 5 GB runs alone. The interpreter refuses an address outside the two arrays."""
    x = "s8[5000000,1000]"
    (kernel,) = program(f"p = {x} parameter(0); r = {x} reverse(p), dimensions={{0}}").kernels
    (last_rows, first_rows), launch = (5 * 10**9 - 10**5, 0), kernel.launch
    arrays = [2**40, 2**41]
    allowed = [(arrays[0] + first_rows, 10**5), (arrays[1] + last_rows, 10**5)]
    entry = kernel.code.entry
    executed = machine.launch(
        *text.parse(kernel.ptx), entry, launch.grid, launch.threads, arrays, allowed, 0, [launch.blocks - 1]
    )
    assert any(instruction.name == "st" for instruction in executed)


@pytest.mark.parametrize("device", ["cpu", "mi300"])
@pytest.mark.parametrize("case", ["loop", "transpose", "concatenate"])
def test_a_kernel_for_another_device_runs_as_cuda(device, case):
    compiled = xv.compile(SOURCES[case], device=device)
    (kernel,), parameters = compiled.kernels, compiled.source.entry.parameters
    arrays = [np.random.default_rng(0).normal(size=p.shape.dims).astype("f4") for p in parameters]
    got = np.zeros(compiled.source.root.shape.dims, "f4")
    order = [operand["number"] for operand in kernel.fusion.operands]
    launch_from_comment(kernel.code, [*(arrays[n] for n in order), got])
    np.testing.assert_array_equal(got, evaluate(compiled.source, *arrays))


def test_a_shuffle_across_64_lanes_is_refused():
    with pytest.raises(xv.Error, match="warps of 64 lanes"):
        _ = xv.compile(SOURCES["row"], device="mi300").kernels[0].cuda


@pytest.mark.parametrize(
    ("value", "format", "expected"),
    [
        (np.int8(-3), '%d "%%" \\ ??/ é', '-3 "%" \\ ??/ é'),
        (np.int64(-(2**40)), "%d", "-1099511627776"),
        (np.uint32(2**32 - 1), "%lu", "4294967295"),
        (np.float16(0.1), "%.10f", "0.0999755859"),
        (np.complex64(1 - 2j), "%g%+gj", "1-2j"),
    ],
)
def test_printf(monkeypatch, value, format, expected):
    """The call of CUDA's vprintf is served by reading its arguments from the interpreter's memory."""
    printed = []

    def vprintf(wave, call, who):
        def read(address, dtype):
            size = np.dtype(dtype).itemsize
            ((region, _, index),) = wave.places(np.array([address]), who, size)
            return region.load(index, size).view(dtype).item()

        def conversion(found):
            nonlocal at
            dtype = np.dtype("f8" if found[3] in "fg" else {"d": "i", "u": "u"}[found[3]] + ("8" if found[2] else "4"))
            at += -at % dtype.itemsize + dtype.itemsize
            return f"%{found[1]}{found[3]}" % read(at - dtype.itemsize, dtype)

        start, at = (int(wave.cells[call.scope[name]][who].view(np.int64).item()) for name in call.operands[2])
        string = bytes(takewhile(bool, (read(address, "u1") for address in count(start)))).decode()
        printed.append(re.sub(r"%([+.\d]*)(l*)([dufg])", conversion, string).replace("%%", "%"))

    monkeypatch.setattr(machine.Wave, "do_call", vprintf)
    x = np.full(3, value)
    kernel = xv.compile(jnp.flip, x, policy="xla", device="h100").kernels[0].printf(0, format, "value", thread=2)
    launch_from_comment(kernel.code, [x, x.copy()])
    assert printed == [f"block 0, thread 2: {expected}\n"]


FUNCTIONS = {
    "pad": lambda x: jnp.pad(x, ((1, 2), (4, 7))),
    "concatenate": lambda x: jnp.concatenate([x[:, :38], -x, x[::-1]], axis=1),
    "pooling": lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (3, 1), (1, 1), "SAME"),
    "pooling along the vector": lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 3), (1, 1), "SAME"),
    "each element twice": lambda x: jnp.repeat(x, 2, axis=1),
    "gather": lambda x: x[x[:, 0].astype("uint32") * 9] + x[:, x[0].astype("int8")],
    "update in place": lambda x: lax.dynamic_update_slice(-x, x[:8], (x[0, 0].astype(int), 0)),
    "scatter": lambda x: [
        op(x[0].astype(int)) for op in attrgetter("set", "max", "min")(x.astype(int).at[jnp.arange(3)])
    ],
    "scatter of floats": lambda x: x.at[x[:, 0].astype(int)].max(x[::-1]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_branches_and_loops_within_a_vector(card, name):
    x = np.random.default_rng(0).integers(-9, 10, (48, 64)).astype("f4")
    test_dynamic.assert_same(
        xv.compile(FUNCTIONS[name], x, device=card)(x), jax.device_get(jax.jit(FUNCTIONS[name])(x))
    )


def test_a_sum_that_a_loop_does_not_change_is_computed_once(card):
    compiled = program(
        "p = f32[8,40] parameter(0); z = f32[] constant(0); r = f32[8] reduce(p, z), dimensions={1}, to_apply=add_f32;"
        "b = f32[8,40] broadcast(r), dimensions={0}; d = f32[8,40] subtract(p, b)",
        card,
    )
    (kernel,), launch = compiled.kernels, Launch(8, (1, 1, 1))
    fused, at = kernel.schedule.computation, (launch.thread, loop("s0", 40))
    kernel = kernel.replace(Schedule(fused, card, launch, (Move(outputs(fused)[0][at], element(fused.root, at)),)))
    assert agrees(compiled, kernel)
    executed = launch_from_comment(kernel.code, [np.zeros(320, "f4"), np.zeros(320, "f4")])
    assert 40 <= sum(n for instruction, n in executed.items() if instruction.text.startswith("ld.global")) <= 80


def test_computations_that_call_others(card):
    """A map whose computation has a call, a tuple and a bitcast; and starts of a slice that are too wide for an int."""
    hlo = """
    pair { a = f32[] parameter(0)  n = f32[] negate(a)  ROOT t = (f32[], f32[]) tuple(n, a) }
    mapped { a = f32[] parameter(0)  c = (f32[], f32[]) call(a), to_apply=pair  n = f32[] get-tuple-element(c), index=0
      bits = s32[] bitcast-convert(n)  one = s32[] constant(1)  ROOT s = s32[] add(bits, one) }
    ENTRY main { x = f32[9,9] parameter(0)  i = u64[] parameter(1)  j = u64[] parameter(2)
      part = f32[4,4] dynamic-slice(x, i, j), dynamic_slice_sizes={4,4}
      ROOT m = s32[4,4] map(part), dimensions={0,1}, to_apply=mapped }"""
    x = np.arange(81, dtype="f4").reshape(9, 9)
    got = xv.compile(hlo, device=card)(x, np.uint64(2**63 + 1), np.uint64(2))
    np.testing.assert_array_equal(got, (-x[5:, 2:6]).view("i4") + 1)


@pytest.mark.parametrize("policy", ["xla", "tuned"])
def test_a_reducer_of_several_results_with_no_identity(card, policy):
    """The reducer is an associative sum in disguise, so partial results carry a flag and the init is combined last."""

    def function(x):
        return lax.reduce((x, -x), (5, 7), lambda a, b: (a[0] + b[0] + 1, a[1] + b[1] + 2), (1,))

    x = np.random.default_rng(0).integers(-9, 10, (6, 700), np.int32)
    got = xv.compile(function, x, device=card, policy=policy)(x)
    np.testing.assert_array_equal(got, [x.sum(1) + 705, 1407 - x.sum(1)])
