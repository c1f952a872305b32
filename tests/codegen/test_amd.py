"""AMD's assembly is read, and assembled by LLVM. Its 64-lane schedules run on the simulator."""

import re

import numpy as np
import pytest

import xlaviz as xv
from tests.schedule.fusions import agrees, program, reduce, transpose
from xlaviz.codegen.toolchain import amdgpu, llvm
from xlaviz.hlo.shape import DTYPES
from xlaviz.schedule.cpu.choose import CPU_EMITTERS
from xlaviz.schedule.emit import EMITTERS

EM_AMDGPU = 224
TYPES = ["pred", "s8", "u16", "f16", "bf16", "s32", "f32", "u64", "f64", "c64", "c128"]

FUSIONS = {
    "loop": "p = f32[7,190] parameter(0); n = f32[7,190] negate(p)",
    "stream": "p = f16[70,190] parameter(0); n = f16[70,190] negate(p)",
    "row": reduce((5, 2302), (1,)),
    "rows": reduce((5, 2302), (1,), "f64"),
    "multirow": reduce((37, 16), (1,), "s8", "max"),
    "column": reduce((2, 131, 134), (1,)),
    "columns": reduce((2, 131, 134), (1,), "f16", "max"),
    "small_column": reduce((3, 133, 16), (1,)),
    "slabs": reduce((3001, 3), (1,)),
    "transpose": transpose((2, 70, 131), (0, 2, 1), "f16"),
    "tile": transpose((2, 112, 240), (0, 2, 1), "s8"),
    "span": transpose((3, 1500), (1, 0)),
    "concatenate": "p = f32[5,7] parameter(0); q = f32[5,30] parameter(1); c = f32[5,37] concatenate(p, q), "
    "dimensions={1}",
    "dus": "p = f32[90] parameter(0); u = f32[70] parameter(1); i = s32[] parameter(2);"
    "d = f32[90] dynamic-update-slice(p, u, i)",
    "slices": "p = f32[90] parameter(0); a = f32[70] slice(p), slice={[1:71]}; b = f32[9] slice(p), slice={[80:89]};"
    "t = (f32[70], f32[9]) tuple(a, b)",
    "scatter": "p = f32[8] parameter(0); i = s32[90,1] parameter(1); u = f32[90] parameter(2);"
    "s = f32[8] scatter(p, i, u), to_apply=add_f32, update_window_dims={}, inserted_window_dims={0},"
    " scatter_dims_to_operand_dims={0}, index_vector_dim=1",
}


def instructions(kernel):
    """Return the kernel's opcodes in order, once it is shown to assemble and to keep all its values in registers."""
    with llvm.parsed(kernel.llvm) as parsed, amdgpu._machine(kernel.device.arch) as machine:
        llvm.optimize(parsed, machine, level=2)
        elf = machine.emit_object(parsed)
    assert (elf[:4], int.from_bytes(elf[18:20], "little")) == (b"\x7fELF", EM_AMDGPU)
    for fact in ("wavefront_size: 64", "private_segment_fixed_size: 0", f"workgroup_size: {kernel.launch.threads}"):
        assert re.search(rf"{fact}$", kernel.gcn, re.MULTILINE)
    return re.findall(r"^\t([a-z]\w+)", kernel.gcn, re.MULTILINE)


def folded(dtype, opcode, line):
    """Compile the last line of a module that has a reducer `f` of one operation."""
    scalar = f"{dtype}[]"
    reducer = f"f {{ a = {scalar} parameter(0) b = {scalar} parameter(1) ROOT c = {scalar} {opcode}(a, b) }}"
    return xv.compile(f"HloModule m\n{reducer}\nENTRY e {{ {line} }}", policy="xla", device="mi300")


def test_every_emitter_has_a_case():
    assert FUSIONS.keys() == EMITTERS.keys() - CPU_EMITTERS.keys()


