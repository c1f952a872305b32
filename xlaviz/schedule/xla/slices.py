"""The input-slices emitter: threads cover the input once, and store to each slice that holds their element."""

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.transposes import same_order
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Why, output, require
from xlaviz.schedule.steps import Move, Schedule, element
from xlaviz.schedule.xla.loop import line_up, whole_byte


def emit_slices(
    fusion: Fusion, device: Device, *, threads: int | None = None, vector_size: int | None = None
) -> Schedule:
    pieces = [root.value for root in fusion.roots]
    for piece in pieces:
        require(piece.opcode == "slice", f"the root %{piece.name} is not a slice")
        require(all(cut.step == 1 for cut in piece["slice"]), f"%{piece.name} has a stride other than 1")
    shape = pieces[0].operands[0].shape
    require(all(same_order(p.operands[0].shape, shape) for p in pieces), "the inputs differ in shape or layout")

    why = Why([f"Threads cover the input, {shape}; each stores to every slice that holds its element."])
    u = why.choose("Vector size", vector_size, whole_byte(fusion), "this emitter unrolls only to fill a byte")
    lineup = line_up(shape.size, u, threads, device, why)

    index, steps = lineup.index(shape), []
    for root in (root for root in fusion.roots if root.shape.size):
        cuts = list(zip(index, root.value["slice"], strict=True))
        move = Move(output(fusion, root, [i - cut.start for i, cut in cuts]), element(root.value.operands[0], index))
        steps.append(lineup.over(shape.size, [move], [i.within(cut.start, cut.stop - 1) for i, cut in cuts]))
    return Schedule(fusion.computation, device, lineup.launch, tuple(steps), "slices", u, tuple(why))
