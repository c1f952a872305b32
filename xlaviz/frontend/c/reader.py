"""From libclang's cursors to the tree of `syntax.py`, for one kernel and everything that it mentions."""

from __future__ import annotations

import re
from ctypes import c_double, c_int, c_ulonglong, c_void_p
from pathlib import Path
from typing import Any

from clang import cindex
from clang.cindex import Cursor, CursorKind, Type

from xlaviz import python_syntax
from xlaviz.frontend.c.syntax import TOO_DEEP, Capture, CType, Declaration, Field, Function, Line, SyntaxNode

HEADERS = Path(__file__).with_name("include")
MAX_DEPTH = 500
K: Any = CursorKind
FUNCTIONS = (K.FUNCTION_DECL, K.CXX_METHOD, K.CONSTRUCTOR, K.DESTRUCTOR, K.CONVERSION_FUNCTION, K.FUNCTION_TEMPLATE)

# The Python bindings lack these functions, and some kinds of types and cursors, which are therefore given by number.
_LIBRARY = cindex.conf.lib
for _prototype in (
    ("clang_Cursor_Evaluate", [Cursor], c_void_p),
    ("clang_EvalResult_dispose", [c_void_p], None),
    ("clang_EvalResult_getKind", [c_void_p], c_int),
    ("clang_EvalResult_getAsDouble", [c_void_p], c_double),
    ("clang_EvalResult_getAsUnsigned", [c_void_p], c_ulonglong),
    ("clang_getCursorBinaryOperatorKind", [Cursor], c_int),
    ("clang_getCursorUnaryOperatorKind", [Cursor], c_int),
    ("clang_isInvalidDeclaration", [Cursor], c_int),
    ("clang_Cursor_hasVarDeclGlobalStorage", [Cursor], c_int),
    ("clang_Cursor_isAnonymousRecordDecl", [Cursor], c_int),
    ("clang_Cursor_getVarDeclInitializer", [Cursor], Cursor, Cursor.from_cursor_result),
    ("clang_getSpecializedCursorTemplate", [Cursor], Cursor, Cursor.from_cursor_result),
    ("clang_getUnqualifiedType", [Type], Type, Type.from_result),
    ("clang_getCursorPrettyPrinted", [Cursor, c_void_p], cindex._CXString, cindex._CXString.from_result),
):
    cindex.register_function(_LIBRARY, _prototype, False)

_BINARY = ". .* ->* * / % + - << >> <=> < > <= >= == != & ^ | && || = *= /= %= += -= <<= >>= &= ^= |= ,".split()  # noqa: SIM905
_UNARY = ". x++ x-- ++x --x & * + - ~ ! __real __imag __extension__ co_await".split()  # noqa: SIM905
_FLOATS = {21: "f32", 22: "f64", 23: "f64", 31: "f16", 32: "f16", 39: "bf16"}
_UNSIGNED, _SIGNED = range(4, 12), range(13, 20)
_VOID, _BOOL, _NULL_POINTER, _POINTER, _REFERENCES, _RECORD, _ENUM = 2, 3, 24, 101, (103, 104), 105, 106
_ARRAYS, _UNSUPPORTED_SIZE = (112, 114), 115
_EVALUATED = {106, 107, 110, 130, 136, 143}  # Literals, sizeof and its relatives
_CASTS = {117, 124, 126, 127, 128}
_PLAIN = {  # By CXCursorKind
    111: "parentheses",
    113: "subscript",
    116: "conditional",
    118: "parentheses",
    119: "list",
    123: "zero",
    131: "zero",
    132: "this",
    155: "list",
    202: "block",
    203: "case",
    204: "default",
    208: "do",
    212: "continue",
    213: "break",
    214: "return",
    230: "block",
}
_ADVICE = {
    121: "A statement inside an expression is not supported. Write a __device__ function.",
    134: "`new` is not supported. Use a local or __shared__ array, or pass an array as an argument.",
    135: "`delete` is not supported. Use a local or __shared__ array, or pass an array as an argument.",
    210: "`goto` is not supported. Use break, continue or return, or a flag.",
    280: "__builtin_bit_cast is not supported. Use memcpy, or an intrinsic such as __float_as_int.",
}
_VARIABLES = (K.VAR_DECL, K.PARM_DECL, K.UNEXPOSED_DECL)
_STRING = r'"(?:\\.|[^"\\])*"'


def kind_of(cursor: Cursor) -> int:
    return cursor._kind_id


