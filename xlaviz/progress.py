"""One line that says what long work is under way. It comes after a moment, and is wiped when the work ends."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread, current_thread, main_thread
from typing import TextIO

PATIENCE, INTERVAL = 2.0, 0.5
"""Seconds until the line is first drawn, and between later drawings."""
WIDTH = 79

Share = Callable[[], float]

_under_way: list[tuple[str, Share | None]] = []
"""The main thread's work, outermost first."""


@contextmanager
def progress(what: str, done: Share | None = None) -> Iterator[None]:
    """Show `what`, the share that is `done`, and the time so far. Work inside other work adds to its line."""
    if current_thread() is not main_thread() or (screen := _screen()) is None:
        yield
        return
    ended, depth = Event(), len(_under_way)
    painter = Thread(target=_paint, args=(screen, ended), name="xlaviz progress", daemon=True)
    try:
        _under_way.append((what, done))
        if not depth:
            painter.start()
        yield
    finally:
        ended.set()
        del _under_way[depth:]
        if painter.is_alive():
            painter.join()


def _screen() -> TextIO | None:
    """A notebook gets stdout, since nbgrader gives no marks to a cell that writes to stderr. A pipe gets nothing.

    Nor does a notebook that is being run to be stored, with XLAVIZ_WIDGETS=0: the wiped line would stay in its file.
    """
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return None if os.environ.get("XLAVIZ_WIDGETS") == "0" else sys.stdout
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None


def _paint(screen: TextIO, ended: Event) -> None:
    start = time.monotonic()
    if ended.wait(PATIENCE):
        return
    while not ended.is_set():
        words = ", ".join(f"{what} {done():.0%}" if done else what for what, done in list(_under_way))
        line = "".join(filter(str.isprintable, f"{time.monotonic() - start:.0f} s: {words}"))
        print(f"\r{line:{WIDTH}.{WIDTH}}", end="", file=screen, flush=True)
        ended.wait(INTERVAL)
    print(f"\r{'':{WIDTH}}\r", end="", file=screen, flush=True)
