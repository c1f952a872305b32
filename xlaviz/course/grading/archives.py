"""Listing the files in an inbox, including those in zip archives. Nothing is unpacked onto the disk."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from xlaviz.course import notebooks

MAX_BYTES = 64 << 20
MAX_NESTING = 3


class InboxFile(NamedTuple):
    label: str
    """Its path, for messages."""
    parts: tuple[str, ...]
    """Its path within the inbox. An archive counts as a folder, named without `.zip`."""
    content: bytes = b""
    problem: str = ""


def walk(inbox: Path, skip: Path) -> Iterator[InboxFile]:
    """Yield every file in a folder or an archive, or the file itself, except what lies in the folder `skip`."""
    parts = () if inbox.is_dir() or inbox.suffix.lower() == ".zip" else (inbox.name,)
    yield from _path(inbox, parts, {skip.resolve()} - {inbox.resolve()})


def _path(path: Path, parts: tuple[str, ...], visited: set[Path]) -> Iterator[InboxFile]:
    try:
        if path.is_dir():
            for child in sorted(path.iterdir()) if path.resolve() not in visited else ():
                if not notebooks.is_system_file(Path(child.name)):
                    yield from _path(child, (*parts, child.name), visited | {path.resolve()})
        elif not path.is_file():
            yield InboxFile(str(path), parts, problem="is not a plain file")
        else:
            with path.open("rb") as file:
                yield from _file(str(path), parts, file, 0)
    except OSError as error:
        yield InboxFile(str(path), parts, problem=f"cannot be read: {error.strerror}")


def _file(label: str, parts: tuple[str, ...], file: IO[bytes], depth: int) -> Iterator[InboxFile]:
    is_archive = label.lower().endswith(".zip")
    if is_archive and depth == 0:
        yield from _archive(label, parts, file, depth)
    elif len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        yield InboxFile(label, parts, problem=f"is larger than {MAX_BYTES >> 20} MB")
    elif is_archive and depth < MAX_NESTING:
        yield from _archive(label, parts, io.BytesIO(content), depth)
    else:
        yield InboxFile(label, parts, content)


def _archive(label: str, parts: tuple[str, ...], file: IO[bytes], depth: int) -> Iterator[InboxFile]:
    unreadable = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, RuntimeError, ValueError)
    folder = (*parts[:-1], parts[-1][: -len(".zip")]) if parts else ()
    try:
        archive = zipfile.ZipFile(file)
    except unreadable as error:
        yield InboxFile(label, parts, problem=f"is not a zip archive that can be read: {error}")
        return
    packed = sum(member.compress_size for member in archive.infolist())
    if (size := sum(member.file_size for member in archive.infolist())) > max(4 * MAX_BYTES, 100 * packed):
        yield InboxFile(label, parts, problem=f"would unpack to {size >> 20} MB")
        return
    for member in archive.infolist():
        name = Path(_member_name(member).replace("\\", "/").lstrip("/"))
        if not member.is_dir() and name.parts and not notebooks.is_system_file(name):
            try:
                with archive.open(member) as inner:
                    yield from _file(f"{label}/{name}", (*folder, *name.parts), inner, depth + 1)
            except unreadable as error:
                yield InboxFile(f"{label}/{name}", (*folder, *name.parts), problem=f"cannot be read: {error}")


def _member_name(member: zipfile.ZipInfo) -> str:
    """Many archivers write names in UTF-8 without setting the flag that says so."""
    with suppress(UnicodeError):
        if not member.flag_bits & 0x800:
            return member.filename.encode("cp437").decode()
    return member.filename
