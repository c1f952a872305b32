"""Deferring the release of loaded code from the moment when its owner is freed to the next load."""

import weakref
from collections import deque
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")


class DeferredRelease(Generic[T]):
    """Holds resources until their owners have been freed, and then hands them back to be released.

    A finalizer would run Python code during garbage collection, where a Ctrl-C is swallowed. This runs none.

    >>> deferred, owner = DeferredRelease(), set()
    >>> deferred.keep(owner, "code")
    >>> deferred.take()
    []
    >>> del owner
    >>> deferred.take(), deferred.take()
    (['code'], [])
    """

    def __init__(self) -> None:
        self._kept: dict[int, tuple[weakref.ref, T]] = {}
        self._dropped: deque[weakref.ref] = deque()

    def keep(self, owner: object, resource: T) -> None:
        reference = weakref.ref(owner, self._dropped.append)
        self._kept[id(reference)] = reference, resource

    def take(self) -> list[T]:
        """Remove and return the resources whose owners have been freed."""
        found = []
        with suppress(IndexError):
            while True:
                found.append(self._kept.pop(id(self._dropped.popleft()))[1])
        return found
