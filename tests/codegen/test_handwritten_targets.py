"""Every operation of the builder, on every type, compiles for every device. LLVM aborts on what it cannot select."""

from contextlib import suppress

import numpy as np
import pytest

from xlaviz.codegen.code import Code
from xlaviz.frontend.builder import Builder, SourceError, arithmetic, views
from xlaviz.hlo.shape import FROM_NUMPY, Shape
from xlaviz.runtime.interleaving import simulate
from xlaviz.schedule.device import DEVICES

REAL_TYPES = [dtype for dtype in FROM_NUMPY.values() if dtype.kind != "complex"]
OPERATIONS = sorted({*arithmetic._FLOAT_OPCODES, *arithmetic._INTEGER_OPCODES, *arithmetic._OPERANDS, "find-first-set"})


def everything(dtype, device):
    """Return a kernel that adds up, in shared memory, the results of all that the builder accepts for a type."""
    b = Builder("everything", DEVICES[device], 1, 1)
    out, shared = b.array("out", Shape.array(dtype, [256])), b.subscript(b.shared("cell", Shape.array(dtype, [1])), 0)
    x, y = b.scalar("x", dtype), b.load(b.subscript(out, 255))
    b.store(shared, y)
    actions = [lambda op=op: b.apply(op, *(x, y, x)[: arithmetic._OPERANDS.get(op, 1)]) for op in OPERATIONS]
    actions += [
        lambda op=op, cell=cell: b.atomic(op, cell, *(x, y)[: 1 + (op == "compare-exchange")])
        for op in views._ATOMICS
        for cell in (shared, b.subscript(out, 254))
    ]
    actions += [lambda other=other: b.convert(y, other) for other in REAL_TYPES]
    actions += [lambda mode=mode: b.shuffle(mode, 1, x, 0) for mode in ("index", "up", "down", "xor")]
    actions += [lambda: b.match_any(b.active_mask(), y), lambda: b.vote("uniform", 1, y)]
    actions += [lambda: b.sync_threads_vote("or", y), lambda: b.sync_warp(1) or b.fence() or b.print("%r", [y]) or y]
    for n, action in enumerate(actions):
        with suppress(SourceError):
            b.store(b.subscript(out, n), action())
    return Code(b.finish())


@pytest.mark.parametrize("dtype", REAL_TYPES, ids=str)
def test_the_simulator_runs_it_on_zeros(dtype):
    simulate(everything(dtype, "h100"), [out := np.zeros(256, dtype.numpy), 0], quiet=True)
    assert out.any()


@pytest.mark.parametrize("dtype", REAL_TYPES, ids=str)
@pytest.mark.parametrize("device", ["t4", "h100"])
def test_ptxas_accepts_it(dtype, device):
    assert everything(dtype, device).cubin


@pytest.mark.parametrize("dtype", REAL_TYPES, ids=str)
def test_it_compiles_for_amd(dtype):
    assert "s_endpgm" in everything(dtype, "mi300").gcn
