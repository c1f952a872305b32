"""Checks of a kernel that is written in Python or CUDA C. They watch its accesses as well as its results."""

import ast
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xlaviz.check.verdict import Counterexample
from xlaviz.check.witnesses import actor_at, who
from xlaviz.course import draw
from xlaviz.course.answers import running
from xlaviz.course.check.kernels import HINTS
from xlaviz.course.feedback import Feedback, Mistake, Unanswered, require_answered
from xlaviz.course.recording import (
    AccessKind,
    access_counts,
    block_recordings,
    buffer_of,
    element_accesses,
    elements_by_thread,
    reads_by_thread,
)
from xlaviz.frontend.python.definition import Definition, python_function
from xlaviz.ir import body as ir
from xlaviz.program.faults import KernelFault, KernelVerdict, likely_cause
from xlaviz.program.magic import without_comments
from xlaviz.program.written import HandWrittenKernel, WrittenKernel, kernel
from xlaviz.runtime.interleaving import Recording
from xlaviz.view.figure import Figure
from xlaviz.view.scenes.source import SourceScene

DEVICE = "h100"
"""Answers are graded for this GPU, whichever one the machine has."""

_WASTES = {
    "sectors": "uncoalesced access",
    "bank conflict": "bank conflict",
    "divergence": "divergent line",
    "collisions": "collision within a warp",
    "float64": "float64 arithmetic",
}
_SLIPS_IN_C = {
    r"(?<!<)<=?[\w\s+*.-]+<(?!<)": "C does not chain comparisons. For `a <= b < c`, write `a <= b && b < c`.",
    r"\[[^][(){}]+,[^][(){}]+\]": "In C, `a[i, j]` means `a[j]`. Write `a[i * columns + j]`, or `a[i][j]`.",
}
"""Habits from Python that mean something else in C. They choose the hint for a kernel that has already failed."""


def built(answer: Any, *examples: Any, grid: Any, block: Any) -> WrittenKernel:
    """Like `xv.kernel`, for a student's answer: a Python function, a kernel of a `%%cuda` cell, or CUDA C as text."""
    require_answered((answer, grid, block))
    if isinstance(answer, str) and "..." in without_comments(answer):
        raise Unanswered
    for node in _syntax(answer, set()):
        if isinstance(node, ast.Constant) and node.value is Ellipsis:
            raise Unanswered
        if isinstance(node, ast.Name) and node.id == "NotImplementedError":
            raise Unanswered("raise NotImplementedError()")
    with running():
        return kernel(answer, *examples, grid=grid, block=block, device=DEVICE)


def _slip_in_c(kernel: WrittenKernel) -> str:
    if not isinstance(kernel, HandWrittenKernel) or not kernel.is_cuda_c:
        return ""
    text = without_comments(getattr(kernel.launcher.source, "text", ""))
    return next((hint for pattern, hint in _SLIPS_IN_C.items() if re.search(pattern, text)), "")


def _syntax(answer: Any, seen: set[FunctionType]) -> Iterator[ast.AST]:
    """Yield the nodes of a Python kernel, and of the functions of its own module that it calls."""
    if (function := python_function(answer)) and function not in seen:
        seen.add(function)
        yield from ast.walk(Definition.of(function).node)
        names = inspect.getclosurevars(function)
        for value in (*names.globals.values(), *names.nonlocals.values()):
            if getattr(value, "__module__", None) == function.__module__:
                yield from _syntax(value, seen)


