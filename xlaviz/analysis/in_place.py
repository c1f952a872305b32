"""Fusions that overwrite part of an operand, and leave the rest of it where it is."""

from xlaviz.analysis.fusion import results
from xlaviz.analysis.transposes import keeps_positions, same_order
from xlaviz.hlo.module import Computation, Instruction, post_order


def skip_bitcasts(value: Instruction) -> Instruction:
    """Return the value that this one is a bitcast of, through any number of bitcasts, or else this one."""
    while value.opcode == "bitcast" and keeps_positions(value, value.operands[0]):
        value = value.operands[0]
    return value


def in_place_operands(computation: Computation) -> dict[int, int]:
    """Return, for each output, the parameter that it updates in place; nothing if outputs are written whole.

    The kernels of such a fusion write only the updated elements, so each output must start with that parameter's
    contents. They are also correct if the output and the parameter share one buffer.
    """
    if in_place_obstacle(computation):
        return {}
    updates = (skip_bitcasts(value) for value, _ in results(computation))
    return {leaf: skip_bitcasts(update.operands[0])["number"] for leaf, update in enumerate(updates)}


def in_place_obstacle(computation: Computation) -> str | None:
    """Return why the fusion cannot run as an in-place dynamic-update-slice or scatter, or None if it can."""
    updates = [skip_bitcasts(value) for value, _ in results(computation)]
    opcodes = [update.opcode for update in updates]
    if opcodes != ["scatter"] and set(opcodes) != {"dynamic-update-slice"}:
        return "not every root is a dynamic-update-slice, or a bitcast of one"
    if len({update.operands[1].shape.dims for update in updates}) > 1:
        return "the updates have different shapes"
    if len({skip_bitcasts(update.operands[0]) for update in updates}) < len(updates):
        return "two roots update the same array"
    return next(filter(None, (_obstacle(update, updates) for update in updates)), None)


def _obstacle(update: Instruction, updates: list[Instruction]) -> str | None:
    array = update.operands[0]
    parameter = skip_bitcasts(array)
    if parameter.opcode != "parameter":
        return f"the array that %{update.name} updates is computed, not a parameter"
    if not same_order(array.shape, update.shape):
        return f"%{update.name} has another layout than the array that it updates"
    others = [operand for other in updates if other is not update for operand in other.operands]
    if parameter in post_order(others):
        return f"another root reads %{parameter.name}, which %{update.name} overwrites"
    if reader := _unsafe_reader(update, parameter):
        return f"%{reader.name} reads elements of %{parameter.name} that another thread may already have overwritten"
    return None


def _unsafe_reader(update: Instruction, parameter: Instruction) -> Instruction | None:
    """Return an instruction through which a thread reads an element of the parameter that it does not write."""
    array, new, *starts = update.operands
    # Each value that depends on the parameter holds its elements in the memory order of some shape.
    orders = {parameter: update.shape}
    for user in post_order(update.operands[1:]):
        for operand in (operand for operand in user.operands if operand in orders):
            if keeps_positions(user, operand):
                order = orders[operand]
            elif user.opcode == "dynamic-slice" and _reads_updated_window(user, array, new, starts):
                order = user.shape
            else:
                return user
            if not same_order(orders.setdefault(user, order), order):
                return user
    read = [operand for operand in update.operands[1:] if operand in orders]
    aligned = update.opcode != "scatter" and all(o.shape.size == 1 or same_order(orders[o], new.shape) for o in read)
    return read[0] if read and not aligned else None


def _reads_updated_window(piece: Instruction, array: Instruction, new: Instruction, starts: list[Instruction]) -> bool:
    if piece.operands[0] is not array or piece.shape.dims != new.shape.dims:
        return False
    return list(piece.operands[1:]) == starts or new.shape.size == 1
