"""Reading a sort's comparator as a list of keys, since numpy and CuPy sort by keys and not by comparators.

A key is a formula that the comparator computes for both of its sides, and then compares. Each such comparison has three
outcomes, so the rest of the comparator is a truth table, which shows whether the order is lexicographic.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xlaviz.analysis.support import CONTROL_FLOW
from xlaviz.hlo import build, ops
from xlaviz.hlo.module import Computation, Instruction, Module, post_order
from xlaviz.hlo.shape import PRED, Shape

MAX_KEYS = 12

_ON_SCALARS = {"bitcast": "bitcast-convert", "broadcast": "copy", "reshape": "copy"}
"""The elementwise operations that these are equal to when their operands are scalars."""
_DIRECTIONS = {name.upper(): getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_LOGIC: dict[str, Callable] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": np.logical_not,
    "select": np.where,
}


class Key(NamedTuple):
    """A formula in the comparator's parameters. `total` tells -0 from +0, as XLA's total order does."""

    formula: Instruction
    total: bool
    descending: bool = False


class _KeyComparison(NamedTuple):
    key: Key
    swapped: bool
    """Whether the right side's formula is the first operand."""


def sort_keys(comparator: Computation) -> tuple[Key, ...] | None:
    """Return the keys by which a comparator orders, most significant first; None if it is not of that form."""
    comparisons = _comparisons(comparator)
    keys = list(dict.fromkeys(comparison.key for comparison in comparisons.values()))
    table = _truth_table(comparator, comparisons, keys) if len(keys) <= MAX_KEYS else None
    if table is None:
        return None
    found = []
    while table.any() and not table.all():
        for axis, key in enumerate(keys):
            less, equal, greater = np.moveaxis(table, axis, 0)
            if (less.all() and not greater.any()) or (greater.all() and not less.any()):
                found.append(key._replace(descending=bool(greater.all())))
                table = equal
                keys.remove(key)
                break
        else:
            return None
    return tuple(found) if found or not table.any() else None


def _comparisons(comparator: Computation) -> dict[Instruction, _KeyComparison]:
    """Find the comparisons between a formula of the left side and the same formula of the right."""
    sides: dict[Instruction, frozenset[int]] = {}
    alike: dict[Instruction, Instruction] = {}  # For each formula, the first that differs only in its side.
    seen: dict[object, Instruction] = {}
    found = {}
    for i in comparator.instructions:
        if i.opcode == "parameter":
            sides[i], signature = frozenset({i["number"] % 2}), i["number"] // 2
        else:
            sides[i] = frozenset().union(*(sides[operand] for operand in i.operands))
            detail = (
                np.asarray(i["literal"]).tobytes() if i.opcode == "constant" else repr(sorted(i.attributes.items()))
            )
            signature = (i.opcode, i.shape, detail, *(alike[operand] for operand in i.operands))
        alike[i] = seen.setdefault(signature if _is_scalar_arithmetic(i) else i, i)
        if i.opcode == "compare":
            a, b = i.operands
            if alike[a] is alike[b] and {sides[a], sides[b]} == {frozenset({0}), frozenset({1})}:
                key = Key(alike[a], a.dtype.kind == "float" and i.get("type") == "TOTALORDER")
                found[i] = _KeyComparison(key, 1 in sides[a])
    return {i: comparison for i, comparison in found.items() if comparison.key.formula.dtype.kind != "complex"}


def _is_scalar_arithmetic(i: Instruction) -> bool:
    known = i.opcode in ("parameter", "constant", *_ON_SCALARS) or ops.kind(i) == "elementwise"
    return known and not i.shape.is_tuple and not i.shape.dims and not i.callees


def _truth_table(
    comparator: Computation, comparisons: dict[Instruction, _KeyComparison], keys: list[Key]
) -> np.ndarray | None:
    """Return the comparator's result for every outcome of the keys' comparisons.

    The table has one axis for each key, indexed by less, equal and greater.
    """
    signs = dict(zip(keys, np.ix_(*[(-1, 0, 1)] * len(keys)), strict=True))
    truth: dict[Instruction, np.ndarray] = {}
    for i in comparator.instructions:
        if i in comparisons:
            key, swapped = comparisons[i]
            truth[i] = _DIRECTIONS[i["direction"]](-signs[key] if swapped else signs[key], 0)
        elif i.dtype is not PRED or i.shape.dims or not all(operand in truth for operand in i.operands):
            continue
        elif i.opcode == "constant":
            truth[i] = np.asarray(i["literal"], bool)
        elif rule := _DIRECTIONS[i["direction"]] if i.opcode == "compare" else _LOGIC.get(i.opcode):
            truth[i] = rule(*(truth[operand] for operand in i.operands))
    return np.broadcast_to(truth[comparator.root], (3,) * len(keys)) if comparator.root in truth else None


