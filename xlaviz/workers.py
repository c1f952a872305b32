"""Processes for native libraries that can crash or never return. Each is reused, and serves one thread at a time."""

from __future__ import annotations

import atexit
import os
import pickle
import selectors
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any


class Workers:
    """Processes that run a script which calls `serve`."""

    def __init__(self, script: Path) -> None:
        self.script = script
        self.idle: list[subprocess.Popen[bytes]] = []
        os.register_at_fork(after_in_child=self.idle.clear)
        atexit.register(self.close)

    def ask(self, seconds: float, *arguments: object) -> Any:
        """Call the served function. Raise TimeoutError after `seconds`, and EOFError if its process ends."""
        worker = self._take()
        assert worker.stdin and worker.stdout
        try:
            with suppress(BrokenPipeError):
                pickle.dump((seconds, arguments), worker.stdin)
                worker.stdin.flush()
            with selectors.DefaultSelector() as selector:
                selector.register(worker.stdout, selectors.EVENT_READ)
                if not selector.select(seconds):
                    raise TimeoutError
            answer = pickle.load(worker.stdout)
        except BaseException:
            _end(worker)
            raise
        self.idle.append(worker)
        return answer

    def close(self) -> None:
        while self.idle:
            _end(self.idle.pop())

    def _take(self) -> subprocess.Popen[bytes]:
        with suppress(IndexError):
            while (worker := self.idle.pop()).poll() is not None:
                _end(worker)
            return worker
        return subprocess.Popen(
            [sys.executable, "-P", self.script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
            start_new_session=True,  # An interrupt from the terminal is for the parent to handle.
        )


def _end(worker: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), worker:
        worker.kill()


def serve(function: Callable[..., object]) -> None:
    """Answer the parent's calls until it closes the pipe."""
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        seconds, arguments = pickle.load(sys.stdin.buffer)
        signal.alarm(int(seconds) + 2)  # Ends this process even if its parent is killed meanwhile.
        sys.stdout.buffer.write(pickle.dumps(function(*arguments)))
        sys.stdout.buffer.flush()
        signal.alarm(0)
