"""The fusion pass: decide which values are stored, merge their groups, and build the fusion instructions."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from xlaviz.analysis.in_place import skip_bitcasts
from xlaviz.analysis.passes.merging import Cluster, MultiOutputFusion
from xlaviz.analysis.passes.placement import FusionOptions, Placement
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction, post_order

MANY_WAVES = 4
"""With so many blocks for each core, the cores that idle at the end cost less than reading the input again."""
SHORT_BLOCK = 0.5
"""A block that takes under this share of a launch's time cannot gain from a second launch."""
UNFUSED_COST = 2
"""On a CPU whose cores are all busy, separate passes take up to so many times as long as fused ones."""


def fused_computation(
    roots: Collection[Instruction], members: Iterable[Instruction], order: dict[Instruction, int]
) -> tuple[Computation, list[Instruction]]:
    """Return a fusion's computation, and the values that are passed to its parameters.

    The array that a scatter overwrites gets a parameter of its own, so any other read of it is a second operand.
    """
    names = build.Names()
    operands: list[Instruction] = []
    inside: dict[Instruction, Instruction] = {}

    def parameter(value: Instruction) -> Instruction:
        operands.append(value)
        made = build.parameter(len(operands) - 1, value.shape)
        return made.replace(name=names.fresh(made.name))

    def operand(user: Instruction, number: int) -> Instruction:
        value = user.operands[number]
        if user.opcode == "scatter" and number == 0:
            return parameter(value)
        if value not in inside:
            inside[value] = parameter(value)
        return inside[value]

    live = set(roots)
    members = sorted(members, key=order.__getitem__)
    for member in reversed(members):
        if member in live:
            live.update(member.operands[member.opcode == "scatter" :])
    for member in (member for member in members if member in live):
        new_operands = tuple(operand(member, number) for number in range(len(member.operands)))
        inside[member] = member.replace(name=names.fresh(member.name), operands=new_operands)
    root = build.pack([inside[root] for root in roots])
    if len(roots) > 1:
        root = root.replace(name=names.fresh(root.name))
    return Computation("", tuple(post_order([root])), root), operands


def with_fusions(
    computation: Computation,
    found: dict[Instruction, tuple[Computation, list[Instruction]]],
    stem: str,
    hero: str,
    names: build.Names,
) -> Computation:
    """Replace each root by a fusion of its body and operands. It takes its origin from the first op of `hero`."""
    new: dict[Instruction, Instruction] = {}

    def rule(old: Instruction, instruction: Instruction) -> Instruction:
        if old in found:
            (body, operands), name = found[old], names.fresh(stem)
            calls = Computation(f"{name}_computation", body.instructions, body.root)
            attributes = {"kind": "kCustom", "calls": calls}
            origin = next(i.origin for i in post_order([body.root]) if i.opcode == hero)
            instruction = Instruction(name, "fusion", old.shape, tuple(new[x] for x in operands), attributes, origin)
        new[old] = instruction
        return instruction

    return build.rewrite_pairs(computation, rule)


def with_used_result(cluster: Cluster, computation: Computation) -> Cluster:
    """Return the cluster of a variadic reduce with just one of its results as the root, if no other is used."""
    (root, position), *_ = cluster.roots.items()
    users = computation.users[root]
    if root is computation.root or [user.opcode for user in users] != ["get-tuple-element"]:
        return cluster
    return replace(cluster, roots={users[0]: position}, members=cluster.members | {users[0]})


def fusion_name(cluster: Cluster) -> str:
    """Return a name like XLA's: the kind of fusion, then the operations of its heroes or roots."""
    roots = (i.operands[0] if i.opcode == "get-tuple-element" else i for i in cluster.roots)
    opcodes = {i.opcode.replace("-", "_") for i in cluster.heroes or roots}
    kind = "input" if cluster.heroes or "scatter" in opcodes else "loop"
    return f"{kind}_{'_'.join(sorted(opcodes)[:3])}_fusion"


def _clusters(
    computation: Computation, options: FusionOptions, order: dict[Instruction, int]
) -> list[Cluster | Instruction]:
    """Merge all that can be merged. Then merge again, if some reductions are faster with a kernel for each pass."""
    groups = Placement(computation, options).groups
    steps = MultiOutputFusion(computation, groups, options).run()
    slower = [step for step in steps if isinstance(step, Cluster) and _should_split(step, options, order)]
    if not slower:
        return steps
    split = frozenset(reduce for cluster in slower for reduce in cluster.heroes)
    return MultiOutputFusion(computation, groups, replace(options, split_reduces=split)).run()


def _should_split(cluster: Cluster, options: FusionOptions, order: dict[Instruction, int]) -> bool:
    """Whether a cluster is a reduction whose passes would be faster as separate fusions.

    With several passes, one block takes a whole row or strip of columns, so a few long ones leave cores idle.
    """
    reduction = cluster.reduction
    if not reduction or reduction.passes == 1:
        return False
    waves = reduction.size * reduction.element_bytes / reduction.block_bytes / options.cores
    block_time = reduction.passes * reduction.block_bytes / options.core_launch_bytes  # A launch takes 1.
    if waves >= MANY_WAVES or block_time < SHORT_BLOCK:
        return False
    if not options.is_faster_fused:
        saved_time, added_launches = block_time * (math.ceil(waves) - UNFUSED_COST * waves), reduction.passes + 1
        return saved_time > added_launches
    body, _ = fused_computation(cluster.roots, cluster.members, order)
    body = Computation(f"{fusion_name(cluster)}_computation", body.instructions, body.root)
    parts = fuse(body, replace(options, split_reduces=frozenset(body.instructions)), build.Names())
    return not options.is_faster_fused(body, [i["calls"] for i in parts.instructions if i.opcode == "fusion"])


def fuse(computation: Computation, options: FusionOptions, names: build.Names) -> Computation:
    """Put every operation that a kernel can compute into a fusion. `names` holds the module's kernel names."""
    order = {instruction: n for n, instruction in enumerate(computation.instructions)}
    new: dict[Instruction, Instruction] = {}
    steps = []

    def stored(value: Instruction) -> Instruction:
        """Return a value as it appears outside fusions. Bitcasts and scalar constants are added there on demand."""
        if value not in new:
            new[value] = value if value is skip_bitcasts(value) else value.replace(operands=(stored(*value.operands),))
        return new[value]

    for step in _clusters(computation, options, order):
        if isinstance(step, Instruction):
            if step not in new:
                new[step] = step.replace(operands=tuple(map(stored, step.operands))) if step.operands else step
            made = new[step]
        else:
            step = with_used_result(step, computation) if options.drop_unused else step
            body, operands = fused_computation(step.roots, step.members, order)
            name = names.fresh(fusion_name(step))
            body = Computation(f"{name}_computation", body.instructions, body.root)
            attributes = {"kind": "kInput" if name.startswith("input") else "kLoop", "calls": body}
            origin = next(iter(step.heroes or step.roots)).origin
            made = Instruction(name, "fusion", body.root.shape, tuple(map(stored, operands)), attributes, origin)
            new.update(zip(step.roots, build.unpack(made) if len(step.roots) > 1 else [made], strict=True))
        steps.append(made)
    root = stored(computation.root)
    return Computation(computation.name, tuple(post_order([*steps, root])), root)
