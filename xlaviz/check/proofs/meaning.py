"""When two elements of HLO values are the same number, whatever the inputs are."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from xlaviz.analysis.transposes import keeps_positions
from xlaviz.check.proofs.limits import Deadline, Undecided
from xlaviz.hlo import ops
from xlaviz.hlo.memory import index_at, position
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.constraint_rules import NEVER
from xlaviz.indexing.expr import Constraint, Expr, Var, substitute_all
from xlaviz.indexing.index import as_expr, inside, ravel
from xlaviz.indexing.simplify import simplify, simplify_constraints
from xlaviz.schedule import body
from xlaviz.schedule.steps import Buffer, Element, element
from xlaviz.schedule.trampoline import Task, finish
from xlaviz.schedule.values import Graph, Values

MAX_TERMS = 4096
COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")


def shape_of(named: Element) -> Shape:
    return named.array.shape.leaves[named.part]


def instruction_of(named: Element) -> Instruction:
    assert isinstance(named.array, Instruction)
    return named.array


def exists(named: Element) -> tuple[Constraint, ...]:
    return inside(named.index, shape_of(named).dims)


def validity(named: Element) -> tuple[Constraint, ...]:
    """Return `exists`, simplified."""
    found = simplify_constraints(exists(named))
    return (NEVER,) if found is None else found


def offset(named: Element) -> Expr:
    return simplify(position(shape_of(named), named.index).expr)


def as_value(named: Element, computation: Computation) -> Element | None:
    """Return the element of an HLO value that a step's source is, or None if that is a cell that steps write."""
    array = named.array
    if isinstance(array, Buffer) and array.space != "input":
        return None
    value = computation.parameters[array.number] if isinstance(array, Buffer) else array
    return Element(value, tuple(map(simplify, named.index)), named.part)


def fixed(named: Element, point: Mapping[Var, Expr | int]) -> Element:
    return replace(named, index=substitute_all(named.index, point))


def origins(named: Element) -> Iterator[Element]:
    """Yield an element, and then the same number in each operand that it was only moved from."""
    while True:
        yield named
        value = instruction_of(named)
        if value.opcode == "get-tuple-element" and not value.shape.is_tuple:
            whole, part = value.operands[0], value["index"]
            named = (
                Element(whole.operands[part], named.index)
                if whole.opcode == "tuple"
                else Element(whole, named.index, part)
            )
            continue
        if ops.kind(value) != "movement" and value.opcode != "copy":
            return
        read = ops.reads(value)[0].map
        if read.runtime or read.ranges or value.operands[0].dtype is not value.dtype:
            return
        index = substitute_all(read.results, dict(zip(read.dims, named.index, strict=True)))
        named = Element(value.operands[0], tuple(map(simplify, index)))


@lru_cache(maxsize=4096)
def meet(a: Element, b: Element) -> tuple[Expr, Expr] | None:
    """Return the offsets of two elements in the first array that both were moved from, if there is one."""
    if (a.array, a.part) == (b.array, b.part):
        return offset(a), offset(b)
    behind = {(origin.array, origin.part): origin for origin in origins(b)}
    found = next((origin for origin in origins(a) if (origin.array, origin.part) in behind), None)
    return (offset(found), offset(behind[found.array, found.part])) if found else None


def reduced(named: Element) -> Element | None:
    """Return the element of a reduce that this one was moved from, if it was."""
    *_, last = origins(named)
    return last if instruction_of(last).opcode == "reduce" else None


def pieces(scratch: Buffer, dimension: int) -> Instruction:
    """Return a value that stands for a buffer of partial results, which make up rows along one dimension."""
    attributes = {"pieces_of": scratch.reduce, "dimensions": (dimension,)}
    return Instruction(scratch.name, "pieces", scratch.shape.row_major(), (), attributes)


def frame(value: Instruction, reduce: Instruction) -> tuple[Instruction, Sequence[int]]:
    """Return the array whose rows a value fills as it goes into a reduce, and the dimensions that run along them."""
    is_piece = value.opcode == "pieces" and value["pieces_of"] is reduce
    return (value, value["dimensions"]) if is_piece else (reduce.operands[0], reduce["dimensions"])


