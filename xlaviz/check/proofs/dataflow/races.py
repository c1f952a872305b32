"""Two accesses to a cell race if one writes, and neither a barrier nor the end of a kernel lies between them."""

from __future__ import annotations

import numpy as np

from xlaviz.check.proofs.dataflow.sample import SLOT, Sample, Site
from xlaviz.check.proofs.grid import distinct, joined
from xlaviz.check.proofs.limits import Undecided
from xlaviz.check.proofs.words import when
from xlaviz.check.verdict import Counterexample
from xlaviz.indexing import expr as ex
from xlaviz.indexing.evaluate import evaluate
from xlaviz.schedule.body import Sync

_PHASE = ex.Var("barriers passed", 0, 0)


class Races:
    """An access's stamp has four fields of bits: its kernel, its block, the barriers before it, and its thread."""

    def __init__(self, sample: Sample) -> None:
        tasks, self._moment = sample.tasks, ex.mul(SLOT, sample.ticks)
        barriers = (sample.grids[t][ex.add(self._moment, t.time)] for t in tasks if isinstance(t.statement, Sync))
        self._barriers = distinct(joined(list(barriers)))
        self._phase = 1 << max((task.body.launch.threads for task in tasks), default=1).bit_length()
        self._block = self._phase << len(self._barriers).bit_length()
        self._kernel = self._block << sample.blocks.bit_length()
        if any(task.kernel * self._kernel >= 2**62 for task in tasks):
            raise Undecided("there are too many blocks and barriers to number in 64 bits")

    def stamps(self, site: Site) -> np.ndarray:
        task, grid = site.task, site.grid
        passed = np.searchsorted(self._barriers, evaluate(ex.add(self._moment, site.time), grid.values))
        fields = [(SLOT, self._block), (_PHASE, self._phase), (task.body.launch.variables[0], 1)]
        return grid.spread(evaluate(ex.combine(fields, task.kernel * self._kernel), {**grid.values, _PHASE: passed}))

    def first(self, ours: np.ndarray, theirs: np.ndarray, warp: int) -> int | None:
        """Return the first pair of stamps that race. Threads of different warps come first, as the plainer case."""
        differ = ours ^ theirs
        in_block = (differ > 0) & (differ < self._phase)
        across = (differ >= self._block) & (differ < self._kernel)
        if not (in_block.any() or across.any()):
            return None
        apart = across | (in_block & (ours % self._phase // warp != theirs % self._phase // warp))
        return int(np.argmax(apart if apart.any() else in_block))


def race(site: Site, row: int, write: Site, write_row: int) -> Counterexample:
    who, writer = site.actor(row), write.actor(write_row)
    between = "no barrier" if who.block == writer.block else "nothing to order the blocks"
    return site.witness(row, "race", f"which {writer} writes ({when(writer)}) with {between} between", writer)
