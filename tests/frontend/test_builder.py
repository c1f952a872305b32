"""What the builder makes of each construct, what it refuses, and the faults that only some kernels can have."""

import _thread
import threading
from contextlib import nullcontext

import numpy as np
import pytest

from tests.frontend.test_builder_random import check
from tests.frontend.toy import Program, build
from xlaviz.codegen.code import Code
from xlaviz.errors import ArgumentError, LimitError
from xlaviz.frontend.builder import Builder, SourceError, Variable
from xlaviz.hlo.shape import F32, F64, PRED, S32, U32, Shape
from xlaviz.indexing.evaluate import evaluate
from xlaviz.ir import body as ir
from xlaviz.ir.accesses import trace
from xlaviz.runtime import interleaving, safety
from xlaviz.runtime.checker import SimulationError
from xlaviz.runtime.interleaving import record, simulate
from xlaviz.schedule.device import DEVICES

H100 = DEVICES["h100"]
SIZES = {"x": 64, "y": 64, "s": 64, "l": 2}
STORE = ("store", "y", "i", 1)


def loop(start, test, step, *body):
    return [("=", "i", start), ("loop", test, list(body), [("=", "i", step)], True)]


def kinds(body):
    return {type(statement) for statement in ir.walk(body.statements)} & {ir.For, ir.While}


@pytest.mark.parametrize(
    ("statements", "wanted"),
    [
        (loop("tid", ("<", "i", 60), ("add", "i", 8), STORE), {ir.For}),
        (loop(("add", "tid", 9), ("unsigned", ">", "i", 0), ("subtract", "i", 1), STORE), {ir.For}),
        (loop(0, ("<", "i", 5), ("add", "i", 1), ("store", "y", ("shift-left", 1, "i"), 0)), set()),
        (loop(32, (">", "i", 0), ("divide", "i", 2), STORE), set()),
        (loop(1, ("<=", "i", "tid"), ("multiply", "i", 2), STORE), set()),
        (loop(0, ("<", "i", 8), ("add", "i", 1), ("if", (">", "i", "tid"), [("break",)], []), STORE), set()),
        (loop(0, ("<", "i", 8), ("add", "i", 1), ("if", (">", "i", "tid"), [("continue",)], []), STORE), {ir.For}),
    ],
)
def test_loops_on_formulas_keep_their_indices_as_formulas(statements, wanted):
    body = build(Program(statements, 1, 8, SIZES))
    assert kinds(body) == wanted
    assert not body.runtime


def test_a_loop_on_data_is_a_while_loop():
    assert kinds(build(Program(loop(0, ("<", "i", ("load", "x", 0)), ("add", "i", 1), STORE), 1, 8, SIZES))) == {
        ir.While
    }


def test_a_nest_that_is_too_large_to_unroll_stays_loops():
    nest = [("=", "a", ("add", "a", ("load", "x", ("add", "i", "k"))))]
    for n in "kji":
        body = [("if", (">", n, "tid"), [("break",)], []), *nest]
        nest = [("=", n, 0), ("loop", ("<", n, 20), body, [("=", n, ("add", n, 1))], True)]
    program = Program([*nest, ("store", "y", "tid", "a")], 1, 64, SIZES)
    simulate(code := Code(build(program)), values := np.ones((2, 64), "i4"))
    assert values[1].tolist() == [min(thread + 1, 20) ** 3 for thread in range(64)]
    assert ir.While in kinds(code.body)


def test_an_early_return_guards_what_follows_as_it_would_be_written():
    leave = ("if", ("||", (">=", "tid", 20), (">=", "bid", 3)), [("exit",)], [])
    (access,) = trace(build(Program([leave, ("store", "y", "tid", 1)], 4, 32, SIZES))).accesses
    assert [(str(e), lo, hi) for e, lo, hi in access.place.guards] == [("th_x", 0, 19), ("bl_x", 0, 2)]


def test_an_unsigned_index_wraps_only_where_it_can():
    b = Builder("k", H100, 1, 32)
    x, t = b.array("x", Shape.array(F32, [32])), b.convert(b.thread_index(0), U32)

    def read():
        b.load(b.subscript(x, b.apply("subtract", t, 1)))

    b.if_(b.compare(">", t, 0), read)
    read()
    body = b.finish()
    guarded, bare = (access.cell.offset for access in trace(body).accesses)
    assert guarded == body.launch.variables[0] - 1
    assert evaluate(bare, {body.launch.variables[0]: 0}) == 2**32 - 1


