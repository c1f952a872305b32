import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaviz as xv
from xlaviz.errors import ArgumentError, ScheduleError, UnsupportedError

X = np.random.default_rng(0).random((70, 90), np.float32)
TWINS = """HloModule twins, is_scheduled=true
f { a = f32[64] parameter(0) \n ROOT b = f32[64] negate(a) }
g { c = f32[64] parameter(0) \n ROOT d = f32[64] negate(c) }
ENTRY main {
  x = f32[64] parameter(0)
  first = f32[64] fusion(x), kind=kLoop, calls=f
  ROOT second = f32[64] fusion(first), kind=kLoop, calls=g
}"""


def test_importing_loads_no_heavy_library():
    script = "import sys, xlaviz.cli; assert not {'numpy', 'sympy', 'llvmlite', 'rich'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
    assert all(getattr(xv, name) for name in xv.__all__)


def test_a_kernel_can_be_changed_and_swapped_in(backend):
    program = xv.compile(lambda x: (x + 1).T, X, policy="xla")
    (kernel,) = program.kernels
    assert (kernel.emitter, kernel.shared_shape, program.backend) == ("transpose", (32, 33), backend)
    assert kernel.source_line.startswith(__file__)
    assert "transpose" in kernel.why and ".entry" in kernel.ptx and "define" in kernel.llvm
    mine = kernel.replace(shared_shape=(32, 32))
    changed = program.replace(mine)
    assert [p.kernels[0].shared_shape for p in (program, changed)] == [(32, 33), (32, 32)]
    assert mine.replace(schedule=kernel.schedule).shared_shape == (32, 33)
    np.testing.assert_array_equal(changed(X), (X + 1).T)


def test_what_belongs_to_another_program_is_refused():
    program, other = xv.compile(TWINS, policy="xla", device="t4"), xv.compile(jnp.exp, X, device="t4")
    with pytest.raises(ArgumentError, match="none of this program's fusions"):
        program.replace(other.kernels[0])
    with pytest.raises(ArgumentError, match="is for h100"):
        program.replace(xv.compile(TWINS, policy="xla", device="h100").kernels[0])
    with pytest.raises(ScheduleError, match="not for kernel first"):
        program.kernels[0].replace(schedule=other.kernels[0].schedule)


def test_identical_fusions_share_code_but_are_replaced_alone():
    program = xv.compile(TWINS, policy="xla")
    first, second = program.kernels
    assert (first.name, second.name) == ("first", "second") and first.code is second.code
    assert [k.launch.threads for k in program.replace(second.replace(threads=32)).kernels] == [64, 32]


def test_launches_come_in_order_with_their_loops():
    def function(x):
        return jax.lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x @ x), x).sum()

    program = xv.compile(function, X[:64, :64], device="mi300")
    places = [launch.inside[0].split()[0] if launch.inside else "" for launch in program.launches]
    assert list(dict.fromkeys(places))[-3:] == ["condition", "body", ""]
    assert len(program.launches) == len(program.kernels) + 1
    assert "library call, dot by BLAS" in repr(program) and "simulator" in repr(program)


def test_everything_unsupported_is_named_and_the_rest_explained():
    program = xv.compile("""ENTRY main {
      x = f32[8] parameter(0)
      y = f32[8] exponential(x)
      mystery = f32[8] custom-call(y), custom_call_target="my_op"
      ROOT gathered = f32[16] all-gather(mystery), dimensions={0}
    }""")
    assert [instruction.name for instruction, _ in program.unsupported] == ["mystery", "gathered"]
    assert len(program.kernels) == 1
    with pytest.raises(UnsupportedError, match=r"(?s)line 4.*my_op.*line 5.*all-gather"):
        program(np.zeros(8, np.float32))
    verdict = program.verify()
    assert [answer.status for answer in verdict.answers] == ["proved", "unknown", "unknown"] and not verdict
    assert "%mystery" in verdict.reason and "%gathered" in verdict.reason


def test_a_verdict_names_the_library_calls_that_it_does_not_cover():
    program = xv.compile("""x = f32[8,8] parameter(0)
      product = f32[8,8] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      ROOT y = f32[8,8] negate(product)""")
    verdict = program.verify()
    assert verdict.status == "proved" and verdict.library_calls == ("product",)
    assert "not looked into (%product)" in repr(verdict)
    assert xv.compile(TWINS).verify().reason == ""


def test_a_missing_schedule_is_an_error():
    kernel = xv.compile(TWINS).kernels[0]
    for changes in ({}, {"threads": 32}):
        with pytest.raises(ArgumentError, match="None in place of a schedule"):
            kernel.replace(None, **changes)


def test_a_triton_fusion_shows_xlas_tiles_and_owns_up():
    config = '"kind":"__triton","block_level_fusion_config":{"num_warps":"2","output_tiles":[{"sizes":["16"]}]}'
    text = TWINS.replace(
        "kind=kLoop, calls=f", f'kind=kCustom, calls=f, backend_config={{"fusion_backend_config":{{{config}}}}}'
    )
    first, second = xv.compile(text, policy="xla").kernels
    assert "tiles of 16 and 2 warps" in first.why and "ours, not XLA's" in first.why
    assert second.triton is None


def test_a_benchmark_says_where_it_ran(each_backend):
    timing = xv.compile(TWINS).benchmark(repeats=3)
    assert (timing.backend, timing.bytes) == (each_backend, 512) and timing.seconds > 0
    assert ("simulator" in repr(timing)) == (each_backend == "simulator")


def test_threads_compile_and_call_at_once(backend):
    shared = xv.compile(lambda x: x.max(0), X)

    def work(n):
        x = np.arange(n + 50, dtype=np.int32)
        own = xv.compile(f"ENTRY e {{ x = s32[{x.size}] parameter(0) \n ROOT y = s32[{x.size}] add(x, x) }}")
        return np.array_equal(own(x), 2 * x) and np.array_equal(shared(X + n), (X + n).max(0))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


@pytest.mark.parametrize("options", [{"policy": "fast"}, {"policy": []}, {"device": "v99"}, {"device": 0}])
def test_bad_options(options):
    with pytest.raises(ArgumentError, match=f"{next(iter(options))}="):
        xv.compile(TWINS, **options)
