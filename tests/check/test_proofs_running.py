"""Kernels on which a verdict and the running code could part ways, each held to the value that numpy gives."""

import numpy as np
import pytest

import xlaviz as xv
from tests.check.random_fusions import compiled
from xlaviz.errors import ScheduleError
from xlaviz.indexing.expr import Var
from xlaviz.indexing.index import Index
from xlaviz.runtime.checker import SimulationError
from xlaviz.schedule import Accumulate, Barrier, Draft, Move, Shuffle, loop, repeat
from xlaviz.schedule.steps import wanted

NEGATE = "x = T[8] parameter(0); w = T[8] negate(x)"
POWERS = np.float32(2 ** np.arange(8))


def reduction(reducer="add", init=0):
    operands = f"x = T[8] parameter(0); z = T[] constant({init})"
    return f"{operands}; w = T[] reduce(x, z), dimensions={{0}}, to_apply={reducer}"


class Bench(Draft):
    """A draft for one fusion that also judges and runs its steps."""

    def __init__(self, text, threads=1, blocks=1, device="h100", dtype="f32", donates=False):
        self.program = compiled(text, dtype, device, donates)
        super().__init__(self.program.kernels[0], threads=threads, blocks=blocks)

    def kernel(self, *steps, vector_size=1):
        return self.program.kernels[0].replace(self.schedule(*steps, vector_size=vector_size))

    def simulate(self, kernel, *arguments):
        return self.program.replace(kernel).simulate(*arguments)

    def fault(self, kernel, *arguments):
        with pytest.raises(SimulationError) as caught:
            self.simulate(kernel, *arguments)
        return caught.value.counterexample.kind

    def finish(self, cell, guards=()):
        return Move(self.outputs[0][()], self.result[()], guards, {self.hero: cell})


def kinds(verdict):
    return {answer.counterexample.kind for answer in verdict.answers if answer.counterexample}


@pytest.mark.parametrize("device", ["h100", "cpu"])
@pytest.mark.parametrize("vector_size", [1, 8])
class TestIterationsThatMeet:
    def check(self, d, kernel, expected):
        assert kernel.verify()
        np.testing.assert_array_equal(d.program.replace(kernel)(POWERS), expected)
        np.testing.assert_array_equal(d.simulate(kernel, POWERS), expected)

    def test_the_first_iteration_starts_a_sum_that_the_others_add_to(self, device, vector_size):
        d, s = Bench(reduction(), device=device), loop("s", 8)
        total = d.local(1)[0]
        body = repeat([s], [Accumulate(total, d.source[s], s >= 1), Move(total, d.source[s], s.equals(0))])
        self.check(d, d.kernel(body, d.finish(total), vector_size=vector_size), 255)

    def test_each_iteration_overwrites_what_the_one_before_spilled(self, device, vector_size):
        d, s = Bench(NEGATE, device=device), loop("s", 8)
        cells = d.local(9)
        body = repeat([s], [Move(cells[s], d.result[s]), Move(cells[s + 1], d.result[0])])
        self.check(d, d.kernel(body, Move(d.outputs[0][s], cells[s]), vector_size=vector_size), -POWERS)

    def test_each_iteration_reads_what_the_one_before_wrote(self, device, vector_size):
        d, s = Bench(reduction(), device=device), loop("s", 7)
        sums = d.local(8)
        first, prefix = Move(sums[t := loop("t", 8)], d.source[t]), Accumulate(sums[s + 1], sums[s])
        self.check(d, d.kernel(first, prefix, d.finish(sums[7]), vector_size=vector_size), 255)


