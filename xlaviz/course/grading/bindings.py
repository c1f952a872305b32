"""Which global names a piece of Python defines and uses. Nothing here runs the code."""

import ast
import symtable
from collections.abc import Iterator
from functools import lru_cache

from IPython.core.inputtransformer2 import TransformerManager

from xlaviz import python_syntax
from xlaviz.program.magic import declared_kernels

_INTROSPECTION = {
    *("__main__", "builtins", "ctypes", "gc", "importlib", "inspect", "os", "posix", "signal", "subprocess", "sys"),
    *("__builtins__", "__import__", "eval", "exec", "getattr", "globals", "open", "setattr", "vars"),
    *("f_back", "gi_frame", "linecache", "tb_frame", "traceback"),
}
_ORDINARY_ATTRIBUTES = {"__doc__", "__init__", "__name__", "_asdict", "_fields", "_replace"}
_CACHED = 512
"""How many cells are kept parsed. A class's notebooks have most of their cells in common."""


@lru_cache(_CACHED)
def as_python(cell: str) -> str:
    """Return a cell with IPython's magics rewritten as calls."""
    try:
        return str(TransformerManager().transform_cell(cell))
    except (RuntimeError, SyntaxError, ValueError):
        return cell


@lru_cache(_CACHED)
def statements(code: str) -> list[ast.stmt]:
    """Return the top-level statements, or none if the code does not compile."""
    try:
        body = python_syntax.parse(code).body
        python_syntax.symbol_table(ast.unparse(ast.Module(body, [])))
    except (MemoryError, RecursionError, SyntaxError, ValueError):
        return []
    return body


def _symbols(code: str) -> Iterator[tuple[symtable.Symbol, bool]]:
    """Yield the global symbols of every scope, each with whether that scope is the top level."""
    tables = [top := python_syntax.symbol_table(code if statements(code) else "")]
    for table in tables:
        tables += table.get_children()
        yield from ((symbol, table is top) for symbol in table.get_symbols() if table is top or symbol.is_global())


@lru_cache(_CACHED)
def _nodes(code: str) -> list[ast.AST]:
    return [node for statement in statements(code) for node in ast.walk(statement)]


def bound_names(code: str) -> set[str]:
    """Return the global names that the top level assigns, defines or imports.

    >>> sorted(bound_names("import numpy as np\\ndef f(x): y = x\\nfor i in z: pass"))
    ['f', 'i', 'np']
    >>> bound_names(as_python("%%cuda\\n__global__ void __launch_bounds__(64) fill(int* x) { *x = abs(-1); }"))
    {'fill'}
    """
    names = {s.get_name() for s, is_top in _symbols(code) if is_top and (s.is_assigned() or s.is_imported())}
    return names.union(*map(_kernel_names, statements(code) if "__global__" in code else ()))


def _kernel_names(statement: ast.stmt) -> set[str]:
    """Return the kernels that a statement defines, if it is a `%%cuda` cell."""
    match statement:
        case ast.Expr(
            ast.Call(ast.Attribute(attr="run_cell_magic"), [ast.Constant("cuda"), _, ast.Constant(str(text))])
        ):
            return declared_kernels(text)
    return set()


def imported_names(code: str) -> set[str]:
    return {symbol.get_name() for symbol, is_top in _symbols(code) if is_top and symbol.is_imported()}


def used_names(code: str) -> set[str]:
    """Return the global names that any scope reads.

    >>> sorted(used_names("def f(x): return g(x) + n"))
    ['g', 'n']
    """
    updated = {n.target.id for n in _nodes(code) if isinstance(n, ast.AugAssign) and isinstance(n.target, ast.Name)}
    return updated | {symbol.get_name() for symbol, _ in _symbols(code) if symbol.is_referenced()}


def mutated_names(code: str) -> set[str]:
    """Return the variables that the code may change in place.

    >>> sorted(mutated_names("table[0] = 1\\nrows.append(table)\\nprint(other.size)"))
    ['rows', 'table']
    """
    names = set()
    for node in _nodes(code):
        target: ast.AST | None = None
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            target = node.value.func
        elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            target = node
        while isinstance(target, ast.Attribute | ast.Subscript):
            if isinstance(target := target.value, ast.Name):
                names.add(target.id)
    return names


def imported_modules(code: str) -> set[str]:
    plain = {alias.name for node in _nodes(code) if isinstance(node, ast.Import) for alias in node.names}
    return plain | {node.module for node in _nodes(code) if isinstance(node, ast.ImportFrom) and node.module}


def library_names(code: str) -> set[str]:
    """Return the full names of what the code imports, and of the attributes that it takes from those.

    >>> sorted(library_names("import numpy as np\\nnp.testing.assert_equal(x.shape, ())"))
    ['numpy', 'numpy.testing', 'numpy.testing.assert_equal']
    """
    nodes, imports = _nodes(code), {}
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            imports[alias.asname or alias.name] = ".".join(filter(None, [getattr(node, "module", ""), alias.name]))
    paths = (ast.unparse(node).partition(".") for node in nodes if isinstance(node, ast.Attribute))
    return {*imports.values(), *(f"{imports[root]}.{rest}" for root, _, rest in paths if root in imports)}


def assigned_attributes(code: str) -> set[str]:
    return {node.attr for node in _nodes(code) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}


def introspection(code: str) -> set[str]:
    """Return the names by which code could reach the tests' internals or XLA's schedule.

    >>> sorted(introspection("import os.path\\nx = a5._roles()"))
    ['_roles', 'os']
    """
    attributes = {node.attr for node in _nodes(code) if isinstance(node, ast.Attribute)}
    attributes |= {alias.name for node in _nodes(code) if isinstance(node, ast.ImportFrom) for alias in node.names}
    private = {name for name in attributes if name.startswith("_")} - _ORDINARY_ATTRIBUTES
    modules = {module.partition(".")[0] for module in imported_modules(code)}
    private |= attributes & {"steps", "actions"}  # of a schedule that an emitter wrote
    return private | (used_names(code) | modules | attributes) & _INTROSPECTION
