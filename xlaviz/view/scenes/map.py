"""An indexing map: its domain beside its image, with marks for gaps, overlaps and overruns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from xlaviz.errors import ArgumentError, flag, shown
from xlaviz.hlo.shape import F32, Shape
from xlaviz.indexing.expr import Constraint, Expr, bounds, substitute_guards, variables
from xlaviz.indexing.map import IndexingMap
from xlaviz.tables import counted
from xlaviz.view.arrays import HEIGHT, ArrayLayout
from xlaviz.view.coloring import Coloring
from xlaviz.view.coverage import Coverage, coverage, outside, points_within
from xlaviz.view.figure import BAD, MARGIN, MUTED, Figure
from xlaviz.view.palette import FAULTY
from xlaviz.view.pictures.grid import GridPicture
from xlaviz.view.relation import EXACT, Data, Relation, RelationPoints, typeset, typeset_guard
from xlaviz.view.scenes.base import Scene, one_of, whole_numbers, within

MOST_DRAWN = 1 << 18
LAUNCH_VARIABLES = ("th_x", "th_y", "th_z", "bl_x", "bl_y", "bl_z")
MOST_REWRITES = 12
THREAD_NAMES, REGISTER_NAMES = ("lane", "thread"), ("e", "element", "register", "value")
"""A map whose first two dimensions have such names is drawn as a fragment."""
FRAGMENT_HEIGHT = 520
MARKS = {
    "guarded out": ("cross", "Grey cross"),
    "out of bounds": ("fault", "Red cross"),
    "reached more than once": ("dot", "Red dot"),
    "missed": ("empty", "Grey"),
}
"""How each kind of point or element is marked: the mark's name, and the mark in words."""


