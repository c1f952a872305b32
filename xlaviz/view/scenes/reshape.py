"""A dynamic reshape: how its -1 is resolved, how its elements are grouped, and each condition with its values."""

from __future__ import annotations

import re

from xlaviz.errors import ArgumentError
from xlaviz.indexing.evaluate import evaluate
from xlaviz.indexing.expr import FloorDiv, Mod, Size
from xlaviz.indexing.reshape import FormulaLine
from xlaviz.indexing.text import XLA
from xlaviz.program.reshape import Reshape, resolve_reshape
from xlaviz.view.figure import BAD, EMPTY, GOOD, INK, MARGIN, MUTED, PAPER, RULE, WIDTH, Figure, figure_data, text_width
from xlaviz.view.palette import HUES, Color
from xlaviz.view.relation import Data
from xlaviz.view.scenes.base import Scene, one_of

PLAIN = XLA._replace(times=" · ", operations={**XLA.operations, FloorDiv: "⌊{A} / {B}⌋"}, infix=(Mod,))
CELL, MOST_CELLS, LABELS = 16, 160, 64


class ReshapeScene(Scene):
    def __init__(self, reshape: Reshape) -> None:
        self.value = reshape

    def data(self) -> Data:
        fields = {"count": str(self.value.count), "extents": ", ".join(map(str, self.value.extents))}
        return {
            "kind": "reshape",
            "title": "Reshape",
            "summary": "",
            "fields": fields,
            "figure": figure_data(self._draw_body),
        }

    def draw(self, figure: Figure, selection: Data) -> None:
        figure.heading("Reshape", "")
        self._draw_body(figure)

    def answer_turn(self, name: str, value: str) -> Data:
        """Change the count or the extents. They come as text, because JavaScript's numbers cannot hold 64 bits."""
        words = re.findall(r"[^\s,()\[\]]+", str(value))
        if not all(re.fullmatch(r"-?[0-9]{1,20}", word) for word in words) or (name == "count" and len(words) != 1):
            raise ArgumentError("Write one whole number for the count, and a list such as -1, 4 for the extents.")
        numbers, is_count = list(map(int, words)), one_of("name", name, ("count", "extents")) == "count"
        self.value = resolve_reshape(*((*numbers, self.value.extents) if is_count else (self.value.count, numbers)))
        return self.data()

    def _draw_body(self, figure: Figure) -> None:
        reshape = self.value
        figure.paragraph(reshape.sentence, 12, GOOD if reshape.legal else BAD, "bold")
        figure.height += 8
        _draw_extents(figure, reshape)
        if reshape.failed in (None, "does not divide", "does not match"):
            _draw_elements(figure, reshape)
        _draw_rule(figure, reshape)


def _draw_extents(figure: Figure, reshape: Reshape) -> None:
    """Draw each extent over the size that it becomes."""
    top, x, shape = figure.height, float(MARGIN + LABELS), reshape.shape
    for row, label in enumerate(("extents", "shape")):
        figure.text(MARGIN, top + 12 + 42 * row, label, 11, MUTED)
    for d, extent in enumerate(reshape.extents):
        size = "?" if shape is None else str(shape[d])
        width = max(30, *(text_width(text, 13, "bold") + 14 for text in (str(extent), size)))
        if x + width > figure.width - MARGIN - 20:
            figure.text(x, top + 12, "…", 13, MUTED)
            break
        color = BAD if _is_at_fault(extent, reshape) else HUES[0] if extent == -1 else INK
        for row, (text, ink) in enumerate(((str(extent), color), (size, MUTED if shape is None else color))):
            figure.rectangle(x, top + 42 * row, width, 24, PAPER, RULE if ink in (INK, MUTED) else ink)
            figure.text(x + width / 2, top + 12 + 42 * row, text, 13, ink, "bold", align=0.5)
        middle = x + width / 2
        figure.line((middle, top + 26), (middle, top + 39), color=RULE if color == INK else color)
        figure.line(
            (middle - 3, top + 35), (middle, top + 39), (middle + 3, top + 35), color=RULE if color == INK else color
        )
        x += width + 8
    if -1 in reshape.extents and reshape.failed in (None, "does not divide"):
        n, p, q = (reshape.values[Size(name)] for name in "npq")
        words = f"{n} / {p} = {q}" + ("" if reshape.legal else f", with {n - p * q} left over")
        figure.text(x + 8, top + 33, words, 12, HUES[0] if reshape.legal else BAD, room=max(20, figure.width - x - 20))
    figure.height = top + 80


