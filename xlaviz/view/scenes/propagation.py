"""A selection of a result, traced back through each operation to the parameters, and forwards again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from xlaviz.analysis.propagation import Propagation, output_to_input
from xlaviz.errors import ArgumentError, UnsupportedError, shown
from xlaviz.hlo import ops
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.rule_checks import shape_text
from xlaviz.hlo.shape import Shape
from xlaviz.indexing.map import IndexingMap
from xlaviz.view.arrays import ArrayLayout
from xlaviz.view.coloring import Coloring
from xlaviz.view.figure import MARGIN, MUTED, Figure, text_width
from xlaviz.view.pictures.grid import GridPicture
from xlaviz.view.relation import Data, Relation, typeset
from xlaviz.view.scenes.base import Reply, Scene, within

MOST_PANELS, MOST_MAPS, MOST_OUTPUTS, SAMPLE = 16, 16, 16, 1 << 15
PANEL_HEIGHT = 176
SUMMARY = "each element has the colour of a result that is made from it"


class PropagationScene(Scene):
    options = ("at",)

    def __init__(self, propagation: Propagation) -> None:
        self.value, self.root = propagation, propagation.root
        self.result = self._shape(self.root)
        if not self.result.size:
            raise ArgumentError("The result has no elements.")
        dims = IndexingMap.identity(self.result.dims).dims
        self.coloring = Coloring.by_point(dims, [v for v in dims if v.extent > 1])

    @property
    def title(self) -> str:
        output = f"output {self.value.output} of " * self.root.shape.is_tuple
        return f"Where {output}{self.root.name} comes from"

    def _shape(self, instruction: Instruction) -> Shape:
        return instruction.shape.leaves[self.value.output if instruction is self.root else 0]

    @cached_property
    def relations(self) -> dict[Instruction, list[Relation]]:
        """The instructions that get a panel, operands first, with the maps to each from the result.

        If there are too many, the elementwise ones are left out first.
        """
        backward = self.value.backward
        arrays = [i for i in backward if i is self.root or (not i.shape.is_tuple and i.shape.size > 1)]
        rank = {"leaf": 1, "elementwise": 3, "structure": 3}
        kept = set(sorted(arrays, key=lambda i: 0 if i is self.root else rank.get(ops.kind(i), 2))[:MOST_PANELS])
        return {i: [Relation.of(m) for m in backward[i][:MOST_MAPS]] for i in reversed(arrays) if i in kept}

    def first_selection(self) -> Data:
        return {"at": None}

    def select(self, selection: Data, options: Data) -> Data:
        """`at` is an index of the result. A slice among its parts makes it a tile."""
        if (at := options.get("at")) is None:
            return selection | options
        parts, dims = at if isinstance(at, tuple | list) else (at,), self.result.dims
        if len(parts) != len(dims):
            raise ArgumentError(
                f"at={shown(at)} needs {len(dims)} parts, because the result is {shape_text(self.result)}."
            )
        ends = [_ends(part, size) for part, size in zip(parts, dims, strict=True)]
        return selection | {"at": {"lo": [lo for lo, _ in ends], "hi": [hi for _, hi in ends]}}

    def _array(self, instruction: Instruction) -> ArrayLayout:
        return ArrayLayout.of(instruction.name, self._shape(instruction)).around()

    def _notes(self) -> list[str]:
        notes = [f"Propagation stops at %{i.name}: {why}" for i, why in self.value.stopped.items()][:3]
        arrays = sum(not i.shape.is_tuple and i.shape.size > 1 for i in self.value.backward if i is not self.root)
        if (hidden := arrays + 1 - len(self.relations)) > 0:
            notes.append(f"{hidden} more instructions are not drawn.")
        if any(len(self.value.backward[i]) > MOST_MAPS for i in self.relations):
            notes.append(f"Only the first {MOST_MAPS} maps to each instruction are drawn.")
        return notes

    def data(self) -> Data:
        numbers = {instruction: n for n, instruction in enumerate(self.relations)}
        links = []
        for user in (i for i in numbers if not i.shape.is_tuple and i.operands):
            with suppress(UnsupportedError):
                for operand, maps in zip(user.operands, output_to_input(user), strict=True):
                    ends = {"user": numbers[user], "operand": numbers.get(operand)}
                    links += [
                        ends | {"relation": Relation.of(m).program()}
                        for m in (maps or [])[:MOST_MAPS]
                        if operand in numbers
                    ]
        panels = [
            {
                "array": self._array(i).data(PANEL_HEIGHT),
                "role": _role(i),
                "shape": shape_text(self._shape(i)),
                "maps": [r.data() for r in maps],
            }
            for i, maps in self.relations.items()
        ]
        scene = {"panels": panels, "links": links, "coloring": self.coloring.data(), "notes": self._notes()}
        return {"kind": "propagation", "title": self.title, "summary": SUMMARY, **scene}

    def draw(self, figure: Figure, selection: Data) -> None:
        at = selection["at"]
        figure.heading(self.title, SUMMARY)
        across = min(4, len(self.relations))
        room, top = (figure.width - 2 * MARGIN) // across, figure.height
        for n, (instruction, relations) in enumerate(self.relations.items()):
            top = top if n % across else figure.height
            tiles = [] if at is None else [range(lo, hi + 1) for lo, hi in zip(at["lo"], at["hi"], strict=True)]
            chosen = [
                r.sample(dict(zip((v.name for v in r.variables), tiles, strict=False)), SAMPLE) for r in relations if at
            ]
            samples = [relation.sample({}, SAMPLE // len(relations)) for relation in relations]
            focus = next((points.index for points in chosen if points.size), None)
            grid = GridPicture(
                self._array(instruction),
                focus or next((p.index for p in samples if p.size), None),
                room - 20,
                PANEL_HEIGHT,
            )
            for points in (*chosen, *samples):
                grid.paint(points.index, *self.coloring.of(points))
            for points in chosen:
                grid.outline(points.index, points.size)
            x, name = MARGIN + n % across * room, f"{instruction.name}  {shape_text(self._shape(instruction))}"
            y = grid.draw(figure, x, top, _role(instruction), name, room - 12)
            if at and not all(points.complete and grid.cells(points.index, points.size)[0].all() for points in chosen):
                figure.text(x, (y := y + 14) - 4, "More of the selection is out of sight.", 10, MUTED, room=room - 10)
            for line in (line for relation in relations[:3] for line in _formula_lines(relation, room - 10)):
                figure.text(x, (y := y + 14) - 4, line, 10, room=room - 10)
            figure.height = max(figure.height, y + 10)
        names = ", ".join(f"d{d}" for d in range(self.result.rank))
        figure.paragraph(
            " ".join([f"Under each array: the elements that the result's ({names}) is made from.", *self._notes()]),
            10,
            MUTED,
        )


class TupleScene(Scene):
    """The propagation from a tuple, with a choice of its outputs. Each output's scene is made when it is needed."""

    options = ("output", "at")

    def __init__(self, propagation: Propagation) -> None:
        self.value, self.count = propagation, len(propagation.root.shape.leaves)
        self._scenes: dict[str, PropagationScene] = {}

    def child(self, key: str) -> PropagationScene:
        if key not in self._scenes:
            self._scenes[key] = PropagationScene(replace(self.value, output=int(key)))
        return self._scenes[key]

    def children(self) -> list[str]:
        return [str(n) for n, shape in enumerate(self.value.root.shape.leaves[:MOST_OUTPUTS]) if shape.size]

    def opening_answers(self, selection: Data, path: tuple[str, ...] = ()) -> Iterator[Reply]:
        yield self.child(key := str(selection["output"])).reply((*path, key), "scene")

    def first_selection(self) -> Data:
        return {"output": self.value.output, "at": None}

    def select(self, selection: Data, options: Data) -> Data:
        output = within("output", options.get("output", selection["output"]), 0, self.count - 1)
        kept = selection if output == selection["output"] else {"at": None}
        return self.child(str(output)).select(kept, options) | {"output": output}

    def data(self) -> Data:
        outputs = sorted({*map(int, self.children()), self.value.output})
        return {
            "kind": "tuple",
            "title": self.value.root.name,
            "summary": f"a tuple of {self.count}",
            "outputs": outputs,
        }

    def draw(self, figure: Figure, selection: Data) -> None:
        self.child(str(selection["output"])).draw(figure, selection)


def _formula_lines(relation: Relation, room: int) -> list[str]:
    """Return a map's results on one line if they fit, and else on one each."""
    text = "(" + ",\n ".join(map(typeset, relation.results)) + ")"
    return text.split("\n") if text_width(text, 10) > room else [text.replace("\n", "")]


def _role(instruction: Instruction) -> str:
    operands = ", ".join(operand.name for operand in instruction.operands)
    return f"{instruction.opcode}({operands})" if operands else instruction.opcode


def _ends(part: Any, size: int) -> tuple[int, int]:
    if not isinstance(part, slice):
        return (index := within("an index in at", part, 0, size - 1)), index
    if part.step not in (None, 1) or not all(
        isinstance(end, int | np.integer | None) for end in (part.start, part.stop)
    ):
        raise ArgumentError(f"{part} in at must have whole numbers for its ends, and no step.")
    if not (chosen := range(size)[part]):
        raise ArgumentError(f"{part} in at selects nothing of an axis of {size}.")
    return chosen[0], chosen[-1]
