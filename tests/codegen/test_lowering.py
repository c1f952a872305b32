"""The lowering on schedules written by hand, so that no emitter's choices stand between it and numpy."""

import re

import numpy as np
import pytest

from xlaviz.codegen.code import Code
from xlaviz.errors import ScheduleError
from xlaviz.hlo.memory import index_at
from xlaviz.hlo.parser import parse
from xlaviz.hlo.reference import evaluate
from xlaviz.hlo.shape import F32, Shape
from xlaviz.ir.accesses import trace
from xlaviz.ir.body import Buffer, Launch, element
from xlaviz.runtime import simulator
from xlaviz.schedule.device import DEVICES
from xlaviz.schedule.expand import expand
from xlaviz.schedule.steps import Accumulate, Barrier, Move, Schedule, Shuffle, loop, outputs

ADD = "add { a = f32[] parameter(0) \n b = f32[] parameter(1) \n ROOT c = f32[] add(a, b) }"
# Associative and commutative, with no identity that a table knows, and not idempotent.
ODD = """odd { a = s32[] parameter(0) \n b = s32[] parameter(1) \n one = s32[] constant(1)
    c = s32[] add(a, b) \n ROOT d = s32[] add(c, one) }"""

BODIES = {
    "reverse": "x = f32[5,16] parameter(0); ROOT r = f32[5,16] reverse(x), dimensions={1}",
    "ragged": "x = u8[7,11] parameter(0); ROOT r = u8[11,7] transpose(x), dimensions={1,0}",
    "pad": "x = f16[5,7] parameter(0); c = f16[] constant(3); ROOT p = f16[12,11] pad(x, c), padding=-2_1_2x1_-3_1",
    "concatenate": "x = s32[3,5] parameter(0); y = s32[3,8] parameter(1); "
    "ROOT c = s32[3,44] concatenate(x, y, x, y, y, x, x), dimensions={1}",
    "gather": "x = f32[9,6] parameter(0); i = s8[13,1] parameter(1); ROOT g = f32[13,3] gather(x, i), offset_dims={1}, "
    "collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,3}",
    "update": "x = f32[6,9] parameter(0); u = f32[2,4] parameter(1); i = u64[] parameter(2); "
    "ROOT d = f32[6,9] dynamic-update-slice(x, u, i, i)",
    "window": "x = f32[6,9] parameter(0); z = f32[] constant(0); "
    "ROOT w = f32[6,9] reduce-window(x, z), window={size=3x3 pad=1_1x1_1}, to_apply=add",
    "nested folds": "x = f32[6,20] parameter(0); z = f32[] constant(0); "
    "s = f32[6] reduce(x, z), dimensions={1}, to_apply=add; b = f32[6,20] broadcast(s), dimensions={0}; "
    "m = f32[6,20] multiply(x, b); t = f32[6] reduce(m, z), dimensions={1}, to_apply=add; "
    "c = f32[6,20] broadcast(t), dimensions={0}; ROOT r = f32[6,20] add(c, m)",
    "fold by lane in a fold": "x = f32[9] parameter(0); z = f32[] constant(0); "
    "w = f32[9] reduce-window(x, z), window={size=3 pad=1_1}, to_apply=add; "
    "b = f32[4,9] broadcast(w), dimensions={1}; ROOT r = f32[9] reduce(b, z), dimensions={0}, to_apply=add",
    "dot": "x = bf16[6,5] parameter(0); y = bf16[5,8] parameter(1); "
    "ROOT d = f32[6,8] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
    "table": "c = s16[2,3] constant({{1,2,3},{4,5,6}}); i = s16[2,3] iota(), iota_dimension=1; "
    "ROOT s = s16[2,3] multiply(c, i)",
    "complex": "x = c128[18] parameter(0); r = c128[18] reverse(x), dimensions={0}; ROOT m = c128[18] multiply(x, r)",
}


def computation(body):
    return parse(f"{ADD}\n{ODD}\nENTRY e {{\n{body.replace('; ', chr(10))}\n}}").entry


