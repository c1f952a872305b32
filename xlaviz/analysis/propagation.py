"""Propagating indexing maps from a result back through the instructions that compute it.

An instruction can be reached by several maps, as `x` is in `x + x.T`. The input-to-output maps are the inverses of each
operation's own map, composed in the opposite order.
"""

from __future__ import annotations

import numbers
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from xlaviz.display import Viewable
from xlaviz.errors import ArgumentError, LimitError, UnsupportedError, flag, shown
from xlaviz.hlo import ops
from xlaviz.hlo.module import Computation, Instruction, Module, post_order
from xlaviz.hlo.reads import OperandRead, operand_reads
from xlaviz.hlo.shape import Shape
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Expr
from xlaviz.indexing.map import IndexingMap

MAX_MAPS = 2048
"""The most maps by which one result may reach one instruction. Nested diamonds can double them at every level."""

_CALLS = ("fusion", "call")


class _Leaf(NamedTuple):
    """One of the arrays in an instruction's result, counted depth first."""

    instruction: Instruction
    leaf: int

    @property
    def shape(self) -> Shape:
        return self.instruction.shape.leaves[self.leaf]


class _Link(NamedTuple):
    """A map between one array of an instruction and array `leaf` of an operand."""

    operand: int
    leaf: int
    map: IndexingMap


class _Links(NamedTuple):
    """The links of one array. `unknown` holds the operands that it reads through an operation that has no rule."""

    known: list[_Link]
    unknown: frozenset[int] = frozenset()
    reason: str = ""


Maps = list[IndexingMap] | None
"""All the maps between an operand and an output, or None if some path has an operation with no indexing rule."""


def output_to_input(instruction: Instruction, output: int = 0, physical: bool = False) -> list[Maps]:
    """Return, for each operand, the maps from an index of one output to the elements that it is made from.

    It sees through fusions and calls. With `physical`, both indices are in memory order, major first. An operand that
    is read through an operation with no indexing rule gets None. If all do, that is an `UnsupportedError`.

    >>> from xlaviz.hlo.parser import parse
    >>> module = parse("ENTRY e { x = f32[4] parameter(0) \\n ROOT r = f32[4] reverse(x), dimensions={0} }")
    >>> output_to_input(module.root)
    [[(d0) -> (-d0 + 3), domain: d0 in [0, 3]]]
    """
    result, physical = _result(instruction, output), flag("physical", physical)
    found: list[list[IndexingMap]] = [[] for _ in instruction.operands]
    links = _Traversal(forward=False).links(result)
    if links.unknown and len(links.unknown) == len(found):
        raise UnsupportedError(links.reason)
    for operand, leaf, m in links.known:
        shapes = result.shape, _Leaf(instruction.operands[operand], leaf).shape
        found[operand].append(_in_memory_order(m, *shapes) if physical else m)
    return [None if n in links.unknown else list(dict.fromkeys(maps)) for n, maps in enumerate(found)]


def input_to_output(instruction: Instruction, input: int = 0, physical: bool = False) -> list[Maps]:
    """Return, for each output, the maps from an index of one operand to the elements that it helps to make.

    An output that reads the operand through an operation with no indexing rule gets None. If all do, that is an
    `UnsupportedError`.
    """
    _require_instruction(instruction)
    _require_choice(instruction, "input", input, len(instruction.operands))
    traversal, physical = _Traversal(forward=True), flag("physical", physical)
    found: list[Maps] = []
    for output, shape in enumerate(instruction.shape.leaves):
        links = traversal.links(_Leaf(instruction, output))
        maps = [
            _in_memory_order(m, _Leaf(instruction.operands[input], leaf).shape, shape) if physical else m
            for operand, leaf, m in links.known
            if operand == input
        ]
        found.append(None if input in links.unknown else list(dict.fromkeys(maps)))
    if found and all(maps is None for maps in found):
        raise UnsupportedError(links.reason)
    return found


def propagate(source: Instruction | Computation | Module, output: int = 0) -> Propagation:
    """Return the maps between one output and every instruction that it depends on. For a fusion, look inside it."""
    if isinstance(source, Instruction) and source.opcode in _CALLS:
        source = source.callees[0]
    root = source.root if isinstance(source, Computation | Module) else source
    return Propagation(root, _result(root, output).leaf)