def axes(array: Instruction, gone: Sequence[int]) -> tuple[list[int], list[int]]:
    """Return the kept and the reduced dimensions of an array, each in the order of memory."""
    order = array.shape.major_to_minor
    return [d for d in order if d not in gone], [d for d in order if d in gone]


def row_of(result: Element) -> Expr:
    """Return the number of the row of its input that an element of a reduce is made from."""
    reduce = instruction_of(result)
    kept, _ = axes(reduce.operands[0], reduce["dimensions"])
    return _number(dict(zip(sorted(kept), result.index, strict=True)), kept, reduce.operands[0])


@lru_cache(maxsize=4096)
def row_and_rank(named: Element, reduce: Instruction) -> tuple[Expr, Expr] | None:
    """Return the row of a reduce's input that an element is in, and its place there; None if it is no input."""
    array, dimensions = frame(instruction_of(named), reduce)
    same_memory = [array]
    while same_memory[-1].opcode in ("bitcast", "reshape", "transpose", "copy"):
        user, source = same_memory[-1], same_memory[-1].operands[0]
        if not keeps_positions(user, source) or source.dtype is not user.dtype:
            break
        same_memory.append(source)
    if (found := next((origin for origin in origins(named) if origin.array in same_memory), None)) is None:
        return None
    index = found.index if found.array is array else map(as_expr, index_at(array.shape, offset(found)))
    digits, (kept, gone) = dict(enumerate(index)), axes(array, dimensions)
    return _number(digits, kept, array), _number(digits, gone, array)


def _number(digits: Mapping[int, Expr], order: list[int], array: Instruction) -> Expr:
    return simplify(ravel([digits[d] for d in order], [array.shape.dims[d] for d in order]).expr)


def compute(values: Values, named: Element) -> body.Node:
    return finish(values.at(instruction_of(named), tuple(map(simplify, named.index))))[named.part]


class Terms:
    """Tells whether elements at constant indices are the same operations on the same elements of the inputs.

    A broadcast has one number at many indices, and `x + x.T` at two, so a wrong index need not be a wrong value.
    """

    def __init__(self, computation: Computation, deadline: Deadline) -> None:
        self._values, self._deadline = Values(Graph(computation)), deadline
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[body.Node, int] = {}

    def same(self, a: Element, b: Element) -> bool:
        return len({finish(self._number(compute(self._values, named))) for named in (a, b)}) == 1

    def first_difference(self, a: Element, at_a: np.ndarray, b: Element, at_b: np.ndarray) -> int | None:
        """Return the first row of two lists of indices at which the arrays of `a` and `b` hold different terms."""
        for row, indices in enumerate(zip(at_a[:MAX_TERMS].tolist(), at_b[:MAX_TERMS].tolist(), strict=True)):
            self._deadline.left()
            if not self.same(*(element(n.array, index, n.part) for n, index in zip((a, b), indices, strict=True))):
                return row
        if len(at_a) > MAX_TERMS:
            raise Undecided(f"%{a.array.name} stands in for %{b.array.name} in too many places to compare one by one")
        return None

    def _number(self, node: body.Node) -> Task[int]:
        if node not in self._known:
            key: Hashable = node
            match node:
                case body.Apply(instruction, operands):
                    numbers = []
                    for operand in operands:
                        numbers.append((yield self._number(operand)))
                    ordered = sorted(numbers) if instruction.opcode in COMMUTATIVE else numbers
                    key = (instruction.opcode, instruction.dtype, repr(instruction.attributes), *ordered)
                case body.Constant(dtype, value):
                    key = (dtype, value.tobytes())
                case body.Count(dtype, index) if index.is_Integer:
                    key = (dtype, np.array(int(index)).astype(dtype.numpy).tobytes())
                case body.Lookup(constant, place) if place.is_Integer and 0 <= place < constant.shape.size:
                    key = (constant.dtype, np.asarray(constant["literal"]).flat[int(place)].tobytes())
            self._known[node] = self._numbers.setdefault(key, len(self._numbers))
        return self._known[node]
