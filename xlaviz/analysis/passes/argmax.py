"""Making argmax and argmin return the first NaN, in whatever order their elements are combined.

Of two NaNs, JAX's reducer keeps its left argument. That is the first NaN only if the reduction runs in order.
"""

from __future__ import annotations

from collections.abc import Collection

from xlaviz.analysis.passes.naming import with_unique_names
from xlaviz.hlo import build
from xlaviz.hlo.module import Computation, Instruction


def _known_predicates(
    reducer: Computation, nans: Collection[Instruction], numbers: Collection[Instruction]
) -> dict[Instruction, bool]:
    """Return the predicates that are decided by knowing which parameters are NaN and which are not."""
    is_nan = dict.fromkeys(nans, True) | dict.fromkeys(numbers, False)
    truth: dict[Instruction, bool] = {}
    for i in reducer.instructions:
        known = [truth.get(operand) for operand in i.operands]
        if i.opcode == "convert" and i.dtype.kind == "float" and i.operands[0] in is_nan:
            is_nan[i] = is_nan[i.operands[0]]
        elif i.opcode == "compare" and i.get("type") != "TOTALORDER":
            a, b = i.operands
            if is_nan.get(a) or is_nan.get(b):
                truth[i] = i["direction"] == "NE"
            elif a is b and a in is_nan:
                truth[i] = i["direction"] in ("EQ", "LE", "GE")
        elif i.opcode in ("and", "or"):
            decisive = i.opcode == "or"
            if decisive in known or None not in known:
                truth[i] = decisive if decisive in known else not decisive
    return truth


def with_first_nan(reduce: Instruction) -> Instruction:
    """Make a reduce of values and their positions give the lowest position of a NaN, in whatever order it runs."""
    if reduce.opcode != "reduce" or len(reduce.inputs) != 2 or reduce["to_apply"].root.opcode != "tuple":
        return reduce
    reducer = reduce["to_apply"]
    (a, i, b, j), (value, position) = reducer.parameters, reducer.root.operands
    if (
        a.dtype.kind != "float"
        or not i.dtype.is_integer
        or position.opcode != "select"
        or position.operands[1:] != (i, j)
    ):
        return reduce
    keeps = position.operands[0]
    if (_known_predicates(reducer, [a, b], []).get(keeps), _known_predicates(reducer, [b], [a]).get(keeps)) != (
        True,
        False,
    ):
        return reduce
    may_keep = build.elementwise("or", build.compare(b, "EQ", b), build.compare(i, "LT", j))
    position = position.replace(operands=(build.elementwise("and", keeps, may_keep), i, j))
    ordered = Computation.of(reducer.name, reducer.parameters, reducer.root.replace(operands=(value, position)))
    return build.with_attributes(reduce, to_apply=with_unique_names(ordered))