def has_more_maps_than(root: Instruction, most: int) -> bool:
    """Whether some output reaches an instruction by more than `most` maps."""
    traversal = _Traversal(forward=False)
    reached = (traversal.traverse(_Leaf(root, leaf), []) for leaf in range(len(root.shape.leaves)))
    try:
        return any(len(maps) > most for arrays in reached for _, maps in arrays)
    except LimitError:
        return True


@dataclass(frozen=True, repr=False)
class Propagation(Viewable):
    """How the index of one output reaches each instruction. As text, it lists them from the result backwards."""

    root: Instruction
    output: int = 0

    @property
    def backward(self) -> Mapping[Instruction, tuple[IndexingMap, ...]]:
        """The maps from the output's index to each instruction's. Each instruction comes after its users."""
        return self._backward[0]

    @cached_property
    def forward(self) -> Mapping[Instruction, tuple[IndexingMap, ...]]:
        """The maps from each instruction's index to the output's."""
        return dict.fromkeys(self.backward, ()) | self._traverse(forward=True)[0]

    @property
    def stopped(self) -> Mapping[Instruction, str]:
        """The instructions for which the maps to some operand are unknown, each with the reason."""
        return self._backward[1]

    def __repr__(self) -> str:
        lines = []
        for instruction, maps in self.backward.items():
            lines += [repr(instruction), *(f"    {m!r}" for m in maps)]
            if instruction in self.stopped:
                lines.append(f"    stops here: {self.stopped[instruction]}")
        return "\n".join(lines)

    @cached_property
    def _backward(self) -> tuple[dict[Instruction, tuple[IndexingMap, ...]], dict[Instruction, str]]:
        return self._traverse(forward=False)

    def _traverse(self, forward: bool) -> tuple[dict[Instruction, tuple[IndexingMap, ...]], dict[Instruction, str]]:
        stops: list[tuple[Instruction, _Links]] = []
        merged: dict[Instruction, tuple[IndexingMap, ...]] = {}
        for (instruction, _), maps in _Traversal(forward).traverse(_Leaf(self.root, self.output), stops):
            merged[instruction] = tuple(dict.fromkeys((*merged.get(instruction, ()), *maps)))
        return merged, {instruction: links.reason for instruction, links in stops}


class _Traversal:
    """Propagates in one direction, and caches the links through each computation that it has entered."""

    def __init__(self, forward: bool) -> None:
        self.forward = forward
        self.entered: dict[_Leaf, _Links] = {}

    def links(self, array: _Leaf) -> _Links:
        instruction, leaf = array
        if instruction.opcode in _CALLS:
            return self._through(_Leaf(instruction.callees[0].root, leaf))
        if forwarded := _forwarded_operand(instruction, leaf):
            links = [_Link(*forwarded, _identity(array.shape.dims))]
        else:
            try:
                reads = operand_reads(instruction) if instruction.operands else ()
            except UnsupportedError as error:
                return _Links([], frozenset(range(len(instruction.operands))), str(error))
            links = [_Link(n, 0, _with_known_offsets(instruction, read)) for n, read in enumerate(reads)]
        operands = [_Leaf(instruction.operands[link.operand], link.leaf).shape.dims for link in links]
        maps = [_directed(link.map, dims, self.forward) for link, dims in zip(links, operands, strict=True)]
        return _Links([link._replace(map=m) for link, m in zip(links, maps, strict=True) if not m.is_empty])

    def traverse(
        self, result: _Leaf, stops: list[tuple[Instruction, _Links]]
    ) -> Iterator[tuple[_Leaf, Collection[IndexingMap]]]:
        """Yield each array that the result reaches, users first, with its maps.

        An instruction through which some operand's maps are unknown is appended to `stops`.
        """
        reached: dict[Instruction, dict[int, dict[IndexingMap, None]]] = defaultdict(lambda: defaultdict(dict))
        reached[result.instruction][result.leaf][_identity(result.shape.dims)] = None
        for instruction in reversed(post_order([result.instruction])):
            for leaf, maps in reached.pop(instruction, {}).items():
                yield _Leaf(instruction, leaf), maps
                links = self.links(_Leaf(instruction, leaf))
                if links.unknown:
                    stops.append((instruction, links))
                for link in links.known:
                    operand = instruction.operands[link.operand]
                    longer = [_compose(link.map, m) if self.forward else _compose(m, link.map) for m in maps]
                    if kept := dict.fromkeys(m for m in longer if not m.is_empty):
                        reached[operand][link.leaf] |= kept
                        if len(reached[operand][link.leaf]) > MAX_MAPS:
                            raise LimitError(f"{operand.place} is reached by more than {MAX_MAPS:,} different maps.")

    def _through(self, result: _Leaf) -> _Links:
        """Return the links between the result of a computation and its parameters."""
        if result not in self.entered:
            stops: list[tuple[Instruction, _Links]] = []
            known = [
                _Link(instruction["number"], leaf, m)
                for (instruction, leaf), maps in self.traverse(result, stops)
                if instruction.opcode == "parameter"
                for m in maps
            ]
            behind = post_order(instruction.operands[n] for instruction, links in stops for n in links.unknown)
            unknown = frozenset(i["number"] for i in behind if i.opcode == "parameter")
            self.entered[result] = _Links(known, unknown, stops[0][1].reason if unknown else "")
        return self.entered[result]


