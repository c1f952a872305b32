"""What the lowering does itself, so that a schedule's kernel needs only a few of LLVM's passes."""

import re

import jax.numpy as jnp
import numpy as np
import pytest

import xlaviz as xv
from tests.schedule.fusions import program, transpose, written_by
from xlaviz.codegen.toolchain import nvptx
from xlaviz.codegen.toolchain.sass import assemble, disassemble


def test_a_tiles_corner_is_found_outside_its_loops():
    (kernel,) = written_by("transpose", transpose((4797, 3770), (1, 0)), "h100").kernels
    assert re.search(r'u(div|rem) i32 %"bl_x"', kernel.llvm)
    loops = [block for block in re.split(r"\n(?=\S)", kernel.llvm) if re.search(r"\b(phi|load|store)\b", block)]
    assert loops and not any(re.search("udiv|urem", block) for block in loops)


def test_the_copies_of_an_unrolled_load_share_one_address_and_read_through_the_cache():
    (kernel,) = written_by("transpose", transpose((4797, 3770), (1, 0)), "h100").kernels
    bases = re.findall(r"ld\.global\.nc\S+\s+%\w+, \[(%\w+)", kernel.ptx)
    assert len(bases) == 8 and len(set(bases)) == 1


def test_a_remainder_in_a_long_loop_is_taken_in_32_bits():
    body = (
        "p = s8[3000] parameter(0); q = s8[50021] parameter(1); x = s8[3000,50021] broadcast(p), dimensions={0};"
        "y = s8[3000,50021] broadcast(q), dimensions={1}; s = s8[3000,50021] add(x, y); t = s8[150,1000420] reshape(s);"
        "z = s8[] constant(0); r = s8[150] reduce(t, z), dimensions={1}, to_apply=add_s8"
    )
    (kernel,) = written_by("row", body, "h100").kernels
    assert re.search(r"mul\.(hi|wide)\.[su]32", kernel.ptx) and not re.search(r"mul\.hi\.[su]64", kernel.ptx)


def test_logic_on_comparisons_stays_in_predicates():
    x = np.array([0, 1, 2, np.nan, 5, -1], np.float32)
    compiled = xv.compile(lambda x: jnp.where(~(x > 0) & (x != x) | (x == 2) ^ (x > 1), x, 7), x, device="h100")
    np.testing.assert_array_equal(compiled(x), np.where(~(x > 0) & (x != x) | (x == 2) ^ (x > 1), x, 7))
    assert not re.search(r"(and|or|xor) i8", compiled.kernels[0].llvm)


@pytest.mark.parametrize(
    "body",
    [
        transpose((3001, 2002), (1, 0), "s8"),
        transpose((40, 50, 60, 70), (0, 3, 1, 2), "f16"),
        "p = f32[5000,3001] parameter(0); r = f32[5000,3001] reverse(p), dimensions={1}",
        "p = f16[7001,998] parameter(0); q = f16[7001,33] parameter(1);"
        "c = f16[7001,1031] concatenate(p, q), dimensions={1}",
    ],
    ids=["bytes", "planes", "reversed", "joined"],
)
def test_ptxas_makes_about_as_many_instructions_as_after_the_standard_pipeline(body):
    def instructions(ptx):
        return len(re.findall(r"/\*[0-9a-f]{4}\*/\s+(?!NOP)\S", disassemble(assemble(ptx, "sm_90"))))

    (kernel,) = program(body, "h100", "tuned").kernels
    assert 0 < instructions(kernel.ptx) <= 1.15 * instructions(nvptx.ptx(kernel.code._module, "sm_90"))
