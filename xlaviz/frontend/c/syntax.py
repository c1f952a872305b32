"""The part of clang's typed syntax tree that one kernel needs, as plain data that can pass between processes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Line = tuple[str, int]
"""A file's name and a line's number."""
TOO_DEEP = "The code is nested too deeply here. Split it into several statements."


@dataclass(eq=False, repr=False)
class CType:
    """A canonical type without qualifiers. There is one object for each, so `is` compares them."""

    name: str
    kind: Literal["number", "pointer", "reference", "array", "record", "closure", "void", "unsupported"]
    size: int = 0
    alignment: int = 1
    dtype: str = ""
    """A number's type, as HLO names it."""
    element: Any = None
    """The type that a pointer, a reference or an array is of."""
    length: int | None = None
    fields: list[Field] = field(default_factory=list)
    """A record's visible base class, and then its members."""
    is_union: bool = False
    is_built_in: bool = False
    constructor: Function | None = None
    """The constructor without arguments, if the source defines one."""
    has_constructors: bool = False
    has_hidden_parts: bool = False
    """Whether it has a base class or a default constructor that libclang does not show, as in a template's instance."""


class Field(NamedTuple):
    name: str
    """Empty for a base class, and for an anonymous struct or union."""
    type: CType
    offset: int
    initializer: SyntaxNode | None = None


@dataclass(eq=False, repr=False)
class Declaration:
    """A variable or a parameter."""

    name: str
    type: CType
    line: Line | None
    storage: Literal["automatic", "shared", "dynamic shared", "constant", "device", "host", "built-in"]
    is_const: bool = False
    initializer: SyntaxNode | None = None
    position: int = 0
    """Where it is in its file."""


@dataclass(eq=False, repr=False)
class Function:
    name: str
    line: Line | None
    result: CType
    parameters: list[Declaration] = field(default_factory=list)
    body: SyntaxNode | None = None
    intrinsic: str = ""
    """What the annotation in the built-in headers says that it does."""
    owner: CType | None = None
    """The type of `*this`."""
    is_constructor: bool = False
    is_defaulted: bool = False
    is_const: bool = False
    initializers: list[tuple[str | CType, SyntaxNode]] = field(default_factory=list)
    """A constructor's initializers, each for a member's name or for a class."""


@dataclass(eq=False, repr=False, slots=True)
class SyntaxNode:
    """An expression or a statement. `kind` is one of those in `reader.py`, which also describes each `detail`."""

    kind: str
    type: CType
    line: Line | None
    """None inside the built-in headers, whose code counts as part of the line that calls it."""
    children: list[Any] = field(default_factory=list)
    detail: Any = None


class Capture(NamedTuple):
    variable: Declaration
    by_reference: bool
    is_new: bool
    """Whether the lambda declares it, as in `[twice = 2 * n]`."""


class ParseRequest(NamedTuple):
    file: str
    text: str
    options: tuple[str, ...]
    name: str | None
    argument_types: tuple[str, ...] | None
    """The examples' C types, which choose among overloads and templates' instances. None asks only for the names."""


class Problem(NamedTuple):
    message: str
    line: Line | None = None


class Parsed(NamedTuple):
    """The answer to a request: a kernel or a problem, and the text of the user's files."""

    names: list[str]
    sources: dict[str, str]
    kernel: Function | None = None
    globals: tuple[Declaration, ...] = ()
    """The `__constant__` and `__device__` variables that the kernel mentions."""
    problem: Problem | None = None