def test_types_are_unified_round_a_loop_and_arrays_swap_in_an_unrolled_one():
    b = Builder("k", H100, 1, 1, unify=lambda a, b: F64)
    arrays = tuple(b.array(name, Shape.array(F32, [1])) for name in "xy")
    total, pair = Variable("total"), Variable("pair")
    b.assign(total, b.constant(S32, 1))
    b.assign(pair, arrays)

    def step(_):
        source, destination = (b.subscript(array, 0) for array in b.read(pair))
        b.store(destination, b.apply("add", b.load(source), 1))
        b.assign(pair, b.read(pair)[::-1])

    ends = [b.constant(S32, n) for n in (0, 5, 1)]
    b.for_range(*ends, step)
    b.for_range(*ends, lambda _: b.assign(total, b.load(b.subscript(arrays[0], 0))))
    assert b.read(total).dtype is F64
    simulate(Code(b.finish()), values := np.zeros((2, 1), "f4"))
    assert values.tolist() == [[4], [5]]


@pytest.mark.parametrize("steps", [3, 101])
def test_each_thread_chooses_its_arrays_and_swaps_them_in_a_loop(steps):
    b = Builder("k", H100, 1, 4)
    x, y, z = (b.array(name, Shape.array(S32, [4])) for name in "xyz")
    t, pair = b.thread_index(0), Variable("pair")
    b.assign(pair, b.if_(b.compare("<", t, 1), lambda: (x, y), lambda: (y, z)))

    def step(_):
        source, destination = (b.subscript(array, t) for array in b.read(pair))
        b.store(destination, b.apply("add", b.load(source), 1))
        b.assign(pair, b.read(pair)[::-1])

    b.for_range(*(b.constant(S32, n) for n in (0, steps, 1)), step)
    b.atomic("add", b.subscript(b.read(pair)[0], t), b.constant(S32, 1000))
    simulate(code := Code(b.finish()), values := np.zeros((3, 4), "i4"))
    assert values.T.tolist() == [[steps - 1, steps + 1000, 0], *[[0, steps - 1, steps + 1000]] * 3]
    assert safety.verify_safety(code)


def test_an_array_that_a_loop_first_chooses_late_is_accessed_in_later_iterations():
    b = Builder("k", H100, 1, 1)
    x, y, z = (b.subscript(b.array(name, Shape.array(S32, [1])), 0) for name in "xyz")
    b.assign(cell := Variable("cell"), x)

    def step(i):
        b.atomic("add", b.read(cell), b.constant(S32, 1))
        b.if_(b.compare("==", i, 0), lambda: b.assign(cell, y))
        b.if_(b.compare("==", i, 90), lambda: b.assign(cell, z))

    b.for_range(*(b.constant(S32, n) for n in (0, 100, 1)), step)
    simulate(Code(b.finish()), values := np.zeros((3, 1), "i4"))
    assert values.ravel().tolist() == [1, 90, 9]


def recurse(b):
    b.call(lambda: recurse(b))


def choose(b):
    arrays = [b.shared("p", Shape.array(dtype, [4])) for dtype in (F32, S32)]
    b.if_(b.compare("<", b.thread_index(0), 3), lambda: arrays[0], lambda: arrays[1])


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (recurse, "Write it as a loop"),
        (choose, "different types"),
        (lambda b: b.break_(), "not inside a loop"),
        (lambda b: b.read(Variable("n")), "n is used before"),
        (lambda b: b.shared("big", Shape.array(F32, [20_000])), "80,000 bytes"),
        (lambda b: b.local("big", Shape.array(F64, [10**9])), "local arrays"),
        (lambda b: b.load(b.shared("s", Shape.array(F32, [2, 2]))), "2 more indices"),
        (lambda b: b.subscript(b.shared("s", Shape.array(F32, [2])), b.constant(F32, 1)), "must be an integer"),
        (lambda b: b.apply("sqrt", b.thread_index(0)), "no operation sqrt on int32"),
        (lambda b: b.print("%s", [b.lane()]), "not a conversion"),
        (lambda b: b.print("%d", [b.constant(F32, 1)]), "does not fit"),
        (lambda b: b.shuffle("up", -1, b.lane(), 1, 5), "power of two"),
    ],
)
def test_a_refusal_quotes_the_line(action, words):
    b = Builder("k", H100, 1, 32)
    b.source("k.py", "first\n  the second", 6)
    b.at("k.py", 7)
    with pytest.raises(SourceError, match=rf"k.py, line 7: .*{words}.*\n    the second"):
        action(b)