def computes(
    kernel: WrittenKernel,
    array: np.ndarray,
    expected: ArrayLike,
    hint: str = "",
    *,
    hints: Mapping[str, str] | None = None,
    tolerance: float = 1e-4,
) -> Feedback:
    """Check that a kernel runs on its examples with no fault, and leaves `expected` in `array`, which is one of them.

    The examples are not changed. `hints` has a hint for each kind of fault, and `hint` is for a wrong value,
    unless that is NaN or infinite and there is one for "not finite". The tolerance is relative to the largest expected
    float.
    """
    hints = {"wrong value": hint} | dict(hints or {})
    copies = {id(example): np.copy(example) for example in kernel.examples if isinstance(example, np.ndarray)}
    try:
        kernel.simulate(*(copies.get(id(example), example) for example in kernel.examples))
    except KernelFault as error:
        fault = error.counterexample
        chosen = hints.get(fault.kind) or likely_cause(kernel.body, fault) or HINTS.get(fault.kind, "")
        raise Mistake(
            _with_lines(kernel, fault), _slip_in_c(kernel) or chosen, partial(_picture, error.verdict)
        ) from None
    given, wanted = copies[id(array)], np.broadcast_to(expected, array.shape)
    allowed = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if array.dtype.kind == "f" else 0
    if not (differs := ~np.isclose(given, wanted, 0, allowed, equal_nan=True)).any():
        return Feedback("It runs with no fault, and its results are right")
    index, buffer = tuple(np.argwhere(differs)[0].tolist()), buffer_of(kernel, array)
    element, tally = f"{buffer.name}{list(index)}", f"{differs.sum():,} of {array.size:,}"
    writes = element_accesses(kernel, array, "stores", "atomic updates")
    rows = np.flatnonzero(writes.position == np.dot(index, buffer.shape.strides))
    if len(rows):
        actor = actor_at(kernel.body, writes.statements[last := rows[-1]], writes.block[last], writes.thread[last])
        kind, words = "wrong value", f"{element} ends as {given[index]:.6g}, not {wanted[index]:.6g}"
        words += f": {who(kernel.body, actor)} wrote it last, in {actor.location}"
    else:
        kind, words = "never written", f"{element} is never written"
    chosen = _slip_in_c(kernel) or (hints.get("not finite", "") if len(rows) and not np.isfinite(given[index]) else "")
    tables = {f"your {buffer.name}": given, "expected": wanted, "where they differ": np.where(differs, 1, np.nan)}
    raise Mistake(
        f"{words}. Wrong elements in all: {tally}", chosen or hints.get(kind) or HINTS[kind], lambda: draw.grids(tables)
    )


def _picture(verdict: KernelVerdict) -> Figure:
    """Draw the fault without the verdict's own advice, which could contradict the hint or give the answer away."""
    scene = SourceScene(verdict)
    scene.verdict = None
    return scene.figure({})


def _with_lines(kernel: WrittenKernel, fault: Counterexample) -> str:
    lines = sorted({kernel.body.lines[actor.step] for actor in (fault.actor, fault.other) if actor})
    return fault.words + "".join(f". Line {line.number} is `{line.text.strip()}`" for line in lines)


def within_budget(kernel: WrittenKernel, most: int, kind: AccessKind, *arrays: Any, hint: str = "") -> Feedback:
    """Check that all the threads together make at most so many "loads", "stores" or "atomic updates" of elements."""
    with running():
        counts = {buffer_of(kernel, array).name: access_counts(kernel, array, kind) for array in arrays}
    total = sum(int(count.sum()) for count in counts.values())
    words = f"your kernel makes {total:,} {kind} of {' and '.join(counts)}, and the budget is {most:,}"
    if total > most:
        raise Mistake(words, hint, lambda: draw.grids({f"{kind} of {name}": count for name, count in counts.items()}))
    return Feedback(words)


def within_block_budget(kernel: WrittenKernel, most: int, kind: AccessKind, array: Any, hint: str = "") -> Feedback:
    """Check that no one block makes more than so many accesses of a kind to an array.

    A budget for the whole launch would let full blocks spend what the blocks at the edges do not need.
    """
    with running():
        counts = np.bincount(element_accesses(kernel, array, kind).block, minlength=kernel.launch.blocks)
    name = buffer_of(kernel, array).name
    words = f"your busiest block makes {counts.max():,} {kind} of {name}, and a block's budget is {most:,}"
    if counts.max() > most:
        raise Mistake(words, hint, lambda: draw.grids({f"{kind} of {name}": access_counts(kernel, array, kind)}))
    return Feedback(words)


