"""Whether two elements of HLO values, at constant indices, are the same number whatever the inputs are."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from xlaviz.check.proofs import words
from xlaviz.check.proofs.elements import compute, shape_of
from xlaviz.check.proofs.limits import Deadline, Undecided
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.reference.interpreter import apply_scalar
from xlaviz.hlo.shape import DType, Shape
from xlaviz.ir import body as ir
from xlaviz.ir.body import Element, Node, element
from xlaviz.ir.graph import Graph
from xlaviz.ir.trampoline import Task, each, finish
from xlaviz.schedule.values import Values

MAX_TERMS = 4096
TRIALS = 256
COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")


class Terms:
    """A broadcast has one number at many indices, and `x + x.T` at two, so a wrong index need not be a wrong value.

    Elements are the same if they are the same operations on the same elements of the inputs, once constants are
    folded. They differ if some random inputs give them different values. Otherwise the answer is unknown.
    """

    def __init__(self, deadline: Deadline) -> None:
        self._values, self._deadline = Values(Graph()), deadline
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[Node, int] = {}
        self._constants: dict[int, np.ndarray] = {}
        self._operations: dict[int, tuple[Instruction, list[int]]] = {}
        self._dtypes: dict[int, DType] = {}

    def differ(self, a: Element, b: Element) -> bool:
        """An element outside its array has no value, and so differs from every other."""
        if any(not 0 <= i < n for one in (a, b) for i, n in zip(one.index, shape_of(one).dims, strict=True)):
            return True
        first, second = (finish(self._number(compute(self._values, one))) for one in (a, b))
        if first == second:
            return False
        samples: dict[int, np.ndarray] = {}
        with np.errstate(all="ignore"):
            ours, theirs = (finish(self._sample(number, samples)) for number in (first, second))
            if ((ours != theirs) & ((ours == ours) | (theirs == theirs))).any():
                return True
        raise Undecided(f"{words.value(a, {})} may equal {words.value(b, {})}, but is computed in another way")

    def first_difference(self, a: Element, at_a: np.ndarray, b: Element, at_b: np.ndarray) -> int | None:
        """Return the first row of two lists of indices at which the arrays of `a` and `b` hold different values."""
        doubt = None
        for row, indices in enumerate(zip(at_a[:MAX_TERMS].tolist(), at_b[:MAX_TERMS].tolist(), strict=True)):
            self._deadline.left()
            try:
                if self.differ(*(element(n.array, index, n.part) for n, index in zip((a, b), indices, strict=True))):
                    return row
            except Undecided as reason:
                doubt = doubt or reason
        if len(at_a) > MAX_TERMS:
            raise Undecided(f"%{a.array.name} stands in for %{b.array.name} in too many places to compare one by one")
        if doubt:
            raise doubt
        return None

    def _number(self, node: Node) -> Task[int]:
        """Return a number that equal terms share: value numbering."""
        if node not in self._known:
            match node:
                case ir.Apply(instruction, operands):
                    number = self._applied(instruction, (yield each(map(self._number, operands))))
                case ir.Constant(dtype, value):
                    number = self._constant(dtype, value)
                case ir.Iota(dtype, index) if index.is_Integer:
                    number = self._constant(dtype, np.array(int(index)).astype(dtype.numpy))
                case ir.Lookup(constant, position) if position.is_Integer:
                    number = self._constant(constant.dtype, np.asarray(constant["literal"]).flat[int(position)])
                case _:
                    number = self._numbers.setdefault(node, len(self._numbers))
                    self._dtypes[number] = _dtype(node)
            self._known[node] = number
        return self._known[node]

    def _constant(self, dtype: DType, value: np.generic | np.ndarray) -> int:
        number = self._numbers.setdefault((dtype, value.tobytes()), len(self._numbers))
        self._constants[number] = np.asarray(value)
        return number

    def _applied(self, instruction: Instruction, operands: list[int]) -> int:
        if instruction.opcode == "select" and operands[0] in self._constants:
            return operands[1 if self._constants[operands[0]] else 2]
        if instruction.dtype.kind not in ("float", "complex") and all(n in self._constants for n in operands):
            return self._constant(instruction.dtype, _apply(instruction, [self._constants[n] for n in operands]))
        ordered = sorted(operands) if instruction.opcode in COMMUTATIVE else operands
        key = (instruction.opcode, instruction.dtype, repr(instruction.attributes), *ordered)
        number = self._numbers.setdefault(key, len(self._numbers))
        self._operations[number] = instruction, operands
        return number

    def _sample(self, number: int, samples: dict[int, np.ndarray]) -> Task[np.ndarray]:
        """Return a term's values over some trials. Each load, fold or run-time choice gets random ones of its own."""
        if number not in samples:
            if number in self._constants:
                samples[number] = np.broadcast_to(self._constants[number], TRIALS)
            elif number in self._operations:
                instruction, operands = self._operations[number]
                samples[number] = _apply(instruction, (yield each(self._sample(n, samples) for n in operands)))
            else:
                random, dtype = np.random.default_rng(number), self._dtypes[number]
                values = random.normal(size=(2, TRIALS)) * 4.0 ** random.integers(0, 4, TRIALS)
                drawn = {"complex": values[0] + 1j * values[1], "float": values[0], "pred": values[0] > 0}
                samples[number] = drawn.get(dtype.kind, values[0].astype(np.int64)).astype(dtype.numpy)
        return samples[number]


def _dtype(node: Node) -> DType:
    match node:
        case ir.Load(cell):
            return cell.dtype
        case ir.Lookup(constant):
            return constant.dtype
        case ir.Extract(ir.Fold(reducer=computation) | ir.Call(computation=computation), part):
            return computation.root.shape.leaves[part].dtype
    assert isinstance(node, ir.Iota | ir.IfElse)
    return node.dtype


def _apply(instruction: Instruction, operands: list[np.ndarray]) -> np.ndarray:
    return apply_scalar(_on_scalars(instruction), *operands)[0]


def _on_scalars(instruction: Instruction) -> Computation:
    operands = enumerate(instruction.operands)
    parameters = tuple(Instruction(f"p{n}", "parameter", Shape(o.dtype), (), {"number": n}) for n, o in operands)
    root = instruction.replace(shape=Shape(instruction.dtype), operands=parameters)
    return Computation.of("scalar", parameters, root)
