"""The stack-frame tables at the top of a dump, which lead from an instruction to a line of Python."""

from __future__ import annotations

import re

from xlaviz.hlo.attributes import fields, unquote
from xlaviz.hlo.scanner import GAP, STRING, Scanner

_TITLE = re.compile(rf"{GAP}(FileNames|FunctionNames|FileLocations|StackFrames)\b(?!\s*+[({{=])")
_ROW = re.compile(rf"{GAP}([0-9]++)\s++({STRING}|\{{[^{{}}]*+\}})")
_LIBRARY = re.compile(r"[/\\](?:site|dist)-packages[/\\]")

SourceLine = tuple[str, int]


def debug_number(text: str | None) -> int:
    """Return a number from the debug information, or 0 if it is missing or malformed."""
    return int(text) if text and text.isdecimal() and len(text) < 12 else 0


def read_frames(scanner: Scanner) -> dict[str, SourceLine]:
    """Return the file and line of each frame id.

    It is the innermost place in the stack that is outside installed libraries or, if there is none, the innermost of
    all.
    """
    tables: dict[str, dict[str, str]] = {"FileNames": {}, "FileLocations": {}, "StackFrames": {}}
    while title := scanner.match(_TITLE):
        table = tables.setdefault(title[1], {})
        while row := scanner.match(_ROW):
            table[row[1]] = row[2]
    # Some versions of XLA print every parent's id one too high. The first frame has no parent, so it shows which.
    shift = debug_number(fields(tables["StackFrames"].get("1", "")).get("parent_frame_id"))
    places: dict[str, SourceLine] = {}
    for frame_id, text in tables["StackFrames"].items():
        frame = fields(text)
        location = fields(tables["FileLocations"].get(frame.get("file_location_id", ""), ""))
        own = unquote(tables["FileNames"].get(location.get("file_name_id", ""), "")), debug_number(location.get("line"))
        caller = places.get(str(debug_number(frame.get("parent_frame_id")) - shift), own)
        places[frame_id] = caller if _LIBRARY.search(own[0]) and not _LIBRARY.search(caller[0]) else own
    return places
