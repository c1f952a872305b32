"""XLA:GPU's emitters, and the rules by which it chooses one."""

from collections.abc import Iterator

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.in_place import skip_bitcasts
from xlaviz.analysis.reductions import reduction_shape
from xlaviz.analysis.reordering import depends_on_order
from xlaviz.analysis.transposes import transpose_shape
from xlaviz.hlo.module import Instruction
from xlaviz.schedule.emitting import Emitter, EmitterRule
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


def _reduction_rules(fusion: Fusion) -> Iterator[EmitterRule]:
    if fusion.reductions and (shape := reduction_shape(hero := fusion.reductions[0].hero)):
        emitters = ("multirow", "row") if shape.is_row else ("small_column", "column")
        yield EmitterRule(
            f"The hero %{hero.name} is a {shape}, so several threads work on each {shape.kind}.", emitters
        )
    elif reduce := _find(fusion, "reduce"):
        yield EmitterRule(f"Not a reduction emitter: %{reduce.name} {_why_serial(fusion, reduce)}.")


def _why_serial(fusion: Fusion, reduce: Instruction) -> str:
    if not reduce.operands[0].shape.size:
        return "has an empty input"
    if depends_on_order(reduce):
        return "has a result that depends on the order of its elements, so it must not be reordered"
    if not (shape := reduction_shape(reduce)):
        return "has neither its kept nor its reduced dimensions adjacent in memory"
    if not shape.tileable:
        exception = " and does not divide 32" if shape.is_row else ""
        return f"is a {shape}, and R = {shape.length} is less than {shape.shortest_tiled}{exception}"
    if all(root.hero is not reduce for root in fusion.roots):
        return "is not a hero, because an op between it and the root has several operands or moves data"
    return f"is a {shape}, which is too long for one block to finish before it applies the epilogue"


def _transpose_rules(fusion: Fusion) -> Iterator[EmitterRule]:
    if fusion.transposes:
        hero = fusion.transposes[0].hero
        observation = f"The hero %{hero.name} is a transpose {transpose_shape(hero)} that is large enough to tile."
        yield EmitterRule(observation, ("transpose",))
    elif moving := next(filter(transpose_shape, fusion.computation.instructions), None):
        yield EmitterRule(f"Not the transpose emitter: %{moving.name} {_why_untiled(moving)}.")


def _why_untiled(transpose: Instruction) -> str:
    shape = transpose_shape(transpose)
    assert shape
    sizes = f"{shape.dims[shape.x]} and {shape.dims[shape.y]}"
    if not shape.tileable and shape.transposes_minor:
        return f"swaps sizes {sizes}, but both must be at least 16, or at least 8 with a product of at least 8192"
    if not shape.tileable:
        run = shape.bits * shape.dims[-1]
        return (
            f"keeps a minor dimension of {run} bits and swaps sizes {sizes}, but the minor dimension must have at "
            "most 64 bits, and each swapped size must span at least 128"
        )
    if not (transpose.shape.is_row_major and transpose.operands[0].shape.is_row_major):
        return "is not between row-major layouts"
    return "is not a hero, because its root has another tileable transpose, or an op after it moves data"


def _single_root_rules(fusion: Fusion) -> Iterator[EmitterRule]:
    root = fusion.roots[0]
    if skip_bitcasts(root.value).opcode == "scatter":
        yield EmitterRule("The root is a scatter.", ("scatter",))
    elif root.hero.opcode == "concatenate":
        fact = f"%{root.hero.name} concatenates {len(root.hero.operands)} operands"
        if len(root.hero.operands) <= 4:
            yield EmitterRule(f"The hero {fact}, which is within the limit of 4.", ("concatenate",))
        else:
            yield EmitterRule(f"Not the concatenate emitter: {fact}, and the limit is 4.")


def _update_rules(fusion: Fusion) -> Iterator[EmitterRule]:
    if skip_bitcasts(fusion.roots[0].value).opcode == "dynamic-update-slice":
        yield EmitterRule("The root is a dynamic-update-slice, which runs in place where that is safe.", ("dus",))
    elif update := _find(fusion, "dynamic-update-slice"):
        yield EmitterRule(f"Not the dus emitter: %{update.name} is not at the root, so the whole output is written.")


def _slices_rules(fusion: Fusion) -> Iterator[EmitterRule]:
    if len(fusion.roots) > 1 and all(root.value.opcode == "slice" for root in fusion.roots):
        history = "XLA had an emitter for that until 2025, and now uses the loop emitter"
        yield EmitterRule(f"All {len(fusion.roots)} roots are slices. {history}.", ("slices",))


def _loop_rules(fusion: Fusion) -> Iterator[EmitterRule]:
    yield EmitterRule("No special emitter applies, so the loop emitter is used.", ("loop",))


def _find(fusion: Fusion, opcode: str) -> Instruction | None:
    """Return a hero with this opcode, or else any instruction with it."""
    candidates = (*(root.hero for root in fusion.roots), *reversed(fusion.computation.instructions))
    return next((instruction for instruction in candidates if instruction.opcode == opcode), None)


RULES = (_reduction_rules, _transpose_rules, _single_root_rules, _update_rules, _slices_rules, _loop_rules)


def xla_rules(fusion: Fusion) -> Iterator[EmitterRule]:
    """Yield what XLA observes about a fusion, in its order. The last rule names the loop emitter."""
    for rules in RULES:
        yield from rules(fusion)
