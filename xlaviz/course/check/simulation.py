"""Looking for a counterexample without a proof, by running a kernel on the checking simulator against the reference."""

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
from xlaviz.ir.accesses import trace
from xlaviz.ir.body import Body, Buffer, Store
from xlaviz.program import Kernel
from xlaviz.runtime.arguments import random_arguments
from xlaviz.runtime.backend import HostBackend
from xlaviz.runtime.checker import Checker, SimulationError
from xlaviz.runtime.executor import Executable

RANDOM_RUNS = 3
MAX_OUTLIER_POSITIONS = 1024
"""An axis up to this long has each of its positions tried."""
TOLERANCES = {2: 3e-2, 4: 1e-4, 8: 1e-11, 16: 1e-11}
"""Tolerances relative to the largest result, by a float's size in bytes. They allow for another order of addition."""


def refute_by_running(kernel: Kernel) -> Counterexample | None:
    """Addresses do not depend on values, so one run finds any memory error or race. The other runs compare values."""
    body = kernel.code.body
    for place, _ in trace(body).actions:
        require_enumerable((*body.launch.variables, *place.loops), place.step)
    simulate, computation = _link_to_simulator(kernel), kernel.schedule.computation
    for arguments in _test_arguments(computation):
        try:
            results = simulate(arguments)
        except SimulationError as error:
            return error.counterexample
        with np.errstate(all="ignore"):
            if witness := _first_wrong_element(_flatten(results), _flatten(evaluate(computation, *arguments))):
                return witness
    return _written_twice(body)


def require_enumerable(variables: Iterable[Var], step: int) -> None:
    if (runs := math.prod(v.extent for v in variables)) > MAX_POINTS:
        words = f"step {step} runs {runs:,} times over all threads, and at most {MAX_POINTS:,} can be checked"
        raise Mistake(words, "Are the launch and the loops no larger than the arrays need?")


def _link_to_simulator(kernel: Kernel) -> Executable:
    """Link this kernel, with any others of its fusion, to the checking simulator."""
    parameters = [build.parameter(n, operand.shape) for n, operand in enumerate(kernel.fusion.operands)]
    entry = Computation.of("main", parameters, kernel.fusion.replace(operands=tuple(parameters)))
    codes = [*kernel.stages[: kernel.stage], kernel.code, *kernel.stages[kernel.stage + 1 :]]
    checker = Checker(dict.fromkeys(codes, (kernel.name, codes)))
    return Executable(entry, assign(entry, frozenset()), lambda _: codes, HostBackend(checker))


def _test_arguments(computation: Computation) -> Iterator[list[np.ndarray]]:
    """Yield random arguments. Under a reduce, also make each position of each axis the extreme in turn.

    A maximum that loses one element is right on nearly all random inputs, and wrong once that element is the largest.
    """
    for seed in range(RANDOM_RUNS):
        yield (arguments := list(random_arguments(computation, seed)))
    if not any(instruction.opcode == "reduce" for instruction in computation.instructions):
        return
    for number, array in enumerate(arguments):
        if array.dtype.kind == "f":
            for axis, size in enumerate(array.shape):
                for position, sign in np.ndindex(min(size, MAX_OUTLIER_POSITIONS), 2):
                    with_outlier = array.copy()
                    with_outlier.swapaxes(0, axis)[position * size // min(size, MAX_OUTLIER_POSITIONS)] += (
                        16 - 32 * sign
                    )
                    yield [*arguments[:number], with_outlier, *arguments[number + 1 :]]


def _flatten(results: object) -> Sequence[np.ndarray]:
    return [a for part in results for a in _flatten(part)] if isinstance(results, tuple) else [np.asarray(results)]


def _first_wrong_element(results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> Counterexample | None:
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


def _written_twice(body: Body) -> Counterexample | None:
    """Find a thread that stores one output element twice. That is not a race, so the simulator accepts it."""
    stored: dict[Buffer, list[np.ndarray]] = {}
    for place, store in trace(body).actions:
        cell = store.cells[0] if isinstance(store, Store) and not store.reducer else None
        if cell and cell.buffer.space == "output" and not place.runtime_variables(body, cell.index):
            grid = Grid().times((*body.launch.variables, *place.loops)).where(place.guards)
            stored.setdefault(cell.buffer, []).append(grid.table(cell.index))
    for buffer, tables in stored.items():
        indices, counts = np.unique(np.concatenate(tables), axis=0, return_counts=True)
        if (counts > 1).any():
            index = tuple(indices[np.argmax(counts > 1)].tolist())
            text = f"{words.cell(buffer, index)} is written twice"
            return Counterexample(text, "written twice", buffer=buffer, index=index, schedule=body.schedule)
    return None
