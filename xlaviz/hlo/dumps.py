"""The folders that `--xla_dump_to` writes."""

from __future__ import annotations

import os
import re
from pathlib import Path

from xlaviz.errors import ArgumentError

_DUMP = re.compile(r"(?:^|[._])after_optimizations\.(?:txt|hlo)$")


def find_dump(folder: str | os.PathLike[str]) -> list[Path]:
    """Return the optimised modules in a folder that `--xla_dump_to` wrote, in the order that XLA compiled them."""
    if not os.path.isdir(folder):
        raise ArgumentError(f"There is no folder {os.fspath(folder)!r}.")
    files = sorted(path for path in Path(folder).glob("*") if _DUMP.search(path.name))
    if not files:
        how = (
            "Run the program with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_as_text' and JAX's compilation cache off."
        )
        raise ArgumentError(f"{os.fspath(folder)} has no *after_optimizations.txt file. {how}")
    return files
