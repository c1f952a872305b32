import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import xlaviz as xv


def printed(capsys, function, x, *arguments, **who):
    program = xv.compile(function, x, policy="xla")
    result = program.replace(program.kernels[0].printf(*arguments, **who))(x)
    np.testing.assert_array_equal(result, program(x))
    return capsys.readouterr().out.splitlines()


def test_thread_0_of_block_0_prints_its_cells_and_values(capsys, each_backend):
    x = np.arange(40 * 50, dtype=np.float32).reshape(40, 50)
    lines = printed(capsys, jnp.transpose, x, "shared_read")
    assert lines == [f"block 0, thread 0: s0={s} shared[{4 * s}, 0] = {x[0, 4 * s]:g}" for s in range(8)]


@pytest.mark.parametrize(
    ("value", "format", "text"),
    [
        (np.int8(-3), "%d", "-3"),
        (np.int8(-3), "%x", "fffffffd"),
        (np.uint8(200), "%05d", "00200"),
        (np.uint32(2**32 - 1), "%u%%", "4294967295%"),
        (np.int64(-(2**40)), "%lld", "-1099511627776"),
        (np.True_, "%d", "1"),
        (np.float16(0.1), "%.10f", "0.0999755859"),
        (ml_dtypes.bfloat16(3.5), "%e", "3.500000e+00"),
        (np.complex64(1 - 2j), "%g%+gj", "1-2j"),
    ],
)
def test_arguments_are_promoted_as_in_c(capsys, backend, value, format, text):
    assert printed(capsys, jnp.flip, np.full(3, value), 0, format, "value") == [f"block 0, thread 0: {text}"]


def test_chosen_threads_print_formulas_in_order(capsys, backend):
    x = np.zeros(300, np.float32)
    lines = printed(
        capsys, jnp.negative, x, 0, "%d %d", "index", "th_x mod 32", block=range(1, 3), thread=range(1, 99, 40)
    )
    assert lines == [
        f"block {b}, thread {t}: {128 * b + t} {t % 32}" for b, t in [(1, 1), (1, 41), (1, 81), (2, 1), (2, 41)]
    ]


def test_a_shuffle_prints_what_it_leaves(capsys, backend):
    lines = printed(capsys, jnp.sum, np.arange(64, dtype=np.int32), 1, "%d", "value")
    assert lines == [f"block 0, thread 0: {0 + 1 + 32 + 33}"]


def test_lines_are_capped(capsys, backend):
    lines = printed(capsys, jnp.negative, np.zeros(5000, np.float32), 0, block=None, thread=None)
    assert (len(lines), lines[-1]) == (201, "... and 4,800 more lines, which were not kept.")


def test_both_gpus_and_the_checking_simulator_take_it(capsys):
    x = np.ones(9, np.float32)
    program = xv.compile(jnp.negative, x, policy="xla", device="t4")
    kernel = program.kernels[0].printf(0, "%g", "value")
    program.replace(kernel).simulate(x)
    assert capsys.readouterr().out == "block 0, thread 0: -1\n"
    assert "atom.global.add.u64" in kernel.ptx.replace(".relaxed.sys", "")
    assert "atomic_add_x2" in kernel.replace(device="mi300").printf(0).gcn
    assert "if th_x == 0: printf('%g', value)" in str(kernel.schedule)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((5,), "step, 0 to 0"),
        (("shared_read",), "No step"),
        ((0, "%d", "value"), "cannot print a number of type f64"),
        ((0, "%n", "th_x"), "column 1"),
        ((0, "%d %d", "index"), "2 conversions"),
        ((0, "%d", "lane"), "lane"),
    ],
)
def test_a_wrong_request_is_refused(arguments, message):
    kernel = xv.compile(jnp.negative, np.ones(9, np.float32), policy="xla").kernels[0]
    with pytest.raises(xv.Error, match=message):
        kernel.printf(*arguments)
