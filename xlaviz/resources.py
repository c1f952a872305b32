"""Where the files that are not Python live."""

from pathlib import Path
from typing import Literal


def folder(name: Literal["widgets", "notebooks", "binder"]) -> Path:
    """Return a folder that a wheel holds inside the package, and a checkout beside it.

    >>> folder("widgets").is_dir()
    True
    """
    package = Path(__file__).parent
    packed = package / "_data" / name
    return packed if packed.is_dir() else package.parent / name
