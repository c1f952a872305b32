"""Writing expressions and maps, in XLA's syntax or typeset."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from xlaviz.errors import LimitError
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Bound, Constraint, Equal, Expr, FloorDiv, Max, Min, Mod, Operation, Var, Xor

EMPTY = "KNOWN EMPTY"
KEYWORDS = frozenset({"floordiv", "ceildiv", "mod", "xor", "min", "max", "in", "inf"})
MAX_WRITTEN_OPERATIONS = 20_000


class Notation(NamedTuple):
    """How to write each kind of node. In a template, `{a}` and `{b}` are arguments and `{A}` and `{B}` bracketed."""

    name: Callable[[str], str]
    infinity: str
    group: str
    scaled: str
    times: str
    operations: Mapping[type, str]
    infix: tuple[type, ...]
    """The operations that need brackets as a factor."""


def _typeset_name(name: str) -> str:
    stem, _, suffix = re.sub(r"(?<=[^\W\d_])(\d+)$", r"_\1", name).partition("_")
    stem = stem if len(stem) == 1 else rf"\mathrm{{{stem}}}"
    return f"{stem}_{{{suffix.replace('_', ',')}}}" if suffix else stem


XLA = Notation(
    name=str,
    infinity="inf",
    group="({})",
    scaled="{term} * {weight}",
    times=" * ",
    operations={
        FloorDiv: "{A} floordiv {B}",
        Mod: "{A} mod {B}",
        Xor: "{A} xor {B}",
        Min: "min({a}, {b})",
        Max: "max({a}, {b})",
        Equal: "[{a} = {b}]",
    },
    infix=(FloorDiv, Mod, Xor),
)
LATEX = Notation(
    name=_typeset_name,
    infinity=r"\infty",
    group=r"\left({}\right)",
    scaled=r"{weight}\,{term}",
    times=r"\,",
    operations={kind: kind.latex_template for kind in (FloorDiv, Mod, Xor, Min, Max, Equal)},
    infix=(Mod, Xor),
)


def is_name(name: str) -> bool:
    return name.isidentifier() and name not in KEYWORDS


def is_too_long(exprs: Iterable[Expr], limit: int = MAX_WRITTEN_OPERATIONS) -> bool:
    """Whether the expressions have more than `limit` operations once their shared parts are written out in full."""
    roots = list(exprs)
    written: dict[Operation, int] = {}
    for node in ex.operations(roots):
        written[node] = 1 + sum(written[inner] for inner in node.inner)
        if written[node] > limit:
            return True
    return sum(written[node] for root in roots for node in ex.outermost(root)) > limit


def format_expr(e: Bound, notation: Notation = XLA) -> str:
    """Return the text of an expression, with the terms of largest coefficient first.

    >>> i, j = Var("i", 0, 9), Var("j", 0, 9)
    >>> format_expr(3 - j + 8 * ex.mod(i + 1, 4))
    '((i + 1) mod 4) * 8 - j + 3'
    """
    if isinstance(e, float):
        return notation.infinity if e > 0 else f"-{notation.infinity}"
    if is_too_long([e]):
        raise LimitError(f"written out, the expression has more than {MAX_WRITTEN_OPERATIONS:,} operations")
    written: dict[Expr, str] = {}

    def factor(e: Expr) -> str:
        bare = (
            e.is_Symbol or (e.is_Integer and e.p >= 0) or (isinstance(e, Operation) and type(e) not in notation.infix)
        )
        return whole(e) if bare else notation.group.format(whole(e))

    def term(atom: Expr, weight: int, alone: bool) -> str:
        if weight == 1 and not atom.is_Mul and (alone or type(atom) is not Xor):
            return whole(atom)
        product = notation.times.join(map(factor, ex.factors(atom)))
        return product if abs(weight) == 1 else notation.scaled.format(term=product, weight=abs(weight))

    def whole(e: Expr) -> str:
        if isinstance(e, ex.ExprNode):
            return written[e] if isinstance(e, Operation) else notation.name(e.name)
        parts, constant = ex.terms(e)
        alone = len(parts) == 1 and not constant
        summands = [(c < 0, -abs(c), term(atom, c, alone)) for atom, c in parts.items()]
        ordered = [(negative, text) for negative, _, text in sorted(summands, key=lambda s: (s[1], s[0], s[2]))]
        if constant or not parts:
            ordered.append((constant < 0, str(abs(constant))))
        (negative, first), *rest = ordered
        return "-" * negative + first + "".join(f" {'+-'[negative]} {text}" for negative, text in rest)

    for node in ex.operations([e]):
        a, b = node.args
        if type(node) in (Min, Max, Equal) and not b.is_Integer:
            a, b = sorted(node.args, key=lambda side: (len(whole(side)), whole(side)))
        written[node] = notation.operations[type(node)].format(a=whole(a), b=whole(b), A=factor(a), B=factor(b))
    return whole(e)


def format_constraint(constraint: Constraint) -> str:
    return "{} in [{}, {}]".format(*map(format_expr, constraint))


def format_map(groups: Sequence[Sequence[Var]], results: Iterable[Expr], constraints: Iterable[Constraint]) -> str:
    """Write a map on one line, given its dimension, range and run-time variables."""
    dims, ranges, runtime = (", ".join(v.name for v in group) for group in groups)
    head = f"({dims})" + f"[{ranges}]" * bool(ranges) + f"{{{runtime}}}" * bool(runtime)
    domain = [format_constraint(Constraint(v, v.lo, v.hi)) for group in groups for v in group]
    domain += sorted(map(format_constraint, constraints))
    return f"{head} -> ({', '.join(map(format_expr, results))})" + f", domain: {', '.join(domain)}" * bool(domain)


def typeset_map(groups: Sequence[Sequence[Var]], results: Iterable[Expr], constraints: Iterable[Constraint]) -> str:
    """Typeset a map on one line, in the subset of LaTeX that both MathJax and matplotlib know."""

    def listed(exprs: Iterable[Expr]) -> str:
        return r",\; ".join(format_expr(e, LATEX) for e in exprs)

    def condition(constraint: Constraint) -> str:
        e, lo, hi = (format_expr(part, LATEX) for part in constraint)
        return f"{e} = {lo}" if lo == hi else rf"{lo} \leq {e} \leq {hi}"

    dims, ranges, runtime = map(listed, groups)
    head = f"({dims})" + f"[{ranges}]" * bool(ranges) + rf"\{{{runtime}\}}" * bool(runtime)
    domain = [*(Constraint(v, v.lo, v.hi) for group in groups for v in group), *constraints]
    where = r",\;\; ".join(condition(c) for c in domain if ex.symbols(c.expr))
    return rf"{head} \mapsto \left({listed(results) or chr(92) + ','}\right)" + rf",\quad {where}" * bool(where)


def format_guard(guard: Constraint, write: Callable[[Expr], str], signs: Sequence[str] = ("==", ">=", "<=")) -> str:
    """Write a guard as a program would test it: without an end that always holds, and with `<` for the upper end.

    >>> i = ex.Var("i", 0, 9)
    >>> [format_guard(Constraint(i, *ends), format_expr) for ends in ((0, 4), (2, 9), (2, 4), (3, 3))]
    ['i < 5', 'i >= 2', '2 <= i < 5', 'i == 3']
    """
    text, (lowest, highest), (equals, at_least, at_most) = write(guard.expr), ex.bounds(guard.expr), signs
    stop = write(guard.hi + 1) if ex.is_symbolic(guard.hi) else guard.hi + 1
    if guard.lo == guard.hi:
        return f"{text} {equals} {guard.lo}"
    if guard.lo <= lowest:
        return f"{text} < {stop}"
    return f"{text} {at_least} {guard.lo}" if guard.hi >= highest else f"{guard.lo} {at_most} {text} < {stop}"
