"""A kernel's body as a short CUDA-style listing, for reading beside a textbook. It is never compiled.

Arrays are indexed logically, whatever their layout, and an operation that C has no sign for is called by its HLO name.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from xlaviz.hlo.module import Computation, Instruction
from xlaviz.hlo.shape import DType
from xlaviz.indexing.expr import Constraint, Expr, FloorDiv, Var, bounds, variables
from xlaviz.indexing.text import format_expr
from xlaviz.ir import body as ir
from xlaviz.ir.body import Buffer
from xlaviz.ir.guards import as_written
from xlaviz.ir.trampoline import Task, each, finish
from xlaviz.schedule.expand import expand
from xlaviz.schedule.steps import Schedule, inputs, outputs
from xlaviz.schedule.text import PYTHON

_C = PYTHON._replace(operations={**PYTHON.operations, FloorDiv: "{A} / {B}"})
_TYPES = {"pred": "bool", "f16": "half", "bf16": "bfloat16", "f32": "float", "f64": "double", "s32": "int"}
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "and": "&", "or": "|", "xor": "^"}
_RELATIONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
_CALLS = {"exponential": "exp", "maximum": "max", "minimum": "min", "power": "pow", "sine": "sin", "cosine": "cos"}
_IDS = {"th_x": "threadIdx.x", "bl_x": "blockIdx.x", "bl_y": "blockIdx.y", "bl_z": "blockIdx.z"}

Scope = dict[object, str]
"""What the nodes and the variables at hand are called."""


class Line(NamedTuple):
    """A line, with the step that it belongs to (-1 for none) and the instruction or buffer at work, as in `Site`."""

    text: str
    step: int = -1
    name: str = ""


def cuda_listing(schedule: Schedule) -> tuple[Line, ...]:
    body, launch = expand(schedule), schedule.launch
    writer = _Writer(body)
    arguments = [f"const {_declared(buffer)}" for buffer in inputs(schedule.computation)]
    arguments += map(_declared, (*outputs(schedule.computation), *(b for b in schedule.buffers if b.is_global)))
    writer.lines.append(Line(f"// {launch.blocks} blocks of {launch.threads} threads"))
    writer.lines.append(Line(f"__global__ void {_identifier(schedule.emitter)}_kernel({', '.join(arguments)}) {{"))
    writer.depth = 1
    if ids := [f"{v.name} = {_IDS[v.name]}" for v in launch.variables if v.extent > 1]:
        writer.say(f"int {', '.join(ids)};")
    for buffer in (buffer for buffer in schedule.buffers if not buffer.is_global):
        for field in range(len(ir.field_dtypes(buffer))):
            writer.say(f"{'__shared__ ' * (buffer.space == 'shared')}{_declared(buffer, field)};", buffer.name)
    finish(writer.statements((*body.start, *body.statements), {}))
    return (*writer.lines, Line("}"))


def _identifier(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name)


def _type(dtype: DType) -> str:
    sized = {"signed": f"int{dtype.bits}_t", "unsigned": f"uint{dtype.bits}_t", "complex": f"complex{dtype.bits}"}
    return _TYPES.get(dtype.name) or sized.get(dtype.kind, dtype.name)


def _array(buffer: Buffer, field: int) -> str:
    return _identifier(buffer.name) + f"_{field}" * (len(ir.field_dtypes(buffer)) > 1)


def _declared(buffer: Buffer, field: int = 0) -> str:
    sizes = "".join(f"[{n}]" for n in buffer.shape.dims) or "[1]" * buffer.is_global
    layout = "" if buffer.shape.is_row_major else f" /* layout {{{','.join(map(str, buffer.shape.layout))}}} */"
    return f"{_type(ir.field_dtypes(buffer)[field])} {_array(buffer, field)}{sizes}{layout}"


def _condition(guards: Iterable[Constraint]) -> str:
    tests = []
    for guard in guards:
        text, (lowest, highest) = format_expr(guard.expr, _C), bounds(guard.expr)
        ends = [f"{text} >= {guard.lo}"] * (guard.lo > lowest) + [f"{text} < {guard.hi + 1}"] * (guard.hi < highest)
        tests += [f"{text} == {guard.lo}"] if guard.lo == guard.hi else ends
    return " && ".join(tests) or "true"


def _operation(instruction: Instruction, operands: list[str]) -> str:
    opcode = instruction.opcode
    if sign := _RELATIONS[instruction["direction"]] if opcode == "compare" else _SIGNS.get(opcode):
        return f" {sign} ".join(operands)
    forms = {"negate": "-{}", "select": "{} ? {} : {}", "convert": f"({_type(instruction.dtype)}){{}}"}
    if opcode in forms:
        return forms[opcode].format(*operands)
    return f"{_CALLS.get(opcode, _identifier(opcode))}({', '.join(operands)})"


def _call(computation: Computation, operands: list[str]) -> str:
    """A computation of one operation is written as that operation."""
    root = computation.root
    if root.operands == computation.parameters and not root.shape.is_tuple:
        return _operation(root, operands)
    return f"{_identifier(computation.name)}({', '.join(operands)})"


def _together(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"tie({', '.join(names)})"


class _Writer:
    def __init__(self, body: ir.Body) -> None:
        self.body, self.depth, self.step = body, 0, -1
        self.lines: list[Line] = []
        self.taken = dict.fromkeys((_identifier(buffer.name) for buffer in body.buffers), 1)

    def say(self, text: str, name: str = "") -> None:
        self.lines.append(Line("  " * self.depth + text, self.step, name))

    def fresh(self, hint: str) -> str:
        stem = _identifier(hint)
        self.taken[stem] = self.taken.get(stem, 0) + 1
        return stem if self.taken[stem] == 1 else self.fresh(f"{stem}_{self.taken[stem]}")

    def let(self, dtype: DType, hint: str, value: str | None, name: str = "") -> str:
        variable = self.fresh(hint)
        self.say(f"{_type(dtype)} {variable}{'' if value is None else f' = {value}'};", name)
        return variable

    def block(self, opener: str, inside: Task[None], remark: str = "") -> Task[None]:
        self.say(f"{opener} {{{remark}")
        self.depth += 1
        yield inside
        self.depth -= 1
        self.say("}")

    def loop(self, variable: Var, inside: Task[None], remark: str = "") -> Task[None]:
        name = variable.name
        return self.block(f"for (int {name} = {variable.lo}; {name} < {variable.hi + 1}; {name}++)", inside, remark)

    def statements(self, statements: Iterable[ir.Statement], scope: Scope) -> Task[None]:
        for statement in statements:
            self.step = ir.first_step(statement)
            match statement:
                case ir.If(guards, inner):
                    yield self.formulas((guard.expr for guard in guards), scope)
                    condition = _condition(as_written(self.body, guards, scope))
                    yield self.block(f"if ({condition})", self.statements(inner, dict(scope)))
                case ir.For(variable, inner):
                    yield self.loop(variable, self.statements(inner, scope | {variable: variable.name}))
                case ir.Vector(lane, inner):
                    yield self.loop(lane, self.statements(inner, scope | {lane: lane.name}), "  // as one vector")
                case ir.Store():
                    yield self.store(statement, scope)
                case ir.WarpShuffle(_, cells, lane, reducer):
                    own = yield each(self.cell(cell, scope) for cell in cells)
                    fetched = [f"__shfl_sync(~0, {name}, {format_expr(lane, _C)})" for name in own]
                    for names in [own] if reducer else [[name] for name in own]:
                        value = _call(reducer, own + fetched) if reducer else fetched[own.index(names[0])]
                        self.say(f"{_together(names)} = {value};")
                case ir.SyncThreads():
                    self.say("__syncthreads();")
                case ir.Print(_, _, format, values):
                    names = yield each(self.node(node, scope) for node in values)
                    self.say(f"printf({', '.join([json.dumps(format), *names])});")

    def store(self, store: ir.Store, scope: Scope) -> Task[None]:
        values = yield each(self.node(value, scope) for value in store.values)
        cells = yield each(self.cell(cell, scope) for cell in store.cells)
        name = store.cells[0].buffer.name
        if store.reducer and store.atomic:
            root = store.reducer.root
            operation = root.opcode if root.operands == store.reducer.parameters else store.reducer.name
            self.say(
                f"atomic{_identifier(_CALLS.get(operation, operation)).capitalize()}(&{cells[0]}, {values[0]});", name
            )
        elif store.reducer:
            self.say(f"{_together(cells)} = {_call(store.reducer, cells + values)};", name)
        else:
            for cell, value in zip(cells, values, strict=True):
                self.say(f"{cell} = {value};", name)

    def formulas(self, formulas: Iterable[Expr], scope: Scope) -> Task[None]:
        """Define the run-time variables that formulas need."""
        for variable in sorted({v for e in formulas for v in variables(e)}, key=lambda v: v.name):
            if variable in self.body.runtime and variable not in scope:
                value = yield self.node(self.body.runtime[variable].operand, scope)
                self.say(f"int {variable.name} = clamp({value}, {variable.lo}, {variable.hi});")
                scope[variable] = variable.name

    def cell(self, cell: ir.Cell, scope: Scope) -> Task[str]:
        yield self.formulas(cell.index, scope)
        index = "".join(f"[{format_expr(e, _C)}]" for e in cell.index) or "[0]" * cell.buffer.is_global
        return _array(cell.buffer, cell.field) + index

    def node(self, node: ir.Node, scope: Scope) -> Task[str]:
        if node not in scope:
            scope[node] = yield self.compute(node, scope)
        return scope[node]

    def compute(self, node: ir.Node, scope: Scope) -> Task[str]:
        """Return a node's name. The names of a call's or a fold's several results are joined by spaces."""
        match node:
            case ir.Constant():
                return str(node.value).lower().replace("inf", "INFINITY").replace("nan", "NAN")
            case ir.Load(cell):
                text = yield self.cell(cell, scope)
                return text if cell.buffer.space == "local" else self.let(cell.dtype, "v", text, cell.buffer.name)
            case ir.Iota(dtype, index):
                yield self.formulas([index], scope)
                return index.name if isinstance(index, Var) else self.let(dtype, "index", format_expr(index, _C))
            case ir.Lookup(constant, position):
                yield self.formulas([position], scope)
                text = f"{_identifier(constant.name)}[{format_expr(position, _C)}]"
                return self.let(constant.dtype, "v", text, constant.name)
            case ir.Apply(instruction, operands):
                names = yield each(self.node(operand, scope) for operand in operands)
                return self.let(instruction.dtype, instruction.name, _operation(instruction, names), instruction.name)
            case ir.Assume(load):
                return (yield self.node(load, scope))
            case ir.Extract(results, part):
                return (yield self.node(results, scope)).split(" ")[part]
            case ir.Call(computation, operands):
                names = yield each(self.node(operand, scope) for operand in operands)
                found = [self.let(leaf.dtype, "combined", None) for leaf in computation.root.shape.leaves]
                self.say(f"{_together(found)} = {_call(computation, names)};")
                return " ".join(found)
            case ir.IfElse(dtype, guards, then, otherwise):
                yield self.formulas((guard.expr for guard in guards), scope)
                chosen = self.let(dtype, "chosen", None)
                yield self.block(f"if ({_condition(guards)})", self.assign(chosen, then, dict(scope)))
                self.lines.pop()
                yield self.block("} else", self.assign(chosen, otherwise, dict(scope)))
                return chosen
        assert isinstance(node, ir.Fold)
        inits, name = (yield each(self.node(init, scope) for init in node.inits)), node.instruction.name
        leaves = node.reducer.root.shape.leaves
        totals = [self.let(leaf.dtype, name, init, name) for leaf, init in zip(leaves, inits, strict=True)]
        yield self.fold(node, totals, node.variables, dict(scope))
        return " ".join(totals)

    def assign(self, variable: str, node: ir.Node, scope: Scope) -> Task[None]:
        value = yield self.node(node, scope)
        self.say(f"{variable} = {value};")

    def fold(self, fold: ir.Fold, totals: list[str], loops: tuple[Var, ...], scope: Scope) -> Task[None]:
        if loops:
            yield self.loop(loops[0], self.fold(fold, totals, loops[1:], scope))
        elif fold.guards:
            yield self.formulas((guard.expr for guard in fold.guards), scope)
            yield self.block(f"if ({_condition(fold.guards)})", self.take_in(fold, totals, scope))
        else:
            yield self.take_in(fold, totals, scope)

    def take_in(self, fold: ir.Fold, totals: list[str], scope: Scope) -> Task[None]:
        values = yield each(self.node(value, scope) for value in fold.values)
        self.say(f"{_together(totals)} = {_call(fold.reducer, totals + values)};", fold.instruction.name)
