"""Printing from kernels. A kernel logs its lines to a buffer and Python prints them, so they appear in notebooks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from xlaviz.codegen.log import HEADER, MAX_LINES, log_buffer, record_words
from xlaviz.hlo.shape import F64
from xlaviz.ir.body import Body, Print
from xlaviz.schedule.probes import CONVERSION, promoted

if TYPE_CHECKING:
    from xlaviz.codegen.code import Code
    from xlaviz.runtime.backend import Backend, Launcher, Pointer


def printing_launcher(backend: Backend, code: Code) -> Launcher:
    """Return a launcher that prints at most `MAX_LINES` lines for each launch, sorted by block and thread."""
    launch, body = backend.launcher(code), code.body

    def launch_and_print(pointers: Sequence[Pointer]) -> None:
        log = backend.xp.zeros(log_buffer(body).shape.dims, np.int64)
        launch([*pointers, backend.pointer(log)])
        print_log(body, backend.to_host(log))

    return launch_and_print


def print_log(body: Body, log: np.ndarray) -> None:
    """A hand-written kernel's text is printed as it is. A probe's lines each start with the thread."""
    count, prints = int(log[0]), {statement.number: statement for statement in body.prints}
    records = log[1:].reshape(MAX_LINES, record_words(body))[:count]
    ordered = sorted(records, key=lambda record: tuple(record[:2]))
    texts = [_format(prints[record[HEADER - 1]], record[HEADER:]) for record in ordered]
    if body.is_handwritten:
        for line in "".join(texts).splitlines():
            print(line)
    else:
        for (block, thread, *_), text in zip(ordered, texts, strict=True):
            print(f"block {block}, thread {thread}:", text.rstrip("\n"))
    if count > MAX_LINES:
        print(f"... and {count - MAX_LINES:,} more lines, which were not kept.")


def _format(statement: Print, words: np.ndarray) -> str:
    arguments = zip(words, map(promoted, statement.dtypes), strict=False)

    def convert(conversion: re.Match[str]) -> str:
        if conversion[0] == "%%":
            return "%"
        (word, dtype), letter = next(arguments), conversion["letter"]
        reading = "f8" if dtype is F64 else f"{'i' if letter in 'di' else 'u'}{dtype.bytes}"
        value = word.view(reading) if dtype is F64 else word.astype(reading)
        return f"%{conversion['style']}{letter}" % (value.item() % 256 if letter == "c" else value.item())

    return CONVERSION.sub(convert, statement.format)