def _is_at_fault(extent: int, reshape: Reshape) -> bool:
    culprits = {
        "below -1": extent < -1,
        "two -1s": extent == -1,
        "-1 beside 0": extent in (-1, 0),
        "overflow": extent > 1,
    }
    return culprits.get(reshape.failed or "", False)


def _draw_elements(figure: Figure, reshape: Reshape) -> None:
    """Divide the elements into groups as large as the known extents' product. A -1 is the number of groups."""
    n, p, q = (reshape.values[Size(name)] for name in "npq")
    is_inferred = -1 in reshape.extents
    placed = p * q if is_inferred else p * (n >= p)
    total = placed + p * (n > placed) if is_inferred else max(n, p)
    if not total:
        return
    figure.text(MARGIN, figure.height + CELL / 2, "elements", 11, MUTED)
    x, gap = MARGIN + LABELS, 8
    shown = (
        range(total) if total <= MOST_CELLS else (*range(MOST_CELLS // 2), None, *range(total - MOST_CELLS // 2, total))
    )
    for k in shown:
        starts_group = bool(k and p and k % p == 0 and (is_inferred or k == p))
        x += gap * starts_group
        if x + CELL * (min(p, 24) if starts_group else 1) > figure.width - MARGIN:
            x, figure.height = MARGIN + LABELS, figure.height + CELL + 4
        if k is None:
            figure.text(x + CELL / 2, figure.height + CELL / 2, "…", 12, MUTED, align=0.5)
        else:
            fill = EMPTY if k >= n else BAD if k >= placed else HUES[4 * (k // p % 2)]
            figure.rectangle(x, figure.height, CELL - 2, CELL - 2, fill, BAD if k >= n else None)
        x += CELL
    figure.height += CELL + 12


def _draw_rule(figure: Figure, reshape: Reshape) -> None:
    """List the definitions with their values, then the conditions up to the one that fails."""
    rule = reshape.rule
    lines = list(rule.lines(PLAIN))
    rows: list[tuple[str, Color, FormulaLine, int | None]] = [
        ("", MUTED, line, reshape.values[d.name]) for d, line in zip(rule.definitions, lines, strict=False)
    ]
    is_reached = True
    for condition, line in zip(rule.conditions, lines[-len(rule.conditions) :], strict=True):
        fails = condition is reshape.failure
        mark, color = ("✗", BAD) if fails else ("✓", GOOD) if is_reached else ("–", MUTED)
        rows.append((mark, color, line, evaluate(condition.constraint.expr, reshape.values) if is_reached else None))
        is_reached &= not fails
    # In a narrow figure, a formula goes under its words.
    (formulas, drop), values = (MARGIN + 270, 0) if figure.width >= WIDTH else (MARGIN + 36, 15), figure.width - MARGIN
    for n, (mark, color, (formula, words), value) in enumerate(rows):
        if n in (0, len(rule.definitions)):
            figure.height += 3
            figure.rule()
        y, ink = figure.height + 6, MUTED if value is None else BAD if color == BAD else INK
        figure.text(MARGIN, y, mark, 12, color, "bold")
        figure.text(MARGIN + 18, y, words, 11, ink)
        number = "" if value is None else str(value) if abs(value) < 10**12 else f"{value:.2g}"
        figure.text(
            formulas, y + drop, formula, 11, ink, room=max(40, values - formulas - text_width(number, 11, "bold") - 12)
        )
        figure.text(values, y, number, 11, ink, "bold", align=1)
        figure.height += 18 + drop