def has(cursor: Cursor, *kinds: CursorKind) -> bool:
    return any(kind_of(child) == kind.value for child in cursor.get_children() for kind in kinds)


def _is_code(cursor: Cursor) -> bool:
    return 100 <= kind_of(cursor) < 300


def _code_in(cursor: Cursor) -> list[Cursor]:
    return [child for child in cursor.get_children() if _is_code(child)]


def _identity(cursor: Cursor) -> int:
    return cursor.data[0]


def _evaluate(cursor: Cursor) -> int | float | None:
    """Return the value of a constant expression, with an integer's bits read as unsigned."""
    if not (result := _LIBRARY.clang_Cursor_Evaluate(cursor)):
        return None
    getter = {1: _LIBRARY.clang_EvalResult_getAsUnsigned, 2: _LIBRARY.clang_EvalResult_getAsDouble}
    get = getter.get(_LIBRARY.clang_EvalResult_getKind(result))
    value = get(result) if get else None
    _LIBRARY.clang_EvalResult_dispose(result)
    return value


def _text(literal: str) -> str:
    """Decode a string literal as clang prints it: in ASCII, with escapes that Python shares."""
    return python_syntax.literal("b" + literal[literal.index('"') :]).decode(errors="replace")


class Reader:
    def __init__(self) -> None:
        self.types: dict[int, CType] = {}
        self.declarations: dict[int, Declaration] = {}
        self.functions: dict[int, Function] = {}
        self.reached: list[Cursor] = []
        """The definitions of the functions that were read."""
        self.invalid: list[Cursor] = []
        self.files: set[str] = set()
        self._enclosing: list[Cursor] = []
        self._pointers: dict[CType, CType] = {}
        self._depth = 0
        self._void = CType("void", "void", 1)

    def line(self, cursor: Cursor) -> Line | None:
        location = cursor.location
        if location.file is None or (name := location.file.name).startswith(str(HEADERS)):
            return None
        self.files.add(name)
        return name, location.line

    # Types

    def type(self, given: Type) -> CType:
        if not given._kind_id:
            return self._void
        given = _LIBRARY.clang_getUnqualifiedType(given.get_canonical())
        if (known := self.types.get(given.data[0])) is not None:
            return known
        kind = 39 if given.spelling == "__bf16" else given._kind_id  # Version 18 does not yet use its number.
        if kind == _POINTER:
            return self._pointer(self.type(given.get_pointee()))
        if kind == _ENUM:
            return self.type(given.get_declaration().enum_type)
        if kind == _VOID:
            return self._void
        result = self.types[given.data[0]] = CType(given.spelling, "unsupported")
        if kind in _FLOATS or kind == _BOOL or kind in _SIGNED or kind in _UNSIGNED:
            result.kind, result.size = "number", min(8, given.get_size())
            letter = "s" if kind in _SIGNED else "u"
            result.dtype = "pred" if kind == _BOOL else _FLOATS.get(kind, f"{letter}{8 * result.size}")
            result.name = {"f16": "half", "bf16": "nv_bfloat16"}.get(result.dtype, result.name)
            result.alignment = result.size
        elif kind in (_NULL_POINTER, *_REFERENCES):
            result.kind, result.size, result.alignment = "reference" if kind in _REFERENCES else "pointer", 8, 8
            result.element = self._void if kind == _NULL_POINTER else self.type(given.get_pointee())
        elif kind in _ARRAYS:
            element = result.element = self.type(given.get_array_element_type())
            result.kind, result.length = "array", given.get_array_size() if kind == _ARRAYS[0] else None
            result.size, result.alignment = element.size * (result.length or 0), element.alignment
        elif kind == _UNSUPPORTED_SIZE:
            result.name += ", whose size is not a constant,"
        elif kind == _RECORD:
            self._record(given, result)
        return result

    def _pointer(self, element: CType) -> CType:
        return self._pointers.setdefault(element, CType(f"{element.name} *", "pointer", 8, 8, element=element))

    def _record(self, given: Type, result: CType) -> None:
        declaration = given.get_declaration()
        if _LIBRARY.clang_isInvalidDeclaration(declaration):
            self.invalid.append(declaration)
        elif result.name.startswith("(lambda at "):
            result.kind = "closure"
        elif given.get_size() > 0:
            result.kind, result.size, result.alignment = "record", given.get_size(), given.get_align()
            result.is_union, result.is_built_in = declaration.kind == K.UNION_DECL, self.line(declaration) is None
            shown = list(declaration.get_children())
            pattern = _LIBRARY.clang_getSpecializedCursorTemplate(declaration)
            is_hidden = pattern is not None and not any(kind_of(member) < 40 for member in shown)
            for member in pattern.get_children() if is_hidden else shown:
                self._special_member(member, result, is_hidden)
            for member in given.get_fields():
                if member.is_bitfield():
                    result.kind, result.name = "unsupported", f"{result.name}, which has bit fields,"
                    return
                kind, code = self.type(member.type), _code_in(member)
                is_anonymous = _LIBRARY.clang_Cursor_isAnonymousRecordDecl(member.type.get_declaration())
                printed = _LIBRARY.clang_getCursorPrettyPrinted(member, None) if code else ""
                initializer = self.node(code[-1]) if re.search(r" = |\}$", printed) else None
                name = "" if is_anonymous else member.spelling
                result.fields.append(Field(name, kind, member.get_field_offsetof() // 8, initializer))

    def _special_member(self, member: Cursor, record: CType, is_hidden: bool) -> None:
        kind = kind_of(member)
        record.has_constructors |= kind == K.CONSTRUCTOR.value
        if kind == K.CXX_BASE_SPECIFIER.value:
            if is_hidden or record.fields:
                record.has_hidden_parts = True
            else:
                record.fields.append(Field("", self.type(member.type), 0))
        elif kind == K.CXX_METHOD.value and member.is_virtual_method():
            record.kind, record.name = "unsupported", f"{record.name}, which has virtual functions,"
        elif kind == K.DESTRUCTOR.value and has(member, K.CUDADEVICE_ATTR):
            if any(_code_in(body) for body in _code_in(member.get_definition() or member)):
                record.kind, record.name = "unsupported", f"{record.name}, which has a destructor,"
        elif kind == K.CONSTRUCTOR.value and member.is_default_constructor() and not member.is_default_method():
            if is_hidden:
                record.has_hidden_parts = True
            elif has(member, K.CUDADEVICE_ATTR):
                record.constructor = self.function(member)

    # Declarations

    def declaration(self, cursor: Cursor) -> Declaration:
        is_static = _LIBRARY.clang_Cursor_hasVarDeclGlobalStorage(cursor) == 1
        cursor = (cursor.get_definition() or cursor) if is_static else cursor
        if (known := self.declarations.get(_identity(cursor))) is not None:
            return known
        if _LIBRARY.clang_isInvalidDeclaration(cursor):
            self.invalid.append(cursor)
        given = cursor.type.get_canonical()
        if cursor.kind == K.PARM_DECL and given._kind_id in (*_ARRAYS, _UNSUPPORTED_SIZE):
            kind = self._pointer(self.type(given.get_array_element_type()))
        else:
            kind = self.type(given)
        result = Declaration(cursor.spelling, kind, self.line(cursor), "automatic", given.is_const_qualified())
        self.declarations[_identity(cursor)] = result
        if is_static:
            result.position, result.storage = cursor.location.offset, self._storage(cursor, result)
        if (initializer := _LIBRARY.clang_Cursor_getVarDeclInitializer(cursor)) is not None:
            node = result.initializer = self.node(initializer)
            is_implicit = node.kind == "call" and node.detail.is_constructor and len(node.children) == 1
            if is_implicit and initializer.extent.start == cursor.location:
                printed = _LIBRARY.clang_getCursorPrettyPrinted(cursor, None)
                result.initializer = node if node.detail.body or "{}" in printed else None
        return result

    def _storage(self, cursor: Cursor, variable: Declaration) -> Any:
        if has(cursor, K.CUDASHARED_ATTR):
            return "dynamic shared" if cursor.storage_class == cindex.StorageClass.EXTERN else "shared"
        if variable.line is None and has(cursor, K.ANNOTATE_ATTR):
            return "built-in"
        if variable.is_const or has(cursor, K.CUDACONSTANT_ATTR):
            return "constant"
        return "device" if has(cursor, K.CUDADEVICE_ATTR) or cursor.semantic_parent.kind in FUNCTIONS else "host"

    def function(self, declared: Cursor) -> Function:
        cursor = declared.get_definition() or declared
        if (known := self.functions.get(_identity(cursor))) is not None:
            return known
        result = self.functions[_identity(cursor)] = Function(cursor.spelling, self.line(cursor), self._void)
        self.reached.append(cursor)
        if _LIBRARY.clang_isInvalidDeclaration(cursor):
            self.invalid.append(cursor)
        self._enclosing.append(cursor)
        result.result = self.type(cursor.result_type)
        result.parameters = [self.declaration(parameter) for parameter in cursor.get_arguments()]
        result.is_constructor = cursor.kind == K.CONSTRUCTOR
        if cursor.kind != K.FUNCTION_DECL and not cursor.is_static_method():
            result.owner, result.is_defaulted = self.type(cursor.semantic_parent.type), cursor.is_default_method()
            result.is_const = cursor.is_const_method()
        target: Any = None
        for child in () if result.is_defaulted else cursor.get_children():
            kind = kind_of(child)
            if kind == K.ANNOTATE_ATTR.value and child.spelling.startswith("xlaviz ") and not result.line:
                result.intrinsic = child.spelling.removeprefix("xlaviz ")
            elif kind == K.COMPOUND_STMT.value:
                result.body = self.node(child)
            elif kind == K.MEMBER_REF.value:
                target = child.spelling
            elif result.is_constructor and _is_code(child):
                value = self.node(child)
                result.initializers.append((target or value.type, value))
                target = None
        self._enclosing.pop()
        return result

    # Statements and expressions

    def node(self, cursor: Cursor) -> SyntaxNode:
        """libclang gives a parameter such as `float a[]`, and expressions of its type, the type of an array."""
        if self._depth == MAX_DEPTH:
            return SyntaxNode("unsupported", self.type(cursor.type), self.line(cursor), [], TOO_DEEP)
        self._depth += 1
        node = self._node(cursor)
        self._depth -= 1
        if node.type.kind == "array":
            is_derived = node.kind in ("conversion", "parentheses", "binary", "conditional", "unary")
            if node.kind == "variable" or (is_derived and node.detail != "*"):
                source = node.detail if node.kind == "variable" else node.children[-1]
                node.type = (
                    node.type if source.type.kind in ("array", "reference") else self._pointer(node.type.element)
                )
        return node

    def _node(self, cursor: Cursor) -> SyntaxNode:
        kind, line = kind_of(cursor), self.line(cursor)
        node = SyntaxNode("unsupported", self.type(cursor.type) if kind < 200 else self._void, line)
        if kind in _EVALUATED and self._as_constant(cursor, node):
            return node
        if special := _SPECIAL.get(kind):
            special(self, cursor, node)
            return node
        if kind in _PLAIN:
            node.kind = _PLAIN[kind]
        elif kind in (K.BINARY_OPERATOR.value, K.COMPOUND_ASSIGNMENT_OPERATOR.value):
            node.kind, node.detail = "binary", _BINARY[_LIBRARY.clang_getCursorBinaryOperatorKind(cursor)]
        elif kind == K.UNARY_OPERATOR.value:
            node.kind, node.detail = "unary", _UNARY[_LIBRARY.clang_getCursorUnaryOperatorKind(cursor)]
        elif kind == K.STRING_LITERAL.value:
            node.kind, node.detail = "string", _text(cursor.spelling)
        elif kind in (K.UNEXPOSED_STMT.value, K.LABEL_STMT.value):  # A statement with attributes, or with a label
            node.kind = "block"
        else:
            node.detail = _ADVICE.get(kind)
            return node
        code = _code_in(cursor)
        node.children = [self.node(child) for child in (code[-1:] if node.kind == "parentheses" else code)]
        return node

    def _as_constant(self, cursor: Cursor, node: SyntaxNode) -> bool:
        if node.type.kind == "number" and (value := _evaluate(cursor)) is not None:
            node.kind, node.detail = "constant", value
        return node.kind == "constant"

    def _unexposed(self, cursor: Cursor, node: SyntaxNode) -> None:
        """An implicit conversion, a temporary, a designator, `T()`, or something that clang can evaluate."""
        children = list(cursor.get_children())
        code = [child for child in children if _is_code(child)]
        designators = [child.spelling for child in children if kind_of(child) == K.MEMBER_REF.value]
        if len(designators) == 1 and len(code) == 1:
            node.kind, node.detail, node.children = "designated", designators[0], [self.node(code[0])]
        elif len(children) == 1 and code:
            node.kind, node.children = "conversion", [self.node(code[0])]
        elif not self._as_constant(cursor, node) and not code:
            node.kind = "zero"

    def _cast(self, cursor: Cursor, node: SyntaxNode) -> None:
        """A cast to a value holds an implicit conversion, a call or a list. One to a reference holds an object."""
        node.kind, node.children = "cast", [self.node(_code_in(cursor)[-1])]

    def _name(self, cursor: Cursor, node: SyntaxNode) -> None:
        """`detail` is the Declaration or the Function."""
        target = cursor.referenced
        kind = None if target is None else target.kind
        is_variable = kind in _VARIABLES
        is_memory = kind == K.VAR_DECL and has(target, K.CUDASHARED_ATTR)
        if (not is_variable or cursor.type.is_const_qualified()) and not is_memory and self._as_constant(cursor, node):
            return
        if is_variable:
            node.kind, node.detail = "variable", self.declaration(target)
        elif kind in FUNCTIONS:
            node.kind, node.detail = "function", self.function(target)
        elif code := _code_in(cursor):  # A template's parameter holds its argument.
            node.kind, node.children = "parentheses", [self.node(code[0])]

    def _member(self, cursor: Cursor, node: SyntaxNode) -> None:
        """`detail` is the member's name and the record that declares it. With no child, the object is `*this`."""
        target = cursor.referenced
        if target is None or target.kind != K.FIELD_DECL:
            self._name(cursor, node)
        else:
            node.kind, node.detail = "member", (target.spelling, self.type(target.semantic_parent.type))
            node.children = [self.node(child) for child in _code_in(cursor)[:1]]

    def _call(self, cursor: Cursor, node: SyntaxNode) -> None:
        """`detail` is the Function. The first child is the object, or None, and the rest are the arguments."""
        target, arguments, code = cursor.referenced, list(cursor.get_arguments()), _code_in(cursor)
        if target is None or target.kind not in FUNCTIONS:
            if code:
                node.kind, node.children = "indirect call", [self.node(child) for child in (code[0], *arguments)]
            return
        if target.spelling.startswith("__builtin_") and self._as_constant(cursor, node):
            return
        if target.kind == K.FUNCTION_DECL and has(target, K.CUDAGLOBAL_ATTR):
            node.detail = "A kernel cannot launch another here. Make that one a __device__ function, and call it."
            return
        function, instance = self.function(target), None
        if function.owner and not function.is_constructor:
            if len(arguments) > len(function.parameters):  # An operator
                instance = self.node(arguments.pop(0))
            elif code and (objects := _code_in(code[0])) and self.type(objects[0].type).kind != "number":
                instance = self.node(objects[0])
            else:
                instance = SyntaxNode("this", function.owner, node.line)
        declared = list(target.get_arguments())
        for n, argument in enumerate(arguments[: len(declared)]):
            if kind_of(argument) == K.UNEXPOSED_EXPR.value and argument.location.file is None:  # A default argument
                arguments[n] = _LIBRARY.clang_Cursor_getVarDeclInitializer(declared[n]) or argument
        node.kind, node.detail, node.children = "call", function, [instance, *map(self.node, arguments)]

    def _lambda(self, cursor: Cursor, node: SyntaxNode) -> None:
        """`detail` is a list of Captures, in which any variable that the body names is taken to be one."""
        members = list(cursor.type.get_canonical().get_fields())
        node.kind, captures = "lambda", {}
        for name in (child for child in cursor.get_children() if kind_of(child) == K.VARIABLE_REF.value):
            members.remove(member := next(member for member in members if member.location == name.location))
            variable, is_new = self.declaration(name.referenced), name.referenced.location == name.location
            captures[variable] = Capture(variable, member.type._kind_id in _REFERENCES, is_new)
        by_reference = any(member.type._kind_id in _REFERENCES for member in members)
        for name in _code_in(cursor)[-1].walk_preorder():
            target = name.referenced if kind_of(name) == K.DECL_REF_EXPR.value else None
            if target is not None and target.kind in _VARIABLES and target.location.offset <= cursor.location.offset:
                captures.setdefault(variable := self.declaration(target), Capture(variable, by_reference, False))
        node.detail = list(captures.values())

    def _declarations(self, cursor: Cursor, node: SyntaxNode) -> None:
        node.kind = "declarations"
        for child in cursor.get_children():
            if kind_of(child) == K.VAR_DECL.value:
                node.children.append(self._variable(child))
            elif kind_of(child) == K.UNEXPOSED_DECL.value and child.spelling.startswith("["):
                names = [self.declaration(c) for c in child.get_children() if kind_of(c) == K.UNEXPOSED_DECL.value]
                node.children.append(self._variable(child))
                node.children[-1].children = names

    def _variable(self, cursor: Cursor) -> SyntaxNode:
        """`detail` is the Declaration. The children are the Declarations of a structured binding's names."""
        return SyntaxNode("declaration", self._void, self.line(cursor), [], self.declaration(cursor))

    def _parts(self, cursor: Cursor) -> list[SyntaxNode]:
        children = (c for c in cursor.get_children() if _is_code(c) or kind_of(c) == K.VAR_DECL.value)
        return [self.node(child) if _is_code(child) else self._variable(child) for child in children]

    def _conditional_statement(self, cursor: Cursor, node: SyntaxNode) -> None:
        """The children of `if`, `while` and `switch` are a block that runs first, the condition, and the branches."""
        if cursor.kind == K.SWITCH_STMT and ";" in self._printed(cursor, r"\bswitch \("):  # libclang hides that part.
            node.detail = "A statement before a switch's condition is not supported. Move it above the switch."
            return
        node.kind, parts = cursor.kind.name.removesuffix("_STMT").lower(), self._parts(cursor)
        declared = [parts.pop(0)] if parts[0].kind == "declaration" else []
        first = [parts.pop(0)] if len(parts) > 2 and self._has_initializer(cursor, parts) else []
        node.children = [SyntaxNode("block", self._void, node.line, first + declared), *parts]

    def _has_initializer(self, cursor: Cursor, parts: list[SyntaxNode]) -> bool:
        if parts[0].type.dtype == parts[1].type.dtype == "pred" and len(parts) == 3:
            return ";" in self._printed(cursor, r"\bif (?:constexpr )?\(")
        return len(parts) > 3 or parts[0].type.dtype != "pred"

    def _for(self, cursor: Cursor, node: SyntaxNode) -> None:
        """The children are the initializer, the condition, the step and the body. The first three may be None."""
        *parts, body = self._parts(cursor)
        if any(part.kind == "declaration" for part in parts):
            node.detail = "A declaration as a loop's condition is not supported. Declare the variable in the body."
            return
        present = [True] * 3 if len(parts) == 3 else self._printed(cursor, r"\bfor \(").split(";")
        given = iter(parts)
        node.kind, node.children = "for", [*(next(given) if str(part).strip() else None for part in present), body]

    def _range_for(self, cursor: Cursor, node: SyntaxNode) -> None:
        node.kind, node.children = "range for", self._parts(cursor)

    def _asm(self, cursor: Cursor, node: SyntaxNode) -> None:
        """`detail` is the template and each operand's constraint."""
        template, *constraints = map(_text, re.findall(_STRING, self._printed(cursor, r"\basm (?:volatile )?\(")))
        node.kind, node.children = "asm", [self.node(child) for child in _code_in(cursor)]
        node.detail = template, constraints

    def _printed(self, statement: Cursor, opening: str) -> str:
        """Return what a statement has in its parentheses, after macros. Only its function's text shows that."""
        function = self._enclosing[-1]
        kinds = (209, 225) if kind_of(statement) == 209 else (kind_of(statement),)  # Both kinds of `for`
        alike = dict.fromkeys(cursor.data[1] for cursor in function.walk_preorder() if kind_of(cursor) in kinds)
        text = _LIBRARY.clang_getCursorPrettyPrinted(function, None)
        blanked = re.sub(rf"{_STRING}|'(?:\\.|[^'\\])'", lambda match: "_" * len(match[0]), text)
        start = end = list(re.finditer(opening, blanked))[list(alike).index(statement.data[1])].end()
        depth = 1
        while depth := depth + {"(": 1, ")": -1}.get(blanked[end], 0):
            end += 1
        return (text if kind_of(statement) == K.ASM_STMT.value else blanked)[start:end]


_SPECIAL = {
    K.UNEXPOSED_EXPR.value: Reader._unexposed,
    K.DECL_REF_EXPR.value: Reader._name,
    K.MEMBER_REF_EXPR.value: Reader._member,
    K.CALL_EXPR.value: Reader._call,
    K.LAMBDA_EXPR.value: Reader._lambda,
    K.DECL_STMT.value: Reader._declarations,
    K.IF_STMT.value: Reader._conditional_statement,
    K.WHILE_STMT.value: Reader._conditional_statement,
    K.SWITCH_STMT.value: Reader._conditional_statement,
    K.FOR_STMT.value: Reader._for,
    K.CXX_FOR_RANGE_STMT.value: Reader._range_for,
    K.ASM_STMT.value: Reader._asm,
    **dict.fromkeys(_CASTS, Reader._cast),
}
