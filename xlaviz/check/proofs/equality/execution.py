"""Running one block that stands for all, with its threads in lockstep.

That is right only if the kernel has no race, and threads that wait for each other do so at one statement.

The block's coordinates stay variables, and so does the counter of each loop whose iterations store to the same cells.
Addresses in shared and local memory are numbers, so each read finds its write. Nothing is computed: the run records
which operation makes each value from which others, and `evaluation` later works out those that an output needs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from xlaviz.check.proofs.equality.operations import SYNONYMS, on_numbers, signature
from xlaviz.check.proofs.equality.polynomials import (
    ALWAYS,
    EXTREMES,
    ONE,
    UNDEFINED,
    Margins,
    Polynomial,
    element_of,
    function,
    negated,
    normal_guards,
    number,
)
from xlaviz.check.proofs.equality.templates import Ids, Templates, as_template, slot, unique_rows
from xlaviz.check.proofs.formulas.search import Search
from xlaviz.check.proofs.handwritten.ordering import divergence
from xlaviz.check.proofs.handwritten.tree import variables_in
from xlaviz.check.proofs.limits import Undecided
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import PRED, DType
from xlaviz.indexing import expr as ex
from xlaviz.indexing.evaluate import evaluate, evaluate_all
from xlaviz.indexing.expr import Expr, Guards, Var
from xlaviz.indexing.simplify import simplify
from xlaviz.ir import body as ir
from xlaviz.ir.body import Body, Buffer, Cell, Node, Statement
from xlaviz.ir.collectives import WARP, CollectiveOperation
from xlaviz.ir.graph import scalar_op
from xlaviz.ir.guards import margins
from xlaviz.ir.sites import cell_of

MAX_PERIOD = 8
"""The most iterations after which a loop may return to the same cells, as a pipeline does to its first stage."""
MAX_CHOICES = 1 << 20
"""The most addresses that one load may stand for."""

_INTEGER = function("index", slot(0))


@dataclass(frozen=True, eq=False)
class SymbolicLoop:
    """One execution of a loop whose counter stays a variable. `context` holds all around it."""

    statement: ir.For
    counter: Var
    context: Margins


class NeedsUnrolling(Undecided):
    """The proof may yet succeed if this loop runs one iteration at a time."""

    def __init__(self, loop: SymbolicLoop, reason: str) -> None:
        super().__init__(reason)
        self.statement = loop.statement


class Recorded(NamedTuple):
    """The kind of a record whose fields are the records of its operands. It is used only where `context` holds.

    | name                  | detail                         | fields                                               |
    | --------------------- | ------------------------------ | ---------------------------------------------------- |
    | apply                 | an elementwise instruction     | its operands                                         |
    | add, maximum, minimum | the type                       | two operands                                         |
    | select                | the type                       | a pred, and the values where it holds and where not  |
    | choose                | some variables                 | a value for each of their points, in row-major order |
    | sum                   | a variable                     | the summand                                          |
    | read                  | a `GlobalRead`                 | the offset                                           |
    | carried               | a loop, and the cells' buffer  | a cell before the loop, and after its body; cell 0's |
    |                       |                                | record                                               |
    | final                 | none                           | the `carried` record whose last value it is          |
    """

    name: str
    detail: Any = None
    context: Margins = ALWAYS


class GlobalRead(NamedTuple):
    buffer: Buffer
    earlier: int
    """How many of the buffer's writes come before it in the run."""
    loops: tuple[SymbolicLoop, ...]


class GlobalWrite(NamedTuple):
    """One store by some threads. Its operation is "set", or says how each value is combined into its cell."""

    operation: str
    loops: tuple[SymbolicLoop, ...]
    offsets: Ids
    conditions: Ids
    values: Ids


@dataclass
class _Branch:
    """An `If` whose guards are not known. Its arrays have an entry for each thread of the block."""

    condition: Ids
    opposite: Ids | None
    """If it is an else, the condition of the branch before it."""
    is_uniform: bool
    before: dict[Buffer, Ids] = field(default_factory=dict)
    """What the buffers that it has stored to held at its start."""


@lru_cache(maxsize=1 << 10)
def _is_else(first: Guards, second: Guards) -> bool:
    def negates(a: list[Expr], b: list[Expr]) -> bool:
        return bool(a) and normal_guards([reduce(ex.maximum, map(negated, a))]) == normal_guards(b)

    return negates(margins(first), margins(second)) or negates(margins(second), margins(first))