@pytest.mark.parametrize("through_a_cell", [False, True])
def test_an_index_past_the_end_of_a_value_is_refuted_though_it_reads_no_memory(through_a_cell):
    d = Bench(
        "x = T[2] parameter(0); z = T[] constant(5); o = T[] constant(6); fives = T[2] broadcast(z), dimensions={};"
        "sixes = T[2] broadcast(o), dimensions={}; w = T[6] concatenate(x, fives, sixes), dimensions={0}",
        threads=6,
    )
    t, cell = d.thread, d.local(1)[0]
    source, out = d.result[t + (t // 3) * (1 - t // 4) * 3], d.outputs[0][t]  # Thread 3 asks for element 6.
    kernel = d.kernel(Move(cell, source), Move(out, cell)) if through_a_cell else d.kernel(Move(out, source))
    assert d.simulate(kernel, POWERS[:2]).tolist() == [1, 2, 5, 6, 6, 6]
    assert kinds(kernel.verify()) == {"wrong value"} and kernel.verify().counterexample.thread == 3


def test_an_index_past_the_end_of_a_broadcast_is_refuted_if_a_binding_reads_it():
    d = Bench("x = T[2] parameter(0); w = T[2,2] broadcast(x), dimensions={0}", threads=1)
    i, cells, (row, column) = loop("s0", 4), d.local(4), wanted(d.result.instruction)
    bindings = {d.result: cells[row * 2 + column]}
    source = d.result[i // 2, i % 2 + i % 2 * (1 - i // 2)]  # Iteration 1 asks for column 2, and gets the next row.
    kernel = d.kernel(Move(cells[i], d.result[i // 2, i % 2]), Move(d.outputs[0][i // 2, i % 2], source, (), bindings))
    assert d.simulate(kernel, POWERS[:2]).tolist() == [[1, 2], [2, 2]]
    assert kinds(kernel.verify()) == {"wrong value"}


def test_a_scatter_that_chooses_its_update_by_the_data_is_unknown():
    d = Bench(
        "x = T[8] parameter(0); at = s32[2,1] parameter(1); v = T[2] parameter(2); w = T[8] scatter(x, at, v), "
        "update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, "
        "to_apply=add",
        threads=2,
    )
    t, start = d.thread, Index(Var("rt0", -1, 8))
    update, runtime = d["v"][(t + start) % 2], {start: d["at"][t, 0]}
    kernel = d.kernel(Accumulate(d.outputs[0][start], update, start.within(0, 7), runtime=runtime, atomic=True))
    assert kernel.verify().status == "unknown" and "the data decide" in kernel.verify().reason


@pytest.mark.parametrize("donates", [False, True])
def test_a_start_that_is_read_from_the_updated_array_races_with_whole_stores(donates):
    d = Bench(
        "x = s32[8] parameter(0); u = s32[1] parameter(1); at = s32[] parameter(2);"
        "one = s32[1] dynamic-slice(x, at), dynamic_slice_sizes={1}; start = s32[] reshape(one);"
        "w = s32[8] dynamic-update-slice(x, u, start)",
        threads=8,
        donates=donates,
    )
    arguments = np.int32([3, 0, 0, 0, 0, 0, 0, 0]), np.int32([9]), np.int32(0)
    whole = d.kernel(Move(d.outputs[0][d.thread], d.result[d.thread]))
    assert kinds(whole.verify()) == {"race"} and d.fault(whole, *(a.copy() for a in arguments)) == "race"
    assert d.program.verify()
    assert d.program.simulate(*arguments).tolist() == [3, 0, 0, 9, 0, 0, 0, 0]


@pytest.mark.parametrize("names_reducer", [False, True])
@pytest.mark.parametrize(
    ("blocks", "clears", "waits", "fault"),
    [(1, True, True, None), (1, True, False, "race"), (2, True, True, "race"), (1, False, True, "unwritten")],
)
def test_a_sum_by_atomic_adds(blocks, clears, waits, fault, names_reducer):
    d = Bench(reduction(), threads=8 // blocks, blocks=blocks)
    i, out = d.block * (8 // blocks) + d.thread, d.outputs[0][()]
    add = Accumulate(out, d.source[i], atomic=d.hero["to_apply"] if names_reducer else True)
    kernel = d.kernel(*[Move(out, d["z"][()], i.equals(0))] * clears, *[Barrier()] * waits, add)
    assert "atomic" in kernel.code.llvm and repr(kernel.report())
    if fault:
        assert d.fault(kernel, POWERS) == fault and fault in kinds(kernel.verify())
    else:
        assert d.simulate(kernel, POWERS) == 255 and kernel.verify().status == "unknown"


def test_atomic_true_needs_a_reducer_behind_the_output():
    d = Bench(NEGATE)
    with pytest.raises(ScheduleError, match="reduce or scatter"):
        d.schedule(Accumulate(d.outputs[0][0], d.result[0], atomic=True))


def test_a_scan_by_doubling_is_not_refuted():
    d = Bench(
        "x = T[8] parameter(0); z = T[] constant(0); xs = T[8,8] broadcast(x), dimensions={1};"
        "zs = T[8,8] broadcast(z), dimensions={}; i = s32[8,8] iota(), iota_dimension=0;"
        "j = s32[8,8] iota(), iota_dimension=1; keep = pred[8,8] compare(j, i), direction=LE;"
        "v = T[8,8] select(keep, xs, zs); w = T[8] reduce(v, z), dimensions={1}, to_apply=add",
        threads=8,
    )
    t, sums = d.thread, d.shared(2, 8)
    steps = [Move(sums[0, t], d.source[t, t])]
    for n in range(3):
        new, old = sums[1 - n % 2, t], n % 2
        steps += [Barrier(), Move(new, sums[old, t]), Accumulate(new, sums[old, t - 2**n], t >= 2**n)]
    kernel = d.kernel(*steps, Move(d.outputs[0][t], sums[1, t]))
    np.testing.assert_array_equal(d.simulate(kernel, POWERS), np.cumsum(POWERS))
    assert kernel.verify().status == "unknown"


@pytest.mark.parametrize(("reducer", "in_order"), [("subtract", -255), ("last", 128)])
def test_a_reducer_that_depends_on_the_order_is_proved_only_as_the_hlo_runs_it(reducer, in_order):
    d, s = Bench(reduction(reducer)), loop("s", 8)
    total, serial = d.local(1)[0], d.kernel(Move(d.outputs[0][()], d.result[()]))
    assert serial.verify() and d.simulate(serial, POWERS) == in_order
    backwards = d.kernel(Accumulate(total, d.source[7 - s]), d.finish(total))
    assert d.simulate(backwards, POWERS) != in_order
    assert backwards.verify().status == "unknown" and "commutative" in backwards.verify().reason


def test_a_reducer_that_keeps_the_last_element_needs_no_other():
    d = Bench(reduction("last"))
    kernel = d.kernel(Accumulate(total := d.local(1)[0], d.source[7]), d.finish(total))
    assert d.simulate(kernel, POWERS) == 128 and kernel.verify().status == "unknown"


@pytest.mark.parametrize(
    ("reducer", "last", "result", "witness"),
    [("max", 7, 128, set()), ("max", 6, 64, {"never counted"}), ("add", 7, 511, {"counted twice"})],
)
def test_a_clamped_index_counts_an_element_again_which_only_a_maximum_ignores(reducer, last, result, witness):
    d = Bench(reduction(reducer))
    kernel = d.kernel(Accumulate(total := d.local(1)[0], d.source[loop("s", 10).min(last)]), d.finish(total))
    assert d.simulate(kernel, POWERS) == result
    assert kinds(kernel.verify()) == witness and bool(kernel.verify()) == (not witness)


@pytest.mark.parametrize(
    ("init", "binds", "result", "status"), [(0, 1, 255, "proved"), (3, 0, 258, "unknown"), (3, 1, 261, "unknown")]
)
def test_a_partial_result_that_starts_as_the_init_value(init, binds, result, status):
    d = Bench(reduction(init=init))
    total = d.shared(1)[0]
    store = d.finish(total) if binds else Move(d.outputs[0][()], total)
    kernel = d.kernel(Move(total, d["z"][()]), Accumulate(total, d.source[loop("s", 8)]), store)
    assert d.simulate(kernel, POWERS) == result and kernel.verify().status == status


def test_a_lane_may_not_offer_a_shuffle_a_cell_that_it_never_wrote():
    d = Bench(NEGATE, threads=16)
    t, cell = d.thread, d.local(1)[0]
    rest = Shuffle(cell, t ^ 1, combine=False), Move(d.outputs[0][t ^ 1], cell, t < 8)
    idle = d.kernel(Move(cell, d.result[t], t < 8), *rest)
    assert kinds(idle.verify()) == {"unwritten"} and d.fault(idle, POWERS) == "unwritten"
    busy = d.kernel(Move(cell, d.result[t % 8]), *rest)
    assert busy.verify() and np.array_equal(d.simulate(busy, POWERS), -POWERS)


def test_the_index_of_a_result_does_not_matter_where_a_binding_gives_all_of_it():
    d = Bench(
        "x = s32[2,4] parameter(0); j = s32[2,4] iota(), iota_dimension=1; z = s32[] constant(0);"
        "both = (s32[2], s32[2]) reduce(x, j, z, z), dimensions={1}, to_apply=argmax;"
        "w = s32[2] get-tuple-element(both), index=1",
        threads=2,
        dtype="s32",
    )
    t, best = d.thread, d.local(1)[0]
    store = Move(d.outputs[0][t], d["w"][0], bindings={d.hero: best})
    kernel = d.kernel(Accumulate(best, d.source[t, loop("s", 4)]), store)
    assert d.simulate(kernel, np.int32([[1, 9, 2, 3], [4, 5, 6, 7]])).tolist() == [1, 3] and kernel.verify()


def test_a_start_cannot_be_read_at_itself():
    d, start = Bench(NEGATE, dtype="s32"), Index(Var("start", 0, 7))
    with pytest.raises(xv.Error, match="start"):
        d.kernel(Move(d.outputs[0][start], d.result[start], runtime={start: d.inputs[0][start]})).verify()


def test_a_scalar_cannot_stand_for_an_element_of_a_variadic_reduce():
    d = Bench(
        "x = T[8] parameter(0); j = s32[8] iota(), iota_dimension=0; z = T[] constant(0); k = s32[] constant(0);"
        "both = (T[], s32[]) reduce(x, j, z, k), dimensions={0}, to_apply=argmax;"
        "w = s32[] get-tuple-element(both), index=1"
    )
    with pytest.raises(ScheduleError, match="also needs j"):
        d.kernel(Move(d.local(1)[0], d["z"][()])).verify()


@pytest.mark.parametrize("stride", [1, 2**28])
def test_a_read_past_the_end_of_a_constant_is_out_of_bounds(stride):
    d = Bench("x = T[4] parameter(0); k = T[4] constant({5, 2, 5, 9}); w = T[4] multiply(x, k)", threads=4)
    out = d.outputs[0][d.thread]
    assert d.simulate(d.kernel(Move(out, d["k"][3 - d.thread])), POWERS[:4]).tolist() == [9, 5, 2, 5]
    kernel = d.kernel(Move(out, d["k"][d.thread * stride + 1]))
    assert "out of bounds" in kinds(kernel.verify()) and d.fault(kernel, POWERS[:4]) == "out of bounds"
