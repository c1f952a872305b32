"""Asking isl under a time limit."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from xlaviz.check.proofs.limits import Deadline, Undecided
from xlaviz.workers import Workers

WORKERS = Workers(Path(__file__).with_name("worker.py"))


def ask(whole: str, without: Sequence[str], least: bool, deadline: Deadline) -> list[int] | None:
    """Return a point of one isl set that lies in none of the others. A timeout or an interrupt kills the worker."""
    try:
        return WORKERS.ask(deadline.left(), whole, list(without), least)
    except TimeoutError:
        raise deadline.passed() from None
    except EOFError:
        raise Undecided("isl stopped without an answer") from None
