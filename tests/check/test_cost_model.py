"""The modelled time against a simulated cache, NVIDIA's occupancy rules, and what real cards are known to do."""

from collections import OrderedDict
from dataclasses import replace
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaviz as xv
from tests.check.test_report import kernel_of
from xlaviz.check.costs.warps import Warps
from xlaviz.ir import hardware
from xlaviz.schedule import Accumulate, Barrier, Draft, Move, loop
from xlaviz.schedule.device import DEVICES

GPUS = [name for name in DEVICES if name != "cpu"]
SMALL = replace(DEVICES["t4"], cores=2, l2_bytes=96 * 1024, l1_bytes=80 * 1024)


def missed_bytes(report):
    """Run the blocks in order through a least-recently-used cache of sectors, of the size of L2."""
    body, touched = report.body, []
    blocks = {v: np.arange(body.launch.blocks) * (v.name == "bl_x") for v in body.launch.variables[3:]}
    for number, cost in enumerate(report.global_):
        array = [c.buffer for c in report.global_].index(cost.buffer)
        for addresses, _ in Warps.of_blocks(body, cost.access.place, blocks, 10**9).requests(cost.access):
            for block, row in enumerate(addresses.reshape(len(addresses), -1)):
                touched.append((block, number, np.unique(row[row != hardware.IDLE] // 32) * 64 + array))
    cache, missed = OrderedDict(), 0
    for _, _, sectors in sorted(touched, key=lambda item: item[:2]):
        for sector in sectors.tolist():
            missed += cache.pop(sector, 32)
            cache[sector] = 0
            if len(cache) > body.device.l2_bytes // 32:
                cache.popitem(last=False)
    return missed


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (lambda u: u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2], (300, 301), "float32"),
        (lambda x: x.T, (400, 301), "float16"),
        (lambda x: x.transpose(0, 2, 1), (2, 150_000, 3), "uint8"),
        (lambda x: x.transpose(0, 2, 1), (300, 500, 3), "uint8"),
        (lambda x: x[:, ::2], (300, 500), "float32"),
    ],
)
def test_dram_bytes_are_what_a_simulated_cache_misses(function, shape, dtype):
    report = kernel_of(function, (shape, dtype), device=SMALL).report()
    assert report.dram_bytes == pytest.approx(missed_bytes(report), rel=0.2)


