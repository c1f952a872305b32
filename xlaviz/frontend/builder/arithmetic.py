"""Operations on scalars. Each is folded to a constant or a formula if it can be, and is otherwise emitted."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from xlaviz.frontend.builder.conditions import Conditions, indicator, is_small
from xlaviz.frontend.builder.values import TRUE, Value, wrapped
from xlaviz.hlo.module import Instruction
from xlaviz.hlo.shape import DTYPES, F32, F64, PRED, S32, DType
from xlaviz.indexing import expr as ex
from xlaviz.indexing.expr import Expr
from xlaviz.indexing.index import Index
from xlaviz.indexing.simplify import simplify
from xlaviz.ir import body as ir
from xlaviz.ir.body import Launch, Node
from xlaviz.ir.graph import scalar_op
from xlaviz.ir.guards import margins

_COMMON = "add subtract multiply divide remainder minimum maximum negate abs"
_INTEGER_OPCODES = {
    name: name for name in f"{_COMMON} and or xor not shift-left popcnt count-leading-zeros reverse-bits mulhi".split()
}
_FLOAT_OPCODES = {
    **{name: name for name in f"{_COMMON} power sqrt rsqrt cbrt log tan asin acos atan2 sinh cosh tanh".split()},
    **{name: name for name in "asinh acosh atanh erf floor ceil".split()},  # noqa: SIM905
    **{name: name for name in ir.C_FUNCTIONS},
    "exp": "exponential",
    "expm1": "exponential-minus-one",
    "log1p": "log-plus-one",
    "sin": "sine",
    "cos": "cosine",
    "pow": "power",
    "fmod": "remainder",
    "round": "round-nearest-afz",
    "rint": "round-nearest-even",
    "fma": "multiply-add",
}
"""The IR's opcode for each of the builder's operations that is one instruction."""

_OPERANDS = {
    **dict.fromkeys("add subtract multiply divide remainder minimum maximum power floor-divide modulo".split(), 2),  # noqa: SIM905
    **dict.fromkeys("and or xor shift-left shift-right mulhi atan2 hypot pow fmod fmin fmax fdim".split(), 2),  # noqa: SIM905
    "copysign": 2,
    "nextafter": 2,
    "fma": 3,
}
"""How many operands an operation takes, where that is not one."""

_FOLDED_FLOATS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "abs", "sqrt", "log2", "log")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "power")},
    "negate": np.negative,
    "pow": np.power,
}
"""The operations on float constants that sizes and loop bounds are computed with."""

_COMPARISONS = {
    "<": ("LT", operator.lt),
    "<=": ("LE", operator.le),
    ">": ("GT", operator.gt),
    ">=": ("GE", operator.ge),
    "==": ("EQ", operator.eq),
    "!=": ("NE", operator.ne),
}


_FAST_EXP = replace(scalar_op("exponential", F32, F32), attributes={"approximate": True})
"""CUDA's __expf. Only NVIDIA's GPUs approximate it."""


@cache
def _comparison(direction: str, dtype: DType) -> Instruction:
    return replace(scalar_op("compare", PRED, dtype, dtype), attributes={"direction": direction})


def _masked(formula: Expr, mask: int) -> Expr:
    """Return `formula & mask`, as a sum over the mask's runs of ones."""
    runs = []
    while mask:
        rest = mask & mask + (mask & -mask)
        runs.append((Index(formula) & mask - rest).expr)
        mask = rest
    return ex.add(*runs)


def _linear_form(node: Node | None) -> tuple[dict[Hashable, int], int]:
    """Return an integer as multiples of what it is computed from, and a constant. Overflow is ignored."""
    match node:
        case ir.Constant(_, value):
            return {}, int(value)
        case ir.Iota(_, index):
            parts, constant = ex.terms(index)
            return dict(parts), constant
        case ir.Apply(Instruction(opcode="convert"), (operand,)):
            return {("convert", operand): 1}, 0
        case ir.Apply(Instruction(opcode="add" | "multiply" as opcode), operands):
            (left, a), (right, b) = map(_linear_form, operands)
            if opcode == "add":
                return {key: left.get(key, 0) + right.get(key, 0) for key in left | right}, a + b
            if not left or not right:
                return {key: c * (b if left else a) for key, c in (left | right).items()}, a * b
    return {node: 1}, 0