class MapScene(Scene):
    settings = ("shape", "layout", "order", "fragment")
    options = ("at", "element", "color")
    PER_BLOCK = True
    """Whether a kernel's map that ignores the block is drawn for one block."""

    def __init__(
        self, m: IndexingMap, shape: Any = None, layout: Any = None, order: Any = "logical", fragment: Any = None
    ) -> None:
        if m.sizes:
            raise ArgumentError(f"Give {', '.join(map(str, m.sizes))} a value first, with `with_sizes`.")
        if not all(v.extent > 0 for v in m.variables):
            raise ArgumentError("A variable of this map has an empty range, so there is nothing to draw.")
        self.value, self.order = m, one_of("order", order, ("logical", "memory", "both"))
        self.relation = Relation.of(m)
        self.relation.program()
        self.shape = None if shape is None else whole_numbers("shape", shape, [(1, EXACT)] * len(m.results))
        rank = len(m.results)
        self.layout = (
            tuple(range(rank))[::-1] if layout is None else whole_numbers("layout", layout, [(0, rank - 1)] * rank)
        )
        if len(set(self.layout)) != rank:
            raise ArgumentError(f"layout={layout} must list each axis once, from minor to major.")
        # A kernel's map to shared memory is the same in every block, and each block has its own copy of that memory.
        # It is drawn for one block. Such a map is recognised by having all six variables of a launch.
        used = frozenset().union(*map(variables, m.results))
        blocks = m.dims[3:] if self.PER_BLOCK and tuple(v.name for v in m.dims) == LAUNCH_VARIABLES else ()
        self.held = {v.name: v.lo for v in blocks if v.extent > 1 and v not in used}
        self.held |= {v.name: v.lo for v in m.runtime}
        is_named = len(m.dims) > 1 and m.dims[0].name in THREAD_NAMES and m.dims[1].name in REGISTER_NAMES
        self.is_fragment = is_named if fragment is None else flag("fragment", fragment)
        if self.is_fragment and len(m.dims) < 2:
            raise ArgumentError("fragment=True needs a map whose first two dimensions are a thread and a register.")
        self.height = FRAGMENT_HEIGHT if self.is_fragment else HEIGHT
        # Threads run across, as a warp's lanes do in a kernel's picture.
        free = (v for v in m.variables if v.extent > 1 and v.name not in self.held)
        self.axes = sorted(free, key=lambda v: v == m.dims[0] if self.is_fragment else v.name == "th_x")
        self.colorings = {"fragment": Coloring.by_holder(m.variables)} if self.is_fragment else {}
        self.colorings["point"] = Coloring.by_point(m.variables, self.axes)
        self.colorings |= {v.name: Coloring.by_variable(m.variables, v) for v in self.axes}

    def first_selection(self) -> Data:
        """Where the array's shape was given, the view opens at the first fault."""
        fault = next(iter(self.coverage.faults.values()), {}) if self.shape else {}
        color = next(name for name in ("fragment", "th_x", "point") if name in self.colorings)
        return {"at": {}, "element": None, "color": color, **fault}

    def select(self, selection: Data, options: Data) -> Data:
        changed = dict(selection)
        if "color" in options:
            changed["color"] = one_of("color", options["color"], self.colorings)
        if "at" in options:
            changed |= {"at": self._point(options["at"]), "element": None}
        if (element := options.get("element")) is not None:
            ends = [(low, low + n - 1) for low, n in zip(self.images[0].lows, self.images[0].dims, strict=True)]
            changed["element"] = list(whole_numbers("element", element, ends))
        return changed | ({"element": None} if options.get("element", ...) is None else {})

    def _point(self, at: Any) -> Data:
        """Accept values by name, or in the order of the map's variables. Some may be left out."""
        named = {v.name: v for v in self.value.variables}
        if not isinstance(at, Mapping):
            values = () if at is None else at if isinstance(at, Sequence) else (at,)
            if len(values) > len(named):
                raise ArgumentError(f"at={shown(at)} has more values than the map has variables: {', '.join(named)}.")
            at = dict(zip(named, values, strict=False))
        return {
            one_of("a name in at", name, named): within(name, x, named[name].lo, named[name].hi)
            for name, x in at.items()
        }

    @cached_property
    def points(self) -> RelationPoints:
        return self.relation.sample(self.held, MOST_DRAWN)

    @cached_property
    def domain(self) -> ArrayLayout:
        array = ArrayLayout.over("domain", [range(v.lo, v.hi + 1) for v in self.axes], [v.name for v in self.axes])
        return self._sized(array.around())

    def _sized(self, array: ArrayLayout) -> ArrayLayout:
        """Give a fragment's cells room for their labels."""
        if not self.is_fragment:
            return array
        (rows, columns), longest = array.extent, len(":".join(str(v.hi) for v in self.value.dims[:2]))
        return replace(array, wide=True, span=(min(rows, 32), min(columns, 32 if longest <= 5 else 24)))

    @cached_property
    def images(self) -> list[ArrayLayout]:
        """The bounding box of the results and of `shape`, in each order that was asked for."""
        ranges = []
        for d, result in enumerate(self.value.results):
            is_known = self.points.complete and self.points.size and not self.value.runtime
            lo, hi = (
                (int(self.points.index[d].min()), int(self.points.index[d].max())) if is_known else self._ends(result)
            )
            lo = lo if lo > hi - lo + 1 and not self.shape else min(0, lo)
            ranges.append(range(lo, max(lo + 1, hi + 1, self.shape[d] if self.shape else 0)))
        box = ArrayLayout.over("image", ranges)
        box = replace(box, strides=Shape(F32, box.dims, self.layout).strides)
        first = [x[:1024] for x in self.points.index]
        orders = {"logical": [False], "memory": [True], "both": [False, True]}[self.order]
        memory = box
        if (
            self.shape and len(self.shape) > 1
        ):  # Its rows must be as far apart as the array's, whatever the map overruns.
            memory = ArrayLayout.of("image", Shape(F32, self.shape, self.layout))
        return [self._sized((memory if in_memory else box).around(first, in_memory)) for in_memory in orders]

    def _ends(self, result: Expr) -> tuple[int, int]:
        limits = [bounds(result), *((c.lo, c.hi) for c in self.value.constraints if c.expr == result)]
        return int(max(lo for lo, _ in limits)), int(min(hi for _, hi in limits))

    @cached_property
    def coverage(self) -> Coverage:
        m = self.value
        if m.runtime:
            return Coverage(is_complete=False)
        fixed = {v: v.lo for v in m.dims if v.name in self.held}
        one_block = replace(
            m, dims=tuple(v for v in m.dims if v not in fixed), constraints=substitute_guards(m.constraints, fixed)
        )
        return coverage(one_block, self.shape, math.prod(self.shape or self.images[0].dims))

    @property
    def summary(self) -> str:
        where = "" if self.value.runtime else "".join(f" at {name} = {x}" for name, x in self.held.items())
        size = counted(math.prod(v.extent for v in self.axes), "point") + where
        counts = [f"{f'{n:,}' if n else 'some'} {kind}" for kind, n in self.coverage.counts.items()]
        is_unfinished = not self.coverage.is_complete and not self.value.runtime
        return ", ".join([size, *counts, *["not checked in full"] * is_unfinished])

    @property
    def sizes(self) -> str:
        return f"{' × '.join(map(str, self.shape or self.images[0].dims)) or 1} elements"

    def marks(self, is_still: bool) -> list[str]:
        """Return the kinds of mark in the picture. If they are unknown or depend on sliders, return all possible."""
        if self.coverage.is_complete and (is_still or not self.held):
            return [kind for kind in MARKS if kind in self.coverage.counts]
        impossible = {"guarded out": not self.value.constraints, "out of bounds": self.shape is None}
        return [kind for kind in MARKS if not impossible.get(kind)]

    @property
    def heading(self) -> tuple[str, list[str]]:
        """The map's left side, and the range of each variable. Unused variables with one value are left out."""
        m, used = self.value, "".join(map(typeset, self.value.results))
        groups = [[v for v in group if v.extent > 1 or v.name in used] for group in (m.dims, m.ranges, m.runtime)]
        dims, ranges, runtime = (", ".join(v.name for v in group) for group in groups)
        head = f"({dims})" + f"[{ranges}]" * bool(ranges) + f"{{{runtime}}}" * bool(runtime)
        return head, [f"{v.lo} ≤ {v.name} ≤ {v.hi}" for group in groups for v in group]

    def legend(self, color: str) -> str:
        if color == "fragment":
            thread, register = (v.name for v in self.value.dims[:2])
            return f"A cell is labelled {thread}:{register}, the {thread} that holds it and its place in the registers."
        number = "its position in the domain, counted row by row" if color == "point" else f"its value of {color}"
        return f"A point's number is {number}. The element that it reaches has the same number and colour."

    def data(self) -> Data:
        head, ranges = self.heading
        rewrites = self.value.rewrites() if "…" not in map(typeset, self.value.results) else []
        return {
            "kind": "map",
            "title": "Fragment" if self.is_fragment else "Indexing map",
            "isFragment": self.is_fragment,
            "legends": {color: self.legend(color) for color in self.colorings},
            "summary": self.summary,
            "key": [(MARKS[kind][0], kind) for kind in self.marks(is_still=False)],
            "captions": [self.domain.directions, self.sizes],
            "faulty": FAULTY,
            "head": head,
            "ranges": ranges,
            "relation": self.relation.data(),
            "axes": [self.value.variables.index(v) for v in self.axes],
            "held": list(self.held),
            "domain": self.domain.data(self.height),
            "images": [image.data(self.height) for image in self.images],
            "shape": self.shape,
            "colorings": {name: coloring.data() for name, coloring in self.colorings.items()},
            "rewrites": [[step.rule, _written(step.before), _written(step.after)] for step in rewrites[:MOST_REWRITES]],
        }

    def draw(self, figure: Figure, selection: Data) -> None:
        m, (head, ranges) = self.value, self.heading
        figure.paragraph(f"{head} ↦ ({', '.join(map(typeset, m.results))})", 15)
        figure.paragraph(",  ".join([*ranges, *map(typeset_guard, m.constraints)]), 11, MUTED)
        coloring, at, element = self.colorings[selection["color"]], selection["at"], selection["element"]
        held = {name: at.get(name, first) for name, first in self.held.items()}
        chosen = (
            self.relation.sample(held | at, MOST_DRAWN // 16) if at.keys() - held.keys() and element is None else None
        )
        first_image, height = int(not self.is_fragment), self.height
        room, top = (figure.width - 2 * MARGIN) // (first_image + len(self.images)), figure.height + 8
        pointed = [np.array([x]) for x in element] if element is not None else chosen and chosen.size and chosen.index
        focus = pointed or [x[:1024] for x in self.points.index]
        grids = [GridPicture(array, focus, room - 20, height) for array in self.images]
        spot = [np.array([at.get(v.name, v.lo)]) for v in self.axes]
        domain = GridPicture(self.domain, spot if at else None, room - 20, height)
        points = self._points_in_sight(held, domain, grids)
        (colors, labels), kept = coloring.of(points), [points.values[v.name] for v in self.axes]
        domain.paint(kept, colors, labels)
        if points.complete:
            domain.flag(np.flatnonzero(domain.is_empty), "cross")
        is_outside = outside(points.index, points.size, self.shape)
        domain.flag(domain.cells([x[is_outside] for x in kept], int(is_outside.sum()))[1], "fault")
        if chosen:
            domain.paint([chosen.values[v.name] for v in self.axes], *coloring.of(chosen))
            domain.outline([chosen.values[v.name] for v in self.axes], chosen.size)
        if element is not None:
            reaches = np.all([x == wanted for x, wanted in zip(points.index, element, strict=True)], axis=0)
            domain.outline([x[reaches] for x in kept], int(reaches.sum()))
        if not self.is_fragment:
            figure.height = domain.draw(figure, MARGIN, top, "domain", self.domain.directions, room - 12)
        for n, (array, grid) in enumerate(zip(self.images, grids, strict=True), first_image):
            grid.paint(points.index, colors, labels)
            grid.flag(np.flatnonzero(grid.counts > 1), "dot")
            grid.flag(grid.cells([x[is_outside] for x in points.index], int(is_outside.sum()))[1], "fault")
            if chosen:
                grid.paint(chosen.index, *coloring.of(chosen))
            if pointed:
                grid.outline(pointed, len(pointed[0]))
            title = "image" if array.axes or len(array.dims) < 2 else "image, in memory order"
            figure.height = max(figure.height, grid.draw(figure, MARGIN + n * room, top, title, self.sizes, room - 12))
        figure.height += 8
        if any(grid.labels for grid in (domain, *grids)):
            figure.paragraph(self.legend(selection["color"]), 11)
        is_wrong = self.shape and self.coverage.counts.keys() & {"missed", "out of bounds"}
        partial = "" if points.complete else ". Only some of the points are drawn"
        figure.paragraph(f"{self.summary}{partial}.", 11, BAD if is_wrong else MUTED)
        if marks := self.marks(is_still=True):
            figure.paragraph(" ".join(f"{MARKS[kind][1]}: {kind}." for kind in marks), 10, MUTED)

    def _points_in_sight(self, held: Data, domain: GridPicture, images: list[GridPicture]) -> RelationPoints:
        """Return all points or, of a large domain, those that are in the domain's window or reach an image's."""
        if self.points.complete:
            return self.relation.sample(held, MOST_DRAWN)
        grids = (self.axes, domain), *((self.value.results, image) for image in images)
        return RelationPoints.union([points_within(self.relation, axes, grid.window, held) for axes, grid in grids])


def _written(part: Expr | Constraint) -> str:
    return typeset_guard(part) if isinstance(part, Constraint) else typeset(part)
