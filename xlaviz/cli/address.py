"""`xlaviz address`."""

from argparse import Namespace
from pathlib import Path

from xlaviz.cli.terminal import say
from xlaviz.course import address
from xlaviz.files import atomic_write
from xlaviz.tables import counted


def main(options: Namespace) -> int:
    root = Path.cwd()
    current = address.setting(root)
    url = current if options.url is None else options.url
    changes = address.changes(root, url)
    for path, text in changes.items():
        with atomic_write(path) as draft:
            draft.write_text(text, "utf-8")
    say(f"The address is {url or 'not set'}. Rewrote {counted(len(changes), 'file')}.")
    if url and (root / "notebooks" / "assignments" / "template").is_dir():
        say("This repository holds the solutions. For a class, publish the course's students/binder folder instead.")
    return 0
