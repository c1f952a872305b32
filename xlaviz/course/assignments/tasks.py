"""The form of an assignment's task whose answer is a kernel in Python or CUDA C."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xlaviz.course import check
from xlaviz.course.assignments.common import before_cost, prefixed
from xlaviz.course.feedback import Feedback, Mistake
from xlaviz.course.recording import buffer_of
from xlaviz.program.written import WrittenKernel

Sizes = int | tuple[int, ...]


class Problem(NamedTuple):
    """A launch, its arguments, and what some of the arrays among them must hold afterwards."""

    grid: Sizes
    block: Sizes
    arguments: tuple[Any, ...]
    results: Sequence[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class KernelTask:
    """`problem` takes sizes. `budget` takes a correct kernel, and raises a Mistake if that costs too much.

    `requirement` is like `budget`, but a kernel that fails it earns no marks at all. It keeps a serial loop from
    earning the marks for correctness. The task's text states every limit of both.
    """

    problem: Callable[..., Problem]
    hints: Mapping[str, str] = field(default_factory=dict)
    budget: Callable[[WrittenKernel], Feedback] | None = None
    tolerance: float = 1e-4
    requirement: Callable[[WrittenKernel], object] | None = None

    def kernel(self, answer: Any, sizes: Sizes) -> WrittenKernel:
        """Return an answer with the launch and the arguments that it is tested on, to explore or to report on."""
        return self._built(answer, self.problem(*_as_tuple(sizes)))

    def check(self, answer: Any, *cases: Sizes) -> Feedback:
        """Check that an answer is right at each of these sizes. Put the smallest first."""
        for sizes in cases:
            with self._naming(sizes):
                self._correct(answer, sizes)
        return Feedback("It runs with no fault, and its results are right")

    def check_cost(self, answer: Any, sizes: Sizes) -> Feedback:
        """Check that an answer is right at these sizes, and within the budget."""
        assert self.budget
        with self._naming(sizes):
            with before_cost():
                kernel = self._correct(answer, sizes)
            return self.budget(kernel)

    def _built(self, answer: Any, problem: Problem) -> WrittenKernel:
        return check.built(answer, *problem.arguments, grid=problem.grid, block=problem.block)

    def _correct(self, answer: Any, sizes: Sizes) -> WrittenKernel:
        kernel = self._built(answer, problem := self.problem(*_as_tuple(sizes)))
        for array, expected in problem.results:
            check.computes(kernel, array, expected, hints=self.hints, tolerance=self.tolerance)
        outputs = {buffer_of(kernel, array) for array, _ in problem.results}
        for parameter in kernel.body.parameters:
            if parameter.buffer in kernel.body.written - outputs:
                words = f"your kernel writes to {parameter.name}, which is an input"
                raise Mistake(words, "Could a variable or a shared array hold these values?")
        if self.requirement:
            self.requirement(kernel)
        return kernel

    def _naming(self, sizes: Sizes) -> AbstractContextManager[None]:
        """Say at which sizes a mistake was found."""
        named = inspect.signature(self.problem).bind(*_as_tuple(sizes)).arguments
        return prefixed(f"for {', '.join(f'{name} = {size}' for name, size in named.items())}:")


def _as_tuple(sizes: Sizes) -> tuple[int, ...]:
    return sizes if isinstance(sizes, tuple) else (sizes,)


def writes_at_most(most: int, argument: int) -> Callable[[WrittenKernel], Feedback]:
    """Return the requirement that no thread writes over `most` elements of the output at this position."""
    return lambda kernel: check.handles_at_most(kernel, most, kernel.examples[argument])


def small_numbers(*shape: int, seed: int = 0, dtype: Any = np.float32) -> np.ndarray:
    """Return small random numbers, whose sums are exact. Floats are quarters, so that an `int` variable spoils them."""
    numbers = np.random.default_rng([seed, *shape]).integers(1, 10, shape).astype(dtype)
    return numbers / 4 if numbers.dtype.kind == "f" else numbers


def unwritten(*shape: int) -> np.ndarray:
    """Return an output in which an element that is skipped, or is added to, cannot be right by chance."""
    return np.full(shape, np.nan, np.float32)
