"""Parses Python, in one thread at a time and without its warnings.

Early releases of Python 3.11 raise a `SystemError` if two threads build syntax trees at once. All threads also share
the warning filters.
"""

import ast
import symtable
import warnings
from threading import RLock
from typing import Any

_LOCK = RLock()


def parse(code: str) -> ast.Module:
    with _LOCK, warnings.catch_warnings(action="ignore"):
        return ast.parse(code)


def symbol_table(code: str) -> symtable.SymbolTable:
    with _LOCK, warnings.catch_warnings(action="ignore"):
        return symtable.symtable(code, "<cell>", "exec")


def literal(text: str) -> Any:
    with _LOCK:
        return ast.literal_eval(text)
