"""The strides at which a fusion reads its inputs, as its output is traversed in memory order.

The output is treated as a flat array, and then split into as few *output dimensions* as make every input address an
affine function of them. They need not be the dimensions of its HLO shape. An image that goes from [360, 640, 3] to
[3, 360, 640] has the output dimensions [3, 230400], because its rows and columns stay adjacent.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from xlaviz.analysis.fusion import Fusion
from xlaviz.analysis.transposes import keeps_positions
from xlaviz.hlo.memory import index_at, position
from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.reads import operand_reads
from xlaviz.hlo.shape import Shape
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Expr, Var
from xlaviz.indexing.index import Index, inside, numbered
from xlaviz.indexing.simplify import simplify, simplify_constraints
from xlaviz.indexing.sums import period
from xlaviz.ir.body import Buffer
from xlaviz.ir.graph import Graph
from xlaviz.ir.trampoline import finish
from xlaviz.schedule.steps import wanted
from xlaviz.schedule.values import Point, Values

VIEWS = ("slice", "transpose", "reverse", "broadcast")
MAX_OUTPUT_DIMS = 12
SMALL_RATIO = 16
"""An array that is this many times smaller than the output, such as a bias, stays in cache however it is read."""


class StridedAxis(NamedTuple):
    """A direction in an array's memory, along which consecutive indices are `stride` elements apart.

    At coordinate `x` of output dimension `output_dim`, the indices `scale * x + k` are read for each k in `offsets`.
    Only the indices in `valid` exist.
    """

    output_dim: int
    stride: int
    scale: int
    valid: range
    offsets: range = range(1)
    halo_dim: int | None = None
    """If one output reads several indices along the axis, as in a stencil, the array's dimension that the axis is."""


class StridedArray(NamedTuple):
    """An array that is accessed at `base + sum(index * axis.stride)`. The axes are sorted by increasing stride."""

    shape: Shape
    base: int
    axes: tuple[StridedAxis, ...]
    is_written: bool = False


class SourceReads(NamedTuple):
    """A source, and the indices at which one output element reads it.

    A source is a parameter, or a value that is computed from parameters element by element in their memory order.
    """

    value: Instruction
    reads: tuple[Point, ...]