def spread_over_threads(kernel: WrittenKernel, most: int, kind: AccessKind, array: Any, hint: str = "") -> Feedback:
    """Check that no one thread makes more than so many accesses of a kind to an array."""
    with running():
        accesses, threads = element_accesses(kernel, array, kind), kernel.launch.threads
    counts = np.bincount(accesses.block * threads + accesses.thread, minlength=kernel.launch.blocks * threads)
    if counts.max() > most:
        row, name = int(np.argmax(counts[accesses.block * threads + accesses.thread])), buffer_of(kernel, array).name
        actor = actor_at(kernel.body, accesses.statements[row], accesses.block[row], accesses.thread[row])
        raise Mistake(
            f"{who(kernel.body, actor)} makes {counts.max():,} {kind} of {name}, and a thread's budget is {most}",
            hint or "Could more threads share this work?",
            lambda: draw.grids({f"{kind} by each thread, a block to a row": counts.reshape(-1, threads)}),
        )
    return Feedback(f"No thread makes over {most} {kind}")


def reads_at_most(kernel: WrittenKernel, most: int, hint: str = "") -> Feedback:
    """Check that no one thread makes more than so many loads and atomic updates of global and shared memory, in all.

    Under a budget for one array, a thread could still do a block's work on a copy that the others make for it.
    """
    _limit_threads(kernel, most, partial(reads_by_thread, kernel), "makes", "reads of global and shared memory", hint)
    return Feedback(f"No thread makes over {most:,} reads")


def handles_at_most(kernel: WrittenKernel, most: int, array: Any, hint: str = "") -> Feedback:
    """Check that no one thread writes more than so many distinct elements of an output, or loads them of an input.

    Atomic updates are writes. A thread may come back to its own elements as often as it likes.
    """
    buffer = buffer_of(kernel, array)
    is_output = buffer in kernel.body.written
    kinds: tuple[AccessKind, ...] = ("stores", "atomic updates") if is_output else ("loads",)
    verb, what = "writes" if is_output else "loads", f"elements of {buffer.name}"
    _limit_threads(kernel, most, lambda records: elements_by_thread(kernel, records, buffer, *kinds), verb, what, hint)
    return Feedback(f"No thread {verb} over {most:,} {what}")


def _limit_threads(
    kernel: WrittenKernel, most: int, count: Callable[[Recording], np.ndarray], verb: str, what: str, hint: str
) -> None:
    """Raise for the busiest thread of the first block in which one is over the budget."""
    with running():
        for block, records in enumerate(block_recordings(kernel)):
            if (counts := count(records)).max() > most:
                actor = actor_at(kernel.body, records.sites[records.site[0]], block, int(counts.argmax()))
                amount = f"{counts.max():,}" if records.is_complete else f"at least {counts.max():,}"
                raise Mistake(
                    f"{who(kernel.body, actor)} {verb} {amount} {what}, and a thread's budget is {most:,}",
                    hint or "Does one thread do the work of many, or do they all repeat it? Which part is its own?",
                    partial(draw.grids, {f"{what}, for each thread of this block": counts.reshape(1, -1)}),
                )


def free_of(kernel: WrittenKernel, *kinds: str, hint: str = "") -> Feedback:
    """Check that the report has no finding of these kinds: sectors, bank conflict, divergence, collisions, float64."""
    for cost in kernel.report().lines:
        for finding in cost.findings:
            if finding.kind in kinds:
                words = f"in line {cost.line.number}, `{cost.line.text.strip()}`, {finding.words}"
                raise Mistake(words, hint, kernel.explore)
    return Feedback(f"It has no {' and no '.join(_WASTES[kind] for kind in kinds)}")


def overlaps_copies(kernel: WrittenKernel, hint: str = "") -> Feedback:
    """Check that some wait for asynchronous copies leaves a group of them in flight."""
    if not any(isinstance(leaf, ir.AsyncWait) and leaf.pending for leaf in kernel.body.leaves):
        raise Mistake("it is right, but it waits for all its copies, so none is in flight while it works", hint)
    return Feedback("A copy is in flight while it works")
