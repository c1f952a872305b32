"""Eliminating unknowns from constraints, which is how a map is inverted.

Every step preserves the set of solutions, so the answer is always exact. An unknown that no step can eliminate stays a
free variable under its constraints.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping

from xlaviz.indexing import expr as ex
from xlaviz.indexing.constraint_rules import NEVER, always_holds
from xlaviz.indexing.expr import Constraint, Expr, FloorDiv, Mod, Terms, Var, Xor
from xlaviz.indexing.simplify import simplify, simplify_constraints
from xlaviz.indexing.sums import at_most, constant_divisor, divide_terms, lowest_and_highest

_MAX_STEPS = 400
_MAX_AUXILIARIES = 12


def solve(
    unknowns: Iterable[Var], goals: Iterable[Expr], constraints: Iterable[Constraint]
) -> tuple[tuple[Var, ...], tuple[Expr, ...], tuple[Constraint, ...]]:
    """Return the variables still free, the goals in terms of them and of the knowns, and the constraints left."""
    system = _System(unknowns, goals, constraints)
    exact_steps = (
        system.merge_equations,
        system.undo_xor,
        system.isolate_leading_term,
        system.introduce_quotient,
        system.reduce_equation,
    )
    for _ in range(_MAX_STEPS):
        if not any(step() for step in exact_steps):
            break
    while system.divide_equation() or system.isolate_leading_term():
        pass
    return tuple(system.unknowns), system.goals, tuple(system.constraints)


class _System:
    def __init__(self, unknowns: Iterable[Var], goals: Iterable[Expr], constraints: Iterable[Constraint]) -> None:
        self.unknowns, self.goals, self.constraints = list(unknowns), tuple(goals), list(constraints)
        self.auxiliaries: set[Var] = set()
        self.numbers = itertools.count()

    def merge_equations(self) -> bool:
        """Merge two equations into one, `high * n + low`, if their divisions then cancel."""
        equations = [(c, ex.linear(unknown), known) for c, unknown, known in self._equations()]
        dividing = [equation for equation in equations if ex.outermost(equation[1])]
        for (first, high, high_known), (second, low, low_known) in itertools.permutations(dividing, 2):
            lo, hi = lowest_and_highest(low)
            if isinstance(lo, float) or isinstance(hi, float):
                continue
            for n in (hi - lo + 1, lo - hi - 1):
                apart = ex.add(ex.mul(high, n), low)
                if len(ex.operations([joined := simplify(apart)])) < len(ex.operations([apart])):
                    self.constraints = [c for c in self.constraints if c not in (first, second)]
                    self.constraints.append(Constraint(low_known, -hi, -lo))
                    self._equate(joined, ex.subtract(ex.mul(high_known, -n), low_known))
                    return True
        return False

    def isolate_leading_term(self) -> bool:
        """Solve `c * a + rest + known in [lo, hi]` for a, if `rest` and the range together span fewer than c values."""
        for constraint, unknown, known in self._split():
            if not unknown or not all(type(end) is int for end in constraint[1:]):
                continue
            leading = max(unknown, key=lambda atom: abs(unknown[atom]))
            _, lo, hi = constraint
            if unknown[leading] < 0:
                unknown, known, lo, hi = {atom: -c for atom, c in unknown.items()}, ex.mul(known, -1), -hi, -lo
            c, rest = unknown[leading], {atom: c for atom, c in unknown.items() if atom is not leading}
            least, most = ex.bounds_of_terms(rest)
            if hi - lo + most - least >= c or (type(leading) is not Var and c == 1):
                continue
            dividend = ex.subtract(hi - least, known)
            self.constraints.remove(constraint)
            self.constraints.append(
                Constraint(ex.subtract(ex.linear(rest), ex.mod(dividend, c)), lo - hi + least, least)
            )
            self._equate(leading, ex.floordiv(dividend, c))
            return True
        return self._isolate_symbolic_term()

    def undo_xor(self) -> bool:
        """a ^ b = c gives a = b ^ c, if b and c are known."""
        for constraint, unknown, known in self._equations():
            atom, c = next(iter(unknown.items()))
            if len(unknown) == 1 and abs(c) == 1 and type(atom) is Xor:
                for a, b in (atom.args, atom.args[::-1]):
                    if self._is_known(b):
                        self.constraints.remove(constraint)
                        self._equate(a, ex.xor(b, ex.mul(known, -c)))
                        return True
        return False

    def introduce_quotient(self) -> bool:
        """Replace the innermost division of unknowns, x // n and x % n, by new unknowns with x = n * q + r."""
        if len(self.auxiliaries.intersection(self.unknowns)) >= _MAX_AUXILIARIES:
            return False
        for node in ex.operations([c.expr for c in self.constraints if c.lo == c.hi], self._is_known):
            if n := constant_divisor(node, FloorDiv) or constant_divisor(node, Mod):
                x = node.args[0]
                q, r = self._auxiliary(FloorDiv(x, n)), self._auxiliary(Mod(x, n))
                self._substitute({FloorDiv(x, n): q, Mod(x, n): r})
                self._equate(x, ex.combine([(q, n), (r, 1)]))
                return True
        return False

    def reduce_equation(self) -> bool:
        """Take one step of Euclid's algorithm on an equation among the unknowns that `introduce_quotient` made."""
        for _, unknown, known in self._equations():
            if self.auxiliaries.isdisjoint(unknown) or not all(type(atom) is Var for atom in unknown):
                continue
            v = min(unknown, key=lambda v: (abs(unknown[v]), v in self.auxiliaries, v.interval[0] - v.interval[1]))
            c, others = unknown[v], {atom: k for atom, k in unknown.items() if atom is not v}
            if abs(c) == 1:
                self._equate(v, ex.mul(ex.add(ex.linear(others), known), -c))
            else:
                whole = ex.linear({atom: k // c for atom, k in others.items()})
                self._equate(v, ex.subtract(self._auxiliary(ex.add(v, whole)), whole))
            return True
        return False

    def divide_equation(self) -> bool:
        """Solve an equation for its widest unknown, in terms of the other unknowns too."""
        for constraint, unknown, known in self._equations():
            nested = frozenset().union(*(ex.variables(atom) for atom in unknown if type(atom) is not Var))
            if candidates := [atom for atom in unknown if type(atom) is Var and atom not in nested]:
                v = max(candidates, key=lambda v: v.interval[1] - v.interval[0])
                c = unknown[v]
                value = ex.mul(ex.add(ex.linear({**unknown, v: 0}), known), -1 if c > 0 else 1)
                self.constraints.remove(constraint)
                self.constraints.append(Constraint(ex.mod(value, abs(c)), 0, 0))
                self._equate(v, ex.floordiv(value, abs(c)))
                return True
        return False

    def _isolate_symbolic_term(self) -> bool:
        """a * N + b = x gives a = x // N and b = x % N, if 0 <= b < N."""
        for constraint, unknown, known in self._equations():
            for atom, c in unknown.items():
                sizes = [factor for factor in ex.factors(atom) if self._is_known(factor)]
                if not sizes or len(ex.factors(atom)) - len(sizes) != 1:
                    continue
                sign, radix = (1 if c > 0 else -1), ex.mul(ex.product(sizes), abs(c))
                high, low = divide_terms(ex.mul(ex.linear(unknown), sign), radix)
                if low is not ex.ZERO and at_most(0, low) and at_most(ex.add(low, 1), radix):
                    self.constraints.remove(constraint)
                    x = ex.mul(known, -sign)
                    self.constraints.append(Constraint(ex.subtract(low, ex.mod(x, radix)), 0, 0))
                    self._equate(high, ex.floordiv(x, radix))
                    return True
        return False

    def _is_known(self, e: Expr) -> bool:
        return ex.variables(e).isdisjoint(self.unknowns)

    def _split(self) -> Iterator[tuple[Constraint, Terms, Expr]]:
        """Yield each constraint with its unknown terms and the sum of the others."""
        for constraint in self.constraints:
            parts, constant = ex.terms(constraint.expr)
            unknown = {atom: c for atom, c in parts.items() if not self._is_known(atom)}
            yield constraint, unknown, ex.linear({a: c for a, c in parts.items() if a not in unknown}, constant)

    def _equations(self) -> Iterator[tuple[Constraint, Terms, Expr]]:
        """Yield each constraint that says `unknown + known = 0`."""
        for constraint, unknown, known in self._split():
            if unknown and constraint.lo == constraint.hi:
                yield constraint, unknown, ex.subtract(known, constraint.lo)

    def _auxiliary(self, meaning: Expr) -> Var:
        auxiliary = Var(f"{next(self.numbers)}new", *lowest_and_highest(meaning))
        self.unknowns.append(auxiliary)
        self.auxiliaries.add(auxiliary)
        return auxiliary

    def _equate(self, e: Expr, value: Expr) -> None:
        if type(e) is Var and e in self.unknowns:
            self.unknowns.remove(e)
            self.constraints.append(Constraint(value, e.lo, e.hi))
            self._substitute({e: value})
        else:
            self.constraints.append(Constraint(ex.subtract(e, value), 0, 0))
            self._substitute({})

    def _substitute(self, values: Mapping[Expr, Expr]) -> None:
        self.goals = tuple(map(simplify, ex.substitute_all(self.goals, values)))
        exprs = ex.substitute_all([c.expr for c in self.constraints], values)
        rewritten = [c._replace(expr=simplify(e)) for c, e in zip(self.constraints, exprs, strict=True)]
        # Equations stay as they are, since simplifying could turn one into a range.
        ranges = simplify_constraints(c for c in rewritten if c.lo != c.hi)
        equations = [c for c in rewritten if c.lo == c.hi and not always_holds(c)]
        self.constraints = [NEVER] if ranges is None else [*equations, *ranges]