@dataclass(frozen=True, eq=False)
class ReadPattern:
    """What the roots of one size read, as functions of the `position` in the output's memory.

    A source's key is its own value, or a *view* of it: an op that only rearranges it, and that is read at one index.
    """

    fusion: Fusion
    position: Var
    sources: Mapping[Instruction, SourceReads]
    runtime: frozenset[Var]

    def is_large(self, source: SourceReads) -> bool:
        return source.value.shape.size * SMALL_RATIO >= self.position.extent

    def with_separate_views(self) -> ReadPattern:
        """List a source once for each of its views if they have different strides, as x and x.T do in `x + x.T`."""
        irregular = (v for v, source in self.sources.items() if len(source.reads) > 1 and v not in self.strided)
        users = (user for value in irregular for user in self.fusion.computation.users[value])
        views = tuple(dict.fromkeys(user for user in users if user.opcode in VIEWS))
        return read_pattern(self.fusion, self.position.extent, views) if views else self

    @cached_property
    def coordinates(self) -> tuple[Var, ...]:
        """A variable for each output dimension, major first. A dimension is split where that removes a division."""
        formulas = [e for source in self.sources.values() for e in self._affine_formulas(source)]
        dims = [self.position.extent]
        while True:
            coordinates = numbered("x", dims)
            nodes = ex.operations(self._in_terms_of(coordinates, formulas))
            split = [n for x in coordinates for n in _split(x.extent, (period(node, x) for node in nodes))]
            if not len(dims) < len(split) <= MAX_OUTPUT_DIMS:
                return coordinates
            dims = split

    @cached_property
    def dims(self) -> tuple[int, ...]:
        return tuple(x.extent for x in self.coordinates)

    @cached_property
    def strided(self) -> Mapping[Instruction, StridedArray]:
        """The sources whose reads are all affine in the output dimensions, with the same strides."""
        arrays = {key: self._as_strided(source) for key, source in self.sources.items()}
        return {key: array for key, array in arrays.items() if array}

    def source_index(self, key: Instruction) -> tuple[Index, ...]:
        """Return the index in a source that corresponds to `wanted(key)`. The two differ if the key is a view."""
        if self.sources[key].value is key:
            return wanted(key)
        return tuple(map(Index, _through_view(key, tuple(index.expr for index in wanted(key))).reads[0]))

    def output(self, shape: Shape) -> StridedArray:
        axes = [StridedAxis(d, math.prod(self.dims[d + 1 :]), 1, range(n)) for d, n in enumerate(self.dims)]
        return StridedArray(shape, 0, tuple(reversed(axes)), is_written=True)

    def _affine_formulas(self, source: SourceReads) -> list[Expr]:
        """Return what should be affine: the address, and each index that has a halo or can be out of bounds."""
        shape, reads = source.value.shape, source.reads
        halos = _halo_dims(reads, self.position)
        bounds = simplify_constraints(inside(reads[0], shape.dims)) or ()
        address = position(shape, _zeroed(reads[0], halos)).expr
        return [address, *(read[d] for read in reads for d in halos), *(guard.expr for guard in bounds)]

    def _in_terms_of(self, coordinates: Sequence[Var], formulas: Iterable[Expr]) -> list[Expr]:
        strides = (math.prod(x.extent for x in coordinates[d + 1 :]) for d in range(len(coordinates)))
        raveled = ex.combine(list(zip(coordinates, strides, strict=True)))
        return [simplify(e) for e in ex.substitute_all(tuple(formulas), {self.position: raveled})]

    def _as_strided(self, source: SourceReads) -> StridedArray | None:
        shape, reads = source.value.shape, source.reads
        if any(ex.variables(e) & self.runtime for read in reads for e in read):
            return None
        halos = _halo_dims(reads, self.position)
        axes = [self._halo_axis(shape, d, [read[d] for read in reads]) for d in halos]
        (address,) = self._in_terms_of(self.coordinates, [position(shape, _zeroed(reads[0], halos)).expr])
        strides, base = ex.terms(address)
        if None in axes or not strides.keys() <= set(self.coordinates):
            return None
        valid = self._valid_coordinates(shape, _zeroed(reads[0], halos))
        for x, stride in strides.items():
            lo, hi = valid.get(x, (0, x.hi))
            indices = range(lo, hi + 1) if stride > 0 else range(-hi, 1 - lo)
            axes.append(StridedAxis(self.coordinates.index(x), abs(stride), 1 if stride > 0 else -1, indices))
        return StridedArray(shape, base, tuple(sorted(filter(None, axes), key=lambda axis: axis.stride)))

    def _valid_coordinates(self, shape: Shape, read: Point) -> dict[Expr, tuple[int, int]]:
        """Return the ranges of coordinates for which a read is in bounds. A pad or a concatenate narrows them."""
        guards = simplify_constraints(inside(self._in_terms_of(self.coordinates, read), shape.dims)) or ()
        return {guard.expr: (guard.lo, guard.hi) for guard in guards}

    def _halo_axis(self, shape: Shape, dim: int, indices: Sequence[Expr]) -> StridedAxis | None:
        """Return the axis for a dimension that is read at several indices, if they move together and are close."""
        indices = self._in_terms_of(self.coordinates, indices)
        slopes = {tuple((x, c) for x, c in ex.terms(e)[0].items() if x in self.coordinates) for e in indices}
        if len(slopes) > 1 or len(slope := slopes.pop()) > 1:
            return None
        x, scale = slope[0] if slope else (self.coordinates[0], 0)
        shifts = {ex.subtract(e, ex.mul(x, scale)) for e in indices}
        if any(ex.variables(shift).intersection(self.coordinates) for shift in shifts):
            return None
        offsets = range(min(ex.bounds(e)[0] for e in shifts), max(ex.bounds(e)[1] for e in shifts) + 1)
        used = sum(math.prod(v.extent for v in ex.variables(shift)) for shift in shifts)
        stride = shape.strides[dim]
        if len(offsets) > 2 * used and len(offsets) * stride * shape.dtype.bytes > 256:
            return None
        return StridedAxis(self.coordinates.index(x), stride, scale, range(shape.dims[dim]), offsets, dim)


