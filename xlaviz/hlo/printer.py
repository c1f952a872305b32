"""Printing HLO as text that `parse` reads back."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from xlaviz.hlo import ops
from xlaviz.hlo.attributes import CODECS, VERBATIM, quote
from xlaviz.hlo.literal import format_literal
from xlaviz.hlo.module import Computation, Instruction, Module, post_order

Named = TypeVar("Named", Instruction, Computation)
Namer = Callable[[Any], str]

_ANNOTATION_ATTRIBUTES = frozenset(("control-predecessors", "frontend_attributes", "origin", "sharding", "statistics"))
_FINGERPRINTS: WeakKeyDictionary[Computation, str] = WeakKeyDictionary()


def format_instruction(instruction: Instruction) -> str:
    """Return one line of HLO, without metadata and without attributes that have their default value.

    >>> from xlaviz.hlo.parser import parse
    >>> format_instruction(parse("x = f32[8] parameter(0)  y = f32[3] slice(x), slice={[1:7:2]}").root)
    '%y = f32[3]{0} slice(%x), slice={[1:7:2]}'
    """
    return _line(instruction, _own_name, _own_name)


def format_computation(computation: Computation) -> str:
    """Return the text of a computation, preceded by those that it calls so that it can be parsed."""
    return _blocks(computation, "")


def format_module(module: Module) -> str:
    header = "".join(f", {key}={_value(key, value, _own_name)}" for key, value in module.attributes.items())
    return f"HloModule {_identifier(module.name)}{header}\n\n{_blocks(module.entry, 'ENTRY ')}\n"


def fingerprint(computation: Computation) -> str:
    """Return a digest that is equal for computations that differ only in names, metadata and order of lines."""
    if computation not in _FINGERPRINTS:
        instructions = post_order([*computation.parameters, computation.root])
        numbers = {instruction: str(number) for number, instruction in enumerate(instructions)}
        digest = hashlib.blake2b(numbers[computation.root].encode(), digest_size=16)
        for i in instructions:
            attributes = _attributes(i, fingerprint, sorted(i.attributes.keys() - _ANNOTATION_ATTRIBUTES))
            digest.update(repr((i.opcode, i.shape, [numbers[o] for o in i.operands], attributes)).encode())
            if i.opcode == "constant" and i["literal"] is not None:
                digest.update(i["literal"].tobytes())
        _FINGERPRINTS[computation] = digest.hexdigest()
    return _FINGERPRINTS[computation]


def _own_name(item: Instruction | Computation) -> str:
    return item.name


def _identifier(name: str) -> str:
    return re.sub(r"[^\w.\-]|^(?![A-Za-z_])", "_", name)


def _unique_names(items: Iterable[Named]) -> Namer:
    """Return a function that gives each item a unique name. The passes may leave duplicates, but text cannot."""
    names: dict[str, Named] = {}
    for item in items:
        name = _identifier(item.name)
        while name in names:
            name += f".{len(names)}"
        names[name] = item
    return {item: name for name, item in names.items()}.__getitem__


def _blocks(last: Computation, mark: str) -> str:
    computations = last.with_callees
    callee_name, blocks = _unique_names(computations), []
    for computation in computations:
        name = _unique_names(computation.instructions)
        lines = [
            f"  {'ROOT ' * (i is computation.root)}{_line(i, name, callee_name)}" for i in computation.instructions
        ]
        blocks.append("\n".join((f"{mark * (computation is last)}%{callee_name(computation)} {{", *lines, "}")))
    return "\n\n".join(blocks)


def _line(i: Instruction, name: Namer, callee_name: Namer) -> str:
    if i.opcode == "parameter":
        inside = str(i["number"])
    elif i.opcode == "constant":
        inside = format_literal(i["literal"])
    else:
        inside = ", ".join(f"%{name(operand)}" for operand in i.operands)
    return f"%{name(i)} = {i.shape} {i.opcode}({inside}){_attributes(i, callee_name, i.attributes)}"


def _attributes(i: Instruction, callee_name: Namer, keys: Iterable[str]) -> str:
    """XLA's own parser insists on some attributes even when they are empty, so those are always written."""
    defaults = ops.defaults(i.opcode)
    inline = {"parameter": "number", "constant": "literal"}.get(i.opcode)
    always = ("kind", "dimensions", "collapsed_slice_dims", "inserted_window_dims", "largest", "algorithm")
    shown = [key for key in keys if key != inline and (key in always or i[key] != defaults.get(key))]
    return "".join(f", {key}={_value(key, i[key], callee_name)}" for key in shown)


def _value(key: str, value: Any, callee_name: Namer) -> str:
    if isinstance(value, Computation):
        return f"%{callee_name(value)}"
    if isinstance(value, Instruction):
        return quote(value.name)
    if isinstance(value, tuple) and key not in CODECS:
        return "{" + ", ".join(_value(key, item, callee_name) for item in value) + "}"
    return CODECS.get(key, VERBATIM).encode(value)