class Arithmetic(Conditions):
    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._products: dict[Node | None, tuple[Value, ...]] = {}
        """The factors of each product that may fuse with an addition."""
        self._exponents: set[ex.Var] = set()
        """The variables by which something was shifted or raised. That is no formula, unless their loop is unrolled."""

    def apply(self, operation: str, *operands: Any, fuse: bool = True) -> Value:
        """Compute with operands of one type, of which all but one may be Python numbers. Integers wrap.

        `divide` and `remainder` are C's, and `floor-divide` and `modulo` are Python's. No division traps. A product
        of floats fuses with an addition or a subtraction, unless either is made with `fuse=False`.
        """
        self._count_work()
        values = self._of_one_type(operation, operands)
        dtype, result = values[0].dtype, None
        if len(values) != (wanted := _OPERANDS.get(operation, 1)):
            raise self.error(f"{operation} takes {wanted} {'operands' if wanted > 1 else 'operand'}.")
        if dtype is PRED:
            result = self._on_preds(operation, values[0], values[-1])
        elif dtype.is_integer:
            result = self._on_formulas(operation, values) or self._on_integers(operation, *values)
        elif dtype.kind == "float":
            result = self._on_floats(operation, values, fuse)
        if result is None:
            raise self.error(f"There is no operation {operation} on {dtype.numpy_name}.")
        return result

    def compare(self, symbol: str, x: Any, y: Any) -> Value:
        x, y = self._of_one_type(symbol, (x, y))
        direction, test = _COMPARISONS[symbol]
        if x.constant is not None and y.constant is not None:
            return self.constant(PRED, test(x.constant, y.constant))
        if x.dtype is PRED:
            x, y = self.convert(x, S32), self.convert(y, S32)
        if (a := self._exact(x)) is not None and (b := self._exact(y)) is not None and is_small(ex.subtract(a, b)):
            if symbol in ("==", "!="):
                equal = self._is_zero(ex.subtract(a, b))
                return equal if symbol == "==" else self.apply("not", equal)
            gap = ex.subtract(b, a) if "<" in symbol else ex.subtract(a, b)
            return self._is_not_negative(ex.add(gap, -("=" not in symbol)))
        if x.dtype.is_integer and symbol not in ("==", "!="):
            outcomes = {test(a, b) for a in self._interval(x) for b in self._interval(y)}
            if len(outcomes) == 1:
                return self.constant(PRED, outcomes.pop())
        return self._instruction(_comparison(direction, x.dtype), x, y)

    def select(self, condition: Value, then: Any, otherwise: Any) -> Value:
        """Choose between two values that are both computed."""
        condition = self.convert(condition, PRED)
        x, y = self._of_one_type("select", (then, otherwise))
        if condition.constant is not None or x == y:
            return x if condition.constant else y
        if x.dtype is PRED:
            return self._select_pred(condition, x, y)
        if condition.guards is not None and x.formula is not None and y.formula is not None:
            gap, (margin, *more) = ex.subtract(x.formula, y.formula), margins(condition.guards) or [ex.ZERO]
            if not more and ex.add(margin, gap) in (0, -1):
                formula = ex.minimum(x.formula, y.formula)
            elif not more and ex.subtract(margin, gap) in (0, -1):
                formula = ex.maximum(x.formula, y.formula)
            else:
                formula = ex.add(y.formula, ex.mul(gap, indicator(condition.guards)))
            if is_small(x.formula) and is_small(y.formula) and (chosen := self._integer(x.dtype, formula)):
                return chosen
        return self._instruction(scalar_op("select", x.dtype, PRED, x.dtype, x.dtype), condition, x, y)

    def convert(self, value: Value, dtype: DType) -> Value:
        """Cast as C does on a GPU, where a float that is too large for an integer saturates."""
        source, number = value.dtype, value.constant
        if source is dtype:
            return value
        if dtype is PRED:
            return self.compare("!=", value, 0)
        if number is not None and dtype.is_integer and source.kind == "float":
            lo, hi = dtype.limits
            return self.constant(dtype, 0 if np.isnan(number) else min(max(number, lo), hi))
        if number is not None and (dtype.is_integer or source.kind == "float" or abs(number) < 2**24 or dtype is F64):
            return self.constant(dtype, number)
        if not dtype.is_integer:
            self.constant(dtype, 0)  # It refuses the types that a kernel cannot have.
        elif value.guards is not None:
            return Value(dtype, indicator(value.guards))
        elif (formula := value.formula if dtype.bits <= source.bits else self._exact(value)) is not None:
            return Value(dtype, formula)
        result = self._instruction(scalar_op("convert", dtype, source), value)
        return self._within(result, *self._interval(value)) if dtype.is_integer and source.kind != "float" else result

    def bitcast(self, value: Value, dtype: DType) -> Value:
        """Read the bits of a value as another type of the same size."""
        source = value.dtype
        if source.bits != dtype.bits or PRED in (source, dtype):
            raise self.error(f"The bits of a {source.numpy_name} cannot be read as a {dtype.numpy_name}.")
        if source is dtype or (source.is_integer and dtype.is_integer):
            return self.convert(value, dtype)
        return self._instruction(scalar_op("bitcast-convert", dtype, source), value)

    def difference(self, x: Value, y: Value) -> int | None:
        """Return `x - y` if it is a constant, as that of `i + 4` and `i` is even where `i` depends on data."""
        if x.formula is not None and y.formula is not None:
            return self.apply("subtract", x, y).constant
        (x_root, x_shift), (y_root, y_shift) = _linear_form(x.node), _linear_form(y.node)
        return x_shift - y_shift if x_root == y_root else None

    def _of_one_type(self, operation: str, operands: tuple[Any, ...]) -> list[Value]:
        dtypes = list(dict.fromkeys(x.dtype for x in operands if isinstance(x, Value)))
        if len(dtypes) != 1 or not all(isinstance(x, Value | int | float) for x in operands):
            found = " and ".join(x.dtype.numpy_name if isinstance(x, Value) else type(x).__name__ for x in operands)
            raise self.error(f"{operation} needs numbers of one type, but has {found}.")
        return [x if isinstance(x, Value) else self.constant(dtypes[0], x) for x in operands]

    def _instruction(self, instruction: Instruction, *operands: Value) -> Value:
        nodes = tuple(map(self._node, operands))
        return Value(instruction.dtype, node=self._let(ir.Apply, instruction, nodes, uses=nodes))

    def _opcode(self, opcode: str, *operands: Value) -> Value:
        dtype = operands[0].dtype
        return self._instruction(scalar_op(opcode, dtype, *[dtype] * len(operands)), *operands)

    # Preds

    def _on_preds(self, operation: str, x: Value, y: Value) -> Value | None:
        if operation == "not":
            return self._opcode("not", x) if x.guards is None else Value(PRED, guards=self._negated(x.guards))
        if operation == "xor":
            return self.compare("!=", x, y)
        if operation not in ("and", "or"):
            return None
        for known, other in ((x, y), (y, x)):
            if known.constant is not None:
                return other if known.constant == (operation == "and") else known
        if x.guards is not None and y.guards is not None:
            if operation == "and":
                guards = self._both(x.guards, y.guards)
            else:
                guards = self._negated(self._both(self._negated(x.guards), self._negated(y.guards)))
            if all(is_small(guard.expr) for guard in guards):
                return Value(PRED, guards=guards)
        return self._opcode(operation, x, y)

    def _select_pred(self, condition: Value, x: Value, y: Value) -> Value:
        opposite = self.apply("not", condition)
        if y in (TRUE, opposite):
            return self.apply("or", opposite, x)
        if x == TRUE:
            return self.apply("or", condition, y)
        return self.apply("or", self.apply("and", condition, x), self.apply("and", opposite, y))

    # Integers

    def _integer(self, dtype: DType, formula: Expr) -> Value | None:
        if formula.is_Integer:
            return self.constant(dtype, formula.p)
        if not is_small(formula):
            return None
        formula = simplify(formula) if ex.outermost(formula) else formula
        return self.constant(dtype, formula.p) if formula.is_Integer else Value(dtype, formula)

    def _interval(self, value: Value) -> tuple[int, int]:
        if value.formula is not None and self._fits(value.formula, value.dtype):
            return self._range(value.formula)
        return value.interval or value.dtype.limits

    def _within(self, value: Value, least: int, most: int) -> Value:
        """Note the range of a result that is right unless it wraps."""
        lo, hi = value.dtype.limits
        return replace(value, interval=(least, most)) if lo <= least <= most <= hi else value

    def _on_formulas(self, operation: str, values: list[Value]) -> Value | None:
        if any(value.formula is None for value in values):
            return None
        dtype = values[0].dtype
        signed = DTYPES[f"s{dtype.bits}"]
        residues = [v.formula if v.constant is None else ex.wrap(wrapped(v.constant, signed)) for v in values]
        formula = self._modular(operation, dtype, residues[0], residues[-1])
        if formula is None and None not in (exact := list(map(self._exact, values))):
            formula = self._ordered(operation, dtype, exact[0], exact[-1])
        return None if formula is None else self._integer(dtype, formula)

    def _modular(self, operation: str, dtype: DType, x: Expr, y: Expr) -> Expr | None:
        """The operations whose result wraps to the same number whether or not their operands are wrapped first."""
        match operation:
            case "add" | "subtract":
                return ex.combine([(x, 1), (y, 1 if operation == "add" else -1)])
            case "multiply":
                return ex.mul(x, y)
            case "negate" | "not":
                return ex.subtract(-(operation == "not"), x)
            case "shift-left" if y.is_Integer:
                return ex.mul(x, 1 << y.p if 0 <= y.p < dtype.bits else 0)
            case "and" | "or" | "xor" if (x.is_Integer and y.is_Integer) or (is_small(x) and is_small(y)):
                if operation == "xor":
                    return ex.xor(x, y)
                if x.is_Integer or y.is_Integer:
                    common = _masked(y, x.p) if x.is_Integer else _masked(x, y.p)
                else:
                    common = ex.floordiv(ex.subtract(ex.add(x, y), ex.xor(x, y)), 2)
                return common if operation == "and" else ex.subtract(ex.add(x, y), common)
        return None

    def _ordered(self, operation: str, dtype: DType, x: Expr, y: Expr) -> Expr | None:
        if not (x.is_Integer and y.is_Integer) and not (is_small(x) and is_small(y)):
            return None
        match operation:
            case "minimum" | "maximum":
                return (ex.minimum if operation == "minimum" else ex.maximum)(x, y)
            case "abs":
                return ex.maximum(x, ex.mul(x, -1))
            case "shift-right" if y.is_Integer and 0 <= y.p < dtype.bits:
                return ex.floordiv(x, 1 << y.p)
            case "popcnt" | "count-leading-zeros" if x.is_Integer:
                bits = x.p % (1 << dtype.bits)
                return ex.wrap(bits.bit_count() if operation == "popcnt" else dtype.bits - bits.bit_length())
            case "floor-divide" | "modulo" | "divide" | "remainder" if self._range(y)[0] > 0:
                y = ex.maximum(y, 1) if ex.bounds(y)[0] < 1 else y
                if operation in ("floor-divide", "modulo") or self._range(x)[0] >= 0:
                    return (ex.floordiv if "divide" in operation else ex.mod)(x, y)
                divide = ex.floordiv if operation == "divide" else ex.mod
                return ex.subtract(divide(ex.maximum(x, 0), y), divide(ex.maximum(ex.mul(x, -1), 0), y))
        return None

    def _on_integers(self, operation: str, *values: Value) -> Value | None:
        x, y, apply = values[0], values[-1], self.apply
        (x_lo, x_hi), (y_lo, y_hi) = self._interval(x), self._interval(y)
        if (operation, y.constant) in (("add", 0), ("subtract", 0), ("multiply", 1)):
            return x
        if (operation, x.constant) in (("add", 0), ("multiply", 1)):
            return y
        if operation in ("shift-left", "shift-right", "power") and x.formula is not None and y.formula is not None:
            self._exponents |= ex.variables(y.formula)
        if operation in ("floor-divide", "modulo"):
            truncated = apply("divide" if operation == "floor-divide" else "remainder", x, y)
            if x_lo >= 0 and y_lo >= 0:
                return truncated
            left = apply("remainder", x, y)
            signs_differ = self.compare("<", apply("xor", left, y), 0)
            is_rounded_up = apply("and", self.compare("!=", left, 0), signs_differ)
            result = self.select(is_rounded_up, apply("add", truncated, y if operation == "modulo" else -1), truncated)
            return self._within(result, 0, y_hi - 1) if operation == "modulo" and y_lo > 0 and result.node else result
        if operation == "find-first-set":
            zeros = apply("count-leading-zeros", apply("and", x, apply("negate", x)))
            return apply("subtract", x.dtype.bits, zeros)
        if operation == "power":
            return self._integer_power(x, y)
        kind = "arithmetic" if x.dtype.kind == "signed" else "logical"
        if not (opcode := f"shift-right-{kind}" if operation == "shift-right" else _INTEGER_OPCODES.get(operation)):
            return None
        result = self._opcode(opcode, *values)
        match operation:
            case "add" | "subtract" | "multiply" | "minimum" | "maximum":
                function = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}.get(operation)
                function = function or (min if operation == "minimum" else max)
                corners = [function(a, b) for a in (x_lo, x_hi) for b in (y_lo, y_hi)]
                return self._within(result, min(corners), max(corners))
            case "and" if x_lo >= 0 or y_lo >= 0:
                return self._within(result, 0, min(hi for lo, hi in ((x_lo, x_hi), (y_lo, y_hi)) if lo >= 0))
            case "divide" | "remainder" if x_lo >= 0 and y_lo > 0:
                return self._within(result, 0, x_hi // y_lo if operation == "divide" else y_hi - 1)
            case "shift-right" if x_lo >= 0 and 0 <= y_lo < x.dtype.bits:
                return self._within(result, 0, x_hi >> y_lo)
        return result

    def _integer_power(self, base: Value, exponent: Value) -> Value:
        """Square and multiply. A negative exponent gives 0, unless the base is 1 or -1."""
        (least, most), result, square = self._interval(exponent), self.constant(base.dtype, 1), base
        for bit in range(exponent.dtype.bits if least < 0 else most.bit_length()):
            square = self.apply("multiply", square, square) if bit else square
            is_set = self.compare("!=", self.apply("and", exponent, 1 << bit), 0)
            result = self.select(is_set, self.apply("multiply", result, square), result)
        is_fraction = self.apply("and", self.compare("<", exponent, 0), self.compare("!=", self.apply("abs", base), 1))
        return self.select(is_fraction, 0, result)

    # Floats

    def _on_floats(self, operation: str, values: list[Value], fuse: bool) -> Value | None:
        x, y, apply, dtype = values[0], values[-1], self.apply, values[0].dtype
        if operation in _FOLDED_FLOATS and dtype.bits > 16 and all(value.constant is not None for value in values):
            with np.errstate(all="ignore"):
                return self.constant(dtype, _FOLDED_FLOATS[operation](*(dtype.numpy.type(v.constant) for v in values)))
        match operation:
            case "add" | "subtract" if fuse and x.node in self._products:
                return apply("fma", *self._products[x.node], y if operation == "add" else apply("negate", y))
            case "add" | "subtract" if fuse and y.node in self._products:
                a, b = self._products[y.node]
                return apply("fma", a if operation == "add" else apply("negate", a), b, x)
            case "power" | "pow" if y.constant == 2:
                return apply("multiply", x, x, fuse=fuse)
            case "fma" if dtype.bits == 16:
                return self.convert(apply("fma", *(self.convert(value, F64) for value in values)), dtype)
            case "fast-exp" if dtype is F32:
                return self._instruction(_FAST_EXP, x)
            case "isnan":
                return self.compare("!=", x, x)
            case "isinf" | "isfinite":
                return self.compare("==" if operation == "isinf" else "<", apply("abs", x), np.inf)
            case "signbit":
                return self.compare("<", self.bitcast(x, DTYPES[f"s{dtype.bits}"]), 0)
            case "modulo" | "floor-divide":
                return self._python_division(x, y)[operation == "modulo"]
        if operation not in _FLOAT_OPCODES:
            return None
        result = self._opcode(_FLOAT_OPCODES[operation], *values)
        if operation == "multiply" and fuse and dtype in (F32, F64):
            self._products[result.node] = x, y
        return result

    def _python_division(self, x: Value, y: Value) -> tuple[Value, Value]:
        """Return Python's divmod of two floats."""
        apply, compare, select = self.apply, self.compare, self.select
        left = apply("fmod", x, y)
        is_exact = compare("==", left, 0)
        is_rounded_up = apply("and", apply("not", is_exact), apply("xor", compare("<", left, 0), compare("<", y, 0)))
        quotient = apply("rint", apply("divide", apply("subtract", x, left, fuse=False), y))
        quotient = select(is_rounded_up, apply("subtract", quotient, 1), quotient)
        quotient = select(compare("==", y, 0), apply("divide", x, y), quotient)
        left = select(is_rounded_up, apply("add", left, y, fuse=False), left)
        return quotient, select(is_exact, apply("copysign", 0, y), left)
