"""A kernel's buffers, laid out in the order that data passes through them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xlaviz.hlo.rule_checks import shape_text
from xlaviz.indexing.index import cdiv
from xlaviz.ir.body import Buffer
from xlaviz.view.arrays import Array
from xlaviz.view.relation import Data

MOST_IN_ROW = 4


class Panel(NamedTuple):
    """One buffer, as it is written or as it is read. `barriers` counts those before its first touch."""

    buffer: Buffer
    is_write: bool
    array: Array
    touches: tuple[int, ...]
    barriers: int
    is_drawn: bool
    source: str
    """For an input, what the program passes for it, if that has another name."""

    @property
    def role(self) -> str:
        space = "registers" if self.buffer.space == "local" else self.buffer.space
        is_plain = (self.buffer.space, self.is_write) in (("input", False), ("output", True), ("local", True))
        return space if is_plain else f"{space}, {'written' if self.is_write else 'read'}"

    @property
    def shape(self) -> str:
        shape = self.buffer.shape
        return shape_text(shape) if shape.is_row_major else str(shape)

    def data(self) -> Data:
        words = {"role": self.role, "shape": self.shape, "source": self.source}
        facts = {"touches": self.touches, "isWrite": self.is_write, "isGlobal": self.buffer.is_global}
        return {"array": self.array.data(), **words, **facts}


class Column(NamedTuple):
    """The numbers of panels that stand one under another, and whether a barrier comes before them."""

    panels: tuple[int, ...]
    barrier: bool


def rows_of(panels: Sequence[Panel]) -> list[list[Column]]:
    """Put what is loaded first and what is stored last, each in argument order, and the chip's buffers between."""

    def in_memory(is_write: bool) -> list[int]:
        found = (n for n, panel in enumerate(panels) if panel.buffer.is_global and panel.is_write == is_write)
        return sorted(found, key=lambda n: (panels[n].buffer.space, panels[n].buffer.number))

    on_chip: dict[tuple[int, str, bool], list[int]] = {}
    for n, panel in enumerate(panels):
        if panel.is_drawn and not panel.buffer.is_global:
            on_chip.setdefault((panel.barriers, panel.buffer.space, panel.is_write), []).append(n)
    counts = [barriers for barriers, _, _ in on_chip]
    middle = (Column(tuple(group), k > 0 and counts[k] > counts[k - 1]) for k, group in enumerate(on_chip.values()))
    ends = [Column(tuple(in_memory(is_write)), False) for is_write in (False, True)]
    columns = [column for column in (ends[0], *middle, ends[1]) if column.panels]
    across = cdiv(len(columns), cdiv(len(columns), MOST_IN_ROW)) if columns else 1
    return [columns[start : start + across] for start in range(0, len(columns), across)]