def _period(loop: ir.For) -> int | None:
    """Return after how many iterations a loop's stores to shared memory, and its accesses to registers, repeat.

    Its loads from shared memory should repeat too, but need not.
    """
    moving = [(cell, loads) for cell, loads in _accesses(loop) if loop.variable in ex.variables(cell.offset)]
    needed = [(cell, loads) for cell, loads in moving if not loads or cell.buffer.space == "local"]
    for chosen in (moving, needed):
        for period in range(1, min(MAX_PERIOD + 1, loop.variable.extent)):
            counter, phase = Var("counter", 0, loop.variable.hi // period), Var("phase", 0, period - 1)
            at = {loop.variable: period * counter + phase + loop.variable.lo}
            if all(counter not in ex.variables(simplify(ex.substitute(cell.offset, at))) for cell, _ in chosen):
                return period
    return None


@lru_cache(maxsize=64)
def _holders(fragment: Any) -> np.ndarray:
    """Return, for each element of a matrix, its place among the elements of a warp's lanes."""
    places = np.empty(fragment.shape, np.int64)
    lane, element = np.indices((WARP, fragment.count))
    places[fragment.position(lane, element)] = lane * fragment.count + element
    return places


class BlockRun:
    """Each method takes the numbers of the threads that are active, and values are records, one for each of those.

    `initial` gives what an array or a scalar parameter holds as the kernel starts, or None for an array that an earlier
    kernel wrote. The loops in `unrolled`, by their identities, run one iteration at a time.
    """

    def __init__(
        self,
        body: Body,
        search: Search,
        initial: Callable[[str, Expr], Polynomial | None],
        unrolled: Collection[int],
    ) -> None:
        templates = Templates(search)
        self.body, self.templates, self.records = body, templates, templates.records
        self.initial, self.unrolled, self.threads = initial, unrolled, body.launch.threads
        self.writes: dict[Buffer, list[GlobalWrite]] = {}
        self._undefined, self._true = (templates.values(p, {}, 1)[0] for p in (UNDEFINED, ONE))
        self._memory = {
            b: np.full(b.shape.size * (self.threads if b.space == "local" else 1), self._undefined)
            for b in body.buffers_in("shared", "local")
        }
        """A local cell's copies for all threads are neighbours."""
        self._known: dict[Var, Any] = {v: 0 for v in body.launch.variables if v.extent == 1}
        self._known[body.launch.variables[0]] = np.arange(self.threads)
        self._counters: dict[Var, Expr] = {}
        self._loops: tuple[SymbolicLoop, ...] = ()
        self._branches: list[_Branch] = []
        self._context = ALWAYS
        self._values: dict[Node, Ids] = {}
        self._preds: dict[Var, Ids] = {}
        """The run-time variables that are preds which are not known."""
        self._made: dict[Hashable, Any] = {}
        self._may_diverge = False
        """Whether a barrier or a shuffle was run without some of the threads that it waits for."""
        self._statements(body.statements, np.arange(self.threads))
        if self._may_diverge and (doubt := divergence(body, search)):
            raise Undecided(doubt.words)

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    # Formulas

    def _formula(self, e: Expr) -> Expr:
        pairs = tuple((v, at) for v, at in self._counters.items() if v in ex.variables(e))
        return self._once((e, pairs), lambda: simplify(ex.substitute(e, dict(pairs)))) if pairs else e

    def _unknown(self, e: Expr) -> frozenset[Var]:
        if not (named := ex.variables(e).difference(self._known)).isdisjoint(self.body.runtime):
            raise self._give_up("an address or a branch depends on data")
        return named

    def _at(self, named: Collection[Var], threads: np.ndarray) -> dict[Var, Any]:
        return {v: x if type(x := self._known[v]) is int else x[threads] for v in named if v in self._known}

    def _evaluated(self, e: Expr, threads: np.ndarray) -> np.ndarray:
        return np.broadcast_to(evaluate(e, self._at(ex.variables(e), threads)), threads.shape)

    def _leaf(self, p: Polynomial, threads: np.ndarray) -> Ids:
        if not p.free:
            return np.full(len(threads), self._once(p, lambda: self.templates.values(p, {}, 1)[0]))
        return self.templates.values(p, self._at(p.free, threads), len(threads))

    def _leaf_at(self, make: Callable[[Expr], Polynomial], e: Expr, threads: np.ndarray) -> Ids:
        self._unknown(e := self._formula(e))
        return self._leaf(make(e), threads)

    def _give_up(self, reason: str) -> Undecided:
        return NeedsUnrolling(self._loops[-1], reason) if self._loops else Undecided(reason)

    # Values

    def _record(self, name: str, detail: Any, *operands: Ids) -> Ids:
        context = ALWAYS if name in ("add", "sum") else self._context
        return self.records.add(Recorded(name, detail, context), np.column_stack(operands))

    def _value(self, node: Node, threads: np.ndarray) -> Ids:
        if isinstance(node, ir.Constant):
            return self._leaf(self._once(node, lambda: number(node.value)), threads)
        return self._values[node][threads]

    def _spread(self, values: np.ndarray, threads: np.ndarray) -> np.ndarray:
        if len(threads) == self.threads:
            return values
        everyone = np.full((self.threads, *values.shape[1:]), self._undefined)
        everyone[threads] = values
        return everyone

    def _integers(self, ids: Ids) -> np.ndarray | None:
        """Return the values of some integers or preds, modulo 2**64, if all are known."""
        found = np.empty(len(ids), np.int64)
        for kind, places in self.records.by_kind(ids):
            if type(kind) is not Polynomial or (kind.constant is None and kind != _INTEGER):
                return None
            is_constant = kind.constant is not None
            found[places] = (
                (kind.constant + 2**63) % 2**64 - 2**63 if is_constant else self.records.field(ids[places], 0)
            )
        return found

    def _apply(self, instruction: Instruction, *operands: Ids) -> Ids:
        opcode, dtype = SYNONYMS.get(instruction.opcode, instruction.opcode), instruction.shape.dtype
        types = [dtype, *(operand.shape.dtype for operand in instruction.operands)]
        if opcode == "select":
            return self._select(operands[0], operands[1], operands[2], dtype)
        if opcode == "convert" and all(one.kind == "float" for one in types):
            return operands[0]
        if opcode == "multiply-add":
            products = self._apply(scalar_op("multiply", dtype, dtype, dtype), *operands[:2])
            return self._record("add", dtype, operands[2], products)
        if all(one.is_integer or one is PRED for one in types):
            known = [self._integers(ids) for ids in operands]
            if all(x is not None for x in known):
                results = on_numbers(instruction, *known)
                if (results == results[0]).all():
                    return self._leaf(number(results[0]), operands[0])
                if dtype is PRED:
                    return np.where(results, self._true, self.templates.zero)
                return self.records.add(_INTEGER, results.astype(np.int64)[:, None])
        if opcode in ("add", *EXTREMES) and dtype is not PRED:
            return self._record(opcode, dtype, *operands)
        return self._record("apply", self._once(signature(instruction), lambda: instruction), *operands)

    def _select(self, condition: Ids, then: Ids, otherwise: Ids, dtype: DType) -> Ids:
        if (known := self._integers(condition)) is not None:
            return np.where(known, then, otherwise)
        return self._record("select", dtype, condition, then, otherwise)

    def _choice(self, variables: tuple[Var, ...], table: Ids) -> Ids:
        """Return, for each row of a table, the entry that some variables choose."""
        key = variables, self._context, table.tobytes()
        return self._once(key, lambda: self.records.add(Recorded("choose", variables, self._context), table))

    # Statements

    def _statements(self, statements: Sequence[Statement], threads: np.ndarray) -> None:
        previous: tuple[Guards, Ids | None] = (), None
        for statement in statements if len(threads) else ():
            self.templates.deadline.left()
            first, previous = previous, ((), None)
            match statement:
                case ir.Let(_, ir.Atomic() as node):
                    self._atomic(node, threads)
                    self._values[node] = np.full(self.threads, self._undefined)
                case ir.Let(_, ir.Clamp() as node):
                    self._clamp(node, threads)
                case ir.Let(_, node):
                    self._values[node] = self._spread(self._computed(node, threads), threads)
                case ir.Store(_, (cell,), (node,), None):
                    self._store(cell, self._value(node, threads), threads)
                case ir.If(guards, inner):
                    is_else = first[1] is not None and _is_else(first[0], guards)
                    previous = guards, self._if(guards, inner, threads, first[1] if is_else else None)
                case ir.For() if not self._is_unrolled(statement) and (
                    period := self._once(id(statement), partial(_period, statement))
                ):
                    self._symbolic_loop(statement, period, threads)
                case ir.For(variable, inner) | ir.Vector(variable, inner):
                    for iteration in range(variable.lo, variable.hi + 1):
                        self._known[variable] = iteration
                        self._statements(inner, threads)
                    self._known.pop(variable, None)
                case ir.While(_, again, inner):
                    staying = threads
                    while len(staying):
                        self._statements(inner, staying)
                        if (goes_on := self._integers(self._load(again, staying))) is None:
                            raise self._give_up("a loop depends on data")
                        staying = staying[goes_on != 0]
                case ir.SyncThreads():
                    self._may_diverge |= len(threads) < self.threads or not all(b.is_uniform for b in self._branches)
                case ir.Fence():
                    raise Undecided("its threads are ordered by fences")
                case ir.Store() | ir.WarpShuffle():
                    raise Undecided("it is not written as source")

    def _is_unrolled(self, loop: ir.For) -> bool:
        """A short loop over a block's partial results is, so that it is seen which of them a thread has already."""
        inner = list(ir.walk(loop.body))
        is_short = loop.variable.extent <= WARP and not self._loops and not any(type(s) is ir.For for s in inner)
        is_on_chip = is_short and not any((cell := cell_of(s)) and cell.buffer.is_global for s in inner)
        return is_on_chip or id(loop) in self.unrolled

    def _clamp(self, node: ir.Clamp, threads: np.ndarray) -> None:
        variable, ids = node.variable, self._value(node.operand, threads)
        self._known.pop(variable, None)
        if (known := self._integers(ids)) is not None:
            clamped = np.clip(known.astype(node.dtype.numpy).astype(object), variable.lo, variable.hi)
            self._known[variable] = self._spread(clamped.astype(np.int64), threads)
        elif node.dtype is PRED:
            self._preds[variable] = self._spread(ids, threads)

    def _truth(self, guards: Sequence[Expr], threads: np.ndarray) -> Ids:
        """Return whether some margins hold in each thread, as a pred."""
        if pred := next((v for v in variables_in(*guards) if v in self._preds and v not in self._known), None):
            then, otherwise = (self._truth(ex.substitute_all(guards, {pred: n}), threads) for n in (1, 0))
            return self._select(self._preds[pred][threads], then, otherwise, PRED)
        holds = self._once(tuple(guards), lambda: ONE.where(guards))
        if any(map(self._unknown, guards)):
            return self._leaf(holds, threads)
        everywhere = reduce(np.minimum, (self._evaluated(guard, threads) for guard in guards), 0 * threads)
        return np.where(everywhere >= 0, self._true, self.templates.zero)

    def _if(self, guards: Guards, inner: Sequence[Statement], threads: np.ndarray, opposite: Ids | None) -> Ids | None:
        """Return the condition, unless it is known."""
        unknown = []
        for margin in map(self._formula, self._once(guards, lambda: margins(guards))):
            if ex.variables(margin) <= self._known.keys():
                threads = threads[self._evaluated(margin, threads) >= 0]
            else:
                unknown.append(margin)
        with self._under(unknown, threads, opposite) as (condition, threads):
            self._statements(inner, threads)
        return condition

    @contextmanager
    def _under(self, guards: Sequence[Expr], threads: np.ndarray, opposite: Ids | None = None) -> Iterator[Any]:
        """Run on as if the guards held. At the end, each cell that has changed selects by them.

        Only a uniform branch adds to the context, since what any other stores in shared memory is used as it is.
        """
        uniform = {guard: self._uniform(guard, threads) for guard in guards if len(threads)}
        context = normal_guards(e for e in uniform.values() if e is not None)
        if context is None or (not context and None not in uniform.values()):
            yield None, threads[: 0 if context is None else None]
            return
        condition = self._spread(self._truth(guards, threads), threads)
        branch, outer = _Branch(condition, opposite, None not in uniform.values()), self._context
        self._branches.append(branch)
        self._context = outer | context if branch.is_uniform else outer
        yield condition, threads
        self._branches.pop()
        self._context = outer
        for buffer, before in branch.before.items():
            cells = np.flatnonzero((memory := self._memory[buffer]) != before)
            deciding = cells % self.threads if buffer.space == "local" else np.full(len(cells), threads[0])
            if len(cells):
                memory[cells] = self._merged(branch, deciding, memory[cells], before[cells], buffer.shape.dtype)

    def _uniform(self, guard: Expr, threads: np.ndarray) -> Expr | None:
        """Return a margin without its known variables, if it is the same in all threads and owes nothing to data."""
        if not ex.variables(guard).difference(self._known).isdisjoint(self.body.runtime):
            return None
        known = self._at(ex.variables(guard), threads)
        _, formulas = as_template(function("index", guard), frozenset(known))
        if any(np.ptp(column) for column in evaluate_all(formulas, known)):
            return None
        return ex.substitute(guard, {v: x if type(x) is int else int(x[0]) for v, x in known.items()})

    def _merged(self, branch: _Branch, threads: np.ndarray, new: Ids, old: Ids, dtype: DType) -> Ids:
        """After an if and its else, what a cell held before both is of no interest."""
        if branch.opposite is not None:
            old, selected = old.copy(), np.flatnonzero(self.records.test(old, lambda kind: is_named(kind, "select")))
            selected = selected[self.records.field(old[selected], 0) == branch.opposite[threads[selected]]]
            old[selected] = self.records.field(old[selected], 1)
        return self._select(branch.condition[threads], new, old, dtype)

    def _symbolic_loop(self, statement: ir.For, period: int, threads: np.ndarray) -> None:
        variable, depth = statement.variable, len(self._loops)
        counter = Var(f"iteration{depth}", 0, (variable.extent - 1) // period)
        phase = Var(f"phase{depth}", 0, period - 1)
        loop, carried = SymbolicLoop(statement, counter, self._context), {}
        for buffer in dict.fromkeys(cell.buffer for cell, loads in _accesses(statement) if not loads):
            before = self._writable(buffer)
            carried[buffer] = self.records.add(
                Recorded("carried", (loop, buffer)),
                np.column_stack([before, before, np.full(len(before), self.records.count)]),
            )
            before[:] = carried[buffer]
        outer, self._loops = self._loops, (*self._loops, loop)
        self._counters[variable] = ex.combine([(counter, period), (phase, 1)], variable.lo)
        self._known.pop(variable, None)
        for n in range(period):
            self._known[phase] = n
            with self._under([variable.hi - self._counters[variable]], threads) as (_, active):
                self._statements(statement.body, active)
        del self._counters[variable]
        self._loops = outer
        for buffer, ids in carried.items():
            changed = (memory := self._memory[buffer]) != ids
            self.records.set_field(ids, 1, memory)
            memory[:] = self.records.field(ids, 0)
            memory[changed] = self.records.add(Recorded("final"), ids[changed, None])

    # Memory

    def _writable(self, buffer: Buffer) -> Ids:
        """A store to shared memory under a condition that differs by thread selects at once, as others may read it."""
        for branch in self._branches:
            if buffer not in branch.before and (branch.is_uniform or buffer.space == "local"):
                branch.before[buffer] = self._memory[buffer].copy()
        return self._memory[buffer]

    def _offset(self, cell: Cell) -> Expr:
        if cell.dtype is not cell.buffer.shape.dtype:
            raise Undecided(f"{cell.buffer.name} is read as another type")
        return self._formula(cell.offset)

    def _cells(self, cell: Cell, threads: np.ndarray) -> np.ndarray:
        if self._unknown(offset := self._offset(cell)):
            raise self._give_up(f"where it stores in {cell.buffer.name} depends on the block")
        offsets = self._evaluated(offset, threads)
        offsets = offsets * self.threads + threads if cell.buffer.space == "local" else offsets
        return np.where((offsets >= 0) & (offsets < len(self._memory[cell.buffer])), offsets, -1)

    def _contents(self, buffer: Buffer, cells: np.ndarray) -> Ids:
        """Under a guard that is not known, an address may lie outside."""
        return np.where(
            (cells >= 0) & (cells < len(memory := self._memory[buffer])), memory[cells % len(memory)], self._undefined
        )

    def _load(self, cell: Cell, threads: np.ndarray) -> Ids:
        buffer, unknown = cell.buffer, variables_in(*self._unknown(offset := self._offset(cell)))
        if buffer.is_global:
            if buffer not in self.body.written and (held := self.initial(buffer.name, offset)) is not None:
                return self._leaf(held, threads)
            read = GlobalRead(buffer, len(self.writes.get(buffer, ())), self._loops)
            return self._record("read", read, self._leaf(function("index", offset), threads))
        if not unknown:
            return self._contents(buffer, self._cells(cell, threads))
        if len(threads) * math.prod(extents := [v.extent for v in unknown]) > MAX_CHOICES:
            raise self._give_up(f"a load may be from too many places in {buffer.name}")
        points = dict(zip(unknown, np.indices(extents).reshape(len(unknown), 1, -1), strict=True))
        offsets = evaluate(offset, self._at(ex.variables(offset), threads[:, None]) | points)
        cells = offsets * self.threads + threads[:, None] if buffer.space == "local" else offsets
        distinct, inverse = unique_rows(cells)
        return np.broadcast_to(self._choice(unknown, self._contents(buffer, cells[distinct]))[inverse], threads.shape)

    def _store(self, cell: Cell, values: Ids, threads: np.ndarray, operation: str = "set") -> None:
        if cell.buffer.is_global:
            self._write(cell, values, threads, operation)
            return
        cells, memory = self._cells(cell, threads), self._writable(cell.buffer)
        for branch in reversed(self._branches) if cell.buffer.space == "shared" else ():
            if not branch.is_uniform:
                values = self._merged(branch, threads, values, memory[cells], cell.dtype)
        inside = cells >= 0
        if cell.buffer.space == "shared" and len(np.unique(cells[inside])) < inside.sum():
            if any(not branch.is_uniform for branch in self._branches):
                raise self._give_up(f"which thread stores to a cell of {cell.buffer.name} depends on the block")
            if not self.records.are_equal(values[inside], self._last(cells[inside], values[inside])):
                raise Undecided(f"threads store different values to one cell of {cell.buffer.name}")
        memory[cells[inside]] = values[inside]

    @staticmethod
    def _last(cells: np.ndarray, values: Ids) -> Ids:
        distinct, inverse = unique_rows(cells[:, None])
        return values[distinct[inverse]]

    def _write(self, cell: Cell, values: Ids, threads: np.ndarray, operation: str) -> None:
        """A store of what the cell holds plus a term is recorded as adding that term, which any loop may do."""
        self._unknown(offset := self._offset(cell))
        offsets, log = self._leaf(function("index", offset), threads), self.writes.setdefault(cell.buffer, [])
        own = GlobalRead(cell.buffer, len(log), self._loops)
        if operation == "set" and self.records.test(values, lambda kind: is_named(kind, "add")).all():
            for side in range(2):
                held = self.records.field(values, side)
                is_read = self.records.test(held, lambda kind: is_named(kind, "read") and kind.detail == own).all()
                if is_read and self.records.are_equal(self.records.field(held, 0), offsets):
                    operation, values = "add", self.records.field(values, 1 - side)
                    break
        conditions = np.full(len(threads), self._true)
        for branch in reversed(self._branches):
            conditions = self.records.add(
                Recorded("select", PRED),
                np.column_stack([branch.condition[threads], conditions, 0 * threads + self.templates.zero]),
            )
        log.append(GlobalWrite(operation, self._loops, offsets, conditions, values))

    def _atomic(self, node: ir.Atomic, threads: np.ndarray) -> None:
        """Threads with one address take turns. For these operations their order does not matter."""
        cell = node.cell
        kinds = {other.operation for other in self.body.atomics if other.cell.buffer == cell.buffer}
        if len(kinds) > 1 or node.operation not in ("add", *EXTREMES):
            raise Undecided("the order of its atomics may matter")
        if cell.buffer.is_global:
            self._write(cell, self._value(node.operands[0], threads), threads, node.operation)
            return
        while len(threads):
            first = np.sort(np.unique(self._cells(cell, threads), return_index=True)[1])
            operands = self._load(cell, threads[first]), self._value(node.operands[0], threads[first])
            self._store(cell, self._record(node.operation, cell.dtype, *operands), threads[first])
            threads = np.delete(threads, first)

    # Nodes

    def _computed(self, node: Node, threads: np.ndarray) -> Ids:
        match node:
            case ir.Load(cell):
                return self._load(cell, threads)
            case ir.Apply(instruction, operands):
                return self._apply(instruction, *(self._value(operand, threads) for operand in operands))
            case ir.Extract(results, part):
                return self._values[results][threads, part]
            case ir.Argument(parameter) if (held := self.initial(parameter.name, ex.ZERO)) is not None:
                return self._leaf(held, threads)
            case ir.Iota(_, index):
                return self._leaf_at(lambda e: function("index", e), index, threads)
            case ir.Lookup(constant, position):
                return self._leaf_at(lambda e: element_of(constant["literal"], e), position, threads)
            case ir.IfElse(dtype, guards, then, otherwise):
                holds = self._truth([self._formula(margin) for margin in margins(guards)], threads)
                return self._select(holds, self._value(then, threads), self._value(otherwise, threads), dtype)
            case ir.Collective(operation) if operation.name == "warp barrier":
                self._may_diverge |= not self._are_converged(self._value(node.operands[0], threads), threads)
                return np.full(len(threads), self.templates.zero)
            case ir.Collective(operation, dtype, operands) if operation.source or operation.fragments:
                if not self._are_warps_uniform(threads):
                    raise self._give_up("only some lanes may reach a warp instruction")
                values = [self._value(operand, threads) for operand in operands]
                if operation.source:
                    return self._shuffle(operation.source, values, threads)
                return self._matrix_instruction(operation, dtype, values, threads)
        raise Undecided("it votes" if isinstance(node, ir.Collective) else "it is not written as source")

    def _are_warps_uniform(self, threads: np.ndarray) -> bool:
        """Whether the active lanes of each warp have the same conditions for being here."""
        first = threads[np.searchsorted(threads, threads // WARP * WARP)]
        return all(self.records.are_equal(b.condition[threads], b.condition[first]) for b in self._branches)

    def _are_converged(self, masks: Ids, threads: np.ndarray) -> bool:
        """Whether each lane that a thread's mask names is here too, with the same mask."""
        if (known := self._integers(masks)) is None or not self._are_warps_uniform(threads):
            return False
        given = np.full(self.threads + WARP, -1)
        given[threads] = known = known % 2**WARP
        others = threads[:, None] // WARP * WARP + np.arange(WARP)
        is_awaited = (known[:, None] >> np.arange(WARP) & 1 == 1) & (others < self.threads)
        return bool((given[others] == known[:, None])[is_awaited].all())

    def _shuffle(self, source_of: Callable[..., Any], operands: list[Ids], threads: np.ndarray) -> Ids:
        mask, operand, width = (self._integers(ids) for ids in (operands[0], *operands[2:]))
        if mask is None or operand is None or width is None:
            raise self._give_up("a shuffle's lanes are not known")
        self._may_diverge |= not self._are_converged(operands[0], threads)
        source = source_of(threads % WARP, operand, width, np.where)
        offered = np.full(self.threads + WARP, self._undefined)
        offered[threads] = operands[1]
        return np.where(mask >> source & 1, offered[threads // WARP * WARP + source], self._undefined)

    def _matrix_instruction(
        self, operation: CollectiveOperation, dtype: DType, operands: list[Ids], threads: np.ndarray
    ) -> Ids:
        """Return a row of results for each thread."""
        if len(threads) % WARP or (threads % WARP != np.arange(len(threads)) % WARP).any():
            raise Undecided("only some lanes reach a warp instruction")
        held = [np.column_stack(part).reshape(len(threads) // WARP, -1) for part in operation.split(operands)]
        matrices = [own[:, _holders(fragment)] for own, fragment in zip(held, operation.fragments, strict=False)]
        rows, columns = operation.result.position(*np.indices((WARP, operation.result.count)))
        if operation.meaning == "distribute":
            return matrices[0][:, rows, columns].reshape(len(threads), -1)
        (a, b, c), source = matrices, operation.fragments[0].dtype
        k, sides = Var("depth", 0, a.shape[2] - 1), []
        for lines, chosen in ((a, rows), (b.swapaxes(1, 2), columns)):
            line = self._choice((k,), lines.reshape(-1, k.extent))
            converted = self._apply(scalar_op("convert", dtype, source), line)
            sides.append(converted.reshape(len(lines), -1)[:, chosen].ravel())
        products = self._record("sum", k, self._apply(scalar_op("multiply", dtype, dtype, dtype), *sides))
        return self._record("add", dtype, c[:, rows, columns].ravel(), products).reshape(len(threads), -1)


def is_named(kind: Any, name: str) -> bool:
    return type(kind) is Recorded and kind.name == name


def _accesses(loop: ir.For) -> Iterator[tuple[Cell, bool]]:
    """Yield each cell of shared or local memory that a loop names, and whether it only loads that."""
    for statement in ir.walk(loop.body):
        node = getattr(statement, "node", None)
        cell = statement.cells[0] if isinstance(statement, ir.Store) else getattr(node, "cell", None)
        if cell and not cell.buffer.is_global:
            yield cell, isinstance(node, ir.Load)
