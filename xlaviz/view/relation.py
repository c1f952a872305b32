"""Formulas as the views read them: exported for the browser, or evaluated in numpy for a still picture."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from xlaviz.errors import LimitError
from xlaviz.hlo.limits import MAX_RANK
from xlaviz.indexing import expr as ex
from xlaviz.indexing.evaluate import evaluate_all, holds
from xlaviz.indexing.expr import Constraint, Expr, FloorDiv, Mod, Var, Xor
from xlaviz.indexing.map import IndexingMap
from xlaviz.indexing.text import XLA, format_expr, format_guard, is_too_long
from xlaviz.ir.accesses import Place
from xlaviz.ir.body import Body, Launch
from xlaviz.ir.guards import as_written

Data = dict[str, Any]
"""Data that is sent to the browser as JSON."""

Resolve = Callable[[dict[str, np.ndarray]], list[np.ndarray]]
"""Maps the other variables' values to those of each run-time variable, which are None where unknown."""

EXACT = 2**52
"""Below this, the browser's doubles add, multiply and divide integers without rounding."""
LONGEST_FORMULA = 400
FIRST_BLOCK = {"bl_x": 0, "bl_y": 0, "bl_z": 0}

TYPESET = XLA._replace(
    scaled="{weight}·{term}",
    times="·",
    operations={**XLA.operations, FloorDiv: "⌊{A}/{B}⌋", Xor: "{A} ⊕ {B}"},
    infix=(Mod, Xor),
)


def typeset(formula: Expr) -> str:
    """Write a formula for reading.

    >>> t = Var("t", 0, 127)
    >>> typeset(ex.add(ex.floordiv(t, 32), ex.mul(ex.mod(t, 32), 33)))
    '33·(t mod 32) + ⌊t/32⌋'
    """
    text = "" if is_too_long([formula]) else format_expr(formula, TYPESET)
    return text if 0 < len(text) <= LONGEST_FORMULA else "…"


def typeset_guard(guard: Constraint) -> str:
    return format_guard(guard, typeset, "=≥≤")


