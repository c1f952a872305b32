"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from xlaviz.errors import ArgumentError


def require_writable(path: Path) -> None:
    """Raise an error unless the path is a plain file, or a new name in a folder that exists."""
    if not os.path.isdir(path.parent):
        raise ArgumentError(f"Cannot write {path}: there is no folder {path.parent}.")
    if os.path.exists(path) and not path.is_file():
        raise ArgumentError(f"Cannot write {path}: it is not a plain file.")


def require_replaceable(path: Path, is_earlier_output: Callable[[Path], bool], *inputs: Path | None) -> None:
    """Raise an error unless a command's output would replace nothing, an empty file, or its own earlier output."""
    require_writable(path)
    if not os.path.exists(path):
        return
    if any(source and source.exists() and path.samefile(source) for source in inputs):
        raise ArgumentError(f"Will not write over {path}, which is an input.")
    if path.stat().st_size and not is_earlier_output(path):
        raise ArgumentError(
            f"Will not write over {path}, which is not an earlier output of this command. "
            "Give the output another name, or delete that file first."
        )


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` when the block ends. After an error, `path` is unchanged."""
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
