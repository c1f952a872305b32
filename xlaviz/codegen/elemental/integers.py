"""Integer and pred operations. Where LLVM leaves a result undefined, these give XLA's."""

import operator
from collections.abc import Callable

from llvmlite import ir

from xlaviz.codegen.elemental.number import Number, where


def _safe_divisor(x: Number, y: Number) -> Number:
    """Return 1 where dividing would trap. For MIN / -1 that already gives XLA's answers, MIN and 0."""
    traps = y.equals(0)
    if x.signed:
        traps |= x.equals(-(1 << x.width - 1)) & y.equals(-1)
    return where(traps, 1, y)


def _shift(x: Number, amount: Number, shift: Callable[[Number, Number], Number]) -> Number:
    """Shift, giving 0 for an amount of the width or more.

    The operand is zeroed before the shift. If the result were zeroed after it, LLVM 22 would drop that step in favour
    of PTX's own shift, which reads only 32 bits of the amount.
    """
    return shift(where(amount.with_sign(False) < x.width, x.with_sign(False), 0), amount & x.width - 1)


def _shift_right_arithmetic(x: Number, amount: Number) -> Number:
    return x.with_sign(True) >> where(amount.with_sign(False) < x.width, amount, x.width - 1)


def _power(base: Number, exponent: Number) -> Number:
    """Square and multiply as XLA does: over six bits of the exponent, with both operands read as signed."""
    base, exponent = base.with_sign(True), exponent.with_sign(True)
    result, square = base.like(1), base
    for bit in range(6):
        result = where((exponent & (1 << bit)).differs(0), result * square, result)
        square = square * square
    return where((exponent < 0) & abs(base).differs(1), 0, result)


def _sign(x: Number) -> Number:
    positive = (x > 0).with_sign(False).resize(x.width)
    return where(x < 0, -1, positive) if x.signed else positive


INTEGER_OPS: dict[str, Callable[..., Number]] = {
    "abs": abs,
    "add": operator.add,
    "and": operator.and_,
    "count-leading-zeros": lambda x: x.intrinsic("ctlz", flags=(ir.IntType(1)(0),)),
    "divide": lambda x, y: where(y.equals(0), -1, x / _safe_divisor(x, y)),
    "maximum": lambda x, y: where(x > y, x, y),
    "minimum": lambda x, y: where(x < y, x, y),
    "mulhi": lambda x, y: (x.resize(2 * x.width) * y.resize(2 * x.width) >> x.width).resize(x.width),
    "multiply": operator.mul,
    "negate": operator.neg,
    "not": operator.invert,
    "or": operator.or_,
    "popcnt": lambda x: x.intrinsic("ctpop"),
    "power": _power,
    "remainder": lambda x, y: where(y.equals(0), x, x % _safe_divisor(x, y)),
    "reverse-bits": lambda x: x.intrinsic("bitreverse"),
    "shift-left": lambda x, y: _shift(x, y, operator.lshift),
    "shift-right-arithmetic": _shift_right_arithmetic,
    "shift-right-logical": lambda x, y: _shift(x, y, operator.rshift),
    "sign": _sign,
    "subtract": operator.sub,
    "xor": operator.xor,
}


def _truth(x: Number) -> Number:
    """Return a pred as a truth value, if that is what it was made from."""
    is_widened = getattr(x.value, "opname", None) == "zext" and (source := x.wrap(x.value.operands[0])).width == 1
    return source if is_widened else x


def _logical(operation: Callable[[Number, Number], Number]) -> Callable[[Number, Number], Number]:
    """Work on truth values where both operands are such. A GPU keeps those in predicate registers."""

    def rule(x: Number, y: Number) -> Number:
        a, b = _truth(x), _truth(y)
        return operation(a, b) if a.width == b.width else operation(x, y)

    return rule


PRED_OPS: dict[str, Callable[..., Number]] = {
    **dict.fromkeys(("add", "maximum", "or"), _logical(operator.or_)),
    **dict.fromkeys(("and", "minimum", "multiply"), _logical(operator.and_)),
    "not": lambda x: _truth(x) ^ 1,
    "xor": _logical(operator.xor),
}
