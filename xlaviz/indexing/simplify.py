"""Simplification of expressions and constraints, by the tables in `rules` and `constraint_rules`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from xlaviz.indexing import expr as ex
from xlaviz.indexing.constraint_rules import CONSTRAINT_RULES, always_holds, merge, never_holds, subject
from xlaviz.indexing.expr import Constraint, Expr, Operation
from xlaviz.indexing.rules import RULES, kind_of

_RULES_BY_KIND = {kind: [rule for rule in RULES if kind in rule.kinds] for rule in RULES for kind in rule.kinds}


class Rewrite(NamedTuple):
    """One firing of a named rule, on an expression or a constraint."""

    rule: str
    before: Expr | Constraint
    after: Expr | Constraint


def simplify(e: Expr | int) -> Expr:
    """Return an expression with the same value wherever all variables are in their ranges.

    No dividend over a constant is left negative, and a vector's lane is moved out of a division where it can be:

    >>> x, s = ex.Var("x", 0, 9999), ex.Var("s", 0, 3)
    >>> simplify(ex.mod(4 * x + s, 4096))
    s + 4*Mod(x, 1024)
    """
    return _simplify_sum(ex.wrap(e))


def simplify_constraints(
    constraints: Iterable[Constraint], log: list[Rewrite] | None = None
) -> tuple[Constraint, ...] | None:
    """Return fewer and simpler constraints that hold at the same points, or None if they plainly hold nowhere.

    >>> x, s = ex.Var("x", 0, 31), ex.Var("s", 0, 3)
    >>> simplify_constraints([Constraint(4 * x + s, 0, 99), Constraint(s, 0, 7)])
    (Constraint(expr=x, lo=0, hi=24),)
    """
    merged: dict[object, Constraint] = {}
    pending = list(constraints)[::-1]
    while pending:
        constraint = _simplify_constraint(pending.pop()) if log is None else _trace_constraint(pending.pop(), log)
        if never_holds(constraint):
            return None
        if always_holds(constraint):
            continue
        key = subject(constraint)
        if (other := merged.setdefault(key, constraint)) != constraint:
            del merged[key]
            pending.append(merge(other, constraint))
    return tuple(merged.values())


def trace(e: Expr, log: list[Rewrite]) -> Expr:
    """Simplify, and append to `log` each rule that fires."""
    memo: dict[Expr, Expr] = {}

    def visit(e: Expr) -> Expr:
        if e not in memo:
            memo[e] = _rewrite(e, visit, log)
        return memo[e]

    for node in ex.operations([e]):
        visit(node)
    return visit(e)


def _rewrite(e: Expr, visit: Callable[[Expr], Expr], log: list[Rewrite] | None = None) -> Expr:
    """Simplify the parts of `e` with `visit`, then apply the first rule that accepts it, and go on from there."""
    if isinstance(e, Operation):
        left, right = visit(e.args[0]), visit(e.args[1])
        if left is not e.args[0] or right is not e.args[1]:
            rebuilt = type(e)(left, right)
            if rebuilt is not e:
                return visit(rebuilt)
    elif not e.is_Atom and (rebuilt := ex.replace_nodes(e, visit)) is not e:
        return visit(rebuilt)
    for rule in _RULES_BY_KIND.get(kind_of(e), ()):
        if (result := rule.apply(e, simplify)) is not None:
            if log is not None:
                log.append(Rewrite(rule.name, e, result))
            return visit(result)
    return e


def _visit(e: Expr) -> Expr:
    if not isinstance(e, Operation):
        return _simplify_sum(e)
    if e.simplest is None:
        if e.inner:
            for node in ex.operations(e.args, lambda node: node.simplest is not None):
                node.simplest = _rewrite(node, _visit)
        e.simplest = _rewrite(e, _visit)
    return e.simplest


@ex.cached
def _simplify_sum(e: Expr) -> Expr:
    return _visit(e) if isinstance(e, Operation) else _rewrite(e, _visit)


def _rewrite_constraint(constraint: Constraint, visit: Callable[[Expr], Expr], log: list[Rewrite]) -> Constraint:
    while True:
        constraint = Constraint(visit(ex.wrap(constraint.expr)), ex.as_bound(constraint.lo), ex.as_bound(constraint.hi))
        if ex.is_symbolic(constraint.lo, constraint.hi):
            return constraint
        for name, rule in CONSTRAINT_RULES.items():
            if never_holds(constraint) or always_holds(constraint):
                return constraint
            if (result := rule(constraint)) is not None:
                log.append(Rewrite(name, constraint, result))
                constraint = result
                break
        else:
            return constraint


@ex.cached
def _simplify_constraint(constraint: Constraint) -> Constraint:
    return _rewrite_constraint(constraint, simplify, [])


def _trace_constraint(constraint: Constraint, log: list[Rewrite]) -> Constraint:
    return _rewrite_constraint(constraint, lambda e: trace(e, log), log)
