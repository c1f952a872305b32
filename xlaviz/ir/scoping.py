"""Inserts the `Let`s of an expanded schedule: it decides where each value is computed, and where one is reused.

A hand-written kernel does not come through here. Its `Let`s stand where its author computes each value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, takewhile

from xlaviz.indexing.expr import Var
from xlaviz.ir import body as ir
from xlaviz.ir.body import Clamp, Let, Node, Statement, clamps_of
from xlaviz.ir.trampoline import Task, finish

LoopRule = Callable[[Var, tuple[Statement, ...]], ir.For | ir.Vector]
"""Decides how a loop runs, given its variable and its finished body."""


def with_lets(
    statements: Sequence[Statement], runtime: Mapping[Var, Clamp], loop_rule: LoopRule = ir.For
) -> tuple[Statement, ...]:
    """Compute each node just before its first use, and again wherever that one is out of scope.

    A `Let` among the given statements asks for its node to be at hand from there on.
    """
    return tuple(_Scoping(runtime, loop_rule).statements(statements, set(), ()))


def _invariant_loops(fold: ir.Fold, loops: Sequence[Var]) -> tuple[Var, ...]:
    """Return the innermost of the loops around a fold that it does not depend on."""
    return () if fold.volatile else tuple(takewhile(lambda variable: variable not in fold.free, reversed(loops)))


class _Scoping:
    def __init__(self, runtime: Mapping[Var, Clamp], loop_rule: LoopRule) -> None:
        self.runtime, self.loop_rule = runtime, loop_rule

    def statements(
        self, statements: Sequence[Statement], scope: set[Node], loops: tuple[Var, ...]
    ) -> Iterator[Statement]:
        """`loops` are the enclosing loops that hold no barrier or shuffle. A fold may be hoisted only over those.

        Adjacent stores make all their loads from input buffers before any of them writes, as an update in place needs.
        """
        for is_store, neighbours in groupby(statements, lambda statement: isinstance(statement, ir.Store)):
            group = list(neighbours)
            for store in group if is_store else ():
                assert isinstance(store, ir.Store)
                yield from finish(self.lets(store.step, [v for v in store.values if not v.volatile], scope, loops))
            for statement in group:
                if ir.is_collective(statement):
                    scope = set()
                    yield from self.statement(statement, scope, None)
                else:
                    yield from self.statement(statement, scope, loops)

    def statement(self, statement: Statement, scope: set[Node], loops: tuple[Var, ...] | None) -> Iterator[Statement]:
        """`loops` is None for a statement in which threads wait for each other."""
        needed: tuple[Node, ...] = ()
        match statement:
            case Let():
                needed = (statement.node,)
            case ir.Store():
                needed = statement.values + clamps_of([statement.cells[0].offset], self.runtime)
            case ir.Print():
                needed = statement.values
            case ir.If():
                needed = clamps_of((guard.expr for guard in statement.guards), self.runtime)
        if needed:
            yield from finish(self.lets(ir.first_step(statement), needed, scope, loops or ()))
        match statement:
            case ir.If(guards, body):
                yield ir.If(guards, tuple(self.statements(body, set(scope), loops or ())))
            case ir.For(variable, body) | ir.Vector(variable, body):
                inner = () if loops is None else (*loops, variable)
                yield self.loop_rule(variable, tuple(self.statements(body, set(scope), inner)))
            case ir.Store() | ir.WarpShuffle() | ir.SyncThreads() | ir.Print():
                yield statement

    def lets(self, step: int, nodes: Iterable[Node], scope: set[Node], loops: tuple[Var, ...]) -> Task[list[Let]]:
        """Return the `Let`s that bring nodes into scope, each after those that it uses.

        It recurses through `yield`, as branches may nest deeper than Python's stack allows (see `trampoline`).
        """
        found = []
        pending = [(node, False) for node in nodes][::-1]
        while pending:
            node, is_ready = pending.pop()
            if node in scope or isinstance(node, ir.Constant):
                continue
            if node.uses and not is_ready:
                pending += [(node, True), *((used, False) for used in reversed(node.uses))]
                continue
            hoisted, inner, branches = tuple[Var, ...](), loops, []
            if isinstance(node, ir.Fold):
                inner += node.variables
                hoisted = _invariant_loops(node, loops)
            for values in node.branches:
                branches.append(tuple((yield self.lets(step, values, scope, inner))))
                scope.difference_update(let.node for let in branches[-1])
            scope.add(node)
            found.append(Let(step, node, tuple(branches), hoisted))
        return found