def unsupported(module: Module) -> list[tuple[Instruction, str]]:
    """Return the sorts that have no keys, each with the reason."""
    reason = (
        f"a sort's comparator must compare up to {MAX_KEYS} keys in turn, each computed in the same way for both sides"
    )
    sorts = (i for computation in module.computations for i in computation.instructions if i.opcode == "sort")
    return [(sort, reason) for sort in sorts if sort_keys(sort["to_apply"]) is None]


def expose_keys(module: Module) -> Module:
    """Rewrite a prepared module so that every key of a sort is an operand, adding fusions to compute them."""
    done: dict[Computation, Computation] = {}

    def rewritten(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(rewritten, value))
        if isinstance(value, Computation) and value not in done:
            affected = any(i.opcode in ("sort", *CONTROL_FLOW) for i in value.instructions)
            done[value] = value.rewrite(rule) if affected else value
        return done[value] if isinstance(value, Computation) else value

    def rule(i: Instruction) -> Instruction:
        if i.opcode in CONTROL_FLOW:
            return i.replace(attributes={name: rewritten(value) for name, value in i.attributes.items()})
        return _with_keys(i) if i.opcode == "sort" else i

    return replace(module, entry=rewritten(module.entry))


def _with_keys(sort: Instruction) -> Instruction:
    keys = sort_keys(sort["to_apply"]) or ()
    formulas = list(dict.fromkeys(key.formula for key in keys if key.formula.opcode != "parameter"))
    if not formulas:
        return sort
    columns = [_column(sort, formula, f"{sort.name}.key{n}") for n, formula in enumerate(formulas)]
    keyed = build.with_attributes(sort, to_apply=_compare_columns(sort["to_apply"], formulas)).replace(
        shape=Shape.tuple_of((*sort.shape.leaves, *(column.shape for column in columns))),
        operands=(*sort.operands, *columns),
    )
    parts = [build.part(keyed, n).replace(name=f"{sort.name}.part{n}") for n in range(len(sort.operands))]
    return build.tuple_of(parts).replace(name=f"{sort.name}.parts") if sort.shape.is_tuple else parts[0]


def _column(sort: Instruction, formula: Instruction, name: str) -> Instruction:
    """Return a fusion that applies a key's formula to whole operands."""
    like = sort.operands[0].shape
    operands: list[Instruction] = []
    whole: dict[Instruction, Instruction] = {}
    for i in post_order([formula]):
        shape = like.with_dtype(i.dtype)
        if i.opcode == "parameter":
            operands.append(sort.operands[i["number"] // 2])
            whole[i] = i.replace(shape=operands[-1].shape, attributes={"number": len(operands) - 1})
        elif i.opcode == "constant":
            whole[i] = Instruction(f"{i.name}.all", "broadcast", shape, (i,), {"dimensions": ()})
        else:
            step = i.replace(opcode=_ON_SCALARS[i.opcode], attributes={}) if i.opcode in _ON_SCALARS else i
            whole[i] = step.replace(shape=shape, operands=tuple(whole[o] for o in i.operands))
    attributes = {"kind": "kLoop", "calls": Computation.of(f"fused_{name}", (), whole[formula])}
    return Instruction(name, "fusion", whole[formula].shape, tuple(operands), attributes, sort.origin)


def _compare_columns(comparator: Computation, formulas: list[Instruction]) -> Computation:
    """Return the comparator with a further pair of parameters in the place of each formula."""
    parameters = list(comparator.parameters)
    pairs = {}
    for formula in formulas:
        numbers = (len(parameters), len(parameters) + 1)
        pairs[formula] = [Instruction(f"key.{n}", "parameter", formula.shape, (), {"number": n}) for n in numbers]
        parameters += pairs[formula]
    comparisons = _comparisons(comparator)
    new: dict[Instruction, Instruction] = {}
    for i in comparator.instructions:
        if i in comparisons and (pair := pairs.get(comparisons[i].key.formula)):
            new[i] = i.replace(operands=tuple(pair[::-1] if comparisons[i].swapped else pair))
        else:
            new[i] = i.replace(operands=tuple(new[operand] for operand in i.operands)) if i.operands else i
    return Computation.of(f"{comparator.name}.keyed", parameters, new[comparator.root])