def _forwarded_operand(instruction: Instruction, leaf: int) -> tuple[int, int] | None:
    """Return the operand, and its array, that an instruction passes on unchanged as its array `leaf`, or None."""
    match instruction.opcode:
        case "tuple":
            return [(n, k) for n, part in enumerate(instruction.shape.parts) for k in range(len(part.leaves))][leaf]
        case "get-tuple-element":
            skipped = instruction.operands[0].shape.parts[: instruction["index"]]
            return 0, sum(len(part.leaves) for part in skipped) + leaf
        case "opt-barrier" | "copy":
            return 0, leaf
    return None


def _with_known_offsets(instruction: Instruction, read: OperandRead) -> IndexingMap:
    """Replace each run-time variable whose source is a constant or an iota by its clamped value."""
    values = {
        v: ex.minimum(ex.maximum(value, v.lo), v.hi)
        for v, source in zip(read.map.runtime, read.sources, strict=True)
        if (value := _as_formula(instruction.operands[source.operand], source.index)) is not None
    }
    return read.map.substitute(values) if values else read.map


def _as_formula(instruction: Instruction, index: Sequence[Expr]) -> Expr | None:
    """Return a formula for one element of an integer array, if the array is a rearranged constant or iota."""
    while ops.kind(instruction) == "movement" and instruction.operands[0].dtype is instruction.dtype:
        m = operand_reads(instruction)[0].map
        if m.runtime:
            return None
        index = ex.substitute_all(m.results, dict(zip(m.dims, index, strict=True)))
        instruction = instruction.operands[0]
    if instruction.opcode == "iota":
        axis = instruction["iota_dimension"]
        return index[axis] if instruction.shape.dims[axis] <= 1 << (instruction.dtype.bits - 1) else None
    literal = instruction.get("literal") if instruction.opcode == "constant" else None
    return (
        ex.wrap(int(literal.flat[0]))
        if literal is not None and literal.size and literal.min() == literal.max()
        else None
    )


_identity = lru_cache(maxsize=1024)(IndexingMap.identity)


@lru_cache(maxsize=4096)
def _directed(read: IndexingMap, operand_dims: tuple[int, ...], forward: bool) -> IndexingMap:
    return read.inverse(*operand_dims) if forward else read.canonical()


@lru_cache(maxsize=4096)
def _compose(first: IndexingMap, second: IndexingMap) -> IndexingMap:
    return first.then(second).canonical()


def _in_memory_order(m: IndexingMap, source: Shape, target: Shape) -> IndexingMap:
    dims, results = (tuple(side[d] for d in s.major_to_minor) for side, s in ((m.dims, source), (m.results, target)))
    return replace(m, dims=dims, results=results).canonical()


def _result(instruction: Instruction, output: int) -> _Leaf:
    _require_instruction(instruction)
    _require_choice(instruction, "output", output, len(instruction.shape.leaves))
    return _Leaf(instruction, int(output))


def _require_instruction(instruction: object) -> None:
    if not isinstance(instruction, Instruction):
        raise ArgumentError(f"expected an instruction, such as `xv.parse(text).root`, not {type(instruction).__name__}")


def _require_choice(instruction: Instruction, what: str, number: object, count: int) -> None:
    if not isinstance(number, numbers.Integral) or number not in range(count):
        raise ArgumentError(f"{instruction.place} has {count} {what}s, numbered from 0, so no {what} {shown(number)}.")
