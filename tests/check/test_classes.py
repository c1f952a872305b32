"""The blocks that are chosen to stand for the rest show all that the rest would."""

import random

import numpy as np
import pytest

import xlaviz as xv
from xlaviz.check.proofs.dataflow.classes import deciding_rows
from xlaviz.check.proofs.limits import Deadline
from xlaviz.check.proofs.regions import Observed
from xlaviz.indexing.evaluate import evaluate, holds
from xlaviz.indexing.expr import Var
from xlaviz.indexing.index import Index
from xlaviz.schedule import Barrier

B, T = Var("b", 0, 119), Var("t", 0, 5)


def formula(rng):
    b, t, n = Index(B), Index(T), rng.choice([2, 3, 4])
    start = b // 7 * rng.randint(-9, 9) + b % 7 * rng.randint(0, 5) + t * rng.randint(0, 3)
    return rng.choice([start, start // n * n, start % n, start.min(40), start % n * t, (start // n + t) % 2, t ^ b % n])


def behaviours(blocks, observed):
    """For each way of passing guards and addressing cells: which pairs of threads have equal indices in all blocks."""
    found = {}
    for block in blocks:
        point = {B: int(block), T: np.arange(T.extent)}
        runs, passes = (np.broadcast_to(holds(guards, point), T.extent) for guards in observed[:2])
        cell, ours, theirs = (np.broadcast_to(evaluate(e, point), T.extent) for e in observed.fixed + observed.affine)
        key = (*runs, *passes[runs], *cell[runs])
        found[key] = found.get(key, True) & (ours[runs] == theirs[runs, None])
    return {key: equal.tolist() for key, equal in found.items()}


def test_the_chosen_blocks_behave_in_every_way_that_any_does():
    rng, chosen = random.Random(0), 0
    for _ in range(40):
        needs, guards = ((formula(rng).within(lo := rng.randint(-9, 2), lo + rng.randint(1, 60)),) for _ in range(2))
        ours = formula(rng)
        theirs = rng.choice([formula(rng), ours + 1, ours + Index(B) // 119])
        observed = Observed(needs, guards, ((formula(rng) % 4).expr,), (ours.expr, theirs.expr))
        rows = deciding_rows({B: np.arange(B.extent)}, [observed], Deadline(30))
        assert behaviours(rows, observed) == behaviours(range(B.extent), observed), observed
        chosen += len(rows)
    assert chosen < 40 * B.extent / 2


@pytest.mark.parametrize("block", [0, 777])
def test_a_fault_in_one_block_of_many_alignments_is_found(block):
    text = "x = f32[301,299,303] parameter(0)  ROOT t = f32[303,299,301] transpose(x), dimensions={2,1,0}"
    (kernel,) = xv.compile(text, device="h100").kernels
    barrier = next(placed for placed in kernel.schedule.actions if isinstance(placed.step, Barrier))
    b = Index(kernel.launch.variables[3])
    skipped = Barrier(((b - block).max(block - b) >= 1,))
    found = kernel.replace(drop=barrier.number, insert={barrier.number: skipped}).verify().counterexample
    assert (found.kind, found.block) == ("race", block)
