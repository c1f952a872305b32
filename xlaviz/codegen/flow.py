"""Structured control flow on an LLVM builder, with a memory of the values that are at hand."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from xlaviz.codegen.ir_types import I32, bit_width


class _Alloca(ir.AllocaInstr):
    """An alloca in a numbered address space, which llvmlite has no word for."""

    def descr(self, buf: list[str]) -> None:
        buf.append(f"alloca {self.allocated_type}, align {self.align}, addrspace({self.type.addrspace})")


def _alignment(kind: ir.Type) -> int:
    """A load or store of a whole vector assumes that it is aligned to its size, rounded up to a power of two."""
    if isinstance(kind, ir.ArrayType):
        return _alignment(kind.element)
    size = kind.count * bit_width(kind.element) // 8 if isinstance(kind, ir.VectorType) else 1
    return max(16, 1 << (size - 1).bit_length())


class _Preheader(NamedTuple):
    """The block that leads into an open loop, and the values that have been hoisted to it."""

    block: ir.Block
    hoisted: dict[Hashable, ir.Value]
    is_rolled: bool


class Flow:
    """Builds one function. `known` holds only values that dominate the place being written."""

    def __init__(self, function: ir.Function, stack_space: int = 0, hoists: bool = False) -> None:
        self.function = function
        self.stack_space = stack_space
        self.hoists = hoists
        self.unrolled: set[ir.Value] = set()
        """The counters of the loops that will be written out whole."""
        self._preheaders: list[_Preheader] = []
        self._depths: dict[ir.Block, int] = {}
        self.entry = function.append_basic_block("entry")
        start = function.append_basic_block("start")
        self.stack = ir.IRBuilder(self.entry)
        self.stack.position_before(self.stack.branch(start))
        self.builder = ir.IRBuilder(start)
        self.known: dict[Hashable, Any] = {}

    def variable(self, kind: ir.Type, name: str = "") -> ir.Value:
        """Return a slot on the stack, which LLVM turns into registers."""
        slot = _Alloca(self.entry, kind, None, name)
        slot.allocated_type, slot.type, slot.align = kind, kind.as_pointer(self.stack_space), _alignment(kind)
        self.stack._insert(slot)
        return slot

    @contextmanager
    def scope(self) -> Iterator[None]:
        count = len(self.known)
        yield
        while len(self.known) > count:
            self.known.popitem()

    def block(self, name: str) -> ir.Block:
        block = self.function.append_basic_block(name)
        self._depths[block] = len(self._preheaders)
        return block

    def depth(self, value: object) -> int:
        """Return how many of the open loops a value is computed in."""
        return self._depths.get(value.parent, 0) if isinstance(value, ir.Instruction) else 0

    def in_rolled_loop(self, value: ir.Value) -> bool:
        """Whether a value is computed in an open loop that will not be written out whole."""
        return any(loop.is_rolled for loop in self._preheaders[: self.depth(value)])

    def pure(self, method: str, *operands: Any, flags: tuple[str, ...] = ()) -> ir.Value:
        """Call one of the builder's methods for an instruction that has no effects, unless its value is at hand.

        It is hoisted out of the loops that it does not depend on. LLVM would need a longer pipeline to do that.
        """
        key = (method, *[(x.type.width, x.constant) if type(x) is ir.Constant else x for x in operands], flags)
        if (value := self.known.get(key)) is not None:
            return value
        depth = max(map(self.depth, operands))
        if depth >= len(self._preheaders) or not self.hoists:
            value = self.known[key] = self._emit(method, operands, flags)
            return value
        block, hoisted, _ = self._preheaders[depth]
        if key not in hoisted:
            with self.builder.goto_block(block):
                hoisted[key] = self._emit(method, operands, flags)
        return hoisted[key]

    def _emit(self, method: str, operands: tuple, flags: tuple[str, ...]) -> ir.Value:
        if method == "gep":
            return self.builder.gep(operands[0], operands[1:], inbounds="inbounds" in flags)
        emit = getattr(self.builder, method)
        return emit(*operands, flags=flags) if flags else emit(*operands)

    @contextmanager
    def arm(self, block: ir.Block, after: ir.Block) -> Iterator[None]:
        """Write one side of a branch, and go on where the sides join."""
        self.builder.position_at_end(block)
        with self.scope():
            yield
        self.builder.branch(after)
        self.builder.position_at_end(after)

    def either(self, condition: ir.Value) -> tuple[Any, Any]:
        """Return two contexts, to be entered in turn: for where a condition holds and for where it does not."""
        yes, no, after = self.block("then"), self.block("else"), self.block("join")
        self.builder.cbranch(condition, yes, no)
        return self.arm(yes, after), self.arm(no, after)

    @contextmanager
    def when(self, condition: ir.Value | None) -> Iterator[None]:
        """Run under a condition, or under None always."""
        if condition is None:
            yield
            return
        yes, after = self.block("guarded"), self.block("after")
        self.builder.cbranch(condition, yes, after)
        with self.arm(yes, after):
            yield

    @contextmanager
    def loop(self, name: str, first: ir.Value, last: ir.Value, unroll: int | None = None) -> Iterator[ir.Value]:
        """Count from `first` to `last`, at least once. Without `unroll`, LLVM decides how to unroll."""
        builder, before = self.builder, self.builder.block
        is_counted = isinstance(first, ir.Constant) and isinstance(last, ir.Constant)
        is_unrolled = is_counted and unroll is not None and unroll > last.constant - first.constant
        self._preheaders.append(_Preheader(before, {}, not is_unrolled))
        top = self.block(f"loop.{name}")
        builder.branch(top)
        builder.position_at_end(top)
        counter = builder.phi(first.type, name)
        counter.add_incoming(first, before)
        if is_unrolled:
            self.unrolled.add(counter)
        with self.scope():
            yield counter
        counter.add_incoming(builder.add(counter, first.type(1), flags=["nsw"]), builder.block)
        self.known.update(self._preheaders.pop().hoisted)
        after = self.block(f"done.{name}")
        back = builder.cbranch(builder.icmp_signed("<", counter, last), top, after)
        if unroll is not None:
            back.set_metadata("llvm.loop", self._unrolling(unroll))
        builder.position_at_end(after)

    def _unrolling(self, count: int) -> ir.MDValue:
        module = self.function.module
        hint = ["llvm.loop.unroll.disable"] if count == 1 else ["llvm.loop.unroll.count", I32(count)]
        node = ir.MDValue(module, [module.add_metadata(hint)], str(len(module.metadata)))
        node.operands = (_Itself(node), *node.operands)
        return node


class _Itself:
    """A loop's metadata starts with a reference to itself, which must not take part in its hash."""

    type = ir.MetaDataType()

    def __init__(self, node: ir.MDValue) -> None:
        self.get_reference = node.get_reference
