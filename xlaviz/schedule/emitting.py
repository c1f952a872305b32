"""Helpers for all emitters: refusing a fusion, explaining sizes, sizing a grid, and converting between indices."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from xlaviz.analysis.fusion import Fusion, Root
from xlaviz.analysis.in_place import in_place_operands
from xlaviz.analysis.transposes import same_order
from xlaviz.errors import ScheduleError
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.expr import ZERO
from xlaviz.indexing.index import Index, IndexLike, as_expr, cdiv, ravel, unravel
from xlaviz.indexing.powers import round_up
from xlaviz.ir.body import Element, element
from xlaviz.schedule.device import Device
from xlaviz.schedule.steps import Bindings, Move, Schedule, outputs

T = TypeVar("T", int, str)

Emitter = Callable[..., Schedule | tuple[Schedule, ...]]
"""A pure function of a fusion, a device and keyword-only knobs. It raises `Refusal` for what it cannot write."""

IndexIn = Callable[[Shape], Sequence[Index]]
"""A position in memory, as the function that gives its index in an array of any shape."""


class EmitterRule(NamedTuple):
    """An observation about a fusion, and the emitters to try because of it.

    A rule with no emitters only explains why an emitter that looks suitable is not used.
    """

    observation: str
    emitters: tuple[str, ...] = ()


class Candidate(NamedTuple):
    """An emitter for the tuned policy to try, the observation that suggests it, and the knobs to call it with."""

    emitter: str
    observation: str
    knobs: Mapping[str, int | bool] = MappingProxyType({})
    is_likely: bool = True
    """Whether it wins often enough to be worth modelling while compiling. Autotuning tries the others too."""


class Refusal(ScheduleError):
    """An emitter cannot write this fusion, or not with these knobs. The message is a clause that says why."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


def require_no_scatter(fusion: Fusion) -> None:
    for instruction in fusion.computation.instructions:
        require(instruction.opcode != "scatter", f"%{instruction.name} is a scatter, which needs its own emitter")


def require_pure_map(fusion: Fusion) -> None:
    """Refuse unless each output element is a function of its index alone, and shares no byte with another."""
    require_no_scatter(fusion)
    require(not in_place_operands(fusion.computation), "the fusion updates an operand in place")
    require(min(fusion.bits_in, fusion.bits_out) >= 8, "the elements are narrower than a byte")


class Explanation(list[str]):
    """The sentences of a schedule's `why`, collected while its sizes are chosen."""

    def choose(self, name: str, knob: T | None, default: T, reason: str) -> T:
        """Return the knob if it is set and otherwise the default, and record the reason for the default.

        >>> why = Explanation()
        >>> why.choose("The vector size", 2, 4, "four floats fill 16 bytes"), why
        (2, ['The vector size is 2, as requested. The default is 4, because four floats fill 16 bytes.'])
        """
        if knob is None or knob == default:
            self.append(f"{name} is {default}, because {reason}.")
            return default
        self.append(f"{name} is {knob}, as requested. The default is {default}, because {reason}.")
        return knob


def grid(blocks: int, device: Device, groups: int = 1, *, halving: bool = False) -> tuple[int, int, int]:
    """Return a grid with at least `blocks` blocks for each group. Blocks that do not fit along x continue along y.

    With `halving`, the extent along y is a power of two, as in XLA's reduction emitters.
    """
    rows = cdiv(blocks, device.grid_limit)
    if halving:
        rows = round_up(rows)
    return cdiv(blocks, rows), rows, groups


def reindex(index: Sequence[IndexLike], sizes: Sequence[int], shape: Shape) -> tuple[Index, ...]:
    """Return the index in `shape` at the same position in memory as `index` in a row-major array of `sizes`.

    A dimension that the two shapes share is copied as it is, so an index past its end does not carry into the next.

    >>> from xlaviz.hlo.shape import F32
    >>> [int(i.expr) for i in reindex((7, 9), (6, 5), Shape.array(F32, (2, 3, 5)))]
    [2, 1, 9]
    """
    result = [Index(ZERO)] * shape.rank
    old_dims = [(i, size) for i, size in zip(index, sizes, strict=True) if size != 1]
    new_dims = [d for d in shape.major_to_minor if shape.dims[d] != 1]
    while old_dims:
        # Take the fewest minor dimensions of each shape that hold the same number of elements.
        old, new = [old_dims.pop()], [new_dims.pop()]
        while (old_size := math.prod(n for _, n in old)) != (new_size := math.prod(shape.dims[d] for d in new)):
            if old_size < new_size:
                old.insert(0, old_dims.pop())
            else:
                new.insert(0, new_dims.pop())
        position = ravel([i for i, _ in old], [size for _, size in old])
        for d, i in zip(new, unravel(position, [shape.dims[d] for d in new]), strict=True):
            result[d] = i
    return tuple(result)


def bitcast(index: Sequence[IndexLike], source: Shape, shape: Shape) -> tuple[Index, ...]:
    """Return the index in `shape` at the same position in memory as `index` in `source`."""
    if same_order(source, shape):
        return tuple(Index(as_expr(i)) for i in index)
    return reindex([index[d] for d in source.major_to_minor], source.physical_dims, shape)


def output(fusion: Fusion, root: Root, index: Iterable[IndexLike]) -> Element:
    return element(outputs(fusion.computation)[root.number], index)


def store(fusion: Fusion, root: Root, index: Sequence[IndexLike], bindings: Bindings | None = None) -> Move:
    """Return the step that computes one element of a root and writes it to its output."""
    return Move(output(fusion, root, index), element(root.value, index, root.part), bindings=bindings or {})


def store_roots(fusion: Fusion, size: int, index_in: IndexIn) -> list[Move]:
    """Return the steps that compute and store one element of each root that has `size` elements."""
    return [store(fusion, root, index_in(root.shape)) for root in fusion.roots if root.shape.size == size]


def names(values: Iterable[Instruction]) -> str:
    """Return the names of up to four distinct instructions, for use in a sentence."""
    found = [f"%{value.name}" for value in dict.fromkeys(values)]
    return ", ".join(found[:4]) + (f" and {len(found) - 4} more" if len(found) > 4 else "")
