"""A6: read a dump, and beat its costliest kernel.

The dumps are what XLA:GPU (jax 0.10.2) makes of this function for an H100, at two sets of shapes:

    def step(images, gain, features, weights):
        planes = (images * gain).transpose(0, 2, 1)
        scores = jax.nn.softmax(features @ weights)
        spread = jnp.linalg.cholesky(scores.T @ scores + jnp.eye(scores.shape[1]))
        return planes, spread, jnp.abs(features).max(axis=0)
"""

import itertools
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from xlaviz.course import check
from xlaviz.course.answers import call
from xlaviz.course.assignments.common import require_correct, shape_text, xla_kernel
from xlaviz.course.check.written import DEVICE
from xlaviz.course.comparison import format_value, is_same
from xlaviz.course.feedback import Feedback, Mistake
from xlaviz.hlo.memory import index_at
from xlaviz.hlo.shape import DTYPES, Shape
from xlaviz.indexing.expr import terms
from xlaviz.ir.accesses import Access, trace
from xlaviz.program import Kernel, LibraryCall, Program, compile

TILE_SIDE = 8
SPEEDUP = 1.05
"""Almost any change moves a modelled time a little, so a gain must be this large to earn marks."""
TRAFFIC_SHARE = 0.75
"""A kernel that is not faster earns partial credit if it moves at most this share of the bytes that XLA's moves."""


def dump(name: str = "step") -> Path:
    return Path(__file__).with_name("dumps") / f"{name}.hlo"


@lru_cache(maxsize=2)
def program(name: str = "step") -> Program:
    return compile(dump(name), policy="xla", device=DEVICE)


def _kinds(name: str) -> dict[str, str]:
    """Return what XLA runs for each instruction of a dump that runs anything."""
    kinds = {}
    for launch in program(name).launches:
        instruction = launch.instruction if isinstance(launch, LibraryCall) else launch.fusion
        if original := instruction.get("triton") or instruction.get("library"):
            kinds[original.name] = "triton" if instruction.get("triton") else "library"
        elif isinstance(launch, LibraryCall):
            kinds[launch.name] = "library"
        else:
            kinds[instruction.name] = "loop" if launch.emitter == "loop" else "hero"
    return kinds


def check_classify(answer: Callable[..., Any], name: str) -> Feedback:
    kinds = _kinds(name)
    for instruction in program(name).source.entry.instructions:
        if not is_same(given := call(answer, instruction), kinds.get(instruction.name)):
            line = instruction.origin.text.strip().partition(", metadata")[0][:140]
            words = f"%{instruction.name} is not {format_value(given)}. "
            words += f"Line {instruction.origin.line} of the dump is `{line}`"
            raise Mistake(words, "Does this line move any data? If it does, who wrote the code that runs?")
        check.that(
            is_same(call(answer, instruction.replace(name="renamed")), kinds.get(instruction.name)),
            f"your answer for %{instruction.name} changes when that instruction is renamed",
            "What do its opcode and its attributes say?",
        )
    return Feedback("Every instruction is classified")


def target(name: str = "step") -> Kernel:
    """Return the kernel to beat."""
    return _costliest(program(name), _kinds(name))


def _costliest(compiled: Program, kinds: dict[str, str]) -> Kernel:
    by_name = {kernel.name: kernel for kernel in compiled.kernels}
    times = {name: by_name[name].report().modelled_seconds for name in kinds if kinds[name] in ("loop", "hero")}
    return by_name[max(times, key=times.__getitem__)]


def check_costliest(answer: Callable[..., Any], name: str, slowed: str = "") -> Feedback:
    """`slowed` names a kernel to give a poor schedule, so that an answer with a hard-coded name fails.

    The kernel that was costliest then gets a good one, so that the slowed kernel overtakes it.
    """
    compiled = program(name)
    for kernel in compiled.kernels:
        if kernel.name == slowed:
            compiled = compiled.replace(kernel.replace(emitter="loop", threads=1))
        elif slowed and kernel.name == target(name).name:
            compiled = compiled.replace(kernel.replace(emitter="span"))
    given = call(answer, compiled)
    hint = "Which figure of a kernel's report is a time, and which kernels are XLA's own?"
    return check.same_value(getattr(given, "name", given), _costliest(compiled, _kinds(name)).name, hint)


def check_offset(answer: Callable[..., Any], dims: tuple[int, ...]) -> Feedback:
    """Check an element's offset under every layout."""
    for layout in itertools.permutations(range(len(dims))):
        shape = Shape(DTYPES["f32"], dims, layout)
        for wanted in range(shape.size):
            index = tuple(int(coordinate.expr) for coordinate in index_at(shape, wanted))
            check.that(
                is_same(given := call(answer, index, dims, layout), wanted),
                f"{shape} puts {index} at offset {wanted}, not {format_value(given)}",
                "A layout lists the dimensions from minor to major. Which one has stride 1?",
            )
    return Feedback("Right under every layout")


