"""The input-slices emitter: a thread reads one input element, and stores it to every slice that contains it."""

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.transposes import same_order
from xlaviz.ir.body import element
from xlaviz.schedule.device import Device
from xlaviz.schedule.emitting import Explanation, output, require
from xlaviz.schedule.steps import Move, Schedule
from xlaviz.schedule.xla.loop import elements_per_byte, linear_mapping


def emit_slices(
    fusion: Fusion, device: Device, *, threads: int | None = None, vector_size: int | None = None
) -> Schedule:
    slices = [root.value for root in fusion.roots]
    for value in slices:
        require(value.opcode == "slice", f"the root %{value.name} is not a slice")
        require(all(dim.step == 1 for dim in value["slice"]), f"%{value.name} has a stride other than 1")
    shape = slices[0].operands[0].shape
    require(all(same_order(s.operands[0].shape, shape) for s in slices), "the inputs differ in shape or layout")

    why = Explanation(
        [f"Each thread reads an element of the input, {shape}, and stores it to every slice that has it."]
    )
    u = why.choose(
        "The vector size", vector_size, elements_per_byte(fusion), "this emitter unrolls only to fill a byte"
    )
    mapping = linear_mapping(shape.size, u, threads, device, why)

    index, steps = mapping.index(shape), []
    for root in (root for root in fusion.roots if root.shape.size):
        bounds = list(zip(index, root.value["slice"], strict=True))
        move = Move(output(fusion, root, [i - dim.start for i, dim in bounds]), element(root.value.operands[0], index))
        steps.append(mapping.over(shape.size, [move], [i.within(dim.start, dim.stop - 1) for i, dim in bounds]))
    return Schedule(fusion.computation, device, mapping.launch, tuple(steps), "slices", u, tuple(why))
