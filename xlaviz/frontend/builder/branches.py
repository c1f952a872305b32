"""Variables, branches, and the jumps that leave a region: break, continue and return.

A region's label is a variable that says whether a thread has left the region. What follows a conditional jump goes
into a branch that stays open until the enclosing callback ends, where the two sides are merged like those of any `if`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from xlaviz.frontend.builder.arithmetic import Arithmetic
from xlaviz.frontend.builder.values import (
    CONFLICT,
    FALSE,
    TRUE,
    Value,
    Variable,
    differences,
    scalars_in,
    serial_numbers,
    with_scalars,
)
from xlaviz.hlo.shape import PRED, DType
from xlaviz.indexing.expr import Guards, Var
from xlaviz.ir import body as ir
from xlaviz.ir.body import Buffer, Launch, Node

MAX_CALL_DEPTH = 32
MAX_NESTING = 200

Unify = Callable[[DType, DType], DType]


class _Arm(NamedTuple):
    """One side of a branch, as it stands at its end."""

    statements: list[Any]
    values: dict[Variable, Any]
    is_unreachable: bool


class _OpenBranch(NamedTuple):
    """A branch whose one side is still being written. The condition holds on that side."""

    condition: Value
    other: _Arm
    outer: tuple[list[Any], Guards, dict[Node, Var]]


class Branches(Arithmetic):
    def __init__(self, launch: Launch, unify: Unify | None) -> None:
        super().__init__(launch)
        self._unify = unify
        self._labels = [Variable("exit")]
        self._values: dict[Variable, Any] = {self._labels[0]: FALSE}
        self._open: list[_OpenBranch] = []
        self._results: list[Variable] = []
        self._alternatives: dict[Buffer, frozenset[Buffer]] = {}
        """The buffers that a view of each may turn out to be of, since views of them have been merged."""
        self._first_uses: dict[Variable, bool] = {}
        """Whether each variable was read, and not assigned, when it was first used in the loop that is being tried."""

    # Variables

    def assign(self, variable: Variable, held: Any) -> None:
        """Put a value, a view, a tuple of those or any other object in a variable."""
        if not self.is_unreachable:
            self._first_uses.setdefault(variable, False)
            is_converted = variable.dtype is not None and isinstance(held, Value)
            self._values[variable] = self.convert(held, variable.dtype or PRED) if is_converted else held
            if not variable.is_hidden and variable.name.isidentifier() and variable not in self._labels + self._results:
                scalar = held[0] if type(held) is tuple and len(held) == 1 else self._values[variable]
                if isinstance(scalar, Value):
                    self._note(variable.name, scalar)

    def is_assigned(self, variable: Variable) -> bool:
        return variable in self._values

    def read(self, variable: Variable) -> Any:
        self._first_uses.setdefault(variable, True)
        if variable not in self._values:
            raise self.error(f"{variable.name} is used before it is given a value.")
        if (held := self._values[variable]) is CONFLICT:
            raise self.error(
                f"{variable.name} holds things of different kinds, or arrays of different types or ranks, on the "
                "paths that lead here. Use it inside each branch, or give each its own variable."
            )
        return held

    # Branches

    def if_(self, condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any] | None = None) -> Any:
        """Run each callback where it applies, and return their results, merged. So this is also `c ? x : y`."""
        condition, result = self._decided(self.convert(condition, PRED)), Variable("The conditional expression")
        actions = then, otherwise or (lambda: None)
        if condition.constant is not None or self.is_unreachable:
            return actions[condition.constant is False]()
        before, line, arms, guards = self._values, self._line, [], self._guards(condition)
        for action, own in zip(actions, guards, strict=True):
            self._values, self.is_unreachable, self._line = dict(before), False, line
            with self._inside(own) as statements:
                self._block(lambda action=action: self.assign(result, action()))  # type: ignore[misc]
            arms.append(_Arm(statements, self._values, self.is_unreachable))
        self._line = line
        if arms[0].is_unreachable == arms[1].is_unreachable:
            self._statements += (ir.If(own, arm.statements) for own, arm in zip(guards, arms, strict=True))  # type: ignore[arg-type]
            self._merge(condition, *arms)
        elif arms[0].is_unreachable:
            self._keep_open(self.apply("not", condition), guards[::-1], arms[1], arms[0])
        else:
            self._keep_open(condition, guards, *arms)
        self._skip_leavers()
        return self._take(result, must_agree=otherwise is not None)

    def logical_and(self, first: Value, second: Callable[[], Value]) -> Value:
        return self.if_(first, lambda: self.convert(second(), PRED), lambda: FALSE)

    def logical_or(self, first: Value, second: Callable[[], Value]) -> Value:
        return self.if_(first, lambda: TRUE, lambda: self.convert(second(), PRED))

    def _take(self, result: Variable, must_agree: bool = True) -> Any:
        """Return what a variable holds, if anything, and forget it."""
        held = self._values.get(result)
        if held is CONFLICT:
            held = self.read(result) if must_agree else None
        for values in (self._values, *(branch.other.values for branch in self._open)):
            values.pop(result, None)
        return held

    def _decided(self, condition: Value) -> Value:
        """Return a condition without the parts that the guards around this place decide."""
        if condition.guards is None or condition.constant is not None:
            return condition
        ranges = [(guard, *self._range(guard.expr)) for guard in condition.guards]
        if any(most < guard.lo or least > guard.hi for guard, least, most in ranges):
            return FALSE
        return Value(PRED, guards=tuple(guard for guard, least, most in ranges if least < guard.lo or most > guard.hi))

    def _block(self, action: Callable[[], object]) -> None:
        """Run a callback, close the branches that it leaves open, and forget its variables."""
        depth, first = len(self._open), next(serial_numbers)
        if len(self._facts) > MAX_NESTING:
            raise self.error(f"Conditions are nested more than {MAX_NESTING} deep here, early exits included.")
        action()
        while True:
            self._values = {variable: held for variable, held in self._values.items() if variable.serial < first}
            if len(self._open) == depth:
                return
            condition, other, outer = self._open.pop()
            arm = _Arm(self._statements, self._values, self.is_unreachable)
            self._statements, self._facts, self._clamps = outer
            self._merge(
                condition, arm, other._replace(values={v: other.values[v] for v in other.values if v.serial < first})
            )

    def _keep_open(self, condition: Value, guards: tuple[Guards, ...], live: _Arm, other: _Arm) -> None:
        self._statements += [ir.If(guards[1], other.statements), ir.If(guards[0], live.statements)]  # type: ignore[arg-type]
        self._open.append(_OpenBranch(condition, other, (self._statements, self._facts, self._clamps)))
        self._statements, self._values, self.is_unreachable = live
        self._facts, self._clamps = self._facts + guards[0], dict(self._clamps)

    def _has_left(self) -> Value:
        return reduce(lambda a, b: self.apply("or", a, b), (self._values[label] for label in self._labels))

    def _skip_leavers(self) -> None:
        """Go on only in the threads that have left no region."""
        if self.is_unreachable or (has_left := self._has_left()) == FALSE:
            return
        if has_left == TRUE:
            self.is_unreachable = True
            return
        stays, live = self.apply("not", has_left), self._values | dict.fromkeys(self._labels, FALSE)
        self._keep_open(stays, self._guards(stays), _Arm([], live, False), _Arm([], self._values, True))

    def _merge(self, condition: Value, then: _Arm, otherwise: _Arm) -> None:
        arms, self._values, self.is_unreachable = (then, otherwise), {}, False
        has_exited = [arm.is_unreachable and all(arm.values[n] == FALSE for n in self._labels[1:]) for arm in arms]
        has_exited = [False, False] if all(has_exited) else has_exited
        for variable in then.values | otherwise.values:
            held = [arm.values[variable] for arm in arms if variable in arm.values]
            if len(held) == 2 and held[0] is held[1]:
                self._values[variable] = held[0]
                continue
            is_label = variable in self._labels
            live = [
                a for a, gone in zip(arms, has_exited, strict=True) if variable in a.values and (is_label or not gone)
            ]
            if not live:
                continue
            first, last = live[0].values[variable], live[-1].values[variable]
            if not self._can_merge(first, last):
                self._values[variable] = CONFLICT
                continue
            pairs = zip(scalars_in(first), scalars_in(last), strict=True)
            merged = [self._merge_scalar(variable, condition, arms, live, *pair) for pair in pairs]
            self._values[variable] = with_scalars(first, iter(merged))
        self.is_unreachable = then.is_unreachable and otherwise.is_unreachable

    def _can_merge(self, a: Any, b: Any) -> bool:
        """Whether two things differ only in their values, and in which buffers they are views of."""
        pairs = list(differences(a, b))
        if not all(isinstance(part, Buffer) for pair in pairs for part in pair):
            return False
        for pair in pairs:
            group = frozenset(pair).union(*(self._alternatives.get(buffer, ()) for buffer in pair))
            self._alternatives.update(dict.fromkeys(group, group))
        return True

    def _merge_scalar(
        self, variable: Variable, condition: Value, arms: tuple[_Arm, _Arm], live: list[_Arm], x: Value, y: Value
    ) -> Value:
        """If only one arm is live, then `x` is `y`, and what the other arm leaves does not matter."""
        if x == y and (len(live) == 2 or not x.is_data):
            return x
        dtype = self._common_type(variable, x.dtype, y.dtype)
        if not x.is_data and not y.is_data:
            return self.select(condition, self.convert(x, dtype), self.convert(y, dtype))
        slot = self._slot(variable.name, dtype)
        for arm, value in zip(arms, (x, y), strict=True):
            with self._inside(statements=arm.statements):
                is_live = any(arm is other for other in live)
                self._store(slot, self.convert(value, dtype) if is_live else self.constant(dtype, 0))
        if not dtype.is_integer or not x.dtype is y.dtype is dtype:
            return self._load(slot)
        ends = (*self._interval(x), *self._interval(y))
        return self._within(self._load(slot), min(ends), max(ends))

    def _common_type(self, variable: Variable, a: DType, b: DType) -> DType:
        if a is not b and self._unify is None:
            raise self.error(f"{variable.name} is a {a.numpy_name} on one path and a {b.numpy_name} on another.")
        return a if a is b or self._unify is None else self._unify(a, b)

    # Jumps

    def call(self, function: Callable[[], object], name: str = "result") -> Any:
        """Inline a callback, and return what it gives to `return_`. That is None if every thread exits in it."""
        if len(self._results) >= MAX_CALL_DEPTH:
            raise self.error(f"Calls are inlined, and go more than {MAX_CALL_DEPTH} deep here. Write it as a loop.")
        line, result = self._line, Variable(name)
        self._results.append(result)
        self._region("return", function)
        self._results.pop()
        self._line = line
        return self._take(result)

    def breakable(self, body: Callable[[], object]) -> None:
        """Run a callback that `break_` leaves, such as the cases of a switch."""
        self._region("break", body)

    def break_(self) -> None:
        self._leave("break")

    def continue_(self) -> None:
        self._leave("continue")

    def return_(self, result: Any = None) -> None:
        """Leave the innermost call or, outside any, end the thread."""
        if self._results and result is not None:
            self.assign(self._results[-1], result)
        self._leave("return" if self._results else "exit")

    def exit(self) -> None:
        self._leave("exit")

    def _leave(self, name: str) -> None:
        label = next((label for label in reversed(self._labels) if label.name == name), None)
        if label is None:
            raise self.error(f"This {name} is not inside a loop.")
        self.assign(label, TRUE)
        self.is_unreachable = True

    def _region(self, name: str, action: Callable[[], object]) -> None:
        self._labels.append(label := Variable(name))
        self._values[label] = FALSE
        self._block(action)
        self._labels.pop()
        if self._values.pop(label) != FALSE:
            self.is_unreachable = False
        self._skip_leavers()
