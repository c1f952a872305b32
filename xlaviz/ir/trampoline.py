"""Recursion without Python's stack, for walks over chains of thousands of operations."""

from collections.abc import Generator, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

Task = Generator[Any, Any, T]
"""A function that calls itself, or another like it, as `result = yield other(...)`."""


def finish(task: Task[T]) -> T:
    """Run a task to its end.

    >>> def depth(n):
    ...     return 0 if n == 0 else 1 + (yield depth(n - 1))
    >>> finish(depth(50_000))
    50000
    """
    stack = [task]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as done:
            stack.pop()
            result = done.value
    return result


def each(tasks: Iterable[Task[T]]) -> Task[list[T]]:
    """Run tasks in turn, and return their results. A comprehension cannot yield."""
    results = []
    for task in tasks:
        results.append((yield task))
    return results
