"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from xlaviz.errors import ArgumentError


def require_writable(path: Path, *inputs: Path | None) -> None:
    """Refuse an output before the work is done, not after."""
    if not os.path.isdir(path.parent):
        raise ArgumentError(f"Cannot write {path}: there is no folder {path.parent}.")
    if os.path.exists(path) and not path.is_file():
        raise ArgumentError(f"Cannot write {path}: it is not a plain file.")
    if os.path.exists(path) and any(source and source.exists() and path.samefile(source) for source in inputs):
        raise ArgumentError(f"Will not write over {path}, which is an input.")


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yield where to write what takes a file's place when the block ends. After an error, the file is as it was."""
    require_writable(path)
    try:
        target = Path(os.path.realpath(path))
        with TemporaryDirectory(dir=target.parent, prefix=".xlaviz-") as folder:
            yield (draft := Path(folder, target.name))
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
    except OSError as error:
        raise ArgumentError(f"Cannot write {path}: {error.strerror}.") from None