@pytest.mark.parametrize("launch", [(0, 1), (1, (32, 33)), ((1, 70_000), 1), (1.0, 1), (1, (1, 1, 1, 1)), (1, 1, -4)])
def test_a_launch_that_no_gpu_takes_is_refused(launch):
    with pytest.raises(ArgumentError):
        Builder("k", H100, *launch)


def fault_of(b, *arguments):
    with pytest.raises(SimulationError) as caught:
        simulate(Code(b.finish()), arguments)
    return caught.value.counterexample


def test_a_misaligned_vector_and_one_that_passes_the_end():
    for start, kind in ((2, "misaligned"), (4, "out of bounds")):
        b = Builder("k", H100, 1, 1)
        b.load_vector(b.advance(b.pointer(b.array("x", Shape.array(F32, [7]))), start), 4)
        assert fault_of(b, np.zeros(7, "f4")).kind == kind


def test_a_constant_array_is_read_within_its_bounds():
    b = Builder("k", H100, 1, 4)
    index = b.load(b.subscript(b.array("x", Shape.array(S32, [1])), 0))
    b.print("%r", [b.load(b.subscript(b.constant_array("table", np.arange(3)), index))])
    assert "at index 2000000000, where its length is 3" in fault_of(b, np.array([2 * 10**9], "i4")).words


def test_lines_are_printed_in_thread_order_before_an_assertion_fails(capsys):
    b = Builder("k", H100, 1, 3)
    t = b.thread_index(0)
    b.print("%2d%% ", [t])
    b.print("%.1f %r\n", [b.convert(t, F32), b.convert(t, PRED)])
    b.assert_(b.compare("!=", t, 2), "t is {2}")
    assert "thread 2 fails an assertion (t is {2})" in fault_of(b).words
    assert capsys.readouterr().out == " 0% 0.0 0\n 1% 1.0 1\n 2% 2.0 1\n"


def test_a_warp_barrier_orders_only_the_lanes_of_its_mask():
    """Three lanes read a cell. The first and the last synchronise, and then the first writes it."""
    start = [("store", "s", "tid", 0), ("barrier",), ("=", "a", ("load", "s", 0))]
    write = ("if", ("==", "tid", 0), [("store", "s", 0, 1)], [])
    assert check(Program([*start, ("if", ("!=", "tid", 1), [("syncwarp", 5)], []), write], 1, 3, SIZES)) == {"race"}
    chain = [("if", (">", "tid", 0), [("syncwarp", 6)], []), ("if", ("!=", "tid", 1), [("syncwarp", 5)], [])]
    assert not check(Program([*start, *chain, write], 1, 3, SIZES))


@pytest.mark.parametrize("has_fences", [True, False])
def test_threads_take_turns_at_a_lock(has_fences):
    b = Builder("k", H100, 3, 40)
    lock, total = (b.subscript(b.array(name, Shape.array(S32, [1])), 0) for name in ("lock", "total"))
    free, taken, fence = b.constant(S32, 0), b.constant(S32, 1), b.fence if has_fences else int
    b.loop(lambda: b.atomic("compare-exchange", lock, free, taken), int)
    fence()
    b.store(total, b.apply("add", b.load(total), 1))
    fence()
    b.atomic("exchange", lock, free)
    values = np.zeros((2, 1), "i4")
    if has_fences:
        simulate(code := Code(b.finish()), values)
        assert (values.tolist(), safety.verify_safety(code).status) == ([[0], [120]], "unknown")
    else:
        assert fault_of(b, *values).kind == "race"


def test_a_loop_of_compare_exchange_may_start_from_a_plain_read():
    b = Builder("k", H100, 2, 40)
    cell, seen, old = b.subscript(b.array("x", Shape.array(S32, [1])), 0), Variable("seen"), Variable("old")
    b.assign(old, b.load(cell))

    def attempt():
        b.assign(seen, guess := b.read(old))
        b.assign(old, b.atomic("compare-exchange", cell, guess, b.apply("add", guess, 2)))

    b.loop(lambda: b.compare("!=", b.read(old), b.read(seen)), attempt, test_first=False)
    simulate(Code(b.finish()), [x := np.zeros(1, "i4")])
    assert x == 160


