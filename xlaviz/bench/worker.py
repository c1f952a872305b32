"""Running jobs in another process, so that the benchmark outlives a crash or a hang."""

import multiprocessing
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from xlaviz.errors import summarize

Job = Callable[[], dict[str, Any]]


class Worker:
    """A process that starts when it is needed. A failure ends it, since some CUDA errors last as long as a process."""

    def __init__(self) -> None:
        self._running: tuple[BaseProcess, Connection] | None = None

    def run(self, job: Job, timeout: float) -> dict[str, Any]:
        """Return the job's record, or one that has only an "error"."""
        process, connection = self._running = self._running or _start()
        try:
            connection.send(job)
            record = connection.recv() if connection.poll(timeout) else {"error": f"no answer in {timeout:.0f} s"}
        except (EOFError, ConnectionError):
            process.join()
            record = {"error": f"the process ended with status {process.exitcode}"}
        if "error" in record:
            self.close()
        return record

    def close(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            process.kill()
            process.join()
            connection.close()


def _start() -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")  # CUDA does not work in a forked process.
    ours, theirs = context.Pipe()
    with theirs:
        process = context.Process(target=_serve, args=(theirs,))
        process.start()
    return process, ours


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends this process.
    with suppress(EOFError, ConnectionError):
        while True:
            job = connection.recv()
            try:
                record = job()
            except Exception as error:
                record = {"error": summarize(error)}
            connection.send(record)
