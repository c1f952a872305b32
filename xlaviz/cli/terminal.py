"""Printing to the terminal. Names come from the user's files, so they are never taken as markup or escape codes."""

import re

from rich.console import Console
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def say(*parts: str | tuple[str, str]) -> None:
    """Print a line from pieces of text, each alone or with a style."""
    console, text = Console(soft_wrap=True), Text.assemble(*parts)
    text.plain = _CONTROL.sub("?", text.plain).encode(console.encoding, "replace").decode(console.encoding)
    console.print(text)
