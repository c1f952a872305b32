"""A fusion's instructions as a graph from its inputs down to its outputs, coloured by the role that each plays."""

from __future__ import annotations

import math
from statistics import fmean

from xlaviz.analysis.fusion import analyse
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.rule_checks import shape_text
from xlaviz.view.figure import EMPTY, INK, MARGIN, MUTED, PAPER, RULE, Figure
from xlaviz.view.palette import HUES

MOST_NODES, WIDEST, HEIGHT, ROW = 60, 200, 34, 52
ROLES = {
    "hero": (HUES[5], "the kernel is built around it"),
    "epilogue": (HUES[2], "runs on the hero's finished result"),
    "side output": (HUES[6], "stored while the hero's input is read"),
    "input": (HUES[0], "loaded from global memory"),
}


def roles(computation: Computation) -> dict[Instruction, str]:
    """Return the role of each instruction that has one. A fusion of plain loops has no hero."""
    fusion, found = analyse(computation), dict.fromkeys(computation.parameters, "input")
    tiled = fusion.reductions or fusion.transposes or [root for root in fusion.roots if root.hero is not root.value]
    if tiled:
        found |= {root.value: "side output" for root in fusion.side_outputs(tiled)}
    found |= {instruction: "epilogue" for root in tiled for instruction in root.epilogue}
    return found | {root.hero: "hero" for root in tiled}


def draw_fusion(figure: Figure, computation: Computation) -> None:
    fusion, role = analyse(computation), roles(computation)
    groups = fusion.groups(fusion.reductions) if fusion.reductions else (fusion.roots,)
    tags: dict[Instruction, list[str]] = {}
    for number, group in enumerate(groups):
        for root in group:
            tags.setdefault(root.value, []).append(f"out{root.number}" + f", group {number}" * (len(groups) > 1))
    feeds = _shown(computation, {*role, *tags})
    depth: dict[Instruction, int] = {}
    for instruction, operands in feeds.items():
        depth[instruction] = max((depth[operand] + 1 for operand in operands), default=0)
    rows: list[list[Instruction]] = [[] for _ in range(max(depth.values()) + 1)]
    for instruction in feeds:
        rows[depth[instruction]].append(instruction)

    room, places = figure.width - 2 * MARGIN - 60, dict[Instruction, tuple[float, int, float]]()
    for n, row in enumerate(rows):
        row.sort(key=lambda i: fmean(places[o][0] for o in feeds[i]) if feeds[i] else i.get("number", math.inf))
        pitch = min(WIDEST + 14, room / len(row))
        for k, instruction in enumerate(row):
            places[instruction] = (
                figure.width / 2 + (k - (len(row) - 1) / 2) * pitch,
                figure.height + n * ROW,
                pitch - min(14, pitch / 5),
            )
    for instruction, (x, y, _) in places.items():
        for operand in feeds[instruction]:
            (from_x, from_y, _), passed = places[operand], rows[depth[operand] + 1 : depth[instruction]]
            side = 1 if from_x + x >= figure.width else -1
            clear = max((side * places[i][0] + places[i][2] / 2 for row in passed for i in row), default=0)
            lane = side * (clear + 6 + 4 * (len(passed) % 6))
            detour = [(lane, from_y + ROW - 4), (lane, y - ROW + HEIGHT + 4)] * bool(passed)
            figure.line((from_x, from_y + HEIGHT), *detour, (x, y), color=MUTED)
    for instruction, (x, y, width) in places.items():
        color, left = ROLES[role[instruction]][0] if instruction in role else RULE, x - width / 2
        figure.rectangle(left, y, width, HEIGHT, PAPER if instruction in role else EMPTY, color)
        figure.rectangle(left, y, 5, HEIGHT, color)
        name = instruction.name if instruction.opcode == "parameter" else instruction.opcode
        end = figure.text(left + 10, y + 10, name, 11, face="bold", room=width - 14)
        if instruction in role and width + left - end > 40:
            figure.text(left + width - 4, y + 10, role[instruction], 10, MUTED, align=1, room=width + left - end - 8)
        facts = [f"%{instruction.name}"] * (name != instruction.name) + [shape_text(instruction.shape)]
        facts += [f"→ {'; '.join(tags[instruction])}"] if instruction in tags else []
        figure.text(left + 10, y + 25, " ".join(facts), 9, MUTED, room=width - 12)
    figure.height += len(rows) * ROW - 8
    x = float(MARGIN)
    for name, (color, meaning) in ROLES.items():
        if name in role.values() and name != "input":
            figure.rectangle(x, figure.height + 3, 10, 10, color)
            x = figure.text(x + 14, figure.height + 8, f"{name}: {meaning}", 10, INK) + 16
    figure.height += 20 * (x > MARGIN)
    if hidden := len(computation.instructions) - len(feeds):
        figure.paragraph(f"Not drawn: {hidden} more, such as constants and their broadcasts.", 10, MUTED)


def _shown(computation: Computation, needed: set[Instruction]) -> dict[Instruction, list[Instruction]]:
    """Return the instructions worth drawing, each with the drawn ones that feed it."""
    varying: set[Instruction] = set()
    for instruction in computation.instructions:
        if instruction.opcode in ("parameter", "iota") or varying.intersection(instruction.operands):
            varying.add(instruction)
    candidates = [i for i in computation.instructions if i in needed or (i in varying and "tuple" not in i.opcode)]
    shown = set(sorted(candidates, key=lambda i: i in needed)[-MOST_NODES:])
    ancestors: dict[Instruction, list[Instruction]] = {}
    for instruction in computation.instructions:
        sources = (source for o in instruction.operands for source in ([o] if o in shown else ancestors[o]))
        ancestors[instruction] = list(dict.fromkeys(sources))
    return {instruction: ancestors[instruction] for instruction in computation.instructions if instruction in shown}