def improved(answer: Callable[..., Any], kernel: Kernel) -> Kernel:
    batch, channels, pixels = kernel.fusion.shape.dims
    return check.scheduled(answer, kernel, batch, pixels, channels, by_hand=False)


def before_and_after(answer: Callable[..., Any], compiled: Program) -> tuple[Kernel, Kernel]:
    """Return XLA's kernel and the student's, from the dump as compiled for any GPU."""
    (theirs,) = (kernel for kernel in compiled.kernels if kernel.name == target().name)
    return theirs, improved(answer, theirs)


def check_improved(answer: Callable[..., Any], name: str) -> Feedback:
    """Check that a kernel is correct, and is either faster than XLA's or moves fewer bytes."""
    kernel = improved(answer, target(name))
    check.that(kernel.schedule.steps != target(name).schedule.steps, "these are XLA's own steps")
    check.correct(kernel, hints={"never written": "Does the number of pixels divide by a block's share?"})
    return _against_xla(answer, name, _check_progress)


def check_gain(answer: Callable[..., Any], name: str) -> Feedback:
    require_correct(improved(answer, target(name)))
    return _against_xla(answer, name, partial(check.cheaper, by=SPEEDUP))


def _against_xla(answer: Callable[..., Any], name: str, compare: Callable[[Kernel, Kernel], Feedback]) -> Feedback:
    """Compare on the visible dump as well as this one. On the hidden dump alone, larger blocks are enough to win."""
    if name != "step":
        compare(improved(answer, target()), target())
    return compare(improved(answer, target(name)), target(name))


def _check_progress(kernel: Kernel, than: Kernel) -> Feedback:
    ours, theirs = kernel.report(), than.report()
    speedup, share = theirs.modelled_seconds / ours.modelled_seconds, ours.bytes_moved / theirs.bytes_moved
    figures = f"it is {speedup:.2f} times as fast, and moves {share:.0%} as many bytes"
    if speedup <= SPEEDUP and share > TRAFFIC_SHARE:
        words = f"your kernel is no better than XLA's: {figures}. It must reach {SPEEDUP} times, or {TRAFFIC_SHARE:.0%}"
        raise Mistake(words, "How many blocks load each sector of the images?", ours.explore)
    return Feedback(f"Your kernel is correct. Against XLA's, {figures}")


def cpu_problem(a: int = 16, b: int = 10, c: int = 24) -> Kernel:
    result = shape_text("f32", (c, b, a))
    return xla_kernel(
        shape_text("f32", (a, b, c)), result, [f"y = {result} transpose(x), dimensions={{2,1,0}}"], device="cpu"
    )


def check_cpu(answer: Callable[..., Any], *shape: int) -> Feedback:
    return check.correct(check.scheduled(answer, cpu_problem(*shape), *shape))


def check_cpu_vectors(answer: Callable[..., Any], *shape: int) -> Feedback:
    """Check that each array is accessed in runs of 8 adjacent elements. Remainder tiles may have shorter ones."""
    kernel = require_correct(check.scheduled(answer, cpu_problem(*shape), *shape))
    for is_write, verb in enumerate(("load", "store")):
        made = [a for a in trace(kernel.code.body).accesses if a.cell.buffer.is_global and a.is_write == is_write]
        widest = max(made, key=_shortest_run)
        if _shortest_run(widest) < TILE_SIDE:
            hint = "Which axis is contiguous in the input, and which in the output?"
            if sum(run.width for run in widest.runs) < TILE_SIDE**2:
                hint = "Only the innermost loop becomes a vector. Is your tile one loop of 64, split with `//` and `%`?"
            words = f"the {verb} in step {widest.place.step} {_describe_narrow_access(widest)}"
            raise Mistake(words, hint, partial(kernel.explore, step=(widest.place.step, verb)))
    return Feedback(f"Loads and stores are vectors of {TILE_SIDE} neighbours")


def _shortest_run(access: Access) -> int:
    return min(run.width for run in access.runs)


def _describe_narrow_access(access: Access) -> str:
    starts = sorted({terms(run.offset)[1] for run in access.runs})
    if len(starts) > 1 and _shortest_run(access) == 1:
        return f"is a vector whose stride is {min(b - a for a, b in itertools.pairwise(starts))}, not 1"
    return f"moves {_shortest_run(access)} at a time, not {TILE_SIDE}"