@lru_cache(maxsize=256)
def read_pattern(fusion: Fusion, size: int, views: tuple[Instruction, ...] = ()) -> ReadPattern:
    """Trace the index of the roots that have `size` elements back to the sources, or to the given views of them."""
    stops = {*_sources(fusion.computation), *views}
    bindings = {value: Buffer(value.name, "shared", value.shape)[wanted(value)] for value in stops}
    at, values = Var("position", 0, size - 1), Values(Graph(), (), bindings)
    for root in (root for root in fusion.roots if root.shape.size == size):
        finish(values.at(root.value, tuple(simplify(i.expr) for i in index_at(root.shape, at))))
    reads: dict[Instruction, list[Point]] = {}
    for value, index in values.done:
        if value in stops:
            reads.setdefault(value, []).append(index)
    if any(len(reads.get(view, ())) > 1 for view in views):
        return read_pattern(fusion, size, tuple(view for view in views if len(reads.get(view, ())) <= 1))
    sources = {v: _through_view(v, r[0]) if v in views else SourceReads(v, tuple(r)) for v, r in reads.items()}
    return ReadPattern(fusion, at, sources, frozenset(values.graph.runtime))


def _split(size: int, periods: Iterable[int]) -> list[int]:
    """Split a dimension at each period that nests with those before it. Return the sizes, major first.

    >>> _split(60, [6, 4, 2])
    [10, 3, 2]
    """
    strides = {1, size}
    for n in periods:
        if 1 < n < size and all(n % other == 0 or other % n == 0 for other in strides):
            strides.add(n)
    return [outer // inner for outer, inner in pairwise(sorted(strides, reverse=True))] or [size]


def _through_view(view: Instruction, index: Point) -> SourceReads:
    read = operand_reads(view)[0].map
    in_operand = ex.substitute_all(read.results, dict(zip(read.dims, index, strict=True)))
    return SourceReads(view.operands[0], (tuple(map(simplify, in_operand)),))


def _sources(computation: Computation) -> set[Instruction]:
    """Return the parameters, and the values computed from them and scalars with no change of order or element width."""
    sources: set[Instruction] = set()
    scalars: set[Instruction] = set()
    for value in (value for value in computation.instructions if not value.shape.is_tuple):
        arrays = [operand for operand in value.operands if operand not in scalars]
        if not value.shape.rank or (value.opcode == "broadcast" and not arrays):
            scalars.add(value)
        elif value.opcode == "parameter" or (arrays and all(a in sources and _same_bytes(value, a) for a in arrays)):
            sources.add(value)
    return sources


def _same_bytes(user: Instruction, operand: Instruction) -> bool:
    """Whether each element of `user` is at the same byte offset as the element of `operand` that it needs."""
    return user.dtype.bits == operand.dtype.bits and keeps_positions(user, operand)


def _halo_dims(reads: Sequence[Point], at: Var) -> list[int]:
    """Return the dimensions along which one output element reads several indices."""
    by_dim = enumerate(zip(*reads, strict=True))
    return [d for d, indices in by_dim if len(set(indices)) > 1 or ex.variables(indices[0]) - {at}]


def _zeroed(read: Point, dims: Sequence[int]) -> Point:
    return tuple(ex.ZERO if d in dims else e for d, e in enumerate(read))
