"""Parsing and printing the values of constants."""

from __future__ import annotations

import re

import numpy as np

from xlaviz.errors import brief
from xlaviz.hlo.limits import MAX_TEXT_BYTES
from xlaviz.hlo.scanner import TextError, without_comments
from xlaviz.hlo.shape import DType, Shape

_ELEMENT = re.compile(r"\([^(){}]*+\)|[^\s{},()]++(?:\(\w*+\))?")
_FLOAT = re.compile(r"[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|inf|nan)")
_INTEGER = re.compile(r"[-+]?[0-9]{1,20}")
_NAN_PAYLOAD = re.compile(r"(?<=nan)\(0x[0-9a-fA-F]++\)")
_TRUTH = {"true": True, "false": False, "1": True, "0": False}


def parse_literal(text: str, shape: Shape) -> np.ndarray | None:
    """Return a read-only array in logical order, or None for the `{...}` of a dump that left it out.

    One bare value fills the whole array.

    >>> from xlaviz.hlo.shape import F32
    >>> parse_literal("{-0, nan, -inf}", Shape.array(F32, [3]))
    array([ -0.,  nan, -inf], dtype=float32)
    """
    text = _NAN_PAYLOAD.sub("", without_comments(text))
    if "..." in text or shape.dtype.kind == "other":
        return None
    elements = _ELEMENT.findall(text)
    if elements == [text.strip()] and shape.rank and shape.bytes <= MAX_TEXT_BYTES:
        return np.broadcast_to(_values(elements, shape.dtype).reshape(()), shape.dims)
    if len(elements) != shape.size:
        raise TextError(f"{shape} has {shape.size} elements, but the constant lists {len(elements)}.")
    if elements and "".join(_ELEMENT.sub("x", text).split()) != _nest(["x"] * shape.size, shape.dims, ","):
        raise TextError(f"the braces and commas of the constant do not match {shape}.")
    array = _values(elements, shape.dtype).reshape(shape.dims)
    array.flags.writeable = False
    return array


def format_literal(literal: np.ndarray | None) -> str:
    """Return text that parses back to the same values.

    >>> format_literal(np.float32([[0.1, -0.0], [np.inf, 3]]))
    '{{0.1, -0}, {inf, 3}}'
    """
    if literal is None:
        return "{...}"
    return _nest([_format(value) for value in literal.flat], literal.shape, ", ") if literal.size else "{}"


def _format(value: np.generic) -> str:
    if isinstance(value, np.complexfloating):
        return f"({_format(value.real)}, {_format(value.imag)})"
    text = str(value).lower().removesuffix(".0")
    return "-nan" if text == "nan" and np.signbit(value) else text


def _nest(items: list[str], dims: tuple[int, ...], comma: str) -> str:
    for size in reversed(dims):
        items = ["{" + comma.join(items[start : start + size]) + "}" for start in range(0, len(items), size)]
    return items[0]


def _values(elements: list[str], dtype: DType) -> np.ndarray:
    if dtype.kind == "pred":
        _require_all([element in _TRUTH for element in elements], elements, "is not true or false")
        return np.array([_TRUTH[element] for element in elements], bool)
    if dtype.is_integer:
        _require_all([bool(_INTEGER.fullmatch(element)) for element in elements], elements, "is not an integer")
        numbers, (least, most) = list(map(int, elements)), dtype.limits
        _require_all([least <= n <= most for n in numbers], elements, f"does not fit in {dtype}")
        return np.array(numbers, dtype.numpy)
    if dtype.kind == "complex":
        pairs = [element[1:-1].split(",") if element[0] == "(" else [element, "0"] for element in elements]
        _require_all([len(pair) == 2 for pair in pairs], elements, "is not a pair (real, imaginary)")
        parts = [part.strip() for pair in pairs for part in pair]
        return _floats(parts, np.finfo(dtype.numpy).dtype, dtype).view(dtype.numpy)
    return _floats(elements, dtype.numpy, dtype)


def _floats(elements: list[str], storage: np.dtype, dtype: DType) -> np.ndarray:
    _require_all([bool(_FLOAT.fullmatch(element)) for element in elements], elements, "is not a number")
    wide = np.array(list(map(float, elements)))
    with np.errstate(all="ignore"):
        values = wide.astype(storage)
        _require_all((np.isinf(values) == np.isinf(wide)).tolist(), elements, f"does not fit in {dtype}")
    return values


def _require_all(fine: list[bool], elements: list[str], problem: str) -> None:
    if not all(fine):
        raise TextError(f"{brief(elements[fine.index(False)])} {problem}.")