def flat(fused, width, device="h100"):
    (out,) = outputs(fused)
    launch = Launch(5, (-(-out.shape.size // (5 * width)), 1, 1))
    position = (launch.block * 5 + launch.thread) * width + loop("s0", width)
    index = index_at(out.shape, position)
    move = Move(out[index], element(fused.root, index), (position < out.shape.size,))
    return Schedule(fused, DEVICES[device], launch, (move,), vector_size=width)


def check(schedule):
    fused, rng = schedule.computation, np.random.default_rng(0)
    arrays = [rng.integers(0, 12, p.shape.dims).astype(p.dtype.numpy) for p in fused.parameters]
    result = np.zeros(fused.root.shape.dims, fused.root.dtype.numpy)
    simulator.run(Code(schedule), [array.ctypes.data for array in (*arrays, result)])
    np.testing.assert_array_equal(result, evaluate(fused, *arrays))


@pytest.mark.parametrize("width", [1, 3, 8])
@pytest.mark.parametrize("name", BODIES)
def test_vectors_of_any_width_give_the_reference_result(name, width):
    check(flat(computation(BODIES[name]), width))


@pytest.mark.parametrize("name", BODIES)
def test_both_gpus_take_the_same_body(name):
    fused = computation(BODIES[name])
    assert ".entry" in Code(flat(fused, 4, "t4")).ptx
    assert "s_endpgm" in Code(flat(fused, 4, "mi300")).gcn


def test_a_reversed_read_is_one_wide_access_in_the_list_and_in_the_code():
    schedule = flat(computation(BODIES["reverse"]), 4)
    assert [access.width for access in trace(expand(schedule)).accesses] == [16, 16]
    assert len(re.findall(r"(?:ld|st)\.global\S*\.(?:v4\.[fb]32|v2\.b64)", Code(schedule).ptx)) == 2


def test_a_misaligned_read_is_split_where_alignment_ends():
    schedule = flat(computation("x = f32[41] parameter(0); ROOT s = f32[40] slice(x), slice={[1:41]}"), 4)
    assert [run.width for run in trace(expand(schedule)).accesses[0].runs] == [1, 2, 1]
    check(schedule)


def summed(fused, device, width):
    """Two warps reduce a row: shuffles, then shared memory."""
    reduce, warp = fused.root, DEVICES[device].warp
    launch = Launch(2 * warp, (3, 1, 1))
    t, b, dtype = launch.thread, launch.block, reduce.dtype
    own, total = (Buffer(name, "local", Shape(dtype), reduce=reduce) for name in ("own", "total"))
    shared = Buffer("warps", "shared", Shape.array(dtype, [2]), reduce=reduce)
    column = (loop("s0", 3) * 2 * warp + t) * width + loop("s1", width)
    steps = (
        Accumulate(own[()], element(reduce.operands[0], (b, column)), (column < 150,)),
        *(Shuffle(own[()], (t % warp ^ 2**n).expr) for n in range(warp.bit_length() - 1)),
        Move(shared[t // warp], own[()], ((t % warp).equals(0),)),
        Barrier(),
        Accumulate(total[()], shared[loop("s0", 2)]),
        Move(outputs(fused)[0][b], element(reduce, [b]), (t.equals(0),), {reduce: total[()]}),
    )
    return Schedule(fused, DEVICES[device], launch, steps, vector_size=width)


@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize("device", ["h100", "mi300"])
@pytest.mark.parametrize(("dtype", "reducer"), [("f32", "add"), ("s32", "odd")])
def test_a_split_reduction_counts_its_init_once(dtype, reducer, device, width):
    body = f"x = {dtype}[3,150] parameter(0); i = {dtype}[] constant(7); ROOT r = {dtype}[3] reduce(x, i)"
    schedule = summed(computation(f"{body}, dimensions={{1}}, to_apply={reducer}"), device, width)
    check(schedule)
    assert ("shfl.sync.bfly" if device == "h100" else "ds_bpermute") in Code(schedule).assembly


def test_traced_assembly_names_the_instruction_behind_a_line():
    traced = Code(flat(computation("x = f32[40] parameter(0); ROOT twice = f32[40] multiply(x, x)"), 1)).traced
    (line,) = re.findall(r"\.loc\s+1 (\d+) .*\n\s*mul\.rn\.f32", traced.assembly)
    assert traced.sites[int(line) - 1] == (0, "twice")


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (Buffer("big", "shared", Shape.array(F32, [300, 300])), "360000 bytes of shared memory"),
        (Buffer("flat", "shared", Shape.array(F32, [4])), "with 2 indices"),
        (Buffer("x", "input", Shape.array(F32, [5, 16])), "read only"),
    ],
)
def test_a_malformed_schedule_is_refused_with_its_cause(buffer, message):
    fused = computation(BODIES["reverse"])
    schedule = Schedule(
        fused, DEVICES["h100"], Launch(1, (1, 1, 1)), (Move(buffer[0, 0], element(fused.root, (0, 0))),)
    )
    with pytest.raises(ScheduleError, match=message):
        _ = Code(schedule).ptx


@pytest.mark.parametrize(("width", "alignment"), [(4, 16), (8, 32), (12, 64)])
def test_a_vector_on_the_stack_is_as_aligned_as_its_loads_assume(width, alignment):
    code = Code(flat(computation(BODIES["concatenate"]), width))
    assert set(re.findall(rf"alloca <{width} x i32>, align (\d+)", code.llvm)) == {str(alignment)}


def test_so_is_an_array_of_vectors_that_were_loaded_ahead():
    body = "x = f32[3,150] parameter(0); i = f32[] constant(7); ROOT r = f32[3] reduce(x, i), dimensions={1}"
    assert "alloca [3 x <5 x float>], align 32" in Code(summed(computation(f"{body}, to_apply=add"), "h100", 5)).llvm
