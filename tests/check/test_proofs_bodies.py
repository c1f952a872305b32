"""Kernels built directly in the kernel IR, with no HLO and no schedule: they run, have costs and get verdicts."""

import numpy as np
import pytest

from xlaviz.check.proofs import verify
from xlaviz.check.report import report
from xlaviz.codegen.code import Code
from xlaviz.hlo.shape import F32, Shape
from xlaviz.indexing.index import as_expr
from xlaviz.ir.body import Body, Buffer, If, Launch, Let, Print, Store, SyncThreads
from xlaviz.ir.graph import Graph, cells, scalar_op
from xlaviz.ir.scoping import with_lets
from xlaviz.runtime import simulator
from xlaviz.runtime.checker import Checker, SimulationError
from xlaviz.schedule.device import DEVICES
from xlaviz.schedule.values import summing

LAUNCH = Launch(64, (3, 1, 1))
T, I = LAUNCH.thread, LAUNCH.block * 64 + LAUNCH.thread  # noqa: E741
X, OUT = Buffer("x", "input", Shape.array(F32, [192])), Buffer("out", "output", Shape.array(F32, [192]))
TILE = Buffer("tile", "shared", Shape.array(F32, [64]))
BARRIER = (SyncThreads(1),)
DATA = np.arange(192, dtype=np.float32)


def at(buffer, index):
    return cells(buffer, (as_expr(index),))


def body_of(*statements):
    locations = tuple(f"line {n}" for n in range(4))
    return Body("by_hand", DEVICES["h100"], LAUNCH, (X, OUT, TILE), with_lets(statements, {}), locations)


def mirrored(*, mirror=63 - T, fills=(), barrier=BARRIER, dest=I, more=lambda graph: ()):
    """Each block adds its elements to the same ones in reverse order."""
    graph = Graph()
    own, other = graph.load(*at(X, I)), graph.load(*at(TILE, mirror))
    total = graph.apply(scalar_op("add", F32, F32, F32), own, other)
    fill = Store(0, at(TILE, T), (own,))
    return body_of(If(fills, (fill,)) if fills else fill, *barrier, Store(2, at(OUT, dest), (total,)), *more(graph))


def run(body, *, checked):
    code, out = Code(body), np.zeros_like(DATA)
    launch = Checker({code: (body.name, [code])}) if checked else simulator.run
    launch(code, [DATA.ctypes.data, out.ctypes.data])
    return out


def test_a_safe_body_is_lowered_run_costed_and_proved():
    body, blocks = mirrored(), DATA.reshape(3, 64)
    for checked in (False, True):
        np.testing.assert_array_equal(run(body, checked=checked), (blocks + blocks[:, ::-1]).ravel())
    assert "bar.sync" in Code(body).ptx
    assert report(body).least_bytes == 2 * DATA.nbytes and repr(report(body))
    assert verify(body) and not any("HLO" in answer.question for answer in verify(body).answers)


def overwritten_beside_a_load(graph):
    """Every thread loads its neighbour's cell, though only thread 0 uses the value."""
    load = graph.load(*at(TILE, T ^ 1))
    first = If((T.equals(0),), (Store(3, at(OUT, I), (load,)),))
    return SyncThreads(3), Let(3, load), first, If((T.equals(9),), (Store(3, at(TILE, T), (graph.constant(F32, 0),)),))


FAULTY = {
    "no barrier": ("race", {"barrier": ()}),
    "all blocks store to the same place": ("race", {"dest": T}),
    "a load that few threads use": ("race", {"more": overwritten_beside_a_load}),
    "half a tile": ("unwritten", {"fills": (T < 32,)}),
    "one too far": ("out of bounds", {"mirror": 64 - T}),
    "half a barrier": ("divergent barrier", {"barrier": (If((T < 32,), BARRIER),)}),
}


@pytest.mark.parametrize(("kind", "changes"), FAULTY.values(), ids=FAULTY)
def test_the_proof_and_the_simulator_find_the_same_fault(kind, changes):
    body = mirrored(**changes)
    witness = verify(body).counterexample
    assert witness.kind == kind and "line" in witness.words
    with pytest.raises(SimulationError) as caught:
        run(body, checked=True)
    assert caught.value.counterexample.kind == kind


def test_a_print_reads_too():
    def printing(index):
        return lambda graph: [Print(3, 0, "%f", (graph.load(*at(TILE, index)),), (F32,))]

    changes = {"fills": (T < 32,), "mirror": T % 32}
    assert verify(mirrored(**changes, more=printing(T // 2)))
    assert verify(mirrored(**changes, more=printing(T))).counterexample.kind == "unwritten"


def test_an_atomic_update_of_shared_memory_beside_a_read_is_not_proved():
    def count(graph):
        return [Store(3, at(TILE, 0), (graph.constant(F32, 1),), summing(F32), atomic=True)]

    body = mirrored(more=count)
    assert not verify(body)
    with pytest.raises(SimulationError, match="no barrier"):
        run(body, checked=True)
