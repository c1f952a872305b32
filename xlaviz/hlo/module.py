"""Instructions, computations and modules. All are immutable and compare by identity."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from xlaviz.hlo.shape import DType, Shape

T = TypeVar("T")


class SliceDim(NamedTuple):
    start: int
    stop: int
    step: int = 1


class PadDim(NamedTuple):
    low: int
    high: int
    interior: int = 0


class WindowDim(NamedTuple):
    size: int
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    window_dilation: int = 1
    reversed: bool = False


class ConvDims(NamedTuple):
    """Dimension numbers of a convolution: (batch, feature, *spatial), and (output, input, *spatial) for the kernel."""

    input: tuple[int, ...]
    kernel: tuple[int, ...]
    output: tuple[int, ...]


class Alias(NamedTuple):
    """An entry of `input_output_alias`: the output at a tuple path may reuse a parameter's buffer at another."""

    output: tuple[int, ...]
    parameter: int
    path: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Origin:
    """Where an instruction came from: its line of HLO text and, if the dump says, the line of Python behind it."""

    file: str = ""
    line: int = 0
    text: str = ""
    op_name: str = ""
    source_file: str = ""
    source_line: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class Instruction:
    """One HLO operation.

    `attributes` are keyed as in the text, and decoded: integers, tuples of integers, `Computation`s (a tuple of them
    for `branch_computations`), tuples of `SliceDim`, `PadDim` or `WindowDim`, `ConvDims` for `dim_labels`, a dict for
    `backend_config`, booleans, and strings for the rest. A parameter has `number`; a constant has `literal`, a numpy
    array in logical order, or None if the dump left it out.
    """

    name: str
    opcode: str
    shape: Shape
    operands: tuple[Instruction, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin = Origin()

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    @property
    def dtype(self) -> DType:
        return self.shape.dtype

    @property
    def callees(self) -> tuple[Computation, ...]:
        """Every computation that the attributes name."""
        groups = (value if type(value) is tuple else (value,) for value in self.attributes.values())
        return tuple(item for group in groups for item in group if isinstance(item, Computation))

    @property
    def branches(self) -> tuple[Computation, ...]:
        """A conditional's computations in the order of its operands. A pred picks the first when it is true."""
        if "branch_computations" in self.attributes:
            return self["branch_computations"]
        return self["true_computation"], self["false_computation"]

    @property
    def inputs(self) -> tuple[Instruction, ...]:
        """The arrays that a reduce or a reduce-window folds, or that a pad or a scatter starts from."""
        return self.operands[: len(self.operands) // 2]

    @property
    def inits(self) -> tuple[Instruction, ...]:
        """The init value of each of a reduce's or a reduce-window's `inputs`, or a pad's fill."""
        return self.operands[len(self.operands) // 2 :]

    @property
    def place(self) -> str:
        """The file, line and name by which an error message refers to this instruction."""
        line = f"line {self.origin.line}" if self.origin.line else ""
        return ", ".join(filter(None, (self.origin.file, line, f"instruction %{self.name:.200}")))

    def replace(self, **changes: Any) -> Instruction:
        return replace(self, **changes)

    def __repr__(self) -> str:
        return f"%{self.name} = {self.shape} {self.opcode}({', '.join(f'%{o.name}' for o in self.operands)})"


def post_order(roots: Iterable[T], operands: Callable[[T], Sequence[T]] = attrgetter("operands")) -> list[T]:
    """Return the roots and all that they depend on, operands first. It does not recurse, so any depth is safe."""
    done: dict[T, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(operands(node)))
    return list(done)


@dataclass(frozen=True, eq=False)
class Computation:
    """A function. `instructions` lists operands before their users, and holds every parameter, used or not."""

    name: str
    instructions: tuple[Instruction, ...]
    root: Instruction

    @staticmethod
    def of(name: str, parameters: Iterable[Instruction], root: Instruction) -> Computation:
        return Computation(name, tuple(post_order([*parameters, root])), root)

    @cached_property
    def parameters(self) -> tuple[Instruction, ...]:
        return tuple(sorted((i for i in self.instructions if i.opcode == "parameter"), key=lambda i: i["number"]))

    @cached_property
    def users(self) -> Mapping[Instruction, tuple[Instruction, ...]]:
        users: dict[Instruction, list[Instruction]] = {i: [] for i in self.instructions}
        for instruction in self.instructions:
            for operand in dict.fromkeys(instruction.operands):
                users[operand].append(instruction)
        return {instruction: tuple(found) for instruction, found in users.items()}

    @property
    def with_callees(self) -> tuple[Computation, ...]:
        """All that this computation calls, directly or not, callees first, and then itself."""
        return tuple(post_order([self], lambda caller: [c for i in caller.instructions for c in i.callees]))

    def rewrite(self, rule: Callable[[Instruction], Instruction]) -> Computation:
        """Return a copy in which each instruction, its operands already rewritten, is replaced by `rule`'s result.

        The order is kept, and what the root no longer needs is dropped.
        """
        new: dict[Instruction, Instruction] = {}
        for old in self.instructions:
            operands = tuple(new[operand] for operand in old.operands)
            new[old] = rule(old if operands == old.operands else old.replace(operands=operands))
        live = set(post_order([new[self.root]]))
        kept = post_order(i for i in new.values() if i in live or i.opcode == "parameter")
        return Computation(self.name, tuple(kept), new[self.root])

    def __getitem__(self, name: str) -> Instruction:
        return {instruction.name: instruction for instruction in self.instructions}[name.removeprefix("%")]

    def __repr__(self) -> str:
        return f"<computation %{self.name} of {len(self.instructions)} instructions>"

    def __str__(self) -> str:
        from xlaviz.hlo.printer import format_computation

        return format_computation(self)


@dataclass(frozen=True, eq=False)
class Module:
    """A program. Other computations are reached through the attributes of the instructions that call them."""

    name: str
    entry: Computation
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def root(self) -> Instruction:
        return self.entry.root

    @property
    def computations(self) -> tuple[Computation, ...]:
        """The entry and every computation that it calls, callees first."""
        return self.entry.with_callees

    @property
    def is_scheduled(self) -> bool:
        """Whether XLA has already assigned layouts and fused."""
        return bool(self.attributes.get("is_scheduled"))

    def __str__(self) -> str:
        from xlaviz.hlo.printer import format_module

        return format_module(self)