@pytest.mark.parametrize("width", [1, 4, 16])
def test_partial_sectors_and_atomic_updates_on_random_warps(width):
    rng = np.random.default_rng(width)
    addresses = np.where(rng.random((100, 32)) < 0.9, rng.integers(0, 160 // width, (100, 32)) * width, hardware.IDLE)
    partial = updates = 0
    for row in addresses.tolist():
        for sector in {a // 32 for a in row if a != hardware.IDLE}:
            inside = [a for a in row if a // 32 == sector]
            partial += len(set(inside)) * width < 32
            updates += max(map(inside.count, inside))
    assert (hardware.partial_sectors(addresses, width), len(hardware.atomic_updates(addresses))) == (partial, updates)


@pytest.mark.parametrize("device", GPUS)
def test_a_large_copy_comes_close_to_the_bandwidth_and_never_passes_it(device):
    report = kernel_of(jnp.negative, ((2**28,), "float32"), device=device, policy="tuned").report()
    assert 0.7 < report.least_bytes / report.modelled_seconds / DEVICES[device].bandwidth < 0.95
    assert not report.fits_in_l2 and "bandwidth limits it" in report.advice


def test_scattered_stores_cost_more_than_scattered_loads():
    tiled = kernel_of(lambda x: x.T, ((8192, 8192), "float32"))
    d = Draft(tiled, threads=1024, blocks=256 * 256)
    top, left, y, x = d.block // 256 * 32, d.block % 256 * 32, d.thread // 32, d.thread % 32
    stores, loads = (
        tiled.replace(d.schedule(Move(d.outputs[0][left + j, top + i], d.source[top + i, left + j]))).report()
        for i, j in ((y, x), (x, y))
    )
    assert stores.modelled_seconds > 2 * loads.modelled_seconds > 2 * tiled.report().modelled_seconds
    assert stores.times.limit == "partial_stores" and stores.advice == stores.cause and "store to" in stores.cause


def test_arrays_that_fit_in_l2_are_timed_there_and_the_report_says_so():
    report = kernel_of(jnp.negative, ((2**21,), "float32")).report()
    assert report.fits_in_l2 and report.modelled_seconds < report.cold_seconds
    assert "in L2 (not measured)" in repr(report) and "not measured: usually within" in repr(report)


@pytest.mark.parametrize(
    ("device", "threads", "shared", "local", "blocks", "limit"),
    [
        ("a100", 256, 0, 1, 8, "threads"),
        ("a100", 32, 0, 1, 32, "block slots"),
        ("a100", 128, 41 * 1024, 1, 3, "shared memory"),  # four would fit, but for the 1 KB that each reserves
        ("t4", 128, 16 * 1024, 1, 4, "shared memory"),
        ("h100", 256, 0, 100, 2, "registers"),
    ],
)
def test_what_limits_the_blocks_on_an_sm(device, threads, shared, local, blocks, limit):
    kernel = kernel_of(jnp.negative, ((threads * 4096,), "float32"), device=device)
    d = Draft(kernel, threads=threads, blocks=4096)
    i, cell = d.block * threads + d.thread, d.shared(shared // 4)[d.thread] if shared else d.local(local)[0]
    report = kernel.replace(d.schedule(Move(cell, d.result[i]), Move(d.outputs[0][i], cell))).report()
    assert report.residency[:2] == (blocks, limit)


def test_a_last_wave_that_is_nearly_empty_costs_more_than_its_share():
    def report(blocks):
        kernel = kernel_of(jnp.negative, ((blocks * 256 * 1024,), "float32"), device="t4")
        d = Draft(kernel, threads=256, blocks=blocks)
        i = (d.block * 1024 + loop("s0", 1024)) * 256 + d.thread
        return kernel.replace(d.schedule(Move(d.outputs[0][i], d.result[i]))).report()

    full, over = report(160), report(161)
    assert full.waves == 1 < over.waves < 1.1 and over.occupancy < 0.6
    assert over.modelled_seconds > 1.05 * full.modelled_seconds


def tree(is_interleaved):
    kernel = kernel_of(lambda x: x.sum(1), ((2**17, 256), "float32"), device="v100")
    d = Draft(kernel, threads=256, blocks=2**17)
    t, own, s = d.thread, d.local(), d.shared(256)
    steps = [Accumulate(own[()], d.source[d.block, t]), Move(s[t], own[()]), Barrier()]
    for k in [2**n for n in range(8)][:: 1 if is_interleaved else -1]:
        steps += [Accumulate(s[t], s[t + k], (t % (2 * k)).equals(0) if is_interleaved else t < k), Barrier()]
    last = Move(d.outputs[0][d.block], d.result[d.block], t.equals(0), {d.hero: s[0]})
    return kernel.report(), kernel.replace(d.schedule(*steps, last)).report()


def test_barriers_and_divergence_slow_a_tree_reduction():
    (shuffled, halving), (_, interleaved) = tree(False), tree(True)
    assert interleaved.modelled_seconds > halving.modelled_seconds > 1.5 * shuffled.modelled_seconds
    assert interleaved.divergence > 2 * halving.divergence > 0
    assert "9 barriers" in halving.advice


def test_a_block_lasts_as_long_as_its_one_working_warp():
    kernel = kernel_of(lambda x: reduce(lambda y, _: jnp.sin(y), range(6), x), ((32,), "float32"))
    d = Draft(kernel, threads=1024, blocks=1)
    report = kernel.replace(d.schedule(Move(d.outputs[0][d.thread], d.result[d.thread], d.thread < 32))).report()
    alone = kernel.replace(emitter="loop", threads=32).report()
    assert report.modelled_seconds >= 0.98 * alone.modelled_seconds


def test_the_diagonal_of_a_symmetrised_matrix_is_not_taken_for_a_typical_tile():
    report = kernel_of(lambda x: x + x.T, ((2752, 2752), "float32")).report()
    assert report.bytes_moved == pytest.approx(3 * 4 * 2752**2, rel=0.02)


def test_atomics_into_fewer_cells_are_slower():
    def report(cells):
        specs = jax.ShapeDtypeStruct((10**6,), "float32"), jax.ShapeDtypeStruct((10**6,), "int32")
        program = xv.compile(lambda w, b: jnp.zeros(cells).at[b].add(w), *specs, policy="xla", device="h100")
        return program.kernels[-1].report()

    one, few, many = map(report, (2, 300, 100_000))
    assert one.modelled_seconds > few.modelled_seconds > many.modelled_seconds
    assert "contend" in one.advice and "contend" not in many.advice


def test_doubles_are_slow_only_on_cards_with_few_double_lanes():
    def slowdown(device):
        with jax.enable_x64(True):
            single, double = (
                kernel_of(jnp.tanh, ((2**26,), t), device=device).report() for t in ("float32", "float64")
            )
        return double.modelled_seconds / single.modelled_seconds

    assert slowdown("a100") < 3 < 6 < slowdown("rtx3090")


@pytest.mark.parametrize("seed", range(12))
def test_waste_is_part_of_what_moves_and_one_block_shares_nothing(seed):
    rng = np.random.default_rng(seed)
    shape, step = tuple(rng.integers(2, 9 if seed % 2 else 300, 3).tolist()), int(rng.integers(1, 4))
    order = rng.permutation(3)
    kernel = kernel_of(lambda x: (x[:, :, ::step] + x[:1, :, :1]).transpose(order), (shape, "float32"))
    report = kernel.replace(emitter="loop", threads=512).report()
    assert report.least_bytes <= report.dram_bytes <= report.bytes_moved
    assert report.wasted_bytes == pytest.approx(report.bytes_moved - report.least_bytes)
    assert report.body.launch.blocks > 1 or "different blocks" not in report.cause
