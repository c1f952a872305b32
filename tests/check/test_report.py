"""Reports against a count made thread by thread in plain Python."""

import itertools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaviz as xv
from xlaviz.indexing.evaluate import evaluate, holds
from xlaviz.ir import hardware
from xlaviz.ir.accesses import trace


def kernel_of(function, *specs, **options):
    examples = [jax.ShapeDtypeStruct(*spec) for spec in specs]
    return xv.compile(function, *examples, **{"policy": "xla", "device": "h100", **options}).kernels[0]


def passes(addresses, width, is_load=True):
    """`addresses` maps lanes to bytes. Count the words that each bank serves to lanes that go together."""
    in_pairs = any(all(addresses.get(lane ^ bit, a) == a for lane, a in addresses.items()) for bit in (1, 2))
    together = min(32, (256 if is_load and in_pairs else 128) // width)
    phases = {}
    for lane, address in addresses.items():
        phases.setdefault(lane // together, set()).update(byte // 4 for byte in range(address, address + width))
    return sum(max(Counter(word % 32 for word in words).values()) for words in phases.values()), len(phases)


def requests(access):
    """Yield each request of an access as ({lane: byte address}, width)."""
    schedule, place, size = access.body.schedule, access.place, access.cell.dtype.bytes
    thread, *others = schedule.launch.variables
    outer = [v for v in (*others, *place.loops) if v != place.lane]
    lanes = range(place.lane.extent if place.lane is not None else 1)
    warp = schedule.device.warp
    for point in itertools.product(*(range(v.lo, v.hi + 1) for v in outer)):
        for first in range(0, schedule.launch.threads, warp):
            found = {}
            for t in range(first, min(first + warp, schedule.launch.threads)):
                at = [{**dict(zip(outer, point, strict=True)), thread: t, place.lane: k} for k in lanes]
                on = [holds(place.guards, v) and not any(holds(g, v) for g in place.unless) for v in at]
                offsets = [evaluate(access.cell.offset, v) * size for v in at]
                if all(on):
                    for run in access.runs:
                        found.setdefault((run, run.width * size), {})[t - first] = offsets[run.lanes[0][0]]
                else:
                    for k in itertools.compress(lanes, on):
                        found.setdefault((k, size), {})[t - first] = offsets[k]
            yield from ((addresses, width) for (_, width), addresses in found.items())


CASES = {
    "ragged vectors": lambda: kernel_of(jnp.negative, ((1003,), "float32")).replace(vector_size=4),
    "strided": lambda: kernel_of(lambda x: x.T, ((40, 7), "float16")),
    "misaligned": lambda: kernel_of(lambda x: x[3:], ((403,), "int8")).replace(vector_size=8),
    "padded": lambda: kernel_of(lambda x: jnp.pad(x, 2), ((9, 21), "float32")),
    "tiled": lambda: kernel_of(lambda x: x.T, ((33, 40), "float32")),
    "unpadded": lambda: kernel_of(lambda x: x.T, ((33, 40), "float32")).replace(shared_shape=(32, 32)),
    "wide cells": lambda: kernel_of(lambda x: x.T, ((20, 40), "complex64")),
    "packed": lambda: kernel_of(lambda x: x.T, ((40, 64), "float16")),
    "column": lambda: kernel_of(lambda x: x.sum(0), ((70, 33), "float32")),
    "serial": lambda: kernel_of(lambda x: x.sum(1), ((100, 3), "float32")),
    "wavefronts": lambda: kernel_of(lambda x: x.sum(1), ((5, 200), "float32"), device="mi300"),
}


@pytest.mark.parametrize("name", CASES)
def test_every_access_costs_what_a_count_by_hand_gives(name):
    kernel = CASES[name]()
    expected = []
    for access in trace(kernel.code.body).accesses:
        if access.cell.buffer.space == "local":
            continue
        made = list(requests(access))
        touched = [{a + byte for a in addresses.values() for byte in range(width)} for addresses, width in made]
        if access.cell.buffer.is_global:
            cost = sum(len({byte // 32 for byte in found}) for found in touched)
        else:
            cost = sum(passes(*request, not access.is_write)[0] for request in made)
        expected.append((len(made), cost, sum(map(len, touched))))
    report = kernel.report()
    assert report.exact
    assert [(cost.requests, cost.cost, cost.useful_bytes) for cost in report.accesses] == expected


@pytest.mark.parametrize("width", [1, 2, 4, 8, 16])
def test_bank_passes_on_random_warps(width):
    rng = np.random.default_rng(width)
    addresses = np.where(rng.random((200, 32)) < 0.8, rng.integers(0, 90, (200, 32)) * width, hardware.IDLE)
    addresses[::3, 1::2] = addresses[::3, ::2]
    addresses[1::3] = addresses[1::3, np.arange(32) & ~2]
    expected = [passes({n: a for n, a in enumerate(row) if a != hardware.IDLE}, width) for row in addresses.tolist()]
    assert list(zip(*hardware.bank_passes(addresses, width), strict=True)) == expected


@pytest.mark.parametrize(("pitch", "ways"), [(32, 32), (33, 1), (34, 2), (36, 4)])
def test_the_pitch_of_a_tile_decides_its_conflicts(pitch, ways):
    report = kernel_of(lambda x: x.T, ((2048, 1200), "float32")).replace(shared_shape=(32, pitch)).report()
    assert report.bank_passes == ways
    assert (f"{ways}-way bank conflict" in report.advice) == (ways > 2)


def test_a_sample_of_a_large_launch_is_close_to_the_truth():
    report = kernel_of(lambda x: x.T, ((4096, 33, 33), "float32")).replace(emitter="loop").report()
    assert not report.exact
    assert report.least_bytes == pytest.approx(2 * 4096 * 33 * 33 * 4, rel=0.03)
    assert report.accesses[0].per_request == pytest.approx(32, rel=0.01)
    assert "neighbouring lanes" in report.advice


def test_lanes_shuffles_barriers_and_occupancy():
    narrow = kernel_of(lambda x: x.sum(0), ((4096, 3), "float32")).report()
    assert (narrow.idle_lanes, narrow.shuffles, narrow.barriers) == (29 / 32, 5, 1)
    assert narrow.occupancy == 1 / (2 * 132)
    assert "only 1 of the 132 SMs" in narrow.advice


def test_a_second_pass_over_the_input_counts_against_the_program():
    program = xv.compile(lambda x: x / x.sum(1, keepdims=True), np.ones((64, 4096), "float32"), policy="xla")
    report = program.report()
    assert report.least_bytes == 2 * 64 * 4096 * 4
    assert report.bytes_moved / report.least_bytes == pytest.approx(1.5, rel=0.03)


def test_compare_sets_both_sides_figures_in_a_row():
    kernel = kernel_of(lambda x: x.T, ((2048, 2048), "float32"))
    comparison = xv.compare(kernel.replace(shared_shape=(32, 32)), kernel)
    assert ("bank passes", "32", "1") in comparison.rows()
    assert comparison.modelled_speedup > 1
    assert "not measured" in repr(comparison)
    with pytest.raises(xv.Error, match="not a str"):
        xv.compare(kernel, "other")


def test_overlapping_slices_need_their_common_part_once():
    report = kernel_of(lambda x: (x[:, :32], x[:, 16:48]), ((8, 64), "float32")).report()
    assert report.least_bytes == report.bytes_moved == 8 * (48 + 32 + 32) * 4


def test_a_sample_never_moves_less_than_the_least():
    report = kernel_of(lambda x: x.T, ((2**20, 3), "float32")).replace(emitter="transpose", tile=64).report()
    assert report.bytes_moved >= report.least_bytes == 2 * 2**20 * 3 * 4


def test_a_row_too_long_for_the_cache_counts_each_time_it_is_read():
    report = kernel_of(jax.nn.softmax, ((640, 50_000), "float32"), policy="tuned", device="t4").report()
    assert report.bytes_moved / report.least_bytes == pytest.approx(2, rel=0.05)
