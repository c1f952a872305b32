"""Refuting a kernel without a proof: list every store, then run it on the checking simulator against the reference."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from xlaviz.analysis.buffers import assign
from xlaviz.check.proofs import words
from xlaviz.check.proofs.grid import Grid
from xlaviz.check.proofs.limits import MAX_POINTS
from xlaviz.check.verdict import Counterexample
from xlaviz.course.feedback import Mistake
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation
from xlaviz.hlo.reference import evaluate
from xlaviz.indexing.expr import Var
from xlaviz.ir.body import Buffer
from xlaviz.program import Kernel
from xlaviz.runtime.arguments import random_arguments
from xlaviz.runtime.backend import HostBackend
from xlaviz.runtime.checker import Checker, SimulationError
from xlaviz.runtime.executor import Executable
from xlaviz.schedule.steps import Move, Schedule

RANDOM_RUNS = 3
MAX_SPIKED = 1024
"""An axis up to this long has each of its positions tried."""
TOLERANCES = {2: 3e-2, 4: 1e-4, 8: 1e-11, 16: 1e-11}
"""Relative to the largest result, by the bytes of a float. They allow for adding in another order."""


def refute_by_running(kernel: Kernel) -> Counterexample | None:
    """Addresses do not depend on values, so one run finds any fault of access. The other runs look at values."""
    for placed in kernel.schedule.actions:
        require_listable((*placed.launch.variables, *placed.loops), placed.number)
    simulate, computation = _alone(kernel), kernel.schedule.computation
    for arguments in _trials(computation):
        try:
            results = simulate(arguments)
        except SimulationError as error:
            return error.counterexample
        with np.errstate(all="ignore"):
            if witness := _first_wrong(_several(results), _several(evaluate(computation, *arguments))):
                return witness
    return _written_twice(kernel.schedule)


def require_listable(variables: Iterable[Var], step: int) -> None:
    if (runs := math.prod(v.extent for v in variables)) > MAX_POINTS:
        words = f"step {step} runs {runs:,} times over all threads, and at most {MAX_POINTS:,} can be checked"
        raise Mistake(words, "Are the launch and the loops no larger than the arrays need?")


def _alone(kernel: Kernel) -> Executable:
    """Link this kernel, with any others of its fusion, to the checking simulator."""
    parameters = [build.parameter(n, operand.shape) for n, operand in enumerate(kernel.fusion.operands)]
    entry = Computation.of("main", parameters, kernel.fusion.replace(operands=tuple(parameters)))
    codes = [*kernel.stages[: kernel.stage], kernel.code, *kernel.stages[kernel.stage + 1 :]]
    checker = Checker(dict.fromkeys(codes, (kernel.name, codes)))
    return Executable(entry, assign(entry, frozenset()), lambda _: codes, HostBackend(checker))


def _trials(computation: Computation) -> Iterator[list[np.ndarray]]:
    """Yield random arguments. Under a reduce, also make each position of each axis stand out in turn.

    A maximum that loses one element is right on nearly all random inputs, and wrong once that element is the largest.
    """
    for seed in range(RANDOM_RUNS):
        yield (arguments := list(random_arguments(computation, seed)))
    if not any(instruction.opcode == "reduce" for instruction in computation.instructions):
        return
    for number, array in enumerate(arguments):
        if array.dtype.kind == "f":
            for axis, size in enumerate(array.shape):
                for position, sign in np.ndindex(min(size, MAX_SPIKED), 2):
                    spiked = array.copy()
                    spiked.swapaxes(0, axis)[position * size // min(size, MAX_SPIKED)] += 16 - 32 * sign
                    yield [*arguments[:number], spiked, *arguments[number + 1 :]]


def _several(results: object) -> Sequence[np.ndarray]:
    return [a for part in results for a in _several(part)] if isinstance(results, tuple) else [np.asarray(results)]


def _first_wrong(results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> Counterexample | None:
    for number, (got, want) in enumerate(zip(results, expected, strict=True)):
        if want.dtype.kind in "biu":
            wrong = got != want
        else:
            tolerance = TOLERANCES[want.itemsize]
            got, want = got.astype(complex), want.astype(complex)
            slack = tolerance * np.abs(want[np.isfinite(want)]).max(initial=0)
            wrong = ~np.isclose(got, want, rtol=0, atol=slack, equal_nan=True)
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            values = f"{np.real_if_close(got[index]):.7g}, not {np.real_if_close(want[index]):.7g}"
            text = f"on the simulator, element {words.format_index(index)} of output {number} is {values}"
            return Counterexample(text, "wrong value", index=index)
    return None


def _written_twice(schedule: Schedule) -> Counterexample | None:
    """Find what the simulator lets pass as harmless: a thread that stores one element twice."""
    stored: dict[Buffer, list[np.ndarray]] = {}
    for _, step, launch, loops, guards in schedule.actions:
        if isinstance(step, Move) and not step.runtime:
            buffer = step.dest.array
            if isinstance(buffer, Buffer) and buffer.space == "output":
                grid = Grid().times((*launch.variables, *loops)).where(guards)
                stored.setdefault(buffer, []).append(grid.table(step.dest.index))
    for buffer, tables in stored.items():
        indices, counts = np.unique(np.concatenate(tables), axis=0, return_counts=True)
        if (counts > 1).any():
            index = tuple(indices[np.argmax(counts > 1)].tolist())
            text = f"{words.cell(buffer, index)} is written twice"
            return Counterexample(text, "written twice", buffer=buffer, index=index, schedule=schedule)
    return None