@pytest.mark.parametrize(
    ("index", "value", "passes", "status"),
    [
        (0, 1, True, "proved"),
        ("bid", ("load", "x", "bid"), True, "unknown"),
        ("bid", ("load", "x", "tid"), False, "refuted"),
        ("tid", ("load", "x", "tid"), False, "refuted"),
    ],
)
def test_threads_may_repeat_a_store_of_a_constant_or_within_a_block_of_equal_bits(index, value, passes, status):
    code = Code(build(Program([("store", "y", index, value)], 2, 64, SIZES)))
    with nullcontext() if passes else pytest.raises(SimulationError, match="writes it"):
        simulate(code, np.arange(128, dtype="i4").reshape(2, 64))
    assert safety.verify_safety(code).status == status


ENDLESS = [
    loop("tid", ("unsigned", ">=", "i", 0), ("subtract", "i", 1)),
    loop(0, 1, 0, ("barrier",)),
    loop(0, ("==", ("load", "x", 0), 0), 0),
]


@pytest.mark.parametrize("statements", ENDLESS)
def test_an_endless_loop_is_a_fault_and_is_never_proved(monkeypatch, statements):
    monkeypatch.setattr(interleaving, "MAX_SPINS", 2**18)
    code = Code(build(Program(statements, 2, 64, SIZES)))
    with pytest.raises(SimulationError, match="taken to be endless"):
        simulate(code, np.zeros((2, 64), "i4"))
    assert safety.verify_safety(code).status == "unknown"


@pytest.mark.parametrize(
    "statements", [*ENDLESS, loop(0, ("<", "i", 2**30), ("add", "i", 1), ("=", "a", ("load", "x", 0)))]
)
def test_ctrl_c_stops_a_loop(statements):
    run = interleaving.Run(Code(build(Program(statements, 1, 64, SIZES))), np.zeros((2, 64), "i4"), [range(1)], True)
    (timer := threading.Timer(0.05, _thread.interrupt_main)).start()
    with pytest.raises(KeyboardInterrupt):
        run.finish(spins=2**32)
    timer.join()


def test_arrays_that_the_code_could_overrun_and_launches_that_would_take_hours_are_refused():
    code = Code(build(Program([STORE], 1, 1, SIZES)))
    for array in (np.zeros(63, "i4"), np.zeros(128, "i4")[::2], np.frombuffer(bytes(256), "i4"), [0] * 64):
        with pytest.raises(ArgumentError):
            simulate(code, [np.zeros(64, "i4"), array])
    with pytest.raises(LimitError):
        simulate(Code(build(Program([STORE], 2**30, 1024, SIZES))), np.zeros((2, 64), "i4"))


def test_a_recording_has_each_access_with_its_iterations():
    statements = loop(0, ("<", "i", ("load", "x", "tid")), ("add", "i", 1), ("store", "y", "i", ("add", "tid", 5)))
    x = np.arange(64, dtype="i4")
    found = record(Code(build(Program(statements, 3, 3, SIZES))), [x, x.copy()], range(1, 2))
    stores = np.array([isinstance(site, ir.Store) for site in found.sites])[found.site]
    rows = np.column_stack([found.block, found.thread, found.offset, found.bits, found.iterations])[stores]
    assert found.is_complete
    assert rows.tolist() == [[1, 1, 0, 6, 0], [1, 2, 0, 7, 0], [1, 2, 1, 7, 1]]


def test_a_fault_that_needs_no_data_is_refuted_and_one_that_does_is_not():
    def status(*statements):
        return safety.verify_safety(Code(build(Program(list(statements), 1, 64, SIZES)))).status

    gather = ("store", "y", "tid", ("load", "x", ("load", "x", "tid")))
    assert status(gather) == "unknown"
    assert status(gather, ("store", "s", ("add", "tid", 1), 0)) == "refuted"
    assert status(("store", "y", ("load", "x", "tid"), 0)) == "unknown"
    assert (
        status(("if", ("load", "x", 0), [("store", "s", "tid", 0)], []), ("=", "a", ("load", "s", "tid"))) == "unknown"
    )
    assert status(("store", "y", "tid", ("load", "x", ("and", ("load", "x", "tid"), 63)))) == "proved"


def test_a_fault_in_one_block_of_millions_is_found():
    own, n = ("add", "tid", ("multiply", "bid", 64)), 64 * 2_000_000
    statements = [("store", "s", "tid", ("load", "x", own)), ("if", ("!=", "bid", 1_234_567), [("barrier",)], [])]
    program = Program([*statements, ("=", "a", ("load", "s", 0))], n // 64, 64, SIZES | {"x": n})
    fault = safety.verify_safety(Code(build(program))).counterexample
    assert (fault.kind, fault.block) == ("race", 1_234_567)
