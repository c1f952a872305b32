"""Asking isl under a time limit. Workers are kept for reuse, and each serves one thread at a time."""

from __future__ import annotations

import atexit
import json
import os
import selectors
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from xlaviz.check.proofs.limits import Deadline, Undecided

_idle: list[subprocess.Popen[str]] = []
os.register_at_fork(after_in_child=_idle.clear)


def ask(whole: str, without: Sequence[str], least: bool, deadline: Deadline) -> list[int] | None:
    """Return a point of one isl set that lies in none of the others. A timeout or an interrupt kills the worker."""
    seconds, worker = deadline.left(), _take()
    assert worker.stdin and worker.stdout
    try:
        with suppress(BrokenPipeError):
            print(json.dumps([seconds, whole, list(without), least]), file=worker.stdin, flush=True)
        with selectors.DefaultSelector() as selector:
            selector.register(worker.stdout, selectors.EVENT_READ)
            if not selector.select(seconds):
                raise deadline.passed()
        if not (line := worker.stdout.readline()):
            raise Undecided("isl stopped without an answer")
    except BaseException:
        _end(worker)
        raise
    _idle.append(worker)
    return json.loads(line)


def _take() -> subprocess.Popen[str]:
    with suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _end(worker)
        return worker
    return subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
        start_new_session=True,  # An interrupt from the terminal is for the parent to handle.
    )


def _end(worker: subprocess.Popen[str]) -> None:
    with suppress(BrokenPipeError), worker:
        worker.kill()


@atexit.register
def _end_all() -> None:
    while _idle:
        _end(_idle.pop())
