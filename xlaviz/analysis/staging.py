"""Which values of a fusion pass through a transposing tile in shared memory, and which roots read them there."""

from collections.abc import Mapping
from typing import NamedTuple

from xlaviz.analysis.fusion import Fusion, Root, analyse
from xlaviz.analysis.transposes import Transposition, transpose_shape, transposition
from xlaviz.hlo.module import Computation, Instruction, post_order
from xlaviz.hlo.ops import kind

SMALLEST_021 = 16
SHARED_BUDGET = 48 * 1024 // 3
"""The bytes of 32 x 33 tiles that a block may use for parameters, so that three blocks fit on an SM."""


class Staging(NamedTuple):
    """The transposes or parameters that go through a tile, in `values`, and those that each root reads there."""

    shape: Transposition
    values: tuple[Instruction, ...]
    readers: Mapping[Root, tuple[Instruction, ...]]
    side_outputs: tuple[Root, ...]
    why: tuple[str, ...] = ()


def stage_transposes(fusion: Fusion) -> Staging | str:
    """Stage the transpose heroes that XLA would or, if there are none, those of any size and layout.

    If none can be staged, return the reason.
    """
    if not fusion.transposes:
        fusion = analyse(fusion.computation, transpose_shape)
    roots = fusion.transposes or tuple(root for root in fusion.roots if transpose_shape(root.hero))
    shapes = list(dict.fromkeys(filter(None, (transpose_shape(root.hero) for root in roots))))
    if not shapes:
        return "no root's hero is a transpose"
    if len(shapes) > 1:
        return f"the heroes disagree: {' and '.join(f'{shape} of {shape.bits} bits' for shape in shapes)}"
    heroes = tuple(dict.fromkeys(root.hero for root in roots))
    readers = {root: (root.hero,) for root in roots}
    return _size_mismatch(fusion, heroes[0].shape.size) or Staging(
        shapes[0], heroes, readers, fusion.side_outputs(roots)
    )


def stage_parameters(fusion: Fusion) -> Staging | str:
    """Stage the parameters whose layout is a 0-2-1 transpose of the first output's, or return why none can be."""
    result, found = fusion.roots[0].shape, {}
    for parameter in (p for p in fusion.computation.parameters if p.shape.dims == result.dims):
        shape = transposition(parameter.shape, result, range(result.rank))
        if shape and shape.permutation in ((1, 0), (0, 2, 1)):
            found[parameter] = shape
    if not found:
        return "no parameter's layout is a 0-2-1 transpose of the output's"
    shape = next(iter(found.values()))
    if other := next((s for s in found.values() if s.dims != shape.dims), None):
        return f"the parameters' layouts ask for conflicting transposes, {shape} and {other}"
    if min(shape.dims[-2:]) < SMALLEST_021:
        return f"the layouts make a 0-2-1 transpose {shape}, but a swapped size is under {SMALLEST_021}"

    safe, staged, used = _elementwise_to_the_end(fusion.computation), [], 0
    why = [f"A parameter's layout is a 0-2-1 transpose of the output's, {shape}."]
    for parameter in (parameter for parameter in found if fusion.computation.users[parameter]):
        if parameter not in safe:
            why.append(f"%{parameter.name} is not staged: it feeds an op that may need elements outside the tile.")
        elif (used := used + 32 * 33 * parameter.dtype.bytes) > SHARED_BUDGET:
            why.append(
                f"%{parameter.name} is not staged: {used} bytes of tiles are over the budget of {SHARED_BUDGET}."
            )
        else:
            staged.append(parameter)
    if not staged:
        return "no transposed parameter both feeds only elementwise ops and fits the shared-memory budget"
    readers = {root: tuple(i for i in post_order([root.value]) if i in staged) for root in fusion.roots}
    return _size_mismatch(fusion, result.size) or Staging(found[staged[0]], tuple(staged), readers, (), tuple(why))


def _size_mismatch(fusion: Fusion, size: int) -> str | None:
    odd = (root.value for root in fusion.roots if root.shape.size != size)
    return next((f"%{value.name} does not have {size} elements, as the transpose does" for value in odd), None)


def _elementwise_to_the_end(computation: Computation) -> set[Instruction]:
    """Return the instructions from which every path to the root keeps the index."""
    safe: set[Instruction] = set()
    for instruction in reversed(computation.instructions):
        keeps_index = kind(instruction) == "elementwise" or instruction.opcode in (
            "parameter",
            "tuple",
            "get-tuple-element",
        )
        if keeps_index and safe.issuperset(computation.users[instruction]):
            safe.add(instruction)
    return safe
