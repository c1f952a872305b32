"""Verdicts on the safety of hand-written kernels.

Where no site depends on data, one checked run on zeros is a proof or a refutation. A kernel that is too large for that,
or that depends on data, goes to the symbolic conditions of `check.proofs.handwritten`. If those fail, the blocks that
they suspect are run. So every counterexample is one that the simulator found, and one that no data can avoid.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from xlaviz.check.proofs.formulas.search import Search
from xlaviz.check.proofs.handwritten import BOUNDS, QUESTIONS, Question
from xlaviz.check.proofs.handwritten.definedness import require_defined_results
from xlaviz.check.proofs.handwritten.tree import Suspicion
from xlaviz.check.proofs.limits import Deadline, Undecided
from xlaviz.check.verdict import TIMEOUT, Answer, Counterexample, Verdict
from xlaviz.codegen.code import Code
from xlaviz.codegen.handwritten.state import REPEATED, UNDEFINED
from xlaviz.errors import LimitError
from xlaviz.hlo.shape import Shape
from xlaviz.ir import body as ir
from xlaviz.ir.accesses import thread_steps
from xlaviz.ir.body import Body
from xlaviz.ir.memo import memoized
from xlaviz.ir.sites import async_sites, cell_of
from xlaviz.ir.taint import data_dependent_sites
from xlaviz.runtime.interleaving import Run, varied

SMALL_RUN, LARGE_RUN = 2**18, 2**31
"""In thread steps: a run that is tried before the symbolic proof, and one that is tried after it has failed."""
SECONDS_A_STEP = 1e-8
SPINS_ON_ZEROS = 2**20
"""A loop that depends on data may never end on zeros, so it is given only so many iterations."""
GUARD_TIMEOUT = 2.0


def verify_safety(code: Code, timeout: float = TIMEOUT) -> Verdict:
    """Prove or refute, for all data, that a launch has none of the faults that the simulator looks for."""
    body, deadline = code.body, Deadline(timeout)
    launch, is_decisive = body.launch, _is_decided_by_a_run(body)
    steps = launch.blocks * launch.threads * thread_steps(body)
    with suppress(Undecided, LimitError):
        if is_decisive and steps <= SMALL_RUN:
            return _verdict_of_whole_run(code, deadline)
    # The solver may never finish, so it leaves time for a run, and gets little more than a decisive one would take.
    patience = 1 + steps * SECONDS_A_STEP if is_decisive and steps <= LARGE_RUN else timeout
    solver = Search(min(patience, timeout / 2))
    doubts = {question: _doubt(question, body, solver) for question in QUESTIONS}
    if any(doubts.values()):
        suspects = {0, launch.blocks - 1}.union(*(doubt.blocks for doubt in doubts.values() if doubt))
        with suppress(Undecided, LimitError):
            if fault := _fault(code, [range(block, block + 1) for block in sorted(suspects)], deadline):
                return _verdict(doubts, fault)
            if is_decisive and steps <= LARGE_RUN:
                return _verdict_of_whole_run(code, deadline)
    return _verdict(doubts, None)


@memoized
def needs_guards(body: Body) -> bool:
    """Whether a launch on a GPU must check its bounds, since they could not quickly be proved."""
    return _doubt(BOUNDS, body, Search(GUARD_TIMEOUT)) is not None


def _doubt(question: Question, body: Body, search: Search) -> Suspicion | None:
    try:
        suspicion = question.suspect(body, search)
    except (Undecided, LimitError) as reason:
        return Suspicion(str(reason), ())
    except OverflowError:
        return Suspicion("a number does not fit in 64 bits", ())
    if suspicion and data_dependent_sites(body):
        return suspicion._replace(words=f"{suspicion.words}, depending on the data")
    return suspicion


def _verdict(doubts: dict[Question, Suspicion | None], fault: Counterexample | None) -> Verdict:
    def answer(question: Question, doubt: Suspicion | None) -> Answer:
        if fault and fault.kind in question.kinds:
            return Answer(question.words, "refuted", fault)
        return Answer(question.words, "unknown", reason=doubt.words) if doubt else Answer(question.words, "proved")

    return Verdict(tuple(answer(*pair) for pair in doubts.items()))


def _verdict_of_whole_run(code: Code, deadline: Deadline) -> Verdict:
    fault = _fault(code, [range(code.body.launch.blocks)], deadline, is_proof=True)
    doubt = Suspicion("the run ended at the first fault", ()) if fault else None
    return _verdict(dict.fromkeys(QUESTIONS, doubt), fault)


def _is_decided_by_a_run(body: Body) -> bool:
    """The simulator accepts some races beside a fence or a compare-exchange, and a store to what a copy is reading."""
    is_lenient = body.has_fences or any(atomic.operation == "compare-exchange" for atomic in body.atomics)
    is_lenient |= any(cell.buffer.is_global and cell.buffer in body.written for cell in async_sites(body).values())
    return not is_lenient and not data_dependent_sites(body)


def _fault(code: Code, blocks: Sequence[range], deadline: Deadline, is_proof: bool = False) -> Counterexample | None:
    """Run some blocks, and return their fault if no data could prevent it.

    The arrays are zeros, which take no memory until they are touched. But on zeros all stores are equal, so if some
    were let pass for that, the blocks run again on numbers that differ. So they do if threads read undefined
    values, which zeros might hide. If the run `is_proof`, those must be dropped whatever the data.
    """
    body, dependent = code.body, data_dependent_sites(code.body)

    def start(fill: Callable[[Shape], np.ndarray]) -> Run:
        try:
            arrays = {buffer: fill(buffer.shape) for buffer in body.buffers_in("argument")}
            return Run(code, [arrays[p.buffer] if p.buffer else 1 for p in body.parameters], blocks, watches=True)
        except MemoryError:
            raise Undecided("its arrays do not fit in memory") from None

    repeats = False
    for fill in (_zeros, varied):
        run = start(fill)
        fault = run.finish(deadline.left, SPINS_ON_ZEROS if dependent else None)
        undefined = run.undefined_use(fault, partial(start, fill), deadline.left)
        if undefined and (undefined.buffer or not dependent):  # Data may choose a shuffle's source.
            fault = undefined
        repeats |= bool(run.state[REPEATED])
        if fault or not (repeats or run.state[UNDEFINED]):
            break
    if repeats and not fault:
        raise Undecided("threads store equal values to one cell")
    if is_proof and run.state[UNDEFINED] and not fault:
        require_defined_results(body, deadline)
    if fault and fault.kind == "endless loop":
        raise Undecided("a loop goes on for very long")
    return None if fault and any(_could_prevent(body, site, fault) for site in dependent) else fault


def _zeros(shape: Shape) -> np.ndarray:
    return np.zeros(shape.size, shape.dtype.numpy)


def _could_prevent(body: Body, site: ir.Statement, fault: Counterexample) -> bool:
    """Whether other data at a site that depends on it might keep a fault from happening."""
    if fault.kind == "race" and body.has_fences:
        return True
    if (cell := cell_of(site)) is None:
        return not isinstance(site, ir.While)
    steps = {actor.step for actor in (fault.actor, fault.other) if actor}
    return cell.buffer == fault.buffer and (fault.kind == "unwritten" or ir.first_step(site) in steps)