def block_variables(launch: Launch, block: int) -> dict[str, int]:
    """Return the values of the block variables for a block's number."""
    x, y, _ = launch.grid
    return {"bl_x": block % x, "bl_y": block // x % y, "bl_z": block // (x * y)}


@dataclass(frozen=True)
class RelationPoints:
    """Points that pass the guards: each variable's values, and the index that they reach."""

    values: dict[str, np.ndarray]
    index: list[np.ndarray]
    size: int
    complete: bool

    @staticmethod
    def union(parts: Sequence[RelationPoints]) -> RelationPoints:
        """Join samples of one relation, and keep each point once."""
        names = list(parts[0].values)
        table = np.unique(np.concatenate([np.stack([*p.values.values(), *p.index], 1) for p in parts]), axis=0).T
        values = dict(zip(names, table, strict=False))
        return RelationPoints(values, list(table[len(names) :]), table.shape[1], all(part.complete for part in parts))


@dataclass(frozen=True)
class Relation:
    """Points of `variables` at which `guards` hold and no set in `unless` does, and the index that each reaches.

    The last `runtime` variables are known only at run time.
    """

    variables: tuple[Var, ...]
    results: tuple[Expr, ...]
    guards: tuple[Constraint, ...] = ()
    unless: tuple[tuple[Constraint, ...], ...] = ()
    runtime: int = 0

    @staticmethod
    def of(m: IndexingMap) -> Relation:
        return Relation(m.variables, m.results, m.constraints, runtime=len(m.runtime))

    @staticmethod
    def at(body: Body, place: Place, results: Iterable[Expr]) -> Relation:
        """Return a relation over th_x, bl_x, bl_y, bl_z, the loops of a place, and then run-time variables."""
        results, (thread, _, _, *blocks) = tuple(results), body.launch.variables
        runtime = place.runtime_variables(body, results)
        guards = as_written(body, place.guards, (*place.loops, *runtime))
        return Relation((thread, *blocks, *place.loops, *runtime), results, guards, place.unless, len(runtime))

    @property
    def loops(self) -> tuple[Var, ...]:
        """The loop variables of a kernel's relation, which follow th_x, bl_x, bl_y and bl_z."""
        return self.variables[4 : len(self.variables) - self.runtime]

    def iteration(self, values: Mapping[str, Any]) -> Any:
        """Return the row-major position of some values of the loops. A loop without a value is at its start."""
        position = 0
        for v in self.loops:
            position = position * v.extent + np.clip(values.get(v.name, v.lo), v.lo, v.hi) - v.lo
        return position

    def data(self) -> Data:
        """Return the program, with its results and guards typeset."""
        formulas, conditions = list(map(typeset, self.results)), list(map(typeset_guard, self.guards))
        return self.program() | {"formulas": formulas, "conditions": conditions}

    def program(self) -> Data:
        """Return the straight-line program that widgets/relation.js runs."""
        slots = _Slots(self.variables)
        conditions = (guard.expr for guards in (self.guards, *self.unless) for guard in guards)
        for node in ex.operations([*self.results, *conditions]):
            slots.add(node, [type(node).__name__.lower(), *map(slots.of, node.args)])
        return {
            "variables": [{"name": v.name, "lo": v.lo, "hi": v.hi} for v in self.variables],
            "runtime": self.runtime,
            "results": [slots.of(result) for result in self.results],
            "guards": slots.of_guards(self.guards),
            "unless": [slots.of_guards(guards) for guards in self.unless],
            "nodes": slots.nodes,
        }

    def sample(self, fixed: Mapping[str, int | range], limit: int, resolve: Resolve | None = None) -> RelationPoints:
        """Evaluate at all points that agree with `fixed`, but truncate the longest ranges to keep to `limit` points.

        Run-time variables come from `resolve`. Without it, one that is not fixed is as near to 0 as it can be.
        """
        runtime = {v.name: 0 for v in self.variables[len(self.variables) - self.runtime :]}
        ranges = [_range_of(v, {**runtime, **fixed}.get(v.name)) for v in self.variables]
        complete = math.prod(map(len, ranges)) <= limit
        while math.prod(map(len, ranges)) > limit:
            n = max(
                range(len(ranges)), key=lambda n: len(ranges[n]) / (1024 if self.variables[n].name == "th_x" else 1)
            )
            ranges[n] = ranges[n][: (len(ranges[n]) + 1) // 2]
        shape = tuple(map(len, ranges))
        if 0 in shape:
            nothing = np.zeros(0, int)
            return RelationPoints({v.name: nothing for v in self.variables}, [nothing] * len(self.results), 0, True)
        if len(ranges) > MAX_RANK:
            raise LimitError(f"A picture is drawn of at most {MAX_RANK} variables, and this map has {len(ranges)}.")
        values = dict(zip(self.variables, np.ix_(*(np.arange(r.start, r.stop) for r in ranges)), strict=True))
        passed = np.ones(shape, bool)
        found = resolve({v.name: x for v, x in values.items()}) if resolve else []
        for variable, table in zip(self.variables[len(self.variables) - self.runtime :], found, strict=False):
            passed &= (is_known := np.not_equal(table, np.array(None)))
            values[variable] = np.where(is_known, table, variable.lo).astype(np.int64)
        passed &= holds(self.guards, values)
        for guards in self.unless:
            passed &= np.logical_not(holds(guards, values))

        def kept(array: Any) -> np.ndarray:
            return np.broadcast_to(array, shape)[passed].astype(np.int64, copy=False)

        index = [kept(result) for result in evaluate_all(self.results, values)]
        return RelationPoints({v.name: kept(x) for v, x in values.items()}, index, int(passed.sum()), complete)


def _range_of(variable: Var, fixed: int | range | None) -> range:
    if isinstance(fixed, range):
        return range(max(variable.lo, fixed.start), min(variable.hi + 1, fixed.stop))
    if fixed is None or variable.hi < variable.lo:
        return range(variable.lo, variable.hi + 1)
    value = min(max(fixed, variable.lo), variable.hi)
    return range(value, value + 1)


class _Slots:
    """Numbers the variables, and then each value that the program computes from earlier ones."""

    def __init__(self, variables: Iterable[Var]) -> None:
        self.slots: dict[Expr, int] = {_exact(variable): n for n, variable in enumerate(variables)}
        self.first = len(self.slots)
        self.nodes: list[list] = []

    def add(self, e: Expr | None, node: list) -> int:
        self.nodes.append(node)
        slot = self.first + len(self.nodes) - 1
        if e is not None:
            self.slots[_exact(e)] = slot
        return slot

    def of(self, e: Expr) -> int:
        if e in self.slots:
            return self.slots[e]
        parts, constant = ex.terms(e)
        return self.add(e, ["sum", constant, *(x for atom, c in parts.items() for x in (c, self._product(atom)))])

    def of_guards(self, guards: Iterable[Constraint]) -> list[list[int]]:
        return [[self.of(e), max(lo, -EXACT), min(hi, EXACT)] for e, lo, hi in guards]

    def _product(self, atom: Expr) -> int:
        return reduce(lambda a, b: self.add(None, ["mul", a, b]), (self.slots[factor] for factor in ex.factors(atom)))


def _exact(e: Expr) -> Expr:
    parts, constant = ex.terms(e)
    if abs(constant) + sum(abs(c) * max(map(abs, ex.bounds(atom))) for atom, c in parts.items()) >= EXACT:
        raise LimitError(f"{typeset(e)} can reach 2**52, which is too large for an exact picture.")
    return e
