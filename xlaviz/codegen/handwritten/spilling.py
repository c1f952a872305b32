"""Keeping a coroutine's values while it is suspended."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from llvmlite import ir


def spill(function: ir.Function, slot: Callable[[ir.IRBuilder, ir.Instruction], ir.Value]) -> None:
    """Store each value that is used where a resumed thread has not computed it, and load it there.

    Those are the uses that their definitions do not dominate. `slot` writes the address of a value's place.
    """
    numbers = {block: n for n, block in enumerate(function.blocks)}
    dominators, stored, builder = _dominators(numbers), set[int](), ir.IRBuilder()

    def at_hand(value: ir.Value, user: ir.Instruction) -> ir.Value:
        if not isinstance(value, ir.Instruction) or dominators[user.parent] >> numbers[value.parent] & 1:
            return value
        if id(value) not in stored:
            stored.add(id(value))
            builder.position_after(value)
            builder.store(value, slot(builder, value))
        builder.position_before(user)
        return builder.load(slot(builder, value))

    for block in function.blocks:
        for instruction in list(block.instructions):
            if isinstance(instruction, ir.PhiInstr):
                instruction.incomings = [(at_hand(v, source.terminator), source) for v, source in instruction.incomings]
                continue
            instruction.operands = [at_hand(operand, instruction) for operand in instruction.operands]
            if isinstance(instruction, ir.GEPInstr):
                instruction.pointer, *instruction.indices = instruction.operands


def _successors(block: ir.Block) -> Iterator[ir.Block]:
    if isinstance(last := block.terminator, ir.SwitchInstr):
        yield from (last.default, *(target for _, target in last.cases))
    elif last is not None:
        yield from (operand for operand in last.operands if isinstance(operand, ir.Block))


def _dominators(numbers: dict[ir.Block, int]) -> dict[ir.Block, int]:
    """Return for each block the set of those that every path to it goes through, as a bit for each."""
    entry = next(iter(numbers))
    found, pending = dict.fromkeys(numbers, -1) | {entry: 1}, [entry]
    while pending:
        block = pending.pop()
        for successor in _successors(block):
            if (common := found[successor] & (found[block] | 1 << numbers[successor])) != found[successor]:
                found[successor] = common
                pending.append(successor)
    return found
