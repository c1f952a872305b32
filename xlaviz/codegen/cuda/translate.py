"""C for the operations whose formulas are too long to write twice: complex arithmetic, and reduce-precision.

The formula in `elemental` is run to make straight-line LLVM IR, and each instruction becomes a C expression.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from llvmlite import ir

from xlaviz.codegen.elemental.number import Number
from xlaviz.codegen.ir_types import call_declared

_INFIX = {
    "fadd": "+",
    "fsub": "-",
    "fdiv": "/",
    "add": "+",
    "lshr": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
    "oeq": "==",
    "une": "!=",
    "olt": "<",
    "ole": "<=",
    "ogt": ">",
    "oge": ">=",
    "ugt": ">",
    "ule": "<=",
}
_DECLARED = {"i1": "bool", "i16": "unsigned short", "i32": "unsigned", "i64": "unsigned long long"}
_LONGEST = 70
"""An expression with more characters than this gets a variable."""


def translate(
    formula: Callable[..., Sequence[Number]], kind: ir.Type, operands: Sequence[str], literal: Callable[[float], str]
) -> tuple[list[str], list[str]]:
    """Return the statements that a formula needs, and its results, given the names of operands of one LLVM type."""
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [kind] * len(operands)), "formula")
    builder = ir.IRBuilder(function.append_basic_block())
    numbers = (Number(builder, lambda b, name, xs: call_declared(b, name, kind, xs), x) for x in function.args)
    results = [number.value for number in formula(*numbers)]
    uses = Counter(map(id, results))
    for instruction in reversed(builder.block.instructions):
        uses.update(map(id, instruction.operands if uses[id(instruction)] else ()))
    texts, statements = dict(zip(map(id, function.args), operands, strict=True)), list[str]()

    def text(value: ir.Value) -> str:
        if isinstance(value, ir.Constant):
            return "true" if str(value.type) == "i1" else literal(value.constant)
        return texts[id(value)]

    for instruction in (i for i in builder.block.instructions if uses[id(i)]):
        expression = _expression(instruction, text, is_double=str(kind) == "double")
        if uses[id(instruction)] > 1 or len(expression) > _LONGEST:
            name, declared = f"t{len(statements)}", _DECLARED.get(str(instruction.type), instruction.type)
            statements.append(f"{declared} {name} = {_bare(expression)};")
            expression = name
        texts[id(instruction)] = expression
    return statements, [_bare(text(result)) for result in results]


def _expression(instruction: ir.Instruction, text: Callable[[ir.Value], str], is_double: bool) -> str:
    """Return a call, or an expression in parentheses."""
    operation = getattr(instruction, "op", instruction.opname)
    operands = [text(operand) for operand in instruction.operands[operation == "call" :]]
    arguments = ", ".join(map(_bare, operands))
    match operation:
        case "call":
            name = instruction.callee.name.removeprefix("llvm.").partition(".")[0]
            return f"{name}{'' if is_double else 'f'}({arguments})"
        case "fmul":
            return f"__{'d' if is_double else 'f'}mul_rn({arguments})"
        case "fneg":
            return f"(-{operands[0]})"
        case "uno":
            return f"isnan({_bare(operands[0])})"
        case "select":
            return "({} ? {} : {})".format(*operands)
    return f"({operands[0]} {_INFIX[operation]} {operands[1]})"


def _bare(expression: str) -> str:
    return expression[1:-1] if expression.startswith("(") else expression
