"""XLA:GPU's emitters, and the rules by which it chooses one."""

from collections.abc import Iterator
from typing import NamedTuple

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import behind_bitcasts
from xlaviz.analysis.reductions import reduction_shape
from xlaviz.analysis.transposes import transpose_shape
from xlaviz.hlo.module import Instruction
from xlaviz.schedule.emitting import Emitter
from xlaviz.schedule.xla.column import emit_column
from xlaviz.schedule.xla.concatenate import emit_concatenate
from xlaviz.schedule.xla.dus import emit_dus
from xlaviz.schedule.xla.loop import emit_loop
from xlaviz.schedule.xla.multirow import emit_multirow
from xlaviz.schedule.xla.row import emit_row
from xlaviz.schedule.xla.scatter import emit_scatter
from xlaviz.schedule.xla.slices import emit_slices
from xlaviz.schedule.xla.small_column import emit_small_column
from xlaviz.schedule.xla.transpose import emit_transpose

XLA_EMITTERS: dict[str, Emitter] = {
    "loop": emit_loop,
    "row": emit_row,
    "multirow": emit_multirow,
    "column": emit_column,
    "small_column": emit_small_column,
    "transpose": emit_transpose,
    "concatenate": emit_concatenate,
    "dus": emit_dus,
    "slices": emit_slices,
    "scatter": emit_scatter,
}


class Rule(NamedTuple):
    """What XLA's choice observes, and the emitters that it then tries in order: none, for a near miss."""

    observation: str
    emitters: tuple[str, ...] = ()


def _reduction_rules(fusion: Fusion) -> Iterator[Rule]:
    if fusion.reductions and (shape := reduction_shape(hero := fusion.reductions[0].hero)):
        emitters = ("multirow", "row") if shape.is_row else ("small_column", "column")
        yield Rule(f"The hero %{hero.name} is a {shape}, and threads can share each {shape.kind}.", emitters)
    elif reduce := _find(fusion, "reduce"):
        yield Rule(f"Not a reduction emitter: %{reduce.name} {_why_serial(fusion, reduce)}.")


def _why_serial(fusion: Fusion, reduce: Instruction) -> str:
    if not reduce.operands[0].shape.size:
        return "has an empty input"
    if not (shape := reduction_shape(reduce)):
        return "has neither its kept nor its reduced dimensions adjacent in memory"
    if not shape.tileable:
        exception = " and does not divide 32" if shape.is_row else ""
        return f"is a {shape}, and R = {shape.length} is under {shape.shortest_tiled}{exception}"
    if all(root.hero is not reduce for root in fusion.roots):
        return "is no hero, for between it and the root is an op that has several operands or moves data"
    return f"is a {shape}, too long for one block to finish before its epilogue"


def _transpose_rules(fusion: Fusion) -> Iterator[Rule]:
    if fusion.transposes:
        hero = fusion.transposes[0].hero
        yield Rule(
            f"The hero %{hero.name} is a transpose {transpose_shape(hero)}, large enough to tile.", ("transpose",)
        )
    elif moving := next(filter(transpose_shape, fusion.computation.instructions), None):
        yield Rule(f"Not the transpose emitter: %{moving.name} {_why_untiled(moving)}.")


def _why_untiled(transpose: Instruction) -> str:
    shape = transpose_shape(transpose)
    assert shape
    sizes = f"{shape.dims[shape.x]} and {shape.dims[shape.y]}"
    if not shape.tileable and shape.minor_moves:
        return f"swaps sizes {sizes}, where a tile needs both at least 16, or at least 8 with a product of 8192"
    if not shape.tileable:
        run = shape.bits * shape.dims[-1]
        return f"keeps runs of {run} bits whole, where a tile needs at most 64, and 128 bits along both {sizes}"
    if not (transpose.shape.is_row_major and transpose.operands[0].shape.is_row_major):
        return "is not between row-major layouts"
    return "is no hero, for it is not the only tileable transpose of a root, or not only light ops follow it"


def _single_root_rules(fusion: Fusion) -> Iterator[Rule]:
    root = fusion.roots[0]
    if behind_bitcasts(root.value).opcode == "scatter":
        yield Rule("The root is a scatter.", ("scatter",))
    elif root.hero.opcode == "concatenate" and len(root.hero.operands) <= 4:
        yield Rule(f"The hero %{root.hero.name} joins {len(root.hero.operands)} operands, at most 4.", ("concatenate",))
    elif root.hero.opcode == "concatenate":
        yield Rule(f"Not the concatenate emitter: %{root.hero.name} joins {len(root.hero.operands)} operands, over 4.")


def _update_rules(fusion: Fusion) -> Iterator[Rule]:
    if behind_bitcasts(fusion.roots[0].value).opcode == "dynamic-update-slice":
        yield Rule("The root is a dynamic-update-slice, which runs in place where that is safe.", ("dus",))
    elif update := _find(fusion, "dynamic-update-slice"):
        yield Rule(f"Not the dus emitter: %{update.name} is not at the root, so the whole output is written.")


def _slices_rules(fusion: Fusion) -> Iterator[Rule]:
    if len(fusion.roots) > 1 and all(root.value.opcode == "slice" for root in fusion.roots):
        history = "XLA had an emitter for that until 2025, and now uses the loop emitter"
        yield Rule(f"All {len(fusion.roots)} roots are slices. {history}.", ("slices",))


def _loop_rules(fusion: Fusion) -> Iterator[Rule]:
    yield Rule("No special emitter applies, so the loop emitter lays threads along the output's memory.", ("loop",))


def _find(fusion: Fusion, opcode: str) -> Instruction | None:
    """Return a hero with this opcode, or else any instruction with it."""
    candidates = (*(root.hero for root in fusion.roots), *reversed(fusion.computation.instructions))
    return next((instruction for instruction in candidates if instruction.opcode == opcode), None)


RULES = (_reduction_rules, _transpose_rules, _single_root_rules, _update_rules, _slices_rules, _loop_rules)


def xla_rules(fusion: Fusion) -> Iterator[Rule]:
    """Yield what XLA observes about a fusion, in its order. The last rule offers the loop emitter."""
    for rules in RULES:
        yield from rules(fusion)