@pytest.mark.parametrize("emitter", FUSIONS)
def test_every_emitter_assembles_and_is_right_with_64_lanes(emitter):
    compiled = program(FUSIONS[emitter], "mi300")
    kernel = compiled.kernels[0]
    kernel = kernel if kernel.emitter == emitter else kernel.replace(emitter=emitter)
    assert "s_endpgm" in instructions(kernel)
    assert agrees(compiled, kernel)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_shuffle_moves_each_32_bits_of_a_value(dtype):
    line = f"p = {dtype}[3,100] parameter(0) z = {dtype}[] parameter(1) r = {dtype}[3] reduce(p, z), dimensions={{1}}"
    compiled = folded(dtype, "or" if dtype == "pred" else "add", f"{line}, to_apply=f")
    assert instructions(compiled.kernels[0]).count("ds_bpermute_b32") == 6 * -(-DTYPES[dtype].bytes // 4)
    x = (np.arange(300).reshape(3, 100) % 130 == 63).astype(DTYPES[dtype].numpy)
    np.testing.assert_array_equal(compiled.simulate(x, x[0, 0]), x.sum(1, dtype=x.dtype))


@pytest.mark.parametrize("emitter", ["row", "column", "transpose"])
def test_shared_writes_are_complete_before_a_barrier(emitter):
    """`s_barrier` waits for no memory access. `s_waitcnt lgkmcnt(0)` waits for those to shared memory."""
    before, after = program(FUSIONS[emitter], "mi300").kernels[0].gcn.split("s_barrier")
    assert "lgkmcnt(0)" in before[before.rindex("ds_write") :]
    assert "ds_read" in after
    assert "ds_read" not in before


@pytest.mark.parametrize(
    ("dtype", "opcode", "atomic"),
    [
        ("f32", "add", "add_f32"),
        ("f64", "add", "add_f64"),
        ("c64", "add", "add_f32"),
        ("s32", "add", "add"),
        ("s32", "maximum", "smax"),
        ("u64", "minimum", "umin_x2"),
        ("u32", "xor", "xor"),
        ("f32", "maximum", "cmpswap"),
        ("bf16", "add", "cmpswap"),
        ("s8", "add", "cmpswap"),
        ("f64", "multiply", "cmpswap_x2"),
    ],
)
def test_a_scatter_uses_the_atomic_that_the_hardware_has(dtype, opcode, atomic):
    line = FUSIONS["scatter"].replace("add_f32", "f").replace("f32", dtype).replace(";", " ")
    found = instructions(folded(dtype, opcode, line).kernels[-1])
    assert {name for name in found if "atomic" in name} == {f"global_atomic_{atomic}"}


def test_printf_from_the_last_lane_of_a_wavefront(capsys):
    compiled = program(FUSIONS["loop"], "mi300")
    kernel = compiled.kernels[0].printf(0, "%d", "th_x mod 64", thread=127)
    assert "global_atomic_add_x2" in instructions(kernel)
    assert agrees(compiled, kernel)
    assert capsys.readouterr().out == "block 0, thread 127: 63\n"


def test_math_is_left_to_the_device_library():
    kernel = program("p = f64[9] parameter(0); e = f64[9] exponential(p)", "mi300").kernels[0]
    assert set(re.findall(r"__ocml_\w+", kernel.gcn)) == {"__ocml_exp_f64"}


def test_a_square_root_is_not_the_bare_approximation():
    assert "v_sqrt_f64" not in program("p = f64[9] parameter(0); e = f64[9] sqrt(p)", "mi300").kernels[0].gcn


@pytest.mark.parametrize("policy", ["xla", "tuned"])
def test_no_axis_of_a_grid_has_more_threads_than_32_bits_count(policy):
    (kernel,) = program(f"p = s8[{2**37}] parameter(0); n = s8[{2**37}] negate(p)", "mi300", policy).kernels
    assert kernel.launch.grid[0] * kernel.launch.threads < 2**32
    assert kernel.verify().status == "proved"
