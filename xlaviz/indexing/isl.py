"""The bridge to isl, which decides questions about maps that are affine in their variables and sizes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xlaviz.errors import UnsupportedError
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Bound, Constraint, Expr, FloorDiv, Max, Min, Mod, Operation, Size, Var
from xlaviz.indexing.simplify import simplify
from xlaviz.indexing.text import format_expr

MAX_XOR_BITS = 12


def to_isl(
    dims: Sequence[Var],
    hidden: Sequence[Var],
    results: Sequence[Expr],
    constraints: Iterable[Constraint],
    sizes: Sequence[Size] = (),
) -> Any:
    """Return the `islpy.Map` from `dims` to `results`, with the `hidden` variables taking every value."""
    import islpy

    names = {
        v: f"{prefix}{n}"
        for prefix, group in zip("ihp", (dims, hidden, sizes), strict=True)
        for n, v in enumerate(group)
    }
    outputs = [f"o{n}" for n in range(len(results))]
    formula = IslFormula(names)
    facts = [f"{output} = {formula.affine(result)}" for output, result in zip(outputs, results, strict=True)]
    facts += [formula.condition(c) for c in (*(Constraint(v, v.lo, v.hi) for v in (*dims, *hidden)), *constraints)]
    body = formula.closed([*facts, *(f"{names[size]} >= 0" for size in sizes)], [names[v] for v in hidden])
    inputs, parameters = (", ".join(names[v] for v in group) for group in (dims, sizes))
    relation = islpy.Map(f"[{parameters}] -> {{ [{inputs}] -> [{', '.join(outputs)}] : {body} }}")
    for kind, group in ((islpy.dim_type.in_, dims), (islpy.dim_type.param, sizes)):
        for n, symbol in enumerate(group):
            relation = relation.set_dim_name(kind, n, symbol.name)
    return relation


class IslFormula:
    """Writes expressions in isl's syntax. Each operation becomes one existential variable, however often it is used.

    `names` are the isl names of variables and sizes. The user's own names never reach isl's parser.
    """

    def __init__(self, names: Mapping[Expr, str]) -> None:
        self._names = dict(names)
        self._locals: list[str] = []
        self._definitions: list[str] = []

    def affine(self, e: Expr | int) -> str:
        # A variable with one value is not simplified to it, or the condition that fixes it would be lost.
        e = e if type(e) is Var else simplify(e)
        for node in ex.operations([e], self._names.__contains__):
            self._names[node] = self._operation(node)
        return self._sum(e)

    def condition(self, constraint: Constraint) -> str:
        e = self.affine(constraint.expr)
        ends: list[tuple[str, Bound]] = [(">=", constraint.lo), ("<=", constraint.hi)]
        return (
            " and ".join(f"{e} {sign} {self.affine(end)}" for sign, end in ends if not isinstance(end, float)) or "true"
        )

    def closed(self, facts: Iterable[str], hidden: Iterable[str] = ()) -> str:
        """Return the conjunction of the facts, under a quantifier for `hidden` and the operations written so far."""
        body, bound = " and ".join([*self._definitions, *facts]) or "true", [*hidden, *self._locals]
        return f"exists ({', '.join(bound)} : {body})" if bound else body

    def _sum(self, e: Expr) -> str:
        parts, constant = ex.terms(e)
        for atom in parts:
            if atom not in self._names:
                raise _not_affine(atom, "it multiplies two unknowns")
        return f"({' + '.join([*(f'{c} * {self._names[atom]}' for atom, c in parts.items()), str(constant)])})"

    def _local(self, value: str) -> str:
        self._locals.append(name := f"e{len(self._locals)}")
        self._definitions.append(f"{name} = {value}")
        return name

    def _operation(self, node: Operation) -> str:
        a, b = map(self._sum, node.args)
        if isinstance(node, Min | Max):
            return self._local(f"{type(node).__name__.lower()}({a}, {b})")
        if isinstance(node, FloorDiv | Mod):
            if not (n := node.args[1]).is_Integer:
                raise _not_affine(node, "it divides by an unknown")
            return self._local(f"floor({a} / {n})" if isinstance(node, FloorDiv) else f"{a} mod {n}")
        if isinstance(node, ex.Equal):
            return self._local(f"max(0, min(1 + {a} - {b}, 1 - {a} + {b}))")
        # a ^ b = a + b - 2 * (a & b), and two bits are both set when their sum carries.
        widths = [hi.bit_length() for lo, hi in map(ex.bounds, node.args) if lo >= 0 and hi < 1 << MAX_XOR_BITS]
        if not widths:
            raise _not_affine(node, f"neither side of the xor fits in {MAX_XOR_BITS} bits")
        bits = [(2 << n, *(f"(floor({x} / {1 << n}) mod 2)" for x in (a, b))) for n in range(min(widths))]
        return self._local(f"{a} + {b}" + "".join(f" - {weight} * floor(({x} + {y}) / 2)" for weight, x, y in bits))


def _not_affine(e: Expr, reason: str) -> UnsupportedError:
    return UnsupportedError(f"isl cannot express {format_expr(e):.200}: {reason}")
